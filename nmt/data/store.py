"""A corpus as ids in a folder: written a chunk at a time, opened memory-mapped."""

import base64
import hashlib
import json
from collections import Counter
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nmt.data.config import SIDES
from nmt.data.corpus import UNKNOWN, Corpus, Side, Tokenizer, Tokenizers
from nmt.data.held_out import HASH_TYPE, pair_hashes
from nmt.data.pairs import ParallelText, Rows, dropped_notes, no_usable_pair, parse
from nmt.data.tokenizers import from_state
from nmt.data.workers import map_chunks
from nmt.files import atomic_write

FORMAT = 3  # part of the cache key: raise it when the layout changes, or the ids that some text gets
INDEX, HASHES = "corpus.json", "pairs.hashes"
FILES = (INDEX, HASHES, *(f"{side}.{part}" for side in SIDES for part in ("ids", "offsets")))
OFFSET_TYPE = "<i8"
NOTABLE_UNKNOWN_SHARE = 0.01
NOTABLE_LONG_SHARE = 0.03


@dataclass
class _EncodedChunk:
    sides: list[tuple[np.ndarray, np.ndarray]]  # ids end to end, and lengths
    dropped: Counter[str]
    long_lengths: Counter[int]  # of the pairs dropped as too long
    hashes: np.ndarray


class _SideWriter:
    def __init__(self, tokenizer: Tokenizer, ids: BinaryIO, offsets: BinaryIO) -> None:
        self._tokenizer, self._ids, self._offsets = tokenizer, ids, offsets
        self.digest = hashlib.sha256(json.dumps(tokenizer.pieces(list(range(tokenizer.vocab_size)))).encode())
        self.sentences = self.tokens = self.unknown = self.longest = 0
        offsets.write(np.zeros(1, OFFSET_TYPE).data)

    def add(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self._ids.write(ids.data)
        self._offsets.write((self.tokens + lengths.cumsum()).astype(OFFSET_TYPE).data)
        self.digest.update(ids.data)
        self.sentences += len(lengths)
        self.tokens += len(ids)
        self.unknown += int(np.count_nonzero(ids == UNKNOWN))
        self.longest = int(lengths.max(initial=self.longest))

    def index(self) -> dict[str, object]:
        state = self._tokenizer.state()
        if isinstance(model := state.get("model"), bytes):
            state["model"] = base64.b64encode(model).decode()
        return {"tokens": self.tokens, "type": _id_type(self._tokenizer), "longest": self.longest, "tokenizer": state}


def write_corpus(folder: Path, text: ParallelText, tokenizers: Tokenizers, max_length: int) -> None:
    dropped: Counter[str] = Counter()
    long_lengths: Counter[int] = Counter()
    if text.reading.verbatim:
        tokenizers = copy(tokenizers[0]), copy(tokenizers[1])
        tokenizers[0].normal_form = tokenizers[1].normal_form = None
    with ExitStack() as files:
        hashes = files.enter_context(atomic_write(folder / HASHES))
        writers = {
            side: _SideWriter(
                tokenizer,
                files.enter_context(atomic_write(folder / f"{side}.ids")),
                files.enter_context(atomic_write(folder / f"{side}.offsets")),
            )
            for side, tokenizer in zip(SIDES, tokenizers, strict=True)
        }
        for chunk in map_chunks(partial(_encode, tokenizers, max_length), text, "Encoding"):
            dropped += chunk.dropped
            long_lengths += chunk.long_lengths
            hashes.write(chunk.hashes.data)
            for writer, (ids, lengths) in zip(writers.values(), chunk.sides, strict=True):
                writer.add(ids, lengths)
    if not (pairs := writers["source"].sentences):
        raise no_usable_pair(text.parts, dropped, _length_advice(long_lengths, max_length))
    notes = text.notes() + dropped_notes(dropped)
    if (share := dropped["too long"] / (pairs + dropped["too long"])) > NOTABLE_LONG_SHARE:
        notes.append(f"{share:.1%} of the pairs were dropped as too long. {_length_advice(long_lengths, max_length)}")
    for side, writer in writers.items():
        if (share := writer.unknown / writer.tokens) >= NOTABLE_UNKNOWN_SHARE:
            notes.append(f"{share:.1%} of the {side} tokens are unknown to the vocabulary.")
    fingerprint = hashlib.sha256(b"".join(writer.digest.digest() for writer in writers.values())).hexdigest()[:16]
    index = {"format": FORMAT, "fingerprint": fingerprint, "pairs": pairs, "dropped": dropped, "notes": notes}
    with atomic_write(folder / INDEX) as file:
        file.write(json.dumps(index | {side: writer.index() for side, writer in writers.items()}).encode())


def open_corpus(folder: Path, name: str) -> Corpus:
    index = json.loads((folder / INDEX).read_bytes())

    def open_side(side: str) -> Side:
        facts, state = index[side], index[side]["tokenizer"]
        if "model" in state:
            state["model"] = base64.b64decode(state["model"])
        ids = np.memmap(folder / f"{side}.ids", facts["type"], "r", shape=facts["tokens"])
        offsets = np.memmap(folder / f"{side}.offsets", OFFSET_TYPE, "r", shape=index["pairs"] + 1)
        # Plain views index faster than memory maps.
        return Side(np.asarray(ids), np.asarray(offsets), facts["longest"], from_state(state))

    return Corpus(
        name,
        index["fingerprint"],
        open_side("source"),
        open_side("target"),
        index["dropped"],
        index["notes"],
        pair_hashes=np.asarray(np.memmap(folder / HASHES, HASH_TYPE, "r")),
    )


def _encode(tokenizers: Tokenizers, max_length: int, rows: Rows) -> _EncodedChunk:
    pairs = parse(rows)
    encoded = [tokenizers[0].encode(pairs.sources), tokenizers[1].encode(pairs.targets)]
    lengths = np.array([list(map(len, sentences)) for sentences in encoded], np.int64)  # [2, pairs]
    fits = lengths.max(0) <= max_length
    sides = [
        (np.fromiter(chain.from_iterable(compress(sentences, fits)), _id_type(tokenizer)), side_lengths[fits])
        for tokenizer, sentences, side_lengths in zip(tokenizers, encoded, lengths, strict=True)
    ]
    long_lengths = Counter(lengths.max(0)[~fits].tolist())
    dropped = pairs.dropped + Counter({"too long": long_lengths.total()})
    return _EncodedChunk(sides, dropped, long_lengths, pair_hashes(pairs.sources, pairs.targets))


def _length_advice(long_lengths: Counter[int], max_length: int) -> str:
    """One stray paragraph can be far longer than the rest, so the length for most of them is given too."""
    lengths = sorted(long_lengths)
    kept = np.cumsum([long_lengths[length] for length in lengths])
    for_most = lengths[kept.searchsorted(0.9 * kept[-1])]
    advice = f"The limit is {max_length} tokens with eos; data.max_length={lengths[-1]} would keep them all"
    return f"{advice}, and {for_most} nine in ten of them." if for_most < lengths[-1] else f"{advice}."


def _id_type(tokenizer: Tokenizer) -> str:
    return "<u2" if tokenizer.vocab_size <= 2**16 else "<i4"
