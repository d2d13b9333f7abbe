"""Imports point one way, and what is slow to import waits until it is needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import nsmgen

PACKAGE = Path(nsmgen.__file__).parent

# A part may import itself, and the parts in the rows above its own.
LAYERS = [
    {"support"},
    {"model", "errors"},
    {"syntax", "program", "data"},
    {"check", "rewrite"},
    {"show", "backends"},
    {"compiler"},
    {"api"},
    {"training"},
    {"__init__"},
    {"torch", "cli"},
    {"__main__"},
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(path):
    """The modules that a file imports anywhere, inside functions too."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in names)


IMPORTS = {module: set(imports(path)) for module, path in FILES.items()}


def part(module):
    names = module.split(".")[1:] or ["__init__"]
    return ".".join(names[:2]) if ".".join(names[:2]) in RANK else names[0]


def test_every_part_has_a_layer():
    assert set(map(part, FILES)) == set(RANK)


def test_imports_point_one_way():
    upward = [
        f"{module} imports {other}"
        for module, imported in IMPORTS.items()
        for other in imported & FILES.keys()
        if part(other) != part(module) and RANK[part(other)] >= RANK[part(module)]
    ]
    assert upward == []


def test_no_module_imports_itself_by_way_of_others():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= FILES.keys()


@pytest.mark.parametrize(
    ("library", "parts"),
    [("lark", {"syntax"}), ("click", {"cli"}), ("torch", {"torch"}), ("jinja2", {"backends"})],
)
def test_a_library_stays_in_its_part(library, parts):
    users = {
        part(module)
        for module, imported in IMPORTS.items()
        if any(name.partition(".")[0] == library for name in imported)
    }
    assert users == parts


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_imports_nothing_heavy(option):
    command = [sys.executable, "-X", "importtime", "-m", "nsmgen", option]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in loaded
    assert not loaded & {"numpy", "scipy", "sympy", "lark", "jinja2", "matplotlib", "torch"}
