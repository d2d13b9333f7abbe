"""Standard errors, rankings and weights."""

import numpy as np
import pytest
from plants import POLE, TWO_STATES, module, pole_data, two_state_data, values
from scipy.signal import lfilter

import nsmgen

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("ignore:the input u is constant")
LINE = "param a = 1, b = 2\ninput u\noutput y\ny = a + b u"


def slow(random, shape, pole):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], random.standard_normal(shape), axis=0)


NOISES = {
    "white": lambda random, y: 0.1 * random.standard_normal(len(y)),
    "correlated": lambda random, y: 0.1 * slow(random, len(y) + 100, 0.9)[100:],
    "proportional": lambda random, y: 0.05 * y * random.standard_normal(len(y)),
    "in a burst": lambda random, y: random.normal(0, np.where(np.arange(len(y)) < 40, 0.3, 0.05)),
}
U = np.linspace(0, 10, 200)
INPUT = np.random.default_rng(0).standard_normal(200)
PLANTS = {
    "line": (LINE, U, 1 + 2 * U, {"a": 1, "b": 2}),
    "decay": (LINE.replace("+ b u", "exp(-b u)"), U, 9 * np.exp(-U / 2), {"a": 9, "b": 0.5}),
    "pole": (POLE, INPUT, lfilter([0, 1], [1, -0.8], INPUT), {"a": 0.8, "b": 1}),
}


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(
    "plant", ["decay", *(pytest.param(k, marks=pytest.mark.exhaustive) for k in ("line", "pole"))]
)
def test_intervals_cover_the_truth(plant, noise):
    text, u, y, truth = PLANTS[plant]
    covered = []
    for seed in range(200):
        measured = y + NOISES[noise](np.random.default_rng(seed), y)
        report = nsmgen.fit(module(text), u, measured, start=truth).report
        covered += [
            abs(report.params[k] - truth[k]) < 1.96 * report.standard_errors[k] for k in truth
        ]
    assert 0.9 <= np.mean(covered) <= 0.98


def test_classical_errors_are_the_textbooks_and_short_white_records_keep_them():
    u = np.arange(8.0)
    for seed in range(20):
        y = 1 + 2 * u + np.random.default_rng(seed).standard_normal(8)
        textbook = np.sqrt(np.polyfit(u, y, 1, cov=True)[1].diagonal())[::-1]
        classical, robust = (
            list(nsmgen.fit(module(LINE), u, y, errors=kind).report.standard_errors.values())
            for kind in ("classical", "robust")
        )
        assert classical == approx(textbook)
        assert (robust > 0.99 * textbook).all()


@pytest.mark.parametrize(
    "options", [{"method": "adam", "iterations": 5}, {"method": "rtrl"}, {"iterations": 1}]
)
def test_there_are_no_errors_away_from_a_minimum(options):
    u, y = pole_data(noise=0.01)
    report = nsmgen.fit(module(POLE), u, 3 * y, **options).report
    assert not report.standard_errors
    assert "away from a minimum" in str(report)


@pytest.mark.parametrize("options", [{}, {"criterion": "aic"}, {"validate": 0.3}])
@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_ranking_sees_every_output(options, size):
    text = "size n = 1\ninput u\noutput p, q\np = W^{pu} u\nq = sum_{d=1}^{n} W^{qu}_d u[t-d]"
    u, first, second = np.random.default_rng(0).standard_normal((3, 200))
    y = np.column_stack([size * (u + 0.1 * first), lfilter([0, 1, 1], 1, u) + 0.01 * second])
    report = nsmgen.fit(module(text, "numpy"), u, y, try_={"n": [1, 2]}, **options).report
    assert report.settings == {"n": "2"}


def test_ranking_is_not_misled_by_correlated_residuals_or_unused_parameters():
    text = "size n = 1\nparam w[6]\ninput u[6]\noutput y\ny = sum_{j=1}^{n} w_j u_j"
    winners = []
    for seed in range(20):
        u = slow(np.random.default_rng(seed), (500, 7), 0.95)
        y = u[:, 0] + u[:, 1] + 0.3 * u[:, 6]
        report = nsmgen.fit(module(text, "numpy"), u[:, :6], y, try_={"n": [1, 2, 6]}).report
        winners.append(report.settings["n"])
    assert winners.count("2") >= 17


@pytest.mark.parametrize("method", ["lm", "bfgs"])
def test_weights_for_each_sample_give_weighted_least_squares(method):
    random = np.random.default_rng(0)
    u, weight = random.standard_normal(30), random.uniform(0.1, 9, 30)
    y = 1 + 2 * u + random.standard_normal(30) / np.sqrt(weight)
    expected, covariance = np.polyfit(u[1:], y[1:], 1, w=np.sqrt(weight[1:]), cov=True)
    weight[0], y[0] = 0, 1e6
    us, ys, weights = ([each[:12], each[12:]] for each in (u, y, weight))
    for data, given in (
        ((u, y), weight),
        ((u, y), weight[:, None]),
        ((u, y), list(weight)),
        ((u, y), {"y": weight}),
        ((u, y), np.ma.masked_array(weight + (weight == 0), weight == 0)),
        (([u], [y]), [weight]),
        ((us, ys), weights),
        ([each.reshape(3, 10, 1) for each in (u, y)], weight.reshape(3, 10)),
    ):
        model = nsmgen.fit(module(LINE), *data, weight=given, method=method, errors="classical")
        assert values(model, "b", "a") == approx(expected, rel=1e-5)
        errors = [model.report.standard_errors[name] for name in "ba"]
        assert errors == approx(np.sqrt(covariance.diagonal()), rel=1e-5)
        assert model.report.samples == 29


@pytest.mark.parametrize(
    "options",
    [{"method": "adam"}, {"method": "ekf"}, {"method": "rtrl"}, {"validate": 0.2}, {"scale": True}],
)
def test_every_way_of_fitting_heeds_the_weights(options):
    u, y = pole_data(noise=0.01)
    is_spoiled = np.arange(len(y)) % 3 == 0
    weight = np.where(is_spoiled, 1e-12, 1)
    model = nsmgen.fit(module(POLE), u, y * (1 - 2 * is_spoiled), weight=weight, **options)
    assert values(model, "a") == approx([0.8], abs=0.03)


def test_weights_for_each_sample_and_output_and_the_saved_model(tmp_path):
    u, y = two_state_data()
    by_name = nsmgen.fit(module(TWO_STATES), u, y, weight={"w": 0.01})
    for weight in ([1, 0.01], np.tile([1, 0.01], (len(u), 1)), {"w": np.full(len(u), 0.01)}):
        model = nsmgen.fit(module(TWO_STATES), u, y, weight=weight)
        assert values(model, "a", "c", "g") == approx(values(by_name, "a", "c", "g"), rel=1e-9)
        model.save(tmp_path / "model.npz")
        again = nsmgen.load_model(tmp_path / "model.npz")
        assert nsmgen.fit(again, u[:50], y[:50]).report.samples == 100


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        ([1, 2], r"shape \(2,\), and not \(3,\)"),
        ([1, -1, 1], "0 or more, not -1.0 at row 1"),
        ([1, 1, np.nan], "0 or more, not nan at row 2"),
        (["a", "b", "c"], "real numbers"),
        ([0, 0, 0], "nothing to fit to"),
        ([], "shape"),
    ],
)
def test_bad_weights_are_refused(weight, message):
    with pytest.raises(nsmgen.UserError, match=message):
        nsmgen.fit(module(LINE), [1, 2, 3], [1, 2, 4], weight=weight)
