"""Training records, grouped into cells: runs of the same work, done the same way, on the same hardware."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nmt.config import PRECISIONS
from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.reporting.estimates import pool
from nmt.reporting.settings import flatten, varying

T = TypeVar("T")

UNKNOWN_HARDWARE = "unknown hardware"
UNREAD = "unread"  # starts the stand-in fingerprint of a corpus that no run lived to read
_NOT_THE_METHOD = ("model.", "data.", "batch_", "checkpoint.", "seed", "device", "timeout_seconds", "resume", "profile")
_LENGTH = ("max_steps", "max_seconds", "max_epochs")
_HELD_OUT = ("data.valid_", "data.test_")
_CORPUS_SETTINGS = ("data.vocab_size", "data.max_length")


@dataclass
class Cell:
    hardware: str
    workload: dict[str, Any]  # what is computed: the model, the corpus's fingerprint, the batch and the ranks
    method: dict[str, Any]  # how: precision, back end, optimiser, memory limit
    records: list[Record] = field(default_factory=list)
    corpus_name: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        """For people to read: the corpus goes by name."""
        config = flatten(self.records[0].config)
        corpus = {key: config.get(key) for key in ("corpus", *_CORPUS_SETTINGS)}
        return corpus | self.workload | {"corpus": self.corpus_name} | self.method

    @property
    def good(self) -> list[Record]:
        return [record for record in self.records if record.status == "ok"]

    @property
    def is_stable(self) -> bool:
        return len(self.good) == len(self.records)

    @property
    def emulated(self) -> bool:
        return any(record.emulated for record in self.records)

    @property
    def status(self) -> str:
        return tally(record.status for record in self.records)

    @property
    def rate(self) -> Estimate | None:
        return pool(
            [Estimate(run.sentences_per_s, run.sentences_per_s_ci95) for run in self.good if run.sentences_per_s]
        )

    def values(self, name: str) -> list[float]:
        return [value for record in self.good if (value := getattr(record, name)) is not None]

    def mean(self, name: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(name)) else None

    def key(self, *without: str) -> Hashable:
        """Equal for cells that differ at most in the named settings."""
        facts = {"hardware": self.hardware} | self.workload | self.method
        return frozen({name: value for name, value in facts.items() if name not in without})


def tally(statuses: Iterable[str]) -> str:
    counts = Counter(statuses)
    return next(iter(counts)) if len(counts) == 1 else ", ".join(f"{n} {name}" for name, n in counts.most_common())


def frozen(facts: dict[str, Any]) -> Hashable:
    return frozenset((key, str(value)) for key, value in facts.items() if value is not None)


def group(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def hardware_of(record: Record) -> str:
    return record.machine.get("device_name") or UNKNOWN_HARDWARE


def distinguishing(cells: Sequence[Cell]) -> list[str]:
    return varying([cell.settings for cell in cells])


def pool_records(records: Sequence[Record], by_quality: bool = False) -> list[Cell]:
    """Seeds and run lengths are pooled. With `by_quality`, what changes BLEU but not speed keeps runs apart too."""
    # A run that died knows no corpus, so it takes that of a run with the same data settings.
    corpora = {frozen(record.config["data"]): record.corpus for record in records if record.corpus}
    cells: dict[Hashable, Cell] = {}
    for record in records:
        config = flatten(record.config)
        corpus = record.corpus or corpora.get(frozen(record.config["data"])) or _unread_corpus(record.config["data"])
        workload = {key: value for key, value in config.items() if key.startswith("model.")} | {
            "corpus": corpus["fingerprint"],
            "batch_size": None if config.get("batch_tokens") else record.batch_size or config["batch_size"],
            "batch_tokens": config.get("batch_tokens"),
            "ranks": record.ranks,
        }
        method = {key: value for key, value in config.items() if not key.startswith(_NOT_THE_METHOD + _LENGTH)}
        method["precision"] = record.precision or config["precision"]  # what precision=auto chose
        if by_quality:
            method |= {key: value for key, value in config.items() if key.startswith(_LENGTH + _HELD_OUT)}
        cell = Cell(hardware_of(record), workload, method, corpus_name=corpus["name"])
        cells.setdefault(cell.key(), cell).records.append(record)
    _tell_corpora_apart(list(cells.values()))
    return sorted(cells.values(), key=_reading_order)


def _unread_corpus(data: dict[str, Any]) -> dict[str, Any]:
    return {"name": data.get("tsv") or data.get("source") or data["name"], "fingerprint": f"{UNREAD} {data}"}


def _tell_corpora_apart(cells: list[Cell]) -> None:
    for namesakes in group(cells, lambda cell: (cell.corpus_name, *map(cell.settings.get, _CORPUS_SETTINGS))).values():
        if len({cell.workload["corpus"] for cell in namesakes}) > 1:
            for cell in namesakes:
                cell.corpus_name += f" ({cell.workload['corpus'][:6]})"


def _reading_order(cell: Cell) -> list[Any]:
    settings = cell.settings
    precision = settings.pop("precision")
    values = [cell.hardware, *settings.values(), PRECISIONS.index(precision) if precision in PRECISIONS else precision]
    return [(0, value, "") if isinstance(value, int | float) else (1, 0, str(value)) for value in values]
