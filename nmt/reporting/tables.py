"""The tables of a study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from nmt.data.batches import POOL_BATCHES
from nmt.document.blocks import Column, Table
from nmt.measure.record import GB
from nmt.measure.statistics import NOISY_MARGIN, Estimate
from nmt.measure.throughput import FEWEST_POOLS
from nmt.reporting.advice import Advice
from nmt.reporting.advice.quality import seconds_to, time_to
from nmt.reporting.figures import Figures
from nmt.reporting.published import GPUS
from nmt.reporting.settings import chosen, frozen, group, heading, spell, varying
from nmt.reporting.studies import Study
from nmt.reporting.summary import duration, rate_format
from nmt.reporting.variants import Variant

_BY_RATES = "rate"  # stands for the format that suits a table's rates
_STATUS = {"shown_status": Column("Status"), "repeats": Column("Runs")}
_RATE = {"rate": Column("Sentences/s", _BY_RATES)}
THROUGHPUT = {
    **_STATUS,
    **_RATE,
    "interval": Column("95% interval", _BY_RATES),
    "target_tokens_per_s": Column("Target tokens/s", ",.0f"),
    "speed_up": Column("×fp32", ".2f"),
    "peak_memory_gb": Column("GB", ".2f"),
    **{f"2017 {gpu}": Column(f"{gpu} 2017", "s", muted=True) for gpu in GPUS},
}
QUALITY = {
    **_STATUS,
    "time_to_target": Column("To target BLEU (s)", ",.1f"),
    "valid_bleu": Column("Valid. BLEU", ".1f"),
    "bleu": Column("Test BLEU", ".1f"),
    "bleu_range": Column("Over seeds", ".1f"),
    "chrf": Column("chrF", ".1f"),
    "training_s": Column("Training (s)", ",.1f"),
    **_RATE,
}
COST = {
    "epoch_s": Column("An epoch (s)", ".4g"),
    "joules_per_sentence": Column("J a sentence", ".3g"),
    "plan_hours": Column("Planned hours", ".4g"),
    "plan_kwh": Column("kWh", ".3g"),
    "plan_cost": Column("Cost", ",.2f"),
}
SCALING = {
    **_RATE,
    "strong_scaling": Column("Efficiency, same global batch", ".0%"),
    "weak_scaling": Column("Efficiency, same batch a rank", ".0%"),
    "communication_share": Column("Communication", ".0%"),
}
USE = {
    "backend_used": Column("Back end"),
    "gpu_busy_share": Column("GPU busy", ".0%"),
    "padding_share": Column("Padding", ".0%"),
    "model_tflops": Column("TFLOP/s", ".3g"),
    "share_of_peak": Column("Share of matmul peak", ".1%"),
    "steps": Column("Updates", ","),
    "last_loss": Column("Last loss", ".2f"),
    "last_loss_updates": Column("A mean of", ","),
    "startup_s": Column("Start-up (s)", ".1f"),
}


@dataclass
class Tables:
    study: Study
    figures: dict[Variant, Figures]
    advice: Advice

    def __post_init__(self) -> None:
        variants = self.study.variants
        self.rows = {variant: self._shown(variant) for variant in variants}
        self.rate_spec = rate_format(min((variant.rate.value for variant in variants if variant.rate), default=0))

    def has(self, *names: str) -> bool:
        return any(row[name] is not None for row in self.rows.values() for name in names)

    def table(self, columns: dict[str, Column], caption: str, given: str | None = None) -> Table:
        """Of the variants that have the `given` figure, or of all."""
        keys = self.study.keys
        rows = {variant: row for variant, row in self.rows.items() if not given or row[given] is not None}
        figures = [replace(c, format=self.rate_spec) if c.format == _BY_RATES else c for c in columns.values()]
        return Table(
            [Column("Workload"), *(Column(heading(key)) for key in keys), *figures],
            [[row["workload"], *map(each.settings.get, keys), *map(row.get, columns)] for each, row in rows.items()],
            caption,
            marks=[self._mark(variant) for variant in rows],
        )

    def other_differences(self) -> Table:
        study, followers = self.study, self.study.followers
        rows = []
        for same in group(study.variants, lambda variant: frozen(chosen(variant.settings, followers))).values():
            differing = varying([variant.settings for variant in same])
            shared = chosen(same[0].settings, [key for key in study.keys if key not in differing])
            rows.append([spell(shared) or "The other cells", spell(chosen(same[0].settings, followers))])
        return Table([Column("Cells"), Column("Also have")], rows if followers else [], is_prose=True)

    def _mark(self, variant: Variant) -> Any:
        if _has_failed(variant):
            return "failed"
        return "best" if variant in self.advice.winners else "doubtful" if _doubt(variant) else None

    def _shown(self, variant: Variant) -> dict[str, Any]:
        """The figures, with some in the form that a table shows."""
        figures, rate, bleus = self.figures[variant], variant.rate, variant.values("bleu")
        remarks = filter(None, ["emulated" * variant.emulated, "host-bound" * variant.host_bound, _doubt(variant)])
        status = f"FAILED: {variant.status}" if _has_failed(variant) else variant.status
        return figures | {
            "shown_status": "DISTURBED" if variant.disturbed else ", ".join([status, *remarks]),
            "repeats": len(variant.records) if any(len(each.records) > 1 for each in self.study.variants) else None,
            "speed_up": figures["speedup_over_fp32"] if "precision" in self.study.differing else None,
            "rate": rate and rate.value,
            "interval": rate and (rate.interval or "too short"),
            "peak_memory_gb": figures["peak_memory_bytes"] and figures["peak_memory_bytes"] / GB,
            "bleu_range": [min(bleus), max(bleus)] if len(bleus) > 1 else None,
            "time_to_target": self._time_to_target(variant),
            **{f"2017 {gpu}": _as_published(figures[f"published {gpu}"]) for gpu in GPUS},
        }

    def _time_to_target(self, variant: Variant) -> Estimate | str | None:
        if (target := self.advice.target_bleu) is None or not variant.good:
            return None
        reached = sum(seconds_to(target, run) is not None for run in variant.good)
        return time_to(target, variant) or (f"{reached} of {len(variant.good)} runs" if reached else "not reached")


def _has_failed(variant: Variant) -> bool:
    return any(run.status not in ("ok", "skipped") for run in variant.records)


def _doubt(variant: Variant) -> str | None:
    if not (rate := variant.rate):
        return None
    if variant.disturbed:
        return "disturbed"
    timed = [sum(window["updates"] for window in run.windows) for run in variant.good if run.windows]
    if rate.margin is None or max(timed, default=math.inf) < FEWEST_POOLS * POOL_BATCHES:
        return "rough"
    return "noisy" if rate.margin > NOISY_MARGIN * rate.value else None


def _as_published(figure: str | None) -> str | None:
    """Their failures must not look like ours."""
    return "n/a" if figure and not figure[0].isdigit() else figure


def lengths(variants: Sequence[Variant]) -> str:
    seconds = [run.training_s for variant in variants for run in variant.good if run.training_s]
    ends = dict.fromkeys(map(duration, (min(seconds), max(seconds)))) if seconds else ()
    return f"Each run trained for {' to '.join(ends)}." if ends else ""
