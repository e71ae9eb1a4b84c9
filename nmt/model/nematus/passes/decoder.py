"""The decoder's recurrence: first cell, attention, second cell."""

from collections.abc import Iterator

from torch import Tensor

from nmt.engine.passes import Probe
from nmt.model.nematus.kernels.layout import SAVED_PARTS, AttentionStep, Extent, Sentences, StepGradients
from nmt.model.nematus.passes.memory import MemoryPasses
from nmt.model.nematus.passes.workspace import NematusWorkspace, by_step


def _rows_at(step: int, rows: int, part: range) -> slice:
    return slice(step * rows + part.start, step * rows + part.stop)


class DecoderPasses:
    def __init__(self, space: NematusWorkspace, memory: MemoryPasses) -> None:
        self.space, self.ops, self.memory = space, space.recurrent, memory
        slots, units = space.slots, space.units
        self.recurrent, self.middle_weight = space.blocks["first_recurrent"].value, space.blocks["middle"].value
        self.words, self.d_words = (space.buffer(slots, space.word_width) for _ in range(2))
        # The previous word is projected to the first cell's input and to its term of the readout.
        widths = [3 * units, space.word_width]
        self.from_words, self.d_from_words = (space.buffer(slots, sum(widths)) for _ in range(2))
        self.from_input, self.readout = self.from_words.split(widths, 1)
        self.d_first_input, self.d_readout = self.d_from_words.split(widths, 1)
        self.first_saved, self.second_saved = (space.buffer(slots, SAVED_PARTS * units) for _ in range(2))
        # The middle state, between the cells, is projected to the second cell's state term and the query.
        self.middle, self.d_output = (space.buffer(slots, units) for _ in range(2))
        self.projected, self.d_projected = (space.buffer(slots, len(self.middle_weight)) for _ in range(2))
        self.d_first_state, self.d_second_input = (space.buffer(slots, 3 * units) for _ in range(2))
        self.alignment = space.buffer(slots, space.positions)
        self.d_alignment, self.d_scores = (space.buffer(slots, space.positions, wide=True) for _ in range(2))
        self.attention = self.ops.Attention(memory.values, memory.keys, space.blocks["score"].value[0])

    def _queries(self, projected: Tensor) -> Tensor:
        return projected[..., 3 * self.space.units :]

    def outputs(self, rows: int, steps: int) -> Tensor:
        return self.memory.states[rows : (steps + 1) * rows]

    def embed(self, rows: int, steps: int) -> None:
        space, slots = self.space, rows * steps
        words = self.words[:slots]
        space.embed("target", space.batch.previous[:slots], words)
        space.linear(words, "previous", self.from_words[:slots], "previous_bias")

    def extent(self, rows: int, steps: int, part: range | None = None) -> Extent:
        starts, lengths, longest = self.space.sentences(rows)
        own = slice(None) if part is None else slice(part.start, part.stop)
        return Extent(Sentences(starts[own], lengths[own], longest), rows, steps)

    def _step(self, now: slice) -> AttentionStep:
        labels = self.space.batch.slot_labels[now]
        return AttentionStep(labels, self.projected[now], self.middle[now], self.second_saved[now], self.alignment[now])

    def decode(self, rows: int, steps: int, part: range) -> None:
        """Sentences are independent here, so parts of the batch can run side by side."""
        extent, memory, bias = self.extent(rows, steps, part), self.memory, self.space.blocks["middle_bias"].value
        first = self.ops.StepWeight("forward", self.recurrent.T, rows)
        to_second = self.ops.StepWeight("linear", self.middle_weight.T, rows)
        memory.carry[part.start : part.stop].zero_()  # also the ordinary launch that a recurrence must begin with

        def take(step: int) -> None:
            now, later = _rows_at(step, rows, part), _rows_at(step + 1, rows, part)
            middle, projected = self.middle[now], self.projected[now]
            self.ops.gru_step(self.memory.states[now], first, self.from_input[now], middle, self.first_saved[now])
            self.ops.step_linear(middle, to_second, bias, projected)
            self.attention.step(extent, self._step(now), memory.states[later])

        self.ops.run_steps(take, range(steps), (first, to_second))

    def prepare_backward(self, rows: int, steps: int) -> None:
        first = self.first_saved, self.memory.states, self.d_first_input, self.d_first_state
        second = self.second_saved, self.middle, self.d_second_input, self.d_projected[:, : 3 * self.space.units]
        for cell in (first, second):
            self.ops.prepare_gru_backward(*(buffer[: rows * steps] for buffer in cell))

    def decode_backward(self, rows: int, steps: int, part: range) -> None:
        """Expects the readout's `d_output` and `d_alignment`."""
        extent = self.extent(rows, steps, part)
        first, to_second = (self.ops.StepWeight("backward", m, rows) for m in (self.recurrent, self.middle_weight))
        carry = self.memory.carry[part.start : part.stop].zero_()

        def take(step: int) -> None:
            now = _rows_at(step, rows, part)
            d_projected, d_first_state = self.d_projected[now], self.d_first_state[now]
            gradients = StepGradients(
                carry=carry,
                d_output=self.d_output[now],
                d_alignment=self.d_alignment[now],
                d_input=self.d_second_input[now],
                d_scores=self.d_scores[now],
                d_projected=d_projected,
            )
            self.attention.step_backward(extent, self._step(now), gradients)
            self.ops.add_product_(d_projected, to_second, carry)
            saved, old = self.first_saved[now], self.memory.states[now]
            self.ops.gru_step_backward(carry, saved, old, self.d_first_input[now], d_first_state)
            self.ops.add_product_(d_first_state, first, carry)

        self.ops.run_steps(take, range(steps)[::-1], (first, to_second))

    def key_gradients(self, rows: int, steps: int) -> None:
        queries, d_scores = self._queries(by_step(self.projected, rows, steps)), by_step(self.d_scores, rows, steps)
        d_weight = self.space.blocks["score"].gradient[0]
        self.attention.key_gradients(self.extent(rows, steps), queries, d_scores, self.memory.d_keys, d_weight)

    def value_gradients(self, rows: int, steps: int) -> None:
        """Summed over all steps at once."""
        alignment, d_second_input = by_step(self.alignment, rows, steps), by_step(self.d_second_input, rows, steps)
        self.ops.scatter(alignment, d_second_input, self.memory.d_values, self.space.sentences(rows))

    def bias_gradients(self, rows: int, steps: int) -> None:
        self.space.bias_gradient(self.d_projected[: rows * steps], "middle_bias")
        self.space.bias_gradient(self.d_from_words[: rows * steps], "previous_bias")

    def weight_gradients(self, rows: int, steps: int) -> None:
        space, slots = self.space, rows * steps
        space.weight_gradient(self.d_readout[:slots], self.outputs(rows, steps), "readout_state")
        space.weight_gradient(self.d_projected[:slots], self.middle[:slots], "middle")
        space.weight_gradient(self.d_first_state[:slots], self.memory.states[:slots], "first_recurrent")
        space.weight_gradient(self.d_from_words[:slots], self.words[:slots], "previous")
        space.input_gradient(self.d_from_words[:slots], "previous", self.d_words[:slots])
        space.embed_backward("target", space.batch.previous[:slots], self.d_words[:slots])

    def probes(self, rows: int, steps: int) -> Iterator[Probe]:
        yield Probe("decoder.embedding", "output", self.words[: rows * steps])
        yield Probe("decoder.first_cell", "input projection", self.from_input[: rows * steps])
        for step in range(steps):
            now = _rows_at(step, rows, range(rows))
            yield Probe("decoder.first_cell", "gates", self.first_saved[now])
            yield Probe("decoder.attention.query", "output", self._queries(self.projected[now]))
            yield Probe("decoder.second_cell", "state projection", self.projected[now])
            yield Probe("decoder.attention", "context, or the second cell's gates", self.second_saved[now])

    def gradient_probes(self, rows: int, steps: int) -> Iterator[Probe]:
        for step in reversed(range(steps)):
            now = _rows_at(step, rows, range(rows))
            yield Probe("decoder.second_cell", "gradient of the gates", self.d_second_input[now])
            yield Probe("decoder.attention.query", "gradient of the output", self._queries(self.d_projected[now]))
            yield Probe("decoder.first_cell", "gradient of the gates", self.d_first_input[now])
        yield Probe("decoder.embedding", "gradient of the output", self.d_words[: rows * steps])
