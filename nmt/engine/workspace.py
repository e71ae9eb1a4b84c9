"""What the stages of any family's explicit passes share: kernels, weights, buffers and the batch on the device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Generic, TypeVar

import torch
from torch import Tensor

from nmt.engine.kernels import load_kernels
from nmt.engine.kernels.layout import accumulator
from nmt.engine.passes import Setup
from nmt.engine.queues import Lane, Milestone

NO_WORD = -1
Parts = TypeVar("Parts")


def round_up(size: int, multiple: int = 16) -> int:
    return size + -size % multiple


class Inbox(Generic[Parts]):
    """The one buffer of integers in which a batch arrives, cut into named parts. What is unused holds NO_WORD."""

    def __init__(self, parts: Callable[..., Parts], sizes: Sequence[int], setup: Setup) -> None:
        self._parts, self._queue = parts, setup.queue
        cuts = [0, *accumulate(map(round_up, sizes))]
        self._spans = [slice(*ends) for ends in pairwise(cuts)]
        self._buffer = torch.zeros(cuts[-1], dtype=torch.int32, device=setup.weights.device)
        self._arrived, self._free = Milestone(), Milestone()
        self.on_device = parts(*(self._buffer[span] for span in self._spans))

    def blank(self) -> tuple[Tensor, Parts]:
        """A buffer on the host, and its parts as arrays to fill."""
        packed = torch.empty(self._buffer.shape, dtype=torch.int32, pin_memory=self._buffer.is_cuda)
        values = packed.numpy()
        values.fill(NO_WORD)
        return packed, self._parts(*[values[span] for span in self._spans])

    @contextmanager
    def holding(self, packed: Tensor) -> Iterator[None]:
        """Around a whole pass. The copy overlaps the optimiser's step that follows the pass before."""
        with self._queue.lane(Lane.THIRD, after=self._free):
            self._buffer.copy_(packed, non_blocking=True)
            self._queue.announce(self._arrived)
        self._queue.wait_for(self._arrived)
        yield
        self._queue.join()
        self._queue.announce(self._free)


class Workspace:
    def __init__(self, setup: Setup) -> None:
        self.setup, self.weights, self.blocks = setup, setup.weights, setup.weights.blocks()
        self.ops, self.model = load_kernels(setup.kernels), setup.weights.model
        self.device, self.dtype = setup.weights.device, setup.weights.precision.compute
        self.wide = accumulator(self.dtype)

    def buffer(self, *shape: int, wide: bool = False) -> Tensor:
        return torch.zeros(shape, dtype=self.wide if wide else self.dtype, device=self.device)

    def look_up(self, block: str, ids: Tensor, words: Tensor, scale: float) -> None:
        self.setup.catch_up(block, ids)
        self.ops.embed(ids, self.blocks[block].value, words, scale)

    def look_up_backward(self, block: str, ids: Tensor, d_words: Tensor, scale: float) -> None:
        self.ops.embed_backward_(ids, d_words, self.blocks[block].gradient, self.weights.touched.get(block), scale)

    def clear_embeddings(self) -> None:
        """Their gradients are only added to. A tied one starts from the output layer's instead."""
        for name, touched in self.weights.touched.items():
            self.ops.clear_touched_(self.blocks[name].gradient, touched)

    def linear(self, x: Tensor, block: str, out: Tensor, add: Tensor | str | None = None) -> None:
        """out = x W' + add, where `add` names a bias or is `out` itself."""
        self.ops.matmul(x, self.blocks[block].value.T, out, self.blocks[add].value if isinstance(add, str) else add)

    def input_gradient(self, d_out: Tensor, block: str, d_x: Tensor, add: bool = False) -> None:
        self.ops.matmul(d_out, self.blocks[block].value, d_x, d_x if add else None)

    def weight_gradient(self, d_out: Tensor, x: Tensor, block: str) -> None:
        self.ops.matmul(d_out.T, x, self.blocks[block].gradient)

    def bias_gradient(self, d_out: Tensor, block: str) -> None:
        self.ops.column_sums(d_out, self.blocks[block].gradient)
