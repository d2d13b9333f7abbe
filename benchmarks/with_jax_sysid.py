"""The black box of identification.py in jax-sysid, with the sizes, the spreads of the first
weights and the optimiser's settings that its manual gives.

    python with_jax_sysid.py SEEDS < task.json

For each seed it prints the outputs on the test record, and the seconds that the fit took. These
include JAX's compilation, which jax-sysid repeats in every fit.
"""

import json
import sys
from contextlib import redirect_stdout
from time import perf_counter

import numpy as np
from jax.nn import sigmoid
from jax_sysid.models import Model

STATES, UNITS = 2, 5


def next_state(x, u, params):
    xx, xu, zx, zu, z0, xz, x0 = params[:7]
    return xx @ x + xu @ u + xz @ sigmoid(zx @ x + zu @ u + z0) + x0


def output(x, u, params):
    yx, vx, v0, yv, y0 = params[7:]
    return yx @ x + yv @ sigmoid(vx @ x + v0) + y0


def first_weights(seed):
    normal = np.random.default_rng(seed).normal
    return [
        np.eye(STATES) / 2,
        normal(0, 0.1, (STATES, 1)),
        normal(0, 0.1, (UNITS, STATES)),
        normal(0, 0.5, (UNITS, 1)),
        np.zeros(UNITS),
        normal(0, 0.5, (STATES, UNITS)),
        np.zeros(STATES),
        normal(0, 0.1, (1, STATES)),
        normal(0, 0.5, (UNITS, STATES)),
        np.zeros(UNITS),
        normal(0, 0.5, (1, UNITS)),
        np.zeros(1),
    ]


def fit_and_test(seed, u, y, test_u, warmup_y):
    u, test_u = ((each - u.mean()) / u.std() for each in (u, test_u))
    standard_y, warmup_y = ((each - y.mean()) / y.std() for each in (y, warmup_y))
    began = perf_counter()
    model = Model(STATES, 1, 1, state_fcn=next_state, output_fcn=output)
    model.init(params=first_weights(seed))
    model.loss(rho_x0=1e-4, rho_th=1e-4)
    model.optimization(adam_epochs=1000, lbfgs_epochs=1000, iprint=-1)
    model.fit(standard_y, u)
    seconds = perf_counter() - began
    state = model.learn_x0(
        test_u[: len(warmup_y)], warmup_y, verbosity=False, LBFGS_refinement=True
    )
    return (y.mean() + y.std() * model.predict(state, test_u)[0]).tolist(), seconds


if __name__ == "__main__":
    task = {name: np.array(values)[:, None] for name, values in json.load(sys.stdin).items()}
    with redirect_stdout(sys.stderr):
        results = [fit_and_test(seed, **task) for seed in range(int(sys.argv[1]))]
    json.dump(results, sys.stdout)
