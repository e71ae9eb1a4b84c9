"""Measure a GPU's rate beside the compiled yardstick's, and add it to the JSON files that tables.py reads.

python scripts/ratios.py --corpus EUROPARL --out DIR base,large-80:fp16 transformer-base:bf16,tf32

Each argument is WORKLOADS:PRECISIONS. `nematus-untuned` and `transformer-untuned` stand for the settings below. All the
yardsticks are compiled side by side, so name no more than fit on the card together. Each is then timed alone, as is
each run of ours, which goes through the public command.
"""

import argparse
import json
import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import NamedTuple

from measuring import YARDSTICKS, data_settings, export_corpus, save, train

from nmt.data.batches import POOL_BATCHES
from nmt.data.config import DataConfig
from nmt.measure.record import GB

# Tile sizes were searched for on none of these. dim_word, dim, batch, vocabulary and longest sentence:
NEMATUS_UNTUNED = (
    (256, 512, 1, 30_000, 50),
    (500, 1000, 64, 100_003, 50),
    (64, 64, 32, 1_000, 50),
    (512, 2048, 48, 30_000, 50),
    (300, 300, 128, 16_000, 50),
    (256, 512, 64, 30_000, 200),
    (128, 256, 512, 8_000, 30),
    (384, 768, 160, 32_000, 80),
)


class Layout(NamedTuple):
    dim: int
    heads: int
    layers: tuple[int, int]
    batch: int
    batch_of: str = "tokens"
    vocabulary: int = 30_000
    longest: int = 50
    norm: str = "pre"
    activation: str = "relu"


TRANSFORMER_UNTUNED = (
    Layout(96, 3, (6, 6), 3000, vocabulary=8000),
    Layout(2048, 16, (2, 2), 5000),
    Layout(768, 8, (12, 1), 6000),
    Layout(512, 8, (6, 6), 7000, vocabulary=65_000, norm="post", activation="swish"),
    Layout(384, 6, (6, 6), 500, vocabulary=16_000),
    Layout(320, 10, (3, 3), 60_000, vocabulary=12_000),
    Layout(640, 10, (4, 4), 128, "sentences", activation="gelu"),
    Layout(512, 4, (6, 6), 9000, longest=250),
)


class Cell(NamedTuple):
    family: str
    table: str
    row: dict  # what tells it from the others in its table
    corpus: Path
    ours: list
    theirs: list


def synthetic(out, words, longest, pairs):
    corpus = export_corpus(
        out / f"corpus-{words}-{longest}-{pairs}", DataConfig(vocab_size=words, max_length=longest), pairs
    )
    ours = [f"data.vocab_size={words}", f"data.max_length={longest}", "max_seconds=1.5"]
    return corpus, ours, ["--vocab-size", words, "--max-length", longest]


def untuned_nematus(out):
    for dim_word, dim, batch, words, longest in NEMATUS_UNTUNED:
        corpus, ours, theirs = synthetic(out, words, longest, POOL_BATCHES * batch)
        ours += [f"model.dim_word={dim_word}", f"model.dim={dim}", f"batch_size={batch}"]
        theirs += ["--workloads", f"{dim_word}/{dim}/{batch}"]
        row = {"sizes": f"{dim_word} / {dim}", "batch": batch, "vocabulary": words, "longest": longest}
        yield Cell("nematus", "untuned", row, corpus, ours, theirs)


def untuned_transformer(out):
    for layout in TRANSFORMER_UNTUNED:
        dim, heads, (encoder, decoder), batch, batch_of, words, longest, norm, activation = layout
        corpus, ours, theirs = synthetic(out, words, longest, 2000)
        model = {"dim": dim, "heads": heads, "encoder_layers": encoder, "decoder_layers": decoder}
        ours += [f"model.{key}={value}" for key, value in (model | {"norm": norm, "activation": activation}).items()]
        ours += ["model=transformer-base", "optim.label_smoothing=0.1"]
        ours += [f"batch_tokens={batch}" if batch_of == "tokens" else f"batch_size={batch}"]
        theirs += ["--workloads", f"{dim}/{4 * dim}/{heads}/{encoder}+{decoder}/{batch}", "--batch-of", batch_of]
        theirs += ["--norm", norm, "--activation", activation]
        yield Cell(
            "transformer", "untuned", layout._asdict() | {"layers": f"{encoder} + {decoder}"}, corpus, ours, theirs
        )


def cells_of(argument, europarl, out):
    untuned = {"nematus-untuned": untuned_nematus, "transformer-untuned": untuned_transformer}
    for name, precision in product(*(part.split(",") for part in argument.split(":"))):
        family = "transformer" if name.startswith("transformer") else "nematus"
        workload = Cell(family, "ratios", {"workload": name}, europarl, [f"workload={name}"], ["--workloads", name])
        for cell in untuned[name](out) if name in untuned else [workload]:
            yield cell._replace(
                row={"precision": precision} | cell.row,
                ours=[*data_settings(cell.corpus), *cell.ours, f"precision={precision}", "checkpoint.save=false"],
                theirs=["--corpus", cell.corpus, *cell.theirs, "--precisions", precision, "--levels", "compiled"],
            )


def compiled_yardsticks(cells):
    """Processes that wait to be told to start their clock."""
    script, pipes = Path(__file__).with_name("when_told.py"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    commands = ([sys.executable, script, Path(YARDSTICKS[cell.family]).stem, *cell.theirs] for cell in cells)
    processes = [subprocess.Popen(list(map(str, command)), text=True, **pipes) for command in commands]
    for process in processes:
        process.stdout.readline()
    return processes


def figures(record, baseline):
    return {
        "sentences/s": record.sentences_per_s,
        "±": record.sentences_per_s_ci95 and record.sentences_per_s_ci95[1] - record.sentences_per_s,
        "yardstick": baseline["sentences_per_s"],
        "ratio": record.sentences_per_s / baseline["sentences_per_s"],
        "GB": record.peak_memory_bytes / GB,
        "yardstick GB": baseline["reserved_gib"],
        "target tokens/s": record.target_tokens_per_s,
        "mJ a sentence": record.joules_per_sentence and 1000 * record.joules_per_sentence,
        "start-up s": record.startup_s,
    }


def add_row(path, record, cell, baseline):
    earlier = json.loads(path.read_text("utf-8"))["rows"] if path.exists() else []
    others = [row for row in earlier if row | cell.row != row]
    save(path, record.machine, [*others, cell.row | figures(record, baseline)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cells", nargs="+", metavar="WORKLOADS:PRECISIONS")
    parser.add_argument("--corpus", type=Path, required=True, help="as for yardstick.py")
    parser.add_argument("--out", type=Path, required=True, help="for the JSON files, and the runs' folders")
    args = parser.parse_args()
    cells = [cell for argument in args.cells for cell in cells_of(argument, args.corpus, args.out)]
    outputs = [process.communicate("\n")[0] for process in compiled_yardsticks(cells)]
    for cell, output in zip(cells, outputs, strict=True):
        name = "-".join(map(str, cell.row.values())).replace(" ", "").replace("/", "-").replace("+", "-")
        record = train(args.out / name, *cell.ours, check=False) if output else None
        if not record or record.status != "ok" or record.disturbed:
            print(name, "has no ratio:", record.disturbed or record.failure if record else "its yardstick failed")
            continue
        baseline = json.loads(output)
        add_row(args.out / f"{cell.family}-{cell.table}.json", record, cell, baseline)
        print(name, f"{record.sentences_per_s:,.0f} against {baseline['sentences_per_s']:,.0f}", flush=True)


if __name__ == "__main__":
    main()
