"""The table of built-in functions: a row is all that a function needs."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest

from nsmgen.api import load_from_model, loads
from nsmgen.backends.cfamily import definitions
from nsmgen.backends.numpy import expression
from nsmgen.check.reading import read_model
from nsmgen.model import derivatives
from nsmgen.model.functions import BUILT_INS, FUNCTIONS, Function

# Arguments, and the value from tables or by hand.
KNOWN_VALUES = {
    "logistic": ("1", 0.7310585786),
    "softplus": ("1", 1.3132616875),
    "gaussian": ("2", 0.0183156389),
    "tanh": ("1", 0.7615941560),
    "relu": ("-2", 0),
    "exp": ("1", 2.7182818285),
    "log": ("2", 0.6931471806),
    "sqrt": ("2", 1.4142135624),
    "sin": ("1", 0.8414709848),
    "cos": ("1", 0.5403023059),
    "tan": ("1", 1.5574077247),
    "atan": ("1", 0.7853981634),
    "sinh": ("1", 1.1752011936),
    "cosh": ("1", 1.5430806348),
    "abs": ("-2", 2),
    "sign": ("-2", -1),
    "min": ("3, 2", 2),
    "max": ("2, 3", 3),
    "erf": ("1", 0.8427007929),
    "silu": ("2", 1.7615941560),
    "gelu": ("1", 0.8413447461),
    "elu": ("-1", -0.6321205588),
    "expm1": ("1", 1.7182818285),
    "log1p": ("1", 0.6931471806),
    "log10": ("2", 0.3010299957),
    "asin": ("0.5", 0.5235987756),
    "acos": ("0.5", 1.0471975512),
    "atan2": ("1, -1", 2.3561944902),
    "asinh": ("1", 0.8813735870),
    "atanh": ("0.5", 0.5493061443),
    "floor": ("-1.5", -2),
    "round": ("2.5", 2),
    "mod": ("-1, 3", 2),
    "heaviside": ("0", 0),
}


@pytest.mark.parametrize("batch", [1, 16])
def test_every_function_has_its_known_value(backend, batch):
    assert KNOWN_VALUES.keys() == {name for name, row in BUILT_INS.items() if row.c}
    lines = [
        f"y_{{{k}}} = {name}(u + {a})" for k, (name, (a, _)) in enumerate(KNOWN_VALUES.items(), 1)
    ]
    module = loads("\n".join([f"input u\noutput y[{len(lines)}]", *lines]), backend=backend)
    y = module.run({}, np.zeros((batch, 1, 1)))[0][-1, 0]
    np.testing.assert_allclose(y, [value for _, value in KNOWN_VALUES.values()], atol=1e-10)


def test_the_checked_in_derivatives_are_what_sympy_derives():
    rows = [row for row in FUNCTIONS.values() if row.formula and not row.slopes]
    derived = {derivatives.key_of(row): derivatives.derive(row) for row in rows}
    if os.environ.get("NSMGEN_UPDATE"):
        lines = [f"  {json.dumps(key)}: {json.dumps(trees)}" for key, trees in derived.items()]
        derivatives.DERIVED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    kept = json.loads(derivatives.DERIVED.read_text())
    assert kept and kept.items() <= derived.items()


@pytest.mark.parametrize("batch", [1, 16])
def test_a_new_row_is_all_that_a_new_function_needs(backend, batch, monkeypatch):
    row = Function(1, "np.exp2({a})", "exp2{f}(a)", "2**a")
    for table in FUNCTIONS, definitions._ROWS:
        monkeypatch.setitem(table, "exp2", row)
    monkeypatch.setitem(expression.TEMPLATES, "exp2", row.numpy)
    model = read_model("input u[3]\noutput y[3]\ny = tanh(u)")
    (equation,) = model.equations
    equation = replace(equation, body=replace(equation.body, function="exp2"))
    module = load_from_model(replace(model, equations=(equation,)), backend)
    u = np.random.default_rng(0).normal(size=(batch, 5, 3))
    y, _, pullback = module.vjp({}, u)
    np.testing.assert_allclose(y, 2**u)
    np.testing.assert_allclose(pullback(np.ones_like(y))[1], np.log(2) * 2**u)
