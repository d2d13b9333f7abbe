"""Times nsmgen's C back end against JAX, torch and CasADi, and prints a Markdown table.

    pip install -e ".[benchmarks]"
    python -m venv ../old-jax && ../old-jax/bin/pip install jax==0.4.31 jaxlib==0.4.31
    python benchmarks/cpu.py --old-jax ../old-jax/bin/python

Times are medians of whole calls, in milliseconds. A peer is written in several ways and its
fastest counts; standard error shows them all. With --rounds the contenders take turns, and each
keeps its least median. The run stops if any two results disagree.
"""

import argparse
import os

from race import parse_options, race, ratio
from with_nsmgen import load
from workloads import WORKLOADS, print_table


def table_row(workload, results):
    speed_up, target = ratio(results, workload), workload.target
    missed = speed_up and target and speed_up < target
    return [
        workload.title,
        f"{workload.batch} x {workload.steps}",
        input_width(workload),
        *(times.get(workload.key) for times in results.values()),
        speed_up and f"{speed_up:.2f}x",
        target and f"{target:g}x{', missed' if missed else ''}",
    ]


def input_width(workload):
    return max(place.stop for place in load(workload, "numpy").INPUTS.values())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rows: " + " ".join(each.key for each in WORKLOADS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--rows", nargs="+", default=[""], help="parts of row names (default: all)")
    options = parse_options(parser, seconds=0.5)
    for part in options.rows:
        if not any(part in each.key for each in WORKLOADS):
            parser.error(f"no row has {part!r} in its name")
    workloads = [each for each in WORKLOADS if any(part in each.key for part in options.rows)]
    results = race(workloads, options)
    print_table(
        ["Workload", "Batch x T", "Inputs", *results, "Over the fastest peer", "Target"],
        [table_row(each, results) for each in workloads],
    )
    print(f"\nMilliseconds on {os.cpu_count()} cores; float32 unless marked.")


if __name__ == "__main__":
    main()
