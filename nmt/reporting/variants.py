"""Training records, pooled into variants: repeats of the same work, done the same way, on the same hardware."""

import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from nmt.config import PRECISIONS
from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.model.families import model_config
from nmt.reporting.estimates import pool
from nmt.reporting.settings import flatten, frozen, group

UNKNOWN_HARDWARE = "unknown hardware"
UNREAD = "unread"  # starts the stand-in fingerprint of a corpus that no run lived to read
LENGTH = ("max_steps", "max_seconds", "max_epochs")
HELD_OUT = ("data.valid_", "data.test_", "data.bleu_tokenizer", "bleu_scoring", "held_out")
_CORPUS_SETTINGS = ("data.vocab_size", "data.max_length", "data.tokenizer")
_NOT_THE_METHOD = (
    *("model.", "data.", "batch_", "checkpoint.", "plan.", *LENGTH),
    *("seed", "device", "timeout_seconds", "resume", "profile", "objective"),
)


@dataclass(eq=False)
class Variant:
    hardware: str
    work: dict[str, Any]  # what is computed: the model, the corpus's fingerprint, the batch and the ranks
    method: dict[str, Any]  # how: precision, back end, optimiser, memory limit, software
    corpus_name: str
    disturbed: bool
    is_scored: bool  # trained for a BLEU, so that its length and held-out files are part of its method
    records: list[Record] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Any]:
        """For people to read: the corpus goes by name."""
        data = self.records[0].config["data"]
        corpus = {"corpus": None} | {key: data[key.removeprefix("data.")] for key in _CORPUS_SETTINGS}
        return corpus | self.work | {"corpus": self.corpus_name} | self.method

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
    def host_bound(self) -> bool:
        return any(record.host_bound for record in self.records)

    @property
    def status(self) -> str:
        return tally(record.status for record in self.records)

    @cached_property
    def rate(self) -> Estimate | None:
        return pooled_rate(self.good)

    def values(self, name: str) -> list[float]:
        return [value for record in self.good if (value := getattr(record, name)) is not None]

    def mean(self, name: str) -> float | None:
        return statistics.fmean(values) if (values := self.values(name)) else None

    def mean_over_time(self, name: str) -> float | None:
        """Each run counts for as long as it was timed."""
        runs = [run for run in self.good if getattr(run, name) is not None]
        return statistics.fmean(self.values(name), [*map(timed_seconds, runs)]) if runs else None

    def key(self, *without: str, **changed: Any) -> Hashable:
        """Equal for variants that differ at most in the settings named by `without`."""
        facts = {"hardware": self.hardware, "disturbed": self.disturbed} | self.work | self.method | changed
        return frozen({name: value for name, value in facts.items() if name not in without})


def timed_seconds(record: Record) -> float:
    return sum(window["seconds"] for window in record.windows) or 1.0


def pooled_rate(records: Sequence[Record]) -> Estimate | None:
    rates = [(Estimate(rate, run.sentences_per_s_ci95), run) for run in records if (rate := run.sentences_per_s)]
    return pool([rate for rate, _ in rates], [timed_seconds(run) for _, run in rates])


def tally(statuses: Iterable[str]) -> str:
    counts = Counter(statuses)
    return next(iter(counts)) if len(counts) == 1 else ", ".join(f"{n} {name}" for name, n in counts.most_common())


def hardware_of(record: Record) -> str:
    return record.machine.get("device_name") or UNKNOWN_HARDWARE


def software_of(record: Record) -> dict[str, str | None]:
    versions = record.machine.get("versions", {})
    return {"release": versions.get("nmt-throughput"), "torch": versions.get("torch")}


def pool_records(records: Sequence[Record]) -> list[Variant]:
    """Seeds are pooled. So are run lengths, unless the runs were trained for a BLEU."""
    scored_texts = {_text(run) for run in records if run.bleu is not None or run.valid_bleu is not None}
    known = {(fact, cause): value for run in records for fact, (value, cause) in _facts(run).items() if value}
    edited_texts = {text for text, runs in group(records, _text).items() if len({*map(_held_out, runs)} - {None}) > 1}
    variants: dict[Hashable, Variant] = {}
    for record in records:
        # A run that died early takes what it never found out from a run whose settings lead to the same.
        facts = {fact: value or known.get((fact, cause)) for fact, (value, cause) in _facts(record).items()}
        is_scored = _text(record) in scored_texts and any(record.config[key] for key in LENGTH)
        variant = _variant(record, facts, is_scored)
        if is_scored and _text(record) in edited_texts:  # the files' names no longer tell their scores apart
            variant.method["held_out"] = _held_out(record)
        variants.setdefault(variant.key(), variant).records.append(record)
    _tell_corpora_apart(list(variants.values()))
    return sorted(variants.values(), key=_reading_order)


