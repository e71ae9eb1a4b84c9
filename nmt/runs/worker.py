"""The supervised process: it runs one measurement and reports to its parent through a pipe."""

import faulthandler
import json
import multiprocessing
import os
import pkgutil
import signal
import threading
import traceback
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from nmt.config import RunConfig
from nmt.errors import UserError
from nmt.measure import phase

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass
class Started:
    """Sent as soon as it is known, so that a run that dies is still filed under its hardware."""

    device: str
    machine: dict[str, Any]


@dataclass
class Crash:
    summary: str
    traceback: str


def work(function: str, config: RunConfig, folder: Path, environment: dict[str, str], parent: Connection) -> None:
    """Sends each phase's name, one Started, and last a Record, a UserError or a Crash."""
    os.setsid()  # a terminal's Ctrl-C now reaches only the parent, which passes it on once
    os.environ.clear()
    os.environ.update(environment)  # a fork server's copy may be stale
    faulthandler.enable()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing to save until the measurement installs its own handler
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    phase.on_change(parent.send)
    try:
        from nmt.measure.device import select_device
        from nmt.measure.machine import machine_facts

        device = select_device(config.device)
        parent.send(Started(str(device), machine_facts(device)))
        record = pkgutil.resolve_name(function)(config, folder)
        json.dumps(asdict(record), allow_nan=False)  # a record that cannot be saved fails this cell, not the sweep
        parent.send(record)
    except UserError as error:
        parent.send(error)
    except KeyboardInterrupt:  # the parent knows that it asked for this
        pass
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        parent.send(Crash(f"{type(error).__name__}: {first_line}", traceback.format_exc()))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)  # this process and any that it started
