"""The order of the stages, and which of them run beside the layers."""

from collections.abc import Iterator
from math import log2
from typing import ClassVar

import torch

from nmt.data.batches import Batch
from nmt.engine.passes import Complete, Packed, Probe, Setup
from nmt.engine.prediction import Prediction
from nmt.engine.queues import Lane, Milestone
from nmt.engine.weights import Layout
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.passes.blocks import CrossAttentionPasses, FeedForwardPasses, SelfAttentionPasses
from nmt.model.transformer.passes.layout import layout
from nmt.model.transformer.passes.packing import Size
from nmt.model.transformer.passes.stack import StackPasses
from nmt.model.transformer.passes.workspace import TransformerWorkspace


class TransformerPasses:
    replays_plain_kernels: ClassVar[bool] = False  # autograd has fused attention, norms and dropout to draw on

    @staticmethod
    def layout(config: TransformerConfig) -> Layout:
        return layout(config)

    def __init__(self, setup: Setup) -> None:
        self.queue, self.space = setup.queue, TransformerWorkspace(setup)
        space = self.space
        self.cross = CrossAttentionPasses(space, "decoder")
        self.encoder, self.decoder = (
            StackPasses(space, name, [SelfAttentionPasses(space, name), *middle, FeedForwardPasses(space, name)])
            for name, middle in (("encoder", []), ("decoder", [self.cross]))
        )
        batch = space.batch
        self.prediction = Prediction(space, batch.labels, batch.update_sentences[0], space.most_tokens["decoder"])
        self.source_table_ready = Milestone()  # its gradient is ready to be added to

    def pack(self, batch: Batch) -> Packed:
        return self.space.packer.pack(batch)

    def rehearsals(self) -> list[Batch]:
        return self.space.packer.rehearsals()

    def kernel_samples(self) -> list[Batch]:
        """The largest, of short and of long sentences. Then two for each doubling of the tokens, which decide tiles."""
        batches = self.rehearsals()
        sizes = {round(2 * log2(len(batch.target.ids))): batch for batch in batches if batch.shape.target_steps == 1}
        return [*batches[:2], *sizes.values()]

    def compute(self, packed: Packed, complete: Complete) -> None:
        with self.space.packer.inbox.holding(packed.buffer):
            source, target = packed.size
            self._queue_stages(source, target, complete)

    def _queue_stages(self, source: Size, target: Size, complete: Complete) -> None:
        queue, weights, shared = self.queue, self.space.weights, self.space.config.share_embeddings
        encoder_groups, decoder_groups = (update.groups for update in weights.layout.updates)
        with queue.lane(Lane.SIDE):  # this lane has the decoder's weights updated first
            if weights.touched:
                queue.run(self.space.clear_embeddings)
            queue.announce(self.source_table_ready)
        queue.run(self.encoder.forward, source)
        queue.wait_for(weights.updated["decoder"])
        queue.run(self._remember, source.tokens)
        queue.run(self._decode, target)
        with queue.lane(Lane.SIDE):
            queue.run(self._output_gradient, target.tokens)
        queue.run(self._decode_backward, target)
        with queue.lane(Lane.SIDE):
            queue.run(self.decoder.embed_backward, target.tokens)
            if shared:
                queue.announce(self.source_table_ready)
            queue.run(self._decoder_gradients, target.tokens)
            queue.run(self._memory_gradient, source.tokens)
            with queue.lane(Lane.EXCHANGE):
                complete(*decoder_groups)
        queue.run(self._encode_backward, source)
        queue.wait_for(self.source_table_ready)
        queue.run(self._encoder_gradients, source.tokens)
        complete(*encoder_groups)

    def _remember(self, tokens: int) -> None:
        self.cross.remember(self.encoder.output(tokens))

    def _decode(self, size: Size) -> None:
        self.decoder.forward(size)
        self.prediction.forward(self.decoder.output(size.tokens))

    def _output_gradient(self, tokens: int) -> None:
        self.prediction.weight_gradients(self.decoder.output(tokens))

    def _decode_backward(self, size: Size) -> None:
        self.prediction.backward(self.decoder.d_output(size.tokens))
        self.decoder.backward(size)

    def _decoder_gradients(self, tokens: int) -> None:
        for job in self.decoder.gradient_jobs(tokens):
            job()

    def _memory_gradient(self, tokens: int) -> None:
        self.cross.memory_weight_gradient(self.encoder.output(tokens))

    def _encode_backward(self, size: Size) -> None:
        self.cross.remember_backward(self.encoder.d_output(size.tokens))
        self.encoder.backward(size)

    def _encoder_gradients(self, tokens: int) -> None:
        self.queue.together(*self.encoder.gradient_jobs(tokens), lambda: self.encoder.embed_backward(tokens))

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        """Compute the batch again, and give its tensors in the order in which they depend on each other."""
        self.compute(self.pack(batch), lambda *groups: None)
        source, target, layers = len(batch.source.ids), len(batch.target.ids), self.cross.layers

        def memory(tensor: str, values: torch.Tensor) -> Iterator[Probe]:
            for layer, own in enumerate(values[:source].chunk(layers, 1)):
                yield Probe(f"{self.cross.module(layer)}.memory", tensor, own)

        forward = (
            *self.encoder.probes(source),
            *memory("output", self.cross.memory),
            *self.decoder.probes(target),
            *self.prediction.probes(target),
        )
        backward = (
            *self.prediction.gradient_probes(target),
            *self.decoder.gradient_probes(target),
            *memory("gradient of the output", self.cross.d_memory),
            *self.encoder.gradient_probes(source),
        )
        yield from (("forward", probe) for probe in forward)
        yield from (("backward", probe) for probe in backward)
