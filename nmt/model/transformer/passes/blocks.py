"""The three kinds of block. Each object stands for that block in all layers of a stack: buffers are [L, N, width]."""

from abc import ABC, abstractmethod

from torch import Tensor

from nmt.model.transformer.kernels.layout import Attended, BiasSums, Expansion, Pairing, Projections
from nmt.model.transformer.passes.layout import depth
from nmt.model.transformer.passes.packing import Size
from nmt.model.transformer.passes.workspace import TransformerWorkspace, Vector


class BlockPasses(ABC):
    """A product into the block, something in the middle, and a product out of it."""

    name: str

    def __init__(self, space: TransformerWorkspace, stack: str) -> None:
        self.space, self.stack, self.layers = space, stack, depth(space.config, stack)
        self.ops, self.layer_ops = space.ops, space.layer_ops
        self.input, self.output = (self._matrices(part) for part in ("input", "output"))
        self.input_bias, self.output_bias = (self.vectors(f"{part}.bias") for part in ("input", "output"))
        self.middle = self.buffer(self.output.shape[2])  # what the product out of the block reads
        self.d_projected = self.buffer(self.input.shape[1])  # the gradient of what the product into it gives

    def module(self, layer: int) -> str:
        return f"{self.stack}.layers.{layer}.{self.name}"

    def vectors(self, name: str) -> list[Vector]:
        return [self.space.vector(f"{self.module(layer)}.{name}") for layer in range(self.layers)]

    def buffer(self, width: int, wide: bool = False) -> Tensor:
        return self.space.buffer(self.layers, self.space.most_tokens[self.stack], width, wide=wide)

    def _matrices(self, part: str, gradient: bool = False) -> Tensor:
        block = self.space.blocks[f"{self.stack}.{self.name}.{part}"]
        return (block.gradient if gradient else block.value).unflatten(0, (self.layers, -1))

    def forward(self, layer: int, size: Size, x: Tensor, out: Tensor) -> None:
        self.to_middle(layer, size, x)
        middle = self.middle[layer, : size.tokens]
        self.layer_ops.project(middle, self.output[layer].T, out, self.output_bias[layer].value)

    def backward(self, layer: int, size: Size, d_out: Tensor, d_x: Tensor) -> None:
        self.to_middle_backward(layer, size, d_out, d_x)
        self.layer_ops.project(self.d_projected[layer, : size.tokens], self.input[layer], d_x)

    def weight_gradients(self, xs: Tensor, d_outs: Tensor) -> None:
        """From all layers' inputs, and the gradients of their outputs."""
        tokens = xs.shape[1]
        self.ops.matmul(self.d_projected[:, :tokens].mT, xs, self._matrices("input", gradient=True))
        self.ops.matmul(d_outs.mT, self.middle[:, :tokens], self._matrices("output", gradient=True))

    @abstractmethod
    def to_middle(self, layer: int, size: Size, x: Tensor) -> None:
        """Write `middle`."""

    @abstractmethod
    def to_middle_backward(self, layer: int, size: Size, d_out: Tensor, scratch: Tensor) -> None:
        """Write `d_projected`, and add to the sums of the input's bias."""

    @abstractmethod
    def inner_values(self, layer: int) -> list[tuple[str, str, Tensor]]:
        """For a diagnosis: a part of the block, what its tensor is, and the tensor."""


class FeedForwardPasses(BlockPasses):
    name = "feed_forward"

    def _expansion(self, layer: int, tokens: int) -> Expansion:
        return Expansion(self.space.config.activation, self.middle[layer, :tokens], self.d_projected[layer, :tokens])

    def to_middle(self, layer: int, size: Size, x: Tensor) -> None:
        self.layer_ops.expand(x, self.input[layer], self.input_bias[layer].value, self._expansion(layer, size.tokens))

    def to_middle_backward(self, layer: int, size: Size, d_out: Tensor, scratch: Tensor) -> None:
        expansion = self._expansion(layer, size.tokens)
        self.layer_ops.expand_backward(d_out, self.output[layer], expansion, self.input_bias[layer].sums)

    def inner_values(self, layer: int) -> list[tuple[str, str, Tensor]]:
        return [(".input", "activations", self.middle[layer])]


