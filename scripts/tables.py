"""Write the tables of the README and the manual from docs/measurements.

python scripts/tables.py

A page asks for one with `<!-- table: NAME -->` and `<!-- end -->`, on lines of their own.
"""

import json
import re
from pathlib import Path
from statistics import mean

from tabulate import tabulate

ROOT = Path(__file__).parents[1]
RATIOS = {
    "precision": "",
    "workload": "",
    "sentences/s": ",.0f",
    "±": ",.0f",
    "yardstick": ",.0f",
    "ratio": ".2f",
    "GB": ".2f",
    "yardstick GB": ".2f",
    "mJ a sentence": ".0f",
}
MISSING = "–"


def stored(name):
    return json.loads((ROOT / "docs" / "measurements" / f"{name}.json").read_text("utf-8"))


def measured(name):
    return stored(name)["rows"]


def captioned(name, formats, rows=None):
    """A file's table, and under it the version and the hardware that it was measured with."""
    machine = stored(name)["machine"]
    versions = machine["versions"]
    caption = f"Version {versions['nmt-throughput']}, {machine['device_name']}, torch {versions['torch']}."
    return f"{table(rows or measured(name), formats)}\n\n{caption}"


def table(rows, formats):
    """`formats` has a format for each column. Text has an empty one."""
    cells = [[MISSING if row[key] is None else format(row[key], spec) for key, spec in formats.items()] for row in rows]
    titles = [key[0].upper() + key[1:] if key[1:2].islower() else key for key in formats]
    sides = ["right" if spec else "left" for spec in formats.values()]
    return tabulate(cells, titles, "pipe", disable_numparse=True, colalign=sides)


def headline():
    rows = [row for row in measured("nematus-ratios") if row["precision"] == "fp16"]
    rows += [row for row in measured("transformer-ratios") if row["precision"] == "bf16"]
    named = [row | {"stock PyTorch, compiled and graphed": row["yardstick"]} for row in rows]
    columns = {"workload": "", "precision": "", "sentences/s": ",.0f", "stock PyTorch, compiled and graphed": ",.0f"}
    return captioned("nematus-ratios", columns | {"ratio": ".2f"}, named)


def transformer_ratios():
    return captioned("transformer-ratios", RATIOS | {"target tokens/s": ",.0f", "start-up s": ".1f"})


def disturbance():
    rows = [
        row
        | {
            "idle runs flagged": f"{row['idle runs flagged']} of {len(row['idle sentences/s'])}",
            "competitors flagged": f"{count_flagged(row['competitors'])} of {len(row['competitors'])}",
            "what they cost": span([each["cost"] for each in row["competitors"]], ".0%"),
            "sentences/s, watched": span(row["idle sentences/s"], ",.0f"),
            "not watched": span(row["unwatched sentences/s"], ",.0f"),
        }
        for row in measured("disturbance")
    ]
    texts = "idle runs flagged", "competitors flagged", "what they cost", "sentences/s, watched", "not watched"
    return table(rows, {"device": "", **dict.fromkeys(texts, "s"), "host time in the watch": ".2%"})


def count_flagged(competitors):
    return sum(each["flagged"] for each in competitors)


def span(values, spec):
    return f"{min(values):{spec}} to {max(values):{spec}}"


def plan_accuracy():
    rows = [
        row | {"settings": f"`{row['settings']}`", "error": row["planned s"] / row["took s"] - 1}
        for row in measured("plan-accuracy")
    ]
    return table(rows, {"device": "", "settings": "", "planned s": ".1f", "took s": ".1f", "error": "+.1%"})


def corpus_preparing():
    names = {
        "files_mb": "text MB",
        "cpu_s": "preparing s",
        "peak_mb_all_processes": "peak MB, all processes",
        "second_run_cpu_s": "opening again s",
        "third_run_cpu_s": "and after that s",
    }
    rows = [{names.get(key, key): value for key, value in row.items()} for row in measured("corpus-preparing")]
    return table(rows, {"pairs": ",", "form": "", **dict.fromkeys(names.values(), ",g")})


def corpus_reading():
    """Its memory is that of the last and largest corpus."""
    forms = {}
    for row in measured("corpus-reading"):
        figures = {f"s for {row['pairs']:,} pairs": row["cpu_s"], "peak MB": row.get("peak_mb_all_processes")}
        forms[row["form"]] = forms.get(row["form"], {"form": row["form"]}) | figures
    rows = list(forms.values())
    return table(rows, {"form": "", **{key: "g" for key in rows[0] if key.startswith("s for")}, "peak MB": "g"})


