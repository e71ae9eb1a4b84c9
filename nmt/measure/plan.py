"""The `plan.*` settings, and what such a job takes at a measured rate. Imports nothing slow."""

from dataclasses import dataclass
from types import SimpleNamespace

from nmt.checks import require_positive


@dataclass
class PlanConfig:
    pairs: int | None = None  # in the job's corpus; unset: those of the run's own
    epochs: float | None = None  # unset: one
    price_per_hour: float | None = None  # of all the hardware that one run uses

    def validate(self) -> None:
        require_positive(SimpleNamespace(plan=self), "plan.pairs", "plan.epochs", "plan.price_per_hour")

    @property
    def is_given(self) -> bool:
        return self != PlanConfig()
