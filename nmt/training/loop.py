"""The one training loop, for the shortest benchmark and the longest run."""

import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from nmt.config import TrainConfig
from nmt.engine.optimizer import LOG_ROWS, learning_rate
from nmt.measure import phase
from nmt.signals import handling
from nmt.training import checkpoint
from nmt.training.health import require_finite_weights
from nmt.training.state import State, snapshot
from nmt.training.stepper import Stepper
from nmt.training.validation import Evaluation, evaluate, log_evaluation

BENCHMARK_SECONDS = {"cuda": 4.0, "cpu": 25.0}
STRETCH_SECONDS = 0.1  # how often the ranks agree on what to do next
BENCHMARK_GRACE = 1.25  # a short benchmark may run this much longer to complete its pool


class Wishes(NamedTuple):
    """What a rank's own clock and signals say."""

    interrupt: bool
    time_is_up: bool
    save: bool
    stretch: int


def planned_share(config: TrainConfig, state: State, pairs: int) -> float:
    """How much of max_steps or max_epochs is done. Unlike time, it is the same on every rank and every machine."""
    by_steps = state.steps / config.max_steps if config.max_steps else 0.0
    return max(by_steps, state.sentences / (config.max_epochs * pairs) if config.max_epochs else 0.0)


class Loop:
    def __init__(self, config: TrainConfig, folder: Path, stepper: Stepper, state: State) -> None:
        self.config, self.folder, self.stepper, self.state = config, folder, stepper, state
        self.updater, self.monitor, self.corpus = stepper.updater, stepper.monitor, stepper.batches.corpus
        self.team, self.leads = self.updater.team, self.updater.team.rank == 0
        self.time_limit = (
            BENCHMARK_SECONDS[self.updater.device.type] if config.is_short_benchmark else config.max_seconds
        )
        self.validates = self.corpus.valid is not None and not config.is_short_benchmark
        self.earlier_seconds = state.seconds
        self.best_weights: dict[str, Tensor] | None = None
        self.signalled, self.saved_at = False, time.monotonic()

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + self.stepper.throughput.total.seconds

    def train(self) -> bool:
        """Whether it ran to its end, rather than being interrupted."""
        with handling(self._note_signal):
            interrupted = self._run()
            self.stepper.pause()
            require_finite_weights(self.updater, self.state.steps)
            if not interrupted:
                if self.state.health.looks_diverged:
                    raise self.state.health.divergence()
                if self.validates and self.state.quality.validated_at != self.state.steps:
                    self._validate()
            self._save()
        return not interrupted

    def _run(self) -> bool:
        """Whether it was interrupted."""
        config, state, stretch = self.config, self.state, 1
        selections = self.stepper.batches.selections(state.place)
        while True:
            phase.enter("training")
            validation_is_due = False
            for selection in islice(selections, stretch):
                lr = learning_rate(config.optim, state.steps + 1, self._planned_share())
                period = self._validation_period()
                state.steps += 1
                state.sentences, state.place = state.sentences + len(selection.pairs), selection.then
                self.stepper.queue(state.steps, lr, selection)
                validation_is_due = self.validates and self._validation_period() != period
                if validation_is_due or selection.ends_pool or self._planned_share() >= 1:
                    break
            wishes = self._agree()
            self.stepper.end_stretch()
            if validation_is_due:
                self._validate()
            if wishes.time_is_up or self._planned_share() >= 1 or state.quality.has_stalled(config.validation):
                return False  # even if a signal came: there would be nothing left to resume
            if wishes.interrupt:
                return True
            if wishes.save:
                self._save()
            stretch = wishes.stretch

    def _planned_share(self) -> float:
        return planned_share(self.config, self.state, len(self.corpus))

    def _validation_period(self) -> int:
        every = self.config.validation.every_steps
        return self.state.steps // every if every else self.state.sentences // len(self.corpus)

    def _agree(self) -> Wishes:
        """Every rank must stop and save after the same update."""
        state, done = self.state, self.stepper.throughput
        update_seconds = done.total.seconds / len(done.step_seconds) if done.step_seconds else 0.0
        seconds = self.seconds + (state.steps - state.health.steps) * update_seconds  # with those still queued
        elapsed = seconds / self.time_limit if self.time_limit else 0.0
        time_is_up = elapsed >= 1
        if self.config.is_short_benchmark:  # end on a whole pool, or at least a whole couple of batches
            time_is_up &= state.place.batch == 0 or (elapsed >= BENCHMARK_GRACE and state.place.batch % 2 == 0)
        if self.monitor:
            self.monitor.show(max(elapsed, self._planned_share()))
        save = time.monotonic() - self.saved_at >= self.config.checkpoint.every_seconds
        stretch = min(max(int(STRETCH_SECONDS / update_seconds), 1), LOG_ROWS) if update_seconds else 1
        all_wishes = self.team.gather(Wishes(self.signalled, time_is_up, save, stretch))
        return all_wishes[0]._replace(interrupt=any(wishes.interrupt for wishes in all_wishes))

    def _validate(self) -> None:
        self.stepper.pause()
        state, model, held_out = self.state, self.updater.weights.model, self.corpus.valid
        require_finite_weights(self.updater, state.steps)
        phase.enter("validation")
        if self.monitor and held_out:  # rank 0 alone
            evaluation = evaluate(model, self.corpus, held_out, self.config.validation.beam_size)
            log_evaluation(self.monitor.writer, model, self.corpus, held_out, evaluation, state.steps, self.seconds)
            if state.quality.observe(evaluation.bleu, state.steps, self.seconds, self.config.validation):
                self.best_weights = {name: weight.to("cpu", copy=True) for name, weight in model.state_dict().items()}
                if self.config.saves_checkpoints:
                    checkpoint.save(self.folder, "best", snapshot(self.config, self.corpus, self.updater, None))
        state.quality = self.team.gather(state.quality)[0]

    def _save(self) -> None:
        """Nothing is saved over a good checkpoint while the loss is far above chance."""
        self.saved_at = time.monotonic()
        if self.config.saves_checkpoints:
            self.stepper.pause()
            require_finite_weights(self.updater, self.state.steps)
            self.state.seconds = self.seconds
            if self.leads and not self.state.health.looks_diverged:
                phase.enter("saving a checkpoint")
                checkpoint.save(self.folder, "last", snapshot(self.config, self.corpus, self.updater, self.state))
            self.team.gather(None)

    def test(self) -> Evaluation | None:
        """On the test set, with the best weights, which replace the model's."""
        if not self.leads or self.corpus.test is None or self.config.is_short_benchmark:
            return None
        phase.enter("testing")
        weights = self.updater.weights
        if self.best_weights is None and self.config.resume and self.state.quality.best_bleu is not None:
            self.best_weights = checkpoint.load(Path(self.config.resume), "best").weights
        if self.best_weights:
            weights.load(weights.master, self.best_weights)
        return evaluate(weights.model, self.corpus, self.corpus.test, self.config.validation.beam_size)

    def _note_signal(self, *_: object) -> None:
        self.signalled = True
