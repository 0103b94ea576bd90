"""Imports run one way, through the layers in the order that the architecture page lists them."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pymars

PACKAGE = Path(pymars.__file__).parent
PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"


def module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pymars."):
            source = node.module.removeprefix("pymars.")
            for alias in node.names:
                yield f"{source}.{alias.name}" if f"{source}.{alias.name}" in MODULES else source


def test_no_layer_imports_one_above_it():
    table = PAGE.read_text(encoding="utf-8").partition("## The course")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    depth = {name: k for k, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    upwards = [
        (name, imported)
        for name, path in MODULES.items()
        for imported in imports_of(path)
        if not name.startswith("__") and depth[imported.split(".")[0]] < depth[name.split(".")[0]]
    ]
    assert upwards == []


def test_no_modules_import_each_other():
    graph = {name: set(imports_of(path)) for name, path in MODULES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)
