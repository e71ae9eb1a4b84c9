"""A sweep: where its cells go, which of them still need running, running them, and its report."""

import signal
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nmt.config import TrainConfig
from nmt.errors import CannotRunHere, UserError
from nmt.measure import phase
from nmt.measure.record import Record
from nmt.reporting.summary import one_line
from nmt.runs import folders
from nmt.runs.reuse import Platform
from nmt.runs.run_log import LOG_FILE, tell
from nmt.runs.single import Attempt, is_finished
from nmt.runs.supervisor import Job, Supervisor

# A refusal in one of these phases depends on this setting alone. If all cells share it, all would be refused.
_DECIDED_BY = {phase.STARTING: "device", "loading data": "data"}


@dataclass(frozen=True)
class PlannedRun:
    """One cell of a sweep, before it has a result."""

    job: Job
    label: str  # its swept settings
    settings: dict[str, Any]  # as they are stored in its folder

    @property
    def record(self) -> Record | None:
        return folders.load_record(self.job.folder)

    @property
    def is_finished(self) -> bool:
        return (record := self.record) is not None and is_finished(record)

    @property
    def needs_running(self) -> bool:
        return not (record := self.record) or not is_finished(record) or record.disturbed is not None


class Sweep:
    """Its cells arrive in batches, since a sweeper may choose the next ones from the results so far."""

    def __init__(self, folder: Path, swept_keys: Collection[str], is_local: bool) -> None:
        self.folder, self.swept_keys, self.platform = folder, swept_keys, Platform(is_local)
        self.runs: dict[Path, PlannedRun] = {}
        self._is_first = True
        self._earlier: dict[str, list[Path]] = defaultdict(list)  # by identity
        for path in sorted(folder.rglob(folders.SETTINGS_FILE)):
            if folders.REPLACED not in path.relative_to(folder).parts and path.parent != folder:
                with suppress(UserError):
                    self._earlier[folders.identity(folders.load_settings(path.parent))].append(path.parent)

    def place(self, run: PlannedRun) -> PlannedRun:
        """A cell goes where an equal one went before, under whatever name, and otherwise in a folder of its own."""
        equal = (each for each in self._earlier[folders.identity(run.settings)] if self._can_reuse(each, run))
        free = (each for each in folders.numbered(run.job.folder) if each not in self.runs and not each.exists())
        folder = next(equal, None) or next(free)
        self.runs[folder] = replace(run, job=replace(run.job, folder=folder))
        return self.runs[folder]

    def _can_reuse(self, folder: Path, run: PlannedRun) -> bool:
        record = folders.load_record(folder)
        return folder not in self.runs and (record is None or self.platform.matches(record, run.job))

    def queue(self, run: PlannedRun) -> None:
        """Make its folder ready. What an earlier attempt trained is continued, unless it was disturbed."""
        folder, record = run.job.folder, run.record
        if folder.exists():
            with folders.claimed(folder):  # a job of an earlier command may still be at work
                if folders.can_continue(folder) and not (record and record.disturbed):
                    return
                folders.set_aside(folder, self.folder)
        folders.save_settings(folder, run.settings)
        Supervisor(run.job).failed("error", "The cell was queued, but has not started.").save(folder)

    def run_here(self, run: PlannedRun) -> Record:
        record, supervisor = _attempt(run, preload=True)
        is_first, self._is_first = self._is_first, False
        if is_first and supervisor.refused and record.status == "error" and record.failure:
            key = _DECIDED_BY.get(supervisor.phase)
            if key and self._all_cells_share(key):
                raise UserError(record.failure.message)
        tell(f"  {one_line(record)}")
        if supervisor.signals:
            raise KeyboardInterrupt
        return record

    def _all_cells_share(self, key: str) -> bool:
        values = {repr(run.settings["config"].get(key)) for run in self.runs.values()}
        return len(values) == 1 and not any(swept.partition(".")[0] == key for swept in self.swept_keys)

    def report(self) -> list[Record]:
        from nmt.reporting.report import publish

        runs = list(self.runs.values())
        if records := [record for run in runs if (record := run.record)]:
            publish(records, self.folder, plan=getattr(runs[0].job.config, "plan", None))
        unfinished = sum(not run.is_finished for run in runs)
        disturbed = sum(run.needs_running for run in runs) - unfinished
        counts = {"did not finish": unfinished, "were disturbed": disturbed}
        if said := " and ".join(f"{count} of {len(runs)} cells {what}" for what, count in counts.items() if count):
            tell(f"{said}. To run only those, repeat the command with hydra.sweep.dir={self.folder}")
        return records


def run_as_batch_job(run: PlannedRun) -> Record:
    """In a launcher's own process. A batch system may start it again, to continue."""
    if (record := run.record) and is_finished(record):
        return record
    record, supervisor = _attempt(run, preload=False)
    was_warned = any(number == signal.SIGUSR2 for number, _ in supervisor.signals)
    if was_warned and not is_finished(record) and callable(signal.getsignal(signal.SIGUSR2)):
        signal.raise_signal(signal.SIGUSR2)  # now that all is saved, submitit's handler may requeue the job
    return record


def _attempt(run: PlannedRun, preload: bool) -> tuple[Record, Supervisor]:
    job = run.job
    with folders.claimed(job.folder):
        has_started = folders.can_continue(job.folder) or (job.folder / LOG_FILE).exists()
        if has_started and isinstance(job.config, TrainConfig):
            job = replace(job, config=replace(job.config, resume=str(job.folder)))
        attempt = Attempt(job, run.settings)
        try:
            record = attempt.run(preload)
        except UserError as error:
            record = attempt.supervisor.failed("skipped" if isinstance(error, CannotRunHere) else "error", str(error))
            attempt.file(record)
    return record, attempt.supervisor
