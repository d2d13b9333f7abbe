"""The table of built-in functions: a row is all that a function needs."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest

from nsmgen.api import load_from_model
from nsmgen.backends.cfamily import definitions
from nsmgen.backends.numpy import expression
from nsmgen.check.reading import read_model
from nsmgen.model import derivatives
from nsmgen.model.functions import FUNCTIONS, Function


def test_the_checked_in_derivatives_are_what_sympy_derives():
    rows = [row for row in FUNCTIONS.values() if row.formula]
    derived = {derivatives.key_of(row): derivatives.derive(row) for row in rows}
    if os.environ.get("NSMGEN_UPDATE"):
        lines = [f"  {json.dumps(key)}: {json.dumps(trees)}" for key, trees in derived.items()]
        derivatives.DERIVED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    kept = json.loads(derivatives.DERIVED.read_text())
    assert kept and kept.items() <= derived.items()


@pytest.mark.parametrize("batch", [1, 16])
def test_a_new_row_is_all_that_a_new_function_needs(backend, batch, monkeypatch):
    row = Function(1, "np.arcsinh({a})", "asinh{f}(a)", "asinh(a)")
    for table in FUNCTIONS, definitions._ROWS:
        monkeypatch.setitem(table, "asinh", row)
    monkeypatch.setitem(expression.TEMPLATES, "asinh", row.numpy)
    model = read_model("input u[3]\noutput y[3]\ny = tanh(u)")
    (equation,) = model.equations
    equation = replace(equation, body=replace(equation.body, function="asinh"))
    module = load_from_model(replace(model, equations=(equation,)), backend)
    u = np.random.default_rng(0).normal(size=(batch, 5, 3))
    y, _, pullback = module.vjp({}, u)
    np.testing.assert_allclose(y, np.arcsinh(u))
    np.testing.assert_allclose(pullback(np.ones_like(y))[1], 1 / np.sqrt(1 + u**2))
