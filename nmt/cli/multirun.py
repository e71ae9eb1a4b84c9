"""A sweep, as Hydra runs it: its sweeper chooses the cells, and hands them in batches to our launcher."""

import copy
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import RunMode
from omegaconf import DictConfig

from nmt.checks import require_choice
from nmt.cli import brief_cells, grid
from nmt.cli.composer import ROOT
from nmt.cli.fine_tuning import require_outside_origin
from nmt.cli.jobs import Invocation, Outcome, as_hydra_job, is_basic, objective_of, typed
from nmt.config import RunConfig, TrainConfig
from nmt.data.progress import progress
from nmt.errors import UserError
from nmt.measure.objective import OBJECTIVES, Objective
from nmt.runs import folders
from nmt.runs.run_log import tell
from nmt.runs.single import INTERRUPTED
from nmt.runs.sweep import PlannedRun, Sweep, run_as_batch_job
from nmt.runs.torchrun import ranks

OUR_LAUNCHER = "hydra_plugins.nmt_launcher.BatchLauncher"


def run_sweep(invocation: Invocation, overrides: list[Override], composed: DictConfig) -> Outcome:
    if ranks() > 1:
        raise UserError("A sweep cannot run under torchrun. Start one job a cell, then join them with nmt.report.")
    composed.hydra.mode = RunMode.MULTIRUN
    multirun = _Multirun(invocation, overrides, composed)
    from nmt.reporting.report import require_free

    name = [each for each in typed(overrides) if each[0] == "sweep"] or [("cells", str(multirun.size or "searched"))]
    folder = invocation.composer.folder(composed, "hydra.sweep.dir") or folders.make_dated(folders.name_from(name))
    with folders.claimed(folder):
        require_free(folder)
        return multirun.run(folder)


