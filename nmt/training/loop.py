"""The one training loop, for the shortest benchmark and the longest run."""

import logging
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from nmt.config import TrainConfig
from nmt.engine.optimizer import LOG_ROWS, learning_rate
from nmt.files import Which, checkpoint_path
from nmt.measure import phase
from nmt.training import checkpoint
from nmt.training.health import require_finite_weights
from nmt.training.opening import Opening
from nmt.training.state import State, snapshot
from nmt.training.stepper import Stepper
from nmt.training.stopping import Interrupted, StopRequest
from nmt.training.validation import Evaluation
from nmt.training.validator import Validator

BENCHMARK_SECONDS = {"cuda": 4.0, "cpu": 25.0}
STRETCH_SECONDS = 0.1  # how often the ranks agree on what to do next
BENCHMARK_GRACE = 1.25  # a short benchmark may run this much longer to complete its pool

log = logging.getLogger(__name__)


class NextMove(NamedTuple):
    """What to do after a stretch of updates. Each rank proposes one from its own clock and signals."""

    interrupt: bool
    time_is_up: bool
    save: bool
    stretch: int  # updates until the ranks agree again
    time_share: float  # of the time limit, used so far


class Loop:
    def __init__(self, config: TrainConfig, folder: Path, stepper: Stepper, state: State, stop: StopRequest) -> None:
        self.config, self.folder, self.stepper, self.state, self.stop = config, folder, stepper, state, stop
        self.updater, self.monitor, self.corpus = stepper.updater, stepper.monitor, stepper.batches.corpus
        self.team = self.updater.team
        self.time_limit = (
            BENCHMARK_SECONDS[self.updater.device.type] if config.is_short_benchmark else config.max_seconds
        )
        self.validates = self.corpus.valid is not None and not config.is_short_benchmark
        self.validator = self.monitor and Validator(config, folder, self.corpus, self.updater, self.monitor, stop)
        self.opening = Opening(stepper.batches, state.place, state.health)
        self.saved_at = time.monotonic()

    @property
    def seconds(self) -> float:
        return self.state.seconds + self.stepper.throughput.total.seconds

    @property
    def has_finished(self) -> bool:
        return self.state.has_finished(self.config, len(self.corpus))

    def train(self) -> None:
        """Up to the run's limit. If it is asked to stop before that, it saves and raises Interrupted."""
        state, stretch = self.state, 1
        state.record, time_share = None, state.seconds / (self.config.max_seconds or float("inf"))
        selections = self.stepper.batches.selections(state.place)
        self._validate_if_due()
        while not self.has_finished:
            phase.enter("training")
            for selection in islice(selections, stretch):
                lr = learning_rate(self.config.optim, state.steps + 1, max(self._planned_share(), time_share))
                period = self._validation_period()
                state.steps += 1
                state.sentences, state.place = state.sentences + len(selection.pairs), selection.then
                self.stepper.queue(state.steps, lr, selection)
                state.validation_is_due = self.validates and self._validation_period() != period
                if state.validation_is_due or selection.ends_pool or self._planned_share() >= 1:
                    break
            move = self._agree()
            self.stepper.end_stretch()
            if self.opening.is_in_doubt:
                self._settle()
            if move.time_is_up:
                state.time_limit_reached = self.config.max_seconds or 0.0
            if move.time_is_up or self.has_finished:
                break  # even if a signal came: there would be nothing left to train
            if move.interrupt:
                self._save_and_stop()
            self._validate_if_due()
            if move.save and not self.has_finished:
                self.save()
            stretch, time_share = move.stretch, move.time_share
        self._settle()
        if state.health.looks_diverged:
            self.save()
            raise state.health.divergence()

    def validate_last_weights(self) -> None:
        if self.validates and self.state.quality.validated_at != self.state.steps:
            self._validate()
            self.save()

    def test(self) -> Evaluation | None:
        """On the test set, with the best weights."""
        if self.corpus.test is None or self.config.is_short_benchmark:
            return None
        phase.enter("testing")
        return self.validator.evaluate_best(self.corpus.test) if self.validator else None

    def save(self) -> None:
        if self.config.saves_checkpoints:
            self._settle()
            self._write_checkpoint()
            self.team.gather(None)
        self.saved_at = time.monotonic()

    def _planned_share(self) -> float:
        return self.state.planned_share(self.config, len(self.corpus))

    def _validation_period(self) -> int:
        every = self.config.validation.every_steps
        return self.state.steps // every if every else self.state.sentences // len(self.corpus)

    def _agree(self) -> NextMove:
        """Every rank must use the same learning rate, and stop and save after the same update."""
        state, done = self.state, self.stepper.throughput
        update_seconds = done.total.seconds / len(done.step_seconds) if done.step_seconds else 0.0
        seconds = self.seconds + (state.steps - state.health.steps) * update_seconds  # with those still queued
        time_share = seconds / self.time_limit if self.time_limit else 0.0
        time_is_up = time_share >= 1
        if self.config.is_short_benchmark:  # end on a whole pool, or at least a whole couple of batches
            time_is_up &= state.place.batch == 0 or (time_share >= BENCHMARK_GRACE and state.place.batch % 2 == 0)
        if self.monitor:
            self.monitor.show(max(time_share, self._planned_share()))
        save = time.monotonic() - self.saved_at >= self.config.checkpoint.every_seconds
        stretch = min(max(int(STRETCH_SECONDS / update_seconds), 1), LOG_ROWS) if update_seconds else 1
        proposals = self.team.gather(NextMove(self.stop.has_come, time_is_up, save, stretch, time_share))
        return proposals[0]._replace(interrupt=any(proposal.interrupt for proposal in proposals))

    def _settle(self) -> None:
        """Stop the clock, and make sure that the weights are worth reading."""
        self.stepper.pause()
        require_finite_weights(self.updater, self.state.steps)
        self.opening.review(self.updater)

    def _validate_if_due(self) -> None:
        if self.validates and self.state.validation_is_due:
            if not self.state.quality.validated_at:  # the kernel may kill a first validation for its memory
                self.save()
            self._validate()

    def _validate(self) -> None:
        self._settle()
        phase.enter("validation")
        state = self.state
        try:
            if self.validator:
                with suppress(Interrupted):
                    self.validator.validate(state, self.seconds)
            state.quality = self.team.gather(state.quality, patiently=True)[0]
        except Exception:
            self._write_checkpoint()
            raise
        state.validation_is_due = state.quality.validated_at != state.steps
        if state.validation_is_due:
            self._save_and_stop()

    def _save_and_stop(self) -> None:
        self.save()
        raise Interrupted

    def _write_checkpoint(self) -> None:
        if self.team.rank or not self.config.keeps_model_after(self.seconds):
            return
        which: Which = "last"
        if self.state.health.looks_diverged:  # which the loss cannot prove, so the training is not thrown away
            which = "diverged"
            path = checkpoint_path(self.folder, which)
            log.warning(f"The loss has blown up, so update {self.state.steps:,} is saved apart, as {path}.")
        doing = phase.current()
        phase.enter("saving a checkpoint")
        lost = sum(self.stepper.watch.overall.values()) * self.stepper.throughput.total.seconds
        state = replace(self.state, seconds=self.seconds, lost_seconds=self.state.lost_seconds + lost)
        checkpoint.save(self.folder, which, snapshot(self.config, self.corpus, self.updater, state))
        phase.enter(doing)
