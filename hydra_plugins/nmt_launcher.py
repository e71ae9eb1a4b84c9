"""The launcher through which any sweeper hands its cells to `nmt.cli.multirun`.

Hydra takes plugins only from this package, and imports them in every application, so this imports nothing of ours.
"""

from collections.abc import Sequence
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig


class BatchLauncher(Launcher):
    """Calls its task function with each whole batch, rather than once for each job."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.run_batch = task_function

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        return self.run_batch(job_overrides, initial_job_idx)
