"""The cells of CSV and TSV files."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nmt.data.text import BOM, MAX_LINE_CHARACTERS
from nmt.errors import UserError

HEAD_ROWS = 1000  # show what a file is like
HEAD_CHARACTERS = 4_000_000

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
Lines = Callable[[], Iterator[str]]

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


class MalformedRow(UserError):
    def __init__(self, path: Path, line: int, reason: object) -> None:
        super().__init__(
            f"{path}, line {line}, starts a malformed row ({reason}). "
            "A cell that opens with a quote must close with one, and double each quote inside."
        )
        self.line = line


def raw_rows(lines: Iterable[str]) -> Iterator[Row]:
    return enumerate((line.split("\t") for line in lines), 1)


def quoted_rows(lines: Iterable[str], path: Path, delimiter: str) -> Iterator[Row]:
    return ((line, cells) for line, cells, _ in _parse(lines, path, delimiter, skip_spaces=delimiter != "\t"))


def head_of(rows: Iterable[Row]) -> list[Row]:
    head, characters = [], 0
    for row in islice(rows, HEAD_ROWS):
        head.append(row)
        characters += sum(map(len, row[1])) + len(row[1])
        if characters > HEAD_CHARACTERS:
            break
    return head


def csv_delimiter(lines: Lines, path: Path) -> str:
    """The one that cuts the most rows into equally many cells. A tie goes to the one that is rarer in text."""
    rows = {delimiter: _usual_width(lines(), path, delimiter)[1] for delimiter in "\t;,"}
    return max(rows, key=rows.__getitem__) if any(rows.values()) else ","


def is_spreadsheet_tsv(lines: Lines, path: Path, rows: int | None) -> tuple[bool, list[str]]:
    """Whether the quotes in the first `rows` rows are a spreadsheet's and not the text's own, and notes on that.

    A spreadsheet wraps each cell that holds a quote, a tab or a line break, and some also wrap every cell, or every
    cell with a comma. One quote used in any other way shows that all of them are text.
    """
    if not any('"' in line for line in islice(lines(), rows)):
        return False, []
    width = _usual_width(lines(), path, "\t")[0]
    escapes = wraps = False
    wraps_all_text = wraps_by_commas = True
    try:
        for line, cells, saved in islice(_parse(lines(), path, "\t", skip_spaces=False), rows):
            for cell, is_wrapped in _wrapping(cells, saved):
                if is_wrapped:
                    has_tab, has_break = "\t" in cell, "\n" in cell
                    if (has_tab and has_break) or ((has_tab or has_break) and len(cells) != width):
                        raise MalformedRow(path, line, "two unmatched quotes enclose other cells")
                    wraps, escapes = True, escapes or has_tab or has_break or '"' in cell
                    wraps_by_commas &= "," in cell or ";" in cell
                elif '"' in cell:
                    raise MalformedRow(path, line, "a quote in a bare cell")
                else:
                    wraps_all_text = wraps_all_text and not any(map(str.isalpha, cell))
                    wraps_by_commas &= "," not in cell
    except MalformedRow as error:
        note = f"Quotes are read as text, since line {error.line:,} is not quoted as a spreadsheet would do it."
        return False, [note] if escapes else []
    if escapes or (wraps and (wraps_all_text or wraps_by_commas)):
        return True, ["The quotes around cells are a spreadsheet's, and were removed. data.verbatim=true keeps them."]
    return False, []


def _wrapping(cells: list[str], saved: str) -> Iterator[tuple[str, bool]]:
    """Each cell, and whether it was saved in quotes."""
    start = 0
    for cell in cells:
        is_wrapped = saved.startswith('"', start)
        start += len(cell) + 1 + (2 + cell.count('"') if is_wrapped else 0)
        yield cell, is_wrapped


def _usual_width(lines: Iterator[str], path: Path, delimiter: str) -> tuple[int, int]:
    """The commonest number of cells above one at the file's start, and how many rows have it."""
    widths: Counter[int] = Counter()
    with suppress(MalformedRow):
        for _, cells in islice(quoted_rows(lines, path, delimiter), HEAD_ROWS):
            widths[len(cells)] += len(cells) > 1
    return max(widths.items(), key=lambda item: item[1], default=(2, 0))


def _parse(lines: Iterable[str], path: Path, delimiter: str, skip_spaces: bool) -> Iterator[tuple[int, list[str], str]]:
    """Each row's first line, its cells, and its text as saved."""
    start, characters = 1, 0
    saved: list[str] = []

    def fed() -> Iterator[str]:
        nonlocal characters
        for line in lines:
            line = line.lstrip(BOM).rstrip("\r").replace("\r", " ") + "\n"  # only LF ends a line
            saved.append(line)
            characters += len(line)
            if characters > MAX_LINE_CHARACTERS + 1:
                raise csv.Error(f"it is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            yield line

    reader = csv.reader(fed(), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True)
    try:
        for cells in reader:
            yield start, cells, "".join(saved)
            start, characters = reader.line_num + 1, 0
            saved.clear()
    except csv.Error as error:
        raise MalformedRow(path, start, error) from error
