"""The workloads as `lax.scan` under `jit`, time-major, with merged gates.

Each is tried with and without unrolling, and with the inputs' share computed before the loop and
inside it. The Jacobians are tried with `jacfwd`, and as a recursion over each step's own Jacobian.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.nn import sigmoid
from workloads import GATES, Variant, merge_gates, split_gates, time_major

VERSION = f"JAX {jax.__version__}"
SCHEDULES = {"hoisted": (True, 1), "hoisted, unroll=4": (True, 4), "not hoisted": (False, 1)}

# A cell gives the start of its state, the inputs' share of a step, and the rest of the step.


def elman(weights, batch):
    from_u, from_h, bias = weights

    def step(h, drive):
        h = jnp.tanh(drive + h @ from_h.T)
        return h, h

    return jnp.zeros((*batch, len(from_h))), lambda u: u @ from_u.T + bias, step


def lstm(weights, batch):
    from_u, from_h, bias = weights

    def step(state, drive):
        h, c = state
        i, f, g, o = jnp.split(drive + h @ from_h.T, 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((*batch, from_h.shape[1]))
    return (zeros, zeros), lambda u: u @ from_u.T + bias, step


def gru(weights, batch):
    from_u, from_h, bias, inner_bias = weights

    def step(h, drive):
        u_r, u_z, u_n = jnp.split(drive, 3, axis=-1)
        h_r, h_z, h_n = jnp.split(h @ from_h.T, 3, axis=-1)
        z = sigmoid(u_z + h_z)
        h = (1 - z) * jnp.tanh(u_n + sigmoid(u_r + h_r) * (h_n + inner_bias)) + z * h
        return h, h

    return jnp.zeros((*batch, from_h.shape[1])), lambda u: u @ from_u.T + bias, step


def second_order(p, batch):
    width = len(p["W_h"])

    def step(h, u):
        pairs = (h[..., :, None] * u[..., None, :]).reshape(*batch, -1)
        h = sigmoid(pairs @ p["W_hhu"].reshape(width, -1).T + p["W_h"])
        return h, h

    return jnp.zeros((*batch, width)), None, step


def narx(p, batch):
    def drive(u):
        taps = p["W_zu"].shape[1]
        padded = jnp.concatenate([jnp.zeros((taps, *u.shape[1:])), u])
        past = jnp.concatenate([padded[taps - d : -d] for d in range(1, taps + 1)], axis=-1)
        return past @ p["W_zu"].T + p["W_z"]

    def step(past, driven):
        y = (jnp.tanh(driven + past @ p["W_zy"].T) @ p["W_yz"] + p["W_y"])[..., None]
        return jnp.concatenate([y, past[..., :-1]], axis=-1), y

    return jnp.zeros((*batch, p["W_zy"].shape[1])), drive, step


def state_space(p, batch):
    def step(x, u):
        z = jnp.tanh(x @ p["W_zx"].T + u * p["W_zu"] + p["W_z"])
        return z @ p["W_xz"].T + p["W_x"], (x @ p["W_yx"])[..., None]

    return jnp.zeros((*batch, len(p["W_x"]))), None, step


def tanks(p, batch):
    def rates(levels, u):
        upper, lower = map(jnp.sqrt, levels)
        return p["k4"] * u - p["k1"] * upper, p["k2"] * upper - p["k3"] * lower

    def step(levels, u):
        def after(seconds, rate):
            return tuple(level + seconds * each for level, each in zip(levels, rate, strict=True))

        a = rates(levels, u)
        b = rates(after(2, a), u)
        c = rates(after(2, b), u)
        d = rates(after(4, c), u)
        mean = [(a[i] + 2 * b[i] + 2 * c[i] + d[i]) / 6 for i in (0, 1)]
        return after(4, mean), levels[1]

    return (jnp.full((*batch, 1), 5.0),) * 2, None, step


CELLS = {cell.__name__: cell for cell in (elman, lstm, gru, second_order, narx, state_space, tanks)}


def simulate(cell, hoist, unroll, weights, u):
    start, drive, step = cell(weights, u.shape[1:-1])
    if drive and hoist:
        return lax.scan(step, start, drive(u), unroll=unroll)[1]
    body = (lambda state, u_t: step(state, drive(u_t))) if drive else step
    return lax.scan(body, start, u, unroll=unroll)[1]


def gradient(forward, weights, u, dy):
    y, pullback = jax.vjp(forward, weights, u)
    return y, *pullback(dy)


def jacobian_by_jacfwd(forward, weights, u):
    theta, unravel = ravel_pytree(weights)
    slopes, y = jax.jacfwd(lambda at: (forward(unravel(at), u),) * 2, has_aux=True)(theta)
    return y, slopes


def jacobian_by_steps(cell, weights, u):
    """S' = A S + B, with every step's A and B found at once by reverse mode."""
    theta, unravel = ravel_pytree(weights)
    start, as_state = ravel_pytree(cell(weights, ())[0])
    size = len(start)

    def step(x, at, u_t):
        state, y = cell(unravel(at), ())[2](as_state(x), u_t)
        return jnp.concatenate([ravel_pytree(state)[0], y])

    def advance(x, u_t):
        both = step(x, theta, u_t)
        return both[:size], (x, both[size:])

    def chain(sensitivity, slopes):
        both = slopes[0] @ sensitivity + slopes[1]
        return both[:size], both[size:]

    states, y = lax.scan(advance, start, u)[1]
    slopes = jax.vmap(jax.jacrev(step, (0, 1)), (0, None, 0))(states, theta, u)
    return y, lax.scan(chain, jnp.zeros((size, len(theta))), slopes)[1]


def variants(workload, problem):
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    name, cell, single = workload.cell, CELLS[workload.cell], workload.batch == 1
    weights = problem.params
    if name in GATES:
        weights = merge_gates(name, weights) + ([weights["V_n"]] if name == "gru" else [])
    u, dy = (each[0] if single else time_major(each) for each in (problem.u, problem.dy))
    weights, u, dy = jax.device_put((weights, u, dy))

    def batch_major(array):
        return np.asarray(array)[None] if single else time_major(np.asarray(array))

    def results(returned):
        if workload.operation != "gradient":
            return dict(zip(("y", "J"), map(batch_major, jax.tree.leaves(returned)), strict=False))
        y, dweights, du = returned
        if name in GATES:
            inner = {"V_n": dweights[3]} if name == "gru" else {}
            dweights = split_gates(name, dweights[:3]) | inner
        return {"y": batch_major(y), "du": batch_major(du), **dweights}

    def variant(label, function, *arguments):
        compiled = jax.jit(function)
        return Variant(label, lambda: jax.block_until_ready(compiled(*arguments)), results)

    for label, (hoist, unroll) in SCHEDULES.items():
        if name not in GATES:
            if not hoist:
                continue
            label = f"unroll={unroll}"
        forward = partial(simulate, cell, hoist, unroll)
        match workload.operation:
            case "run":
                yield variant(label, forward, weights, u)
            case "gradient":
                yield variant(label, partial(gradient, forward), weights, u, dy)
            case "jacobian":
                yield variant(f"jacfwd, {label}", partial(jacobian_by_jacfwd, forward), weights, u)
    if workload.operation == "jacobian":
        yield variant("step by step", partial(jacobian_by_steps, cell), weights, u)
