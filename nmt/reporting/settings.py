"""Settings as the user types them: flat, with dotted keys."""

from collections.abc import Mapping, Sequence
from typing import Any


def flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def varying(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys on which these flat settings disagree, in their own order."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def spell(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={'null' if value is None else value}" for key, value in settings.items())


def heading(key: str) -> str:
    """Short enough for a table's column."""
    return key.removeprefix("model.").removeprefix("data.")
