"""Finding the records under some folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from nmt.errors import UserError
from nmt.measure.record import FILE_NAME, Record
from nmt.stored_config import up_to_date


def find_records(folders: Sequence[Path]) -> tuple[list[Record], list[str]]:
    """The records at any depth, outside hidden folders, and a message for each that cannot be read."""
    found: dict[object, Record] = {}
    problems = []
    for folder in folders:
        paths = _result_folders(folder.parent if folder.name == FILE_NAME else folder)
        if not paths:
            raise UserError(f"{folder} holds no {FILE_NAME}." if folder.exists() else f"{folder} does not exist.")
        for path in paths:
            try:
                record = Record.load(path)
                if record.kind == "train":
                    record.config = up_to_date(record.config)
            except UserError as error:
                problems.append(str(error))
            else:  # no two measurements are exactly equal, so a copy must not count as a repeat
                found[repr(record) if record.status == "ok" else path.resolve()] = record
    return list(found.values()), problems


def _result_folders(root: Path) -> list[Path]:
    found, seen = [], set()
    for folder, children, files in os.walk(root, followlinks=True):
        is_new = (real := Path(folder).resolve()) not in seen  # links can loop
        seen.add(real)
        children[:] = sorted(child for child in children if is_new and not child.startswith("."))
        if is_new and FILE_NAME in files:
            found.append(Path(folder))
    return found
