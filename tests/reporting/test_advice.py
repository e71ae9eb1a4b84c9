import pytest
from examples import as_text, changed, rows, sections, trained
from stand_ins import record

from nmt.document.blocks import Table
from nmt.reporting import plots


@pytest.fixture(autouse=True)
def no_charts(monkeypatch):
    for name in ("overview", "trends", "learning"):
        monkeypatch.setattr(plots, name, lambda *_: [])


def advice(*records):
    return as_text(sections(*records)[:1])


def learning(first, last, steps=200):
    return {"first_loss": first, "last_loss": last, "steps": steps}


def batch_sweep():
    return [
        trained([20, 30, 36, 38], 4000, every=3, batch_size=32),
        trained([18, 31, 37, 37.5], 12000, every=1, batch_size=128),
        trained([0.1, 0.3, 0.5, 0.7], 40000, every=0.3, batch_size=1024),
    ]


def test_the_batch_that_gets_there_first_wins_and_is_marked():
    text = advice(*batch_sweep())
    assert "Train with batch_size=128. It reaches validation BLEU 36.1 soonest, after 3 s" in text
    assert "1 of 3 settings did not reach it" in text and "One seed cannot tell" in text
    assert "The best final BLEU is that of batch_size=32: 38.0 in validation and 37.0 on the test set" in text
    table = next(block for part in sections(*batch_sweep()) for block in part.blocks if isinstance(block, Table))
    assert table.marks == [None, "best", None]


@pytest.mark.parametrize(
    ("target", "said"), [(19, "batch_size=128. It reaches validation BLEU 19 soonest, after 2 s"), (50, "since no")]
)
def test_a_given_target_rules_if_anything_reached_it(target, said):
    assert said in advice(*(changed(each, validation={"target_bleu": target}) for each in batch_sweep()))


def test_sparse_validations_cannot_rule_a_setting_out():
    often, seldom = trained([10, 20, 30, 40], batch_size=8), trained([30, 40], every=3, batch_size=64)
    assert "too far apart to rule out batch_size=64" in advice(often, seldom)
    assert "too far apart" not in advice(*batch_sweep())


def test_a_learning_rate_is_chosen_by_what_it_learnt():
    curves = {1e-6: [0, 0, 0], 1e-3: [10, 25, 30], 3e-3: [20, 30, 30]}
    records = [changed(trained(bleus, 100 - 999 * lr), optim={"lr": lr}) for lr, bleus in curves.items()]
    assert "Train with optim.lr=0.003." in advice(*records)
    assert "none is recommended" in advice(records[0])


def test_one_winner_is_named_across_families_by_the_little_that_differs():
    transformer = changed(trained([30, 40], precision="bf16"), model={"family": "transformer", "dim": 128})
    transformer.config["model"]["share_embeddings"], transformer.corpus["fingerprint"] = True, "joint"
    text = advice(trained([30, 35, 39]), trained([30, 35, 39], every=0.9, precision="bf16"), transformer)
    assert "Train with model.family=transformer precision=bf16. " in text and text.count("Train with") == 1


@pytest.mark.parametrize(("slower", "is_tie"), [(1.05, True), (2, False)])
def test_seeds_say_when_they_cannot_separate_two(slower, is_tie):
    records = [
        trained([40 + (batch == 64) * 0.1 * seed], every=pace * (1 + seed / 20), batch_size=batch, seed=seed)
        for batch, pace in ((32, 1), (64, slower))
        for seed in (1, 2, 3)
    ]
    soonest, best = advice(*records).split("The best final")
    assert ("The seeds cannot separate it from batch_size=64" in soonest) == is_tie
    assert "One seed" not in soonest and "cannot separate it from batch_size=32" in best


def test_a_record_with_no_curve_is_judged_by_what_it_has():
    old = [
        trained([40], every=9, batch_size=size, facts={"curve": [], "seconds_to_target_bleu": size}) for size in (5, 3)
    ]
    assert "batch_size=3. It reaches validation BLEU 30 soonest, after 3 s" in advice(
        *(changed(each, validation={"target_bleu": 30}) for each in old)
    )


