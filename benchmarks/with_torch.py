"""The workloads that torch has a built-in layer for, on all threads and, if small, on one."""

import numpy as np
import torch
from workloads import Variant, merge_gates, split_gates, time_major

VERSION = f"torch {torch.__version__.partition('+')[0]}"
LAYERS = {"elman": torch.nn.RNN, "lstm": torch.nn.LSTM, "gru": torch.nn.GRU}
THREADS = torch.get_num_threads()


def variants(workload, problem):
    cell, width = workload.cell, workload.width
    if cell not in LAYERS:
        return
    merged = merge_gates(cell, problem.params)
    inner_bias = np.zeros_like(merged[2])
    if cell == "gru":
        inner_bias[-width:] = problem.params["V_n"]
    layer = LAYERS[cell](problem.u.shape[-1], width)
    for parameter, value in zip(layer.parameters(), [*merged, inner_bias], strict=True):
        parameter.data = torch.from_numpy(value)
    u = torch.from_numpy(time_major(problem.u)).requires_grad_()
    dy = torch.from_numpy(time_major(problem.dy))

    @torch.inference_mode()
    def run():
        return [layer(u)[0]]

    def gradient():
        y = layer(u)[0]
        return y, *torch.autograd.grad(y, [u, *layer.parameters()], dy)

    def results(returned):
        y, *slopes = (each.detach().numpy() for each in returned)
        named = {"y": time_major(y)}
        if slopes:
            named |= {"du": time_major(slopes[0]), **split_gates(cell, slopes[1:4])}
            named |= {"V_n": slopes[4][-width:]} if cell == "gru" else {}
        return named

    is_small = workload.batch * width**2 <= 2**20
    for threads in sorted({1, THREADS}) if is_small else [THREADS]:
        torch.set_num_threads(threads)
        call = run if workload.operation == "run" else gradient
        yield Variant(f"threads={threads}", call, results)
