"""The Transformer's own operations, twice: `fused` in Triton, and `plain` in PyTorch, which documents them."""

from typing import Protocol

import torch
from torch import Tensor

from nmt.engine.kernels import KernelSet
from nmt.model.transformer.kernels.layout import (
    Attended,
    BiasSums,
    Expansion,
    Joint,
    Pairing,
    Positions,
    Projections,
    Sums,
)


class LayerKernels(Protocol):
    SUM_COPIES: int

    def tile_tokens(self, dtype: torch.dtype) -> int: ...

    def attend(self, pairing: Pairing, inputs: Projections, out: Attended) -> None: ...

    def attend_backward(
        self, pairing: Pairing, inputs: Projections, out: Attended, d_mixed: Tensor, d: Projections, sums: BiasSums
    ) -> None: ...

    def join(self, joint: Joint, residual: Tensor | None, positions: Positions | None) -> None: ...

    def join_backward(
        self, joint: Joint, d_normed: Tensor, carry: Tensor, is_last: bool, d_output: Tensor, d_bias: Sums | None
    ) -> None: ...

    def project(self, x: Tensor, weight: Tensor, out: Tensor, bias: Tensor | None = None) -> None: ...

    def expand(self, x: Tensor, weight: Tensor, bias: Tensor, expansion: Expansion) -> None: ...

    def expand_backward(self, d_output: Tensor, weight: Tensor, expansion: Expansion, d_bias: Sums) -> None: ...


def load_kernels(name: KernelSet) -> LayerKernels:
    if name == "fused":
        from nmt.model.transformer.kernels import fused

        return fused
    from nmt.model.transformer.kernels import plain

    return plain
