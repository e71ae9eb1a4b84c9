"""What all stages share: the operations, the weights, the batch on the device, and room for the largest shape."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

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


class Inbox(NamedTuple):
    """The parts of the one buffer in which a batch arrives. What is unused holds NO_WORD."""

    seed: Any
    update_sentences: Any
    starts: Any  # of the source sentences
    lengths: Any
    source: Any
    labels: Any  # the target words, without padding
    label_slots: Any  # each one's slot
    slot_labels: Any  # and for each slot, where its word is among those
    previous: Any  # for each slot, the word before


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
        self.target_tokens = max(shape.target_tokens for shape in shapes)
        self.slots = max(shape.rows * shape.target_steps for shape in shapes)  # the decoder's: [step, row]

        sizes = 1, 1, self.rows, self.rows, self.source_tokens, *[self.target_tokens] * 2, *[self.slots] * 2
        self._bounds = np.cumsum([_round_up(size) for size in sizes]).tolist()
        self._inbox = torch.zeros(self._bounds[-1], dtype=torch.int32, device=self.device)
        self.batch = Inbox(*self._inbox.tensor_split(self._bounds[:-1]))

    def pack(self, batch: Batch) -> Tensor:
        """The batch as the device will hold it. Rows beyond its sentences are empty."""
        packed = torch.empty(len(self._inbox), dtype=torch.int32, pin_memory=self.device.type == "cuda")
        packed.numpy().fill(NO_WORD)
        inbox = Inbox(*np.split(packed.numpy(), self._bounds[:-1]))
        rows, steps, sentences = batch.shape.rows, batch.shape.target_steps, len(batch.source.lengths)
        inbox.seed[0], inbox.update_sentences[0] = batch.seed, batch.sentences
        inbox.lengths[:sentences], inbox.lengths[sentences:] = batch.source.lengths, 0
        inbox.starts[:] = np.cumsum(inbox.lengths) - inbox.lengths
        inbox.source[: len(batch.source.ids)] = batch.source.ids
        words = np.full((steps, rows), NO_WORD)
        words[:, :sentences] = batch.target.padded(steps, NO_WORD).T
        slots = np.flatnonzero(words != NO_WORD)
        inbox.labels[: len(slots)], inbox.label_slots[: len(slots)] = words.flat[slots], slots
        inbox.slot_labels[slots], inbox.previous[rows : steps * rows] = np.arange(len(slots)), words[:-1].ravel()
        return packed

    def receive(self, packed: Tensor) -> None:
        self._inbox.copy_(packed, non_blocking=True)

    def sentences(self, rows: int) -> Sentences:
        return Sentences(self.batch.starts[:rows], self.batch.lengths[:rows])

    def buffer(self, *shape: int, wide: bool = False) -> Tensor:
        return torch.zeros(shape, dtype=self.wide if wide else self.dtype, device=self.device)

    def dropout_(self, x: Tensor, site: str) -> None:
        """Forward on a value, or backward on its gradient."""
        if self.model.config.dropout:
            self.ops.dropout_(x, self.model.config.dropout, self.batch.seed[0], DROPOUT_SITES.index(site))

    def embed(self, side: str, ids: Tensor, words: Tensor) -> None:
        self.ops.embed(ids, self.blocks[f"{side}_embedding"].value, words, self.model.encoder.embedding.scale)
        self.dropout_(words, f"{side} words")

    def embed_backward(self, side: str, ids: Tensor, d_words: Tensor) -> None:
        self.dropout_(d_words, f"{side} words")
        gradient, touched = self.blocks[f"{side}_embedding"].gradient, self.weights.touched.get(f"{side}_embedding")
        self.ops.embed_backward_(ids, d_words, gradient, touched, self.model.encoder.embedding.scale)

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


def by_step(buffer: Tensor, rows: int, steps: int) -> Tensor:
    """The start of a [tokens, W] buffer, as [steps, rows, W]."""
    return buffer[: steps * rows].unflatten(0, (steps, rows))
