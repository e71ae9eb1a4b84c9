"""Measure how long whole commands take on a GPU, and save it as the JSON files that tables.py reads.

python scripts/waiting.py --multi30k DIR --out DIR multi30k start-up generate

`multi30k` is timed as it is, so run the experiment once before: its kernels and its corpus are then cached.
"""

import argparse
import gzip
import tempfile
import time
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


def generate(args):
    """Both in fp32 at beam 5, from text to text. transformers gets its lines sorted by length."""
    import torch
    import transformers

    from nmt import Translator

    record = train(args.out / "marian-like", *MARIAN_LIKE.split(), f"data.root={args.multi30k}")
    folder, lines = args.out / "exported", training_text(args.multi30k, "en")[:GENERATE_LINES]
    python("-m", "nmt.export", f"checkpoint={args.out / 'marian-like'}", f"output={folder}")
    tokenizer = transformers.MarianTokenizer.from_pretrained(folder)
    model, lines = transformers.MarianMTModel.from_pretrained(folder).cuda().eval(), sorted(lines, key=len)

    @torch.inference_mode()
    def theirs(lines, size):
        translations = []
        for start in range(0, len(lines), size):
            batch = tokenizer(lines[start : start + size], return_tensors="pt", padding=True).to("cuda")
            ids = model.generate(**batch, num_beams=5, max_length=2 * batch.input_ids.shape[1] + 10)
            translations += tokenizer.batch_decode(ids.cpu(), skip_special_tokens=True)
        return translations

    theirs(lines[:8], 8)
    ours, seconds = timed(Translator.load(folder).translate, lines)
    rows = []
    for size in GENERATE_BATCHES:
        translations, their_seconds = timed(theirs, lines, size)
        same = sum(map(str.__eq__, ours, translations)) / len(lines)
        row = {"lines": len(lines), "ours s": seconds, "generate's batch": size, "generate s": their_seconds}
        rows.append(row | {"ratio": their_seconds / seconds, "same": same, "transformers": transformers.__version__})
    return record, rows


def main():
    figures = {"multi30k": multi30k, "start-up": start_up, "generate": generate}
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
