"""Attention over packed source tokens. Each kernel fetches its first keys or values before it awaits the query."""

import math
from functools import cache

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import (
    AGAIN,
    ONCE,
    await_previous_kernel,
    dot_precision,
    load,
    prefetch,
    rounded,
    tanh,
    widen,
    zeros_for,
)
from nmt.engine.kernels.layout import accumulator
from nmt.model.nematus.kernels.fused import tiles
from nmt.model.nematus.kernels.fused.gates import (
    apply_gates,
    gate_slopes,
    gates_backward,
    load_gates,
    store_for_product,
    store_gates,
)
from nmt.model.nematus.kernels.layout import AttentionStep, Extent, StepGradients


@triton.jit
def _sentence(MEMORY, STARTS, LENGTHS, LABELS, STRIDE: tl.constexpr):
    """This program's sentence, the pointer to its first token, and its length: 0 once its target has ended."""
    b = tl.program_id(1)
    start, length = tl.load(STARTS + b), tl.load(LENGTHS + b)
    if LABELS is not None:
        length = tl.where(tl.load(LABELS + b) >= 0, length, 0)
    return b, MEMORY + start.to(tl.int64) * STRIDE, length


@triton.jit
def _fetch(columns, s, length, STRIDE: tl.constexpr, EVICT: tl.constexpr):
    """Positions `s` of a sentence, zero beyond its end. `length` may differ by column, to mask those too."""
    return tl.load(columns[None, :] + s[:, None] * STRIDE, s[:, None] < length, 0.0, eviction_policy=EVICT)


@triton.jit
def _fetch_gates(columns, s, length, H: tl.constexpr, STRIDE: tl.constexpr, EVICT: tl.constexpr):
    reset, update = _fetch(columns, s, length, STRIDE, EVICT), _fetch(columns + H, s, length, STRIDE, EVICT)
    return reset, update, _fetch(columns + 2 * H, s, length, STRIDE, EVICT)


