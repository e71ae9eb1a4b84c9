"""A document as terminal text, Markdown, HTML and CSV. Users' text stays text in each."""

import base64
import csv
import io
import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from tabulate import tabulate

from nmt.document.blocks import Chart, Code, Heading, Lead, Section, Table
from nmt.measure.statistics import Estimate

EVEN_ENOUGH = 1.2
_TAGS: dict[type, tuple[str, str]] = {
    Lead: ("<p><strong>", "</strong></p>"),
    Heading: ("<h3>", "</h3>"),
    Code: ("<p><code>", "</code></p>"),
}
_MARKDOWN = {Lead: "**{}**", Heading: "### {}"}


class _Heading(NamedTuple):
    title: str
    side: str
    style: str  # its HTML classes


def to_terminal(sections: Sequence[Section]) -> str:
    width = max(shutil.get_terminal_size((120, 24)).columns, 60)

    def paragraph(text: str) -> str:
        return textwrap.fill(_printable(text), width, break_long_words=False, break_on_hyphens=False)

    parts = []
    for section in sections:
        blocks = []
        for block in section.blocks:
            if isinstance(block, str):
                blocks.append(paragraph(f"-- {block}" if isinstance(block, Heading) else block))
            elif isinstance(block, Table) and block.is_prose:
                blocks += [paragraph(f"{name}: {'. '.join(rest)}") for name, *rest in _lay_out(block)[1]]
            elif isinstance(block, Table) and block.rows:
                blocks.append(as_text(block))
        if blocks and section.in_terminal:
            parts += [f"{'==' if section.level == 1 else '--'} {_printable(section.title)}", *blocks]
    return "\n\n".join(parts)


def as_text(table: Table) -> str:
    return _tabulated(table, "simple", _printable)


def to_markdown(sections: Sequence[Section], link: Callable[[Chart], str] | None) -> str:
    """`link` gives the address of a chart's picture. Without it, charts are left out."""
    parts = []
    for section in sections:
        parts.append(section.title and f"#{'#' * section.level} {escape_markdown(section.title)}")
        for block in section.blocks:
            if isinstance(block, Code):
                parts.append("\n".join(f"    {_printable(line)}" for line in block.split("\n")))
            elif isinstance(block, str):
                parts.append(_MARKDOWN.get(type(block), "{}").format(escape_markdown(block)))
            elif isinstance(block, Table):
                parts += [_tabulated(block, "pipe", escape_markdown), escape_markdown(block.caption)]
            elif link:
                parts += [f"![{escape_markdown(block.name)}]({link(block)})", escape_markdown(block.caption)]
    return "\n\n".join(filter(None, parts)) + "\n"


def to_html(title: str, sections: Sequence[Section]) -> str:
    page = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return jinja2.Template(page, autoescape=True).render(
        title=title,
        sections=sections,
        lay_out=_lay_out,
        tags=lambda text: _TAGS.get(type(text), ("<p>", "</p>")),
        embed=lambda chart: base64.b64encode(chart.png).decode(),
    )


def to_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Numbers in full. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    for row in rows:
        risky = {key for key, value in row.items() if isinstance(value, str) and re.match(r"\s*[=+@-]", value)}
        writer.writerow(row | {key: f"'{row[key]}" for key in risky})
    return text.getvalue()


def escape_markdown(text: str) -> str:
    """Entities, which every dialect reads alike. An underscore inside a word needs none."""
    special = r"[&<>\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-](?![\d.])|(?:(?<=^\d)|(?<=^\d\d))[.)](?= )"
    return re.sub(special, lambda found: f"&#{ord(found[0])};", _printable(text).strip())


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def show(value: Any, spec: str) -> str:
    """Any value that a table may hold."""
    if isinstance(value, Estimate):
        return show(value.value, spec) + _uncertainty(value, spec)
    if isinstance(value, list | tuple):
        return " to ".join(show(end, spec) for end in value)
    if value is None:
        return ""
    if isinstance(value, str | bool):
        return str(value)
    if isinstance(value, float) and spec.endswith("g") and 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"  # rather than 2.45e+04
    return format(value, spec)


def _uncertainty(estimate: Estimate, spec: str) -> str:
    """A margin where the interval is about even on both sides, and otherwise its ends."""
    if not estimate.interval:
        return ""
    below, above = estimate.value - estimate.interval[0], estimate.interval[1] - estimate.value
    if max(below, above) > EVEN_ENOUGH * min(below, above):
        return f" ({show(estimate.interval, spec)})"
    return f" ±{show(max(below, above), '.1g' if spec.endswith('g') else spec)}"


def _lay_out(table: Table) -> tuple[list[_Heading], list[list[str]]]:
    """The columns that hold anything, and their rows as text. A star marks the best rows."""
    headings, columns = [], []
    if "best" in table.marks:
        headings.append(_Heading("", "left", "left"))
        columns.append(["★" * (mark == "best") for mark in table.marks])
    for column, values in zip(table.columns, zip(*table.rows, strict=True), strict=False):
        if any(value is not None for value in values):
            side = "right" if column.format or any(isinstance(value, int | float) for value in values) else "left"
            headings.append(_Heading(column.title, side, side + " muted" * column.muted))
            columns.append([show(value, column.format) for value in values])
    return headings, [list(row) for row in zip(*columns, strict=True)]


def _tabulated(table: Table, style: str, escape: Callable[[str], str]) -> str:
    headings, rows = _lay_out(table)
    if not headings:
        return ""
    cells = [[escape(text) for text in row] for row in rows]
    titles = [escape(heading.title) for heading in headings]
    if style == "simple":  # a terminal is narrow, so a title folds to its column's width
        widths = [max(6, *map(len, column)) for column in zip(*cells, strict=True)]
        titles = [textwrap.fill(t, w, break_long_words=False) for t, w in zip(titles, widths, strict=True)]
    return tabulate(cells, titles, style, disable_numparse=True, colalign=[heading.side for heading in headings])
