"""The encoder's recurrence: direction 0 reads from the left, direction 1 from the right.

`saved`, `old` and `d_state` have a row for each token, in any one order. Here that is step by step, longest sentence
first, so that a step's rows lie together.
"""

import torch
from torch import Tensor

from nmt.engine.kernels.layout import accumulator
from nmt.engine.kernels.plain.matmul import repeated_products
from nmt.model.nematus.kernels.layout import EncoderTape, Sentences
from nmt.model.nematus.kernels.plain.gru import apply_gates, gru_step_backward, prepare_gru_backward
from nmt.model.nematus.kernels.plain.ragged import beyond_the_last


class _Steps:
    def __init__(self, sentences: Sentences) -> None:
        lengths, order = sentences.lengths.long().sort(descending=True)
        step = torch.arange(sentences.longest or int(lengths[0]), device=order.device)[:, None]
        starts, live = sentences.starts[order], step < lengths
        tokens = torch.stack([starts + step, starts + lengths - step - 1], 2)  # [step, row, direction]
        if sentences.longest:  # rows that have run out go on over the spare tokens, whose gradient is zero
            self.rows = [len(lengths)] * sentences.longest
            tokens = tokens.where(live[..., None], beyond_the_last(live, sentences)[..., None])
        else:
            self.rows, tokens = live.sum(1).tolist(), tokens[live]
        self.slots = (2 * tokens + torch.arange(2, device=order.device)).flatten()

    def whole(self, by_step: Tensor) -> Tensor:
        """[N, 2 W] as [all steps' rows, 2, W]."""
        return by_step[: sum(self.rows)].unflatten(1, (2, -1))

    def split(self, by_step: Tensor) -> tuple[Tensor, ...]:
        return self.whole(by_step).split_with_sizes(self.rows)

    def take(self, by_token: Tensor) -> Tensor:
        width = by_token.shape[1]
        return by_token.view(-1, width // 2).index_select(0, self.slots).view(-1, width)

    def put(self, by_token: Tensor, by_step: Tensor) -> None:
        width = by_token.shape[1] // 2
        by_token.view(-1, width).index_copy_(0, self.slots, by_step.view(-1, width))


def encode(tape: EncoderTape, from_input: Tensor, annotations: Tensor) -> None:
    """From the input projections [N, 2 3H], write the annotations [N, C]."""
    weight, saved, old, sentences, _, dim = tape
    order, times = _Steps(sentences), repeated_products(weight.mT, len(sentences.lengths))
    states, last = old.new_empty(sum(order.rows), 2 * dim), old.new_zeros(len(sentences.lengths), 2, dim)
    olds = []
    for x, gates, new in zip(*map(order.split, (order.take(from_input), saved, states)), strict=True):
        olds.append(state := last[: len(new)])
        apply_gates(x, times(state), state, last := new, gates)
    if olds:
        torch.cat(olds, out=old[: len(states)].unflatten(1, (2, -1)))
    order.put(annotations, states)


def encode_backward(tape: EncoderTape, d_annotations: Tensor, d_input: Tensor, d_state: Tensor) -> None:
    """Write the gradients [N, 2 3H] of the input projections and of the recurrent product."""
    weight, saved, old, sentences, _, dim = tape
    order, times = _Steps(sentences), repeated_products(weight, len(sentences.lengths))
    d_inputs = d_input.new_empty(sum(order.rows), 6 * dim)
    prepare_gru_backward(*map(order.whole, (saved, old, d_inputs, d_state)))
    carries = order.split(order.take(d_annotations).to(accumulator(weight.dtype)))
    by_step = list(zip(carries, *map(order.split, (saved, old, d_inputs, d_state)), strict=True))
    for step, (carry, *others) in reversed(list(enumerate(by_step))):
        gru_step_backward(carry, *others)
        if step:
            carries[step - 1][: len(carry)] += carry.add_(times(others[-1]))
    order.put(d_input, d_inputs)
