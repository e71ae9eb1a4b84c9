"""What release 0.2.0 stored still opens, resumes, reports and compares."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from commands import RELEASE_0_2_0, results, run_module, train_for_real

from nmt import Translator
from nmt.measure.record import Record

SWEEP = "-m device=cpu model.dim=8 model.dim_word=6 batch_size=10 data.vocab_size=50 data.max_length=6 max_steps=100"
FILES = "data.source=train.en data.target=train.de data.valid_source=valid.en data.valid_target=valid.de"


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(RELEASE_0_2_0, ".", dirs_exist_ok=True)


def lines(name):
    return Path(name).read_text("utf-8").splitlines()


def test_its_checkpoints_translate_as_they_did():
    assert Translator.load("run", "cpu").translate(lines("valid.en"), 1) == lines("run.de")


def test_its_run_resumes_with_its_best_and_its_guard_against_a_collapse(capsys):
    old = Record.load(Path("run"))
    assert train_for_real("resume=run", *FILES.split()) == 2
    assert "has finished, after 150 updates" in capsys.readouterr().err
    assert train_for_real("resume=run", *FILES.split(), "max_epochs=53", "optim.lr=1") == 1
    assert Record.load(Path("run")).status == "diverged"
    assert train_for_real("resume=run", "optim.lr=0.001") == 0
    new = Record.load(Path("run"))
    assert (new.steps, new.first_loss, new.corpus) == (159, old.first_loss, new.corpus | old.corpus)
    assert new.last_loss < 1.5 * old.last_loss and new.valid_bleu >= old.valid_bleu
    assert Path("run/result.1.json").read_bytes() == (RELEASE_0_2_0 / "run/result.json").read_bytes()


def test_its_results_report_and_compare():
    assert run_module("nmt.report", "runs=[sweep,run]") == 0
    with Path("sweep/report.csv").open() as file:
        rows = list(csv.DictReader(file))
    rates = [json.loads(path.read_bytes())["sentences_per_s"] for path in Path().rglob("result.json")]
    assert sorted(row["status"] for row in rows) == ["nan", "ok", "ok"]
    assert {float(row["sentences_per_s"]) for row in rows if row["status"] == "ok"} == set(filter(None, rates))
    assert run_module("nmt.compare", "old=run", "new=run") == 0


@pytest.mark.slow
def test_repeating_its_sweep_measures_again_and_keeps_the_old_cells():
    for record in results().values():  # however this release is numbered, and whatever runs the test
        record.machine["versions"]["nmt-throughput"] += ".earlier"
        record.save(record.folder)
    before = results()
    assert train_for_real(*SWEEP.split(), "precision=fp32,fp16_pure", "hydra.sweep.dir=sweep") == 0
    after = results()
    assert {name: after[name] for name in before} == before
    assert {name: after[f"{name}__2"].status for name in before} == {
        "precision=fp32": "ok",
        "precision=fp16_pure": "nan",
    }
    assert after["precision=fp32__2"].first_loss == pytest.approx(before["precision=fp32"].first_loss, rel=1e-4)
