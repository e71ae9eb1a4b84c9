"""Sentence pairs from all the files of a corpus, whatever their form."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from nmt.data.formats import Reading
from nmt.data.progress import progress
from nmt.data.sentences import misaligned, sentence_blocks
from nmt.data.tables import LOOSE_TSV, Row, Table, open_table, table_format
from nmt.data.text import BOM, composed, read_bytes, split_lines, tidy
from nmt.errors import UserError

MAX_LINES = 200_000_000
MAX_CHARACTERS = 50_000_000_000  # a file
CHUNK_CHARACTERS = 1_000_000

Rows = list[Row]


@dataclass(frozen=True)
class TextFiles:
    source: Path
    targets: list[Path]  # several are the references of a held-out set

    @property
    def paths(self) -> list[Path]:
        return [self.source, *self.targets]

    def blocks(self, reading: Reading) -> list[Iterator[str]]:
        """The source's and the first target's."""
        return [sentence_blocks(self.source, "source", reading), sentence_blocks(self.targets[0], "target", reading)]


@dataclass(frozen=True)
class TableFile:
    path: Path
    kind: str

    @property
    def paths(self) -> list[Path]:
        return [self.path]


Part = TextFiles | TableFile  # a corpus is one or more of these, end to end


def one_file(path: Path, is_tsv: bool, reading: Reading) -> Part:
    kind = table_format(path, is_tsv, reading)
    return TextFiles(path, [path]) if kind == "WMT XML" else TableFile(path, kind)


def with_languages_of(first: Part, reading: Reading) -> Reading:
    """The languages that the first file's columns name hold for all the others, which may order them otherwise."""
    if isinstance(first, TextFiles):
        return reading
    source, target = (column.language for column in open_table(first.path, first.kind, reading, glance=True).columns)
    if not source or not target or source == target:
        return reading
    return replace(reading, languages=(reading.languages[0] or source, reading.languages[1] or target))


@dataclass
class Pairs:
    sources: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # by reason


def parse(rows: Rows) -> Pairs:
    pairs = Pairs()
    for row in rows:
        if len(row) == 1:
            pairs.dropped["no tab" if tidy(row[0]) else "empty"] += 1
        elif (source := tidy(row[0])) and (target := tidy(row[1])):
            pairs.sources.append(source)
            pairs.targets.append(target)
        else:
            pairs.dropped["empty"] += 1
    return pairs


def describe_dropped(dropped: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in dropped.items())


def no_usable_pair(parts: Sequence[Part], dropped: Counter[str], remedy: str = "") -> UserError:
    names = " and ".join(dict.fromkeys(str(path) for part in parts for path in part.paths))
    reason = f"all were dropped ({describe_dropped(dropped)})" if dropped else "the text is empty"
    if set(dropped) - {"empty"} == {"no tab"}:
        remedy = "A TSV has a tab between its columns. For another format, give data.file a name that ends in it."
    return UserError(f"No usable pair in {names}: {reason}. {remedy}".strip())


def dropped_notes(dropped: Counter[str]) -> list[str]:
    if not dropped["no tab"]:
        return []
    return [
        f"{dropped['no tab']:,} TSV lines have no tab. "
        "If they are parts of sentences broken over two lines, the pairs beside them are incomplete."
    ]


def uneven_end_notes(source_end: int, target_end: int) -> list[str]:
    if source_end == target_end:
        return []
    return [
        f"The source text ends on line {source_end:,} and the target text on line {target_end:,}. "
        "If a line is missing further up, the pairs after it are misaligned."
    ]


