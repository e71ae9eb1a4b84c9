"""Saving a run's checkpoints so that a good one is never lost, and loading them to resume."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.errors import UserError
from nmt.files import Which, atomic_write, checkpoint_path, with_retries
from nmt.inference.checkpoint import FORMAT, VERSION, Checkpoint, read_checkpoint
from nmt.stored_config import up_to_date

__all__ = ["Checkpoint", "keep_copy_of_last", "load", "save"]


def save(
    folder: Path, which: Which, checkpoint: Checkpoint, meanwhile: Callable[[], None] | None = None
) -> dict[str, Tensor]:
    """Replace the run's checkpoint whole or not at all. Raises FloatingPointError for non-finite weights.

    Gives the copy of the weights that it made on the host. `meanwhile` runs while the disk works.
    """
    path = checkpoint_path(folder, which)
    content = _portable({"format": FORMAT, "version": VERSION} | vars(checkpoint), {})
    for name, weight in content["weights"].items():
        if not weight.isfinite().all():
            raise FloatingPointError(f"{name} is not finite, so {path} was not written.")
    finish: Callable[[], None] = partial(with_retries, partial(_write, path, content))
    if meanwhile:
        with ThreadPoolExecutor(1) as thread:
            finish = thread.submit(finish).result
            meanwhile()
    try:
        finish()
    except OSError as error:
        raise UserError(f"Cannot save {path}: {error.strerror}. Any earlier checkpoint is untouched.") from error
    return content["weights"]


def load(folder: Path, which: Which) -> Checkpoint:
    if not (path := checkpoint_path(folder, which)).is_file():
        raise UserError(f"There is no checkpoint {path}.")
    saved = read_checkpoint(path)
    return replace(saved, config=up_to_date(saved.config))


def keep_copy_of_last(folder: Path, step: int) -> Path:
    last = checkpoint_path(folder, "last")
    copy = last.with_stem(f"update-{step}")
    with last.open("rb") as source, atomic_write(copy) as file:
        shutil.copyfileobj(source, file)
    return copy


def _write(path: Path, content: dict[str, Any]) -> None:
    for left_by_a_kill in path.parent.glob(".*.partial"):
        left_by_a_kill.unlink()
    try:
        with atomic_write(path) as file:
            torch.save(content, file)
    except RuntimeError as error:
        # After a failed write, torch.save fails again while closing its archive, and raises that instead.
        if isinstance(error.__context__, OSError):
            raise error.__context__ from None
        raise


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
