import shutil

import pytest
from examples import benchmark, changed, of_release, on_corpus, rows, save, trained
from stand_ins import exit_code, record

from nmt.cli import command
from nmt.compare import CompareConfig, compare

BUSY = {"disturbed": "Busy."}


@pytest.fixture
def judge(tmp_path, capsys):
    def run(old, new, *arguments):
        shutil.rmtree(tmp_path)
        sides = [f"old={save(tmp_path / 'old', *old)}", f"new={save(tmp_path / 'new', *new)}"]
        code = exit_code(command, "compare", CompareConfig, compare, [*sides, *arguments])
        return code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("new", "code", "verdict"),
    [
        (record(99), 0, " ok "),
        (record(90), 1, "REGRESSION"),
        (record(99, margin=0.1), 1, "INCONCLUSIVE"),
        (record(7, margin=None), 1, "NO INTERVAL"),
        (record(None, margin=None), 1, "NO RATE"),
        (record(100, facts=BUSY), 1, "DISTURBED"),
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
def test_speed_and_status(judge, new, code, verdict):
    found, text = judge([record(100)], [new])
    assert found == code and verdict in text


def scored(valid_bleu, tokenizer="13a", **facts):
    return trained([valid_bleu], facts={"bleu_signature": f"nrefs:1|tok:{tokenizer}|version:{valid_bleu}"} | facts)


def test_scores_on_other_sentences_are_neither_compared_nor_pooled(judge):
    def on(fingerprint, bleu):
        made = scored(bleu)
        made.corpus = made.corpus | {"held_out": {"validation": fingerprint}}
        return made

    code, text = judge([on("hard", 30)], [on("easy", 31)])
    assert code == 1 and "BLEU MISSING" in text
    assert judge([on("hard", 30)], [on("hard", 31)])[0] == judge([scored(30)], [on("hard", 31)])[0] == 0
    assert sorted(row["valid_bleu"] for row in rows(on("hard", 30), on("hard", 32), on("easy", 90))) == [31, 90]


@pytest.mark.parametrize(
    ("old", "new", "verdict", "option"),
    [
        ([record(100)], [record(90)], "REGRESSION", "threshold=0.85"),
        ([record(100)], [record(99, margin=None)], "NO INTERVAL", "allow_uncertain=true"),
        ([scored(98.4)], [scored(1.0)], "BLEU DROP", "max_bleu_drop=99"),
        ([scored(30)], [scored(30, bleu=20)], "BLEU DROP", "max_bleu_drop=10"),
        ([record(), record(batch_size=8)], [record()], "1 MISSING", "subset=true"),
        (
            [record(facts={"peak_memory_bytes": 100})],
            [record(facts={"peak_memory_bytes": 120})],
            "MEMORY GROWTH",
            "max_memory_growth=1.3",
        ),
    ],
)
def test_each_limit_fails_by_default_and_can_be_relaxed(judge, old, new, verdict, option):
    code, text = judge(old, new)
    assert code == 1 and verdict in text and "Passed" not in text
    assert judge(old, new, option)[0] == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([record(100)], [record(7, margin=None)]),
        ([record(10, facts=BUSY)], [record(100)]),
        ([record()], [record(), record(status="nan", batch_size=8)]),
        ([record(status="oom")], [record(status="nan")]),
        ([record(status="error")], [record(status="error")]),
        ([scored(30)], [record(max_epochs=9)]),
        ([scored(30)], [scored(60, "char")]),
        ([record(facts={"peak_memory_bytes": 100})], [record()]),
        ([record(100), record(101, seed=2)], [record(100), record(status="nan", seed=2)]),
    ],
)
def test_no_option_passes_these(judge, old, new):
    assert judge(old, new, "subset=true", "allow_uncertain=true")[0] == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([record(100, margin=None)], [record(100, margin=None)]),  # a copy
        ([record()], [record(), record(batch_size=8), record(status="skipped", precision="tf32")]),
        ([record(100)], [record(20, facts=BUSY), record(101)]),
        ([scored(30)], [scored(29.5)]),
        ([record()], [record(facts={"peak_memory_bytes": 100})]),
        ([record(facts={"peak_memory_bytes": 100})], [record(hardware="Other")]),
    ],
)
def test_these_pass(judge, old, new):
    assert judge(old, new)[0] == 0


def test_a_sweep_is_paired_across_releases(judge):
    old, new = ([changed(of_release(name), optim={"lr": lr}) for lr in (1, 2)] for name in ("0.2.0", "0.3.0"))
    code, text = judge(old, new)
    assert code == 0 and text.count("release: 0.2.0 → 0.3.0") == 2


def test_each_kind_has_its_own_columns(judge):
    records = [record(), benchmark(1.0)]
    code, text = judge(records, records)
    assert code == 0 and "2 of the 2" in text and "optim" not in text


def test_more_seconds_are_slower(judge):
    assert judge([benchmark(1.0)], [benchmark(1.25)])[0] == 1
    code, text = judge([benchmark(1.0)], [benchmark(0.5)])
    assert code == 0 and "2.000" in text
    assert judge([benchmark(1.0)], [benchmark(0.5, width=8)])[0] == 2
    disturbed = benchmark(0.5)
    disturbed.disturbed = "Busy."
    assert judge([benchmark(1.0)], [disturbed])[0] == 1


def test_a_failure_on_both_sides_passes_only_beside_a_rate(judge):
    failed = record(status="oom", batch_size=80)
    code, text = judge([failed], [failed])
    assert code == 1 and "Failed: 1 NO RATE" in text
    code, text = judge([failed, record(100)], [failed, record(99)])
    assert code == 0 and "failed in both" in text
