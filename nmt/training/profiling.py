"""profile=true: a Chrome trace of some further updates, and a table of where their time goes."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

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
        # Kernels overlap. Each is charged from the end of the one before it, so the column adds up.
        clock = min(event.time_range.start for event in kernels)
        for event in sorted(kernels, key=lambda event: event.time_range.end):
            name, span = _kernel_name(event.name), event.time_range
            micros["(idle)"] += max(span.start - clock, 0)
            micros[name] += span.end - max(span.start, clock)
            calls[name] += 1
            clock = span.end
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


def _kernel_name(name: str) -> str:
    if any(word in name for word in ("nvjet", "gemm", "cutlass", "splitK")):
        return "cuBLAS products"
    return name.removeprefix("void ").partition("<")[0]
