"""The published tables that reports set beside our figures."""

import csv

from nmt.files import bundled


def published_table(name: str) -> list[dict[str, str]]:
    with (bundled("data") / "published" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
