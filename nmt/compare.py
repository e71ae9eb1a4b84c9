"""Compare two sets of results, cell by cell. Exits 1 unless the new ones are shown to be as good.

python -m nmt.compare old=DIR new=DIR
"""

from dataclasses import dataclass
from pathlib import Path

from omegaconf import MISSING

from nmt.cli import command
from nmt.errors import UserError
from nmt.reporting.limits import Limits


@dataclass
class CompareConfig(Limits):
    old: str = MISSING
    new: str = MISSING


def compare(config: CompareConfig) -> int:
    from nmt.document import render
    from nmt.reporting import comparison
    from nmt.reporting.records import find_records

    (old, old_problems), (new, new_problems) = (find_records([Path(s).expanduser()]) for s in (config.old, config.new))
    if problems := old_problems + new_problems:
        raise UserError(problems[0])
    section, passed = comparison.judge(old, new, config)
    print(render.to_terminal([section]))
    return 0 if passed else 1


if __name__ == "__main__":
    command("compare", CompareConfig, compare)
