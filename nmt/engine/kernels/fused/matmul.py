"""Large products, which are cuBLAS's work, and the sums that give a bias its gradient."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.engine.kernels.fused import tiles
from nmt.engine.kernels.fused.common import load, zeros_for


def has_quick_epilogue(dtype: torch.dtype) -> bool:
    """Asked to add a bias in fp64, cuBLAS takes a kernel that is half as fast on an H100."""
    return dtype != torch.float64


def matmul(a: Tensor, b: Tensor, out: Tensor, add: Tensor | None = None) -> None:
    if not a.is_cuda:  # under Triton's interpreter, which has no product that widens
        a, b = a.to(out.dtype), b.to(out.dtype)
    wider: dict[str, Any] = {} if out.dtype == a.dtype else {"out_dtype": out.dtype}
    if add is not None and add.dim() == 1 and not has_quick_epilogue(out.dtype):
        torch.addmm(out.copy_(add), a, b, out=out)
    elif add is not None:
        torch.addmm(add, a, b, **wider, out=out)
    elif a.dim() == 2:
        torch.mm(a, b, **wider, out=out)
    elif tiles.multiplies_in_turn(a.dtype, out[0].numel()):
        for parts in zip(a, b, out, strict=True):
            matmul(*parts)
    else:
        torch.bmm(a, b, **wider, out=out)


@triton.jit(do_not_specialize=["rows"])
def column_sums_kernel(X, OUT, rows, WIDTH: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    m, n = tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)
    total = zeros_for(X, (BM, BN))
    for first in tl.range(0, rows, BM, num_stages=3):
        total += load(X + (first + m).to(tl.int64) * WIDTH + n[None, :], first + m < rows)
    tl.store(OUT + n, tl.sum(total, 0))


def column_sums(x: Tensor, out: Tensor) -> None:
    rows, width = x.shape
    tile = tiles.column_sums(width, x.dtype)
    column_sums_kernel[(width // tile[1],)](x, out, rows, width, *tile)
