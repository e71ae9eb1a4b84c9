"""The Transformer's input and its three kinds of block. B sentences, S source and T target positions, D = dim."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from nmt.model.layers import Linear, StackedLinear
from nmt.model.transformer.config import TransformerConfig

NORM_EPSILON = 1e-5
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "gelu": F.gelu, "swish": F.silu}


def sinusoids(first: int, end: int, config: TransformerConfig, like: Tensor) -> Tensor:
    """[end - first, D], of the type of `like`: sines fill the first half of the width, and cosines the second."""
    steps = torch.arange(0, config.dim, 2, dtype=torch.float64, device=like.device)
    angles = torch.arange(first, end, dtype=torch.float64, device=like.device)[:, None] / 10000 ** (steps / config.dim)
    table = torch.cat([angles.sin(), angles.cos()], 1)[:, : config.dim]
    return (table.float() if config.round_positions else table).to(like.dtype)


def short_sentence_kernels() -> AbstractContextManager[None]:
    """cuDNN's attention compiles for each new shape, and FlashAttention's tiles are several sentences long."""
    return sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.MATH], set_priority=True)


class Embedding(nn.Module):
    def __init__(self, vocab_size: int, config: TransformerConfig) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(vocab_size, config.dim))
        self.config, self.dropout = config, nn.Dropout(config.dropout)

    def forward(self, ids: Tensor, first_position: int = 0, start: Tensor | None = None) -> Tensor:
        """[B, T] ids to [B, T, D]. `start` [D] goes before them, as the embedding of no word."""
        words = F.embedding(ids, self.weight)
        if start is not None:
            words = torch.cat([start.expand(len(ids), 1, -1), words], 1)
        positions = sinusoids(first_position, first_position + words.shape[1], self.config, words)
        return self.dropout(words * self.config.embedding_scale + positions)


class Block(nn.Module):
    """A function of the residual stream, with its norm before it or after the sum."""

    function: Any  # each kind of block defines this method, with the context that it needs

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.norm, self.dropout = nn.LayerNorm(config.dim, NORM_EPSILON), nn.Dropout(config.dropout)

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        if self.config.norm == "pre":
            return x + self.dropout(self.function(self.norm(x), *context))
        return self.norm(x + self.dropout(self.function(x, *context)))

    def by_head(self, x: Tensor) -> Tensor:
        """[B, T, D] to [B, heads, T, D / heads]."""
        return x.unflatten(2, (-1, self.config.head_width)).transpose(1, 2)

    def attend(self, queries: Tensor, keys_and_values: Tensor, visible: Tensor | None, causal: bool = False) -> Tensor:
        keys, values = map(self.by_head, keys_and_values.chunk(2, 2))
        mixed = F.scaled_dot_product_attention(self.by_head(queries), keys, values, visible, is_causal=causal)
        return mixed.transpose(1, 2).flatten(2)


class Past(NamedTuple):
    """In a search, what one decoder layer keeps of the words so far."""

    cache: Tensor  # [words, 2D]: their keys and values. The last BK rows are for this step's words.
    places: Tensor  # [BK, T]: each hypothesis's rows there
    fused: bool


class SelfAttention(Block):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.input = StackedLinear(3, config.dim, config.dim)  # queries, keys and values
        self.output = Linear(config.dim, config.dim)

    def function(self, x: Tensor, visible: Tensor | None, past: Past | None = None) -> Tensor:
        """The encoder sees the `visible` words. The decoder sees those before, which in a search are its `past`."""
        queries, keys_and_values = self.input(x).tensor_split([self.config.dim], 2)
        if past is None:
            return self.output(self.attend(queries, keys_and_values, visible, causal=visible is None))
        past.cache[-len(x) :] = keys_and_values[:, 0]
        if past.fused:
            from nmt.model.transformer.kernels.fused.search import attend_to_past

            return self.output(attend_to_past(queries, past.cache, past.places, self.config.head_width))
        return self.output(self.attend(queries, F.embedding(past.places, past.cache), None))


class Memory(NamedTuple):
    """What one decoder layer attends to."""

    keys_and_values: Tensor  # [B, S, 2D]
    visible: Tensor  # [B, 1, 1, S], false at padding


class CrossAttention(Block):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.input, self.output = Linear(config.dim, config.dim), Linear(config.dim, config.dim)
        self.memory = StackedLinear(2, config.dim, config.dim)  # keys and values, from the encoder's output

    def function(self, x: Tensor, memory: Memory, fused: bool = False) -> Tensor:
        """In a search, a sentence's hypotheses share its memory, as if they were its positions."""
        if fused:
            from nmt.model.transformer.kernels.fused.search import attend_to_source

            return self.output(attend_to_source(self.input(x), *memory, self.config.head_width))
        queries = self.input(x).reshape(len(memory.visible), -1, self.config.dim)
        return self.output(self.attend(queries, *memory)).view_as(x)

    def weights(self, queries: Tensor, memory: Memory) -> Tensor:
        """[B, T, S], the mean over the heads."""
        keys = self.by_head(memory.keys_and_values[..., : self.config.dim])
        scores = self.by_head(queries) @ keys.mT / self.config.head_width**0.5
        return scores.masked_fill(~memory.visible, -torch.inf).softmax(-1).mean(1)


class FeedForward(Block):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        self.input, self.output = Linear(config.dim, config.hidden), Linear(config.hidden, config.dim)

    def function(self, x: Tensor) -> Tensor:
        return self.output(ACTIVATIONS[self.config.activation](self.input(x)))
