"""What every generated module promises, whatever its equations."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nsmgen

ROOT = Path(__file__).parent.parent
SPEC = """# A filter with a level.
param a = 0.5, level0 = 2, gain[2] in [1, inf]
input u
state level
output y[2]
init level = level0, y = 0.25, y_2[-2] = -1
level[t+1] = a level + u
y = gain level + 0.1 y[t-2]
"""


@pytest.fixture
def m(backend):
    return nsmgen.loads(SPEC, backend=backend)


def by_hand(params, u):
    level, y = params["level0"], [np.array([0.25, -1]), np.array([0.25, 0.25])]
    for sample in np.ravel(u):
        y.append(params["gain"] * level + 0.1 * y[-2])
        level = params["a"] * level + sample
    return np.reshape(y[2:], (-1, 2)), np.concatenate([[level], y[-1], y[-2]])


def test_tables(m):
    assert m.PARAMS == {"a": (), "gain": (2,), "level0": ()}
    assert {"gain": (1, np.inf)} == m.BOUNDS
    assert {"level[t]": slice(0, 1), "y[t-1]": slice(1, 3), "y[t-2]": slice(3, 5)} == m.STATE
    assert (m.SOURCE, m.__doc__) == (SPEC, "A filter with a level.")


def test_starts_depend_on_seed_name_and_shape_alone(m):
    params = m.init_params(3)
    other = nsmgen.loads(
        "param gain[2] in [1, inf], b\ninput u\noutput y[2]\ny = b gain u", backend="numpy"
    )
    np.testing.assert_array_equal(params["gain"], other.init_params(3)["gain"])
    assert params["a"] == 0.5 and (params["gain"] > 1).all()
    assert (params["gain"] != m.init_params(4)["gain"]).all()
    np.testing.assert_array_equal(m.pack(m.unpack([1, 2, 3, 4])), [1, 2, 3, 4])


def test_the_past_can_be_overridden(m):
    params = m.init_params()
    np.testing.assert_array_equal(m.initial_state(params), [2, 0.25, 0.25, 0.25, -1])
    past = {"y[t-2]": [7, 8], "y": 5, "level": 1}
    np.testing.assert_array_equal(m.initial_state(params, past), [1, 5, 5, 7, 8])
    with pytest.raises(ValueError, match=r"y\[t-3\]"):
        m.initial_state(params, {"y[t-3]": 0})


@pytest.mark.parametrize("batch", [1, 3, 41])
def test_ragged_batches_never_read_their_padding(m, batch):
    random = np.random.default_rng(batch)
    params, lengths = m.init_params(), random.integers(0, 80, batch)
    u, dy = random.normal(size=(batch, 80, 1)), random.normal(size=(batch, 80, 2))
    padding = np.arange(80) >= lengths[:, None]
    u[padding] = dy[padding] = np.nan
    y, state, pullback = m.vjp(params, u, lengths=lengths)
    dparams, du, _ = pullback(dy)
    assert not y[padding].any() and not du[padding].any()
    total = 0
    for s, length in enumerate(lengths):
        want, last = by_hand(params, u[s, :length])
        np.testing.assert_allclose(y[s, :length], want)
        np.testing.assert_allclose(state[s], last)
        alone = m.vjp(params, u[s, :length])[2](dy[s, :length])
        np.testing.assert_allclose(du[s, :length], alone[1])
        total += m.pack(alone[0])
    np.testing.assert_allclose(m.pack(dparams), total)


def test_lists_views_and_other_dtypes(m):
    params = m.init_params()
    strided = np.arange(20.0)[::-2]
    frozen = strided.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"x" + frozen.tobytes(), offset=1)
    for u in strided, frozen, unaligned, list(strided), strided.astype(">i2"), strided[:, None]:
        y, _, pullback = m.vjp(params, u)
        np.testing.assert_allclose(y, by_hand(params, strided)[0])
        assert pullback(np.broadcast_to(1, y.shape))[1].shape == np.shape(u)


@pytest.mark.parametrize("shape", [(0, 5, 1), (3, 0, 1), (16, 0, 1), (0, 1)])
def test_nothing_to_do(m, shape):
    params, u = m.init_params(), np.zeros(shape)
    y, state, pullback = m.vjp(params, u)
    assert y.shape == m.run(params, u)[0].shape == (*shape[:-1], 2)
    np.testing.assert_array_equal(state, np.broadcast_to(m.initial_state(params), state.shape))
    assert pullback(y, np.ones_like(state))[0]["level0"] == state.size // 5
    assert m.jacobian(params, u)[2].shape == (*shape[:-1], 2, 4)


def test_trace_and_step(m):
    params, u = m.init_params(), [1.0, 2.0, 3.0]
    signals = m.trace(params, u)
    np.testing.assert_allclose(signals["level"], [2, 2, 3])
    np.testing.assert_array_equal(signals["u"], u)
    state = m.initial_state(params)
    for sample, want in zip(u, signals["y"], strict=True):
        y, state = m.step(params, [sample], state)
        np.testing.assert_allclose(y, want)
    np.testing.assert_allclose(state, by_hand(params, u)[1])


def test_a_pullback_keeps_its_own_copies(m):
    params, u, state = m.init_params(), np.ones((4, 6, 1)), np.ones(5)
    y, last, pullback = m.vjp(params, u, state)
    before = pullback(np.ones_like(y))
    for array in y, last, u, state, *params.values():
        array[...] = np.nan
    after = pullback(np.ones_like(y))
    np.testing.assert_array_equal(m.pack(before[0]), m.pack(after[0]))
    assert after[2].shape == (5,) and np.isfinite(after[2]).all()


def test_threads_may_share_a_module(m):
    params, inputs = m.init_params(), np.random.default_rng(0).normal(size=(16, 300))
    with ThreadPoolExecutor(4) as pool:
        for u, (y, _) in zip(inputs, pool.map(lambda u: m.run(params, u), inputs), strict=True):
            np.testing.assert_allclose(y, by_hand(params, u)[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"u": np.zeros((4, 2))}, r"u has shape \(4, 2\); expected \(T, 1\)"),
        ({"u": np.zeros((1, 2, 3, 1))}, "u has shape"),
        ({"u": np.zeros(3, complex)}, "u has dtype complex128"),
        ({"u": [[1], [2, 3]]}, "u is not an array"),
        ({"u": None}, "u has dtype object"),
        ({"state": np.zeros(4)}, r"state has shape \(4,\); expected \(5,\) or \(2, 5\)"),
        ({"state": np.zeros((3, 5))}, "state has shape"),
        ({"lengths": [1, 4]}, "lengths is .* from 0 to 3"),
        ({"lengths": [-1, 2]}, "lengths is"),
        ({"lengths": [1.5, 2]}, "lengths is"),
        ({"lengths": [1]}, "expected 2 whole numbers"),
        ({"params": {"a": 1, "gain": [1, 2]}}, "lacks 'level0'"),
        ({"params": {"a": 1, "gain": [1, 2], "level0": 0, "b": 1}}, "unknown 'b'"),
        ({"params": {"a": 1, "gain": [1], "level0": 0}}, r"gain has shape \(1,\); expected \(2,\)"),
        ({"params": np.zeros(4)}, "expected a dict"),
    ],
)
def test_bad_arguments_are_named(m, change, message):
    for function in m.run, m.trace, m.vjp, m.jacobian:
        with pytest.raises(ValueError, match=message):
            function(**{"params": m.init_params(), "u": np.zeros((2, 3, 1))} | change)


def test_bad_derivative_arguments_are_named(m):
    params, u = m.init_params(), np.zeros((2, 3, 1))
    y, state, pullback = m.vjp(params, u)
    with pytest.raises(ValueError, match="dy has shape"):
        pullback(y[0])
    with pytest.raises(ValueError, match="dstate has shape"):
        pullback(y, state[0])
    with pytest.raises(ValueError, match="sensitivity has shape"):
        m.jacobian(params, u, state, sensitivity=np.zeros((2, 5, 3)))
    with pytest.raises(ValueError, match="wrt has an unknown 'b'"):
        m.jacobian(params, u, wrt=["b"])


def test_no_input_and_a_long_delay(backend):
    m = nsmgen.loads("output y\ninit y[-10000] = 3\ny = 2 y[t-10000] + 1", backend=backend)
    y, state = m.run({}, np.zeros((20001, 0)))
    np.testing.assert_array_equal(y[[0, 1, 10000, 10001, 20000], 0], [7, 1, 15, 3, 31])
    assert len(m.STATE) == 10000 and state[m.STATE["y[t-9999]"]] == 3


def test_a_nan_reaches_the_output(backend):
    spec = "input u\noutput a, b, c, d, e\na = max(0, u)\nb = min(u, 0)\nc = tanh(u)\n"
    m = nsmgen.loads(spec + "d = sign(u)\ne = softplus(relu(logistic(exp(u))))", backend=backend)
    for batch in 1, 16:
        assert np.isnan(m.run({}, np.full((batch, 1, 1), np.nan))[0]).all()


@pytest.mark.parametrize(
    "comment", ['"""; 1/0 # \\', "*/ #error \\N{x} ''' {{ 1/0 }} ??/", 'ends "']
)
def test_the_users_text_stays_text(backend, tmp_path, comment):
    spec = tmp_path / 'coding: "x\\ *.nsm'
    spec.write_text(f"# {comment}\ninput u # {comment}\noutput y\ny = 2 u # {comment}\n")
    m = nsmgen.load(spec, backend=backend)
    assert (m.__doc__, m.SOURCE, m.NAME) == (comment, spec.read_text(), spec.stem)
    assert m.run({}, [3])[0] == 6


