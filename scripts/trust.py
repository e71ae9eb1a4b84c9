"""Check how far a GPU's rate can be trusted. Each check is printed as a table, and saved as JSON for tables.py.

python scripts/trust.py --corpus DIR repeats outside    (DIR: as for yardstick.py)

Every run goes through the public commands. Their folders and the JSON files are kept under --out.
"""

import argparse
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from measuring import data_settings, python, save, train
from tabulate import tabulate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt.measure.record import FILE_NAME, GB, Record

OUTSIDE = {"nematus": ("base", 500, 8000), "transformer": ("transformer-base", 100, 1300)}  # two runs' updates


def seconds_from_training_to_exit(folder, settings):
    """By this process's clock. The record names a run's phase while it goes on."""
    command = [sys.executable, "-m", "nmt.train", *settings, f"hydra.run.dir={folder}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while not (folder / FILE_NAME).exists() or Record.load(folder).failure.phase != "training":
            if run.poll() is not None:
                sys.exit(f"{' '.join(command)} failed.")
            time.sleep(0.005)
        start = time.perf_counter()
    return time.perf_counter() - start


def scalars(folder, tag):
    return [event.value for event in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def bleu_row(record):
    row = {"precision": record.precision, "seed": record.config["seed"]}
    row |= {"validation BLEU": record.valid_bleu, "test BLEU": record.bleu}
    return row | {"training s": None if record.disturbed else record.training_s}


class Figures:
    """Each public method gives one table's rows."""

    def __init__(self, args):
        self.args, self.out = args, args.out
        self.europarl = [*data_settings(args.corpus), "checkpoint.save=false"]

    def _sweep(self, name, *settings):
        """The cells' folders, in the order in which they ran."""
        python("-m", "nmt.train", "-m", *settings, f"hydra.sweep.dir={self.out / name}")
        return [path.parent for path in sorted((self.out / name).glob(f"*/{FILE_NAME}"), key=os.path.getmtime)]

    def repeats(self):
        """The default run five times, each compared with the one before."""
        folders = self._sweep("repeats", "precision=fp16", "seed=range(1,6)")
        verdicts = [
            python("-m", "nmt.compare", f"old={old}", f"new={new}", check=False) for old, new in pairwise(folders)
        ]
        for folder, verdict in zip(folders, [None, *verdicts], strict=True):
            record = Record.load(folder)
            low, high = record.sentences_per_s_ci95
            row = {"sentences/s": record.sentences_per_s, "±": (high - low) / 2}
            yield row | {"compare's exit code": verdict and verdict.returncode}

    def bleu(self):
        """The Transformer on Multi30k, with three seeds of each precision."""
        root = [f"data.root={self.args.multi30k}"] if self.args.multi30k else []
        settings = "+experiment=multi30k-transformer", "precision=fp16,bf16,fp32", "seed=1,2,3"
        for folder in self._sweep("bleu", *settings, *root):
            yield bleu_row(Record.load(folder))

    def outside(self):
        """The reported rate against a clock outside the program, and its drift over the longer run."""
        workload, *steps = OUTSIDE[self.args.family]
        seconds, sentences = [], []
        for count in steps:
            folder = self.out / f"outside-{count}"
            settings = *self.europarl, f"workload={workload}", "precision=fp16", f"max_steps={count}"
            seconds.append(seconds_from_training_to_exit(folder, settings))
            record = Record.load(folder)
            sentences.append(sum(window["sentences"] for window in record.windows))
        rates, memory = scalars(folder, "speed/sentences_per_s"), scalars(folder, "memory/peak_gb")
        tenth = len(rates) // 10
        yield {
            "reported": record.sentences_per_s,
            "outside": (sentences[1] - sentences[0]) / (seconds[1] - seconds[0]),
            "first tenth": sum(rates[:tenth]) / tenth,
            "last tenth": sum(rates[-tenth:]) / tenth,
            "first GB": memory[0],
            "last GB": memory[-1],
            "skipped": record.skipped_steps,
        }

    def graphed(self):
        """The rate without Triton."""
        workload, precision = OUTSIDE[self.args.family][0], "fp16"
        settings = f"workload={workload}", f"precision={precision}", "backend=graphed", "max_steps=200"
        record = train(self.out / f"graphed-{workload}", *self.europarl, *settings)
        row = {"precision": precision, "workload": workload}
        yield row | {"sentences/s": record.sentences_per_s, "GB": record.peak_memory_bytes / GB}

    def curve(self):
        """The loss over 500 updates, a point a pool: fused fp16 against the plain model in fp32."""
        curves = []
        for name, settings in {"fused": ["precision=fp16"], "plain": ["backend=reference"]}.items():
            train(self.out / f"curve-{name}", *self.europarl, "max_steps=500", *settings)
            events = EventAccumulator(str(self.out / f"curve-{name}")).Reload().Scalars("train/loss")
            curves.append({event.step: event.value for event in events})
        fused, plain = curves
        gap = max(abs(loss / plain[step] - 1) for step, loss in fused.items())
        yield {
            "first loss": fused[1],
            "last loss": fused[500],
            "plain last loss": plain[500],
            "largest gap %": 100 * gap,
        }


def main():
    figures = [name for name in vars(Figures) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", nargs="+", choices=figures)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument(
        "--family", choices=OUTSIDE, default="nematus", help="for outside, graphed and the files' names"
    )
    parser.add_argument("--multi30k", help="for bleu: a folder holding it, instead of the download")
    parser.add_argument("--out", type=Path, default=Path("runs") / time.strftime("trust-%Y%m%d-%H%M%S"))
    args = parser.parse_args()
    for name in args.figures:
        figure, rows = getattr(Figures(args), name), []
        for row in figure():
            print(row, file=sys.stderr)
            rows.append(row)
        machine = Record.load(max(args.out.rglob(FILE_NAME), key=os.path.getmtime).parent).machine
        save(args.out / f"{args.family}-{name}.json", machine, rows)
        print(f"\n{figure.__doc__}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.5g')}", flush=True)


if __name__ == "__main__":
    main()
