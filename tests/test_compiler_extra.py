"""With no compiler on the PATH, the extra `compiler` (ziglang) keeps the C back end working."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

CASE = Path(__file__).parent / "cases" / "lstm.nsm"
SCRIPT = """
import json, sys, numpy as np, nsmgen
case = json.load(sys.stdin)
module = nsmgen.load(sys.argv[1])
y, _, pullback = module.vjp(case["params"], case["u"])
print(json.dumps([module.BACKEND, y.tolist(), pullback(case["dy"])[1].tolist()]))
"""


@pytest.mark.parametrize(
    ("before", "backend", "warnings"),
    [("", "c", 0), ("import sys; sys.modules['ziglang'] = None", "numpy", 1)],
    ids=["with ziglang", "without"],
)
def test_auto_with_no_compiler_on_the_path(before, backend, warnings, tmp_path):
    if backend == "c":
        pytest.importorskip("ziglang", reason="the extra `compiler` is not installed")
    environment = {name: value for name, value in os.environ.items() if name != "CC"}
    environment |= {"PATH": str(tmp_path / "empty"), "NSMGEN_CACHE_DIR": str(tmp_path / "cache")}
    text = CASE.with_suffix(".json").read_text()
    done = subprocess.run(
        [sys.executable, "-c", before + SCRIPT, CASE],
        input=text,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    used, y, du = json.loads(done.stdout)
    assert used == backend
    assert done.stderr.count("No C compiler was found") == warnings
    np.testing.assert_allclose(y, json.loads(text)["y"], atol=1e-10)
    np.testing.assert_allclose(du, json.loads(text)["du"], atol=1e-10)
