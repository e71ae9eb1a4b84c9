"""Turns a measuring command's line into one run or a sweep."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig

from nmt.cli import brief_cells
from nmt.cli.composer import ROOT, Composer
from nmt.cli.fine_tuning import require_outside_origin
from nmt.cli.jobs import Invocation, Outcome, as_hydra_job, typed
from nmt.cli.multirun import run_sweep
from nmt.config import TrainConfig
from nmt.model.families import with_names_given_again
from nmt.runs import folders, single
from nmt.runs.torchrun import is_first_rank


def launch(invocation: Invocation, overrides: list[Override], multirun: bool) -> Outcome:
    composed = invocation.composer.compose(overrides)
    if multirun or composed.hydra.mode == RunMode.MULTIRUN:
        return run_sweep(invocation, overrides, composed)
    invocation.composer.refuse_lists(overrides, "Add -m to sweep over them")
    composed, folder = _with_resumed_settings(invocation.composer, overrides, composed)
    composed.hydra.mode = RunMode.RUN
    config = invocation.checked(composed)
    if isinstance(config, TrainConfig) and config.resume:
        _lift_sweeps_minimum(config, overrides, folders.load_settings(Path(config.resume)))
    require_outside_origin(folder, config)
    if folder and _is_requeued() and (record := single.finished_earlier(config, folder)):
        return Outcome(single.exit_code(record), [record])
    if not is_first_rank():
        record = single.run_beside_first_rank(invocation.job(config, folder or Path(os.devnull)))
        return Outcome(single.exit_code(record), [record])
    context = invocation.context(composed)
    job = invocation.job(config, folder or folders.make_dated(folders.name_from(typed(overrides))))
    with folders.claimed(job.folder):
        single.require_usable_folder(job)
        context.callbacks.on_run_start(config=composed, config_name=ROOT)
        record, returned = as_hydra_job(partial(single.run_alone, job), composed, context, job.folder)
        context.callbacks.on_run_end(config=composed, config_name=ROOT, job_return=returned)
    return Outcome(single.exit_code(record), [record])


def _with_resumed_settings(
    composer: Composer, overrides: list[Override], composed: DictConfig
) -> tuple[DictConfig, Path | None]:
    """Also the run's folder, unless it is to get a new one."""
    chosen = composer.folder(composed, "hydra.run.dir")
    resumed = _folder_to_resume(composed, chosen)
    if resumed:
        stored = folders.load_settings(resumed)["config"]
        composer.start_from(stored | {"resume": None})
        composed = composer.compose(overrides)
        with_names_given_again(stored["model"], composed.model, resumed)
        if composed.init_from:  # so that the first command can be repeated with resume=
            composed.init_from = str(Path(composed.init_from).expanduser().absolute())
        composed.resume = str(resumed)
        if chosen and chosen.resolve() != resumed.resolve() and is_first_rank():
            print(f"A resumed run continues in {resumed}, so hydra.run.dir is not used.", file=sys.stderr)
    return composed, resumed or chosen


def _lift_sweeps_minimum(config: TrainConfig, overrides: list[Override], stored: dict[str, Any]) -> None:
    if folders.is_cell(stored) and "checkpoint.min_seconds" not in dict(typed(overrides)):
        brief_cells.lift_minimum(config, stored["config"])


def _is_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def _folder_to_resume(composed: DictConfig, chosen: Path | None) -> Path | None:
    if composed.get("resume") is not None:
        return Path(composed.resume).expanduser()
    continues = "resume" in composed and _is_requeued()
    return chosen if continues and chosen and (chosen / folders.SETTINGS_FILE).exists() else None
