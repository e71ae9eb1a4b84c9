"""Translate a file or stdin by beam search: one line out for each line in.

python -m nmt.translate checkpoint=RUN input=test.en reference=test.de
"""

import sys
import time
from dataclasses import replace
from itertools import compress, zip_longest
from pathlib import Path

from nmt.cli import command
from nmt.data.sentences import References
from nmt.inference.config import TranslateConfig
from nmt.inference.output import writing

CHUNK_LINES = {"cpu": 5000, "cuda": 50_000}  # enough for full batches of like lengths


def translate(config: TranslateConfig) -> None:
    if config.input is None and sys.stdin.isatty():
        print("Type one sentence a line, then Ctrl-D.", file=sys.stderr)
    sources, references = config.read()

    from tqdm import tqdm

    from nmt.inference.stored import model_files
    from nmt.inference.translator import Translator

    checkpoint = str(config.checkpoint)
    inputs = [
        *(config.paths("input") or [Path("/dev/stdin")]),
        *config.paths("reference"),
        *model_files(Path(checkpoint).expanduser()),
    ]
    translations: list[str] = []
    with writing(Path(config.output).expanduser() if config.output else None, inputs) as output:
        translator = Translator.load(checkpoint, config.device, config.precision, config.model._target_)
        if references and not (config.target_language or config.bleu_tokenizer):  # score as the run did
            config = replace(
                config, target_language=translator.target_language, bleu_tokenizer=translator.bleu_tokenizer
            )
            config.validate()
        lines = CHUNK_LINES[translator.model.device.type]
        with tqdm(total=len(sources), unit="line", leave=False, disable=len(sources) <= lines or None) as bar:
            started = time.perf_counter()
            for start in range(0, len(sources), lines):
                chunk = translator.translate(sources[start : start + lines], config.beam_size)
                output.write("".join(f"{line}\n" for line in chunk).encode())
                output.flush()
                translations += chunk
                bar.update(len(chunk))
            seconds = time.perf_counter() - started

    kernels = "fused" if translator.model.fused_search else "plain"
    setting = f"beam {config.beam_size}, {config.precision}, {translator.model.device}, {kernels} kernels"
    print(f"Translated {len(sources):,} line(s) in {seconds:.2f} s, loading aside ({setting}).", file=sys.stderr)
    if references:
        _print_scores(config, translations, references)


def _print_scores(config: TranslateConfig, translations: list[str], references: list[References]) -> None:
    from nmt.inference.metrics import bleu, chrf

    if unscored := references.count([]):
        print(f"Note: {unscored:,} sentence(s) have no reference, and are left out of the scores.", file=sys.stderr)
    scored, sets = list(compress(translations, references)), list(zip_longest(*filter(None, references)))
    scores = {"BLEU": bleu(scored, sets, config.target_language, config.bleu_tokenizer), "chrF": chrf(scored, sets)}
    for name, (value, signature) in scores.items():
        print(f"{name} {value:.2f}  {signature}", file=sys.stderr)


if __name__ == "__main__":
    command("translate", TranslateConfig, translate)
