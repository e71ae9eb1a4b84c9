"""Logits to loss and gradient, in place."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.kernels.fused import tiles
from nmt.kernels.fused.common import load, widen, zeros_for


@triton.jit
def cross_entropy_kernel(
    LOGITS, LABELS, COSTS, LOSS_SCALE, SENTENCES,
    WORDS: tl.constexpr, WIDTH: tl.constexpr, SMOOTHING: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Two sweeps over one token's row; the second finds it in the cache."""
    token = tl.program_id(0).to(tl.int64)
    row, label = LOGITS + token * WIDTH, tl.load(LABELS + token)
    cost = zeros_for(LOGITS, ())
    if label >= 0:
        top, odds, total = cost - float("inf"), cost, cost
        for first in range(0, WIDTH, BLOCK):
            n = first + tl.arange(0, BLOCK)
            x = load(row + n, n < WIDTH)
            if SMOOTHING > 0:
                total += tl.sum(x)  # padded columns hold zeros
            x = tl.where(n < WORDS, x, -float("inf"))
            new_top = tl.maximum(top, tl.max(x))
            odds = odds * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top))
            top = new_top
        normalizer = top + tl.log(odds)
        cost = normalizer - widen(tl.load(row + label)) * (1 - SMOOTHING) - total * (SMOOTHING / WORDS)
        weight = tl.load(LOSS_SCALE).to(cost.dtype) / tl.load(SENTENCES).to(cost.dtype)
        tl.debug_barrier()  # every thread has read the label's logit before it is overwritten
        for first in range(0, WIDTH, BLOCK):
            n = first + tl.arange(0, BLOCK)
            excess = tl.exp(load(row + n, n < WIDTH) - normalizer) - SMOOTHING / WORDS
            excess = tl.where(n == label, excess - (1 - SMOOTHING), excess)
            tl.store(row + n, tl.where(n < WORDS, excess * weight, 0.0), n < WIDTH)
    else:
        for first in range(0, WIDTH, BLOCK):
            n = first + tl.arange(0, BLOCK)
            tl.store(row + n, 0.0, n < WIDTH)
    tl.store(COSTS + token, cost)


def cross_entropy_(
    logits: Tensor, labels: Tensor, costs: Tensor, words: int, smoothing: float, loss_scale: Tensor, sentences: Tensor
) -> None:
    tokens, width = logits.shape
    block, warps = tiles.loss(width, logits.dtype)
    cross_entropy_kernel[(tokens,)](
        logits, labels, costs, loss_scale, sentences, words, width, smoothing, block, num_warps=warps
    )
