"""The supervised process: it runs one measurement and reports to its parent through a pipe."""

import atexit
import faulthandler
import gc
import json
import logging
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nmt import collector
from nmt.config import RunConfig
from nmt.errors import UserError
from nmt.measure import phase
from nmt.measure.record import Failure, Status
from nmt.runs.processes import SHIELDED_SIGNALS


@dataclass
class Started:
    """Sent as soon as it is known, so that a run that dies is still filed under its hardware."""

    device: str
    machine: dict[str, Any]


@dataclass
class Crash:
    summary: str
    traceback: str


@dataclass
class NoMemory:
    """Outside the measurement's own care, as when a card is too full to be opened at all."""

    status: Status
    failure: Failure


@dataclass
class LogLine:
    text: str
    is_warning: bool


class _LogToParent(logging.Handler):
    def __init__(self, parent: Connection) -> None:
        super().__init__()
        self.parent = parent

    def emit(self, record: logging.LogRecord) -> None:
        self.parent.send(LogLine(record.getMessage(), record.levelno >= logging.WARNING))


def work(function: str, config: RunConfig, folder: Path, environment: dict[str, str], parent: Connection) -> None:
    """Sends each phase's name, LogLines, one Started, and last a Record, a UserError, a NoMemory or a Crash."""
    os.setsid()  # a terminal's Ctrl-C now reaches only the parent, which passes it on once
    os.environ.clear()
    os.environ.update(environment)  # a fork server's copy may be stale
    faulthandler.enable()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing to save until the measurement installs its own handler
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SHIELDED_SIGNALS)
    phase.on_change(parent.send)
    log = logging.getLogger("nmt")
    log.setLevel(logging.INFO)
    log.handlers, log.propagate = [_LogToParent(parent)], False
    threading.excepthook = _report_thread_error
    try:
        with collector.paused():
            from nmt.measure.device import select_device
            from nmt.measure.machine import machine_facts

            device = select_device(config.device)
            parent.send(Started(str(device), machine_facts(device)))
            measure = pkgutil.resolve_name(function)
            gc.freeze()  # the modules stay for good, so later collections need not walk them
        record = measure(config, folder)
        json.dumps(asdict(record), allow_nan=False)  # a record that cannot be saved fails this cell, not the sweep
        parent.send(record)
    except UserError as error:
        parent.send(error)
    except KeyboardInterrupt:  # the parent knows that it asked for this
        pass
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        crash = Crash(f"{type(error).__name__}: {first_line}", traceback.format_exc())
        parent.send(_full_card(error, config) or crash)
    atexit.register(_leave_at_once)


def _leave_at_once() -> None:
    """As a fork server's children do. Taking torch apart object by object would cost most of a second."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):  # it may be full, closed or absent
            stream.flush()
    os._exit(0)


def _full_card(error: Exception, config: RunConfig) -> NoMemory | None:
    if "CUDA" not in str(error):
        return None
    import torch

    from nmt.measure.memory import memory_status, out_of_memory

    index = int((config.device or "").partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    failure = out_of_memory(error, phase.current(), torch.device("cuda", index))
    return NoMemory(memory_status(failure), failure) if failure else None


def _report_thread_error(details: threading.ExceptHookArgs) -> None:
    """TensorBoard's thread hands its error to the next write, which reports it without a traceback."""
    if not type(details.thread).__module__.startswith("tensorboard."):
        threading.__excepthook__(details)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)  # this process and any that it started
