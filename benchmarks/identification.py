"""Fits measured benchmarks, scores the models on their test records, and prints Markdown tables.

    python -m venv ../sysid && ../sysid/bin/pip install jax-sysid==1.1.0
    python benchmarks/identification.py DATA --jax-sysid ../sysid/bin/python
    python benchmarks/identification.py DATA --choose

DATA holds the files of Cascaded Tanks, Silverbox and EMPS, as nonlinearbenchmark.org publishes
them, and a spec for each: tanks.nsm, silverbox.nsm and emps.nsm. An error is the RMSE of a free
run on the test record, after a warm-up that estimates the state.

--choose ranks settings for the black box by cross-validation, and never reads the test record.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

import numpy as np

import nsmgen
from nsmgen.data import read_table

WARMUP = 50
FOLDS, BLOCK, FINALISTS = 4, 64, 6
HEAT_SEEDS, FINAL_SEEDS = range(100, 103), range(200, 209)
ITERATIONS = {"lm": 25, "bfgs": 250}  # what half a second allows
CANDIDATES = {
    "spec": ("neural_state_space", "saturating_state_space"),
    "method": tuple(ITERATIONS),
    "decay": (2e-4, 5e-4, 1e-3, 2e-3),
    "pole": (0.96, 0.98),
    "n_Z": (8, 16),
}
# The first row that --choose prints.
CHOSEN = {"spec": "saturating_state_space", "method": "bfgs", "decay": 1e-3, "pole": 0.98, "n_Z": 8}


@dataclass(frozen=True)
class Benchmark:
    """`train` and each of `tests` are a file and the options that pick a record from it."""

    spec: str
    train: str
    tests: dict[str, str]
    unit: str
    per_unit: float


TANKS = "dataBenchmark.csv"
SILVERBOX = "SNLS80mV.csv -c u=V1 -c y=V2"
BENCHMARKS = [
    Benchmark(
        "tanks.nsm",
        f"{TANKS} -c u=uEst -c y=yEst",
        {"": f"{TANKS} -c u=uVal -c y=yVal --warmup {WARMUP}"},
        "V",
        1,
    ),
    Benchmark(
        "silverbox.nsm",
        f"{SILVERBOX} --rows 40650:105712",
        {
            " multisine": f"{SILVERBOX} --rows 105712:127400 --warmup {WARMUP}",
            " arrow": f"{SILVERBOX} --rows 100:40575 --warmup {WARMUP}",
        },
        "mV",
        1e-3,
    ),
    Benchmark(
        "emps.nsm",
        "DATA_EMPS.mat -c u=vir -c y=qm",
        {"": "DATA_EMPS_PULSES.mat -c u=vir -c y=qm --warmup 20"},
        "mm",
        1e-3,
    ),
]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*cells):
    print_row(*cells)
    print("|" + "---|" * len(cells))


def command(data, cache, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "nsmgen", *arguments, "--json"],
        cwd=data,
        env=os.environ | {"NSMGEN_CACHE_DIR": cache},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def grey_box(data, benchmark, repeats=9):
    """Every repeat starts with an empty cache, so it generates and compiles the module."""
    fits, commands = [], []
    with tempfile.TemporaryDirectory() as folder:
        model = f"{folder}/model.npz"
        for repeat in range(repeats):
            cache, began = f"{folder}/{repeat}", perf_counter()
            report = command(
                data, cache, "fit", benchmark.spec, *benchmark.train.split(), "-o", model
            )
            commands.append(perf_counter() - began)
            fits.append(report["seconds"])
        errors = []
        for name, test in benchmark.tests.items():
            [error] = command(data, cache, "run", model, *test.split())["rmse"]
            errors.append(f"{error / benchmark.per_unit:.3g} {benchmark.unit}{name}")
    spread = f"{min(commands):.1f} to {max(commands):.1f} s"
    times = f"{median(fits):.2g} s", f"{median(commands):.1f} s", spread
    print_row(f"`{benchmark.spec}`", ", ".join(errors), *times)


def read_tanks(data, record):
    columns = read_table(data / TANKS).pick(f"u{record},y{record}")
    return [column.read(slice(None)) for column in columns]


@lru_cache
def load(spec, **settings):
    return nsmgen.load(spec, settings=settings)


def fit_black_box(u, y, seed, spec, method, decay, **settings):
    return nsmgen.fit(
        load(spec, **settings),
        u,
        y,
        scale=True,
        estimate_state=True,
        decay=decay,
        method=method,
        iterations=ITERATIONS[method],
        seed=seed,
        progress=False,
    )


def rmse(simulated, measured):
    return float(np.sqrt(np.mean(np.square(np.ravel(simulated) - measured))))


def quarter_error(u, y, settings, fold, seed):
    """Hides a quarter of the record from the fit, and scores it as the test record is scored."""
    hidden = np.arange(len(y)) * FOLDS // len(y) == fold
    first = np.argmin(hidden)
    model = fit_black_box(u[first:], np.where(hidden, np.nan, y)[first:], seed, **settings)
    try:
        return rmse(
            model.simulate(u[hidden], y[hidden], warmup=WARMUP)[WARMUP:], y[hidden][WARMUP:]
        )
    except nsmgen.UserError:  # it diverges
        return np.inf


def blocks_error(u, y, settings, fold, seed):
    """Hides every fourth block of the outputs from the fit, and scores the free run there."""
    blocks = np.arange(len(y)) // BLOCK
    hidden = (blocks % FOLDS == fold) & (blocks > 0)  # block 0 gives the state
    model = fit_black_box(u, np.where(hidden, np.nan, y), seed, **settings)
    return rmse(model.run(u, model.report.initial_states[0])[0][hidden], y[hidden])


def cross_validate(u, y, settings, seeds):
    """Folds differ tenfold in difficulty, so their mean is geometric."""
    return geometric_mean(
        median(error(u, y, settings, fold, seed) for seed in seeds)
        for error in (quarter_error, blocks_error)
        for fold in range(FOLDS)
    )


def choose(data):
    """Scores vary much from seed to seed, so the best few are ranked again on more, fresh seeds."""
    u, y = read_tanks(data, "Est")
    field = [dict(zip(CANDIDATES, each, strict=True)) for each in product(*CANDIDATES.values())]
    field.sort(key=lambda settings: cross_validate(u, y, settings, HEAT_SEEDS))
    final = [(cross_validate(u, y, each, FINAL_SEEDS), each) for each in field[:FINALISTS]]
    print_header(*CANDIDATES, "Cross-validated RMSE")
    for score, settings in sorted(final, key=lambda pair: pair[0]):
        print_row(*settings.values(), f"{score:.3f} V")


def black_box(train, test, seeds):
    """For each seed, the outputs on the test record and the seconds that the fit took."""
    fit_black_box(*train, 0, **CHOSEN)  # loads and compiles
    for seed in range(seeds):
        began = perf_counter()
        model = fit_black_box(*train, seed, **CHOSEN)
        seconds = perf_counter() - began
        yield model.simulate(*test, warmup=WARMUP), seconds


def jax_sysid(train, test, seeds, python):
    task = {"u": train[0], "y": train[1], "test_u": test[0], "warmup_y": test[1][:WARMUP]}
    done = subprocess.run(
        [python, Path(__file__).with_name("with_jax_sysid.py"), str(seeds)],
        input=json.dumps({name: values.tolist() for name, values in task.items()}).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def print_black_box(tool, results, measured):
    outputs, seconds = zip(*results, strict=True)
    errors = [rmse(each[WARMUP:], measured[WARMUP:]) for each in outputs]
    spread = f"{min(errors):.3f} to {max(errors):.3f} V"
    print_row(tool, len(errors), f"{median(errors):.3f} V", spread, f"{median(seconds):.2g} s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", metavar="DATA", type=Path)
    parser.add_argument("--jax-sysid", metavar="PYTHON", help="an interpreter that has jax-sysid")
    parser.add_argument("--seeds", type=int, default=10, help="for the black box (10)")
    parser.add_argument("--choose", action="store_true")
    options = parser.parse_args()
    if options.choose:
        choose(options.data)
        return
    print_header("Spec", "Test RMSE", "Fit", "Whole cold command", "Its range")
    for benchmark in BENCHMARKS:
        grey_box(options.data, benchmark)
    print()
    print_header("Black box on the tanks", "Seeds", "Median test RMSE", "Range", "Fit, a seed")
    train, test = read_tanks(options.data, "Est"), read_tanks(options.data, "Val")
    print_black_box("nsmgen", black_box(train, test, options.seeds), test[1])
    if options.jax_sysid:
        results = jax_sysid(train, test, options.seeds, options.jax_sysid)
        print_black_box("jax-sysid", results, test[1])


if __name__ == "__main__":
    main()
