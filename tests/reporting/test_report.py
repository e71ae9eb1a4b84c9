import csv
import html
import io
import json
import re
import shutil
from dataclasses import asdict, replace

import markdown
import pytest
from examples import as_text, benchmark, changed, on_corpus, save, sections, trained
from stand_ins import exit_code, record

from nmt.cli import command
from nmt.document import render
from nmt.document.blocks import Chart, Column, Lead, Section, Table
from nmt.measure.plan import PlanConfig
from nmt.measure.record import Failure
from nmt.report import ReportConfig, report
from nmt.reporting import board, plots
from nmt.reporting.records import find_records, flat_rows, load_rows
from nmt.reporting.report import build
from nmt.reporting.variants import pool_records


def reported(*arguments):
    return exit_code(command, "report", ReportConfig, report, list(arguments))


@pytest.mark.parametrize(
    "text", ["<script>alert(1)</script>", "a|b *c* _d_ `e` [f](g) &amp; \\", "=1+1", "# x", "1. y"]
)
def test_users_text_stays_text(text):
    sections = [Section("Title", [text, Lead(text), Table([Column("A"), Column("B")], [[text, 1]])])]
    for page in (
        render.to_html("Title", sections),
        markdown.markdown(render.to_markdown(sections, None), extensions=["tables"]),
    ):
        shown = [html.unescape(inner) for inner in re.findall(r"<(?:p|strong|td)\b[^>]*>([^<]*)</", page)]
        assert shown == [text, text, text, "1"]
    (row,) = csv.DictReader(io.StringIO(render.to_csv([{"text": text, "number": -1.5}])))
    assert row == {"text": "'=1+1" if text == "=1+1" else text, "number": "-1.5"}


def test_the_report_joins_folders_and_counts_a_copy_once(tmp_path, capsys):
    roof = {
        "model_tflops": 5,
        "peak_tflops": 50,
        "peak_bytes_per_s": 1e12,
        "flops_per_update": 9e10,
        "bytes_per_update": 1e9,
    }
    grid = [record(batch, dim=dim, batch_size=batch, facts=roof) for batch in (40, 256) for dim in (512, 1024)]
    first = save(tmp_path / "seed=1", *grid)
    shutil.copytree(first / "0", first / "copy")
    failed = replace(record(status="oom", hardware="$x^$"), failure=Failure("It wanted 9 GB."))
    second = save(tmp_path / "b", failed, record(hardware="$x^$", precision="fp16"))
    (second / "result.json").write_text("{")
    assert reported(f"runs=[{first},{second}]") == 0
    terminal, page, text = (
        capsys.readouterr().out,
        (first / "report.html").read_text(),
        (first / "report.md").read_text(),
    )
    assert all(
        "It wanted 9 GB." in each and "is not a readable result" in " ".join(each.split())
        for each in (terminal, page, text)
    )
    links = re.findall(r"\((charts/.*)\)", text)
    assert {"charts/by-batch-size.png", "charts/by-hidden-size.png", "charts/roofline.png"} < set(links)
    assert all((first / link).read_bytes().startswith(b"\x89PNG") for link in links)
    assert re.findall(r'(?:src|href)="(.{5})', page) == ["data:"] * len(links)
    with (first / "report.csv").open() as file:
        assert [row["runs"] for row in csv.DictReader(file)] == ["1"] * 6


def test_rows_carry_the_folder_and_the_parameter_count(tmp_path):
    save(tmp_path, record(facts={"parameters": 7}), benchmark(1.0))
    found = load_rows([tmp_path])
    assert [row["folder"] for row in found] == [str(tmp_path / "0"), str(tmp_path / "1")]
    assert found[0]["parameters"] == 7
    assert all(isinstance(value, str | int | float | None) for row in found for value in row.values())


def test_unlike_work_has_its_own_section_and_the_advice_comes_first():
    speed = [record(precision=precision) for precision in ("fp32", "fp16")]
    transformer = changed(record(batch_tokens=4096), model={"family": "transformer"})
    scored = changed(trained([30]), data={"name": "multi30k"}, optim={"lr": 1})
    scored.corpus = {"name": "multi30k", "fingerprint": "m"}
    found = sections(*speed, transformer, scored)
    assert [section.title for section in found if section.level == 1] == [
        "What to train with",
        "multi30k on Card",
        "synthetic on Card, speed of the nematus family",
        "synthetic on Card, speed of the transformer family",
    ]
    titles = {each.title for part in found for block in part.blocks for each in getattr(block, "columns", [])}
    assert not titles & {"optim.lr", "dim_word", "family", "corpus"}


def test_settings_that_follow_the_hidden_size_neither_clutter_names_nor_split_its_trend():
    records = [changed(record(), model={"family": "transformer", "dim": dim}) for dim in (256, 512)]
    (chart,) = plots.trends(pool_records(records))
    assert chart.name == "by-hidden-size" and len(chart.figure.axes) == 1
    assert "heads" not in as_text(sections(*records))
    assert "model.heads=4" in render.to_markdown(sections(*records), None)


