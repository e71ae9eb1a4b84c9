"""Telling a loss-scale overflow from a real failure and from divergence, and finding where a failure began."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

from torch import Tensor

from nmt.data.batches import POOL_BATCHES, Batch
from nmt.engine.kernels.layout import Outcome
from nmt.engine.passes import Probe
from nmt.measure.record import Failure, Status
from nmt.training.update import Updater

DIVERGED_UPDATES = 50  # in a row; a shorter spike may pass
DIVERGED_AT_THE_END = 3
COLLAPSE_MARGIN = 1.0  # nats a token
TOKENS_TO_JUDGE_BY = 100
GENTLER_STEPS = "Lower optim.lr, or add optim.warmup_steps."


class TrainingFailed(Exception):
    def __init__(self, status: Status, failure: Failure) -> None:
        super().__init__(failure.message)
        self.status, self.failure = status, failure


class Report(NamedTuple):
    """One update's row of the optimiser's log."""

    cost: float
    gradient_norm: float
    loss_scale: float
    outcome: float


@dataclass
class Health:
    chance: float  # the loss of a uniform guess
    is_fine_tuning: bool = False
    steps: int = 0
    skipped: int = 0
    first_loss: float | None = None
    recent: list[tuple[float, int]] = field(default_factory=list)  # the loss and tokens of the last pool's updates
    high_streak: int = 0  # updates in a row with a loss above twice that of chance
    collapse_loss: float = math.inf  # above this, the model has lost much of what it had learnt
    opening_updates = 0  # the first few, while that bound rests on them alone. It is no field, so it is not stored.

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Health":
        health = cls(**{key: value for key, value in stored.items() if key != "last_loss"})
        if "last_loss" in stored:  # checkpoint version 1 knows only the last update's
            health.recent = [(stored["last_loss"], 1)]
            health._lower_collapse_loss()
        return health

    @property
    def last_loss(self) -> float | None:
        """Per token, over a pool's worth of updates, since one batch's says more about its length."""
        return fmean(*zip(*self.recent, strict=True)) if self.recent else None

    @property
    def last_loss_updates(self) -> int | None:
        return len(self.recent) or None

    def observe(self, report: Report, target_tokens: int) -> None:
        """For an update that did not fail."""
        loss = report.cost / target_tokens
        self.steps += 1
        self.skipped += report.outcome == Outcome.SKIPPED
        self.first_loss = loss if self.first_loss is None else self.first_loss
        self.recent = [*self.recent[1 - POOL_BATCHES :], (loss, target_tokens)]
        # A trained model on unfamiliar text, or one with large initial weights, starts out far worse than chance.
        usual = max(self.chance, self.first_loss)
        self.high_streak = self.high_streak + 1 if loss > 2 * usual else 0
        if self._has_met_uneven_text:
            self.collapse_loss = math.inf
        ends_pool = self.steps % POOL_BATCHES == 0 and len(self.recent) == POOL_BATCHES
        if ends_pool or self._has_just_shown_its_skill:
            self._lower_collapse_loss()
            if len(self.recent) < POOL_BATCHES:
                self.opening_updates = len(self.recent)
            elif not self._has_collapsed:
                self.opening_updates = 0
        if self.high_streak >= DIVERGED_UPDATES:
            raise self.divergence()

    def forget_losses(self) -> None:
        """For when the coming ones will be on another scale. The model is then judged as a fine-tuned one is."""
        self.recent, self.collapse_loss, self.is_fine_tuning = [], math.inf, True

    @property
    def doubts_its_opening(self) -> bool:
        return bool(self.opening_updates) and self._has_collapsed

    def judge_opening(self, loss: float) -> None:
        """Given the present weights' loss on the batches of the opening updates."""
        self.opening_updates = 0
        if loss <= self.collapse_loss:
            self.collapse_loss = math.inf

    @property
    def _has_met_uneven_text(self) -> bool:
        """The first batches were merely easy ones: a collapsed model would not do as well again so soon."""
        *earlier, latest = (loss for loss, _ in self.recent)
        is_in_first_pool = self.is_fine_tuning and len(self.recent) < POOL_BATCHES
        return is_in_first_pool and latest <= self.collapse_loss < max(earlier, default=0)

    @property
    def _has_just_shown_its_skill(self) -> bool:
        """A model that starts out good can collapse within its first pool, so it is judged by its first updates."""
        if not self.is_fine_tuning or self.collapse_loss < math.inf:
            return False
        is_good = all(loss < self.chance - COLLAPSE_MARGIN for loss, _ in self.recent)
        return is_good and sum(tokens for _, tokens in self.recent) >= TOKENS_TO_JUDGE_BY

    def _lower_collapse_loss(self) -> None:
        """A third of the way back to chance, and well clear of the scatter between batches."""
        mean, worst = self.last_loss, max(loss for loss, _ in self.recent)
        assert mean is not None
        self.collapse_loss = min(self.collapse_loss, max(mean + (self.chance - mean) / 3, worst + COLLAPSE_MARGIN))

    @property
    def _is_far_above_chance(self) -> bool:
        return self.high_streak >= min(DIVERGED_AT_THE_END, max(self.steps - 1, 1))

    @property
    def _has_collapsed(self) -> bool:
        high = [loss > self.collapse_loss for loss, _ in self.recent]
        return sum(high[-DIVERGED_AT_THE_END:]) == DIVERGED_AT_THE_END or sum(high) > POOL_BATCHES / 2

    @property
    def looks_diverged(self) -> bool:
        """Enough to fail a run that ends now, and to keep its weights from replacing a checkpoint."""
        return self._is_far_above_chance or self._has_collapsed

    def divergence(self) -> TrainingFailed:
        step, loss = self.steps, self.recent[-1][0]
        message = (
            f"The model collapsed: its loss had fallen well below {self.collapse_loss:.3g}, "
            f"and is {loss:.3g} at update {step}, where chance is {self.chance:.1f}."
        )
        if self._is_far_above_chance:
            step -= self.high_streak - 1
            message = (
                f"The loss has stayed above twice that of chance ({self.chance:.1f}) since update {step}, "
                f"and is now {loss:.3g}."
            )
        return TrainingFailed("diverged", Failure(message, GENTLER_STEPS, "training", step))


