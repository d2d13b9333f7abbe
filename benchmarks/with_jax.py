"""The workloads as `lax.scan` under `jit`, time-major, with merged gates.

Each is tried with and without unrolling, and with the inputs' share computed before the loop and
inside it. A linear recurrence is tried as an associative scan too, and the delta rule in chunks.
The Jacobians are tried with `jacfwd`, and as a recursion over each step's own Jacobian.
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


def min_gru(p, batch):
    def drive(u):
        z, n = jnp.split(u @ jnp.concatenate([p["W_zu"], p["W_nu"]]).T, 2, axis=-1)
        z = sigmoid(z + p["W_z"])
        return 1 - z, z * (n + p["W_n"])

    def step(h, driven):
        h = driven[0] * h + driven[1]
        return h, h

    return jnp.zeros((*batch, len(p["W_z"]))), drive, step


def selective_inputs(p, u):
    d = jax.nn.softplus(u @ p["W_du"].T + p["W_d"])
    return d, u, u @ p["W_bu"].T, u @ p["W_cu"].T


def selective_terms(p, d, u, b):
    return jnp.exp(-d[..., None] * jnp.exp(p["A"])), (d * u)[..., None] * b[..., None, :]


def selective(p, batch):
    def step(h, driven):
        d, u, b, c = driven
        decay, push = selective_terms(p, d, u, b)
        h = decay * h + push
        return h, (h * c[..., None, :]).sum(-1) + p["D"] * u

    return jnp.zeros((*batch, *p["A"].shape)), partial(selective_inputs, p), step


def delta_inputs(p, u):
    q, a, v = jnp.split(u @ jnp.concatenate([p["W_qu"], p["W_au"], p["W_vu"]]).T, 3, axis=-1)
    k = a * lax.rsqrt((a * a).sum(-1, keepdims=True))
    return q, k, v, sigmoid(u @ p["W_ru"])[..., None]


def delta_rule(p, batch):
    def step(memory, driven):
        q, k, v, rate = driven
        error = rate * (v - jnp.einsum("...ij,...j->...i", memory, k))
        memory += error[..., None] * k[..., None, :]
        return memory, jnp.einsum("...ij,...j->...i", memory, q)

    return jnp.zeros((*batch, *p["W_qu"].shape)), partial(delta_inputs, p), step


def heads(p, batch):
    from_u, from_h, bias = (jnp.concatenate([p[f"{w}z"], p[f"{w}n"]], axis=1) for w in "WRb")

    def step(h, drive):
        z, n = jnp.split(drive + jnp.einsum("aik,a...k->a...i", from_h, h), 2, axis=-1)
        h += sigmoid(z) * (jnp.tanh(n) - h)
        return h, jnp.moveaxis(h, 0, -2).reshape(*batch, -1)

    def drive(u):  # heads come before the batch, where a batched product wants them
        return jnp.moveaxis(jnp.einsum("aij,...j->...ai", from_u, u) + bias, -2, -2 - len(batch))

    count, width = p["bz"].shape
    return jnp.zeros((count, *batch, width)), drive, step


def normalised(p, batch):
    def norm(a):
        centred = a - a.mean(-1, keepdims=True)
        return centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)

    def step(state, drive):
        h, c = state
        i, f, g, o = jnp.split(p["gain"] * norm(drive + h @ p["W_ah"].T) + p["bias"], 4, axis=-1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(norm(c))
        return (h, c), h

    zeros = jnp.zeros((*batch, p["W_ah"].shape[1]))
    return (zeros, zeros), lambda u: u @ p["W_au"].T, step


CELLS = elman, lstm, gru, second_order, narx, state_space, tanks
CELLS += min_gru, selective, delta_rule, heads, normalised
CELLS = {cell.__name__: cell for cell in CELLS}


def simulate(cell, hoist, unroll, weights, u):
    start, drive, step = cell(weights, u.shape[1:-1])
    if drive and hoist:
        return lax.scan(step, start, drive(u), unroll=unroll)[1]
    body = (lambda state, u_t: step(state, drive(u_t))) if drive else step
    return lax.scan(body, start, u, unroll=unroll)[1]


# Some cells can be written over a whole sequence in other ways.


def linear_scan(decay, push):
    def both(first, second):
        return first[0] * second[0], second[0] * first[1] + second[1]

    return lax.associative_scan(both, (decay, push))[1]


def min_gru_at_once(p, u):
    return linear_scan(*min_gru(p, ())[1](u))


def selective_at_once(p, u):
    d, u, b, c = selective_inputs(p, u)
    return (linear_scan(*selective_terms(p, d, u, b)) * c[..., None, :]).sum(-1) + p["D"] * u


def delta_rule_in_chunks(size, p, u):
    """Within a chunk, the errors solve a triangular system (Yang and others, 2024)."""
    q, k, v, rate = (
        jnp.moveaxis(each.reshape(-1, size, *each.shape[1:]), 1, -2) for each in delta_inputs(p, u)
    )
    power, solved = -jnp.tril(rate * k @ k.mT, -1), rate * jnp.concatenate([k, v], axis=-1)
    for _ in range(size.bit_length() - 1):  # 1 / (1 - N) is (1 + N)(1 + N²)(1 + N⁴)...
        solved, power = solved + power @ solved, power @ power

    def step(memory, chunk):
        q, k, scores, from_k, from_v = chunk
        errors = from_v - from_k @ memory.mT
        return memory + errors.mT @ k, q @ memory.mT + scores @ errors

    start = jnp.zeros((*u.shape[1:-1], *p["W_qu"].shape))
    y = lax.scan(step, start, (q, k, jnp.tril(q @ k.mT), *jnp.split(solved, 2, axis=-1)))[1]
    return jnp.moveaxis(y, -2, 1).reshape(u.shape)


def biquads(unroll, p, u):
    """Each filter's zeros are applied to the whole sequence, and only its poles in a scan."""

    def biquad(x, zeros, poles):
        padded = jnp.concatenate([jnp.zeros((2, *x.shape[1:])), x])
        drive = sum(p[f"{zeros}{d}"] * padded[2 - d : len(padded) - d] for d in range(3))

        def step(past, driven):
            y = driven - p[f"{poles}1"] * past[0] - p[f"{poles}2"] * past[1]
            return (y, past[0]), y

        return lax.scan(step, (0 * x[0],) * 2, drive, unroll=unroll)[1]

    return biquad(jnp.tanh(biquad(u, "b", "a")), "d", "c")


