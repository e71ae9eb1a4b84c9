"""Marian folders, against values computed by transformers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from updates import CPU, full, gradients

from nmt import Translator
from nmt.data.batches import Batch, Words
from nmt.engine.backends import EXPLICIT, FUSED, REFERENCE
from nmt.engine.config import OptimConfig
from nmt.errors import UserError
from nmt.measure.device import PRECISIONS
from nmt.model.transformer.marian import layer_parameters
from nmt.training.update import Updater

ORACLE = Path(__file__).parents[2] / "oracle" / "marian"
SOURCES, TARGETS, GREEDY, SCORES = (
    (ORACLE / f"{name}.txt").read_text("utf-8").splitlines() for name in ("source", "target", "greedy", "scores")
)


def check_against_the_oracle(folder):
    translator = Translator.load(folder, "cpu", "fp64")
    assert translator.score(SOURCES, TARGETS) == pytest.approx([float(score) for score in SCORES], rel=0, abs=1e-6)
    assert translator.translate(SOURCES, beam_size=1) == GREEDY


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(ORACLE, tmp_path / "marian"))


def change_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def change_weights(folder, **changes):
    weights = load_file(ORACLE / "model.safetensors") | changes
    save_file({name: x for name, x in weights.items() if x is not None}, folder / "model.safetensors")


def test_scores_and_greedy_translations():
    check_against_the_oracle(ORACLE)


@pytest.mark.parametrize(
    ("backend", "device"),
    [(REFERENCE, CPU), (EXPLICIT, CPU), pytest.param(FUSED, torch.device("cuda"), marks=pytest.mark.gpu)],
    ids=["reference", "plain", "triton"],
)
def test_gradients(backend, device):
    translator = Translator.load(ORACLE, "cpu", "fp64")
    sides = translator.source_tokenizer.encode(SOURCES), translator.target_tokenizer.encode(TARGETS)
    source, target = (Words(np.concatenate(side), np.array(list(map(len, side)))) for side in sides)
    shape, model = full(len(SOURCES), *(max(map(len, side)) for side in sides)), translator.model.requires_grad_()
    tested = Updater(model, OptimConfig(), backend, device, PRECISIONS["fp64"], [shape])
    found, oracle = gradients(tested, Batch(source, target, shape, len(SOURCES), 0)), np.load(ORACLE / "gradients.npz")
    names = layer_parameters(model.config) | {"encoder.embedding.weight": ["model.shared.weight"]}
    assert set(found) - set(names) == {"cost", "decoder.output.bias"}  # transformers gives that bias no gradient
    for ours, theirs in names.items():
        expected = np.stack([oracle[name] for name in theirs]).reshape(found[ours].shape)
        np.testing.assert_allclose(found[ours], expected, rtol=0, atol=1e-6, err_msg=ours)
        assert np.linalg.norm(found[ours].numpy() - expected) < 1e-5 * np.linalg.norm(expected)


def test_a_pytorch_file_with_every_copy_of_the_embedding_and_stored_positions(folder):
    weights = load_file(ORACLE / "model.safetensors")
    tied = ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight")
    angles = torch.arange(128)[:, None] / 10000 ** (torch.arange(16) / 16)
    weights["model.encoder.embed_positions.weight"] = torch.cat([angles.sin(), angles.cos()], 1).half()
    torch.save(weights | dict.fromkeys(tied, weights["model.shared.weight"]), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    check_against_the_oracle(folder)


def test_special_tokens_may_have_any_ids(folder):
    weights, ids = load_file(ORACLE / "model.safetensors"), json.loads((ORACLE / "vocab.json").read_bytes())
    rolled = {"model.shared.weight": 0, "final_logits_bias": 1}
    change_weights(folder, **{name: weights[name].roll(50, axis) for name, axis in rolled.items()})
    change_json(folder / "vocab.json", **{piece: (i + 50) % 202 for piece, i in ids.items()})
    change_json(folder / "config.json", eos_token_id=50, pad_token_id=49, decoder_start_token_id=49)
    check_against_the_oracle(folder)


def test_search_never_emits_the_padding_token(folder):
    bias = load_file(ORACLE / "model.safetensors")["final_logits_bias"]
    change_weights(folder, final_logits_bias=bias + 50 * (torch.arange(202) == 201))
    assert Translator.load(folder, "cpu", "fp64").translate(SOURCES, beam_size=1) == GREEDY


def test_every_part_of_a_long_line_keeps_its_language_token(folder):
    ids = json.loads((ORACLE / "vocab.json").read_bytes())
    (folder / "vocab.json").write_text(json.dumps({">>deu<<" if i == 5 else piece: i for piece, i in ids.items()}))
    translator = Translator.load(folder, "cpu", "fp64")
    (one,) = translator.translate([f">>deu<< {SOURCES[0]}"], 1)
    assert translator.translate([">>deu<<" + f" {SOURCES[0]}" * 40], 1) == [" ".join([one] * 40)]


@pytest.mark.parametrize(
    ("options", "weights", "cause"),
    [
        ({"model_type": "bart"}, {}, "model_type=bart"),
        ({"activation_function": "gelu_new"}, {}, "activation_function=gelu_new"),
        ({"normalize_before": True}, {}, "normalize_before=True"),
        ({"decoder_attention_heads": 2}, {}, "encoder_attention_heads=4, decoder_attention_heads=2"),
        ({"auto_map": {"AutoModel": "own.Model"}}, {}, "auto_map="),
        ({"d_model": "wide"}, {}, "d_model=wide"),
        ({"d_model": 64}, {}, "do not make a model"),
        ({"eos_token_id": 3}, {}, "eos_token_id=3"),
        ({"decoder_layers": 2}, {}, "not implemented here: model.decoder.layers.2"),
        ({}, {"model.encoder.layers.0.fc1.bias": None}, "lacks the Marian parameter model.encoder.layers.0.fc1.bias"),
        ({}, {"model.encoder.embed_positions.weight": torch.ones(128, 32)}, "learnt positions"),
        ({}, {"model.shared.weight": torch.ones(200, 32)}, "200 rows for a vocabulary of 202"),
        ({}, {"final_logits_bias": torch.full((1, 202), torch.nan)}, "final_logits_bias holds something other"),
    ],
)
def test_what_we_cannot_reproduce_is_refused_by_name(folder, options, weights, cause):
    change_json(folder / "config.json", **options)
    change_weights(folder, **weights)
    with pytest.raises(UserError, match=cause):
        Translator.load(folder, "cpu")


@pytest.mark.parametrize("name", ["config.json", "vocab.json", "source.spm", "model.safetensors"])
def test_a_damaged_file_is_named(folder, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=name):
        Translator.load(folder, "cpu")


def test_loading_runs_no_code(folder):
    class TouchesAFile:
        def __reduce__(self):
            return Path.touch, (folder / "ran",)

    (folder / "model.safetensors").unlink()
    torch.save({"weight": TouchesAFile()}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="more than tensors"):
        Translator.load(folder, "cpu")
    assert not (folder / "ran").exists()
