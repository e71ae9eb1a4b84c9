"""Large products, each by the quickest route that this processor has."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import torch
from torch import Tensor

from nmt.measure.device import is_emulated, onednn_linear
from nmt.measure.machine import processor_name


@cache
def _has_onednn_on_amd() -> bool:
    return "AMD" in processor_name() and torch.backends.mkldnn.is_available()


def _suits_onednn(rows: int, b: Tensor) -> bool:
    """torch sends fp32 products to MKL. On AMD, oneDNN repeats one sooner, if it is large enough to repay the call."""
    return b.dtype == torch.float32 and b.is_cpu and rows > 1 and b.numel() >= 2**18 and _has_onednn_on_amd()


def _prefers_onednn(rows: int, b: Tensor) -> bool:
    """For a single product, MKL is the quicker unless there is AVX-512, which it leaves unused on AMD."""
    return _suits_onednn(rows, b) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _onednn(a: Tensor, b: Tensor) -> Tensor:
    if a.stride(1) != 1 and a.numel() > b.numel():  # the left operand would be copied, so make it the smaller one
        return _onednn(b.T, a.T).T
    return onednn_linear(a, b.T if b.T.is_contiguous() else b.contiguous().T)


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. Half precision that the processor lacks is computed in fp32, as torch's emulation is 30 times slower."""
    if is_emulated(a.dtype, a.device):
        return product(a.float(), b.float()).to(a.dtype)
    return _onednn(a, b) if _prefers_onednn(len(a), b) else a @ b


def repeated_product(b: Tensor, rows: int, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """a @ b + bias, with `b` arranged once for many `a` of about so many rows."""
    if is_emulated(b.dtype, b.device):
        times = repeated_product(b.float(), rows, None if bias is None else bias.float())
        return lambda a: times(a.float()).to(a.dtype)
    if _suits_onednn(rows, b) or (b.is_cpu and b.itemsize == 2):
        return partial(onednn_linear, weight=torch.ops.mkldnn._reorder_linear_weight(b.T.contiguous(), rows), bias=bias)
    return partial(torch.nn.functional.linear, weight=b.T, bias=bias)


def product_in_chunks(a: Tensor, b: Tensor, rows: int, scratch: Tensor) -> Iterable[Tensor]:
    """a @ b, so many rows at a time. They may lie in `scratch`, which has the shape of the whole."""
    if b.itemsize == 2 or _prefers_onednn(rows, b):  # oneDNN allocates its result, so keep that within the cache
        return map(repeated_product(b, rows), a.split(rows))
    return torch.mm(a, b, out=scratch).split(rows)


def matmul(a: Tensor, b: Tensor, out: Tensor, add: Tensor | None = None) -> None:
    """out = a @ b + add. `add` is a bias or `out` itself. Without it, `out` may be wider in type than the operands,
    and all three may be stacks of matrices."""
    if a.dim() == 3:
        for matrices in zip(a, b, out, strict=True):
            matmul(*matrices)
    elif out.dtype == a.dtype and not is_emulated(a.dtype, a.device) and not _prefers_onednn(len(a), b):
        torch.mm(a, b, out=out) if add is None else torch.addmm(add, a, b, out=out)
    elif add is None:
        out[None].copy_(product(a, b)[None])  # with two axes, torch would transpose on one thread
    else:
        torch.add(product(a, b), add, out=out)


def column_sums(x: Tensor, out: Tensor) -> None:
    out.copy_(x.sum(0))  # torch accumulates half precision in fp32