def graphed():
    rows = measured("nematus-graphed") + measured("transformer-graphed")
    return captioned("nematus-graphed", {"precision": "", "workload": "", "sentences/s": ",.0f", "GB": ".2f"}, rows)


def transformer_untuned():
    rows = [
        row | {"batch": f"{row['batch']:,} {row['batch_of']}", "blocks": f"{row['norm']}-norm, {row['activation']}"}
        for row in measured("transformer-untuned")
    ]
    model = {"dim": ",", "heads": "d", "layers": "s", "blocks": "", "batch": "s", "vocabulary": ",", "longest": "d"}
    return captioned("transformer-untuned", model | {"sentences/s": ",.0f", "yardstick": ",.0f", "ratio": ".2f"}, rows)


def multi30k_transformer():
    rows = []
    for precision in ("fp16", "bf16", "fp32"):
        runs = [row for row in measured("multi30k-transformer") if row["precision"] == precision]
        rows.append(
            {
                "precision": precision,
                "test BLEU of each seed": ", ".join(f"{row['test BLEU']:.1f}" for row in runs),
                "mean": mean(row["test BLEU"] for row in runs),
                "mean in validation": mean(row["validation BLEU"] for row in runs),
                "training s": max((row["training s"] for row in runs if row["training s"]), default=None),
            }
        )
    scores = {"test BLEU of each seed": "", "mean": ".2f", "mean in validation": ".2f"}
    return captioned("multi30k-transformer", {"precision": "", **scores, "training s": ".1f"}, rows)


def multi30k_nematus():
    formats = {"job": "", "start-up s": ".1f", "training s": ".1f", "test BLEU": ".1f"}
    return captioned("waiting-multi30k", formats, measured("waiting-multi30k")[:1])


def on_a_cpu(name):
    rows = [row | {"in single turns": span(row["in single turns"], ".1f")} for row in measured(name)]
    rates = {"rate": ",.0f", "yardstick": ",.0f", "unit": "", "ratio": ".2f", "in single turns": "s"}
    return captioned(name, {"workload": "", "precision": "", **rates}, rows)


TABLES = {
    "corpus-preparing": corpus_preparing,
    "corpus-reading": corpus_reading,
    "plan-accuracy": plan_accuracy,
    "disturbance": disturbance,
    "headline": headline,
    "nematus-ratios": lambda: captioned("nematus-ratios", RATIOS),
    "transformer-ratios": transformer_ratios,
    "transformer-untuned": transformer_untuned,
    "transformer-outside": lambda: captioned("transformer-outside", {"reported": ",.0f", "outside": ",.0f"}),
    "commands": lambda: captioned("waiting-multi30k", {"job": "", "seconds": ".2f"}),
    "start-up": lambda: captioned("waiting-start-up", {"settings": "", "cold s": ".1f", "cached s": ".1f"}),
    "generate": lambda: captioned(
        "waiting-generate",
        {"lines": ",", "ours s": ".2f", "generate's batch": ",", "generate s": ".2f", "ratio": ".1f", "same": ".0%"},
    ),
    "cpu-translating": lambda: captioned(
        "waiting-on-a-cpu", {"library": "", "batch": "d", "lines": ",", "seconds": ".1f", "same": ".0%"}
    ),
    "graphed": graphed,
    "arithmetic": lambda: captioned("arithmetic", {"case": "", "error": ".1e", "bias": ".1e"}),
    "multi30k-nematus": multi30k_nematus,
    "multi30k-transformer": multi30k_transformer,
    "cpu-two-cores": lambda: on_a_cpu("cpu-two-cores"),
    "cpu-eight-cores": lambda: on_a_cpu("cpu-eight-cores"),
}


def filled(text, kind="table", makers=TABLES):
    block = re.compile(rf"(<!-- {kind}: ([\w-]+) -->\n).*?(<!-- end -->)", re.S)
    return block.sub(lambda found: f"{found[1]}{makers[found[2]]()}\n{found[3]}", text)


def rewrite_pages(fill):
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        page.write_text(fill(page.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    rewrite_pages(filled)
