"""Watches a timed span for whatever else takes the hardware, so that a figure can say when it does not describe it."""

import time
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch

from nmt.measure import suspension
from nmt.measure.card import Card
from nmt.measure.cores import Cores, Counters, Tenant

MATTERS = 0.10  # of the time
WORTH_NAMING = 0.02
PERIOD_S = 1.0  # between looks, which take the host a few milliseconds on a GPU
SHORTEST_S = 0.5  # the kernel counts CPU time in hundredths of a second, so a shorter span cannot be judged
STRETCH_SPANS = 4
NVML_LAG_S = 0.25  # a sample this young may still hold what ran before the span

CAUSES = (  # those of cores.Losses, then the card's
    "other processes took the run's cores",
    "the hypervisor took the run's cores",
    "a cgroup's CPU quota held the run back",
    "the CPU was throttled by heat",
    "other processes used the GPU",
    "the GPU was throttled by heat",
)

Shares = dict[str, float]  # of the time, by cause


class Watch:
    """Looks between `start` and `stop`, which may alternate. It has no thread: call `look` often."""

    def __init__(self, device: torch.device, tenants: Sequence[Tenant] = ()) -> None:
        """`tenants` are all the run's processes, if it has several."""
        self.card, self.cores = Card(device), Cores(device, tenants or [Tenant.here(device)])
        self.worst: Shares = {}  # of any few seconds
        self.card_uses: list[float] = []  # each after a whole period of work
        self._whole = np.zeros(1 + len(CAUSES))  # the seconds judged, then those lost to each cause
        self._recent: deque[np.ndarray] = deque(maxlen=STRETCH_SPANS)
        self._unjudged = np.zeros(len(Counters._fields))
        self._last: Counters
        self._suspensions: int
        self.skip()

    @property
    def overall(self) -> Shares:
        return _shares(self._whole)

    def start(self) -> None:
        """NVML's samples from a brief pause count with the next look, since the spans around it may hold none."""
        has_counted = self._whole[0] or self._unjudged.any()
        if has_counted and time.monotonic() - self._last.wall < PERIOD_S:
            self._last, self._suspensions = self.cores.read(), suspension.count()
        else:
            self.skip()

    def skip(self) -> None:
        """Start, leaving out all that happened since the last look."""
        self._last, self._suspensions = self.cores.read(), suspension.count()
        self._card_since = time.time() + NVML_LAG_S

    def look(self) -> None:
        if time.monotonic() - self._last.wall >= PERIOD_S:
            if suspension.count() == self._suspensions and (use := self.card.use()) is not None:
                self.card_uses.append(use)
            self.stop()

    def stop(self) -> None:
        """Count the time since `start`, or since the last look."""
        if suspension.count() != self._suspensions:  # what others did meanwhile cost the run nothing
            self.skip()
            return
        last, self._last = self._last, self.cores.read()
        self._unjudged += np.subtract(self._last, last)
        if (grown := Counters(*self._unjudged.tolist())).wall < SHORTEST_S:
            return
        on_card = grown.wall * self.card.lost_to_others(self._card_since), grown.wall * self.card.lost_to_heat()
        self._recent.append(np.array([grown.wall, *self.cores.losses(grown), *on_card]))
        self._whole += self._recent[-1]
        self._unjudged[:], self._card_since = 0, time.time()
        if len(self._recent) == STRETCH_SPANS:
            self.worst = max(self.worst, _shares(np.sum(self._recent, axis=0)), key=lambda shares: sum(shares.values()))

    def verdict(self, shares: Shares) -> str | None:
        """A sentence if these losses matter, or if the GPU stays busy without us. Call it when the device is idle."""
        if sum(shares.values()) >= MATTERS:
            worst_first = sorted(shares.items(), key=lambda item: -item[1])
            causes = [f"{cause} for about {min(x, 1):.0%} of the time" for cause, x in worst_first if x >= WORTH_NAMING]
            return f"While it was timed, {', and '.join(causes)}."
        if use := self.card.use_at_rest(MATTERS):
            return f"Other processes kept the GPU {use:.0%} busy when the run had stopped using it."
        return None


def _shares(tally: np.ndarray) -> Shares:
    seconds, *lost = tally.tolist()
    return {cause: each / seconds for cause, each in zip(CAUSES, lost, strict=True)} if seconds else {}
