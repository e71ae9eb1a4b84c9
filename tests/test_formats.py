from dataclasses import fields
from pathlib import Path

import pytest

from nmt.inference.checkpoint import Checkpoint
from nmt.measure.record import Failure, Record

PAGE = Path(__file__).parents[1] / "docs" / "formats.md"


@pytest.mark.parametrize("stored", [Checkpoint, Record, Failure])
def test_every_stored_field_is_documented(stored):
    page = PAGE.read_text(encoding="utf-8")
    assert [field.name for field in fields(stored) if f"`{field.name}`" not in page] == []
