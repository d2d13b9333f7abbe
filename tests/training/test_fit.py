"""Off-line fitting, on data whose true parameters are known."""

import numpy as np
import pytest
from plants import NARMAX, POLE, SECOND_ORDER, TWO_STATES, module, pole_data, two_state_data, values
from sampling import sample
from scipy.optimize import least_squares
from scipy.signal import lfilter

import nsmgen
from nsmgen.training import FitWarning

approx = pytest.approx


def scipy_fit(u, y, **keywords):
    def residual(theta):
        return np.nan_to_num(lfilter([0, theta[1]], [1, -theta[0]], u) - y)

    return least_squares(residual, [0.5, 0.5], xtol=1e-14, ftol=1e-14, **keywords).x


@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("lm", 1e-6), ("bfgs", 1e-5), ("adam", 5e-3), ("ekf", 1e-2), ("rtrl", 3e-2)],
)
def test_every_method_finds_the_least_squares_optimum(method, tolerance):
    u, y = pole_data()
    model = nsmgen.fit(module(POLE), u, y, method=method)
    assert values(model, "a", "b") == approx(scipy_fit(u, y), abs=tolerance)
    assert model.report.rmse == approx([np.sqrt(np.mean((model.run(u)[0][:, 0] - y) ** 2))])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_exact_data_give_the_exact_parameters(dtype):
    u, y = pole_data(steps=60, noise=0)
    model = nsmgen.fit(module(POLE, "numpy", dtype), u, y)
    assert values(model, "a", "b") == approx([0.8, 1], abs=100 * float(np.finfo(dtype).eps))
    assert model.report.stopped == "converged"


def test_large_residuals_do_not_make_lm_swing_about_the_minimum():
    # The minimum is at 0, and a Gauss-Newton step takes x to -0.8 x.
    m = module("param x = 0.03\ninput u\noutput y\ny = x + u x^2", "numpy")
    model = nsmgen.fit(m, [0, -0.8], [-1, 1])
    assert model.params["x"] == approx(0, abs=1e-6)
    assert model.report.iterations < 5


@pytest.mark.parametrize(("colour", "missing"), sample([(0.9, 0.5), (0, 0), (0.9, 0)], 3))
def test_intervals_cover_the_truth_95_times_in_100(colour, missing):
    covered = []
    for seed in range(300):
        u, y = pole_data(seed, noise=0.3, colour=colour)
        y[np.random.default_rng(seed).random(len(y)) < missing] = np.nan
        model = nsmgen.fit(module(POLE), u, y, start={"a": 0.8, "b": 1})
        errors = np.array([model.report.standard_errors[name] for name in "ab"])
        covered.append(np.abs(np.subtract(values(model, "a", "b"), [0.8, 1])) < 1.96 * errors)
    assert np.mean(covered, axis=0) == approx([0.95, 0.95], abs=0.035)


def test_records_of_any_length_with_missing_outputs():
    records = [pole_data(seed, steps) for seed, steps in enumerate([400, 3, 40, 390])]
    records[0][1][::3] = np.nan

    def residual(theta):
        simulated = [lfilter([0, theta[1]], [1, -theta[0]], u) - y for u, y in records]
        return np.nan_to_num(np.concatenate(simulated))

    expected = least_squares(residual, [0.5, 0.5], xtol=1e-14, ftol=1e-14).x
    for method in ("lm", "bfgs"):
        model = nsmgen.fit(module(POLE), *zip(*records, strict=True), method=method)
        assert values(model, "a", "b") == approx(expected, abs=1e-5)
        assert model.report.samples == 833 - 134


def test_a_long_record_is_taken_in_blocks_of_a_fixed_size(monkeypatch):
    m, sizes = module(POLE), []
    jacobian = m.jacobian

    def watched(params, u, *arguments, **keywords):
        sizes.append(np.size(u))
        return jacobian(params, u, *arguments, **keywords)

    monkeypatch.setattr(m, "jacobian", watched)
    u, y = pole_data(steps=600_000, noise=0)
    model = nsmgen.fit(m, u, y, start={"a": 0.79, "b": 0.99})
    assert values(model, "a", "b") == approx([0.8, 1], abs=1e-12)
    assert max(sizes) < len(u) / 2


