"""Rates and their 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_GROUPS = 10
NOISY_MARGIN = 0.05
_T_975 = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: list[float] | None  # [low, high]; None when there are too few samples

    @property
    def margin(self) -> float | None:
        return self.interval[1] - self.value if self.interval else None


def t_quantile(degrees: int) -> float:
    """Student's two-sided 95% point; beyond the table, a series that is good to 0.1%."""
    return _T_975[degrees - 1] if degrees <= len(_T_975) else 1.96 + 2.372 / degrees + 2.823 / degrees**2


def rate(amounts: Sequence[float], seconds: Sequence[float]) -> Estimate:
    """Total amount over total time, from consecutive windows.

    Neighbouring windows are merged into a few groups first. Clocks and temperature drift slowly, so
    short windows are not independent, and treating them as such would make the interval too narrow.
    """
    value = sum(amounts) / sum(seconds)
    groups = min(len(amounts), MOST_GROUPS)
    if groups < 3:
        return Estimate(value, None)
    residuals = [part.sum() for part in np.array_split(np.array(amounts) - value * np.array(seconds), groups)]
    margin = t_quantile(groups - 1) * float(np.std(residuals, ddof=1)) * math.sqrt(groups) / sum(seconds)
    return Estimate(value, [max(value - margin, 0.0), value + margin])
