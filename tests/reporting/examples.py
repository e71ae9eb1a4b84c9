"""Made-up records for the tests of reports."""

from dataclasses import asdict

from stand_ins import record

from nmt.document import render
from nmt.hardware.config import BenchConfig
from nmt.measure.plan import PlanConfig
from nmt.measure.record import Record
from nmt.model.families import model_config
from nmt.reporting import training
from nmt.reporting.records import flat_rows


def changed(made, **groups):
    """`optim={"lr": 1}` changes that setting. A model with a family is replaced whole."""
    for name, settings in groups.items():
        is_whole = "family" in settings
        made.config[name] = asdict(model_config(settings)) if is_whole else made.config.get(name, {}) | settings
    return made


def on_corpus(fingerprint, source, name="train.en", **settings):
    made = changed(record(**settings), data={"source": source})
    made.corpus = made.corpus and made.corpus | {"name": name, "fingerprint": fingerprint}
    return made


def of_release(release, *arguments, **settings):
    made = record(*arguments, **settings)
    made.machine["versions"] = {"nmt-throughput": release}
    return made


def trained(bleus, rate=100.0, every=1.0, facts=None, **settings):
    """With a validation every so many seconds."""
    curve = [{"step": n, "seconds": n * every, "bleu": bleu, "loss": 1.0} for n, bleu in enumerate(bleus, 1)]
    scores = {"curve": curve, "valid_bleu": max(bleus), "bleu": max(bleus) - 1, "training_s": every * len(bleus)}
    return record(rate, facts=scores | (facts or {}), **{"max_epochs": 9} | settings)


def benchmark(seconds, **settings):
    row = {"case": "a", "status": "ok", "seconds": seconds, "seconds_ci95": [0.99 * seconds, 1.01 * seconds]}
    config = asdict(BenchConfig(bench="row_sparse", **settings))
    return Record("ok", config, {"device_name": "Card"}, kind="row_sparse", precision="fp32", measurements=[row])


def save(folder, *records):
    for number, each in enumerate(records):
        each.save(folder / str(number))
    return folder


def rows(*records, **plan):
    return flat_rows(records, PlanConfig(**plan))


def sections(*records, **plan):
    return training.sections(records, PlanConfig(**plan))


def as_text(sections):
    return " ".join(render.to_terminal(sections).split())
