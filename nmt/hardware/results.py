"""What the hardware reports share: looking up a case, and heat maps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm

from nmt.measure.record import Record


class Results:
    """A record's cases by problem and method. A figure that was not measured is None."""

    def __init__(self, record: Record) -> None:
        self.rows = {(row["problem"], row["method"]): row for row in record.measurements}

    def get(self, problem: str, method: str, key: str = "seconds", scale: float = 1) -> Any:
        value = self.rows.get((problem, method), {}).get(key)
        if isinstance(value, list):
            return [scale * end for end in value]
        return scale * value if isinstance(value, float) else value

    def shown(self, problem: str, method: str, scale: float = 1) -> float | str | None:
        """The time or, for a case without one, its status."""
        return self.get(problem, method, scale=scale) or self.get(problem, method, "status")

    def speed_up(self, problem: str, method: str, over: str) -> float | None:
        return ratio(self.get(problem, over), self.get(problem, method))

    def measured(self, method: str) -> list[dict[str, Any]]:
        return [row for row in self.rows.values() if row["method"] == method and row["status"] == "ok"]


def ratio(a: float | None, b: float | None) -> float | None:
    return a / b if a and b else None


def heat_map(
    panel: Any,
    title: str,
    values: Sequence[Sequence[float | None]],
    ticks: Sequence[object],
    axes: tuple[str, str],
) -> None:
    """A square grid with its first row at the bottom. Cases without a figure are grey."""
    grid = np.ma.masked_invalid(np.array(values, dtype=float))
    panel.set(title=title, xlabel=axes[0], ylabel=axes[1], facecolor="#e8e8e8")
    if grid.count():
        norm = LogNorm(grid.min() / 1.05, grid.max() * 1.05)
        panel.imshow(grid, origin="lower", aspect="auto", cmap="viridis", norm=norm)
        for (y, x), value in np.ma.ndenumerate(grid):
            text = f"{value:,.0f}" if value >= 10 else f"{value:.2g}"
            panel.text(x, y, text, ha="center", va="center", size=8, color="black" if norm(value) > 0.6 else "white")
    panel.set_xticks(range(len(ticks)), map(str, ticks), size=8)
    panel.set_yticks(range(len(ticks)), map(str, ticks), size=8)
