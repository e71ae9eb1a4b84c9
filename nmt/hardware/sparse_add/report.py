"""The report of `bench=row_sparse`."""

from typing import Any

from nmt.document.blocks import Block, Chart, Column, Table
from nmt.document.charts import new_figure
from nmt.hardware.published import published_table
from nmt.hardware.results import Results, heat_map, ratio
from nmt.measure.record import Record

MODES = {"new_output": "new", "in_place_lhs": "into lhs", "in_place_rhs": "into rhs"}
TIMES = [
    Column("Ours, µs", ",.1f"),
    Column("torch.sparse, µs", ",.1f"),
    Column("Over torch.sparse", ".2f"),
    Column("Over dense", ",.1f"),
]
CAVEAT = (
    "Published: the speed-ups of MXNet pull request 11179, which states neither hardware, shape nor baseline; "
    "its siblings use 1,000,000×512 against a dense add."
)


def blocks(record: Record) -> list[Block]:
    results = Results(record)
    theirs = {
        (row["mode"], float(row["lhs_percent"]), float(row["rhs_percent"])): float(row["speedup"])
        for row in published_table("row_sparse_add")
    }
    ours = [row for row in record.measurements if row["method"] == "row_sparse"]
    grid = {(row["mode"], row["lhs_percent"], row["rhs_percent"]): row for row in ours if "lhs_percent" in row}
    dense = [row for row in record.measurements if row["method"] == "dense"]
    baselines = {("embedding" in row["problem"], row["mode"]): row["seconds"] for row in dense}

    def times(row: dict[str, Any]) -> list[Any]:
        problem = row["problem"]
        return [
            results.shown(problem, "row_sparse", 1e6),
            results.shown(problem, "torch_sparse", 1e6),
            results.speed_up(problem, "row_sparse", over="torch_sparse"),
            ratio(baselines.get(("corpus" in row, row["mode"])), row["seconds"]),
        ]

    columns = [Column("Output"), Column("lhs %", "g"), Column("rhs %", "g"), *TIMES, Column("Published", ",.1f")]
    listed = {key: [MODES[key[0]], *key[1:], *times(row), theirs.get(key)] for key, row in grid.items()}
    # The heat maps show all the cases with a new output, so the table keeps to their diagonal and one edge.
    chosen = [line for (mode, lhs, rhs), line in listed.items() if mode != "new_output" or lhs in (rhs, 1)]
    batches = [row for row in ours if "corpus" in row]
    found: list[Block] = [
        Table(
            [Column("Dense add"), Column("Output"), Column("µs", ",.1f")],
            [
                [f"{row['rows']:,}×{row['width']}", MODES[row["mode"]], results.shown(row["problem"], "dense", 1e6)]
                for row in dense
            ],
        ),
        Table(
            columns,
            chosen,
            "Percent of rows present, and the time a call, back to back, with allocation and every wait. torch.sparse "
            "is (a + b).coalesce() into a new output and dense.add_(sparse) in place.",
        ),
        CAVEAT,
    ]
    if batches:
        found.append(
            Table(
                [Column("Embedding gradients"), Column("Batch"), Column("Rows a batch", ","), *TIMES],
                [
                    [
                        "two batches, summed" if row["mode"] == "new_output" else "added to the table",
                        row["batch_size"],
                        row.get("rhs_rows"),
                        *times(row),
                    ]
                    for row in batches
                ],
                f"Target-side batches of the corpus {batches[0]['corpus']}, with {batches[0]['rows']:,} words.",
            )
        )
    return [*found, _chart({key[1:]: line[-3:] for key, line in listed.items() if key[0] == "new_output"})]


def _chart(speed_ups: dict[tuple[float, ...], list[Any]]) -> Chart:
    percents = sorted({percent for pair in speed_ups for percent in pair})
    figure, panels = new_figure(3, width=4.4, height=3.4)
    titles = "Ours over torch.sparse", "Ours over dense", "Published (MXNet)"
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        values = [[speed_ups.get((lhs, rhs), [None] * 3)[index] for rhs in percents] for lhs in percents]
        heat_map(panel, title, values, percents, ("rhs, % of rows", "lhs, % of rows"))
    return Chart("row-sparse", figure, f"Speed-ups of an add into a new output. {CAVEAT}")
