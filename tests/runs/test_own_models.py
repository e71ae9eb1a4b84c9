"""Fine-tuning a model that exists, and training a user's own module, through the real command."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from commands import RELEASE_0_2_0, results, train_for_real

from nmt import Translator
from nmt.measure.record import Record
from nmt.training import checkpoint

ORACLE = Path(__file__).parents[1] / "oracle"
PAIRS = "device=cpu data.source=source.txt data.target=target.txt"
MODULE = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Unigram(nn.Module):
    def __init__(self, source_vocab_size, target_vocab_size, width=3):
        super().__init__()
        self.output = nn.Linear(width, target_vocab_size)

    def forward(self, source, source_length, target):
        return self.output(self.output.weight.new_ones(*target.shape, self.output.in_features))
"""

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def models():
    shutil.copytree(ORACLE / "marian", "marian")
    for name in ("source.txt", "target.txt"):
        shutil.copy(ORACLE / "marian" / name, name)


def train(line):
    return train_for_real(*line.split())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_fine_tuning_starts_from_the_models_loss_and_resumes_without_it():
    sources, targets = (Path(name).read_text("utf-8").splitlines() for name in ("source.txt", "target.txt"))
    translator, before = Translator.load("marian", "cpu", "fp64"), contents("marian")
    tokens = sum(map(len, translator.target_tokenizer.encode(targets)))
    settings = f"{PAIRS} init_from=marian precision=fp64 model.dropout=0 batch_size={len(sources)} data.max_length=200"
    assert (
        train(f"{settings} max_steps=3 hydra.run.dir=whole") == train(f"{settings} max_steps=1 hydra.run.dir=run") == 0
    )
    first = Record.load(Path("run"))
    assert train(f"{settings} max_epochs=1 hydra.run.dir=epoch") == 0  # its one batch is the whole corpus
    loss = sum(translator.score(sources, targets)) / tokens
    assert Record.load(Path("epoch")).first_loss == pytest.approx(loss, rel=1e-9)
    assert first.config["model"] == vars(translator.model.config) | {"dropout": 0}
    assert first.origin["path"] == str(Path("marian").absolute()) and contents("marian") == before

    shutil.rmtree("marian")
    assert train("resume=run max_steps=3") == 0
    assert Record.load(Path("run")).origin == first.origin
    got, wanted = (checkpoint.load(Path(name), "last").weights for name in ("run", "whole"))
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    assert Translator.load("run", "cpu").translate(sources[:1], 1) != [""]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("model.dim=1000", "model.dim=1000 contradicts init_from=marian"),
        ("model=transformer-big", "model.dim=1024 contradicts"),
        ("model.norm=pre", "model.norm=pre contradicts"),
        ("model.family=nematus", "model.family=nematus contradicts"),
        ("model.dim_word=8", "a setting of the nematus family"),
        ("data.tokenizer=whitespace", "data.tokenizer=whitespace contradicts"),
        ("hydra.run.dir=marian", "never written to"),
        ("-m seed=1,2 hydra.sweep.dir=marian/sweep", "never written to"),
        ("init_from=nowhere", "nowhere does not exist"),
        ("init_from=source.txt", "not an nmt checkpoint"),
    ],
)
def test_what_contradicts_the_model_is_refused(settings, cause, capsys):
    before = contents(".")
    assert train(f"{PAIRS} max_steps=1 init_from=marian {settings}") == 2
    assert cause in capsys.readouterr().err and contents(".") == before


def test_a_collapse_within_the_first_pool_is_seen_and_unfamiliar_text_is_no_divergence():
    assert train(f"{PAIRS} init_from=marian optim.lr=0.03 max_steps=5 hydra.run.dir=run") == 1
    assert "collapsed" in Record.load(Path("run")).failure.message
    assert train("device=cpu init_from=marian data.max_length=8 max_steps=8") == 0


def test_a_sweep_starts_from_any_kind_of_model_and_notices_a_changed_one():
    shutil.copytree(ORACLE / "checkpoint", "nematus")
    shutil.copytree(RELEASE_0_2_0 / "run", "run")
    line = f"-m {PAIRS} max_steps=1 hydra.sweep.dir=sweep init_from=run"
    assert train(f"{line},nematus/model.npz") == 0
    cells = results()
    assert cells["init_from=run"].config["model"]["dim"] == 12 and cells["init_from=model.npz"].status == "ok"
    best = Path("run/checkpoints/best.pt")
    assert cells["init_from=run"].origin["sha256"] == hashlib.sha256(best.read_bytes()).hexdigest()
    shutil.copy("run/checkpoints/last.pt", best)
    assert train(line) == 0 and len(results()) == 3


def test_a_users_module_is_imported_only_when_the_user_names_it(monkeypatch, capsys):
    Path("mine.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())
    named = "model._target_=mine.Unigram"
    own = f"{PAIRS} data.valid_source=source.txt data.valid_target=target.txt data.tokenizer=whitespace max_steps=2"
    assert train(f"{own} model=custom {named} validation.patience=1") == 2
    assert "validation.patience needs BLEU" in capsys.readouterr().err
    assert train(f"{own} model=custom {named} model.width=5 hydra.run.dir=run") == 0
    record = Record.load(Path("run"))
    assert record.config["model"]["options"] == {"width": 5} and any("cannot translate" in x for x in record.warnings)

    Path("imported").unlink()
    for line in ("resume=run max_steps=3", "resume=run max_steps=3 model=custom", f"{own} init_from=run"):
        assert train(line) == 2
        assert f"was trained with {named}" in capsys.readouterr().err
    settings = json.loads(stored := Path("run/settings.json").read_text())
    settings["config"]["hydra"] = {"callbacks": {"planted": {"_target_": "mine.Unigram"}}}
    Path("run/settings.json").write_text(json.dumps(settings))
    assert train("resume=run") == 2 and "unknown key, hydra" in capsys.readouterr().err
    assert not Path("imported").exists()

    Path("run/settings.json").write_text(stored)
    assert train(f"resume=run max_steps=3 {named}") == train(f"{own} init_from=run {named}") == 0
    assert train(f"{own} init_from=run {named} model.width=6") == 2


def test_the_documented_module_trains_validates_resumes_and_sweeps(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "docs" / "examples")
    named = "model._target_=my_model.BagOfWords"
    own = f"{PAIRS} model=custom {named} data.tokenizer=whitespace optim.lr=0.03"
    validated = "data.valid_source=source.txt data.valid_target=target.txt validation.every_steps=40"
    assert train(f"{own} {validated} validation.beam_size=2 model.width=32 max_steps=40 hydra.run.dir=run") == 0
    assert (train("resume=run max_steps=45"), train(f"resume=run max_steps=45 {named}")) == (2, 0)
    record = Record.load(Path("run"))
    assert [point["step"] for point in record.curve] == [40, 45] and record.valid_bleu > 10 and record.model_tflops
    for _ in range(2):
        assert train(f"-m {own} model.width=4,8 max_steps=2 hydra.sweep.dir=sweep") == 0
    narrow, wide = (record for _, record in sorted(results().items()))
    assert narrow.parameters < wide.parameters
