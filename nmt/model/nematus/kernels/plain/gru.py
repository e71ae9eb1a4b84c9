"""One GRU step, forward and backward."""

import torch
from torch import Tensor

from nmt.engine.kernels.plain.matmul import repeated_product
from nmt.model.nematus.kernels.layout import SAVED_PARTS

_tanh_backward, _sigmoid_backward = torch.ops.aten.tanh_backward.grad_input, torch.ops.aten.sigmoid_backward.grad_input


class StepWeight:
    """The right operand [K, N] of one product in every step of a pass: a "forward", "backward" or "linear" one.

    `batch_rows` counts the whole batch, of which the steps may see a part while the rest runs alongside.
    """

    def __init__(self, kind: str, matrix: Tensor, batch_rows: int) -> None:
        self.times = repeated_product(matrix, batch_rows)


def apply_gates(from_input: Tensor, from_state: Tensor, old: Tensor, new: Tensor, saved: Tensor) -> None:
    """Write the new state [..., H], and what the backward pass needs [..., 4H]."""
    units = old.shape[-1]
    gates, candidate, state_term = saved.split_with_sizes([2 * units, units, units], -1)
    input_gates, input_term = from_input.split_with_sizes([2 * units, units], -1)
    state_gates, term = from_state.split_with_sizes([2 * units, units], -1)
    reset, update = torch.add(input_gates, state_gates, out=gates).sigmoid_().chunk(2, -1)
    torch.addcmul(input_term, reset, state_term.copy_(term), out=candidate).tanh_()
    torch.lerp(candidate, old, update, out=new)


def gru_step(
    state: Tensor,  # [B, H]
    weight: StepWeight,  # [H, 3H]
    from_input: Tensor,  # [B, 3H]
    new_state: Tensor,  # [B, H], written
    saved: Tensor,  # [B, 4H], written
) -> None:
    apply_gates(from_input, weight.times(state), state, new_state, saved)


def gru_step_backward(
    carry: Tensor,  # [B, H]: gradient of the new state; replaced by the old state's, but for the recurrent product
    saved: Tensor,  # [B, 4H]
    old: Tensor,  # [B, H]
    d_input: Tensor,  # [B, 3H], written: gradient of from_input
    d_state: Tensor,  # [B, 3H], written: gradient of the recurrent product
) -> None:
    reset, update, candidate, state_term = saved.chunk(SAVED_PARTS, -1)
    (d_reset, d_update, d_candidate), d_new = d_input.chunk(3, -1), carry.to(saved.dtype)
    _tanh_backward(torch.addcmul(d_new, d_new, update, value=-1), candidate, grad_input=d_candidate)
    _sigmoid_backward((old - candidate).mul_(d_new), update, grad_input=d_update)
    _sigmoid_backward(d_candidate * state_term, reset, grad_input=d_reset)
    d_state.copy_(d_input).chunk(3, -1)[2].mul_(reset)
    carry *= update


def add_product_(x: Tensor, weight: StepWeight, out: Tensor) -> None:
    out += weight.times(x)


def step_linear(x: Tensor, weight: StepWeight, bias: Tensor, out: Tensor) -> None:
    """out = x @ weight + bias, inside a recurrence."""
    torch.add(weight.times(x), bias, out=out)
