"""Attention over packed source tokens. Each kernel fetches its first keys or values before it awaits the query."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.kernels.fused import tiles
from nmt.kernels.fused.common import await_previous_kernel, load, tanh, widen, zeros_for
from nmt.kernels.fused.gru import apply_gates
from nmt.kernels.fused.product import load_gates
from nmt.kernels.layout import Sentences, accumulator


@triton.jit
def _sentence(MEMORY, STARTS, LENGTHS, STRIDE: tl.constexpr):
    """This program's sentence, the pointer to its first token, and its length."""
    b = tl.program_id(1)
    return b, MEMORY + tl.load(STARTS + b).to(tl.int64) * STRIDE, tl.load(LENGTHS + b)


@triton.jit
def _fetch(columns, s, length, STRIDE: tl.constexpr, EVICT: tl.constexpr):
    """Positions `s` of a sentence, zero beyond its end. `length` may differ by column, to mask those too."""
    return tl.load(columns[None, :] + s[:, None] * STRIDE, s[:, None] < length, 0.0, eviction_policy=EVICT)


@triton.jit
def _first_program_only(length):
    return tl.where(tl.program_id(0) == 0, length, 0)


@triton.jit
def score_kernel(
    MEMORY, VECTORS, SCORE_WEIGHT, OUT, STARTS, LENGTHS, positions,
    WIDTH: tl.constexpr, STRIDE: tl.constexpr, VECTOR_STRIDE: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """out[s] = tanh(memory[s] + vector) . weight; or, with no weight, out[s] += memory[s] . vector."""
    b, memory, length = _sentence(MEMORY, STARTS, LENGTHS, STRIDE)
    n, first = tl.arange(0, BN), tl.program_id(0) * BS
    limit = tl.where(n < WIDTH, length, 0)[None, :]
    rows = _fetch(memory + n, first + tl.arange(0, BS), limit, STRIDE, EVICT)
    if SCORE_WEIGHT is not None:
        weight = load(SCORE_WEIGHT + n, n < WIDTH)[None, :]
    await_previous_kernel(EARLY)
    vector = load(VECTORS + b * VECTOR_STRIDE + n, n < tl.where(first < length, WIDTH, 0))[None, :]
    while first < length:
        s = first + tl.arange(0, BS)
        out = OUT + b * positions + s
        if SCORE_WEIGHT is None:
            total = load(out, s < length) + tl.sum(widen(rows) * vector, 1)
        else:
            total = tl.sum(tanh(widen(rows) + vector, MEMORY) * weight, 1)
        tl.store(out, total, s < length)
        first += tl.num_programs(0) * BS
        rows = _fetch(memory + n, first + tl.arange(0, BS), limit, STRIDE, EVICT)


@triton.jit
def attend_kernel(
    VALUES, SCORES, PROJECTED, STATE, NEW_STATE, SAVED, ALIGNMENT, STARTS, LENGTHS, positions,
    H: tl.constexpr, STRIDE: tl.constexpr, PROJECTED_STRIDE: tl.constexpr, SPAN: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Softmax, the weighted sum of the values, and the second cell's gates."""
    b, values, length = _sentence(VALUES, STARTS, LENGTHS, STRIDE)
    n, s, span = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BS), tl.arange(0, SPAN)
    reset = _fetch(values + n, s, length, STRIDE, EVICT)
    update = _fetch(values + H + n, s, length, STRIDE, EVICT)
    candidate = _fetch(values + 2 * H + n, s, length, STRIDE, EVICT)
    await_previous_kernel(EARLY)
    scores = tl.load(SCORES + b * positions + span, span < length, -1e30)
    chunk = tl.load(SCORES + b * positions + s, s < length, -float("inf"))
    from_state = load_gates(PROJECTED + b * PROJECTED_STRIDE + n, n < H, H)
    old = load(STATE + b * H + n, n < H)
    top = tl.max(scores)
    odds = tl.exp(scores - top)
    share = 1 / tl.sum(odds)
    tl.store(ALIGNMENT + b * positions + span, odds * share, span < _first_program_only(length))
    zero = zeros_for(VALUES, (BS, BN))
    reset_sum, update_sum, candidate_sum, first = zero, zero, zero, 0
    while first < length:
        weights = tl.exp(chunk - top)[:, None]
        reset_sum += weights * widen(reset)
        update_sum += weights * widen(update)
        candidate_sum += weights * widen(candidate)
        first += BS
        reset = _fetch(values + n, first + s, length, STRIDE, EVICT)
        update = _fetch(values + H + n, first + s, length, STRIDE, EVICT)
        candidate = _fetch(values + 2 * H + n, first + s, length, STRIDE, EVICT)
        chunk = tl.load(SCORES + b * positions + first + s, first + s < length, -float("inf"))
    from_input = tl.sum(reset_sum, 0) * share, tl.sum(update_sum, 0) * share, tl.sum(candidate_sum, 0) * share
    tl.store(NEW_STATE + b * H + n, apply_gates(from_input, from_state, old, SAVED + b * 5 * H + n, n < H, H))


@triton.jit
def query_gradient_kernel(
    KEYS, QUERIES, SCORE_WEIGHT, ALIGNMENT, D_ALIGNMENT, D_SCORES, D_QUERIES, STARTS, LENGTHS, positions,
    STRIDE: tl.constexpr, QUERY_STRIDE: tl.constexpr, SPAN: tl.constexpr,
    BS: tl.constexpr, BN: tl.constexpr, EVICT: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """Back through the softmax and the tanh, which is computed again rather than stored."""
    b, keys, length = _sentence(KEYS, STARTS, LENGTHS, STRIDE)
    n, s, span = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BS), tl.arange(0, SPAN)
    rows = _fetch(keys + n, s, length, STRIDE, EVICT)
    query, weight = widen(tl.load(QUERIES + b * QUERY_STRIDE + n)), widen(tl.load(SCORE_WEIGHT + n))
    at = b * positions
    alignment, chunk = load(ALIGNMENT + at + span, span < length), load(ALIGNMENT + at + s, s < length)
    await_previous_kernel(EARLY)
    d_alignment, d_chunk = load(D_ALIGNMENT + at + span, span < length), load(D_ALIGNMENT + at + s, s < length)
    # A rounded alignment does not quite sum to 1; dividing by its sum keeps the score gradients summing to 0.
    mean = tl.sum(alignment * d_alignment) / tl.maximum(tl.sum(alignment), 0.5)
    tl.store(D_SCORES + at + span, alignment * (d_alignment - mean), span < _first_program_only(length))
    total, first = zeros_for(KEYS, (BS, BN)), 0
    while first < length:
        hidden = tanh(widen(rows) + query[None, :], KEYS)
        total += (chunk * (d_chunk - mean))[:, None] * (1 - hidden * hidden)
        first += BS
        rows = _fetch(keys + n, first + s, length, STRIDE, EVICT)
        chunk = load(ALIGNMENT + at + first + s, first + s < length)
        d_chunk = load(D_ALIGNMENT + at + first + s, first + s < length)
    tl.store(D_QUERIES + b * QUERY_STRIDE + n, tl.sum(total, 0) * weight)


@triton.jit(do_not_specialize=["steps", "rows"])
def key_gradient_kernel(
    KEYS, QUERIES, SCORE_WEIGHT, D_SCORES, D_KEYS, D_SCORE_WEIGHT, STARTS, LENGTHS, positions, steps, rows,
    C: tl.constexpr, STRIDE: tl.constexpr, QUERY_STRIDE: tl.constexpr, BS: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    b, keys, length = _sentence(KEYS, STARTS, LENGTHS, STRIDE)
    d_keys = _sentence(D_KEYS, STARTS, LENGTHS, STRIDE)[1]
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    weight, d_weight = widen(tl.load(SCORE_WEIGHT + n)), zeros_for(KEYS, (BS, BN))
    for first in range(0, length, BS):
        s = first + tl.arange(0, BS)
        key, d_key = widen(_fetch(keys + n, s, length, STRIDE, "")), zeros_for(KEYS, (BS, BN))
        for step in tl.range(steps, loop_unroll_factor=4):
            row = (step * rows + b).to(tl.int64)
            hidden = tanh(key + widen(tl.load(QUERIES + row * QUERY_STRIDE + n))[None, :], KEYS)
            d_score = load(D_SCORES + row * positions + s, s < length)[:, None]
            d_key += d_score * (1 - hidden * hidden)
            d_weight += d_score * hidden
        tl.store(d_keys + s[:, None] * STRIDE + n[None, :], d_key * weight[None, :], s[:, None] < length)
    tl.store(D_SCORE_WEIGHT + b * C + n, tl.sum(d_weight, 0))


class Attention:
    def __init__(
        self, values: Tensor, keys: Tensor, score_weight: Tensor, sentences: Sentences, steps: int, batch_rows: int
    ) -> None:
        self.values, self.keys, self.score_weight, self.sentences = values, keys, score_weight, sentences
        self.rows, self.stride = len(sentences.lengths), keys.stride(0)
        self.steps, self.batch_rows = steps, batch_rows

    def _tile(self, kind: str, width: int) -> tiles.AttentionTile:
        return tiles.attention(kind, self.batch_rows, self.values.shape[1] // 3, width, self.keys.dtype)

    def _score(self, memory: Tensor, vectors: Tensor, weight: Tensor | None, out: Tensor) -> None:
        width = memory.shape[1]
        tile = self._tile("score", width)
        blocks = triton.cdiv(self.steps + 4, tile.positions)  # a guess: longer sources take another round
        score_kernel[blocks, self.rows](
            memory, vectors, weight, out, *self.sentences, out.shape[1], width, self.stride, vectors.stride(0),
            **tile.options(),
        )  # fmt: skip

    def step(self, projected: Tensor, state: Tensor, new_state: Tensor, saved: Tensor, alignment: Tensor) -> None:
        units, positions = state.shape[1], alignment.shape[1]
        scores = alignment.new_empty(alignment.shape, dtype=accumulator(alignment.dtype))
        self._score(self.keys, projected[:, 3 * units :], self.score_weight, scores)
        tile = self._tile("attend", units)
        attend_kernel[units // tile.columns, self.rows](
            self.values, scores, projected, state, new_state, saved, alignment, *self.sentences, positions,
            units, self.stride, projected.stride(0), triton.next_power_of_2(positions), **tile.options(),
        )  # fmt: skip

    def step_backward(
        self,
        queries: Tensor,
        alignment: Tensor,
        d_input: Tensor,
        d_alignment: Tensor,
        d_scores: Tensor,
        d_queries: Tensor,
    ) -> None:
        width, positions = queries.shape[1], alignment.shape[1]
        self._score(self.values, d_input, None, d_alignment)
        tile = self._tile("d_query", width)
        query_gradient_kernel[width // tile.columns, self.rows](
            self.keys, queries, self.score_weight, alignment, d_alignment, d_scores, d_queries, *self.sentences,
            positions, self.stride, queries.stride(0), triton.next_power_of_2(positions), **tile.options(),
        )  # fmt: skip

    def key_gradients(self, queries: Tensor, d_scores: Tensor, d_keys: Tensor, d_score_weight: Tensor) -> None:
        steps, _, width = queries.shape
        tile = self._tile("d_key", width)
        key_gradient_kernel[width // tile.columns, self.rows](
            self.keys, queries, self.score_weight, d_scores, d_keys, d_score_weight, *self.sentences, d_scores.shape[2],
            steps, self.batch_rows, width, self.stride, queries.stride(1),
            tile.positions, tile.columns, num_warps=tile.warps,
        )  # fmt: skip
