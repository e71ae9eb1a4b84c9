"""`nmt.run`, `nmt.run_sweep` and `nmt.load_results`.

A run is the command, in a new interpreter. So the caller needs no `__main__` guard, may be any thread, and keeps its
own signal handlers and its own Hydra.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from nmt.errors import UserError
from nmt.measure.record import Record


def run(*overrides: str) -> Record:
    """`python -m nmt.train`. A failure is the record's status, and bad input raises `nmt.errors.UserError`."""
    (record,) = _command(*_one_by_one("run", overrides))
    return record


def run_sweep(*overrides: str) -> list[Record]:
    """`python -m nmt.train -m`: a record for each cell, in order. The report is written too."""
    return _command("-m", *_one_by_one("run_sweep", overrides))


def load_results(*folders: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The rows of report.csv for the results under these folders, ready for `pandas.DataFrame`."""
    from nmt.reporting.records import load_rows

    return load_rows([Path(folder).expanduser() for folder in _one_by_one("load_results", folders)])


def _one_by_one(function: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            hint = f" Unpack it: nmt.{function}(*arguments)." if isinstance(argument, list | tuple) else ""
            raise UserError(f"nmt.{function} takes each string as an argument of its own, not {argument!r}.{hint}")
    return arguments


def _command(*arguments: str) -> list[Record]:
    # What it prints goes through our own stderr, which is what a notebook shows.
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
    with tempfile.TemporaryDirectory() as folder:
        answer_file = Path(folder) / "answer"
        with subprocess.Popen(
            [sys.executable, "-m", "nmt.cli.api_child", answer_file, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | environment,
            encoding="utf-8",
            errors="replace",
        ) as child:
            _relay_until_it_ends(child)
        if not answer_file.exists():
            raise RuntimeError(f"nmt.train ended with exit code {child.returncode}, and gave no result.")
        answer = pickle.loads(answer_file.read_bytes())
    if isinstance(answer, BaseException):
        raise answer
    return answer


def _relay_until_it_ends(child: "subprocess.Popen[str]") -> None:
    """An interruption is passed on, and raised here once the run has saved."""
    assert child.stdout is not None
    try:
        for line in child.stdout:
            sys.stderr.write(line)
        child.wait()
    except KeyboardInterrupt:
        child.send_signal(signal.SIGINT)
        _relay_until_it_ends(child)
        raise
