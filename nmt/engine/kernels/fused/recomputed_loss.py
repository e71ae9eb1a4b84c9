"""The loss of a narrow output layer, whose logits are quicker to compute twice than to write and read.

The sweep over the words is FlashAttention, with the layer's weight as both keys and values: a token's softmax times
that weight is its hidden vector's gradient, but for the label's term. The sweep over the tokens gives the layer's own.
A tile is BM tokens by BM words, and BK covers the whole width. Descriptors read zeros beyond a matrix's edges.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from nmt.engine.kernels.fused import tiles
from nmt.engine.kernels.fused.common import load
from nmt.engine.kernels.layout import Objective, OutputLayer

HEADROOM = tl.constexpr(15)  # the likeliest word's odds are 2 to this, at the top of float16's range
LOG2_E = tl.constexpr(1.4426950408889634)
TILE = tiles.SWEEP_TILE


@triton.jit
def layer_sums_kernel(WEIGHT, BIAS, SUMS, WORDS: tl.constexpr, BM: tl.constexpr, BK: tl.constexpr):
    """Label smoothing needs the sum of the weight's rows, and after it that of the bias."""
    weights, biases = tl.zeros((BK,), tl.float32), tl.zeros((BM,), tl.float32)
    for first in range(tl.program_id(0) * BM, WORDS, tl.num_programs(0) * BM):
        weights += tl.sum(WEIGHT.load([first, 0]).to(tl.float32), 0)
        biases += tl.load(BIAS + first + tl.arange(0, BM))
    tl.atomic_add(SUMS + tl.arange(0, BK), weights, sem="relaxed")
    tl.atomic_add(SUMS + BK, tl.sum(biases), sem="relaxed")


