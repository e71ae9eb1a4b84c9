"""The charts of a study. Each function gives none where there is nothing to draw."""

from collections.abc import Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from nmt.config import PRECISIONS
from nmt.document.blocks import Chart
from nmt.document.charts import COLOURS, literal, new_figure
from nmt.measure.statistics import Estimate
from nmt.reporting.advice import Advice
from nmt.reporting.settings import chosen, follows, group, heading, telling_keys, varying
from nmt.reporting.studies import Study
from nmt.reporting.summary import rate_format
from nmt.reporting.variants import Variant
from nmt.reporting.workloads import workload_name

MOST_BARS = 72
MOST_PANELS = 12
LONGEST_VALUE = 24
MARKERS = "os^Dv<>PXp*h"
LINES = ("-", "--", ":", "-.")
MOST_CURVES = len(COLOURS) * 3
_PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:,.10g}")
# Precisions often run equally fast, so each line lets the one beneath show through.
_STYLES = {
    precision: {"color": colour, "marker": marker, "linestyle": line, "markerfacecolor": "none"}
    for precision, colour, marker, line in zip(PRECISIONS, COLOURS, MARKERS, cycle(LINES), strict=False)
}


def overview(study: Study) -> list[Chart]:
    """A bar for every variant, and its status where it has no rate."""
    if len(study.variants) > MOST_BARS or not any(variant.rate for variant in study.variants):
        return []
    keys = [key for key in study.keys if key != "precision"]
    clusters = group(study.variants, lambda variant: _label(variant, keys, width=30))
    slots = {name: max(len(members), 0.75 * (name.count("\n") + 1)) + 0.7 for name, members in clusters.items()}
    figure, (panel,) = new_figure(width=8.5, height=0.7 + 0.22 * sum(slots.values()))
    middles = np.cumsum(list(slots.values())) - np.array(list(slots.values())) / 2
    for middle, members in zip(middles, clusters.values(), strict=True):
        for y, variant in zip(middle + np.arange(len(members)) - (len(members) - 1) / 2, members, strict=True):
            _bar(panel, y, variant)
    panel.set_yticks(middles, list(clusters), fontsize=9)
    panel.set(xlabel="sentences/s", ylim=(sum(slots.values()), 0), xlim=(0, 1.2 * panel.get_xlim()[1]))
    panel.set_title(literal(study.variants[0].hardware))
    panel.xaxis.set_major_formatter(_PLAIN_NUMBER)
    return [Chart("throughput", figure, "Whiskers are 95% intervals.")]


def _bar(panel: Any, y: float, variant: Variant) -> None:
    text, end = _precision(variant), 0.0
    if rate := variant.rate:
        below, above = _errors(rate)
        colour = "lightgrey" if variant.disturbed else _style(variant)["color"]
        panel.barh(y, rate.value, 0.85, xerr=[[below], [above]], color=colour, error_kw={"lw": 1})
        text, end = f"{text}  {rate.value:{rate_format(rate.value)}}", rate.value + above
    trouble = "disturbed" if variant.disturbed else None if variant.is_stable else variant.status
    style = {"textcoords": "offset points", "va": "center", "fontsize": 9, "color": "firebrick" if trouble else "black"}
    panel.annotate(f"{text}  ({trouble})" if trouble else text, (end, y), (5, 0), **style)


def learning(study: Study, advice: Advice) -> list[Chart]:
    """BLEU against training time, with a line for each run."""
    validated = [each for each in study.variants if any(run.curve for run in each.good) and not each.disturbed]
    best = sorted(validated, key=lambda each: (each not in advice.winners, -(each.mean("valid_bleu") or 0)))
    shown = [variant for variant in validated if variant in best[:MOST_CURVES]]
    if not shown:
        return []
    figure, (panel,) = new_figure(width=10.5, height=max(4.4, 0.3 * len(shown)))
    for variant, (line, colour) in zip(shown, product(LINES, COLOURS), strict=False):
        wins = variant in advice.winners
        for number, run in enumerate(run for run in variant.good if run.curve):
            label = None if number else _label(variant, study.keys, width=60) + " ★" * wins
            points = [[point[axis] for point in run.curve] for axis in ("seconds", "bleu")]
            marker = "o" if len(run.curve) < 12 else None
            panel.plot(*points, line, color=colour, label=label, lw=2.6 if wins else 1.2, marker=marker, ms=3)
    if advice.target_bleu:
        panel.axhline(advice.target_bleu, color="grey", lw=1, label=f"the target, {advice.target_bleu:g}")
    panel.set(xlabel="seconds of training", ylabel="validation BLEU", xlim=(0, None), ylim=(0, None))
    _finish(figure, [panel])
    rest = f" These are the best {MOST_CURVES} cells." if best[MOST_CURVES:] else ""
    return [Chart("bleu-by-time", figure, f"Each line is a run. Validation is outside the clock.{rest}")]


def trends(variants: Sequence[Variant]) -> list[Chart]:
    rated = [variant for variant in variants if variant.rate and not variant.disturbed]
    settings = [variant.settings for variant in rated]
    shape = [key for key in varying(settings) if key.startswith("model.") and key != "model.family"]
    following = [key for key in shape if follows(settings, key, "model.family", "model.dim")]
    return [
        *_trend(rated, "batch_size", "batch size"),
        *_trend(rated, "batch_tokens", "tokens a batch"),
        *_trend(rated, "model.dim", "hidden size", *following),
    ]


