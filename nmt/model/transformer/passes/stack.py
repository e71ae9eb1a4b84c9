"""The encoder's or the decoder's layers. Joint 0 takes the embedded words, and joint i the output of block i - 1."""

from collections.abc import Callable, Iterator
from functools import partial

from torch import Tensor

from nmt.engine.passes import Probe
from nmt.model.transformer.kernels.layout import Dropout, Joint, Norm, Positions
from nmt.model.transformer.layers import sinusoids
from nmt.model.transformer.passes.blocks import BlockPasses
from nmt.model.transformer.passes.layout import embedding_blocks
from nmt.model.transformer.passes.packing import Side, Size
from nmt.model.transformer.passes.workspace import TransformerWorkspace


class StackPasses:
    def __init__(self, space: TransformerWorkspace, name: str, kinds: list[BlockPasses]) -> None:
        self.space, self.name, self.kinds, self.config = space, name, kinds, space.config
        self.side: Side = getattr(space.batch, name)
        self.embedding = embedding_blocks(self.config)[name]
        self.blocks = [(kind, layer) for layer in range(kinds[0].layers) for kind in kinds]
        shape = space.most_tokens[name], space.width
        self.totals, self.normed, self.d_outputs = (space.buffer(len(self.blocks) + 1, *shape) for _ in range(3))
        self.d_normed, self.carry = space.buffer(*shape), space.buffer(*shape)

        # A joint holds the norm of the block after it with pre-norm, and that of the block before it with post-norm.
        modules = [f"{kind.module(layer)}.norm" for kind, layer in self.blocks]
        self.norm_modules = [*modules, f"{name}.norm"] if self.config.norm == "pre" else [None, *modules]
        self.norms = [self._norm(module) if module else None for module in self.norm_modules]
        self.positions = self._position_table()

    def _norm(self, module: str) -> Norm:
        gain, shift = self.space.vector(f"{module}.weight"), self.space.vector(f"{module}.bias")
        return Norm(gain.master, shift.master, gain.sums, shift.sums)

    def _position_table(self) -> Tensor:
        """The decoder's position 0 never has a word, so that row holds the fixed first input too."""
        space, dim = self.space, self.config.dim
        table = space.buffer(space.packer.longest, space.width, wide=True)
        table[:, :dim] = sinusoids(0, len(table), self.config, table)
        if self.name == "decoder":
            table[0, :dim] += space.model.decoder.start * self.config.embedding_scale
        return table

    def _joint(self, index: int, tokens: int) -> Joint:
        config, site = self.config, 2 * index + (self.name == "decoder")
        return Joint(
            total=self.totals[index, :tokens],
            normed=self.normed[index, :tokens],
            norm=self.norms[index],
            dropout=Dropout(config.dropout, self.space.batch.seed[0], site),
            dim=config.dim,
            normed_goes_on=config.norm == "post",
        )

    def output(self, tokens: int) -> Tensor:
        return self.normed[-1, :tokens]

    def d_output(self, tokens: int) -> Tensor:
        """Where `backward` expects the output's gradient."""
        return self.d_normed[:tokens]

    def forward(self, size: Size) -> None:
        space, tokens = self.space, size.tokens
        joint = self._joint(0, tokens)
        space.look_up(self.embedding, self.side.words[:tokens], joint.total, self.config.embedding_scale)
        space.layer_ops.join(joint, None, Positions(self.positions, self.side.positions[:tokens]))
        for index, (kind, layer) in enumerate(self.blocks, 1):
            before, joint = joint, self._joint(index, tokens)
            kind.forward(layer, size, before.normed, joint.total)
            space.layer_ops.join(joint, before.normed if before.normed_goes_on else before.total, None)

    def backward(self, size: Size) -> None:
        """As far as the gradient of the embedded words, and the sums for the vectors."""
        tokens, join_backward = size.tokens, self.space.layer_ops.join_backward
        d_normed, carry = self.d_normed[:tokens], self.carry[:tokens]
        for index, (kind, layer) in reversed(list(enumerate(self.blocks, 1))):
            d_output, is_last = self.d_outputs[index, :tokens], index == len(self.blocks)
            join_backward(self._joint(index, tokens), d_normed, carry, is_last, d_output, kind.output_bias[layer].sums)
            kind.backward(layer, size, d_output, d_normed)
        join_backward(self._joint(0, tokens), d_normed, carry, False, self.d_outputs[0, :tokens], None)

    def gradient_jobs(self, tokens: int) -> list[Callable[[], None]]:
        """After `backward`: the matrices' and the vectors' gradients, as jobs that do not depend on each other."""
        xs, d_outs, step = self.normed[:-1, :tokens], self.d_outputs[1:, :tokens], len(self.kinds)
        jobs = [partial(kind.weight_gradients, xs[i::step], d_outs[i::step]) for i, kind in enumerate(self.kinds)]
        return [*reversed(jobs), partial(self.space.finish_vectors, self.name)]

    def embed_backward(self, tokens: int) -> None:
        words, d_words = self.side.words[:tokens], self.d_outputs[0, :tokens]
        self.space.look_up_backward(self.embedding, words, d_words, self.config.embedding_scale)

    def probes(self, tokens: int) -> Iterator[Probe]:
        yield Probe(f"{self.name}.embedding", "output", self.totals[0, :tokens])
        for index, module in enumerate(self.norm_modules):
            if index:
                kind, layer = self.blocks[index - 1]
                for part, tensor, values in kind.inner_values(layer):
                    yield Probe(kind.module(layer) + part, tensor, values[:tokens])
                yield Probe(f"{kind.module(layer)}.output", "sum with the residual", self.totals[index, :tokens])
            if module:
                yield Probe(module, "output", self.normed[index, :tokens])

    def gradient_probes(self, tokens: int) -> Iterator[Probe]:
        for index, (kind, layer) in reversed(list(enumerate(self.blocks, 1))):
            yield Probe(f"{kind.module(layer)}.output", "gradient of the output", self.d_outputs[index, :tokens])
            yield Probe(f"{kind.module(layer)}.input", "gradient of the output", kind.d_projected[layer, :tokens])
        yield Probe(f"{self.name}.embedding", "gradient of the output", self.d_outputs[0, :tokens])
