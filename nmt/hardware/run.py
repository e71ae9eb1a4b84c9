"""Runs a benchmark's cases one by one, so that none that is too large, too slow or broken costs the others."""

import math
import signal
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil
import torch
from tqdm import tqdm

from nmt.errors import CannotRunHere
from nmt.hardware.benchmarks import BENCHMARKS
from nmt.hardware.case import CPU, Case, Timing
from nmt.hardware.config import BenchConfig
from nmt.measure import phase, suspension
from nmt.measure.cgroup import free_memory_bytes
from nmt.measure.cores import Tenant
from nmt.measure.device import is_emulated, select_device, select_precision
from nmt.measure.machine import machine_facts
from nmt.measure.memory import limit_memory, memory_status, out_of_memory, peak_memory_bytes
from nmt.measure.peaks import peaks
from nmt.measure.record import GB, Failure, Record, Status
from nmt.measure.watch import Watch
from nmt.signals import handling

# Several times each format's rounding error. fp32's is tight enough to catch a product that ran in TF32.
TOLERANCES = {"fp64": 1e-12, "fp32": 5e-5, "tf32": 3e-3, "fp16": 3e-3, "bf16": 2e-2}
FEWEST_CALLS = 2  # the warm-up and one that is timed
TELLING_SHARE = 0.02  # of the budget: a shorter call may be all overhead or a stall, and rules out no larger one
TRIVIAL_FLOPS_PER_S = 1e8  # anything manages this, so there is no need to measure its peak first
ATTEMPTS = 3
NOISY = 1.25  # a mean this many times the fastest window


class _NoFigure(Exception):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def run(config: BenchConfig, folder: Path) -> Record:
    device = select_device(config.device)
    precision = select_precision(config.precision, device)
    if config.memory_limit_gb:
        limit_memory(device, config.memory_limit_gb)
    torch.manual_seed(config.seed)
    record = Record(
        "ok",
        asdict(config),
        machine_facts(device),
        kind=config.bench,
        device=str(device),
        precision=precision.name,
        emulated=is_emulated(precision.compute, device),
    )
    config = replace(config, precision=precision.name)  # what precision=auto chose
    cases = list(BENCHMARKS[config.bench].cases(config, device))
    host_role = CPU if any(case.device == CPU for case in cases) else device  # the CPU's cases want all its cores
    watch = Watch(device, [Tenant.here(host_role)])
    runner = _Runner(config, device, watch)
    try:
        with handling(signal.default_int_handler):
            for case in tqdm(cases, desc=config.bench, unit="case", disable=None, leave=False):
                phase.enter(case.name)
                record.measurements.append(runner.row(case))
    except KeyboardInterrupt:
        message = f"The run was stopped after {len(record.measurements)} of {len(cases)} cases."
        record.status, record.failure = "interrupted", Failure(message, phase=phase.current())
    else:
        _conclude(record)
    # Each case is a figure of its own, so a few bad seconds are enough.
    record.disturbed = watch.verdict(watch.worst or watch.overall)
    record.peak_memory_bytes = peak_memory_bytes(device)
    return record


def _conclude(record: Record) -> None:
    """A case that is too large or too slow is a finding. One that is broken, or having no figure at all, is not."""
    rows = record.measurements
    broken = [row for row in rows if row["status"] == "error"]
    if broken or not any(row["status"] == "ok" for row in rows):
        first = (broken or rows)[0]
        message = f"{len(broken or rows)} of {len(rows)} cases gave no figure. {first['case']}: {first['message']}"
        record.status, record.failure = first["status"], Failure(message, phase=first["case"])
    if noisy := [row for row in rows if row.get("best_seconds") and row["seconds"] > NOISY * row["best_seconds"]]:
        record.warnings.append(
            f"{len(noisy)} of {len(rows)} cases were noisy, first {noisy[0]['case']}: their mean time is over "
            f"{NOISY - 1:.0%} above their fastest. Was the machine busy?"
        )
    if any(row["emulated"] and row["status"] == "ok" for row in rows):
        record.warnings.append(f"This CPU has no {record.precision} arithmetic, so its figures are for an emulation.")


