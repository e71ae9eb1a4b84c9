"""What the Nematus model's stages share: its kernels, the batch on the device, and room for the largest shape."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from nmt.data.batches import Batch, Shape
from nmt.engine.kernels.plain.matmul import minds_new_sizes
from nmt.engine.passes import Setup
from nmt.engine.workspace import NO_WORD, Inbox, Workspace, round_up
from nmt.model.nematus.kernels import load_kernels
from nmt.model.nematus.kernels.layout import Sentences

DROPOUT_SITES = ("source words", "annotations", "target words", "readout")


class PackedBatch(NamedTuple):
    seed: Any
    update_sentences: Any
    starts: Any  # of the source sentences
    lengths: Any
    source: Any
    labels: Any  # the target words, without padding
    label_slots: Any  # each one's slot
    slot_labels: Any  # and for each slot, where its word is among those
    previous: Any  # for each slot, the word before


class NematusWorkspace(Workspace):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.recurrent, shapes = load_kernels(setup.kernels), setup.shapes
        self.blocks.setdefault("output", self.blocks["target_embedding"])  # if they are tied
        self.units, self.annotation_width = self.blocks["initial"].value.shape
        self.word_width = self.blocks["output"].value.shape[1]
        self.rows = max(shape.rows for shape in shapes)
        self.positions = round_up(max(shape.source_steps for shape in shapes))
        self.source_tokens = max(shape.source_tokens for shape in shapes)
        self.target_tokens = max(shape.target_tokens for shape in shapes)
        self.slots = max(shape.rows * shape.target_steps for shape in shapes)  # the decoder's: [step, row]

        sizes = 1, 1, self.rows, self.rows, self.source_tokens, *[self.target_tokens] * 2, *[self.slots] * 2
        self.inbox = Inbox(PackedBatch, sizes, setup)
        self.batch = self.inbox.on_device
        self.longest: int | None = None  # of `Sentences`, for the pass under way

    def shape(self, batch: Batch) -> Shape:
        """Token counts are rounded up only for the sake of graphs and compiled products."""
        is_eager = self.device.type == "cpu" and self.setup.kernels == "plain" and not self.setup.is_replayed
        if not is_eager or minds_new_sizes(self.dtype):
            return batch.shape
        source, target = (max(len(side.ids), 1) for side in (batch.source, batch.target))
        return batch.shape._replace(source_tokens=source, target_tokens=target)

    def pack(self, batch: Batch) -> Tensor:
        """The batch as the device will hold it. Rows beyond its sentences are empty."""
        packed, inbox = self.inbox.blank()
        rows, steps, sentences = batch.shape.rows, batch.shape.target_steps, len(batch.source.lengths)
        inbox.seed[0], inbox.update_sentences[0] = batch.seed, batch.sentences
        inbox.lengths[:sentences], inbox.lengths[sentences:] = batch.source.lengths, 0
        inbox.starts[:] = np.cumsum(inbox.lengths) - inbox.lengths
        inbox.source[: len(batch.source.ids)] = batch.source.ids
        words = np.full((steps, rows), NO_WORD)
        words[:, :sentences] = batch.target.padded(steps, NO_WORD).T
        slots = np.flatnonzero(words != NO_WORD)
        inbox.labels[: len(slots)], inbox.label_slots[: len(slots)] = words.take(slots), slots
        inbox.slot_labels[slots], inbox.previous[rows : steps * rows] = np.arange(len(slots)), words[:-1].ravel()
        return packed

    def sentences(self, rows: int) -> Sentences:
        return Sentences(self.batch.starts[:rows], self.batch.lengths[:rows], self.longest)

    def dropout_(self, x: Tensor, site: str) -> None:
        """Forward on a value, or backward on its gradient."""
        if self.model.config.dropout:
            self.ops.dropout_(x, self.model.config.dropout, self.batch.seed[0], DROPOUT_SITES.index(site))

    def embed(self, side: str, ids: Tensor, words: Tensor) -> None:
        self.look_up(f"{side}_embedding", ids, words, self.model.encoder.embedding.scale)
        self.dropout_(words, f"{side} words")

    def embed_backward(self, side: str, ids: Tensor, d_words: Tensor) -> None:
        self.dropout_(d_words, f"{side} words")
        self.look_up_backward(f"{side}_embedding", ids, d_words, self.model.encoder.embedding.scale)


def by_step(buffer: Tensor, rows: int, steps: int) -> Tensor:
    """The start of a [tokens, W] buffer, as [steps, rows, W]."""
    return buffer[: steps * rows].unflatten(0, (steps, rows))
