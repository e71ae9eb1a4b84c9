"""What all stages share: the operations, the weights, the batch on the device, and room for the largest shape."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nmt.data.batches import Batch, Shape
from nmt.kernels.layout import Sentences, accumulator
from nmt.passes.weights import Weights

NO_WORD = -1
DROPOUT_SITES = ("source words", "annotations", "target words", "readout")


class Probe(NamedTuple):
    """A tensor that a diagnosis looks at."""

    module: str
    tensor: str
    values: Tensor


def _round_up(size: int) -> int:
    return size + -size % 16


class Workspace:
    def __init__(self, ops: ModuleType, weights: Weights, shapes: Sequence[Shape]) -> None:
        self.ops, self.weights, self.blocks = ops, weights, weights.blocks()
        self.model, self.device, self.dtype = weights.model, weights.device, weights.precision.compute
        self.wide = accumulator(self.dtype)
        self.units, self.annotation_width = self.blocks["initial"].value.shape
        self.word_width = self.blocks["output"].value.shape[1]
        self.rows = max(shape.rows for shape in shapes)
        self.positions = _round_up(max(shape.source_steps for shape in shapes))
        self.source_tokens = max(shape.source_tokens for shape in shapes)
        self.target_tokens = max(shape.rows * shape.target_steps for shape in shapes)

        # One buffer, so that a batch arrives in one copy.
        sizes = 1, 1, self.rows, self.rows, self.source_tokens, self.target_tokens, self.target_tokens
        self._bounds = np.cumsum([_round_up(size) for size in sizes]).tolist()
        self._inbox = torch.zeros(self._bounds[-1], dtype=torch.int32, device=self.device)
        seed, count, self._starts, self._lengths, self.source, self.previous, self.labels = self._inbox.tensor_split(
            self._bounds[:-1]
        )
        self.seed, self.update_sentences = seed[0], count[0]

    def pack(self, batch: Batch) -> Tensor:
        """The batch as the device will hold it. Rows beyond its sentences are empty."""
        packed = torch.empty(len(self._inbox), dtype=torch.int32, pin_memory=self.device.type == "cuda")
        packed.numpy().fill(NO_WORD)
        seed, count, starts, lengths, source, previous, labels = np.split(packed.numpy(), self._bounds[:-1])
        rows, steps, sentences = batch.shape.rows, batch.shape.target_steps, len(batch.source.lengths)
        seed[0], count[0] = batch.seed, batch.sentences
        lengths[:sentences], lengths[sentences:] = batch.source.lengths, 0
        starts[:] = np.cumsum(lengths) - lengths
        source[: len(batch.source.ids)] = batch.source.ids
        labels[: steps * rows].reshape(steps, rows)[:, :sentences] = batch.target.padded(steps, NO_WORD).T
        previous[rows : steps * rows] = labels[: (steps - 1) * rows]
        return packed

    def receive(self, packed: Tensor) -> None:
        self._inbox.copy_(packed, non_blocking=True)

    def sentences(self, rows: int) -> Sentences:
        return Sentences(self._starts[:rows], self._lengths[:rows])

    def buffer(self, *shape: int, wide: bool = False) -> Tensor:
        return torch.zeros(shape, dtype=self.wide if wide else self.dtype, device=self.device)

    def dropout_(self, x: Tensor, site: str) -> None:
        """Forward on a value, or backward on its gradient."""
        if self.model.config.dropout:
            self.ops.dropout_(x, self.model.config.dropout, self.seed, DROPOUT_SITES.index(site))

    def linear(self, x: Tensor, block: str, out: Tensor, add: Tensor | str | None = None) -> None:
        """out = x W' + add, where `add` names a bias or is `out` itself."""
        self.ops.matmul(x, self.blocks[block].value.T, out, self.blocks[add].value if isinstance(add, str) else add)

    def input_gradient(self, d_out: Tensor, block: str, d_x: Tensor, add: bool = False) -> None:
        self.ops.matmul(d_out, self.blocks[block].value, d_x, d_x if add else None)

    def weight_gradient(self, d_out: Tensor, x: Tensor, block: str, bias: str | None = None) -> None:
        self.ops.matmul(d_out.T, x, self.blocks[block].gradient)
        if bias:
            self.ops.column_sums(d_out, self.blocks[bias].gradient)


def by_step(buffer: Tensor, rows: int, steps: int) -> Tensor:
    """The start of a [tokens, W] buffer, as [steps, rows, W]."""
    return buffer[: steps * rows].unflatten(0, (steps, rows))
