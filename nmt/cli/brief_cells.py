"""A sweep's cell that is only timed keeps no model unless it trains for a minute, or grids would fill the disk."""

from dataclasses import replace
from typing import Any

from nmt.config import CheckpointConfig, TrainConfig
from nmt.data.config import DataConfig

BRIEF_CELL_SECONDS = 60.0


def set_minimum(config: TrainConfig) -> None:
    if config.checkpoint.min_seconds is None and _is_only_timed(config):
        config.checkpoint.min_seconds = BRIEF_CELL_SECONDS


def lift_minimum(config: TrainConfig, cell: dict[str, Any]) -> None:
    """If a cell with these stored settings was only timed, and is resumed with some that ask for a model."""
    checkpoint, data = CheckpointConfig(**cell["checkpoint"]), DataConfig(**cell["data"])
    limits = {key: cell[key] for key in ("max_steps", "max_seconds", "max_epochs")}
    if _is_only_timed(replace(config, checkpoint=checkpoint, data=data, **limits)) and not _is_only_timed(config):
        config.checkpoint.min_seconds = None


def _is_only_timed(config: TrainConfig) -> bool:
    saves_by_default = config.checkpoint.save is None and config.saves_checkpoints
    return saves_by_default and config.max_epochs is None and not config.data.has_validation_set
