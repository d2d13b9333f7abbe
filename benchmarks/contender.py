"""Times one contender in a process of its own, where no other's thread pool is spinning.

    python contender.py LIBRARY SECONDS

It runs in a folder that holds workloads.json, and ROW.npz for each row. It checks its results
against ROW.reference.npz, which the first contender leaves, and writes its times to times.json.
"""

import importlib
import json
import sys
from pathlib import Path

import numpy as np
from workloads import Problem, Workload, milliseconds, require_agreement


def time_rows(library, seconds):
    contender = importlib.import_module(f"with_{library}")
    times = {}
    for fields in json.loads(Path("workloads.json").read_text()):
        workload = Workload(**fields)
        reference = Path(f"{workload.key}.reference.npz")
        for variant in contender.variants(workload, Problem.load(f"{workload.key}.npz")):
            what = f"{contender.VERSION}, {workload.key} ({variant.name})"
            results = variant.results(variant.call())
            if not reference.exists():
                np.savez(reference, **results)
            require_agreement(what, results, dict(np.load(reference)))
            del results
            taken = milliseconds(variant.call, seconds, least=3)
            times[workload.key] = min(taken, times.get(workload.key, taken))
            print(f"{what}: {taken:.3g} ms", file=sys.stderr)
    return {"version": contender.VERSION, "times": times}


if __name__ == "__main__":
    Path("times.json").write_text(json.dumps(time_rows(sys.argv[1], float(sys.argv[2]))))
