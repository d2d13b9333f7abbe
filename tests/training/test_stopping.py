"""A fit ends at the minimum whatever the units, and says `converged` nowhere else."""

import numpy as np
import pytest
from plants import POLE, module, pole_data, values
from scipy.optimize import least_squares, lsq_linear
from scipy.signal import lfilter

import nsmgen

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("ignore:the (input|output) . is constant")

# Constants would need a module for each choice of units, so parameters that are held carry them.
UNITS = "param pa = 1, pb = 1, pc = 1, pu = 1, py = 1\ninput u\noutput y\n"
HELD = ["pa", "pb", "pc", "pu", "py"]
CURVE = UNITS + "param a, b, c\ny = py (pa a exp(-pb b pu u) + pc c)"
FILTER = UNITS + "param a, b, c\nstate x\nx = pa a x[t-1] + pb b pu u\ny = py (x + pc c)"


def noise(steps, seed=0):
    return np.random.default_rng(seed).standard_normal(steps)


def fit(text, u, y, dtype="float64", **options):
    return nsmgen.fit(module(text, "numpy", dtype), u, y, **options)


def plant(text):
    if text == CURVE:
        u = np.linspace(0, 8, 60)
        return u, 3 * np.exp(-0.7 * u) + 1 + 0.02 * noise(60), [1, 0.2, 0]
    u = noise(60)
    return u, lfilter([2], [1, -0.7], u) + 1 + 0.05 * noise(60, 1), [0.3, 1, 0]


@pytest.mark.parametrize("text", [CURVE, FILTER], ids=["curve", "filter"])
@pytest.mark.parametrize("method", ["lm", "bfgs", "adam", "ekf", "rtrl"])
def test_units_change_no_fit(text, method):
    u, y, start = plant(text)

    def fitted(units):
        a, b, c, of_u, of_y = units
        held = dict(zip(HELD, [1 / a, 1 / b, 1 / c, 1 / of_u, of_y], strict=True))
        given = dict(zip("abc", units[:3] * start, strict=True))
        options = {"method": method, "iterations": 20 if method == "adam" else None}
        report = nsmgen.fit(
            module(text), of_u * u, of_y * y, start=held | given, fix=HELD, **options
        ).report
        errors = [report.standard_errors.get(name, 0) for name in "abc"]
        return (
            report.stopped,
            [report.params[name] for name in "abc"] / units[:3],
            errors / units[:3],
        )

    stopped, params, errors = fitted(np.ones(5))
    assert stopped == "converged" or method not in ("lm", "bfgs")
    for units in 10 ** np.random.default_rng(0).uniform(-9, 9, (6, 5)):
        assert fitted(units) == (stopped, approx(params, rel=1e-5), approx(errors, rel=1e-3))


@pytest.mark.parametrize("method", ["lm", "bfgs", "adam", "ekf", "rtrl"])
def test_a_start_may_be_written_or_passed(method):
    u = np.linspace(80, 760, 14)
    y, rest = 240 * (1 - np.exp(-5.5e-4 * u)) + 0.01 * noise(14), "input u\noutput y\n"
    rest += "y = a (1 - exp(-k u))"
    options = {"method": method, "iterations": 20 if method == "adam" else None}
    written = fit(f"param a = 500, k = 1e-4\n{rest}", u, y, **options)
    for first in ("a, k", "a = 1, k = 1"):
        passed = fit(f"param {first}\n{rest}", u, y, start={"a": 500, "k": 1e-4}, **options)
        assert passed.params == written.params
    if method in ("lm", "bfgs"):
        assert values(written, "a", "k") == approx([240, 5.5e-4], rel=0.01)


X = np.linspace(0, 400, 50)
HARD = {
    "a gain far too large": ("a = 1, b = 0.01", "a exp(-b u)", [1e-12, 0.02]),
    "a gain far too small": ("a = 1, b = 0.01", "a exp(-b u)", [1e12, 0.02]),
    "a vast start": ("a = 1, b = 1", "a exp(b u)", [2, 0.005]),
    "a large start": ("a = 1, b = 0.03", "a exp(b u)", [2, 0.005]),
    "a vast start by a time constant": ("a = 1, b = 1", "a exp(u / b)", [2, 200]),
    "a plateau": ("a = 1, b = 1", "a (1 - exp(-b u))", [200, 0.01]),
    "a start on the plateau": ("a = 1, b = 500", "a (1 - exp(-b u))", [200, 0.01]),
    "a root at its bound": ("a = 0 in [0, inf], b = 0", "sqrt(a) u + b", [4e-10, 0.001]),
    "a power at its bound": ("a = 0 in [0, inf], b = 0", "a^0.3 u + b", [5, 1]),
    "a square at 0": ("a = 0 in [0, inf], b = 0", "a^2 u + b", [3, 1]),
    "two zeros": ("a = 0, b = 0", "a b u + a b^2", [3, 2]),
    "a limit out of reach": ("a = 1, b = 900", "a min(u, b)", [2, 250]),
    "a peak out of sight": ("a = 1, b = 3000", "a exp(-((u - b) / 40)^2)", [2, 250]),
    "a curve that seems straight": ("a = 1, b = 1e-12", "a tanh(b u)", [2, 0.01]),
    "twins": ("a = 0.01, b = 0.01", "exp(-a u) + exp(-b u)", [0.004, 0.05]),
}


