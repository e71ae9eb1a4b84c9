"""The watch, on simulated machines, so that the load on the real one cannot change a verdict."""

import os
import signal
from collections import Counter
from types import SimpleNamespace

import pynvml
import pytest
import torch

from nmt.config import TrainConfig
from nmt.data.config import DataConfig
from nmt.measure import card, cgroup, cores, memory, timer, watch
from nmt.measure.cores import Tenant
from nmt.measure.record import GB, Record
from nmt.model.nematus.config import NematusConfig
from nmt.reporting.summary import summarize
from nmt.training.results import describe_bound
from nmt.training.run import run
from nmt.training.update import Updater

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
OWN, OTHER = os.getpid(), os.getpid() + 1


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


@pytest.fixture
def gpu(monkeypatch):
    state = SimpleNamespace(processes={OWN: 99}, at_rest=0, reasons=0, clock=2000, used=GB)

    def by_process(handle, since):
        if state.processes is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return [SimpleNamespace(pid=pid, smUtil=share) for pid, share in state.processes.items()]

    answers = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetHandleByUUID": lambda uuid: uuid,
        "nvmlDeviceGetProcessUtilization": by_process,
        "nvmlDeviceGetUtilizationRates": lambda _: SimpleNamespace(gpu=state.at_rest),
        "nvmlDeviceGetCurrentClocksThrottleReasons": lambda _: state.reasons,
        "nvmlDeviceGetClockInfo": lambda *_: state.clock,
        "nvmlDeviceGetMaxClockInfo": lambda *_: 2000,
        "nvmlDeviceGetMemoryInfo": lambda _: SimpleNamespace(used=state.used),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid=1, total_memory=80 * GB))
    monkeypatch.setattr(card, "SETTLING_S", 0)
    return state


@pytest.fixture
def watched(monkeypatch, tmp_path):
    """Watches a host through spans of a second, in each of which the given CPU seconds are spent."""
    spent = Counter()
    monkeypatch.setattr(cores, "CPUS", tmp_path)
    monkeypatch.setattr(cores, "_cpu_seconds", lambda pid: spent["each rank"])
    monkeypatch.setattr(cgroup, "throttled_seconds", lambda: spent["quota"])
    monkeypatch.setattr(cores.psutil, "cpu_times", lambda percpu: [SimpleNamespace(**spent)])
    for module in (cores, watch):
        monkeypatch.setattr(
            module, "time", SimpleNamespace(monotonic=lambda: spent["wall"], time=lambda: spent["wall"])
        )

    def through(spans, device=CPU, host=4, threads=4, ranks=1):
        tenant = Tenant.here(CPU)._replace(cores=frozenset(range(host)), threads=threads)
        watcher = watch.Watch(device, [tenant] * ranks + [tenant._replace(host="another node")])
        for span in spans:
            own = min(threads * ranks, host)
            spent.update(span | {"wall": 1, "each rank": own / ranks, "user": own + span.get("others", 0)})
            if "suspended" in span:
                signal.raise_signal(signal.SIGCONT)
            watcher.look()
        return watcher

    through.spent = spent
    return through


def verdict(watcher):
    return watcher.verdict(watcher.overall) or "clean"


@pytest.mark.parametrize(
    ("spans", "machine", "said"),
    [
        ([{"others": 0.05}] * 4, {}, "clean"),
        ([{}, {}, {}, {"others": 0.8}], {}, "other processes took the run's cores for about 20%"),
        ([{"others": 3}], {"threads": 1}, "clean"),
        ([{"others": 9}, {}, {}, {}], {"threads": 1}, "other processes"),  # on average they would fit
        ([{}], {"ranks": 8, "threads": 1}, "clean"),
        ([{"others": 1}], {"ranks": 4, "threads": 1}, "other processes"),
        ([{"steal": 0.3}], {}, "the hypervisor took the run's cores for about 30%"),
        ([{"quota": 0.5}], {}, "quota"),
        ([{"others": 4, "suspended": 1}, {}], {}, "clean"),
    ],
)
def test_competition_on_the_host(watched, spans, machine, said):
    assert said in verdict(watched(spans, **machine))


def test_a_busy_sibling_thread_slows_a_cpu_but_not_a_gpu(watched, gpu, tmp_path):
    write(tmp_path, {f"cpu{n}/topology/thread_siblings": "00,05" if n % 2 == 0 else "00,0a" for n in range(4)})
    assert "about 30%" in verdict(watched([{"others": 1}], threads=2))
    assert verdict(watched([{"others": 3}], GPU, threads=1)) == "clean"


def test_a_few_bad_seconds_are_remembered(watched):
    watcher = watched([{}] * 50 + [{"others": 1}] * 2 + [{}] * 50)
    assert verdict(watcher) == "clean" and "about 50%" in watcher.verdict(watcher.worst)


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"processes": {OWN: 95, OTHER: 2}, "at_rest": 3}, "clean"),  # a desktop's display
        ({"processes": {OWN: 8, OTHER: 90}}, "other processes used the GPU for about 90%"),
        ({"processes": {OTHER: 99}}, "clean"),  # ourselves, seen from a container
        ({"processes": {OTHER: 60, OTHER + 1: 39}}, "other processes used the GPU for about 39%"),
        ({"processes": None}, "clean"),
        ({"processes": None, "at_rest": 70}, "70% busy"),
        ({"reasons": pynvml.nvmlClocksThrottleReasonSwPowerCap, "clock": 1400}, "clean"),
        ({"reasons": pynvml.nvmlClocksThrottleReasonSwThermalSlowdown, "clock": 1400}, "heat for about 30%"),
        ({"reasons": pynvml.nvmlClocksThrottleReasonSwThermalSlowdown, "clock": 1950}, "clean"),
    ],
)
def test_competition_on_the_card(watched, gpu, state, said):
    vars(gpu).update(state)
    assert said in verdict(watched([{}], GPU, threads=1))