class ParallelText:
    """Files that are known to be well-formed, aligned and within the limits, and to hold at least one pair."""

    def __init__(self, parts: Sequence[Part], reading: Reading) -> None:
        self.parts, self.reading = parts, reading
        self.rows = self.characters = 0
        self._notes: list[str] = []
        self._checked: list[tuple[TextFiles | Table, int]] = []  # each with its rows up to the last that has text
        for part in parts:
            self._checked.append(self._check_text(part) if isinstance(part, TextFiles) else self._check_table(part))
            self.rows += self._checked[-1][1]
            if self.rows > MAX_LINES:
                raise UserError(f"With {part.paths[0]}, the corpus is over the limit of {MAX_LINES:,} lines.")
        self.first_pair = self._find_first_pair()

    def chunks(self, task: str) -> Iterator[Rows]:
        """All rows in order, with a progress bar named `task`."""
        rows = chain.from_iterable(islice(self._rows_of(part), count) for part, count in self._checked)
        with progress(task, "pairs", self.rows) as bar:
            for chunk in _chunked(rows):
                yield chunk
                bar.update(len(chunk))

    def sample(self, rows: int, characters: int) -> Pairs:
        """The same random pairs on every run, from the whole corpus, of about the given size at most."""
        share = min(rows / self.rows, characters / self.characters)
        draw = random.Random(0).random
        pairs = parse([row for chunk in self.chunks("Sampling") for row in chunk if draw() < share])
        return pairs if pairs.sources else parse([self.first_pair])

    def notes(self) -> list[str]:
        """Oddities of these files, after a whole pass over them."""
        tables = [part for part, _ in self._checked if not isinstance(part, TextFiles)]
        return list(dict.fromkeys(self._notes + [note for table in tables for note in table.notes()]))

    def _rows_of(self, part: TextFiles | Table) -> Iterator[Row]:
        if isinstance(part, TextFiles):
            return zip(*map(split_lines, part.blocks(self.reading)), strict=False)
        return part.rows()

    def _check_text(self, files: TextFiles) -> tuple[TextFiles, int]:
        lines, text_ends = zip(*map(self._measure, files.paths, files.blocks(self.reading)), strict=True)
        if lines[0] != lines[1] and text_ends[0] != text_ends[1]:
            raise misaligned(files.source, text_ends[0], files.targets[0], text_ends[1])
        self._notes += uneven_end_notes(*text_ends)
        return files, max(text_ends)

    def _check_table(self, file: TableFile) -> tuple[Table, int]:
        table = open_table(file.path, file.kind, self.reading)
        if self.reading.verbatim and file.kind == LOOSE_TSV:  # its further columns count towards its size
            blocks = self.reading.blocks(read_bytes(file.path), file.path)
        else:
            blocks = ("\n".join("\t".join(row).replace("\n", " ") for row in rows) for rows in _chunked(table.rows()))
        return table, self._measure(file.path, blocks)[1]

    def _measure(self, path: Path, blocks: Iterator[str]) -> tuple[int, int]:
        """Adds up a file's characters. Gives its lines, and the number of its last line with text."""
        lines = text_end = characters = 0
        with progress(f"Checking {path.name}", "lines") as bar:
            for block in blocks:
                if with_text := _without_blank_end(block):
                    text_end = lines + with_text.count("\n") + 1
                lines += block.count("\n") + 1
                # The sample that is learnt from depends on this count, so it must not depend on the file's form.
                characters += len(block if self.reading.verbatim else _without_form(block)) + 1
                bar.update(lines - bar.n)
                if lines > MAX_LINES or characters > MAX_CHARACTERS:
                    raise UserError(
                        f"{path} is over the limit of {MAX_LINES:,} lines or {MAX_CHARACTERS:,} characters."
                    )
        self.characters += characters
        return lines, text_end

    def _find_first_pair(self) -> tuple[str, str]:
        dropped: Counter[str] = Counter()
        for pairs in map(parse, self.chunks("Checking")):
            if pairs.sources:
                return pairs.sources[0], pairs.targets[0]
            dropped += pairs.dropped
        raise no_usable_pair(self.parts, dropped)


def _chunked(rows: Iterator[Row]) -> Iterator[Rows]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += len(row[0]) + len(row[-1]) + 50  # short rows take memory too
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _without_form(block: str) -> str:
    return composed(block).replace("\r", "").replace(BOM, "")


def _without_blank_end(block: str) -> str:
    if tidy(block.rpartition("\n")[2]):
        return block
    return block.rstrip("".join(character for character in set(block) if not tidy(character)))