def test_speed_alone_takes_the_smallest_batch_near_the_top_and_says_what_it_is():
    rates = {32: 500, 128: 950, 1024: 1000}
    records = [
        record(rate * gain, batch_size=batch, precision=precision)
        for batch, rate in rates.items()
        for precision, gain in (("fp32", 1), ("fp16", 3))
    ]
    text = advice(*records)
    assert "Use batch_size=128 precision=fp16: 2,850 sentences/s" in text and "speed only" in text
    assert "3.00 times fp32's rate (95% interval 2.96 to 3.04)" in text and "is only 5% faster" in text


def test_speed_admits_a_tie_and_keeps_models_apart():
    assert "cannot separate it from precision=fp32" in advice(record(100), record(101, precision="fp16"))
    assert "cannot separate" in advice(record(100, margin=None), record(200, precision="fp16"))
    assert "cannot separate" not in advice(record(100), record(110, precision="fp16"))
    text = advice(record(100), record(900, dim=64, dim_word=32))
    assert "For model.dim=64, use" in text and "For model.dim=512, use" in text and "dim_word" not in text


@pytest.mark.parametrize(("rate", "is_close"), [(1003, True), (1030, False)])
def test_a_lead_that_is_certain_but_tiny_is_no_reason_to_choose(rate, is_close):
    text = advice(record(1000, margin=0.0001, precision="bf16"), record(rate, margin=0.0001, precision="fp16"))
    assert "Use precision=fp16" in text and "cannot separate" not in text
    assert ("Its lead over precision=bf16 is under 2%, so either will do" in text) == is_close


def test_timing_chooses_no_optimiser_setting():
    records = [changed(record(100 + lr, facts=learning(9, 5)), optim={"lr": lr}) for lr in (0.1, 0.2)]
    text = advice(*records)
    assert "optim.lr=" not in text and "Timing cannot choose optim.lr" in text


@pytest.mark.parametrize(
    ("fast", "reason"),
    [
        ({"facts": learning(9, 9)}, "the loss did not fall"),
        ({"facts": learning(9, 9.5, steps=5)}, "the loss did not fall"),
        ({"facts": learning(9, 8.9)}, "the loss did not fall"),  # where fp32's fell to 5
        ({"facts": {"disturbed": "Busy."}}, "disturbed"),
        ({"facts": {"emulated": True}}, "emulates the precision"),
        ({"precision": "fp16_pure"}, "master weights"),
    ],
)
def test_what_is_never_recommended(fast, reason):
    text = advice(record(100, facts=learning(9, 5)), record(900, **{"precision": "fp16"} | fast))
    assert "Use precision=fp32" in text and f"{reason}: precision=fp16" in text


def test_a_failed_seed_or_a_disturbance_disqualifies_a_winner():
    winner, slow = trained([40], precision="fp16"), trained([40], every=5)
    failed = record(status="nan", precision="fp16", seed=2, max_epochs=9)
    assert "Train with precision=fp16" in advice(winner, slow)
    assert "Train with precision=fp32" in advice(winner, failed, slow)
    winner.disturbed = "Busy."
    assert "Train with precision=fp32" in advice(winner, slow)


@pytest.mark.parametrize("made", [record, lambda rate, **settings: trained([40], rate, 100 / rate, **settings)])
def test_host_bound_cells_say_nothing_about_precisions(made):
    records = [made(rate, precision=name, facts={"host_bound": True}) for rate, name in ((100, "fp32"), (120, "fp16"))]
    advised = sections(*records)[0].blocks
    assert "precision=" not in advised[0] and "The host bounded" in advised[1] and "times" not in advised[1]
    assert [row["speedup_over_fp32"] for row in rows(*records)] == [None, None]
    assert "fp16 ok, host-bound" in as_text(sections(*records))
