"""One language's sentences from a text file or a test set, and the references of a translation."""

from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from nmt.data.formats import Reading, format_by_name, identify
from nmt.data.markup import Segment, sgml_segments, wmt_xml_segments
from nmt.data.text import one_line, read_bytes, split_lines, tidy
from nmt.errors import UserError

MAX_HELD_OUT_CHARACTERS = 100_000_000  # these sets are kept in memory
TEST_SETS = ("SGML", "WMT XML")

References = list[str]  # of one sentence


def sentence_blocks(path: Path | None, side: str, reading: Reading) -> Iterator[str]:
    """Runs of sentences joined by LF, not yet tidied. Of several references, only the first. None is stdin."""
    if reading.verbatim:
        return reading.blocks(read_bytes(path), path)
    kind, pieces = identify(path)
    if kind in TEST_SETS:
        return _first_versions(_segments(kind, pieces, path, side, reading))
    _require_plain(kind or format_by_name(path), path)
    return _without_columns(reading.blocks(pieces, path), path)


def read_sentences(path: Path | None, side: str, reading: Reading) -> list[str]:
    return list(map(tidy, split_lines(sentence_blocks(path, side, reading))))


def read_references(paths: list[Path], reading: Reading) -> list[References]:
    """Each sentence's references, from all the files."""
    files = [_references_in(path, reading) for path in paths]
    for path, rows in zip(paths[1:], files[1:], strict=True):
        require_aligned(paths[0], list(map(any, files[0])), path, list(map(any, rows)))
    return [list(chain.from_iterable(rows)) for rows in zip_longest(*files, fillvalue=[""])]


def split_references(lines: Sequence[str]) -> list[References]:
    """Tabs separate references where most lines have one. A stray tab is text."""
    if 2 * sum("\t" in line for line in lines) > sum(map(bool, lines)):
        return [line.split("\t") for line in lines]
    return [[line] for line in lines]


def require_aligned(first: object, lines: Sequence[object], second: object, others: Sequence[object]) -> None:
    """Blank lines at the end of either are no mismatch."""
    if any(lines[len(others) :]) or any(others[len(lines) :]):
        raise misaligned(first, text_end(lines), second, text_end(others))


def text_end(lines: Sequence[object]) -> int:
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def misaligned(first: object, lines: int, second: object, others: int) -> UserError:
    return UserError(
        f"{first} has {lines:,} lines but {second} has {others:,}, blank ones at the end aside. "
        "Line n of one must translate line n of the other."
    )


def within_held_out_limit(characters: int, path: Path) -> int:
    if characters > MAX_HELD_OUT_CHARACTERS:
        raise UserError(f"{path} is over the limit of {MAX_HELD_OUT_CHARACTERS:,} characters for a held-out set.")
    return characters


def _references_in(path: Path, reading: Reading) -> list[References]:
    kind, pieces = identify(path)
    if kind in TEST_SETS:
        segments = _segments(kind, pieces, path, "target", reading)
    else:
        _require_plain(kind or format_by_name(path), path)
        segments = enumerate(split_lines(reading.blocks(pieces, path)))
    rows: list[References] = []
    characters = 0
    for position, text in segments:
        characters = within_held_out_limit(characters + len(text) + 1, path)
        if position == len(rows):
            rows.append([])
        rows[position].append(tidy(text))
    if kind in TEST_SETS:
        return [[text for text in row if text] for row in rows]
    return split_references([line for [line] in rows])


def _segments(kind: str, pieces: Iterator[bytes], path: Path | None, side: str, reading: Reading) -> Iterator[Segment]:
    if kind == "SGML":
        return sgml_segments(split_lines(reading.blocks(pieces, path)), path)
    return wmt_xml_segments(pieces, path, side, reading.languages[side == "target"])


def _first_versions(segments: Iterator[Segment]) -> Iterator[str]:
    expected = 0
    for position, text in segments:
        if position == expected:
            expected += 1
            yield one_line(text)


def _require_plain(kind: str | None, path: Path | None) -> None:
    """A TSV may be a single column, or several references."""
    if kind not in (None, "TSV"):
        raise _not_plain(path, f"is {kind}, not plain text")


def _without_columns(blocks: Iterator[str], path: Path | None) -> Iterator[str]:
    for block in blocks:  # only the first is looked at
        lines = [line for line in map(str.strip, block.split("\n", 100)[:100]) if line]
        if len(lines) >= (1 if format_by_name(path) else 3) and all("\t" in line for line in lines):
            raise _not_plain(path, "has tab-separated columns")
        yield block
        yield from blocks


def _not_plain(path: Path | None, problem: str) -> UserError:
    return UserError(
        f"{path or 'Standard input'} {problem}, and one sentence a line is needed here. To train or test on pairs in "
        "one file, give it as data.file, data.valid_file or data.test_file. Otherwise extract the sentences."
    )
