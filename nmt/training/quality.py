"""Validation during a run: the best weights so far, early stopping, and the time to a target BLEU."""

from dataclasses import dataclass

from nmt.config import ValidationConfig


@dataclass
class Quality:
    best_bleu: float | None = None
    validations_since_best: int = 0
    validated_at: int = 0  # the update
    seconds_to_target: float | None = None

    def observe(self, bleu: float, step: int, seconds: float, config: ValidationConfig) -> bool:
        """Whether these weights are the best. A tie goes to the later ones, but does not count as progress."""
        best = self.best_bleu
        self.validated_at = step
        self.validations_since_best = 0 if best is None or bleu > best else self.validations_since_best + 1
        self.best_bleu = bleu if best is None else max(bleu, best)
        if self.seconds_to_target is None and config.target_bleu is not None and bleu >= config.target_bleu:
            self.seconds_to_target = seconds
        return bleu == self.best_bleu

    def has_stalled(self, config: ValidationConfig) -> bool:
        return config.patience is not None and self.validations_since_best >= config.patience
