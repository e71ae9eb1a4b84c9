"""Gradients from the plain model, by autograd."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nmt.data.batches import Batch, filler
from nmt.data.corpus import EOS
from nmt.engine.passes import Complete, Packed, Probe, Setup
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
        self.setup, self.weights, self.model = setup, setup.weights, setup.weights.model
        for name, gradient in self.weights.named(self.weights.gradient).items():
            self.model.get_parameter(name).grad = gradient

    def pack(self, batch: Batch) -> Packed:
        """The update's sentences, the share's, both sides' lengths, and both sides' ids. A filler row holds one eos."""
        sentences, sides = len(batch.source.lengths), (batch.source, batch.target)
        exact = max(sentences, 1), *(int(side.lengths.max(initial=1)) for side in sides)
        rows, *steps = size = batch.shape[:3] if self.setup.is_replayed else exact
        lengths = [np.pad(side.lengths, (0, rows - sentences), constant_values=1) for side in sides]
        ids = [
            np.pad(side.padded(own, EOS), ((0, rows - sentences), (0, 0)), constant_values=EOS).ravel()
            for side, own in zip(sides, steps, strict=True)
        ]
        buffer = torch.from_numpy(np.concatenate([[batch.sentences, sentences], *lengths, *ids]).astype(np.int64))
        return Packed(size, buffer.pin_memory() if self.weights.device.type == "cuda" else buffer, batch.seed)

    def compute(self, packed: Packed, complete: Complete) -> None:
        (rows, source_steps, target_steps), weights, precision = packed.size, self.weights, self.weights.precision
        buffer = packed.buffer.to(weights.device, non_blocking=True)
        parts = buffer.split([2, rows, rows, rows * source_steps, rows * target_steps])
        (update_sentences, sentences), source_length, target_length, source, target = parts
        inputs = source.view(rows, -1), source_length, target.view(rows, -1), target_length
        if packed.seed is not None:
            torch.manual_seed(packed.seed)
        weights.gradient.zero_()
        with _WideProducts() if is_emulated(precision.compute, weights.device) else nullcontext():
            with torch.autocast(weights.device.type, precision.compute, precision.compute != precision.master):
                costs = self.model.train()(*inputs, label_smoothing=self.setup.label_smoothing)
            cost = costs.where(torch.arange(rows, device=weights.device) < sentences, 0).sum(dtype=torch.float64)
            (cost * self.setup.loss_scale / update_sentences).backward()
        weights.cost.copy_(cost.detach())
        complete(*weights.groups)

    def rehearsals(self) -> list[Batch]:
        return [filler(shape) for shape in self.setup.shapes]

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        """Compute the batch again, and give each module's output, and then its gradient, as they arise."""
        seen: list[tuple[str, Probe]] = []

        def note(phase: str, module: str, tensor: str, values: Tensor) -> None:
            seen.append((phase, Probe(module, tensor, values.detach().abs().amax())))  # NaN and infinity survive

        def watch(name: str, module: nn.Module, inputs: object, output: object) -> None:
            first = next((x for x in tree_leaves(output) if isinstance(x, Tensor) and x.is_floating_point()), None)
            if first is not None and first.requires_grad and first.numel():  # masks may hold infinities
                note("forward", name, "output", first)
                first.register_hook(partial(note, "backward", name, "gradient of the output"))

        modules = self.model.named_modules()
        hooks = [module.register_forward_hook(partial(watch, name or "loss")) for name, module in modules]
        try:
            self.compute(self.pack(batch), lambda *groups: None)
        finally:
            for hook in hooks:
                hook.remove()
        return iter(seen)
