"""Attention's scores in a search. The plain model would hold a value for each hypothesis, position and unit."""

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.engine.kernels.plain.host import rows_at_once


def search_scores(keys: Tensor, queries: Tensor, weight: Tensor, padding: Tensor) -> Tensor:
    """[B, K, S], as in `Attention.scores`. tanh(x) = 2 sigmoid(2x) - 1, and a CPU's sigmoid is three times as fast."""
    wide, sentences = accumulator(keys.dtype), rows_at_once(keys, queries.shape[1] * keys[0].numel())
    weight, doubled = weight[0].to(wide), 2 * queries[:, :, None].to(wide)
    parts = zip(doubled.split(sentences), keys[:, None].split(sentences), strict=True)
    sums = torch.cat([torch.add(query, key, alpha=2).sigmoid_() @ weight for query, key in parts])
    return (2 * sums - weight.sum()).to(keys.dtype).masked_fill_(padding[:, None], -torch.inf)
