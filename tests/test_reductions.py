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


@pytest.mark.parametrize("batch", [1, 16])
def test_a_long_table_of_a_vector_is_searched(backend, batch):
    rng = np.random.default_rng(0)
    xs, ys = np.cumsum(rng.integers(1, 9, 37)), rng.normal(size=37)
    spec = f"const xs[37] = {xs.tolist()}\nparam ys[37]\ninput u[3]\noutput y[3]\n"
    module = nsmgen.loads(spec + "y = interp(u, xs, ys)", backend=backend)
    u, dy = rng.uniform(-10, xs[-1] + 10, (batch, 50, 3)), rng.normal(size=(batch, 50, 3))
    u[0, :37, 0] = xs
    y, _, pullback = module.vjp({"ys": ys}, u)
    assert_allclose(y, np.interp(u, xs, ys), atol=1e-14)
    shares = [np.sum(dy * np.interp(u, xs, unit)) for unit in np.eye(37)]
    assert_allclose(pullback(dy)[0]["ys"], shares, atol=1e-12)


def test_symbols_feed_a_layer_large_enough_for_matrix_products(backend):
    spec = "size n = 160\nparam E[7, n]\ninput s in 0..6\noutput h[n]\n"
    module = nsmgen.loads(spec + "h = tanh(W^{hh} h[t-1] + E_s)", backend=backend)
    rng, params = np.random.default_rng(0), module.init_params(0)
    s, dy = rng.integers(7, size=(3, 6)), rng.normal(size=(3, 6, 160))
    lengths = np.array([6, 0, 4])
    live = (np.arange(6) < lengths[:, None])[..., None]
    y, _, pullback = module.vjp(params, np.where(live, s[..., None], np.nan), lengths=lengths)
    dy *= live
    h, later, dE = np.zeros((7, 3, 160)), 0, np.zeros((7, 160))
    for t in range(6):
        h[t + 1] = np.tanh(h[t] @ params["W_hh"].T + params["E"][s[:, t]])
    for t in reversed(range(6)):
        inside = (dy[:, t] + later) * (1 - h[t + 1] ** 2)
        np.add.at(dE, s[:, t], inside)
        later = inside @ params["W_hh"]
    assert_allclose(y, h[1:].swapaxes(0, 1) * live, atol=1e-13)
    assert_allclose(pullback(dy)[0]["E"], dE, atol=1e-12)
