"""A model family, as the rest of the project sees it: through its `model.*` settings. Imports nothing slow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

from nmt.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

    from nmt.data.corpus import Tokenizer
    from nmt.engine.passes import ExplicitPasses
    from nmt.model.interface import Model


class Totals(NamedTuple):
    """What a run trained on. Tokens are real ones, without padding."""

    source_vocab_size: int
    target_vocab_size: int
    sentences: float
    source_tokens: float
    target_tokens: float


@dataclass
class ModelConfig(ABC):
    """Each family extends this with its own settings. Methods import what needs torch when they are called."""

    family: str

    changeable_on_resume: ClassVar[tuple[str, ...]] = ("dropout", "init")  # the others would give another model
    named_again: ClassVar[tuple[str, ...]] = ()  # never taken from a stored file, but only from the user

    @classmethod
    def arranged(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """The `model.*` keys as they were typed, turned into this class's fields."""
        return dict(settings)

    @abstractmethod
    def validate(self) -> None:
        """Raise UserError for settings that make no model."""

    @abstractmethod
    def describe(self) -> str:
        """Its size in a few words, for a run's summary."""

    @abstractmethod
    def build(self, source_vocab_size: int, target_vocab_size: int) -> "Model":
        """The plain model, with undefined weights."""

    @abstractmethod
    def training_flops(self, totals: Totals) -> float:
        """Six operations for each matrix weight that a real token meets: two forward and four backward."""

    @abstractmethod
    def looked_up_parameters(self, source_vocab_size: int, target_vocab_size: int) -> int:
        """Those of embeddings that no product reads."""

    def parameter_count(self, source_vocab_size: int, target_vocab_size: int) -> int:
        import torch

        with torch.device("meta"):
            return sum(parameter.numel() for parameter in self.build(source_vocab_size, target_vocab_size).parameters())

    @property
    def shares_vocabulary(self) -> bool:
        """Whether both languages must have the same ids."""
        return False

    def explicit_passes(self) -> "type[ExplicitPasses] | None":
        """Without them, the family trains under autograd only."""
        return None

    def export(self, model: "StoredModel") -> dict[str, bytes]:
        """The files of this model in another toolkit's format, by name."""
        raise UserError(f"A model of the {self.family} family cannot be exported. Only model.family=transformer can.")

    @staticmethod
    def importer() -> "Importer | None":
        return None


class StoredModel(NamedTuple):
    config: ModelConfig
    weights: dict[str, "Tensor"]  # the plain model's state dict
    source_tokenizer: "Tokenizer"
    target_tokenizer: "Tokenizer"
    trained_length: int = 0  # the most tokens that a training sentence could have, if that is known
    target_language: str | None = None  # these two as its run named them, for BLEU
    bleu_tokenizer: str | None = None


class Importer(Protocol):
    """Opens models of this family that another toolkit saved. It runs no code from them."""

    def recognizes(self, path: Path) -> bool: ...

    def read(self, path: Path) -> StoredModel: ...

    def files(self, path: Path) -> list[Path]:
        """All that `read` reads."""
