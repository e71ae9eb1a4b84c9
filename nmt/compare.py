"""Compare two sets of results, cell by cell. Exits 1 on a regression or a newly failing cell.

python -m nmt.compare old=DIR new=DIR
"""

from dataclasses import dataclass
from pathlib import Path

from omegaconf import MISSING

from nmt.cli import command
from nmt.errors import UserError


@dataclass
class CompareConfig:
    old: str = MISSING
    new: str = MISSING
    threshold: float = 0.95  # a regression has its whole interval of new speed over old below this

    def validate(self) -> None:
        if not 0 < self.threshold <= 1:
            raise UserError(f"threshold must be above 0 and at most 1, not {self.threshold}.")


def compare(config: CompareConfig) -> int:
    from nmt.document import render
    from nmt.reporting import comparison
    from nmt.reporting.records import find_records

    (old, old_problems), (new, new_problems) = (find_records([Path(s).expanduser()]) for s in (config.old, config.new))
    if problems := old_problems + new_problems:
        raise UserError(problems[0])
    section, passed = comparison.compare(old, new, config.threshold)
    print(render.to_terminal([section]))
    return 0 if passed else 1


if __name__ == "__main__":
    command("compare", CompareConfig, compare)
