"""What the Transformer's stages share: its kernels, the batch on the device, and each stack's vectors."""

from typing import NamedTuple

import torch
from torch import Tensor

from nmt.engine.passes import Setup
from nmt.engine.workspace import Workspace
from nmt.model.transformer.config import TransformerConfig
from nmt.model.transformer.kernels import load_kernels
from nmt.model.transformer.kernels.layout import Sums
from nmt.model.transformer.passes.layout import BLOCKS, embedding_blocks
from nmt.model.transformer.passes.packing import Packer


class Vector(NamedTuple):
    """A bias, or a norm's gain or shift."""

    value: Tensor
    master: Tensor
    sums: Sums


class TransformerWorkspace(Workspace):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.config: TransformerConfig = self.model.config
        self.layer_ops = load_kernels(setup.kernels)
        self.packer = Packer(setup, self.layer_ops.tile_tokens(self.dtype))
        self.batch = self.packer.inbox.on_device
        self.most_tokens = {"encoder": self.packer.source_counts[-1], "decoder": self.packer.target_counts[-1]}
        self.blocks["output"] = self.blocks[embedding_blocks(self.config)["output"]]
        self.width = self.blocks["output"].value.shape[1]
        self._sums = {
            stack: self.buffer(self.layer_ops.SUM_COPIES, len(self.blocks[f"{stack}.vectors"].value), wide=True)
            for stack in BLOCKS
        }

    def vector(self, first: str, last: str | None = None) -> Vector:
        """The parameter of that name, or all from the `first` to the `last`."""
        stack = first.partition(".")[0]
        block, span = self.blocks[f"{stack}.vectors"], self.weights.within_block(first, last or first)
        return Vector(block.value[span], block.master[span], self._sums[stack][:, span])

    def finish_vectors(self, stack: str) -> None:
        """Write their gradients, and clear their sums for the next pass."""
        torch.sum(self._sums[stack], 0, out=self.blocks[f"{stack}.vectors"].gradient)
        self._sums[stack].zero_()
