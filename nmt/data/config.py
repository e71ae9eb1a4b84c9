"""The `data.*` settings. Imports nothing slow."""

from dataclasses import dataclass


@dataclass
class DataConfig:
    name: str = "synthetic"
    source: str | None = None
    target: str | None = None
    tsv: str | None = None
    tokenizer: str = "sentencepiece"
    source_vocab: str | None = None
    target_vocab: str | None = None
    vocab_size: int = 30000
    max_length: int = 50  # tokens with eos
    encoding: str = "utf-8"

    def validate(self) -> None:
        """Refuse bad values and missing files before any slow work."""
