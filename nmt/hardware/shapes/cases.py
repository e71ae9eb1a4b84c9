"""W (n x m) times X (m x 128), a layer applied to a batch, from scalar loops to a GPU."""

import importlib.util
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import torch

from nmt.errors import CannotRunHere
from nmt.hardware.case import Case, Timing, time_calls
from nmt.hardware.config import BenchConfig
from nmt.hardware.operands import product_error, sides, size_in_bytes
from nmt.hardware.products import Shape, elements, one_matmul, operands, product_case

BATCH = 128
TOP_SCALAR_FLOPS_PER_S = 5e9  # each addition waits for the last: one in two cycles at 5 GHz
CACHES_ROTATED = 3
GRAPH_CALLS = 4, 2000  # the fewest and the most


def cases(config: BenchConfig, chosen: torch.device) -> Iterator[Case]:
    sizes = config.chosen_sizes
    shapes = sorted(((n, m, BATCH) for n, m in product(sizes, sizes)), key=lambda shape: shape[0] * shape[1])
    methods = {
        "cuda": {"cuda_matmul": _from_memory, "cuda_one_call": one_matmul},
        "cpu": {"cpu_matmul": one_matmul, "cpu_matvec": _matrix_vector, "cpu_loops": _loops},
    }
    for device, precision in sides(chosen, config.precision):
        for (name, method), shape in product(methods[device.type].items(), shapes):
            case = product_case(shape, name, method, device, precision)
            yield replace(case, top_flops_per_s=TOP_SCALAR_FLOPS_PER_S) if method is _loops else case


def _scalar_product(w: np.ndarray, x: np.ndarray, out: np.ndarray) -> np.ndarray:
    for i in range(w.shape[0]):
        for j in range(x.shape[1]):
            total = w[i, 0] * x[0, j]
            for k in range(1, w.shape[1]):
                total += w[i, k] * x[k, j]
            out[i, j] = total
    return out


@cache
def _compiled_loops() -> Callable[..., np.ndarray]:
    if importlib.util.find_spec("numba") is None:
        raise CannotRunHere("Compiled loops need an extra: pip install numba.")
    import numba

    return numba.njit(_scalar_product)  # without fastmath it may not reorder the sum, so the loop stays scalar


def _loops(shape: Shape, precision: str, device: torch.device, budget: float) -> Timing:
    if precision not in ("fp32", "fp64"):
        raise CannotRunHere(f"numba cannot compile {precision} loops for a CPU.")
    loops = _compiled_loops()
    w, x = operands(shape, precision, device)
    arrays = w.numpy(), x.numpy(), w.new_empty(len(w), BATCH).numpy()
    error = product_error(w, x)
    return time_calls(lambda: loops(*arrays), lambda out: error(torch.from_numpy(out)), device, budget)


def _matrix_vector(shape: Shape, precision: str, device: torch.device, budget: float) -> Timing:
    w, x = operands(shape, precision, device)
    out = w.new_empty(BATCH, len(w))
    pairs = list(zip(x.T.contiguous(), out, strict=True))

    def column_by_column() -> torch.Tensor:
        for vector, result in pairs:
            torch.mv(w, vector, out=result)
        return out.T

    return time_calls(column_by_column, product_error(w, x), device, budget)


def _from_memory(shape: Shape, precision: str, device: torch.device, budget: float) -> Timing:
    """The kernel alone: replayed from a graph, on more operands in turn than the L2 cache holds."""
    cache_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    each = size_in_bytes(elements(shape), precision)
    copies = min(-(-CACHES_ROTATED * cache_bytes // each), GRAPH_CALLS[1])
    sets = [(w, x, w.new_empty(len(w), BATCH)) for w, x in (operands(shape, precision, device) for _ in range(copies))]
    calls = sets * -(-GRAPH_CALLS[0] // copies)
    w, x, out = sets[-1]
    stream, graph = _capture_stream(device), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.mm(w, x)  # cuBLAS sets itself up on first use, which a capture forbids
    with torch.cuda.graph(graph, stream=stream):
        for each_w, each_x, each_out in calls:
            torch.mm(each_w, each_x, out=each_out)
    error = product_error(w, x)
    timing = time_calls(graph.replay, lambda _: error(out), device, budget, batch=len(calls))
    timing.facts = {"operands_fit_cache": each <= cache_bytes, "from_cache": copies * each < 2 * cache_bytes}
    return timing


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """Only one, since cuBLAS keeps a workspace for every stream that it sees."""
    return torch.cuda.Stream(device)
