"""From the time of each update to the record's rates."""

from array import array
from dataclasses import dataclass

import numpy as np

from nmt.measure import statistics
from nmt.measure.record import Record

FEWEST_POOLS = 3
MOST_WINDOWS = 2048
NOISY_MARGIN = 0.05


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
        if self._pools < FEWEST_POOLS:
            self._first_updates.append(update)
        self._pools += ends_pool
        if ends_pool and self._pools % self._pools_a_window == 0:
            self._windows.append(self._open)
            self._open = Work()
            if len(self._windows) == MOST_WINDOWS:
                self._windows, self._pools_a_window = _couples(self._windows), 2 * self._pools_a_window

    def windows(self) -> list[Work]:
        """Whole pools, which all hold the same spread of lengths; failing that, couples of a long and a short batch."""
        if self._pools < FEWEST_POOLS:
            return _couples(self._first_updates)
        return [*self._windows[:-1], self._windows[-1] + self._open]

    def fill(self, record: Record) -> None:
        total, windows = self.total, self.windows()
        if not total.sentences:
            record.warnings.append("Loss scaling skipped every update, so there is no rate. Run for longer.")
            return
        rate = statistics.rate([window.sentences for window in windows], [window.seconds for window in windows])
        record.sentences_per_s, record.sentences_per_s_ci95 = rate.value, rate.interval
        record.source_tokens_per_s = total.source_tokens / total.seconds
        record.target_tokens_per_s = total.target_tokens / total.seconds
        record.padding_share = 1 - (total.source_tokens + total.target_tokens) / total.padded_tokens
        record.data_wait_share = total.waiting_seconds / total.seconds
        record.step_ms = {f"p{p}": 1000 * float(np.percentile(self.step_seconds, p)) for p in (50, 90, 99)}
        record.windows = [{"sentences": w.sentences, "seconds": w.seconds, "updates": w.updates} for w in windows]
        if self._pools < FEWEST_POOLS:
            record.warnings.append(
                f"The run was short: {len(self.step_seconds)} updates, fewer than {FEWEST_POOLS} whole pools of 20 "
                "batches, so the rate is rough. Give a larger max_seconds or max_steps."
            )
        elif rate.interval and (margin := rate.interval[1] / rate.value - 1) > NOISY_MARGIN:
            record.warnings.append(f"The run was noisy (±{margin:.0%}). Run for longer, on an idle machine.")


def _couples(works: list[Work]) -> list[Work]:
    """An odd one out joins the last couple."""
    starts = range(0, max(len(works) - 1, 1), 2)
    return [sum(works[start : None if start == starts[-1] else start + 2], Work()) for start in starts]
