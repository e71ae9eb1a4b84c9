"""One GRU step, forward and backward."""

import torch
from torch import Tensor

from nmt.kernels.layout import SAVED_PARTS, accumulator
from nmt.kernels.plain.matmul import matmul, product


class StepWeight:
    """The right operand [K, N] of one product in every step of a pass: a "forward", "backward" or "linear" one.

    `batch_rows` counts the whole batch, of which the steps may see a part while the rest runs alongside.
    """

    def __init__(self, kind: str, matrix: Tensor, batch_rows: int) -> None:
        self.matrix = matrix


def apply_gates(from_input: Tensor, from_state: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """The new state [B, H], and what the backward pass needs [B, 4H]."""
    sizes, wide = [2 * old.shape[1], old.shape[1]], accumulator(old.dtype)
    (input_gates, input_term), (state_gates, state_term) = (
        x.to(wide).split(sizes, 1) for x in (from_input, from_state)
    )
    gates, before = torch.add(input_gates, state_gates).sigmoid_(), old.to(wide)
    reset, update = gates.chunk(2, 1)
    candidate = torch.addcmul(input_term, reset, state_term).tanh_()
    saved = torch.cat([gates, candidate, state_term], 1)
    return torch.lerp(candidate, before, update).to(old.dtype), saved.to(old.dtype)


def gates_backward(d_new: Tensor, saved: Tensor, old: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `apply_gates`'s three arguments."""
    backward = torch.ops.aten
    reset, update, candidate, state_term = saved.to(d_new.dtype).chunk(SAVED_PARTS, 1)
    d_old = d_new * update
    d_candidate = backward.tanh_backward(d_new - d_old, candidate)
    d_update = backward.sigmoid_backward(d_new * (old.to(d_new.dtype) - candidate), update)
    d_reset = backward.sigmoid_backward(d_candidate * state_term, reset)
    d_input, d_state = (torch.cat([d_reset, d_update, last], 1) for last in (d_candidate, d_candidate * reset))
    return d_input.to(saved.dtype), d_state.to(saved.dtype), d_old


def gru_step(
    state: Tensor,  # [B, H]
    weight: StepWeight,  # [H, 3H]
    from_input: Tensor,  # [B, 3H]
    new_state: Tensor,  # [B, H], written
    saved: Tensor,  # [B, 4H], written
) -> None:
    new_state[:], saved[:] = apply_gates(from_input, product(state, weight.matrix), state)


def gru_step_backward(
    carry: Tensor,  # [B, H]: gradient of the new state; replaced by the old state's, but for the recurrent product
    saved: Tensor,  # [B, 4H]
    old: Tensor,  # [B, H]
    d_input: Tensor,  # [B, 3H], written: gradient of from_input
    d_state: Tensor,  # [B, 3H], written: gradient of the recurrent product
) -> None:
    d_input[:], d_state[:], carry[:] = gates_backward(carry, saved, old)


def add_product_(x: Tensor, weight: StepWeight, out: Tensor) -> None:
    out += product(x, weight.matrix)


def step_linear(x: Tensor, weight: StepWeight, bias: Tensor, out: Tensor) -> None:
    """out = x @ weight + bias, inside a recurrence."""
    matmul(x, weight.matrix, out, bias)
