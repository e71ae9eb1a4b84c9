"""Settings as the user types them, flat and with dotted keys, and the few that tell some runs apart."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Settings = Mapping[str, Any]

# Named wherever they differ, since no rate can be read without them.
_ESSENTIAL = ("model.family", "batch_size", "batch_tokens", "ranks", "precision")
# People know the others by these, so they follow nothing but the family.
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


def follows(settings: Sequence[Settings], key: str, *leaders: str) -> bool:
    """Whether the leaders' values decide the key's."""
    alike = group(settings, lambda each: frozen(chosen(each, leaders))).values()
    return all(each.get(key) == same[0].get(key) for same in alike for each in same)


def telling_keys(settings: Sequence[Settings]) -> list[str]:
    """The varying keys, without those that merely follow the family and one other. Precision comes last."""
    keys = varying(settings)
    for key in reversed(keys.copy()):
        leaders = ["model.family"] if key in _LEADING else [other for other in keys if other != key]
        if key not in _ESSENTIAL and any(follows(settings, key, "model.family", leader) for leader in leaders):
            keys.remove(key)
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
