"""A verdict on new records against old ones. It passes only what the records prove."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from nmt.document.blocks import Column, Section, Table
from nmt.errors import UserError
from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.reporting.estimates import ratio
from nmt.reporting.limits import Limits
from nmt.reporting.pairing import Entry, entries, pair_up
from nmt.reporting.settings import chosen, frozen, group, heading, listing, spell, telling_keys, varying
from nmt.reporting.variants import tally

MOST_NAMED = 10
# Verdicts in capitals fail.
INCONCLUSIVE, NO_INTERVAL, DISTURBED, MISSING = "INCONCLUSIVE", "NO INTERVAL", "DISTURBED", "MISSING"
NEWLY_FAILING, BLEU_MISSING, NO_RATE = "NEWLY FAILING", "BLEU MISSING", "NO RATE"
_TOO_UNCERTAIN = (
    "Runs that are too short or too noisy cannot rule out a regression. Run them longer or with more seeds, "
    "or judge them by their means with allow_uncertain=true."
)
_REMEDIES = {
    INCONCLUSIVE: _TOO_UNCERTAIN,
    NO_INTERVAL: _TOO_UNCERTAIN,
    DISTURBED: "A disturbed run is no evidence. Run it again on idle hardware.",
    BLEU_MISSING: "A BLEU can be compared only with one from the same held-out sentences, scored in the same way.",
    MISSING: "To compare only the cells that both sides have, give subset=true.",
}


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

    @property
    def scored_alike(self) -> set[str]:
        """The sets on which both sides have a BLEU, from the same sentences and in the same way."""
        old, new = self.old, self.new
        if old.method.get("bleu_scoring") != new.method.get("bleu_scoring"):
            return set()
        changed = {name for name, value in old.held_out.items() if new.held_out.get(name, value) != value}
        return (old.bleus.keys() & new.bleus.keys()) - changed

    @property
    def bleu_change(self) -> float | None:
        """The worse of the validation set's and the test set's."""
        old, new = self.old.bleus, self.new.bleus
        return min((new[name] - old[name] for name in self.scored_alike), default=None)

    @property
    def needs_memory(self) -> bool:
        """Another device's memory is another quantity."""
        return bool(self.old.memory_bytes) and self.old.method["hardware"] == self.new.method["hardware"]

    @property
    def memory_growth(self) -> float | None:
        old, new = self.old.memory_bytes, self.new.memory_bytes
        return new / old if old and new and self.needs_memory else None

    def verdicts(self, limits: Limits) -> list[str]:
        old, new = self.old, self.new
        if new.share_ok < old.share_ok or _is_broken(new) or _failures(new) - _failures(old):
            return [NEWLY_FAILING]
        if not old.share_ok:
            return ["fixed" if new.share_ok else "failed in both"]
        problems = {
            "BLEU DROP": (self.bleu_change or 0) < -limits.max_bleu_drop,
            BLEU_MISSING: old.bleus.keys() - self.scored_alike,
            "MEMORY GROWTH": (self.memory_growth or 1) > limits.max_memory_growth,
            "MEMORY MISSING": self.needs_memory and not new.memory_bytes,
        }
        speed, found = self._speed_verdict(limits), [name for name, applies in problems.items() if applies]
        return [speed, *found] if speed.isupper() or not found else found

    def _speed_verdict(self, limits: Limits) -> str:
        speed, threshold = self.speed, limits.threshold
        if self.old.disturbed or self.new.disturbed:
            return DISTURBED
        if not speed:
            return NO_RATE
        low, high = speed.interval or (0, math.inf)
        if high < threshold:
            return "REGRESSION"
        if low >= threshold:
            return "faster" if low > 1 / threshold else "ok"
        if self.old.figure == self.new.figure:  # no two measurements are exactly equal
            return "same run"
        if limits.allow_uncertain and speed.value >= threshold:
            return "probably ok"
        return INCONCLUSIVE if speed.interval else NO_INTERVAL


def judge(old_records: Sequence[Record], new_records: Sequence[Record], limits: Limits) -> tuple[Section, bool]:
    """The tables, and whether the new records pass."""
    old, new = entries(old_records), entries(new_records)
    paired, only_old, only_new = pair_up(old, new)
    failing = [entry for entry in only_new if _failures(entry) - {"skipped"}]
    if not paired and not failing:
        several = {frozen(entry.work) for entry in old} & {frozen(entry.work) for entry in new}
        differing = ", ".join(varying([entry.work for entry in old + new]))
        cause = "several cells share each workload" if several else f"their workloads differ in {differing}"
        raise UserError(f"No old cell can be paired with a new one: {cause}.")
    pairs, section = [Pair(*pair) for pair in paired], Section("New against old")
    for kind, same in group(pairs, lambda pair: pair.new.work["kind"]).items():
        section.blocks += [f"{kind}, in {'sentences/s' if kind == 'train' else 'seconds'}:", _table(same, limits)]
    section.blocks += [*_unpaired("old", only_old, old + new), *_unpaired("new", only_new, old + new)]
    counts = Counter(verdict for pair in pairs for verdict in pair.verdicts(limits) if verdict.isupper())
    counts += Counter({NEWLY_FAILING: len(failing), MISSING: 0 if limits.subset else len(only_old)})
    if not counts and not any(pair.new.share_ok for pair in pairs):  # failures alone vouch for nothing
        counts[NO_RATE] = len(pairs)
    section.blocks += dict.fromkeys(_REMEDIES[verdict] for verdict in counts if verdict in _REMEDIES)
    if counts:
        section.blocks.append(f"Failed: {', '.join(f'{count} {verdict}' for verdict, count in counts.items())}.")
    else:
        section.blocks.append(f"Passed: {len(pairs)} of the {len(old)} old cells compared.")
    return section, not counts


def _failures(entry: Entry) -> set[str]:
    return set(entry.statuses) - {"ok"}


def _is_broken(entry: Entry) -> bool:
    """Unlike a NaN or a lack of memory, these are no findings, even if the old run had them too."""
    return bool(_failures(entry) & {"error", "interrupted"})


def _keys(entries: Sequence[Entry]) -> list[str]:
    return telling_keys([entry.name for entry in entries]) or ["precision"]


def _unpaired(side: str, lone: Sequence[Entry], everything: Sequence[Entry]) -> list[str]:
    keys = {kind: _keys(same) for kind, same in group(everything, lambda entry: entry.work["kind"]).items()}
    names = [f"{spell(chosen(each.name, keys[each.work['kind']]))} ({tally(each.statuses)})" for each in lone]
    return [f"Not paired, only in {side}: {listing(names, MOST_NAMED)}."] if lone else []


def _table(pairs: list[Pair], limits: Limits) -> Table:
    keys = _keys([pair.new for pair in pairs])
    rows = []
    for pair in pairs:
        old, new = pair.old.method, pair.new.method
        sides = (pair.old, pair.new)
        rows.append(
            [
                *map(pair.new.name.get, keys),
                *(side.figure.value if side.share_ok == 1 and side.figure else tally(side.statuses) for side in sides),
                pair.speed,
                pair.bleu_change,
                pair.memory_growth,
                ", ".join(pair.verdicts(limits)),
                "; ".join(f"{key}: {old.get(key)} → {new.get(key)}" for key in varying([old, new])) or None,
            ]
        )
    figures = [Column("Old", ".4g"), Column("New", ".4g"), Column("Speed (95% interval)", ".3f")]
    others = [Column("BLEU", "+.1f"), Column("Memory", ".2f"), Column("Verdict"), Column("Also changed")]
    return Table([*(Column(heading(key)) for key in keys), *figures, *others], rows)
