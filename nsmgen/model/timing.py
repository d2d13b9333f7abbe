"""What a Model's delays imply: how much of each signal is stored, and what one step reads."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import product

from nsmgen.model.nodes import Equation, Model, Read, reads
from nsmgen.model.whole import Range, extremes


def is_empty(ranges: Iterable[Range]) -> bool:
    """Whether nested ranges, which name no sizes, leave nothing to do."""
    nest = list(ranges)
    return any(
        extremes(each.last - each.first, nest[:depth])[1] < 0 for depth, each in enumerate(nest)
    )


def signal_reads(model: Model, equation: Equation) -> Iterator[tuple[Read, int, int]]:
    """Each read of a signal that takes place, with its least and greatest age.

    Age 0 is the value that this step computes: `x[t]`, or `x[t+1]` for a signal that is `ahead`.
    """
    sizes = model.size_values
    for read, ranges in reads(equation.body, equation.ranges):
        if signal := model.signal.get(read.name):
            nest = [each.substitute(sizes) for each in ranges]
            if not is_empty(nest):
                yield read, *extremes(read.delay.substitute(sizes) + int(signal.ahead), nest)


def stored_depths(model: Model) -> dict[str, int]:
    """How many past values of each signal the state holds. Integrate the model first."""
    depths = {signal.name: int(signal.ahead) for signal in model.signals}
    for equation in model.equations:
        for read, _, oldest in signal_reads(model, equation):
            depths[read.name] = max(depths[read.name], oldest)
    return depths


def same_step_reads(model: Model) -> dict[str, list[str]]:
    """For each signal, the other signals that must be computed before it in the same step."""
    needs: dict[str, dict[str, None]] = {signal.name: {} for signal in model.signals}
    for signal in model.signals:
        if signal.measures and not model.signal[signal.measures].ahead:
            needs[signal.name][signal.measures] = None
    for equation in model.equations:
        for read, newest, _ in signal_reads(model, equation):
            if newest == 0 and read.name != equation.target:
                needs[equation.target][read.name] = None
    for system in model.systems:
        for unknown, residual in product(system.unknowns, system.residuals):
            needs[unknown][residual] = needs[residual][unknown] = None
    return {name: list(others) for name, others in needs.items()}


def reachable(starts: Iterable[str], links: Iterable[tuple[str, str]]) -> set[str]:
    """The starts, and every name to which links lead from them."""
    following = defaultdict(list)
    for first, second in links:
        following[first].append(second)
    found, waiting = set(), list(starts)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += following[name]
    return found
