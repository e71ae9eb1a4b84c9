"""Layers that the families share."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shortcut = Callable[[Tensor], Tensor]  # the same map by a quicker route, which a search may lend to a layer


class Linear(nn.Linear):
    shortcut: Shortcut | None = None

    def reset_parameters(self) -> None:
        """Left to `Model.initialize`, so that large layers are drawn only once."""

    def forward(self, x: Tensor) -> Tensor:
        return self.shortcut(x) if self.shortcut else F.linear(x, self.weight, self.bias)


class StackedLinear(nn.Module):
    """Several linear maps of one input, with their outputs side by side."""

    shortcut: Shortcut | None = None

    def __init__(self, maps: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(maps, outputs, inputs))
        self.bias = nn.Parameter(torch.empty(maps, outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if self.shortcut:
            return self.shortcut(x)
        return F.linear(x, self.weight.flatten(0, 1), None if self.bias is None else self.bias.flatten())
