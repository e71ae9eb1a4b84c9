"""Settings that name files: one name, a glob, or a list of either."""

import glob
import re
from pathlib import Path
from typing import Any, TypeAlias

from nmt.errors import UserError

Files: TypeAlias = Any  # str | list[str] | None, a union that OmegaConf cannot express
WILDCARD = re.compile(r"[*?\]]")


def expand(value: Files, key: str) -> list[Path]:
    names = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if value is not None and not (names and all(isinstance(name, str | Path) and name for name in names)):
        raise UserError(f"{key} must be a file's name, a glob or a list of them, not {value!r}.")
    return [path for name in names for path in _matches(Path(name).expanduser(), key)]


def _matches(path: Path, key: str) -> list[Path]:
    pattern = str(path)
    if not WILDCARD.search(pattern) or any(glob.iglob(glob.escape(pattern))):  # noqa: PTH207
        return [path]
    if not (found := glob.glob(pattern, recursive=True)):  # noqa: PTH207
        raise UserError(f"{key}: no file matches {pattern}.")
    # Without their endings, *.en and *.de sort alike.
    ending = WILDCARD.split(pattern)[-1]
    return [Path(name) for name in sorted(found, key=lambda name: name.removesuffix(ending))]


def match_up(sources: list[Any], targets: list[Path], keys: str, references: bool) -> list[tuple[Any, list[Path]]]:
    """Each source file with its target file, or the only one with all its references."""
    if references and len(sources) == 1:
        return [(sources[0], targets)]
    if len(sources) != len(targets):
        raise UserError(
            f"{keys} name {len(sources)} and {len(targets)} files. Each source file needs its own target file"
            + (", or a single source file may have several references." if references else ".")
        )
    return [(source, [target]) for source, target in zip(sources, targets, strict=True)]
