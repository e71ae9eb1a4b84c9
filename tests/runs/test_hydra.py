"""Sweeper plugins, callbacks and objectives."""

import json
import math
from pathlib import Path

import pytest
import yaml
from commands import results, sweep
from stand_ins import CRASH, DISTURBED, NAN, record, train

from nmt.measure.objective import OBJECTIVES

OPTUNA = "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid"
RECORDING = "+hydra.callbacks.mine._target_=stand_ins.RecordingCallback"


def heard():
    return [json.loads(line) for line in Path("callbacks.jsonl").read_text().splitlines()]


def test_callbacks_hear_of_a_run_and_of_each_cell():
    assert train(RECORDING, "hydra.run.dir=run", "hydra.output_subdir=.hydra") == 0
    assert heard() == [["run_start"], ["job_start", "run"], ["job_end", 101], ["run_end", 101]]
    assert yaml.safe_load(Path("run/.hydra/overrides.yaml").read_text()) == ["device=cpu"]
    Path("callbacks.jsonl").unlink()
    assert sweep(RECORDING, f"batch_size=8,{CRASH}") == 1
    jobs = [["job_start", "sweep/batch_size=8"], ["job_end", 101], ["job_start", f"sweep/batch_size={CRASH}"]]
    assert heard() == [["multirun_start"], *jobs, ["job_end", 0], ["multirun_end"]]


@pytest.mark.slow
def test_optuna_finds_the_best_and_failures_never_win(capsys):
    pytest.importorskip("optuna")
    search = f"batch_size=choice(8,{NAN},{DISTURBED})", "seed=choice(1,5)", "model.dim=choice(0,16)"
    assert sweep(*OPTUNA, *search, "hydra.sweeper.n_jobs=1") == 0
    found = yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())
    assert (found["best_value"], found["best_params"]["batch_size"], found["best_params"]["seed"]) == (105, 8, 5)
    assert len({each.steps for each in results().values()}) == 6  # a stand-in stores its process id there
    assert capsys.readouterr().err.count("refused: model.dim must be positive") == 6
    assert len(Path("sweep/report.csv").read_text().splitlines()) > 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("hydra.sweeper.direction=minimize", "objective=rate must maximize"),
        ("objective=rate,bleu", "one objective"),
        ("precision=fp8", "precision must be one of"),
    ],
)
def test_a_search_that_cannot_work_is_refused(arguments, cause, capsys):
    pytest.importorskip("optuna")
    assert sweep(*OPTUNA, "seed=1,2", arguments) == 2
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_each_objective_gives_its_worst_value_to_a_run_that_has_none():
    def values(**changes):
        return [objective.of(record(**changes)) for objective in OBJECTIVES.values()]

    learnt = {"valid_bleu": 30.0, "bleu": 99.0, "seconds_to_target_bleu": 4.0}
    assert values(facts=learnt) == [100, 4, 30]
    assert values(facts={"valid_bleu": 3.0}) == [100, math.inf, 3]
    assert values(facts=learnt, status="diverged") == [0, math.inf, 0]
    assert values(facts=learnt | {"disturbed": "Busy."}) == [0, math.inf, 30]
    assert values(facts=learnt | {"disturbed": "Busy."}, max_seconds=9) == [0, math.inf, 0]
