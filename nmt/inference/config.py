"""The settings of `nmt.translate` and `nmt.score`, with their checks. Imports nothing slow."""

from dataclasses import dataclass
from pathlib import Path

from nmt.checks import require_choice, require_device, require_range
from nmt.data.text import read_lines, require_encoding
from nmt.errors import UserError

PRECISIONS = ("fp32", "fp64", "fp16", "bf16")
MAX_BEAM_SIZE = 1000


@dataclass
class InferenceConfig:
    checkpoint: str | None = None  # a run's folder, a .pt file, or an original Nematus .npz file
    device: str | None = None
    precision: str = "fp32"
    encoding: str = "utf-8"  # of the files read; output is always UTF-8

    def validate(self) -> None:
        if empty := [key for key, value in vars(self).items() if value == ""]:
            raise UserError(f"{empty[0]} is empty. Give it a value, or leave it out.")
        if not self.checkpoint:
            raise UserError("Name a model: checkpoint=RUN, checkpoint=FILE.pt or checkpoint=model.npz.")
        if not (path := Path(self.checkpoint).expanduser()).exists():
            raise UserError(f"The checkpoint {path} does not exist.")
        require_device(self.device)
        require_choice(self, "precision", PRECISIONS)
        require_encoding(self.encoding, "encoding")

    def path(self, key: str) -> Path | None:
        value = getattr(self, key)
        return None if value is None else Path(value).expanduser()

    def lines(self, key: str) -> list[str]:
        """The lines of the file that a setting names, or of stdin where it is unset."""
        return list(read_lines(self.path(key), self.encoding))

    def lines_beside(self, key: str, sources: list[str]) -> list[str]:
        """One line for each source. Blank lines at the end of either file are no mismatch."""
        lines = self.lines(key)
        if any(lines[len(sources) :]) or any(sources[len(lines) :]):
            raise UserError(
                f"{key}={self.path(key)} has {len(lines):,} lines, but the source text has {len(sources):,}."
            )
        return lines[: len(sources)] + [""] * (len(sources) - len(lines))


@dataclass
class TranslateConfig(InferenceConfig):
    input: str | None = None  # unset: stdin
    output: str | None = None  # unset: stdout
    reference: str | None = None  # also report BLEU and chrF against this file
    beam_size: int = 5

    def validate(self) -> None:
        super().validate()
        require_range(self, 1, MAX_BEAM_SIZE + 1, "beam_size")


@dataclass
class ScoreConfig(InferenceConfig):
    source: str | None = None
    target: str | None = None

    def validate(self) -> None:
        super().validate()
        if not (self.source and self.target):
            raise UserError("Name the pairs to score: source=FILE target=FILE.")
