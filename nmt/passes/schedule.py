"""The order of the stages, and which of them run beside the recurrences."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import ModuleType

from torch import Tensor

from nmt.data.batches import Batch, Shape
from nmt.passes.decoder import DecoderPasses
from nmt.passes.encoder import EncoderPasses
from nmt.passes.memory import MemoryPasses
from nmt.passes.output import OutputPasses
from nmt.passes.queues import Queue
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

    def compute(self, packed: tuple[Shape, Tensor], complete: Callable[..., None]) -> None:
        """Write the cost and the gradient, calling `complete` with groups as soon as they are queued."""
        (rows, source_steps, steps, tokens, target_tokens), inbox = packed
        queue, encoder, memory, decoder, output = self.queue, self.encoder, self.memory, self.decoder, self.output
        with queue.lane("third", after="last pass"):
            self.space.receive(inbox)
            queue.announce("batch")
        queue.wait_for("batch")
        queue.run(encoder.embed, tokens)
        with queue.lane("side"):  # this lane has the decoder's weights updated first
            queue.run(decoder.embed, rows, steps)
            queue.announce("target words")
            queue.run(self._clear, rows, tokens)
            queue.announce("cleared")
        queue.run(encoder.read, rows, source_steps)
        queue.wait_for("decoder weights")
        queue.run(self._remember, rows, tokens)
        queue.wait_for("target words")
        queue.run(self._decode, rows, steps)
        queue.wait_for("output weights")
        queue.wait_for("cleared")
        queue.run(output.predict, target_tokens)
        with queue.lane("side"):
            queue.run(output.output_gradient, target_tokens)
            with queue.lane("exchange"):
                complete("output")
        queue.run(self._decode_backward, rows, steps)
        queue.run(memory.project_backward, tokens)
        with queue.lane("side"):
            queue.run(decoder.weight_gradients, rows, steps)
            queue.run(memory.weight_gradients, rows, tokens)
            with queue.lane("exchange"):
                complete("decoder", "target_embedding")
        queue.run(encoder.read_backward, rows, source_steps)
        queue.run(self._encoder_gradients, tokens)
        complete("encoder", "source_embedding")
        queue.join()
        queue.announce("last pass")

    def _clear(self, rows: int, tokens: int) -> None:
        """Zero what the backward pass only adds to, or does not reach."""
        space = self.space
        space.clear_embeddings()
        space.blocks["score"].gradient.zero_()
        for buffer in (self.memory.d_projections, self.encoder.d_input, self.encoder.d_state):
            space.ops.clear_tail_(buffer[:tokens], space.sentences(rows))

    def _remember(self, rows: int, tokens: int) -> None:
        self.memory.finish_annotations(rows, tokens)
        self.queue.together(partial(self.memory.project, tokens), partial(self.memory.initial_state, rows))

    def _in_parts(self, recurrence: Callable[[int, int, range], None], rows: int, steps: int) -> None:
        self.queue.together(*(partial(recurrence, rows, steps, part) for part in self.decoder.attention.parts))

    def _decode(self, rows: int, steps: int) -> None:
        self.decoder.begin_attention(rows, steps)
        self._in_parts(self.decoder.decode, rows, steps)
        self.output.finish_readout(rows, steps)

    def _decode_backward(self, rows: int, steps: int) -> None:
        decoder = self.decoder

        def sums_over_steps() -> None:
            self.output.memory_gradients(rows, steps)
            decoder.bias_gradients(rows, steps)
            decoder.value_gradients(rows, steps)

        self.output.readout_backward(rows, steps)
        self._in_parts(decoder.decode_backward, rows, steps)
        start, keys = partial(self.memory.initial_state_backward, rows), partial(decoder.key_gradients, rows, steps)
        self.queue.together(start, sums_over_steps, keys)

    def _encoder_gradients(self, tokens: int) -> None:
        jobs = self.encoder.recurrent_gradients, self.encoder.embed_backward, self.encoder.input_gradients
        self.queue.together(*(partial(job, tokens) for job in jobs))

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        """Compute the batch again, and give its tensors in the order in which they depend on each other."""
        self.compute(self.pack(batch), lambda *groups: None)
        rows, steps, tokens = batch.shape.rows, batch.shape.target_steps, len(batch.source.ids)
        forward = (
            *self.encoder.probes(tokens),
            *self.memory.probes(rows, tokens),
            *self.decoder.probes(rows, steps),
            *self.output.probes(len(batch.target.ids)),
        )
        backward = (
            *self.output.gradient_probes(len(batch.target.ids), rows * steps),
            *self.decoder.gradient_probes(rows, steps),
            *self.memory.gradient_probes(rows, tokens),
            *self.encoder.gradient_probes(tokens),
        )
        yield from (("forward", probe) for probe in forward)
        yield from (("backward", probe) for probe in backward)
