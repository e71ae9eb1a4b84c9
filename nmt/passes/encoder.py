"""The bidirectional encoder, over packed tokens."""

from collections.abc import Iterator

from nmt.kernels.layout import SAVED_PARTS, Reading
from nmt.passes.workspace import Probe, Workspace, by_step


class EncoderPasses:
    def __init__(self, space: Workspace) -> None:
        self.space, self.ops = space, space.ops
        tokens, units = space.source_tokens, space.units
        self.embedding = space.blocks["source_embedding"]
        self.recurrent = space.blocks["encoder_recurrent"].value.unflatten(0, (2, -1))  # [direction, 3H, H]
        self.words, self.d_words = (space.buffer(tokens, space.word_width) for _ in range(2))
        self.from_input, self.d_input, self.d_state = (space.buffer(tokens, 2 * 3 * units) for _ in range(3))
        self.saved = space.buffer(tokens, 2 * SAVED_PARTS * units)
        self.annotations, self.d_annotations = (space.buffer(tokens, space.annotation_width) for _ in range(2))
        # Steps alternate between two halves of these, each [direction, row].
        self.states = space.buffer(2 * 2 * space.rows, units)
        self.d_states = space.buffer(2 * 2 * space.rows, 3 * units)
        self.carry = space.buffer(2 * space.rows, units, wide=True)

    def _reading(self, rows: int, step: int) -> Reading:
        return Reading(self.space.sentences(rows), step, self.space.model.config.dim)

    def embed(self, tokens: int) -> None:
        space, words = self.space, self.words[:tokens]
        self.ops.embed(space.source[:tokens], self.embedding.value, words, space.model.encoder.embedding.scale)
        space.dropout_(words, "source words")
        space.linear(words, "encoder_input", self.from_input[:tokens], "encoder_bias")

    def read(self, rows: int, steps: int) -> None:
        states = by_step(self.states, rows, 4).zero_().chunk(2)
        for step in range(steps):
            old, new, reading = states[step % 2], states[1 - step % 2], self._reading(rows, step)
            self.ops.gru_step(old, self.recurrent, self.from_input, new, self.saved, rows, reading, self.annotations)

    def read_backward(self, rows: int, steps: int) -> None:
        d_states, carry = by_step(self.d_states, rows, 4).zero_().chunk(2), by_step(self.carry, rows, 2).zero_()
        for step in reversed(range(steps)):
            self.ops.gru_step_backward(
                d_states[step % 2], self.recurrent, carry, self.d_annotations, self.saved, self.d_input,
                d_states[1 - step % 2], rows, self._reading(rows, step), self.d_state,
            )  # fmt: skip

    def clear(self, rows: int, tokens: int) -> None:
        """Zero what the backward pass only adds to, or does not reach."""
        self.embedding.gradient.zero_()
        for buffer in (self.d_input, self.d_state):
            self.ops.clear_tail_(buffer[:tokens], self.space.sentences(rows))

    def recurrent_gradients(self, tokens: int) -> None:
        gradients = self.space.blocks["encoder_recurrent"].gradient.chunk(2)
        for d_state, saved, gradient in zip(self.d_state.chunk(2, 1), self.saved.chunk(2, 1), gradients, strict=True):
            self.ops.matmul(d_state[:tokens].T, saved[:tokens].chunk(SAVED_PARTS, 1)[-1], gradient)

    def input_gradients(self, tokens: int) -> None:
        self.space.weight_gradient(self.d_input[:tokens], self.words[:tokens], "encoder_input", "encoder_bias")

    def embed_backward(self, tokens: int) -> None:
        space, d_words = self.space, self.d_words[:tokens]
        space.input_gradient(self.d_input[:tokens], "encoder_input", d_words)
        space.dropout_(d_words, "source words")
        scale = space.model.encoder.embedding.scale
        self.ops.embed_backward_(space.source[:tokens], d_words, self.embedding.gradient, scale)

    def probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe("encoder.embedding", "output", self.words[:tokens])
        for name, buffer in (("input projection", self.from_input), ("gates", self.saved)):
            for cell, values in zip(("forward", "backward"), buffer[:tokens].chunk(2, 1), strict=True):
                yield Probe(f"encoder.{cell}_cell", name, values)
        yield Probe("encoder", "annotations", self.annotations[:tokens])

    def gradient_probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe("encoder", "gradient of the annotations", self.d_annotations[:tokens])
        for cell, values in zip(("forward", "backward"), self.d_input[:tokens].chunk(2, 1), strict=True):
            yield Probe(f"encoder.{cell}_cell", "gradient of the gates", values)
        yield Probe("encoder.embedding", "gradient of the output", self.d_words[:tokens])
