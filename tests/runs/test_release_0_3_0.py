"""What release 0.3.0 stored still opens, resumes, reports and compares."""

import shutil
from pathlib import Path

import pytest
from commands import RELEASE_0_2_0, RELEASE_0_3_0, run_module, train_for_real

import nmt
from nmt.measure.record import Record

FILES = "data.source=train.en data.target=train.de data.valid_source=valid.en data.valid_target=valid.de"
each_family = pytest.mark.parametrize("run", ["nematus", "transformer"])


@pytest.fixture(autouse=True)
def stored():
    shutil.copytree(RELEASE_0_3_0, ".", dirs_exist_ok=True)
    for path in RELEASE_0_2_0.glob("*.[de][en]"):
        shutil.copy(path, path.name)


def lines(name):
    return Path(name).read_text("utf-8").splitlines()


@each_family
def test_its_checkpoints_translate_and_score_as_they_did(run):
    translator = nmt.Translator.load(run, "cpu")
    assert translator.translate(lines("valid.en"), 1) == lines(f"{run}.de")
    scores = translator.score(lines("valid.en"), lines("valid.de"))
    assert scores == pytest.approx([*map(float, lines(f"{run}.scores"))], rel=1e-5)


@each_family
def test_its_runs_resume_where_they_stopped(run):
    old = Record.load(run)
    assert train_for_real(f"resume={run}", *FILES.split(), "max_steps=159") == 0
    new = Record.load(run)
    assert (new.steps, new.first_loss, new.corpus) == (159, old.first_loss, old.corpus)
    assert new.curve[:-1] == old.curve and new.valid_bleu >= old.valid_bleu
    assert new.last_loss < 1.1 * old.last_loss
    assert Path(run, "result.1.json").read_bytes() == (RELEASE_0_3_0 / run / "result.json").read_bytes()


def test_its_brief_cell_keeps_a_model_when_it_is_resumed_to():
    cell = Path("sweep/precision=fp32")
    (cell / "result.json").unlink()
    assert train_for_real(f"resume='{cell}'", *FILES.split()[:2], "max_steps=2", "checkpoint.save=true") == 0
    assert (cell / "checkpoints" / "last.pt").exists()


def test_its_results_report_and_compare():
    assert run_module("nmt.report", "runs=[sweep,nematus,transformer]") == 0
    rates = {Record.load(path.parent).sentences_per_s for path in Path().rglob("result.json")}
    rows = nmt.load_results(".")
    assert sorted(row["status"] for row in rows) == ["nan", "ok", "ok", "ok"]
    assert {row["sentences_per_s"] for row in rows} == rates
    assert "Train with model.family=nematus" in Path("sweep/report.md").read_text("utf-8")
    assert run_module("nmt.compare", "old=.", f"new={RELEASE_0_3_0}") == 0