@pytest.mark.parametrize("method", ["lm", "bfgs", "adam", "ekf"])
def test_bounds_hold(method):
    u, y = pole_data(steps=80)
    model = nsmgen.fit(
        module(POLE.replace("[-2, 2]", "[0, 0.6]"), "numpy"),
        u,
        y,
        method=method,
        iterations=30 if method != "ekf" else 1,
    )
    assert values(model, "a") == approx([0.6], abs=0.05 if method in ("adam", "ekf") else 0)
    assert values(model, "a")[0] <= 0.6
    if method in ("lm", "bfgs"):
        assert values(model, "a", "b") == approx(
            scipy_fit(u, y, bounds=([0, -9], [0.6, 9])), abs=1e-4
        )
        assert "at its bound" in str(model.report)


def test_fixed_parameters_and_warm_starts():
    u, y = pole_data()
    first = nsmgen.fit(module(POLE), u, y, fix="a", start={"a": 0.7})
    regressor = lfilter([0, 1], [1, -0.7], u)
    assert values(first, "a", "b") == approx([0.7, regressor @ y / (regressor @ regressor)])
    assert list(first.report.standard_errors) == ["b"]
    for again in (
        nsmgen.fit(first, u, y, iterations=0),
        nsmgen.fit(module(POLE), u, y, start=first, iterations=0),
    ):
        assert again.params == first.params


@pytest.mark.parametrize("method", ["lm", "bfgs"])
def test_each_record_gets_its_own_initial_state(method):
    records = [pole_data(seed, 50, noise=0) for seed in range(2)]
    ys = [y + past * 0.8 ** np.arange(1, 51) for (_, y), past in zip(records, (5, -3), strict=True)]
    model = nsmgen.fit(
        module(POLE), [u for u, _ in records], ys, estimate_state=True, method=method
    )
    assert values(model, "a", "b") == approx([0.8, 1], abs=1e-5)
    past_u, past_y = np.transpose(model.report.initial_states)
    assert past_u + 0.8 * past_y == approx([4, -2.4], abs=1e-4)  # all that the data can show


def test_several_outputs_and_their_weights():
    u, y = two_state_data()
    model = nsmgen.fit(module(TWO_STATES), u, y)
    assert values(model, "a", "c", "g") == approx([0.7, 0.4, 2], abs=0.005)
    assert model.report.rmse == approx([0.01, 0.01], rel=0.1)
    y[:, 1] = np.roll(y[:, 1], 1)
    spoiled = nsmgen.fit(module(TWO_STATES), u, y)
    weighted = nsmgen.fit(module(TWO_STATES), u, y, weight={"w": 1e-6})
    assert values(weighted, "a", "c") == approx([0.7, 0.4], abs=0.005)
    assert values(spoiled, "a", "c") != approx([0.7, 0.4], abs=0.02)


@pytest.mark.parametrize("method", ["lm", "bfgs"])
def test_decay_is_ridge_regression_on_the_parameters_with_no_start(method):
    m = module("param k, offset = 0\ninput u\noutput y\ny = k u + offset", "numpy")
    u = np.random.default_rng(0).standard_normal(20) + 1
    regressors = np.column_stack([u, np.ones(20)])
    normal = regressors.T @ regressors / 20 + np.diag([0.5, 0])
    expected = np.linalg.solve(normal, regressors.T @ (3 * u + 2) / 20)
    model = nsmgen.fit(m, u, 3 * u + 2, decay=0.5, method=method)
    assert values(model, "k", "offset") == approx(expected, abs=1e-4)


def test_validation_holds_the_end_out_and_keeps_the_iterate_that_it_likes():
    u, y = pole_data(noise=0)
    y[400:] = lfilter([0, 0.5], [1, -0.5], u)[400:]  # the start is right for these rows alone
    model = nsmgen.fit(module(POLE), u, y, validate=0.2, method="adam")
    assert (model.report.stopped, model.report.samples) == ("validation", 400)
    assert values(model, "a", "b") == [0.5, 0.5]
    assert model.report.validation_rmse == approx([0], abs=1e-12)


