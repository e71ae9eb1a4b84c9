"""Attention over packed tokens. B sentences, H heads, T queries and S keys in the longest."""

import sys

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.model.transformer.kernels.layout import Attended, BiasSums, Pairing, Projections, Sentences
from nmt.model.transformer.kernels.plain import long_attention

LONG_SENTENCE = 80  # tokens. From here on, a CPU is quicker at one sentence at a time.


def tile_tokens(dtype: torch.dtype) -> int:
    """The most tokens in a tile of `Sentences`. These operations use no tiles."""
    return sys.maxsize // 2


class _Padded:
    """Moves between packed tokens [N, W] and padded heads [B, H, longest, head width], a head's row at a time."""

    def __init__(self, sentences: Sentences, pairing: Pairing) -> None:
        starts = sentences.starts[: max(int(sentences.of_token.max()), 0) + 2].long()
        lengths, self.width = starts.diff(), pairing.head_width
        positions = torch.arange(longest := max(int(lengths.max()), 1), device=starts.device)
        self.real, self.heads = positions < lengths[:, None], torch.arange(pairing.heads, device=starts.device)
        self.tokens = ((starts[:-1, None] + positions) * self.real)[:, None]  # padding repeats token 0
        sentence, position = self.real.nonzero().T
        self.rows = ((sentence * (pairing.heads * longest) + position)[:, None] + self.heads * longest).flatten()

    def unpack(self, tokens: Tensor) -> Tensor:
        apart = tokens.stride(0) // self.width  # other projections' heads may lie between one token's and the next's
        rows = tokens.as_strided(((len(tokens) - 1) * apart + len(self.heads), self.width), (self.width, 1))
        index = torch.add(self.heads[:, None], self.tokens, alpha=apart)
        return rows.index_select(0, index.flatten()).unflatten(0, index.shape).to(accumulator(tokens.dtype))

    def pack(self, padded: Tensor, tokens: Tensor) -> Tensor:
        real = padded.flatten(0, 2).index_select(0, self.rows).view(-1, tokens.shape[1])
        tokens[: len(real)], tokens[len(real) :] = real, 0
        return real


def _sides(pairing: Pairing) -> tuple[_Padded, _Padded]:
    asking = _Padded(pairing.queries, pairing)
    return asking, asking if pairing.keys is pairing.queries else _Padded(pairing.keys, pairing)


def _weights(pairing: Pairing, queries: Tensor, keys: Tensor, real_keys: Tensor) -> Tensor:
    """[B, H, T, S]"""
    seen, scores = real_keys[:, None, None], queries @ keys.mT
    if pairing.causal:  # then padding comes after all that a real query sees
        seen = seen.new_ones(scores.shape[2:]).tril()
    mask = torch.where(seen, 0.0, -1e30).to(scores.dtype)
    return torch.add(mask, scores, alpha=pairing.head_width**-0.5, out=scores).softmax(3)


def _is_long_on_a_cpu(pairing: Pairing) -> bool:
    starts = pairing.queries.starts
    return starts.is_cpu and int(starts.diff().max()) >= LONG_SENTENCE


def attend(pairing: Pairing, inputs: Projections, out: Attended) -> None:
    """Write `out`. Tokens of no sentence get zeros."""
    if _is_long_on_a_cpu(pairing):
        long_attention.attend(pairing, inputs, out)
        return
    asking, asked = _sides(pairing)
    weights = _weights(pairing, asking.unpack(inputs.queries), asked.unpack(inputs.keys), asked.real)
    asking.pack(weights @ asked.unpack(inputs.values), out.mixed)


def attend_backward(
    pairing: Pairing, inputs: Projections, out: Attended, d_mixed: Tensor, d: Projections, sums: BiasSums
) -> None:
    """Write the inputs' gradients `d`, and add their column sums to `sums`."""
    if _is_long_on_a_cpu(pairing):
        long_attention.attend_backward(pairing, inputs, out, d_mixed, d, sums)
        return
    asking, asked = _sides(pairing)
    queries, keys = asking.unpack(inputs.queries), asked.unpack(inputs.keys)
    weights = _weights(pairing, queries, keys, asked.real).mul_(asking.real[:, None, :, None].to(queries.dtype))
    d_padded = asking.unpack(d_mixed)
    sums.values[0] += asked.pack(weights.mT @ d_padded, d.values).sum(0)
    d_scores = torch._softmax_backward_data(d_padded @ asked.unpack(inputs.values).mT, weights, 3, weights.dtype)
    d_scores *= pairing.head_width**-0.5
    sums.queries[0] += asking.pack(d_scores @ keys, d.queries).sum(0)
    asked.pack(d_scores.mT @ queries, d.keys)
