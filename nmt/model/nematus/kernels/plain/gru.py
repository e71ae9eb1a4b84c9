"""One GRU step, forward and backward."""

from collections.abc import Callable, Sequence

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


def run_steps(step: Callable[[int], None], steps: range, weights: Sequence[StepWeight]) -> None:
    """A step may call only this package's operations, and multiply only by these `weights`."""
    for index in steps:
        step(index)


def gru_step(
    state: Tensor,  # [B, H]
    weight: StepWeight,  # [H, 3H]
    from_input: Tensor,  # [B, 3H]
    new_state: Tensor,  # [B, H], written
    saved: Tensor,  # [B, 4H], written
) -> None:
    apply_gates(from_input, weight.times(state), state, new_state, saved)


def prepare_gru_backward(saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor) -> None:
    """For all steps' rows at once, write what `gru_step_backward` would give if `carry` were 1.

    A step's operations are too small to be shared among threads, and these are not. The Triton twin needs none of it.
    """
    reset, update, candidate, state_term = saved.chunk(SAVED_PARTS, -1)
    (d_reset, d_update, d_candidate), (*_, d_term) = d_input.chunk(3, -1), d_state.chunk(3, -1)
    _tanh_backward(torch.sub(1, update, out=d_candidate), candidate, grad_input=d_candidate)
    _sigmoid_backward(torch.sub(old, candidate, out=d_update), update, grad_input=d_update)
    _sigmoid_backward(torch.mul(d_candidate, state_term, out=d_reset), reset, grad_input=d_reset)
    gates = ..., slice(2 * old.shape[-1])
    d_state[gates] = d_input[gates]
    torch.mul(d_candidate, reset, out=d_term)


def gru_step_backward(
    carry: Tensor,  # [B, H]: gradient of the new state; replaced by the old state's, but for the recurrent product
    saved: Tensor,  # [B, 4H]
    old: Tensor,  # [B, H]
    d_input: Tensor,  # [B, 3H], from `prepare_gru_backward`; replaced by the gradient of from_input
    d_state: Tensor,  # [B, 3H], likewise: that of the recurrent product
) -> None:
    units, d_new = old.shape[-1], carry.to(saved.dtype).unsqueeze(-2)
    d_input.unflatten(-1, (3, units)).mul_(d_new)
    d_state.unflatten(-1, (3, units)).mul_(d_new)
    carry *= saved[..., units : 2 * units]


def add_product_(x: Tensor, weight: StepWeight, out: Tensor) -> None:
    out += weight.times(x)


def step_linear(x: Tensor, weight: StepWeight, bias: Tensor, out: Tensor) -> None:
    """out = x @ weight + bias, inside a recurrence."""
    torch.add(weight.times(x), bias, out=out)
