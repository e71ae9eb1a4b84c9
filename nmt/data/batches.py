"""The corpus as an endless, seeded stream of batches: pools of 20, each sorted by length, cut up and shuffled."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nmt.data.corpus import EOS, Corpus, Side
from nmt.errors import UserError

POOL_BATCHES = 20
SOURCE_DISCOUNT = 0.9


class Shape(NamedTuple):
    """The sizes that a batch is computed at. They take few values, so that few CUDA graphs cover them all."""

    rows: int
    source_steps: int
    target_steps: int
    source_tokens: int
    target_tokens: int


class Words(NamedTuple):
    ids: np.ndarray  # the sentences, end to end
    lengths: np.ndarray

    def padded(self, steps: int, fill: int) -> np.ndarray:
        table = np.full((len(self.lengths), steps), fill, np.int64)
        table[np.arange(steps) < self.lengths[:, None]] = self.ids
        return table


@dataclass(frozen=True)
class Batch:
    """What one rank computes in one pass: all of an update's sentences, or a share that may be empty."""

    source: Words
    target: Words
    shape: Shape
    sentences: int  # of the whole update, over which the cost is averaged
    seed: int  # for dropout


class Place(NamedTuple):
    """A position in the stream."""

    pool_start: int = 0  # sentences before this pool
    batch: int = 0  # batches already taken from it


@dataclass(frozen=True)
class Selection:
    """The sentence pairs of one update, over all ranks, longest source first."""

    pairs: np.ndarray
    source_lengths: np.ndarray
    target_lengths: np.ndarray
    then: Place

    @property
    def ends_pool(self) -> bool:
        return self.then.batch == 0


