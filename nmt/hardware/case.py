"""One case of a benchmark, and how it is timed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from nmt.measure.statistics import rate
from nmt.measure.timer import mark, synchronize

CPU = torch.device("cpu")
WINDOW_S = 0.004  # short calls are timed in batches of at least this long
ENOUGH_S = 0.04
ENOUGH_WINDOWS = 3


@dataclass
class Timing:
    seconds: float  # a call, on average
    relative_error: float  # of the result, against an fp64 value computed another way
    seconds_ci95: list[float] | None = None
    best_seconds: float | None = None  # in the fastest window; None if the call was not repeated
    calls: int = 1
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass
class Case:
    """Holds no tensors: `measure` allocates what it needs, once the case is known to fit its budgets."""

    problem: str
    method: str
    device: torch.device
    precision: str
    measure: Callable[[float], Timing]  # from the time budget
    labels: dict[str, Any] = field(default_factory=dict)
    host_bytes: int = 0
    flops: int | None = None
    series: str | None = None  # cases whose rate predicts this one's time; unset: those of its method
    top_flops_per_s: float | None = None  # what the method cannot exceed; unset: the device's matmul peak
    runs_elsewhere: bool = False  # in another process, which must not be taken for a competitor

    @property
    def name(self) -> str:
        return f"{self.problem}/{self.method}"


def time_calls(
    work: Callable[[], Any], error: Callable[[Any], float], device: torch.device, budget: float, batch: int = 1
) -> Timing:
    """Check the result of a warm-up call, then time back-to-back calls. Each does `batch` of the timed operation."""
    relative_error = error(work())
    synchronize(device)
    calls = 1
    counts: list[int] = []
    windows: list[float] = []
    while len(windows) < ENOUGH_WINDOWS or sum(windows) < ENOUGH_S:
        start = mark(device)
        for _ in range(calls):
            work()
        seconds = mark(device).seconds_since(start)
        if seconds < WINDOW_S / 2:  # too short to trust, and so more warm-up
            calls = math.ceil(calls * WINDOW_S / max(seconds, WINDOW_S / 100))
            continue
        counts.append(calls * batch)
        windows.append(seconds)
        if sum(windows) + 2 * seconds > budget:  # one for the warm-up, one for the next
            break
    speed = rate(counts, windows)
    low, high = speed.interval or (0, 0)
    return Timing(
        seconds=1 / speed.value,
        relative_error=relative_error,
        seconds_ci95=[1 / high, 1 / low] if low else None,
        best_seconds=min(seconds / count for seconds, count in zip(windows, counts, strict=True)),
        calls=sum(counts),
    )