class SelfAttentionPasses(BlockPasses):
    name = "attention"

    def __init__(self, space: TransformerWorkspace, stack: str) -> None:
        super().__init__(space, stack)
        self.heads = space.config.dim // space.config.head_width
        self.projected, self.normalizers = self.buffer(self.input.shape[1]), self.buffer(self.heads, wide=True)
        self.own = getattr(space.batch, stack).sentences

    def pairing(self, size: Size) -> Pairing:
        causal = self.stack == "decoder"
        return Pairing(self.own, self.own, causal, size.short, self.heads, self.space.config.head_width)

    def projections(self, layer: int, tokens: int, gradient: bool = False) -> Projections:
        return Projections(*(self.d_projected if gradient else self.projected)[layer, :tokens].chunk(3, 1))

    def bias_sums(self, layer: int) -> BiasSums:
        queries, _, values = self.input_bias[layer].sums.chunk(3, 1)
        return BiasSums(queries, values)

    def _attended(self, layer: int, tokens: int) -> Attended:
        return Attended(self.middle[layer, :tokens], self.normalizers[layer])

    def to_middle(self, layer: int, size: Size, x: Tensor) -> None:
        tokens = size.tokens
        self.layer_ops.project(x, self.input[layer].T, self.projected[layer, :tokens], self.input_bias[layer].value)
        self.layer_ops.attend(self.pairing(size), self.projections(layer, tokens), self._attended(layer, tokens))

    def to_middle_backward(self, layer: int, size: Size, d_out: Tensor, scratch: Tensor) -> None:
        self.layer_ops.project(d_out, self.output[layer], scratch)
        self.layer_ops.attend_backward(
            self.pairing(size),
            self.projections(layer, size.tokens),
            self._attended(layer, size.tokens),
            d_mixed=scratch,
            d=self.projections(layer, size.tokens, gradient=True),
            sums=self.bias_sums(layer),
        )

    def inner_values(self, layer: int) -> list[tuple[str, str, Tensor]]:
        return [(".input", "output", self.projected[layer]), ("", "attended values", self.middle[layer])]


class CrossAttentionPasses(SelfAttentionPasses):
    """One product gives all layers' keys and values, side by side in `memory`."""

    name = "cross_attention"

    def __init__(self, space: TransformerWorkspace, stack: str) -> None:
        super().__init__(space, stack)
        shape = space.most_tokens["encoder"], self.layers * 2 * space.width
        self.memory, self.d_memory = space.buffer(*shape), space.buffer(*shape)
        self.memory_biases = self.vectors("memory.bias")
        self.whole_bias = space.vector(*(f"{self.module(layer)}.memory.bias" for layer in (0, self.layers - 1))).value

    def pairing(self, size: Size) -> Pairing:
        return super().pairing(size)._replace(keys=self.space.batch.encoder.sentences, causal=False)

    def projections(self, layer: int, tokens: int, gradient: bool = False) -> Projections:
        queries, memory = (self.d_projected, self.d_memory) if gradient else (self.projected, self.memory)
        return Projections(queries[layer, :tokens], *memory.unflatten(1, (self.layers, 2, -1))[:, layer].unbind(1))

    def bias_sums(self, layer: int) -> BiasSums:
        return BiasSums(self.input_bias[layer].sums, self.memory_biases[layer].sums.chunk(2, 1)[1])

    def remember(self, encoded: Tensor) -> None:
        weight = self.space.blocks["decoder.cross_attention.memory"].value
        self.layer_ops.project(encoded, weight.T, self.memory[: len(encoded)], self.whole_bias)

    def remember_backward(self, d_encoded: Tensor) -> None:
        self.space.input_gradient(self.d_memory[: len(d_encoded)], "decoder.cross_attention.memory", d_encoded)

    def memory_weight_gradient(self, encoded: Tensor) -> None:
        self.space.weight_gradient(self.d_memory[: len(encoded)], encoded, "decoder.cross_attention.memory")
