"""The report of `bench=shapes`."""

from collections.abc import Callable, Mapping
from functools import partial

from matplotlib.figure import Figure

from nmt.document.blocks import Block, Chart, Column, Table
from nmt.document.charts import new_figure
from nmt.hardware.published import published_table
from nmt.hardware.results import Results, heat_map, ratio
from nmt.measure.record import Record

BATCH = 128
METHODS = {
    "cpu_loops": "CPU loops",
    "cpu_matvec": "CPU matvec",
    "cpu_matmul": "CPU matmul",
    "cuda_matmul": "GPU matmul",
    "cuda_one_call": "GPU one call",
}
STEPS = (("cpu_matvec", "cpu_loops"), ("cpu_matmul", "cpu_matvec"), ("cuda_matmul", "cpu_matmul"))
PUBLISHED_COLUMNS = {
    "cpu_loops": "cpu_loops_s",
    "cpu_matvec": "cpu_matvec_s",
    "cpu_matmul": "cpu_matmul_s",
    "cuda_matmul": "gpu_matmul_s",
}
CAVEAT = (
    "Published: clab/cuda-teaching, fp32, one run each, on hardware that it does not name. "
    "Its CPU columns add a bias; its GPU column has no bias and no transfers."
)
GPU_NOTE = (
    "GPU matmul is the kernel alone, replayed from a graph on more operands than the cache holds. GPU one call is "
    "what Python waits for, on the same operands each time, so at small shapes it times the launch and the cache."
)

Lookup = Callable[[int, int], float | None]  # from n and m


def blocks(record: Record) -> list[Block]:
    results = Results(record)
    sizes = sorted({size for row in record.measurements for size in row["shape"][:2]})
    methods = [method for method in METHODS if results.measured(method)]
    gpu_note = f" {GPU_NOTE}" if record.device != "cpu" else ""
    theirs = {(int(row["n"]), int(row["m"])): row for row in published_table("matmul_shapes")}

    def our_seconds(method: str, n: int, m: int) -> float | None:
        return results.get(_problem(n, m), method)

    def their_seconds(method: str, n: int, m: int) -> float | None:
        return float(theirs[n, m][PUBLISHED_COLUMNS[method]]) if (n, m) in theirs else None

    ours = Table(
        [
            Column("n = m", ","),
            *(Column(f"{title}, ms", ".3g") for title in METHODS.values()),
            Column("One call shows"),
        ],
        [[n, *(results.shown(_problem(n, n), each, 1e3) for each in METHODS), _what_shows(results, n)] for n in sizes],
        f"The square shapes. Loops use one core.{gpu_note}",
    )
    table = Table(
        [Column("Published n = m", ","), *(Column(f"{METHODS[method]}, ms", ".3g") for method in PUBLISHED_COLUMNS)],
        [[n, *(ratio(their_seconds(each, n, m), 1e-3) for each in PUBLISHED_COLUMNS)] for n, m in theirs if n == m],
    )
    found: list[Block] = [ours, CAVEAT, table]
    if any(row["from_cache"] for row in results.measured("cuda_matmul")):
        found.append("The smallest shapes are too small to leave the GPU's cache even in turn: see from_cache.")
    rates = {f"{METHODS[method]}, GFLOP/s": partial(_gflops, partial(our_seconds, method)) for method in methods}
    caption = f"W (n×m) times X (m×128). Grey cases have no figure.{gpu_note}"
    found.append(Chart("shapes-rate", _maps(rates, sizes), caption))
    gains: dict[str, Lookup] = {}
    steps = [step for step in STEPS if set(step) <= set(methods)]
    for prefix, seconds in (("", our_seconds), ("Published: ", their_seconds)):
        for method, over in steps:
            gains[f"{prefix}{METHODS[method]} over {METHODS[over]}"] = partial(_speed_up, seconds, method, over)
    if gains:
        found.append(Chart("shapes-speed-up", _maps(gains, sizes, len(steps)), f"Speed-ups, ours above. {CAVEAT}"))
    return found


def _problem(n: int, m: int) -> str:
    return f"{n}x{m}x{BATCH}"


def _gflops(seconds: Lookup, n: int, m: int) -> float | None:
    return ratio(2 * n * m * BATCH / 1e9, seconds(n, m))


def _speed_up(seconds: Callable[..., float | None], method: str, over: str, n: int, m: int) -> float | None:
    return ratio(seconds(over, n, m), seconds(method, n, m))


def _what_shows(results: Results, n: int) -> str | None:
    slowdown = results.speed_up(_problem(n, n), "cuda_matmul", over="cuda_one_call")
    if slowdown is None:
        return None
    cached = results.get(_problem(n, n), "cuda_matmul", "operands_fit_cache")
    return ("launch and wait" if slowdown > 2 else "the kernel") + (", from cache" if cached else "")


def _maps(lookups: Mapping[str, Lookup], sizes: list[int], columns: int = 3) -> Figure:
    columns = min(columns, len(lookups))
    figure, panels = new_figure(columns, -(-len(lookups) // columns), width=4.6, height=3.4)
    for panel, (title, lookup) in zip(panels, lookups.items(), strict=False):
        heat_map(panel, title, [[lookup(n, m) for m in sizes] for n in sizes], sizes, ("m", "n"))
    for panel in panels[len(lookups) :]:
        panel.remove()
    return figure
