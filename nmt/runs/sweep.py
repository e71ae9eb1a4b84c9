"""A sweep: which of its cells still need running, running them, and its report."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmt.errors import CannotRunHere, UserError
from nmt.measure import phase
from nmt.measure.record import Record
from nmt.runs import folders
from nmt.runs.single import INTERRUPTED, file_result, is_finished, supervisor_for
from nmt.runs.supervisor import Job, Supervisor

# A refusal in one of these phases depends on this setting alone. If all cells share it, all would be refused.
_DECIDED_BY = {phase.STARTING: "device", "loading data": "data"}


@dataclass(frozen=True)
class Cell:
    job: Job
    label: str  # its swept settings
    identity: dict[str, Any]
    overrides: list[str]


def run_sweep(cells: list[Cell], folder: Path, launch: Callable[[list[Cell]], None] | None = None) -> int:
    """Run the unfinished cells, here or through `launch`, then report on all and give the exit code."""
    from nmt.reporting.report import publish

    with folders.claimed(folder):
        cells = _place(cells, folder)
        pending = [cell for cell in cells if not _is_done(cell)]
        kept = f", {len(cells) - len(pending)} finished earlier" if len(pending) < len(cells) else ""
        print(f"{len(cells)} cells in {folder}{kept}", file=sys.stderr)
        interrupted = False
        try:
            if launch and pending:
                for cell in pending:
                    _begin(cell, folder)
                launch(pending)
            else:
                _run_in_turn(pending, folder)
        except KeyboardInterrupt:
            interrupted = True
        if records := [record for cell in cells if (record := _load(cell))]:
            publish(records, folder)
    if unfinished := sum(not _is_done(cell) for cell in cells):
        advice = f"To run only those, repeat the command with hydra.sweep.dir={folder}"
        print(f"{unfinished} of {len(cells)} cells did not finish. {advice}", file=sys.stderr)
    return INTERRUPTED if interrupted else int(unfinished > 0)


def run_cell(job: Job, preload: bool) -> tuple[Record, Supervisor]:
    supervisor = supervisor_for(job)
    try:
        record = supervisor.run(preload)
    except UserError as error:
        record = supervisor.failed("skipped" if isinstance(error, CannotRunHere) else "error", str(error))
    file_result(supervisor, record)
    return record, supervisor


def _run_in_turn(cells: list[Cell], folder: Path) -> None:
    from nmt.reporting.summary import one_line

    for number, cell in enumerate(cells, 1):
        print(f"[{number}/{len(cells)}] {cell.label}", file=sys.stderr)
        _begin(cell, folder)
        record, supervisor = run_cell(cell.job, preload=True)
        if supervisor.refused and record.status == "error" and record.failure and number == 1:
            key = _DECIDED_BY.get(supervisor.phase)
            if key and all(other.identity["config"].get(key) == cell.identity["config"].get(key) for other in cells):
                raise UserError(record.failure.message)
        print(f"  {one_line(record)}", file=sys.stderr)
        if supervisor.signals:
            raise KeyboardInterrupt


def _place(cells: list[Cell], sweep_folder: Path) -> list[Cell]:
    """A cell goes where an equal one went before, under whatever name, and otherwise in a folder of its own."""
    earlier = {}
    for path in sorted(sweep_folder.rglob(folders.SETTINGS_FILE)):
        if folders.REPLACED not in path.relative_to(sweep_folder).parts and path.parent != sweep_folder:
            with suppress(UserError):
                earlier[path.parent] = folders.load_settings(path.parent)
    placed: dict[Path, Cell] = {}
    for cell in cells:
        equal = (folder for folder, identity in earlier.items() if identity == cell.identity and folder not in placed)
        free = (folder for folder in folders.numbered(cell.job.folder) if folder not in placed and not folder.exists())
        folder = next(equal, None) or next(free)
        placed[folder] = replace(cell, job=replace(cell.job, folder=folder))
    return list(placed.values())


def _begin(cell: Cell, sweep_folder: Path) -> None:
    if cell.job.folder.exists():
        folders.set_aside(cell.job.folder, sweep_folder)
    folders.save_settings(cell.job.folder, cell.identity)
    Supervisor(cell.job).failed("error", "The cell was queued, but has not started.").save(cell.job.folder)


def _load(cell: Cell) -> Record | None:
    try:
        return Record.load(cell.job.folder)
    except UserError:
        return None


def _is_done(cell: Cell) -> bool:
    return (record := _load(cell)) is not None and is_finished(record)
