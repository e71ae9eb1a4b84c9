"""Every figure of each variant: what tables show, and the flat rows of report.csv."""

import os
import statistics
from collections.abc import Hashable, Sequence
from typing import Any

from nmt.config import BACKENDS
from nmt.measure.plan import PlanConfig
from nmt.measure.statistics import Estimate
from nmt.reporting.estimates import over, ratio
from nmt.reporting.published import GPUS, published
from nmt.reporting.summary import explain, plan_figures, share_of_peak
from nmt.reporting.variants import Variant
from nmt.reporting.workloads import workload_name

Figures = dict[str, Any]  # a value with an interval is an Estimate

_OVER_TIME = (
    *("source_tokens_per_s", "target_tokens_per_s", "padding_share", "model_tflops", "joules_per_sentence"),
    *("communication_share", "gpu_busy_share"),
)
_OVER_RUNS = ("startup_s", "training_s", "valid_bleu", "bleu", "chrf")
_WITH_INTERVALS = ("sentences_per_s", "speedup_over_fp32", "epoch_s", "plan_hours", "plan_kwh", "plan_cost")
SIMILAR_LENGTH = 0.9


def figures_of(variants: Sequence[Variant], plan: PlanConfig) -> dict[Variant, Figures]:
    clean = {variant.key(): variant for variant in variants if not variant.disturbed}
    return {each: _own(each) | _loss(each) | _relative(each, clean) | _planned(each, plan) for each in variants}


def flat_row(variant: Variant, figures: Figures) -> dict[str, Any]:
    row: dict[str, Any] = {"kind": "train", "hardware": variant.hardware}
    for name, value in figures.items():
        if name in _WITH_INTERVALS:
            prefix = "" if name == "sentences_per_s" else f"{name}_"
            low, high = (value and value.interval) or (None, None)
            row |= {name: value and value.value, f"{prefix}ci95_low": low, f"{prefix}ci95_high": high}
        else:
            row[name] = value
    return row | variant.settings


def _own(variant: Variant) -> Figures:
    runs = variant.records
    shares = [share for run in variant.good if (share := share_of_peak(run)) is not None]
    all_reached = len(variant.values("seconds_to_target_bleu")) == len(variant.good)
    return {
        "folder": os.pathsep.join(str(run.folder) for run in runs if run.folder) or None,
        "workload": workload_name(variant.settings),
        "status": variant.status,
        "disturbed": variant.good[0].disturbed if variant.disturbed else None,
        "runs": len(runs),
        "emulated": variant.emulated,
        "host_bound": variant.host_bound,
        "parameters": next((run.parameters for run in runs if run.parameters), None),
        "sentences_per_s": variant.rate,
        "peak_memory_bytes": max(variant.values("peak_memory_bytes"), default=None),
        **{name: variant.mean_over_time(name) for name in _OVER_TIME},
        **{name: variant.mean(name) for name in _OVER_RUNS},
        "share_of_peak": statistics.fmean(shares) if shares else None,
        "seconds_to_target_bleu": variant.mean("seconds_to_target_bleu") if all_reached else None,
        "backend_used": next((run.backend for run in runs if run.backend), None),
        **{f"published {gpu}": published(variant, gpu) for gpu in GPUS},
        "failure": " ".join(dict.fromkeys(filter(None, map(explain, runs)))) or None,
    }


def _loss(variant: Variant) -> Figures:
    """Of the longest runs, since a loss means little without its number of updates."""
    steps = max(variant.values("steps"), default=0)
    runs = [run for run in variant.good if run.last_loss is not None and (run.steps or 0) >= SIMILAR_LENGTH * steps]
    return {
        "last_loss": statistics.fmean(run.last_loss or 0 for run in runs) if runs else None,
        "last_loss_updates": min((run.last_loss_updates or 1 for run in runs), default=None),
        "steps": steps or None,
    }


def _relative(variant: Variant, clean: dict[Hashable, Variant]) -> Figures:
    """Against the variants that have a baseline's settings and are otherwise the same."""

    def speed_up(other: Variant | None) -> Estimate | None:
        if not (other and other.rate and variant.rate):
            return None
        return Estimate(1.0, None) if other is variant else ratio(variant.rate, other.rate)

    def efficiency(**baseline: Any) -> float | None:
        found = speed_up(clean.get(variant.key(ranks=1, **baseline))) if ranks > 1 else None
        return found.value / ranks if found else None

    ranks, batch = variant.work["ranks"], "batch_tokens" if variant.work["batch_tokens"] else "batch_size"
    divides = isinstance(size := variant.work[batch], int) and size % ranks == 0
    # fp16_pure has only the reference back end, so it is set against the best on which fp32 ran.
    backends = BACKENDS if variant.method["precision"] == "fp16_pure" else [variant.method["backend"]]
    fp32 = next(filter(None, (clean.get(variant.key(precision="fp32", backend=each)) for each in backends)), None)
    return {
        "speedup_over_fp32": None if variant.host_bound or (fp32 and fp32.host_bound) else speed_up(fp32),
        "strong_scaling": efficiency(),
        "weak_scaling": efficiency(**{batch: size // ranks}) if divides else None,
    }


def _planned(variant: Variant, plan: PlanConfig) -> Figures:
    rate, pairs = None if variant.disturbed else variant.rate, variant.mean("pairs_kept")
    epoch = over(pairs, rate) if rate and pairs else None
    return {"epoch_s": epoch} | plan_figures(plan, rate, pairs, variant.mean_over_time("joules_per_sentence"))
