"""Generate a large corpus, and measure the time and memory that its preparation takes.

The text is made-up words with Zipf frequencies, about 20 a sentence. Text files that are already there are reused,
and the other forms are deleted once measured.

Usage: python scripts/large_corpus.py FOLDER --pairs 500000 5000000 --forms text csv tmx
Prints one JSON line for each size and form. Train on the files with data.source=FOLDER/500000.src and so on.
"""

import argparse
import json
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil

from nmt.data.config import DataConfig
from nmt.data.formats import Reading
from nmt.data.pairs import ParallelText, TextFiles, one_file
from nmt.data.prepare import prepare
from nmt.data.text import read_lines
from nmt.files import atomic_write

WORDS, BATCH = 300_000, 10_000
TEMPLATES = {  # a file's opening, each pair, and its closing
    "tsv": ("", "{}\t{}\n", ""),
    "csv": ("en,de\n", '"{}","{}"\n', ""),
    "jsonl": ("", '{{"en": "{}", "de": "{}"}}\n', ""),
    "tmx": (
        '<tmx version="1.4"><header srclang="en"/><body>\n',
        '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n',
        "</body></tmx>\n",
    ),
    "xml": (
        "<dataset>\n",
        '<doc><src><seg id="1">{}</seg></src><ref><seg id="1">{}</seg></ref></doc>\n',
        "</dataset>\n",
    ),
}


def generate(path: Path, pairs: int, letters: str, seed: int) -> None:
    random, both_sides = np.random.default_rng(seed), np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in letters]
    sizes = 1 + np.log10(np.arange(1, WORDS + 1)).astype(int) * 3 // 4  # frequent words are short
    words = np.array(["".join(syllables[i] for i in random.integers(len(syllables), size=n)) for n in sizes], object)
    with atomic_write(path) as file:
        for start in range(0, pairs, BATCH):
            size = min(BATCH, pairs - start)
            lengths = (22 * both_sides.weibull(2, size) + random.uniform(1, 4, size)).astype(int)
            text = words[(WORDS ** random.random(lengths.sum())).astype(int) - 1].tolist()
            ends = lengths.cumsum()
            file.write("".join(f"{' '.join(text[a:b])}.\n" for a, b in zip(ends - lengths, ends, strict=True)).encode())


def write_table(path: Path, pairs: Iterator[tuple[str, str]]) -> None:
    """In the form that its name gives. The generated text has nothing that needs escaping."""
    if path.suffix == ".parquet":
        import pyarrow.parquet

        schema = pyarrow.schema({"en": pyarrow.string(), "de": pyarrow.string()})
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            while group := list(islice(pairs, 500_000)):
                writer.write_table(pyarrow.table(list(zip(*group, strict=True)), schema=schema))
        return
    opening, row, closing = TEMPLATES[path.suffix[1:]]
    with path.open("w", encoding="utf-8") as file:
        file.write(opening)
        file.writelines(row.format(*pair) for pair in pairs)
        file.write(closing)


def write_sgml(path: Path, text: Path) -> None:
    """One side, in documents of 20 sentences."""
    sentences, documents = read_lines(text), count()
    with path.open("w", encoding="utf-8") as file:
        file.write("<srcset>\n")
        while document := list(islice(sentences, 20)):
            segments = "".join(f'<seg id="{number}">{line}</seg>\n' for number, line in enumerate(document, 1))
            file.write(f'<doc docid="{next(documents)}">\n{segments}</doc>\n')
        file.write("</srcset>\n")


def write_form(form: str, source: Path, target: Path) -> dict[str, Path]:
    """The files by the names of their settings."""
    sides = {"source": source, "target": target}
    if form == "text":
        return sides
    if form == "sgm":
        files = {side: Path(f"{text}.sgm") for side, text in sides.items()}
        for side, path in files.items():
            write_sgml(path, sides[side])
        return files
    table = source.with_suffix(f".{form}")
    write_table(table, zip(read_lines(source), read_lines(target), strict=True))
    return {"file": table}


def read_once(config: DataConfig) -> None:
    """The first of preparation's three passes over the files, which is all that differs between the forms."""
    first, *others = config.files("train")
    ParallelText([TextFiles(first, others) if others else one_file(first, False, Reading())], Reading())


def measure(work: Callable[[DataConfig], object], config: DataConfig) -> dict[str, float]:
    """In a new process."""
    cpu_before, start, peak = cpu_seconds_of_children(), time.perf_counter(), 0
    child = get_context("spawn").Process(target=work, args=[config])
    child.start()
    while child.is_alive():
        with suppress(psutil.Error):
            peak = max(peak, sum(process.memory_info().rss for process in psutil.Process().children(recursive=True)))
        child.join(0.1)
    if child.exitcode:
        raise SystemExit("The preparation failed.")
    return {
        "wall_s": round(time.perf_counter() - start, 1),
        "cpu_s": round(cpu_seconds_of_children() - cpu_before, 1),
        "peak_mb_all_processes": round(peak / 1e6),
    }


def measure_preparation(config: DataConfig, folder: Path) -> dict[str, object]:
    """With an empty cache, then twice from that cache: the first time verifies it."""
    with tempfile.TemporaryDirectory(dir=folder) as cache:
        os.environ["NMT_CACHE"] = cache
        figures: dict[str, object] = {**measure(prepare, config)}
        time.sleep(3)  # until the files' times can be trusted
        for run in ("second", "third"):
            start = time.process_time()
            corpus = prepare(config)
            figures[f"{run}_run_cpu_s"] = round(time.process_time() - start, 3)
    return figures | {"pairs_kept": len(corpus), "fingerprint": corpus.fingerprint}


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pairs", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--tokenizer", default="sentencepiece")
    parser.add_argument("--forms", nargs="+", default=["text"], choices=["text", "sgm", "parquet", *TEMPLATES])
    parser.add_argument("--read-only", action="store_true", help="only check the files, without learning or encoding")
    args = parser.parse_args()
    for pairs in args.pairs:
        source, target = args.folder / f"{pairs}.src", args.folder / f"{pairs}.trg"
        for seed, (path, letters) in enumerate([(source, "aeiou"), (target, "aeiouäü")], 1):
            if not path.exists():
                generate(path, pairs, letters, seed)
        for form in args.forms:
            files = write_form(form, source, target)
            config = DataConfig(**{key: str(path) for key, path in files.items()}, tokenizer=args.tokenizer)
            megabytes = round(sum(path.stat().st_size for path in config.files("train")) / 1e6)
            figures = measure(read_once, config) if args.read_only else measure_preparation(config, args.folder)
            for path in set(files.values()) - {source, target}:
                path.unlink()
            print(json.dumps({"pairs": pairs, "form": form, "files_mb": megabytes, **figures}), flush=True)


if __name__ == "__main__":
    main()
