"""A document as terminal text, Markdown, HTML and CSV. Users' text stays text in each."""

import base64
import csv
import io
import re
import shutil
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import jinja2
from tabulate import tabulate

from nmt.document.blocks import Chart, Section, Table

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 2rem auto; padding: 0 1rem;
       max-width: 82rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1 }
p { max-width: 56rem; overflow-wrap: anywhere }
figure { margin: 1.5rem 0; overflow-x: auto }
figcaption { color: #566070; font-size: 90%; margin-top: .4rem; max-width: 56rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: left; vertical-align: top }
th { border-bottom: 2px solid #1c2430; vertical-align: bottom }
tbody tr:nth-child(even) { background: #f3f5f8 }
.right { text-align: right } td.right { white-space: nowrap }
img { max-width: 100% }
</style></head><body><h1>{{ title }}</h1>
{% for section in sections %}<h2>{{ section.title }}</h2>
{% for block in section.blocks %}{% if block is string %}<p>{{ block }}</p>
{% else %}<figure>{% if block.figure is defined %}
<img alt="{{ block.caption or block.name }}" width="{{ (block.figure.get_figwidth() * 100) | int }}"
 src="data:image/png;base64,{{ embed(block) }}">
{% else %}{% set titles, rows, sides = lay_out(block) %}<table>
<thead><tr>{% for text in titles %}<th class="{{ sides[loop.index0] }}">{{ text }}</th>{% endfor %}</tr></thead><tbody>
{% for row in rows %}<tr>{% for text in row %}<td class="{{ sides[loop.index0] }}">{{ text }}</td>{% endfor %}</tr>
{% endfor %}</tbody></table>{% endif %}
{% if block.caption %}<figcaption>{{ block.caption }}</figcaption>{% endif %}</figure>
{% endif %}{% endfor %}{% endfor %}</body></html>
"""


def to_terminal(sections: Sequence[Section]) -> str:
    width = max(shutil.get_terminal_size((120, 24)).columns, 60)
    parts = []
    for section in sections:
        blocks = [
            textwrap.fill(_printable(block), width, break_long_words=False, break_on_hyphens=False)
            if isinstance(block, str)
            else _tabulated(block, "simple", _printable)
            for block in section.blocks
            if isinstance(block, str) or (isinstance(block, Table) and block.in_terminal and block.rows)
        ]
        if blocks and section.in_terminal:
            parts += [f"== {_printable(section.title)}", *blocks]
    return "\n\n".join(parts)


def to_markdown(sections: Sequence[Section], link: Callable[[Chart], str] | None) -> str:
    """`link` gives the address of a chart's picture. Without it, charts are left out."""
    parts = []
    for section in sections:
        parts.append(f"## {escape_markdown(section.title)}")
        for block in section.blocks:
            if isinstance(block, str):
                parts.append(escape_markdown(block))
            elif isinstance(block, Table):
                parts += [_tabulated(block, "pipe", escape_markdown), escape_markdown(block.caption)]
            elif link:
                parts += [f"![{escape_markdown(block.name)}]({link(block)})", escape_markdown(block.caption)]
    return "\n\n".join(filter(None, parts)) + "\n"


def to_html(title: str, sections: Sequence[Section]) -> str:
    return jinja2.Template(_PAGE, autoescape=True).render(
        title=title, sections=sections, lay_out=_lay_out, embed=lambda chart: base64.b64encode(chart.png).decode()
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


def _show(value: Any, spec: str) -> str:
    if isinstance(value, list | tuple):
        return " to ".join(_show(end, spec) for end in value)
    if value is None:
        return ""
    if isinstance(value, str | bool):
        return str(value)
    if isinstance(value, float) and spec.endswith("g") and 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"  # rather than 2.45e+04
    return format(value, spec)


def _lay_out(table: Table) -> tuple[list[str], list[list[str]], list[str]]:
    """Titles, rows of text, and each column's side."""
    used = [index for index in range(len(table.columns)) if any(row[index] is not None for row in table.rows)]
    numeric = [table.columns[i].format or any(isinstance(row[i], int | float) for row in table.rows) for i in used]
    return (
        [table.columns[index].title for index in used],
        [[_show(row[index], table.columns[index].format) for index in used] for row in table.rows],
        ["right" if is_numeric else "left" for is_numeric in numeric],
    )


def _tabulated(table: Table, style: str, escape: Callable[[str], str]) -> str:
    titles, rows, sides = _lay_out(table)
    if not titles:
        return ""
    cells = [[escape(text) for text in row] for row in rows]
    titles = [escape(title) for title in titles]
    if style == "simple":  # a terminal is narrow, so a title folds to its column's width
        widths = [max(6, *map(len, column)) for column in zip(*cells, strict=True)]
        titles = [textwrap.fill(t, w, break_long_words=False) for t, w in zip(titles, widths, strict=True)]
    return tabulate(cells, titles, style, disable_numparse=True, colalign=sides)
