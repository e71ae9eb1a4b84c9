import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict
from types import SimpleNamespace

import pytest
import torch

from nmt.document.blocks import Chart, Table
from nmt.document.render import to_markdown
from nmt.errors import CannotRunHere, UserError
from nmt.hardware import case as timing
from nmt.hardware import run as runner
from nmt.hardware.case import CPU, Case, Timing, time_calls
from nmt.hardware.config import BenchConfig
from nmt.hardware.gram.cases import gram_error
from nmt.hardware.operands import product_error
from nmt.hardware.published import published_table
from nmt.hardware.row_sparse import RowSparse
from nmt.hardware.sparse_add.cases import sum_error
from nmt.measure.record import Record
from nmt.reporting.benchmarks import sections

SMALL = {
    "gram": {"sizes": [65]},
    "shapes": {"sizes": [8, 33]},
    "crossover": {"sizes": [1, 10]},
    "row_sparse": {"sizes": [3], "rows": 10_000, "width": 4},
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(timing, "WINDOW_S", 1e-5)
    monkeypatch.setattr(timing, "ENOUGH_S", 0)


def bench(name, device="cpu", **settings):
    config = BenchConfig(bench=name, device=device, **SMALL[name] | settings)
    config.validate()
    return runner.run(config, None)


def run_cases(monkeypatch, *cases, **settings):
    monkeypatch.setattr("nmt.hardware.gram.cases.cases", lambda config, device: cases)
    return bench("gram", **settings)


def fake(name, outcome, **fields):
    def measure(budget):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome() if callable(outcome) else outcome

    return Case(name, "method", CPU, "fp32", measure, **fields)


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.slow
def test_precision_auto_runs_and_is_recorded_as_what_it_chose(briefly, name):
    record = bench(name, precision="auto")
    assert (record.status, record.precision, record.config["precision"]) == ("ok", "fp32", "auto")
    assert {row["precision"] for row in record.measurements} == {"fp32"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SMALL)
def test_every_benchmark_runs_checks_and_reports(briefly, name, device):
    record = bench(name, device)
    rows = record.measurements
    assert (record.kind, record.status) == (name, "ok")
    assert [row["message"] for row in rows if row["status"] != "ok" and "numba" not in row["message"]] == []
    assert len({row["case"] for row in rows}) == len(rows)
    json.dumps(asdict(record), allow_nan=False)
    (section,) = sections([record])
    assert "Published" in to_markdown([section], link=None)
    assert next(block for block in section.blocks if isinstance(block, Chart)).png.startswith(b"\x89PNG")
    if name == "row_sparse":
        cases = {(row["mode"], row.get("lhs_percent"), row.get("rhs_percent")) for row in rows}
        theirs = {
            (r["mode"], float(r["lhs_percent"]), float(r["rhs_percent"])) for r in published_table("row_sparse_add")
        }
        assert len(theirs) == 50 and theirs <= cases
        one = next(row for row in rows if row["case"] == "10000x4/new_output/1%+0.01%/row_sparse")
        assert (one["lhs_rows"], one["rhs_rows"]) == (100, 1)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp64"])
def test_other_precisions_pass_their_checks(briefly, precision):
    rows = bench("shapes", precision=precision).measurements
    assert {row["status"] for row in rows if row["method"] != "cpu_loops"} == {"ok"}
    assert precision == "fp64" or {row["status"] for row in rows if row["method"] == "cpu_loops"} == {"skipped"}


def test_a_call_is_timed_without_its_warm_up_and_within_its_budget(monkeypatch):
    clock = SimpleNamespace(now=0.0, calls=0)
    monkeypatch.setattr("nmt.measure.timer.time", SimpleNamespace(perf_counter=lambda: clock.now))

    def taking(seconds):
        def work():
            clock.now += seconds if clock.calls else 100
            clock.calls += 1

        clock.calls = 0
        return work

    quick = time_calls(taking(1e-5), lambda result: 0.0, CPU, budget=1, batch=2)
    assert quick.seconds == pytest.approx(5e-6) and quick.seconds_ci95 == pytest.approx([5e-6, 5e-6])
    slow = time_calls(taking(4.0), lambda result: 0.0, CPU, budget=10)
    assert (slow.seconds, slow.seconds_ci95, clock.calls) == (pytest.approx(4), None, 2)


def test_no_failing_cell_loses_the_others_or_keeps_a_figure(monkeypatch):
    record = run_cases(
        monkeypatch,
        fake("crash", RuntimeError("broken")),
        fake("wrong", Timing(1.0, 3e-4)),
        fake("nan", Timing(1.0, float("nan"))),
        fake("oom", MemoryError()),
        fake("huge", AssertionError("must not run"), host_bytes=2**60),
        fake("absent", CannotRunHere("no such unit")),
        fake("fine", Timing(2.0, 1e-7), flops=4_000_000),
    )
    rows = record.measurements
    assert [row["status"] for row in rows] == ["error", "error", "nan", "oom", "oom", "skipped", "ok"]
    assert [row["seconds"] for row in rows] == [None] * 6 + [2.0]
    assert rows[-1]["tflops"] == pytest.approx(2e-6)
    assert record.status == "error" and "broken" in record.failure.message


def test_a_case_that_would_pass_its_budget_is_not_run(monkeypatch):
    record = run_cases(
        monkeypatch,
        fake("first", Timing(1.0, 0.0, best_seconds=1.0), flops=10**9, top_flops_per_s=1e12),
        fake("too slow", AssertionError("must not run"), flops=6 * 10**9, top_flops_per_s=1e12),
        cell_seconds=10,
    )
    assert record.status == "ok"
    assert [(row["status"], row["seconds"]) for row in record.measurements] == [("ok", 1.0), ("skipped", None)]


@pytest.mark.parametrize(("best", "warnings"), [(0.95, 0), (0.5, 1)])
def test_a_noisy_case_gets_a_warning(monkeypatch, best, warnings):
    assert len(run_cases(monkeypatch, fake("case", Timing(1.0, 0.0, best_seconds=best))).warnings) == warnings


def test_a_disturbed_benchmark_says_so_first(briefly, monkeypatch):
    monkeypatch.setattr(runner.Watch, "overall", {"others took it": 0.5})
    (section,) = sections([bench("crossover")])
    assert "DISTURBED" in section.blocks[0] and "others took it for about 50%" in section.blocks[0]


def test_a_suspended_case_is_timed_again(monkeypatch):
    times = iter([60.0, 1.0])

    def suspended_once():
        if (seconds := next(times)) > 1:
            signal.raise_signal(signal.SIGCONT)
        return Timing(seconds, 0.0)

    assert run_cases(monkeypatch, fake("case", suspended_once)).measurements[0]["seconds"] == 1


def test_a_stall_in_a_small_case_rules_out_no_larger_one(monkeypatch):
    stalled = fake("stalled", Timing(0.01, 0.0, best_seconds=0.01), flops=1000)
    larger = fake("larger", Timing(1.0, 0.0), flops=10**10, top_flops_per_s=1e12)
    rows = run_cases(monkeypatch, stalled, larger, cell_seconds=10).measurements
    assert [row["status"] for row in rows] == ["ok", "ok"]


def test_a_run_with_no_figure_says_so():
    record = bench("gram", sizes=[10**8])
    assert record.status == "oom" and "host memory" in to_markdown(sections([record]), link=None)


def test_an_interrupted_run_keeps_its_rows(monkeypatch):
    stop = fake("stop", lambda: os.kill(os.getpid(), signal.SIGTERM))
    record = run_cases(monkeypatch, fake("fine", Timing(1.0, 0.0)), stop, fake("never", Timing(1.0, 0.0)))
    assert record.status == "interrupted" and [row["problem"] for row in record.measurements] == ["fine"]


def test_the_checks_notice_wrong_results():
    a, b = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor([[0.0, 1.0], [1.0, 1.0]])
    assert product_error(a, b)(torch.tensor([[2.0, 3.0], [4.0, 7.0]])) == 0
    assert product_error(a, b)(b @ a) > 0.1
    assert gram_error(a, torch.tensor(5.0 + 11 + 11 + 25)) == 0
    assert gram_error(a, (a.T @ a).sum()) > 0.1
    error = sum_error(RowSparse(torch.tensor([0, 2]), a, 4), RowSparse(torch.tensor([2, 3]), b, 4))
    values = torch.tensor([[1.0, 2.0], [3.0, 5.0], [1.0, 1.0]])
    assert error(RowSparse(torch.tensor([0, 2, 3]), values, 4)) == 0
    assert error(RowSparse(torch.tensor([0, 1, 3]), values, 4)) == 1
    assert error(RowSparse(torch.tensor([0, 2, 3]), values.flip(0), 4)) > 0.1


def crossover_report(**seconds):
    rows = [
        {
            "problem": f"size{size}",
            "method": method,
            "device": method.partition("_")[0],
            "precision": "fp32",
            "shape": [size] * 3,
            "status": "ok" if time else "skipped",
            "message": None if time else "Not run.",
            "seconds": time,
            "tflops": time and 1 / time,
        }
        for method, times in seconds.items()
        for size, time in enumerate(times, 1)
    ]
    machine = {"device_name": "A card", "cpu": "A processor", "threads": 4}
    return sections([Record("ok", {}, machine, kind="crossover", device="cuda:0", measurements=rows)])[0]


def test_the_gpu_wins_from_its_last_loss_and_nothing_is_extrapolated():
    section = crossover_report(
        cpu=[1.0, 2.0, 3.0, 9.0, None], cuda=[0.5, 2.5, 2.0, 2.0, 2.0], cuda_with_transfers=[9.0, 9.0, 9.0, 9.5, 9.9]
    )
    text = to_markdown([section], link=None)
    assert "The GPU wins from size3, and loses at size2." in text
    assert "The GPU with transfers does not win at size4" in text
    assert "A processor (4 threads)" in text
    table = next(block for block in section.blocks if isinstance(block, Table))
    assert table.rows[-1][:3] == ["size5", "skipped", 2000]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"bench": "grams"}, "bench must be one of"),
        ({"sizes": []}, "sizes"),
        ({"sizes": [0]}, "sizes"),
        ({"sizes": [[1]]}, "sizes"),
        ({"cell_seconds": 0.0}, "cell_seconds"),
        ({"rows": 5}, "row_sparse"),
        ({"precision": "fp16_pure"}, "use fp16"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        BenchConfig(**{"bench": "gram"} | settings).validate()


@pytest.mark.slow
def test_the_command_writes_a_record_and_a_report(tmp_path):
    arguments = ["bench=crossover", "device=cpu", "sizes=[10,100000000]", f"hydra.run.dir={tmp_path / 'run'}"]
    done = subprocess.run([sys.executable, "-m", "nmt.bench", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "30x40x60" in done.stdout
    assert [row["status"] for row in Record.load(tmp_path / "run").measurements] == ["ok", "oom"]
    assert "GTX 1050 Ti" in (tmp_path / "run" / "report.md").read_text(encoding="utf-8")
