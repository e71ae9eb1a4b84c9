"""Large products, each by the quickest route that this processor has."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from nmt.measure.device import is_emulated, onednn_linear
from nmt.measure.machine import processor_name

Product = Callable[[Tensor], Tensor]
LARGE_MATRIX = 2**18  # a smaller one does not repay being rearranged
NARROWEST_BLOCK = 32  # columns
FEW_ROWS = 256  # up to here, rearranging the right operand is much of a product's time


@cache
def _is_amd() -> bool:
    return "AMD" in processor_name() and torch.backends.mkldnn.is_available()


@cache
def _mkl_is_slow() -> bool:
    """torch sends fp32 products to MKL, which leaves AVX-512 unused on AMD."""
    return _is_amd() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _is_large_fp32(rows: int, b: Tensor) -> bool:
    return b.dtype == torch.float32 and b.is_cpu and rows > 1 and b.numel() >= LARGE_MATRIX


def _prefers_onednn(rows: int, b: Tensor) -> bool:
    return _is_large_fp32(rows, b) and _mkl_is_slow()


def minds_new_sizes(dtype: torch.dtype) -> bool:
    """Whether a CPU's products in this type may go to oneDNN, which compiles each new size."""
    return dtype.itemsize == 2 or _mkl_is_slow()


def _onednn(a: Tensor, b: Tensor) -> Tensor:
    if a.stride(1) != 1 and a.numel() > b.numel():  # the left operand would be copied, so make it the smaller one
        return _onednn(b.T, a.T).T
    return onednn_linear(a, b.T if b.T.is_contiguous() else b.contiguous().T)


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b. Half precision that the processor lacks is computed in fp32, as torch's emulation is 30 times slower."""
    if is_emulated(a.dtype, a.device):
        return product(a.float(), b.float()).to(a.dtype)
    return _onednn(a, b) if _prefers_onednn(len(a), b) else a @ b


def _packed(b: Tensor, rows: int) -> Product | None:
    """a @ b, with `b` in oneDNN's own layout, if that is worth having on this processor."""
    if is_emulated(b.dtype, b.device):
        times = repeated_product(b.float(), rows)
        return lambda a: times(a.float()).to(a.dtype)
    if _prefers_onednn(rows, b) or (b.is_cpu and b.itemsize == 2):
        weight = b.T[None].contiguous()[0]  # with two axes, torch would transpose on one thread
        return partial(onednn_linear, weight=torch.ops.mkldnn._reorder_linear_weight(weight, rows))
    return None


def repeated_product(b: Tensor, rows: int) -> Product:
    """a @ b, with `b` arranged once for many `a` of about so many rows."""
    if packed := _packed(b, rows):
        return packed
    parts = math.gcd(b.shape[1], torch.get_num_threads())
    has_blocks = _is_large_fp32(rows, b) and 1 < parts <= b.shape[1] // NARROWEST_BLOCK
    if not (has_blocks and torch.backends.mkl.is_available()):  # only MKL runs a stack's products side by side
        return lambda a: a @ b
    columns = b.unflatten(1, (parts, -1)).transpose(0, 1).contiguous()  # a block for each thread to keep in its cache
    return lambda a: torch.bmm(a.expand(parts, -1, -1), columns).transpose(0, 1).flatten(1)


def repeated_products(bs: Tensor, rows: int) -> Product:
    """Likewise for a stack [D, K, N], from [rows, D, K] to [rows, D, N]."""
    if packed := [times for b in bs if (times := _packed(b, rows))]:
        return lambda a: torch.stack([times(own) for times, own in zip(packed, a.unbind(1), strict=True)], 1)
    return lambda a: torch.bmm(a.transpose(0, 1), bs).transpose(0, 1)


def repeated_linear(weight: Tensor, bias: Tensor | None) -> Product | None:
    """`F.linear` for a search, which meets the same weights at every step. None if torch's own is as quick."""
    if is_emulated(weight.dtype, weight.device):
        weight, bias = weight.float(), None if bias is None else bias.float()
        in_fp32 = repeated_linear(weight, bias) or partial(F.linear, weight=weight, bias=bias)
        return lambda x: in_fp32(x.float()).to(x.dtype)
    if not (_is_large_fp32(FEW_ROWS, weight) and _is_amd()):  # on AMD, MKL is slow with few rows
        return None
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, FEW_ROWS // 2)

    def linear(x: Tensor) -> Tensor:
        has_few_rows = x.shape[:-1].numel() <= FEW_ROWS
        return onednn_linear(x, packed, bias) if has_few_rows or _mkl_is_slow() else F.linear(x, weight, bias)

    return linear


def product_in_chunks(a: Tensor, b: Tensor, rows: int, scratch: Tensor) -> Iterable[Tensor]:
    """a @ b, so many rows at a time. They may lie in `scratch`, which has the shape of the whole."""
    if is_emulated(b.dtype, b.device) or _prefers_onednn(rows, b):  # these allocate, so keep that within the cache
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
