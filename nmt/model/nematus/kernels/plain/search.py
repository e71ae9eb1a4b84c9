"""Attention's scores in a search. The plain model would hold a value for each hypothesis, position and unit."""

import numpy as np
import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.engine.kernels.plain.host import rows_at_once


def search_scores(keys: Tensor, queries: Tensor, weight: Tensor, padding: Tensor) -> Tensor:
    """[B, K, S], as in `Attention.scores`. tanh(x) = 2 sigmoid(2x) - 1, and a CPU's sigmoid is three times as fast."""
    wide, sentences = accumulator(keys.dtype), min(rows_at_once(keys, queries.shape[1] * keys[0].numel()), len(keys))
    weight, doubled = weight[0].to(wide), 2 * queries[:, :, None].to(wide)
    # glibc cannot reuse torch's aligned blocks once small ones lie between them, so a long target would take gigabytes.
    scratch = torch.from_numpy(np.empty((sentences, queries.shape[1], *keys.shape[1:]), f"f{wide.itemsize}"))
    sums = []
    for query, key in zip(doubled.split(sentences), keys[:, None].split(sentences), strict=True):
        hidden = scratch[: len(key)]
        torch.add(query, key if key.dtype == wide else hidden.copy_(key), alpha=2, out=hidden)
        sums.append(hidden.sigmoid_() @ weight)
    return (2 * torch.cat(sums) - weight.sum()).to(keys.dtype).masked_fill_(padding[:, None], -torch.inf)
