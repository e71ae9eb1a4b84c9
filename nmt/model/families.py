"""The table of model families. Imports nothing slow."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from nmt.errors import UserError
from nmt.model.custom.config import CustomConfig
from nmt.model.family import ModelConfig
from nmt.model.nematus.config import NematusConfig
from nmt.model.transformer.config import TransformerConfig

DEFAULT_FAMILY = NematusConfig
FAMILIES: dict[str, type[ModelConfig]] = {
    family.family: family for family in (NematusConfig, TransformerConfig, CustomConfig)
}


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
            if not owner and (close := difflib.get_close_matches(key, own, n=1)):
                raise UserError(f"There is no setting model.{key}. Did you mean model.{close[0]}?")
            problem = f"model.{key} is a setting of the {owner} family" if owner else f"There is no setting model.{key}"
            raise UserError(f"{problem}. This model's family is {name}, whose settings are {', '.join(own[1:])}.")
    return FAMILIES[name]


def model_settings(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The `model.*` keys as fields of their family. Raises UserError for one that it does not have."""
    settings = family_named(typed.get("family")).arranged(typed)
    family_named(settings["family"], settings)
    return settings


def model_config(settings: Mapping[str, Any]) -> ModelConfig:
    """From the `model` part of stored settings that are up to date."""
    return family_named(settings["family"])(**model_settings(settings))


def with_names_given_again(stored: Mapping[str, Any], named: Mapping[str, Any], owner: object) -> dict[str, Any]:
    """A stored model's settings, where those that would make us import code are the user's own."""
    keys = family_named(stored["family"]).named_again
    for key in keys:
        if not named.get(key):
            raise UserError(
                f"{owner} was trained with model.{key}={stored.get(key)}. Code is never imported because a file names "
                f"it. If you trust that code, give model.{key} again."
            )
    return dict(stored) | {key: named[key] for key in keys}
