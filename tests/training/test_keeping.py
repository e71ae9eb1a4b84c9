"""Which weights a run keeps."""

import errno
import logging
import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from commands import RELEASE_0_2_0
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.record_writer import RecordWriter

from nmt.config import CheckpointConfig, TrainConfig, ValidationConfig
from nmt.data.batches import Batches, Selection
from nmt.data.config import DataConfig
from nmt.engine.config import OptimConfig
from nmt.errors import UserError
from nmt.files import checkpoint_path
from nmt.measure.watch import Watch
from nmt.model.nematus.config import NematusConfig
from nmt.training import checkpoint, monitor, results, validator
from nmt.training.health import Health, Report
from nmt.training.run import run

TEXT = DataConfig(
    source=str(RELEASE_0_2_0 / "train.en"), target=str(RELEASE_0_2_0 / "train.de"), tokenizer="whitespace"
)
VALIDATED = replace(TEXT, valid_source=str(RELEASE_0_2_0 / "valid.en"), valid_target=str(RELEASE_0_2_0 / "valid.de"))
MODEL = NematusConfig(dim_word=8, dim=12, init="fan_in")
BASE = TrainConfig(device="cpu", model=MODEL, data=TEXT, optim=OptimConfig(lr=0.05), batch_size=20)


@pytest.fixture(autouse=True)
def no_peaks(monkeypatch):
    monkeypatch.setattr(results, "describe_peaks", lambda *arguments: None)


@pytest.mark.parametrize(
    ("changes", "saves", "notice"),
    [
        ({"max_steps": 2}, True, None),
        ({"max_seconds": 0.01}, True, None),
        ({"max_steps": 2, "checkpoint": CheckpointConfig(min_seconds=1e-9)}, True, "unless it trains for"),
        ({"max_steps": 2, "checkpoint": CheckpointConfig(min_seconds=600)}, False, "unless it trains for 600 s"),
        ({"max_seconds": 0.01, "checkpoint": CheckpointConfig(min_seconds=600)}, False, "min_seconds=0 keeps one"),
        ({"max_steps": 2, "checkpoint": CheckpointConfig(save=False)}, False, "save=true keeps one"),
        ({"max_steps": 2, "data": DataConfig(vocab_size=50, max_length=6)}, False, "keep no model."),
    ],
)
def test_a_run_on_text_with_a_limit_saves_and_any_other_says_so(tmp_path, caplog, changes, saves, notice):
    assert run(replace(BASE, **changes), tmp_path).status == "ok"
    assert checkpoint_path(tmp_path, "last").exists() == saves
    assert notice in caplog.text if notice else not caplog.text


def test_a_collapse_is_reported_and_spares_the_checkpoint(tmp_path):
    good = run(replace(BASE, max_steps=80), tmp_path)
    before = checkpoint.load(tmp_path, "last").weights
    record = run(replace(BASE, max_steps=90, optim=OptimConfig(lr=0.7), resume=str(tmp_path)), tmp_path)
    assert (record.status, record.sentences_per_s) == ("diverged", None) and "collapsed" in record.failure.message
    assert good.last_loss < record.last_loss < 2 * record.first_loss
    torch.testing.assert_close(checkpoint.load(tmp_path, "last").weights, before, rtol=0, atol=0)
    assert checkpoint.load(tmp_path, "diverged").training["state"]["steps"] == 90
    # One such update does the harm, but no loss has shown it yet.
    assert run(replace(BASE, max_steps=81, optim=OptimConfig(lr=0.7), resume=str(tmp_path)), tmp_path).status == "ok"
    kept = torch.load(tmp_path / "checkpoints" / "update-80.pt")["weights"]
    torch.testing.assert_close(kept, before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("later", "collapsed"),
    [([2.0] * 30, False), ([5.0] * 30 + [1.5] * 10, False), ([5.0] * 3, True), ([5.0, 5.0, 1.0] * 7, True)],
)
def test_a_collapse_is_a_large_rise_that_has_not_passed(later, collapsed):
    health = Health(chance=6.0)
    for loss in [1.0] * 40 + later:
        health.observe(Report(10 * loss, 1, 1, 0), 10)
    assert health.looks_diverged == collapsed


@pytest.mark.parametrize(("losses", "collapsed"), [([0.1, 9.0, 8.0] * 8, False), ([0.1] + [9.0, 8.0] * 12, True)])
def test_fine_tuning_on_a_mix_of_easy_and_new_text_is_no_collapse(losses, collapsed):
    health = Health(chance=6.0, is_fine_tuning=True)
    for loss in losses:
        health.observe(Report(100 * loss, 1, 1, 0), 100)
    assert health.looks_diverged == collapsed


