"""Elman and LSTM gradients as a careful person writes them in NumPy.

Gates are merged, all that can leave the time loop has left it, and the loops work in place. Arrays
come and go as (batch, T, width), as they do for a generated module.
"""

import numpy as np
from workloads import Variant, merge_gates, split_gates, time_major


def elman(from_h, drive, dy):
    h = np.zeros((len(drive) + 1, *drive.shape[1:]), drive.dtype)
    transposed = np.ascontiguousarray(from_h.T)
    for t, total in enumerate(drive):
        total += h[t] @ transposed
        np.tanh(total, out=h[t + 1])
    dtotal, dh = 1 - h[1:] ** 2, 0
    for t in reversed(range(len(drive))):
        dtotal[t] *= dy[t] + dh
        dh = dtotal[t] @ from_h
    return h, dtotal


def lstm(from_h, drive, dy):
    steps, batch, width = dy.shape
    h, c = np.zeros((2, steps + 1, batch, width), drive.dtype)
    squashed = np.empty(dy.shape, dy.dtype)
    transposed = np.ascontiguousarray(from_h.T)
    # logistic(a) is (1 + tanh(a / 2)) / 2, so one call of tanh serves all four gates.
    scale = np.repeat(np.array([0.5, 0.5, 1, 0.5], drive.dtype), width)
    shift = 1 - scale
    i, f, g, o = np.split(drive, 4, axis=-1)
    for t, gates in enumerate(drive):
        gates += h[t] @ transposed
        gates *= scale
        np.tanh(gates, out=gates)
        gates *= scale
        gates += shift
        np.add(f[t] * c[t], i[t] * g[t], out=c[t + 1])
        np.tanh(c[t + 1], out=squashed[t])
        np.multiply(o[t], squashed[t], out=h[t + 1])
    dtotal, dh, dc = np.empty_like(drive), 0, 0
    di, df, dg, do = np.split(dtotal, 4, axis=-1)
    for t in reversed(range(steps)):
        dh = dy[t] + dh
        dc = dc + dh * o[t] * (1 - squashed[t] ** 2)
        np.multiply(dc * g[t], i[t] * (1 - i[t]), out=di[t])
        np.multiply(dc * c[t], f[t] * (1 - f[t]), out=df[t])
        np.multiply(dc * i[t], 1 - g[t] ** 2, out=dg[t])
        np.multiply(dh * squashed[t], o[t] * (1 - o[t]), out=do[t])
        dh, dc = dtotal[t] @ from_h, dc * f[t]
    return h, dtotal


def variant(workload, problem):
    loops = {"elman": elman, "lstm": lstm}[workload.cell]
    from_u, from_h, bias = merge_gates(workload.cell, problem.params)

    def rows(array):
        return array.reshape(-1, array.shape[-1])

    def gradient():
        u, dy = time_major(problem.u), problem.dy.swapaxes(0, 1)
        h, dtotal = loops(from_h, (rows(u) @ from_u.T + bias).reshape(*u.shape[:2], -1), dy)
        dtotal = rows(dtotal)
        dweights = dtotal.T @ rows(u), dtotal.T @ rows(h[:-1]), dtotal.sum(0)
        return time_major(h[1:]), time_major((dtotal @ from_u).reshape(u.shape)), dweights

    def results(returned):
        y, du, dweights = returned
        return {"y": y, "du": du, **split_gates(workload.cell, dweights)}

    return Variant("by hand", gradient, results)
