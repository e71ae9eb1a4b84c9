"""The rows of JSON Lines and Parquet files, whose values have names."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nmt.data.text import BOM
from nmt.errors import UserError

NESTED = "translation"  # Hugging Face keeps the languages in an object of this name
PARQUET_BATCH_ROWS = 256

Record = tuple[int, dict[str, Any]]  # with its line or row


def json_records(lines: Iterable[str], path: Path) -> Iterator[Record]:
    advice = 'JSON Lines has one object a line, such as {"en": "Yes", "de": "Ja"}; jq -c ".[]" converts an array.'
    for number, line in enumerate(lines, 1):
        if line := line.lstrip(BOM).strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                reason = getattr(error, "msg", "too deep or too long a value")
                raise UserError(f"{path}, line {number}, is not valid JSON ({reason}). {advice}") from error
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {number}, is not a JSON object. {advice}")
            yield number, record


def parquet_records(path: Path, names: list[str] | None = None) -> Iterator[Record]:
    """With `names`, other columns are not read."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(f"Reading {path} needs an extra: pip install 'nmt-throughput[parquet]'.") from None
    number = 0
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            columns = names and [name for name in table.schema_arrow.names if name in (*names, NESTED)]
            for batch in table.iter_batches(PARQUET_BATCH_ROWS, columns=columns, use_threads=False):
                yield from enumerate(batch.to_pylist(), number + 1)
                number += len(batch)
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot read {path} as Parquet, from row {number + 1}: {error}") from error


def values_of(record: dict[str, Any]) -> dict[str, Any]:
    return nested if isinstance(nested := record.get(NESTED), dict) else record
