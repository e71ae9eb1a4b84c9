"""What a lone run and a sweep share: from a composed config to a job, and running that as one of Hydra's jobs."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hydra.core.override_parser.types import Override
from hydra.core.utils import JobReturn, configure_log, run_job
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from nmt.cli.composer import Composer
from nmt.cli.fine_tuning import Origins
from nmt.cli.hydra_internals import Callbacks
from nmt.config import RunConfig
from nmt.errors import UserError
from nmt.measure.objective import OBJECTIVES
from nmt.measure.record import Record
from nmt.runs.supervisor import Job

# Each would change the supervisor, but not the process that does the work.
REFUSED = {"hydra.job.chdir": "Files go to the run's folder as it is", "hydra.job.env_set": "Set it in the shell"}


class Outcome(NamedTuple):
    exit_code: int
    records: list[Record]


class Invocation:
    def __init__(self, composer: Composer, function: str, argv: list[str]) -> None:
        self.composer, self.function, self.argv = composer, function, argv
        self.origins = Origins(composer)

    def checked(self, composed: DictConfig) -> RunConfig:
        for key, advice in REFUSED.items():
            if OmegaConf.select(composed, key):
                raise UserError(f"{key} is not supported, because a run has a process of its own. {advice}.")
        self.origins.fill_in(composed)
        config = self.composer.settings(composed)
        if hasattr(config, "data"):
            config.data.make_paths_absolute()
        return config

    def job(self, config: RunConfig, folder: Path) -> Job:
        line = shlex.join(["python", "-m", f"nmt.{self.composer.name}", *self.argv])
        return Job(self.function, getattr(config, "kind", self.composer.name), config, folder, line)

    def context(self, composed: DictConfig) -> HydraContext:
        """With the user's callbacks. They and the plugins speak through Hydra's log."""
        if composed.hydra.callbacks or not is_basic(composed.hydra.sweeper):
            configure_log(composed.hydra.hydra_logging, composed.hydra.verbose)
        with self.composer.explained():
            return HydraContext(config_loader=self.composer.loader, callbacks=Callbacks(composed))


def is_basic(plugin: DictConfig) -> bool:
    """Whether a sweeper or a launcher is the one that Hydra comes with."""
    return plugin._target_.rpartition(".")[2] in ("BasicSweeper", "BasicLauncher")


def typed(overrides: list[Override]) -> list[tuple[str, str]]:
    """The single values that were given for the command's own settings."""
    return [
        (each.key_or_group, each.get_value_element_as_str().strip("'\""))
        for each in overrides
        if not each.is_hydra_override() and not each.is_sweep_override() and each.key_or_group != "launcher"
    ]


def objective_of(record: Record) -> float | None:
    """A hardware benchmark has none."""
    return OBJECTIVES[record.config["objective"]].of(record) if record.kind == "train" else None


def as_hydra_job(
    work: Callable[[], Record], composed: DictConfig, context: HydraContext, folder: Path
) -> tuple[Record, JobReturn]:
    """Between the callbacks of a job, which find its folder in `hydra.runtime.output_dir`."""
    endings: list[Record | Exception] = []  # reading an error from the JobReturn would print it

    def task(_: DictConfig) -> float | None:
        try:
            record = work()
        except Exception as error:
            endings.append(error)
            raise
        endings.append(record)
        return objective_of(record)

    composed.hydra.run.dir = str(folder).replace("${", "\\${")
    returned = run_job(task, composed, "hydra.run.dir", None, context)
    if isinstance(ending := endings[0], Exception):
        raise ending
    return ending, returned