def _facts(record: Record) -> dict[str, tuple[Any, Hashable]]:
    """What a run finds out as it starts, each with the settings that decide it."""
    config, corpus = record.config, record.corpus or {}
    asked = hardware_of(record), config["precision"]
    scoring = [part for part in (record.bleu_signature or "").split("|") if part.startswith(("nrefs:", "tok:"))]
    origin = record.origin and f"{Path(record.origin.get('path', '')).name} ({record.origin.get('sha256', '')[:8]})"
    return {
        "bleu_scoring": ("|".join(scoring), (_text(record), software_of(record)["release"])),
        "init_from": (origin, config.get("init_from")),
        "name": (corpus.get("name"), _text(record)),
        "fingerprint": (corpus.get("fingerprint"), (frozen(config["data"]), _shares_vocabulary(record))),
        "precision": (None if record.precision == "auto" else record.precision, asked),
        "backend": (record.backend, (*asked, config["backend"], config["model"]["family"])),
    }


def _variant(record: Record, facts: dict[str, Any], is_scored: bool) -> Variant:
    config = flatten(record.config)
    work = {key: value for key, value in config.items() if key.startswith("model.")} | {
        "corpus": facts["fingerprint"] or f"{UNREAD} {record.config['data']}",
        "batch_size": None if config["batch_tokens"] else record.batch_size or config["batch_size"],
        "batch_tokens": config["batch_tokens"],
        "ranks": record.ranks,
    }
    method = {key: value for key, value in config.items() if not key.startswith(_NOT_THE_METHOD)}
    method |= {key: facts[key] or config.get(key) for key in ("precision", "backend", "init_from")}
    method |= software_of(record)
    if is_scored:
        method["bleu_scoring"] = facts["bleu_scoring"] or None
        method |= {key: value for key, value in config.items() if key.startswith(LENGTH + HELD_OUT)}
    asked = next(filter(None, map(config.get, ("data.file", "data.tsv", "data.source", "data.name"))), "")
    name = facts["name"] or (", ".join(asked) if isinstance(asked, list) else asked)
    return Variant(hardware_of(record), work, method, name, bool(record.disturbed and record.status == "ok"), is_scored)


def _text(record: Record) -> Hashable:
    """Equal for runs on the same sentences, however they are cut into tokens."""
    return frozen({key: x for key, x in record.config["data"].items() if f"data.{key}" not in _CORPUS_SETTINGS})


def held_out_fingerprints(record: Record) -> dict[str, str]:
    """Of the "validation" and "test" sets, as far as they are known."""
    return (record.corpus or {}).get("held_out", {})


def _held_out(record: Record) -> str | None:
    return " ".join(fingerprint[:6] for fingerprint in held_out_fingerprints(record).values()) or None


def _shares_vocabulary(record: Record) -> bool:
    return model_config(record.config["model"]).shares_vocabulary


def _tell_corpora_apart(variants: list[Variant]) -> None:
    def as_shown(variant: Variant) -> Hashable:
        return variant.corpus_name, _shares_vocabulary(variant.records[0]), *map(variant.settings.get, _CORPUS_SETTINGS)

    for namesakes in group(variants, as_shown).values():
        if len({variant.work["corpus"] for variant in namesakes}) > 1:
            for variant in namesakes:
                variant.corpus_name += f" ({variant.work['corpus'][:6]})"


def _reading_order(variant: Variant) -> list[Any]:
    settings = variant.settings
    precision = settings.pop("precision")
    del settings["backend"]  # it may only follow the precision
    values = [variant.hardware, *settings.values(), PRECISIONS.index(precision) if precision in PRECISIONS else -1]
    return [(0, value, "") if isinstance(value, int | float) else (1, 0, str(value)) for value in values]
