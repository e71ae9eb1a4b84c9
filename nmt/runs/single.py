"""One run in its folder, alone or as a sweep's cell."""

import shutil
import signal
from contextlib import suppress
from itertools import count

from nmt.errors import UserError
from nmt.measure.record import FILE_NAME, Record
from nmt.runs import folders
from nmt.runs.supervisor import Job, Supervisor
from nmt.runs.torchrun import is_first_rank

ERROR_FILE = "error.log"
INTERRUPTED = 128 + signal.SIGINT


def supervisor_for(job: Job) -> Supervisor:
    """It keeps result.json true at every moment, so that no kill leaves a run without a record."""

    def save(record: Record) -> None:
        with suppress(OSError):  # a disk that is full for a moment must not end the run
            record.save(job.folder)

    return Supervisor(job, on_progress=save)


def file_result(supervisor: Supervisor, record: Record) -> None:
    folder = supervisor.job.folder
    if supervisor.traceback and record.failure:
        (folder / ERROR_FILE).write_text(supervisor.traceback, encoding="utf-8", errors="backslashreplace")
        record.failure.remedy = f"The traceback is in {folder / ERROR_FILE}."
    record.save(folder)
    from nmt.reporting.board import log_result  # slow, so only once the record is safe

    log_result(record, folder)


def is_finished(record: Record) -> bool:
    """Whether it is a finding, which running again would only repeat."""
    statuses = {record.status, *(row["status"] for row in record.measurements)}
    return not statuses & {"error", "interrupted"}


def run_alone(job: Job, resuming: bool) -> int:
    """Run, report and give the exit code."""
    if not is_first_rank():
        return _exit_code(Supervisor(job).run())
    with folders.claimed(job.folder):
        if not resuming and folders.holds_a_run(job.folder):
            raise UserError(
                f"{job.folder} already holds a run. Choose another hydra.run.dir, or delete it"
                + (f", or continue it with resume={job.folder}." if job.kind == "train" else ".")
            )
        record = _run_or_leave_no_trace(job)
    if job.kind == "train":
        from nmt.reporting.summary import summarize

        print(summarize(record), f"Results are in {job.folder}", sep="\n")
    else:
        from nmt.reporting.report import publish

        publish([record], job.folder)
    return _exit_code(record)


def _run_or_leave_no_trace(job: Job) -> Record:
    folder, supervisor = job.folder, supervisor_for(job)
    result, settings = folder / FILE_NAME, folder / folders.SETTINGS_FILE
    earlier_result = next(path for n in count(1) if not (path := folder / f"result.{n}.json").exists())
    earlier_settings = folders.load_settings(folder) if settings.exists() else None
    if result.exists():
        shutil.copy2(result, earlier_result)
    folders.save_settings(folder, folders.stored_form(job.config))
    before = {*folder.iterdir(), result}
    try:
        record = supervisor.run()
    except UserError as error:
        if earlier_settings:
            folders.save_settings(folder, earlier_settings)
        if earlier_result.exists():
            earlier_result.replace(result)
        elif earlier_settings or set(folder.iterdir()) - before:  # work was under way, as when a disk fills
            file_result(supervisor, supervisor.failed("error", str(error)))
        else:
            for path in (result, settings, folder / folders.LOCK_FILE):
                path.unlink(missing_ok=True)
            with suppress(OSError):
                folder.rmdir()
        raise
    file_result(supervisor, record)
    return record


def _exit_code(record: Record) -> int:
    if record.status == "interrupted":
        return INTERRUPTED
    return 0 if (record.status == "ok" if record.kind == "train" else is_finished(record)) else 1
