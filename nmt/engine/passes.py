"""What the engine asks of the code that computes a batch's gradient."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor

from nmt.data.batches import Batch, Shape
from nmt.engine.kernels import KernelSet
from nmt.engine.queues import Queue
from nmt.engine.weights import Layout, Weights

Complete = Callable[..., None]  # takes the names of groups whose gradients have been queued


class Probe(NamedTuple):
    """A tensor that a diagnosis looks at."""

    module: str
    tensor: str
    values: Tensor


class Packed(NamedTuple):
    """A batch, ready to be copied to the device."""

    size: Any  # all that the work depends on, but for the buffer's contents
    buffer: Tensor
    seed: int | None = None  # for torch's generator, if the passes use it


@dataclass(frozen=True)
class Setup:
    kernels: KernelSet
    queue: Queue
    weights: Weights
    shapes: Sequence[Shape]  # every batch has one of these sizes in each respect
    label_smoothing: float
    loss_scale: Tensor
    catch_up: Callable[[str, Tensor], None]  # takes an embedding's group, and the rows that are about to be read
    is_replayed: bool = False  # a whole pass is one graph, so it may not look at the batch from the host


class Passes(Protocol):
    def pack(self, batch: Batch) -> Packed:
        """The host's part of the work."""

    def compute(self, packed: Packed, complete: Complete) -> None:
        """Write the weights' cost and gradient, calling `complete` with the groups that are done."""

    def rehearsals(self) -> list[Batch]:
        """Batches that between them meet every kernel and graph that a real one can."""

    def probes(self, batch: Batch) -> Iterator[tuple[str, Probe]]:
        """The batch's tensors, each with its phase, in the order in which they depend on each other."""


class ExplicitPasses(Passes, Protocol):
    """A family's forward and backward passes, written out over kernels and buffers that stay in place."""

    replays_plain_kernels: ClassVar[bool]  # on those too it can be captured, and then beats autograd

    def __init__(self, setup: Setup) -> None: ...

    def kernel_samples(self) -> list[Batch]:
        """Batches that are quick to queue, and between them meet nearly every kernel."""

    @staticmethod
    def layout(config: Any) -> Layout:
        """How these passes want the weights of a model with such settings arranged."""