@triton.jit
def _send_for(values, first, length, COUNT: tl.constexpr, BN: tl.constexpr, H: tl.constexpr, STRIDE: tl.constexpr):
    """Prefetch this program's columns of so many positions, for which its registers have no room yet."""
    if COUNT > 0 and first < length:
        SECTOR: tl.constexpr = 256 // values.dtype.element_ty.primitive_bitwidth
        i = tl.arange(0, COUNT * BN // SECTOR) * SECTOR
        at = values + tl.minimum(first + i // BN, length - 1) * STRIDE + tl.program_id(0) * BN + i % BN
        for gate in tl.static_range(3):
            prefetch(at + gate * H)


@triton.jit
def _first_program_only(length):
    return tl.where(tl.program_id(0) == 0, length, 0)


@triton.jit(do_not_specialize_on_alignment=["LABELS"])
def score_kernel(
    KEYS, QUERIES, SCORE_WEIGHT, SCORES, STARTS, LENGTHS, LABELS, positions,
    C: tl.constexpr, STRIDE: tl.constexpr, QUERY_STRIDE: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    b, keys, length = _sentence(KEYS, STARTS, LENGTHS, LABELS, STRIDE)
    n, first = tl.arange(0, BN), tl.program_id(0) * BS
    limit = tl.where(n < C, length, 0)[None, :]
    rows = _fetch(keys + n, first + tl.arange(0, BS), limit, STRIDE, EVICT)
    weight = load(SCORE_WEIGHT + n, n < C)[None, :]
    await_previous_kernel(EARLY)
    query = load(QUERIES + b * QUERY_STRIDE + n, n < tl.where(first < length, C, 0))[None, :]
    while first < length:
        s = first + tl.arange(0, BS)
        tl.store(SCORES + b * positions + s, tl.sum(tanh(widen(rows) + query, KEYS) * weight, 1), s < length)
        first += tl.num_programs(0) * BS
        rows = _fetch(keys + n, first + tl.arange(0, BS), limit, STRIDE, EVICT)


@triton.jit(do_not_specialize_on_alignment=["LABELS"])
def attend_kernel(
    VALUES, SCORES, PROJECTED, STATE, NEW_STATE, SAVED, ALIGNMENT, STARTS, LENGTHS, LABELS, positions,
    H: tl.constexpr, STRIDE: tl.constexpr, PROJECTED_STRIDE: tl.constexpr, SPAN: tl.constexpr, AHEAD: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Softmax, the weighted sum of the values, and the second cell's gates."""
    b, values, length = _sentence(VALUES, STARTS, LENGTHS, LABELS, STRIDE)
    n, s, span = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BS), tl.arange(0, SPAN)
    reset, update, candidate = _fetch_gates(values + n, s, length, H, STRIDE, EVICT)
    _send_for(values, BS, length, AHEAD, BN, H, STRIDE)
    await_previous_kernel(EARLY)
    scores = tl.load(SCORES + b * positions + span, span < length, -1e30)
    chunk = tl.load(SCORES + b * positions + s, s < length, -float("inf"))
    from_state = load_gates(PROJECTED + b * PROJECTED_STRIDE + n, n < H, H)
    old = load(STATE + b * H + n, n < H)
    top = tl.max(scores)
    odds = tl.exp(scores - top)
    share = 1 / tl.sum(odds)
    tl.store(ALIGNMENT + b * positions + span, odds * share, span < _first_program_only(positions))
    zero = zeros_for(VALUES, (BS, BN))
    reset_sum, update_sum, candidate_sum, first = zero, zero, zero, 0
    while first < length:
        weights = tl.exp(chunk - top)[:, None]
        reset_sum += weights * widen(reset)
        update_sum += weights * widen(update)
        candidate_sum += weights * widen(candidate)
        first += BS
        reset, update, candidate = _fetch_gates(values + n, first + s, length, H, STRIDE, EVICT)
        _send_for(values, first + AHEAD, length, BS if AHEAD else 0, BN, H, STRIDE)
        chunk = tl.load(SCORES + b * positions + first + s, first + s < length, -float("inf"))
    from_input = tl.sum(reset_sum, 0) * share, tl.sum(update_sum, 0) * share, tl.sum(candidate_sum, 0) * share
    tl.store(NEW_STATE + b * H + n, apply_gates(from_input, from_state, old, SAVED + b * 4 * H + n, n < H, H))


@triton.jit(do_not_specialize_on_alignment=["LABELS"])
def cell_backward_kernel(
    VALUES, CARRY, D_OUTPUT, SAVED, OLD, D_INPUT, D_STATE, D_ALIGNMENT, STARTS, LENGTHS, LABELS, positions,
    H: tl.constexpr, STRIDE: tl.constexpr, PROJECTED_STRIDE: tl.constexpr, AHEAD: tl.constexpr, PRECISION: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Back through the second cell's gates and the weighted sum of the values."""
    b, values, length = _sentence(VALUES, STARTS, LENGTHS, LABELS, STRIDE)
    n, s = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BS)
    rows = _fetch_gates(values + n, s, length, H, STRIDE, EVICT)
    _send_for(values, BS, length, AHEAD, BN, H, STRIDE)
    slopes = gate_slopes(SAVED + b * 4 * H + n, OLD + b * H + n, n < H, H)
    d_output = load(D_OUTPUT + b * H + n, n < H, ONCE)
    await_previous_kernel(EARLY)
    d_input, d_state, d_old = gates_backward(tl.load(CARRY + b * H + n) + d_output, slopes)
    first = 0
    while first < length:
        terms = widen(rows[0]) * d_input[0] + widen(rows[1]) * d_input[1] + widen(rows[2]) * d_input[2]
        rows = _fetch_gates(values + n, first + BS + s, length, H, STRIDE, EVICT)
        _send_for(values, first + BS + AHEAD, length, BS if AHEAD else 0, BN, H, STRIDE)
        tl.atomic_add(D_ALIGNMENT + b * positions + first + s, tl.sum(terms, 1), first + s < length, sem="relaxed")
        first += BS
    store_gates(D_INPUT + b * 3 * H + n, d_input, n < H, H, ONCE)
    store_for_product(D_STATE + b * PROJECTED_STRIDE + n, d_state, n < H, H, PRECISION)
    tl.debug_barrier()  # another warp may have yet to read the carry
    tl.store(CARRY + b * H + n, d_old)


@triton.jit(do_not_specialize_on_alignment=["LABELS"])
def query_gradient_kernel(
    KEYS, QUERIES, SCORE_WEIGHT, ALIGNMENT, D_ALIGNMENT, D_SCORES, D_QUERIES, STARTS, LENGTHS, LABELS, positions,
    STRIDE: tl.constexpr, QUERY_STRIDE: tl.constexpr, SPAN: tl.constexpr, PRECISION: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Back through the softmax and the tanh, which is computed again rather than stored."""
    b, keys, length = _sentence(KEYS, STARTS, LENGTHS, LABELS, STRIDE)
    n, s, span = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BS), tl.arange(0, SPAN)
    rows = _fetch(keys + n, s, length, STRIDE, EVICT)
    query, weight = widen(tl.load(QUERIES + b * QUERY_STRIDE + n)), widen(tl.load(SCORE_WEIGHT + n))
    at = b * positions
    alignment, chunk = load(ALIGNMENT + at + span, span < length), load(ALIGNMENT + at + s, s < length)
    await_previous_kernel(EARLY)
    d_alignment, d_chunk = load(D_ALIGNMENT + at + span, span < length), load(D_ALIGNMENT + at + s, s < length)
    # A rounded alignment does not quite sum to 1; dividing by its sum keeps the score gradients summing to 0.
    mean = tl.sum(alignment * d_alignment) / tl.maximum(tl.sum(alignment), 0.5)
    tl.store(D_SCORES + at + span, alignment * (d_alignment - mean), span < _first_program_only(positions))
    total, first = zeros_for(KEYS, (BS, BN)), 0
    while first < length:
        hidden = tanh(widen(rows) + query[None, :], KEYS)
        total -= (chunk * (d_chunk - mean))[:, None] * hidden * hidden  # the slope's 1 drops out with that sum
        first += BS
        rows = _fetch(keys + n, first + s, length, STRIDE, EVICT)
        chunk = load(ALIGNMENT + at + first + s, first + s < length)
        d_chunk = load(D_ALIGNMENT + at + first + s, first + s < length)
    tl.store(D_QUERIES + b * QUERY_STRIDE + n, rounded(tl.sum(total, 0) * weight, PRECISION))


@triton.jit(do_not_specialize=["steps"])
def key_gradient_kernel(
    KEYS, QUERIES, SCORE_WEIGHT, D_SCORES, D_KEYS, D_SCORE_WEIGHT, STARTS, LENGTHS, LABELS, positions, steps,
    STRIDE: tl.constexpr, QUERY_STRIDE: tl.constexpr, BS: tl.constexpr, BN: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    b, keys, length = _sentence(KEYS, STARTS, LENGTHS, LABELS, STRIDE)
    d_keys = _sentence(D_KEYS, STARTS, LENGTHS, LABELS, STRIDE)[1]
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    for first in range(tl.program_id(2) * BS, length, tl.num_programs(2) * BS):
        s, zero = first + tl.arange(0, BS), zeros_for(KEYS, (BS, BN))
        key, d_key, d_weight = widen(_fetch(keys + n, s, length, STRIDE, AGAIN)), zero, zero
        for step in tl.range(steps, loop_unroll_factor=UNROLL):
            row = (step * tl.num_programs(1) + b).to(tl.int64)
            hidden = tanh(key + widen(tl.load(QUERIES + row * QUERY_STRIDE + n))[None, :], KEYS)
            d_score = tl.load(D_SCORES + row * positions + s)[:, None]
            d_key += d_score * (1 - hidden * hidden)
            d_weight += d_score * hidden
        d_key *= widen(tl.load(SCORE_WEIGHT + n))[None, :]
        tl.store(d_keys + s[:, None] * STRIDE + n[None, :], d_key, s[:, None] < length)
        tl.atomic_add(D_SCORE_WEIGHT + n, tl.sum(d_weight, 0), sem="relaxed")


_span = cache(triton.next_power_of_2)  # start-up asks for this at every step of every graph


def _blocks(extent: Extent, tile: tiles.AttentionTile) -> int:
    return math.ceil((extent.steps + 4) / tile.positions)  # a guess: longer sources take another round


class Attention:
    """It keeps nothing from one call to the next."""

    def __init__(self, values: Tensor, keys: Tensor, score_weight: Tensor) -> None:
        self.values, self.keys, self.score_weight, self.stride = values, keys, score_weight, keys.stride(0)

    def _tile(self, kind: str, extent: Extent, width: int) -> tiles.AttentionTile:
        return tiles.attention(kind, extent.batch_rows, self.values.shape[1] // 3, width, self.keys.dtype)

    def begin(self, extent: Extent) -> None:
        pass

    def step(self, extent: Extent, step: AttentionStep, new_state: Tensor) -> None:
        labels, projected, state, saved, alignment = step
        units, width, positions = state.shape[1], self.keys.shape[1], alignment.shape[1]
        scores = alignment.new_empty(alignment.shape, dtype=accumulator(alignment.dtype))
        tile, sentences = self._tile("score", extent, width), (*extent.sentences.bounds, labels, positions)
        score_kernel[_blocks(extent, tile), len(labels)](
            self.keys, projected[:, 3 * units :], self.score_weight, scores, *sentences,
            width, self.stride, projected.stride(0), **tile.options(),
        )  # fmt: skip
        tile = self._tile("attend", extent, units)
        attend_kernel[units // tile.columns, len(labels)](
            self.values, scores, projected, state, new_state, saved, alignment, *sentences,
            units, self.stride, projected.stride(0), _span(positions), tile.ahead, **tile.options(),
        )  # fmt: skip

    def step_backward(self, extent: Extent, step: AttentionStep, gradients: StepGradients) -> None:
        labels, projected, state, saved, alignment = step
        carry, d_output, d_alignment, d_input, d_scores, d_projected = gradients
        units, width, positions = state.shape[1], self.keys.shape[1], alignment.shape[1]
        tile, sentences = self._tile("d_cell", extent, units), (*extent.sentences.bounds, labels, positions)
        cell_backward_kernel[units // tile.columns, len(labels)](
            self.values, carry, d_output, saved, state, d_input, d_projected, d_alignment, *sentences,
            units, self.stride, projected.stride(0), tile.ahead, dot_precision(state.dtype), **tile.options(),
        )  # fmt: skip
        tile, queries, d_queries = (
            self._tile("d_query", extent, width),
            projected[:, 3 * units :],
            d_projected[:, 3 * units :],
        )
        query_gradient_kernel[width // tile.columns, len(labels)](
            self.keys, queries, self.score_weight, alignment, d_alignment, d_scores, d_queries, *sentences,
            self.stride, queries.stride(0), _span(positions), dot_precision(state.dtype),
            **tile.options(),
        )  # fmt: skip

    def key_gradients(
        self, extent: Extent, queries: Tensor, d_scores: Tensor, d_keys: Tensor, d_score_weight: Tensor
    ) -> None:
        steps, rows, width = queries.shape
        tile = self._tile("d_key", extent, width)
        key_gradient_kernel[width // tile.columns, rows, _blocks(extent, tile)](
            self.keys, queries, self.score_weight, d_scores, d_keys, d_score_weight, *extent.sentences.bounds, None,
            d_scores.shape[2], steps, self.stride, queries.stride(1),
            tile.positions, tile.columns, tile.unroll, num_warps=tile.warps,
        )  # fmt: skip
