"""The three ways to compute an update. One is chosen here, once."""

from dataclasses import dataclass
from importlib.util import find_spec

import torch

from nmt.engine.kernels import Kernels, KernelSet, load_kernels
from nmt.errors import CannotRunHere
from nmt.measure.device import Precision


@dataclass(frozen=True)
class Backend:
    name: str
    kernels: KernelSet
    explicit: bool  # explicit passes, rather than autograd
    graphs: bool = False

    @property
    def ops(self) -> Kernels:
        return load_kernels(self.kernels)


FUSED = Backend("fused", "fused", explicit=True, graphs=True)
EXPLICIT = Backend("explicit", "plain", explicit=True)
REFERENCE = Backend("reference", "plain", explicit=False)


def _why_not_fused(device: torch.device) -> str | None:
    if device.type != "cuda":
        return "needs a CUDA GPU"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "needs a GPU of compute capability 8.0 or later"
    return None if find_spec("triton") else "needs Triton, which is not installed"


def select_backend(name: str, device: torch.device, precision: Precision) -> Backend:
    if precision.name == "fp16_pure":
        if name not in ("auto", "reference"):
            raise CannotRunHere(f"precision=fp16_pure runs on backend=reference only, not on backend={name}.")
        return REFERENCE
    obstacle = _why_not_fused(device)
    if name == "fused" and obstacle:
        raise CannotRunHere(f"backend=fused {obstacle}. Use backend=auto.")
    if name == "auto":
        return EXPLICIT if device.type == "cpu" else REFERENCE if obstacle else FUSED
    return {backend.name: backend for backend in (FUSED, EXPLICIT, REFERENCE)}[name]
