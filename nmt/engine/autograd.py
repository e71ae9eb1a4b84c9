"""Gradients from the plain model, by autograd."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from nmt.data.batches import Batch, filler
from nmt.data.corpus import EOS
from nmt.engine.passes import Complete, Probe, Setup
from nmt.measure.device import is_emulated


class _WideProducts(TorchDispatchMode):
    """Computes products in fp32 and rounds the result, which is what torch's slow emulation amounts to."""

    PRODUCTS = tuple(getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm"))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self.PRODUCTS:
            return func(*(operand.float() for operand in args), **kwargs or {}).to(args[-1].dtype)
        return func(*args, **kwargs or {})


class AutogradPasses:
    def __init__(self, setup: Setup) -> None:
        self.weights, self.model, self.shapes = setup.weights, setup.weights.model, setup.shapes
        self.smoothing, self.loss_scale = setup.label_smoothing, setup.loss_scale
        for name, gradient in self.weights.named(self.weights.gradient).items():
            self.model.get_parameter(name).grad = gradient

    def pack(self, batch: Batch) -> tuple[Batch, list[Tensor]]:
        sides = ((side.padded(side.lengths.max(initial=0), EOS), side.lengths) for side in (batch.source, batch.target))
        return batch, [torch.as_tensor(array) for side in sides for array in side]

    def compute(self, packed: tuple[Batch, list[Tensor]], complete: Complete) -> None:
        (batch, tensors), weights, precision = packed, self.weights, self.weights.precision
        weights.gradient.zero_()
        weights.cost.zero_()
        if len(batch.source.lengths):
            torch.manual_seed(batch.seed)
            inputs = [tensor.to(weights.device, non_blocking=True) for tensor in tensors]
            with _WideProducts() if is_emulated(precision.compute, weights.device) else nullcontext():
                with torch.autocast(weights.device.type, precision.compute, precision.compute != precision.master):
                    costs = self.model.train()(*inputs, label_smoothing=self.smoothing)
                cost = costs.sum(dtype=torch.float64)
                (cost * self.loss_scale / batch.sentences).backward()
            weights.cost.copy_(cost.detach())
        complete(*weights.groups)

    def rehearsals(self) -> list[Batch]:
        return [filler(shape) for shape in self.shapes]

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        """Compute the batch again, and give each module's output, and then its gradient, as they arise."""
        seen: list[tuple[str, Probe]] = []

        def note(phase: str, module: str, tensor: str, values: Tensor) -> None:
            seen.append((phase, Probe(module, tensor, values.detach().abs().amax())))  # NaN and infinity survive

        def watch(name: str, module: nn.Module, inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
            output = output[0] if isinstance(output, tuple) else output
            note("forward", name, "output", output)
            output.register_hook(partial(note, "backward", name, "gradient of the output"))

        modules = self.model.named_modules()
        hooks = [module.register_forward_hook(partial(watch, name or "loss")) for name, module in modules]
        try:
            self.compute(self.pack(batch), lambda *groups: None)
        finally:
            for hook in hooks:
                hook.remove()
        return iter(seen)
