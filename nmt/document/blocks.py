"""What a report says, apart from any format. All strings are plain text: each renderer escapes them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Column:
    title: str
    format: str = ""  # a format spec for the numbers in it, such as ",.0f" or ".1%"


@dataclass
class Table:
    """A value is text, a number, a [low, high] interval, or None. Columns that hold only None are not shown."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    in_terminal: bool = True


@dataclass
class Chart:
    name: str  # for its file; renderers make it unique
    figure: "Figure"  # from nmt.document.charts.new_figure
    caption: str = ""

    @cached_property
    def png(self) -> bytes:
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=140)
        return image.getvalue()


Block = str | Table | Chart  # a string is a paragraph


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    in_terminal: bool = True