def bucket(length: int) -> int:
    """Exact up to 64, then 16 sizes for each doubling."""
    step = 1 if length <= 64 else 1 << ((length - 1).bit_length() - 5)
    return -(-length // step) * step


def shuffled(positions: np.ndarray, size: int, seed: int) -> np.ndarray:
    """The pair at each position of the stream, in which every epoch is a new permutation of range(size).

    A Feistel network gives any part of a permutation without building the whole, which would stall
    training for seconds at each epoch of a large corpus. Values beyond `size` go round again.
    """
    epochs, values = np.divmod(positions.astype(np.uint64), np.uint64(size))
    keys = (epochs + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    bits = max((size - 1).bit_length(), 2)
    low_bits = bits // 2
    pending = np.arange(len(values))
    while len(pending):
        x, key = values[pending], keys[pending]
        for turn in range(6):
            low = x & np.uint64((1 << low_bits) - 1)
            mixed = (low + key + np.uint64(turn << 28)) * np.uint64(0xD6E8FEB86659FD93)
            mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            high = (x >> np.uint64(low_bits)) ^ (mixed >> np.uint64(64 - bits + low_bits))
            x = (low << np.uint64(bits - low_bits)) | high
        values[pending] = x
        pending = pending[x >= size]
    return values.astype(np.int64)


def _lengths(side: Side, pairs: np.ndarray) -> np.ndarray:
    return np.asarray(side.offsets[pairs + 1] - side.offsets[pairs])


def _words(side: Side, pairs: np.ndarray, lengths: np.ndarray) -> Words:
    shifts = (side.offsets[pairs] - (lengths.cumsum() - lengths)).repeat(lengths)  # for each token
    return Words(side.ids.take(shifts + np.arange(len(shifts))), lengths)


class BySentences:
    """Batches of a fixed number of sentences, each split into `shares` for ranks and accumulation."""

    def __init__(self, corpus: Corpus, size: int, shares: int) -> None:
        self.size, self.rows = size, -(-size // shares)
        self.longest = corpus.source.longest, corpus.target.longest
        self.pool_sentences = POOL_BATCHES * size
        # Tokens are counted in these. Fewer than a product's tile of 128 would save nothing.
        self.grain = self.rows // 2 if self.rows >= 256 and self.rows % 2 == 0 else self.rows

    def cut(self, source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
        # A batch takes as many steps as its longest sentences, and a decoder's step costs three of an encoder's.
        # So pairs go by their target, unless their source is long for it.
        lengths = np.maximum(target, SOURCE_DISCOUNT * source * target.sum() / source.sum())
        order = np.lexsort((source, lengths))
        return np.split(order, range(self.size, len(order), self.size))

    def _tokens(self, count: int) -> int:
        grain = self.grain if count <= 64 * self.grain else self.rows
        return grain * bucket(max(-(-count // grain), 1))

    def shape(self, source: np.ndarray, target: np.ndarray) -> Shape:
        steps = [bucket(int(lengths.max(initial=1))) for lengths in (source, target)]
        return Shape(self.rows, steps[0], steps[1], self._tokens(int(source.sum())), self._tokens(int(target.sum())))

    def shapes(self) -> list[Shape]:
        """Largest first: together these hold every value of every size."""
        shapes = []
        for count in range(self.rows * max(self.longest), 0, -self.grain):
            source, target = (min(count, self.rows * side) for side in self.longest)
            steps = [bucket(-(-tokens // self.rows)) for tokens in (source, target)]
            shapes.append(Shape(self.rows, steps[0], steps[1], self._tokens(source), self._tokens(target)))
        return list(dict.fromkeys(shapes))


class ByTokens:
    """Batches of as many sentences as fit `tokens` padded tokens on either side."""

    def __init__(self, corpus: Corpus, tokens: int, shares: int) -> None:
        self.tokens, self.shares = tokens, shares
        self.longest = max(corpus.source.longest, corpus.target.longest)
        if tokens < bucket(self.longest):
            raise UserError(
                f"batch_tokens={tokens} cannot hold the longest sentence. Use {bucket(self.longest)} or more."
            )
        mean_length = max(len(corpus.source.ids), len(corpus.target.ids)) / len(corpus)
        self.pool_sentences = POOL_BATCHES * max(int(tokens / mean_length), 1)
        self.capacity = np.array([tokens // bucket(max(length, 1)) for length in range(self.longest + 1)])

    def cut(self, source: np.ndarray, target: np.ndarray) -> list[np.ndarray]:
        lengths = np.maximum(source, target)
        order, batches = np.argsort(-lengths, kind="stable"), []
        while len(order):
            rows = self.capacity[lengths[order[0]]]
            batches.append(order[:rows])
            order = order[rows:]
        return batches

    def _square(self, length: int) -> Shape:
        rows, steps = -(-int(self.capacity[length]) // self.shares), bucket(length)
        return Shape(rows, steps, steps, rows * steps, rows * steps)

    def shape(self, source: np.ndarray, target: np.ndarray) -> Shape:
        return self._square(int(max(source.max(initial=1), target.max(initial=1))))

    def shapes(self) -> list[Shape]:
        return list(dict.fromkeys(map(self._square, range(self.longest, 0, -1))))


class Batches:
    def __init__(self, corpus: Corpus, sizing: BySentences | ByTokens, seed: int, epochs: int | None = None) -> None:
        self.corpus, self.sizing, self.seed = corpus, sizing, seed
        self.end = None if epochs is None else epochs * len(corpus)

    def selections(self, place: Place) -> Iterator[Selection]:
        start, taken = place
        while self.end is None or start < self.end:
            stop = start + self.sizing.pool_sentences
            stop = stop if self.end is None else min(stop, self.end)
            pairs = shuffled(np.arange(start, stop), len(self.corpus), self.seed)
            source, target = _lengths(self.corpus.source, pairs), _lengths(self.corpus.target, pairs)
            batches = self.sizing.cut(source, target)
            for number, index in list(enumerate(self._order(len(batches), start), 1))[taken:]:
                rows = batches[index][np.argsort(-source[batches[index]], kind="stable")]
                then = Place(start, number) if number < len(batches) else Place(stop, 0)
                yield Selection(pairs[rows], source[rows], target[rows], then)
            start, taken = stop, 0

    def _order(self, batches: int, pool_start: int) -> list[int]:
        """Shuffled in couples, the shortest with the longest and so on, so that part of a pool costs its fair share."""
        random = np.random.default_rng([self.seed, pool_start])
        couples = random.permutation([(first, batches - 1 - first) for first in range((batches + 1) // 2)])
        return list(dict.fromkeys(random.permuted(couples, axis=1).ravel().tolist()))

    def share(self, selection: Selection, index: int, shares: int, step: int) -> Batch:
        """Every `shares`-th sentence, so that all shares have much the same lengths."""
        mine = slice(index, None, shares)
        source = _words(self.corpus.source, selection.pairs[mine], selection.source_lengths[mine])
        target = _words(self.corpus.target, selection.pairs[mine], selection.target_lengths[mine])
        seed = hash((self.seed, step, index)) % 2**31
        return Batch(source, target, self.sizing.shape(source.lengths, target.lengths), len(selection.pairs), seed)


def filler(shape: Shape) -> Batch:
    """A batch that fills a shape, for warming up."""
    source, target = (
        Words(np.full(tokens, EOS), (tokens + np.arange(shape.rows)[::-1]) // shape.rows)
        for tokens in (shape.source_tokens, shape.target_tokens)
    )
    return Batch(source, target, shape, shape.rows, 0)
