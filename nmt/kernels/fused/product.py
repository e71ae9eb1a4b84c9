"""The small matrix product at the heart of every recurrent step."""

import triton
import triton.language as tl

from nmt.kernels.fused.common import await_previous_kernel, load, zeros_for


@triton.jit
def step_product(
    rows, live, columns, depth, gate_stride: tl.constexpr, depth_stride: tl.constexpr, GATES: tl.constexpr,
    BK: tl.constexpr, SPLIT: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """One tile of `rows @ columns` for each gate, from pointers [BM, 1] and [1, BN]. Awaits the previous kernel.

    With SPLIT, each warp takes a part of the depth, because a small tile has too little else to share out.
    """
    if SPLIT > 1:
        k = tl.arange(0, SPLIT)[:, None] * BK + tl.arange(0, BK)[None, :]
        left, right = rows[None] + k[:, None, :], columns[None] + k[:, :, None] * depth_stride
        zero = zeros_for(rows, (SPLIT, rows.shape[0], columns.shape[1]))
    else:
        k = tl.arange(0, BK)
        left, right = rows + k[None, :], columns + k[:, None] * depth_stride
        zero = zeros_for(rows, (rows.shape[0], columns.shape[1]))
    first, second, third = zero, zero, zero
    await_previous_kernel(EARLY)
    for start in range(0, depth, SPLIT * BK):
        x, at = tl.load(left + start, live, 0.0), right + start * depth_stride
        first = tl.dot(x, tl.load(at), first, PRECISION, out_dtype=zero.dtype)
        if GATES == 3:
            second = tl.dot(x, tl.load(at + gate_stride), second, PRECISION, out_dtype=zero.dtype)
            third = tl.dot(x, tl.load(at + 2 * gate_stride), third, PRECISION, out_dtype=zero.dtype)
    if SPLIT > 1:
        first, second, third = tl.sum(first, 0), tl.sum(second, 0), tl.sum(third, 0)
    return first, second, third


@triton.jit
def load_gates(pointer, mask, H: tl.constexpr):
    return load(pointer, mask), load(pointer + H, mask), load(pointer + 2 * H, mask)


@triton.jit
def store_gates(pointer, gates, mask, H: tl.constexpr):
    for gate in tl.static_range(3):
        tl.store(pointer + gate * H, gates[gate], mask)
