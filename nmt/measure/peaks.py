"""A device's ceilings: its best matmul rate at one precision and its memory bandwidth, measured once and cached."""

import hashlib
import json
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from filelock import FileLock

from nmt.files import atomic_write, cache_folder
from nmt.measure.device import Precision, onednn_linear, select_precision
from nmt.measure.machine import machine_facts
from nmt.measure.timer import mark

FORMAT = 1  # part of every cache key: raise it when the method changes
BUFFER_BYTES = {"cpu": 128 << 20, "cuda": 256 << 20}  # two are held at a time
SECONDS_A_SIZE = {"cpu": 0.2, "cuda": 0.03}

Matmul = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Peaks:
    tflops: float
    bytes_per_s: float  # bytes read plus bytes written


def peaks(device: torch.device, precision: Precision) -> Peaks:
    """The first call on a machine takes under a second on a GPU and a few on a CPU, so it should be idle."""
    arithmetic = "tf32" if precision.name == "tf32" else str(precision.compute)
    return Peaks(
        tflops=_cached(device, f"{arithmetic} TFLOP/s", partial(measure_tflops, device, precision)),
        bytes_per_s=_cached(device, "bytes/s", partial(measure_bandwidth, device)),
    )


def matmuls(device: torch.device, dtype: torch.dtype) -> dict[str, Matmul]:
    """torch's ways to multiply two matrices. Its default for fp32 can be half as fast as oneDNN on AMD CPUs."""
    ways: dict[str, Matmul] = {"torch.mm": torch.mm}
    if device.type == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        ways["oneDNN"] = lambda a, b: onednn_linear(a, b.T)
    return ways


def measure_tflops(device: torch.device, precision: Precision) -> float:
    """The best rate over square products that double in size until they are slow or large."""
    dtype = select_precision(precision.name, device).compute
    generator = torch.Generator(device).manual_seed(0)
    budget = SECONDS_A_SIZE[device.type]
    best, size = 0.0, 128 if device.type == "cpu" else 1024
    while size * size * dtype.itemsize <= BUFFER_BYTES[device.type]:
        # Random, because a product of zeros draws less power and runs faster than real work can.
        a = torch.randn(size, size, dtype=dtype, device=device, generator=generator)
        seconds = min(best_seconds(partial(way, a, a), device, budget) for way in matmuls(device, dtype).values())
        best = max(best, 2 * size**3 / seconds / 1e12)
        if 8 * seconds > 2 * budget:
            break
        size *= 2
    return best


def measure_bandwidth(device: torch.device) -> float:
    source = torch.arange(BUFFER_BYTES[device.type] // 4, dtype=torch.int32, device=device)
    copy = partial(torch.empty_like(source).copy_, source)
    return 2 * source.nbytes / best_seconds(copy, device, 2 * SECONDS_A_SIZE[device.type])


def best_seconds(work: Callable[[], object], device: torch.device, budget: float) -> float:
    """The fastest call. They are queued in fours, so that a GPU is not left waiting for the launch of each."""
    work()
    times: list[float] = []
    while sum(times) < budget and len(times) < 100:
        marks = [mark(device)]
        for _ in range(4 if device.type == "cuda" else 2):
            work()
            marks.append(mark(device))
        times += [end.seconds_since(start) for start, end in zip(marks, marks[1:], strict=False)]
    return min(times)


def _cached(device: torch.device, quantity: str, measure: Callable[[], float]) -> float:
    hardware = machine_facts(device)["device_name"]
    key = {"format": FORMAT, "hardware": hardware, "torch": torch.__version__, "quantity": quantity}
    folder = cache_folder() / "peaks"
    path = folder / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}.json"
    value = None
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # two processes measuring at once would each see half a machine
            if path.exists() and (stored := _stored_value(path.read_bytes())):
                return stored
            value = measure()
            with atomic_write(path) as file:
                file.write(json.dumps(key | {"value": value}, indent=1).encode())
    except OSError as error:
        logging.getLogger(__name__).warning("The hardware's peaks cannot be cached, so each run measures: %s", error)
    return value or measure()


def _stored_value(content: bytes) -> float | None:
    """None for a damaged file, which is then measured again."""
    try:
        value = float(json.loads(content)["value"])
    except (ValueError, KeyError, TypeError):
        return None
    return value if 0 < value < math.inf else None
