"""The tables of a training report."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nmt.config import TrainConfig
from nmt.document.blocks import Column, Section, Table
from nmt.measure.record import GB, Record
from nmt.reporting import plots
from nmt.reporting.advice import recommendations
from nmt.reporting.cells import Cell, distinguishing, group, pool_records
from nmt.reporting.published import CAVEAT, GPUS, published
from nmt.reporting.settings import flatten, heading, spell
from nmt.reporting.summary import explain, rate_format, share_of_peak

_MEANS = (
    *("source_tokens_per_s", "target_tokens_per_s", "padding_share", "model_tflops", "joules_per_sentence"),
    *("startup_s", "training_s", "communication_share", "last_loss", "valid_bleu", "bleu", "chrf"),
)
_BY_RATES = "rate"  # stands for the format that suits a table's rates
_RATE = Column("Sentences/s", _BY_RATES)
_THROUGHPUT = {
    "shown_status": Column("Status"),
    "repeats": Column("Runs"),
    "sentences_per_s": _RATE,
    "interval": Column("95% interval", _BY_RATES),
    "speedup_over_fp32": Column("×fp32", ".2f"),
    "peak_memory_gb": Column("GB", ".2f"),
    "joules_per_sentence": Column("J/sent.", ".3g"),
    **{f"published {gpu}": Column(f"{gpu} 2017", "s") for gpu in GPUS},
}
_QUALITY = {
    "sentences_per_s": _RATE,
    "bleu": Column("Test BLEU", ".1f"),
    "bleu_range": Column("Over seeds", ".1f"),
    "chrf": Column("chrF", ".1f"),
    "valid_bleu": Column("Valid. BLEU", ".1f"),
    "time_to_target": Column("To target BLEU (s)", ",.1f"),
    "training_s": Column("Training (s)", ",.1f"),
}
_SCALING = {
    "sentences_per_s": _RATE,
    "strong_scaling": Column("Efficiency, same global batch", ".0%"),
    "weak_scaling": Column("Efficiency, same batch a rank", ".0%"),
    "communication_share": Column("Communication", ".0%"),
}
_USE = {
    "backend_used": Column("Back end"),
    "target_tokens_per_s": Column("Target tokens/s", ",.0f"),
    "padding_share": Column("Padding", ".0%"),
    "model_tflops": Column("TFLOP/s", ".3g"),
    "share_of_peak": Column("Share of matmul peak", ".1%"),
    "last_loss": Column("Last loss", ".2f"),
    "startup_s": Column("Start-up (s)", ".1f"),
}


def cells_of(records: Sequence[Record]) -> list[Cell]:
    scored = any(record.bleu is not None or record.valid_bleu is not None for record in records)
    return pool_records(records, by_quality=scored)


def sections(records: Sequence[Record]) -> list[Section]:
    by_hardware = group(cells_of(records), lambda cell: cell.hardware)
    return [section for hardware, cells in by_hardware.items() for section in _sections(hardware, cells)]


def csv_rows(records: Sequence[Record]) -> list[dict[str, Any]]:
    cells = cells_of(records)
    return [{"kind": "train", "hardware": cell.hardware} | _figures(cell, cells) | cell.settings for cell in cells]


def _figures(cell: Cell, cells: Sequence[Cell]) -> dict[str, Any]:
    rate, ranks = cell.rate, cell.workload["ranks"]
    low, high = (rate and rate.interval) or (None, None)
    shares = [share for record in cell.good if (share := share_of_peak(record)) is not None]
    reached = len(cell.values("seconds_to_target_bleu")) == len(cell.good)
    strong = weak = None
    if ranks > 1:
        batch = "batch_tokens" if cell.workload["batch_tokens"] else "batch_size"
        strong = _speedup(cell, cells, ranks=1)
        if isinstance(size := cell.workload[batch], int) and size % ranks == 0:
            weak = _speedup(cell, cells, ranks=1, **{batch: size // ranks})
    return {
        "status": cell.status,
        "runs": len(cell.records),
        "emulated": cell.emulated,
        "sentences_per_s": rate and rate.value,
        "ci95_low": low,
        "ci95_high": high,
        "speedup_over_fp32": _speedup(cell, cells, precision="fp32"),
        "peak_memory_bytes": max(cell.values("peak_memory_bytes"), default=None),
        **{name: cell.mean(name) for name in _MEANS},
        "share_of_peak": sum(shares) / len(shares) if shares else None,
        "seconds_to_target_bleu": cell.mean("seconds_to_target_bleu") if reached else None,
        "strong_scaling": strong and strong / ranks,
        "weak_scaling": weak and weak / ranks,
        "backend_used": ", ".join(sorted({record.backend for record in cell.records if record.backend})) or None,
        **{f"published {gpu}": published(cell, gpu) for gpu in GPUS},
        "failure": " ".join(dict.fromkeys(filter(None, map(explain, cell.records)))) or None,
    }


def _speedup(cell: Cell, cells: Sequence[Cell], **baseline: Any) -> float | None:
    """Over the cell that has the baseline's settings and is otherwise the same."""
    key = cell.key(*baseline)
    for other in cells:
        if baseline.items() <= (other.workload | other.method).items() and other.key(*baseline) == key:
            return cell.rate.value / other.rate.value if cell.rate and other.rate else None
    return None


