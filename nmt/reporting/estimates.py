"""Arithmetic on measurements and their 95% intervals."""

import math
from collections.abc import Sequence

import numpy as np

from nmt.measure.statistics import Estimate, t_quantile


def pool(runs: Sequence[Estimate], weights: Sequence[float] | None = None) -> Estimate | None:
    """The mean. Its interval is the wider of two: from the spread between the runs, and from that within them."""
    if len(runs) < 2:
        return runs[0] if runs else None
    shares = np.array(weights or [1.0] * len(runs))
    shares, values = shares / shares.sum(), np.array([run.value for run in runs])
    mean = float(shares @ values)
    count = 1 / float(shares @ shares)  # Kish's effective number: runs that hardly count are no repeats
    margins = []
    if round(count) > 1:
        margins.append(t_quantile(round(count) - 1) * math.sqrt(shares @ (values - mean) ** 2 / (count - 1)))
    if runs[shares.argmax()].interval:
        margins.append(math.hypot(*(shares * [run.margin or 0 for run in runs])))
    return Estimate(mean, [max(mean - max(margins), 0.0), mean + max(margins)] if margins else None)


def over(amount: float, rate: Estimate) -> Estimate:
    """The amount divided by the rate."""
    low, high = rate.interval or (0, 0)
    return Estimate(amount / rate.value, [amount / high, amount / low] if low else None)


def differ(first: Estimate, second: Estimate) -> bool:
    """Whether the intervals tell the two apart."""
    if first.margin is None or second.margin is None:
        return False
    return abs(first.value - second.value) > math.hypot(first.margin, second.margin)


def ratio(top: Estimate, bottom: Estimate) -> Estimate:
    """Independent errors add in quadrature on the log scale, each side of the interval apart."""
    value = top.value / bottom.value
    if top.interval is None or bottom.interval is None:
        return Estimate(value, None)
    down = math.hypot(_distance(top.value, top.interval[0]), _distance(bottom.value, bottom.interval[1]))
    up = math.hypot(_distance(top.value, top.interval[1]), _distance(bottom.value, bottom.interval[0]))
    return Estimate(value, [value * math.exp(-down), value * math.exp(up)])


def _distance(value: float, end: float) -> float:
    return abs(math.log(end / value)) if end > 0 else math.inf
