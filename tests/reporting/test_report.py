import csv
import html
import io
import re
import shutil
from dataclasses import asdict, replace

import markdown
import numpy as np
import pytest
from stand_ins import exit_code, record

from nmt.cli import command
from nmt.compare import CompareConfig, compare
from nmt.document import render
from nmt.document.blocks import Column, Section, Table
from nmt.hardware.config import BenchConfig
from nmt.measure.record import Failure, Record
from nmt.measure.statistics import Estimate
from nmt.report import ReportConfig, report
from nmt.reporting import training
from nmt.reporting.advice import recommendations
from nmt.reporting.estimates import pool, ratio
from nmt.reporting.summary import summarize


def save(folder, *records):
    for number, each in enumerate(records):
        each.save(folder / str(number))
    return folder


def rows(*records):
    return training.csv_rows(records)


def advice(*records):
    return " ".join(recommendations(training.cells_of(records)))


def on_corpus(fingerprint, source, **settings):
    made = record(**settings)
    made.config["data"]["source"] = source
    made.corpus = made.corpus and made.corpus | {"name": "train.en", "fingerprint": fingerprint}
    return made


def benchmark(seconds, **settings):
    row = {"case": "a", "status": "ok", "seconds": seconds, "seconds_ci95": [0.99 * seconds, 1.01 * seconds]}
    config = asdict(BenchConfig(bench="row_sparse", **settings))
    return Record("ok", config, {"device_name": "Card"}, kind="row_sparse", precision="fp32", measurements=[row])


@pytest.fixture
def judge(tmp_path, capsys):
    def run(old, new, *arguments):
        shutil.rmtree(tmp_path)
        sides = [f"old={save(tmp_path / 'old', *old)}", f"new={save(tmp_path / 'new', *new)}"]
        code = exit_code(command, "compare", CompareConfig, compare, [*sides, *arguments])
        return code, " ".join("".join(capsys.readouterr()).split())

    return run


def test_seeds_and_run_lengths_are_pooled_with_students_interval():
    (row,) = rows(record(90, seed=1), record(100, seed=2, max_steps=9), record(110, seed=3))
    margin = 4.303 * 10 / 3**0.5
    assert [row[key] for key in ("runs", "sentences_per_s", "ci95_low")] == pytest.approx([3, 100, 100 - margin])


def test_runs_that_happen_to_agree_keep_their_own_uncertainty():
    assert pool([Estimate(100, [90, 110])] * 4).interval == pytest.approx([95, 105])


def test_the_interval_of_a_ratio_covers_the_truth_19_times_in_20():
    draws = np.random.default_rng(0).normal([300, 100], [9, 2], (4000, 2))
    found = [ratio(Estimate(a, [a - 17.64, a + 17.64]), Estimate(b, [b - 3.92, b + 3.92])).interval for a, b in draws]
    assert np.mean([low < 3 < high for low, high in found]) == pytest.approx(0.95, abs=0.01)


def test_content_decides_what_is_pooled_and_paths_do_not():
    assert len(rows(on_corpus("x", "/a/train.en"), on_corpus("x", "/b/train.en"))) == 1
    assert len({row["corpus"] for row in rows(on_corpus("x", "/a/train.en"), on_corpus("y", "/a/train.en"))}) == 2
    assert len(rows(record(), record(hardware="Other"), record(facts={"ranks": 2}), record(backend="reference"))) == 4
    assert len(rows(*(record(batch_size="auto", facts={"batch_size": size}) for size in (64, 128)))) == 2


def test_a_failed_seed_joins_its_cell_and_disqualifies_it():
    records = record(900, precision="fp16"), record(status="nan", precision="fp16", seed=2), record(100)
    assert [row["status"] for row in rows(*records)] == ["ok", "1 ok, 1 nan"]
    assert "fastest stable setting is precision=fp32" in advice(*records)


def test_advice_admits_a_tie_and_keeps_models_apart():
    assert "cannot separate it from precision=fp32" in advice(record(100), record(101, precision="fp16"))
    assert "cannot separate" in advice(record(100, margin=None), record(200, precision="fp16"))
    assert "cannot separate" not in advice(record(100), record(110, precision="fp16"))
    assert advice(record(100), record(900, dim=64)).count("fastest stable setting") == 2


def test_emulated_and_pure_fp16_are_marked_and_never_recommended():
    records = record(100), record(500, precision="bf16", facts={"emulated": True}), record(600, precision="fp16_pure")
    assert "fastest stable setting is precision=fp32" in advice(*records)
    assert "ok (emulated)" in render.to_terminal(training.sections(records))
    assert "bf16 (emulated)" in summarize(records[1])


def test_speed_up_is_over_the_same_workload_and_hardware():
    others = record(50, precision="fp16", batch_size=8), record(50, precision="fp16", hardware="Other")
    found = rows(record(100), record(250, precision="fp16"), *others)
    assert [row["speedup_over_fp32"] for row in found] == [None, 1, 2.5, None]


