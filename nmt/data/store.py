"""A corpus as ids in a folder: written a chunk at a time, opened memory-mapped."""

import base64
import hashlib
import json
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nmt.data.config import SIDES
from nmt.data.corpus import UNKNOWN, Corpus, Side, Tokenizer
from nmt.data.pairs import ParallelText, Rows, describe_dropped, file_names, parse
from nmt.data.tokenizers import from_state
from nmt.data.workers import map_chunks
from nmt.errors import UserError
from nmt.files import atomic_write

FORMAT = 2  # part of the cache key: raise it when the layout changes, or the ids that some text gets
INDEX = "corpus.json"
OFFSET_TYPE = "<i8"
NOTABLE_UNKNOWN_SHARE = 0.01


@dataclass
class _EncodedChunk:
    sides: list[tuple[np.ndarray, np.ndarray]]  # ids end to end, and lengths
    dropped: Counter[str]
    wide_rows: int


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


def write_corpus(folder: Path, text: ParallelText, tokenizers: list[Tokenizer], max_length: int) -> None:
    dropped: Counter[str] = Counter()
    wide_rows = 0
    with ExitStack() as files:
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
            wide_rows += chunk.wide_rows
            for writer, (ids, lengths) in zip(writers.values(), chunk.sides, strict=True):
                writer.add(ids, lengths)
    if not (pairs := writers["source"].sentences):
        raise UserError(
            f"No usable pair in {file_names(text.files)}: all were dropped ({describe_dropped(dropped)}). "
            f"Raise data.max_length, which is {max_length} tokens with eos."
        )
    notes = text.notes(wide_rows, dropped)
    for side, writer in writers.items():
        if (share := writer.unknown / writer.tokens) >= NOTABLE_UNKNOWN_SHARE:
            notes.append(f"{share:.1%} of the {side} tokens are unknown to the vocabulary.")
    fingerprint = hashlib.sha256(b"".join(writer.digest.digest() for writer in writers.values())).hexdigest()[:16]
    index = {"format": FORMAT, "fingerprint": fingerprint, "pairs": pairs, "dropped": dropped, "notes": notes}
    with atomic_write(folder / INDEX) as file:
        file.write(json.dumps(index | {side: writer.index() for side, writer in writers.items()}).encode())


def open_corpus(folder: Path, name: str) -> Corpus:
    """Raises OSError or ValueError if a file is missing or cut short."""
    index = json.loads((folder / INDEX).read_bytes())

    def open_side(side: str) -> Side:
        facts, state = index[side], index[side]["tokenizer"]
        if "model" in state:
            state["model"] = base64.b64decode(state["model"])
        ids = np.memmap(folder / f"{side}.ids", facts["type"], "r", shape=facts["tokens"])
        offsets = np.memmap(folder / f"{side}.offsets", OFFSET_TYPE, "r", shape=index["pairs"] + 1)
        return Side(
            np.asarray(ids), np.asarray(offsets), facts["longest"], from_state(state)
        )  # plain views index faster

    return Corpus(
        name, index["fingerprint"], open_side("source"), open_side("target"), index["dropped"], index["notes"]
    )


def _encode(tokenizers: list[Tokenizer], max_length: int, rows: Rows) -> _EncodedChunk:
    pairs = parse(rows)
    encoded = [tokenizers[0].encode(pairs.sources), tokenizers[1].encode(pairs.targets)]
    lengths = np.array([list(map(len, sentences)) for sentences in encoded], np.int64)  # [2, pairs]
    fits = lengths.max(0) <= max_length
    sides = [
        (np.fromiter(chain.from_iterable(compress(sentences, fits)), _id_type(tokenizer)), side_lengths[fits])
        for tokenizer, sentences, side_lengths in zip(tokenizers, encoded, lengths, strict=True)
    ]
    return _EncodedChunk(sides, pairs.dropped + Counter({"too long": int((~fits).sum())}), pairs.wide_rows)


def _id_type(tokenizer: Tokenizer) -> str:
    return "<u2" if tokenizer.vocab_size <= 2**16 else "<i4"
