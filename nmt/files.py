"""Where the project's files are, and how to write one safely."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

RETRY_AFTER_S = (0.25, 0.5, 1.0, 2.0, 4.0)  # together, well inside the time that a batch system gives a run to stop

Which = Literal["last", "best", "diverged"]


def bundled(name: str) -> Path:
    """The `conf` or `data` folder: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    installed = package / "_bundled" / name
    return installed if installed.is_dir() else package.parent / name


def cache_folder() -> Path:
    """The user's cache of downloads, token ids and hardware peaks."""
    if chosen := os.environ.get("NMT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nmt"


def checkpoint_path(run: Path, which: Which) -> Path:
    return run / "checkpoints" / f"{which}.pt"


def with_retries(write: Callable[[], None]) -> None:
    """For what must not be lost to a disk that is full, or a file server that is away, for a moment."""
    for delay in RETRY_AFTER_S:
        with suppress(OSError):
            return write()
        time.sleep(delay)
    return write()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Readers see the old file or the whole new one, even after a kill or a full disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