def test_scaling_efficiency_and_share_of_peak_count_the_ranks():
    two = record(180, batch_size=80, facts={"ranks": 2, "model_tflops": 30, "peak_tflops": 100})
    row = rows(record(100, batch_size=40), record(120, batch_size=80), two)[-1]
    assert (row["strong_scaling"], row["weak_scaling"], row["share_of_peak"]) == (0.75, 0.9, 0.15)


def test_published_figures_stand_only_beside_their_workloads():
    def beside(**settings):
        (row,) = rows(record(**settings))
        return row["published TITAN X"], row["published P100"]

    assert beside() == ("232.70", "178.61")
    assert beside(dim=1024, dim_word=512, batch_size=256, precision="fp16_pure", status="nan") == ("nan*", "nan")
    assert beside(dim=1024, dim_word=512, batch_size=80) == ("198.74*", "166.06")
    small = {"corpus": {"name": "x", "fingerprint": "x", "source_vocab_size": 900, "target_vocab_size": 900}}
    assert beside(batch_size=41) == beside(precision="bf16") == beside(facts=small) == (None, None)


def test_quality_is_pooled_over_seeds_but_not_over_run_lengths():
    def trained(bleu, seconds, **settings):
        made = record(facts={"bleu": bleu, "seconds_to_target_bleu": seconds}, **settings)
        made.config["validation"]["target_bleu"] = 30
        return made

    records = [trained(29, None, max_epochs=1), trained(31, 2, max_epochs=1, seed=2)]
    records += [trained(38, 4, max_epochs=9), trained(39, 6, max_epochs=9, seed=2)]
    assert [(row["bleu"], row["seconds_to_target_bleu"]) for row in rows(*records)] == [(30, None), (38.5, 5)]
    assert "1 of 2 reached it" in render.to_terminal(training.sections(records))


@pytest.mark.parametrize(
    "text", ["<script>alert(1)</script>", "a|b *c* _d_ `e` [f](g) &amp; \\", "=1+1", "# x", "1. y"]
)
def test_users_text_stays_text(text):
    sections = [Section("Title", [text, Table([Column("A"), Column("B")], [[text, 1]])])]
    for page in (
        render.to_html("Title", sections),
        markdown.markdown(render.to_markdown(sections, None), extensions=["tables"]),
    ):
        shown = [html.unescape(inner) for inner in re.findall(r"<(?:p|td)\b[^>]*>([^<]*)</", page)]
        assert shown == [text, text, "1"]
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
    assert exit_code(command, "report", ReportConfig, report, [f"runs=[{first},{second}]"]) == 0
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


@pytest.mark.parametrize(
    ("new", "code", "verdict"),
    [
        (record(100), 0, " ok "),
        (record(90), 1, "REGRESSION"),
        (record(90, margin=0.1), 0, "inconclusive"),
        (record(50, margin=None), 0, "too short or too noisy"),
        (record(120, seed=7, max_steps=5), 0, "faster"),
        (record(80, backend="reference"), 1, "backend: auto → reference"),
        (record(100, hardware="Other"), 0, "hardware: Card → Other"),
        (record(status="nan"), 1, "NEWLY FAILING"),
        (on_corpus(None, "moved.en", status="oom"), 1, "NEWLY FAILING"),
        (record(status="error", batch_size="auto", hardware=None, facts={"batch_size": None}), 1, "Not paired"),
        (record(batch_size=80), 2, "workloads differ in batch_size"),
        (record(dim=64), 2, "workloads differ in model.dim"),
        (on_corpus("other", None), 2, "workloads differ in corpus"),
    ],
)
def test_compare(judge, new, code, verdict):
    found, text = judge([record(100)], [new])
    assert found == code and verdict in text


def test_compare_gives_each_kind_its_own_columns(judge):
    records = [record(), benchmark(1.0)]
    code, text = judge(records, records)
    assert code == 0 and "0 of 2 pairs" in text and "optim" not in text


def test_warnings_that_differ_only_in_numbers_are_given_once():
    records = [record(batch_size=size, facts={"warnings": [f"Only {size} updates."]}) for size in (1, 2, 3)]
    (note,) = training.sections(records)[-1].blocks
    assert note == "batch_size=1 precision=fp32: Only 1 updates. Likewise every other cell with a rate."


def test_compare_has_a_threshold_and_forgives_old_failures(judge):
    assert judge([record(100)], [record(90)], "threshold=0.85")[0] == 0
    assert judge([record(status="oom")], [record(status="oom")])[0] == 0
    code, text = judge([record(100), record(batch_size=8)], [record(100)])
    assert code == 0 and "only in old: batch_size=8" in text


def test_compare_sees_more_failing_seeds(judge):
    old = [record(100), record(101, seed=2), record(status="skipped", seed=3)]
    assert judge(old, [record(100), record(status="nan", seed=2), record(status="skipped", seed=3)])[0] == 1


def test_compare_takes_more_seconds_as_slower(judge):
    assert judge([benchmark(1.0)], [benchmark(1.25)])[0] == 1
    code, text = judge([benchmark(1.0)], [benchmark(0.5)])
    assert code == 0 and "2.000" in text
    assert judge([benchmark(1.0)], [benchmark(0.5, width=8)])[0] == 2
