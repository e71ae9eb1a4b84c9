"""The Transformer. B sentences, K hypotheses each, S source and T target positions, D = dim, L decoder layers."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from nmt.model.interface import Model, beyond
from nmt.model.layers import Linear
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.layers import (
    NORM_EPSILON,
    CrossAttention,
    Embedding,
    FeedForward,
    Memory,
    SelfAttention,
    short_sentence_kernels,
)


class EncoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.attention, self.feed_forward = SelfAttention(config), FeedForward(config)

    def forward(self, x: Tensor, visible: Tensor) -> Tensor:
        return self.feed_forward(self.attention(x, visible))


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.attention, self.cross_attention = SelfAttention(config), CrossAttention(config)
        self.feed_forward = FeedForward(config)

    def forward(self, x: Tensor, memory: Memory, cache: Tensor | None) -> Tensor:
        return self.feed_forward(self.cross_attention(self.attention(x, None, cache), memory))


def _final_norm(config: TransformerConfig) -> nn.Module:
    return nn.LayerNorm(config.dim, NORM_EPSILON) if config.norm == "pre" else nn.Identity()


class Encoder(nn.Module):
    def __init__(self, vocab_size: int, config: TransformerConfig) -> None:
        super().__init__()
        self.embedding = Embedding(vocab_size, config)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.norm = _final_norm(config)

    def forward(self, source: Tensor, visible: Tensor) -> Tensor:
        x = self.embedding(source)
        with short_sentence_kernels():
            for layer in self.layers:
                x = layer(x, visible)
        return self.norm(x)


class Decoder(nn.Module):
    start: Tensor  # the embedding of the first input, which has no word. It is never trained.

    def __init__(self, vocab_size: int, config: TransformerConfig) -> None:
        super().__init__()
        self.embedding = Embedding(vocab_size, config)
        self.register_buffer("start", torch.zeros(config.dim))
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.norm = _final_norm(config)
        self.output = Linear(config.dim, vocab_size)

    @property
    def cross_attentions(self) -> list[CrossAttention]:
        return [module for module in self.layers.modules() if isinstance(module, CrossAttention)]

    def forward(self, x: Tensor, memories: list[Memory], caches: Tensor | None = None) -> Tensor:
        """From embedded words to logits. `caches` is [L, B, T, 2D], and then `x` holds only the last position."""
        with short_sentence_kernels():
            for index, (layer, memory) in enumerate(zip(self.layers, memories, strict=True)):
                x = layer(x, memory, None if caches is None else caches[index])
        return self.output(self.norm(x))


class Decoding(NamedTuple):
    """The state of a search."""

    memories: list[Memory]
    cache: Tensor  # [T, rows, L, 2D]: the keys and values of the words so far
    rows: Tensor  # [BK]: each hypothesis's row there. They are gathered as the cache grows, so it is copied once.

    def select(self, rows: Tensor, sentences: Tensor | None) -> "Decoding":
        memories = self.memories
        if sentences is not None:
            visible = memories[0].visible[sentences]
            memories = [Memory(memory.keys_and_values[sentences], visible) for memory in memories]
        return Decoding(memories, self.cache, self.rows[rows])


class Transformer(Model):
    """Built with undefined weights: call `initialize`, or load a state dict."""

    def __init__(self, config: TransformerConfig, source_vocab_size: int, target_vocab_size: int) -> None:
        super().__init__()
        self.config, self.target_vocab_size = config, target_vocab_size
        self.encoder, self.decoder = Encoder(source_vocab_size, config), Decoder(target_vocab_size, config)
        if config.share_embeddings:
            self.decoder.embedding.weight = self.encoder.embedding.weight
        if config.tie_embeddings:
            self.decoder.output.weight = self.decoder.embedding.weight

    @torch.no_grad()
    def initialize(self, seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            if name.endswith(("bias", "norm.weight")):
                parameter.fill_(0 if name.endswith("bias") else 1)
            elif "embedding" in name:
                parameter.normal_(std=self.config.dim**-0.5, generator=generator)
            else:
                outputs, inputs = parameter.shape[-2:]
                bound = inputs**-0.5 if self.config.init == "fan_in" else (6 / (inputs + outputs)) ** 0.5
                parameter.uniform_(-bound, bound, generator=generator)
        return self

    def encode(self, source: Tensor, source_length: Tensor) -> list[Memory]:
        visible = ~beyond(source_length, source.shape[1])[:, None, None]
        encoded = self.encoder(source, visible)
        return [Memory(attention.memory(encoded), visible) for attention in self.decoder.cross_attentions]

    def logits(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor:
        return self._decode(target, self.encode(source, source_length))

    def _decode(self, target: Tensor, memories: list[Memory]) -> Tensor:
        return self.decoder(self.decoder.embedding(target[:, :-1], start=self.decoder.start), memories)

    def alignment(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor:
        """The mean over all layers and heads."""
        memories, attentions = self.encode(source, source_length), self.decoder.cross_attentions
        queries: list[Tensor] = []
        hooks = [each.input.register_forward_hook(lambda _, __, output: queries.append(output)) for each in attentions]
        try:
            self._decode(target, memories)
        finally:
            for hook in hooks:
                hook.remove()
        return torch.stack(list(map(CrossAttention.weights, attentions, queries, memories))).mean(0)

    def start(self, source: Tensor, source_length: Tensor) -> Decoding:
        memories = self.encode(source, source_length)
        cache = memories[0].keys_and_values.new_empty(0, len(source), len(memories), 2 * self.config.dim)
        return Decoding(memories, cache, torch.arange(len(source), device=source.device))

    def step(self, words: Tensor | None, decoding: Decoding) -> tuple[Tensor, Decoding]:
        (memories, earlier, rows), position = decoding, len(decoding.cache)
        cache = earlier.new_empty(position + 1, len(rows), *earlier.shape[2:])
        if words is None:
            x = self.decoder.embedding(rows.new_empty(len(rows), 0), start=self.decoder.start)
        else:
            x = self.decoder.embedding(words[:, None], position)
            torch.index_select(earlier, 1, rows, out=cache[:position])
        logits = self.decoder(x, memories, cache.permute(2, 1, 0, 3))[:, 0]
        return logits, Decoding(memories, cache, torch.arange(len(rows), device=rows.device))

    def search_values(self, source_length: int, output_length: int, beam_size: int) -> int:
        """Few translations come near their limit, and those that end leave the batch. So one full cache is counted."""
        cached = 2 * self.config.dim * self.config.decoder_layers * (source_length + beam_size * output_length)
        return cached + self.scoring_values(source_length, 0)[0]

    def scoring_values(self, source_length: int, target_length: int) -> tuple[int, int]:
        config = self.config
        each = 6 * config.dim + 2 * config.hidden + config.heads * max(source_length, target_length)
        return source_length * (each + 2 * config.dim * config.decoder_layers), target_length * each
