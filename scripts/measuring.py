"""What the scripts that measure against the yardsticks have in common."""

import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from nmt.data.prepare import prepare
from nmt.measure.record import Record

YARDSTICKS = {"nematus": "yardstick.py", "transformer": "transformer_yardstick.py"}


def python(*arguments, check=True, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if check and done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done


def train(folder, *settings, check=True, **environment):
    python("-m", "nmt.train", *settings, f"hydra.run.dir={folder}", check=check, **environment)
    return Record.load(folder)


def yardstick(family, corpus, workloads, precision, *options):
    """A result for each workload."""
    script = Path(__file__).with_name(YARDSTICKS[family])
    done = python(script, "--corpus", corpus, "--workloads", workloads, "--precisions", precision, *options)
    return [json.loads(line) for line in done.stdout.splitlines()]


def data_settings(folder):
    files = {
        "source": "corpus.en",
        "target": "corpus.de",
        "source_vocab": "vocab.en.json",
        "target_vocab": "vocab.de.json",
    }
    return [f"data.{key}={folder / name}" for key, name in files.items()]


def export_corpus(folder, config, pairs):
    """So many pairs of one of our corpora, in the yardstick's layout, so that both train on the same ones."""
    corpus = prepare(config)
    folder.mkdir(parents=True, exist_ok=True)
    for language, side in (("en", corpus.source), ("de", corpus.target)):
        lines = (" ".join(map(str, side.ids[start : end - 1])) for start, end in pairwise(side.offsets[: pairs + 1]))
        (folder / f"corpus.{language}").write_text("\n".join(lines) + "\n")
        vocabulary = {"eos": 0, "UNK": 1} | {str(word): word for word in range(2, config.vocab_size)}
        (folder / f"vocab.{language}.json").write_text(json.dumps(vocabulary))
    return folder


def save(path, machine, rows):
    """In the form that tables.py reads."""
    content = {"date": time.strftime("%Y-%m-%d"), "machine": machine, "rows": rows}
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n", "utf-8")