def test_a_users_own_model_needs_no_hidden_size(tmp_path, capsys):
    models = [{"family": "custom", "_target_": "absent.Model", "options": {"widths": [n, n]}} for n in (8, 9)]
    records = [changed(record(batch_size=size), model=model) for model in models for size in (1, 2)]
    assert reported(f"runs={save(tmp_path, *records)}") == 0
    assert "For model.options.widths=[8, 8], use batch_size=1" in capsys.readouterr().out
    assert board._hparams(records[0])["Model"] == "custom"


def test_a_setting_that_follows_no_single_other_is_named():
    records = [changed(record(batch_size=size), optim={"lr": lr}) for size, lr in ((8, 1), (8, 2), (9, 2))]
    records.append(changed(record(batch_size=9, status="oom", dim=9999, memory_limit_gb=4), optim={"lr": 1}))
    assert "model.dim=9999 batch_size=9 optim.lr=1: FAILED" in as_text(sections(*records))


def test_notes_that_differ_only_in_numbers_give_their_range():
    records = [record(batch_size=size, facts={"warnings": [f"Only {size:,} of 20."]}) for size in (9, 10, 1000)]
    assert sections(*records)[-1].blocks == ["Only 9 to 1,000 of 20."]


def test_dollars_in_names_are_not_mathematics():
    records = [
        trained([30], batch_size=size, dim=dim, hardware="$_$", facts={"backend": f"$^{dim}_$"})
        for size in (1, 2)
        for dim in (3, 4)
    ]
    records += [
        on_corpus("x", "a", name="a$_$b", batch_size=size, backend=f"${kind}_$") for size in (1, 2) for kind in "ab"
    ]
    charts = [block for section in sections(*records) for block in section.blocks if isinstance(block, Chart)]
    assert {"throughput", "bleu-by-time", "by-batch-size", "by-hidden-size"} <= {chart.name for chart in charts}
    assert all(chart.png for chart in charts)


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.mark.parametrize("whole", [trained([30], facts={"windows": [{"seconds": 1, "updates": 9}]}), benchmark(1.0)])
@pytest.mark.slow
def test_no_damaged_value_costs_the_other_records(tmp_path, monkeypatch, whole):
    for name in ("overview", "trends", "learning"):
        monkeypatch.setattr(plots, name, lambda *_: [])
    (tmp_path / "damaged").mkdir()
    refused = 0
    for *parents, last in places(asdict(whole)):
        for damage in (None, "text", [[]], 0, "absent"):
            fields = inner = asdict(whole)
            for key in parents:
                inner = inner[key]
            inner[last] = damage
            if damage == "absent":
                del inner[last]
            (tmp_path / "damaged" / "result.json").write_text(json.dumps(fields))
            found, problems = find_records([tmp_path])
            refused += len(problems)
            if found:
                records = [*found, trained([20], precision="fp16")]
                assert "fp16" in render.to_terminal(build(records, PlanConfig(epochs=1)))
                assert flat_rows(records, PlanConfig())
    assert refused > 100


@pytest.mark.parametrize("name", ["report.md", "report.html", "report.csv", "charts/throughput.png", "summary"])
def test_a_report_replaces_only_an_earlier_report(tmp_path, capsys, name):
    runs, output = save(tmp_path / "runs", record()), tmp_path / "output"
    (output / name).parent.mkdir(parents=True)
    (output / name).write_text("Mine.")
    assert reported(f"runs={runs}", f"output={output}") == 2 and name in capsys.readouterr().err
    assert [path.read_text() for path in output.rglob("*") if path.is_file()] == ["Mine."]


def test_a_report_is_replaced_with_its_charts_and_takes_a_plan(tmp_path):
    save(tmp_path, record(facts={"pairs_kept": 9, "command": "python -m nmt.train <a>"}), record(batch_size=8))
    assert reported(f"runs={tmp_path}") == 0 and (by_batch := tmp_path / "charts" / "by-batch-size.png").exists()
    shutil.rmtree(tmp_path / "1")
    assert reported(f"runs={tmp_path}", "plan.pairs=720000") == 0
    assert (tmp_path / "charts" / "throughput.png").exists() and not by_batch.exists()
    page = (tmp_path / "report.html").read_text()
    assert "the plan takes 2 ±" in page and "nmt.train &lt;a&gt;" in page
    assert reported(f"runs={tmp_path}", "plan.epochs=0") == 2


def test_hparams_say_what_really_ran():
    made = on_corpus("x", "a", precision="auto", facts={"precision": "fp16", "backend": "fused", "disturbed": "Busy."})
    expected = {
        "precision": "fp16",
        "backend": "fused",
        "data.name": "train.en",
        "status": "disturbed",
        "Model": "nematus 512",
    }
    assert board._hparams(made).items() >= expected.items()
    assert "auto" not in board._hparams(record(status="oom", precision="auto", batch_size="auto")).values()
