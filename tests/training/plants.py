"""Small specs, and data simulated for them with SciPy and plain loops, not with the compiler."""

from functools import cache

import numpy as np
from scipy.signal import lfilter

import nsmgen

POLE = """
param  a = 0.5 in [-2, 2], b = 0.5
input  u
output y
y[t] = a y[t-1] + b u[t-1]
"""
ARX = """
size   n = 1
input  u
output y
y[t] = sum_{d=1}^{n} W^{yy}_d y[t-d] + W^{yu} u[t-1]
"""
# The output copies one element of the state, and the other element is never measured.
TWO_STATES = """
param  a = 0.5, c = 0.2, g = 1
input  u
state  x[2]
output y, w
x_1[t+1] = a x_1 + x_2
x_2[t+1] = c x_2 + u
y = x_1
w = g x_2 + 1
"""
SECOND_ORDER = """
size   n_X = 4
input  u[2]
state  x[n_X]
output y
init   x_1 = 1
x[t] = logistic(W^{xxu} x[t-1] u[t] + W^x)
y[t] = logistic(W^{yxu} x[t-1] u[t] + W^y)
"""
NARMAX = """
param  a = 0.3, b = 0.5, c = 0
input  u, ym measures y
hidden e
output y
e = ym - y
y = a ym[t-1] + b u[t-1] + c e[t-1]
"""


@cache
def module(text, backend="c", dtype="float64"):
    return nsmgen.loads(text, backend=backend, dtype=dtype)


def pole_data(seed=0, steps=500, noise=0.1, colour=0.0, equation_noise=0.0):
    """y[t] = 0.8 y[t-1] + u[t-1], with noise on the output or inside the equation."""
    u, outer, inner = np.random.default_rng(seed).standard_normal((3, steps))
    y = lfilter([0, 1], [1, -0.8], u) + lfilter([equation_noise], [1, -0.8], inner)
    return u, y + lfilter([noise], [1, -colour], outer)


def two_state_data(seed=0, steps=300, noise=0.01):
    random = np.random.default_rng(seed)
    u = random.standard_normal(steps)
    second = lfilter([0, 1], [1, -0.4], u)
    y = np.column_stack([lfilter([0, 1], [1, -0.7], second), 2 * second + 1])
    return u, y + noise * random.standard_normal(y.shape)


def values(model, *names):
    return [float(model.params[name]) for name in names]


def write_csv(path, **columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, delimiter=",", header=",".join(columns), comments="")
    return str(path)
