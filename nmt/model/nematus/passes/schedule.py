"""The order of the stages, and which of them run beside the recurrences."""

from collections.abc import Callable, Iterator
from functools import partial
from math import log2
from typing import ClassVar

from nmt.data.batches import Batch, Shape, filler
from nmt.engine.passes import Complete, Packed, Probe, Setup
from nmt.engine.queues import Lane, Milestone
from nmt.engine.weights import Layout
from nmt.model.nematus.config import NematusConfig
from nmt.model.nematus.passes.decoder import DecoderPasses
from nmt.model.nematus.passes.encoder import EncoderPasses
from nmt.model.nematus.passes.layout import layout
from nmt.model.nematus.passes.memory import MemoryPasses
from nmt.model.nematus.passes.output import OutputPasses
from nmt.model.nematus.passes.workspace import NematusWorkspace


class NematusPasses:
    replays_plain_kernels: ClassVar[bool] = True

    @staticmethod
    def layout(config: NematusConfig) -> Layout:
        return layout(config)

    def __init__(self, setup: Setup) -> None:
        self.queue, self.space = setup.queue, NematusWorkspace(setup)
        self.target_words, self.cleared = Milestone(), Milestone()
        self.encoder = EncoderPasses(self.space)
        self.memory = MemoryPasses(self.space, self.encoder)
        self.decoder = DecoderPasses(self.space, self.memory)
        self.output = OutputPasses(self.space, self.decoder)

    def pack(self, batch: Batch) -> Packed:
        return Packed(self.space.shape(batch), self.space.pack(batch))

    def rehearsals(self) -> list[Batch]:
        return [filler(shape) for shape in self.space.setup.shapes]

    def kernel_samples(self) -> list[Batch]:
        """Three for each doubling of the rows, which decide the tiles. The encoder's first step lacks one kernel."""
        shapes = reversed(self.space.setup.shapes)
        sizes = {round(3 * log2(shape.rows)): (shape.rows, min(shape.source_steps, 2)) for shape in shapes}
        return [filler(Shape(rows, steps, 1, steps * rows, rows)) for rows, steps in sizes.values()]

    def compute(self, packed: Packed, complete: Complete) -> None:
        self.space.longest = packed.size.source_steps if self.space.setup.is_replayed else None
        with self.space.inbox.holding(packed.buffer):
            self._queue_stages(packed.size, complete)

    def _queue_stages(self, shape: Shape, complete: Complete) -> None:
        rows, source_steps, steps, tokens, target_tokens = shape
        queue, encoder, memory, decoder, output = self.queue, self.encoder, self.memory, self.decoder, self.output
        updated = self.space.weights.updated
        queue.run(encoder.embed, tokens)
        with queue.lane(Lane.SIDE):  # this lane has the decoder's weights updated first
            queue.run(decoder.embed, rows, steps)
            queue.announce(self.target_words)
            queue.run(self._clear, rows, tokens)
            queue.announce(self.cleared)
        queue.run(encoder.encode, rows, source_steps)
        queue.wait_for(updated["decoder"])
        queue.run(self._remember, rows, tokens)
        queue.wait_for(self.target_words)
        queue.run(self._decode, rows, steps)
        queue.wait_for(updated["output"])
        queue.wait_for(self.cleared)
        queue.run(output.predict, target_tokens)
        with queue.lane(Lane.SIDE):
            queue.run(output.output_gradient, target_tokens)
            with queue.lane(Lane.EXCHANGE):
                complete("output")
        queue.run(self._decode_backward, rows, steps)
        queue.run(memory.project_backward, tokens)
        with queue.lane(Lane.SIDE):
            queue.run(decoder.weight_gradients, rows, steps)
            queue.run(memory.weight_gradients, rows, tokens)
            with queue.lane(Lane.EXCHANGE):
                complete("decoder", "target_embedding")
        queue.run(encoder.encode_backward, rows, source_steps)
        queue.run(self._encoder_gradients, tokens)
        complete("encoder", "source_embedding")

    def _clear(self, rows: int, tokens: int) -> None:
        """Zero what the backward pass only adds to, or does not reach."""
        space = self.space
        space.clear_embeddings()
        space.blocks["score"].gradient.zero_()
        for buffer in (self.memory.d_projections, self.encoder.d_input, self.encoder.d_state):
            space.recurrent.clear_tail_(buffer[:tokens], space.sentences(rows))

    def _remember(self, rows: int, tokens: int) -> None:
        self.memory.finish_annotations(rows, tokens)
        self.queue.together(partial(self.memory.project, tokens), partial(self.memory.initial_state, rows))

    def _in_parts(self, recurrence: Callable[[int, int, range], None], rows: int, steps: int) -> None:
        parts = self.space.recurrent.batch_parts(rows, self.space.dtype)
        self.queue.together(*(partial(recurrence, rows, steps, part) for part in parts))

    def _decode(self, rows: int, steps: int) -> None:
        self.decoder.attention.begin(self.decoder.extent(rows, steps))
        self._in_parts(self.decoder.decode, rows, steps)
        self.output.finish_readout(rows, steps)

    def _decode_backward(self, rows: int, steps: int) -> None:
        decoder = self.decoder

        def sums_over_steps() -> None:
            self.output.memory_gradients(rows, steps)
            decoder.bias_gradients(rows, steps)
            decoder.value_gradients(rows, steps)

        self.output.readout_backward(rows, steps)
        decoder.prepare_backward(rows, steps)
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
