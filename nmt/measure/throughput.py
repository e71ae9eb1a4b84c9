"""From the time of each update to the samples behind a rate."""

from array import array
from dataclasses import dataclass

import numpy as np

from nmt.measure.statistics import MOST_GROUPS

FEWEST_POOLS = 3
MOST_WINDOWS = 2048
STEADY_PARTS = 4  # the fewest parts of a run whose rates are compared
STEADY_SENTENCES = 500  # a part with fewer owes too much of its rate to their lengths
STEADY_SECONDS = 0.2


@dataclass
class Work:
    """One update, or the sum of several. An update that was skipped takes time but trains nothing."""

    sentences: float = 0
    seconds: float = 0
    updates: float = 0
    source_tokens: float = 0
    target_tokens: float = 0
    padded_tokens: float = 0  # both sides, each padded to the batch's longest sentence
    own_sentences: float = 0  # this rank's
    waiting_seconds: float = 0
    exchange_seconds: float = 0
    estimated_seconds: float = 0  # the part of `seconds` that a suspension kept from being measured

    def __add__(self, other: "Work") -> "Work":
        return Work(*(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))


class Throughput:
    def __init__(self) -> None:
        self.total, self._open = Work(), Work()
        self.step_seconds = array("f")
        self._windows: list[Work] = []  # of whole pools
        self._pools, self._pools_a_window = 0, 1
        self._first_updates: list[Work] = []

    def add(self, update: Work, ends_pool: bool) -> None:
        self.total += update
        self._open += update
        self.step_seconds.append(update.seconds)
        if self.is_short:
            self._first_updates.append(update)
        self._pools += ends_pool
        if ends_pool and self._pools % self._pools_a_window == 0:
            self._windows.append(self._open)
            self._open = Work()
            if len(self._windows) == MOST_WINDOWS:
                self._windows, self._pools_a_window = _couples(self._windows), 2 * self._pools_a_window

    @property
    def is_short(self) -> bool:
        return self._pools < FEWEST_POOLS

    def windows(self) -> list[Work]:
        """Whole pools, which all hold the same spread of lengths; failing that, couples of a long and a short batch."""
        if self.is_short:
            return _couples(self._first_updates)
        return [*self._windows[:-1], self._windows[-1] + self._open]

    def shortfall(self) -> float:
        """How far the whole run's rate is below that of its fastest part. Zero if it is too short to tell."""
        total, windows = self.total, self._windows
        count = int(min(MOST_GROUPS, len(windows), total.sentences / STEADY_SENTENCES, total.seconds / STEADY_SECONDS))
        if count < STEADY_PARTS:
            return 0.0
        parts = [sum(part, Work()) for part in np.array_split(np.array(windows), count)]

        def gain(part: Work) -> float:  # shorter sentences raise the one rate, and longer ones the other
            work = min(part.sentences / total.sentences, part.target_tokens / total.target_tokens)
            return work * total.seconds / part.seconds

        return 1 - 1 / max(1.0, *map(gain, parts))


def _couples(works: list[Work]) -> list[Work]:
    """An odd one out joins the last couple."""
    starts = range(0, max(len(works) - 1, 1), 2)
    return [sum(works[start : None if start == starts[-1] else start + 2], Work()) for start in starts]