@triton.jit(do_not_specialize=["steps", "span"])
def word_sweep_kernel(
    HIDDEN, WEIGHT, BIAS, PARTS, steps, span, WORDS: tl.constexpr, BM: tl.constexpr, BK: tl.constexpr
):
    """A step is a tile, and each block takes a `span` of them, so that all end together.

    What a block finds for a token is a part: the weight mixed by the odds, their sum, and what they were shifted by.
    """
    ROW_STEPS: tl.constexpr = (WORDS + BM - 1) // BM
    MIXED, TOTALS, SHIFTS = PARTS
    first = tl.program_id(0) * span
    end = tl.minimum(first + span, steps)
    for row in range(first // ROW_STEPS, tl.cdiv(end, ROW_STEPS)):
        hidden = HIDDEN.load([row * BM, 0])
        mixed, total = tl.zeros((BM, BK), tl.float32), tl.zeros((BM,), tl.float32)
        shift = total - float("inf")
        for step in range(tl.maximum(first - row * ROW_STEPS, 0), tl.minimum(end - row * ROW_STEPS, ROW_STEPS)):
            n, weight = step * BM + tl.arange(0, BM), WEIGHT.load([step * BM, 0])
            bias = tl.where(n < WORDS, tl.load(BIAS + n).to(tl.float32), -float("inf"))
            logits = tl.dot(hidden, weight.T) + bias[None, :]
            new_shift = tl.maximum(shift, tl.max(logits, 1) * LOG2_E - HEADROOM)
            odds, shrink = tl.exp2(logits * LOG2_E - new_shift[:, None]), tl.exp2(shift - new_shift)
            total, shift = total * shrink + tl.sum(odds, 1), new_shift
            mixed = tl.dot(odds.to(weight.dtype), weight, mixed * shrink[:, None])
        part = (tl.program_id(0) + row).to(tl.int64) * BM + tl.arange(0, BM)
        tl.store(MIXED + part[:, None] * BK + tl.arange(0, BK)[None, :], mixed)
        tl.store(TOTALS + part, total)
        tl.store(SHIFTS + part, shift)


@triton.jit
def _merged(PARTS, token, span, WORDS: tl.constexpr, BM: tl.constexpr, MOST_PARTS: tl.constexpr):
    """A token's parts lie BM apart. Gives the first, their number, their largest shift and the odds' sum by that."""
    ROW_STEPS: tl.constexpr = (WORDS + BM - 1) // BM
    first_step = token // BM * ROW_STEPS
    first_block, i = first_step // span, tl.arange(0, MOST_PARTS)
    first, count = first_block * BM + token, (first_step + ROW_STEPS - 1) // span - first_block + 1
    totals = tl.load(PARTS[1] + first + i * BM, i < count, 0.0)
    shifts = tl.load(PARTS[2] + first + i * BM, i < count, -float("inf"))
    shift = tl.max(shifts)
    return first, count, shift, tl.sum(totals * tl.exp2(shifts - shift))


@triton.jit(do_not_specialize=["tokens", "span"])
def costs_kernel(
    HIDDEN, WEIGHT, BIAS, SUMS, LABELS, PARTS, PADDED_LABELS, NORMALIZERS, COSTS, tokens, span, SMOOTHING: tl.constexpr,
    WORDS: tl.constexpr, WIDTH: tl.constexpr, MOST_PARTS: tl.constexpr, BM: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """For the sweep over the tokens, it also pads them to whole tiles, with ones that give no word a chance."""
    token, k = tl.program_id(0), tl.arange(0, BK)
    label = tl.load(LABELS + token, token < tokens, -1)
    _, _, shift, total = _merged(PARTS, token, span, WORDS, BM, MOST_PARTS)
    normalizer = shift + HEADROOM + tl.log2(total * 0.5**HEADROOM)  # in base 2
    word, hidden = (
        tl.maximum(label, 0),
        load(HIDDEN + tl.minimum(token, tokens - 1).to(tl.int64) * WIDTH + k, k < WIDTH),
    )
    wanted = tl.sum(hidden * load(WEIGHT + word * WIDTH + k, k < WIDTH)) + tl.load(BIAS + word)
    if SMOOTHING > 0:
        mean = (tl.sum(hidden * tl.load(SUMS + k)) + tl.load(SUMS + BK)) * (1 / WORDS)
        wanted += (mean - wanted) * SMOOTHING
    tl.store(COSTS + token, tl.where(label >= 0, normalizer * (1 / LOG2_E) - wanted, 0.0), token < tokens)
    tl.store(NORMALIZERS + token, tl.where(label >= 0, normalizer, float("inf")))
    tl.store(PADDED_LABELS + token, label)


@triton.jit
def _factor(LOSS_SCALE, SENTENCES):
    return tl.load(LOSS_SCALE).to(tl.float32) / tl.load(SENTENCES).to(tl.float32)


@triton.jit(do_not_specialize=["span"])
def hidden_gradient_kernel(
    WEIGHT, SUMS, LABELS, PARTS, LOSS_SCALE, SENTENCES, D_HIDDEN, span, SMOOTHING: tl.constexpr,
    WORDS: tl.constexpr, WIDTH: tl.constexpr, MOST_PARTS: tl.constexpr, BM: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """Where the model is sure, the label's odds were a power of 2, so this difference is left with no rounding."""
    token, k = tl.program_id(0), tl.arange(0, BK)
    label, mixed = tl.load(LABELS + token), tl.zeros((BK,), tl.float32)
    first, count, shift, total = _merged(PARTS, token, span, WORDS, BM, MOST_PARTS)
    for index in tl.range(count, loop_unroll_factor=4):
        part = first.to(tl.int64) + index * BM
        mixed += tl.load(PARTS[0] + part * BK + k) * tl.exp2(tl.load(PARTS[2] + part) - shift)
    d = mixed / total - load(WEIGHT + tl.maximum(label, 0) * WIDTH + k, k < WIDTH) * (1 - SMOOTHING)
    if SMOOTHING > 0:
        d -= tl.load(SUMS + k) * (SMOOTHING / WORDS)
    d = tl.where(label >= 0, d * _factor(LOSS_SCALE, SENTENCES), 0.0)
    tl.store(D_HIDDEN + token.to(tl.int64) * WIDTH + k, d, k < WIDTH)


@triton.jit(do_not_specialize=["tokens", "span"])
def token_sweep_kernel(
    HIDDEN, WEIGHT, BIAS, LABELS, NORMALIZERS, LOSS_SCALE, SENTENCES, D_WEIGHT, D_BIAS, tokens, span,
    SMOOTHING: tl.constexpr, WORDS: tl.constexpr, WIDTH: tl.constexpr, BM: tl.constexpr, BK: tl.constexpr,
):  # fmt: skip
    """A block has BM words and a `span` of tokens. If that is not all of them, it adds its sums to other blocks'."""
    n, k, start = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BK), tl.program_id(1) * span
    weight, bias = WEIGHT.load([tl.program_id(0) * BM, 0]), tl.load(BIAS + n).to(tl.float32) * LOG2_E
    factor, end = _factor(LOSS_SCALE, SENTENCES), tl.minimum(start + span, tokens)
    d_weight, d_bias = tl.zeros((BM, BK), tl.float32), tl.zeros((BM,), tl.float32)
    tl.assume(start < end)  # or ptxas, for the sake of an empty loop, would wait after each piece of a product
    for first in range(start, end, BM):
        hidden, label, normalizer = HIDDEN.load([first, 0]), LABELS.load([first]), NORMALIZERS.load([first])
        chances = tl.exp2(tl.dot(weight, hidden.T) * LOG2_E + (bias[:, None] - normalizer[None, :]))
        floor = tl.where(label >= 0, factor * (SMOOTHING / WORDS), 0.0)[None, :] if SMOOTHING > 0 else 0.0
        wanted = tl.where(n[:, None] == label[None, :], factor * (1 - SMOOTHING + SMOOTHING / WORDS), floor)
        excess = chances * factor - wanted
        d_bias += tl.sum(excess, 1)
        d_weight = tl.dot(excess.to(hidden.dtype), hidden, d_weight)
    pointers, inside = D_WEIGHT + n[:, None] * WIDTH + k[None, :], (n[:, None] < WORDS) & (k[None, :] < WIDTH)
    if span < tokens:
        tl.atomic_add(pointers, d_weight, inside, sem="relaxed")
        tl.atomic_add(D_BIAS + n, d_bias, n < WORDS, sem="relaxed")
    else:
        tl.store(pointers, d_weight, inside)
        tl.store(D_BIAS + n, d_bias, n < WORDS)


class RecomputedLogits:
    d_logits = None

    def __init__(self, layer: OutputLayer, objective: Objective, most_tokens: int) -> None:
        self.layer, self.objective, self.width = layer, objective, layer.weight.shape[1]
        depth, self.blocks, self.stages = tiles.sweep(self.width)
        self.sizes = {"WORDS": layer.words, "BM": TILE, "BK": depth}
        self.row_steps = triton.cdiv(layer.words, TILE)
        most_parts = triton.next_power_of_2(self.blocks + 1)
        self.by_token = self.sizes | {"WIDTH": self.width, "MOST_PARTS": most_parts, "num_warps": 1}
        parts, zeros = most_tokens + (self.blocks + 1) * TILE, layer.d_bias.new_zeros
        self.parts, self.sums = (zeros(parts, depth), zeros(parts), zeros(parts)), zeros(depth + 1)
        self.labels, self.normalizers = zeros(most_tokens + TILE, dtype=torch.int32), zeros(most_tokens + TILE)

    def _in_tiles(self, matrix: Tensor) -> TensorDescriptor:
        return TensorDescriptor.from_tensor(matrix, [TILE, self.sizes["BK"]])

    def _word_steps(self, tokens: int) -> tuple[int, int]:
        """In all, and for each block."""
        steps = triton.cdiv(tokens, TILE) * self.row_steps
        return steps, tiles.word_span(steps, self.blocks)

    def forward(self, hidden: Tensor, labels: Tensor, costs: Tensor) -> None:
        layer, smoothing, tokens = self.layer, self.objective.smoothing, len(hidden)
        weight, (steps, span) = self._in_tiles(layer.weight), self._word_steps(tokens)
        if smoothing:
            layer_sums_kernel[(min(self.row_steps, self.blocks),)](weight, layer.bias, self.sums.zero_(), **self.sizes)
        word_sweep_kernel[(triton.cdiv(steps, span),)](
            self._in_tiles(hidden), weight, layer.bias, self.parts, steps, span, **self.sizes, num_stages=self.stages
        )
        costs_kernel[(triton.cdiv(tokens, TILE) * TILE,)](
            hidden, layer.weight, layer.bias, self.sums, labels, self.parts, self.labels, self.normalizers, costs,
            tokens, span, smoothing, **self.by_token,
        )  # fmt: skip

    def hidden_gradient(self, labels: Tensor, d_hidden: Tensor) -> None:
        (smoothing, *scaling), (_, span) = self.objective, self._word_steps(len(labels))
        hidden_gradient_kernel[(len(labels),)](
            self.layer.weight, self.sums, labels, self.parts, *scaling, d_hidden, span, smoothing, **self.by_token
        )

    def layer_gradients(self, hidden: Tensor, labels: Tensor) -> None:
        layer, (smoothing, *scaling), tokens = self.layer, self.objective, len(hidden)
        span = TILE * tiles.token_span(triton.cdiv(tokens, TILE), self.row_steps, self.blocks)
        if span < tokens:
            layer.d_weight.zero_()
            layer.d_bias.zero_()
        by_token = (TensorDescriptor.from_tensor(each, [TILE]) for each in (self.labels, self.normalizers))
        token_sweep_kernel[self.row_steps, triton.cdiv(tokens, span)](
            self._in_tiles(hidden), self._in_tiles(layer.weight), layer.bias, *by_token, *scaling, layer.d_weight,
            layer.d_bias, tokens, span, smoothing, WIDTH=self.width, **self.sizes, num_stages=self.stages,
        )  # fmt: skip
