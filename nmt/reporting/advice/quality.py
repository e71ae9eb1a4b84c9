"""Advice from validation: the setting that gets to a good model soonest, and the one that gets furthest."""

import math
import statistics
from collections.abc import Sequence
from itertools import takewhile

from nmt.document.blocks import Lead
from nmt.measure.record import Record
from nmt.measure.statistics import Estimate
from nmt.reporting.advice.common import HOST_BOUND, Advice
from nmt.reporting.estimates import differ, pool
from nmt.reporting.settings import chosen, listing, spell
from nmt.reporting.studies import Study
from nmt.reporting.summary import duration
from nmt.reporting.variants import Variant

LEAST_BLEU = 1.0  # below this, a model has learnt nothing that BLEU can rank
MOST_SETTINGS = 6
TARGET_SHARE = 0.95  # of the best BLEU, whose last points come slowly and by luck


def advise(study: Study, candidates: Sequence[Variant]) -> Advice:
    best = max(min(variant.values("valid_bleu")) for variant in candidates)
    if best < LEAST_BLEU:
        return Advice([f"No setting reached BLEU {LEAST_BLEU:g}, so none is recommended. Train for longer."])
    asked = max(filter(None, (variant.method["validation.target_bleu"] for variant in candidates)), default=None)
    target, origin = asked or 0.0, "The target is validation.target_bleu."
    if not asked or asked > best:
        target = math.floor(10 * TARGET_SHARE * best) / 10
        origin = f"The target is {TARGET_SHARE:.0%} of the best BLEU reached"
        origin += f", since no setting reached validation.target_bleu={asked:g}." if asked else "."
    times = {variant: time for variant in candidates if (time := time_to(target, variant))}
    if not times:
        return Advice(["No setting can be recommended: the runs did not store when they reached their BLEU."])
    winner, *others = sorted(times, key=lambda variant: times[variant].value)
    reached = f"It reaches validation BLEU {target:g} soonest, after {duration(times[winner].value)} of training."
    details = [origin, HOST_BOUND] if winner.host_bound else [origin]
    if others:
        details.append(f"Next is {study.name(others[0])}, after {duration(times[others[0]].value)}.")
    if unseen := [study.name(each) for each in others if _last_below(target, each) < times[winner].value]:
        details.append(f"Validations were too far apart to rule out {listing(unseen)}: lower validation.every_steps.")
    if missed := len(candidates) - len(times):
        details.append(f"{missed} of {len(candidates)} settings did not reach it in every run.")
    details += _doubts(study, winner, times)
    if also := [spell({key: value}) for key, value in chosen(winner.settings, study.followers).items()]:
        details.append(f"The winner also has {listing(also, MOST_SETTINGS)}.")
    keys = [key for key in study.keys if key != "precision" or not winner.host_bound]
    name = spell(chosen(winner.settings, keys)) or "these settings"
    return Advice([Lead(f"Train with {name}. {reached}"), " ".join(details)], [winner], target)


def best_final(study: Study, candidates: Sequence[Variant]) -> list[str]:
    """By the validation set if there is one, so that the test set chooses nothing."""
    name = "valid_bleu" if any(variant.values("valid_bleu") for variant in candidates) else "bleu"
    scores = {variant: score for variant in candidates if (score := _over_seeds(variant.values(name)))}
    if len(scores) < 2 or scores[best := max(scores, key=lambda variant: scores[variant].value)].value < LEAST_BLEU:
        return []
    sets = {"in validation": best.mean("valid_bleu"), "on the test set": best.mean("bleu")}
    found = " and ".join(f"{bleu:.1f} {where}" for where, bleu in sets.items() if bleu is not None)
    doubts = _doubts(study, best, scores) if scores[best].interval else []
    return [" ".join([f"The best final BLEU is that of {study.name(best)}: {found}.", *doubts])]


def time_to(target: float, variant: Variant) -> Estimate | None:
    """Only if every run got there."""
    times = [time for run in variant.good if (time := seconds_to(target, run)) is not None]
    return _over_seeds(times) if len(times) == len(variant.good) else None


def seconds_to(target: float, run: Record) -> float | None:
    if run.seconds_to_target_bleu is not None and run.config["validation"]["target_bleu"] == target:
        return run.seconds_to_target_bleu
    # A record with no curve tells only that the run got there by its end.
    by_its_end = run.training_s if (run.valid_bleu or 0) >= target else None
    return next((point["seconds"] for point in run.curve if point["bleu"] >= target), by_its_end)


def _last_below(target: float, variant: Variant) -> float:
    """The mean time of the validation before the target was seen. It may have been reached at any time since."""
    before = (takewhile(lambda point: point["bleu"] < target, run.curve) for run in variant.good)
    return statistics.fmean(max((point["seconds"] for point in points), default=0.0) for points in before)


def _over_seeds(values: Sequence[float]) -> Estimate | None:
    return pool([Estimate(value, None) for value in values])


def _doubts(study: Study, best: Variant, scores: dict[Variant, Estimate]) -> list[str]:
    others = sorted(scores.keys() - {best}, key=lambda variant: abs(scores[variant].value - scores[best].value))
    if any(scores[variant].interval is None for variant in [best, *others[:1]]) and others:
        return ["One seed cannot tell a small lead from luck: to check, sweep seed=1,2,3."]
    rivals = [each for each in others if scores[each].interval and not differ(scores[best], scores[each])]
    return [f"The seeds cannot separate it from {listing([*map(study.name, rivals)])}."] if rivals else []
