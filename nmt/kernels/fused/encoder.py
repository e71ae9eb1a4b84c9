"""The encoder's recurrence. Both directions share each step's kernels."""

from torch import Tensor

from nmt.kernels.fused.gru import gru_step, gru_step_backward
from nmt.kernels.fused.product import StepWeight, add_product_
from nmt.kernels.fused.rows import Reading
from nmt.kernels.layout import Sentences, accumulator


def read(
    from_input: Tensor, weight: Tensor, saved: Tensor, old: Tensor, annotations: Tensor,
    sentences: Sentences, steps: int, dim: int,
) -> None:  # fmt: skip
    rows = len(sentences.lengths)
    recurrent, states = StepWeight("forward", weight.mT, rows), weight.new_zeros(2, 2, rows, weight.shape[2])
    for step in range(steps):
        state, new_state, reading = states[step % 2], states[1 - step % 2], Reading(*sentences, step)
        gru_step(state, recurrent, from_input, new_state, saved, reading, annotations, old, dim)


def read_backward(
    d_annotations: Tensor, weight: Tensor, saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor,
    sentences: Sentences, steps: int, dim: int,
) -> None:  # fmt: skip
    rows = len(sentences.lengths)
    recurrent = StepWeight("backward", weight, rows)
    carry = weight.new_zeros(2, rows, weight.shape[2], dtype=accumulator(weight.dtype))
    for step in reversed(range(steps)):
        gru_step_backward(carry, saved, old, d_input, d_state, Reading(*sentences, step), d_annotations, dim)
        if step:
            add_product_(d_state, recurrent, carry, Reading(*sentences, step), packed=True)
