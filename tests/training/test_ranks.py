"""Data-parallel runs of the real command, on gloo."""

import os
import subprocess
import sys
import time

import psutil
import pytest
import torch
from commands import eventually, train_for_real

from nmt.measure.record import Record
from nmt.training import checkpoint

TINY = ["device=cpu", "model.dim=8", "model.dim_word=6", "data.vocab_size=50", "data.max_length=6", "optim.lr=0.01"]
EXACT = [*TINY, "precision=fp64", "batch_size=7", "checkpoint.save=true"]
TRANSFORMER = ["model=transformer-tiny", "model.heads=2", "model.dropout=0", "model.share_embeddings=true"]
TRANSFORMER += ["model.encoder_layers=1", "model.decoder_layers=1"]
TWO_RANKS = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]

pytestmark = pytest.mark.slow


def command(*settings):
    return [sys.executable, *TWO_RANKS, "-m", "nmt.train", *map(str, settings)]


def outcome(folder):
    return Record.load(folder), checkpoint.load(folder, "last").weights


def train(folder, *settings):
    done = subprocess.run(command(f"hydra.run.dir={folder}", *settings), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return outcome(folder)


# With 8 shares of 7 sentences, one is empty.
@pytest.mark.parametrize(("model", "accumulate"), [([], 1), (TRANSFORMER, 4)], ids=["nematus", "transformer"])
def test_two_ranks_equal_one_process(tmp_path, forking, model, accumulate):
    settings = *model, *(each for each in EXACT if not (model and "dim_word" in each)), "max_steps=25"
    assert train_for_real(*settings, f"hydra.run.dir={tmp_path / 'alone'}") == 0
    alone, expected = outcome(tmp_path / "alone")
    record, weights = train(tmp_path / "two", *settings, f"accumulate={accumulate}")
    assert (record.first_loss, record.last_loss) == pytest.approx((alone.first_loss, alone.last_loss), rel=1e-9)
    torch.testing.assert_close(weights, expected, rtol=0, atol=1e-9)
    assert record.ranks == 2 and 0 < record.communication_share < 1
    assert sum(record.rank_sentences_per_s) == pytest.approx(record.sentences_per_s, rel=0.2)


def test_two_ranks_resume_exactly(tmp_path):
    settings = *EXACT, "model.dropout=0.2", "accumulate=4"
    _, expected = train(tmp_path / "whole", *settings, "max_steps=25")
    train(tmp_path / "parts", *settings, "max_steps=9")
    subprocess.run(command(f"resume={tmp_path / 'parts'}", "max_steps=25"), check=True, capture_output=True)
    torch.testing.assert_close(checkpoint.load(tmp_path / "parts", "last").weights, expected, rtol=0, atol=0)


SLOW_TO_FILE = """
import time
from nmt.measure.record import Record

def save(self, folder, save=Record.save):
    time.sleep(3 * (self.status == "nan"))
    save(self, folder)

Record.save = save
"""


def test_a_nan_ends_both_ranks_with_that_status_even_if_rank_0_is_slow_to_file_it(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SLOW_TO_FILE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    settings = *TINY[:-1], "optim.lr=1e38", "max_steps=50", f"hydra.run.dir={tmp_path}"
    assert subprocess.run(command(*settings), capture_output=True, timeout=120).returncode
    assert Record.load(tmp_path).status == "nan"


ON_RANK_1 = 'import os\nif os.environ.get("RANK") == "1": os.environ["GLOO_SOCKET_IFNAME"] = "nosuch0"'


def test_a_start_up_failure_on_one_rank_is_printed_and_recorded(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ON_RANK_1)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    line = command(*TINY, f"hydra.run.dir={tmp_path}")
    done = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert done.returncode and "Rank 1: Error: The ranks could not connect" in done.stderr
    assert "nosuch0" in Record.load(tmp_path).failure.message


ENDLESS_VALIDATION = """
import itertools, pathlib, time
from nmt.cli import TRAINING, measuring_command
from nmt.config import TrainConfig

calls = itertools.count()

def endless_the_second_time(*arguments):
    if next(calls):
        pathlib.Path("validating").touch()
        time.sleep(300)
    return validation.evaluate(*arguments)

def prepare_once_joined(*arguments, **options):
    assert ranks.dist.is_initialized()  # else the others would time out waiting for a slow node
    return prepare(*arguments, **options)

if __name__ == "__main__":
    measuring_command("train", TrainConfig, TRAINING)
else:
    from nmt.training import ranks, run, validation, validator
    validator.evaluate, prepare, run.prepare = endless_the_second_time, run.prepare, prepare_once_joined
"""


def test_sigterm_during_a_long_validation_saves(tmp_path):
    script = tmp_path / "slow.py"
    script.write_text(ENDLESS_VALIDATION)
    settings = *TINY[:3], "data=sample", "data.vocab_size=350", "max_steps=9", "validation.every_steps=2"
    line = [sys.executable, *TWO_RANKS, script, *settings, "validation.beam_size=1", "hydra.run.dir=run"]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.DEVNULL) as job:
        try:
            eventually((tmp_path / "validating").exists)
        finally:
            job.terminate()
    record = Record.load(tmp_path / "run")
    assert (record.status, record.failure.phase) == ("interrupted", "validation")
    assert checkpoint.load(tmp_path / "run", "last").training["state"]["steps"] == 4


@pytest.mark.parametrize("rank", ["0", "1"])
def test_killing_a_rank_ends_the_job_with_a_record(tmp_path, rank):
    settings = *TINY, "max_seconds=300", "checkpoint.save=true", "checkpoint.every_seconds=0.2"
    job = psutil.Popen(command(*settings, f"hydra.run.dir={tmp_path}"), stderr=subprocess.DEVNULL)
    try:
        while not list(tmp_path.rglob("last.pt")):
            assert job.poll() is None
            time.sleep(0.1)
        family = job.children(recursive=True)
        next(child for child in job.children() if child.environ()["RANK"] == rank).kill()
        assert job.wait(60)
    finally:
        if job.poll() is None:
            job.terminate()
    record = Record.load(tmp_path)
    assert (record.status, record.sentences_per_s) == ("error", None)
    assert "killed" in record.failure.message
    _, alive = psutil.wait_procs(family, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
