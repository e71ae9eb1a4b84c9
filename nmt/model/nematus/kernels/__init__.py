"""The Nematus model's own operations, twice: `fused` in Triton, and `plain` in PyTorch, which documents them.

Shapes: B sentences, T target steps, S source positions, N packed source tokens, D directions, H hidden units,
C = 2H annotation width.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from nmt.engine.kernels import KernelSet
from nmt.model.nematus.kernels.layout import AttentionStep, EncoderTape, Extent, Sentences, StepGradients


class Attention(Protocol):
    def begin(self, extent: Extent) -> None: ...

    def step(self, extent: Extent, step: AttentionStep, new_state: Tensor) -> None: ...

    def step_backward(self, extent: Extent, step: AttentionStep, gradients: StepGradients) -> None: ...

    def key_gradients(
        self, extent: Extent, queries: Tensor, d_scores: Tensor, d_keys: Tensor, d_score_weight: Tensor
    ) -> None: ...


class RecurrentKernels(Protocol):
    @property
    def Attention(self) -> Callable[[Tensor, Tensor, Tensor], Attention]: ...

    @property
    def StepWeight(self) -> Callable[[str, Tensor, int], Any]:
        """Each set arranges a step's `weight` in its own way."""

    def batch_parts(self, rows: int, dtype: torch.dtype) -> list[range]: ...

    def encode(self, tape: EncoderTape, from_input: Tensor, annotations: Tensor) -> None: ...

    def encode_backward(self, tape: EncoderTape, d_annotations: Tensor, d_input: Tensor, d_state: Tensor) -> None: ...

    def run_steps(self, step: Callable[[int], None], steps: range, weights: Sequence[Any]) -> None: ...

    def gru_step(self, state: Tensor, weight: Any, from_input: Tensor, new_state: Tensor, saved: Tensor) -> None: ...

    def prepare_gru_backward(self, saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor) -> None: ...

    def gru_step_backward(
        self, carry: Tensor, saved: Tensor, old: Tensor, d_input: Tensor, d_state: Tensor
    ) -> None: ...

    def step_linear(self, x: Tensor, weight: Any, bias: Tensor, out: Tensor) -> None: ...

    def add_product_(self, x: Tensor, weight: Any, out: Tensor) -> None: ...

    def gather(
        self, weights: Tensor, tokens: Tensor, out: Tensor, sentences: Sentences, average: bool = ..., add: bool = ...
    ) -> None: ...

    def dot_tokens(self, vectors: Tensor, tokens: Tensor, out: Tensor, sentences: Sentences) -> None: ...

    def scatter(
        self, weights: Tensor, vectors: Tensor, out: Tensor, sentences: Sentences, average: bool = ...
    ) -> None: ...

    def clear_tail_(self, x: Tensor, sentences: Sentences) -> None: ...


def load_kernels(name: KernelSet) -> RecurrentKernels:
    if name == "fused":
        from nmt.model.nematus.kernels import fused

        return fused
    from nmt.model.nematus.kernels import plain

    return plain
