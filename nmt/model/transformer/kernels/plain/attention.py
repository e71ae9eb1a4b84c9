"""Attention over packed tokens. B sentences, H heads, T queries and S keys in the longest."""

import sys

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.model.transformer.kernels.layout import Attended, BiasSums, Pairing, Projections, Sentences


def tile_tokens(dtype: torch.dtype) -> int:
    """The most tokens in a tile of `Sentences`. These operations use no tiles."""
    return sys.maxsize // 2


class _Padded:
    """Moves between packed tokens [N, W] and padded heads [B, H, longest, head width]."""

    def __init__(self, sentences: Sentences, pairing: Pairing) -> None:
        starts = sentences.starts[: max(int(sentences.of_token.max()), 0) + 2].long()
        lengths, self.shape = starts.diff(), (pairing.heads, pairing.head_width)
        positions = torch.arange(max(int(lengths.max()), 1), device=starts.device)
        self.real = positions < lengths[:, None]
        self.index = ((starts[:-1, None] + positions) * self.real).flatten()  # padding repeats token 0
        self.dim = pairing.heads * pairing.head_width

    def unpack(self, tokens: Tensor) -> Tensor:
        padded = tokens[:, : self.dim].index_select(0, self.index).view(*self.real.shape, *self.shape).transpose(1, 2)
        return padded.to(accumulator(tokens.dtype), memory_format=torch.contiguous_format).contiguous()

    def pack(self, padded: Tensor, tokens: Tensor) -> Tensor:
        real = padded.transpose(1, 2)[self.real].flatten(1)
        tokens[: len(real), : self.dim] = real
        tokens[len(real) :] = 0
        return real


def _weights(pairing: Pairing, queries: Tensor, keys: Tensor, real_keys: Tensor) -> Tensor:
    """[B, H, T, S]"""
    seen = real_keys[:, None, None]
    if pairing.causal:
        seen = seen.expand(-1, 1, queries.shape[2], -1).tril()
    mask = torch.where(seen, 0.0, -1e30).to(queries.dtype)
    return torch.add(mask, queries @ keys.mT, alpha=pairing.head_width**-0.5).softmax(3)


def attend(pairing: Pairing, inputs: Projections, out: Attended) -> None:
    """Write `out`. Tokens of no sentence get zeros."""
    asking, asked = _Padded(pairing.queries, pairing), _Padded(pairing.keys, pairing)
    weights = _weights(pairing, asking.unpack(inputs.queries), asked.unpack(inputs.keys), asked.real)
    asking.pack(weights @ asked.unpack(inputs.values), out.mixed)


def attend_backward(
    pairing: Pairing, inputs: Projections, out: Attended, d_mixed: Tensor, d: Projections, sums: BiasSums
) -> None:
    """Write the inputs' gradients `d`, and add their column sums to `sums`."""
    asking, asked = _Padded(pairing.queries, pairing), _Padded(pairing.keys, pairing)
    queries, keys, values = asking.unpack(inputs.queries), asked.unpack(inputs.keys), asked.unpack(inputs.values)
    d_padded = asking.unpack(d_mixed).masked_fill_(~asking.real[:, None, :, None], 0)
    weights = _weights(pairing, queries, keys, asked.real)
    d_scores = torch._softmax_backward_data(d_padded @ values.mT, weights, 3, weights.dtype)
    d_scores *= pairing.head_width**-0.5
    sums.queries[0, : asking.dim] += asking.pack(d_scores @ keys, d.queries).sum(0)
    asked.pack(d_scores.mT @ queries, d.keys)
    sums.values[0, : asked.dim] += asked.pack(weights.mT @ d_padded, d.values).sum(0)
