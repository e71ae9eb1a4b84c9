"""One GRU step, forward and backward."""

import torch
from torch import Tensor

from nmt.kernels.layout import SAVED_PARTS, Reading, accumulator
from nmt.kernels.plain.matmul import matmul, product


def apply_gates(from_input: Tensor, from_state: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """The new state [B, H], and what the backward pass needs [B, 5H]."""
    units, wide = old.shape[1], accumulator(old.dtype)
    from_input, state_term = from_input.to(wide), from_state[:, 2 * units :]
    reset, update = torch.sigmoid(from_input[:, : 2 * units] + from_state[:, : 2 * units]).chunk(2, 1)
    candidate = torch.tanh(from_input[:, 2 * units :] + reset * state_term)
    saved = torch.cat([reset, update, candidate, state_term, old], 1)
    return torch.lerp(candidate, old.to(wide), update).to(old.dtype), saved.to(old.dtype)


def _tokens(reading: Reading | None, direction: int) -> tuple[Tensor | slice, Tensor | slice]:
    """The rows that are still reading, and the token that each of them reads."""
    if reading is None:
        return slice(None), slice(None)
    starts, lengths = reading.sentences
    live = (lengths > reading.step).nonzero()[:, 0]
    return live, (starts + (lengths - 1 - reading.step if direction else reading.step))[live]


def gru_step(
    state: Tensor,  # [D, B, H]
    weight: Tensor,  # [D, 3H, H]
    from_input: Tensor,  # [tokens, D 3H]
    new_state: Tensor,  # [D, B, H], written
    saved: Tensor,  # [tokens, D 5H], written
    batch_rows: int,  # B, or more if the rest of the batch runs alongside: kernels leave it room
    reading: Reading | None = None,  # without it, row b reads token b
    annotations: Tensor | None = None,  # [tokens, C], written
) -> None:
    directions = len(state)
    for direction in range(directions):
        live, token = _tokens(reading, direction)
        old = state[direction, live]
        inputs = from_input.chunk(directions, 1)[direction][token]
        new, saved.chunk(directions, 1)[direction][token] = apply_gates(inputs, product(old, weight[direction].T), old)
        new_state[direction, live] = new
        if reading and annotations is not None:
            annotations[token, direction * reading.dim : (direction + 1) * reading.dim] = new[:, : reading.dim]


def gru_step_backward(
    d_later: Tensor,  # [D, B, K]: gradient of the product that consumed this step's new state
    weight: Tensor,  # [D, K, H]: that product's weight
    carry: Tensor,  # [D, B, H]: gradient through the later update gate; replaced by this step's
    d_output: Tensor | None,  # [tokens, C or H]: gradient from outside the recurrence
    saved: Tensor,  # [tokens, D 5H]
    d_input: Tensor,  # [tokens, D 3H], written: gradient of from_input
    d_state: Tensor,  # [D, B, 3H], written: gradient of this step's recurrent product
    batch_rows: int,
    reading: Reading | None = None,
    d_state_packed: Tensor | None = None,  # [tokens, D 3H], written: the same, by token
) -> None:
    directions, _, units = carry.shape
    dim = reading.dim if reading else units
    for direction in range(directions):
        live, token = _tokens(reading, direction)
        d_new = carry[direction, live] + product(d_later[direction, live], weight[direction])
        if d_output is not None:
            d_new[:, :dim] += d_output[token, direction * dim : (direction + 1) * dim]
        gates = saved.chunk(directions, 1)[direction][token].to(carry.dtype)
        reset, update, candidate, state_term, old = gates.chunk(SAVED_PARTS, 1)
        d_candidate = d_new * (1 - update) * (1 - candidate * candidate)
        d_update = d_new * (old - candidate) * update * (1 - update)
        d_reset = d_candidate * state_term * reset * (1 - reset)
        carry[direction, live] = d_new * update
        d_input.chunk(directions, 1)[direction][token] = torch.cat([d_reset, d_update, d_candidate], 1).to(saved.dtype)
        d_state[direction, live] = d_product = torch.cat([d_reset, d_update, d_candidate * reset], 1).to(saved.dtype)
        if d_state_packed is not None:
            d_state_packed.chunk(directions, 1)[direction][token] = d_product


def step_linear(x: Tensor, weight: Tensor, bias: Tensor, out: Tensor, batch_rows: int) -> None:
    """out = x @ weight.T + bias, inside a recurrence."""
    matmul(x, weight.T, out, bias)
