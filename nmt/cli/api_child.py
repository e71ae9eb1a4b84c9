"""The process behind `nmt.run` and `nmt.run_sweep`: the command, which leaves its records or its error in a file."""

import os
import pickle
import signal
import sys
import threading
from pathlib import Path

from nmt.cli import TRAINING, parse_arguments
from nmt.config import TrainConfig
from nmt.errors import UserError
from nmt.measure.record import Record


def train(argv: list[str]) -> list[Record]:
    # Imported here because every supervised process imports this module again.
    from hydra.types import RunMode

    from nmt.cli.composer import Composer
    from nmt.cli.jobs import Invocation
    from nmt.cli.launch import launch

    arguments = parse_arguments("train", argv)
    if arguments.help or arguments.cfg:
        raise UserError("--help and --cfg only print, so they belong on the command line.")
    composer = Composer("train", TrainConfig, arguments.config_dir)
    overrides = composer.parse(arguments.overrides, arguments.multirun)
    if not arguments.multirun:
        composer.refuse_lists(overrides, "Call nmt.run_sweep to sweep over them")
        if composer.compose(overrides).hydra.mode == RunMode.MULTIRUN:
            raise UserError("These settings make a sweep: call nmt.run_sweep.")
    return launch(Invocation(composer, TRAINING, argv), overrides, arguments.multirun).records


def _stop_with_caller() -> None:
    """The caller holds the other end of stdin, and writes nothing to it."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_with_caller, daemon=True).start()
    answer: list[Record] | BaseException
    try:
        answer = train(sys.argv[2:])
    except (UserError, OSError, KeyboardInterrupt) as error:
        answer = error
    Path(sys.argv[1]).write_bytes(pickle.dumps(answer))
