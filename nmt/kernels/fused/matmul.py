"""Large products, which are cuBLAS's work, and the sums that give a bias its gradient."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from nmt.kernels.fused.common import load, zeros_for


def matmul(a: Tensor, b: Tensor, out: Tensor, add: Tensor | None = None) -> None:
    if add is not None:
        torch.addmm(add, a, b, out=out)
    elif out.dtype == a.dtype:
        torch.mm(a, b, out=out)
    elif a.is_cuda:
        torch.mm(a, b, out_dtype=out.dtype, out=out)
    else:  # under Triton's interpreter
        torch.mm(a.to(out.dtype), b.to(out.dtype), out=out)


@triton.jit(do_not_specialize=["rows"])
def column_sums_kernel(X, OUT, rows, WIDTH: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    m, n = tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)
    total = zeros_for(X, (BM, BN))
    for first in tl.range(0, rows, BM, num_stages=3):
        total += load(X + (first + m).to(tl.int64) * WIDTH + n[None, :], first + m < rows)
    tl.store(OUT + n, tl.sum(total, 0))


def column_sums(x: Tensor, out: Tensor) -> None:
    rows, width = x.shape
    columns = 64 if width >= 8192 else 16
    column_sums_kernel[(width // columns,)](x, out, rows, width, 8192 // x.element_size() // columns, columns)
