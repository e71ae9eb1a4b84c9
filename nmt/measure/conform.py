"""Checking decoded JSON against type annotations, so that a damaged file is refused where it is read."""

import math
from dataclasses import is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

_hints = cache(get_type_hints)


def require_type(value: Any, kind: Any, name: str) -> None:
    """Raises ValueError. A dataclass or a TypedDict stands for an object, whose unknown keys are left alone."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        errors = []
        for option in arguments:
            try:
                return require_type(value, option, name)
            except ValueError as error:
                errors.append(error)
        raise errors[0]
    if not _is_a(value, origin or kind, arguments):
        raise ValueError(f"{name} cannot be {value!r:.40}")
    if origin is list:
        for item in value:
            require_type(item, arguments[0], f"an item of {name}")
    elif origin is dict:
        for key, item in value.items():
            require_type(item, arguments[1], f"{name}.{key}")
    elif is_dataclass(kind) or is_typeddict(kind):
        for key, inner in _hints(kind).items():
            if key in value:
                require_type(value[key], inner, f"{name}.{key}")
            elif key in getattr(kind, "__required_keys__", ()):
                raise ValueError(f"{name} has no {key}")
    return None


def _is_a(value: Any, kind: Any, arguments: tuple) -> bool:
    if kind is Literal:
        return value in arguments
    if kind is float:
        return isinstance(value, int | float) and math.isfinite(value)
    return kind is Any or isinstance(value, dict if is_dataclass(kind) or is_typeddict(kind) else kind)
