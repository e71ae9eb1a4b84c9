"""Turns a measuring command's line into one run or a sweep. Every cell is checked before anything is written."""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from nmt.cli.composer import Composer
from nmt.errors import UserError
from nmt.runs import folders
from nmt.runs.single import run_alone
from nmt.runs.supervisor import Job
from nmt.runs.sweep import Cell, run_cell, run_sweep
from nmt.runs.torchrun import is_first_rank, ranks


def launch(composer: Composer, function: str, overrides: list[Override], multirun: bool) -> int:
    composed = composer.compose(overrides)
    if multirun or composed.hydra.mode == RunMode.MULTIRUN:
        return _sweep(composer, function, overrides, composed)
    composer.refuse_lists(overrides, "Add -m to sweep over them")
    resumed = composed.get("resume")
    if resumed is not None:
        resumed = Path(resumed).expanduser()
        composer.start_from(folders.load_settings(resumed)["config"] | {"resume": None})
        composed = composer.compose(overrides)
    config = _checked(composer, composed)
    chosen = composer.folder(composed, "hydra.run.dir")
    if resumed is not None:
        config.resume = str(resumed)
        if chosen and chosen.resolve() != resumed.resolve() and is_first_rank():
            print(f"A resumed run continues in {resumed}, so hydra.run.dir is not used.", file=sys.stderr)
    folder = resumed or chosen
    if folder is None:
        folder = folders.make_dated(folders.name_from(_typed(overrides))) if is_first_rank() else Path(os.devnull)
    return run_alone(Job(function, _kind(composer, config), config, folder), resuming=resumed is not None)


def _sweep(composer: Composer, function: str, overrides: list[Override], composed: DictConfig) -> int:
    if ranks() > 1:
        raise UserError("A sweep cannot run under torchrun. Start one job a cell, then join them with nmt.report.")
    grid = composer.expand(composed, overrides)
    cells_composed = [composer.compose(cell) for cell in grid]
    if any(each.get("resume") is not None for each in cells_composed):
        raise UserError("resume continues one run. To continue a sweep, repeat it with the same hydra.sweep.dir.")
    configs = [_checked(composer, each) for each in cells_composed]
    typed = [_typed(cell) for cell in grid]
    shared = set(typed[0]).intersection(*typed) if len(grid) > 1 else set()
    name = folders.name_from(
        [*(each for each in _typed(overrides) if each[0] == "sweep")] or [("cells", str(len(grid)))]
    )
    folder = composer.folder(composed, "hydra.sweep.dir") or folders.make_dated(name)
    cells: list[Cell] = []
    for number, (cell, each, config) in enumerate(zip(grid, cells_composed, configs, strict=True)):
        own = [setting for setting in typed[number] if setting not in shared]
        each.hydra.job.num = each.hydra.job.id = number
        subfolder = composer.folder(each, "hydra.sweep.subdir") or folders.name_from(own)
        job = Job(function, _kind(composer, config), config, folder / subfolder)
        label = " ".join(f"{key}={value}" for key, value in own)
        cells.append(Cell(job, label, folders.identity(config), [str(each.input_line) for each in cell]))
    is_local = composed.hydra.launcher._target_.endswith(".BasicLauncher")
    return run_sweep(cells, folder, None if is_local else partial(_hand_to_launcher, composer, composed, folder))


def _checked(composer: Composer, composed: DictConfig) -> Any:
    for key in ("hydra.job.chdir", "hydra.job.env_set", "hydra.callbacks"):
        if OmegaConf.select(composed, key):
            raise UserError(f"{key} is not supported, because runs start outside Hydra's own job runner.")
    config = composer.settings(composed)
    if hasattr(config, "data"):
        config.data.make_paths_absolute()
    return config


def _kind(composer: Composer, config: Any) -> str:
    return getattr(config, "kind", composer.name)


def _typed(overrides: list[Override]) -> list[tuple[str, str]]:
    return [
        (each.key_or_group, each.get_value_element_as_str().strip("'\""))
        for each in overrides
        if not each.is_hydra_override() and not each.is_sweep_override() and each.key_or_group != "launcher"
    ]


def _hand_to_launcher(composer: Composer, composed: DictConfig, folder: Path, cells: list[Cell]) -> None:
    """Run the cells through a Hydra launcher plugin, such as submitit's. They must share this file system."""
    composed.hydra.sweep.dir = str(folder.absolute())
    HydraConfig.instance().set_config(composed)
    task = partial(_run_launched, [cell.job for cell in cells])
    context = HydraContext(config_loader=composer.loader, callbacks=Callbacks())
    launcher = Plugins.instance().instantiate_launcher(context, task, composed)
    # Hydra would make a folder for each job and log to it, but the cells have theirs already.
    placed = composer.parse([f"hydra.sweep.dir={folder.absolute()}", "hydra.sweep.subdir=.", "hydra/job_logging=none"])
    print(f"Waiting for {len(cells)} jobs.", file=sys.stderr)
    try:
        launcher.launch([cell.overrides + [str(each.input_line) for each in placed] for cell in cells], 0)
    except (Exception, KeyboardInterrupt) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        print(f"Stopped waiting: {cause}\nJobs may still be running; nmt.report will add them.", file=sys.stderr)
        if isinstance(error, KeyboardInterrupt):
            raise


def _run_launched(jobs: list[Job], composed: DictConfig) -> None:
    signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))  # submitit's warning of a time limit
    run_cell(jobs[int(HydraConfig.get().job.num)], preload=False)
