"""Attention, with the context already projected to the second cell's gates: (a C) W = a (C W)."""

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.model.nematus.kernels.layout import AttentionStep, Extent, StepGradients
from nmt.model.nematus.kernels.plain.gru import apply_gates, gru_step_backward
from nmt.model.nematus.kernels.plain.ragged import Padded

LARGEST_EXPONENT = 70  # with |2k| up to this, a query's exponential overflows only where the tanh is saturated


def batch_parts(rows: int, dtype: torch.dtype) -> list[range]:
    """Ranges of rows whose recurrences are best run side by side."""
    return [range(rows)]


class Attention:
    """Over the buffers of values [N, 3H] and keys [N, C]: `begin`, each step, each step backward, `key_gradients`.

    Unlike its Triton twin, it keeps padded copies from `begin` on, so only a graph of the whole pass can replay it.
    """

    def __init__(self, values: Tensor, keys: Tensor, score_weight: Tensor) -> None:
        self.packed, self.score_weight = (values, keys), score_weight
        self.wide, self.widths = accumulator(keys.dtype), [values.shape[1], keys.shape[1]]

    def begin(self, extent: Extent) -> None:
        self.padded, rows = Padded(extent.sentences), extent.batch_rows
        self.values, self.keys = (self.padded.unpack(x).to(self.wide) for x in self.packed)  # [B, S, W]
        self.keys *= 2
        self.factored = not extent.sentences.longest and bool(self.keys.abs().amax() <= LARGEST_EXPONENT)
        if self.factored:
            self.keys.exp_()
        self.offset = self.keys.new_full((), -0.5)
        self.weight = 2 * self.score_weight.to(self.wide).expand(rows, 1, -1)
        self.mask = torch.where(self.padded.real, 0.0, -1e30).to(self.wide)[:, None]
        self.hidden, self.d_keys = torch.empty_like(self.keys), torch.zeros_like(self.keys)
        self.d_weight = torch.zeros_like(self.weight)
        self.steps: list[tuple[Tensor, Tensor]] = []  # each one's `terms`, and its alignment [B, 1, S] unrounded

    def _terms(self, queries: Tensor) -> Tensor:
        """What `_half_tanh` adds to the keys, [B, 1, C]."""
        queries = queries.to(self.wide).unsqueeze(1)
        return (queries * -2).exp_() if self.factored else queries * 2

    def _half_tanh(self, terms: Tensor) -> Tensor:
        """tanh(k + q) / 2 = exp(2k) / (exp(2k) + exp(-2q)) - 1/2, which needs no exponential for each pair."""
        sums = torch.add(self.keys, terms, out=self.hidden)
        return torch.addcdiv(self.offset, self.keys, sums, out=sums) if self.factored else sums.sigmoid_().sub_(0.5)

    def step(self, extent: Extent, step: AttentionStep, new_state: Tensor) -> None:
        """Attend, and run the second cell."""
        _, projected, state, saved, alignment = step
        from_state, queries = projected.split_with_sizes(self.widths, 1)
        terms = self._terms(queries)
        weights = torch.baddbmm(self.mask, self.weight, self._half_tanh(terms).mT).softmax(2)
        self.steps.append((terms, weights))
        alignment[:, None, : self.padded.longest] = weights
        apply_gates(torch.bmm(weights, self.values).squeeze(1).to(state.dtype), from_state, state, new_state, saved)

    def step_backward(self, extent: Extent, step: AttentionStep, gradients: StepGradients) -> None:
        carry, d_output, d_alignment, d_input, d_scores, d_projected = gradients
        d_state, d_queries = d_projected.split_with_sizes(self.widths, 1)
        gru_step_backward(carry.add_(d_output), step.saved, step.state, d_input, d_state)
        real, (terms, weights) = (slice(None), None, slice(self.padded.longest)), self.steps.pop()
        d_weights = torch.baddbmm(d_alignment[real], d_input.to(self.wide).unsqueeze(1), self.values.mT)
        d_scores[real] = d_score = torch._softmax_backward_data(d_weights, weights, 2, self.wide)
        half_tanh = self._half_tanh(terms)
        self.d_weight.baddbmm_(d_score, half_tanh)
        # The slope is 1 - tanh². For the queries the 1 drops out, because the score gradients sum to 0.
        squares, d_score = half_tanh.mul_(half_tanh), -2 * d_score
        torch.mul(torch.bmm(d_score, squares), self.weight, out=d_queries.unsqueeze(1))
        self.d_keys.addcmul_(squares, d_score.mT)

    def key_gradients(
        self, extent: Extent, queries: Tensor, d_scores: Tensor, d_keys: Tensor, d_score_weight: Tensor
    ) -> None:
        """After the last `step_backward`: write `d_keys` [N, C], and add to `d_score_weight` [C]."""
        self.d_keys.add_(self.padded.trim(d_scores).sum(0)[..., None], alpha=0.5).mul_(self.weight)
        self.padded.pack(self.d_keys, d_keys)
        d_score_weight += 2 * self.d_weight.sum((0, 1))
