import csv
import errno
import json
import os
import signal
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest
import stand_ins
from commands import eventually, is_running, results, started, sweep, train_for_real
from stand_ins import (
    BAD_CORPUS,
    CRASH,
    DISTURBED,
    HANG,
    HOG,
    KILLED,
    LATE_REFUSAL,
    NAN,
    PATIENT,
    REFUSED,
    UNSUITED,
    train,
)

from nmt.config import TrainConfig
from nmt.measure.record import Record
from nmt.reporting import board
from nmt.runs import folders, run_log, supervisor


@pytest.mark.slow
def test_a_sweep_records_every_ending_and_goes_on():
    endings = f"batch_size={NAN},{CRASH},{KILLED},{HOG},{UNSUITED},{REFUSED},8"
    assert sweep(endings, "memory_limit_gb=1") == 1
    found = {record.config["batch_size"]: record for record in results().values()}
    statuses = {NAN: "nan", CRASH: "error", KILLED: "error", HOG: "oom", UNSUITED: "skipped", REFUSED: "error", 8: "ok"}
    assert {size: record.status for size, record in found.items()} == statuses
    assert "SIGKILL during warm-up" in found[KILLED].failure.message
    assert found[HOG].failure.phase == "warm-up" and found[HOG].failure.held_bytes > 2**30
    assert "RuntimeError: a bug" in Path(f"sweep/batch_size={CRASH}/error.log").read_text()
    assert found[KILLED].machine["device_name"] == found[8].machine["device_name"]
    with Path("sweep/report.csv").open() as file:
        assert {int(row["batch_size"]): row["status"] for row in csv.DictReader(file)} == statuses

    stamps = {path: path.stat().st_mtime_ns for path in Path("sweep").glob("[!.]*/result.json")}
    assert sweep(endings, "memory_limit_gb=1") == 1
    redone = {path.parent.name for path, stamp in stamps.items() if path.stat().st_mtime_ns != stamp}
    assert redone == {f"batch_size={size}" for size in (CRASH, KILLED, REFUSED)}


def test_findings_exit_zero_in_a_sweep_but_not_alone(capsys):
    assert sweep(f"batch_size={NAN},{UNSUITED}") == 0
    assert train(f"batch_size={NAN}") == 1
    assert "nan: Cause of nan. Remedy." in capsys.readouterr().out
    assert train(f"batch_size={UNSUITED}") == 2
    assert "This needs a GPU." in capsys.readouterr().err
    assert [folder.name.split("__", 1)[1] for folder in Path("runs").iterdir()] == [f"device=cpu__batch_size={NAN}"]


@pytest.mark.slow
def test_a_hung_cell_is_killed():
    assert sweep(f"batch_size={HANG}", "timeout_seconds=1") == 1
    (record,) = results().values()
    assert record.status == "error" and "time limit of 1 s" in record.failure.message


def test_only_runs_bounded_by_time_have_a_default_time_limit():
    assert supervisor.hang_limit(TrainConfig()) == 900
    assert supervisor.hang_limit(TrainConfig(max_seconds=3600)) == 8100
    assert supervisor.hang_limit(TrainConfig(max_epochs=1)) is supervisor.hang_limit(TrainConfig(max_steps=9)) is None


def test_a_sigkill_is_out_of_memory_when_the_kernel_counts_one(monkeypatch):
    counts = iter(range(10**6))
    monkeypatch.setattr(supervisor, "_kernel_oom_kills", lambda: next(counts))
    assert train(f"batch_size={KILLED}", "hydra.run.dir=run") == 1
    record = Record.load(Path("run"))
    assert (record.status, record.failure.phase) == ("oom", "warm-up")


def test_bad_data_that_all_cells_share_stops_the_sweep_at_once(capsys):
    assert sweep("seed=1,2,3", f"data.max_length={BAD_CORPUS}") == 2
    assert capsys.readouterr().err.count("The corpus is misaligned.") == 1
    assert sweep(f"data.max_length={BAD_CORPUS},50") == 1
    assert results()["data.max_length=50"].status == "ok"


