"""From records to a report: in the terminal, as report.md, report.html and report.csv, and in TensorBoard."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nmt.document import render
from nmt.document.blocks import Chart, Column, Section, Table
from nmt.files import atomic_write
from nmt.measure.record import GB, Record
from nmt.reporting import benchmarks, board, training
from nmt.reporting.cells import frozen, group, hardware_of
from nmt.reporting.summary import explain

TITLE = "NMT throughput report"
CHARTS = "charts"
SUMMARY_RUN = "summary"


def publish(records: Sequence[Record], folder: Path, problems: Sequence[str] = ()) -> None:
    """Write the files, then print the tables."""
    sections = build(records) + ([Section("Left out", [*problems])] if problems else [])
    charts = _named_charts(sections)
    links = {id(chart): f"{CHARTS}/{name}.png" for name, chart in charts.items()}
    files = {
        "report.md": f"# {TITLE}\n\n{render.to_markdown(sections, lambda chart: links[id(chart)])}",
        "report.html": render.to_html(TITLE, sections),
        "report.csv": render.to_csv(_csv_rows(records)),
    }
    contents = {name: text.encode(errors="replace") for name, text in files.items()}
    for name, content in (contents | {links[id(chart)]: chart.png for chart in charts.values()}).items():
        with atomic_write(folder / name) as file:
            file.write(content)
    board.log_report(sections, charts, folder / SUMMARY_RUN)
    print(f"\n{render.to_terminal(sections)}\n\nReport: {folder / 'report.html'} (also .md and .csv)")


def build(records: Sequence[Record]) -> list[Section]:
    sections = training.sections([record for record in records if record.kind == "train"])
    sections += benchmarks.sections(records)
    return [*sections, _machines(records)]


def _named_charts(sections: Sequence[Section]) -> dict[str, Chart]:
    charts = [block for section in sections for block in section.blocks if isinstance(block, Chart)]
    namesakes = group(charts, lambda chart: re.sub(r"[^A-Za-z0-9_]+", "-", chart.name))
    return {
        f"{name}-{number}" if number > 1 else name: chart
        for name, same in namesakes.items()
        for number, chart in enumerate(same, 1)
    }


def _csv_rows(records: Sequence[Record]) -> list[dict[str, Any]]:
    rows = training.csv_rows([record for record in records if record.kind == "train"])
    for record in records:
        if record.kind != "train":
            shared = {"kind": record.kind, "hardware": hardware_of(record), "precision": record.precision}
            for row in record.measurements or [{"status": record.status, "failure": explain(record)}]:
                low, high = row.get("seconds_ci95") or (None, None)
                figures = {key: value for key, value in row.items() if key != "seconds_ci95"}
                rows.append(shared | figures | {"ci95_low": low, "ci95_high": high})
    return rows


def _machines(records: Sequence[Record]) -> Section:
    rows = []
    for same in group(records, lambda record: frozen(record.machine)).values():
        machine = same[0].machine
        versions = machine.get("versions") or {}
        memory = machine.get("device_memory_bytes") or machine.get("memory_bytes")
        software = [
            machine.get("python"),
            machine.get("cuda"),
            *map(versions.get, ("torch", "triton", "nmt-throughput")),
        ]
        rows.append([hardware_of(same[0]), memory and memory / GB, machine.get("cpu"), *software, len(same)])
    titles = ("Host", "Python", "CUDA", "torch", "Triton", "nmt", "Runs")
    return Section("Machines", [Table([Column("Device"), Column("GB", ".0f"), *map(Column, titles)], rows)], False)
