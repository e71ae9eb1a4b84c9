"""One run in its folder, alone or as a sweep's cell."""

import shutil
import signal
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from nmt.config import RunConfig
from nmt.errors import UserError
from nmt.files import with_retries
from nmt.measure.record import FILE_NAME, Record
from nmt.reporting.summary import one_line, summarize
from nmt.runs import folders, torchrun
from nmt.runs.run_log import LOG_FILE, RunLog, tell
from nmt.runs.supervisor import Job, Supervisor

ERROR_FILE = "error.log"
INTERRUPTED = 128 + signal.SIGINT


class Attempt:
    """Keeps result.json true at every moment, so that no kill leaves a run without a record.

    A resumed run's record and settings stay as they were until it gets to work, so a refusal changes nothing.
    """

    def __init__(self, job: Job, settings: dict[str, Any]) -> None:
        self.job, self.settings, self.log = job, settings, RunLog(job.folder)
        self.supervisor = Supervisor(job, self._save_progress, self.log)
        self._has_taken_over = False

    def run(self, preload: bool = False) -> Record:
        """Raises UserError if the run is refused, and leaves it to the caller whether to file that."""
        self.log.keep(self.job.command)
        record = self.supervisor.run(preload)
        self.file(record)
        return record

    def file(self, record: Record) -> None:
        folder, traceback = self.job.folder, self.supervisor.traceback
        if traceback and record.failure:
            with suppress(OSError):
                (folder / ERROR_FILE).write_text(traceback, encoding="utf-8", errors="backslashreplace")
                record.failure.remedy = f"The traceback is in {folder / ERROR_FILE}."
        self.log.keep(summarize(record) if record.kind == "train" else one_line(record))
        with_retries(partial(self._save, record))
        from nmt.reporting.board import log_result  # slow, so only once the record is safe

        try:
            log_result(record, folder)
        except OSError as error:
            self.log.say(f"TensorBoard lacks this result: {error}", is_warning=True)

    def _save_progress(self, record: Record) -> None:
        if self.supervisor.has_begun or not self.job.is_resumed:
            with suppress(OSError):  # a disk that is full for a moment must not end the run
                self._save(record)

    def _save(self, record: Record) -> None:
        folder = self.job.folder
        if not self._has_taken_over:
            folders.save_settings(folder, self.settings)
            if self.job.is_resumed and (folder / FILE_NAME).exists():
                unused = next(path for n in count(1) if not (path := folder / f"result.{n}.json").exists())
                shutil.copy2(folder / FILE_NAME, unused)
            self._has_taken_over = True
        record.command = self.job.command
        record.save(folder)


def is_finished(record: Record) -> bool:
    """Whether it is a finding, which running again would only repeat."""
    statuses = {record.status, *(row["status"] for row in record.measurements)}
    return not statuses & {"error", "interrupted"}


def exit_code(record: Record) -> int:
    if record.status == "interrupted":
        return INTERRUPTED
    return 0 if (record.status == "ok" if record.kind == "train" else is_finished(record)) else 1


def finished_earlier(config: RunConfig, folder: Path) -> Record | None:
    """The folder's record, if these very settings have already run to their end there."""
    record = folders.load_record(folder)
    if not (record and is_finished(record)):
        return None
    if folders.identity({"config": record.config}) != folders.identity(folders.stored_form(config)):
        return None
    if torchrun.is_first_rank():
        print(summarize(record) if record.kind == "train" else one_line(record))
        print(f"This run finished earlier. Its results are in {folder}")
    return record


def require_usable_folder(job: Job) -> None:
    folder = job.folder
    if not job.is_resumed and folders.holds_a_run(folder):
        raise UserError(
            f"{folder} already holds a run. Choose another hydra.run.dir, or delete it"
            + (f", or continue it with resume={folder}." if job.kind == "train" else ".")
        )
    if job.is_resumed and not folders.can_continue(folder):  # one that was stopped this early starts again
        if (earlier := folders.load_record(folder)) and earlier.status == "ok":
            raise UserError(f"{folder} has no checkpoint to continue from. checkpoint.save=true keeps one.")
        tell(f"{folder} has no checkpoint yet, so it starts from its beginning.")
    if job.kind != "train":
        from nmt.reporting.report import require_free

        require_free(folder)


def run_alone(job: Job) -> Record:
    """Run and report, in a folder that this process has claimed."""
    inputs = folders.load_settings(job.folder).get("inputs") if job.is_resumed else None
    if inputs is not None:  # it is a sweep's cell, which the sweep must still recognise
        inputs = folders.input_digests(job.config, inputs)
    attempt = Attempt(job, folders.stored_form(job.config, inputs))
    try:
        record = attempt.run()
    except UserError as error:
        if attempt.supervisor.has_begun:  # as when a disk fills
            attempt.file(attempt.supervisor.failed("error", str(error)))
        elif not job.is_resumed:
            for name in (FILE_NAME, folders.SETTINGS_FILE, LOG_FILE, folders.LOCK_FILE):
                (job.folder / name).unlink(missing_ok=True)
            with suppress(OSError):
                job.folder.rmdir()
        raise
    if job.kind == "train":
        print(summarize(record), f"Results are in {job.folder}", sep="\n")
    else:
        from nmt.reporting.report import publish

        publish([record], job.folder)
    return record


def run_beside_first_rank(job: Job) -> Record:
    """It writes nothing, and speaks only of an error that the first rank may never learn of."""
    supervisor = Supervisor(job)
    try:
        record = supervisor.run()
    except UserError as error:
        torchrun.tell_other_ranks(supervisor.failed("error", str(error)))
        raise
    if record.status in ("error", "oom") and not supervisor.signals:
        tell(f"{supervisor.traceback or ''}{torchrun.rank_prefix()}{one_line(record)}")
        torchrun.tell_other_ranks(record)
    return record
