"""Measure how long whole commands take, and save it as the JSON files that tables.py reads.

python scripts/waiting.py --multi30k DIR --out DIR multi30k start-up generate

`multi30k` is timed as it is, so run the experiment once before: its kernels and its corpus are then cached.
All but `on-a-cpu` need a GPU.
"""

import argparse
import gzip
import tempfile
import time
from importlib.metadata import version
from itertools import product
from pathlib import Path

from measuring import python, save, train

START_UPS = (
    "precision=fp16",
    "precision=fp16 data.max_length=256 batch_tokens=8000",
    "precision=bf16 workload=transformer-base",
)
# OPUS-MT's layout and size, trained until its translations have sensible lengths.
MARIAN_LIKE = (
    "+experiment=multi30k-transformer model.dim=512 model.dim_feedforward=2048 model.heads=8 model.encoder_layers=6 "
    "model.decoder_layers=6 model.norm=post model.activation=swish model.dropout=0.1 optim.lr=7e-4 "
    "optim.warmup_steps=400 max_epochs=8"
)
GENERATE_LINES, GENERATE_BATCHES = 4096, (512, 2048)
# The same layout, at a size that a CPU trains in minutes.
SMALL_MARIAN = (
    "+experiment=multi30k-transformer precision=fp32 device=cpu model.norm=post model.activation=swish "
    "model.dropout=0.1 optim.lr=2e-3 optim.warmup_steps=150 batch_tokens=1500 max_epochs=2"
)
CPU_LINES, CPU_BATCHES = 1000, (32, 128)


def timed(work, *arguments, **options):
    start = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - start


def training_text(root, language):
    with gzip.open(root / f"train.{language}.gz", "rt", encoding="utf-8") as file:
        return [line.strip() for line in file][:29_000]


def multi30k(args):
    from nmt import Translator

    record, seconds = timed(train, args.out / "multi30k", "+experiment=multi30k", f"data.root={args.multi30k}")
    translator = Translator.load(args.out / "multi30k")
    sources, targets = training_text(args.multi30k, "en"), training_text(args.multi30k, "de")
    parts = {"start-up s": record.startup_s, "training s": record.training_s, "test BLEU": record.bleu}
    return record, [
        {"job": f"`+experiment=multi30k`, with {len(record.curve)} validations", "seconds": seconds} | parts,
        {"job": f"Translating {len(sources):,} lines at beam 5", "seconds": timed(translator.translate, sources)[1]},
        {"job": f"Scoring {len(sources):,} pairs", "seconds": timed(translator.score, sources, targets)[1]},
    ]


def start_up(args):
    rows = []
    for index, settings in enumerate(START_UPS):
        rows.append({"settings": f"`{settings}`"})
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "cached"):
                folder = args.out / f"start-up-{index}-{state}"
                record = train(folder, *settings.split(), "max_steps=2", TRITON_CACHE_DIR=cache)
                rows[-1][f"{state} s"] = record.startup_s
    return record, rows


def exported(name, settings, args):
    """A run's record, and its model as a Marian folder."""
    record = train(args.out / name, *settings.split(), f"data.root={args.multi30k}")
    python("-m", "nmt.export", f"checkpoint={args.out / name}", f"output={args.out / f'{name}-exported'}")
    return record, args.out / f"{name}-exported"


def transformers_generate(folder, device):
    """A function that translates lines in batches of a size: in fp32 at beam 5, from text to text."""
    import torch
    import transformers

    tokenizer = transformers.MarianTokenizer.from_pretrained(folder)
    model = transformers.MarianMTModel.from_pretrained(folder).to(device).eval()

    @torch.inference_mode()
    def translate(lines, size):
        translations = []
        for start in range(0, len(lines), size):
            batch = tokenizer(lines[start : start + size], return_tensors="pt", padding=True).to(device)
            ids = model.generate(**batch, num_beams=5, max_length=2 * batch.input_ids.shape[1] + 10)
            translations += tokenizer.batch_decode(ids.cpu(), skip_special_tokens=True)
        return translations

    translate(["A dog runs."] * 8, 8)
    return translate


def ctranslate2_on_a_cpu(folder):
    """Likewise, with as many threads as torch has."""
    import ctranslate2
    import torch
    import transformers

    tokenizer = transformers.MarianTokenizer.from_pretrained(folder)
    converted = ctranslate2.converters.TransformersConverter(str(folder)).convert(f"{folder}-ct2", force=True)
    translator = ctranslate2.Translator(converted, intra_threads=torch.get_num_threads(), compute_type="float32")

    def translate(lines, size):
        pieces = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(lines).input_ids]
        results = translator.translate_batch(pieces, beam_size=5, max_batch_size=size)
        return [tokenizer.convert_tokens_to_string(result.hypotheses[0]) for result in results]

    translate(["A dog runs."] * 8, 8)
    return translate


def share_alike(ours, theirs):
    return sum(map(str.__eq__, ours, theirs)) / len(ours)


def generate(args):
    """The lines are sorted by length, for transformers' sake."""
    from nmt import Translator

    record, folder = exported("marian-like", MARIAN_LIKE, args)
    lines = sorted(training_text(args.multi30k, "en")[:GENERATE_LINES], key=len)
    theirs = transformers_generate(folder, "cuda")
    ours, seconds = timed(Translator.load(folder).translate, lines)
    rows = []
    for size in GENERATE_BATCHES:
        translations, their_seconds = timed(theirs, lines, size)
        row = {"lines": len(lines), "ours s": seconds, "generate's batch": size, "generate s": their_seconds}
        row |= {"ratio": their_seconds / seconds, "same": share_alike(ours, translations)}
        rows.append(row | {"transformers": version("transformers")})
    return record, rows


def on_a_cpu(args):
    from nmt import Translator

    record, folder = exported("small-marian", SMALL_MARIAN, args)
    lines = sorted(training_text(args.multi30k, "en")[:CPU_LINES], key=len)
    ours, seconds = timed(Translator.load(folder, "cpu").translate, lines)
    rows = [{"library": "Ours", "batch": None, "lines": len(lines), "seconds": seconds, "same": None}]
    others = {"transformers": transformers_generate(folder, "cpu"), "ctranslate2": ctranslate2_on_a_cpu(folder)}
    for (name, theirs), size in product(others.items(), CPU_BATCHES):
        translations, seconds = timed(theirs, lines, size)
        row = {"library": f"{name} {version(name)}", "batch": size, "lines": len(lines), "seconds": seconds}
        rows.append(row | {"same": share_alike(ours, translations)})
    return record, rows


def main():
    figures = {"multi30k": multi30k, "start-up": start_up, "generate": generate, "on-a-cpu": on_a_cpu}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", nargs="+", choices=figures)
    parser.add_argument("--multi30k", type=Path, required=True, help="a folder holding its .gz files")
    parser.add_argument("--out", type=Path, required=True, help="for the JSON files, and the runs' folders")
    args = parser.parse_args()
    for name in args.figures:
        record, rows = figures[name](args)
        save(args.out / f"waiting-{name}.json", record.machine, rows)
        print(*rows, sep="\n", flush=True)


if __name__ == "__main__":
    main()
