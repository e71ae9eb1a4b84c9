"""The `data.*` settings. Imports nothing slow."""

from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from nmt.checks import require_choice, require_range
from nmt.data.languages import require_bleu_tokenizer, require_language
from nmt.data.paths import Files, expand
from nmt.data.text import require_encoding
from nmt.errors import UserError

CORPORA = ("synthetic", "sample", "multi30k")
LANGUAGES = {"sample": ("en", "de"), "multi30k": ("en", "de", "fr")}
SIDES = ("source", "target")
SPLITS = {"train": "", "valid": "valid_", "test": "test_"}  # the prefix of each one's keys
TEXT_KEYS = (*SIDES, "file", "tsv")
MAX_VOCAB_SIZE = 10_000_000
MAX_SYNTHETIC_LENGTH = 10_000


@dataclass
class DataConfig:
    name: str = "synthetic"  # naming training files replaces this corpus
    source: Files = None
    target: Files = None
    file: Files = None
    tsv: Files = None
    valid_source: Files = None
    valid_target: Files = None
    valid_file: Files = None
    valid_tsv: Files = None
    test_source: Files = None
    test_target: Files = None
    test_file: Files = None
    test_tsv: Files = None
    columns: list[str] | None = None  # the source's and the target's: names, language codes or numbers from 1
    encoding: str = "utf-8"
    tokenizer: str | None = None  # unset: whitespace with a Nematus vocabulary, else sentencepiece
    source_vocab: Files = None  # Nematus JSON
    target_vocab: Files = None
    source_model: Files = None  # sentencepiece
    target_model: Files = None
    vocab_size: int = 30000
    max_length: int = 50  # tokens with eos
    root: str | None = None  # a folder holding Multi30k, instead of the download
    source_language: str | None = None
    target_language: str | None = None
    bleu_tokenizer: str | None = None  # unset: by the target language, or else by the references' script
    verbatim: bool = False  # no Unicode normalisation, and no header or quoting in a TSV

    tokenizer_keys: ClassVar[tuple[str, ...]] = ("source_vocab", "target_vocab", "source_model", "target_model")
    path_keys: ClassVar[tuple[str, ...]] = (
        *(prefix + key for prefix in SPLITS.values() for key in TEXT_KEYS),
        *tokenizer_keys,
        "root",
    )

    @property
    def corpus(self) -> str:
        """What is trained on: "files", or else the corpus that `name` gives."""
        return "files" if self.names_files("train") else self.name

    @property
    def is_synthetic(self) -> bool:
        return self.corpus == "synthetic"

    @property
    def tokenizer_kind(self) -> str:
        """What is learnt for a side that has neither a vocabulary nor a model."""
        return self.tokenizer or ("whitespace" if self.source_vocab or self.target_vocab else "sentencepiece")

    @property
    def has_validation_set(self) -> bool:
        return self.names_files("valid") or self.corpus in LANGUAGES

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """A built-in corpus is English to German unless told otherwise. Of a user's files nothing is assumed."""
        if self.corpus in LANGUAGES:
            return self.source_language or "en", self.target_language or "de"
        return self.source_language, self.target_language

    def names_files(self, split: str) -> bool:
        return any(getattr(self, SPLITS[split] + key) is not None for key in TEXT_KEYS)

    def paths(self, key: str) -> list[Path]:
        return expand(getattr(self, key), f"data.{key}")

    def path(self, key: str) -> Path | None:
        """Of a setting that takes a single file or folder."""
        return next(iter(self.paths(key)), None)

    def files(self, split: str) -> tuple[Path, ...]:
        return tuple(path for key in TEXT_KEYS for path in self.paths(SPLITS[split] + key))

    def inputs(self) -> dict[str, Path]:
        """Every file and folder named, under its key, which is numbered from a list's second file on."""
        return {
            f"{key}[{index}]" if index else key: path
            for key in self.path_keys
            for index, path in enumerate(self.paths(key))
        }

    def make_paths_absolute(self) -> None:
        """Let these settings name the same files from any directory, even after more have come to match a glob."""
        for key in self.path_keys:
            if names := [str(path.absolute()) for path in self.paths(key)]:
                setattr(self, key, names if len(names) > 1 else names[0])

    def validate(self) -> None:
        """Refuse bad values and missing files before any slow work."""
        typed = SimpleNamespace(data=self)  # so that messages give each key as it is typed
        require_choice(typed, "data.name", CORPORA)
        if self.tokenizer is not None:
            require_choice(typed, "data.tokenizer", ("sentencepiece", "whitespace"))
        require_range(typed, 3, MAX_VOCAB_SIZE + 1, "data.vocab_size")
        require_range(typed, 2, (MAX_SYNTHETIC_LENGTH if self.is_synthetic else 2**31) + 1, "data.max_length")
        require_encoding(self.encoding, "data.encoding")
        require_bleu_tokenizer(typed, "data.bleu_tokenizer")
        for side in SIDES:
            key = f"data.{side}_language"
            if self.corpus in LANGUAGES and getattr(self, f"{side}_language") is not None:
                require_choice(typed, key, LANGUAGES[self.name])
            require_language(typed, key)
        if self.corpus in LANGUAGES and len(set(self.languages)) == 1:
            raise UserError(f"data.source_language and data.target_language are both {self.languages[0]}.")
        self._require_existing_paths()
        self._require_one_corpus()
        self._require_two_columns()
        self._require_one_tokenizer()

    def _require_existing_paths(self) -> None:
        for key in self.path_keys:
            try:
                paths = self.paths(key)
                if len(paths) > 1 and key in (*self.tokenizer_keys, "root"):
                    raise UserError(f"data.{key} names {len(paths)} files, but takes one.")
                for path in paths:
                    kind, is_kind = ("folder", path.is_dir) if key == "root" else ("regular file", path.is_file)
                    if not is_kind():
                        problem = f"is not a {kind}" if path.exists() else "does not exist"
                        raise UserError(f"data.{key}: {path} {problem}.")
            except OSError as error:
                raise UserError(f"data.{key}: cannot open {error.filename}: {error.strerror}.") from error

    def _require_one_corpus(self) -> None:
        for prefix in SPLITS.values():
            source, target, file, tsv = (self.path(prefix + key) for key in TEXT_KEYS)
            if file and tsv:
                raise UserError(f"Give data.{prefix}file or data.{prefix}tsv, not both.")
            if (file or tsv) and (source or target):
                key = f"data.{prefix}{'file' if file else 'tsv'}"
                raise UserError(f"Give {key}, or data.{prefix}source and data.{prefix}target, not both.")
            if bool(source) != bool(target):
                raise UserError(
                    f"data.{prefix}source and data.{prefix}target must be given together. "
                    f"For pairs in one file, give data.{prefix}file."
                )
        if self.root is not None and self.corpus != "multi30k":
            raise UserError("data.root is the folder of Multi30k, so it needs data=multi30k and no training files.")
        if self.is_synthetic and (key := next(iter(self.inputs()), "")):
            raise UserError(f"data.{key} needs text to train on: give data.source and data.target, or data.file.")

    def _require_two_columns(self) -> None:
        if self.columns is None:
            return
        if len(self.columns) != 2 or self.columns[0] == self.columns[1]:
            raise UserError("data.columns takes the source's column and the target's, such as [en,de] or [2,3].")
        if not any(self.path(prefix + key) for prefix in SPLITS.values() for key in ("file", "tsv")):
            raise UserError("data.columns chooses among the columns of data.file or data.tsv, but neither is given.")

    def _require_one_tokenizer(self) -> None:
        for side in SIDES:
            vocab, model = self.path(f"{side}_vocab"), self.path(f"{side}_model")
            if vocab and model:
                raise UserError(f"Give data.{side}_vocab or data.{side}_model, not both.")
            if vocab and self.tokenizer == "sentencepiece":
                raise UserError(f"data.{side}_vocab lists whitespace tokens, but data.tokenizer is sentencepiece.")
            if model and self.tokenizer == "whitespace":
                raise UserError(f"data.{side}_model is a sentencepiece model, but data.tokenizer is whitespace.")


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """Stored `data.*` settings with their meaning kept, so that a run of release 0.2.0 still gets the same ids."""
    if "verbatim" in stored or not (stored.get("source") or stored.get("tsv")):
        return stored
    # Its languages were en and de by default, and said nothing about a user's files.
    return stored | {"verbatim": True, "source_language": None, "target_language": None}
