"""The checkpoint format, and reading it. Writing is in `nmt.training.checkpoint`."""

import pickle
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nmt.errors import UserError
from nmt.files import checkpoint_path

FORMAT = "nmt-checkpoint"
VERSION = 2
ZIP_FOLDER_FLAG = 0x10


@dataclass
class Checkpoint:
    config: dict[str, Any]  # the run's TrainConfig
    weights: dict[str, Tensor]  # the model's state dict, in master precision
    source_tokenizer: dict[str, Any]
    target_tokenizer: dict[str, Any]
    training: dict[str, Any] | None = None  # what resuming needs; None in the best checkpoint


def best_or_last(run: Path) -> Path:
    """A run without validation has no best checkpoint."""
    for path in (checkpoint_path(run, "best"), checkpoint_path(run, "last")):
        if path.is_file():
            return path
    raise UserError(
        f"{run} holds no checkpoints/best.pt or checkpoints/last.pt. "
        "Name a run that was trained on text with a max_* limit or checkpoint.save=true, or a model's file."
    )


def read_checkpoint(path: Path) -> Checkpoint:
    """Onto the CPU. Only tensors and plain values are accepted, so no code in the file can run."""
    try:
        with path.open("rb") as file:
            _verify(zipfile.ZipFile(file))
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
    except OSError as error:
        raise UserError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} is not an nmt checkpoint: it holds more than tensors and plain values.") from error
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError) as error:
        raise UserError(f"{path} is cut short, damaged or not an nmt checkpoint.") from error

    if not isinstance(content, dict) or content.get("format") != FORMAT or not isinstance(content.get("version"), int):
        raise UserError(f"{path} is a PyTorch file, but not an nmt checkpoint.")
    if content["version"] > VERSION:
        raise UserError(
            f"{path} has checkpoint version {content['version']}, from a newer release. Upgrade to read it."
        )
    names = [field.name for field in fields(Checkpoint)]
    if missing := [name for name in names if name not in content]:
        raise UserError(f"{path} is an incomplete checkpoint: it has no {', '.join(missing)}.")
    return Checkpoint(**{name: content[name] for name in names})


def _verify(archive: zipfile.ZipFile) -> None:
    """torch.load ignores checksums, and leaves a tensor undefined if its entry is flagged as a folder."""
    odd = any(part.compress_type or part.external_attr & ZIP_FOLDER_FLAG for part in archive.infolist())
    if odd or archive.testzip():
        raise zipfile.BadZipFile
