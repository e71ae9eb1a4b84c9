"""Settings as the user types them, flat and with dotted keys, and the few that tell some runs apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Settings = Mapping[str, Any]

# Named wherever they differ, since no rate can be read without them.
_ESSENTIAL = ("model.family", "batch_size", "batch_tokens", "ranks", "precision")
# Where several settings move together, the one that people know the others by.
_LEADING = ("hardware", "corpus", "model.dim")


def flatten(nested: Any, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def frozen(settings: Settings) -> Hashable:
    return frozenset((key, str(value)) for key, value in settings.items() if value is not None)


def group(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def varying(settings: Sequence[Settings]) -> list[str]:
    """The keys on which these settings disagree, in their own order."""
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]


def combinations(settings: Sequence[Settings], keys: Sequence[str]) -> int:
    return len({tuple(str(each.get(key)) for key in keys) for each in settings})


def telling_keys(settings: Sequence[Settings]) -> list[str]:
    """The varying keys, without those that merely follow the others. Precision comes last."""
    keys = varying(settings)
    distinct = combinations(settings, keys)
    preferred_first = sorted(keys, key=lambda key: key not in _LEADING)
    for key in reversed(preferred_first):
        others = [other for other in keys if other != key]
        if key not in _ESSENTIAL and combinations(settings, others) == distinct:
            keys = others
    return sorted(keys, key=lambda key: key == "precision")


def chosen(settings: Settings, keys: Iterable[str]) -> dict[str, Any]:
    """Those of the keys that are set."""
    return {key: settings[key] for key in keys if settings.get(key) is not None}


def spell(settings: Settings) -> str:
    return " ".join(f"{key}={'null' if value is None else value}" for key, value in settings.items())


def listing(names: Sequence[str], most: int = 3) -> str:
    return "; ".join(names[:most]) + (f"; and {len(names) - most} more" if names[most:] else "")


def heading(key: str) -> str:
    """Short enough for a table's column."""
    return key.removeprefix("model.").removeprefix("data.")