def test_a_module_is_the_same_under_any_hash_seed_and_needs_only_numpy(backend, tmp_path):
    def build(seed):
        code = f"import nsmgen; print(nsmgen.generate('lstm', backend='{backend}'))"
        env = os.environ | {"PYTHONHASHSEED": seed, "NSMGEN_CACHE_DIR": str(tmp_path / seed)}
        return subprocess.check_output([sys.executable, "-c", code], env=env)

    source = build("1")
    assert source == build("2")
    (tmp_path / "lstm.py").write_bytes(source)
    code = """if True:
        import sys, numpy
        before = set(sys.modules)
        import lstm
        lstm.run(lstm.init_params(), numpy.zeros((2, lstm.INPUTS["u"].stop)))
        packages = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(packages - {*sys.stdlib_module_names, "numpy"})
    """
    assert (
        subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"{'lstm'}"
    )


@pytest.mark.parametrize("path", sorted((ROOT / "generated").rglob("*.py")), ids=lambda p: p.stem)
def test_the_checked_in_modules_are_current(path):
    """After a change to the output, run this with NSMGEN_UPDATE=1."""
    source = nsmgen.generate(path.stem, backend="c" if path.parent.name == "c" else "numpy")
    if os.environ.get("NSMGEN_UPDATE"):
        path.write_text(source)
    assert path.read_text() == source
