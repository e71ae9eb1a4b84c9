"""The 2017 Nematus figure for each variant that repeats its workload."""

from functools import cache

from nmt.hardware.published import published_table
from nmt.reporting.variants import Variant

GPUS = ("TITAN X", "P100")
CAVEAT = (
    "The 2017 columns are sentences/s published for Theano Nematus on Europarl text. Their fp16 had no master weights "
    "or loss scaling, like fp16_pure. A * marks a row that was probably mislabelled and is shown where it fits. "
    "n/a: the 2017 run itself ended in NaN or ran out of memory."
)


@cache
def _figures() -> dict[tuple, str]:
    figures = {}
    for row in published_table("nematus_training"):
        likely = row["note"].partition("probably")[2]
        gpu = next(name for label in (likely, row["gpu"]) for name in GPUS if name in label)
        precision = "fp16" if "fp16" in likely else row["precision"]
        key = (gpu, precision, int(row["batch_size"]), int(row["dim_word"]), int(row["dim"]))
        figures[key] = (row["sentences_per_s"] or row["status"]) + ("*" if row["note"] else "")
    return figures


def published(variant: Variant, gpu: str) -> str | None:
    settings = variant.settings
    corpus = next((record.corpus for record in variant.records if record.corpus), {})
    vocabularies = {corpus.get(f"{side}_vocab_size", settings["data.vocab_size"]) for side in ("source", "target")}
    if vocabularies != {30000} or settings["data.max_length"] != 50 or settings["ranks"] != 1:
        return None
    if settings.get("model.dropout") or settings.get("model.tie_embeddings"):
        return None
    precision = settings["precision"].removesuffix("_pure")
    sizes = map(settings.get, ("batch_size", "model.dim_word", "model.dim"))
    return _figures().get((gpu, precision, *sizes))
