"""Merges the sums that add to one target, such as the four products of an LSTM's adjoint.

They then share one reduction and one store.
"""

from dataclasses import replace

from nsmgen.model.whole import Range
from nsmgen.program.indices import standard_indices
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Statement,
    arrays_read,
    arrays_written,
    statements,
)
from nsmgen.program.picks import as_transfer


def merge_sums(adjoint: Block) -> Block:
    """A sum moves down to the next like it, if it passes nothing that it has a part in."""
    items: list[Statement | Loop | None] = []
    waiting: dict[tuple[Element, tuple[Range, ...]], tuple[int, Statement, set[Array]]] = {}
    for item in adjoint:
        read, written = set(arrays_read([item])), set(arrays_written([item]))
        waiting = {
            key: found
            for key, found in waiting.items()
            if key[0].array not in read and not found[2] & written
        }
        sums = isinstance(item, Statement) and any(term.ranges for term in item.terms)
        if sums and not as_transfer(item):
            (alike,) = statements(standard_indices((item,)))
            if found := waiting.get((alike.target, alike.ranges)):
                place, earlier, its_reads = found
                items[place], read = None, read | its_reads
                item = alike = replace(alike, terms=earlier.terms + alike.terms, equation=None)
            waiting[alike.target, alike.ranges] = len(items), alike, read
        items.append(item)
    return tuple(item for item in items if item)
