"""What training, scoring and search need of a model. B sentences, S source and T target positions, V target words."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class State(Protocol):
    """A decoder part-way through B sentences. Each has K hypotheses, in neighbouring rows. K is 1 at the start."""

    def select(self, rows: Tensor, sentences: Tensor | None) -> Self:
        """Continue these rows, which may repeat. `sentences` lists those that remain, if some have been dropped."""


class Model(nn.Module, ABC):
    """Ids are padded on the right with any value: lengths, not an id, mark the padding."""

    config: Any
    target_vocab_size: int
    can_search = True  # whether `start` and `step` work
    fused_search = False  # whether search and scoring may use Triton's kernels. Whoever owns the model decides.

    @abstractmethod
    def initialize(self, seed: int) -> Self:
        """Draw fresh weights."""

    @abstractmethod
    def logits(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor:
        """[B, T, V], each given the true words before it."""

    @abstractmethod
    def alignment(self, source: Tensor, source_length: Tensor, target: Tensor) -> Tensor | None:
        """[B, T, S]: where in the source each target word looks, if the model can tell."""

    @abstractmethod
    def start(self, source: Tensor, source_length: Tensor) -> State: ...

    @abstractmethod
    def step(self, words: Tensor | None, state: Any, /) -> tuple[Tensor, State]:
        """The next word's logits [BK, V], given each row's last word [BK], or None at the start."""

    @abstractmethod
    def search_values(self, source_length: int, output_length: int, beam_size: int) -> int:
        """Roughly how many numbers a sentence's search holds at once, logits aside."""

    @abstractmethod
    def scoring_values(self, source_length: int, target_length: int) -> tuple[int, int]:
        """The same for scoring a pair: for its source, and for its target."""

    def forward(
        self, source: Tensor, source_length: Tensor, target: Tensor, target_length: Tensor, label_smoothing: float = 0.0
    ) -> Tensor:
        """Each sentence's cost [B], summed over its tokens and eos."""
        logits = self.logits(source, source_length, target).flatten(0, 1)
        costs = F.cross_entropy(logits, target.flatten(), reduction="none", label_smoothing=label_smoothing)
        return costs.view_as(target).masked_fill(beyond(target_length, target.shape[1]), 0).sum(1)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


def beyond(lengths: Tensor, positions: int) -> Tensor:
    """[B, positions], true at padding."""
    return torch.arange(positions, device=lengths.device) >= lengths[:, None]
