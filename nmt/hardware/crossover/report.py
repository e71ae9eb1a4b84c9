"""The report of `bench=crossover`."""

from nmt.document.blocks import Block, Chart, Column, Table
from nmt.document.charts import COLOURS, new_figure
from nmt.hardware.published import published_table
from nmt.hardware.results import Results
from nmt.measure.record import Record

METHODS = {"cpu": "CPU", "cuda": "GPU", "cuda_with_transfers": "GPU with transfers"}
CAVEAT = (
    "Published: a 2017 TensorFlow README, fp64, on a GTX 1050 Ti and two Xeon E5-2670. Its last two rows exceed that "
    "card's peak rate and the last its memory, so the sizes are probably labelled ten times too large. "
    "No speed-up over these times means anything."
)


def blocks(record: Record) -> list[Block]:
    results = Results(record)
    problems = list(dict.fromkeys(row["problem"] for row in record.measurements if row["method"] in METHODS))
    columns = [Column("m x k x n"), *(Column(f"{title}, ms", ".3g") for title in METHODS.values())]
    ours = Table(
        [*columns, Column("CPU TFLOP/s", ".3g"), Column("GPU TFLOP/s", ".3g")],
        [
            [
                problem,
                *(results.shown(problem, method, 1e3) for method in METHODS),
                *(results.get(problem, method, "tflops") for method in ("cpu", "cuda")),
            ]
            for problem in problems
        ],
        "The time that a caller waits for one product. Transfers are from and to pageable host memory.",
    )
    table = Table(
        [Column("Published m x k x n"), Column("CPU, ms", ","), Column("GPU, ms", ",")],
        [
            [f"{row['m']}x{row['k']}x{row['n']}", int(row["cpu_ms"]), int(row["gpu_ms"])]
            for row in published_table("matmul_crossover")
        ],
    )
    if record.device == "cpu":
        return ["A crossover needs a GPU, and this run used none.", ours, CAVEAT, table, _chart(results, problems)]
    verdicts = " ".join(_verdict(results, problems, method) for method in ("cuda", "cuda_with_transfers"))
    return [verdicts, ours, _bursts(record), CAVEAT, table, _chart(results, problems)]


def wins_from(results: Results, problems: list[str], method: str) -> str | None:
    """The smallest problem from which the method beats the CPU at every size where both were measured."""
    first = None
    for problem in problems:
        if (speed_up := results.speed_up(problem, method, over="cpu")) is not None:
            first = (first or problem) if speed_up > 1 else None
    return first


def _verdict(results: Results, problems: list[str], method: str) -> str:
    compared = [problem for problem in problems if results.speed_up(problem, method, over="cpu")]
    name = f"The {METHODS[method]}"
    if not compared:
        return f"{name} and the CPU have no measured size in common."
    if (first := wins_from(results, problems, method)) is None:
        return f"{name} does not win at {compared[-1]}, the largest size compared."
    if first == compared[0]:
        return f"{name} wins at every size compared, from {first}."
    return f"{name} wins from {first}, and loses at {compared[compared.index(first) - 1]}."


def _bursts(record: Record) -> Table:
    rows = [row for row in record.measurements if row["method"].startswith("burst") and row["status"] == "ok"]
    return Table(
        [Column("Burst"), Column("Precision"), Column("TFLOP/s", ".1f"), Column("Fastest window", ".1f")],
        [
            [row["problem"], row["precision"], row["tflops"], row["tflops"] * row["seconds"] / row["best_seconds"]]
            for row in rows
        ],
        "A few products of normal random data on a rested card. Longer work may run slower, at the card's power limit.",
    )


def _chart(results: Results, problems: list[str]) -> Chart:
    figure, (times, rates) = new_figure(2)
    for (method, title), colour in zip(METHODS.items(), COLOURS, strict=False):
        if rows := results.measured(method):
            sizes = [row["shape"][0] for row in rows]
            times.plot(sizes, [1e3 * row["seconds"] for row in rows], "o-", color=colour, label=title, ms=4)
            rates.plot(sizes, [row["tflops"] for row in rows], "o-", color=colour, ms=4)
            if first := wins_from(results, problems, method):
                times.axvline(results.rows[first, method]["shape"][0], color=colour, linestyle=":")
    for panel, label in ((times, "ms a product"), (rates, "TFLOP/s")):
        panel.set(xscale="log", yscale="log", xlabel="m, of (m × 4m/3)·(4m/3 × 2m)", ylabel=label)
        panel.grid(alpha=0.3)
    if times.lines:
        times.legend(frameon=False)
    return Chart("crossover", figure, "A dotted line marks the first measured size from which a GPU curve wins.")
