"""The library and the language against outside references: torch, lfilter and automata."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import nsmgen

each_backend = pytest.mark.parametrize("backend", ["numpy", "c"])

# Which block of torch's stacked weights each gate is, in its order.
GATES = {"lstm": "ifco", "gru": "rzn"}


def stacked(name, values):
    gates = GATES[name]
    return {
        "weight_ih_l0": np.concatenate([values[f"W_{gate}u"] for gate in gates]),
        "weight_hh_l0": np.concatenate([values[f"W_{gate}h"] for gate in gates]),
        "bias_ih_l0": np.concatenate([values[f"W_{gate}"] for gate in gates]),
    }


@each_backend
@pytest.mark.parametrize("name", GATES)
def test_gated_cells_match_torch(name, backend):
    torch = pytest.importorskip("torch")
    module = nsmgen.load(name, backend=backend, settings={"n_U": 3, "n_H": 5})
    params, random = module.init_params(1), np.random.default_rng(0)
    u, dy = random.normal(size=(4, 20, 3)), random.normal(size=(4, 20, 5))
    y, _, pullback = module.vjp(params, u)
    dparams, du, _ = pullback(dy)

    peer = getattr(torch.nn, name.upper())(3, 5, batch_first=True, dtype=torch.float64)
    second_bias = np.r_[np.zeros(10), params.get("V_n", np.zeros(10))]
    weights = stacked(name, params) | {"bias_hh_l0": second_bias}
    peer.load_state_dict({key: torch.tensor(value) for key, value in weights.items()})
    given = torch.tensor(u, requires_grad=True)
    expected = peer(given)[0]
    expected.backward(torch.tensor(dy))

    assert_allclose(y, expected.detach().numpy(), atol=1e-12)
    assert_allclose(du, given.grad.numpy(), atol=1e-12)
    for key, gradient in stacked(name, dparams).items():
        assert_allclose(gradient, getattr(peer, key).grad.numpy(), atol=1e-11)
    if name == "gru":
        assert_allclose(dparams["V_n"], peer.bias_hh_l0.grad.numpy()[10:], atol=1e-11)


@each_backend
def test_a_direct_form_filter_matches_lfilter(backend):
    text = "input u\noutput y\ny[t] = sum_{d=0}^{3} B^{yu}_d u[t-d] - sum_{d=1}^{2} A^{yy}_d y[t-d]"
    b, a = [0.2, -0.4, 0.1, 0.7], [1, -1.2, 0.5]
    u = np.random.default_rng(0).normal(size=300)
    y, _ = nsmgen.loads(text, backend=backend).run({"B_yu": b, "A_yy": a[1:]}, u)
    assert_allclose(y[:, 0], lfilter(b, a, u), atol=1e-12)


def traced(name, **changes):
    module = nsmgen.load(name, backend="numpy", settings={"n_U": 2})
    params = module.init_params(0) | changes
    u = np.random.default_rng(0).normal(size=(60, 2))
    return params, u, module.trace(params, u)


def test_iir_synapses_match_lfilter():
    feedback = np.random.default_rng(1).uniform(-0.45, 0.45, (4, 2, 2))
    params, u, signals = traced("iir_synapses", A_zu=feedback)
    for i, j in np.ndindex(4, 2):
        expected = lfilter(params["B_zu"][i, j], np.r_[1, -feedback[i, j]], u[:, j])
        assert_allclose(signals["s"][:, i, j], expected, atol=1e-12)


def test_fir_synapses_match_lfilter():
    params, u, signals = traced("fir_synapses")
    for i in range(4):
        net = sum(lfilter(params["W_zu"][i, j], 1, u[:, j]) for j in range(2)) + params["W_z"][i]
        assert_allclose(signals["z"][:, i], np.tanh(net), atol=1e-12)


def test_a_gamma_memory_matches_lfilter():
    _, expected, signals = traced("gamma_memory", mu=0.3)
    for stage in range(4):
        expected = lfilter([0, 0.3], [1, -0.7], expected, axis=0)
        assert_allclose(signals["x"][:, stage], expected, atol=1e-12)


def no_odd_zeros_after_odd_ones(string):
    runs = re.findall("1+|0+", string)
    pairs = zip(runs, runs[1:], strict=False)
    return not any(ones[0] == "1" and len(ones) % 2 and len(zeros) % 2 for ones, zeros in pairs)


# Each language: the next state on 0 and on 1 for every state, the accepting states, and its
# definition. State 0 is the start.
TOMITA = {
    1: ([(1, 0), (1, 1)], {0}, lambda s: "0" not in s),
    2: ([(2, 1), (0, 2), (2, 2)], {0}, lambda s: re.fullmatch("(10)*", s)),
    3: ([(0, 1), (2, 0), (3, 4), (2, 1), (4, 4)], {0, 1, 3}, no_odd_zeros_after_odd_ones),
    4: ([(1, 0), (2, 0), (3, 0), (3, 3)], {0, 1, 2}, lambda s: "000" not in s),
    5: ([(1, 2), (0, 3), (3, 0), (2, 1)], {0}, lambda s: s.count("0") % 2 == s.count("1") % 2 == 0),
    6: ([(2, 1), (0, 2), (1, 0)], {0}, lambda s: (s.count("1") - s.count("0")) % 3 == 0),
    7: (
        [(0, 1), (2, 1), (2, 3), (4, 3), (4, 4)],
        {0, 1, 2, 3},
        lambda s: s.count("10") < 2 and re.fullmatch("0*1*0*1*", s),
    ),
}


def strings(table, accepting, random, count=24, length=1000):
    """Walks that stay clear of the dead state, half of them with one symbol then flipped."""
    dead = {q for q, row in enumerate(table) if row == (q, q) and q not in accepting}
    for number in range(count):
        state, symbols = 0, []
        for _ in range(length):
            allowed = [symbol for symbol in (0, 1) if table[state][symbol] not in dead]
            symbols.append(allowed[random.integers(len(allowed))])
            state = table[state][symbols[-1]]
        symbols[random.integers(length)] ^= number % 2
        yield symbols


@each_backend
@pytest.mark.parametrize("language", TOMITA)
def test_a_programmed_omlin_giles_net_is_a_tomita_automaton(language, backend, strength=10):
    table, accepting, contains = TOMITA[language]
    module = nsmgen.load("omlin_giles", backend=backend, settings={"n_X": 5})
    to_state, to_output = np.zeros((5, 5, 2)), np.zeros((1, 5, 2))
    for state, symbol in np.ndindex(len(table), 2):
        following = table[state][symbol]
        to_state[state, state, symbol] = -strength
        to_state[following, state, symbol] = strength
        to_output[0, state, symbol] = strength if following in accepting else -strength
    params = {"W_xxu": to_state, "W_x": np.full(5, -strength / 2)}
    params |= {"W_yxu": to_output, "W_y": [-strength / 2]}

    symbols = np.array(list(strings(table, accepting, np.random.default_rng(language))))
    start = module.initial_state(params, {"x": np.eye(5)[0]})
    y, _ = module.run(params, np.eye(2)[symbols], start)
    expected = [bool(contains("".join(map(str, row)))) for row in symbols]
    assert set(expected) == {False, True}
    assert_array_equal(y[:, -1, 0] > 0.5, expected)
