"""The sections of a training report: the advice first, then each study."""

import re
from collections.abc import Sequence

from nmt.document.blocks import Block, Column, Heading, Section, Table
from nmt.measure.plan import PlanConfig
from nmt.measure.record import Record
from nmt.reporting import plots, tables
from nmt.reporting.advice import advise
from nmt.reporting.figures import figures_of
from nmt.reporting.published import CAVEAT, GPUS
from nmt.reporting.settings import chosen, flatten, group, spell
from nmt.reporting.studies import Study, studies
from nmt.reporting.summary import describe_plan, duration
from nmt.reporting.tables import Tables
from nmt.reporting.variants import pool_records
from nmt.stored_config import up_to_date

ADVICE = "What to train with"
_NUMBER = re.compile(r"(\d(?:[\d,.]*\d)?)")
_ALWAYS_SAID = ("model.family", "model.dim", "batch_size", "precision")
_NOT_SAID = ("corpus", "backend", "release", "torch", "bleu_scoring")  # each has its place elsewhere


def sections(records: Sequence[Record], plan: PlanConfig) -> list[Section]:
    variants = pool_records(records)
    figures = figures_of(variants, plan)
    all_tables = [Tables(study, figures, advise(study)) for study in studies(variants)]
    advice = Section(ADVICE)
    for each in all_tables:
        advice.blocks += [Heading(each.study.title)] if len(all_tables) > 1 else []
        advice.blocks += [*each.advice.paragraphs, *_winners_cost(each, plan), *each.advice.caveats]
    return [advice, *(section for each in all_tables for section in _sections(each, plan))] if variants else []


def _winners_cost(of: Tables, plan: PlanConfig) -> list[str]:
    said = []
    for winner in of.advice.winners:
        figures = of.figures[winner]
        if plan.is_given and figures["plan_hours"]:
            said.append(f"With {of.study.name(winner)}, the plan takes {describe_plan(figures)}.")
        elif winner.is_scored and figures["epoch_s"]:
            said.append(f"With {of.study.name(winner)}, an epoch takes {duration(figures['epoch_s'].value)}.")
    return said


def _sections(of: Tables, plan: PlanConfig) -> list[Section]:
    study = of.study
    parts: dict[str, list[Block]] = {
        "Quality": _quality(of),
        "Throughput": _throughput(of),
        "Cells without a clean rate": _failures(of),
        "Time and cost": _cost(of, plan),
        "Scaling": _scaling(of),
        "Batch size and hidden size": [*plots.trends(study.variants)],
        "Use of the hardware": _use(of),
        "Settings that follow the others": [table for table in [of.other_differences()] if table.rows],
        "Notes": [*_notes(study)],
    }
    in_terminal = {"Quality", "Throughput", "Cells without a clean rate", "Scaling", "Notes"}
    in_terminal |= {"Time and cost"} if plan.is_given else set()
    subsections = [Section(title, blocks, title in in_terminal, level=2) for title, blocks in parts.items() if blocks]
    return [Section(study.title, [f"{_shared_settings(study)} {tables.lengths(study.variants)}".strip()]), *subsections]


def _shared_settings(study: Study) -> str:
    first = study.variants[0].settings
    defaults = up_to_date({"model": {"family": first["model.family"]}})
    usual = flatten(defaults) | {"ranks": 1} | dict.fromkeys(_ALWAYS_SAID)
    unusual = [key for key in first if key not in (*study.differing, *_NOT_SAID) and first[key] != usual.get(key)]
    shared = chosen(first, unusual)
    return f"All cells: {spell(shared)}." if shared else ""


def _quality(of: Tables) -> list[Block]:
    if not of.has("bleu", "valid_bleu"):
        return []
    variants, target = of.study.variants, of.advice.target_bleu
    signatures = dict.fromkeys(run.bleu_signature for each in variants for run in each.good if run.bleu_signature)
    timed = f"The time runs to the first validation at or above BLEU {target:g}." if target else ""
    runs = "Means over seeds, with 95% intervals." if of.has("repeats") else "Each cell is one run."
    caption = " ".join(filter(None, [runs, timed, *signatures]))
    return [of.table(tables.QUALITY, caption), *plots.learning(of.study, of.advice)]


