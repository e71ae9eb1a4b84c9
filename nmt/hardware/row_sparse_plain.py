"""Row-sparse addition in plain PyTorch: what runs on a CPU, and what the Triton kernels must equal."""

import torch


def merge(
    lhs_ids: torch.Tensor, lhs: torch.Tensor, rhs_ids: torch.Tensor, rhs: torch.Tensor, sign: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and values of lhs + sign * rhs."""
    ids, rows = torch.cat([lhs_ids, rhs_ids]).unique(return_inverse=True)
    out = lhs.new_zeros(len(ids), lhs.shape[1]).index_copy_(0, rows[: len(lhs_ids)], lhs)
    scatter(out, rows[len(lhs_ids) :], rhs, sign)
    return ids, out


def scatter(target: torch.Tensor, rows: torch.Tensor, values: torch.Tensor, sign: int) -> None:
    """target[rows] += sign * values, for distinct rows."""
    target.index_add_(0, rows, values, alpha=sign)
