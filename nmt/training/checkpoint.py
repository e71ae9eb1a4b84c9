"""Saving a run's checkpoints so that a good one is never lost, and loading them to resume."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.errors import UserError
from nmt.files import atomic_write
from nmt.inference.checkpoint import FORMAT, VERSION, Checkpoint, Which, checkpoint_path, read_checkpoint

__all__ = ["Checkpoint", "load", "save"]


def save(folder: Path, which: Which, checkpoint: Checkpoint) -> None:
    """Replace the run's checkpoint whole or not at all. Raises FloatingPointError for non-finite weights."""
    path = checkpoint_path(folder, which)
    content = _portable({"format": FORMAT, "version": VERSION} | vars(checkpoint), {})
    for name, weight in content["weights"].items():
        if not weight.isfinite().all():
            raise FloatingPointError(f"{name} is not finite, so {path} was not written.")
    try:
        for left_by_a_kill in path.parent.glob(".*.partial"):
            left_by_a_kill.unlink()
        with atomic_write(path) as file:
            torch.save(content, file)
    except (OSError, RuntimeError) as error:
        # After a failed write, torch.save fails again while closing its archive, and raises that instead.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot save {path}: {cause.strerror}. Any earlier checkpoint is untouched.") from error


def load(folder: Path, which: Which) -> Checkpoint:
    if not (path := checkpoint_path(folder, which)).is_file():
        raise UserError(f"There is no checkpoint {path}. A run saves one with checkpoint.save=true or max_epochs.")
    return read_checkpoint(path)


def _portable(value: Any, copies: dict[tuple, Tensor]) -> Any:
    """A copy that `read_checkpoint` accepts. A view would drag its whole buffer along; tied tensors stay one."""
    if isinstance(value, Tensor):
        view = (value.device, value.data_ptr(), value.dtype, value.shape, value.stride())
        if view not in copies:
            copies[view] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return copies[view]
    if isinstance(value, dict):
        return {_portable(key, copies): _portable(item, copies) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_portable(item, copies) for item in value)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    raise TypeError(f"A checkpoint holds only tensors and plain values, not {type(value)}.")
