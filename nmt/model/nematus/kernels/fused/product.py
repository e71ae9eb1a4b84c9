"""The small matrix product at the heart of every recurrent step."""

import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused.common import await_previous_kernel, dot_precision, rounded, zeros_for
from nmt.engine.kernels.fused.matmul import matmul
from nmt.engine.kernels.layout import accumulator
from nmt.model.nematus.kernels.fused import tiles
from nmt.model.nematus.kernels.fused.rows import DECODING, Reading, block_tile, find_slots, live_tiles


@triton.jit
def arrange_kernel(X, OUT, strides, out_strides, PRECISION: tl.constexpr, SIZE: tl.constexpr):
    direction, k = tl.program_id(0), tl.program_id(1) * SIZE + tl.arange(0, SIZE)[:, None]
    n = tl.program_id(2) * SIZE + tl.arange(0, SIZE)[None, :]
    x = tl.load(X + direction * strides[0] + k * strides[1] + n * strides[2])
    tl.store(OUT + direction * out_strides[0] + k * out_strides[1] + n * out_strides[2], rounded(x, PRECISION))


def _arranged(matrix: Tensor, transposes: bool, precision: str) -> Tensor:
    """A copy, rounded if the products are in TF32, and with its other axis contiguous if it `transposes`."""
    by_rows = (matrix.stride(2) == 1) != transposes
    out = matrix.new_empty(matrix.shape) if by_rows else matrix.new_empty(matrix.mT.shape).mT
    grid = len(matrix), matrix.shape[1] // 64, matrix.shape[2] // 64
    arrange_kernel[grid](matrix, out, matrix.stride(), out.stride(), precision, 64)
    return out


class StepWeight:
    """`matrix` may also be [D, K, N]. It is rounded and transposed here if need be, once for all steps."""

    def __init__(self, kind: str, matrix: Tensor, batch_rows: int) -> None:
        matrix = matrix.view(-1, *matrix.shape[-2:]) if matrix.dim() == 2 else matrix
        self.directions, self.depth, self.width = matrix.shape
        self.tile = tile = tiles.step(kind, self.directions, batch_rows, self.width, self.depth, matrix.dtype)
        precision = dot_precision(matrix.dtype)
        if tile and (tile.transposes or precision == "tf32"):
            matrix = _arranged(matrix, tile.transposes, precision)
        self.matrix, self.product = matrix, None
        if kind == "forward" and tile and not tile.holds_gates:  # it is added to this, which the gates clear again
            self.product = matrix.new_zeros(self.directions, batch_rows, self.width, dtype=accumulator(matrix.dtype))
        self.layout = {"DEPTH": self.depth, "WIDTH": self.width, "WK": matrix.stride(1), "WN": matrix.stride(2)}


@triton.jit
def step_product(
    rows, live, columns, first, last, gate_stride: tl.constexpr, depth_stride: tl.constexpr, GATES: tl.constexpr,
    BK: tl.constexpr, PRECISION: tl.constexpr, ROUNDS: tl.constexpr = True,
):  # fmt: skip
    """One tile of `rows @ columns` for each gate, from pointers [BM, 1] and [1, BN], over a range of the depth.

    Rounding the rows to TF32 here is slow, so the backward kernels store theirs already rounded.
    """
    k, zero = tl.arange(0, BK), zeros_for(rows, (rows.shape[0], columns.shape[1]))
    left, right = rows + k[None, :], columns + k[:, None] * depth_stride
    reset, update, candidate = zero, zero, zero
    for block in range(first // BK, last // BK):
        x, at = tl.load(left + block * BK, live, 0.0), right + block * (BK * depth_stride)
        if ROUNDS:
            x = rounded(x, PRECISION)
        reset = tl.dot(x, tl.load(at), reset, PRECISION, out_dtype=zero.dtype)
        if GATES == 3:
            update = tl.dot(x, tl.load(at + gate_stride), update, PRECISION, out_dtype=zero.dtype)
            candidate = tl.dot(x, tl.load(at + 2 * gate_stride), candidate, PRECISION, out_dtype=zero.dtype)
    return reset, update, candidate


@triton.jit(do_not_specialize=["step", "rows"])
def add_product_kernel(
    X, WEIGHT, OUT, STARTS, LENGTHS, step, rows, D: tl.constexpr, PACKED: tl.constexpr, TILES: tl.constexpr,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, WK: tl.constexpr, WN: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """There are few tiles and a long depth, so several blocks share it.

    With TILES, the blocks of rows that have run out share the depth of the others.
    """
    direction, tile = tl.program_id(1) % D, tl.program_id(2)
    part, parts = tl.program_id(1) // D, tl.num_programs(1) // D
    if TILES > 1:
        busy_tiles = live_tiles(LENGTHS, step, rows, BM, TILES)
        part, parts = part + tile // busy_tiles * parts, tl.num_programs(2) // busy_tiles * parts
        tile = tl.where(part < parts, tile % busy_tiles, tile)
    m, n = block_tile(tile, BM, BN)
    slot, live, busy = find_slots(STARTS, LENGTHS, m, direction, step, rows)
    first, last = busy * part * DEPTH // parts, busy * (part + 1) * DEPTH // parts
    row, weight = direction * rows + m, WEIGHT + direction * DEPTH * WIDTH + n * WN
    x = X + (slot if PACKED else row) * DEPTH
    await_previous_kernel(EARLY)
    product = step_product(x, live, weight, first, last, 0, WK, 1, BK, PRECISION, ROUNDS=False)[0]
    tl.atomic_add(OUT + row * WIDTH + n, product, live, sem="relaxed")


def add_product_(x: Tensor, weight: StepWeight, out: Tensor) -> None:
    launch_add_product(x, weight, out, DECODING)


def launch_add_product(x: Tensor, weight: StepWeight, out: Tensor, reading: Reading, packed: bool = False) -> None:
    """In the encoder, `out` is [D, B, N], and so is `x` unless it is `packed` by token."""
    rows, directions = out.shape[-2], weight.directions
    if tile := weight.tile:
        grid = tile.grid(directions, rows, weight.width)
        sharing = triton.next_power_of_2(grid[2]) if directions == 2 and grid[2] <= 8 else 1
        add_product_kernel[grid](
            x, weight.matrix, out, *reading, rows, directions, packed, sharing,
            **weight.layout, **tile.options(x.dtype),
        )  # fmt: skip
    else:
        matmul(x, weight.matrix[0], out, out)
