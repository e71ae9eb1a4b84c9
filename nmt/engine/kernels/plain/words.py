"""Embeddings and dropout. An id of -1 is no word: it embeds to zero."""

import torch
from torch import Tensor


def embed(ids: Tensor, table: Tensor, out: Tensor, scale: float) -> None:
    out[:] = table[ids].where(ids[:, None] >= 0, 0) * scale


def embed_backward_(ids: Tensor, d_out: Tensor, d_table: Tensor, touched: Tensor | None, scale: float) -> None:
    """Add to `d_table`, and mark those rows in `touched`."""
    real = ids >= 0
    d_table.index_add_(0, ids[real], d_out[real].to(d_table.dtype), alpha=scale)
    if touched is not None:
        touched[ids[real]] = 1


def clear_touched_(d_table: Tensor, touched: Tensor) -> None:
    d_table.index_fill_(0, touched.nonzero()[:, 0], 0)
    touched.zero_()


def dropout_(x: Tensor, rate: float, seed: Tensor, site: int) -> None:
    """The same seed and site give the same mask, so this is also its own backward pass."""
    generator = torch.Generator(x.device).manual_seed(hash((int(seed), site)))
    kept = torch.rand(x.shape, generator=generator, device=x.device) >= rate
    torch.mul(x.where(kept, 0), 1 / (1 - rate), out=x)
