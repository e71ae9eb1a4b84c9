"""The one number that a run hands to a sweeper."""

import math
from typing import NamedTuple

from nmt.measure.record import Record


class Objective(NamedTuple):
    field: str  # of the record
    direction: str
    worst: float

    def of(self, record: Record | None) -> float:
        """A run that failed, missed its target or was slowed by others must never win."""
        if record is None or record.status != "ok" or (value := getattr(record, self.field)) is None:
            return self.worst
        depends_on_speed = self.field != "valid_bleu" or record.config["max_seconds"]
        return self.worst if record.disturbed and depends_on_speed else value


OBJECTIVES = {
    "rate": Objective("sentences_per_s", "maximize", 0.0),
    "time_to_bleu": Objective("seconds_to_target_bleu", "minimize", math.inf),
    "bleu": Objective("valid_bleu", "maximize", 0.0),  # choosing by the test set's would spoil it
}
