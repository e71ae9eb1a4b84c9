"""Advice from speed alone, which can choose a precision and suggest a batch, but no model and no optimiser."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nmt.document.blocks import Lead
from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.reporting.advice.common import HOST_BOUND, Advice
from nmt.reporting.estimates import differ, ratio
from nmt.reporting.settings import chosen, frozen, group, listing, spell, telling_keys, varying
from nmt.reporting.studies import Study
from nmt.reporting.summary import rate_format
from nmt.reporting.variants import LENGTH, Variant, pooled_rate

NEAR_THE_TOP = 0.9
SMALLEST_LEAD = 0.02  # two cards of one kind differ by as much, however narrow the intervals on each
_TASK = ("model.", "data.", "corpus", "ranks", "memory_limit_gb")  # a smaller model is no faster way to train a larger
_LEARNING = ("optim.", "validation.", *LENGTH)  # these hardly change the rate, so timing cannot choose them
_BATCH = ("batch_size", "batch_tokens")
ROSE, CLEARLY_FELL, HARDLY_FELL = -0.02, 0.05, 0.005  # as shares of the first loss
ENOUGH_UPDATES = 100  # after the warm-up, for any working optimiser to move the loss


@dataclass(eq=False)
class Option:
    """Variants that differ only in how they learn, and so are repeats of one timing."""

    settings: dict[str, Any]
    variants: list[Variant]
    rate: Estimate

    @property
    def batch(self) -> dict[str, Any]:
        return chosen(self.settings, _BATCH)

    @property
    def host_bound(self) -> bool:
        return any(variant.host_bound for variant in self.variants)


def advise(study: Study, candidates: Sequence[Variant]) -> Advice:
    tasks = list(group(candidates, lambda variant: frozen(_task(variant))).values())
    context = telling_keys([_task(task[0]) for task in tasks])
    advice, idle = Advice([]), []
    for task in tasks:
        runs = [run for variant in task for run in variant.good]
        learners = [variant for variant in task if all(_learnt(run, runs) for run in variant.good)]
        idle += [variant for variant in task if variant not in learners]
        if learners:
            winner, lead, details = _choose(_options(learners))
            subject = spell(chosen(task[0].settings, context))
            advice.paragraphs.append(Lead(f"For {subject}, use {lead}" if subject else f"Use {lead}"))
            advice.paragraphs += [" ".join(details)] if details else []
            advice.winners += winner.variants if len(winner.variants) == 1 and not winner.host_bound else []
    if idle:
        advice.caveats.append(f"Not considered, since the loss did not fall: {listing([*map(study.name, idle)])}.")
    unjudged = [key for key in study.keys if key.startswith(("model.", "optim."))]
    advice.caveats.append(
        "This is about speed only, since no run was validated. A larger batch is nearly always faster, but may learn "
        "less from each sentence."
        + (f" Timing cannot choose {' or '.join(unjudged)}." if unjudged else "")
        + " To find what gets a good model soonest, sweep a corpus with a validation set and max_seconds."
    )
    return advice


def _task(variant: Variant) -> dict[str, Any]:
    return {key: value for key, value in variant.settings.items() if key.startswith(_TASK)}


def _fall(run: Record) -> float | None:
    return 1 - run.last_loss / run.first_loss if run.first_loss and run.last_loss is not None else None


def _learnt(run: Record, peers: Sequence[Record]) -> bool:
    """A benchmark may be too short to show learning, so this is false only on evidence."""
    if (fall := _fall(run)) is None:
        return True
    steps = run.steps or 0
    if fall < (HARDLY_FELL if steps - run.config["optim"]["warmup_steps"] >= ENOUGH_UPDATES else ROSE):
        return False
    best = max((_fall(peer) or 0 for peer in peers if (peer.steps or 0) <= 1.25 * steps), default=0)
    return best < CLEARLY_FELL or fall > best / 10


def _options(variants: Sequence[Variant]) -> list[Option]:
    def timed(variant: Variant) -> dict[str, Any]:
        return {key: value for key, value in variant.settings.items() if not key.startswith(_LEARNING + _TASK)}

    alike = group(variants, lambda variant: frozen(timed(variant))).values()
    rated = ((same, pooled_rate([run for variant in same for run in variant.good])) for same in alike)
    return [Option(timed(same[0]), same, rate) for same, rate in rated if rate]


def _choose(options: list[Option]) -> tuple[Option, str, list[str]]:
    """The winner, its name with its rate, and further sentences."""
    keys = telling_keys([option.settings for option in options])
    keys += [] if "precision" in keys else ["precision"]

    def name(option: Option) -> str:
        named = [key for key in keys if key != "precision" or not option.host_bound]
        return spell(chosen(option.settings, named)) or "any precision"

    top = max(options, key=lambda option: option.rate.value)
    near = [each for each in options if each.rate.value >= NEAR_THE_TOP * top.rate.value]
    comparable = [each for each in near if each.batch.keys() == top.batch.keys()]
    winner = min(comparable, key=lambda option: (*option.batch.values(), -option.rate.value))
    same_batch = [each for each in options if each.batch == winner.batch and each is not winner]
    same_batch = [each for each in same_batch if not (each.host_bound or winner.host_bound)]
    details = [HOST_BOUND] if winner.host_bound else []
    if baseline := _baseline(winner, same_batch):
        gain = ratio(winner.rate, baseline.rate)
        interval = "95% interval {:.2f} to {:.2f}".format(*gain.interval) if gain.interval else "no interval"
        details.append(f"That is {gain.value:.2f} times {baseline.settings['precision']}'s rate ({interval}).")
    separated = [each for each in same_batch if differ(winner.rate, each.rate)]
    if rivals := [name(each) for each in same_batch if each not in separated]:
        details.append(f"The intervals cannot separate it from {listing(rivals)}.")
    if close := [name(each) for each in separated if _gain(winner, each) < SMALLEST_LEAD]:
        details.append(f"Its lead over {listing(close)} is under {SMALLEST_LEAD:.0%}, so either will do.")
    if winner is not top:
        details.append(f"It is the smallest batch near the top: {name(top)} is only {_gain(top, winner):.0%} faster.")
    elif smaller := [each for each in options if _is_smaller(each, winner)]:
        runner_up = max(smaller, key=lambda option: option.rate.value)
        details.append(f"No smaller batch comes near: {name(runner_up)} is {-_gain(runner_up, winner):.0%} slower.")
    return winner, f"{name(winner)}: {winner.rate.value:{rate_format(winner.rate.value)}} sentences/s.", details


def _baseline(winner: Option, same_batch: list[Option]) -> Option | None:
    """The same in fp32 or, failing that, in the next fastest precision."""
    others = [each for each in same_batch if varying([winner.settings, each.settings]) == ["precision"]]
    return max(others, key=lambda each: (each.settings["precision"] == "fp32", each.rate.value), default=None)


def _is_smaller(option: Option, other: Option) -> bool:
    return option.batch.keys() == other.batch.keys() and [*option.batch.values()] < [*other.batch.values()]


def _gain(option: Option, over: Option) -> float:
    return option.rate.value / over.rate.value - 1
