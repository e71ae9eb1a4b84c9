"""profile=true: a Chrome trace of some further updates, and a table of where their time goes."""

import heapq
import math
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from tabulate import tabulate
from torch.profiler import DeviceType, ProfilerActivity, profile

from nmt.measure.timer import synchronize

TRACE_FILE, TABLE_FILE = "trace.json", "profile.md"
ROWS = 25


def profile_updates(run: Callable[[], int], device: torch.device, folder: Path | None) -> str:
    """`run` makes some updates and says how many. Gives the table, which is also written to `folder`."""
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if device.type == "cuda" else [])]
    with profile(activities=activities, acc_events=True) as profiler:
        updates = run()
        synchronize(device)
    micros, calls = Counter[str](), Counter[str]()
    if device.type == "cuda":
        kernels = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
        spans = [(_kernel_name(event.name), event.time_range.start, event.time_range.end) for event in kernels]
        micros, calls = shared_time(spans), Counter(name for name, _, _ in spans)
    else:
        for event in profiler.key_averages():
            micros[event.key], calls[event.key] = event.self_cpu_time_total, event.count
    total, top = micros.total(), micros.most_common(ROWS)
    rows = [(f"`{name}`", time / updates, 100 * time / total, calls[name] / updates) for name, time in top]
    rows.append(("all", total / updates, 100, calls.total() / updates))
    table = tabulate(rows, ["Operation", "µs an update", "%", "Calls"], "github", floatfmt=("", ",.0f", ".1f", ".1f"))
    if folder:
        profiler.export_chrome_trace(str(folder / TRACE_FILE))
        (folder / TABLE_FILE).write_text(table + "\n", encoding="utf-8")
    return table


def shared_time(spans: list[tuple[str, float, float]]) -> Counter[str]:
    """Kernels overlap. Each moment goes to the running one that will end first, so the times add up to the whole."""
    times: Any = Counter()
    waiting = sorted(spans, key=lambda span: -span[1])
    running: list[tuple[float, str]] = []  # a heap, by end
    clock = waiting[-1][1]
    while waiting or running:
        until = min(waiting[-1][1] if waiting else math.inf, running[0][0] if running else math.inf)
        times[running[0][1] if running else "(idle)"] += until - clock
        clock = until
        if running and running[0][0] == until:
            heapq.heappop(running)
        else:
            name, _, end = waiting.pop()
            heapq.heappush(running, (end, name))
    return times


def _kernel_name(name: str) -> str:
    if any(word in name for word in ("nvjet", "gemm", "cutlass", "splitK")):
        return "cuBLAS products"
    return name.removeprefix("void ").partition("<")[0]
