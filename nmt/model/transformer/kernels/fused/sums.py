"""Adding to a vector's gradient from many blocks."""

import triton
import triton.language as tl

SUM_COPIES = 16  # with one, the atomic additions of a norm's backward pass take longer than all its other work
_COPIES = tl.constexpr(SUM_COPIES)


@triton.jit
def add_column_sums(SUMS, stride, block, n, values, real):
    """`values` is [rows, columns], at the columns `n`, of which those that are `real` count."""
    tl.atomic_add(SUMS + tl.cast(block, tl.int32) % _COPIES * stride + n, tl.sum(values, 0), real, sem="relaxed")
