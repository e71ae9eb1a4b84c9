"""The readout, the output layer and the loss."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nmt.passes.decoder import DecoderPasses
from nmt.passes.workspace import Probe, Workspace, by_step


class OutputPasses:
    def __init__(self, space: Workspace, decoder: DecoderPasses, smoothing: float, loss_scale: Tensor) -> None:
        self.space, self.ops, self.decoder, self.memory = space, space.ops, decoder, decoder.memory
        self.smoothing, self.loss_scale = smoothing, loss_scale
        tokens = space.target_tokens
        self.hidden, self.d_hidden = (space.buffer(tokens, space.word_width) for _ in range(2))
        self.dropped = torch.zeros_like(self.hidden) if space.model.config.dropout else self.hidden
        self.logits = space.buffer(tokens, len(space.blocks["output"].value))  # and then their gradient
        self.costs = space.buffer(tokens, wide=True)

    def predict(self, rows: int, steps: int) -> None:
        """As far as the gradient of the logits."""
        space, decoder, tokens = self.space, self.decoder, rows * steps
        hidden, dropped, logits = self.hidden[:tokens], self.dropped[:tokens], self.logits[:tokens]
        alignment = by_step(decoder.alignment, rows, steps)
        self.ops.gather(alignment, self.memory.readouts, by_step(hidden, rows, steps), space.sentences(rows), add=True)
        space.linear(decoder.outputs(rows, steps), "readout_state", hidden, hidden)
        hidden.tanh_()
        if self.dropped is not self.hidden:
            space.dropout_(dropped.copy_(hidden), "readout")
        space.linear(dropped, "output", logits, "output_bias")
        words = space.model.decoder.output.out_features
        self.ops.cross_entropy_(
            logits, space.labels[:tokens], self.costs[:tokens], words, self.smoothing, self.loss_scale,
            space.update_sentences,
        )  # fmt: skip

    def begin_readout(self, rows: int, steps: int) -> None:
        """The previous word's term, which needs no recurrence."""
        tokens = rows * steps
        self.space.linear(self.decoder.words[:tokens], "readout_previous", self.hidden[:tokens], "readout_bias")

    def predict_backward(self, rows: int, steps: int) -> None:
        """What the decoder's recurrence waits for."""
        space, decoder, tokens = self.space, self.decoder, rows * steps
        d_hidden = self.d_hidden[:tokens]
        space.input_gradient(self.logits[:tokens], "output", d_hidden)
        space.dropout_(d_hidden, "readout")
        torch.ops.aten.tanh_backward(d_hidden, self.hidden[:tokens], grad_input=d_hidden)
        space.input_gradient(d_hidden, "readout_state", decoder.d_output[:tokens])
        d_alignment = by_step(decoder.d_alignment, rows, steps)
        self.ops.compare(by_step(d_hidden, rows, steps), self.memory.readouts, d_alignment, space.sentences(rows))

    def weight_gradients(self, rows: int, steps: int) -> None:
        """The rest, which can run beside that recurrence."""
        space, decoder, tokens = self.space, self.decoder, rows * steps
        d_hidden, alignment = self.d_hidden[:tokens], by_step(decoder.alignment, rows, steps)
        self.ops.spread(alignment, by_step(d_hidden, rows, steps), self.memory.d_readouts, space.sentences(rows))
        space.weight_gradient(self.logits[:tokens], self.dropped[:tokens], "output", "output_bias")
        if not space.model.config.tie_embeddings:
            decoder.embedding.gradient.zero_()
        space.weight_gradient(d_hidden, decoder.outputs(rows, steps), "readout_state")
        space.weight_gradient(d_hidden, decoder.words[:tokens], "readout_previous", "readout_bias")
        space.input_gradient(d_hidden, "readout_previous", decoder.d_words[:tokens])
        torch.sum(self.costs[:tokens], 0, dtype=torch.float64, out=space.weights.cost)

    def probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe("decoder.readout", "output", self.dropped[:tokens])
        yield Probe("decoder.output", "logits", self.costs[:tokens])  # the logits themselves are gone

    def gradient_probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe("decoder.output", "gradient of the logits", self.logits[:tokens])
        yield Probe("decoder.readout", "gradient of the output", self.d_hidden[:tokens])
        yield Probe("decoder.second_cell", "gradient of the output", self.decoder.d_output[:tokens])
