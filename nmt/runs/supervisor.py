"""Runs one measurement in a fresh process, and turns every way in which it can end into a record."""

import multiprocessing
import os
import re
import signal
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

from nmt.config import RunConfig, TrainConfig
from nmt.errors import UserError
from nmt.measure import phase
from nmt.measure.machine import host_facts
from nmt.measure.record import GB, Failure, Record, Status
from nmt.runs import processes, torchrun
from nmt.runs.run_log import RunLog
from nmt.runs.torchrun import is_first_rank, ranks
from nmt.runs.worker import Crash, LogLine, NoMemory, Started, work
from nmt.signals import handling

POLL_S = 0.25
MEMORY_POLL_S = 0.02
SUSPENSION_S = 2.0  # a longer gap between two polls is no time of the run's
GRACE_S = 20.0  # to save and exit; torchrun kills its ranks after 30 s
HANG_ALLOWANCE_S = 900.0
UNBOUNDED_PHASES = ("loading data", "validation", "testing")  # as long as the user's corpus makes them
WORKING_PHASES = ("training", "validation", "testing")
PRELOADED = ["nmt.runs.worker", "nmt.training.run", "triton", "langcodes"]  # none of them touches CUDA


@dataclass(frozen=True)
class Job:
    function: str  # "module:function", from (config, folder) to a Record
    kind: str
    config: RunConfig
    folder: Path
    command: str

    @property
    def is_resumed(self) -> bool:
        return isinstance(self.config, TrainConfig) and self.config.resume is not None


def hang_limit(config: RunConfig) -> float | None:
    """The default limit on one phase. Only a run that is bounded by time can be known to be overdue."""
    if not isinstance(config, TrainConfig):  # a hardware benchmark, in which each case is a phase
        return HANG_ALLOWANCE_S + 4 * (getattr(config, "cell_seconds", None) or 0)
    if config.is_short_benchmark or config.max_seconds:
        return HANG_ALLOWANCE_S + 2 * (config.max_seconds or 0)
    return None


def _kernel_oom_kills() -> int:
    vmstat = Path("/proc/vmstat")
    found = re.search(r"oom_kill (\d+)", vmstat.read_text()) if vmstat.exists() else None
    return int(found[1]) if found else 0


