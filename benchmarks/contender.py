"""Times one contender in a process of its own, where no other's thread pool is spinning.

    python contender.py LIBRARY ROW...

It runs in a folder that holds ROW.npz for each row, and checks its results against
ROW.reference.npz, which the first contender leaves. It writes its times to times.json.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
from workloads import WORKLOADS, Problem, milliseconds, require_agreement


def time_rows(library, keys):
    contender = importlib.import_module(f"with_{library}")
    times = {}
    for workload in (each for each in WORKLOADS if each.key in keys):
        reference = Path(f"{workload.key}.reference.npz")
        for variant in contender.variants(workload, Problem.load(f"{workload.key}.npz")):
            what = f"{contender.VERSION}, {workload.key} ({variant.name})"
            results = variant.results(variant.call())
            if not reference.exists():
                np.savez(reference, **results)
            require_agreement(what, results, dict(np.load(reference)))
            del results
            taken = times.setdefault(workload.key, {})[variant.name] = milliseconds(variant.call)
            print(f"{what}: {taken:.3g} ms", file=sys.stderr)
    return {"version": contender.VERSION, "times": times}


def peak_flops(dtype, size=2048):
    """What NumPy's matrix product reaches, on all cores."""
    square = np.ones((size, size), dtype)
    return 2 * size**3 / milliseconds(lambda: square @ square) * 1000


if __name__ == "__main__":
    if sys.argv[1] == "peak":
        report = {dtype: peak_flops(dtype) for dtype in ("float32", "float64")}
    else:
        report = time_rows(sys.argv[1], sys.argv[2:])
    Path("times.json").write_text(json.dumps(report))