@pytest.mark.slow
def test_a_cell_is_reused_only_for_equal_settings_and_files():
    def processes(*arguments):
        assert sweep("data.tsv=pairs.tsv", *arguments) == 0
        return {record.steps for record in results().values()}  # a stand-in stores its process id there

    Path("pairs.tsv").write_text("a\tb\n")
    first = processes("seed=1,2")
    assert len(first) == 2
    assert processes("seed=2,1") == processes("seed=1") == first
    changed = processes("seed=1,2", "optim.lr=0.1")
    assert len(changed) == 4 and first < changed
    Path("pairs.tsv").write_text("a\tc\n")
    assert len(processes("seed=1,2")) == 6


@pytest.mark.slow
def test_a_cell_is_run_again_if_it_was_disturbed_or_ran_on_something_else(capsys):
    def processes():
        assert sweep(f"batch_size=6,7,8,9,{DISTURBED}") == 0
        return {name: record.steps for name, record in results().items()}

    first = processes()
    assert "1 of 5 cells were disturbed" in capsys.readouterr().err
    release, backend, hardware = (results()[f"batch_size={size}"] for size in (6, 7, 8))
    release.machine["versions"]["nmt-throughput"], backend.backend = "0.1.0", "fused"
    hardware.machine["device_name"] = "Another"
    for record in (release, backend, hardware):
        record.save(record.folder)
    new = {name for name, process in processes().items() if first.get(name) != process}
    assert new == {"batch_size=6__2", "batch_size=7__2", "batch_size=8__2", f"batch_size={DISTURBED}"}


def test_a_resumed_cell_or_a_new_plan_reruns_nothing():
    Path("pairs.tsv").write_text("a\tb\n")
    assert sweep("data.tsv=pairs.tsv", "seed=1,2") == 0
    Path("sweep/seed=1/result.json").unlink()
    assert train("resume=sweep/seed=1", "timeout_seconds=900") == 0
    before = results()
    assert sweep("data.tsv=pairs.tsv", "seed=1,2", "plan.pairs=1000") == 0
    assert results() == before and len(before) == 2
    with Path("sweep/report.csv").open() as file:
        assert float(next(csv.DictReader(file))["plan_hours"]) == pytest.approx(1000 / 101.5 / 3600)


def test_only_a_brief_timed_cell_keeps_no_model():
    Path("pairs.tsv").write_text("a\tb\n")
    assert sweep("data.tsv=pairs.tsv", "max_steps=5", "max_epochs=null,1", "data.valid_tsv=null,pairs.tsv") == 0
    least = {name: record.config["checkpoint"]["min_seconds"] for name, record in results().items()}
    assert {name: seconds for name, seconds in least.items() if seconds} == {"max_epochs=null__data.valid_tsv=null": 60}
    brief = Path("sweep/max_epochs=null__data.valid_tsv=null")
    (brief / "result.json").unlink()
    assert train(f"resume='{brief}'", "checkpoint.save=true") == 0
    assert Record.load(brief).config["checkpoint"]["min_seconds"] is None


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("hydra.run.dir=sweep/cell checkpoint.min_seconds=60", "checkpoint.save=true"),
        ("-m hydra.sweep.dir=sweep checkpoint.save=true checkpoint.min_seconds=60", "max_steps=6"),
        ("-m hydra.sweep.dir=sweep", "checkpoint.save=true checkpoint.min_seconds=60"),
        ("-m hydra.sweep.dir=sweep", "max_steps=6"),
    ],
)
def test_a_resume_lifts_no_other_minimum(first, then):
    Path("pairs.tsv").write_text("a\tb\n")
    assert train("data.tsv=pairs.tsv", "max_steps=5", "hydra.sweep.subdir=cell", *first.split()) == 0
    Path("sweep/cell/result.json").unlink()
    assert train("resume=sweep/cell", *then.split()) == 0
    assert results()["cell"].config["checkpoint"]["min_seconds"] == 60


