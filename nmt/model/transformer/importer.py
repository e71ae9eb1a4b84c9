"""Opening a Marian (OPUS-MT) model as Hugging Face stores it: a folder of JSON, sentencepiece models and weights."""

import json
import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from nmt.data.marian_tokenizer import MarianTokenizer
from nmt.errors import UserError
from nmt.model.family import StoredModel
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.layers import sinusoids
from nmt.model.transformer.marian import SPECIAL_PIECES, START_POSITIONS, layer_parameters

# What transformers assumes where config.json is silent. OPUS-MT's own values differ.
DEFAULTS: dict[str, Any] = {
    "d_model": 1024,
    "encoder_layers": 12,
    "encoder_ffn_dim": 4096,
    "encoder_attention_heads": 16,
    "decoder_layers": 12,
    "decoder_ffn_dim": 4096,
    "decoder_attention_heads": 16,
    "activation_function": "gelu",
    "scale_embedding": False,
    "dropout": 0.1,
    "share_encoder_decoder_embeddings": True,
    "tie_word_embeddings": True,
    "max_position_embeddings": 1024,
    "decoder_start_token_id": 58100,
    "eos_token_id": 0,
}
ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "swish": "swish", "silu": "swish"}
# The one value we implement of each other option that changes what a model computes or emits.
IMPLEMENTED = {
    "normalize_before": False,
    "normalize_embedding": False,
    "add_final_layer_norm": False,
    "static_position_embeddings": True,
    "auto_map": None,
    "quantization_config": None,
    "forced_bos_token_id": None,
}
WEIGHT_FILES = "model.safetensors", "pytorch_model.bin"
SHARED, SOURCE, TARGET = (f"model.{name}.weight" for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens"))


def recognizes(path: Path) -> bool:
    return (path / "config.json").is_file() and not (path / "checkpoints").is_dir()


def files(path: Path) -> list[Path]:
    return [child for child in path.iterdir() if child.suffix in (".json", ".spm", ".safetensors", ".bin")]


def read(path: Path) -> StoredModel:
    options = DEFAULTS | _read_json(path / "config.json")
    config = _config(path, options)
    separate = (path / "target_vocab.json").is_file()
    source, source_rows = _tokenizer(path / "source.spm", path / "vocab.json")
    target, target_rows = _tokenizer(path / "target.spm", path / ("target_vocab.json" if separate else "vocab.json"))
    if options["eos_token_id"] != target_rows[0]:
        raise UserError(f"{path} has eos_token_id={options['eos_token_id']}, which is not the id of </s>.")
    if config.share_embeddings and source_rows != target_rows:
        raise UserError(f"{path} shares one embedding between two vocabularies whose special tokens differ.")
    try:
        weights = _state_dict(path, config, _read_weights(path), options, source_rows, target_rows)
    except KeyError as error:
        raise UserError(f"{path} lacks the Marian parameter {error.args[0]}.") from error
    except (RuntimeError, IndexError, TypeError) as error:
        raise UserError(f"The weights in {path} do not have the shapes that its config.json gives: {error}") from error
    return StoredModel(config, weights, source, target, options["max_position_embeddings"])


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"A Marian model needs {path} as JSON: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} does not hold a JSON object.")
    return content


def _config(path: Path, options: dict[str, Any]) -> TransformerConfig:
    if options.get("model_type") != "marian":
        raise UserError(f"{path} holds a model of model_type={options.get('model_type')}. Only marian is implemented.")
    if wrong := [key for key, usual in DEFAULTS.items() if not isinstance(options[key], type(usual) | int)]:
        raise UserError(f"{path / 'config.json'} has an impossible {wrong[0]}={options[wrong[0]]}.")
    refused = [key for key, ours in IMPLEMENTED.items() if options.get(key, ours) != ours]
    refused += ["activation_function"] * (options["activation_function"] not in ACTIVATIONS)
    for size in ("ffn_dim", "attention_heads"):  # ours are the same in both stacks
        refused += [f"encoder_{size}", f"decoder_{size}"] * (options[f"encoder_{size}"] != options[f"decoder_{size}"])
    if refused:
        named = ", ".join(f"{key}={options[key]}" for key in refused)
        raise UserError(f"{path} uses Marian options that are not implemented here: {named}.")
    config = TransformerConfig(
        dim=options["d_model"],
        dim_feedforward=options["encoder_ffn_dim"],
        heads=options["encoder_attention_heads"],
        encoder_layers=options["encoder_layers"],
        decoder_layers=options["decoder_layers"],
        norm="post",
        activation=ACTIVATIONS[options["activation_function"]],
        dropout=float(options["dropout"]),
        tie_embeddings=bool(options["tie_word_embeddings"]),
        share_embeddings=bool(options["share_encoder_decoder_embeddings"]),
        scale_embeddings=bool(options["scale_embedding"]),
        round_positions=True,
    )
    config.validate()
    return config


