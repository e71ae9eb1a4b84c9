import numpy as np
import pytest
from examples import as_text, changed, of_release, on_corpus, rows, sections, trained
from stand_ins import record

from nmt.measure.statistics import Estimate
from nmt.reporting.estimates import pool, ratio
from nmt.reporting.summary import summarize


def timed(rate, seconds, updates=100, **settings):
    return record(rate, facts={"windows": [{"seconds": seconds, "updates": updates}]}, **settings)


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


def test_a_run_counts_for_as_long_as_it_was_timed():
    (row,) = rows(timed(100, 99), timed(20, 1, margin=None))
    assert [row[key] for key in ("sentences_per_s", "ci95_low")] == pytest.approx([99.2, 99.2 - 0.99])


def test_releases_back_ends_and_disturbed_runs_are_not_pooled():
    assert len(rows(of_release("0.2.0"), of_release("0.3.0"))) == 2
    assert len(rows(record(facts={"backend": "fused"}), record(facts={"backend": "reference"}))) == 2
    assert len(rows(record(facts={"backend": "fused"}), record(backend="fused", facts={"backend": "fused"}))) == 1
    clean, busy = rows(record(100), record(20, facts={"disturbed": "Busy.", "pairs_kept": 9}))
    assert (clean["sentences_per_s"], clean["disturbed"], busy["disturbed"]) == (100, None, "Busy.")
    assert busy["speedup_over_fp32"] is busy["epoch_s"] is None


def test_a_run_that_died_early_joins_its_cell():
    alive = record(precision="auto", facts={"precision": "fp16", "backend": "fused"})
    assert [row["status"] for row in rows(alive, record(status="oom", precision="auto", seed=2))] == ["1 ok, 1 oom"]


def test_the_loss_is_that_of_the_longest_runs():
    runs = [
        record(facts={"last_loss": loss, "steps": steps, "last_loss_updates": 20}) for loss, steps in ((9, 5), (4, 99))
    ]
    assert rows(*runs)[0].items() >= {"last_loss": 4, "steps": 99, "last_loss_updates": 20}.items()


def test_doubtful_cells_are_marked_in_their_rows():
    emulated = record(precision="bf16", facts={"emulated": True})
    records = timed(100, 1, updates=9), timed(100, 1, margin=0.2, batch_size=8), record(status="oom", batch_size=9)
    text = as_text(sections(*records, emulated, record(precision="fp16", facts={"disturbed": "Busy."})))
    for row in ("40 fp32 ok, rough", "8 fp32 ok, noisy", "9 fp32 FAILED: oom", "bf16 ok, emulated", "fp16 DISTURBED"):
        assert row in text
    assert "bf16 (emulated)" in summarize(emulated)


def test_a_plan_follows_from_the_rate_and_its_interval():
    facts = {"pairs_kept": 5000, "joules_per_sentence": 0.36, "source_tokens_per_s": 2e4, "target_tokens_per_s": 25e3}
    made, plan = record(1000, margin=0.2, facts=facts), {"pairs": 3_600_000, "epochs": 10, "price_per_hour": 2.5}
    (row,) = rows(made, **plan)
    assert [row[key] for key in ("epoch_s", "plan_hours", "plan_kwh", "plan_cost")] == pytest.approx([5, 10, 3.6, 25])
    assert [row["plan_cost_ci95_low"], row["plan_hours_ci95_high"]] == pytest.approx([25 / 1.2, 12.5])
    assert rows(made, epochs=720)[0]["plan_hours"] == pytest.approx(1) and rows(made)[0]["plan_hours"] is None
    assert "20.0 source and 25.0 target tokens" in as_text(sections(made, **plan))
    summary = summarize(changed(made, plan=plan))
    assert "5 s an epoch" in summary and "10 (8.333 to 12.5) hours" in summary


def test_workloads_are_recognised_by_their_settings():
    base = {"family": "transformer", "dim": 512}
    records = [
        record(batch_size=256),
        record(batch_size=256, dim=500),
        changed(record(batch_tokens=25000), model=base),
        changed(record(batch_tokens=25000), model=base | {"heads": 4}),
    ]
    assert [rows(each)[0]["workload"] for each in records] == ["base-256", None, "transformer-base-25k", None]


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
    def reaching(bleu, seconds, **settings):
        made = trained([bleu], facts={"seconds_to_target_bleu": seconds}, **settings)
        return changed(made, validation={"target_bleu": 30})

    records = [reaching(29, None, max_epochs=1), reaching(31, 2, max_epochs=1, seed=2)]
    records += [reaching(38, 4), reaching(39, 6, seed=2)]
    assert [(row["valid_bleu"], row["seconds_to_target_bleu"]) for row in rows(*records)] == [(30, None), (38.5, 5)]
    assert "1 of 2 runs" in as_text(sections(*records))


def test_bleus_that_were_scored_differently_are_neither_pooled_nor_ranked():
    records = [trained([30], facts={"bleu_signature": f"nrefs:1|tok:{name}|version:2"}) for name in ("13a", "zh")]
    assert len(rows(*records)) == 2 and as_text(sections(*records)).count("Train with") == 2


def test_a_starting_model_is_known_by_its_content():
    origins = [("a/best.pt", "11"), ("b/best.pt", "11"), ("a/best.pt", "22")]
    records = [record(facts={"origin": {"path": path, "sha256": digest}}) for path, digest in origins]
    assert [row["runs"] for row in rows(*records)] == [2, 1]
