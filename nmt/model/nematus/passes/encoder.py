"""The bidirectional encoder, over packed tokens."""

from collections.abc import Iterator

from nmt.engine.passes import Probe
from nmt.model.nematus.kernels.layout import SAVED_PARTS, EncoderTape
from nmt.model.nematus.passes.workspace import NematusWorkspace


class EncoderPasses:
    def __init__(self, space: NematusWorkspace) -> None:
        self.space, self.ops = space, space.recurrent
        tokens, units = space.source_tokens, space.units
        self.recurrent = space.blocks["encoder_recurrent"].value.unflatten(0, (2, -1))  # [direction, 3H, H]
        self.words, self.d_words = (space.buffer(tokens, space.word_width) for _ in range(2))
        self.from_input, self.d_input, self.d_state = (space.buffer(tokens, 2 * 3 * units) for _ in range(3))
        self.saved, self.old = space.buffer(tokens, 2 * SAVED_PARTS * units), space.buffer(tokens, 2 * units)
        self.annotations, self.d_annotations = (space.buffer(tokens, space.annotation_width) for _ in range(2))

    def _tape(self, rows: int, steps: int) -> EncoderTape:
        sentences, dim = self.space.sentences(rows), self.space.model.config.dim
        return EncoderTape(self.recurrent, self.saved, self.old, sentences, steps, dim)

    def embed(self, tokens: int) -> None:
        space, words = self.space, self.words[:tokens]
        space.embed("source", space.batch.source[:tokens], words)
        space.linear(words, "encoder_input", self.from_input[:tokens], "encoder_bias")

    def encode(self, rows: int, steps: int) -> None:
        self.ops.encode(self._tape(rows, steps), self.from_input, self.annotations)

    def encode_backward(self, rows: int, steps: int) -> None:
        self.ops.encode_backward(self._tape(rows, steps), self.d_annotations, self.d_input, self.d_state)

    def recurrent_gradients(self, tokens: int) -> None:
        gradients = self.space.blocks["encoder_recurrent"].gradient.chunk(2)
        for d_state, old, gradient in zip(self.d_state.chunk(2, 1), self.old.chunk(2, 1), gradients, strict=True):
            self.space.ops.matmul(d_state[:tokens].T, old[:tokens], gradient)

    def input_gradients(self, tokens: int) -> None:
        self.space.weight_gradient(self.d_input[:tokens], self.words[:tokens], "encoder_input")
        self.space.bias_gradient(self.d_input[:tokens], "encoder_bias")

    def embed_backward(self, tokens: int) -> None:
        space, d_words = self.space, self.d_words[:tokens]
        space.input_gradient(self.d_input[:tokens], "encoder_input", d_words)
        space.embed_backward("source", space.batch.source[:tokens], d_words)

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
