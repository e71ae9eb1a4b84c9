"""A matrix that stores only some of its rows: the form that the gradient of an embedding table takes."""

from functools import cache
from types import ModuleType

import torch

from nmt.hardware import row_sparse_plain

DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
SMALL_BYTES = 4 << 20  # adding less than this in place takes no longer than a launch, and torch's is the quicker


class RowSparse:
    """Row `ids[k]` of a matrix with `rows` rows is `values[k]`; all its other rows are zero.

    Results may share their `ids` with an operand, so never write to them. Autograd does not see these operations.
    """

    # Sizes are kept as Python numbers because asking a tensor for them is a real share of a small add.
    __slots__ = ("ids", "values", "count", "_kind")

    def __init__(self, ids: torch.Tensor, values: torch.Tensor, rows: int) -> None:
        if ids.dtype != torch.int64 or values.dtype not in DTYPES or ids.device != values.device:
            raise ValueError("ids must be int64 and values floating-point, on one device.")
        if ids.dim() != 1 or values.dim() != 2 or len(ids) != len(values) or not values.shape[1] or rows < 0:
            raise ValueError(f"Expected ids [k] and values [k, width], not {list(ids.shape)} and {list(values.shape)}.")
        if len(ids) and not bool((ids[0] >= 0) & (ids[-1] < rows) & (ids.diff() > 0).all()):
            raise ValueError(f"ids must be sorted, unique, at least 0 and below {rows}.")
        self.ids, self.values, self.count = ids.contiguous(), values.detach().contiguous(), len(ids)
        self._kind = rows, values.shape[1], values.dtype, values.device

    @classmethod
    def from_dense(cls, matrix: torch.Tensor) -> "RowSparse":
        """Every row, sharing the memory of a contiguous matrix: adding in place updates that matrix."""
        if not matrix.is_contiguous():
            raise ValueError("The matrix must be contiguous, or adding in place would update a copy of it.")
        return cls(torch.arange(len(matrix), device=matrix.device), matrix, len(matrix))

    @classmethod
    def from_sparse_coo(cls, matrix: torch.Tensor) -> "RowSparse":
        """Repeated rows, as in the gradient of `nn.Embedding(sparse=True)`, are summed."""
        if matrix.layout != torch.sparse_coo or matrix.dim() != 2:
            raise ValueError(f"Expected a sparse_coo matrix, not a {matrix.layout} tensor of {list(matrix.shape)}.")
        matrix = matrix.detach().coalesce()
        if matrix.sparse_dim() == 1:
            return cls(matrix.indices()[0], matrix.values(), len(matrix))
        ids, rows = matrix.indices()[0].unique_consecutive(return_inverse=True)
        values = matrix.values().new_zeros(len(ids), matrix.shape[1])
        return cls(ids, values.index_put_((rows, matrix.indices()[1]), matrix.values()), len(matrix))

    def to_sparse_coo(self) -> torch.Tensor:
        """A coalesced tensor that shares this one's memory."""
        return torch.sparse_coo_tensor(
            self.ids[None], self.values, self.shape, is_coalesced=True, check_invariants=False
        )

    def to_dense(self) -> torch.Tensor:
        return self.values.new_zeros(self.shape).index_copy_(0, self.ids, self.values)

    @property
    def shape(self) -> tuple[int, int]:
        return self._kind[:2]

    def __add__(self, other: "RowSparse") -> "RowSparse":
        return add(self, other)

    def __sub__(self, other: "RowSparse") -> "RowSparse":
        return subtract(self, other)

    def __iadd__(self, other: "RowSparse") -> "RowSparse":
        return add(self, other, out=self)

    def __isub__(self, other: "RowSparse") -> "RowSparse":
        return subtract(self, other, out=self)

    def __repr__(self) -> str:
        rows, width, dtype, device = self._kind
        return f"RowSparse({self.count} rows of {rows} x {width}, {dtype}, {device})"

    def _like(self, ids: torch.Tensor, values: torch.Tensor) -> "RowSparse":
        """A result, whose ids need no checking."""
        result = object.__new__(RowSparse)
        result.ids, result.values, result.count, result._kind = ids, values, ids.numel(), self._kind
        return result


def add(lhs: RowSparse, rhs: RowSparse, out: RowSparse | None = None) -> RowSparse:
    """lhs + rhs. `out` may be either operand, if it holds every row that the other does."""
    return _combine(lhs, rhs, 1, out)


def subtract(lhs: RowSparse, rhs: RowSparse, out: RowSparse | None = None) -> RowSparse:
    """lhs - rhs. `out` may be either operand, if it holds every row that the other does."""
    return _combine(lhs, rhs, -1, out)


def _combine(lhs: RowSparse, rhs: RowSparse, sign: int, out: RowSparse | None) -> RowSparse:
    if not isinstance(lhs, RowSparse) or not isinstance(rhs, RowSparse):
        raise TypeError("Both operands must be RowSparse: convert with from_dense or from_sparse_coo.")
    if lhs._kind != rhs._kind:
        raise ValueError(f"{lhs} and {rhs} differ in shape, dtype or device.")
    if out is None:
        return _into_new(lhs, rhs, sign)
    if out is not lhs and out is not rhs:
        raise ValueError("out must be one of the two operands.")
    other = rhs if out is lhs else lhs
    if sign > 0 and out.count == out._kind[0] and 0 < other.values.nbytes <= SMALL_BYTES:
        try:
            out.values.index_add_(0, other.ids, other.values)
            return out
        except RuntimeError:  # torch refuses operands that share memory, before it writes anything
            pass
    _in_place(other, sign, out, out is lhs)
    return out


def _into_new(lhs: RowSparse, rhs: RowSparse, sign: int) -> RowSparse:
    if not rhs.count:
        return lhs._like(lhs.ids, lhs.values.clone())
    if not lhs.count:
        return lhs._like(rhs.ids, rhs.values * sign)
    if lhs.count == rhs.count == lhs._kind[0]:
        return lhs._like(lhs.ids, torch.add(lhs.values, rhs.values, alpha=sign))
    return lhs._like(*_backend(lhs.values.is_cuda).merge(lhs.ids, lhs.values, rhs.ids, rhs.values, sign))


def _in_place(other: RowSparse, sign: int, out: RowSparse, out_is_lhs: bool) -> None:
    rows = other.ids if out.count == out._kind[0] else _positions(other, out)
    target, values = out.values, other.values
    if -values.nbytes < values.data_ptr() - target.data_ptr() < target.nbytes:  # they overlap
        values = values.clone()
    if other.count == out.count:  # the same rows
        a, b = (target, values) if out_is_lhs else (values, target)
        torch.add(a, b, alpha=sign, out=target)
        return
    if sign < 0 and not out_is_lhs:
        target, sign = target.neg_(), 1
    if other.count:
        _backend(target.is_cuda).scatter(target, rows, values, sign)


def _positions(part: RowSparse, whole: RowSparse) -> torch.Tensor:
    positions = torch.searchsorted(whole.ids, part.ids)
    if part.count > whole.count or not torch.equal(whole.ids[positions.clamp(max=whole.count - 1)], part.ids):
        raise ValueError(f"{whole} lacks some rows of the other operand, so it cannot take the result in place.")
    return positions


@cache
def _backend(on_gpu: bool) -> ModuleType:
    if not on_gpu:
        return row_sparse_plain
    from nmt.hardware import row_sparse_kernels  # Triton is not installed on every platform

    return row_sparse_kernels
