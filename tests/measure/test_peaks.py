import json

import pytest
import torch

from nmt.measure import peaks as module
from nmt.measure.device import PRECISIONS
from nmt.measure.peaks import Peaks, matmuls, peaks

CPU = torch.device("cpu")


@pytest.fixture
def measured(monkeypatch, tmp_path):
    """What was measured, in order. Each measurement gives the next whole number."""
    log = []

    def note(what):
        log.append(what)
        return float(len(log))

    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(module, "measure_tflops", lambda device, precision: note(precision.name))
    monkeypatch.setattr(module, "measure_bandwidth", lambda device: note("bandwidth"))
    return log


def test_each_peak_is_measured_once(measured):
    found = [peaks(CPU, PRECISIONS[name]) for name in ("fp16", "fp16_pure", "fp32", "tf32", "fp32")]
    assert measured == ["fp16", "bandwidth", "fp32", "tf32"]
    assert found == [Peaks(1, 2), Peaks(1, 2), Peaks(3, 2), Peaks(4, 2), Peaks(3, 2)]


def test_other_hardware_does_not_share_a_peak(measured, monkeypatch):
    peaks(CPU, PRECISIONS["fp32"])
    monkeypatch.setattr(torch, "get_num_threads", lambda: 999)
    assert peaks(CPU, PRECISIONS["fp32"]) == Peaks(3, 4)


@pytest.mark.parametrize("damage", [b"", b"\xff", b"[]", json.dumps({"value": -1}).encode(), b'{"value": NaN}'])
def test_a_damaged_cache_is_measured_again(measured, tmp_path, damage):
    peaks(CPU, PRECISIONS["fp32"])
    for path in tmp_path.rglob("*.json"):
        path.write_bytes(damage)
    assert peaks(CPU, PRECISIONS["fp32"]) == peaks(CPU, PRECISIONS["fp32"]) == Peaks(3, 4)


def test_an_unwritable_cache_costs_only_a_warning(measured, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file, not a folder")
    assert peaks(CPU, PRECISIONS["fp32"]) == Peaks(1, 2)
    assert "cannot be cached" in caplog.text


def test_rates_count_the_work_and_sizes_stop_growing_once_slow(monkeypatch):
    sizes = []

    def at_one_gflops(work, device, budget):
        sizes.append(len(work.args[0]))
        return 2 * sizes[-1] ** 3 / 1e9

    monkeypatch.setattr(module, "best_seconds", at_one_gflops)
    assert module.measure_tflops(CPU, PRECISIONS["fp16"]) == pytest.approx(1e-3)
    assert sizes == [128, 256, 512]
    monkeypatch.setitem(module.BUFFER_BYTES, "cpu", 4000)
    monkeypatch.setattr(module, "best_seconds", lambda *_: 2.0)
    assert module.measure_bandwidth(CPU) == 4000  # read and written


def test_every_way_computes_the_product():
    a, b = torch.randn(7, 5), torch.randn(5, 3)
    for way in matmuls(CPU, torch.float32).values():
        torch.testing.assert_close(way(a, b), (a.double() @ b.double()).float())


@pytest.mark.gpu
def test_measuring_on_a_gpu_leaves_its_random_numbers_and_memory_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("NMT_CACHE", str(tmp_path))
    state, held = torch.cuda.get_rng_state(), torch.cuda.memory_allocated()
    peaks(torch.device("cuda", 0), PRECISIONS["fp32"])
    assert torch.equal(torch.cuda.get_rng_state(), state)
    assert torch.cuda.memory_allocated() - held <= 64 << 20  # cuBLAS keeps a workspace
