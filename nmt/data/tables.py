"""Pairs from one file: TSV, CSV, JSON Lines, Parquet or TMX."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import multimode
from typing import Protocol

from nmt.data import delimited
from nmt.data.columns import MAX_COLUMNS, Column, choose, columns_of, is_header
from nmt.data.formats import Reading, format_by_name, identify
from nmt.data.languages import language_named
from nmt.data.markup import tmx_source_language, tmx_units
from nmt.data.records import Record, json_records, parquet_records, values_of
from nmt.data.text import MAX_LINE_CHARACTERS, tidy
from nmt.errors import UserError

Row = tuple[str, ...]  # a source and a target as saved, or else a line that has no tab
LOOSE_TSV = "loose TSV"  # what data.tsv names: its rows may be uneven, if the pair comes first in them


class Table(Protocol):
    columns: tuple[Column, Column]

    def rows(self) -> Iterator[Row]: ...

    def notes(self) -> list[str]:
        """Oddities, once the rows have been read. They name no path, since cached notes outlive a file's name."""


def table_format(path: Path, is_tsv: bool, reading: Reading) -> str:
    """`is_tsv` is whether the user has said so."""
    if is_tsv and reading.verbatim:
        return LOOSE_TSV
    by_content, by_name = identify(path)[0], format_by_name(path)
    if by_content == "SGML":
        raise UserError(f"{path} is SGML with one language's text. Give it as a source or a target file.")
    if is_tsv and by_content:
        raise UserError(f"{path} is {by_content}, not tab-separated. Give it as data.file, valid_file or test_file.")
    if is_tsv:
        return LOOSE_TSV
    if kind := by_content or by_name:
        return kind
    raise UserError(
        f"The name of {path} does not give its format: end it in .tsv, .csv, .jsonl, .parquet or .tmx. "
        "data.tsv takes a tab-separated file of any name, and data.source and data.target take plain text."
    )


def open_table(path: Path, kind: str, reading: Reading, glance: bool = False) -> Table:
    """At a `glance` only the file's start is read, which is enough to know its columns."""
    if kind in ("TSV", LOOSE_TSV, "CSV"):
        return _Delimited(path, kind, reading, glance)
    return _Keyed(path, kind, reading)


class _Delimited:
    def __init__(self, path: Path, kind: str, reading: Reading, glance: bool) -> None:
        self._path, self._reading, self._is_csv = path, reading, kind == "CSV"
        self._is_loose = kind == LOOSE_TSV
        self._lines = partial(reading.lines, path)
        self._notes: list[str] = []
        self._delimiter: str | None = None  # between cells that may be quoted; None in a raw TSV
        self._header: list[str] | None = None
        self._first_line, self._width = 1, 2
        self._wide_rows = self._first_wide_line = 0
        self.columns = Column(1, None, []), Column(2, None, [])
        if self._is_csv:
            self._delimiter = delimited.csv_delimiter(self._lines, path)
        elif not reading.verbatim:
            rows = delimited.HEAD_ROWS if glance else None
            is_quoted, self._notes = delimited.is_spreadsheet_tsv(self._lines, path, rows)
            self._delimiter = "\t" if is_quoted else None
        if self._is_csv or reading.columns or not reading.verbatim:
            self._find_columns(may_have_header=self._is_csv or not reading.verbatim)

    def _find_columns(self, may_have_header: bool) -> None:
        head = {line: list(map(tidy, cells)) for line, cells in delimited.head_of(self._cells())}
        lines = [line for line, cells in head.items() if sum(map(bool, cells)) >= 2]  # titles and blank rows aside
        body = [head[line] for line in lines]
        if not body:
            return
        if may_have_header and len(body) > 2 and not all(body[0]) and is_header(body[1], body[2:], self._reading):
            del body[0], lines[0]  # headings over groups of columns
        if may_have_header and is_header(body[0], body[1:], self._reading):
            self._header, self._first_line = body.pop(0), lines[0] + 1
        self._width = len(self._header or []) or min(multimode(map(len, body)))
        self.columns = choose(columns_of(self._header, body), self._reading, self._path)
        if self._header or self._width > 2:
            self._notes += _choice_notes(self.columns, self._reading)
        if not self._header and _may_be_header(body):
            self._notes.append(
                f"The first row, {body[0][0]!r} and {body[0][1]!r}, is read as a pair. "
                "If it is a header, give its names as data.columns."
            )

    def _cells(self) -> Iterator[delimited.Row]:
        if self._delimiter:
            return delimited.quoted_rows(self._lines(), self._path, self._delimiter)
        return delimited.raw_rows(self._lines())

    def rows(self) -> Iterator[Row]:
        source, target = (column.number - 1 for column in self.columns)
        width, header = max(self._width, source + 1, target + 1), self._header
        self._wide_rows = 0
        for line, cells in self._cells():
            if line < self._first_line:
                continue
            if len(cells) != width:
                self._check_uneven(line, cells, width)
                if len(cells) < 2:
                    yield ("".join(cells),)
                    continue
                cells += [""] * (width - len(cells))
            # Joining files repeats the header.
            if not (header and header[source] in cells[source] and header == list(map(tidy, cells))):
                yield cells[source], cells[target]

    def _check_uneven(self, line: int, cells: list[str], width: int) -> None:
        last_chosen = max(column.number for column in self.columns)
        is_wide = any(map(tidy, cells[width:]))
        is_short = len(cells) < (width if self._is_csv else last_chosen) and any(map(tidy, cells))
        if (is_wide or is_short) and not (self._is_loose and last_chosen == 2):
            advice = "A tab or a line break inside a sentence would give a wrong pair, so mend or remove the line."
            if self._is_csv:
                advice = f"Cells are separated by {self._delimiter!r}, and one that holds it must be in quotes."
            elif last_chosen == 2:
                advice += " data.tsv, valid_tsv and test_tsv drop lines that have no tab, and ignore further cells."
            raise UserError(f"{self._path}, line {line}, has {len(cells)} cell(s) and not {width}. {advice}")
        if is_wide:
            self._wide_rows, self._first_wide_line = self._wide_rows + 1, self._first_wide_line or line

    def notes(self) -> list[str]:
        wide = (
            f"Columns after the first {self._width} were ignored on {self._wide_rows:,} TSV lines, from line "
            f"{self._first_wide_line:,} on. A tab inside a sentence also starts a column."
        )
        return [*self._notes, wide] if self._wide_rows else self._notes


