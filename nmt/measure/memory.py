"""Peak memory, caps on it, and what an out-of-memory error says."""

import math
import re
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

from nmt.measure.card import Card
from nmt.measure.device import Precision
from nmt.measure.record import GB, Failure, Status

OWN_OVERHEAD_BYTES = 3 * GB  # the most that the driver, our context, graphs and NCCL hold outside torch's allocator
_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
# Only torch's own GPU allocator raises a class of its own.
_SIGNS = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "CUBLAS_STATUS_ALLOC_FAILED")

_limits: dict[torch.device, float] = {}  # in bytes; asking torch needs a context, which a full card may refuse
_loans: dict[torch.device, tuple[int, int]] = {}  # the peak before the last one, and all the bytes borrowed


def limit_memory(device: torch.device, gb: float) -> None:
    """Cap what torch may reserve on a GPU. On a CPU the supervising process enforces the limit."""
    if device.type == "cuda":
        _limits[device] = gb * GB
        share = gb * GB / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0), device)


def held_bytes(device: torch.device) -> int:
    return torch.cuda.memory_reserved(device) if device.type == "cuda" else psutil.Process().memory_info().rss


def spare_bytes(gpu: torch.device) -> int:
    """What torch could still hand out, from its cache or from the card."""
    most = min(torch.cuda.mem_get_info(gpu)[0] + held_bytes(gpu), _allowed_bytes(gpu))
    return int(most) - torch.cuda.memory_allocated(gpu)


@contextmanager
def borrowing(device: torch.device) -> Iterator[None]:
    """For work that takes spare GPU memory to be quicker. The peak is what a run needs, so it leaves that out."""
    if device.type != "cuda":
        yield
        return
    needed, held = peak_memory_bytes(device), held_bytes(device)
    try:
        yield
    finally:
        _loans[device] = needed, _loans.get(device, (0, 0))[1] + max(held_bytes(device) - held, 0)


def held_by_others(device: torch.device) -> int | None:
    """The most that other processes can hold of a GPU, if it is more than a desktop's display would."""
    if not (used := Card(device).used_bytes()):
        return None
    # NVML's figure includes what the driver keeps, which torch leaves out of the card's size.
    outside = min(used, torch.cuda.get_device_properties(device).total_memory) - held_bytes(device)
    return outside if outside > OWN_OVERHEAD_BYTES else None


def peak_memory_bytes(device: torch.device) -> int:
    """Reserved by torch on a GPU, but for what was only borrowed; resident on a CPU."""
    if device.type == "cuda":
        needed, borrowed = _loans.get(device, (0, 0))
        return max(needed, torch.cuda.max_memory_reserved(device) - borrowed)
    if sys.platform == "linux":  # getrusage would count the parent's peak too
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def least_bytes(parameters: int, looked_up: int, precision: Precision) -> float:
    """Adam reads and writes three values for each parameter. Unless that is `looked_up` in an embedding, an update
    also reads it twice, and writes and reads its gradient."""
    master, compute = precision.master.itemsize, precision.compute.itemsize
    return parameters * 6 * master + (parameters - looked_up) * 2 * (compute + master)


def out_of_memory(error: BaseException, phase: str, device: torch.device) -> Failure | None:
    """None for any other error. Call it while handling the error, when the memory is still held."""
    if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not any(sign in str(error) for sign in _SIGNS):
        return None
    found = re.search(r"allocate ([\d.]+) (bytes|[KMG]iB)", str(error))
    requested = int(float(found[1]) * _UNITS[found[2]]) if found else None
    if not isinstance(error, torch.OutOfMemoryError) and "cuda" not in str(error).lower():
        device = torch.device("cpu")
    held = held_bytes(device)
    asked = f"asked for {requested / GB:.2f} GB" if requested else "asked for more"
    message = f"Out of memory on {device} during {phase}: {asked} while holding {held / GB:.2f} GB."
    failure = Failure(message, phase=phase, requested_bytes=requested, held_bytes=held)
    if (others := held_by_others(device)) and held + (requested or 0) <= _allowed_bytes(device):
        failure.message += f" Other processes held up to {others / GB:.1f} GB of the card."
        failure.remedy, failure.held_by_others_bytes = "Run it again when the card is free.", others
    return failure


def memory_status(failure: Failure) -> Status:
    """`oom` is a finding about the run. A card that others have filled says nothing about it."""
    return "error" if failure.held_by_others_bytes else "oom"


def _allowed_bytes(device: torch.device) -> float:
    return min(torch.cuda.get_device_properties(device).total_memory, _limits.get(device, math.inf))
