"""The output layer, the loss and its gradient."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels import Loss
from nmt.engine.kernels.fused import tiles
from nmt.engine.kernels.fused.common import INTERPRETED, load, prefetch, widen, zeros_for
from nmt.engine.kernels.fused.matmul import column_sums, has_quick_epilogue, matmul
from nmt.engine.kernels.fused.recomputed_loss import HEADROOM, LOG2_E, RecomputedLogits
from nmt.engine.kernels.layout import Objective, OutputLayer
from nmt.engine.kernels.plain import loss as plain


@triton.jit
def _larger(a, b):
    """`tl.max` would widen the whole row at once, for which there are too few registers."""
    return tl.maximum(a, b).to(a.dtype)


@triton.jit
def _odds(x, top):
    return tl.exp2((x - top) * LOG2_E + HEADROOM)


@triton.jit
def _narrowed(x):
    """To float16, two to a register. The compiler would put off a plain conversion, and run out of registers."""
    if INTERPRETED:
        y = x.to(tl.float16)
    else:
        y = tl.inline_asm_elementwise("cvt.rn.f16x2.f32 $0, $2, $1;", "=r,f,f", [x], tl.float16, False, 2)
    return y


@triton.jit
def _widened(x):
    """From bfloat16, two at a time for the same reason."""
    if INTERPRETED or x.dtype == tl.float16:
        y = widen(x)
    else:
        y = tl.inline_asm_elementwise(
            "shl.b32 $0, $2, 16; and.b32 $1, $2, -65536;", "=r,=r,r", [x], tl.float32, False, 2
        )
    return y


@triton.jit
def _token(LOGITS, LABELS, token, WIDTH: tl.constexpr):
    """Its row, its label and the label's logit."""
    row, label = LOGITS + tl.cast(token, tl.int64) * WIDTH, tl.load(LABELS + token)
    return row, label, widen(tl.load(row + tl.maximum(label, 0)))


@triton.jit
def _store_cost(pointer, label, chosen, normalizer, total, SMOOTHING: tl.constexpr, WORDS: tl.constexpr):
    cost = normalizer - chosen * (1 - SMOOTHING) - total * (SMOOTHING / WORDS)
    tl.store(pointer, tl.where(label >= 0, cost, 0.0))
    tl.debug_barrier()  # every thread has read the label's logit before it is overwritten


@triton.jit
def _logits(row, BIAS, n, inside):
    return load(row + n, inside) if BIAS is None else load(row + n, inside) + load(BIAS + n, inside)


@triton.jit
def cross_entropy_kernel(
    LOGITS, LABELS, COSTS, LOSS_SCALE, SENTENCES, BIAS,
    WORDS: tl.constexpr, WIDTH: tl.constexpr, SMOOTHING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Two sweeps over one token's row; the second finds it in the cache. `BIAS` is None if the logits include it."""
    row, label, chosen = _token(LOGITS, LABELS, tl.program_id(0), WIDTH)
    if BIAS is not None:
        chosen += load(BIAS + label, label >= 0)
    zero, words = zeros_for(LOGITS, ()), tl.where(label >= 0, WORDS, 0)
    top, odds, total = zero - float("inf"), zero, zero
    for first in range(0, words, BLOCK):
        n = first + tl.arange(0, BLOCK)
        x = _logits(row, BIAS, n, n < WIDTH)
        if SMOOTHING > 0:
            total += tl.sum(x)  # padded columns hold zeros
        x = tl.where(n < WORDS, x, -float("inf"))
        new_top = tl.maximum(top, tl.max(x))
        odds, top = odds * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top)), new_top
    normalizer, weight = top + tl.log(odds), tl.load(LOSS_SCALE).to(zero.dtype) / tl.load(SENTENCES).to(zero.dtype)
    _store_cost(COSTS + tl.program_id(0), label, chosen, normalizer, total, SMOOTHING, WORDS)
    for first in range(0, WIDTH, BLOCK):
        n = first + tl.arange(0, BLOCK)
        excess = tl.exp(_logits(row, BIAS, n, n < tl.where(label >= 0, WIDTH, 0)) - normalizer) - SMOOTHING / WORDS
        excess = tl.where(n == label, excess - (1 - SMOOTHING), excess)
        tl.store(row + n, tl.where(n < words, excess * weight, 0.0), n < WIDTH)


