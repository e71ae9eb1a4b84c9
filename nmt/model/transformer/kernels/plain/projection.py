"""A block's products."""

from torch import Tensor

from nmt.engine.kernels.plain.matmul import matmul


def project(x: Tensor, weight: Tensor, out: Tensor, bias: Tensor | None = None) -> None:
    """out = x weight + bias. `x` and `out` are contiguous, and so is `weight` or its transpose."""
    matmul(x, weight, out, bias)
