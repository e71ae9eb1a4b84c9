"""The readout, over the decoder's slots; then the output layer and the loss, over the real tokens alone."""

from collections.abc import Iterator

import torch

from nmt.engine.passes import Probe
from nmt.engine.prediction import Prediction
from nmt.model.nematus.passes.decoder import DecoderPasses
from nmt.model.nematus.passes.workspace import NematusWorkspace, by_step


class OutputPasses:
    def __init__(self, space: NematusWorkspace, decoder: DecoderPasses) -> None:
        self.space, self.ops, self.decoder, self.memory = space, space.recurrent, decoder, decoder.memory
        tokens = space.target_tokens
        self.readout, self.d_readout = decoder.readout, decoder.d_readout
        self.hidden, self.d_hidden = (space.buffer(tokens, space.word_width) for _ in range(2))
        self.dropped = torch.zeros_like(self.hidden) if space.model.config.dropout else self.hidden
        self.prediction = Prediction(space, space.batch.labels, space.batch.update_sentences[0], tokens)

    def finish_readout(self, rows: int, steps: int) -> None:
        """Add the context's and the state's terms to the previous word's."""
        alignment, readout = by_step(self.decoder.alignment, rows, steps), by_step(self.readout, rows, steps)
        self.ops.gather(alignment, self.memory.readouts, readout, self.space.sentences(rows), add=True)
        readout = readout.flatten(0, 1)
        self.space.linear(self.decoder.outputs(rows, steps), "readout_state", readout, readout)

    def predict(self, tokens: int) -> None:
        """From the readout to the costs, and back."""
        space, batch = self.space, self.space.batch
        hidden, dropped, d_hidden = self.hidden[:tokens], self.dropped[:tokens], self.d_hidden[:tokens]
        self.space.ops.embed(batch.label_slots[:tokens], self.readout, hidden, 1.0)
        hidden.tanh_()
        if self.dropped is not self.hidden:
            space.dropout_(dropped.copy_(hidden), "readout")
        self.prediction.forward(dropped)
        self.prediction.backward(d_hidden)
        space.dropout_(d_hidden, "readout")
        torch.ops.aten.tanh_backward(d_hidden, hidden, grad_input=d_hidden)

    def output_gradient(self, tokens: int) -> None:
        self.prediction.weight_gradients(self.dropped[:tokens])

    def readout_backward(self, rows: int, steps: int) -> None:
        """What the decoder's recurrence waits for."""
        space, decoder, slots = self.space, self.decoder, rows * steps
        self.space.ops.embed(space.batch.slot_labels[:slots], self.d_hidden, self.d_readout[:slots], 1.0)
        space.input_gradient(self.d_readout[:slots], "readout_state", decoder.d_output[:slots])
        d_readout, d_alignment = by_step(self.d_readout, rows, steps), by_step(decoder.d_alignment, rows, steps)
        self.ops.dot_tokens(d_readout, self.memory.readouts, d_alignment, space.sentences(rows))

    def memory_gradients(self, rows: int, steps: int) -> None:
        alignment, d_readout = by_step(self.decoder.alignment, rows, steps), by_step(self.d_readout, rows, steps)
        self.ops.scatter(alignment, d_readout, self.memory.d_readouts, self.space.sentences(rows))

    def probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe("decoder.readout", "output", self.dropped[:tokens])
        yield from self.prediction.probes(tokens)

    def gradient_probes(self, tokens: int, slots: int) -> Iterator[Probe]:
        yield from self.prediction.gradient_probes(tokens)
        yield Probe("decoder.readout", "gradient of the output", self.d_hidden[:tokens])
        yield Probe("decoder.second_cell", "gradient of the output", self.decoder.d_output[:slots])
