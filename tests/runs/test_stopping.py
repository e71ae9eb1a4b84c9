"""The real command is stopped in many ways, and no training is lost."""

import json
import random
import re
import shutil
from itertools import product
from pathlib import Path

import pytest
import torch
from commands import RELEASE_0_2_0, train_for_real
from faults import FAULTS, MOMENTS

from nmt import Translator
from nmt.inference import metrics
from nmt.measure.record import Record
from nmt.training import checkpoint

MODEL = "device=cpu model.dim=12 model.dim_word=8 model.init=fan_in batch_size=20 optim.lr=0.1 validation.beam_size=1"
TRAINING = "data.source=train.en data.target=train.de data.tokenizer=whitespace data.vocab_size=80"
HELD_OUT = "data.valid_source=valid.en data.valid_target=valid.de data.test_source=valid.en data.test_target=valid.de"
SETTINGS = f"{MODEL} {TRAINING} {HELD_OUT}".split()

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def corpus():
    for path in RELEASE_0_2_0.glob("*.[de][en]"):
        shutil.copy(path, path.name)


def attempt(*arguments, fault=("crash", "update", 0)):
    Path("fault.json").write_text(json.dumps(fault))
    return train_for_real(*arguments, function="faults:run")


def bleu_of(run):
    sources, references = (Path(name).read_text("utf-8").splitlines() for name in ("valid.en", "valid.de"))
    return metrics.bleu(Translator.load(run, "cpu").translate(sources, 1), references).value


def test_a_run_that_is_stopped_again_and_again_keeps_its_best_and_ends_as_an_unbroken_one():
    settings = [*SETTINGS, "max_steps=150", "validation.every_steps=6"]
    assert attempt(*settings, "hydra.run.dir=whole") == 0
    rng, run, log = random.Random(1), Path("broken"), Path("broken/run.log")
    faults = [each for each in product(FAULTS, MOMENTS) if each != ("crash", "plot")]  # that one stops nothing
    rng.shuffle(faults)
    assert attempt(*settings, "hydra.run.dir=broken", fault=("SIGKILL", "update", 2)) == 1
    assert attempt("resume=broken", fault=("SIGKILL", "update", 50)) == 1  # best.pt is now far ahead of last.pt
    for fault, moment in faults:
        number = rng.randint(1, 9 if moment in ("update", "phase") else 3)
        every = rng.choice([1e-9, 600])
        if attempt("resume=broken", f"checkpoint.every_seconds={every}", fault=(fault, moment, number)) == 0:
            break
        if seen := re.findall(r"Validation at .* BLEU ([\d.]+)", log.read_text()):
            assert bleu_of(run) >= max(map(float, seen)) - 0.005, (fault, moment, number)
    else:
        assert attempt("resume=broken") == 0
    assert len(list(run.glob("result.*.json"))) >= 15
    whole, broken = Record.load(Path("whole")), Record.load(run)
    scores = [point["bleu"] for point in whole.curve]
    assert scores != sorted(scores) and whole.valid_bleu == max(scores) > 5  # else any weights would pass
    assert [point["bleu"] for point in broken.curve] == scores
    assert (broken.bleu, broken.valid_bleu, broken.last_loss) == (whole.bleu, whole.valid_bleu, whole.last_loss)
    for which in ("last", "best"):
        got, wanted = (checkpoint.load(folder, which).weights for folder in (run, Path("whole")))
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("fault", "translation"), [("SIGTERM", 1), ("crash", 1), ("SIGTERM", 2), ("SIGKILL", 2)]
)  # the last validation, and the test set
def test_a_stop_after_the_last_update_loses_neither_the_model_nor_the_rate(fault, translation, capsys):
    limits = "max_seconds=0.05", "validation.every_steps=1000"
    assert attempt(*SETTINGS, *limits, "hydra.run.dir=run", fault=(fault, "translation", translation)) in (1, 130)
    stopped, state = Record.load(Path("run")), checkpoint.load(Path("run"), "last").training["state"]
    assert attempt("resume=run") == 0
    record = Record.load(Path("run"))
    assert record.bleu is not None and [point["step"] for point in record.curve] == [record.steps] == [state["steps"]]
    assert record.sentences_per_s == pytest.approx(record.steps * 20 / record.training_s, rel=0.5)
    assert stopped.sentences_per_s == (record.sentences_per_s if fault == "SIGTERM" else None)
    assert attempt("resume=run") == 2 and "has finished" in capsys.readouterr().err
