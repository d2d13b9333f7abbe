"""The edge rules of reductions, tables, delays and symbols, against NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import nsmgen


@pytest.mark.parametrize(
    ("body", "u", "value", "gradient"),
    [
        ("max_j u_j", [1, 3, 3], 3, [0, 1, 0]),
        ("min_j u_j", [2, 5, 2], 2, [1, 0, 0]),
        ("prod_j u_j", [2, 0, 5], 0, [0, 10, 0]),
        ("mean_{j=2}^{3} j u_j", [7, 1, 2], 4, [0, 1, 1.5]),
        ("logsumexp_j u_j", [1000, -np.inf, 1000], logsumexp([1000, 1000]), [0.5, 0, 0.5]),
        ("sum_i prod_{j=1}^{i-1} u_j", [2, 3, 5], 9, [4, 2, 0]),
        ("sum_i max_{j=1}^{i} u_j", [2, 3, 1], 8, [1, 2, 0]),
    ],
)
def test_a_reduction_and_its_gradient(backend, body, u, value, gradient):
    body = body.replace("sum_i", "sum_{i=1}^{3}")
    y, _, pullback = nsmgen.loads(f"input u[3]\noutput y\ny = {body}", backend=backend).vjp({}, [u])
    assert_allclose(y, [[value]])
    assert_allclose(pullback([[1.0]])[1], [gradient])


def test_a_table_holds_its_ends_and_takes_the_slope_to_the_right(backend):
    spec = "const xs[3] = [0, 1, 3], ys[3] = [5, 7, 1]\ninput u\noutput y\ny = interp(u, xs, ys)"
    u = np.array([-np.inf, -1, 0, 0.5, 1, 3, 9, np.nan])
    y, _, pullback = nsmgen.loads(spec, backend=backend).vjp({}, u)
    assert_allclose(y[:, 0], np.interp(u, [0, 1, 3], [5, 7, 1]))
    assert_allclose(pullback(np.ones_like(y))[1][:-1], [0, 0, 2, 2, -3, 0, 0])


SYMBOLS = "param E[3]\ninput s in 1..3\noutput y\ny = E_s"


@pytest.mark.parametrize("wrong", [0, 4, 1.5, np.nan])
def test_a_wrong_symbol_is_named_by_its_row_unless_it_is_padding(backend, wrong):
    module, params = nsmgen.loads(SYMBOLS, backend=backend), {"E": [10, 20, 30]}
    with pytest.raises(ValueError, match="in row 2; expected a whole number from 1 to 3"):
        module.run(params, [3, 1, wrong])
    assert_array_equal(module.run(params, [3, 1, wrong], lengths=2)[0][:, 0], [30, 10, 0])


def test_a_fit_leaves_symbols_unscaled(tmp_path):
    (spec := tmp_path / "symbols.nsm").write_text(SYMBOLS)
    s = np.tile([1.0, 2, 3], 5)
    y = np.array([4.0, -2, 9])[s.astype(int) - 1]
    model = nsmgen.fit(spec, s, y, backend="numpy", scale=True)
    assert_allclose(model.run(s)[0][:, 0], y, atol=1e-6)
