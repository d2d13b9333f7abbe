"""The directed, semi-directed and undirected modes, off-line and on-line."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from plants import NARMAX, POLE, TWO_STATES, module, pole_data, two_state_data, values
from sampling import sample
from scipy.signal import lfilter

import nsmgen
from nsmgen.training.problem.modes import Mode
from nsmgen.training.problem.records import as_record

approx = pytest.approx
CASES = Path(__file__).parents[1] / "cases"


def forced_run(m, params, u, y, horizon):
    mode = Mode.of(m, horizon)
    return mode.module.run(params, mode.feed(as_record(m, u, y)).u)[0]


def test_output_noise_biases_teacher_forcing_and_not_free_running():
    u, y = pole_data(steps=20_000, noise=1)
    poles = [
        values(nsmgen.fit(module(POLE), u, y, **mode), "a")[0]
        for mode in ({"mode": "directed"}, {"mode": "semi-directed", "horizon": 10}, {})
    ]
    variance = 1 / (1 - 0.8**2)
    assert poles[0] == approx(0.8 * variance / (variance + 1), abs=0.015)
    assert poles[0] + 0.05 < poles[1] < poles[2]
    assert poles[2] == approx(0.8, abs=0.005)


def test_teacher_forcing_wins_when_the_noise_is_in_the_equation():
    misses = {"directed": [], "undirected": []}
    for seed in range(60):
        u, y = pole_data(seed, noise=0, equation_noise=1)
        for mode, found in misses.items():
            found.append(values(nsmgen.fit(module(POLE), u, y, mode=mode), "a")[0] - 0.8)
    assert np.mean(np.square(misses["directed"])) < 0.5 * np.mean(np.square(misses["undirected"]))


def test_a_spec_with_its_own_noise_model_wins_when_there_is_noise_of_both_kinds():
    misses = {(NARMAX, "undirected"): [], (POLE, "directed"): [], (POLE, "undirected"): []}
    for seed in range(20):
        u, y = pole_data(seed, steps=2000, noise=1, equation_noise=1)
        for (text, mode), found in misses.items():
            found.append(values(nsmgen.fit(module(text), u, y, mode=mode), "a")[0] - 0.8)
    own, *others = (np.mean(np.square(found)) for found in misses.values())
    assert own < 0.8 * min(others)


def test_the_directed_fit_of_a_linear_model_is_ordinary_least_squares():
    u, y = pole_data(noise=1)
    expected = np.linalg.lstsq(np.column_stack([y[:-1], u[:-1]]), y[1:], rcond=None)[0]
    model = nsmgen.fit(module(POLE), u, y, mode="directed")
    assert values(model, "a", "b") == approx(expected, abs=1e-6)
    free = lfilter([0, expected[1]], [1, -expected[0]], u)
    assert model.report.free_run_rmse == approx([np.sqrt(np.mean((free - y) ** 2))], rel=1e-5)


@pytest.mark.parametrize("horizon", [1, 2, 5])
def test_a_restart_replaces_the_whole_measured_past(horizon):
    m = module((CASES / "narx.nsm").read_text(), "numpy")
    params, (u, y) = m.init_params(1), pole_data(steps=17)
    y[[4, 8]] = np.nan
    expected, state = [], m.initial_state(params)
    for t in range(len(u)):
        for d in range(1, min(t, 3) + 1) if t % horizon == 0 else ():
            if not np.isnan(y[t - d]):
                state[m.STATE[f"y[t-{d}]"]] = y[t - d]
        output, state = m.step(params, u[t], state)
        expected.append(output)
    assert forced_run(m, params, u, y, horizon) == approx(np.array(expected))


@pytest.mark.parametrize("horizon", [1, 3])
def test_a_copied_state_is_fed_and_the_rest_runs_free(horizon):
    u, y = two_state_data(steps=12, noise=1)
    first = second = 0
    expected = []
    for t in range(len(u)):
        expected.append([first, second + 1])
        first = y[t, 0] if (t + 1) % horizon == 0 else first
        first, second = 0.5 * first + second, 0.2 * second + u[t]
    m = module(TWO_STATES, "numpy")
    assert forced_run(m, m.init_params(), u, y, horizon) == approx(np.array(expected))


def test_a_differential_equation_is_fed_at_the_samples():
    text = "param k = 1\nstate x\noutput y\ninit x = 2\nintegrate heun step 0.1 substeps 2\n"
    m = module(text + "x' = -k x\ny = x", "numpy")
    y = np.array([5.0, 3, 4])
    factor = (1 - 0.05 + 0.05**2 / 2) ** 2
    assert forced_run(m, m.init_params(), None, y, 1)[:, 0] == approx([2, 5 * factor, 3 * factor])


def test_a_specs_own_measuring_input_is_switched():
    m, (u, y) = module(NARMAX, "numpy"), pole_data(steps=9, noise=1)
    params = m.init_params() | {"c": 0.4}
    sparse = np.where(np.arange(9) % 3 == 2, y, np.nan)
    expected = m.run(params, np.column_stack([u, sparse]))[0]
    assert forced_run(m, params, u, y, 3) == approx(expected)


def test_a_model_with_nothing_to_feed_says_so():
    m = module("param a = 0.5\ninput u\nstate x\noutput y\nx = a x[t-1] + u\ny = 2 x", "numpy")
    with pytest.raises(nsmgen.UserError, match="cannot be fed its measured outputs"):
        nsmgen.fit(m, *pole_data(steps=9), mode="directed")


TRACKED = [{}, {"mode": "directed"}, {"mode": "semi-directed", "horizon": 4}]


@pytest.mark.parametrize(("method", "mode"), sample(product(["ekf", "rtrl"], TRACKED), 2))
def test_the_tracker_follows_a_drifting_pole(method, mode):
    u, noise = np.random.default_rng(0).standard_normal((2, 1500))
    poles, y = np.linspace(0.4, 0.9, len(u)), 0
    rate = 0.1 if method == "rtrl" else None
    tracker = nsmgen.Tracker(
        module(POLE), method=method, forgetting=0.97, learning_rate=rate, **mode
    )
    found = []
    for t in range(len(u)):
        tracker.update(u[t], y + 0.02 * noise[t])
        found.append(tracker.params["a"])
        y = poles[t] * y + u[t]
    assert np.abs(found - poles)[200:].max() < 0.04


def test_the_directed_kalman_filter_is_recursive_least_squares():
    u, y = pole_data(steps=50, noise=1)
    tracker = nsmgen.Tracker(module(POLE), mode="directed", noise=2, spread=4)
    for pair in zip(u, y, strict=True):
        tracker.update(*pair)
    regressors, prior = np.column_stack([y[:-1], u[:-1]]), 2 / (4 * 0.5) ** 2
    normal = regressors.T @ regressors + prior * np.eye(2)
    assert values(tracker, "a", "b") == approx(
        np.linalg.solve(normal, regressors.T @ y[1:] + prior / 2)
    )


def test_the_sliding_window_predicts_horizon_steps_ahead():
    u, y = pole_data(steps=12, noise=1)
    tracker = nsmgen.Tracker(module(POLE), mode="semi-directed", horizon=3, fix=["a", "b"])
    predictions = [tracker.update(*pair)[0] for pair in zip(u, y, strict=True)]
    expected = y[:-3] / 8 + u[:-3] / 8 + u[1:-2] / 4 + u[2:-1] / 2
    assert predictions[3:] == approx(expected)


def test_forgetting_without_excitation_does_not_wind_up():
    u, y = pole_data(steps=300, noise=0.01)
    tracker = nsmgen.Tracker(module(POLE), forgetting=0.5, mode="directed")
    for pair in [*[(0, 0)] * 1200, *zip(u, y, strict=True)]:
        tracker.update(*pair)
    assert values(tracker, "a", "b") == approx([0.8, 1], abs=0.05)


def test_a_refused_sample_leaves_the_tracker_as_it_was():
    tracker = nsmgen.Tracker(module(POLE))
    tracker.update(1, 0)
    with pytest.raises(nsmgen.UserError, match="input u is missing .* row 1"):
        tracker.update(np.nan, 1)
    assert tracker.update(0, np.nan) == approx([0.5])
    assert (tracker.steps, values(tracker, "a", "b")) == (2, [0.5, 0.5])
