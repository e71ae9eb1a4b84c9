"""Measure this CPU against the eager yardsticks, in turns, on the same synthetic sentences.

python scripts/cpu_ratios.py --precisions fp32,bf16

Leave out a half precision that the processor lacks: the yardstick would fall into torch's slow emulation.
`--emulation` sets ours beside fp32 instead. The runs' folders and the JSON file are kept under --out.

Our runs are the default short benchmark. `--updates` is quicker, but its shorter warm-up may leave oneDNN
compiling inside the clock, which understates half precision.
"""

import argparse
import sys
import time
from pathlib import Path
from statistics import mean

import torch
from measuring import data_settings, export_corpus, save, train, yardstick
from tabulate import tabulate

from nmt.data.batches import POOL_BATCHES
from nmt.data.config import DataConfig
from nmt.measure.watch import Watch

ON_A_CPU = "device=cpu", "checkpoint.save=false"
BASE = "256/512/40/30000"
WORKLOADS = "base,100/300/24/8000,200/400/32/12000,300/300/128/16000,384/640/56/20000,transformer-small"
# A yardstick's whole pool would take minutes. Every fourth of its batches is about 3% more work than the mean and
# every fifth about 3% less, so turns alternate. The Transformer's batches hold equal tokens, so two of them will do.
EVERY = {"nematus": (5, 4), "transformer": (10, 10)}
TRANSFORMER_PAIRS = 3200  # a pool of transformer-small
UPDATES_SHARE = {"nematus": 1, "transformer": 0.3}  # of --updates


class Comparison:
    """The Transformer is compared by tokens, since the sentences in its batches vary severalfold."""

    def __init__(self, workload, precision, args):
        self.workload, self.precision = workload, precision
        self.folder = args.out / f"{workload.replace('/', '-')}-{precision}"
        self.family = "transformer" if workload.startswith("transformer") else "nematus"
        if self.family == "transformer":
            self.unit, data, pairs = "target tokens/s", DataConfig(), TRANSFORMER_PAIRS
            self.settings, self.theirs, self.options = [f"workload={workload}"], workload, []
        else:
            dim_word, dim, batch, words = map(int, (BASE if workload == "base" else workload).split("/"))
            self.unit, data, pairs = "sentences/s", DataConfig(vocab_size=words), POOL_BATCHES * batch
            self.settings = [f"model.dim_word={dim_word}", f"model.dim={dim}", f"batch_size={batch}"]
            self.theirs, self.options = f"{dim_word}/{dim}/{batch}", ["--vocab-size", words]
        self.corpus = export_corpus(self.folder / "corpus", data, pairs)
        self.settings += [*data_settings(self.corpus), f"data.vocab_size={data.vocab_size}"]
        if args.updates:  # short and long batches go in couples
            self.settings.append(f"max_steps={2 * max(round(args.updates * UPDATES_SHARE[self.family] / 2), 1)}")
        self.records, self.baselines, self.disturbances = [], [], []

    def take_turn(self, turn):
        options = "--device", "cpu", "--every", EVERY[self.family][turn % 2], *self.options
        watch = Watch(torch.device("cpu"))  # our runs watch themselves, and a disturbed yardstick would flatter them
        self.baselines += yardstick(self.family, self.corpus, self.theirs, self.precision, *options)
        watch.stop()
        self.records.append(
            train(self.folder / f"turn-{turn}", f"precision={self.precision}", *ON_A_CPU, *self.settings)
        )
        self.disturbances += filter(None, [watch.verdict(watch.overall), self.records[-1].disturbed])

    def row(self):
        rate = self.unit.replace("/", "_per_").replace(" ", "_")
        ours, theirs = [getattr(each, rate) for each in self.records], [each[rate] for each in self.baselines]
        return {
            "workload": self.workload,
            "precision": self.precision,
            "unit": self.unit,
            "rate": mean(ours),
            "yardstick": mean(theirs),
            "ratio": round(mean(ours) / mean(theirs), 2),
            "in single turns": [round(one / other, 2) for one, other in zip(ours, theirs, strict=True)],
            "disturbed": next(iter(self.disturbances), None),
        }


def ratios(args):
    """The rows so far, after each turn of each comparison."""
    comparisons = [Comparison(name, precision, args) for name in args.workloads for precision in args.precisions]
    for turn in range(args.turns):
        for comparison in comparisons:
            comparison.take_turn(turn)
            print(comparison.row(), file=sys.stderr, flush=True)
            yield comparison.records[-1].machine, [each.row() for each in comparisons if each.records]


def emulation(args):
    """Base in each half precision, between two runs in fp32."""
    rows = []
    for turn, precision in enumerate(("fp32", "bf16", "fp16", "fp32")):
        record = train(args.out / f"emulation-{turn}", f"precision={precision}", *ON_A_CPU)
        row = {"precision": precision, "emulated": record.emulated, "sentences/s": record.sentences_per_s}
        rows.append(row | {"disturbed": record.disturbed})
        yield record.machine, rows


def main():
    def listed(text):
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = "base, a Transformer's workload, or DIM_WORD/DIM/BATCH_SIZE/VOCABULARY"
    parser.add_argument("--workloads", type=listed, default=WORKLOADS, help=names)
    parser.add_argument("--precisions", type=listed, default="fp32")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--updates", type=int, help="of each of our runs; the Transformer's take 30%% of these")
    parser.add_argument("--emulation", dest="figure", action="store_const", const=emulation, default=ratios)
    parser.add_argument("--out", type=Path, default=Path("runs") / time.strftime("cpu-%Y%m%d-%H%M%S"))
    args = parser.parse_args()
    args.out, rows = args.out.resolve(), []
    for machine, rows in args.figure(args):
        save(args.out / f"cpu-{args.figure.__name__}.json", machine, rows)
    print(tabulate(rows, "keys", "github", floatfmt=".5g"))


if __name__ == "__main__":
    main()
