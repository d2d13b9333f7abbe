"""Adjoint against tangent, both against the function itself, and wide cells against plain NumPy."""

import numpy as np
import pytest

import nsmgen
from nsmgen.model.functions import BUILT_INS

CELL = """
size n = 5, m = 3
param x0[n], rate = 0.3
input u[m]
state x[n], slow
hidden z[n]
output y[2], level
init x = tanh(x0), slow = rate^2, u = 0.2
z = tanh(W^{zx} x[t-1] + sum_{d=0}^{2} W^{zu}_d u[t-d] + W^z)
x = logistic(W^{xzu} z u) x[t-2] + 0.5 z
slow[t+1] = (1 - rate) slow + rate sum_j x_j^2 / n
y = W^{yx} x + slow
level = slow
"""


@pytest.fixture
def cell(backend):
    return nsmgen.loads(CELL, backend=backend)


@pytest.mark.parametrize("batch", [2, 19])
@pytest.mark.parametrize("wrt", [None, ["rate"]])
def test_the_adjoint_is_the_transpose_of_the_tangent(cell, batch, wrt):
    random = np.random.default_rng(0)
    params, lengths = cell.init_params(1), random.integers(0, 71, batch)
    u = random.normal(size=(batch, 70, 3))
    y, last, pullback = cell.vjp(params, u, lengths=lengths)
    dy, dlast = random.normal(size=y.shape), random.normal(size=last.shape)
    dparams, _, dstate = pullback(dy, dlast)
    _, _, J, S = cell.jacobian(params, u, lengths=lengths, wrt=wrt, wrt_state=wrt is None)
    want = cell.pack(dparams) if wrt is None else dparams["rate"].ravel()
    want = np.concatenate([want, dstate]) if wrt is None else want
    got = np.einsum("bty,btyk->k", dy, J) + np.einsum("bs,bsk->k", dlast, S)
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9)


def test_the_taylor_remainder_is_of_second_order(cell):
    random = np.random.default_rng(1)
    theta, u = cell.pack(cell.init_params(2)), random.normal(size=(30, 3))
    dtheta, du = random.normal(size=theta.shape), random.normal(size=u.shape)
    y, _, pullback = cell.vjp(cell.unpack(theta), u)
    by_params, by_u, _ = pullback(y)
    slope = cell.pack(by_params) @ dtheta + np.vdot(by_u, du)

    def remainder(h):
        moved = cell.run(cell.unpack(theta + h * dtheta), u + h * du)[0]
        return abs((np.vdot(moved, moved) - np.vdot(y, y)) / 2 - h * slope)

    assert remainder(1e-4) / remainder(1e-5) == pytest.approx(100, rel=0.02)


def test_linearize_matches_differences(cell):
    random = np.random.default_rng(2)
    params, u = cell.init_params(), random.normal(size=3)
    state = random.normal(size=cell.initial_state(params).shape)

    def both(point):
        y, after = cell.step(params, point[-3:], point[:-3])
        return np.concatenate([after, y])

    point = np.concatenate([state, u])
    want = (
        np.transpose([both(point + h) - both(point - h) for h in 1e-6 * np.eye(len(point))]) / 2e-6
    )
    A, B, C, D = cell.linearize(params, u, state)
    np.testing.assert_allclose(np.block([[A, B], [C, D]]), want, atol=1e-8)


@pytest.mark.parametrize("batch", [1, 16])
def test_the_slope_of_every_built_in(backend, batch):
    calls = [f"{name}(a)" for name, row in BUILT_INS.items() if row.arity == 1]
    calls += [
        "atan2(a, b)",
        "mod(a, b)",
        "min(a, b)",
        "max(a, b)",
        "clip(a, 0.5, b)",
        "where(a < b, a^3, b^-2)",
        "a^(b)",
        "a/b",
    ]
    names = [f"y{k}[3]" for k in range(len(calls))]
    equations = "".join(f"y{k} = {call}\n" for k, call in enumerate(calls))
    m = nsmgen.loads(f"input a[3], b[3]\noutput {', '.join(names)}\n{equations}", backend=backend)
    random = np.random.default_rng(3)
    u = random.uniform(0.1, 0.9, (batch, 4, 6))
    du = random.normal(size=u.shape)
    y, _, pullback = m.vjp({}, u)
    change = (m.vjp({}, u + 1e-6 * du)[0] - m.vjp({}, u - 1e-6 * du)[0]) / 2e-6
    for name, place in m.OUTPUTS.items():
        dy = np.zeros_like(y)
        dy[..., place] = 1
        assert np.vdot(pullback(dy)[1], du) == pytest.approx(change[..., place].sum(), abs=1e-6), (
            name
        )


