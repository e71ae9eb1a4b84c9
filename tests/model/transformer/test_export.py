"""Exported folders, as transformers and CTranslate2 read them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from stand_ins import exit_code

from nmt import Translator
from nmt.cli import command
from nmt.config import TrainConfig
from nmt.data.config import DataConfig
from nmt.engine.config import OptimConfig
from nmt.export import ExportConfig, export
from nmt.files import bundled
from nmt.inference.stored import read_model
from nmt.model.transformer.config import TransformerConfig
from nmt.training.run import run

TESTS = Path(__file__).parents[2]
ORACLE, SAMPLE = TESTS / "oracle" / "marian", bundled("data") / "sample"
SOURCES, TARGETS = ((SAMPLE / f"test.{side}").read_text("utf-8").split("\n")[:8] for side in ("en", "de"))
FITTING = TransformerConfig(dim=32, heads=2, encoder_layers=1, decoder_layers=1, norm="post", share_embeddings=True)


def exporting(checkpoint, output):
    return exit_code(command, "export", ExportConfig, export, [f"checkpoint={checkpoint}", f"output={output}"])


def trained(folder, model=FITTING, steps=120, **data):
    files = {"source": str(SAMPLE / "train.en"), "target": str(SAMPLE / "train.de"), "vocab_size": 400}
    settings = {"data": DataConfig(**files | data), "optim": OptimConfig(lr=0.01), "batch_size": 16}
    assert run(TrainConfig(device="cpu", model=model, max_steps=steps, **settings), folder).status == "ok"
    return folder


@pytest.fixture(autouse=True)
def no_peaks(monkeypatch):
    monkeypatch.setattr("nmt.training.results.describe_peaks", lambda *arguments: None)


def as_if_fine_tuned(folder, start):
    """Training moves the padding token's row, which only the softmax reads. Elsewhere it moves the first input too."""
    model = read_model(ORACLE)
    table, generator = model.weights["decoder.output.weight"], torch.manual_seed(0)
    table[-1] = table[5:9].mean(0)
    model.weights["decoder.output.bias"][-1] = -1
    model.weights["decoder.start"] = start * torch.randn(32, generator=generator)
    weights = model.weights | {"encoder.embedding.weight": table, "decoder.embedding.weight": table}
    for name, content in model.config.export(model._replace(weights=weights)).items():
        (folder / name).write_bytes(content)
    built = model.config.build(202, 202).eval()
    built.load_state_dict(weights)
    return Translator(built, model.source_tokenizer, model.target_tokenizer)


@pytest.mark.parametrize("origin", ["scratch", "unchanged", "fine-tuned", "fine-tuned elsewhere"])
def test_other_libraries_score_and_translate_as_we_do(tmp_path, origin):
    transformers, ctranslate2 = pytest.importorskip("transformers"), pytest.importorskip("ctranslate2")
    (folder := tmp_path / "export").mkdir()
    if origin.startswith("fine-tuned"):
        ours = as_if_fine_tuned(folder, 0.1 * origin.endswith("elsewhere"))
    else:
        source = trained(tmp_path / "run") if origin == "scratch" else ORACLE
        assert exporting(source, folder) == 0
        ours = Translator.load(source, "cpu")
    scores, translations = ours.score(SOURCES, TARGETS), ours.translate(SOURCES, beam_size=1)
    assert len(set(translations)) > 2
    assert Translator.load(folder, "cpu").score(SOURCES, TARGETS) == pytest.approx(scores, abs=1e-4)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    pairs = [tokenizer(s, text_target=t, return_tensors="pt") for s, t in zip(SOURCES, TARGETS, strict=True)]
    assert [model(**pair).loss.item() * pair["labels"].numel() for pair in pairs] == pytest.approx(scores, abs=1e-4)

    converted = ctranslate2.converters.TransformersConverter(str(folder)).convert(str(tmp_path / "converted"))
    pieces = [tokenizer.convert_ids_to_tokens(tokenizer.encode(line)) for line in SOURCES]
    results = ctranslate2.Translator(converted).translate_batch(pieces, beam_size=1)
    assert [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results] == translations


def test_a_model_that_does_not_fit_is_refused_with_the_settings_that_would(tmp_path, capsys):
    unfit = trained(tmp_path / "run", replace(FITTING, norm="pre", share_embeddings=False), 1, tokenizer="whitespace")
    assert (
        exporting(unfit, tmp_path / "out") == exporting(TESTS / "fixtures" / "checkpoint_v1.pt", tmp_path / "out") == 2
    )
    errors = capsys.readouterr().err
    assert "model.norm=post model.share_embeddings=true data.tokenizer=sentencepiece" in errors
    assert "model.family=transformer" in errors and not (tmp_path / "out").exists()


def test_only_the_same_checkpoints_untouched_export_is_replaced(tmp_path):
    out, again = tmp_path / "out", tmp_path / "again"
    assert exporting(ORACLE, out) == exporting(ORACLE, out) == exporting(out, again) == 0
    assert exporting(ORACLE, again) == exporting(out, out) == exporting(ORACLE, out / "config.json") == 2
    (out / "notes.txt").write_text("mine")
    assert exporting(ORACLE, out) == 2
    (out / "notes.txt").unlink()
    (out / "config.json").write_text(json.dumps({"changed": True}))
    assert exporting(ORACLE, out) == 2 and json.loads((out / "config.json").read_bytes()) == {"changed": True}