def _is_finite(values: Tensor) -> bool:
    """Without a temporary of the same size, for which there may be no room."""
    return not values.numel() or (math.isfinite(values.amax().item()) and math.isfinite(values.amin().item()))


def _first_non_finite(probes: Iterable[tuple[str, Probe]]) -> tuple[str, Probe] | None:
    return next(((phase, probe) for phase, probe in probes if not _is_finite(probe.values)), None)


def _parameter_probes(updater: Updater, phase: str) -> Iterator[tuple[str, Probe]]:
    weights = updater.weights
    flat, prefix = (weights.gradient, "gradient of the ") if phase == "backward" else (weights.master, "")
    for name, values in weights.named(flat).items():
        module, _, tensor = name.rpartition(".")
        yield phase, Probe(module, prefix + tensor, values)


def require_finite_weights(updater: Updater, step: int) -> None:
    if not _is_finite(updater.weights.master) and (found := _first_non_finite(_parameter_probes(updater, "optimizer"))):
        raise _failure(updater, step, *found)


def diagnose(updater: Updater, shares: list[Batch], step: int, report: Report) -> TrainingFailed:
    """Compute the failed update again, with the weights that the failure froze, and see what breaks first."""
    updater.finish()
    found = _first_non_finite(_parameter_probes(updater, "optimizer"))
    if found:
        return _failure(updater, step - 1, *found)
    collapsed = math.isfinite(report.cost) and updater.weights.precision.scales_loss
    for share in shares:
        found = _first_non_finite(updater.passes.probes(share))
        if found := found or _first_non_finite(_parameter_probes(updater, "backward")):
            return _failure(updater, step, *found, collapsed)
    if not math.isfinite(report.cost):
        return _failure(updater, step, "forward", Probe("loss", "cost", updater.weights.cost))
    return _failure(
        updater, step, "optimizer", Probe("clipping", "gradient norm", updater.optimizer.squares), collapsed
    )


def _failure(updater: Updater, step: int, phase: str, probe: Probe, collapsed: bool = False) -> TrainingFailed:
    precision = updater.weights.precision
    where = "in the optimiser's step" if phase == "optimizer" else f"in the {phase} pass"
    message = f"Update {step} went non-finite {where}, first in {probe.module} ({probe.tensor})."
    message += " The loss scale had collapsed to 1." if collapsed else ""
    remedy = GENTLER_STEPS
    if precision.name == "fp16_pure":
        remedy = (
            "float16 cannot hold Adam's epsilon or the squares of gradients. "
            "Use precision=fp16, which keeps them and the weights in fp32."
        )
    elif precision.scales_loss and phase != "optimizer":
        remedy += " Or use precision=bf16, which has the range of fp32."
    return TrainingFailed("nan", Failure(message, remedy, phase, step, probe.module, probe.tensor))
