"""Build one report from the results under any folders, from any machines.

python -m nmt.report runs=DIR
python -m nmt.report runs=[DIR,DIR] output=DIR
python -m nmt.report runs=DIR plan.pairs=40000000 plan.epochs=10 plan.price_per_hour=2.5
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import MISSING

from nmt.cli import command
from nmt.errors import UserError
from nmt.measure.plan import PlanConfig


@dataclass
class ReportConfig:
    runs: Any = MISSING  # a folder, or a list of them
    output: str | None = None  # unset: the first of them
    plan: PlanConfig = field(default_factory=PlanConfig)  # unset: that of the runs

    @property
    def folders(self) -> list[Path]:
        return [Path(str(name)).expanduser() for name in (self.runs if isinstance(self.runs, list) else [self.runs])]

    def validate(self) -> None:
        if self.runs in (None, "", []):
            raise UserError("runs must name a folder, or a list of them: runs=[A,B].")
        self.plan.validate()


def report(config: ReportConfig) -> None:
    from nmt.reporting.records import find_records

    records, problems = find_records(config.folders)
    if not records:
        raise UserError(problems[0])
    from nmt.reporting.report import publish

    first = config.folders[0]
    beside_first = first if first.is_dir() else first.parent
    publish(records, Path(config.output).expanduser() if config.output else beside_first, problems, config.plan)


if __name__ == "__main__":
    command("report", ReportConfig, report)
