"""Validation and test sets, and how much of them the training text gives away."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np

from nmt.data.corpus import HeldOut
from nmt.data.formats import Reading
from nmt.data.pairs import Part, TableFile, TextFiles, describe_dropped, dropped_notes, no_usable_pair, uneven_end_notes
from nmt.data.sentences import (
    References,
    read_references,
    require_aligned,
    sentence_blocks,
    text_end,
    within_held_out_limit,
)
from nmt.data.tables import open_table
from nmt.data.text import composed, split_lines, tidy

HASH_TYPE = np.dtype("<u8")
SIEVE_SIZE = 1 << 20

Entry = tuple[str, References | None]  # None for a line that has no tab


def read_held_out(parts: Sequence[Part], reading: Reading) -> tuple[HeldOut, list[str]]:
    """The set, and notes on it."""
    sources, references, notes = [], [], []
    dropped: Counter[str] = Counter()
    for part in parts:
        entries, part_notes = _read_text(part, reading) if isinstance(part, TextFiles) else _read_table(part, reading)
        notes += part_notes
        for source, texts in entries[: text_end([source or any(texts or []) for source, texts in entries])]:
            if source and texts and any(texts):
                sources.append(source)
                references.append(sorted(texts, key=lambda text: not text))  # the loss is that of the first
            else:
                dropped["no tab" if source and texts is None else "empty"] += 1
    if not sources:
        raise no_usable_pair(parts, dropped)
    notes += dropped_notes(dropped)
    if dropped:
        notes.append(f"Pairs left out: {describe_dropped(dropped)}.")
    first, *others = map(list, zip_longest(*references))
    return HeldOut(sources, first, others), list(dict.fromkeys(notes))


def _read_text(files: TextFiles, reading: Reading) -> tuple[list[Entry], list[str]]:
    sources, characters = [], 0
    for line in split_lines(sentence_blocks(files.source, "source", replace(reading, verbatim=False))):
        characters = within_held_out_limit(characters + len(line) + 1, files.source)
        sources.append(tidy(line))
    references = read_references(files.targets, reading)
    has_text = list(map(any, references))
    require_aligned(files.source, sources, files.targets[0], has_text)
    # One file that holds both sides cannot slip, and may end in sentences that have no reference.
    notes = [] if files.source in files.targets else uneven_end_notes(text_end(sources), text_end(has_text))
    return list(zip(sources, references, strict=False)), notes


def _read_table(file: TableFile, reading: Reading) -> tuple[list[Entry], list[str]]:
    table = open_table(file.path, file.kind, reading)
    entries: list[Entry] = []
    characters = 0
    for source, *target in table.rows():
        characters = within_held_out_limit(characters + len(source) + sum(map(len, target)) + 1, file.path)
        entries.append((tidy(source), list(map(tidy, target)) or None))
    return entries, table.notes()


def pair_hashes(sources: Iterable[str], targets: Iterable[str]) -> np.ndarray:
    texts = (composed(f"{source}\n{target}").encode() for source, target in zip(sources, targets, strict=True))
    return np.frombuffer(b"".join([hashlib.blake2b(text, digest_size=8).digest() for text in texts]), HASH_TYPE)


def count_seen(held_out: HeldOut, training_hashes: np.ndarray) -> int:
    """How many of the sources are in the training text together with one of their references."""
    wanted = np.stack([pair_hashes(held_out.sources, (text or "" for text in each)) for each in held_out.references])
    sieve = np.zeros(SIEVE_SIZE, bool)  # lets few of the training pairs through to the slow, exact test
    sieve[wanted % SIEVE_SIZE] = True
    seen = np.zeros(wanted.shape, bool)
    for start in range(0, len(training_hashes), SIEVE_SIZE):
        hashes = training_hashes[start : start + SIEVE_SIZE]
        seen |= np.isin(wanted, hashes[sieve[hashes % SIEVE_SIZE]])
    return int(seen.any(0).sum())
