"""The encoder's recurrence over packed tokens: direction 0 reads from the left, direction 1 from the right."""

import torch
from torch import Tensor

from nmt.kernels.layout import Sentences, accumulator
from nmt.kernels.plain.gru import apply_gates, gates_backward
from nmt.kernels.plain.matmul import product


def _places(sentences: Sentences, step: int) -> tuple[Tensor, Tensor]:
    """The rows that are still reading, and for both directions the slots that they read: 2 token + direction."""
    starts, lengths = sentences
    live = (lengths > step).nonzero()[:, 0]
    return live, torch.stack([2 * (starts + step), 2 * (starts + lengths - step) - 1])[:, live].flatten().long()


def _slots(by_token: Tensor) -> Tensor:
    return by_token.view(2 * len(by_token), -1)


def _products(x: Tensor, weights: Tensor) -> Tensor:
    return torch.cat([product(*pair) for pair in zip(x.tensor_split(2), weights, strict=True)])


def read(
    from_input: Tensor,  # [N, 2 3H]
    weight: Tensor,  # [2, 3H, H]
    saved: Tensor,  # [N, 2 4H], written
    old: Tensor,  # [N, 2 H], written: the state that read each token
    annotations: Tensor,  # [N, C], written
    sentences: Sentences,
    steps: int,  # at least the longest sentence's length
    dim: int,  # unpadded: direction 1 starts at this column of an annotation
) -> None:
    states = weight.new_zeros(2, len(sentences.lengths), dim)
    for step in range(steps):
        live, slots = _places(sentences, step)
        _slots(old)[slots] = state = states[:, live].flatten(0, 1)
        new, _slots(saved)[slots] = apply_gates(_slots(from_input)[slots], _products(state, weight.mT), state)
        states[:, live], _slots(annotations)[slots] = new.unflatten(0, (2, -1)), new


def read_backward(
    d_annotations: Tensor,  # [N, C]
    weight: Tensor,  # [2, 3H, H]
    saved: Tensor,  # [N, 2 4H]
    old: Tensor,  # [N, 2 H]
    d_input: Tensor,  # [N, 2 3H], written: gradient of from_input
    d_state: Tensor,  # [N, 2 3H], written: gradient of the recurrent product
    sentences: Sentences,
    steps: int,
    dim: int,
) -> None:
    carry = weight.new_zeros(2, len(sentences.lengths), dim, dtype=accumulator(weight.dtype))
    for step in reversed(range(steps)):
        live, slots = _places(sentences, step)
        d_new = carry[:, live].flatten(0, 1) + _slots(d_annotations)[slots]
        _slots(d_input)[slots], d_product, d_old = gates_backward(d_new, _slots(saved)[slots], _slots(old)[slots])
        _slots(d_state)[slots] = d_product
        carry[:, live] = (d_old + _products(d_product, weight)).unflatten(0, (2, -1))
