"""Real training, which meets the fault that `fault.json` names at its n-th step, translation, write or phase."""

import itertools
import json
import os
import resource
import signal
from pathlib import Path

from nmt import files
from nmt.inference.search import BATCH_BYTES
from nmt.measure import phase
from nmt.training import results, validator
from nmt.training.run import CPU_WARM_UP_SECONDS
from nmt.training.run import run as train
from nmt.training.stepper import Stepper

MOMENTS = {
    "update": (Stepper, "queue"),
    "translation": (validator, "evaluate"),
    "plot": (validator, "log_evaluation"),
    "write": (os, "fsync"),
    "phase": (phase, "enter"),
}
FAULTS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGUSR2", "full disk", "crash")


def strike(fault):
    if fault == "full disk":
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
    elif fault == "crash":
        raise RuntimeError("a bug")
    else:
        os.kill(os.getpid(), signal.Signals[fault])


def run_quickly(config, folder):
    """With no fault, and without the waits that make no difference to a result."""
    files.RETRY_AFTER_S, results.describe_peaks = (), lambda *_: None
    BATCH_BYTES["cpu"], CPU_WARM_UP_SECONDS[False] = 2**24, 0
    return train(config, folder)


def run(config, folder):
    fault, moment, number = json.loads(Path("fault.json").read_text())
    owner, name = MOMENTS[moment]
    original, calls = getattr(owner, name), itertools.count(1)

    def faulty(*arguments):
        if next(calls) == number:
            strike(fault)
        return original(*arguments)

    setattr(owner, name, faulty)
    return run_quickly(config, folder)