def test_hydras_own_subfolder_setting_is_kept():
    assert sweep("seed=5,6", "hydra.sweep.subdir=${hydra.job.num}") == 0
    assert {name: record.config["seed"] for name, record in results().items()} == {"0": 5, "1": 6}


def test_a_run_never_overwrites_or_joins_another(capsys):
    assert train("hydra.run.dir=run") == 0
    before = Path("run/result.json").read_bytes()
    assert train("hydra.run.dir=run", "seed=2") == 2
    assert "already holds a run" in capsys.readouterr().err
    with folders.claimed(Path("run")):
        assert train("resume=run") == 2
    assert "Another run is using" in capsys.readouterr().err
    assert Path("run/result.json").read_bytes() == before


def test_resume_starts_from_the_stored_settings_in_any_directory(tmp_path, monkeypatch):
    Path("pairs.tsv").write_text("a\tb\n")
    assert train("hydra.run.dir=a=b", "data.tsv=pairs.tsv", "model=large", "max_epochs=1") == 0
    run = tmp_path / "a=b"
    first, stored = (run / "result.json").read_bytes(), (run / "settings.json").read_bytes()
    monkeypatch.chdir(run)
    (run / "checkpoints").mkdir()
    (run / "checkpoints" / "last.pt").touch()
    assert train(f"resume={run}", f"batch_size={REFUSED}") == 2
    assert ((run / "result.json").read_bytes(), (run / "settings.json").read_bytes()) == (first, stored)
    assert train(f"resume={run}", "max_epochs=3") == train(f"resume={run}") == 0
    config = Record.load(run).config
    assert (config["model"]["dim"], config["max_epochs"], config["resume"]) == (1024, 3, str(run))
    assert config["data"]["tsv"] == str(tmp_path / "pairs.tsv")
    assert train(f"resume={run}", f"batch_size={KILLED}") == 1
    assert (run / "result.1.json").read_bytes() == first
    assert json.loads((run / "result.3.json").read_bytes())["status"] == "ok"
    assert train(f"resume={run}", "batch_size=40") == 0
    assert train(f"resume={run}", f"batch_size={LATE_REFUSAL}") == 2
    assert Record.load(run).failure.message == "The disk is full."


def test_a_finished_run_without_a_checkpoint_is_not_trained_again(capsys):
    assert (train("hydra.run.dir=run"), train("resume=run")) == (0, 2)
    assert "no checkpoint to continue from" in capsys.readouterr().err


def test_a_lone_run_that_slurm_requeues_continues(monkeypatch):
    assert train("hydra.run.dir=run", f"batch_size={KILLED}") == 1
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert train("hydra.run.dir=run", "batch_size=8") == 0
    assert Record.load(Path("run")).config["resume"] == "run"


@pytest.mark.parametrize(("ending", "code"), [(8, 0), (NAN, 1)])
def test_a_finished_run_that_slurm_requeues_ends_as_it_did(monkeypatch, capsys, ending, code):
    assert train("hydra.run.dir=run", f"batch_size={ending}") == code
    before = Path("run/result.json").read_bytes()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert train("hydra.run.dir=run", f"batch_size={ending}") == train("resume=run") == code
    assert Path("run/result.json").read_bytes() == before and "finished earlier" in capsys.readouterr().out
    train("hydra.run.dir=run", "batch_size=9")
    assert "finished earlier" not in capsys.readouterr().out


def test_a_silent_run_still_shows_that_it_lives(monkeypatch, capsys):
    monkeypatch.setattr(run_log, "LONGEST_SILENCE_S", 0)
    assert train("hydra.run.dir=run") == 0
    assert "] Still busy with " in capsys.readouterr().err
    log = Path("run/run.log").read_text()
    assert all(part in log for part in ("python -m nmt.train device=cpu hydra.run.dir=run", "Still busy", "101.0 sent"))


