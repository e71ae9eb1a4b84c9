"""Passes with no graphs of their own, replayed whole: one CUDA graph for each length of a batch's longest sentence."""

import pickle
import random
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nmt.data.batches import Batch, Shape, filler
from nmt.engine.passes import Complete, Packed, Passes, Probe, Setup
from nmt.engine.queues import Queue


class NotReplayable(Exception):
    """Its message says what the model does that a graph cannot repeat."""


def square(shape: Shape) -> Shape:
    """Both sides are padded to the same length, since a graph for each pair of lengths would be thousands."""
    steps = max(shape.source_steps, shape.target_steps)
    return Shape(shape.rows, steps, steps, shape.rows * steps, shape.rows * steps)


class ReplayedPasses:
    def __init__(self, setup: Setup, make_passes: Callable[[Setup], Passes]) -> None:
        self.queue, self.weights = setup.queue, setup.weights
        self.shapes = sorted({square(shape) for shape in setup.shapes}, key=lambda shape: -shape.target_tokens)
        self.inner = make_passes(replace(setup, queue=Queue(), shapes=self.shapes, is_replayed=True))
        buffers = [self.pack(batch).buffer for batch in self.rehearsals()]
        self.inbox = torch.empty_like(max(buffers, key=len), device=self.weights.device)
        self._pass = self._checked_pass

    def pack(self, batch: Batch) -> Packed:
        return self.inner.pack(replace(batch, shape=square(batch.shape)))

    def rehearsals(self) -> list[Batch]:
        return [filler(shape) for shape in self.shapes]

    def compute(self, packed: Packed, complete: Complete) -> None:
        self.queue.join()  # the whole of the optimiser's step
        self.inbox[: len(packed.buffer)].copy_(packed.buffer, non_blocking=True)
        if packed.seed is not None:
            torch.manual_seed(packed.seed)  # a graph takes the generator's state at each replay
        self._pass(packed.size, len(packed.buffer))
        complete(*self.weights.groups)

    def _stage(self, size: Hashable, length: int) -> None:
        self.inner.compute(Packed(size, self.inbox[:length], None), lambda *groups: None)

    def _checked_pass(self, size: Hashable, length: int) -> None:
        """The first is not captured. A capture that fails part-way can leave torch's generator and allocator broken."""
        self._stage(size, length)  # a model may fill its caches
        before = _host_random_state()
        with _Obstacles(self.weights.device) as obstacles:
            self._stage(size, length)
        if obstacles.found:
            raise NotReplayable(obstacles.found[0])
        if _host_random_state() != before:
            raise NotReplayable("it draws random numbers from Python or NumPy")
        self._pass = lambda *sizes: self.queue.run(self._stage, *sizes)  # type: ignore[method-assign]

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        return self.inner.probes(replace(batch, shape=square(batch.shape)))


def _host_random_state() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state()])


class _Obstacles(TorchDispatchMode):
    """Notes operations that need the host and the device to meet."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device.type
        self.found: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        inputs, outputs = (
            [x for x in tree_leaves(values) if isinstance(x, Tensor)] for values in ((args, kwargs), result)
        )
        name, devices = func.overloadpacket.__name__, {x.device.type for x in inputs + outputs}
        if self.device not in devices:
            if torch.Tag.nondeterministic_seeded in func.tags:
                self.found.append(f"it draws random numbers on the host ({name})")
        elif name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            if any(
                index is not None and (index.dtype == torch.bool or index.device != inputs[0].device)
                for index in args[1]
            ):
                self.found.append("it indexes a tensor by a mask or a list")
        elif {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags):
            self.found.append(f"it reads a tensor's values on the host, as .item() or an if does ({name})")
        elif len(devices) > 1 and name in ("_to_copy", "copy_"):
            self.found.append("it copies a tensor between the host and the GPU")
        return result
