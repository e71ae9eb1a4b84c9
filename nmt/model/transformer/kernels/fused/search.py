"""Self-attention in a search. The plain model would first gather each hypothesis's keys and values."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import load, zeros_for


@triton.jit(do_not_specialize=["length"])
def attend_to_past_kernel(
    QUERIES, CACHE, PLACES, OUT, length, query_stride: tl.constexpr, cache_stride: tl.constexpr,
    HEADS: tl.constexpr, HEAD: tl.constexpr, BH: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    row, head, n = tl.program_id(0).to(tl.int64), tl.arange(0, BH)[:, None], tl.arange(0, BN)[None, :]
    column, real = head * HEAD + n, (head < HEADS) & (n < HEAD)
    query = load(QUERIES + row * query_stride + column, real)
    mixed, total = zeros_for(QUERIES, (BH, BN)), zeros_for(QUERIES, (BH, 1))
    top = total - 1e30
    for position in range(length):
        KEY = CACHE + tl.load(PLACES + row * length + position) * cache_stride + column
        key, value = load(KEY, real), load(KEY + HEADS * HEAD, real)
        score = tl.sum(query * key, 1)[:, None] * HEAD**-0.5
        new_top = tl.maximum(top, score)
        odds, shrink = tl.exp(score - new_top), tl.exp(top - new_top)
        mixed, total, top = mixed * shrink + odds * value, total * shrink + odds, new_top
    tl.store(OUT + row * (HEADS * HEAD) + column, mixed / total, real)


def attend_to_past(queries: Tensor, cache: Tensor, places: Tensor, head_width: int) -> Tensor:
    """[BK, 1, D], as in `SelfAttention.function`."""
    out, heads = queries.new_empty(queries.shape), queries.shape[2] // head_width
    tile = triton.next_power_of_2(heads), triton.next_power_of_2(head_width)
    attend_to_past_kernel[(len(queries),)](
        queries, cache, places, out, places.shape[1], queries.stride(0), cache.stride(0), heads, head_width, *tile,
        num_warps=min(max(tile[0] * tile[1] // 256, 1), 8),
    )  # fmt: skip
    return out
