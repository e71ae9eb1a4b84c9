"""Large products."""

import torch
from torch import Tensor


def matmul(a: Tensor, b: Tensor, out: Tensor, add: Tensor | None = None) -> None:
    """out = a @ b + add. `add` is a bias or `out` itself. Without it, `out` may be wider in type than the operands."""
    if add is not None:
        torch.addmm(add, a, b, out=out)
    elif out.dtype == a.dtype:
        torch.mm(a, b, out=out)
    else:
        out.copy_(a @ b)


def column_sums(x: Tensor, out: Tensor) -> None:
    out.zero_()
    for rows in x.split(max(2**20 // x.shape[1], 1)):  # widening all of x at once would copy it
        out += rows.sum(0, dtype=out.dtype)
