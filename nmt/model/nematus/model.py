"""The Nematus attentional GRU model. B sentences, S source and T target positions, E = dim_word, H = dim."""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nmt.model.interface import Model, beyond
from nmt.model.layers import Linear
from nmt.model.nematus.config import NematusConfig
from nmt.model.nematus.kernels.plain import search as plain_search
from nmt.model.nematus.layers import Embedding, GRUCell


class Memory(NamedTuple):
    """What the decoder attends to."""

    annotations: Tensor  # [B, S, 2H]
    keys: Tensor  # [B, S, 2H]
    padding: Tensor  # [B, S], true beyond a sentence's end


class Decoding(NamedTuple):
    """The state of a search."""

    state: Tensor  # [BK, H]
    memory: Memory

    def select(self, rows: Tensor, sentences: Tensor | None) -> "Decoding":
        memory = self.memory if sentences is None else Memory(*(part[sentences] for part in self.memory))
        return Decoding(self.state[rows], memory)


class Encoder(nn.Module):
    def __init__(self, vocab_size: int, config: NematusConfig) -> None:
        super().__init__()
        self.dim = config.dim
        self.embedding = Embedding(vocab_size, config)
        self.forward_cell = GRUCell(config.dim_word, config.dim)
        self.backward_cell = GRUCell(config.dim_word, config.dim)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, source: Tensor, padding: Tensor) -> Tensor:
        """[B, S] ids to [B, S, 2H] annotations, zero at padding."""
        steps = list(zip(self.embedding(source).unbind(1), padding[..., None].unbind(1), strict=True))
        ahead = self._read(self.forward_cell, steps)
        behind = self._read(self.backward_cell, steps[::-1]).flip(1)
        return self.dropout(torch.cat([ahead, behind], -1))

    def _read(self, cell: GRUCell, steps: list[tuple[Tensor, Tensor]]) -> Tensor:
        first_words = steps[0][0]
        states = [first_words.new_zeros(len(first_words), self.dim)]
        for words, padding in steps:
            states.append(cell(words, states[-1]).masked_fill(padding, 0))
        return torch.stack(states[1:], 1)


class Attention(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.key = Linear(2 * dim, 2 * dim, bias=False)
        self.query = Linear(dim, 2 * dim)
        self.score = Linear(2 * dim, 1, bias=False)

    def forward(self, state: Tensor, memory: Memory, fused: bool = False) -> tuple[Tensor, Tensor]:
        """The context [BK, 2H] and the alignment [BK, S]. K is 1, except that a sentence's beams share its memory."""
        queries = self.query(state).unflatten(0, (len(memory.keys), -1))  # [B, K, 2H]
        alignment = self.scores(queries, memory, fused).softmax(-1)
        return (alignment @ memory.annotations).flatten(0, 1), alignment.flatten(0, 1)

    def scores(self, queries: Tensor, memory: Memory, fused: bool) -> Tensor:
        if fused:
            from nmt.model.nematus.kernels.fused.search import search_scores

            return search_scores(memory.keys, queries, self.score.weight, memory.padding)
        if queries.is_cpu and torch.is_inference_mode_enabled():
            return plain_search.search_scores(memory.keys, queries, self.score.weight, memory.padding)
        scores = self.score((memory.keys[:, None] + queries[:, :, None]).tanh_()).squeeze(-1)
        return scores.masked_fill(memory.padding[:, None], -torch.inf)


class Readout(nn.Module):
    def __init__(self, config: NematusConfig) -> None:
        super().__init__()
        self.state = Linear(config.dim, config.dim_word, bias=False)
        self.previous = Linear(config.dim_word, config.dim_word)
        self.context = Linear(2 * config.dim, config.dim_word, bias=False)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, state: Tensor, previous: Tensor, context: Tensor) -> Tensor:
        return self.dropout(torch.tanh(self.state(state) + self.previous(previous) + self.context(context)))


