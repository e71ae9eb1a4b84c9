"""Imports point down."""

import ast
from pathlib import Path

import pytest

from nmt.model.families import FAMILIES

PACKAGE = Path(__file__).parents[1] / "nmt"
LAYERS = [
    {"__init__", "train", "translate", "score", "report", "compare", "bench", "export"},
    {"cli"},
    {"runs"},
    {"reporting"},
    {"hardware"},
    {"document"},
    {"training"},
    {"inference"},
    {"stored_config"},
    {"config"},
    {"model"},
    {"engine"},
    {"measure"},
    {"data"},
    {"checks", "collector", "files", "signals"},
    {"errors"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.py")), ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_down(path):
    own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for top, *rest in imports_of(path):
        if top == "nmt" and rest[0] != own:
            assert DEPTH[rest[0]] > DEPTH[own], rest
        if top in ("hydra", "omegaconf"):
            assert DEPTH[own] <= DEPTH["cli"]
        if own == "reporting":
            assert not (top == "nmt" and rest[0] in ("training", "inference", "engine"))
            assert rest[:1] != ["model"] or rest[1] == "families"


@pytest.mark.parametrize("family", FAMILIES)
def test_only_the_table_of_families_imports_a_family(family):
    outside = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "model" / family not in path.parents]
    importing = [path for path in outside if any(name[:3] == ["nmt", "model", family] for name in imports_of(path))]
    assert importing == [PACKAGE / "model" / "families.py"]