@pytest.mark.parametrize("batch", [1, 16])
def test_a_branch_not_taken_adds_nothing_through_a_matrix(backend, batch):
    spec = """input u[3]\nhidden l[3], z[3]\noutput y[3]
    l = log(u)
    z = W^{zl} l
    y = where(u_1 > 0, z, 0)"""
    m = nsmgen.loads(spec, backend=backend)
    params, u = m.init_params(), np.tile([[2.0, 3, 4], [-1, 0, 5]], (batch, 1, 1))
    y, _, pullback = m.vjp(params, u)
    dparams, du, _ = pullback(np.ones_like(y))
    np.testing.assert_allclose(dparams["W_zl"], batch * np.tile(np.log([2, 3, 4]), (3, 1)))
    np.testing.assert_array_equal(du[:, 1], 0)
    np.testing.assert_array_equal(m.jacobian(params, u)[2][:, 1], 0)


@pytest.mark.parametrize(("width", "batch"), [(17, 1), (17, 23), (50, 3), (50, 16)])
def test_awkward_widths_against_a_loop_written_by_hand(backend, width, batch):
    spec = "size n = 1\ninput u[3]\noutput x[n]\nx = tanh(W^{xx} x[t-1] + W^{xu} u + W^x)"
    m = nsmgen.loads(spec, backend=backend, dtype="float32", settings={"n": width})
    random = np.random.default_rng(4)
    params = m.init_params()
    W, V, b = (params[name].astype(float) for name in ("W_xx", "W_xu", "W_x"))
    u, dy = random.normal(size=(batch, 40, 3)), random.normal(size=(batch, 40, width))
    x, delta = np.zeros((batch, 41, width)), np.zeros((batch, 41, width))
    for t in range(40):
        x[:, t + 1] = np.tanh(x[:, t] @ W.T + u[:, t] @ V.T + b)
    for t in reversed(range(40)):
        delta[:, t] = (dy[:, t] + delta[:, t + 1] @ W) * (1 - x[:, t + 1] ** 2)

    y, _, pullback = m.vjp(params, u)
    dparams, du, _ = pullback(dy)
    for got, want in [
        (y, x[:, 1:]),
        (du, delta[:, :40] @ V),
        (dparams["W_xx"], np.einsum("bti,btj->ij", delta, x)),
        (dparams["W_xu"], np.einsum("bti,btj->ij", delta[:, :40], u)),
        (dparams["W_x"], delta.sum(axis=(0, 1))),
    ]:
        np.testing.assert_allclose(got, want, atol=1e-5 * np.abs(want).max())


@pytest.mark.parametrize("batch", [1, 16])
def test_the_gradient_of_a_diagonal_stays_on_it(backend, batch):
    m = nsmgen.loads("input u[4, 4]\noutput y[4]\ny_i = 2 u_{ii}", backend=backend)
    dy = np.arange(batch * 4.0).reshape(batch, 1, 4)
    du = m.vjp({}, np.ones((batch, 1, 16)))[2](dy)[1]
    np.testing.assert_array_equal(du.reshape(batch, 4, 4), 2 * dy * np.eye(4))


def test_a_tap_that_counts_towards_the_present(backend):
    m = nsmgen.loads("input a\noutput y\ny = sum_{d=1}^{3} a[t-3+d]", backend=backend)
    y, _, pullback = m.vjp({}, [1, 10, 100, 1000])
    assert y.ravel().tolist() == [1, 11, 111, 1110]
    assert pullback(np.ones_like(y))[1].tolist() == [3, 3, 2, 1]
