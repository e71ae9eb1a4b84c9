"""Whether a table has a header, and which of its columns are the source and the target."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from nmt.data.formats import Reading
from nmt.data.languages import base_language, language_named, language_tag
from nmt.data.text import composed, tidy
from nmt.errors import UserError

SIDE_WORDS = (
    {"source", "src", "input", "original"},
    {"target", "tgt", "trg", "output", "translation", "translated", "reference", "ref"},
)
HEADER_WORDS = {"text", "sentence", "sent", "segment", "word", "phrase", "language", "lang", "id", "score", "url"}
HEADER_WORDS.update(*SIDE_WORDS, {"column", "col", "field", "label"})
NOT_TEXT = re.compile(
    r"""[-+\d.,:/%\s]+ | [-+]?[\d.,]+e[-+]?\d+   # a number or a date
    | (?=\S*\d)[a-z\d_.:/\#|-]+ | [a-f\d]{16,}   # an id or a hash
    | ([a-z]+://|www\.).+                        # a URL
    | ([a-z\d-]+\.)+[a-z]{2,}(/\S*)?             # the same without its scheme, or a site
    | CC-BY\ .*Attribution:.*                    # Tatoeba's credits""",
    re.VERBOSE | re.IGNORECASE,
)
LANGUAGE_PAIR = re.compile(r"(?<![a-z])(?=([a-z]{2,3})[-_]([a-z]{2,3})(?![a-z]))", re.IGNORECASE)  # may overlap
MAX_COLUMNS = 1000  # later ones are not looked at
SHOWN_COLUMNS, SHOWN_CHARACTERS = 20, 40


class _Unclear(Exception):
    """Why no two columns could be chosen."""


@dataclass
class Column:
    number: int  # from 1
    name: str | None
    cells: list[Any]  # of the first rows

    @cached_property
    def filled(self) -> list[Any]:
        return [cell for cell in self.cells if (tidy(cell) if isinstance(cell, str) else cell is not None)]

    @cached_property
    def is_text(self) -> bool:
        return 2 * sum(map(_is_text, self.filled)) >= len(self.filled)

    @property
    def is_label(self) -> bool:
        """A few values over and over, such as a language code or a domain. Single words need less evidence."""
        values, rows = set(map(str, self.filled)), len(self.filled)
        are_words = all(re.fullmatch(r"[\w.-]+", value, re.ASCII) for value in values)
        return len(values) <= (max(rows // 4, 1) if are_words else rows // 20)

    @cached_property
    def language(self) -> str | None:
        words = [word for word in _words(self.name or "") if word not in HEADER_WORDS]
        # Whole, src_de would be Sardinian as spoken in Germany.
        names = [self.name, *words] if self.name and self.side is None else words
        return next(filter(None, map(language_named, names)), None)

    @property
    def side(self) -> int | None:
        words = set(_words(self.name or ""))
        sides = [side for side, names in enumerate(SIDE_WORDS) if words & names]
        return sides[0] if len(sides) == 1 else None

    def __str__(self) -> str:
        return repr(self.name[:SHOWN_CHARACTERS]) if self.name else f"column {self.number}"


def columns_of(names: list[str] | None, rows: list[list[Any]]) -> list[Column]:
    width = min(len(names) if names else max(map(len, rows), default=0), MAX_COLUMNS)
    return [Column(i + 1, names[i] if names else None, [row[i] for row in rows if i < len(row)]) for i in range(width)]


def is_header(cells: list[str], rows_below: list[list[str]], reading: Reading) -> bool:
    wanted = {_spelling(str(name)) for name in reading.columns or [] if not _is_number(name)}
    if wanted and wanted <= set(map(_spelling, cells)):
        return True
    if (filled := list(filter(None, cells))) == list(map(str, range(len(filled)))):  # how pandas names columns
        return True
    columns = columns_of(cells, rows_below)
    is_word_above_numbers = any(column.name and _is_text(column.name) and not column.is_text for column in columns)
    known = {column.language or column.name for column in columns if column.is_text and _is_known_name(column.name)}
    return (is_word_above_numbers or len(known) >= 2) and all(map(_is_short_name, cells))


def choose(columns: list[Column], reading: Reading, path: Path, ordered: bool = True) -> tuple[Column, Column]:
    """`ordered` is whether the columns' order may say which is the source."""
    if not any(column.cells for column in columns):
        raise UserError(f"No usable pair in {path}: no row has text on both sides.")
    try:
        if reading.columns:
            return _as_asked(columns, list(map(str, reading.columns)))
        source, target = _as_evident(_candidates(columns), reading.languages, ordered)
        if not (source.name or target.name) and (pair := _reversed_in_name(path, reading.languages)):
            raise UserError(
                f"{path} has no header, and the {pair} in its name is the reverse of your languages. Give "
                f"data.columns=[{target.number},{source.number}] if the name is right, or else "
                f"[{source.number},{target.number}]. Column {source.number} begins "
                f"{str(source.filled[0])[:SHOWN_CHARACTERS]!r}."
            )
        return source, target
    except _Unclear as problem:
        first_row = ", ".join(
            f"{column.number}{f' ({column})' if column.name else ''}: {str(column.cells[0])[:SHOWN_CHARACTERS]!r}"
            for column in columns[:SHOWN_COLUMNS]
            if column.cells
        )
        raise UserError(f"{path}: {problem}. The first row is {first_row}. {_remedy(columns)}") from None


def _as_asked(columns: list[Column], names: list[str]) -> tuple[Column, Column]:
    chosen = []
    for name in names:
        if len(found := _matching(columns, name)) != 1:
            raise _Unclear(f"data.columns asks for {name}, which {len(found) or 'no'} columns match")
        if not found[0].is_text:
            raise _Unclear(f"data.columns asks for {found[0]}, which holds numbers, ids or URLs and not text")
        chosen += found
    if chosen[0] is chosen[1]:
        raise _Unclear(f"data.columns asks for {chosen[0]} twice")
    return chosen[0], chosen[1]


def _as_evident(candidates: list[Column], languages: Sequence[str | None], ordered: bool) -> tuple[Column, Column]:
    """By language, by names such as source and target, or by order. One side's column may leave only one other."""
    if len(candidates) < 2:
        raise _Unclear("fewer than two columns hold text, and not numbers, ids or URLs")
    sides = []
    for side, language in enumerate(languages):
        found = _matching(candidates, language) if language else []
        if language and not found and all(column.language for column in candidates):
            raise _Unclear(f"no column is in the {('source', 'target')[side]} language, {language}")
        sides.append(found or [column for column in candidates if column.side == side])
    if ordered and not any(sides) and len(candidates) == 2:
        return candidates[0], candidates[1]
    source = sides[0] or [column for column in candidates if column not in sides[1]]
    target = sides[1] or [column for column in candidates if column not in sides[0]]
    if len(source) == len(target) == 1 and source != target:
        return source[0], target[0]
    raise _Unclear("it is not clear which columns are the source and the target")


def _reversed_in_name(path: Path, languages: Sequence[str | None]) -> str | None:
    """WikiMatrix and others order the columns as in the file's name, de-en, whichever way one translates."""
    wanted = [language and base_language(language) for language in languages]
    pairs = [pair for pair in LANGUAGE_PAIR.findall(path.name) if all(map(language_named, pair))]

    def is_wanted(codes: Sequence[str]) -> bool:
        return all(language in (None, base_language(code)) for language, code in zip(wanted, codes, strict=True))

    if any(map(is_wanted, pairs)):
        return None
    return next(("-".join(pair) for pair in pairs if is_wanted(pair[::-1])), None)


def _remedy(columns: list[Column]) -> str:
    if len(usable := _candidates(columns)) < 2:
        return "If these are what you train on, save each side as a text file."
    names = [column.name if re.fullmatch(r"[\w-]+", column.name or "") else column.number for column in usable]
    return f"Give the source's and the target's, such as data.columns=[{names[0]},{names[1]}]."


def _candidates(columns: list[Column]) -> list[Column]:
    """The columns of text, narrowed down while at least two remain."""
    found = [column for column in columns if column.is_text and column.filled]
    most_filled = max((len(column.filled) for column in found), default=0)
    for is_likely in (
        lambda column: column.name or 2 * len(column.filled) > most_filled,  # else a stray tab made it
        lambda column: not column.is_label,
        lambda column: column.language,
    ):
        if len(likely := list(filter(is_likely, found))) >= 2:
            found = likely
    return found


def _matching(columns: list[Column], wanted: str) -> list[Column]:
    """By number or name, else by language: first with its region or script, then without."""
    if _is_number(wanted):
        return [column for column in columns if column.number == int(wanted)]
    tag = language_tag(wanted) or language_named(wanted) or "?"
    named = [column for column in columns if column.name and _spelling(column.name) == _spelling(wanted)]
    texts = [column for column in columns if column.is_text and column.language]
    return (
        named
        or [column for column in texts if column.language == tag]
        or [column for column in texts if str(column.language).split("-")[0] == tag.split("-")[0]]
    )


def _is_text(cell: Any) -> bool:
    return isinstance(cell, str) and not NOT_TEXT.fullmatch(cell.strip())


def _is_number(wanted: object) -> bool:
    return str(wanted).isdecimal()


def _spelling(name: str) -> str:
    return composed(tidy(name)).casefold().replace("_", "-")


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", composed(name))
    return [word.casefold() for word in re.findall(r"[^\W\d_]+", spaced)]


def _is_short_name(cell: str) -> bool:
    return len(cell.split()) <= 4 and not cell.endswith((".", "!", "?"))


def _is_known_name(name: str | None) -> bool:
    """Made only of the words that headers use, as in `source_text` or `English sentences`."""
    words = _words(name or "")
    others = [word for word in words if word.removesuffix("s") not in HEADER_WORDS]
    if len(others) > 1:
        return bool(language_named(str(name)) or ("(" in str(name) and language_named(others[0])))
    return bool(words) and all(map(language_named, others))
