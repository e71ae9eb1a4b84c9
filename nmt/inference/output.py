"""Where `nmt.translate` writes. It may replace an earlier translation, but never a part of a model or a run."""

import codecs
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from nmt.data.formats import format_by_content
from nmt.data.text import OPENERS, read_bytes
from nmt.errors import UserError
from nmt.files import atomic_write

MODEL_SUFFIXES = (".pt", ".npz", ".safetensors", ".bin", ".spm", ".model")
RECORD_SUFFIXES = (".json", ".yaml", ".yml", ".md", ".csv", ".html", ".log")
# One of these makes a folder that of a run, a sweep, a report or a model.
MARKERS = ("settings.json", "result.json", "*/settings.json", "report.html", "config.json", "*.npz.json")


@contextmanager
def writing(path: Path | None, inputs: list[Path]) -> Iterator[BinaryIO]:
    """None is stdout."""
    if path and path.is_file() and _is_among(path, inputs):
        raise UserError(f"output={path} would overwrite a file that this command reads. Name another.")
    if path is None or _is_among(path, [Path("/dev/stdout")]):
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or /dev/null must be written to, not replaced
        with path.open("wb") as file:
            yield file
    else:
        if problem := _why_kept(path.absolute()) or _why_kept(path.resolve()):
            raise UserError(f"output={path} {problem}. Name another file.")
        compressing = OPENERS.get(path.suffix.lower(), lambda file, mode: nullcontext(file))
        with atomic_write(path.resolve()) as raw, compressing(raw, "wb") as file:
            yield file


def _why_kept(path: Path) -> str | None:
    """The names count even for a file that is not there yet: a stray best.pt would hide a run's last.pt."""
    suffix = path.suffix.lower()
    if suffix in MODEL_SUFFIXES:
        return "is named as a part of a model, which a translation must never overwrite"
    is_record = suffix in RECORD_SUFFIXES or path.name.startswith((".", "events.out.tfevents"))
    if is_record and any(any(path.parent.glob(marker)) for marker in MARKERS):
        return "is named as a file of a run or a model, which a translation must never overwrite"
    if path.is_file() and not _is_plain_text(path):
        return "would overwrite a file that is not plain UTF-8 text, and so no earlier translation"
    return None


def _is_plain_text(path: Path) -> bool:
    try:
        head = next(read_bytes(path), b"")
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except (UserError, UnicodeError):
        return False
    return b"\0" not in head and not format_by_content(head)


def _is_among(path: Path, others: list[Path]) -> bool:
    return path.exists() and any(other.exists() and other.samefile(path) for other in others)
