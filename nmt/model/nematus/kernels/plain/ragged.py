"""Per-sentence products between [T, B, ...] tensors and the packed source tokens.

Entries of a [T, B, S] tensor beyond a sentence's length mean nothing, and are never read.
"""

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.model.nematus.kernels.layout import Sentences


def beyond_the_last(real: Tensor, sentences: Sentences) -> Tensor:
    """For each place that is not `real`, a token of its own among those that follow the last sentence."""
    return sentences.lengths.sum() + (~real).flatten().cumsum(0).view_as(real) - 1


class Padded:
    """Moves between packed tokens [N, W] and padded sentences [B, longest, W]."""

    def __init__(self, sentences: Sentences) -> None:
        self.sentences, self.longest = sentences, sentences.longest or max(int(sentences.lengths.max()), 1)
        positions = torch.arange(self.longest, device=sentences.lengths.device)
        self.real = positions < sentences.lengths[:, None]
        self.index = (sentences.starts[:, None] + positions) * self.real
        self.counts = sentences.lengths.clamp(min=1)[:, None, None]

    def unpack(self, tokens: Tensor) -> Tensor:
        """Padding repeats token 0, so give it zero weight."""
        return tokens.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)

    def pack(self, padded: Tensor, tokens: Tensor) -> None:
        """Padding must be zero, for it may be written after the last sentence."""
        if self.sentences.longest:
            index = self.index.where(self.real, beyond_the_last(self.real, self.sentences))
            tokens.index_copy_(0, index.flatten(), padded.flatten(0, 1).to(tokens.dtype))
        else:
            real = padded.flatten(0, 1).index_select(0, self.real.flatten().nonzero()[:, 0])
            tokens[: len(real)] = real

    def trim(self, weights: Tensor) -> Tensor:
        """[..., B, S] cut to the longest sentence, zero at padding."""
        return weights[..., : self.longest].where(self.real, 0)


def _products(a: Tensor, b: Tensor) -> Tensor:
    return a.to(accumulator(a.dtype)) @ b.to(accumulator(b.dtype))


def gather(
    weights: Tensor, tokens: Tensor, out: Tensor, sentences: Sentences, average: bool = False, add: bool = False
) -> None:
    """out[t, b] = sum over s of weights[t, b, s] tokens[b, s]; with `average`, over the sentence's length."""
    padded = Padded(sentences)
    sums = _products(padded.trim(weights).transpose(0, 1), padded.unpack(tokens))
    sums = (sums / padded.counts if average else sums).transpose(0, 1)
    out[:] = out + sums if add else sums


def dot_tokens(vectors: Tensor, tokens: Tensor, out: Tensor, sentences: Sentences) -> None:
    """out[t, b, s] = vectors[t, b] . tokens[b, s]"""
    padded = Padded(sentences)
    out[..., : padded.longest] = _products(vectors.transpose(0, 1), padded.unpack(tokens).mT).transpose(0, 1)


def scatter(weights: Tensor, vectors: Tensor, out: Tensor, sentences: Sentences, average: bool = False) -> None:
    """out[b, s] = sum over t of weights[t, b, s] vectors[t, b]: the transpose of `gather`."""
    padded = Padded(sentences)
    sums = _products(padded.trim(weights).permute(1, 2, 0), vectors.transpose(0, 1))
    padded.pack(sums / padded.counts if average else sums, out)


def clear_tail_(x: Tensor, sentences: Sentences) -> None:
    """Zero the rows after the last sentence, which are there only to round the token count up."""
    if sentences.longest:
        x.masked_fill_(torch.arange(len(x), device=x.device)[:, None] >= sentences.lengths.sum(), 0)
    else:
        x[int(sentences.lengths.sum()) :] = 0
