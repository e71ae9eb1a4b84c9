import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import MISSING
from stand_ins import exit_code, train

import nmt
from nmt.cli import command, grid
from nmt.cli.composer import Composer
from nmt.config import TrainConfig
from nmt.runs.folders import name_from


def cells(*arguments):
    composer = Composer("train", TrainConfig)
    overrides = composer.parse(list(arguments), sweep=True)
    space = grid.search_space(composer, composer.compose(overrides), overrides)
    return [composer.settings(composer.compose(composer.parse(cell))) for cell in grid.cells_of(space)]


@dataclass
class Echo:
    text: str = MISSING

    def validate(self):
        pass


def echo(*arguments):
    return exit_code(command, "echo", Echo, lambda config: print(config.text), list(arguments))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("precision=fp8", "precision must be one of"),
        ("batch_sise=3", "Did you mean batch_size?"),
        ("+batch_sise=3", "Did you mean batch_size?"),
        ("++model.dimm=3", "Did you mean model.dim?"),
        ("lr=3", "Did you mean optim.lr?"),
        ("model.dim=0", "model.dim must be positive"),
        ("model.dim=big", "model.dim: Value 'big'"),
        ("model.dim=null", "model.dim: "),
        ("batch_size=-4", "batch_size must be"),
        ("batch_size=2.5", "batch_size"),
        ("model=huge", "model must be one of base, custom, large"),
        ("+sweep=all", "sweep must be one of nematus, quick"),
        ("data.source=no.en data.target=no.de", "no.en does not exist"),
        ("precision=fp16,fp32", "Add -m"),
        ("fp16", "Expected key=value"),
        ("seed=${nothing}", "nothing"),
        ("resume=nowhere", "nowhere does not exist"),
        ("resume=.", "not a run's folder"),
        ("-m precision=fp32,fp8", "not fp8"),
        ("hydra.job.chdir=true", "hydra.job.chdir is not supported"),
        ("-m seed=range(3,3)", "no cells"),
        ("-m resume=a", "resume continues one run"),
        ("-m seed=interval(1,2)", "does not support"),
        ("-m seed=range(100000000)", "more than 10,000 cells"),
        ("-m seed=shuffle(range(1000000000))", "more than 10,000 cells"),
        ("-m seed=range(500) batch_size=range(1,500) model.dim=range(1,500)", "more than 10,000 cells"),
        ("-m seed=1,0,-1 hydra.sweeper.max_batch_size=1", "seed must be"),
        ("-m model=base,transformer-tiny model.dim_word=8", "a setting of the nematus family"),
        ("model=transformer-base model.heads=7", "does not divide"),
        ("model.heads=4", "setting of the transformer family"),
        ("batch_size=8 batch_tokens=80", "not both"),
        ("validation.beam_size=1001", "validation.beam_size must be"),
        ("optim.decay=linear", "needs max_steps, max_epochs or max_seconds"),
        ("objective=speed", "objective must be one of"),
        ("objective=bleu max_steps=1", "needs a validation set"),
        ("objective=time_to_bleu data=sample max_steps=1", "needs validation.target_bleu"),
        ("plan.pairs=-1", "plan.pairs must be"),
        ("+hydra.callbacks.mine._target_=no.Such", "no.Such"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert train(*arguments.split()) == 2
    output, errors = capsys.readouterr()
    assert cause in errors and errors.count("\n") == 1 and not output
    assert not list(tmp_path.iterdir())


def test_help_and_config_errors_load_nothing_slow(tmp_path):
    script = """
import runpy, sys
for name in ("train", "bench", "report", "compare", "translate", "score"):
    for sys.argv[1:] in (["--help"], ["precision=fp8"]):
        try:
            runpy.run_module(f"nmt.{name}", run_name="__main__")
        except SystemExit as stop:
            assert stop.code == (0 if "--help" in sys.argv else 2)
assert not {"torch", "matplotlib", "tensorboard"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "model.dim=512" in done.stdout and "sweep=nematus|quick" in done.stdout


def test_hydras_private_modules_are_imported_in_one_file():
    root = Path(nmt.__file__).parents[1]
    sources = [*root.glob("nmt/**/*.py"), *root.glob("hydra_plugins/*.py")]
    assert [path.name for path in sources if "hydra._" in path.read_text("utf-8")] == ["hydra_internals.py"]


def test_defaults_are_the_dataclasses():
    assert cells() == [TrainConfig()]


def test_a_plus_is_optional():
    assert cells("+device=cpu", "+precision=fp64", "+model=large") == cells(
        "device=cpu", "precision=fp64", "model=large"
    )


def test_the_nematus_preset_is_four_workloads_in_three_precisions():
    found = [(c.model.dim_word, c.model.dim, c.batch_size, c.precision) for c in cells("+sweep=nematus")]
    workloads = [(256, 512, 40), (256, 512, 256), (512, 1024, 80), (512, 1024, 256)]
    assert found == [(*workload, precision) for workload in workloads for precision in ("fp16", "fp32", "fp64")]


def test_the_command_line_combines_with_a_preset():
    found = cells("+sweep=nematus", "+precision=fp16_pure", "memory_limit_gb=12", "seed=1,2")
    workloads = {(cell.model.dim, cell.batch_size) for cell in cells("+sweep=nematus")}
    assert sorted((cell.model.dim, cell.batch_size, cell.seed) for cell in found) == sorted(
        (*workload, seed) for workload in workloads for seed in (1, 2)
    )
    assert {(cell.precision, cell.memory_limit_gb) for cell in found} == {("fp16_pure", 12)}
    assert {cell.max_seconds for cell in cells("+sweep=quick", "max_seconds=1")} == {1}


def test_a_typed_batch_size_replaces_a_presets_tokens():
    found = cells("workload=transformer-base", "batch_size=32,128")
    assert [(cell.batch_size, cell.batch_tokens) for cell in found] == [(32, None), (128, None)]


def test_the_heads_follow_a_swept_width():
    assert [cell.model.heads for cell in cells("model=transformer-base", "model.dim=256,1024")] == [4, 16]


def test_a_preset_can_come_from_the_users_own_folder(tmp_path, capsys):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text("# @package _global_\nbatch_size: 7\n")
    (tmp_path / "experiment" / "typo.yaml").write_text("# @package _global_\nbatch_sise: 7\n")
    assert train("--config-dir", tmp_path, "+experiment=mine", "--cfg", "job") == 0
    assert "batch_size: 7" in capsys.readouterr().out
    assert train("--config-dir", tmp_path, "+experiment=typo") == 2
    assert "batch_sise" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    ["données/été.en", "a (1).txt", "runs/precision=fp16", "it's", "語.de", "a b", "#1", "1.50", "2027_01", "[a]"],
)
def test_file_names_need_no_quotes(name, capsys):
    assert echo(f"text={name}") == 0
    assert capsys.readouterr().out == f"{name}\n"


def test_a_plain_command_names_what_is_missing_and_writes_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert (echo(), echo("-m", "text=a,b"), echo("text='a,b'")) == (2, 2, 0)
    output, errors = capsys.readouterr()
    assert output == "a,b\n" and "text= is required" in errors
    assert not list(tmp_path.iterdir())


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.text(), st.text() | st.sampled_from(["../..", "/", "é" * 400]))))
def test_a_folder_name_is_one_short_visible_component(typed):
    name = name_from(typed)
    assert 0 < len(name.encode()) <= 120 and not name.startswith(".") and not set(name) & set("/\\\0 ,'\"$")