def _trend(variants: Sequence[Variant], key: str, title: str, *following: str) -> list[Chart]:
    variants = [variant for variant in variants if variant.settings.get(key)]
    if "backend" not in telling_keys([variant.settings for variant in variants]):
        following += ("backend",)
    varied = (key, "precision", *following)
    alike = group(variants, lambda variant: variant.key(*varied)).values()
    shown = [members for members in alike if len({variant.settings[key] for variant in members}) > 1]
    if not shown:
        return []
    caption = f"Throughput against {title}." + (f" The first {MOST_PANELS} panels." if shown[MOST_PANELS:] else "")
    shown = shown[:MOST_PANELS]
    columns = min(len(shown), 2)
    figure, panels = new_figure(columns, -(-len(shown) // columns))
    context = telling_keys([{k: x for k, x in each.settings.items() if k not in varied} for each in variants])
    for panel, members in zip(panels, shown, strict=False):
        for precision, line in group(members, _precision).items():
            points = sorted(((each.settings[key], each.rate) for each in line if each.rate), key=lambda p: p[0])
            xs, rates = zip(*points, strict=True)
            errors = np.transpose([_errors(rate) for rate in rates])
            panel.errorbar(xs, [rate.value for rate in rates], errors, capsize=3, label=precision, **_style(line[0]))
        panel.set(xscale="log", xlabel=title, ylabel="sentences/s", ylim=(0, 1.05 * panel.get_ylim()[1]))
        panel.set_xticks(sorted({variant.settings[key] for variant in members}))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.set_title(_label(members[0], context, width=48, named=False), fontsize=10)
    for spare in panels[len(shown) :]:
        spare.set_visible(False)
    _finish(figure, panels[: len(shown)])
    return [Chart(f"by-{title.replace(' ', '-')}", figure, caption)]


def roofline(study: Study) -> list[Chart]:
    needed = ("flops_per_update", "bytes_per_update", "model_tflops", "peak_tflops", "peak_bytes_per_s")
    known = {each: means for each in study.variants if all(means := [each.mean_over_time(name) for name in needed])}
    if not known:
        return []
    figure, (panel,) = new_figure(width=10.5, height=4.8)
    flops, traffic, tflops, peaks, bandwidths = np.array(list(known.values())).T
    landmarks = np.concatenate([flops / traffic, peaks * 1e12 / bandwidths])
    xs = np.geomspace(landmarks.min() / 2, landmarks.max() * 2, 400)
    variants = list(known)
    for precision, places in group(range(len(variants)), lambda index: _precision(variants[index])).items():
        roof = np.minimum(peaks[places].mean(), xs * bandwidths[places].mean() / 1e12)
        panel.plot(xs, roof, label=precision, **_style(variants[places[0]]) | {"marker": None})
    keys = [key for key in study.keys if key != "precision"]
    kinds = group(range(len(variants)), lambda index: _label(variants[index], keys, width=40))
    for (label, places), marker in zip(kinds.items(), cycle(MARKERS if len(kinds) <= len(MARKERS) else "o")):
        style = {"marker": marker, "facecolors": "none", "zorder": 3}
        reached = tflops[places] / [variants[index].work["ranks"] for index in places]
        colours = [_style(variants[index])["color"] for index in places]
        sizes = [110 if variants[index].method["precision"] == "bf16" else 30 for index in places]  # around fp16's
        panel.scatter((flops / traffic)[places], reached, s=sizes, edgecolors=colours, **style)
        if 1 < len(kinds) <= len(MARKERS):
            panel.scatter([], [], edgecolors="black", label=label, **style)
    panel.set(xscale="log", yscale="log", xlabel="FLOPs for each byte of memory traffic", ylabel="TFLOP/s a device")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_locator(NullLocator())
    _finish(figure, [panel])
    caption = (
        "Roofline. Each line is the most that this device can do at a precision: memory bandwidth limits the slope and "
        "the matmul peak the flat part. Points are cells, in their precision's colour. One far below its line is bound "
        "by the latency of many small steps, so faster arithmetic helps it little and a larger batch much."
    )
    return [Chart("roofline", figure, caption)]


def _finish(figure: Any, panels: Sequence[Any]) -> None:
    """One legend for all panels, beside them."""
    entries: dict[str, Any] = {}
    for panel in panels:
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(_PLAIN_NUMBER)
        panel.grid(alpha=0.25)
        entries |= {label: handle for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)}
    figure.legend(entries.values(), entries, loc="outside right upper", frameon=False, fontsize=9)


def _label(variant: Variant, keys: Sequence[str], width: int, named: bool = True) -> str:
    """A workload's name stands for its model and batch."""
    settings = chosen(variant.settings, keys)
    name = workload_name(variant.settings) if named else None
    if name:
        settings = {key: value for key, value in settings.items() if not key.startswith(("model.", "batch_"))}
    parts = [f"{heading(key)}={str(value)[-LONGEST_VALUE:]}" for key, value in settings.items()]
    return literal(" ".join(filter(None, [name, *parts])), width)


def _precision(variant: Variant) -> str:
    return literal(variant.method["precision"]) + (" (emulated)" if variant.emulated else "")


def _style(variant: Variant) -> dict[str, Any]:
    return _STYLES.get(variant.method["precision"], {"color": "grey"})


def _errors(rate: Estimate) -> tuple[float, float]:
    low, high = rate.interval or (rate.value, rate.value)
    return max(rate.value - low, 0), max(high - rate.value, 0)
