"""A batch as the device holds it, and the few sizes that it is computed at."""

from bisect import bisect_left
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from nmt.data.batches import Batch, Shape, Words
from nmt.data.corpus import EOS
from nmt.engine.passes import Packed, Setup
from nmt.engine.workspace import NO_WORD, Inbox, round_up
from nmt.model.transformer.kernels.layout import Sentences

GRAIN = 64  # tokens. Fewer than a product's tile would save nothing.
USUAL_SIZES = 32
WIDEST_USUAL_STEP, RARE_STEP = 1.045, 1.2
USUAL_FILL = 0.6  # of a shape's tokens. Few batches but a pool's last hold less.


class Size(NamedTuple):
    """All that one stack's graphs depend on."""

    tokens: int
    short: bool  # every sentence of the batch fits a tile


class Side(NamedTuple):
    words: Any  # what the stack reads: in the decoder, each token's previous word
    positions: Any
    sentences: Sentences


class PackedBatch(NamedTuple):
    seed: Any
    update_sentences: Any
    labels: Any
    encoder: Side
    decoder: Side

    @classmethod
    def from_parts(cls, seed: Any, update_sentences: Any, labels: Any, *parts: Any) -> "PackedBatch":
        sides = (Side(words, positions, Sentences(*rest)) for words, positions, *rest in (parts[:6], parts[6:]))
        return cls(seed, update_sentences, labels, *sides)


def token_counts(shape_tokens: list[int]) -> list[int]:
    """Ascending. Each needs graphs of its own, so they lie close together only where batches usually fall."""
    most, usual = max(shape_tokens), USUAL_FILL * min(shape_tokens)
    step = min((most / usual) ** (1 / USUAL_SIZES), WIDEST_USUAL_STEP)
    counts, count = {min(GRAIN, most)}, float(most)
    while count > GRAIN:
        counts.add(min(round_up(int(count), GRAIN), most))
        count /= step if count > usual else RARE_STEP
    return sorted(counts)


class Packer:
    def __init__(self, setup: Setup, tile: int) -> None:
        shapes, self.tile = setup.shapes, tile
        self.source_counts = token_counts([shape.source_tokens for shape in shapes])
        self.target_counts = token_counts([shape.target_tokens for shape in shapes])
        self.longest = max(max(shape.source_steps, shape.target_steps) for shape in shapes)
        rows, most = max(shape.rows for shape in shapes), (self.source_counts[-1], self.target_counts[-1])
        tiles = rows + max(most) // tile + 1
        sides = [size for tokens in most for size in (tokens, tokens, tokens, rows + 1, tiles + 1, 1)]
        self.inbox = Inbox(PackedBatch.from_parts, [1, 1, most[1], *sides], setup)

    def pack(self, batch: Batch) -> Packed:
        buffer, packed = self.inbox.blank()
        packed.seed[0], packed.update_sentences[0] = batch.seed, batch.sentences
        short = max(batch.shape.source_steps, batch.shape.target_steps) <= self.tile
        sides, words = (packed.encoder, packed.decoder), (batch.source, batch.target)
        counts = [
            choices[bisect_left(choices, len(own.ids))]
            for choices, own in zip((self.source_counts, self.target_counts), words, strict=True)
        ]
        starts = [_place_sentences(side, own) for side, own in zip(sides, words, strict=True)]
        source, target = (own.ids[: each[-1]] for own, each in zip(words, starts, strict=True))
        packed.encoder.words[: len(source)], packed.labels[: len(target)] = source, target
        packed.decoder.words[1 : len(target)] = target[:-1]
        packed.decoder.words[starts[1][:-1]] = NO_WORD

        # Tokens that only round the count up get tiles too, so that attention leaves nothing stale in their rows.
        firsts = np.array(self._first_sentences(*starts) if short else [0])
        runs = max(-(-(count - each[firsts[-1]]) // self.tile) for count, each in zip(counts, starts, strict=True))
        for side, count, each in zip(sides, counts, starts, strict=True):
            tile_starts = side.sentences.tile_starts
            tile_starts[: len(firsts)] = each[firsts]
            rest = np.minimum(each[firsts[-1]] + self.tile * np.arange(1, runs + 1), count)
            tile_starts[len(firsts) : len(firsts) + runs] = rest  # type: ignore
            side.sentences.tiles[0] = len(firsts) + runs - 1
        return Packed((Size(counts[0], short), Size(counts[1], short)), buffer)

    def _first_sentences(self, source_starts: np.ndarray, target_starts: np.ndarray) -> list[int]:
        """Each tile's first sentence, and last the number of sentences. A tile takes as many as fit on both sides."""
        ends = (starts.searchsorted(starts + self.tile, "right") - 1 for starts in (source_starts, target_starts))
        following, first, firsts = np.minimum(*ends).tolist(), 0, [0]
        while first < following[-1]:
            firsts.append(first := following[first])
        return firsts

    def rehearsals(self) -> list[Batch]:
        """Largest first. Their tokens belong to no sentence, which changes no kernel."""
        batches, no_lengths = [], np.zeros(0, np.int64)
        for counts in zip_longest(self.source_counts[::-1], self.target_counts[::-1], fillvalue=1):
            source, target = (Words(np.full(count, EOS), no_lengths) for count in counts)
            for steps in (1, self.longest) if self.longest > self.tile else (1,):
                batches.append(Batch(source, target, Shape(1, steps, steps, *counts), 1, 0))
        return batches


def _place_sentences(side: Side, words: Words) -> np.ndarray:
    """Gives each sentence's start, and last their end."""
    sentences: Any = side.sentences
    count, lengths = len(words.lengths), words.lengths
    starts = np.zeros(count + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    sentences.starts[:count] = starts[:-1]
    sentences.starts[count:] = end = starts[-1]
    sentences.of_token[:end] = np.arange(count).repeat(lengths)
    side.positions[:end] = np.arange(end) - starts[:-1].repeat(lengths)
    return starts
