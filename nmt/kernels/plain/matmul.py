"""Large products, each by the quickest route that this processor has."""

from functools import cache

import torch
from torch import Tensor

from nmt.measure.device import is_emulated, onednn_matmul
from nmt.measure.machine import processor_name

CHUNK_ELEMENTS = 2**22  # a temporary of this size is reused by the allocator, where a larger one is mapped afresh


@cache
def _has_onednn_on_amd() -> bool:
    return "AMD" in processor_name() and torch.backends.mkldnn.is_available()


def _prefers_onednn(a: Tensor, b: Tensor) -> bool:
    """torch sends fp32 products to MKL, which leaves up to half of an AMD core unused. oneDNN is slow to set up."""
    return a.dtype == torch.float32 and a.is_cpu and len(a) > 1 and b.numel() >= 2**18 and _has_onednn_on_amd()


def _onednn(a: Tensor, b: Tensor) -> Tensor:
    if a.stride(1) != 1 and a.numel() > b.numel():  # the left operand would be copied, so make it the smaller one
        return _onednn(b.T, a.T).T
    return onednn_matmul(a, b if b.T.is_contiguous() else b.contiguous())


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. Half precision that the processor lacks is computed in fp32, as torch's emulation is 30 times slower."""
    if is_emulated(a.dtype, a.device):
        return product(a.float(), b.float()).to(a.dtype)
    return _onednn(a, b) if _prefers_onednn(a, b) else a @ b


def matmul(a: Tensor, b: Tensor, out: Tensor, add: Tensor | None = None) -> None:
    """out = a @ b + add. `add` is a bias or `out` itself. Without it, `out` may be wider in type than the operands."""
    if out.dtype == a.dtype and not is_emulated(a.dtype, a.device) and not _prefers_onednn(a, b):
        torch.mm(a, b, out=out) if add is None else torch.addmm(add, a, b, out=out)
    elif add is None:
        out.copy_(product(a, b))
    else:
        width = max(CHUNK_ELEMENTS // len(out), 64)
        for columns, term, part in zip(b.split(width, 1), add.split(width, -1), out.split(width, 1), strict=True):
            torch.add(product(a, columns), term, out=part)


def column_sums(x: Tensor, out: Tensor) -> None:
    out.copy_(x.sum(0))  # torch accumulates half precision in fp32
