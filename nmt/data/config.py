"""The `data.*` settings. Imports nothing slow."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

from nmt.checks import require_choice, require_range
from nmt.data.text import require_encoding
from nmt.errors import UserError

CORPORA = ("synthetic", "sample", "multi30k")
LANGUAGES = {"sample": ("en", "de"), "multi30k": ("en", "de", "fr")}
SIDES = ("source", "target")
SPLITS = {"train": "", "valid": "valid_", "test": "test_"}  # the prefix of each one's keys
MAX_VOCAB_SIZE = 10_000_000
MAX_SYNTHETIC_LENGTH = 10_000


@dataclass
class DataConfig:
    name: str = "synthetic"  # naming training files replaces this corpus
    source: str | None = None
    target: str | None = None
    tsv: str | None = None
    valid_source: str | None = None
    valid_target: str | None = None
    valid_tsv: str | None = None
    test_source: str | None = None
    test_target: str | None = None
    test_tsv: str | None = None
    encoding: str = "utf-8"
    tokenizer: str | None = None  # unset: whitespace with a Nematus vocabulary, else sentencepiece
    source_vocab: str | None = None  # Nematus JSON
    target_vocab: str | None = None
    source_model: str | None = None  # sentencepiece
    target_model: str | None = None
    vocab_size: int = 30000
    max_length: int = 50  # tokens with eos
    root: str | None = None  # a folder holding Multi30k, instead of the download
    source_language: str = "en"  # of sample and multi30k
    target_language: str = "de"

    tokenizer_keys: ClassVar[tuple[str, ...]] = ("source_vocab", "target_vocab", "source_model", "target_model")
    path_keys: ClassVar[tuple[str, ...]] = (
        *(prefix + key for prefix in SPLITS.values() for key in (*SIDES, "tsv")),
        *tokenizer_keys,
        "root",
    )

    @property
    def corpus(self) -> str:
        """What is trained on: "files", or else the corpus that `name` gives."""
        return "files" if self.files("train") else self.name

    @property
    def is_synthetic(self) -> bool:
        return self.corpus == "synthetic"

    @property
    def tokenizer_kind(self) -> str:
        """What is learnt for a side that has neither a vocabulary nor a model."""
        return self.tokenizer or ("whitespace" if self.source_vocab or self.target_vocab else "sentencepiece")

    def path(self, key: str) -> Path | None:
        value = getattr(self, key)
        return None if value is None else Path(value).expanduser()

    def files(self, split: str) -> tuple[Path, ...]:
        """The files named for train, valid or test: a source and a target, one TSV, or none."""
        return tuple(path for key in (*SIDES, "tsv") if (path := self.path(SPLITS[split] + key)))

    def make_paths_absolute(self) -> None:
        """Let these settings work from any directory."""
        for key in self.path_keys:
            if path := self.path(key):
                setattr(self, key, str(path.absolute()))

    def validate(self) -> None:
        """Refuse bad values and missing files before any slow work."""
        typed = SimpleNamespace(data=self)  # so that messages give each key as it is typed
        require_choice(typed, "data.name", CORPORA)
        if self.tokenizer is not None:
            require_choice(typed, "data.tokenizer", ("sentencepiece", "whitespace"))
        require_range(typed, 3, MAX_VOCAB_SIZE + 1, "data.vocab_size")
        require_range(typed, 2, (MAX_SYNTHETIC_LENGTH if self.is_synthetic else 2**31) + 1, "data.max_length")
        require_encoding(self.encoding, "data.encoding")
        if self.corpus in LANGUAGES:
            for side in SIDES:
                require_choice(typed, f"data.{side}_language", LANGUAGES[self.name])
            if self.source_language == self.target_language:
                raise UserError(f"data.source_language and data.target_language are both {self.source_language}.")
        self._require_existing_paths()
        self._require_one_corpus()
        self._require_one_tokenizer()

    def _require_existing_paths(self) -> None:
        for key in self.path_keys:
            if path := self.path(key):
                kind, is_kind = ("folder", path.is_dir) if key == "root" else ("regular file", path.is_file)
                try:
                    if not is_kind():
                        problem = f"is not a {kind}" if path.exists() else "does not exist"
                        raise UserError(f"data.{key}: {path} {problem}.")
                except OSError as error:
                    raise UserError(f"data.{key}: cannot open {path}: {error.strerror}.") from error

    def _require_one_corpus(self) -> None:
        for prefix in SPLITS.values():
            source, target, tsv = (self.path(prefix + key) for key in (*SIDES, "tsv"))
            if tsv and (source or target):
                raise UserError(f"Give data.{prefix}tsv, or data.{prefix}source and data.{prefix}target, not both.")
            if bool(source) != bool(target):
                raise UserError(f"data.{prefix}source and data.{prefix}target must be given together.")
        if self.root is not None and self.corpus != "multi30k":
            raise UserError("data.root is the folder of Multi30k, so it needs data=multi30k and no training files.")
        if self.is_synthetic and (key := next(filter(self.path, self.path_keys), "")):
            raise UserError(f"data.{key} needs text to train on: give data.source and data.target, or data.tsv.")

    def _require_one_tokenizer(self) -> None:
        for side in SIDES:
            vocab, model = self.path(f"{side}_vocab"), self.path(f"{side}_model")
            if vocab and model:
                raise UserError(f"Give data.{side}_vocab or data.{side}_model, not both.")
            if vocab and self.tokenizer == "sentencepiece":
                raise UserError(f"data.{side}_vocab lists whitespace tokens, but data.tokenizer is sentencepiece.")
            if model and self.tokenizer == "whitespace":
                raise UserError(f"data.{side}_model is a sentencepiece model, but data.tokenizer is whitespace.")
