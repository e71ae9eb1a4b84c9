import numpy as np
import pytest
import torch

from nmt.measure import memory, statistics
from nmt.measure.memory import out_of_memory
from nmt.measure.record import Record
from nmt.measure.throughput import MOST_WINDOWS, Throughput, Work
from nmt.model.family import Totals
from nmt.model.nematus.config import NematusConfig
from nmt.training.results import describe_rates


def measured(updates):
    throughput, record = Throughput(), Record("ok", {}, {})
    for number, work in enumerate(updates, 1):
        throughput.add(work, ends_pool=number % 20 == 0)
    describe_rates(record, throughput)
    return record


def work(seconds, sentences=10):
    return Work(sentences, seconds, sentences > 0, 5 * sentences, 4 * sentences, 12 * sentences)


@pytest.mark.parametrize(("degrees", "published"), [(2, 4.303), (11, 2.201), (30, 2.042), (1000, 1.962)])
def test_t_quantiles(degrees, published):
    assert statistics.t_quantile(degrees) == pytest.approx(published, rel=2e-3)


@pytest.mark.parametrize("windows", [3, 10, 57])
def test_intervals_cover_the_true_rate_95_times_in_100(windows):
    random = np.random.default_rng(0)
    intervals = [
        statistics.rate([800] * windows, random.normal(2, 0.1, windows).tolist()).interval for _ in range(1500)
    ]
    assert np.mean([low <= 400 <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


def test_the_rate_is_total_over_total_and_skipped_updates_count_only_as_time():
    record = measured([work(0.1), work(0.3), work(0.1, sentences=0), work(0.3)] * 17)
    assert record.sentences_per_s == pytest.approx(30 / 0.8)
    assert (record.source_tokens_per_s, record.target_tokens_per_s) == pytest.approx((150 / 0.8, 120 / 0.8))
    assert record.padding_share == pytest.approx(0.25)
    assert [window["sentences"] for window in record.windows] == [150, 150, 210]
    assert not record.warnings


@pytest.mark.parametrize(("updates", "has_interval"), [(1, False), (5, False), (7, True), (59, True)])
def test_a_short_run_has_a_rate_and_a_warning(updates, has_interval):
    record = measured([work(0.5)] * updates)
    assert record.sentences_per_s == pytest.approx(20)
    assert sum(window["updates"] for window in record.windows) == updates
    assert (record.sentences_per_s_ci95 is not None) == has_interval
    assert "short" in record.warnings[0]


def test_a_noisy_run_says_so():
    assert "noisy" in measured([work(0.1)] * 40 + [work(0.2)] * 40).warnings[0]


def test_a_run_of_skipped_updates_has_no_rate():
    assert measured([work(0.1, sentences=0)] * 3).sentences_per_s is None


def test_a_long_run_keeps_a_bounded_number_of_windows():
    record = measured([work(0.001)] * (20 * MOST_WINDOWS + 70))
    assert len(record.windows) < MOST_WINDOWS
    assert sum(window["updates"] for window in record.windows) == 20 * MOST_WINDOWS + 70


def test_flops_match_torchs_own_count_but_for_attention():
    from torch.utils.flop_counter import FlopCounterMode

    from nmt.model.nematus.model import Nematus

    config, ids, lengths = NematusConfig(dim_word=64, dim=128), torch.ones(1, 25, dtype=torch.long), torch.tensor([25])
    with FlopCounterMode(display=False) as counter:
        Nematus(config, 50, 3000).initialize(0)(ids, lengths, ids, lengths).backward()
    assert config.training_flops(Totals(50, 3000, 1, 25, 25)) == pytest.approx(counter.get_total_flops(), rel=0.03)


def test_a_real_cpu_allocation_failure_is_recognised():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**50, dtype=torch.uint8)
    failure = out_of_memory(caught.value, "warm-up", torch.device("cpu"))
    assert (failure.phase, failure.requested_bytes) == ("warm-up", 2**50)
    assert failure.held_bytes > 0
    assert out_of_memory(RuntimeError("shapes differ"), "warm-up", torch.device("cpu")) is None


@pytest.mark.parametrize(("slowed_pools", "shortfall"), [(0, 0), (5, 0.2), (18, 1 - 20 / 38)])
def test_a_slowed_part_shows_against_the_fastest(slowed_pools, shortfall):
    throughput = Throughput()
    for number in range(400):
        throughput.add(work(0.1 if number < 400 - 20 * slowed_pools else 0.2, 40), ends_pool=number % 20 == 19)
    assert throughput.shortfall() == pytest.approx(shortfall)


def test_memory_that_a_search_borrows_is_not_in_the_peak(monkeypatch):
    gpu, reserved = torch.device("cuda", 0), [100]
    monkeypatch.setattr(memory, "_loans", {})
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: reserved[-1])
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda device: max(reserved))
    for during in (400, 450):
        with memory.borrowing(gpu):
            reserved.append(during)
        assert memory.peak_memory_bytes(gpu) == 100
    reserved.append(470)
    assert memory.peak_memory_bytes(gpu) == 120
