"""Attention, with the context already projected to the second cell's gates: (a C) W = a (C W)."""

import torch
from torch import Tensor

from nmt.kernels.layout import Sentences, accumulator
from nmt.kernels.plain.gru import apply_gates, gru_step_backward
from nmt.kernels.plain.ragged import Padded

LARGEST_EXPONENT = 70  # with |2k| up to this, a query's exponential overflows only where the tanh is saturated


class Attention:
    """One batch's values [N, 3H] and keys [N, C], forward and then backward through its `steps` target positions.

    A step's `labels` [B] are negative where the target has ended. What is computed for those rows is not used.
    """

    def __init__(self, values: Tensor, keys: Tensor, score_weight: Tensor, sentences: Sentences, steps: int) -> None:
        self.wide, rows = accumulator(keys.dtype), len(sentences.lengths)
        self.padded, self.parts, self.widths = Padded(sentences), [range(rows)], [values.shape[1], keys.shape[1]]
        self.values, self.keys = (self.padded.unpack(x).to(self.wide) for x in (values, keys))  # [B, S, W]
        self.factored = bool(self.keys.mul_(2).abs().amax() <= LARGEST_EXPONENT)
        if self.factored:
            self.keys.exp_()
        self.offset = self.keys.new_tensor(-0.5)
        self.weight = 2 * score_weight.to(self.wide).expand(rows, 1, -1)
        self.mask = torch.where(self.padded.real, 0.0, -1e30).to(self.wide)[:, None]
        self.hidden, self.d_keys = torch.empty_like(self.keys), torch.zeros_like(self.keys)
        self.d_weight = torch.zeros_like(self.weight)
        self.alignments: list[Tensor] = []  # [B, 1, S], not rounded

    def part(self, rows: range) -> "Attention":
        """For one of `parts`: ranges of rows whose recurrences are best run side by side."""
        return self

    def _half_tanh(self, queries: Tensor) -> Tensor:
        """tanh(k + q) / 2 = exp(2k) / (exp(2k) + exp(-2q)) - 1/2, which needs no exponential for each pair."""
        keys, exponents, hidden = self.keys, queries.to(self.wide).unsqueeze(1) * -2, self.hidden
        if self.factored:
            return torch.addcdiv(self.offset, keys, torch.add(keys, exponents.exp_(), out=hidden), out=hidden)
        return torch.sub(keys, exponents, out=hidden).sigmoid_().add_(self.offset)

    def step(
        self, labels: Tensor, projected: Tensor, state: Tensor, new_state: Tensor, saved: Tensor, alignment: Tensor
    ) -> None:
        """Attend, and run the second cell. `projected` [B, 3H + C] holds that cell's state term and the query."""
        from_state, queries = projected.split_with_sizes(self.widths, 1)
        weights = torch.bmm(self.weight, self._half_tanh(queries).mT).add_(self.mask).softmax(2)
        self.alignments.append(weights)
        alignment[:, None, : self.padded.longest] = weights
        apply_gates(torch.bmm(weights, self.values).squeeze(1).to(state.dtype), from_state, state, new_state, saved)

    def step_backward(
        self, labels: Tensor, projected: Tensor, state: Tensor, saved: Tensor, alignment: Tensor,
        carry: Tensor, d_output: Tensor, d_alignment: Tensor, d_input: Tensor, d_scores: Tensor, d_projected: Tensor,
    ) -> None:  # fmt: skip
        """From what `step` had, `carry` (as in `gru_step_backward`) and the readout's two gradients, write the last
        three. `d_input` is the gradient of the attended values."""
        d_state, d_queries = d_projected.split_with_sizes(self.widths, 1)
        gru_step_backward(carry.add_(d_output), saved, state, d_input, d_state)
        real = slice(None), None, slice(self.padded.longest)
        d_weights = torch.bmm(d_input.to(self.wide).unsqueeze(1), self.values.mT).add_(d_alignment[real])
        d_scores[real] = d_score = torch._softmax_backward_data(d_weights, self.alignments.pop(), 2, self.wide)
        half_tanh = self._half_tanh(projected[:, self.widths[0] :])
        self.d_weight += torch.bmm(d_score, half_tanh)
        # The slope is 1 - tanh². For the queries the 1 drops out, because the score gradients sum to 0.
        squares, d_score = half_tanh.mul_(half_tanh), -2 * d_score
        d_queries.unsqueeze(1).copy_(torch.bmm(d_score, squares).mul_(self.weight))
        self.d_keys.addcmul_(squares, d_score.mT)

    def key_gradients(self, queries: Tensor, d_scores: Tensor, d_keys: Tensor, d_score_weight: Tensor) -> None:
        """After the last `step_backward`: write `d_keys` [N, C], and add to `d_score_weight` [C]."""
        self.d_keys.add_(self.padded.trim(d_scores).sum(0)[..., None], alpha=0.5).mul_(self.weight)
        d_keys[: self.padded.tokens] = self.padded.pack(self.d_keys)
        d_score_weight += 2 * self.d_weight.sum((0, 1))