def _shown(cell: Cell, cells: Sequence[Cell]) -> dict[str, Any]:
    """The figures, with some in the form that a table shows."""
    figures, bleus = _figures(cell, cells), cell.values("bleu")
    time_to_target = figures["seconds_to_target_bleu"]
    if time_to_target is None and cell.good and cell.method.get("validation.target_bleu") is not None:
        reached = len(cell.values("seconds_to_target_bleu"))
        time_to_target = f"{reached} of {len(cell.good)} reached it" if reached else "not reached"
    return figures | {
        "shown_status": cell.status + (" (emulated)" if cell.emulated else ""),
        "repeats": len(cell.records) if any(len(other.records) > 1 for other in cells) else None,
        "interval": cell.rate and (cell.rate.interval or "too short"),
        "peak_memory_gb": figures["peak_memory_bytes"] and figures["peak_memory_bytes"] / GB,
        "bleu_range": [min(bleus), max(bleus)] if len(bleus) > 1 else None,
        "time_to_target": time_to_target,
    }


def _sections(hardware: str, cells: list[Cell]) -> list[Section]:
    keys = [key for key in distinguishing(cells) if key != "precision"] + ["precision"]
    rows = [(cell, _shown(cell, cells)) for cell in cells]
    spec = rate_format(min((rate.value for cell in cells if (rate := cell.rate)), default=0))

    def table(columns: dict[str, Column], caption: str, given: Sequence[str] = ()) -> Table:
        """Of the cells that have any of the `given` figures, or of all."""
        chosen = [(cell, row) for cell, row in rows if not given or any(row[name] is not None for name in given)]
        body = [[*map(cell.settings.get, keys), *map(row.get, columns)] for cell, row in chosen]
        figures = [Column(each.title, spec) if each.format == _BY_RATES else each for each in columns.values()]
        return Table([*(Column(heading(key)) for key in keys), *figures], body, caption)

    def name(cell: Cell) -> str:
        return spell({key: cell.settings.get(key) for key in keys})

    usual = flatten(asdict(TrainConfig())) | {"ranks": 1} | dict.fromkeys(("model.dim_word", "model.dim", "batch_size"))
    shared = {key: x for key, x in cells[0].settings.items() if key not in keys and x not in (None, usual.get(key))}
    throughput = Section(f"Throughput on {hardware}", [f"All cells: {spell(shared)}"] if shared else [])
    energy = " J/sent. is the device's energy for a sentence." * any(row["joules_per_sentence"] for _, row in rows)
    throughput.blocks.append(table(_THROUGHPUT, f"GB is peak memory.{energy}"))
    if any(row[f"published {gpu}"] for _, row in rows for gpu in GPUS):
        throughput.blocks.append(CAVEAT)
    throughput.blocks += plots.overview(cells, keys)
    found = [throughput, Section("What to train with", [*recommendations(cells)])]

    causes = group([pair for pair in rows if pair[1]["failure"]], lambda pair: "{status}. {failure}".format(**pair[1]))
    failures = [f"{'; '.join(name(cell) for cell, _ in same)}: {cause}" for cause, same in causes.items()]
    found.append(Section("Failed cells", [*failures]))
    signatures = dict.fromkeys(run.bleu_signature for cell in cells for run in cell.good if run.bleu_signature)
    quality = table(_QUALITY, " ".join(["Means over seeds.", *signatures]), given=("bleu", "valid_bleu"))
    found.append(Section("Quality", [quality] if quality.rows else []))
    if any(cell.workload["ranks"] > 1 for cell in cells):
        scaling = table(_SCALING, "Efficiency is the rate over that of one rank, divided by the number of ranks.")
        missing = not any(row["strong_scaling"] or row["weak_scaling"] for _, row in rows)
        advice = "For scaling efficiency, add a run on one rank with the same settings, hardware and thread count."
        found.append(Section("Scaling", [advice if missing else scaling]))
    found.append(Section("Batch size and hidden size", [*plots.trends(cells)], in_terminal=False))
    use = table(_USE, "The peak is this device's measured matmul rate at that precision.", given=("sentences_per_s",))
    found.append(Section("Use of the hardware", [use, *plots.roofline(cells)] if use.rows else [], in_terminal=False))
    found.append(Section("Notes", [*_notes(cells, [name(cell) for cell in cells])]))
    return [section for section in found if section.blocks]


def _notes(cells: list[Cell], names: list[str]) -> list[str]:
    """Warnings that differ only in their numbers are given once."""
    said = [(text, name) for cell, name in zip(cells, names, strict=True) for run in cell.good for text in run.warnings]
    notes = []
    for alike in group(said, lambda pair: re.sub(r"\d[\d,.]*", "", pair[0])).values():
        text, (first, *others) = alike[0][0], dict.fromkeys(name for _, name in alike)
        about_all = 1 + len(others) == sum(bool(cell.good) for cell in cells)
        if about_all and all(other == text for other, _ in alike):
            notes.append(text)
        else:
            rest = "every other cell with a rate" if about_all else "; ".join(others)
            notes.append(f"{first}: {text}" + (f" Likewise {rest}." if others else ""))
    return notes
