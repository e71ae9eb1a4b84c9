"""Draws the manual's pictures and writes its worked decision, from the records in docs/measurements.

python scripts/pictures.py

They are the report's own charts and words. A page asks for a picture by linking `img/NAME.png`, and for a text with
`<!-- report: NAME -->` and `<!-- end -->`. The pages' other tables are written too, as by tables.py.
"""

import re
import shlex
from functools import cache

import tables

from nmt.document.blocks import Section
from nmt.document.render import to_markdown
from nmt.measure.plan import PlanConfig
from nmt.reporting import plots
from nmt.reporting.advice import advise
from nmt.reporting.records import find_records
from nmt.reporting.report import build
from nmt.reporting.studies import studies
from nmt.reporting.summary import summarize
from nmt.reporting.training import ADVICE
from nmt.reporting.variants import pool_records, software_of

DOCS = tables.ROOT / "docs"


@cache
def records(folder):
    found, problems = find_records([DOCS / "measurements" / folder])
    if problems := problems + [f"{record.folder} was disturbed" for record in found if record.disturbed]:
        raise SystemExit(problems[0])
    return found


def study(folder):
    (only,) = studies(pool_records(records(folder)))
    return only


def learning():
    decision = study("decision")
    return plots.learning(decision, advise(decision))


def part_of_decision(title):
    return next(section for section in build(records("decision"), PlanConfig()) if section.title == title)


def markdown(blocks):
    return to_markdown([Section("", blocks)], link=None).strip()


def command():
    (line,) = {record.command for record in records("decision")}
    words = [word for word in shlex.split(line) if not word.startswith(("hydra.", "data.root="))]
    return f"```\n{shlex.join(words)}\n```"


def advice():
    (hardware,) = {variant.hardware for variant in study("decision").variants}
    (release,) = {software_of(record)["release"] for record in records("decision")}
    quoted = re.sub("^", "> ", markdown(part_of_decision(ADVICE).blocks), flags=re.M).replace("> \n", ">\n")
    return f"With release {release} on an {hardware}, the report begins:\n\n{quoted}"


def summary():
    (winner,) = advise(study("decision")).winners
    return f"```text\n{summarize(winner.records[0])}\n```"


PICTURES = {
    "decision": learning,
    "throughput": lambda: plots.overview(study("throughput")),
    "roofline": lambda: plots.roofline(study("throughput")),
}
TEXTS = {
    "summary": summary,
    "decision-command": command,
    "decision-advice": advice,
    "decision-quality": lambda: markdown(part_of_decision("Quality").blocks),
}


def filled(text):
    return tables.filled(tables.filled(text), "report", TEXTS)


def linked_pictures():
    pages = [tables.ROOT / "README.md", *DOCS.glob("*.md")]
    return {name for page in pages for name in re.findall(r"img/([\w-]+)\.png", page.read_text("utf-8"))}


if __name__ == "__main__":
    tables.rewrite_pages(filled)
    for name in linked_pictures():
        (chart,) = PICTURES[name]()
        (DOCS / "img" / f"{name}.png").write_bytes(chart.png)