def test_other_ranks_write_nothing_and_print_only_their_errors(monkeypatch, capsys):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert (train(), train(f"batch_size={NAN}", "hydra.run.dir=run")) == (0, 1)
    assert capsys.readouterr() == ("", "")
    assert (train(f"batch_size={REFUSED}"), train(f"batch_size={CRASH}")) == (2, 1)
    errors = capsys.readouterr().err
    assert "Rank 1: Error: This change makes no sense." in errors and "Rank 1: error: The run crashed" in errors
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_ctrl_c_reaches_the_cell_once_and_keeps_the_finished_ones():
    cell = Path(f"sweep/batch_size={PATIENT}")
    with started(
        stand_ins.__file__, "-m", "device=cpu", f"batch_size={NAN},{PATIENT},8", "hydra.sweep.dir=sweep"
    ) as job:
        eventually((cell / "pids").exists)
        family = [child.pid for child in psutil.Process(job.pid).children(recursive=True)]
        os.killpg(job.pid, signal.SIGINT)  # as a terminal does
        assert job.wait(60) == 130
        eventually(lambda: not any(map(is_running, family)))
        assert b"Traceback" not in job.stderr.read()
    assert (cell / "signals").read_text() == str(signal.SIGINT.value)
    assert sorted(record.status for record in results().values()) == ["interrupted", "nan"]
    assert "interrupted" in Path("sweep/report.md").read_text()
    assert sweep(f"batch_size={NAN},{PATIENT},8") == 0
    assert Record.load(cell).config["resume"] == str(cell) and len(results()) == 3


@pytest.mark.slow
def test_ctrl_z_stops_the_worker_and_a_kill_leaves_a_record_and_no_orphan():
    with started(stand_ins.__file__, "device=cpu", f"batch_size={PATIENT}", "hydra.run.dir=run") as job:
        eventually(lambda: Path("run/pids").exists() and Record.load(Path("run")).failure.phase == "training")
        family = [psutil.Process(int(pid)) for pid in (job.pid, *Path("run/pids").read_text().split())]
        for number, stopped in ((signal.SIGTSTP, True), (signal.SIGCONT, False), (signal.SIGTSTP, True)):
            os.killpg(job.pid, number)  # as a terminal and a shell do
            eventually(lambda want=stopped: {each.status() == psutil.STATUS_STOPPED for each in family} == {want})
        job.kill()
        eventually(lambda: not any(is_running(int(pid)) for pid in Path("run/pids").read_text().split()))
    record = Record.load(Path("run"))
    assert record.status == "error" and "killed during training" in record.failure.message


@pytest.mark.slow
def test_a_sweep_through_submitit_reports(monkeypatch):
    pytest.importorskip("submitit")
    monkeypatch.setenv("PYTHONPATH", str(Path(stand_ins.__file__).parent), prepend=os.pathsep)
    assert sweep(f"batch_size=8,{KILLED}", "hydra/launcher=submitit_local") == 1
    found = {name: record.status for name, record in results().items()}
    assert found == {"batch_size=8": "ok", f"batch_size={KILLED}": "error"}
    assert "SIGKILL" in Path("sweep/report.html").read_text()


@pytest.mark.slow
def test_a_warned_batch_job_saves_and_continues_when_it_is_requeued(monkeypatch):
    pytest.importorskip("submitit")
    cell = Path(f"sweep/batch_size={PATIENT}")
    launcher = "hydra/launcher=submitit_local", "hydra.sweep.dir=sweep"
    monkeypatch.setenv("PYTHONPATH", str(Path(stand_ins.__file__).parent), prepend=os.pathsep)
    with started(stand_ins.__file__, "-m", "device=cpu", f"batch_size=choice({PATIENT})", *launcher) as job:
        eventually((cell / "pids").exists)
        task = psutil.Process(int((cell / "pids").read_text().split()[0])).parent()
        for process in (task, *task.children(recursive=True)):
            process.send_signal(signal.SIGUSR2)
        assert job.wait(90) == 0, job.stderr.read()
    assert json.loads((cell / "result.1.json").read_bytes())["status"] == "interrupted"
    assert Record.load(cell).status == "ok"


