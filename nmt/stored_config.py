"""The one place that brings the settings stored by an earlier release up to date. Imports nothing slow."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from nmt.config import TrainConfig
from nmt.data.config import upgraded
from nmt.model.families import DEFAULT_FAMILY, family_named


def up_to_date(stored: Mapping[str, Any], defaults: Any = None) -> dict[str, Any]:
    """A setting that did not exist yet takes its default, so a new setting's default must keep the old behaviour.

    `defaults` is an instance of the command's settings. Unset, it is that of a training run.
    """
    if defaults is None:
        family: Any = family_named(stored.get("model", {}).get("family", DEFAULT_FAMILY.family))
        defaults = TrainConfig(model=family())
    if "data" in stored:
        stored = {**stored, "data": upgraded(stored["data"])}
    return _filled(stored, asdict(defaults))


def _filled(stored: Mapping[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    groups = {key: _filled(stored.get(key, {}), value) for key, value in defaults.items() if isinstance(value, dict)}
    return defaults | dict(stored) | groups
