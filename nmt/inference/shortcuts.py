"""Quicker routes through a model's linear layers on a CPU, from copies of their weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from nmt.engine.kernels.plain.matmul import repeated_linear
from nmt.model.layers import Linear, Shortcut, StackedLinear


class Shortcuts:
    """Good for as long as the weights stay as they are, so the layers have them only on loan."""

    @torch.no_grad()
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.routes: dict[Linear | StackedLinear, Shortcut] = {}
        for layer in model.modules():
            if isinstance(layer, Linear | StackedLinear) and layer.weight.is_cpu:
                bias = None if layer.bias is None else layer.bias.flatten()
                if route := repeated_linear(layer.weight.flatten(0, -2), bias):
                    self.routes[layer] = route

    def __reduce__(self) -> tuple[type, tuple[nn.Module]]:
        """oneDNN's weights can be neither pickled nor copied, so a copy arranges its own."""
        return Shortcuts, (self.model,)

    @contextmanager
    def lent(self) -> Iterator[None]:
        try:
            for layer, route in self.routes.items():
                layer.shortcut = route
            yield
        finally:
            for layer in self.routes:
                layer.shortcut = None
