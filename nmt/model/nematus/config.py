"""The Nematus family's settings. Imports nothing slow."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING

from nmt.checks import require_choice, require_positive, require_range
from nmt.model.family import Importer, ModelConfig, Totals

if TYPE_CHECKING:
    from nmt.model.nematus.model import Nematus
    from nmt.model.nematus.passes.schedule import NematusPasses


@dataclass
class NematusConfig(ModelConfig):
    family: str = "nematus"
    dim_word: int = 256
    dim: int = 512
    dropout: float = 0.0  # on embeddings, encoder states and the readout
    tie_embeddings: bool = False  # the output layer shares the target embedding
    scale_embeddings: bool = False  # multiply embeddings by sqrt(dim_word)
    init: str = "nematus"  # or fan_in, which learns faster

    def validate(self) -> None:
        typed = SimpleNamespace(model=self)  # so that messages give each key as it is typed
        require_choice(typed, "model.init", ("nematus", "fan_in"))
        require_positive(typed, "model.dim", "model.dim_word")
        require_range(typed, 0, 1, "model.dropout")

    def describe(self) -> str:
        return f"dim_word {self.dim_word}, dim {self.dim}"

    def training_flops(self, totals: Totals) -> float:
        word, dim = self.dim_word, self.dim
        first_cell, second_cell = 3 * dim * (word + dim), 3 * dim * (2 * dim + dim)
        keys, query, readout = 4 * dim * dim, 2 * dim * dim, (3 * dim + word) * word
        source = 2 * first_cell + keys
        target = first_cell + query + second_cell + readout + word * totals.target_vocab_size
        return 6 * (source * totals.source_tokens + target * totals.target_tokens)

    def looked_up_parameters(self, source_vocab_size: int, target_vocab_size: int) -> int:
        return self.dim_word * (source_vocab_size + (0 if self.tie_embeddings else target_vocab_size))

    def build(self, source_vocab_size: int, target_vocab_size: int) -> "Nematus":
        from nmt.model.nematus.model import Nematus

        return Nematus(self, source_vocab_size, target_vocab_size)

    def explicit_passes(self) -> "type[NematusPasses]":
        from nmt.model.nematus.passes.schedule import NematusPasses

        return NematusPasses

    @staticmethod
    def importer() -> Importer:
        from nmt.model.nematus import importer

        return importer
