"""Fuses statements that work element by element into runs that can share one loop."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from nsmgen.program.nodes import (
    Array,
    Block,
    Loop,
    Statement,
    arrays_read,
    arrays_written,
    elements_read,
)
from nsmgen.program.picks import as_transfer

LONGEST_RUN = 16  # statements; a longer one spills registers and is slow to compile

Run = list[Statement]


def fused(
    block: Block, kind: Callable[[Statement], Hashable], is_slow: Callable[[Statement], bool]
) -> list[Run | Loop]:
    """Statements of one `kind` join the latest run, passing items that they have no part in.

    A slow statement that waits for another begins a new run. A processor overlaps the turns of two
    short loops, but cannot see far enough ahead to do that with one long chain.
    """
    items: list[Run | Loop] = []
    run: Run = []
    read: set[Array] = set()  # by the items that follow the run
    written: set[Array] = set()
    late: set[Array] = set()  # in the run, what waits for a slow statement
    for item in block:
        reads, writes = set(arrays_read([item])), set(arrays_written([item]))
        if isinstance(item, Statement) and _is_pointwise(item):
            free = not (reads & written or writes & (read | written))
            alike = run and (item.ranges, kind(item)) == (run[0].ranges, kind(run[0]))
            short = len(run) < LONGEST_RUN and not (reads & late and is_slow(item))
            if not (free and alike and short and _points_keep_apart([*run, item])):
                run, read, written, late = [], set(), set(), set()
                items.append(run)
            run.append(item)
            late |= writes if reads & late or is_slow(item) else set()
        else:
            items.append([item] if isinstance(item, Statement) else item)
            read |= reads
            written |= writes
    return items


def _is_pointwise(statement: Statement) -> bool:
    sums = any(term.ranges for term in statement.terms)
    is_plain = not (sums or as_transfer(statement))
    return bool(statement.ranges) and statement.target.array.varies and is_plain


def _points_keep_apart(run: Run) -> bool:
    """Whether each array that the run writes is met at one place alone in a turn of the loop."""
    places = {statement.target.array: statement.target.subscripts for statement in run}
    met = [*elements_read(run), *(statement.target for statement in run)]
    return all(
        each.subscripts == places[each.array] and not each.delay.names
        for each in met
        if each.array in places
    )
