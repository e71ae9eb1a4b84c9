"""The encoder's recurrence. Both directions share each step's kernels."""

from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.model.nematus.kernels.fused.gru import launch_step, launch_step_backward
from nmt.model.nematus.kernels.fused.product import StepWeight, launch_add_product
from nmt.model.nematus.kernels.fused.rows import Reading
from nmt.model.nematus.kernels.layout import EncoderTape


def encode(tape: EncoderTape, from_input: Tensor, annotations: Tensor) -> None:
    weight, saved, old, sentences, steps, dim = tape
    rows = len(sentences.lengths)
    recurrent, states = StepWeight("forward", weight.mT, rows), weight.new_zeros(2, 2, rows, weight.shape[2])
    for step in range(steps):
        state, new_state, reading = states[step % 2], states[1 - step % 2], Reading(*sentences.bounds, step)
        launch_step(state, recurrent, from_input, new_state, saved, reading, annotations, old, dim)


def encode_backward(tape: EncoderTape, d_annotations: Tensor, d_input: Tensor, d_state: Tensor) -> None:
    weight, saved, old, sentences, steps, dim = tape
    rows = len(sentences.lengths)
    recurrent = StepWeight("backward", weight, rows)
    carry = weight.new_zeros(2, rows, weight.shape[2], dtype=accumulator(weight.dtype))
    for step in reversed(range(steps)):
        launch_step_backward(carry, saved, old, d_input, d_state, Reading(*sentences.bounds, step), d_annotations, dim)
        if step:
            launch_add_product(d_state, recurrent, carry, Reading(*sentences.bounds, step), packed=True)