@pytest.mark.parametrize(("lr", "status"), [(1e-5, "ok"), (0.7, "diverged")])
def test_fine_tuning_whose_only_easy_batch_comes_first_is_judged_by_that_batch(tmp_path, lr, status):
    run(replace(BASE, max_steps=120), tmp_path / "origin")
    lines = {side: (RELEASE_0_2_0 / f"train.{side}").read_text("utf-8").splitlines() for side in ("en", "de")}
    lines["de"] = [" ".join(line.split()[::-1]) for line in lines["de"]] * 8 + lines["de"][:20]
    lines["en"] = lines["en"] * 8 + lines["en"][:20]
    for side, text in lines.items():
        (tmp_path / side).write_text("\n".join(text) + "\n", "utf-8")

    def easy_first(batches, place, selections=Batches.selections):
        for number, selection in enumerate(selections(batches, place)):
            pairs = np.arange(20) + (20 * number % 480 if number else 480)
            lengths = [np.diff(side.offsets)[pairs] for side in (batches.corpus.source, batches.corpus.target)]
            order = np.argsort(-lengths[0], kind="stable")
            yield Selection(pairs[order], lengths[0][order], lengths[1][order], selection.then)

    data = DataConfig(source=str(tmp_path / "en"), target=str(tmp_path / "de"))
    config = replace(BASE, data=data, init_from=str(tmp_path / "origin"), optim=OptimConfig(lr=lr), max_steps=24)
    with mock.patch.object(Batches, "selections", easy_first):
        record = run(config, tmp_path / "tuned")
    assert record.status == status and record.last_loss > record.first_loss + 3
    assert checkpoint_path(tmp_path / "tuned", "last").exists() == (status == "ok")


@pytest.mark.parametrize(("last", "diverged"), [(18.0, False), (50.0, True)])
def test_a_model_that_starts_far_above_chance_is_judged_by_its_first_loss(last, diverged):
    health = Health(chance=6.0)
    for loss in [20.0, 19.0, last, last, last]:
        health.observe(Report(10 * loss, 1, 1, 0), 10)
    assert health.looks_diverged == diverged


def test_a_resume_with_more_label_smoothing_is_no_collapse(tmp_path):
    run(replace(BASE, max_steps=80), tmp_path)
    bound = checkpoint.load(tmp_path, "last").training["state"]["health"]["collapse_loss"]
    smoothed = replace(BASE.optim, label_smoothing=0.7)
    record = run(replace(BASE, max_steps=85, optim=smoothed, resume=str(tmp_path)), tmp_path)
    assert record.status == "ok" and record.last_loss > bound
    assert checkpoint.load(tmp_path, "last").training["state"]["steps"] == 85


def scoring(monkeypatch, scores):
    """Validations get these BLEU scores and losses, in turn."""
    evaluate, scores = validator.evaluate, iter(scores)

    def scored(*arguments):
        bleu, loss = next(scores)
        return replace(evaluate(*arguments), bleu=bleu, loss=loss)

    monkeypatch.setattr(validator, "evaluate", scored)