class _Multirun:
    def __init__(self, invocation: Invocation, overrides: list[Override], composed: DictConfig) -> None:
        """Checks all that can be known now, which for a plain grid is every cell. Writes nothing."""
        self.invocation, self.composer, self.composed = invocation, invocation.composer, composed
        self.hydra_overrides = [each for each in overrides if each.is_hydra_override()]
        self.space = grid.search_space(self.composer, composed, overrides)
        self.is_local = is_basic(composed.hydra.launcher)
        self.size: int | None = None
        self.refusals: list[UserError] = []
        self._checked: dict[tuple[object, ...], tuple[RunConfig, Path | None]] = {}
        if composed.get("resume") is not None or any(each.key_or_group == "resume" for each in self.space):
            raise UserError("resume continues one run. To continue a sweep, repeat it with the same hydra.sweep.dir.")
        if is_basic(composed.hydra.sweeper):
            with self.composer.explained():
                cells = grid.cells_of(self.space)
            self.size = len(cells)
            with progress("Checking the settings", "cells", self.size) as bar:
                for number, cell in enumerate(cells):
                    self._check(cell, number)
                    bar.update()
        else:
            self._aim_sweeper()
        self.context = invocation.context(composed)

    def run(self, folder: Path) -> Outcome:
        swept_keys = [each.key_or_group for each in self.space if each.is_sweep_override()]
        self.sweep = Sweep(folder, swept_keys, self.is_local)
        self.composed.hydra.sweep.dir = str(folder.absolute())
        HydraConfig.instance().set_config(copy.deepcopy(self.composed))  # it makes what it gets read-only
        tell(f"{self.size} cells in {folder}" if self.size else f"A search in {folder}")
        self.context.callbacks.on_multirun_start(config=self.composed, config_name=ROOT)
        interrupted = False
        try:
            self._let_the_sweeper_choose()
        except KeyboardInterrupt:
            interrupted = True
        except Exception:
            if any(run.is_finished for run in self.sweep.runs.values()):
                self.sweep.report()
            raise
        if self.refusals and not self.sweep.runs:
            raise self.refusals[0]
        records = self.sweep.report()
        self.context.callbacks.on_multirun_end(config=self.composed, config_name=ROOT)
        unfinished = not all(run.is_finished for run in self.sweep.runs.values())
        return Outcome(INTERRUPTED if interrupted else int(unfinished), records)

    def _aim_sweeper(self) -> None:
        """Optuna minimises unless told otherwise, and would look for the slowest run."""
        sweeper = self.composed.hydra.sweeper
        if "objective" not in self.composed:
            raise UserError(f"nmt.{self.composer.name} has no objective, so it takes only plain lists of values.")
        if any(each.key_or_group == "objective" and each.is_sweep_override() for each in self.space):
            raise UserError("A sweeper needs one objective, not a list of them.")
        if "direction" in sweeper:
            direction = self._objective().direction
            for each in self.hydra_overrides:
                if each.key_or_group == "hydra.sweeper.direction" and each.value() != direction:
                    raise UserError(f"objective={self.composed.objective} must {direction}: leave out the direction.")
            sweeper.direction = direction

    def _objective(self) -> Objective:
        require_choice(self.composed, "objective", OBJECTIVES)
        return OBJECTIVES[self.composed.objective]

    def _let_the_sweeper_choose(self) -> None:
        config = copy.deepcopy(self.composed)
        config.hydra.launcher = {"_target_": OUR_LAUNCHER}
        if config.hydra.sweeper.get("params"):
            config.hydra.sweeper.params = {}  # they are in the search space already
        run_batch: Any = self._run_batch
        with self.composer.explained():
            sweeper = Plugins.instance().instantiate_sweeper(
                hydra_context=self.context, task_function=run_batch, config=config
            )
            sweeper.sweep([str(each.input_line) for each in self.space])

    def _compose(self, cell: Sequence[str], number: int) -> DictConfig:
        composed = self.composer.compose(self.hydra_overrides + self.composer.parse(list(cell)))
        composed.hydra.job.num = composed.hydra.job.id = number
        composed.hydra.sweep.dir = self.composed.hydra.sweep.dir
        return composed

    def _check(self, cell: Sequence[str], number: int) -> tuple[RunConfig, Path | None]:
        """Its settings, and the subfolder that the user chose. Remembered, because composing is slow."""
        if (key := (number, *cell)) not in self._checked:
            composed = self._compose(cell, number)
            config = self.invocation.checked(composed)
            require_outside_origin(self.composer.folder(composed, "hydra.sweep.dir"), config)
            if isinstance(config, TrainConfig):
                brief_cells.set_minimum(config)
            self._checked[key] = config, self.composer.folder(composed, "hydra.sweep.subdir")
        return self._checked[key]

    def _plan(self, cell: Sequence[str], number: int) -> PlannedRun | None:
        """None if a sweeper has chosen settings that do not go together."""
        try:
            config, subfolder = self._check(cell, number)
        except UserError as error:
            tell(f"[{number + 1}] {' '.join(cell)}\n  refused: {error}")
            self.refusals.append(error)
            return None
        settings, fixed = typed(self.composer.parse(list(cell))), typed(self.space)
        own = [setting for setting in settings if setting not in fixed] or settings
        job = self.invocation.job(config, self.sweep.folder / (subfolder or folders.name_from(own)))
        label = f"[{number + 1}{f'/{self.size}' if self.size else ''}] {' '.join(map('='.join, own))}"
        return self.sweep.place(PlannedRun(job, label, folders.stored_form(config, folders.input_digests(config))))

    def _run_batch(self, cells: Sequence[Sequence[str]], first_number: int) -> list[JobReturn]:
        runs = [self._plan(cell, number) for number, cell in enumerate(cells, first_number)]
        pending = {index: run for index, run in enumerate(runs) if run and run.needs_running}
        if kept := sum(map(bool, runs)) - len(pending):
            tell(f"{kept} finished earlier")
        if self.is_local:
            for index, run in pending.items():
                tell(run.label)
                self.sweep.queue(run)
                composed = self._compose(cells[index], first_number + index)
                as_hydra_job(partial(self.sweep.run_here, run), composed, self.context, run.job.folder)
        elif pending:
            self._hand_to_users_launcher([(run, cells[index]) for index, run in pending.items()])
        return [self._returned(run, cell) for run, cell in zip(runs, cells, strict=True)]

    def _returned(self, run: PlannedRun | None, cell: Sequence[str]) -> JobReturn:
        returned = JobReturn(overrides=list(cell), status=JobStatus.COMPLETED)
        record = run.record if run else None
        returned.return_value = None if is_basic(self.composed.hydra.sweeper) else self._objective().of(record)
        return returned

    def _hand_to_users_launcher(self, pending: list[tuple[PlannedRun, Sequence[str]]]) -> None:
        """Such as submitit's. Its jobs must share this file system, where their results are read."""
        lines, folder = [], self.sweep.folder
        for run, cell in pending:
            self.sweep.queue(run)
            subfolder = os.path.relpath(run.job.folder, folder)
            placed = self.composer.parse(
                [*cell, f"hydra.sweep.dir={folder.absolute()}", f"hydra.sweep.subdir={subfolder}"]
            )
            lines.append([str(each.input_line) for each in placed])
        task = partial(_run_launched, [run for run, _ in pending])
        launcher = Plugins.instance().instantiate_launcher(self.context, task, self.composed)
        tell(f"Waiting for {len(pending)} jobs.")
        try:
            launcher.launch(lines, 0)
        except (Exception, KeyboardInterrupt) as error:
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            tell(f"Stopped waiting: {cause}\nJobs may still be running; nmt.report will add them.")
            if isinstance(error, KeyboardInterrupt):
                raise


def _run_launched(runs: list[PlannedRun], _: DictConfig) -> float | None:
    return objective_of(run_as_batch_job(runs[int(HydraConfig.get().job.num)]))
