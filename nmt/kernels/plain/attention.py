"""Attention, with the context already projected to the second cell's gates: (a C) W = a (C W)."""

import torch
from torch import Tensor

from nmt.kernels.layout import Sentences, accumulator
from nmt.kernels.plain.gru import apply_gates, gates_backward
from nmt.kernels.plain.ragged import Padded


class Attention:
    """One batch's values [N, 3H] and keys [N, C], forward and backward through its `steps` target positions."""

    def __init__(self, values: Tensor, keys: Tensor, score_weight: Tensor, sentences: Sentences, steps: int) -> None:
        wide = accumulator(keys.dtype)
        self.padded, self.parts = Padded(sentences), [range(len(sentences.lengths))]
        self.values, self.keys = self.padded.unpack(values).to(wide), self.padded.unpack(keys).to(wide).mul_(2)
        self.score_weight = score_weight.to(wide)
        self.hidden = torch.empty_like(self.keys)
        self.d_keys, self.d_score_weight = torch.zeros_like(self.keys), self.keys.new_zeros(self.keys[:, 0].shape)

    def part(self, rows: range) -> "Attention":
        """For one of `parts`: ranges of rows whose recurrences are best run side by side."""
        return self

    def _hidden(self, queries: Tensor) -> Tensor:
        """(tanh(keys + queries) + 1) / 2, as a sigmoid, which is several times quicker. A softmax ignores the 1."""
        return torch.add(self.keys, queries.to(self.keys.dtype)[:, None], alpha=2, out=self.hidden).sigmoid_()

    def step(
        self, labels: Tensor, projected: Tensor, state: Tensor, new_state: Tensor, saved: Tensor, alignment: Tensor
    ) -> None:
        """Attend, and run the second cell. `projected` [B, 3H + C] holds that cell's state term and the query."""
        from_state, queries = projected.tensor_split([self.values.shape[2]], 1)
        scores = (self._hidden(queries) @ (2 * self.score_weight)).where(self.padded.real, -torch.inf)
        alignment[:, : self.padded.longest] = weights = self.padded.trim(scores.softmax(1))
        new_state[:], saved[:] = apply_gates((weights[:, None] @ self.values)[:, 0], from_state, state)

    def step_backward(
        self, labels: Tensor, projected: Tensor, state: Tensor, saved: Tensor, alignment: Tensor,
        carry: Tensor, d_output: Tensor, d_alignment: Tensor, d_input: Tensor, d_scores: Tensor, d_projected: Tensor,
    ) -> None:  # fmt: skip
        """From what `step` had, `carry` (as in `gru_step_backward`) and the readout's two gradients, write the last
        three. `d_input` is the gradient of the attended values."""
        cut = [self.values.shape[2]]
        queries, (d_state, d_queries) = projected.tensor_split(cut, 1)[1], d_projected.tensor_split(cut, 1)
        d_input[:], d_state[:], carry[:] = gates_backward(carry + d_output, saved, state)
        weights = self.padded.trim(alignment).to(self.keys.dtype)
        d_weights = self.padded.trim(d_alignment) + (d_input.to(weights.dtype)[:, None] @ self.values.mT)[:, 0]
        # A rounded alignment does not quite sum to 1; dividing by its sum keeps the score gradients summing to 0.
        mean = (weights * d_weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=0.5)
        d_scores[:, : self.padded.longest] = d_score = weights * (d_weights - mean)
        half_tanh = self._hidden(queries).sub_(0.5)
        self.d_score_weight += 2 * (d_score[:, None] @ half_tanh)[:, 0]
        # The slope is 1 - tanh². For the queries the 1 drops out, because the score gradients sum to 0.
        squares = half_tanh.square_()
        d_queries[:] = (d_score[:, None] @ squares)[:, 0] * (-4 * self.score_weight)
        self.d_keys.addcmul_(squares, d_score[..., None], value=-4)

    def key_gradients(self, queries: Tensor, d_scores: Tensor, d_keys: Tensor, d_score_weight: Tensor) -> None:
        """After the last `step_backward`: write `d_keys` [N, C] and add to `d_score_weight` [C]."""
        total = self.d_keys + self.padded.trim(d_scores).sum(0)[..., None]
        d_keys[: self.padded.tokens] = total[self.padded.real] * self.score_weight
        d_score_weight += self.d_score_weight.sum(0)
