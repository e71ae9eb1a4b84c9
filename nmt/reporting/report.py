"""From records to a report: in the terminal, as report.md, report.html and report.csv, and in TensorBoard."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nmt.document import render
from nmt.document.blocks import Chart, Code, Column, Section, Table
from nmt.errors import UserError
from nmt.files import atomic_write
from nmt.measure.plan import PlanConfig
from nmt.measure.record import FILE_NAME, GB, Record
from nmt.reporting import benchmarks, board, training
from nmt.reporting.records import flat_rows, stored_plan, with_current_settings
from nmt.reporting.settings import frozen, group
from nmt.reporting.variants import hardware_of

TITLE = "NMT throughput report"
CHARTS = "charts"
SUMMARY_RUN = "summary"
MOST_COMMANDS = 3
# How each of its files begins, in this release and in earlier ones.
_OPENINGS = {
    "report.md": f"# {TITLE}\n",
    "report.html": f"<!doctype html>\n<html.*\n<title>{TITLE}</title>",
    "report.csv": "kind,hardware,",
}


def publish(
    records: Sequence[Record], folder: Path, problems: Sequence[str] = (), plan: PlanConfig | None = None
) -> None:
    """Write the files, then print the tables. Without a `plan`, that of the runs applies."""
    records = [with_current_settings(record) for record in records]
    plan = plan if plan and plan.is_given else stored_plan(records)
    sections = build(records, plan, problems)
    charts = _named_charts(sections)
    links = {id(chart): f"{CHARTS}/{name}.png" for name, chart in charts.items()}
    require_free(folder, links.values())
    texts = {
        "report.md": f"# {TITLE}\n\n{render.to_markdown(sections, lambda chart: links[id(chart)])}",
        "report.html": render.to_html(TITLE, sections),
        "report.csv": render.to_csv(flat_rows(records, plan)),
    }
    contents = {name: text.encode(errors="replace") for name, text in texts.items()}
    contents |= {links[id(chart)]: chart.png for chart in charts.values()}
    for outdated in _own_charts(folder) - contents.keys():
        (folder / outdated).unlink(missing_ok=True)
    for name, content in contents.items():
        with atomic_write(folder / name) as file:
            file.write(content)
    board.log_report(sections, charts, folder / SUMMARY_RUN)
    advice_last = sorted(sections, key=lambda section: section.title == training.ADVICE)  # where the eye is
    print(f"\n{render.to_terminal(advice_last)}\n\nReport: {folder / 'report.html'} (also .md and .csv)")
    print(f"Curves: {board.viewing_command([run.folder for run in records if run.folder], folder / SUMMARY_RUN)}")


def require_free(folder: Path, charts: Iterable[str] = ()) -> None:
    """Raises UserError if a report there would replace anything but an earlier report."""
    foreign = [name for name in _OPENINGS if (folder / name).exists() and not _is_own(folder / name)]
    foreign += [name for name in set(charts) - _own_charts(folder) if not _is_free_for_chart(folder / name)]
    foreign += [name for name in (CHARTS, SUMMARY_RUN) if (folder / name).is_file()]
    foreign += [SUMMARY_RUN] if (folder / SUMMARY_RUN / FILE_NAME).exists() else []
    if foreign:
        raise UserError(
            f"{folder / foreign[0]} is not from an earlier report, so it is left alone. "
            "Move it, or put the report elsewhere: python -m nmt.report runs=DIR output=ANOTHER_DIR"
        )


def _opening(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8", errors="replace") as file:
        return file.read(400)


def _is_own(path: Path) -> bool:
    return bool(re.match(_OPENINGS[path.name], _opening(path)))


def _is_free_for_chart(path: Path) -> bool:
    return not path.exists() or Chart.SOFTWARE in _opening(path)


def _own_charts(folder: Path) -> set[str]:
    """Those that the earlier report shows."""
    page = folder / "report.md"
    text = page.read_text(encoding="utf-8", errors="replace") if _is_own(page) else ""
    return set(re.findall(rf"\]\(({CHARTS}/[\w-]+\.png)\)", text))


def build(records: Sequence[Record], plan: PlanConfig, problems: Sequence[str] = ()) -> list[Section]:
    sections = [_origin(records, problems), *training.sections([run for run in records if run.kind == "train"], plan)]
    sections += [*benchmarks.sections(records), _machines(records)]
    return sections + ([Section("Left out", [*problems])] if problems else [])


def _origin(records: Sequence[Record], problems: Sequence[str]) -> Section:
    days = sorted({record.date[:10] for record in records if record.date})
    counts = [f"{len(records)} run{'s' * (len(records) != 1)}"]
    troubles = {
        "failed": sum(record.status not in ("ok", "skipped") for record in records),
        "disturbed": sum(bool(record.disturbed) for record in records),
        "unreadable and left out": len(problems),
    }
    counts += [f"{count} {trouble}" for trouble, count in troubles.items() if count]
    when = f" Measured {' to '.join(dict.fromkeys((days[0], days[-1])))} (UTC)." if days else ""
    commands = list(dict.fromkeys(record.command for record in records if record.command))
    more = [f"And {len(commands) - MOST_COMMANDS} more commands."] if commands[MOST_COMMANDS:] else []
    return Section("", [f"{', '.join(counts)}.{when}", *map(Code, commands[:MOST_COMMANDS]), *more], in_terminal=False)


def _named_charts(sections: Sequence[Section]) -> dict[str, Chart]:
    charts = [block for section in sections for block in section.blocks if isinstance(block, Chart)]
    namesakes = group(charts, lambda chart: re.sub(r"[^A-Za-z0-9_]+", "-", chart.name))
    return {
        f"{name}-{number}" if number > 1 else name: chart
        for name, same in namesakes.items()
        for number, chart in enumerate(same, 1)
    }


def _machines(records: Sequence[Record]) -> Section:
    rows = []
    for same in group(records, lambda record: frozen(record.machine)).values():
        machine = same[0].machine
        versions = machine.get("versions", {})
        memory = machine.get("device_memory_bytes") or machine.get("memory_bytes")
        software = [
            machine.get("python"),
            machine.get("cuda"),
            *map(versions.get, ("torch", "triton", "nmt-throughput")),
        ]
        rows.append([hardware_of(same[0]), memory and memory / GB, machine.get("cpu"), *software, len(same)])
    titles = ("Host", "Python", "CUDA", "torch", "Triton", "nmt", "Runs")
    return Section("Machines", [Table([Column("Device"), Column("GB", ".0f"), *map(Column, titles)], rows)], False)