class _Keyed:
    def __init__(self, path: Path, kind: str, reading: Reading) -> None:
        self._path, self._kind, self._reading = path, kind, reading
        if kind == "TMX" and not any(reading.languages):
            reading = replace(reading, languages=(language_named(tmx_source_language(path) or ""), None))
        head, characters, is_nested = [], 0, False
        for _, record in islice(self._records(None), delimited.HEAD_ROWS):
            head.append(values_of(record))
            is_nested |= head[-1] is not record
            if (characters := characters + len(str(record))) > delimited.HEAD_CHARACTERS:
                break
        names = list(dict.fromkeys(name for values in head for name in values))[:MAX_COLUMNS]
        columns = columns_of(names, [[values.get(name) for name in names] for values in head])
        # Hugging Face sorts the languages by the alphabet, whichever is the source.
        self.columns = choose(columns, reading, path, ordered=not is_nested)

    def _records(self, names: list[str] | None) -> Iterator[Record]:
        if self._kind == "Parquet":
            return parquet_records(self._path, names)
        return (
            tmx_units(self._path) if self._kind == "TMX" else json_records(self._reading.lines(self._path), self._path)
        )

    def rows(self) -> Iterator[Row]:
        source, target = (str(column.name) for column in self.columns)
        for number, record in self._records([source, target]):
            values = values_of(record)
            yield self._text(values, source, number), self._text(values, target, number)

    def _text(self, values: dict, name: str, number: int) -> str:
        value = values.get(name)
        if isinstance(value, str):
            try:
                if len(value) <= MAX_LINE_CHARACTERS and (value.isascii() or value.encode()):
                    return value
                problem = f"is longer than the limit of {MAX_LINE_CHARACTERS:,} characters"
            except UnicodeEncodeError:
                problem = "holds half of a surrogate pair, which is no character"
        elif value is not None:
            problem = f"is {str(value)[:40]}, which is not text"
        elif name in values or self._kind != "JSON Lines":
            return ""
        else:
            problem = "is missing. Make it null to leave the pair out"
        raise UserError(f"{self._path}, {'row' if self._kind == 'Parquet' else 'line'} {number}: {name!r} {problem}.")

    def notes(self) -> list[str]:
        return _choice_notes(self.columns, self._reading)


def _choice_notes(columns: tuple[Column, Column], reading: Reading) -> list[str]:
    note = f"The source is {columns[0]} and the target is {columns[1]}; data.columns chooses others."
    return [] if reading.columns else [note]


def _may_be_header(rows: list[list[str]]) -> bool:
    """Single words above sentences, such as a chapter's title or names that mean nothing to us."""
    is_words = [all(cell.isidentifier() for cell in cells if cell) for cells in rows]
    return is_words[0] and len(rows) > 2 and not any(is_words[1:])