WHOLE = {
    "min_gru": {"associative scan": min_gru_at_once},
    "selective": {"associative scan": selective_at_once},
    "delta_rule": {f"chunks of {size}": partial(delta_rule_in_chunks, size) for size in (16, 32)},
    "biquads": {f"unroll={unroll}": partial(biquads, unroll) for unroll in (1, 8)},
}


def ways_to_run(workload):
    ways = dict(WHOLE.get(workload.cell, {}))
    for label, (hoist, unroll) in SCHEDULES.items() if workload.cell in CELLS else ():
        few_inputs = workload.cell in GATES and not workload.inputs
        is_small = workload.batch * (workload.inputs or 1) ** 2 <= 2**17
        if (hoist or few_inputs) and (unroll == 1 or is_small):
            ways[label] = partial(simulate, CELLS[workload.cell], hoist, unroll)
    return ways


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
    name, single = workload.cell, workload.batch == 1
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

    for label, forward in ways_to_run(workload).items():
        match workload.operation:
            case "run":
                yield variant(label, forward, weights, u)
            case "gradient":
                yield variant(label, partial(gradient, forward), weights, u, dy)
            case "jacobian":
                yield variant(f"jacfwd, {label}", partial(jacobian_by_jacfwd, forward), weights, u)
    if workload.operation == "jacobian":
        yield variant("step by step", partial(jacobian_by_steps, CELLS[name]), weights, u)
