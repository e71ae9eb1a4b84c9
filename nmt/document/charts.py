"""Figures in the reports' one style."""

import textwrap
from typing import Any

from matplotlib.figure import Figure

# The Okabe-Ito palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def new_figure(columns: int = 1, rows: int = 1, width: float = 5.2, height: float = 3.6) -> tuple[Figure, list[Any]]:
    """A figure that needs no display, and its panels row by row. Sizes are inches a panel."""
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for panel in panels:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_axisbelow(True)
    return figure, panels


def literal(text: str, width: int = 80) -> str:
    """Users' text for a chart, in lines of that width. Matplotlib would read dollars as mathematics."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.fill(printable, width, break_on_hyphens=False).replace("$", r"\$")
