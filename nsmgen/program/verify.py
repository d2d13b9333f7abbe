"""Checks that a program stays inside its arrays, and reads nothing before it is written.

It runs after every pass if NSMGEN_VERIFY is set, as it is in the tests.
"""

import os
from collections.abc import Collection, Iterator, Sequence

from nsmgen.model.whole import Range, Whole, extremes
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Machine,
    arrays_written,
    elements,
    in_loops,
)


class FaultyProgram(AssertionError):
    """A fault of the compiler's, and never of a spec's."""


def is_verifying() -> bool:
    return bool(os.environ.get("NSMGEN_VERIFY"))


def verified(
    step: str, block: Block, machine: Machine, started: Collection[Array] | None = None
) -> Block:
    """The block itself. Every adjoint is taken to start at 0, unless those `started` are listed."""
    if is_verifying() and (fault := next(_faults(block, machine, started), None)):
        raise FaultyProgram(f"after {step}, {fault}")
    return block


def _faults(block: Block, machine: Machine, started: Collection[Array] | None) -> Iterator[str]:
    assigned = set(arrays_written(machine.step.forward + machine.start.forward))
    is_forward = not any(array.derivative for array in arrays_written(block))
    given = {*machine.inputs.values(), *machine.pasts, *(started or ())}
    written: set[Array] = set()

    def is_ready(array: Array) -> bool:
        if array in written or array in given or not array.varies:
            return True
        if array.derivative == "adjoint":
            return started is None
        if array.derivative == "tangent":
            return array.derived("") in given
        return not is_forward and array in assigned

    for item in block:
        own = arrays_written([item])
        for statement, loops in in_loops((item,)):
            around, target = (*loops, *statement.ranges), statement.target
            yield from _outside(target, around)
            if statement.mode == "+=" and not is_ready(target.array):
                yield f"{target.array.name} is added to before it is started"
            for term in statement.terms:
                for read in elements(term.body):
                    yield from _outside(read, around + term.ranges)
                    is_past = extremes(read.delay, around + term.ranges)[0] > 0
                    if not (is_past or is_ready(read.array) or (loops and read.array in own)):
                        yield f"{read.array.name} is read before it is written"
        written.update(own)


def _outside(element: Element, ranges: Sequence[Range]) -> Iterator[str]:
    array = element.array
    if unknown := element.indices - {over.index for over in ranges}:
        yield f"{array.name} has the index {min(unknown)}, which has no range"
        return
    limits = zip((element.delay, *element.subscripts), (array.depth + 1, *array.shape), strict=True)
    for place, extent in limits:
        if _leaves(place, extent, ranges):
            yield f"{array.name} is met at {place}, which leaves 0..{extent - 1}"


def _leaves(place: Whole, extent: int, ranges: Sequence[Range]) -> bool:
    low, high = extremes(place, ranges)
    if low >= 0 and high < extent:
        return False
    if not ranges:
        return True
    # Those bounds count ranges that are empty, so the indices are tried one value at a time.
    over, *inner = ranges
    points = ({over.index: value} for value in range(over.first.offset, over.last.offset + 1))
    return any(
        _leaves(place.substitute(at), extent, [each.substitute(at) for each in inner])
        for at in points
    )
