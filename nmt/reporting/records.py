"""Finding the records under some folders, and turning them into flat rows."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nmt.config import TrainConfig
from nmt.errors import UserError
from nmt.hardware.benchmarks import BENCHMARKS
from nmt.measure.conform import require_type
from nmt.measure.plan import PlanConfig
from nmt.measure.record import FILE_NAME, Record
from nmt.model.families import model_config
from nmt.reporting.figures import figures_of, flat_row
from nmt.reporting.summary import explain
from nmt.reporting.variants import hardware_of, pool_records
from nmt.stored_config import up_to_date


def find_records(folders: Sequence[Path]) -> tuple[list[Record], list[str]]:
    """The records at any depth, outside hidden folders, and a message for each that cannot be read."""
    found: dict[object, Record] = {}
    problems = []
    for folder in folders:
        paths = _result_folders(folder.parent if folder.name == FILE_NAME else folder)
        if not paths:
            raise UserError(f"{folder} holds no {FILE_NAME}." if folder.exists() else f"{folder} does not exist.")
        for path in paths:
            try:
                record = with_current_settings(Record.load(path))
            except UserError as error:
                problems.append(str(error))
            else:  # no two measurements are exactly equal, so a copy must not count as a repeat
                found.setdefault(repr(record) if record.status == "ok" else path.resolve(), record)
    return list(found.values()), problems


def with_current_settings(record: Record) -> Record:
    """Raises UserError if they are damaged, or belong to something that this release does not know."""
    try:
        if record.kind == "train":
            require_type(record.config, TrainConfig, "config")
            missing = {"model", "data"} - record.config.keys()
            if missing:
                raise ValueError(f"config has no {min(missing)}")
            record.config = up_to_date(record.config)
            require_type(record.config["model"], type(model_config(record.config["model"])), "config.model")
            PlanConfig(**record.config["plan"]).validate()
        elif record.kind not in BENCHMARKS:
            raise ValueError(f"there is no benchmark {record.kind}")
    except (ValueError, TypeError, UserError) as error:
        raise UserError(f"{(record.folder or Path()) / FILE_NAME} is not a readable result: {error}") from error
    return record


def stored_plan(records: Sequence[Record]) -> PlanConfig:
    """That of the latest run that was given one."""
    in_order = sorted(records, key=lambda run: run.date or "")
    plans = [PlanConfig(**run.config["plan"]) for run in in_order if run.kind == "train"]
    return next((plan for plan in reversed(plans) if plan.is_given), PlanConfig())


def flat_rows(records: Sequence[Record], plan: PlanConfig) -> list[dict[str, Any]]:
    """One for each training cell, and one for each case of a hardware benchmark."""
    variants = pool_records([record for record in records if record.kind == "train"])
    rows = [flat_row(variant, figures) for variant, figures in figures_of(variants, plan).items()]
    for record in records:
        if record.kind != "train":
            shared = {"kind": record.kind, "hardware": hardware_of(record), "precision": record.precision}
            shared |= {"folder": str(record.folder) if record.folder else None, "disturbed": record.disturbed}
            for row in record.measurements or [{"status": record.status, "failure": explain(record)}]:
                low, high = row.get("seconds_ci95") or (None, None)
                figures = {key: value for key, value in row.items() if key != "seconds_ci95"}
                rows.append(shared | figures | {"ci95_low": low, "ci95_high": high})
    return rows


def load_rows(folders: Sequence[Path]) -> list[dict[str, Any]]:
    """The rows of report.csv for these folders. Each unreadable record gives a warning."""
    records, problems = find_records(folders)
    for problem in problems:
        warnings.warn(problem, stacklevel=3)
    return flat_rows(records, stored_plan(records))


def _result_folders(root: Path) -> list[Path]:
    found, seen = [], set()
    for folder, children, files in os.walk(root, followlinks=True):
        is_new = (real := Path(folder).resolve()) not in seen  # links can loop
        seen.add(real)
        children[:] = sorted(child for child in children if is_new and not child.startswith("."))
        if is_new and FILE_NAME in files:
            found.append(Path(folder))
    return found
