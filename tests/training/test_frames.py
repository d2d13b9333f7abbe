"""pandas objects and masked arrays mean the same to a module, a fitted model and a tracker."""

import numpy as np
import pandas as pd
import pytest
from plants import NARMAX, module, values

import nsmgen
from nsmgen.training import FittedModel

pytestmark = pytest.mark.filterwarnings("error")
approx = pytest.approx
MIX = "param a = 2, b = 5\ninput p, q\noutput y, z\ny = a p + b q\nz = p"
VECTOR = "input u[2]\noutput y\ny = 2 u_1 + 5 u_2"
P, Q = np.array([1.0, 0, 1, 1]), np.array([3.0, -1, 0, 2])
Y = 2 * P + 5 * Q


@pytest.fixture(params=["numpy", "c", "fitted"])
def run(request):
    """The first output for some inputs."""

    def first_output(u, spec=MIX):
        m = module(spec, request.param.replace("fitted", "numpy"))
        if request.param == "fitted":
            return FittedModel(m, m.init_params()).run(u)[0][..., 0]
        return m.run(m.init_params(), u)[0][..., 0]

    return first_output


@pytest.mark.parametrize(
    "columns",
    [
        {"q": Q, "p": P},
        {"note": "a", "y": Y, "q": Q, "p": P},
        {"Q (V)": Q, "P": P},
        {"P": Q, "q": Q, "p": P},
        {"first": P, "second": Q},
        {"p": P, "second": Q},
        {0: P, 1: Q},
        {"q": pd.array(Q, "Int64"), "p": P > 0},
        {"first": pd.array(P > 0, "boolean"), "second": pd.array(Q, "Float64")},
    ],
    ids=range(9),
)
def test_columns_are_matched_by_name_or_else_by_position(run, columns):
    frame = pd.DataFrame(columns)
    assert run(frame) == approx(Y)
    assert run([row for _, row in frame.iterrows()]) == approx(Y)
    assert run([frame, frame]) == approx(np.array([Y, Y]))


@pytest.mark.parametrize("names", [("u_2", "u_1"), ("u2", "u1")])
def test_a_vectors_columns(run, names):
    assert run(pd.DataFrame(dict(zip(names, (Q, P), strict=True))), VECTOR) == approx(Y)


def test_a_name_in_anothers_place_is_a_warning(run):
    with pytest.warns(UserWarning, match="column q of u is read as p: position decides"):
        assert run(pd.DataFrame({"q": P, "other": Q})) == approx(Y)
    with pytest.warns(UserWarning, match="column y of u is read as u"):
        assert run(pd.Series(P, name="y"), "input u\noutput y\ny = u") == approx(P)


@pytest.mark.parametrize(
    "u",
    [
        np.ma.masked_equal(np.c_[P, Q], -1),
        np.ma.masked_equal(np.c_[P, Q].astype(int), -1),
        list(np.ma.masked_equal(np.c_[P, Q], -1)),
        pd.DataFrame({"p": P > 0, "q": pd.array([3, None, 0, 2], "Int64")}),
        pd.DataFrame({"a": pd.array([True, None, True, True], "boolean"), "b": Q}).to_numpy(),
    ],
    ids=range(5),
)
def test_masked_and_nullable_values_are_missing(run, u):
    np.testing.assert_equal(run(u), np.where(Q == -1, np.nan, Y))
    with pytest.raises(nsmgen.UserError, match=r"missing \(NaN\) at row 1"):
        nsmgen.fit(module(MIX), u, np.c_[Y, P])


def test_text_is_not_taken_for_numbers(run):
    with pytest.raises(ValueError, match="real numbers"):
        run(pd.DataFrame({"p": P, "q": "high"}))
    with pytest.raises(ValueError, match="real numbers"):
        run(pd.DataFrame({"p": P, "q": pd.date_range("2026", periods=4)}))


def test_rows_in_different_orders_are_a_warning():
    frame = pd.DataFrame({"p": P, "q": Q, "y": Y, "z": P})
    with pytest.warns(UserWarning, match="same index in different orders"):
        FittedModel(module(MIX), module(MIX).init_params()).simulate(frame, frame[::-1])


def test_a_modules_other_functions(backend):
    m, frame = module(MIX, backend), pd.DataFrame({"y": 0, "q": Q, "p": P})
    params = m.init_params()
    assert m.run(pd.Series({"b": 5, "a": 2}), frame)[0][:, 0] == approx(Y)
    assert m.trace(params, frame)["q"] == approx(Q)
    assert m.jacobian(params, frame)[2][:, 0] == approx(np.c_[P, Q])
    assert m.step(params, frame.iloc[0], None)[0] == approx([Y[0], P[0]])
    dparams, du, _ = m.vjp(params, frame)[2](pd.DataFrame({"z": 0 * P, "y": 1}))
    assert (dparams["b"], du.tolist()) == (Q.sum(), [[2, 5]] * 4)


def test_fit_takes_one_frame_for_both_sides_and_a_list_of_them():
    frame = pd.DataFrame({"z": P, "y": 3 * P - Q, "q": Q, "p": P})
    for data in frame, [frame, frame[["p", "y", "q", "z"]]]:
        assert values(nsmgen.fit(module(MIX), data, data), "a", "b") == approx([3, -1])


def test_a_state_is_estimated_from_named_columns():
    m = module("input p, q\noutput y\ny = y[t-1] + 2 p + 5 q")
    frame = pd.DataFrame({"y": 7 + np.cumsum(Y), "q": Q, "p": P})
    model = FittedModel(m, {})
    assert model.estimate_state(frame, frame) == approx([7])
    assert model.simulate(frame, frame, warmup=2)[:, 0] == approx(frame.y.to_numpy())


def test_a_measurement_is_fed_only_where_it_has_a_column():
    model = FittedModel(module(NARMAX), module(NARMAX).init_params())
    free, fed = model.run(P)[0], model.run(np.c_[P, Y])[0]
    assert model.run(pd.DataFrame({"y": Y, "u": P, "other": 0}))[0] == approx(free)
    for name in "ym", "y":
        assert model.run(pd.DataFrame({name: Y, "u": P}))[0] == approx(fed)


def test_a_tracker_takes_rows_and_masks():
    frame = pd.DataFrame({"note": "a", "z": P, "y": 3 * P - Q, "q": Q, "p": P})
    ours, plain = nsmgen.Tracker(module(MIX)), nsmgen.Tracker(module(MIX))
    for k, row in frame.iterrows():
        given = frame[k : k + 1] if k % 2 else row
        assert ours.update(given, given) == approx(plain.update([row.p, row.q], [row.y, row.z]))
    before = ours.params
    ours.update([1, 1], np.ma.masked_equal([-999, -999], -999))
    assert ours.params == before
