"""The report of the hardware benchmarks: one section for each run."""

from collections import defaultdict
from collections.abc import Sequence

from nmt.document.blocks import Block, Column, Lead, Section, Table
from nmt.hardware.benchmarks import BENCHMARKS
from nmt.measure.record import Record
from nmt.reporting.settings import flatten, spell, varying
from nmt.reporting.summary import explain


def sections(records: Sequence[Record]) -> list[Section]:
    """Records of other kinds are passed over."""
    found = []
    for kind in BENCHMARKS:
        runs = [record for record in records if record.kind == kind]
        settings = [flatten(record.config) for record in runs]
        keys = [key for key in varying(settings) if key not in ("precision", "device")]
        found += [
            _section(run, spell({key: own.get(key) for key in keys})) for run, own in zip(runs, settings, strict=True)
        ]
    return found


def _section(record: Record, settings: str) -> Section:
    machine = record.machine
    title = f"{record.kind} in {record.precision} on {machine.get('device_name') or 'an unknown device'}"
    section = Section(f"{title}, {settings}" if settings else title)
    if record.disturbed:
        section.blocks.append(Lead(f"DISTURBED: these times do not describe this hardware. {record.disturbed}"))
    if record.failure:
        section.blocks.append(f"{record.status}: {explain(record)}")
    try:
        section.blocks += _results(record)
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:  # each benchmark has labels of its own
        section.blocks.append(f"The rows of {record.folder} are damaged, and left out: {error!r}")
    return section


def _results(record: Record) -> list[Block]:
    blocks: list[Block] = []
    precisions = {row["precision"] for row in record.measurements if row["device"] == "cpu"}
    if record.device != "cpu" and precisions:
        host = f"{record.machine['cpu']} ({record.machine['threads']} threads)"
        blocks.append(f"CPU figures are in {min(precisions)} on {host}.")
    blocks += record.warnings
    if any(row["status"] == "ok" for row in record.measurements):
        blocks += BENCHMARKS[record.kind].report(record)
    if (missing := _without_figures(record)).rows:
        blocks.append(missing)
    return blocks


def _without_figures(record: Record) -> Table:
    groups = defaultdict(list)
    for row in record.measurements:
        if row["status"] != "ok":
            groups[row["method"], row["status"], row["message"]].append(row["problem"])
    return Table(
        [Column("Method"), Column("Cases"), Column("The first"), Column("Status"), Column("Why")],
        [[method, len(names), names[0], status, why] for (method, status, why), names in groups.items()],
        "Cases without a figure. None is estimated.",
    )
