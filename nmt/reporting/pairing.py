"""Finding, in two sets of records, the entries that did the same work."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.reporting.estimates import pool
from nmt.reporting.settings import flatten, frozen, group
from nmt.reporting.variants import UNREAD, Variant, hardware_of, held_out_fingerprints, pool_records, software_of

_BENCHMARK_SIZES = ("rows", "width", "data.name", "data.vocab_size")  # which a case's name leaves out
_SOFTWARE = ("release", "torch")


@dataclass(eq=False)
class Entry:
    """A training variant, or one case of a hardware benchmark."""

    work: dict[str, Any]  # equal within a pair
    method: dict[str, Any]  # may differ within a pair, and is then shown: hardware, back end, optimiser
    name: dict[str, Any]
    statuses: list[str]
    figure: Estimate | None  # sentences/s, or a benchmark's seconds
    disturbed: bool
    memory_bytes: float | None = None
    bleus: dict[str, float] = field(default_factory=dict)  # by the set
    held_out: dict[str, str] = field(default_factory=dict)  # the fingerprints of those sets, if known

    @property
    def share_ok(self) -> float:
        return self.statuses.count("ok") / len(self.statuses)


class Pairing(NamedTuple):
    pairs: list[tuple[Entry, Entry]]
    only_old: list[Entry]
    only_new: list[Entry]


def entries(records: Sequence[Record]) -> list[Entry]:
    """Disturbed runs count only where nothing else stands for their cell."""
    variants = pool_records([record for record in records if record.kind == "train"])
    found = [*map(_training_entry, variants), *_benchmark_entries([run for run in records if run.kind != "train"])]
    alike = group(found, lambda entry: (frozen(entry.work), frozen(entry.method))).values()
    return [min(same, key=lambda entry: entry.disturbed) for same in alike]


def _training_entry(variant: Variant) -> Entry:
    work = {"kind": "train", "precision": variant.method["precision"]} | variant.work
    method = {"hardware": variant.hardware} | variant.method
    bleus = {"validation": variant.mean("valid_bleu"), "test": variant.mean("bleu")}
    return Entry(
        work,
        method,
        method | variant.settings,
        [run.status for run in variant.records],
        variant.rate,
        variant.disturbed,
        max(variant.values("peak_memory_bytes"), default=None),
        {name: bleu for name, bleu in bleus.items() if bleu is not None},
        {name: value for run in variant.good for name, value in held_out_fingerprints(run).items()},
    )


def _benchmark_entries(records: Sequence[Record]) -> list[Entry]:
    cases = []
    for record in records:
        sizes = {key: value for key, value in flatten(record.config).items() if key in _BENCHMARK_SIZES}
        method = {"hardware": hardware_of(record)} | software_of(record)
        for row in record.measurements or [{"case": "all", "status": record.status, "seconds": None}]:
            work = {"kind": record.kind, "precision": record.precision, "case": row["case"]} | sizes
            cases.append((work, method, bool(record.disturbed), row))
    found = []
    for same in group(cases, lambda case: (frozen(case[0]), frozen(case[1]), case[2])).values():
        (work, method, disturbed, _), rows = same[0], [case[3] for case in same]
        times = [Estimate(row["seconds"], row["seconds_ci95"]) for row in rows if row["seconds"]]
        found.append(Entry(work, method, work | method, [row["status"] for row in rows], pool(times), disturbed))
    return found


def pair_up(old: Sequence[Entry], new: Sequence[Entry]) -> Pairing:
    """First the exact pairs, then those that leave no choice."""
    result = Pairing([], list(old), list(new))

    def match(key: Callable[[Entry], Hashable], needs_unread: bool = False) -> None:
        candidates = group(result.only_new, key)
        for value, olds in group(result.only_old, key).items():
            news = candidates.get(value, [])
            if len(olds) == len(news) == 1 and (not needs_unread or _is_unread(olds[0]) or _is_unread(news[0])):
                result.pairs.append((olds[0], news[0]))
                result.only_old.remove(olds[0])
                result.only_new.remove(news[0])

    def ignoring(*keys: str) -> Callable[[Entry], Hashable]:
        return lambda entry: (frozen(entry.work), frozen(entry.method | dict.fromkeys(keys)))

    for keys in ((), _SOFTWARE, (*_SOFTWARE, "hardware"), (*_SOFTWARE, "hardware", "backend")):
        match(ignoring(*keys))
    match(lambda entry: (frozen(entry.work), entry.method["hardware"]))
    match(lambda entry: frozen(entry.work))
    match(lambda entry: frozen(entry.work | {"corpus": None}), needs_unread=True)
    return result


def _is_unread(entry: Entry) -> bool:
    return str(entry.work.get("corpus")).startswith(UNREAD)