def test_the_slurm_preset_submits_one_gpu_a_cell(tmp_path, monkeypatch, capsys):
    pytest.importorskip("submitit")
    for name in ("sbatch", "srun"):
        (tmp_path / name).write_text(f'#!/bin/sh\ncp "$1" {tmp_path}/submitted\nexit 1\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert train("+launcher=slurm", "seed=1,2", "hydra.launcher.partition=gpu", "hydra.sweep.dir=sweep") == 1
    script = Path("submitted").read_text()
    assert all(f"#SBATCH --{option}" in script for option in ("gpus-per-node=1", "partition=gpu", "array=0-1"))
    assert "2 of 2 cells did not finish" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_real_training_in_a_sweep(device):
    tiny = "model.dim=16 model.dim_word=16 data.vocab_size=100 data.max_length=8 max_steps=8"
    arguments = f"-m device={device} backend=reference precision=fp16_pure,fp32 hydra.sweep.dir=sweep {tiny}"
    assert train_for_real(*arguments.split()) == 0
    failed, healthy = (results()[f"precision={name}"] for name in ("fp16_pure", "fp32"))
    assert (failed.status, healthy.status, healthy.device.partition(":")[0]) == ("nan", "ok", device)
    assert failed.failure.module in Path("sweep/report.html").read_text()


@pytest.mark.parametrize(
    ("source", "name"), [("--logdir=sweep", "batch_size={}"), (f"--flagfile=sweep/summary/{board.FLAGS_FILE}", "{}/.")]
)
@pytest.mark.slow
def test_a_real_tensorboard_lists_failed_cells_too(source, name):
    assert sweep(f"batch_size={KILLED},8,auto", "seed=3") == 1

    def ask(route, body=None):
        request = urllib.request.Request(url + route, body, {"Content-Type": "text/plain"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)

    options = [source, "--host", "127.0.0.1", "--port", 0, "--load_fast", "false"]
    with started("-m", "tensorboard.main", *options) as server:
        url = next(word for line in server.stderr for word in line.decode().split() if word.startswith("http://127"))
        eventually(lambda: len(ask("data/plugin/text/tags")) == 4)
        request = {"experimentName": "", "sliceSize": 9, "allowedStatuses": [0, 1, 2, 3]}
        groups = ask("data/plugin/hparams/session_groups", json.dumps(request).encode())["sessionGroups"]
        texts = ask("data/plugin/text/tags")
        columns = ask("data/plugin/hparams/experiment", b"{}")["hparamInfos"]
    rows = {group["sessions"][0]["name"]: group for group in groups}
    statuses = {name.format(KILLED): "error", name.format(8): "ok", name.format("auto"): "ok"}
    assert {run: row["hparams"]["status"] for run, row in rows.items()} == statuses
    metrics = {value["name"]["tag"]: value["value"] for value in rows[name.format(8)]["metricValues"]}
    assert rows[name.format(8)]["hparams"]["Sentences/s"] == 103
    if source.startswith("--logdir"):  # TensorBoard finds no metrics for a run that has been given a name
        assert metrics[f"{board.RESULTS}/sentences_per_s"] == 103
    assert {column["name"]: column["type"] for column in columns}["batch_size"] == "DATA_TYPE_FLOAT64"
    assert {"config", "machine", "diagnosis"} <= set(texts[name.format(KILLED)])
    assert [list(tags) for run, tags in texts.items() if run.startswith("summary")] == [["Report"]]


def test_a_log_that_cannot_be_written_ends_no_sweep(monkeypatch):
    def full(text):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(sys.stderr, "write", full)
        assert sweep("seed=1,2") == 0
    assert [record.status for record in results().values()] == ["ok", "ok"]
