"""The order of the stages, and which of them run beside the recurrences."""

from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

from torch import Tensor

from nmt.data.batches import Batch, Shape
from nmt.passes.decoder import DecoderPasses
from nmt.passes.encoder import EncoderPasses
from nmt.passes.memory import MemoryPasses
from nmt.passes.output import OutputPasses
from nmt.passes.queues import Queue, Stage
from nmt.passes.weights import Weights
from nmt.passes.workspace import Probe, Workspace


class ExplicitPasses:
    def __init__(
        self,
        ops: ModuleType,
        queue: Queue,
        weights: Weights,
        shapes: Sequence[Shape],
        smoothing: float,
        loss_scale: Tensor,
    ) -> None:
        self.queue = queue
        self.space = Workspace(ops, weights, shapes)
        self.encoder = EncoderPasses(self.space)
        self.memory = MemoryPasses(self.space, self.encoder)
        self.decoder = DecoderPasses(self.space, self.memory)
        self.output = OutputPasses(self.space, self.decoder, smoothing, loss_scale)

    def pack(self, batch: Batch) -> tuple[Shape, Tensor]:
        return batch.shape, self.space.pack(batch)

    def compute(self, packed: tuple[Shape, Tensor], complete: Callable[[str], None]) -> None:
        """Write the cost and the gradient, calling `complete` with each group as soon as it is queued."""
        (rows, source_steps, steps, tokens), inbox = packed
        queue, encoder, memory, decoder, output = self.queue, self.encoder, self.memory, self.decoder, self.output
        self.space.receive(inbox)
        queue.run(encoder.embed, tokens)
        with queue.lane("side"):
            queue.run(self._before_decoding, rows, steps)
            queue.announce("target words")
        queue.run(encoder.read, rows, source_steps)
        queue.wait_for("decoder weights")
        queue.run(memory.project, rows, tokens)
        queue.wait_for("target words")
        self._in_parts(decoder.decode, rows, steps)
        queue.wait_for("output weights")
        queue.run(self._predict, rows, steps)
        with queue.lane("side"):
            queue.run(encoder.clear, rows, tokens)
            queue.run(output.weight_gradients, rows, steps)
            queue.announce("readout gradients")
            complete("output")
        self._in_parts(decoder.decode_backward, rows, steps)
        queue.beside(decoder.weight_gradients, rows, steps)
        queue.run(decoder.memory_gradients, rows, steps)
        queue.wait_for("readout gradients")
        queue.run(memory.project_backward, rows, tokens)
        with queue.lane("side"):
            queue.run(memory.weight_gradients, rows, tokens)
            complete("decoder")
        queue.run(encoder.read_backward, rows, source_steps)
        queue.beside(encoder.input_gradients, tokens)
        queue.run(self._finish_encoder, tokens)
        with queue.lane("side"):
            complete("encoder")
        queue.join()

    def _in_parts(self, recurrence: Stage, rows: int, steps: int) -> None:
        """One half's attention waits for memory while the other half's cells compute."""
        cut = self.queue.first_part(rows)
        if cut < rows:
            with self.queue.lane("twin"):
                self.queue.run(recurrence, rows, steps, range(cut, rows))
                self.queue.announce("second half")
        self.queue.run(recurrence, rows, steps, range(cut))
        self.queue.wait_for("second half")

    def _before_decoding(self, rows: int, steps: int) -> None:
        self.decoder.embed(rows, steps)
        self.output.begin_readout(rows, steps)

    def _predict(self, rows: int, steps: int) -> None:
        self.output.predict(rows, steps)
        self.output.predict_backward(rows, steps)

    def _finish_encoder(self, tokens: int) -> None:
        self.encoder.embed_backward(tokens)
        self.encoder.recurrent_gradients(tokens)

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        """Compute the batch again, and give its tensors in the order in which they depend on each other."""
        self.compute(self.pack(batch), lambda group: None)
        rows, steps, tokens = batch.shape.rows, batch.shape.target_steps, len(batch.source.ids)
        forward = (
            *self.encoder.probes(tokens),
            *self.memory.probes(rows, tokens),
            *self.decoder.probes(rows, steps),
            *self.output.probes(rows * steps),
        )
        backward = (
            *self.output.gradient_probes(rows * steps),
            *self.decoder.gradient_probes(rows, steps),
            *self.memory.gradient_probes(rows, tokens),
            *self.encoder.gradient_probes(tokens),
        )
        yield from (("forward", probe) for probe in forward)
        yield from (("backward", probe) for probe in backward)
