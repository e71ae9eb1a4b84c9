"""The settings of `nmt.translate` and `nmt.score`, with their checks. Imports nothing slow."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import TypeVar

from nmt.checks import require_choice, require_device, require_range
from nmt.config import MAX_BEAM_SIZE
from nmt.data.formats import Reading
from nmt.data.languages import require_bleu_tokenizer, require_language
from nmt.data.paths import Files, expand, match_up
from nmt.data.sentences import References, read_references, read_sentences, require_aligned
from nmt.data.text import require_encoding
from nmt.errors import UserError

PRECISIONS = ("fp32", "fp64", "fp16", "bf16")

Line = TypeVar("Line", str, References)


@dataclass
class OwnModule:
    _target_: str | None = None  # its class, named again


@dataclass
class InferenceConfig:
    checkpoint: str | None = None  # a run's folder, a .pt file, a Marian folder or a Nematus .npz file
    device: str | None = None
    precision: str = "fp32"
    encoding: str = "utf-8"  # of the files read; output is always UTF-8
    model: OwnModule = field(default_factory=OwnModule)

    def validate(self) -> None:
        if empty := [key for key, value in vars(self).items() if value == ""]:
            raise UserError(f"{empty[0]} is empty. Give it a value, or leave it out.")
        if not self.checkpoint:
            raise UserError(
                "Name a model: checkpoint=RUN, checkpoint=FILE.pt, checkpoint=MARIAN_FOLDER or checkpoint=model.npz."
            )
        if not (path := Path(self.checkpoint).expanduser()).exists():
            raise UserError(f"The checkpoint {path} does not exist.")
        require_device(self.device)
        require_choice(self, "precision", PRECISIONS)
        require_encoding(self.encoding, "encoding")

    def paths(self, key: str) -> list[Path]:
        return expand(getattr(self, key), key)

    @property
    def reading(self) -> Reading:
        return Reading(self.encoding, "encoding")


@dataclass
class TranslateConfig(InferenceConfig):
    input: Files = None  # unset: stdin
    output: str | None = None  # unset: stdout
    reference: Files = None  # also report BLEU and chrF against these
    target_language: str | None = None
    bleu_tokenizer: str | None = None  # unset: by target_language, else as the run did, else by the references
    beam_size: int = 5

    def validate(self) -> None:
        super().validate()
        require_range(self, 1, MAX_BEAM_SIZE + 1, "beam_size")
        require_language(self, "target_language")
        require_bleu_tokenizer(self, "bleu_tokenizer")

    def read(self) -> tuple[list[str], list[References]]:
        """The sources, and the references of each if any are named."""
        inputs: list[Path | None] = [*self.paths("input")] or [None]
        if self.reference is None:
            return list(chain.from_iterable(read_sentences(path, "source", self.reading) for path in inputs)), []
        sources, references = [], []
        for path, targets in match_up(inputs, self.paths("reference"), "input and reference", references=True):
            lines = read_sentences(path, "source", self.reading)
            references += _beside(path, lines, targets[0], read_references(targets, self.reading), [""])
            sources += lines
        if not any(map(any, references)):
            raise UserError("The references are empty, so there is nothing to compare the translations with.")
        return sources, references


@dataclass
class ScoreConfig(InferenceConfig):
    source: Files = None
    target: Files = None

    def validate(self) -> None:
        super().validate()
        if not (self.source and self.target):
            raise UserError("Name the pairs to score: source=FILE target=FILE.")

    def read(self) -> tuple[list[str], list[str]]:
        sources, targets = [], []
        files = match_up(self.paths("source"), self.paths("target"), "source and target", references=False)
        for path, [target] in files:
            lines = read_sentences(path, "source", self.reading)
            targets += _beside(path, lines, target, read_sentences(target, "target", self.reading), "")
            sources += lines
        return sources, targets


def _beside(source: Path | None, lines: list[str], target: Path, others: list[Line], blank: Line) -> list[Line]:
    """One for each source line."""
    require_aligned(source or "Standard input", lines, target, list(map(any, others)))
    return others[: len(lines)] + [blank] * (len(lines) - len(others))
