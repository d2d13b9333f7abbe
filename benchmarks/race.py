"""Runs workloads past the contenders, each in a process of its own. The CPU benchmarks use it."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from with_nsmgen import make_problem

CONTENDERS = ["nsmgen", "jax", "old-jax", "torch", "casadi"]
THREAD_LIMITS = {"OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"}


def parse_options(parser, seconds):
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, help="(default: all)")
    parser.add_argument("--old-jax", metavar="PYTHON", help="an interpreter that has JAX 0.4.31")
    parser.add_argument("--rounds", type=int, default=1, help="use more on a shared machine")
    parser.add_argument("--seconds", type=float, default=seconds, help="to time each variant for")
    options = parser.parse_args()
    if not options.contenders:
        options.contenders = [name for name in CONTENDERS if name != "old-jax" or options.old_jax]
    if "old-jax" in options.contenders and not options.old_jax:
        parser.error("the contender old-jax needs --old-jax PYTHON")
    return options


def race(workloads, options):
    """Each contender's name and version, with its least median for each workload that it has."""
    results = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "workloads.json").write_text(json.dumps(list(map(dataclasses.asdict, workloads))))
        for workload in workloads:
            make_problem(workload).save(folder / f"{workload.key}.npz")
        for contender in options.contenders * options.rounds:
            python = options.old_jax if contender == "old-jax" else sys.executable
            report = _ask(python, folder, contender.removeprefix("old-"), str(options.seconds))
            times = results.setdefault(report["version"], {})
            times |= {key: min(ms, times.get(key, ms)) for key, ms in report["times"].items()}
    return results


def ratio(results, workload):
    """The fastest peer's time over nsmgen's, if both were measured."""
    times = {name: each[workload.key] for name, each in results.items() if workload.key in each}
    ours = [times.pop(name) for name in list(times) if name.startswith("nsmgen")]
    return min(times.values()) / ours[0] if ours and times else None


def _ask(python, folder, *arguments):
    """A contender's report. It may use every core, whatever limits this shell has."""
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_LIMITS}
    script = Path(__file__).absolute().with_name("contender.py")
    command = [Path(python).absolute(), script, *arguments]
    if subprocess.run(command, cwd=folder, env=environment).returncode:
        raise SystemExit(f"{arguments[0]} failed; --contenders can leave it out")
    return json.loads((folder / "times.json").read_text())
