"""What to train with: by time to quality where runs were validated, and otherwise by speed."""

from nmt.reporting.advice import quality, speed
from nmt.reporting.advice.common import Advice
from nmt.reporting.settings import listing
from nmt.reporting.studies import Study
from nmt.reporting.variants import Variant

__all__ = ["Advice", "advise"]


def advise(study: Study) -> Advice:
    obstacles = {variant: _obstacle(variant) for variant in study.variants if variant.rate}
    candidates = [variant for variant, obstacle in obstacles.items() if not obstacle]
    if not candidates:
        advice = Advice(["No setting can be recommended."])
    elif any(variant.values("valid_bleu") for variant in candidates):
        advice = quality.advise(study, [variant for variant in candidates if variant.values("valid_bleu")])
    else:
        advice = speed.advise(study, candidates)
    advice.paragraphs += quality.best_final(study, candidates)
    for obstacle in dict.fromkeys(filter(None, obstacles.values())):
        names = [study.name(variant) for variant in obstacles if obstacles[variant] == obstacle]
        advice.caveats.append(f"Not considered, {obstacle}: {listing(names)}.")
    return advice


def _obstacle(variant: Variant) -> str | None:
    if not variant.is_stable:
        return "for a run that did not end well"
    if variant.disturbed:
        return "for being disturbed"
    if variant.emulated:
        return "since this processor only emulates the precision"
    return "for having no master weights" if variant.method["precision"] == "fp16_pure" else None
