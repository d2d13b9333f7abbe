"""Times two fits whose cost must grow no faster than the job.

    python benchmarks/fitting.py

One estimates the initial states of more and more records of 50 rows. The other fits the readout of
an echo state network, beside collecting its states and calling NumPy's least-squares solver.
"""

from timeit import repeat

import numpy as np

import nsmgen

TWO_LAGS = """
param  a = 0.5, b = 0.5, c = 0.1
input  u
state  x, v
output y
x[t+1] = a x + v
v[t+1] = c v + b u
y = x
"""
ECHO_STATE = """
input  u
state  x[400]
output y
x = tanh(W^{xx} x[t-1] + W^{xu} u + W^x)
y = W^{yx} x + W^y
"""
random = np.random.default_rng(0)


def seconds(work):
    """The first call compiles, so the least of three leaves that out."""
    return min(repeat(work, number=1, repeat=3))


def many_records(count):
    module, u = nsmgen.loads(TWO_LAGS), random.standard_normal((count, 50, 1))
    y = module.run({"a": 0.9, "b": 1, "c": 0.5}, u, random.standard_normal((count, 2)))[0]
    y += 0.1 * random.standard_normal(y.shape)
    taken = seconds(lambda: nsmgen.fit(module, u, y, estimate_state=True, progress=False))
    print(f"{count} records with their states: {taken:.3f} s")


def readout(steps=4000):
    module, u = nsmgen.loads(ECHO_STATE), random.standard_normal(steps)
    y, params = np.roll(u, 1) * np.roll(u, 3), module.init_params()

    def by_hand():
        states = np.column_stack([module.trace(params, u)["x"], np.ones(steps)])
        return np.linalg.lstsq(states, y, rcond=None)

    def by_fit():
        return nsmgen.fit(module, u, y, fix=["W_xx", "W_xu", "W_x"], progress=False)

    print(f"A readout of 400 units: {seconds(by_fit):.3f} s; by hand, {seconds(by_hand):.3f} s")


if __name__ == "__main__":
    many_records(300)
    many_records(3000)
    readout()
