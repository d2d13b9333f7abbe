"""Times LSTMs and GRUs of many widths and batches against the peers, and draws the ratios.

    python benchmarks/sweep.py --old-jax ../old-jax/bin/python -o docs/pictures/sweep.png

A layer has as many inputs as units. The peers and the options are those of cpu.py.
"""

import argparse
import itertools
import statistics

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from race import parse_options, race, ratio
from workloads import TITLES, Workload, print_table

PANELS = list(itertools.product(["lstm", "gru"], ["run", "gradient"]))


def workload(cell, operation, width, batch):
    """128 steps, or as few as 4 where those would take long."""
    steps = min(max(2**27 // (width * width * batch), 4), 128)
    return Workload(cell, width, operation, batch, steps, inputs=width)


def draw(ratios, widths, batches, path):
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (cell, operation), values in zip(panels, PANELS, ratios, strict=True):
        axes.imshow(values, cmap="RdBu", norm=LogNorm(1 / 8, 8), origin="lower", aspect="auto")
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if abs(np.log(value)) > 1.2 else "black"
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", color=colour)
        axes.set(title=f"{TITLES[cell]}: {operation}", xlabel="batch")
        axes.set_xticks(range(len(batches)), batches)
    panels[0].set_yticks(range(len(widths)), widths)
    panels[0].set_ylabel("units and inputs")
    figure.suptitle("The fastest peer's time over nsmgen's: above 1, nsmgen is faster")
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 37, 128, 513, 1024])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 6, 32, 256])
    parser.add_argument("-o", "--output", default="sweep.png")
    options = parse_options(parser, seconds=0.05)
    grid = itertools.product(PANELS, options.widths, options.batches)
    workloads = [workload(*panel, width, batch) for panel, width, batch in grid]
    results = race(workloads, options)
    ratios = [ratio(results, each) for each in workloads]
    print_table(
        ["Workload", "Batch x T", *results, "Over the fastest peer"],
        [
            [each.title, f"{each.batch} x {each.steps}"]
            + [times.get(each.key) for times in results.values()]
            + [speed_up]
            for each, speed_up in zip(workloads, ratios, strict=True)
        ],
    )
    if None not in ratios:
        mean = statistics.geometric_mean(ratios)
        print(
            f"\nFrom {min(ratios):.2f} to {max(ratios):.2f}, with a geometric mean of {mean:.2f}."
        )
        shape = len(PANELS), len(options.widths), len(options.batches)
        draw(np.reshape(ratios, shape), options.widths, options.batches, options.output)


if __name__ == "__main__":
    main()
