"""The integrators against solve_ivp, and what moves or is held within a step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import nsmgen
from nsmgen.check.reading import read_model
from nsmgen.rewrite.integrate import integrate

PENDULUM = """
size n = 1
input u
hidden force
output x[2]
init x_1 = 1
integrate {method} step 0.25 substeps n {hold}
force = u - sin(x_1)
x_1' = x_2
x_2' = force - 0.3 x_2
"""
U = np.random.default_rng(0).uniform(-1, 1, 12)


def simulate(text, u=U, **settings):
    module = nsmgen.loads(text, backend="numpy", settings=settings)
    return module.run(module.init_params(), u)[0]


def exact_pendulum(linear):
    def slope(t, x, first, last):
        return x[1], first + (last - first) * t / 0.25 - np.sin(x[0]) - 0.3 * x[1]

    states = [[1.0, 0.0]]
    for ends in zip(U[:-1], U[1:] if linear else U[:-1], strict=True):
        step = solve_ivp(slope, (0, 0.25), states[-1], "DOP853", args=ends, rtol=1e-13, atol=1e-13)
        states.append(step.y[:, -1])
    return np.array(states)


@pytest.mark.parametrize("hold", ["", "hold linear"])
@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("heun", 2), ("rk4", 4)])
def test_each_method_converges_at_its_order(method, order, hold):
    text, exact = PENDULUM.format(method=method, hold=hold), exact_pendulum(bool(hold))
    coarse, fine = (np.abs(simulate(text, n=n) - exact).max() for n in (3, 6))
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def heun(slope, first=0.0, h=0.5):
    """`slope(x, t, end, xs)`, where `end` is 0 at the start of step `t` and 1 at its end."""
    xs = [first]
    for t in range(len(U) - 1):
        early = slope(xs[t], t, 0, xs)
        xs.append(xs[t] + h / 2 * (early + slope(xs[t] + h * early, t, 1, xs)))
    return np.array(xs)[:, None]


def past(values, t, before=0.0):
    return values[t] if t >= 0 else before


@pytest.mark.parametrize(
    ("lines", "hold", "slope"),
    [
        ("x' = u - x - x[t-1]", "", lambda x, t, end, xs: U[t] - x - past(xs, t - 1)),
        (
            "x' = u - sum_{d=0}^{2} x[t-d]",
            "",
            lambda x, t, end, xs: U[t] - x - past(xs, t - 1) - past(xs, t - 2),
        ),
        (
            "hidden z\nz = x^2 + u\nx' = z[t-1] - z",
            "",
            lambda x, t, end, xs: past(xs, t - 1) ** 2 + past(U, t - 1) - x**2 - U[t],
        ),
        (
            "hidden z\nz[t+1] = x\nx' = u - z",
            "hold linear",
            lambda x, t, end, xs: U[t + end] - past(xs, t - 1),
        ),
        (
            "hidden z\nz = u[t-2]^2\nx' = z + z[t-1] - x",
            "hold linear",
            lambda x, t, end, xs: past(U, t + end - 2) ** 2 + past(U, t - 3) ** 2 - x,
        ),
        (
            "init x[-1] = 3\nx' = u - x[t-1] + x[t-2]",
            "hold linear",
            lambda x, t, end, xs: U[t + end] - past(xs, t - 1, 3) + past(xs, t - 2, 3 * (t == 1)),
        ),
    ],
)
def test_what_moves_and_what_is_held(lines, hold, slope):
    text = f"input u\noutput x\nintegrate heun step 0.5 {hold}\n{lines}"
    assert_allclose(simulate(text), heun(slope), atol=1e-12)


@pytest.mark.parametrize("backend", ["numpy", "c"])
def test_a_nan_slope_before_the_start_does_not_leak(backend):
    text = "param k = 1\ninput u\noutput x\nintegrate heun step 1 hold linear\nx' = k log(u) / u"
    module = nsmgen.loads(text, backend=backend)
    y, _, pullback = module.vjp({"k": 1.0}, [1.0, np.e])
    dparams, du, _ = pullback(np.ones((2, 1)))
    assert_allclose(y[:, 0], [0, 0.5 / np.e])
    assert_allclose(dparams["k"], 0.5 / np.e)
    assert_allclose(du, [0.5, 0], atol=1e-15)


def test_stage_names_collide_with_nothing():
    text = "input u\noutput x\nintegrate heun step 0.5 hold linear\n"
    crowded = "const x_stage2 = 1, x_slope1 = 1, started = 1\nx' = started u - x_stage2 x_slope1 x"
    assert_allclose(simulate(text + crowded), simulate(text + "x' = u - x"))


def test_a_model_with_no_differential_equation_is_left_alone():
    model = read_model("input u\noutput y\ny = u[t-1]")
    assert integrate(model) is model


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("integrate euler step 1 hold linear\nx' = u\ny = x[t+1]", "needs the next input"),
        ("integrate rk4 step 1\nx' = y[t+1]\ny' = u - x", "cannot be read here"),
        ("hidden w\nintegrate rk4 step 1\nw = y[t+1]\nx' = w\ny' = u - x", "a cycle"),
        (
            "input ym measures y\nintegrate heun step 1 hold linear\nx' = ym - u\ny = x",
            "a cycle",
        ),
    ],
)
def test_a_step_that_needs_the_future_is_refused(lines, cause):
    with pytest.raises(nsmgen.SpecError, match=cause):
        nsmgen.loads(f"input u\nstate x\noutput y\n{lines}", backend="numpy")
