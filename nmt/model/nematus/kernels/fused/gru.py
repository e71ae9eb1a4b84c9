"""One GRU step, forward and backward: the recurrent product and the gates, in one kernel where that is faster."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused import card
from nmt.engine.kernels.fused.common import ONCE, await_previous_kernel, dot_precision, load
from nmt.model.nematus.kernels.fused import tiles
from nmt.model.nematus.kernels.fused.gates import (
    apply_gates,
    gate_slopes,
    gates_backward,
    load_gates,
    store_for_product,
    store_gates,
)
from nmt.model.nematus.kernels.fused.product import StepWeight, launch_add_product, step_product
from nmt.model.nematus.kernels.fused.rows import DECODING, Reading, annotation, block_tile, find_slots


@triton.jit(do_not_specialize=["step", "rows"])
def gru_forward_kernel(
    STATE, WEIGHT, PRODUCT, FROM_INPUT, NEW_STATE, SAVED, ANNOTATIONS, OLD, STARTS, LENGTHS, step, rows,
    INPUT: tl.constexpr, DIM: tl.constexpr, C: tl.constexpr, CLEARS: tl.constexpr,
    DEPTH: tl.constexpr, WIDTH: tl.constexpr, WK: tl.constexpr, WN: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    H: tl.constexpr = DEPTH
    m, n = block_tile(tl.program_id(2), BM, BN)
    direction = tl.program_id(1)
    slot, live, busy = find_slots(STARTS, LENGTHS, m, direction, step, rows)
    row, from_input = direction * rows + m, load_gates(FROM_INPUT + slot * INPUT + n, live, H, ONCE)
    if ANNOTATIONS is not None:
        busy *= (step > 0).to(tl.int32)  # the encoder starts from zero
    await_previous_kernel(EARLY)
    old = tl.load(STATE + row * H + n, live, 0.0)
    if PRODUCT is None:
        weight = WEIGHT + direction * 3 * H * H + n * WN
        from_state = step_product(STATE + row * H, live, weight, 0, busy * H, H * WN, WK, 3, BK, PRECISION)
    else:
        from_state = load_gates(PRODUCT + row * 3 * H + n, live, H)
    new = apply_gates(from_input, from_state, old, SAVED + slot * 4 * H + n, live, H)
    tl.store(NEW_STATE + row * H + n, new, live)
    if ANNOTATIONS is not None:
        tl.store(annotation(ANNOTATIONS, slot, direction, DIM, C) + n, new, live & (n < DIM))
        tl.store(OLD + slot * H + n, old, live, eviction_policy=ONCE)
    if CLEARS:
        tl.debug_barrier()  # several threads may have read each element
        store_gates(PRODUCT + row * 3 * H + n, (0.0, 0.0, 0.0), live, H)


@triton.jit(do_not_specialize=["step", "rows"])
def gru_backward_kernel(
    CARRY, SAVED, OLD, D_INPUT, D_STATE, D_ANNOTATIONS, STARTS, LENGTHS, step, rows,
    H: tl.constexpr, INPUT: tl.constexpr, DIM: tl.constexpr, C: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    m, n = block_tile(tl.program_id(2), BM, BN)
    direction = tl.program_id(1)
    slot, live, _ = find_slots(STARTS, LENGTHS, m, direction, step, rows)
    slopes, d_output = gate_slopes(SAVED + slot * 4 * H + n, OLD + slot * H + n, live, H), 0.0
    if D_ANNOTATIONS is not None:
        d_output = load(annotation(D_ANNOTATIONS, slot, direction, DIM, C) + n, live & (n < DIM))
    await_previous_kernel(EARLY)
    carry = CARRY + (direction * rows + m) * H + n
    d_input, d_state, d_old = gates_backward(load(carry, live) + d_output, slopes)
    store_for_product(D_STATE + slot * 3 * H + n, d_state, live, H, PRECISION)
    tl.store(carry, d_old, live)
    store_gates(D_INPUT + slot * INPUT + n, d_input, live, H, ONCE)


@triton.jit(do_not_specialize=["rows"])
def step_linear_kernel(
    X, WEIGHT, BIAS, OUT, rows, DEPTH: tl.constexpr, WIDTH: tl.constexpr, WK: tl.constexpr, WN: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    m, n = block_tile(tl.program_id(2), BM, BN)
    bias = load(BIAS + n, n < WIDTH)
    await_previous_kernel(EARLY)
    product = step_product(X + m * DEPTH, m < rows, WEIGHT + n * WN, 0, DEPTH, 0, WK, 1, BK, PRECISION)[0]
    tl.store(OUT + m * WIDTH + n, product + bias, m < rows)


def gru_step(state: Tensor, weight: StepWeight, from_input: Tensor, new_state: Tensor, saved: Tensor) -> None:
    launch_step(state, weight, from_input, new_state, saved)


def prepare_gru_backward(saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor) -> None:
    pass


def gru_step_backward(carry: Tensor, saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor) -> None:
    launch_step_backward(carry, saved, old, d_input, d_state)


def launch_step(
    state: Tensor, weight: StepWeight, from_input: Tensor, new_state: Tensor, saved: Tensor,
    reading: Reading = DECODING, annotations: Tensor | None = None, old: Tensor | None = None, dim: int = 0,
) -> None:  # fmt: skip
    """The encoder's states are [D, B, H], and it gives the last four arguments."""
    (rows, units), tile, product = state.shape[-2:], weight.tile, weight.product
    if tile is None:
        tile, product = tiles.GATES_ONLY, torch.matmul(state, weight.matrix.squeeze(0))
    elif product is not None:
        tile = tiles.GATES_ONLY
        launch_add_product(state, weight, product[:, :rows], reading)
    width = 0 if annotations is None else annotations.shape[1]
    gru_forward_kernel[tile.grid(weight.directions, rows, units)](
        state, weight.matrix, product, from_input, new_state, saved, annotations, old, *reading, rows,
        from_input.stride(0) // weight.directions, dim, width, weight.product is not None,
        **weight.layout, **tile.options(state.dtype),
    )  # fmt: skip


def launch_step_backward(
    carry: Tensor, saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor,
    reading: Reading = DECODING, d_annotations: Tensor | None = None, dim: int = 0,
) -> None:  # fmt: skip
    (rows, units), tile = carry.shape[-2:], tiles.GATES_ONLY
    directions, width = (1, 0) if d_annotations is None else (2, d_annotations.shape[1])
    gru_backward_kernel[tile.grid(directions, rows, units)](
        carry, saved, old, d_input, d_state, d_annotations, *reading, rows, units, d_input.stride(0) // directions,
        dim, width, tile.rows, tile.columns, dot_precision(old.dtype), num_warps=tile.warps, **card.early(),
    )  # fmt: skip


def step_linear(x: Tensor, weight: StepWeight, bias: Tensor, out: Tensor) -> None:
    if tile := weight.tile:
        grid = tile.grid(1, *out.shape)
        step_linear_kernel[grid](x, weight.matrix, bias, out, len(x), **weight.layout, **tile.options(x.dtype))
    else:
        torch.addmm(bias, x, weight.matrix[0], out=out)
