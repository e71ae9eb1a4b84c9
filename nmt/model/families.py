"""The table of model families. Imports nothing slow."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from nmt.errors import UserError
from nmt.model.family import ModelConfig
from nmt.model.nematus.config import NematusConfig
from nmt.model.transformer.config import TransformerConfig

DEFAULT_FAMILY = NematusConfig
FAMILIES: dict[str, type[ModelConfig]] = {family.family: family for family in (NematusConfig, TransformerConfig)}


def keys_of(family: type[ModelConfig]) -> list[str]:
    return [field.name for field in fields(family)]


def family_named(name: object, keys: Iterable[str] = ()) -> type[ModelConfig]:
    """The family, if it has all these settings."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise UserError(f"model.family must be one of {', '.join(FAMILIES)}, not {name}.")
    own = keys_of(FAMILIES[name])
    for key in keys:
        if key not in own:
            owner = next((other for other, family in FAMILIES.items() if key in keys_of(family)), None)
            problem = f"model.{key} is a setting of the {owner} family" if owner else f"There is no setting model.{key}"
            raise UserError(f"{problem}. This model's family is {name}, whose settings are {', '.join(own[1:])}.")
    return FAMILIES[name]


def model_config(settings: Mapping[str, Any]) -> ModelConfig:
    """From the `model` part of stored settings that are up to date."""
    return family_named(settings["family"], settings)(**settings)
