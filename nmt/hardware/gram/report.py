"""The report of `bench=gram`."""

from collections import defaultdict
from statistics import median

from nmt.document.blocks import Block, Chart, Column, Table
from nmt.document.charts import COLOURS, new_figure
from nmt.hardware.published import published_table
from nmt.hardware.results import Results
from nmt.measure.record import Record

DEVICES = {"cpu": "CPU", "cuda": "GPU"}
CAVEAT = (
    "Published: the median seconds of a TensorFlow run log, fp32, each run timed once from cold. "
    "They include start-up, so set them beside the cold column only."
)


def blocks(record: Record) -> list[Block]:
    results = Results(record)
    cases = dict.fromkeys((row["device"], row["n"]) for row in record.measurements)
    ours = Table(
        [
            Column("Device"),
            Column("n", ","),
            Column("Cold, s", ".3g"),
            Column("Warm, s", ".3g"),
            Column("95% interval", ".3g"),
            Column("Warm TFLOP/s", ".3g"),
        ],
        [
            [
                DEVICES[device],
                n,
                results.shown(str(n), f"{device}_cold"),
                results.shown(str(n), f"{device}_warm"),
                results.get(str(n), f"{device}_warm", "seconds_ci95"),
                results.get(str(n), f"{device}_warm", "tflops"),
            ]
            for device, n in cases
        ],
        "Cold is one run in a new process: starting the device, drawing A, the product and the sum. "
        "Warm is the product and the sum, repeated.",
    )
    theirs = _published_medians()
    sizes = sorted({n for times in theirs.values() for n in times})
    table = Table(
        [Column("Published machine"), Column("Device"), *(Column(f"n = {n:,}, s", ".3g") for n in sizes)],
        [[machine, device.upper(), *map(times.get, sizes)] for (machine, device), times in theirs.items()],
    )
    return [ours, CAVEAT, table, _chart(results, theirs)]


def _published_medians() -> dict[tuple[str, str], dict[int, float]]:
    runs: dict[tuple[str, str], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(published_table("gram_sum"), key=lambda row: row["device"] == "cpu"):
        runs[row["machine"], row["device"]][int(row["n"])].append(float(row["seconds"]))
    return {key: {n: median(times) for n, times in by_size.items()} for key, by_size in runs.items()}


def _chart(results: Results, theirs: dict[tuple[str, str], dict[int, float]]) -> Chart:
    figure, (panel,) = new_figure(width=7.5, height=4)
    for (device, name), colour in zip(DEVICES.items(), COLOURS, strict=False):
        for state, style in (("cold", "o--"), ("warm", "s-")):
            if rows := results.measured(f"{device}_{state}"):
                times = [row["seconds"] for row in rows]
                panel.plot([row["n"] for row in rows], times, style, color=colour, label=f"{name}, {state}")
        points = [point for key, medians in theirs.items() if key[1] == name.lower() for point in medians.items()]
        panel.plot(*zip(*points, strict=True), "x", color=colour, alpha=0.6, label=f"published {name}s, cold")
    panel.set(xlabel="n", ylabel="seconds", yscale="log", title="sum(A·Aᵀ)")
    panel.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    return Chart("gram", figure, "The published machines are those of the table above.")
