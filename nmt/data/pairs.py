"""Sentence pairs from two aligned files or one TSV."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from nmt.data.corpus import HeldOut
from nmt.data.progress import progress
from nmt.data.text import read_blocks, tidy
from nmt.errors import UserError

MAX_LINES = 200_000_000
MAX_CHARACTERS = 50_000_000_000  # a file
MAX_HELD_OUT_CHARACTERS = 100_000_000  # these sets are kept in memory
CHUNK_CHARACTERS = 1_000_000
ENCODING_KEY = "data.encoding"

Rows = list[tuple[str, ...]]  # each is one line of every file, as saved


@dataclass
class Pairs:
    sources: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # by reason
    wide_rows: int = 0  # with text after a TSV's second column


def parse(rows: Rows) -> Pairs:
    pairs = Pairs()
    for row in rows:
        fields = row[0].split("\t", 2) if len(row) == 1 else row
        if len(fields) == 1:
            pairs.dropped["no tab" if tidy(fields[0]) else "empty"] += 1
        elif (source := tidy(fields[0])) and (target := tidy(fields[1])):
            pairs.sources.append(source)
            pairs.targets.append(target)
            pairs.wide_rows += len(fields) > 2 and bool(tidy(fields[2]))
        else:
            pairs.dropped["empty"] += 1
    return pairs


def file_names(files: tuple[Path, ...]) -> str:
    return " and ".join(map(str, files))


def describe_dropped(dropped: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


class ParallelText:
    """Files that are known to decode, to be aligned, to be within the limits and to hold at least one pair."""

    def __init__(self, files: tuple[Path, ...], encoding: str, max_characters: int = MAX_CHARACTERS) -> None:
        self.files, self.encoding = files, encoding
        lines, text_ends, characters = zip(*(_measure(path, encoding, max_characters) for path in files), strict=True)
        if len(set(lines)) > 1 and len(set(text_ends)) > 1:
            raise UserError(
                f"{files[0]} has {text_ends[0]:,} lines but {files[1]} has {text_ends[1]:,}, blank ones at the end "
                "aside. Line n of one must translate line n of the other."
            )
        self.rows: int = max(text_ends)
        self.characters: int = sum(characters)
        self._text_ends = text_ends
        self.first_pair = self._find_first_pair()

    def chunks(self, task: str) -> Iterator[Rows]:
        """All rows in order, with a progress bar named `task`."""
        lines = (
            chain.from_iterable(block.split("\n") for block in read_blocks(path, self.encoding, ENCODING_KEY))
            for path in self.files
        )
        chunk, size = [], 0
        with progress(task, "pairs", self.rows) as bar:
            for row in islice(zip(*lines, strict=False), self.rows):
                chunk.append(row)
                size += len(row[0]) + len(row[-1]) + 50  # short rows take memory too
                if size >= CHUNK_CHARACTERS:
                    yield chunk
                    bar.update(len(chunk))
                    chunk, size = [], 0
        yield chunk

    def sample(self, rows: int, characters: int) -> Pairs:
        """The same random pairs on every run, from the whole corpus, of about the given size at most."""
        share = min(rows / self.rows, characters / self.characters)
        draw = random.Random(0).random
        pairs = parse([row for chunk in self.chunks("Sampling") for row in chunk if draw() < share])
        return pairs if pairs.sources else parse([self.first_pair])

    def notes(self, wide_rows: int, dropped: Counter[str]) -> list[str]:
        """Oddities of these files. They name no path, since cached notes outlive a file's name."""
        notes = []
        if wide_rows:
            source, target = (sentence[:40] for sentence in self.first_pair)
            notes.append(
                f"Columns after the second were ignored on {wide_rows:,} TSV lines; a tab inside a sentence also "
                f"starts a column. The first pair starts {source!r}, {target!r}."
            )
        if dropped["no tab"]:
            notes.append(
                f"{dropped['no tab']:,} TSV lines have no tab. "
                "If they are parts of sentences broken over two lines, the pairs beside them are incomplete."
            )
        if len(self.files) == 1 and all(sentence[0] == sentence[-1] == '"' for sentence in self.first_pair):
            notes.append("Quotation marks are read as text. If a spreadsheet put them around each cell, remove them.")
        if len(set(self._text_ends)) > 1:
            notes.append(
                f"The source text ends on line {self._text_ends[0]:,} and the target text on line "
                f"{self._text_ends[1]:,}. If a line is missing further up, the pairs after it are misaligned."
            )
        return notes

    def _find_first_pair(self) -> tuple[str, str]:
        dropped: Counter[str] = Counter()
        for pairs in map(parse, self.chunks("Checking")):
            if pairs.sources:
                return pairs.sources[0], pairs.targets[0]
            dropped += pairs.dropped
        reason = f"all were dropped ({describe_dropped(dropped)})" if dropped else "the text is empty"
        raise UserError(f"No usable pair in {file_names(self.files)}: {reason}.")


def read_held_out(files: tuple[Path, ...], encoding: str) -> tuple[HeldOut, list[str]]:
    """A validation or test set, and notes on it."""
    text = ParallelText(files, encoding, MAX_HELD_OUT_CHARACTERS)
    pairs = parse(list(chain.from_iterable(text.chunks("Reading"))))
    notes = text.notes(pairs.wide_rows, pairs.dropped)
    if pairs.dropped:
        notes.append(f"Pairs left out: {describe_dropped(pairs.dropped)}.")
    return HeldOut(pairs.sources, pairs.targets), notes


def _measure(path: Path, encoding: str, max_characters: int) -> tuple[int, int, int]:
    """A file's lines, the number of its last line with text, and its characters."""
    lines = text_end = characters = 0
    with progress(f"Checking {path.name}", "lines") as bar:
        for block in read_blocks(path, encoding, ENCODING_KEY):
            if with_text := _without_blank_end(block):
                text_end = lines + with_text.count("\n") + 1
            lines += block.count("\n") + 1
            characters += len(block) + 1
            bar.update(lines - bar.n)
            if lines > MAX_LINES or characters > max_characters:
                raise UserError(f"{path} is over the limit of {MAX_LINES:,} lines or {max_characters:,} characters.")
    return lines, text_end, characters


def _without_blank_end(block: str) -> str:
    if tidy(block.rpartition("\n")[2]):
        return block
    return block.rstrip("".join(character for character in set(block) if not tidy(character)))
