"""The plain model's parameters, moved into one flat buffer that the model and the kernels share."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from nmt.measure.device import Precision
from nmt.model.nematus import Nematus

# group -> block -> the parameters that are stacked to form it. A group is the unit in which
# gradients are exchanged and weights are updated.
LAYOUT = {
    "source_embedding": {"source_embedding": ["encoder.embedding.weight"]},
    "encoder": {
        "encoder_input": ["encoder.forward_cell.input.weight", "encoder.backward_cell.input.weight"],
        "encoder_bias": ["encoder.forward_cell.input.bias", "encoder.backward_cell.input.bias"],
        "encoder_recurrent": ["encoder.forward_cell.recurrent.weight", "encoder.backward_cell.recurrent.weight"],
    },
    "target_embedding": {"target_embedding": ["decoder.embedding.weight"]},
    "decoder": {
        "memory": [
            "decoder.second_cell.input.weight",
            "decoder.attention.key.weight",
            "decoder.readout.context.weight",
        ],
        "initial": ["decoder.initial.weight"],
        "initial_bias": ["decoder.initial.bias"],
        "previous": ["decoder.first_cell.input.weight", "decoder.readout.previous.weight"],
        "previous_bias": ["decoder.first_cell.input.bias", "decoder.readout.previous.bias"],
        "first_recurrent": ["decoder.first_cell.recurrent.weight"],
        "middle": ["decoder.second_cell.recurrent.weight", "decoder.attention.query.weight"],
        "middle_bias": ["decoder.second_cell.recurrent.bias", "decoder.attention.query.bias"],
        "score": ["decoder.attention.score.weight"],
        "readout_state": ["decoder.readout.state.weight"],
    },
    "output": {"output": ["decoder.output.weight"], "output_bias": ["decoder.output.bias"]},
}


class Block(NamedTuple):
    """A padded matrix [outputs, inputs] or vector [outputs]."""

    value: Tensor  # in the compute type, unless it is only ever looked up
    gradient: Tensor  # in the master type, times the loss scale


class Weights:
    """Widths are padded with zeros, which stay zero because their gradients are."""

    def __init__(self, model: Nematus, device: torch.device, precision: Precision, multiple: int = 1) -> None:
        self.model, self.device, self.precision = model, device, precision
        self._parameters = dict(model.named_parameters())  # a tied output weight is not listed
        self._places: dict[str, tuple[int, list[int]]] = {}  # offset and padded shape
        self.groups: dict[str, slice] = {}
        size = 0
        for group, blocks in LAYOUT.items():
            start = size
            for name in (name for names in blocks.values() for name in names if name in self._parameters):
                shape = list(self._parameters[name].shape)
                for axis in (-1,) if name.endswith(("bias", "score.weight")) else (-1, -2):
                    shape[axis] += -shape[axis] % multiple
                self._places[name] = size, shape
                size += math.prod(shape)
            self.groups[group] = slice(start, size)

        self.master = torch.zeros(size, dtype=precision.master, device=device)
        self.gradient = torch.zeros_like(self.master)
        self.cost = torch.zeros((), dtype=torch.float64, device=device)  # summed over the batch, like the gradient
        self.copies: dict[str, Tensor] = {}  # by group, in the compute type
        self.looked_up = ["source_embedding"] + ["target_embedding"] * (not model.config.tie_embeddings)
        self.touched: dict[str, Tensor] = {}  # for each of those: outside these rows, its gradient is zero
        self.load(self.master, self._parameters)
        for name, view in self.named(self.master).items():
            self._parameters[name].data = view

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """A buffer of this layout, as unpadded views by parameter name."""
        return {
            name: flat[offset : offset + math.prod(shape)].view(shape)[tuple(map(slice, self._parameters[name].shape))]
            for name, (offset, shape) in self._places.items()
        }

    def load(self, flat: Tensor, values: Mapping[str, Tensor]) -> None:
        for name, view in self.named(flat).items():
            view.copy_(values[name].detach())
        self.refresh_copies()

    def refresh_copies(self) -> None:
        for group, copy in self.copies.items():
            copy.copy_(self.master[self.groups[group]])

    def blocks(self) -> dict[str, Block]:
        """The views that the kernels use. From now on, the copies and the touched rows are kept."""
        blocks: dict[str, Block] = {}
        for group, span in self.groups.items():
            values, gradient = self.master[span], self.gradient[span]
            if group not in self.looked_up and self.precision.compute != values.dtype:
                values = self.copies[group] = values.to(self.precision.compute)
            for block, names in LAYOUT[group].items():
                if names[0] not in self._places:
                    blocks[block] = blocks["target_embedding"]
                    continue
                (start, shape), (last, last_shape) = self._places[names[0]], self._places[names[-1]]
                own = slice(start - span.start, last - span.start + math.prod(last_shape))
                view = (-1,) if "bias" in block else (-1, shape[-1])
                blocks[block] = Block(values[own].view(view), gradient[own].view(view))
        for name in self.looked_up:
            self.touched[name] = self.master.new_ones(len(blocks[name].value), dtype=torch.int32)
        return blocks
