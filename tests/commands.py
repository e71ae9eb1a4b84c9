"""Running `nmt.train` in tests, and watching its processes."""

import os
import runpy
import signal
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import psutil
from stand_ins import exit_code, train

from nmt.cli import measuring_command
from nmt.config import TrainConfig
from nmt.measure.record import Record

RELEASE_0_2_0 = Path(__file__).parent / "fixtures" / "release_0.2.0"
RELEASE_0_3_0 = RELEASE_0_2_0.with_name("release_0.3.0")


def train_for_real(*arguments, function="faults:run_quickly"):
    return exit_code(measuring_command, "train", TrainConfig, function, [*map(str, arguments)])


def run_module(name, *arguments):
    """As `python -m`, in this process."""
    with mock.patch.object(sys, "argv", [name, *arguments]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*found in sys.modules")
        return exit_code(runpy.run_module, name, None, "__main__")


def sweep(*arguments):
    return train("-m", "hydra.sweep.dir=sweep", *arguments)


def results(folder="sweep"):
    return {path.parent.name: Record.load(path.parent) for path in Path(folder).glob("[!.]*/result.json")}


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def started(*command):
    process = subprocess.Popen([sys.executable, *map(str, command)], start_new_session=True, stderr=subprocess.PIPE)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
