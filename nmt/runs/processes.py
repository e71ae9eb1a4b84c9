"""Signalling a worker. It leads a process group of its own, so nothing reaches it from the terminal."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess

from nmt.signals import STOP_SIGNALS

SHIELDED_SIGNALS = (*STOP_SIGNALS, signal.SIGTSTP)


@contextmanager
def signals_blocked() -> Iterator[None]:
    """A new process inherits the block, so no Ctrl-C reaches it before it has left the terminal's group."""
    resource_tracker.ensure_running()  # starting it would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SHIELDED_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def signal_with_descendants(process: BaseProcess, number: int) -> None:
    assert process.pid is not None
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)
    if process.is_alive():  # it has no group in its first moments
        with suppress(ProcessLookupError):
            os.kill(process.pid, number)


@contextmanager
def suspended(process: BaseProcess) -> Iterator[None]:
    """A stopped worker cannot notice its parent's death, so a shell wakes it when our end of a pipe closes."""
    wake = f"read nothing; kill -s CONT -- {process.pid} -{process.pid}"
    with subprocess.Popen(["sh", "-c", wake], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True):
        signal_with_descendants(process, signal.SIGSTOP)
        yield
