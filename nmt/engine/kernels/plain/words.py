"""Embeddings and dropout. An id of -1 is no word: it embeds to zero."""

import torch
from torch import Tensor

from nmt.engine.kernels.plain import host


def embed(ids: Tensor, table: Tensor, out: Tensor, scale: float) -> None:
    out[:] = table[ids].where(ids[:, None] >= 0, 0) * scale


def embed_backward_(ids: Tensor, d_out: Tensor, d_table: Tensor, touched: Tensor | None, scale: float) -> None:
    """Add to `d_table`, and mark those rows in `touched`."""
    rows = ids.clamp(min=0).long()  # no word adds zeros to row 0
    d_table.index_add_(0, rows, d_out.where(ids[:, None] >= 0, 0).to(d_table.dtype), alpha=scale)
    if touched is not None:
        touched.index_fill_(0, rows, 1)


def clear_touched_(d_table: Tensor, touched: Tensor) -> None:
    d_table.index_fill_(0, touched.nonzero()[:, 0], 0) if host.can_see(touched) else d_table.zero_()
    touched.zero_()


def dropout_(x: Tensor, rate: float, seed: Tensor, site: int) -> None:
    """The same seed and site give the same mask, so this is also its own backward pass."""
    if host.can_see(seed):
        kept = torch.rand(x.shape, generator=torch.Generator().manual_seed(hash((int(seed), site)))) >= rate
    else:
        key = _mixed(seed.long() * 1021 + site)
        kept = _mixed(torch.arange(x.numel(), device=x.device).view(x.shape) * 0x2C1B3C6D + key) >= int(rate * 2**32)
    torch.mul(x.where(kept, 0), 1 / (1 - rate), out=x)


def _mixed(bits: Tensor) -> Tensor:
    """A hash to 32 bits."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x5BD1E995)):
        bits = bits & 0xFFFFFFFF
        bits = (bits ^ (bits >> shift)) * factor
    return bits & 0xFFFFFFFF
