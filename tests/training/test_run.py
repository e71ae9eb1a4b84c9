"""Whole runs in this process: limits, statuses, resuming and validation."""

import os
import signal
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt.config import CheckpointConfig, TrainConfig, ValidationConfig
from nmt.data.config import DataConfig
from nmt.engine.config import OptimConfig
from nmt.errors import CannotRunHere, UserError
from nmt.inference.search import BATCH_BYTES
from nmt.measure.record import GB
from nmt.model.nematus.config import NematusConfig
from nmt.model.transformer.config import TransformerConfig
from nmt.training import auto_batch, checkpoint, results
from nmt.training.health import Health
from nmt.training.run import run
from nmt.training.stepper import Stepper

SAMPLE = DataConfig(name="sample", vocab_size=350)
TRANSFORMER = TransformerConfig(dim=8, heads=2, encoder_layers=1, decoder_layers=1, share_embeddings=True)


@pytest.fixture(autouse=True)
def no_peaks(monkeypatch):
    monkeypatch.setattr(results, "describe_peaks", lambda *arguments: None)


def tiny(**changes):
    data = DataConfig(vocab_size=50, max_length=6)
    return replace(
        TrainConfig(device="cpu", model=NematusConfig(dim_word=6, dim=8), data=data, batch_size=5), **changes
    )


def saving(**changes):
    optim = OptimConfig(lr=0.01, warmup_steps=3, decay="linear", weight_decay=0.1, label_smoothing=0.1)
    model = NematusConfig(dim_word=6, dim=8, dropout=0.2, tie_embeddings=True)
    return tiny(**{"model": model, "optim": optim, "max_steps": 45, "checkpoint": CheckpointConfig(True)} | changes)


def signal_after(monkeypatch, update, number):
    queue = Stepper.queue

    def queue_then_signal(self, step, *rest):
        queue(self, step, *rest)
        if step == update:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(Stepper, "queue", queue_then_signal)


def test_a_run_reports_what_it_did(tmp_path):
    record = run(tiny(max_steps=65, optim=OptimConfig(lr=0.02)), tmp_path)
    assert (record.status, record.steps, record.backend, record.device) == ("ok", 65, "explicit", "cpu")
    assert record.first_loss == pytest.approx(torch.tensor(50.0).log().item(), abs=0.01)
    assert record.last_loss < record.first_loss - 0.5
    assert record.sentences_per_s == pytest.approx(65 * 5 / record.training_s)
    assert sum(window["seconds"] for window in record.windows) == pytest.approx(record.training_s)
    assert not list(tmp_path.rglob("*.pt"))
    events = EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [1, 20, 40, 60, 65]
    assert [event.step for event in events.Scalars("speed/sentences_per_s")] == [20, 40, 60, 65]
    pools = [window["sentences"] / window["seconds"] for window in record.windows[:2]]
    assert [event.value for event in events.Scalars("speed/sentences_per_s")][:2] == pytest.approx(pools)
    assert {"speed/sentences_per_s", "train/gradient_norm", "train/loss_scale"} <= set(events.Tags()["scalars"])


def test_a_run_with_no_limit_is_a_short_benchmark(tmp_path, monkeypatch):
    monkeypatch.setattr("nmt.training.loop.BENCHMARK_SECONDS", {"cpu": 0.05})
    record = run(tiny(), tmp_path)
    assert record.status == "ok" and record.steps % 2 == 0
    assert any("short benchmark" in warning for warning in record.warnings)


@pytest.mark.parametrize(
    "sizing", [{"batch_size": 7}, {"batch_tokens": 40}, {"model": replace(TRANSFORMER, dropout=0)}]
)
@pytest.mark.slow
def test_back_ends_and_accumulation_agree(tmp_path, sizing):
    config = tiny(precision="fp64", max_steps=6, optim=OptimConfig(lr=0.01), **sizing)
    changes = (
        {"backend": "reference"},
        {},
        {"accumulate": 3},
        {"accumulate": 9},
        {"accumulate": 9, "backend": "reference"},
    )
    losses = [run(replace(config, **change), tmp_path).last_loss for change in changes]
    assert losses == pytest.approx([losses[0]] * 5, rel=1e-10)


