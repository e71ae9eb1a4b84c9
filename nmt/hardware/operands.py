"""Random operands, and fp64 checks of what is computed from them."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from nmt.hardware.case import CPU
from nmt.measure.device import PRECISIONS
from nmt.measure.peaks import Matmul, best_seconds, matmuls

PERIOD = 1_000_003  # a prime, so that no two rows of a matrix with fewer rows than this are equal
SAMPLE = 32
TRIAL_SIZE = 1024


def sides(device: torch.device, precision: str) -> list[tuple[torch.device, str]]:
    """The CPU and, if one was chosen, the GPU, each with its precision. A CPU has no TF32, so it runs fp32."""
    if device.type == "cpu":
        return [(CPU, precision)]
    return [(device, precision), (CPU, "fp32" if precision == "tf32" else precision)]


def size_in_bytes(elements: int, precision: str) -> int:
    return elements * PRECISIONS[precision].compute.itemsize


def random_matrix(rows: int, columns: int, precision: str, device: torch.device) -> torch.Tensor:
    """Standard normal. torch draws on one CPU core, which would take longer than the benchmark, so there it repeats."""
    dtype, elements = PRECISIONS[precision].compute, rows * columns
    if device.type != "cpu" or elements <= PERIOD:
        return torch.randn(rows, columns, dtype=dtype, device=device)
    return torch.randn(PERIOD, dtype=dtype).repeat(-(-elements // PERIOD))[:elements].view(rows, columns)


def exact(values: torch.Tensor) -> np.ndarray:
    return values.cpu().double().numpy()


def relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.sqrt(np.square(found - expected).sum() / (np.square(expected).sum() or 1)))


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """Up to `most` evenly spaced positions, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def product_error(a: torch.Tensor, b: torch.Tensor) -> Callable[[torch.Tensor], float]:
    """Compares a grid of a product's entries with sums in fp64 that use neither torch nor a BLAS."""
    rows, columns = evenly_spaced(len(a), SAMPLE), evenly_spaced(b.shape[1], SAMPLE)
    expected = np.einsum("ik,kj->ij", exact(a[rows]), exact(b[:, columns]))
    return lambda product: relative_error(exact(product[rows][:, columns]), expected)


def fastest_matmul(a: torch.Tensor, b: torch.Tensor) -> tuple[str, Matmul]:
    """The quicker of torch's ways on a corner of these operands, so that no GPU beats a needlessly slow CPU."""
    ways = matmuls(a.device, a.dtype)
    if len(ways) == 1:
        return ways.popitem()
    a, b = (each[:TRIAL_SIZE, :TRIAL_SIZE].clone() for each in (a, b))
    return min(ways.items(), key=lambda way: best_seconds(partial(way[1], a, b), a.device, 0.005))
