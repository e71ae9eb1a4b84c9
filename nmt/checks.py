"""Checks on settings. Keys are dotted paths, as the user typed them; an unset value passes a numeric check."""

import math
import re
from collections.abc import Collection
from operator import attrgetter

from nmt.errors import UserError


def require_device(device: str | None) -> None:
    if device is not None and not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise UserError(f"device must be cpu, cuda or cuda:N, not {device}.")


def require_choice(config: object, key: str, choices: Collection[str]) -> None:
    if (value := attrgetter(key)(config)) not in choices:
        raise UserError(f"{key} must be one of {', '.join(choices)}, not {value}.")


def require_positive(config: object, *keys: str) -> None:
    for key in keys:
        if (value := attrgetter(key)(config)) is not None and not 0 < value < math.inf:
            raise UserError(f"{key} must be positive and finite, not {value}.")


def require_range(config: object, low: float, high: float, *keys: str) -> None:
    for key in keys:
        if (value := attrgetter(key)(config)) is not None and not low <= value < high:
            raise UserError(f"{key} must be at least {low} and below {high}, not {value}.")
