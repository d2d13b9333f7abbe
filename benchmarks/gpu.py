"""On a machine with an NVIDIA card: test the cupy back end on real CuPy, then time it.

    python benchmarks/gpu.py [--table gpu.md]

If that machine lacks the compiler's dependencies, generate the modules elsewhere:

    python benchmarks/gpu.py --prepare modules    # needs no card
    python benchmarks/gpu.py --modules modules    # needs NumPy, CuPy and pytest

`--rehearse` runs the benchmark's code at tiny sizes with no card, and prints no time.
"""

import argparse
import importlib.util
import os
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from workloads import SPECS, Problem, Variant, Workload

TESTS = Path(__file__).parents[1] / "tests/gpu"
CELLS = [("second_order", 16), ("second_order", 32), ("peephole", 64), ("tanks", None)]
WORKLOADS = [
    Workload(cell, width, "gradient", batch, 1024, dtype)
    for cell, width, dtype in [
        *((cell, width, "float32") for cell, width in CELLS),
        ("lstm", 64, "float32"),
        ("lstm", 64, "float64"),
    ]
    for batch in (64, 4096)
]
CHECKED_BATCH = 64  # larger results take too long to bring to the host
PEERS = ["torch loop", "CUDA graph", "JAX", "cuDNN"]


def run_tests(on_a_card):
    command = [sys.executable, "-m", "pytest", "-q", "--confcutdir", TESTS]
    command += [TESTS / "test_cuda_results.py", TESTS / "test_cuda_host.py"]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(os.cpu_count(), 8))]
    environment = os.environ | {"NSMGEN_TEST_GPU": "1" if on_a_card else ""}
    if subprocess.run(command, env=environment).returncode:
        raise SystemExit("The tests failed, so nothing was timed.")


def module_source(workload):
    from cuda_support import source

    settings = {"n_H": workload.width} if workload.width else {}
    return source(SPECS / f"{workload.cell}.nsm", "cupy", workload.dtype, **settings)


def ours(workload):
    """The problem, and the cupy back end's way to solve it."""
    import cupy
    from cuda_support import execute, width

    module, random = execute(module_source(workload)), np.random.default_rng(0)
    u, dy = (
        2 * random.random((workload.batch, workload.steps, width(side)), workload.dtype) - 1
        for side in (module.INPUTS, module.OUTPUTS)
    )
    u += 3 * (workload.cell == "tanks")
    params = module.init_params(seed=0)
    problem = Problem({name: value.get() for name, value in params.items()}, u, dy)
    u, dy = cupy.asarray(u), cupy.asarray(dy)

    def call():
        y, _, pullback = module.vjp(params, u)
        dparams, du, _ = pullback(dy)
        cupy.cuda.Device().synchronize()
        return {"y": y, "du": du, **dparams}

    return problem, Variant("nsmgen", call, lambda got: {k: v.get() for k, v in got.items()})


def milliseconds(call):
    """The median of 3 to 20 calls, after one more that warms up."""
    call()
    times, end = [], time.perf_counter() + 0.3
    while len(times) < 3 or (len(times) < 20 and time.perf_counter() < end):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def require_agreement(results, reference):
    for name, want in reference.items():
        error = np.max(np.abs(np.asarray(results[name]) - want)) / np.max(np.abs(want))
        if not error <= (1e-3 if want.dtype == np.float32 else 1e-9):
            raise ArithmeticError(f"{name} differs from nsmgen's by {error:.1e}")


def measure(workload, device):
    """Each contender's best time, and why any has none."""
    import cupy
    import gpu_peers

    problem, own = ours(workload)
    reference = own.results(own.call()) if workload.batch <= CHECKED_BATCH else None
    times, notes = {"nsmgen": milliseconds(own.call)}, []
    del own
    if device == "cuda":
        cupy.get_default_memory_pool().free_all_blocks()
    for peer in ["cuDNN"] if workload.cell == "lstm" else PEERS[:3]:
        try:
            best = np.inf
            for variant in gpu_peers.PEERS[peer](workload, problem, device):
                if reference:
                    require_agreement(variant.results(variant.call()), reference)
                best = min(best, milliseconds(variant.call))
            times[peer] = best
        except Exception as error:  # one peer's failure should not cost the whole table
            reason = str(error).partition("\n")[0][:200]
            notes.append(f"{peer}, {describe(workload)}: {type(error).__name__}: {reason}")
    return times, notes


def describe(workload):
    return f"{workload.cell} {workload.width or ''}".strip() + f", {workload.dtype}"


def verdict(workload, times):
    """Each target, as a speed-up over a peer."""
    if workload.cell == "lstm":
        targets = [("cuDNN", ["cuDNN"], 1 / 1.5 if workload.dtype == "float32" else 1)]
    else:
        targets = [("the loop", ["torch loop"], 50), ("graph and JAX", ["CUDA graph", "JAX"], 5)]
    for name, peers, least in targets:
        if all(peer in times for peer in peers):
            ratio = min(times[peer] for peer in peers) / times["nsmgen"]
            yield f"{ratio:.1f}x {name} ({'met' if ratio >= least else 'missed'}: {least:.2g}x)"
        else:
            yield f"{name}: not measured"


def benchmark(table):
    import cupy

    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    columns = ["nsmgen", *PEERS]
    lines = [
        f"{card}, CuPy {cupy.__version__}. Forward and backward, T = 1,024, median milliseconds.",
        "",
        f"| Cell | Batch | {' | '.join(columns)} | Speed-up and target |",
        "|---" * (len(columns) + 3) + "|",
    ]
    notes = []
    print("\n".join(lines))
    for workload in WORKLOADS:
        times, more = measure(workload, "cuda")
        cells = [f"{times[name]:.2f}" if name in times else "" for name in columns]
        cells = [describe(workload), workload.batch, *cells, "; ".join(verdict(workload, times))]
        lines.append(f"| {' | '.join(map(str, cells))} |")
        notes += [f"- Batch {workload.batch}: {note}" for note in more]
        print(lines[-1], flush=True)
        table.write_text("\n".join([*lines, "", *notes]) + "\n", encoding="utf-8")
    print("\n".join(notes))


def rehearse():
    sys.path.insert(0, str(TESTS / "double"))
    for workload in WORKLOADS[::2]:
        times, notes = measure(replace(workload, batch=2, steps=4), "cpu")
        print(f"{describe(workload)}: results agree among {', '.join(times)}", *notes, sep="\n  ")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--table", type=Path, default=Path("gpu.md"))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prepare", type=Path, metavar="FOLDER")
    mode.add_argument("--modules", type=Path, metavar="FOLDER")
    mode.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    sys.path.insert(0, str(TESTS))
    if folder := options.prepare or options.modules:
        os.environ["NSMGEN_TEST_MODULES"] = str(folder.resolve())
    if options.rehearse:
        rehearse()
    elif options.prepare:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            parser.error(f"{folder} is not empty, and old modules would be taken for new ones")
        run_tests(on_a_card=False)
        for workload in WORKLOADS:
            module_source(workload)
    else:
        from cuda_support import execute

        try:
            execute(module_source(WORKLOADS[0]))
        except ImportError as error:
            raise SystemExit(f"error: {error}") from None
        run_tests(on_a_card=True)
        benchmark(options.table)


if __name__ == "__main__":
    main()
