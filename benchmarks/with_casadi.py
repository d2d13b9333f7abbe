"""The two Jacobians in CasADi: one step with its sensitivities, under `mapaccum`, compiled as C.

Calls go through a buffer, which spares CasADi its conversions to and from NumPy.
"""

import casadi
import numpy as np
from workloads import Variant

VERSION = f"CasADi {casadi.__version__}"
JIT = {"jit": True, "compiler": "shell", "jit_options": {"flags": ["-O2", "-march=native"]}}


def tanks(p, x, u):
    def rates(levels):
        upper, lower = casadi.vertsplit(casadi.sqrt(levels))
        return casadi.vertcat(p["k4"] * u - p["k1"] * upper, p["k2"] * upper - p["k3"] * lower)

    a = rates(x)
    b = rates(x + 2 * a)
    c = rates(x + 2 * b)
    d = rates(x + 4 * c)
    return x + 4 / 6 * (a + 2 * b + 2 * c + d), x[1]


def state_space(p, x, u):
    z = casadi.tanh(p["W_zx"] @ x + p["W_zu"] * u + p["W_z"])
    return p["W_xz"] @ z + p["W_x"], casadi.dot(p["W_yx"], x)


CELLS = {"tanks": (tanks, [5.0, 5.0]), "state_space": (state_space, [0.0] * 4)}


def variants(workload, problem):
    if workload.operation != "jacobian":
        return
    cell, start = CELLS[workload.cell]
    p = {name: casadi.SX.sym(name, *value.shape) for name, value in problem.params.items()}
    theta = casadi.vertcat(*(casadi.vec(symbol.T) for symbol in p.values()))
    x, u = casadi.SX.sym("x", len(start)), casadi.SX.sym("u")
    sensitivity = casadi.SX.sym("S", len(start), theta.numel())

    def total(value):
        return casadi.jacobian(value, x) @ sensitivity + casadi.jacobian(value, theta)

    after, y = cell(p, x, u)
    step = casadi.Function(
        "step",
        [casadi.horzcat(x, sensitivity), u, theta],
        [casadi.horzcat(after, total(after)), y, casadi.densify(total(y)).T],
        {"cse": True},
    )
    inputs, values = casadi.MX.sym("u", 1, workload.steps), casadi.MX.sym("theta", theta.numel())
    first = casadi.horzcat(casadi.DM(start), casadi.DM.zeros(sensitivity.shape))
    outputs = step.mapaccum(workload.steps)(first, inputs, values)[1:]
    whole = casadi.Function(workload.cell, [inputs, values], outputs, JIT)

    arguments = [problem.u.ravel(), np.concatenate([v.ravel() for v in problem.params.values()])]
    results = {"y": np.empty(problem.u.shape), "J": np.empty((*problem.u.shape, theta.numel()))}
    buffer, evaluate = whole.buffer()
    for place, (argument, result) in enumerate(zip(arguments, results.values(), strict=True)):
        buffer.set_arg(place, memoryview(argument))
        buffer.set_res(place, memoryview(result.ravel()))
    yield Variant("mapaccum, compiled", evaluate, lambda _: results)
