"""Choosing the device and the arithmetic that a measurement runs on."""

import os
from dataclasses import dataclass
from functools import cache

import torch

from nmt.errors import CannotRunHere, UserError
from nmt.measure.unusable_gpu import why_no_kernels, why_unseen


class UnusableGpu(UserError):
    """There is an NVIDIA card, but this torch cannot use it. Measuring the CPU instead would mislead."""


@dataclass(frozen=True)
class Precision:
    name: str
    compute: torch.dtype  # activations and matmul operands
    master: torch.dtype  # weights, their gradients and Adam's moments
    scales_loss: bool = False


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("fp32", torch.float32, torch.float32),
        Precision("tf32", torch.float32, torch.float32),
        Precision("fp16", torch.float16, torch.float32, scales_loss=True),
        Precision("bf16", torch.bfloat16, torch.float32),
        Precision("fp64", torch.float64, torch.float64),
        Precision("fp16_pure", torch.float16, torch.float16),
    )
}


def select_device(name: str | None) -> torch.device:
    """Make the named device current. Unset means CUDA if present; under torchrun, this rank's card."""
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if problem := why_unseen():
            raise UnusableGpu(f"{problem} Or use device=cpu.")
        if name is None:
            return torch.device("cpu")
        cause = "PyTorch finds no CUDA GPU" if torch.version.cuda else "this PyTorch is built without CUDA"
        raise UserError(f"device={name} was asked for, but {cause}. Use device=cpu.")
    index = int((name or "").partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise UserError(f"There is no cuda:{index}: this machine has {torch.cuda.device_count()} GPU(s).")
    if problem := why_no_kernels(index):
        raise UnusableGpu(f"{problem} Or use device=cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def select_precision(name: str, device: torch.device) -> Precision:
    """Set torch's process-wide switches so that the name is true: TF32 is on for tf32 alone, and sums are wide."""
    if name == "auto":
        name = "fp16" if device.type == "cuda" else "fp32"
    if name == "tf32" and (device.type == "cpu" or torch.version.hip):
        raise CannotRunHere("precision=tf32 needs an NVIDIA GPU. Use fp32.")
    if name in ("tf32", "bf16") and device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise CannotRunHere(f"precision={name} needs a GPU of compute capability 8.0 or later.")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = name == "tf32"
    # Otherwise cuBLAS may add up the parts of a long product in half precision.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # fused multiply-add, which Triton 3.10 turns off
    return PRECISIONS[name]


@cache
def is_emulated(dtype: torch.dtype, device: torch.device) -> bool:
    """Whether the device is a CPU with no instructions for this half-precision type."""
    if device.type != "cpu" or dtype.itemsize > 2:
        return False
    if not torch.backends.mkldnn.is_available():
        return True
    if dtype == torch.float16:
        return not torch.ops.mkldnn._is_mkldnn_fp16_supported()
    # oneDNN also "supports" bf16 on plain AVX-512, by converting to fp32.
    lacks_instructions = torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported()
    return lacks_instructions or not torch.ops.mkldnn._is_mkldnn_bf16_supported()


def onednn_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """x @ weight.T + bias, by the library that torch otherwise keeps for half precision."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