class Supervisor:
    """`on_progress` gets, at each change of phase, the record that should stand if this process too is killed."""

    def __init__(
        self, job: Job, on_progress: Callable[[Record], None] = lambda record: None, log: RunLog | None = None
    ) -> None:
        self.job, self.on_progress, self.log = job, on_progress, log or RunLog()
        self.phase, self.has_begun = phase.STARTING, False  # begun to train, and so to change its folder
        self.device: str | None = None
        self.machine = host_facts()
        self.resident_bytes = 0
        self.signals: list[tuple[int, float]] = []  # what asked us to stop, and when
        self.traceback: str | None = None
        self._outcome: Record | UserError | NoMemory | Crash | None = None
        self._verdict: Record | None = None  # our own reason for ending the process
        self._clock, self._phase_began, self._kill_at = 0.0, 0.0, float("inf")  # it stands still while we are suspended
        self._must_suspend = False
        self._oom_kills = deque([_kernel_oom_kills()], maxlen=20)  # recent counts: an older kill was not ours

    def run(self, preload: bool = False) -> Record:
        """`preload` forks from a server that has torch loaded, which saves seconds on each later call."""
        context: Any = multiprocessing.get_context("forkserver" if preload else "spawn")
        context.set_forkserver_preload([*PRELOADED, self.job.function.partition(":")[0]])
        inbox, outbox = context.Pipe(duplex=False)
        job = self.job
        process = context.Process(target=work, args=(job.function, job.config, job.folder, dict(os.environ), outbox))
        with self._noting_signals(), handling(self._note_ctrl_z, [signal.SIGTSTP]), inbox:
            self._report_progress()
            with processes.signals_blocked(), outbox:
                process.start()
            try:
                self._watch(process, inbox)
            finally:
                processes.signal_with_descendants(process, signal.SIGKILL)
                process.join()
        return self._conclude(process.exitcode)

    def failed(self, status: Status, message: str, remedy: str | None = None, **facts: Any) -> Record:
        config = self.job.config
        return Record(
            status,
            asdict(config),
            self.machine,
            kind=self.job.kind,
            failure=Failure(message, remedy, self.phase, **facts),
            device=self.device,
            precision=config.precision,
            ranks=ranks(),
        )

    @property
    def refused(self) -> bool:
        return isinstance(self._outcome, UserError)

    def _noting_signals(self) -> AbstractContextManager[None]:
        def note(number: int, frame: object) -> None:
            self.signals.append((number, time.monotonic()))

        if ranks() > 1:  # for good: torchrun sends it once any rank has left, which must not cost rank 0 its record
            signal.signal(signal.SIGTERM, note)
        return handling(note)

    def _note_ctrl_z(self, *_: object) -> None:
        self._must_suspend = True

    def _suspend_if_asked(self, process: BaseProcess) -> None:
        if self._must_suspend:
            with processes.suspended(process):
                self._must_suspend = False
                signal.raise_signal(signal.SIGSTOP)
        elif torchrun.is_suspended():
            with processes.suspended(process):
                while torchrun.is_suspended():
                    time.sleep(POLL_S)

    def _report_progress(self) -> None:
        message = f"The run has not ended: it is still going, or it was killed during {self.phase}."
        self.on_progress(self.failed("error", message))

    def _watch(self, process: BaseProcess, inbox: Connection) -> None:
        """Returns when the process has ended, or is to be killed."""
        passed_on, polled_at = False, time.monotonic()
        while True:
            caps_memory = self.job.config.memory_limit_gb is not None and self.device == "cpu"
            wait([process.sentinel] + ([] if inbox.closed else [inbox]), MEMORY_POLL_S if caps_memory else POLL_S)
            self._suspend_if_asked(process)
            earlier, polled_at = polled_at, time.monotonic()
            self._clock += min(polled_at - earlier, SUSPENSION_S)
            ended = not process.is_alive()
            self._receive(inbox)
            if ended or self._clock > self._kill_at or self._is_asked_twice():
                return
            self.log.say_if_silent(f"Still busy with {self.phase}, after {self._clock - self._phase_began:,.0f} s.")
            self._oom_kills.append(_kernel_oom_kills())
            with suppress(psutil.Error):  # it is zero while the process is being torn down
                self.resident_bytes = psutil.Process(process.pid).memory_info().rss or self.resident_bytes
            if self._outcome or self._verdict:
                continue
            if verdict := self._over_memory_limit(self.resident_bytes):
                self._verdict = verdict
                if not is_first_rank():
                    self._ask_to_stop(process, signal.SIGSTOP, 0)  # the others wait for it meanwhile
                    torchrun.tell_other_ranks(verdict)
                return
            if limit := self._time_limit_passed():
                message = f"The run hung or was too slow: it passed its time limit of {limit:g} s during {self.phase}."
                self._verdict = self.failed("error", message, "If it needs longer, raise timeout_seconds.")
                self._ask_to_stop(process, signal.SIGTERM, min(GRACE_S, limit))
            elif self.signals and not passed_on:
                passed_on = True
                number = signal.SIGINT if self.signals[0][0] == signal.SIGINT else signal.SIGTERM
                self._ask_to_stop(process, number, GRACE_S if ranks() > 1 else float("inf"))
                if number == signal.SIGINT:
                    self.log.say("Stopping. Press Ctrl-C again to stop without saving.", is_warning=True)

    def _is_asked_twice(self) -> bool:
        """One keypress can arrive twice within a moment, through a wrapper and through the terminal."""
        return any(number == signal.SIGINT and when > self.signals[0][1] + 1 for number, when in self.signals)

    def _time_limit_passed(self) -> float | None:
        limit, since = self.job.config.timeout_seconds, 0.0
        if limit is None and self.phase not in UNBOUNDED_PHASES:
            limit, since = hang_limit(self.job.config), self._phase_began
        return limit if limit and self._clock - since > limit else None

    def _ask_to_stop(self, process: BaseProcess, number: int, grace_s: float) -> None:
        assert process.pid is not None
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)
        self._kill_at = min(self._kill_at, self._clock + grace_s)

    def _receive(self, inbox: Connection) -> None:
        while not inbox.closed and inbox.poll():
            try:
                message = inbox.recv()
            except (EOFError, OSError):
                inbox.close()
                return
            if isinstance(message, str):
                self.phase, self._phase_began = message, self._clock
                self.has_begun |= message in WORKING_PHASES
                self._report_progress()
            elif isinstance(message, LogLine):
                self.log.say(message.text, message.is_warning)
            elif isinstance(message, Started):
                self.device, self.machine = message.device, message.machine
                self._report_progress()
            else:
                self._outcome, self._kill_at = message, self._clock + GRACE_S

    def _over_memory_limit(self, held: int) -> Record | None:
        limit = self.job.config.memory_limit_gb
        if limit is None or self.device != "cpu" or held <= limit * GB:
            return None
        message = f"Out of memory during {self.phase}: {held / GB:.2f} GB resident, over memory_limit_gb={limit:g}."
        return self.failed("oom", message, "Use a smaller batch or model, or a higher limit.", held_bytes=held)

    def _conclude(self, exit_code: int) -> Record:
        outcome = self._outcome
        if self._verdict:
            return self._verdict
        if isinstance(outcome, UserError):
            raise outcome
        if isinstance(outcome, Record):  # its own peak shows a spike that fell between two polls
            spiked = outcome.status == "ok" and self._over_memory_limit(outcome.peak_memory_bytes or 0)
            return spiked or outcome
        if isinstance(outcome, NoMemory):
            return replace(self.failed(outcome.status, ""), failure=outcome.failure)
        if isinstance(outcome, Crash):
            self.traceback = outcome.traceback
            return self.failed("error", f"The run crashed during {self.phase}: {outcome.summary.rstrip('.')}.")
        if self.signals and ranks() > 1 and self.signals[0][0] != signal.SIGINT:
            if is_first_rank() and (cause := torchrun.failure_elsewhere()):
                return replace(self.failed(cause[0], ""), failure=cause[1])
            return self.failed("error", f"Another rank died, or the job was cancelled, during {self.phase}.")
        if self.signals:
            return self.failed("interrupted", f"The run was stopped during {self.phase}.")
        if exit_code >= 0:
            return self.failed("error", f"The process exited with code {exit_code} during {self.phase}.")
        held = self.resident_bytes
        if exit_code == -signal.SIGKILL and _kernel_oom_kills() > self._oom_kills[0]:
            message = f"Out of memory during {self.phase}: the kernel killed the run at {held / GB:.2f} GB resident."
            return self.failed("oom", message, "Use a smaller batch or model.", held_bytes=held)
        name = {number.value: number.name for number in signal.Signals}.get(-exit_code, f"signal {-exit_code}")
        return self.failed("error", f"The process was killed by {name} during {self.phase}.", held_bytes=held)