def test_the_card_is_not_asked_about_start_up_or_a_long_pause(watched, gpu, monkeypatch):
    watcher, asked = watched([], GPU, threads=1), []
    monkeypatch.setattr(watcher.card, "lost_to_others", lambda since: asked.append(since) or 0.0)
    for pause in (0.5, 0.5, 9):
        watched.spent["wall"] += pause
        watcher.start()
        watched.spent["wall"] += 1
        watcher.stop()
    assert asked == [0.5 + watch.NVML_LAG_S, 1.5, 12 + watch.NVML_LAG_S]


def test_others_never_hold_more_than_the_card_has(gpu, monkeypatch):
    gpu.used = 81 * GB
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: GB)
    assert memory.held_by_others(GPU) == 79 * GB


@pytest.mark.parametrize(("use", "waiting", "is_bound"), [(20, 0.0, True), (92, 0.05, False), (99, 0.4, True)])
def test_a_gpu_that_mostly_waits_is_host_bound(watched, gpu, use, waiting, is_bound):
    gpu.at_rest = use
    record = Record("ok", {}, {}, data_wait_share=waiting)
    describe_bound(record, watched([{}] * 3, GPU, threads=1).card_uses)
    assert (record.gpu_busy_share, record.host_bound, bool(record.warnings)) == (use / 100, is_bound, is_bound)


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["reference", "fused"])
def test_the_host_bounds_the_reference_back_end_but_not_the_fused(tmp_path, backend):
    record = run(TrainConfig(device="cuda", precision="fp16", backend=backend, max_seconds=2.2), tmp_path)
    assert record.host_bound == (backend == "reference"), (record.gpu_busy_share, record.data_wait_share)


@pytest.mark.parametrize(
    ("used_gb", "asked_gb", "limit_gb", "status"),
    [(79, 1, None, "error"), (2, 79, None, "oom"), (79, 200, None, "oom"), (40, 1, 1.5, "oom"), (79, 1, 8, "error")],
)
def test_memory_that_others_hold_is_no_finding(gpu, monkeypatch, used_gb, asked_gb, limit_gb, status):
    gpu.used = used_gb * GB
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: GB)
    monkeypatch.setattr(memory, "_limits", {GPU: limit_gb * GB} if limit_gb else {})
    failure = memory.out_of_memory(torch.OutOfMemoryError(f"Tried to allocate {asked_gb} GiB"), "warm-up", GPU)
    assert memory.memory_status(failure) == status
    assert ("Other processes held up to 78.0 GB" in failure.message) == (status == "error")


@pytest.mark.parametrize(
    "files",
    [
        {
            "membership": "0::/job/step\n",
            "job/step/memory.max": "max\n",
            "job/step/memory.current": 5,
            "job/memory.max": "1000\n",
            "job/memory.current": 700,
            "job/memory.stat": "anon 500\ninactive_file 150\nactive_file 50\n",
            "job/cpu.stat": "throttled_usec 2000000\n",
        },
        {  # version 1 in a container, which sees its own group as the root
            "membership": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a\n",
            "memory/memory.limit_in_bytes": 1000,
            "memory/memory.usage_in_bytes": 700,
            "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 200\n",
            "cpu,cpuacct/cpu.stat": "throttled_time 2000000000\n",
        },
    ],
)
def test_cgroup_limits(monkeypatch, tmp_path, files):
    write(tmp_path, files)
    monkeypatch.setattr(cgroup, "ROOT", tmp_path)
    monkeypatch.setattr(cgroup, "MEMBERSHIP", tmp_path / "membership")
    assert (cgroup.usable_memory_bytes(), cgroup.free_memory_bytes(), cgroup.throttled_seconds()) == (1000, 500, 2)


@pytest.mark.parametrize(("suspended_updates", "is_disturbed"), [([25], False), (range(10, 30), True)])
def test_suspended_time_is_not_training_time(monkeypatch, tmp_path, suspended_updates, is_disturbed):
    clock, update, warm_up = SimpleNamespace(now=0.0, updates=0), Updater.update, Updater.warm_up

    def taking_a_second(*arguments):
        update(*arguments)
        clock.now, clock.updates = clock.now + 1, clock.updates + 1
        if clock.updates in suspended_updates:
            clock.now += 1000
            signal.raise_signal(signal.SIGCONT)

    def then_timed(*arguments):
        warm_up(*arguments)
        monkeypatch.setattr(Updater, "update", taking_a_second)
        monkeypatch.setattr(timer, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    monkeypatch.setattr(Updater, "warm_up", then_timed)
    monkeypatch.setattr(watch.Watch, "overall", {})
    monkeypatch.setattr("nmt.training.results.describe_peaks", lambda *_: None)
    sizes = {"model": NematusConfig(dim_word=8, dim=8), "data": DataConfig(vocab_size=20, max_length=4)}
    record = run(TrainConfig(device="cpu", batch_size=4, max_steps=40, **sizes), tmp_path)
    assert record.training_s == pytest.approx(40, rel=0.1)
    assert summarize(record).startswith("DISTURBED") == is_disturbed
