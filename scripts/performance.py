"""Measure the figures of docs/performance.md. Each is printed as a table, and saved as JSON for tables.py.

python scripts/performance.py --corpus DIR ratios repeats    (DIR: as for yardstick.py)

Every run goes through the public commands. Their folders and the JSON files are kept under --out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice, pairwise
from pathlib import Path

from tabulate import tabulate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt.data.batches import POOL_BATCHES
from nmt.data.config import DataConfig
from nmt.data.prepare import prepare
from nmt.measure.record import FILE_NAME, GB, Record

WORKLOADS = {
    "nematus": ("base", "base-256", "large-80", "large-256"),
    "transformer": ("transformer-small", "transformer-base", "transformer-base-25k", "transformer-big"),
}
YARDSTICKS = {"nematus": "yardstick.py", "transformer": "transformer_yardstick.py"}
OUTSIDE = {"nematus": ("base", 500, 12_500), "transformer": ("transformer-base", 100, 1300)}  # two runs' updates
# dim_word, dim, batch, vocabulary, longest sentence, dropout. Tile sizes were searched for on none of these.
UNTUNED = (
    (256, 512, 1, 30_000, 50, 0),
    (500, 1000, 64, 100_003, 50, 0),
    (64, 64, 32, 1_000, 50, 0),
    (256, 512, 2048, 30_000, 50, 0),
    (512, 2048, 48, 30_000, 50, 0),
    (300, 300, 128, 16_000, 50, 0),
    (256, 512, 64, 30_000, 200, 0),
    (500, 1024, 8, 50_000, 100, 0),
    (128, 256, 512, 8_000, 30, 0),
    (384, 768, 160, 32_000, 80, 0),
    (1024, 2048, 384, 30_000, 50, 0),
    (256, 512, 256, 6_000, 100, 0.3),  # on Multi30k
)
ON_A_CPU = (
    (256, 512, 40, 30_000, 50, 0),  # base
    (100, 300, 24, 8_000, 50, 0),  # the plain operations were tuned on these two alone
    (200, 400, 32, 12_000, 50, 0),
    (300, 300, 128, 16_000, 50, 0),
    (384, 640, 56, 20_000, 50, 0),
)


def python(*arguments, check=True, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if check and done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done


def data_settings(folder):
    files = {
        "source": "corpus.en",
        "target": "corpus.de",
        "source_vocab": "vocab.en.json",
        "target_vocab": "vocab.de.json",
    }
    return [f"data.{key}={folder / name}" for key, name in files.items()]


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


class Figures:
    """Each public method gives one table's rows."""

    def __init__(self, args):
        self.args, self.out = args, args.out
        self.europarl = [*data_settings(args.corpus), "checkpoint.save=false"]

    def _train(self, name, *settings, **environment):
        python("-m", "nmt.train", *settings, f"hydra.run.dir={self.out / name}", **environment)
        return Record.load(self.out / name)

    def _sweep(self, name, *settings):
        """The cells' folders, in the order in which they ran."""
        python("-m", "nmt.train", "-m", *settings, f"hydra.sweep.dir={self.out / name}")
        return [path.parent for path in sorted((self.out / name).glob(f"*/{FILE_NAME}"), key=os.path.getmtime)]

    def _yardstick(self, corpus, workloads, precision, *options):
        script = Path(__file__).with_name(YARDSTICKS[self.args.family])
        done = python(script, "--corpus", corpus, "--workloads", workloads, "--precisions", precision, *options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def _beside(self, record, baseline):
        row = {"sentences/s": record.sentences_per_s, "yardstick": baseline["sentences_per_s"]}
        if record.disturbed:
            sys.exit(f"A run was disturbed. {record.disturbed}")
        row["ratio"] = round(row["sentences/s"] / row["yardstick"], 2)
        if "reserved_gib" in baseline:
            row |= {"GB": round(record.peak_memory_bytes / GB, 2), "yardstick GB": baseline["reserved_gib"]}
        return row

    def ratios(self):
        """The four workloads against the compiled yardstick."""
        names = WORKLOADS[self.args.family]
        workloads = ",".join(names)
        for precision in (self.args.precisions or "fp16").split(","):
            theirs = self._yardstick(self.args.corpus, workloads, precision, "--levels", "compiled")
            ours = self._sweep(f"ratios-{precision}", *self.europarl, f"precision={precision}", f"workload={workloads}")
            for name, folder, baseline in zip(names, ours, theirs, strict=True):
                record = Record.load(folder)
                row = {"precision": precision, "workload": name} | self._beside(record, baseline)
                yield row | {
                    "±": record.sentences_per_s_ci95[1] - record.sentences_per_s,
                    "target tokens/s": record.target_tokens_per_s,
                    "mJ a sentence": record.joules_per_sentence and 1000 * record.joules_per_sentence,
                    "start-up s": record.startup_s,
                }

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

    def curve(self):
        """The loss over 500 updates, a point a pool: fused fp16 against the plain model in fp32."""
        curves = []
        for name, settings in {"fused": ["precision=fp16"], "plain": ["backend=reference"]}.items():
            self._train(f"curve-{name}", *self.europarl, "max_steps=500", *settings)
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

    def overhead(self):
        """The same updates with no timing, health checks or logging on the host."""
        import torch

        from nmt.data.batches import Batches, BySentences, Place
        from nmt.engine.backends import FUSED
        from nmt.engine.config import OptimConfig
        from nmt.measure.device import select_device, select_precision
        from nmt.model.nematus.config import NematusConfig
        from nmt.model.nematus.model import Nematus
        from nmt.training.update import Updater

        record = self._train("overhead", "precision=fp16", "max_steps=2000")
        corpus, device = prepare(DataConfig()), select_device("cuda")
        sizing, model = BySentences(corpus, 40, 1), Nematus(NematusConfig(), 30_000, 30_000).initialize(1)
        updater = Updater(model, OptimConfig(), FUSED, device, select_precision("fp16", device), sizing.shapes())
        updater.warm_up()
        batches, start = Batches(corpus, sizing, 1), time.perf_counter()
        for selection in islice(batches.selections(Place()), 2000):
            updater.update([updater.passes.pack(batches.share(selection, 0, 1, 0))], 1e-4)
        torch.cuda.synchronize()
        yield {"sentences/s": record.sentences_per_s, "bare loop": 2000 * 40 / (time.perf_counter() - start)}

    def startup(self):
        """The default run, with no kernel compiled and then with all of them cached."""
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "cached"):
                start = time.perf_counter()
                record = self._train(f"startup-{state}", "precision=fp16", TRITON_CACHE_DIR=cache)
                yield {"kernels": state, "start-up s": record.startup_s, "command s": time.perf_counter() - start}

    def _export(self, name, config, pairs):
        """So many pairs of one of our corpora, in the yardstick's layout, so that both train on the same ones."""
        corpus, folder = prepare(config), self.out / name
        folder.mkdir(parents=True, exist_ok=True)
        for language, side in (("en", corpus.source), ("de", corpus.target)):
            lines = (
                " ".join(map(str, side.ids[start : end - 1])) for start, end in pairwise(side.offsets[: pairs + 1])
            )
            (folder / f"corpus.{language}").write_text("\n".join(lines) + "\n")
            vocabulary = {"eos": 0, "UNK": 1} | {str(word): word for word in range(2, config.vocab_size)}
            (folder / f"vocab.{language}.json").write_text(json.dumps(vocabulary))
        return folder

    def _untuned(self, setting, precision, our_options, yardstick_options, turn=0):
        dim_word, dim, batch, words, length, dropout = setting
        name = "-".join(map(str, (*setting, precision, turn)))
        source = {"name": "multi30k", "root": self.args.multi30k} if dropout else {}
        corpus = self._export(
            f"corpus-{name}", DataConfig(vocab_size=words, max_length=length, **source), POOL_BATCHES * batch
        )
        sizes = "--vocab-size", words, "--max-length", length, "--dropout", dropout
        (baseline,) = self._yardstick(corpus, f"{dim_word}/{dim}/{batch}", precision, *sizes, *yardstick_options)
        row = {"model.dim_word": dim_word, "model.dim": dim, "batch_size": batch}
        row |= {"data.vocab_size": words, "data.max_length": length, "model.dropout": dropout, "precision": precision}
        settings = (f"{key}={value}" for key, value in row.items())
        return row | self._beside(self._train(f"run-{name}", *data_settings(corpus), *settings, *our_options), baseline)

    def cliffs(self):
        """Settings far from the four workloads, in fp16 against the compiled yardstick."""
        for setting in UNTUNED:
            yield self._untuned(setting, "fp16", ["max_seconds=1"], ["--levels", "compiled"])

    def cpu(self):
        """On the CPU against the eager yardstick, in turns."""
        for turn in range(2):
            for setting in ON_A_CPU:
                for precision in (self.args.precisions or "fp32,bf16").split(","):
                    ours, theirs = ["device=cpu", "max_steps=60"], ["--device", "cpu", "--every", 4]
                    yield self._untuned(setting, precision, ours, theirs, turn)

    def emulation(self):
        """Base on the CPU in each half precision, between two runs in fp32."""
        for turn, precision in enumerate(("fp32", "bf16", "fp16", "fp32")):
            record = self._train(f"emulation-{turn}", "device=cpu", f"precision={precision}")
            yield {"precision": precision, "emulated": record.emulated, "sentences/s": record.sentences_per_s}


def main():
    figures = [name for name in vars(Figures) if not name.startswith("_")]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", nargs="+", choices=figures)
    parser.add_argument("--corpus", type=Path, required=True)
    parser.add_argument("--family", choices=WORKLOADS, default="nematus", help="for ratios and outside")
    parser.add_argument("--multi30k", help="a folder holding it, instead of the download")
    parser.add_argument("--precisions", help="for ratios (default: fp16) and cpu (default: fp32,bf16)")
    parser.add_argument("--out", type=Path, default=Path("runs") / time.strftime("performance-%Y%m%d-%H%M%S"))
    args = parser.parse_args()
    for name in args.figures:
        figure, rows = getattr(Figures(args), name), []
        for row in figure():
            print(row, file=sys.stderr)
            rows.append(row)
        machine = Record.load(max(args.out.rglob(FILE_NAME), key=os.path.getmtime).parent).machine
        content = {"date": time.strftime("%Y-%m-%d"), "machine": machine, "rows": rows}
        (args.out / f"{args.family}-{name}.json").write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")
        print(f"\n{figure.__doc__}\n\n{tabulate(rows, 'keys', 'github', floatfmt='.5g')}", flush=True)


if __name__ == "__main__":
    main()
