"""One GRU step, forward and backward."""

import torch
from torch import Tensor

from nmt.kernels.layout import SAVED_PARTS, Reading, accumulator
from nmt.kernels.plain.matmul import matmul, product


def apply_gates(from_input: Tensor, from_state: Tensor, old: Tensor) -> tuple[Tensor, Tensor]:
    """The new state [B, H], and what the backward pass needs [B, 5H]."""
    sizes, wide = [2 * old.shape[1], old.shape[1]], accumulator(old.dtype)
    (input_gates, input_term), (state_gates, state_term) = (
        x.to(wide).split(sizes, 1) for x in (from_input, from_state)
    )
    gates, before = torch.add(input_gates, state_gates).sigmoid_(), old.to(wide)
    reset, update = gates.chunk(2, 1)
    candidate = torch.addcmul(input_term, reset, state_term).tanh_()
    saved = torch.cat([gates, candidate, state_term, before], 1)
    return torch.lerp(candidate, before, update).to(old.dtype), saved.to(old.dtype)


class _Rows:
    """The rows that take part in a step, both directions stacked: in the encoder, those that are still reading."""

    def __init__(self, directions: int, reading: Reading | None) -> None:
        self.directions, self.live = directions, None
        if reading:
            starts, lengths = reading.sentences
            self.live = (lengths > reading.step).nonzero()[:, 0]
            slots = [2 * (starts + reading.step), 2 * (starts + lengths - reading.step) - 1]  # 2 token + direction
            self.slots = torch.stack(slots).index_select(1, self.live).flatten().long()

    def take(self, by_row: Tensor) -> Tensor:
        return (by_row if self.live is None else by_row.index_select(1, self.live)).flatten(0, 1)

    def put(self, by_row: Tensor, values: Tensor) -> None:
        if self.live is None:
            by_row.copy_(values)
        else:
            by_row.index_copy_(1, self.live, values.unflatten(0, (self.directions, -1)))

    def read(self, by_token: Tensor) -> Tensor:
        return by_token if self.live is None else by_token.view(2 * len(by_token), -1).index_select(0, self.slots)

    def write(self, by_token: Tensor, values: Tensor) -> None:
        if self.live is None:
            by_token.copy_(values)
        else:
            by_token.view(2 * len(by_token), -1).index_copy_(0, self.slots, values)

    def times(self, x: Tensor, weights: Tensor) -> Tensor:
        if self.directions == 1:
            return product(x, weights[0])
        return torch.cat([product(*pair) for pair in zip(x.tensor_split(2), weights, strict=True)])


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
    rows = _Rows(len(state), reading)
    old = rows.take(state)
    new, gates = apply_gates(rows.read(from_input), rows.times(old, weight.mT), old)
    rows.put(new_state, new)
    rows.write(saved, gates)
    if annotations is not None:
        rows.write(annotations, new)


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
    rows, backward = _Rows(len(carry), reading), torch.ops.aten
    d_new = rows.take(carry) + rows.times(rows.take(d_later), weight)
    if d_output is not None:
        d_new += rows.read(d_output)
    reset, update, candidate, state_term, old = rows.read(saved).to(carry.dtype).chunk(SAVED_PARTS, 1)
    d_old = d_new * update
    d_candidate = backward.tanh_backward(d_new - d_old, candidate)
    d_update = backward.sigmoid_backward(d_new * (old - candidate), update)
    d_reset = backward.sigmoid_backward(d_candidate * state_term, reset)
    d_product = torch.cat([d_reset, d_update, d_candidate * reset], 1).to(saved.dtype)
    rows.put(carry, d_old)
    rows.put(d_state, d_product)
    rows.write(d_input, torch.cat([d_reset, d_update, d_candidate], 1).to(saved.dtype))
    if d_state_packed is not None:
        rows.write(d_state_packed, d_product)


def step_linear(x: Tensor, weight: Tensor, bias: Tensor, out: Tensor, batch_rows: int) -> None:
    """out = x @ weight.T + bias, inside a recurrence."""
    matmul(x, weight.T, out, bias)