class _Runner:
    def __init__(self, config: BenchConfig, device: torch.device, watch: Watch) -> None:
        self.config, self.device, self.watch = config, device, watch
        self.flops_per_s: dict[str, float] = {}  # of each series' latest case

    def row(self, case: Case) -> dict[str, Any]:
        row: dict[str, Any] = {
            "case": case.name,
            "status": "ok",
            "seconds": None,
            "seconds_ci95": None,
            "message": None,
            "problem": case.problem,
            "method": case.method,
            "device": case.device.type,
            "precision": case.precision,
            "emulated": False,
            **case.labels,
        }
        try:
            row["emulated"] = is_emulated(select_precision(case.precision, case.device).compute, case.device)
            timing = asdict(self._measure(case))
            row |= timing.pop("facts") | timing
            if case.flops:
                row["tflops"] = case.flops / row["seconds"] / 1e12
        except _NoFigure as reason:
            row |= {"status": reason.status, "message": str(reason)}
        except CannotRunHere as reason:
            row |= {"status": "skipped", "message": str(reason)}
        except Exception as error:
            failure = out_of_memory(error, case.name, case.device)
            message = failure.message if failure else f"{type(error).__name__}: {error}"
            row |= {"status": memory_status(failure) if failure else "error", "message": message}
        return row

    def _measure(self, case: Case) -> Timing:
        budget = self.config.budget(on_chosen_device=case.device == self.device)
        series = case.series or case.method
        self._require_host_memory(case.host_bytes)
        needed = FEWEST_CALLS * (case.flops or 0) / budget
        if needed > TRIVIAL_FLOPS_PER_S and needed > self._expected_rate(case, series):
            raise _NoFigure("skipped", f"Not run: it would pass the time budget, cell_seconds={budget:g}.")
        timing = self._time(case, budget)
        if case.flops and (best := timing.best_seconds):
            rate = case.flops / best
            if best > TELLING_SHARE * budget or rate > self.flops_per_s.get(series, math.inf):
                self.flops_per_s[series] = rate
        if not math.isfinite(timing.relative_error):
            raise _NoFigure("nan", f"The result is not finite in {case.precision}.")
        if timing.relative_error > TOLERANCES[case.precision]:
            raise _NoFigure("error", f"The result is wrong: it is off the fp64 value by {timing.relative_error:.1e}.")
        return timing

    def _time(self, case: Case, budget: float) -> Timing:
        """Under the watch, and again if the process was suspended meanwhile."""
        for _ in range(ATTEMPTS):
            suspensions = suspension.count()
            self.watch.start()
            try:
                timing = case.measure(budget)
            finally:
                if case.device.type == "cuda":
                    torch.cuda.empty_cache()
            if case.runs_elsewhere:
                self.watch.skip()
            else:
                self.watch.stop()
            if suspension.count() == suspensions:
                return timing
        raise _NoFigure("error", f"The process was suspended in each of {ATTEMPTS} attempts to time it.")

    def _expected_rate(self, case: Case, series: str) -> float:
        """Decides whether a case is run, and is never reported."""
        if known := self.flops_per_s.get(series) or case.top_flops_per_s:
            return known
        return 1e12 * peaks(case.device, select_precision(case.precision, case.device)).tflops

    def _require_host_memory(self, needed: int) -> None:
        """Asked beforehand, because a process that runs out of host memory is killed rather than told."""
        free = free_memory_bytes()
        if self.device == CPU and self.config.memory_limit_gb:
            free = min(free, int(self.config.memory_limit_gb * GB) - psutil.Process().memory_info().rss)
        if needed > max(free, 0):
            raise _NoFigure("oom", f"Not run: it needs {needed / GB:,.1f} GB of host memory, more than is free.")
