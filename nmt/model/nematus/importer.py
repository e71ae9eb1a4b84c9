"""Opening a model of the original Theano Nematus: model.npz, model.npz.json and two JSON vocabularies."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from nmt.data.tokenizers import WhitespaceTokenizer
from nmt.errors import UserError
from nmt.model.family import StoredModel
from nmt.model.nematus.config import NematusConfig
from nmt.model.nematus.original import PARAMETERS, state_dict_from_original

# The one value we implement of each option that changes what a trained model computes. Options of deeper
# layers (decoder_deep, dec_deep_context and so on) have no effect at depth 1.
IMPLEMENTED = {
    "encoder": "gru",
    "decoder": "gru_cond",
    "factors": 1,
    "enc_depth": 1,
    "dec_depth": 1,
    "enc_recurrence_transition_depth": 1,
    "dec_base_recurrence_transition_depth": 2,
    "layer_normalisation": False,
    "weight_normalisation": False,
    "deep_fusion_lm": None,
    "output_hidden_activation": "tanh",
}
TRAINING_STATE = ("adam_", "prior_", "history_errs", "uidx", "zipped_params")  # stored beside the parameters


def recognizes(path: Path) -> bool:
    return ".npz" in path.suffixes and not path.is_dir()  # Nematus's recipes also write names like model.npz.best_bleu


def read(path: Path) -> StoredModel:
    options = _read_options(path)
    _refuse_unimplemented(path, options)
    arrays = _read_arrays(path, options)
    try:
        weights = state_dict_from_original(arrays)
        (source_size, dim_word), target_size = arrays["Wemb"].shape, len(arrays["Wemb_dec"])
        config = NematusConfig(dim_word=dim_word, dim=len(arrays["encoder_Ux"]))
    except (ValueError, TypeError, IndexError) as error:
        raise UserError(f"The arrays in {path} do not have the shapes of a Nematus model: {error}") from error
    source, target = _vocabulary_paths(path, options)
    return StoredModel(config, weights, _tokenizer(source, source_size), _tokenizer(target, target_size))


def _tokenizer(vocabulary: Path, rows: int) -> WhitespaceTokenizer:
    """An embedding may have more rows than its vocabulary has words."""
    words = WhitespaceTokenizer.from_nematus_json(vocabulary, rows).words
    return WhitespaceTokenizer(words + [""] * (rows - len(words)))


def files(path: Path) -> list[Path]:
    return [path, _options_path(path), *_vocabulary_paths(path, _read_options(path))]


def _options_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _read_options(path: Path) -> dict[str, Any]:
    try:
        options = json.loads(_options_path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"A Nematus model needs its options as JSON in {_options_path(path)}: {error}") from error
    if not isinstance(options, dict):
        raise UserError(f"{_options_path(path)} does not hold Nematus options.")
    return options


def _refuse_unimplemented(path: Path, options: dict[str, Any]) -> None:
    refused = [f"{name}={options[name]}" for name, ours in IMPLEMENTED.items() if options.get(name, ours) != ours]
    # Before model_version 0.1, dropout was made up for by scaling activations when translating, not when training.
    if options.get("use_dropout") and not options.get("model_version"):
        refused.append("use_dropout=True with model_version=0")
    if refused:
        raise UserError(f"{path} uses Nematus options that are not implemented here: {', '.join(refused)}.")


def _read_arrays(path: Path, options: dict[str, Any]) -> dict[str, np.ndarray]:
    """The parameters, with tied ones filled in. The training state may be pickled, and is never read."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in archive.files if name in PARAMETERS}
            unknown = [name for name in archive.files if name not in arrays and not name.startswith(TRAINING_STATE)]
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"Cannot read {path} as a Nematus model: {error}") from error
    if options.get("tie_encoder_decoder_embeddings") and "Wemb" in arrays:
        arrays["Wemb_dec"] = arrays["Wemb"]
    if options.get("tie_decoder_embeddings") and "Wemb_dec" in arrays:
        arrays["ff_logit_W"] = arrays["Wemb_dec"].T
    if missing := PARAMETERS - set(arrays):
        raise UserError(f"{path} lacks Nematus parameters: {', '.join(sorted(missing))}.")
    if unknown:
        raise UserError(f"{path} has parameters that are not implemented here: {', '.join(sorted(unknown))}.")
    for name, array in arrays.items():
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise UserError(f"{path} is damaged: {name} holds something other than finite real numbers.")
    # The readout biases are about to be summed, which should add no rounding of its own.
    return {name: array.astype(np.float64) if array.ndim == 1 else array for name, array in arrays.items()}


def _vocabulary_paths(path: Path, options: dict[str, Any]) -> list[Path]:
    """The options name them as on the machine that trained the model, so they may now lie beside it instead."""
    match options.get("dictionaries"):
        case [str(source), str(target)]:
            found = [_find_vocabulary(path.parent, name) for name in (source, target)]
            if source != target and found[0] == found[1]:
                raise UserError(f"{found[0]} cannot be both {source} and {target}: correct {_options_path(path)}.")
            return found
    raise UserError(f'{_options_path(path)} must name a source and a target vocabulary under "dictionaries".')


def _find_vocabulary(folder: Path, name: str) -> Path:
    for candidate in (folder / name, folder / Path(name).name):
        if candidate.is_file():
            return candidate
    raise UserError(f"The model's vocabulary {name} is missing. Put {Path(name).name} in {folder}.")