@pytest.mark.parametrize("method", ["lm", "bfgs"])
@pytest.mark.parametrize("name", HARD)
def test_hard_starts_reach_exact_data(name, method):
    params, right, truth = HARD[name]
    text = f"param {params}\ninput u\noutput y\ny = {right}"
    y = module(text, "numpy").run(dict(zip("ab", truth, strict=True)), X)[0]
    model = fit(text, X, y, method=method)
    found = values(model, "a", "b")
    assert (sorted(found) if name == "twins" else found) == approx(truth, rel=1e-6, abs=0)
    assert model.report.stopped == "converged"


@pytest.mark.parametrize("method", ["lm", "bfgs"])
def test_columns_that_are_nearly_parallel(method):
    steps = np.arange(100.0)
    y = 5 + 0.01 * steps + 0.01 * noise(100)
    (slope, _), covariance = np.polyfit(steps, y, 1, cov=True)
    text = "param a = 0, b = 0\ninput u\noutput y\ny = a + b u"
    report = fit(text, 1.7e9 + steps, y, method=method, errors="classical").report
    assert (report.stopped, report.params["b"]) == ("converged", approx(slope, rel=1e-5))
    assert report.standard_errors["b"] == approx(np.sqrt(covariance[0, 0]), rel=1e-4)


@pytest.mark.parametrize("method", ["lm", "bfgs"])
@pytest.mark.parametrize("gain", [1e-9, 1, 1e9])
def test_single_precision(method, gain):
    u, y = pole_data(steps=100)
    model = nsmgen.fit(module(POLE, "c", "float32"), u, gain * y, method=method)
    a, b = values(nsmgen.fit(module(POLE), u, y), "a", "b")
    assert values(model, "a", "b") == approx([a, gain * b], rel=1e-3, abs=0)
    assert model.report.stopped == "converged"


@pytest.mark.parametrize("width", [6, 40])
def test_many_bounds(width):
    text = f"param w[{width}] = 0.5 in [0, 1]\ninput u[{width}]\noutput y\ny = sum_j w_j u_j"
    u = noise((80, width)) + 3 * noise((80, 1), 1)
    y = u @ (0.5 + noise(width, 2)) + noise(80, 3)
    model = fit(text, u, y)
    assert model.params["w"] == approx(lsq_linear(u, y, (0, 1), "bvls").x, abs=1e-4)
    assert model.report.stopped == "converged"


def test_bfgs_finds_a_small_column_among_too_many_for_a_jacobian():
    u, truth = noise((2000, 1001)), noise(1001, 1)
    y = u @ truth + 0.01 * noise(2000, 2)
    u[:, 0] *= 1e-9
    model = fit("input u[1001]\noutput y\ny = W^{yu} u", u, y, method="bfgs")
    assert model.params["W_yu"][0] == approx(1e9 * truth[0], rel=0.01)
    assert model.report.stopped == "converged"


# Two of NIST's Statistical Reference Datasets for nonlinear regression, from their harder starts:
# the equation, the data, and the certified values and standard deviations.
NIST = {
    "BoxBOD": (
        "param a = 1, b = 1\ny = a (1 - exp(-b u))",
        ([1, 2, 3, 5, 7, 10], [109, 149, 149, 191, 213, 224]),
        [213.80940889, 0.54723748542, 12.354515176, 0.10455993237],
    ),
    "MGH10": (
        "param a = 2, b = 400000, c = 25000\ny = a exp(b / (u + c))",
        (
            np.arange(50, 130, 5),
            [34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744]
            + [8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872],
        ),
        [0.005609636471, 6181.3463463, 345.22363462, 0.00015687892471, 23.309021107, 0.78486103508],
    ),
}


@pytest.mark.parametrize("name", NIST)
def test_certified_problems(name):
    text, data, certified = NIST[name]
    report = fit(f"input u\noutput y\n{text}", *data, errors="classical").report
    assert [*report.params.values(), *report.standard_errors.values()] == approx(
        certified, rel=1e-4
    )
    assert report.stopped == "converged"


def test_a_small_output_is_fitted_beside_a_vast_one():
    text = "param a = 1, k = 1\ninput u\noutput big, small\nbig = a u\nsmall = exp(-k u)"
    u = np.linspace(0, 4, 50)
    y = np.column_stack([1e9 * (u + 0.1 * noise(50)), np.exp(-0.3 * u) + 0.01 * noise(50, 1)])
    model = fit(text, u, y)
    expected = least_squares(lambda k: np.exp(-k * u) - y[:, 1], 1, xtol=1e-14).x
    assert values(model, "k") == approx(expected, rel=1e-5)
    assert "the errors of big outweigh those of small" in str(model.report)


