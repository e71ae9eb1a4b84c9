"""A Transformer as the files of a Hugging Face Marian folder, which transformers loads and CTranslate2 converts."""

import json
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from nmt.data.corpus import EOS, UNKNOWN
from nmt.errors import UserError
from nmt.model.family import StoredModel
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.layers import sinusoids
from nmt.model.transformer.marian import SPECIAL_PIECES, START_POSITIONS, layer_parameters

NEVER = -1e4  # a logit whose probability is zero, and which half precision can still hold
FEWEST_POSITIONS = 1024
FITTING = {"norm": "post", "share_embeddings": True, "tie_embeddings": True}


def files(config: TransformerConfig, model: StoredModel) -> dict[str, bytes]:
    states = model.source_tokenizer.state(), model.target_tokenizer.state()
    needed = [f"model.{key}={str(value).lower()}" for key, value in FITTING.items() if getattr(config, key) != value]
    needed += ["data.tokenizer=sentencepiece"] * any("model" not in state for state in states)
    if needed:
        raise UserError(f"A Marian folder cannot hold this model. Train it with {' '.join(needed)}.")
    table, bias = (model.weights[f"decoder.output.{part}"].float() for part in ("weight", "bias"))
    pieces, banned = model.target_tokenizer.pieces(list(range(len(table)))), list(model.target_tokenizer.banned_ids)
    # Both libraries take the last row for a padding token whose embedding, zero, is the decoder's first input.
    if banned != [len(table) - 1] or table[-1].any():
        table, bias = torch.cat([table, torch.zeros_like(table[:1])]), torch.cat([bias, torch.tensor([NEVER])])
        banned.append(len(pieces))
        pieces.append("")
    pad, positions = len(pieces) - 1, max(model.trained_length, FEWEST_POSITIONS)
    ids = {"eos_token_id": EOS, "forced_eos_token_id": EOS, "pad_token_id": pad, "decoder_start_token_id": pad}
    weights = _layers(config, model.weights) | {"model.shared.weight": table, "final_logits_bias": bias[None]}
    if (start := model.weights["decoder.start"]).any():  # position 0 goes with that input alone, so it can carry it
        weights[START_POSITIONS] = sinusoids(0, positions, config, table)
        weights[START_POSITIONS][0] += start * config.embedding_scale
    texts = {
        "config.json": _options(config, len(pieces), positions) | ids,
        "generation_config.json": ids | {"bad_words_ids": [[i] for i in banned], "max_length": positions},
        "tokenizer_config.json": {"tokenizer_class": "MarianTokenizer", "model_max_length": positions},
        "vocab.json": _vocabulary(pieces),
    }
    return {name: json.dumps(content, indent=1).encode() for name, content in texts.items()} | {
        "model.safetensors": save({name: weight.clone() for name, weight in weights.items()}, {"format": "pt"}),
        "source.spm": bytes(states[0]["model"]),  # type: ignore[arg-type]
        "target.spm": bytes(states[1]["model"]),  # type: ignore[arg-type]
    }


def _layers(config: TransformerConfig, ours: dict[str, Tensor]) -> dict[str, Tensor]:
    theirs: dict[str, Tensor] = {}
    for name, parts in layer_parameters(config).items():
        weight = ours[name].float().contiguous()
        theirs |= dict(zip(parts, weight if parts[1:] else [weight], strict=True))
    return theirs


def _vocabulary(pieces: list[str]) -> dict[str, int]:
    """The special tokens take Marian's names. Any other piece so named, such as an earlier padding token, gives way."""
    special = dict(zip((EOS, UNKNOWN, len(pieces) - 1), SPECIAL_PIECES, strict=True))
    return {special.get(i, f"<unused {i}>" if piece in SPECIAL_PIECES else piece): i for i, piece in enumerate(pieces)}


def _options(config: TransformerConfig, words: int, positions: int) -> dict[str, Any]:
    return {
        "architectures": ["MarianMTModel"],
        "model_type": "marian",
        "is_encoder_decoder": True,
        "d_model": config.dim,
        "encoder_layers": config.encoder_layers,
        "decoder_layers": config.decoder_layers,
        "encoder_ffn_dim": config.hidden,
        "decoder_ffn_dim": config.hidden,
        "encoder_attention_heads": config.heads,
        "decoder_attention_heads": config.heads,
        "activation_function": config.activation,
        "dropout": config.dropout,
        "scale_embedding": config.scale_embeddings,
        "share_encoder_decoder_embeddings": True,
        "tie_word_embeddings": True,
        "vocab_size": words,
        "decoder_vocab_size": words,
        "max_position_embeddings": positions,
        "dtype": "float32",
    }
