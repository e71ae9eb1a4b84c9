"""What validation has shown so far: the curve, the best score, early stopping and the time to a target BLEU."""

import math
from dataclasses import dataclass, field

from nmt.config import ValidationConfig


@dataclass
class Quality:
    yardstick: str | None = None  # a digest of the validation set and the beam size, which the scores depend on
    best_bleu: float | None = None
    best_loss: float = math.inf  # of the same weights
    validations_since_best: int = 0
    validated_at: int = 0  # the update
    seconds_to_target: float | None = None
    curve: list[dict[str, float]] = field(default_factory=list)

    def is_beaten_by(self, bleu: float, loss: float) -> bool:
        """The loss settles a tie, as between early validations that all score 0."""
        return self.best_bleu is None or (bleu, -loss) >= (self.best_bleu, -self.best_loss)

    def observe(self, bleu: float, loss: float, step: int, seconds: float, config: ValidationConfig) -> None:
        """Call this before `set_best`. A tie does not count as progress."""
        self.validated_at = step
        is_progress = self.best_bleu is None or bleu > self.best_bleu
        self.validations_since_best = 0 if is_progress else self.validations_since_best + 1
        if self.seconds_to_target is None and config.target_bleu is not None and bleu >= config.target_bleu:
            self.seconds_to_target = seconds
        if math.isfinite(loss):
            self.curve.append({"step": step, "seconds": seconds, "bleu": bleu, "loss": loss})

    def set_best(self, bleu: float, loss: float) -> None:
        self.best_bleu, self.best_loss = bleu, loss

    def retarget(self, bleu: float | None) -> None:
        reached = (point["seconds"] for point in self.curve if bleu is not None and point["bleu"] >= bleu)
        self.seconds_to_target = next(reached, None)

    def has_stalled(self, config: ValidationConfig) -> bool:
        return config.patience is not None and self.validations_since_best >= config.patience
