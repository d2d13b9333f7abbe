"""Fits that cannot go well end quickly and say why."""

import numpy as np
import pytest
from plants import POLE, module, pole_data, values

import nsmgen
from nsmgen.training import FitError, FitWarning


@pytest.mark.parametrize("method", ["lm", "bfgs", "adam", "ekf"])
@pytest.mark.filterwarnings("ignore:the input u is constant")
def test_a_diverging_start_names_the_signal_and_the_row(method):
    steps = 2000
    with pytest.raises(FitError, match=r"the start diverges: y reaches 1.07e\+09 at row 32"):
        nsmgen.fit(
            module(POLE), np.ones(steps) / 2, np.arange(steps) % 2, start={"a": 2}, method=method
        )


def test_a_nan_is_traced_to_the_signal_that_made_it():
    m = module("param k = 1\ninput u\nhidden r\noutput y\nr = sqrt(k u)\ny = r[t-1]", "numpy")
    with pytest.raises(FitError, match="r is NaN at row 2 of record 1"):
        nsmgen.fit(m, [[1, 2, 3], [1, 4, -1, 2]], [[1, 2, 3], [1, 2, 3, 4]])


@pytest.mark.parametrize("method", ["lm", "bfgs"])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_start_at_the_optimum(method, noise):
    u, y = pole_data(noise=noise)
    report = nsmgen.fit(nsmgen.fit(module(POLE), u, y), u, y, method=method).report
    assert report.stopped == "already at a minimum"
    assert report.iterations <= 10


@pytest.mark.parametrize("scale", [False, True])
def test_a_constant_column_is_named(scale):
    u, y = pole_data()
    for kind, data in (("input u", (0 * u + 0.1, y)), ("output y", (u, 0 * y + 0.1))):
        with pytest.warns(FitWarning, match=rf"the {kind} is constant \(0.1\)"):
            model = nsmgen.fit(module(POLE), *data, scale=scale)
        assert np.isfinite(values(model, "a", "b")).all()
        assert f"{kind} is constant" in str(model.report)


@pytest.mark.parametrize(
    ("u", "y", "options", "message"),
    [
        ([1, np.nan, 3], [1, 2, 3], {}, r"input u is missing \(NaN\) at row 1"),
        ([1, 2, 3], [1, 2, np.inf], {}, "output y is infinite at row 2"),
        ([1, 2, 3], [1, 2], {}, "u has 3 rows, but y has 2"),
        (np.ones((2, 3)), [1, 2], {}, r"shape \(2, 3\), but \(T, 1\)"),
        ([], [], {}, "no rows"),
        ([1j, 2], [1, 2], {}, "real numbers"),
        ([1, 2], [1, 2], {"weight": {"y": 0}}, "nothing to fit to"),
        ([1, 2], [1, 2], {"weight": {"z": 1}}, "no output 'z'; the choices are y"),
        ([1, 2], [1, 2], {"fix": ["a", "b"]}, "no free parameters"),
        ([1, 2], [1, 2], {"fix": "k"}, "no parameter 'k'"),
        ([1, 2], [1, 2], {"start": {"a": 3}}, r"lie in \[-2, 2\]"),
        ([1, 2], [1, 2], {"method": "newton"}, "no method 'newton'"),
        ([1, 2], [1, 2], {"mode": "semi-directed"}, "needs a horizon"),
        ([1, 2], [1, 2], {"validate": 1}, "below 1"),
        ([1, 2], [1, 2], {"validate": 0.01}, "held-out"),
        ([1, 2], [1, 2], {"starts": 0}, "1 or more"),
        ([1, 2], [1, 2], {"loss": "cross-entropy"}, "the measured y is 2 at row 1"),
    ],
)
def test_refusals(u, y, options, message):
    with pytest.raises(nsmgen.UserError, match=message):
        nsmgen.fit(module(POLE), u, y, **options)


@pytest.mark.parametrize(
    ("method", "entry", "calls"),
    [("lm", "jacobian", 4), ("bfgs", "vjp", 6), ("adam", "vjp", 30), ("ekf", "jacobian", 100)],
)
def test_ctrl_c_keeps_the_best_so_far(method, entry, calls, monkeypatch):
    m, (u, y), count = module(POLE), pole_data(), iter(range(10**6))
    start = nsmgen.fit(m, u, y, iterations=0).report.rmse[0]
    original = getattr(m, entry)

    def interrupting(*arguments, **keywords):
        if next(count) == calls:
            raise KeyboardInterrupt
        return original(*arguments, **keywords)

    monkeypatch.setattr(m, entry, interrupting)
    report = nsmgen.fit(m, u, y, method=method).report
    assert report.stopped == "interrupted"
    assert report.rmse[0] < 0.9 * start


def test_a_model_of_no_use_is_called_so():
    u, y = pole_data()
    assert not nsmgen.fit(module(POLE), u, y).report.notes
    [note] = nsmgen.fit(module(POLE), u, pole_data(seed=1, noise=50)[1], fix="a").report.notes
    assert "y is fitted no better than by its mean" in note
    u, y = pole_data(noise=1)
    spoiled = nsmgen.fit(nsmgen.fit(module(POLE), u, y), u, y, method="rtrl", learning_rate=0.5)
    assert "the start fitted these data better" in str(spoiled.report)
