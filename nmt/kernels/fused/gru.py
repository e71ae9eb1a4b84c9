"""One GRU step, forward and backward: the recurrent product and the gates, in one kernel where that is faster."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.kernels.fused import tiles
from nmt.kernels.fused.common import await_previous_kernel, load, sigmoid, tanh, zeros_for
from nmt.kernels.fused.product import load_gates, step_product, store_gates
from nmt.kernels.layout import Reading, accumulator


@triton.jit
def apply_gates(from_input, from_state, old, saved, live, H: tl.constexpr):
    """The new state. What the backward pass needs goes to `saved`."""
    reset = sigmoid(from_input[0] + from_state[0], saved)
    update = sigmoid(from_input[1] + from_state[1], saved)
    candidate = tanh(from_input[2] + reset * from_state[2], saved)
    store_gates(saved, (reset, update, candidate), live, H)
    tl.store(saved + 3 * H, from_state[2], live)
    tl.store(saved + 4 * H, old, live)
    return update * old + (1 - update) * candidate


@triton.jit
def _tile(BM: tl.constexpr, BN: tl.constexpr):
    """Rows are the slowest axis: the longest sentences come first, and so get multiprocessors of their own."""
    m = tl.program_id(2) * BM + tl.arange(0, BM)[:, None]
    return m, tl.program_id(0) * BN + tl.arange(0, BN)[None, :], tl.program_id(1)


@triton.jit
def _tokens(STARTS, LENGTHS, m, direction, step, rows):
    """The token that each row reads at this step, whether it has one, and whether any row of the tile has."""
    if LENGTHS is None:
        token, live, busy = m, m < rows, 1
    else:
        length = tl.load(LENGTHS + m, m < rows, 0)
        token = tl.load(STARTS + m, m < rows, 0) + step + direction * (length - 1 - 2 * step)
        live, busy = step < length, (step < tl.max(length)).to(tl.int32)
    return token.to(tl.int64), live, busy


@triton.jit(do_not_specialize=["step", "rows"])
def gru_forward_kernel(
    STATE, WEIGHT, PRODUCT, FROM_INPUT, NEW_STATE, SAVED, ANNOTATIONS, STARTS, LENGTHS, step, rows,
    H: tl.constexpr, D: tl.constexpr, DIM: tl.constexpr, C: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr,
    PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    m, n, direction = _tile(BM, BN)
    token, live, busy = _tokens(STARTS, LENGTHS, m, direction, step, rows)
    row, slot = direction * rows + m, token * D + direction
    from_input = load_gates(FROM_INPUT + slot * 3 * H + n, live, H)
    if PRODUCT is None:
        weight = WEIGHT + (direction * 3 * H + n) * H
        from_state = step_product(STATE + row * H, live, weight, busy * H, H * H, 1, 3, BK, SPLIT, PRECISION, EARLY)
    else:
        await_previous_kernel(EARLY)
        from_state = load_gates(PRODUCT + row * 3 * H + n, live, H)
    new = apply_gates(from_input, from_state, load(STATE + row * H + n, live), SAVED + slot * 5 * H + n, live, H)
    tl.store(NEW_STATE + row * H + n, new, live)
    if ANNOTATIONS is not None:
        tl.store(ANNOTATIONS + token * C + direction * DIM + n, new, live & (n < DIM))


@triton.jit(do_not_specialize=["step", "rows"])
def partial_products_kernel(
    D_LATER, WEIGHT, PRODUCT, STARTS, LENGTHS, step, rows,
    H: tl.constexpr, D: tl.constexpr, DEPTH: tl.constexpr, PARTS: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr,
    PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    """The backward product has few tiles and a long depth. Cutting that into parts gives the whole card work."""
    m, n, layer = _tile(BM, BN)
    direction, first = layer % D, layer // D * (DEPTH // PARTS)
    _, live, busy = _tokens(STARTS, LENGTHS, m, direction, step, rows)
    later, weight = D_LATER + (direction * rows + m) * DEPTH + first, WEIGHT + (direction * DEPTH + first) * H + n
    product = step_product(later, live, weight, busy * (DEPTH // PARTS), 0, H, 1, BK, SPLIT, PRECISION, EARLY)[0]
    tl.store(PRODUCT + (layer * rows + m) * H + n, product, live)


@triton.jit(do_not_specialize=["step", "rows"])
def gru_backward_kernel(
    D_LATER, WEIGHT, PRODUCT, CARRY, D_OUTPUT, SAVED, D_INPUT, D_STATE, D_STATE_PACKED, STARTS, LENGTHS, step, rows,
    H: tl.constexpr, D: tl.constexpr, DIM: tl.constexpr, C: tl.constexpr, DEPTH: tl.constexpr, OUT: tl.constexpr,
    PARTS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr,
    PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    m, n, direction = _tile(BM, BN)
    token, live, busy = _tokens(STARTS, LENGTHS, m, direction, step, rows)
    row, slot = direction * rows + m, token * D + direction
    saved = SAVED + slot * 5 * H + n
    reset, update, candidate = load_gates(saved, live, H)
    state_term, old = load(saved + 3 * H, live), load(saved + 4 * H, live)
    if D_OUTPUT is not None:
        d_output = load(D_OUTPUT + token * C + direction * DIM + n, live & (n < DIM))
    if PRODUCT is None:
        later, weight = D_LATER + row * DEPTH, WEIGHT + direction * DEPTH * H + n
        d_new = step_product(later, live, weight, busy * DEPTH, 0, H, 1, BK, SPLIT, PRECISION, EARLY)[0]
    else:
        await_previous_kernel(EARLY)
        d_new = zeros_for(SAVED, (BM, BN))
        for part in tl.static_range(PARTS):
            d_new += load(PRODUCT + (part * D * rows + row) * H + n, live)
    d_new += load(CARRY + row * H + n, live)
    if D_OUTPUT is not None:
        d_new += d_output
    d_candidate = d_new * (1 - update) * (1 - candidate * candidate)
    d_update = d_new * (old - candidate) * update * (1 - update)
    d_reset = d_candidate * state_term * reset * (1 - reset)
    store_gates(D_STATE + row * OUT + n, (d_reset, d_update, d_candidate * reset), live, H)
    tl.store(CARRY + row * H + n, d_new * update, live)
    store_gates(D_INPUT + slot * 3 * H + n, (d_reset, d_update, d_candidate), live, H)
    if D_STATE_PACKED is not None:
        store_gates(D_STATE_PACKED + slot * 3 * H + n, (d_reset, d_update, d_candidate * reset), live, H)


@triton.jit(do_not_specialize=["rows"])
def step_linear_kernel(
    X, WEIGHT, BIAS, OUT, rows, H: tl.constexpr, WIDTH: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr,
    PRECISION: tl.constexpr, EARLY: tl.constexpr,
):  # fmt: skip
    m, n, _ = _tile(BM, BN)
    bias = load(BIAS + n, n < WIDTH)
    product = step_product(X + m * H, m < rows, WEIGHT + n * H, H, 0, 1, 1, BK, SPLIT, PRECISION, EARLY)[0]
    tl.store(OUT + m * WIDTH + n, product + bias, m < rows)


def _placement(reading: Reading | None, units: int) -> tuple[Tensor | None, Tensor | None, int, int]:
    return (*reading.sentences, reading.step, reading.dim) if reading else (None, None, 0, units)


def gru_step(
    state: Tensor, weight: Tensor, from_input: Tensor, new_state: Tensor, saved: Tensor, batch_rows: int,
    reading: Reading | None = None, annotations: Tensor | None = None,
) -> None:  # fmt: skip
    directions, rows, units = state.shape
    tile, product = tiles.step("forward", directions, batch_rows, units, units, state.dtype), None
    if tile is None:
        tile, product = tiles.GATES_ONLY, torch.bmm(state, weight.mT)
    starts, lengths, step, dim = _placement(reading, units)
    gru_forward_kernel[tile.grid(directions, rows, units)](
        state, weight, product, from_input, new_state, saved, annotations, starts, lengths, step, rows,
        units, directions, dim, 0 if annotations is None else annotations.shape[1], **tile.options(state.dtype),
    )  # fmt: skip


def gru_step_backward(
    d_later: Tensor, weight: Tensor, carry: Tensor, d_output: Tensor | None, saved: Tensor, d_input: Tensor,
    d_state: Tensor, batch_rows: int, reading: Reading | None = None, d_state_packed: Tensor | None = None,
) -> None:  # fmt: skip
    (directions, rows, units), depth, dtype = carry.shape, d_later.shape[2], weight.dtype
    tile, product = tiles.step("backward", directions, batch_rows, units, depth, dtype), None
    starts, lengths, step, dim = _placement(reading, units)
    if tile is None:
        tile, product = tiles.GATES_ONLY, torch.bmm(d_later, weight)[None]
    elif tile.parts > 1:
        product = carry.new_empty((tile.parts, *carry.shape), dtype=accumulator(dtype))
        partial_products_kernel[tile.grid(directions, rows, units)](
            d_later, weight, product, starts, lengths, step, rows, units, directions, depth, tile.parts,
            **tile.options(dtype),
        )  # fmt: skip
        tile = tiles.GATES_ONLY
    gru_backward_kernel[tile.grid(directions, rows, units)](
        d_later, weight, product, carry, d_output, saved, d_input, d_state, d_state_packed, starts, lengths, step, rows,
        units, directions, dim, 0 if d_output is None else d_output.shape[1], depth, d_state.stride(1),
        0 if product is None else len(product), **tile.options(dtype),
    )  # fmt: skip


def step_linear(x: Tensor, weight: Tensor, bias: Tensor, out: Tensor, batch_rows: int) -> None:
    (rows, width), depth = out.shape, x.shape[1]
    if tile := tiles.step("linear", 1, batch_rows, width, depth, x.dtype):
        step_linear_kernel[tile.grid(1, rows, width)](x, weight, bias, out, rows, depth, width, **tile.options(x.dtype))
    else:
        torch.addmm(bias, x, weight.T, out=out)
