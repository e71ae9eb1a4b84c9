"""Generate a large corpus, and measure the time and memory that its preparation takes.

The text is made-up words with Zipf frequencies, about 20 a sentence. Files that are already there are reused.

Usage: python scripts/large_corpus.py FOLDER --pairs 500000 5000000
Prints one JSON line for each size. Train on the files with data.source=FOLDER/500000.src and so on.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from nmt.data.config import DataConfig
from nmt.data.prepare import prepare
from nmt.files import atomic_write

WORDS, BATCH = 300_000, 10_000


def generate(path: Path, pairs: int, letters: str, seed: int) -> None:
    random, both_sides = np.random.default_rng(seed), np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in letters]
    sizes = 1 + np.log10(np.arange(1, WORDS + 1)).astype(int) * 3 // 4  # frequent words are short
    words = np.array(["".join(syllables[i] for i in random.integers(len(syllables), size=n)) for n in sizes], object)
    with atomic_write(path) as file:
        for start in range(0, pairs, BATCH):
            count = min(BATCH, pairs - start)
            lengths = (22 * both_sides.weibull(2, count) + random.uniform(1, 4, count)).astype(int)
            text = words[(WORDS ** random.random(lengths.sum())).astype(int) - 1].tolist()
            ends = lengths.cumsum()
            file.write("".join(f"{' '.join(text[a:b])}.\n" for a, b in zip(ends - lengths, ends, strict=True)).encode())


def measure(config: DataConfig) -> dict[str, float]:
    """A first preparation in a new process with an empty cache, then a second from that cache."""
    cpu_before, start, peak = cpu_seconds_of_children(), time.perf_counter(), 0
    child = get_context("spawn").Process(target=prepare, args=[config])
    child.start()
    while child.is_alive():
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_info().rss for process in psutil.Process().children(recursive=True)))
        child.join(0.1)
    if child.exitcode:
        raise SystemExit("The preparation failed.")
    prepared = time.perf_counter()
    corpus = prepare(config)
    return {
        "pairs_kept": len(corpus),
        "wall_s": round(prepared - start, 1),
        "cpu_s": round(cpu_seconds_of_children() - cpu_before, 1),
        "peak_mb_all_processes": round(peak / 1e6),
        "second_run_s": round(time.perf_counter() - prepared, 3),
    }


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--tokenizer", default="sentencepiece")
    args = parser.parse_args()
    for pairs in args.pairs:
        source, target = args.folder / f"{pairs}.src", args.folder / f"{pairs}.trg"
        for seed, (path, letters) in enumerate([(source, "aeiou"), (target, "aeiouäü")], 1):
            if not path.exists():
                generate(path, pairs, letters, seed)
        with tempfile.TemporaryDirectory(dir=args.folder) as cache:
            os.environ["NMT_CACHE"] = cache
            figures = measure(DataConfig(source=str(source), target=str(target), tokenizer=args.tokenizer))
        megabytes = round((source.stat().st_size + target.stat().st_size) / 1e6)
        print(json.dumps({"pairs": pairs, "text_mb": megabytes, "tokenizer": args.tokenizer, **figures}), flush=True)


if __name__ == "__main__":
    main()
