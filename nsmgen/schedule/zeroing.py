"""Starts each adjoint at 0, or better, assigns it the first time that it is added to.

Of a stored signal's adjoint, only the oldest value is new in a step.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from nsmgen.model.whole import Whole, extremes
from nsmgen.program.nodes import Array, Loop, Statement, Term, elements, in_loops
from nsmgen.program.picks import as_transfer
from nsmgen.schedule.nodes import Stage

ZERO_TERMS = (Term(0.0),)


def start_from_zero(
    stages: Iterable[Stage], started: Iterable[Array], needed: Iterable[Array]
) -> tuple[Stage, ...]:
    """The caller sees to those that are `started`, and reads the `needed` ones afterwards."""
    done = set(started)

    def clear(arrays: Iterable[Array]) -> Iterator[Statement]:
        for array in arrays:
            if array.derivative and array not in done:
                done.add(array)
                yield zero(array, array.depth)

    def with_start(item: Statement | Loop) -> Iterator[Statement | Loop]:
        read, written = _oldest_met(item)
        yield from clear(read)
        if isinstance(item, Statement) and item.target.array not in done and not as_transfer(item):
            array = item.target.array
            if item.covers_target and item.target.delay == Whole.of(array.depth):
                done.add(array)
                item = replace(item, mode="=")
        yield from clear(written)
        yield item

    *earlier, last = (
        replace(stage, block=tuple(each for item in stage.block for each in with_start(item)))
        for stage in stages
    )
    return (*earlier, replace(last, block=(*last.block, *clear(needed))))


def zero(array: Array, delay: int = 0) -> Statement:
    return Statement(*array.whole(delay), ZERO_TERMS)


def _oldest_met(item: Statement | Loop) -> tuple[list[Array], list[Array]]:
    """The arrays whose oldest value the item may read, and those whose oldest it may write."""
    read, written = [], []
    for statement, loops in in_loops((item,)):
        around, target = (*loops, *statement.ranges), statement.target
        for term in statement.terms:
            for each in elements(term.body):
                if extremes(each.delay, around + term.ranges)[1] >= each.array.depth:
                    read.append(each.array)
        if extremes(target.delay, around)[1] >= target.array.depth:
            written.append(target.array)
    return read, written
