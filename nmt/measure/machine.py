"""Facts about the machine, for the record."""

import platform
import re
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

if TYPE_CHECKING:
    import torch

PACKAGES = ("nmt-throughput", "torch", "triton", "numpy", "sentencepiece", "sacrebleu")


def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def host_facts() -> dict[str, Any]:
    """What is known without loading torch, as when a run died before it could say more."""
    return {
        "device_name": None,
        "cpu": processor_name(),
        "cores": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "platform": platform.platform(),
        "python": platform.python_version(),
        "versions": {package: _version(package) for package in PACKAGES},
    }


def machine_facts(device: "torch.device") -> dict[str, Any]:
    """`device_name` names the hardware that did the work: reports group by it."""
    import torch

    facts = host_facts() | {"threads": torch.get_num_threads()}
    if device.type == "cpu":
        return facts | {"device_name": f"{facts['cpu']} ({facts['threads']} thread{'s' * (facts['threads'] > 1)})"}
    card = torch.cuda.get_device_properties(device)
    return facts | {
        "device_name": card.name,
        "device_memory_bytes": card.total_memory,
        "multiprocessors": card.multi_processor_count,
        "compute_capability": f"{card.major}.{card.minor}",
        "cuda": torch.version.cuda,
    }
