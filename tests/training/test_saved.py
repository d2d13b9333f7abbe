"""Saved models and trackers, and the modules that are built from them."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from plants import POLE, module, pole_data, values
from scipy.signal import lfilter

import nsmgen
from nsmgen.api import load_from_model
from nsmgen.training import FittedModel
from nsmgen.training.problem.interface import width
from nsmgen.training.problem.scaling import Affine, Scaling

approx = pytest.approx
SAVED = Path(__file__).parent / "saved"
CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def saved(tmp_path):
    u, y = pole_data()
    model = nsmgen.fit(module(POLE), 100 * u + 5, y - 40, scale=True)
    model.save(tmp_path / "model.npz")
    return model, tmp_path / "model.npz"


def rewrite(path, **changes):
    with np.load(path) as entries:
        contents = dict(entries) | changes
    np.savez(path, **{name: each for name, each in contents.items() if each is not None})


def test_a_scaled_model_comes_back_and_speaks_the_datas_units(saved):
    model, path = saved
    again, (u, y) = nsmgen.load_model(path), pole_data()
    assert again.report == model.report
    simulated, state = again.run(100 * u + 5)
    assert np.std(simulated[20:, 0] - (y - 40)[20:]) < 0.11
    assert np.mean(simulated) == approx(np.mean(y) - 40, abs=0.05)
    assert state == approx([100 * u[-1] + 5, simulated[-1, 0]])
    assert again.run(np.ones((2, 3, 1)), lengths=[3, 1])[0][1, 1:].tolist() == [[0], [0]]
    assert values(again.with_settings({"b": 3}), "a", "b") == [*values(model, "a"), 3]


def test_format_1_models_still_open():
    model = nsmgen.load_model(SAVED / "model-1.npz")
    u, (a, b) = np.array([1.0, 0, 2, -1]), values(model, "a", "b")
    assert [a, b] == approx([0.8, 0.6], abs=0.05)
    units = model.scaling
    expected = units.y.mean + units.y.scale * lfilter(
        [0, b], [1, -a], (u - units.u.mean) / units.u.scale
    )
    assert model.run(u)[0][:, 0] == approx(expected)
    assert "Stopped (converged)" in str(model.report)


def test_format_1_trackers_still_resume():
    tracker, (u, y) = nsmgen.Tracker.load(SAVED / "tracker-1.npz"), pole_data()
    assert tracker.steps == 100
    errors = [tracker.update(u[t], y[t])[0] - y[t] for t in range(100, 200)]
    assert np.abs(errors).max() < 0.4
    assert values(tracker, "a", "b") == approx([0.8, 1], abs=0.03)


def test_a_format_1_report_comes_back_whole():
    model = nsmgen.load_model(SAVED / "ranked-1.npz")
    assert values(model, "a", "c", "g") == approx([0.69967098, 0.40023112, 2])
    assert (model.weight, model.report.fixed) == ({"w": 0.5}, ["g"])
    assert model.report.rmse == [0.009894664065593948, 0.009829255724683836]
    assert [each.settings for each in model.report.candidates] == [{"g": "2"}, {"g": "1"}]
    assert "Stopped" in str(model.report)


def test_a_format_1_tracker_goes_on_as_its_release_did():
    tracker, (u, y) = nsmgen.Tracker.load(SAVED / "rtrl-1.npz"), pole_data(steps=40)
    predictions = [tracker.update(u[t], y[t])[0] for t in range(20, 23)]
    assert predictions == approx([-0.49717238648249035, -0.6206404105021198, 0.8260373214180602])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_models_and_trackers_can_be_pickled_and_copied(clone, saved):
    model, (u, y) = saved[0], pole_data(steps=10)
    again = clone(model)
    assert (str(again.report), again.run(u)[0].tolist()) == (
        str(model.report),
        model.run(u)[0].tolist(),
    )
    again.params["a"] += 1
    assert again.params["a"] == approx(model.params["a"] + 1)
    tracker = nsmgen.Tracker(model)
    tracker.update(u[0], y[0])
    other = clone(tracker)
    for sample in zip(u, y, strict=True):
        assert other.update(*sample) == tracker.update(*sample)


def test_a_copy_keeps_its_settings_and_dtype():
    m = nsmgen.load("elman", backend="numpy", dtype="float32", settings={"n_X": 3})
    again = copy.deepcopy(FittedModel(m, m.init_params())).module
    assert (m.PARAMS, np.float32, "numpy") == (again.PARAMS, again.DTYPE, again.BACKEND)


@pytest.mark.parametrize("options", [{"method": "rtrl"}, {"mode": "semi-directed", "horizon": 3}])
def test_a_resumed_tracker_goes_on_exactly(options, saved, tmp_path):
    samples = list(zip(*pole_data(steps=40), strict=True))
    tracker = nsmgen.Tracker(saved[0], forgetting=0.95, **options)
    for sample in samples[:20]:
        tracker.update(*sample)
    tracker.save(tmp_path / "tracker.npz")
    resumed = nsmgen.Tracker.load(tmp_path / "tracker.npz")
    assert nsmgen.load_model(tmp_path / "tracker.npz").params == tracker.params
    for sample in samples[20:]:
        assert resumed.update(*sample) == tracker.update(*sample)


@pytest.mark.parametrize("name", ["narx", "narmax", "lstm", "linear_hold", "jordan"])
def test_scaling_folds_into_the_equations(name):
    m, random = module((CASES / f"{name}.nsm").read_text(), "numpy"), np.random.default_rng(0)
    of_u, of_y = (Affine(*random.uniform(1, 3, (2, width(each)))) for each in (m.INPUTS, m.OUTPUTS))
    u = random.standard_normal((8, width(m.INPUTS)))
    if m.MEASURES:
        of_u.mean[1], of_u.scale[1], u[3, 1] = of_y.mean[0], of_y.scale[0], np.nan
    model = FittedModel(m, m.init_params(2), Scaling(of_u, of_y))
    built = load_from_model(model.to_model(), "numpy")
    y, state = built.run(built.init_params(), u)
    assert y == approx(
        of_y.mean + of_y.scale * m.run(model.params, (u - of_u.mean) / of_u.scale)[0]
    )
    assert state == approx(model.run(u)[1])
    assert (built.INPUTS, built.OUTPUTS, built.STATE) == (m.INPUTS, m.OUTPUTS, m.STATE)


def test_a_failed_write_leaves_the_earlier_file_whole(saved, monkeypatch):
    model, path = saved
    before = path.read_bytes()

    def disk_full(self, content):
        with self.open("wb") as file:
            file.write(content[:100])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", disk_full)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_damage_is_refused_or_harmless(saved):
    model, path = saved
    whole = path.read_bytes()
    for content in (b"", b"text", whole[:-1], whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(nsmgen.UserError, match="damaged"):
            nsmgen.load_model(path)
    for place in range(0, len(whole), 61):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            assert nsmgen.load_model(path).run([1, 2])[0].tolist() == model.run([1, 2])[0].tolist()
        except nsmgen.UserError as error:
            assert path.name in str(error)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 2}, "has format 2.*newer nsmgen"),
        ({"format": None}, "not a model"),
        ({"params/a": None}, "lacks 'params/a'"),
        ({"params/a": np.zeros(3)}, r"params/a holds float64 of the shape \(3,\)"),
        ({"header": "[]"}, "damaged"),
    ],
)
def test_wrong_contents_are_refused(changes, message, saved):
    rewrite(saved[1], **changes)
    with pytest.raises(nsmgen.UserError, match=message):
        nsmgen.load_model(saved[1])


def test_loading_executes_nothing(saved, tmp_path):
    path, marker = saved[1], tmp_path / "marker"

    class Touches:
        def __reduce__(self):
            return Path.touch, (marker,)

    with np.load(path) as entries:
        header = json.loads(str(entries["header"]))
    code = f'"""; open({str(marker)!r}, "w"); """'
    rewrite(path, header=json.dumps(header | {"name": code, "source": f"# {code}\n{POLE}"}))
    nsmgen.load_model(path, backend="numpy").run([1])
    rewrite(path, **{"params/a": np.array([Touches()])})
    with pytest.raises(nsmgen.UserError, match="damaged"):
        nsmgen.load_model(path)
    assert not marker.exists()


def test_a_module_whose_pullback_takes_no_keywords_can_be_fitted(monkeypatch):
    module = nsmgen.loads("param b = 1\ninput u\noutput y\ny = b u", backend="numpy")
    vjp = module.vjp

    def as_first_released(*arguments, **options):
        y, state, pullback = vjp(*arguments, **options)
        return y, state, lambda dy, dstate=None: pullback(dy, dstate)

    monkeypatch.setattr(module, "vjp", as_first_released)
    u = np.arange(5.0)
    assert nsmgen.fit(module, u, 3 * u, method="bfgs").params["b"] == pytest.approx(3)