@triton.jit(do_not_specialize=["tokens"])
def short_rows_kernel(
    LOGITS, LABELS, COSTS, LOSS_SCALE, SENTENCES, D_BIAS, tokens,
    WORDS: tl.constexpr, WIDTH: tl.constexpr, SMOOTHING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The same where a row of half-precision logits and the bias's gradient fit in a block's registers together."""
    n, d_bias = tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32)
    weight = tl.load(LOSS_SCALE).to(tl.float32) / tl.load(SENTENCES).to(tl.float32)
    for token in range(tl.program_id(0), tokens, tl.num_programs(0)):
        row, label, chosen = _token(LOGITS, LABELS, token, WIDTH)
        total = tl.sum(load(row + n, n < WIDTH)) if SMOOTHING > 0 else 0.0
        x = tl.load(row + n, n < WIDTH)
        ahead = tl.minimum(token + tl.num_programs(0), tokens - 1).to(tl.int64)
        prefetch(LOGITS + ahead * WIDTH + tl.minimum(tl.arange(0, BLOCK // 16) * 16, WIDTH - 1))
        top = widen(tl.reduce(tl.where(n < WORDS, x, tl.full((), -6e4, x.dtype)), 0, _larger))
        odds = tl.where(n < WORDS, _odds(_widened(x), top), 0.0)
        kept, all_odds = _narrowed(odds), tl.sum(odds)
        normalizer = top + tl.log(all_odds * 0.5**HEADROOM)
        _store_cost(COSTS + token, label, chosen, normalizer, total, SMOOTHING, WORDS)
        factor = tl.where(label >= 0, weight, 0.0)
        excess = widen(kept) * (factor / all_odds)
        if SMOOTHING > 0:
            excess -= tl.where(n < WORDS, factor * (SMOOTHING / WORDS), 0.0)
        tl.store(row + n, excess, n < WIDTH)
        d_bias += excess
        # The label's entry is a small difference once the model is sure, so it is redone without the rounding.
        own = _odds(chosen, top)
        tl.debug_barrier()
        tl.store(row + label, (own / all_odds - (1 - SMOOTHING) - SMOOTHING / WORDS) * factor, label >= 0)
        correction = ((own - widen(own.to(tl.float16))) / all_odds - (1 - SMOOTHING)) * factor
        tl.atomic_add(D_BIAS + label, correction, label >= 0, sem="relaxed")
    tl.atomic_add(D_BIAS + n, d_bias, n < WIDTH, sem="relaxed")


def predict(
    hidden: Tensor, labels: Tensor, layer: OutputLayer, objective: Objective, costs: Tensor, d_logits: Tensor
) -> None:
    (weight, bias, _, d_bias, words), (smoothing, loss_scale, sentences) = layer, objective
    tokens, width = d_logits.shape
    block, warps, blocks = tiles.loss(width, d_logits.dtype)
    early_bias, late_bias = (bias, None) if has_quick_epilogue(d_logits.dtype) else (None, bias)
    matmul(hidden, weight.T, d_logits, early_bias)
    arguments, sizes = (d_logits, labels, costs, loss_scale, sentences), (words, width, smoothing, block)
    if blocks:
        short_rows_kernel[(min(blocks, tokens),)](*arguments, d_bias.zero_(), tokens, *sizes, num_warps=warps)
    else:
        cross_entropy_kernel[(tokens,)](*arguments, late_bias, *sizes, num_warps=warps)
        column_sums(d_logits, d_bias)


class StoredLogits(plain.StoredLogits):
    predict, matmul = staticmethod(predict), staticmethod(matmul)


def make_loss(layer: OutputLayer, objective: Objective, most_tokens: int) -> Loss:
    recomputes = tiles.recomputes_logits(layer.weight.shape[1], layer.weight.dtype)
    return (RecomputedLogits if recomputes else StoredLogits)(layer, objective, most_tokens)
