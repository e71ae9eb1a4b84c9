"""Attention in a search, where each hypothesis has one query.

The plain model would first gather each hypothesis's own words, and torch's kernels pad a few queries to a tile of 64.
"""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import load, zeros_for


@triton.jit(do_not_specialize=["length", "beams"])
def one_query_kernel(
    QUERIES, WORDS, OUT, PLACES, VISIBLE, length, beams, query_stride: tl.constexpr, word_stride: tl.constexpr,
    HEADS: tl.constexpr, HEAD: tl.constexpr, BH: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """A hypothesis sees the `WORDS` at its `PLACES`. Without those, it sees the `VISIBLE` ones of its sentence."""
    row, head, n = tl.program_id(0).to(tl.int64), tl.arange(0, BH)[:, None], tl.arange(0, BN)[None, :]
    column, real, first = head * HEAD + n, (head < HEADS) & (n < HEAD), row // beams * length
    query = load(QUERIES + row * query_stride + column, real)
    mixed, total = zeros_for(QUERIES, (BH, BN)), zeros_for(QUERIES, (BH, 1))
    top = total - 1e30
    for position in range(length):
        KEY = WORDS + (first + position if PLACES is None else tl.load(PLACES + first + position)) * word_stride
        key, value = load(KEY + column, real), load(KEY + HEADS * HEAD + column, real)
        score = tl.sum(query * key, 1)[:, None] * HEAD**-0.5
        if VISIBLE is not None:
            score = tl.where(tl.load(VISIBLE + first + position) != 0, score, float("-inf"))
        new_top = tl.maximum(top, score)
        odds, shrink = tl.exp(score - new_top), tl.exp(top - new_top)
        mixed, total, top = mixed * shrink + odds * value, total * shrink + odds, new_top
    tl.store(OUT + row * (HEADS * HEAD) + column, mixed / total, real)


def _attend(queries: Tensor, words: Tensor, head_width: int, *seen: Tensor | int | None) -> Tensor:
    out, heads = queries.new_empty(queries.shape), queries.shape[2] // head_width
    tile = triton.next_power_of_2(heads), triton.next_power_of_2(head_width)
    one_query_kernel[(len(queries),)](
        queries, words, out, *seen, queries.stride(0), words.stride(-2), heads, head_width, *tile,
        num_warps=min(max(tile[0] * tile[1] // 256, 1), 8),
    )  # fmt: skip
    return out


def attend_to_past(queries: Tensor, cache: Tensor, places: Tensor, head_width: int) -> Tensor:
    """[BK, 1, D], as in `SelfAttention.function`."""
    return _attend(queries, cache, head_width, places, None, places.shape[1], 1)


def attend_to_source(queries: Tensor, keys_and_values: Tensor, visible: Tensor, head_width: int) -> Tensor:
    """[BK, 1, D], as in `CrossAttention.function`."""
    sentences, length, _ = keys_and_values.shape
    return _attend(queries, keys_and_values, head_width, None, visible, length, len(queries) // sentences)
