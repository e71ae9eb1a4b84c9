"""Pooling repeated measurements, and the ratio of two, with 95% intervals."""

import math
import statistics
from collections.abc import Sequence

from nmt.measure.statistics import Estimate, t_quantile


def pool(runs: Sequence[Estimate]) -> Estimate | None:
    """The mean. Its interval is the wider of two: from the spread between the runs, and from that within them."""
    if len(runs) < 2:
        return runs[0] if runs else None
    values = [run.value for run in runs]
    mean = statistics.fmean(values)
    between = t_quantile(len(runs) - 1) * statistics.stdev(values) / math.sqrt(len(runs))
    within = math.hypot(*(run.interval[1] - run.value for run in runs if run.interval)) / len(runs)
    margin = max(between, within)
    return Estimate(mean, [max(mean - margin, 0.0), mean + margin])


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