@pytest.mark.parametrize(
    ("changes", "number", "tolerance"),
    [
        ({}, signal.SIGINT, 0),
        ({"backend": "reference", "batch_tokens": 30}, signal.SIGTERM, 0),
        ({"precision": "fp16"}, signal.SIGINT, 0),
        ({"model": replace(TRANSFORMER, dropout=0.2)}, signal.SIGUSR2, 0),
        pytest.param(
            {"device": "cuda", "precision": "fp64", "model": replace(TRANSFORMER, dropout=0.2)},
            signal.SIGINT,
            1e-8,
            marks=pytest.mark.gpu,
        ),
        pytest.param({"device": "cuda"}, signal.SIGINT, 1e-4, marks=pytest.mark.gpu),
        pytest.param(
            {"device": "cuda", "precision": "fp64", "batch_tokens": 30}, signal.SIGINT, 1e-10, marks=pytest.mark.gpu
        ),
    ],
)
@pytest.mark.slow
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, changes, number, tolerance):
    config, whole, broken = saving(**changes), tmp_path / "whole", tmp_path / "broken"
    expected = run(config, whole)
    with monkeypatch.context() as patch:
        signal_after(patch, 7, number)
        stopped = run(config, broken)
    assert (stopped.status, stopped.sentences_per_s) == ("interrupted", None)
    assert 7 <= stopped.steps < 45
    resumed = run(replace(config, resume=str(broken)), broken)
    assert (resumed.steps, resumed.skipped_steps) == (45, expected.skipped_steps)
    assert resumed.first_loss == expected.first_loss
    got, wanted = (checkpoint.load(folder, "last") for folder in (broken, whole))
    for part in (lambda saved: saved.weights, lambda saved: saved.training["optimizer"]):
        torch.testing.assert_close(part(got), part(wanted), rtol=tolerance, atol=tolerance)


def test_a_signal_during_the_last_update_lets_the_run_finish(tmp_path, monkeypatch):
    signal_after(monkeypatch, 3, signal.SIGTERM)
    assert run(saving(max_steps=3), tmp_path).status == "ok"


def test_one_bad_last_batch_does_not_cost_the_checkpoint(tmp_path, monkeypatch):
    observe = Health.observe

    def spiking(self, report, tokens):
        observe(self, report._replace(cost=100.0 * tokens) if self.steps == 4 else report, tokens)

    monkeypatch.setattr(Health, "observe", spiking)
    record = run(saving(max_steps=5), tmp_path)
    assert (record.status, record.last_loss_updates) == ("ok", 5) and 10 < record.last_loss < 50
    assert checkpoint.load(tmp_path, "last").training["state"]["steps"] == 5


def test_resume_refuses_what_would_not_continue_the_run(tmp_path):
    config = replace(saving(max_steps=2), resume=str(tmp_path))
    run(saving(max_steps=2), tmp_path).save(tmp_path)
    refusals = {"has finished": {}, "batch_size cannot": {"batch_size": 6}, "data": {"data": DataConfig(vocab_size=51)}}
    for message, changes in refusals.items():
        with pytest.raises(UserError, match=message):
            run(replace(config, **changes), tmp_path)
    elsewhere = replace(config, max_steps=4, backend="reference", precision="fp64")
    assert run(elsewhere, tmp_path).steps == 4


def test_a_failure_has_no_speed_and_spares_the_last_checkpoint(tmp_path):
    run(saving(max_steps=2), tmp_path)
    good = checkpoint.load(tmp_path, "last").weights
    for lr, status in ((1e38, "nan"), (100, "diverged")):
        record = run(saving(max_steps=30, optim=OptimConfig(lr=lr), resume=str(tmp_path)), tmp_path)
        assert (record.status, record.sentences_per_s) == (status, None)
        assert record.failure.step in (3, 4) and "optim.lr" in record.failure.remedy
        torch.testing.assert_close(checkpoint.load(tmp_path, "last").weights, good, rtol=0, atol=0)


@pytest.mark.parametrize("steps", [1, 5])
def test_pure_fp16_fails_in_adam(tmp_path, steps):
    record = run(tiny(precision="fp16_pure", max_steps=steps), tmp_path)
    assert (record.status, record.failure.step, record.failure.phase) == ("nan", 1, "optimizer")
    assert "precision=fp16," in record.failure.remedy


@pytest.mark.parametrize("changes", [{"backend": "fused"}, {"precision": "tf32"}])
def test_what_a_cpu_cannot_run_is_refused(tmp_path, changes):
    with pytest.raises(CannotRunHere):
        run(tiny(**changes), tmp_path)