class Decoder(nn.Module):
    def __init__(self, vocab_size: int, config: NematusConfig) -> None:
        super().__init__()
        self.embedding = Embedding(vocab_size, config)
        self.initial = Linear(2 * config.dim, config.dim)
        self.first_cell = GRUCell(config.dim_word, config.dim)
        self.attention = Attention(config.dim)
        self.second_cell = GRUCell(2 * config.dim, config.dim, bias_on_state=True)
        self.readout = Readout(config)
        self.output = Linear(config.dim_word, vocab_size)
        if config.tie_embeddings:
            self.output.weight = self.embedding.weight

    def initial_state(self, memory: Memory) -> Tensor:
        return torch.tanh(self.initial(memory.annotations.sum(1) / (~memory.padding).sum(1, keepdim=True)))

    def step(
        self, previous: Tensor, state: Tensor, memory: Memory, fused: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """From the previous word's embedding (zero at the start): the new state, context and alignment."""
        state = self.first_cell(previous, state)
        context, alignment = self.attention(state, memory, fused)
        return self.second_cell(context, state), context, alignment

    def logits(self, state: Tensor, previous: Tensor, context: Tensor) -> Tensor:
        return self.output(self.readout(state, previous, context))

    def forward(self, target: Tensor, memory: Memory, fused: bool = False) -> tuple[Tensor, Tensor]:
        """Logits [B, T, V] and alignment [B, T, S], given the true previous words."""
        previous = F.pad(self.embedding(target[:, :-1]), (0, 0, 1, 0))
        state, steps = self.initial_state(memory), []
        for words in previous.unbind(1):
            steps.append(self.step(words, state, memory, fused))
            state = steps[-1][0]
        states, contexts, alignment = (torch.stack(parts, 1) for parts in zip(*steps, strict=True))
        return self.logits(states, previous, contexts), alignment


class Nematus(Model):
    """Built with undefined weights: call `initialize`, or load a state dict."""

    def __init__(self, config: NematusConfig, source_vocab_size: int, target_vocab_size: int) -> None:
        super().__init__()
        self.config, self.target_vocab_size = config, target_vocab_size
        self.encoder = Encoder(source_vocab_size, config)
        self.decoder = Decoder(target_vocab_size, config)

    @torch.no_grad()
    def initialize(self, seed: int) -> Self:
        generator = torch.Generator().manual_seed(seed)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                parameter.zero_()
            elif self.config.init == "fan_in":
                variance = (1 if "embedding" in name else 1 / 3) / parameter.shape[-1]
                parameter.normal_(std=variance**0.5, generator=generator)
            elif name.endswith("recurrent.weight"):
                for block in parameter:
                    nn.init.orthogonal_(block, generator=generator)
            else:
                parameter.normal_(std=0.01, generator=generator)
        return self

    def encode(self, source: Tensor, source_length: Tensor) -> Memory:
        padding = beyond(source_length, source.shape[1])
        annotations = self.encoder(source, padding)
        return Memory(annotations, self.decoder.attention.key(annotations), padding)

    def logits(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor:
        fused = self.fused_search and torch.is_inference_mode_enabled()  # the kernel has no gradient
        return self.decoder(target, self.encode(source, source_length), fused)[0]

    def alignment(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor:
        return self.decoder(target, self.encode(source, source_length))[1]

    def start(self, source: Tensor, source_length: Tensor) -> Decoding:
        memory = self.encode(source, source_length)
        return Decoding(self.decoder.initial_state(memory), memory)

    def step(self, words: Tensor | None, decoding: Decoding) -> tuple[Tensor, Decoding]:
        state, memory = decoding
        previous = state.new_zeros(len(state), self.config.dim_word) if words is None else self.decoder.embedding(words)
        state, context, _ = self.decoder.step(previous, state, memory, self.fused_search)
        return self.decoder.logits(state, previous, context), Decoding(state, memory)

    def search_values(self, source_length: int, output_length: int, beam_size: int) -> int:
        each_position = 4 if self.fused_search else 4 + beam_size
        return 2 * self.config.dim * (each_position * source_length + 8 * beam_size)

    def scoring_values(self, source_length: int, target_length: int) -> tuple[int, int]:
        return 8 * self.config.dim * source_length, 8 * self.config.dim * target_length
