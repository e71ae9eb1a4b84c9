"""What to train with: the fastest setting that is stable and fits."""

from collections.abc import Sequence

from nmt.measure.statistics import Estimate
from nmt.reporting.cells import Cell, distinguishing, group
from nmt.reporting.estimates import ratio
from nmt.reporting.settings import spell
from nmt.reporting.summary import rate_format

MOST_RIVALS_NAMED = 3


def recommendations(cells: Sequence[Cell]) -> list[str]:
    """One for each model, corpus and limit, since a smaller model is no faster way to train a larger one."""
    tasks = list(group(cells, _task).values())
    context = distinguishing([task[0] for task in tasks])
    advice = []
    for task in tasks:
        name = spell({key: task[0].settings.get(key) for key in context if _defines_task(key)})
        text = f"for {name}, {_recommend(task)}" if name else _recommend(task)
        advice.append(text[0].upper() + text[1:])
    if any(_left_out(cell) for cell in cells):
        advice.append(
            "Never recommended: emulated precisions, for which this processor has no arithmetic, and fp16_pure."
        )
    return advice


def _defines_task(key: str) -> bool:
    return key.startswith(("model.", "data.", "corpus", "ranks", "memory_limit_gb"))


def _task(cell: Cell) -> object:
    return cell.key(*(key for key in cell.settings if not _defines_task(key)))


def _left_out(cell: Cell) -> bool:
    return cell.emulated or cell.method["precision"] == "fp16_pure"


def _recommend(task: list[Cell]) -> str:
    rated = [(cell, rate) for cell in task if cell.is_stable and not _left_out(cell) and (rate := cell.rate)]
    if not rated:
        return "no setting can be recommended."
    keys = [key for key in distinguishing(task) if not _defines_task(key)] or ["precision"]

    def name(cell: Cell) -> str:
        return spell({key: value for key in keys if (value := cell.settings.get(key)) is not None}) or "the default"

    (best, rate), *others = sorted(rated, key=lambda pair: -pair[1].value)
    text = f"the fastest stable setting is {name(best)}, at {rate.value:{rate_format(rate.value)}} sentences/s."
    if rivals := [name(cell) for cell, other in others if not _is_surely_faster(rate, other)]:
        more = f" and {len(rivals) - MOST_RIVALS_NAMED} more" if len(rivals) > MOST_RIVALS_NAMED else ""
        text += f" The intervals cannot separate it from {', '.join(rivals[:MOST_RIVALS_NAMED])}{more}."
    scores = [(bleu, cell) for cell, _ in rated if (bleu := cell.mean("valid_bleu")) is not None]
    if (own := best.mean("valid_bleu")) is not None and (top := max(scores, key=lambda pair: pair[0]))[0] > own + 0.5:
        text += f" Its validation BLEU is {own:.1f}, against {top[0]:.1f} for {name(top[1])}."
    return text


def _is_surely_faster(first: Estimate, second: Estimate) -> bool:
    interval = ratio(first, second).interval
    return interval is not None and interval[0] > 1
