"""What a report says, apart from any format. All strings are plain text: each renderer escapes them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Lead(str):
    """A paragraph that stands out."""


class Heading(str):
    """One inside a section."""


class Code(str):
    """Shown as it is, in a fixed-width font."""


@dataclass(frozen=True)
class Column:
    title: str
    format: str = ""  # a format spec for the numbers in it, such as ",.0f" or ".1%"
    muted: bool = False  # not our own figures


@dataclass
class Table:
    """A value is text, a number, a [low, high] interval, an Estimate, or None. Empty columns are not shown."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[Any]]
    caption: str = ""
    marks: Sequence[Literal["best", "failed", "doubtful"] | None] = ()  # one for each row, if any
    is_prose: bool = False  # too wide for a terminal, which shows each row as a paragraph


@dataclass
class Chart:
    SOFTWARE: ClassVar[str] = "nmt-throughput"  # in the picture's metadata

    name: str  # for its file; renderers make it unique
    figure: "Figure"  # from nmt.document.charts.new_figure
    caption: str = ""

    @cached_property
    def png(self) -> bytes:
        image = io.BytesIO()
        self.figure.savefig(image, format="png", dpi=140, metadata={"Software": self.SOFTWARE})
        return image.getvalue()


Block = str | Table | Chart  # a string is a paragraph


@dataclass
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    in_terminal: bool = True
    level: int = 1  # 2 for a part of the section before
