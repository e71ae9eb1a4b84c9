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
    Past,
    SelfAttention,
    short_sentence_kernels,
)

SPARE_STEPS = 8  # a search's cache is renewed with room for so many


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

    def forward(self, x: Tensor, memory: Memory, past: Past | None) -> Tensor:
        fused = past is not None and past.fused
        return self.feed_forward(self.cross_attention(self.attention(x, None, past), memory, fused))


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

    def forward(self, x: Tensor, memories: list[Memory], pasts: list[Past] | None = None) -> Tensor:
        """From embedded words to logits. With `pasts`, `x` holds only the last position."""
        with short_sentence_kernels():
            for index, (layer, memory) in enumerate(zip(self.layers, memories, strict=True)):
                x = layer(x, memory, pasts[index] if pasts else None)
        return self.output(self.norm(x))


class Decoding(NamedTuple):
    """The state of a search. Hypotheses share most of their words, so each word's keys and values are kept once."""

    memories: list[Memory]
    cache: Tensor  # [L, room, 2D]
    used: int
    places: Tensor  # [BK, T]: each hypothesis's words in the cache

    def select(self, rows: Tensor, sentences: Tensor | None) -> "Decoding":
        memories = self.memories
        if sentences is not None:
            visible = memories[0].visible[sentences]
            memories = [Memory(memory.keys_and_values[sentences], visible) for memory in memories]
        return self._replace(memories=memories, places=self.places[rows])

    def extended(self) -> "Decoding":
        """With a place for each hypothesis's next word. A full cache drops the words that none goes on from."""
        (memories, cache, used, places), rows = self, len(self.places)
        if used + rows > cache.shape[1]:
            kept, places = places.unique(return_inverse=True)
            cache, used = cache.new_empty(len(cache), len(kept) + SPARE_STEPS * rows, cache.shape[2]), len(kept)
            for old, new in zip(self.cache, cache, strict=True):
                torch.index_select(old, 0, kept, out=new[:used])
        fresh = torch.arange(used, used + rows, device=cache.device)
        return Decoding(memories, cache, used + rows, torch.cat([places, fresh[:, None]], 1))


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
        cache = memories[0].keys_and_values.new_empty(len(memories), len(source), 2 * self.config.dim)
        return Decoding(memories, cache, 0, source.new_empty(len(source), 0))

    def step(self, words: Tensor | None, decoding: Decoding) -> tuple[Tensor, Decoding]:
        if words is None:
            x = self.decoder.embedding(decoding.places, start=self.decoder.start)  # which holds no word yet
        else:
            x = self.decoder.embedding(words[:, None], decoding.places.shape[1])
        memories, cache, used, places = decoding = decoding.extended()
        pasts = [Past(own, places, self.fused_search) for own in cache[:, :used]]
        return self.decoder(x, memories, pasts)[:, 0], decoding

    def search_values(self, source_length: int, output_length: int, beam_size: int) -> int:
        """Few translations come near their limit. The memories and the cache are held twice as they are renewed."""
        words = source_length + output_length + beam_size * SPARE_STEPS
        gathered = 0 if self.fused_search else beam_size * output_length
        cached = 2 * self.config.dim * (2 * self.config.decoder_layers * words + gathered)
        return cached + self.scoring_values(max(source_length, beam_size), 0)[0]

    def scoring_values(self, source_length: int, target_length: int) -> tuple[int, int]:
        config = self.config
        each = 6 * config.dim + 2 * config.hidden + config.heads * max(source_length, target_length)
        return source_length * (each + 2 * config.dim * config.decoder_layers), target_length * each
