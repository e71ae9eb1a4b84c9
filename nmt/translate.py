"""Translate a file or stdin by beam search: one line out for each line in.

python -m nmt.translate checkpoint=RUN input=test.en reference=test.de
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

from nmt.cli import command
from nmt.data.text import OPENERS
from nmt.errors import UserError
from nmt.files import atomic_write
from nmt.inference.config import TranslateConfig

CHUNK_LINES = 5000  # enough for full batches of like lengths


def translate(config: TranslateConfig) -> None:
    if config.input is None and sys.stdin.isatty():
        print("Type one sentence a line, then Ctrl-D.", file=sys.stderr)
    sources = config.lines("input")
    references = config.lines_beside("reference", sources) if config.reference else None
    if references == []:
        raise UserError("The source text is empty, so there is nothing to compare with the reference.")

    from tqdm import tqdm

    from nmt.inference.metrics import bleu, chrf
    from nmt.inference.stored import model_files
    from nmt.inference.translator import Translator

    checkpoint = str(config.checkpoint)
    inputs = [
        config.path("input") or Path("/dev/stdin"),
        config.path("reference"),
        *model_files(Path(checkpoint).expanduser()),
    ]
    translations: list[str] = []
    with _writing(config.path("output"), inputs) as output:
        translator = Translator.load(checkpoint, config.device, config.precision)
        with tqdm(total=len(sources), unit="line", leave=False, disable=len(sources) <= CHUNK_LINES or None) as bar:
            started = time.perf_counter()
            for start in range(0, len(sources), CHUNK_LINES):
                chunk = translator.translate(sources[start : start + CHUNK_LINES], config.beam_size)
                output.write("".join(f"{line}\n" for line in chunk).encode())
                output.flush()
                translations += chunk
                bar.update(len(chunk))
            seconds = time.perf_counter() - started

    setting = f"beam {config.beam_size}, {config.precision}, {translator.model.device}"
    print(f"Translated {len(sources):,} line(s) in {seconds:.2f} s, loading aside ({setting}).", file=sys.stderr)
    if references:
        for name, metric in (("BLEU", bleu), ("chrF", chrf)):
            value, signature = metric(translations, references)
            print(f"{name} {value:.2f}  {signature}", file=sys.stderr)


@contextmanager
def _writing(path: Path | None, inputs: list[Path | None]) -> Iterator[BinaryIO]:
    if path and path.is_file() and _is_among(path, inputs):
        raise UserError(f"output={path} would overwrite a file that this command reads. Name another.")
    if path is None or _is_among(path, [Path("/dev/stdout")]):
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a pipe or /dev/null must be written to, not replaced
        with path.open("wb") as file:
            yield file
    else:
        compressing = OPENERS.get(path.suffix.lower(), lambda file, mode: nullcontext(file))
        with atomic_write(path.resolve()) as raw, compressing(raw, "wb") as file:
            yield file


def _is_among(path: Path, others: list[Path | None]) -> bool:
    return path.exists() and any(other and other.exists() and other.samefile(path) for other in others)


if __name__ == "__main__":
    command("translate", TranslateConfig, translate)
