"""Two sets of records, paired cell by cell, with a verdict on each pair."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from nmt.document.blocks import Column, Section, Table
from nmt.errors import UserError
from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.reporting.cells import UNREAD, frozen, group, hardware_of, pool_records, tally
from nmt.reporting.estimates import pool, ratio
from nmt.reporting.settings import flatten, heading, spell, varying

REGRESSION, NEWLY_FAILING, NO_INTERVAL = "REGRESSION", "NEWLY FAILING", "no interval"
MOST_NAMED = 10
_BENCHMARK_SIZES = ("rows", "width", "data.name", "data.vocab_size")  # which a case's name leaves out


@dataclass
class Entry:
    """A training cell, or one case of a hardware benchmark."""

    work: dict[str, Any]  # equal within a pair
    means: dict[str, Any]  # may differ within a pair, and is then shown: hardware, back end, optimiser
    name: dict[str, Any]
    statuses: list[str]
    figure: Estimate | None  # sentences/s, or a benchmark's seconds

    @property
    def share_ok(self) -> float:
        return self.statuses.count("ok") / len(self.statuses)


@dataclass
class Pair:
    old: Entry
    new: Entry

    @property
    def speed(self) -> Estimate | None:
        """New over old, so that above 1 is faster."""
        old, new = self.old.figure, self.new.figure
        if not (old and new):
            return None
        return ratio(old, new) if "case" in self.old.work else ratio(new, old)

    def verdict(self, threshold: float) -> str:
        if self.new.share_ok < self.old.share_ok:
            return NEWLY_FAILING
        if not self.old.share_ok:
            return "fixed" if self.new.share_ok else "failed in both"
        if not (speed := self.speed) or speed.interval is None:
            return NO_INTERVAL
        low, high = speed.interval
        if high < threshold:
            return REGRESSION
        return "faster" if low > 1 / threshold else "inconclusive" if low < threshold else "ok"


def compare(old_records: Sequence[Record], new_records: Sequence[Record], threshold: float) -> tuple[Section, bool]:
    """The table, and whether the new records pass."""
    old, new = _entries(old_records), _entries(new_records)
    names = {kind: _telling_keys(same) for kind, same in group(old + new, lambda entry: entry.work["kind"]).items()}
    pairs = _pair(old, new)
    # A run that broke too early to say what it measured has no partner, and must not pass for that.
    broken = [entry for entry in new if {"error", "interrupted"} & set(entry.statuses)]
    if not pairs and not broken:
        differing = ", ".join(varying([entry.work for entry in old + new]))
        several = {frozen(entry.work) for entry in old} & {frozen(entry.work) for entry in new}
        cause = "several cells share each workload" if several else f"their workloads differ in {differing}"
        raise UserError(f"No old cell can be paired with a new one: {cause}.")
    verdicts = [pair.verdict(threshold) for pair in pairs]
    section = Section("New against old")
    for kind, same in group(pairs, lambda pair: pair.new.work["kind"]).items():
        section.blocks += [f"{kind}, in {'sentences/s' if kind == 'train' else 'seconds'}:", _table(same, threshold)]
    for side, entries in (("old", old), ("new", new)):
        spelt = [
            f"{spell({key: entry.name.get(key) for key in names[entry.work['kind']]})} ({tally(entry.statuses)})"
            for entry in entries
        ]
        if spelt:
            more = f"; and {len(spelt) - MOST_NAMED} more" if spelt[MOST_NAMED:] else ""
            section.blocks.append(f"Not paired, only in {side}: {'; '.join(spelt[:MOST_NAMED])}{more}.")
    if unsure := verdicts.count(NO_INTERVAL) + verdicts.count("inconclusive"):
        section.blocks.append(
            f"{unsure} pair(s) were too short or too noisy to rule out a regression. Run them longer."
        )
    slower, failing = verdicts.count(REGRESSION), verdicts.count(NEWLY_FAILING) + len(broken)
    passed = not slower and not failing
    counts = f"{slower} of {len(pairs)} pairs surely below {threshold:g} of the old speed, {failing} newly failing"
    section.blocks.append(f"{'Passed' if passed else 'Failed'}: {counts}.")
    return section, passed


def _entries(records: Sequence[Record]) -> list[Entry]:
    entries = []
    for cell in pool_records([record for record in records if record.kind == "train"]):
        work = {"kind": "train", "precision": cell.method["precision"]} | cell.workload
        means = {"hardware": cell.hardware} | cell.method
        entries.append(Entry(work, means, means | cell.settings, [run.status for run in cell.records], cell.rate))
    return entries + _benchmark_entries([record for record in records if record.kind != "train"])


def _benchmark_entries(records: Sequence[Record]) -> list[Entry]:
    cases = []
    for record in records:
        sizes = {key: value for key, value in flatten(record.config).items() if key in _BENCHMARK_SIZES}
        for row in record.measurements or [{"case": "all", "status": record.status}]:
            work = {"kind": record.kind, "precision": record.precision, "case": row["case"]} | sizes
            cases.append((work, hardware_of(record), row))
    entries = []
    for same in group(cases, lambda case: (frozen(case[0]), case[1])).values():
        work, means, rows = same[0][0], {"hardware": same[0][1]}, [row for _, _, row in same]
        times = [Estimate(row["seconds"], row["seconds_ci95"]) for row in rows if row["status"] == "ok"]
        entries.append(Entry(work, means, work | means, [row["status"] for row in rows], pool(times)))
    return entries


def _pair(old: list[Entry], new: list[Entry]) -> list[Pair]:
    """Takes the pairs out of both lists: first the exact ones, then those that leave no choice."""
    pairs = []

    def match(key: Callable[[Entry], Hashable], allowed: Callable[[Pair], bool] = lambda pair: True) -> None:
        candidates = group(new, key)
        for value, olds in group(old, key).items():
            news = candidates.get(value, [])
            if len(olds) == len(news) == 1 and allowed(pair := Pair(olds[0], news[0])):
                pairs.append(pair)
                old.remove(pair.old)
                new.remove(pair.new)

    match(lambda entry: (frozen(entry.work), frozen(entry.means)))
    match(lambda entry: (frozen(entry.work), frozen(entry.means | {"hardware": None})))
    match(lambda entry: (frozen(entry.work), entry.means["hardware"]))
    match(lambda entry: frozen(entry.work))
    match(lambda entry: frozen(entry.work | {"corpus": None}), lambda pair: _unread(pair.old) or _unread(pair.new))
    return pairs


def _unread(entry: Entry) -> bool:
    return str(entry.work.get("corpus")).startswith(UNREAD)


def _telling_keys(entries: list[Entry]) -> list[str]:
    return varying([entry.name for entry in entries]) or ["precision"]


def _table(pairs: list[Pair], threshold: float) -> Table:
    keys = _telling_keys([pair.new for pair in pairs])
    rows = []
    for pair in pairs:
        old, new, speed = pair.old, pair.new, pair.speed
        changes = [f"{key}: {old.means.get(key)} → {new.means.get(key)}" for key in varying([old.means, new.means])]
        rows.append(
            [
                *map(new.name.get, keys),
                *(
                    side.figure.value if side.share_ok == 1 and side.figure else tally(side.statuses)
                    for side in (old, new)
                ),
                speed and speed.value,
                speed and speed.interval,
                pair.verdict(threshold),
                "; ".join(changes) or None,
            ]
        )
    figures = [Column("Old", ".4g"), Column("New", ".4g"), Column("Speed", ".3f")]
    verdict_columns = [Column("95% interval", ".3f"), Column("Verdict"), Column("Also changed")]
    return Table([*(Column(heading(key)) for key in keys), *figures, *verdict_columns], rows)
