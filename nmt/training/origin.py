"""`init_from`: the model that a run starts from. It is only ever read."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmt.config import TrainConfig
from nmt.data.cache import content_digest
from nmt.errors import UserError
from nmt.inference.stored import model_files, read_model
from nmt.model.families import model_settings
from nmt.model.family import ModelConfig, StoredModel


def read_origin(config: TrainConfig) -> StoredModel | None:
    if config.init_from is None:
        return None
    asked = asdict(config.model)
    origin = read_model(Path(config.init_from), asked)
    settings_over(origin.config, asked, config.init_from)
    return origin


def settings_over(origin: ModelConfig, asked: Mapping[str, Any], owner: object) -> dict[str, Any]:
    """The origin's `model.*` settings with the asked ones on top. Refuses any that would make another model."""
    own, asked = asdict(origin), {key: value for key, value in asked.items() if value is not None}
    same_family = asked.get("family", origin.family) == origin.family
    merged = model_settings(own | asked) if same_family else {"family": asked["family"]}
    for key, value in merged.items():
        if key not in origin.changeable_on_resume and value != own[key]:
            raise UserError(
                f"model.{key}={value} contradicts init_from={owner}, which has model.{key}={own[key]}. "
                "Leave out that setting, or the preset that gives it."
            )
    return merged


def describe(path: str) -> dict[str, str]:
    """For a model in one file, the digest is that file's."""
    digests = [content_digest(file) for file in sorted(model_files(Path(path)))]
    combined = hashlib.sha256(" ".join(digests).encode()).hexdigest()
    return {"path": path, "sha256": digests[0] if len(digests) == 1 else combined}
