"""The four ways to compute an update. One is chosen here, once."""

import os
import shutil
import sysconfig
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from nmt.engine.kernels import Kernels, KernelSet, load_kernels
from nmt.errors import CannotRunHere
from nmt.measure.device import Precision


@dataclass(frozen=True)
class Backend:
    name: str
    kernels: KernelSet
    explicit: bool  # the family's explicit passes where it has suitable ones, rather than autograd
    graphs: bool = False
    note: str | None = None  # why a faster one is not used

    @property
    def ops(self) -> Kernels:
        return load_kernels(self.kernels)


FUSED = Backend("fused", "fused", explicit=True, graphs=True)
GRAPHED = Backend("graphed", "plain", explicit=True, graphs=True)
EXPLICIT = Backend("explicit", "plain", explicit=True)
REFERENCE = Backend("reference", "plain", explicit=False)


def why_not_fused(device: torch.device) -> str | None:
    if device.type != "cuda" or torch.version.hip:
        return "needs an NVIDIA GPU"
    if torch.cuda.get_device_capability(device) < (8, 0):
        return "needs a GPU of compute capability 8.0 or later"
    if not find_spec("triton"):
        return "needs Triton, which is not installed"
    # Triton builds a small Python module for each kernel.
    if not os.environ.get("CC") and not any(map(shutil.which, ("gcc", "clang"))):
        return "needs a C compiler for Triton (on Debian or Ubuntu, apt install gcc)"
    if not (Path(sysconfig.get_path("include")) / "Python.h").is_file():
        return "needs Python's headers for Triton (on Debian or Ubuntu, apt install python3-dev)"
    return None


def select_backend(name: str, device: torch.device, precision: Precision, model: Any) -> Backend:
    """`model` is the family's settings."""
    if precision.name == "fp16_pure":
        if name not in ("auto", "reference"):
            raise CannotRunHere(f"precision=fp16_pure runs on backend=reference only, not on backend={name}.")
        return REFERENCE
    has_passes, on_gpu = model.explicit_passes() is not None, device.type == "cuda"
    needs_passes = None if has_passes else "needs one of the built-in models"
    obstacles = {
        FUSED: needs_passes or why_not_fused(device),
        GRAPHED: None if on_gpu else "needs a GPU",
        EXPLICIT: needs_passes,
        REFERENCE: None,
    }
    if name == "auto":
        if on_gpu and has_passes and obstacles[FUSED]:
            return replace(GRAPHED, note=f"It ran on backend=graphed, because the faster fused {obstacles[FUSED]}.")
        return next(backend for backend, obstacle in obstacles.items() if not obstacle)
    backend = next(backend for backend in obstacles if backend.name == name)
    if obstacles[backend]:
        raise CannotRunHere(f"backend={name} {obstacles[backend]}. Use backend=auto.")
    return backend
