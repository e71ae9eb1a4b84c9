"""Measurements that take no time and end as their settings say, and made-up records for the reports."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path

from nmt.cli import measuring_command
from nmt.config import TrainConfig
from nmt.errors import CannotRunHere, UserError
from nmt.files import checkpoint_path
from nmt.measure import phase
from nmt.measure.machine import machine_facts
from nmt.measure.record import Failure, Record
from nmt.model.nematus.config import NematusConfig
from nmt.signals import STOP_SIGNALS

# batch_size chooses how a stand-in run ends.
NAN, CRASH, KILLED, HANG, HOG, REFUSED, UNSUITED, PATIENT, BAD_CORPUS, LATE_REFUSAL, DISTURBED = range(101, 112)


def record(rate=100.0, margin=0.01, status="ok", hardware="Card", dim=512, dim_word=256, facts=None, **settings):
    config = TrainConfig(model=NematusConfig(dim_word=dim_word, dim=dim), **settings)
    fields = {"precision": config.precision, "batch_size": config.batch_size}
    if status == "ok":
        sizes = {"source_vocab_size": 30000, "target_vocab_size": 30000}
        fields["corpus"] = {"name": "synthetic", "fingerprint": "0123456789", **sizes}
        fields["sentences_per_s"] = rate
        fields["sentences_per_s_ci95"] = margin and [rate * (1 - margin), rate * (1 + margin)]
    else:
        fields["failure"] = Failure(f"Cause of {status}.", "Remedy.")
    return Record(status, asdict(config), {"device_name": hardware}, **fields | (facts or {}))


class RecordingCallback:
    """A Hydra callback that writes down what it hears."""

    def __getattr__(self, hook):
        def note(config, job_return=None, **_):
            facts = [job_return.return_value] if job_return else []
            facts += [os.path.relpath(config.hydra.runtime.output_dir)] if hook == "on_job_start" else []
            with Path("callbacks.jsonl").open("a") as file:
                print(json.dumps([hook.removeprefix("on_"), *facts]), file=file)

        if not hook.startswith("on_"):
            raise AttributeError(hook)
        return note


def exit_code(command, *arguments):
    try:
        command(*arguments)
    except SystemExit as stop:
        return stop.code


def train(*arguments):
    return exit_code(measuring_command, "train", TrainConfig, "stand_ins:run", ["device=cpu", *map(str, arguments)])


def run(config, folder):
    from nmt.measure.device import select_device

    ending = config.batch_size
    phase.enter("loading data")
    if config.data.max_length == BAD_CORPUS:
        raise UserError("The corpus is misaligned.")
    phase.enter("warm-up")
    if ending == REFUSED:
        raise UserError("This change makes no sense.")
    if ending == UNSUITED:
        raise CannotRunHere("This needs a GPU.")
    if ending == CRASH:
        raise RuntimeError("a bug")
    if ending == KILLED:
        os.kill(os.getpid(), signal.SIGKILL)
    held = b"x" * 2**30 if ending == HOG else b""
    if ending in (HANG, HOG):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(100 + len(held))
    phase.enter("training")
    if ending == LATE_REFUSAL:
        raise UserError("The disk is full.")
    status = "nan" if ending == NAN else "ok"
    if ending == PATIENT and config.resume is None:
        received = []
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, frame: received.append(number))
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        (folder / "pids.partial").write_text(f"{os.getpid()} {helper.pid}")
        (folder / "pids.partial").rename(folder / "pids")
        while not received:
            time.sleep(0.01)
        time.sleep(0.6)  # saving
        (folder / "signals").write_text(" ".join(map(str, received)))
        checkpoint_path(folder, "last").parent.mkdir()
        checkpoint_path(folder, "last").touch()
        status = "interrupted"
    result = record(status=status, rate=100.0 + config.seed, facts={"steps": os.getpid()})
    result.machine = machine_facts(select_device(config.device))
    result.config, result.precision = asdict(config), config.precision
    result.batch_size = 64 if config.batch_size == "auto" else config.batch_size
    result.disturbed = "Others were busy." if ending == DISTURBED else None
    return result


if __name__ == "__main__":
    measuring_command("train", TrainConfig, "stand_ins:run")