def test_an_impossible_batch_is_out_of_memory(tmp_path):
    record = run(tiny(batch_size=10**13), tmp_path)
    assert (record.status, record.failure.phase) == ("oom", "building the model")
    assert record.failure.requested_bytes > 10**13


def test_a_model_that_cannot_fit_is_never_built(tmp_path, monkeypatch):
    monkeypatch.setattr("nmt.model.nematus.model.Nematus.initialize", None)
    record = run(tiny(model=NematusConfig(dim=16384), memory_limit_gb=4), tmp_path)
    assert record.status == "oom" and "over memory_limit_gb=4" in record.failure.message
    assert run(tiny(model=NematusConfig(dim=2**20)), tmp_path).status == "oom"


def test_linear_decay_follows_the_clock(tmp_path, monkeypatch):
    rates, queue = [], Stepper.queue

    def noting(self, step, lr, selection):
        rates.append(lr)
        queue(self, step, lr, selection)

    monkeypatch.setattr(Stepper, "queue", noting)
    monkeypatch.setattr("nmt.training.loop.STRETCH_SECONDS", 0)
    monkeypatch.setattr("nmt.measure.timer._HostMark.seconds_since", lambda *_: 1.0)
    config = saving(optim=OptimConfig(lr=0.01, decay="linear"), max_steps=None, max_seconds=10)
    with monkeypatch.context() as patch:
        signal_after(patch, 5, signal.SIGUSR1)
        assert run(config, tmp_path).status == "interrupted"
    assert run(replace(config, resume=str(tmp_path)), tmp_path).steps == 10
    # Until a process has timed one update, it cannot count those that are still queued.
    assert rates == pytest.approx([0.001 * left for left in (10, 10, 8, 7, 6, 5, 5, 3, 2, 1)])


def test_a_run_says_that_it_ended_inside_its_warm_up(tmp_path):
    record = run(tiny(max_steps=2, optim=OptimConfig(warmup_steps=9)), tmp_path)
    assert any("inside its warm-up" in warning for warning in record.warnings)


def test_validation_stops_early_and_keeps_the_best(tmp_path):
    validation = ValidationConfig(every_steps=2, beam_size=1, patience=2, target_bleu=0)
    record = run(tiny(data=SAMPLE, optim=OptimConfig(lr=1e-12), max_epochs=1, validation=validation), tmp_path)
    assert (record.status, record.steps) == ("ok", 6)
    assert 0 < record.seconds_to_target_bleu < record.training_s
    assert record.bleu is not None and "tok:13a" in record.bleu_signature
    assert checkpoint.load(tmp_path, "best").training is None


def test_no_room_for_validation_shows_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(BATCH_BYTES, "cpu", 2**50)
    record = run(tiny(data=SAMPLE, max_epochs=1), tmp_path)
    assert (record.status, record.failure.phase, record.steps) == ("oom", "warm-up", 0)


def test_profiling_writes_a_trace_and_adds_no_updates(tmp_path):
    record = run(saving(max_steps=2, profile=True), tmp_path)
    assert record.steps == checkpoint.load(tmp_path, "last").training["optimizer"]["applied"] == 2
    assert "traceEvents" in (tmp_path / "trace.json").read_text()
    assert "aten::" in (tmp_path / "profile.md").read_text()


def test_auto_batch_on_a_cpu_follows_the_line_without_crossing_the_limit(monkeypatch):
    tried = []
    monkeypatch.setattr(auto_batch, "peak_memory_bytes", lambda device: GB / 2 + tried[-1] * GB / 1000)
    assert auto_batch.largest_rows(tried.append, torch.device("cpu"), limit_gb=1) in (399, 400)
    assert max(tried) < 400


@pytest.mark.gpu
def test_auto_batch_fits_a_capped_gpu_and_a_larger_one_does_not(tmp_path):
    config = tiny(device="cuda", data=DataConfig(max_length=20), memory_limit_gb=2, max_steps=3)
    try:
        found = run(replace(config, batch_size="auto"), tmp_path)
        assert found.status == "ok", found.failure
        assert 1.8 * GB < found.peak_memory_bytes <= 2 * GB
        refused = run(replace(config, batch_size=found.batch_size * 5 // 4), tmp_path)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (refused.status, refused.sentences_per_s) == ("oom", None)
    assert refused.failure.requested_bytes > 0
