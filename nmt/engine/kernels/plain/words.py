"""Embeddings and dropout. An id of -1 is no word: it embeds to zero."""

import numpy as np
import torch
from torch import Tensor

from nmt.engine.kernels.plain import host


def embed(ids: Tensor, table: Tensor, out: Tensor, scale: float) -> None:
    torch.mul(table.index_select(0, ids.clamp(min=0)).masked_fill_(ids[:, None] < 0, 0), scale, out=out)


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
    add_dropped(None, x, rate, seed, site, out=x)


def add_dropped(base: Tensor | None, x: Tensor, rate: float, seed: Tensor, site: int, out: Tensor) -> None:
    """out = base + dropout(x), in one sweep."""
    if rate:
        base = x.new_zeros(()) if base is None else base
        torch.addcmul(base, x, _kept(x, rate, seed, site).to(x.dtype), value=1 / (1 - rate), out=out)
    else:
        out.copy_(x) if base is None else torch.add(base, x, out=out)


def _kept(x: Tensor, rate: float, seed: Tensor, site: int) -> Tensor:
    """Ones and zeros in the shape of `x`."""
    if not host.can_see(seed):
        key = _mixed(seed.long() * 1021 + site)
        return _mixed(torch.arange(x.numel(), device=x.device).view(x.shape) * 0x2C1B3C6D + key) >= int(rate * 2**32)
    # Each draw serves four values, which makes this ten times as fast as torch's generator.
    bits = np.random.SFC64([int(seed), site]).random_raw(-(-x.numel() // 4)).view(np.int16)[: x.numel()]
    return torch.from_numpy(bits).view(x.shape).ge_(int(rate * 2**16) - 2**15)


def _mixed(bits: Tensor) -> Tensor:
    """A hash to 32 bits."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x5BD1E995)):
        bits = bits & 0xFFFFFFFF
        bits = (bits ^ (bits >> shift)) * factor
    return bits & 0xFFFFFFFF
