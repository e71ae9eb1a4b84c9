"""One training run in a few lines."""

from typing import Any

from nmt.document.render import show
from nmt.measure.plan import PlanConfig
from nmt.measure.record import GB, Record
from nmt.measure.statistics import Estimate
from nmt.model.families import model_config
from nmt.reporting.estimates import over


def explain(record: Record) -> str:
    """Why it has no figure, and what to do about it."""
    return " ".join(filter(None, (record.failure.message, record.failure.remedy))) if record.failure else ""


def share_of_peak(record: Record) -> float | None:
    if record.model_tflops is None or not record.peak_tflops:
        return None
    return record.model_tflops / (record.peak_tflops * record.ranks)


def rate_format(rate: float) -> str:
    return ",.0f" if rate >= 1000 else ",.1f" if rate >= 10 else ".3g"


def duration(seconds: float) -> str:
    unit, length = ("h", 3600) if seconds >= 7200 else ("min", 60) if seconds >= 180 else ("s", 1)
    return f"{show(seconds / length, '.3g')} {unit}"


def plan_figures(
    plan: PlanConfig, rate: Estimate | None, own_pairs: float | None, joules_per_sentence: float | None
) -> dict[str, Estimate | None]:
    """The hours that the plan takes at this rate, and its energy and cost at the same power and price."""
    pairs = plan.pairs or own_pairs
    if not (plan.is_given and rate and pairs):
        return dict.fromkeys(("plan_hours", "plan_kwh", "plan_cost"))
    sentences = pairs * (plan.epochs or 1)
    kilowatts = joules_per_sentence and joules_per_sentence * rate.value / 1000
    each_hour = {"plan_hours": 1, "plan_kwh": kilowatts, "plan_cost": plan.price_per_hour}
    return {name: over(sentences / 3600 * amount, rate) if amount else None for name, amount in each_hour.items()}


def describe_plan(figures: dict[str, Any]) -> str:
    forms = {"plan_hours": ("{} hours", ".4g"), "plan_kwh": ("{} kWh", ".3g"), "plan_cost": ("and costs {}", ",.2f")}
    return ", ".join(form.format(show(figures[name], spec)) for name, (form, spec) in forms.items() if figures[name])


def one_line(record: Record) -> str:
    if record.status != "ok" or record.sentences_per_s is None:
        return ": ".join(filter(None, (record.status, explain(record))))
    spec, interval = rate_format(record.sentences_per_s), record.sentences_per_s_ci95
    spread = f"95% interval {interval[0]:{spec}} to {interval[1]:{spec}}" if interval else "too short for an interval"
    rate = f"{record.sentences_per_s:{spec}} sentences/s ({spread})"
    if record.disturbed:
        return f"DISTURBED: {rate} does not describe this hardware. {record.disturbed}"
    return rate + (_say(", {:,.0f} target tokens/s", record.target_tokens_per_s) or "")


def summarize(record: Record) -> str:
    model, corpus, step_ms = record.config["model"], record.corpus or {}, record.step_ms or {}
    rank_rates = record.rank_sentences_per_s if record.ranks > 1 else None
    why = ", ".join(f"{count:,} {reason}" for reason, count in corpus.get("dropped", {}).items())
    is_clean = record.sentences_per_s and record.status == "ok" and not record.disturbed
    rate = Estimate(record.sentences_per_s or 0, record.sentences_per_s_ci95) if is_clean else None
    plan = PlanConfig(**record.config["plan"])
    planned = describe_plan(plan_figures(plan, rate, record.pairs_kept, record.joules_per_sentence))
    lines: dict[str, list[Any]] = {
        "Hardware": [
            _say("{}", record.machine.get("device_name")),
            _say("{} ranks", record.ranks if record.ranks > 1 else None),
            _say("{} (emulated)" if record.emulated else "{}", record.precision),
            _say("{} back end", record.backend),
        ],
        "Model": [
            model_config(model).describe(),
            _say("{:,} parameters", record.parameters),
            _say("batches of {:,} tokens", record.config.get("batch_tokens")) or _say("batch {:,}", record.batch_size),
        ],
        "From": [(record.origin or {}).get("path")],
        "Data": [
            _say("{}", corpus.get("name")),
            _say("{:,} pairs kept, {:,} dropped{}", record.pairs_kept, record.pairs_dropped, why and f" ({why})"),
            _say("vocabularies {:,} and {:,}", corpus.get("source_vocab_size"), corpus.get("target_vocab_size")),
        ],
        "Tokens/s": [
            _say("{:,.0f} source, {:,.0f} target", record.source_tokens_per_s, record.target_tokens_per_s),
            _say("padding {:.0%}, not counted", record.padding_share),
        ],
        "Update": [
            _say("median {:,.2f} ms", step_ms.get("p50")),
            _say("p90 {:,.2f}, p99 {:,.2f}", step_ms.get("p90"), step_ms.get("p99")),
            _say("{:.1%} waiting for data", record.data_wait_share),
        ],
        "Ranks": [
            rank_rates and f"{' + '.join(f'{rate:{rate_format(rate)}}' for rate in rank_rates)} sentences/s",
            _say("{:.1%} in communication", record.communication_share),
        ],
        "Cost": [
            _say("{:.3g} TFLOP/s", record.model_tflops),
            _say("{:.1%} of the matmul peak", share_of_peak(record)),
            _say("{:.2f} GB peak memory", record.peak_memory_bytes and record.peak_memory_bytes / GB),
            _say("{:.3g} J a sentence", record.joules_per_sentence),
        ],
        "Time": [
            _say("{:.1f} s to start", record.startup_s),
            _say("{:,.1f} s training", record.training_s),
            rate and record.pairs_kept and f"{duration(record.pairs_kept / rate.value)} an epoch",
        ],
        "Plan": [planned and f"{planned}, for sentences as long as this corpus's"],
        "Loss": [
            _say("{:.3f} to {:.3f} over {:,} updates", record.first_loss, record.last_loss, record.steps),
            _say("the last is a mean of {:,}", record.last_loss_updates),
            _say("{:,} skipped by loss scaling", record.skipped_steps or None),
        ],
        "BLEU": [
            _say("{:.1f} on the test set", record.bleu),
            _say("chrF {:.1f}", record.chrf),
            _say("{:.1f} in validation", record.valid_bleu),
            _say("target reached in {:,.1f} s", record.seconds_to_target_bleu),
        ],
        "Signature": [record.bleu_signature],
    }
    known = {title: ", ".join(filter(None, parts)) for title, parts in lines.items() if any(parts)}
    details = [f"  {title:<10}{text}" for title, text in known.items()]
    return "\n".join([one_line(record), *details, *(f"Note: {warning}" for warning in record.warnings)])


def _say(template: str, *values: Any) -> str | None:
    return None if None in values else template.format(*values)