def test_a_point_that_is_no_minimum_is_not_called_one():
    u = np.linspace(1, 5, 20)
    # The best that this model can do with falling data is a constant, which needs b infinite.
    model = fit("param a = 1, b = 1\ninput u\noutput y\ny = a (1 - exp(-b u))", u, 9 - u)
    assert model.report.stopped in ("plateau", "stalled")
    assert values(model, "a") == approx([6])
    assert not model.report.standard_errors


def test_a_state_is_found_from_a_flat():
    text = "param r = 0.1\ninput i\nstate q\noutput v\ninit q = 1.05\nq[t+1] = q - 0.001 i\n"
    m = module(text + "v = 3 + clip(q, 0, 1) - r i")
    charges, currents = [0.29, 0.99, 0.5], 0.2 * noise((3, 60))
    volts = 3 + np.c_[charges] - 0.001 * (np.cumsum(currents, 1) - currents) - 0.2 * currents
    model = nsmgen.fit(m, list(currents), list(volts), estimate_state=True)
    assert np.ravel(model.report.initial_states) == approx(charges)
    assert model.estimate_state(currents[0], volts[0]) == approx([0.29])


def test_many_records_match_one_large_least_squares_problem():
    text = (
        "param a = 0.5, b = 0.5, c = 0\ninput u\nstate x\noutput y\nx[t+1] = a x + b u\ny = x + c"
    )
    us = [noise(20 + k, k) for k in range(12)]

    def simulated(theta):
        a, b, c, *firsts = theta
        pairs = zip(us, firsts, strict=True)
        return [lfilter([0, b], [1, -a], u) + x * a ** np.arange(len(u)) + c for u, x in pairs]

    truth = np.r_[0.8, 1, 2, 3 * noise(12)]
    ys = [y + 0.1 * noise(len(y), 100 + k) for k, y in enumerate(simulated(truth))]
    found = least_squares(
        lambda theta: np.concatenate(simulated(theta)) - np.concatenate(ys), truth, ftol=1e-14
    )
    variance = 2 * found.cost / (len(found.fun) - len(truth))
    errors = np.sqrt(variance * np.linalg.inv(found.jac.T @ found.jac).diagonal())
    report = nsmgen.fit(module(text), us, ys, estimate_state=True, errors="classical").report
    assert [*report.params.values(), *np.ravel(report.initial_states)] == approx(found.x, abs=1e-5)
    assert list(report.standard_errors.values()) == approx(errors[:3], rel=1e-4)


@pytest.mark.parametrize("likeness", [0, 1e6])
def test_a_linear_problem_takes_one_jacobian_of_the_free_columns(likeness, monkeypatch):
    m = module("param g = 1\ninput u[50]\noutput y\ny = g W^{yu} u", "numpy")
    jacobian, asked = m.jacobian, []

    def watched(*arguments, **keywords):
        asked.append(keywords["wrt"])
        return jacobian(*arguments, **keywords)

    monkeypatch.setattr(m, "jacobian", watched)
    u, y = noise((200, 50)) + likeness * noise((200, 1), 1), noise(200, 2)
    model = nsmgen.fit(m, u, y, fix="g")
    assert model.params["W_yu"] == approx(np.linalg.lstsq(u, y, rcond=None)[0], abs=1e-6)
    assert asked == [["W_yu"]]


OSCILLATOR = """param w = 1.9, c = 0.1
state v
output x
init x = 1
integrate {}
x' = v
v' = -c v - w^2 x
"""


@pytest.mark.parametrize(
    ("how", "step", "is_coarse"),
    [
        ("rk4 step 0.8", 0.8, True),
        ("euler step 0.01", 0.01, True),
        ("heun step 0.4 substeps 2", 0.4, True),
        ("rk4 step 0.05", 0.05, False),
    ],
)
def test_a_coarse_step_is_pointed_out(how, step, is_coarse):
    t, turn = step * np.arange(80), np.sqrt(4 - 0.05**2)
    x = np.exp(-0.05 * t) * (np.cos(turn * t) + 0.05 / turn * np.sin(turn * t))
    model = fit(OSCILLATOR.format(how), None, x + 1e-4 * noise(80))
    assert ("substeps" in str(model.report)) == is_coarse
    assert (values(model, "w", "c") != approx([2, 0.1], rel=1e-3)) == is_coarse


def test_an_unstable_step_is_named():
    text = "param k = 50\ninput u\noutput y\nintegrate rk4 step 0.1\ny' = k (u - y)"
    u = noise(400)
    y = lfilter([0, 1 - np.exp(-5)], [1, -np.exp(-5)], u)
    with pytest.raises(nsmgen.UserError, match="the start diverges.*substeps"):
        fit(text, u, y)
    assert "substeps" in str(fit(text, u[:30], y[:30]).report)