def _throughput(of: Tables) -> list[Block]:
    on_gpu = any(run.device not in (None, "cpu") for variant in of.study.variants for run in variant.good)
    memory = "what torch reserved; the CUDA context and graphs come on top" if on_gpu else "resident memory"
    caption = (
        f"Every interval is a 95% one. A rough cell was timed for under three pools, and a noisy one's interval is "
        f"wider than ±5%. GB is the peak of {memory}."
    )
    caveat = [CAVEAT] if of.has(*(f"published {gpu}" for gpu in GPUS)) else []
    return [of.table(tables.THROUGHPUT, caption), *caveat, *plots.overview(of.study)]


def _failures(of: Tables) -> list[Block]:
    troubled = [(variant, row) for variant, row in of.rows.items() if row["failure"] or row["disturbed"]]
    causes = group(troubled, lambda pair: (pair[1]["shown_status"], pair[1]["failure"] or pair[1]["disturbed"]))
    rows = [["; ".join(of.study.name(variant) for variant, _ in same), *cause] for cause, same in causes.items()]
    return [Table([Column("Cells"), Column("Status"), Column("Why")], rows, is_prose=True)] if rows else []


def _cost(of: Tables, plan: PlanConfig) -> list[Block]:
    if not of.has("epoch_s"):
        return []
    rated = [row for row in of.rows.values() if row["epoch_s"]]
    runs = [run for variant in of.study.variants for run in variant.good]

    def tokens(side: str) -> str:
        return _span([f"{(row[f'{side}_tokens_per_s'] or 0) / row['rate']:.1f}" for row in rated])

    said = f"An epoch is the corpus's {_span([f'{run.pairs_kept:,}' for run in runs if run.pairs_kept])} pairs."
    if plan.is_given:
        pairs = f"{plan.pairs:,} pairs" if plan.pairs else "those pairs"
        price = f", at {plan.price_per_hour:g} an hour" if plan.price_per_hour else ""
        said += f" The plan is {plan.epochs or 1:g} epoch(s) of {pairs}{price}."
    else:
        said += " For another job's hours, energy and cost, give plan.pairs, plan.epochs and plan.price_per_hour."
    said += (
        f" The estimates assume sentences as long as this corpus's, on average {tokens('source')} source and "
        f"{tokens('target')} target tokens: longer ones take about proportionally longer. They leave out start-up, "
        "validation and checkpoints, and energy is the GPU's alone."
    )
    return [said, of.table(tables.COST, "The 95% intervals follow from the rate's.", "epoch_s")]


def _scaling(of: Tables) -> list[Block]:
    if of.has("strong_scaling", "weak_scaling"):
        return [of.table(tables.SCALING, "Efficiency is the rate over that of one rank, divided by the ranks.")]
    if any(variant.work["ranks"] > 1 for variant in of.study.variants):
        return ["For scaling efficiency, add a run on one rank with the same settings, hardware and thread count."]
    return []


def _use(of: Tables) -> list[Block]:
    caption = (
        "The peak is this device's measured matmul rate at that precision. The loss is the mean of the last few "
        "updates, so compare it only between cells that made about as many."
    )
    return [of.table(tables.USE, caption, "rate"), *plots.roofline(of.study)] if of.has("rate") else []


def _notes(study: Study) -> list[str]:
    """Warnings that differ only in their numbers are given once, with the range of each."""
    rated = [variant for variant in study.variants if variant.good]
    said = [(_NUMBER.split(text), variant) for variant in rated for run in variant.good for text in run.warnings]
    notes = []
    for alike in group(said, lambda pair: tuple(pair[0][::2])).values():
        text = "".join(map(_span, zip(*(pieces for pieces, _ in alike), strict=True)))
        about = dict.fromkeys(variant for _, variant in alike)
        notes.append(text if len(about) == len(rated) else f"{'; '.join(map(study.name, about))}: {text}")
    return notes


def _span(texts: Sequence[str]) -> str:
    """One text if all are the same, and otherwise the least and the greatest of these numbers."""
    if len(set(texts)) == 1:
        return texts[0]
    ordered = sorted(texts, key=lambda text: [int(part) for part in text.replace(",", "").split(".") if part])
    return f"{ordered[0]} to {ordered[-1]}"
