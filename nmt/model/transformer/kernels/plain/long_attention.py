"""Attention over long sentences on a CPU: one at a time, by torch's flash attention, which never stores the scores."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.model.transformer.kernels.layout import Attended, BiasSums, Pairing, Projections, Sentences

_flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
_flash_backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _spans(sentences: Sentences) -> list[slice]:
    """Each sentence's tokens."""
    starts = sentences.starts[: int(sentences.of_token.max()) + 2].tolist()
    return [slice(start, end) for start, end in pairwise(starts)]


def _pairs(pairing: Pairing) -> Iterator[tuple[slice, slice]]:
    return zip(_spans(pairing.queries), _spans(pairing.keys), strict=True)


def _by_head(tokens: Tensor, pairing: Pairing) -> Tensor:
    """[tokens, W] as [1, heads, tokens, head width]."""
    return tokens.unflatten(1, (pairing.heads, -1)).transpose(0, 1)[None]


def _operands(pairing: Pairing, *tensors: Tensor) -> list[Tensor]:
    return [_by_head(tokens, pairing).to(accumulator(tokens.dtype)) for tokens in tensors]


def attend(pairing: Pairing, inputs: Projections, out: Attended) -> None:
    out.mixed.zero_()
    for asking, asked in _pairs(pairing):
        operands = _operands(pairing, inputs.queries[asking], inputs.keys[asked], inputs.values[asked])
        mixed, normalizers = _flash(*operands, is_causal=pairing.causal)
        _by_head(out.mixed[asking], pairing).copy_(mixed)
        out.normalizers[asking] = normalizers[0].T


def attend_backward(
    pairing: Pairing, inputs: Projections, out: Attended, d_mixed: Tensor, d: Projections, sums: BiasSums
) -> None:
    for gradient in d:
        gradient.zero_()
    for asking, asked in _pairs(pairing):
        own = inputs.queries[asking], inputs.keys[asked], inputs.values[asked]
        operands = _operands(pairing, d_mixed[asking], *own, out.mixed[asking])
        found = _flash_backward(*operands, out.normalizers[asking].T[None], 0.0, pairing.causal)
        for gradient, span, values in zip(d, (asking, asked, asked), found, strict=True):
            _by_head(gradient[span], pairing).copy_(values)
    sums.queries[0] += d.queries.sum(0, dtype=sums.queries.dtype)
    sums.values[0] += d.values.sum(0, dtype=sums.values.dtype)
