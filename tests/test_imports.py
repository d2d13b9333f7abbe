"""Released names stay importable, and what is slow to import waits until it is needed.

The layers are checked by `lint-imports`, from the contracts in pyproject.toml.
"""

import ast
import os
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import find_spec
from pathlib import Path

import pytest

import nsmgen
import nsmgen.errors

PACKAGE = Path(nsmgen.__file__).parent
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


def test_no_module_imports_itself_by_way_of_others():
    assert set(TopologicalSorter(IMPORTS).static_order()) >= FILES.keys()


# What release 0.1.0 documents, and what its pickles and its installed script name.
RELEASED = {
    "nsmgen": "SpecError SpecWarning Tracker Tracker.load UserError __version__ canon fit generate "
    "load load_model loads",
    "nsmgen.api": "BACKENDS",
    "nsmgen.cli": "main",
    "nsmgen.errors": "SpecError SpecWarning UserError",
    "nsmgen.torch": "Layer _Spec",
}


@pytest.mark.parametrize("module", RELEASED)
def test_a_released_import_path_still_works(module):
    """In a new process, where no other import can have made it work."""
    if module == "nsmgen.torch" and not find_spec("torch"):
        pytest.skip("needs torch")
    uses = [f"{module}.{name}" for name in RELEASED[module].split()]
    subprocess.run([sys.executable, "-c", "\n".join([f"import {module}", *uses])], check=True)


def test_the_errors_are_the_same_classes_by_either_path():
    for name in RELEASED["nsmgen.errors"].split():
        assert getattr(nsmgen.errors, name) is getattr(nsmgen, name)


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_imports_nothing_heavy(option):
    command = [sys.executable, "-X", "importtime", "-m", "nsmgen", option]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in loaded
    assert not loaded & {"numpy", "scipy", "sympy", "lark", "jinja2", "matplotlib", "torch"}


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a child generate the module")
def test_a_cold_fit_of_a_small_file_imports_little(tmp_path):
    (tmp_path / "gain.nsm").write_text("param b = 1\ninput u\noutput y\ny = b u")
    (tmp_path / "data.csv").write_text("u,y\n1,2\n2,4.1\n3,6\n")
    command = [sys.executable, "-X", "importtime", "-m", "nsmgen", "fit", "--set", "b=3"]
    environment = os.environ | {"NSMGEN_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [*command, "gain.nsm", "data.csv"],
        capture_output=True,
        text=True,
        check=True,
        cwd=tmp_path,
        env=environment,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"sympy", "lark", "jinja2", "chardet", "pyarrow", "pandas", "matplotlib"}
