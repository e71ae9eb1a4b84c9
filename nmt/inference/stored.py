"""Finding and reading the model that a user names: one of our checkpoints, or another toolkit's files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmt.data.tokenizers import from_state
from nmt.errors import UserError
from nmt.inference.checkpoint import best_or_last, read_checkpoint
from nmt.model.families import FAMILIES, model_config, with_names_given_again
from nmt.model.family import Importer, StoredModel
from nmt.stored_config import up_to_date


def read_model(path: Path, named: Mapping[str, Any] | None = None, building: bool = True) -> StoredModel:
    """`named` holds the `model.*` settings that the user gave, for those that a file is not trusted with.

    They are needed only by a caller that will be `building` the model.
    """
    if importer := _importer_of(path):
        return importer.read(path)
    saved = read_checkpoint(_checkpoint_file(path))
    try:
        config = up_to_date(saved.config)
    except (AttributeError, TypeError) as error:
        raise UserError(f"The settings in {path} are damaged: {error}") from error
    tokenizers = from_state(saved.source_tokenizer), from_state(saved.target_tokenizer)
    model = model_config(with_names_given_again(config["model"], named or {}, path) if building else config["model"])
    model.validate()
    data = config["data"]
    return StoredModel(
        model, saved.weights, *tokenizers, data["max_length"], data["target_language"], data["bleu_tokenizer"]
    )


def model_files(path: Path) -> list[Path]:
    """The files that `read_model` reads."""
    importer = _importer_of(path)
    return importer.files(path) if importer else [_checkpoint_file(path)]


def _importer_of(path: Path) -> Importer | None:
    importers = (family.importer() for family in FAMILIES.values())
    return next((importer for importer in importers if importer and importer.recognizes(path)), None)


def _checkpoint_file(path: Path) -> Path:
    return best_or_last(path) if path.is_dir() else path
