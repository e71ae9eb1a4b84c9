"""The Transformer family's settings. Imports nothing slow."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import TYPE_CHECKING

from nmt.checks import require_choice, require_positive, require_range
from nmt.errors import UserError
from nmt.model.family import Importer, ModelConfig, StoredModel, Totals

if TYPE_CHECKING:
    from nmt.model.transformer.model import Transformer
    from nmt.model.transformer.passes.schedule import TransformerPasses

USUAL_HEAD_WIDTH = 64
MAX_DIM = 16_384  # a norm's kernel holds a whole row


@dataclass
class TransformerConfig(ModelConfig):
    family: str = "transformer"
    dim: int = 512
    dim_feedforward: int | None = None  # unset: four times dim
    heads: int | None = None  # unset: as many as make each nearest to 64 wide
    encoder_layers: int = 6
    decoder_layers: int = 6
    norm: str = "pre"  # or post
    activation: str = "relu"  # or gelu, swish
    dropout: float = 0.1  # on the input, and on each block's output
    tie_embeddings: bool = True  # the output layer shares the target embedding
    share_embeddings: bool = False  # one vocabulary and one embedding for both languages
    scale_embeddings: bool = True  # multiply embeddings by sqrt(dim)
    round_positions: bool = False  # to fp32, as transformers does. It shows only in fp64.
    init: str = "fan_in"  # or xavier

    def __post_init__(self) -> None:
        """Stored settings then say what really ran."""
        if 0 < self.dim <= MAX_DIM:
            if self.dim_feedforward is None:
                self.dim_feedforward = 4 * self.dim
            if self.heads is None:
                self.heads = min(self._head_counts(), key=lambda heads: abs(self.dim / heads - USUAL_HEAD_WIDTH))

    def _head_counts(self) -> list[int]:
        return [heads for heads in range(1, self.dim + 1) if self.dim % heads == 0]

    @property
    def hidden(self) -> int:
        assert self.dim_feedforward
        return self.dim_feedforward

    @property
    def head_width(self) -> int:
        assert self.heads
        return self.dim // self.heads

    @property
    def embedding_scale(self) -> float:
        return self.dim**0.5 if self.scale_embeddings else 1.0

    @property
    def shares_vocabulary(self) -> bool:
        return self.share_embeddings

    def validate(self) -> None:
        typed = SimpleNamespace(model=self)  # so that messages give each key as it is typed
        require_positive(typed, "model.dim", "model.dim_feedforward", "model.heads")
        require_positive(typed, "model.encoder_layers", "model.decoder_layers")
        require_range(typed, 1, MAX_DIM + 1, "model.dim")
        require_range(typed, 0, 1, "model.dropout")
        require_choice(typed, "model.norm", ("pre", "post"))
        require_choice(typed, "model.activation", ("relu", "gelu", "swish"))
        require_choice(typed, "model.init", ("fan_in", "xavier"))
        if self.heads not in (counts := self._head_counts()):
            near = sorted(sorted(counts, key=lambda heads: abs(heads - (self.heads or 0)))[:2])
            advice = " or ".join(map(str, near))
            raise UserError(f"model.heads={self.heads} does not divide model.dim={self.dim}. Use {advice} heads.")

    def describe(self) -> str:
        layers = f"{self.encoder_layers} + {self.decoder_layers} layers"
        return f"Transformer, dim {self.dim}, feed-forward {self.hidden}, {self.heads} heads, {layers}"

    def training_flops(self, totals: Totals) -> float:
        square = self.dim * self.dim
        layer = 4 * square + 2 * self.dim * self.hidden
        source = self.encoder_layers * layer + self.decoder_layers * 2 * square  # with the decoder's keys and values
        target = self.decoder_layers * (layer + 2 * square) + self.dim * totals.target_vocab_size
        return 6 * (source * totals.source_tokens + target * totals.target_tokens)

    def looked_up_parameters(self, source_vocab_size: int, target_vocab_size: int) -> int:
        source = 0 if self.share_embeddings else source_vocab_size
        return self.dim * (source + (0 if self.tie_embeddings else target_vocab_size))

    def build(self, source_vocab_size: int, target_vocab_size: int) -> "Transformer":
        from nmt.model.transformer.model import Transformer

        return Transformer(self, source_vocab_size, target_vocab_size)

    def explicit_passes(self) -> "type[TransformerPasses]":
        from nmt.model.transformer.passes.schedule import TransformerPasses

        return TransformerPasses

    def export(self, model: StoredModel) -> dict[str, bytes]:
        from nmt.model.transformer import exporter

        return exporter.files(self, model)

    @staticmethod
    def importer() -> Importer:
        from nmt.model.transformer import importer

        return importer
