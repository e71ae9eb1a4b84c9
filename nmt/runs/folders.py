"""Run folders: their names, the settings stored in them, and keeping earlier results safe."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nmt.config import RunConfig
from nmt.errors import UserError
from nmt.files import atomic_write, checkpoint_path
from nmt.hardware.config import BenchConfig
from nmt.measure import record
from nmt.stored_config import up_to_date

SETTINGS_FILE = "settings.json"
SETTINGS_SCHEMA = 2
LOCK_FILE = ".lock"
REPLACED = ".replaced"  # in a sweep's folder: cells that were run again from their beginning
NOT_IN_IDENTITY = ("resume", "timeout_seconds", "objective", "plan")  # they do not change a finished result
DEFAULT_ROOT = Path("runs")
MOST_NAME_BYTES = 120
MOST_VALUE_CHARACTERS = 32


def name_from(settings: Iterable[tuple[str, str]]) -> str:
    """One path component, from keys and values as they were typed. It may not be unique."""
    parts = [f"{key.lstrip('+~')}={Path(value).name[-MOST_VALUE_CHARACTERS:]}" for key, value in settings]
    name = "__".join(re.sub(r"[^\w.=-]+", "-", part) for part in parts).lstrip(".")
    return name.encode()[:MOST_NAME_BYTES].decode(errors="ignore") or "default"


def numbered(path: Path) -> Iterator[Path]:
    """The path, then others like it, for when it is taken."""
    yield path
    for number in itertools.count(2):
        yield path.with_name(f"{path.name}__{number}")


def unused(path: Path) -> Path:
    return next(candidate for candidate in numbered(path) if not candidate.exists())


def make_dated(name: str) -> Path:
    """A new folder under runs/, even if another process wants the same name in the same second."""
    DEFAULT_ROOT.mkdir(exist_ok=True)
    while True:
        folder = unused(DEFAULT_ROOT / f"{datetime.now():%Y-%m-%d_%H-%M-%S}__{name}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, so results cannot go there.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another folder.") from None
    with held:
        yield


def holds_a_run(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in (record.FILE_NAME, SETTINGS_FILE, "*.pt", "*/*.pt"))


def set_aside(folder: Path, sweep_folder: Path) -> None:
    """Clear the way for another attempt. Its checkpoints survive; its curves would only confuse TensorBoard."""
    for events in folder.rglob("events.out.tfevents.*"):
        events.unlink()
    (sweep_folder / REPLACED).mkdir(exist_ok=True)
    folder.rename(unused(sweep_folder / REPLACED / folder.name))


def can_continue(folder: Path) -> bool:
    return checkpoint_path(folder, "last").exists()


def load_record(folder: Path) -> record.Record | None:
    with suppress(UserError):
        return record.Record.load(folder)
    return None


def stored_form(config: RunConfig, inputs: dict[str, str] | None = None) -> dict[str, Any]:
    """A sweep's cell also stores the digests of its `inputs`."""
    return {"schema": SETTINGS_SCHEMA, "config": asdict(config)} | ({} if inputs is None else {"inputs": inputs})


def is_cell(settings: dict[str, Any]) -> bool:
    """Whether a sweep stored these settings."""
    return "inputs" in settings


def input_digests(config: RunConfig, earlier: dict[str, str] | None = None) -> dict[str, str]:
    """A resumed cell has `earlier` ones, and no longer needs the model that it started from."""
    data = getattr(config, "data", None)
    digests = {role: _digest(path) for role, path in data.inputs().items()} if data else {}
    if origin := getattr(config, "init_from", None):
        from nmt.training.origin import describe

        digests["init_from"] = (earlier or {}).get("init_from") or describe(origin)["sha256"]
    return digests


def identity(settings: dict[str, Any]) -> str:
    """All that decides a cell's result: most of its settings, and the contents of its input files."""
    config = {key: value for key, value in settings["config"].items() if key not in NOT_IN_IDENTITY}
    return json.dumps([config, settings.get("inputs")], sort_keys=True)


def _digest(path: Path) -> str:
    from nmt.data.cache import content_digest

    if not path.is_dir():
        return content_digest(path)
    parts = [f"{child.name} {_digest(child)}" for child in sorted(path.glob("[!.]*")) if child.exists()]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def save_settings(folder: Path, settings: dict[str, Any]) -> None:
    with atomic_write(folder / SETTINGS_FILE) as file:
        file.write(json.dumps(settings, indent=1).encode())


def load_settings(folder: Path) -> dict[str, Any]:
    path = folder / SETTINGS_FILE
    try:
        settings = json.loads(path.read_bytes())
        if settings["schema"] > SETTINGS_SCHEMA:
            raise UserError(f"{path} has schema {settings['schema']}, from a newer release. Upgrade to read it.")
        return settings | {"config": _up_to_date(dict(settings["config"]))}
    except (FileNotFoundError, NotADirectoryError):
        problem = f"is not a run's folder: it has no {SETTINGS_FILE}" if folder.exists() else "does not exist"
        raise UserError(f"{folder} {problem}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def _up_to_date(config: dict[str, Any]) -> dict[str, Any]:
    return up_to_date(config, BenchConfig() if "bench" in config else None)