def _tokenizer(model: Path, vocabulary: Path) -> tuple[MarianTokenizer, list[int]]:
    """With their id for each of ours. Some models have eos and unknown elsewhere than first."""
    ids = _read_json(vocabulary)
    if missing := [piece for piece in SPECIAL_PIECES if piece not in ids]:
        raise UserError(f"{vocabulary} is not a Marian vocabulary: it has no {missing[0]}.")
    if any(type(i) is not int for i in ids.values()) or sorted(ids.values()) != list(range(len(ids))):
        raise UserError(f"{vocabulary} does not give each id from 0 to {len(ids) - 1:,} to exactly one piece.")
    eos, unknown, pad = SPECIAL_PIECES
    pieces = [eos, unknown, *(piece for piece in sorted(ids, key=ids.__getitem__) if piece not in SPECIAL_PIECES), pad]
    try:
        return MarianTokenizer(model.read_bytes(), pieces), [ids[piece] for piece in pieces]
    except (OSError, RuntimeError, ValueError) as error:
        raise UserError(f"A Marian model needs {model} as a sentencepiece model.") from error


def _read_weights(folder: Path) -> dict[str, Tensor]:
    """Only tensors are accepted, so no code in the file can run."""
    path = next((folder / name for name in WEIGHT_FILES if (folder / name).is_file()), None)
    if path is None:
        raise UserError(f"{folder} holds neither {' nor '.join(WEIGHT_FILES)}. Weights in shards are not read.")
    try:
        weights = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (OSError, SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError) as error:
        raise UserError(f"{path} is cut short, damaged, or holds more than tensors.") from error
    if not isinstance(weights, dict) or not all(isinstance(weight, Tensor) for weight in weights.values()):
        raise UserError(f"{path} is not a dictionary of tensors.")
    for name, weight in weights.items():
        if not weight.is_floating_point() or not weight.isfinite().all():
            raise UserError(f"{path} is damaged: {name} holds something other than finite real numbers.")
    return weights


def _state_dict(
    path: Path, config: TransformerConfig, theirs: dict[str, Tensor], options: dict[str, Any],
    source_rows: list[int], target_rows: list[int],
) -> dict[str, Tensor]:  # fmt: skip
    ours = {
        name: torch.stack([theirs.pop(part) for part in parts]) if parts[1:] else theirs.pop(parts[0])
        for name, parts in layer_parameters(config).items()
    }
    # Of tensors that are tied, a file may hold any one or all.
    tables = {name: theirs.pop(name) for name in (SHARED, SOURCE, TARGET, "lm_head.weight") if name in theirs}
    source, target = (tables[name if name in tables else SHARED] for name in (SOURCE, TARGET))
    output = target if config.tie_embeddings else tables["lm_head.weight"]
    if config.share_embeddings and not torch.equal(source, target):
        raise UserError(f"{path} has share_encoder_decoder_embeddings=True, but its two embeddings differ.")
    for table, rows in ((source, source_rows), (target, target_rows), (output, target_rows)):
        if len(table) != len(rows):
            raise UserError(f"{path} has an embedding of {len(table):,} rows for a vocabulary of {len(rows):,}.")
    start = target[options["decoder_start_token_id"]].clone()
    for name in [name for name in theirs if name.endswith("embed_positions.weight")]:
        stored = theirs.pop(name)
        excess = stored.float() - sinusoids(0, len(stored), config, stored.float())
        if name == START_POSITIONS:  # as in our own exports
            start += excess[0] / config.embedding_scale
            excess[0] = 0
        if excess.abs().max() > 1e-2:  # they may have been stored in half precision
            raise UserError(f"{path} has learnt positions ({name}), which are not implemented here.")
    bias = theirs.pop("final_logits_bias", output.new_zeros(len(output))).flatten()
    if theirs:
        raise UserError(f"{path} has parameters that are not implemented here: {', '.join(sorted(theirs)[:5])}.")
    return ours | {
        "encoder.embedding.weight": source[source_rows],
        "decoder.embedding.weight": target[target_rows],
        "decoder.start": start,
        "decoder.output.weight": output[target_rows],
        "decoder.output.bias": bias[target_rows],
    }
