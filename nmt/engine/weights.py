"""The plain model's parameters, moved into one flat buffer that the model and the kernels share."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from nmt.engine.queues import Lane, Milestone
from nmt.errors import UserError
from nmt.measure.device import Precision


def trained_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """A tied one is listed once, and a frozen one not at all."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


class Update(NamedTuple):
    """Groups that the optimiser updates together, after those of the `Update` before."""

    lane: Lane
    groups: tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """A group is the unit in which gradients are exchanged and weights updated. A block is what one kernel reads."""

    groups: dict[str, dict[str, list[str]]]  # group -> block -> the parameters that are stacked to form it
    updates: tuple[Update, ...]  # in the order in which the next pass needs them
    looked_up: tuple[str, ...] = ()  # groups that are one embedding, which no product reads
    single_rows: tuple[str, ...] = ()  # matrices whose one row is not padded to many

    @classmethod
    def one_group(cls, model: nn.Module) -> "Layout":
        return cls({"all": {name: [name] for name in trained_parameters(model)}}, (Update(Lane.MAIN, ("all",)),))

    def require_covers(self, parameters: Iterable[str]) -> None:
        """A parameter that is left out would never train."""
        placed = [name for blocks in self.groups.values() for names in blocks.values() for name in names]
        updated = [group for update in self.updates for group in update.groups]
        for listed, expected in (
            (Counter(placed), Counter(parameters)),
            (Counter(updated), Counter(list(self.groups))),
        ):
            if wrong := [*(listed - expected), *(expected - listed)]:
                raise ValueError(f"The layout must hold each of these exactly once: {', '.join(wrong)}")


class Block(NamedTuple):
    """A padded matrix [outputs, inputs] or vector [outputs]."""

    value: Tensor  # in the compute type, unless it is only ever looked up
    gradient: Tensor  # in the master type, times the loss scale
    master: Tensor


class Weights:
    """Widths are padded with zeros, which stay zero because their gradients are."""

    def __init__(self, model: Any, layout: Layout, device: torch.device, precision: Precision, multiple: int) -> None:
        self.model, self.layout, self.device, self.precision = model, layout, device, precision
        self._parameters = trained_parameters(model)
        layout.require_covers(self._parameters.keys())
        self._places: dict[str, tuple[int, list[int]]] = {}  # offset and padded shape
        self.groups: dict[str, slice] = {}
        size = 0
        for group, blocks in layout.groups.items():
            start = size
            for name in (name for names in blocks.values() for name in names):
                shape = list(self._parameters[name].shape)
                axes = (-1,) if self._is_vector(name) or name in layout.single_rows else (-1, -2)
                for axis in axes[: len(shape)]:
                    shape[axis] += -shape[axis] % multiple
                self._places[name] = size, shape
                size += math.prod(shape)
            self.groups[group] = slice(start, size)

        self.master = torch.zeros(size, dtype=precision.master, device=device)
        self.gradient = torch.zeros_like(self.master)
        self.cost = torch.zeros((), dtype=torch.float64, device=device)  # summed over the batch, like the gradient
        self.copies: dict[str, Tensor] = {}  # by group, in the compute type
        self.touched: dict[str, Tensor] = {}  # by looked-up group: outside these rows, its gradient is zero
        self.owed: dict[str, Tensor] = {}  # likewise: how many updates each row has yet to get
        self.updated = {group: Milestone() for group in self.groups}  # a pass waits for these before it reads
        self.load(self.master, self._parameters)
        for name, view in self.named(self.master).items():
            self._parameters[name].data = view
        for rest in (*model.buffers(), *(frozen for frozen in model.parameters() if not frozen.requires_grad)):
            rest.data = rest.data.to(device, precision.master if rest.is_floating_point() else rest.dtype)

    def _is_vector(self, name: str) -> bool:
        return name.endswith("bias") or self._parameters[name].dim() == 1

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """A buffer of this layout, as unpadded views by parameter name."""
        return {
            name: flat[offset : offset + math.prod(shape)].view(shape)[tuple(map(slice, self._parameters[name].shape))]
            for name, (offset, shape) in self._places.items()
        }

    def require_in_place(self) -> None:
        """A parameter that the model has replaced would never see an update."""
        for name, view in self.named(self.master).items():
            if self.model.get_parameter(name).data_ptr() != view.data_ptr():
                raise UserError(
                    f"The model replaces its parameter {name} as it runs. Change it in place, or not at all."
                )

    def load(self, flat: Tensor, values: Mapping[str, Tensor]) -> None:
        for name, view in self.named(flat).items():
            view.copy_(values[name].detach())
        self.refresh_copies()

    def refresh_copies(self) -> None:
        for group, copy in self.copies.items():
            copy.copy_(self.master[self.groups[group]])

    def within_block(self, first: str, last: str) -> slice:
        """Where the parameters from `first` to `last` lie in their flattened block."""
        blocks = (names for blocks in self.layout.groups.values() for names in blocks.values())
        origin = self._places[next(names for names in blocks if first in names)[0]][0]
        end, shape = self._places[last]
        return slice(self._places[first][0] - origin, end + math.prod(shape) - origin)

    def blocks(self) -> dict[str, Block]:
        """The views that the kernels use. From now on, the copies and the touched rows are kept."""
        blocks: dict[str, Block] = {}
        for group, span in self.groups.items():
            values, gradient = self.master[span], self.gradient[span]
            if group not in self.layout.looked_up and self.precision.compute != values.dtype:
                values = self.copies[group] = values.to(self.precision.compute)
            for block, names in self.layout.groups[group].items():
                (start, shape), (last, last_shape) = self._places[names[0]], self._places[names[-1]]
                own = slice(start - span.start, last - span.start + math.prod(last_shape))
                view = (-1,) if self._is_vector(names[0]) else (-1, shape[-1])
                blocks[block] = Block(*(flat[own].view(view) for flat in (values, gradient, self.master[span])))
        for name in self.layout.looked_up:
            self.touched[name] = self.master.new_ones(len(blocks[name].value), dtype=torch.int32)
            self.owed[name] = torch.zeros_like(self.touched[name])
        return blocks
