"""The two kinds of command.

    command("score", ScoreConfig, score)                                  # score(config) -> exit code or None
    measuring_command("train", TrainConfig, "nmt.training.run:run")       # run(config, folder) -> Record

A schema is a dataclass with a `validate()` method. `conf/NAME.yaml` is optional: it goes on top of the schema's
defaults, and need not mention the schema or Hydra. A command's module must import nothing slow at its top, and
must make the call under `if __name__ == "__main__"`. Its docstring opens `--help`.
"""

import os
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from nmt.errors import UserError
from nmt.runs.torchrun import rank_prefix

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override

    from nmt.cli.composer import Composer

BAD_INPUT = 2
TRAINING = "nmt.training.run:run"


def command(name: str, schema: type, function: Callable[[Any], int | None], argv: list[str] | None = None) -> NoReturn:
    """A plain command: no run folder, and nothing on stdout but what `function` prints."""

    def start(composer: "Composer", overrides: "list[Override]", multirun: bool) -> int:
        if multirun:
            raise UserError(f"nmt.{name} does not run sweeps: leave out -m.")
        composer.refuse_lists(overrides, "Give one value, or a list as [a,b] where one is allowed")
        return function(composer.settings(composer.compose(overrides))) or 0

    _main(name, schema, start, argv)


def measuring_command(name: str, schema: type, function: str, argv: list[str] | None = None) -> NoReturn:
    """Runs "module:function" in a supervised process for each cell, with folders, records and reports.

    The schema extends RunConfig. If it has a `kind` attribute, that names the records of runs that die.
    """

    def start(composer: "Composer", overrides: "list[Override]", multirun: bool) -> int:
        from nmt.cli.jobs import Invocation
        from nmt.cli.launch import launch

        invocation = Invocation(composer, function, sys.argv[1:] if argv is None else argv)
        return launch(invocation, overrides, multirun).exit_code

    _main(name, schema, start, argv)


def _main(name: str, schema: type, start: Callable[..., int], argv: list[str] | None) -> NoReturn:
    try:
        code = _dispatch(name, schema, start, argv)
        sys.stdout.flush()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    except BrokenPipeError:  # as in `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 128 + signal.SIGPIPE
    except (UserError, OSError) as error:
        # Every rank speaks: it may be alone in failing, and torchrun ends the others as soon as one has left.
        print(f"{rank_prefix()}Error: {error}", file=sys.stderr)
        code = BAD_INPUT
    sys.exit(code)


def parse_arguments(name: str, argv: list[str] | None) -> Namespace:
    parser = ArgumentParser(f"python -m nmt.{name}", add_help=False)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"])
    parser.add_argument("--resolve", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    return parser.parse_intermixed_args(argv)


def _dispatch(name: str, schema: type, start: Callable[..., int], argv: list[str] | None) -> int:
    # Imported here because every supervised process imports the command's module again.
    from omegaconf import OmegaConf

    from nmt.cli.composer import ROOT, Composer

    arguments = parse_arguments(name, argv)
    composer = Composer(name, schema, arguments.config_dir)
    if arguments.help:
        print(f"{sys.modules['__main__'].__doc__ or ''}\n{composer.describe()}".strip())
        return 0
    overrides = composer.parse(arguments.overrides, arguments.multirun)
    if arguments.cfg:
        composer.refuse_lists(overrides, "--cfg shows one cell, so give one value")
        typed = composer.typed(composer.compose(overrides))
        if arguments.cfg == "job":
            print(OmegaConf.to_yaml(typed, resolve=arguments.resolve), end="")
            return 0
        lines = [str(each.input_line) for each in overrides]
        composer.hydra.show_cfg(ROOT, lines, arguments.cfg, package=None, resolve=arguments.resolve)
        return 0
    return start(composer, overrides, arguments.multirun)
