"""The decoder's recurrence: first cell, attention, second cell."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from nmt.kernels.layout import SAVED_PARTS, Sentences
from nmt.passes.memory import MemoryPasses
from nmt.passes.workspace import Probe, Workspace, by_step


def _rows_at(step: int, rows: int, part: range) -> slice:
    return slice(step * rows + part.start, step * rows + part.stop)


class DecoderPasses:
    def __init__(self, space: Workspace, memory: MemoryPasses) -> None:
        self.space, self.ops, self.memory = space, space.ops, memory
        tokens, units = space.target_tokens, space.units
        self.embedding = space.blocks["target_embedding"]
        self.recurrent, self.middle_weight = space.blocks["first_recurrent"].value, space.blocks["middle"].value
        self.words, self.d_words = (space.buffer(tokens, space.word_width) for _ in range(2))
        self.from_input, self.d_first_input, self.d_second_input = (space.buffer(tokens, 3 * units) for _ in range(3))
        self.first_saved, self.second_saved = (space.buffer(tokens, SAVED_PARTS * units) for _ in range(2))
        # The middle state, between the cells, is projected to the second cell's state term and the query.
        self.middle, self.d_output = (space.buffer(tokens, units) for _ in range(2))
        self.projected, self.d_projected = (space.buffer(tokens, len(self.middle_weight)) for _ in range(2))
        self.d_first_state = space.buffer(tokens + space.rows, 3 * units)
        self.alignment = space.buffer(tokens, space.positions)
        self.d_alignment, self.d_scores = (space.buffer(tokens, space.positions, wide=True) for _ in range(2))
        self.carry = space.buffer(space.rows, units, wide=True)
        self.d_score_weight = space.buffer(space.rows, space.annotation_width, wide=True)

    def _attention(self, rows: int, steps: int, part: range) -> Any:
        sentences = Sentences(*(column[part.start :] for column in self.space.sentences(part.stop)))
        score_weight = self.space.blocks["score"].value[0]
        return self.ops.Attention(self.memory.values, self.memory.keys, score_weight, sentences, steps, rows)

    def _queries(self, projected: Tensor) -> Tensor:
        return projected[..., 3 * self.space.units :]

    def outputs(self, rows: int, steps: int) -> Tensor:
        return self.memory.states[rows : (steps + 1) * rows]

    def embed(self, rows: int, steps: int) -> None:
        space, tokens = self.space, rows * steps
        words = self.words[:tokens]
        self.ops.embed(space.previous[:tokens], self.embedding.value, words, space.model.decoder.embedding.scale)
        space.dropout_(words, "target words")
        space.linear(words, "first_input", self.from_input[:tokens], "first_bias")

    def decode(self, rows: int, steps: int, part: range) -> None:
        """Sentences are independent here, so parts of the batch can run side by side."""
        attention, bias = self._attention(rows, steps, part), self.space.blocks["middle_bias"].value
        self.carry[part.start : part.stop].zero_()  # also the ordinary launch that a recurrence must begin with
        for step in range(steps):
            now, later = _rows_at(step, rows, part), _rows_at(step + 1, rows, part)
            middle, projected = self.middle[now], self.projected[now]
            state, weight = self.memory.states[None, now], self.recurrent[None]
            self.ops.gru_step(state, weight, self.from_input[now], middle[None], self.first_saved[now], rows)
            self.ops.step_linear(middle, self.middle_weight, bias, projected, rows)
            attention.step(projected, middle, self.memory.states[later], self.second_saved[now], self.alignment[now])

    def decode_backward(self, rows: int, steps: int, part: range) -> None:
        """Expects the readout's `d_output` and `d_alignment`."""
        attention, carry = self._attention(rows, steps, part), self.carry[None, part.start : part.stop]
        self.d_first_state[_rows_at(steps, rows, part)].zero_()
        for step in reversed(range(steps)):
            now, later = _rows_at(step, rows, part), _rows_at(step + 1, rows, part)
            d_projected, d_second_input = self.d_projected[now], self.d_second_input[now]
            self.ops.gru_step_backward(
                self.d_first_state[None, later], self.recurrent[None], carry, self.d_output[now],
                self.second_saved[now], d_second_input, d_projected[None, :, : 3 * self.space.units], rows,
            )  # fmt: skip
            attention.step_backward(
                self._queries(self.projected[now]), self.alignment[now], d_second_input,
                self.d_alignment[now], self.d_scores[now], self._queries(d_projected),
            )  # fmt: skip
            self.ops.gru_step_backward(
                d_projected[None], self.middle_weight[None], carry, None,
                self.first_saved[now], self.d_first_input[now], self.d_first_state[None, now], rows,
            )  # fmt: skip
        own = slice(part.start, part.stop)
        projected, d_scores = (by_step(buffer, rows, steps)[:, own] for buffer in (self.projected, self.d_scores))
        attention.key_gradients(self._queries(projected), d_scores, self.memory.d_keys, self.d_score_weight[own])

    def memory_gradients(self, rows: int, steps: int) -> None:
        """Of the values, summed over all steps at once, and of the initial state."""
        memory, d_initial = self.memory, self.memory.d_initial[:rows]
        alignment, d_second_input = by_step(self.alignment, rows, steps), by_step(self.d_second_input, rows, steps)
        self.ops.spread(alignment, d_second_input, memory.d_values, self.space.sentences(rows))
        self.space.input_gradient(
            self.d_first_state[:rows], "first_recurrent", d_initial.copy_(self.carry[:rows]), True
        )

    def weight_gradients(self, rows: int, steps: int) -> None:
        """Expects the readout's `d_words`."""
        space, tokens = self.space, rows * steps
        d_words, d_first_input = self.d_words[:tokens], self.d_first_input[:tokens]
        space.weight_gradient(self.d_projected[:tokens], self.middle[:tokens], "middle", "middle_bias")
        space.weight_gradient(self.d_first_state[:tokens], self.memory.states[:tokens], "first_recurrent")
        space.weight_gradient(d_first_input, self.words[:tokens], "first_input", "first_bias")
        self.ops.column_sums(self.d_score_weight[:rows], space.blocks["score"].gradient[0])
        space.input_gradient(d_first_input, "first_input", d_words, add=True)
        space.dropout_(d_words, "target words")
        scale = space.model.decoder.embedding.scale
        self.ops.embed_backward_(space.previous[:tokens], d_words, self.embedding.gradient, scale)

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