def test_a_tie_never_lets_worse_weights_replace_the_best(tmp_path, monkeypatch):
    config = replace(BASE, data=VALIDATED, max_steps=1, validation=ValidationConfig(every_steps=1, beam_size=1))
    scoring(monkeypatch, [(0.0, 4.0), (0.0, 4.0), (0.0, 40.0)])
    run(config, tmp_path / "first")
    run(replace(config, max_steps=2), tmp_path / "both")
    got, wanted = (checkpoint.load(tmp_path / name, "best").weights for name in ("both", "first"))
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def test_another_validation_set_judges_the_old_best_again(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    validation = ValidationConfig(every_steps=1, beam_size=1, target_bleu=50)
    config = replace(BASE, data=VALIDATED, max_steps=1, validation=validation)
    scoring(monkeypatch, [(90.0, 1.0), (10.0, 3.0), (20.0, 2.0), (20.0, 2.0), (15.0, 2.0)])
    assert (first := run(config, tmp_path)).seconds_to_target_bleu
    other = replace(VALIDATED, valid_source=VALIDATED.valid_target)
    record = run(config := replace(config, data=other, max_steps=2, resume=str(tmp_path)), tmp_path)
    assert (record.valid_bleu, record.seconds_to_target_bleu, len(record.curve)) == (20, None, 1)
    assert record.corpus["held_out"]["validation"] != first.corpus["held_out"]["validation"]
    assert "BLEU 20.00 (the best so far)" in caplog.text
    best, last = (checkpoint.load(tmp_path, which).weights for which in ("best", "last"))
    torch.testing.assert_close(best, last, rtol=0, atol=0)
    record = run(replace(config, max_steps=3, validation=replace(validation, target_bleu=12)), tmp_path)
    assert [(point["step"], point["bleu"]) for point in record.curve] == [(2, 20), (3, 15)]
    assert record.seconds_to_target_bleu == record.curve[0]["seconds"] < record.curve[1]["seconds"]


def test_a_best_that_cannot_be_judged_or_is_gone_does_not_stand_for_the_run(tmp_path, monkeypatch):
    config = replace(BASE, data=VALIDATED, max_steps=1, validation=ValidationConfig(beam_size=1))
    scoring(monkeypatch, [(90.0, 1.0), (10.0, 3.0)])
    run(config, tmp_path)
    config, best = replace(config, max_steps=2, resume=str(tmp_path)), checkpoint_path(tmp_path, "best")
    with pytest.raises(UserError, match="Without a validation set"):
        run(replace(config, data=TEXT), tmp_path)
    best.unlink()
    assert run(config, tmp_path).valid_bleu == 10 and best.exists()
    best.unlink()
    assert run(replace(config, data=TEXT, max_steps=3), tmp_path).valid_bleu is None


def test_a_run_that_only_tests_on_resuming_describes_the_set_that_it_used(tmp_path):
    seen = replace(TEXT, test_source=TEXT.source, test_target=TEXT.target)
    unseen = replace(TEXT, test_source=TEXT.target, test_target=TEXT.source)
    config = replace(BASE, data=seen, max_steps=1, validation=ValidationConfig(beam_size=1))
    first = run(config, tmp_path)
    second = run(replace(config, data=unseen, resume=str(tmp_path)), tmp_path)
    assert second.sentences_per_s == first.sentences_per_s and second.corpus["held_out"] != first.corpus["held_out"]
    assert "flatters" in str(first.warnings) and "flatters" not in str(second.warnings)


def test_competition_before_a_resume_is_not_forgotten(tmp_path, monkeypatch):
    monkeypatch.setattr(Watch, "overall", {"others": 0.9})
    run(replace(BASE, max_steps=30), tmp_path)
    monkeypatch.setattr(Watch, "overall", {})
    assert "Before it was resumed" in run(replace(BASE, max_steps=31, resume=str(tmp_path)), tmp_path).disturbed


def test_a_best_that_cannot_be_written_is_not_claimed_and_the_training_is_kept(tmp_path, monkeypatch, caplog):
    """It is written in another thread, whose error must not be lost."""

    def save(content, file, save=torch.save):
        if ".best.pt." in file.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        save(content, file)

    caplog.set_level(logging.INFO)
    monkeypatch.setattr(torch, "save", save)
    monkeypatch.setattr("nmt.files.RETRY_AFTER_S", ())
    with pytest.raises(UserError, match="Cannot save .*best.pt: No space"):
        run(replace(BASE, data=VALIDATED, max_steps=1, validation=ValidationConfig(beam_size=1)), tmp_path)
    assert "the best so far" not in caplog.text
    assert checkpoint.load(tmp_path, "last").training["state"]["quality"]["best_bleu"] is None


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_disk_that_is_full_for_a_moment_ends_nothing(tmp_path, monkeypatch, caplog):
    def full_once(function, at):
        calls = iter(range(10**6))

        def write(*arguments):
            if next(calls) == at:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(*arguments)

        return write

    caplog.set_level(logging.INFO)
    monkeypatch.setattr(RecordWriter, "write", full_once(RecordWriter.write, 0))
    monkeypatch.setattr(torch, "save", full_once(torch.save, 0))
    monkeypatch.setattr(monitor, "REOPEN_AFTER_S", 0)
    monkeypatch.setattr(monitor, "LINE_EVERY_S", 0)
    assert run(replace(BASE, max_steps=25), tmp_path).status == "ok"
    assert checkpoint.load(tmp_path, "last").training["state"]["steps"] == 25
    assert caplog.text.count("TensorBoard will have a gap") == 1 and "% trained: update " in caplog.text
    assert EventAccumulator(str(tmp_path)).Reload().Scalars("train/loss")[-1].step == 25
