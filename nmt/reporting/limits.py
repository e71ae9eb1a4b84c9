"""What `nmt.compare` lets pass. Imports nothing slow."""

import math
from dataclasses import dataclass

from nmt.checks import require_range
from nmt.errors import UserError


@dataclass
class Limits:
    threshold: float = 0.95  # the whole interval of new speed over old must reach this
    max_bleu_drop: float = 1.0
    max_memory_growth: float = 1.1  # new peak memory over old
    subset: bool = False  # old cells may be missing from the new results
    allow_uncertain: bool = False  # a pair whose interval cannot decide is judged by its mean

    def validate(self) -> None:
        if not 0 < self.threshold <= 1:
            raise UserError(f"threshold must be above 0 and at most 1, not {self.threshold}.")
        require_range(self, 0, math.inf, "max_bleu_drop")
        require_range(self, 1, math.inf, "max_memory_growth")
