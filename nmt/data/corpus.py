"""A prepared corpus: what the rest of the project sees of the data."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np

EOS, UNKNOWN = 0, 1

NormalForm = Literal["NFC", "NFD"]  # accents composed with their letters, or apart


def before_eos(ids: list[int]) -> list[int]:
    return ids[: ids.index(EOS)] if EOS in ids else ids


class Tokenizer(Hashable, Protocol):
    banned_ids: tuple[int, ...]  # search must never emit these
    normal_form: NormalForm | None  # `encode` brings text into it first

    @property
    def vocab_size(self) -> int: ...

    def encode(self, lines: list[str]) -> list[list[int]]:
        """Ids of each line, ending with EOS."""

    def decode(self, sentences: list[list[int]]) -> list[str]:
        """Text of each id list, up to its first EOS."""

    def pieces(self, ids: list[int]) -> list[str]:
        """One label for each id."""

    def state(self) -> dict[str, str | bytes | list[str]]:
        """Plain values from which `tokenizers.from_state` rebuilds this tokenizer."""


Tokenizers = tuple[Tokenizer, Tokenizer]  # the source's and the target's


@dataclass(frozen=True)
class Side:
    """One language's sentences, end to end. Either array may be memory-mapped."""

    ids: np.ndarray  # [tokens], each sentence ending with EOS
    offsets: np.ndarray  # [sentences + 1], int64
    longest: int
    tokenizer: Tokenizer


@dataclass(frozen=True)
class HeldOut:
    """A validation or test set, as text, with no pair left out for its length."""

    sources: list[str]
    targets: list[str]
    other_references: list[list[str | None]] = field(default_factory=list)  # each like `targets`, with None for a gap
    language: str | None = None  # of the targets, if known
    bleu_tokenizer: str | None = None  # if the user chose one

    @property
    def references(self) -> list[Sequence[str | None]]:
        return [self.targets, *self.other_references]


@dataclass(frozen=True)
class Corpus:
    name: str  # for people: "synthetic", "multi30k en-de", "a.en, a.de"
    fingerprint: str  # equal for equal content and settings, wherever the files lie
    source: Side
    target: Side
    dropped: dict[str, int] = field(default_factory=dict)  # pairs by reason
    notes: list[str] = field(default_factory=list)  # what the user should be told
    valid: HeldOut | None = None
    test: HeldOut | None = None
    pair_hashes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # of the text, long pairs too

    def __len__(self) -> int:
        return len(self.source.offsets) - 1
