"""Times nsmgen's C back end against JAX, torch and CasADi, and prints a Markdown table.

    pip install -e ".[benchmarks]"
    python -m venv ../old-jax && ../old-jax/bin/pip install jax==0.4.31 jaxlib==0.4.31
    python benchmarks/cpu.py --old-jax ../old-jax/bin/python

Times are medians of whole calls, in milliseconds. A peer is written in several ways and its
fastest counts; standard error shows them all. With --rounds the contenders take turns, and each
keeps its least median. The run stops if any two results disagree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from with_nsmgen import make_problem
from workloads import WORKLOADS, print_table, product_flops

CONTENDERS = ["nsmgen", "jax", "old-jax", "torch", "casadi"]
THREAD_LIMITS = {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"}


def read_options():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows: " + " ".join(each.key for each in WORKLOADS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--rows", nargs="+", default=[""], help="parts of row names (default: all)")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, help="(default: all)")
    parser.add_argument("--old-jax", metavar="PYTHON", help="an interpreter that has JAX 0.4.31")
    parser.add_argument("--rounds", type=int, default=1, help="use more on a shared machine")
    options = parser.parse_args()
    if not options.contenders:
        options.contenders = [name for name in CONTENDERS if name != "old-jax" or options.old_jax]
    if "old-jax" in options.contenders and not options.old_jax:
        parser.error("the contender old-jax needs --old-jax PYTHON")
    for part in options.rows:
        if not any(part in each.key for each in WORKLOADS):
            parser.error(f"no row has {part!r} in its name")
    return options


def ask(python, folder, *arguments):
    """A contender's report. It may use every core, whatever limits this shell has."""
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_LIMITS}
    script = Path(__file__).absolute().with_name("contender.py")
    command = [Path(python).absolute(), script, *arguments]
    if subprocess.run(command, cwd=folder, env=environment).returncode:
        raise SystemExit(f"{arguments[0]} failed; --contenders can leave it out")
    return json.loads((folder / "times.json").read_text())


def least_time(workload, rounds):
    variants = (report["times"].get(workload.key, {}) for report in rounds)
    return min((taken for each in variants for taken in each.values()), default=None)


def table_row(workload, reports, seconds_at_peak):
    times = {name: least_time(workload, rounds) for name, rounds in reports.items()}
    ours = times.get("nsmgen")
    peer = min((taken for name, taken in times.items() if name != "nsmgen" and taken), default=None)
    ratio = peer / ours if ours and peer else None
    missed = ratio and workload.target and ratio < workload.target
    return [
        workload.title,
        f"{workload.batch} x {workload.steps}",
        *times.values(),
        ratio and f"{ratio:.2f}x",
        workload.target and f"{workload.target:g}x{', missed' if missed else ''}",
        f"{1000 * seconds_at_peak / ours:.0%}" if ours and seconds_at_peak else None,
    ]


def main():
    options = read_options()
    workloads = [each for each in WORKLOADS if any(part in each.key for part in options.rows)]
    flops, reports = {}, {name: [] for name in options.contenders}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for workload in workloads:
            problem = make_problem(workload)
            problem.save(folder / f"{workload.key}.npz")
            flops[workload.key] = product_flops(workload, problem)
        for contender in options.contenders * options.rounds:
            python = options.old_jax if contender == "old-jax" else sys.executable
            reports[contender].append(ask(python, folder, contender.removeprefix("old-"), *flops))
        peak = ask(sys.executable, folder, "peak")

    versions = [rounds[0]["version"] for rounds in reports.values()]
    print_table(
        ["Workload", "Batch x T", *versions, "Over the fastest peer", "Target", "Share of peak"],
        [table_row(each, reports, flops[each.key] / peak[each.dtype]) for each in workloads],
    )
    print(
        f"\nMilliseconds on {os.cpu_count()} cores; float32 unless marked. The share of peak counts"
        f" nsmgen's matrix products alone, against NumPy's {peak['float32'] / 1e9:.0f} GFLOP/s in"
        f" float32 and {peak['float64'] / 1e9:.0f} in float64."
    )


if __name__ == "__main__":
    main()
