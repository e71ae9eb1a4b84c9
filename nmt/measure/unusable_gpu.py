"""Why torch cannot use an NVIDIA card that is there, and what to install."""

import os
import re

import pynvml
import torch

OLDER_BUILD = 'pip install --force-reinstall "torch==2.11.*" --index-url https://download.pytorch.org/whl/cu126'


def why_unseen() -> str | None:
    """For when torch finds no GPU. None if there is none, or if the user has hidden them all."""
    if os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles"):
        return None
    try:
        pynvml.nvmlInit()
        name = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
        driver = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    except pynvml.NVMLError_LibRmVersionMismatch:
        return "The NVIDIA driver has been updated since this machine started, so no GPU works. Restart it."
    except pynvml.NVMLError:
        return None
    present, built_for = f"This machine has an NVIDIA GPU ({name})", torch.version.cuda
    if not built_for:
        return f"{present}, but this PyTorch is built without CUDA. Run pip install --force-reinstall torch."
    if driver < int(built_for.partition(".")[0]):
        problem = f"its driver is for CUDA {driver} and this PyTorch needs CUDA {built_for}"
        return f"{present}, but {problem}. Update the driver, or with one for CUDA 12 run {OLDER_BUILD}."
    return f"{present}, but PyTorch cannot open it. Check CUDA_VISIBLE_DEVICES, and that nvidia-smi shows no error."


def why_no_kernels(index: int) -> str | None:
    """Machine code runs on later minor versions of its architecture. PTX runs on anything later."""
    if torch.version.hip:
        return None
    major, minor = capability = torch.cuda.get_device_capability(index)
    built = [re.match(r"(sm|compute)_(\d+)(\d)", name) for name in torch.cuda.get_arch_list()]
    targets = [(found[1], (int(found[2]), int(found[3]))) for found in built if found]
    if not targets or any(own <= capability and (kind == "compute" or own[0] == major) for kind, own in targets):
        return None
    remedy = OLDER_BUILD if capability < max(own for _, own in targets) else "pip install --upgrade torch"
    card = f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor})"
    return f"This PyTorch, built for CUDA {torch.version.cuda}, has no kernels for the {card}. Run {remedy}."
