"""Queues updates ahead of the device, and reads back their times and health a stretch later."""

import time
from collections import deque
from dataclasses import dataclass, replace

from torch import Tensor

from nmt.data.batches import Batch, Batches, Selection
from nmt.engine.kernels.layout import Outcome
from nmt.measure import suspension
from nmt.measure.card import SHORTEST_ENERGY_SPAN_S
from nmt.measure.cores import Tenant
from nmt.measure.throughput import Throughput, Work
from nmt.measure.timer import Mark, mark
from nmt.measure.watch import Watch
from nmt.training.health import Health, Report, diagnose
from nmt.training.monitor import Monitor
from nmt.training.update import Updater


@dataclass
class _Queued:
    step: int
    lr: float
    selection: Selection
    shares: list[Batch]
    previous: Mark  # the end of the update before
    start: Mark  # later than that only if the device had to wait for this batch
    end: Mark
    exchanges: list[tuple[Mark, Mark]]
    was_suspended: bool  # between `previous` and `end`
    cpu_seconds: float  # that this thread spent on queueing it


class Stepper:
    """The clock runs from the first `queue` to `pause`, and again from the next `queue`."""

    def __init__(
        self, updater: Updater, batches: Batches, accumulate: int, health: Health, monitor: Monitor | None
    ) -> None:
        self.updater, self.batches, self.health, self.monitor = updater, batches, health, monitor
        team = updater.team
        self.shares = team.size * accumulate
        self.own_shares = range(team.rank * accumulate, (team.rank + 1) * accumulate)
        self.throughput, self.watch = Throughput(), Watch(updater.device, team.gather(Tenant.here(updater.device)))
        self.joules, self.metered_sentences = 0.0, 0.0
        self._since: tuple[float | None, Work, int] = None, Work(), 0  # joules, work and suspensions at the start
        self._last: Mark | None = None
        self._suspensions = 0  # counted before the last mark
        self._stretch: list[_Queued] = []
        self._unread: deque[tuple[list[_Queued], Tensor, Mark]] = deque()

    def own(self, selection: Selection, step: int) -> list[Batch]:
        return [self.batches.share(selection, index, self.shares, step) for index in self.own_shares]

    def queue(self, step: int, lr: float, selection: Selection) -> None:
        updater = self.updater
        if self._last is None:
            self.watch.start()
            self._since = self.watch.card.joules(), self.throughput.total, suspension.count()
            self._last, _ = self._mark()
        cpu_before = time.thread_time()
        shares = self.own(selection, step)
        packed = [updater.passes.pack(share) for share in shares]
        start = mark(updater.device)
        updater.update(packed, lr)
        end, was_suspended = self._mark()
        exchanges, cpu_seconds = updater.team.take_spans(), time.thread_time() - cpu_before
        self._stretch.append(
            _Queued(step, lr, selection, shares, self._last, start, end, exchanges, was_suspended, cpu_seconds)
        )
        self._last = end

    def end_stretch(self) -> None:
        """Send for this stretch's log and read the one before, while the device still has this one to do."""
        self._send_for_log()
        self.watch.look()
        while len(self._unread) > (self.updater.device.type == "cuda"):
            self._read(*self._unread.popleft())

    def pause(self) -> None:
        """Stop the clock once everything queued is done, and read it all."""
        if self._last is None:
            return
        self._send_for_log()
        self.updater.finish()
        self._last, (end, was_suspended) = None, self._mark()
        if self._unread and not was_suspended:
            self._unread[-1][0][-1].end = end
        while self._unread:
            self._read(*self._unread.popleft())
        self.watch.stop()
        before, work, suspensions = self._since
        total = self.throughput.total
        after = self.watch.card.joules() if total.seconds - work.seconds >= SHORTEST_ENERGY_SPAN_S else None
        if before is not None and after is not None and self._suspensions == suspensions:
            self.joules += after - before
            self.metered_sentences += total.sentences - work.sentences

    def _mark(self) -> tuple[Mark, bool]:
        """Also whether the process may have been suspended since the mark before."""
        earlier, self._suspensions = self._suspensions, suspension.count()
        return mark(self.updater.device), suspension.count() != earlier

    def _send_for_log(self) -> None:
        if self._stretch:
            log = self.updater.optimizer.log.to("cpu", non_blocking=True, copy=True)
            self._unread.append((self._stretch, log, mark(self.updater.device)))
            self._stretch = []

    def _read(self, stretch: list[_Queued], log: Tensor, arrived: Mark) -> None:
        arrived.wait()
        rows = log.tolist()
        for update in stretch:
            report, selection = Report(*rows[(update.step - 1) % len(rows)]), update.selection
            if report.outcome == Outcome.FAILED:
                raise diagnose(self.updater, update.shares, update.step, report)
            work, tokens = _work(update, report.outcome == Outcome.APPLIED), int(selection.target_lengths.sum())
            if update.was_suspended:
                work = _at_usual_pace(work, update, self.throughput.total)
            self.throughput.add(work, selection.ends_pool)
            self.health.observe(report, tokens)
            if self.monitor:
                self.monitor.observe(
                    update.step, work, report, tokens, update.lr, self.health.skipped, selection.ends_pool
                )


def _work(update: _Queued, applied: bool) -> Work:
    work = Work(
        seconds=update.end.seconds_since(update.previous),
        waiting_seconds=update.start.seconds_since(update.previous),
        exchange_seconds=sum(end.seconds_since(start) for start, end in update.exchanges),
    )
    if applied:
        source, target = update.selection.source_lengths, update.selection.target_lengths
        work.sentences, work.updates = len(source), 1
        work.source_tokens, work.target_tokens = int(source.sum()), int(target.sum())
        work.padded_tokens = len(source) * int(source.max() + target.max())
        work.own_sentences = sum(len(share.source.lengths) for share in update.shares)
    return work


def _at_usual_pace(work: Work, update: _Queued, so_far: Work) -> Work:
    """Nothing tells when a suspension began, so the update that it fell in is charged what its tokens usually take."""
    usual = so_far.seconds * work.padded_tokens / so_far.padded_tokens if so_far.updates and work.updates else None
    seconds = min(work.seconds, usual or update.cpu_seconds)
    return replace(work, seconds=seconds, estimated_seconds=seconds, waiting_seconds=0, exchange_seconds=0)