def test_restarts_escape_a_local_minimum():
    m = module("param w = 2\ninput u\noutput y\ny = sin(w u)", "numpy")
    u = np.linspace(0, 10, 40)
    assert values(nsmgen.fit(m, u, np.sin(3.5 * u)), "w") != approx([3.5], abs=0.1)
    assert values(nsmgen.fit(m, u, np.sin(3.5 * u), starts=16), "w") == approx([3.5])


def test_an_input_that_measures_an_output_is_filled_in():
    u, noise = np.random.default_rng(0).standard_normal((2, 4000))
    y = lfilter([0, 1], [1, -0.8], u) + lfilter([0.5, 0.3], [1, -0.8], noise)
    model = nsmgen.fit(module(NARMAX), u, y)
    assert values(model, "a", "b", "c") == approx([0.8, 1, 0.6], abs=0.03)
    assert nsmgen.fit(module(NARMAX), np.column_stack([u, y]), y).params == model.params
    a, b = values(model, "a", "b")
    free = lfilter([0, b], [1, -a], u)
    assert model.run(u)[0][:, 0] == approx(free)
    assert model.simulate(u, y)[:, 0] == approx(free)
    assert model.report.free_run_rmse == approx([np.sqrt(np.mean((free - y) ** 2))])
    assert np.std(model.simulate(u, y, predict=True)[:, 0] - y) == approx(0.5, rel=0.05)


def test_the_report_names_parameters_that_the_data_cannot_tell_apart():
    text = "param j = 1, k = 1, c = 0, d = 1\ninput u, v\noutput y\ny = j k u + c + d v"
    u, y = pole_data(steps=30)
    with pytest.warns(FitWarning, match="the input v is constant"):
        report = nsmgen.fit(module(text, "numpy"), np.column_stack([u, 0 * u]), u + y).report
    assert report.indistinguishable == [["j", "k"]]
    assert [name for name, error in report.standard_errors.items() if error < np.inf] == ["c"]
    assert "cannot tell j, k apart" in str(report)
    assert "changing d has no effect" in str(report)


def test_the_report_does_not_list_a_nets_weights_even_those_with_a_start():
    m = nsmgen.load("elman", backend="numpy", settings={"n_U": 1, "W_xx": 0})
    assert list(m.STARTS) == ["W_xx"]
    report = nsmgen.fit(m, *pole_data(steps=90), iterations=2).report
    assert report.weights == list(m.PARAMS)
    assert "standard error" not in str(report)


def test_softmax_outputs_get_the_categorical_cross_entropy():
    m = module("param s[3] = 0\noutput p[3]\np = softmax(s)", "numpy")
    labels = np.eye(3)[[0] * 6 + [1] * 3 + [2]]
    model = nsmgen.fit(m, None, labels, loss="cross-entropy")
    shares = np.array([0.6, 0.3, 0.1])
    assert model.run(np.empty((1, 0)))[0][0] == approx(shares, abs=1e-4)
    assert model.report.cost == approx(-2 * shares @ np.log(shares))


def test_the_second_order_net_learns_tomitas_fourth_grammar():
    def labelled(strings):
        us = [np.eye(2)[list(map(int, string))] for string in strings]
        ys = [np.append(np.full(len(s) - 1, np.nan), "000" not in s) for s in strings]
        return us, ys

    short = [f"{k:0{length}b}" for length in range(1, 8) for k in range(2**length)]
    net = module(SECOND_ORDER)
    model = nsmgen.fit(
        net, *labelled(short), loss="cross-entropy", decay=1e-6, starts=3, iterations=100
    )
    random = np.random.default_rng(0)
    long = ["".join(random.choice(["0", "1"], 40, p=[0.3, 0.7])) for _ in range(500)]
    us, ys = labelled(long)
    truth = np.array(ys)[:, -1]
    assert 0.3 < truth.mean() < 0.7
    assert np.array_equal(model.run(np.array(us))[0][:, -1, 0] > 0.5, truth)
