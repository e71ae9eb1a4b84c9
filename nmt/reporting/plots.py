"""The charts of a training report. Each function gives none where there is nothing to draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from nmt.config import PRECISIONS
from nmt.document.blocks import Chart
from nmt.document.charts import COLOURS, new_figure
from nmt.measure.statistics import Estimate
from nmt.reporting.cells import Cell, distinguishing, group
from nmt.reporting.settings import heading
from nmt.reporting.summary import rate_format

MOST_BARS = 72
MOST_PANELS = 12
_PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:,.10g}")


def overview(cells: Sequence[Cell], keys: Sequence[str]) -> list[Chart]:
    """A bar for every cell, and its status where it has no rate."""
    if len(cells) > MOST_BARS or not any(cell.rate for cell in cells):
        return []
    clusters = group(cells, lambda cell: _label(cell, [key for key in keys if key != "precision"], "\n"))
    slots = {name: max(len(members), 0.75 * (name.count("\n") + 1)) + 0.7 for name, members in clusters.items()}
    figure, (panel,) = new_figure(width=8.5, height=0.9 + 0.24 * sum(slots.values()))
    middles = np.cumsum(list(slots.values())) - np.array(list(slots.values())) / 2
    for middle, members in zip(middles, clusters.values(), strict=True):
        for y, cell in zip(middle + np.arange(len(members)) - (len(members) - 1) / 2, members, strict=True):
            rate, end = cell.rate, 0.0
            text = [_precision(cell), f"{rate.value:{rate_format(rate.value)}}" if rate else None]
            if rate:
                below, above = _errors(rate)
                panel.barh(y, rate.value, 0.85, xerr=[[below], [above]], color=_colour(cell), error_kw={"lw": 1})
                end = rate.value + above
            text.append(None if cell.is_stable else f"({cell.status})")
            panel.annotate("  ".join(filter(None, text)), (end, y), (5, 0), textcoords="offset points", va="center")
    panel.set_yticks(middles, list(clusters), fontsize=9, parse_math=False)
    panel.set(xlabel="sentences/s", ylim=(sum(slots.values()), 0), xlim=(0, 1.2 * panel.get_xlim()[1]))
    panel.set_title(cells[0].hardware, parse_math=False)
    panel.xaxis.set_major_formatter(_PLAIN_NUMBER)
    return [Chart("throughput", figure, "Whiskers are 95% intervals.")]


def trends(cells: Sequence[Cell]) -> list[Chart]:
    rated = [cell for cell in cells if cell.rate]
    # The embedding usually grows with the hidden size, as in base and large.
    sizes = {(cell.settings["model.dim"], cell.settings.get("model.dim_word")) for cell in rated}
    follows = ["model.dim_word"] if len(sizes) == len(dict(sizes)) else []
    return [
        *_trend(rated, "batch_size", "batch size"),
        *_trend(rated, "batch_tokens", "tokens a batch"),
        *_trend(rated, "model.dim", "hidden size", *follows),
    ]


def _trend(cells: Sequence[Cell], key: str, title: str, *follows: str) -> list[Chart]:
    varied = (key, "precision", *follows)
    families = group([cell for cell in cells if cell.settings[key]], lambda cell: cell.key(*varied)).values()
    shown = [family for family in families if len({cell.settings[key] for cell in family}) > 1]
    if not shown:
        return []
    caption = f"Throughput against {title}." + (f" The first {MOST_PANELS} panels." if shown[MOST_PANELS:] else "")
    shown = shown[:MOST_PANELS]
    columns = min(len(shown), 2)
    figure, panels = new_figure(columns, -(-len(shown) // columns))
    context = [other for other in distinguishing(cells) if other not in varied]
    for panel, family in zip(panels, shown, strict=False):
        for precision, line in group(family, _precision).items():
            points = sorted(((cell.settings[key], rate) for cell in line if (rate := cell.rate)), key=lambda p: p[0])
            xs, rates = zip(*points, strict=True)
            errors = np.transpose([_errors(rate) for rate in rates])
            style = {"marker": "o", "capsize": 3, "color": _colour(line[0]), "label": precision}
            panel.errorbar(xs, [rate.value for rate in rates], errors, **style)
        panel.set(xscale="log", xlabel=title, ylabel="sentences/s", ylim=(0, None))
        panel.set_xticks(sorted({cell.settings[key] for cell in family}))
        panel.xaxis.set_minor_locator(NullLocator())
        panel.set_title(_label(family[0], context, "  "), fontsize=10, parse_math=False, wrap=True)
        _finish(panel)
    for spare in panels[len(shown) :]:
        spare.set_visible(False)
    return [Chart(f"by-{title.replace(' ', '-')}", figure, caption)]


def roofline(cells: Sequence[Cell]) -> list[Chart]:
    needed = ("flops_per_update", "bytes_per_update", "model_tflops", "peak_tflops", "peak_bytes_per_s")
    known = [(cell, np.array(means)) for cell in cells if all(means := [cell.mean(name) for name in needed])]
    if not known:
        return []
    figure, (panel,) = new_figure(width=8.5, height=4.8)
    flops, traffic, _, peaks, bandwidths = np.transpose([means for _, means in known])
    landmarks = np.concatenate([flops / traffic, peaks * 1e12 / bandwidths])
    xs = np.geomspace(landmarks.min() / 2, landmarks.max() * 2, 400)
    for precision, members in group(known, lambda pair: _precision(pair[0])).items():
        colour = _colour(members[0][0])
        flops, traffic, tflops, peaks, bandwidths = np.transpose([means for _, means in members])
        panel.plot(xs, np.minimum(peaks.mean(), xs * bandwidths.mean() / 1e12), color=colour, label=precision)
        reached = tflops / [cell.workload["ranks"] for cell, _ in members]
        panel.scatter(flops / traffic, reached, color=colour, zorder=3)
        for (cell, _), x, y in zip(members, flops / traffic, reached, strict=True):
            text = f"{cell.settings['batch_size'] or cell.settings['batch_tokens']}×{cell.settings['model.dim']}"
            panel.annotate(text, (x, y), (5, -3), textcoords="offset points", fontsize=7, color=colour)
    panel.set(xscale="log", yscale="log", xlabel="FLOPs for each byte of memory traffic", ylabel="TFLOP/s a device")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_locator(NullLocator())
    _finish(panel)
    caption = (
        "Roofline. Each line is the most that this device can do at a precision: memory bandwidth limits the slope and "
        "the matmul peak the flat part. Points are runs, labelled batch×hidden size. One far below its line is bound "
        "by the latency of the recurrent steps, so faster arithmetic helps it little and a larger batch much."
    )
    return [Chart("roofline", figure, caption)]


def _finish(panel: Any) -> None:
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(_PLAIN_NUMBER)
    panel.grid(alpha=0.25)
    panel.legend(frameon=False)


def _label(cell: Cell, keys: Sequence[str], separator: str) -> str:
    return separator.join(f"{heading(key)}={str(cell.settings.get(key))[-30:]}" for key in keys)


def _precision(cell: Cell) -> str:
    return cell.method["precision"] + (" (emulated)" if cell.emulated else "")


def _colour(cell: Cell) -> str:
    return dict(zip(PRECISIONS, COLOURS, strict=False)).get(cell.method["precision"], "grey")


def _errors(rate: Estimate) -> tuple[float, float]:
    low, high = rate.interval or (rate.value, rate.value)
    return max(rate.value - low, 0), max(high - rate.value, 0)
