"""Which of the stored past a step reads."""

from collections.abc import Collection

from nsmgen.model.whole import extremes
from nsmgen.program.nodes import Array, Block, elements, in_loops


def delays_read(block: Block, stored: Collection[Array]) -> dict[Array, list[tuple[int, int]]]:
    """The stretches of each signal's past that one step reads, newest first and disjoint."""
    spans: dict[Array, list[tuple[int, int]]] = {array: [] for array in stored}
    for statement, loops in in_loops(block):
        for term in statement.terms:
            for element in (each for each in elements(term.body) if each.array in spans):
                newest, oldest = extremes(element.delay, loops + statement.ranges + term.ranges)
                spans[element.array].append((max(newest, 1), min(oldest, element.array.depth)))
    return {array: _merged(found) for array, found in spans.items()}


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for newest, oldest in sorted(span for span in spans if span[0] <= span[1]):
        if merged and newest <= merged[-1][1] + 1:
            newest, other = merged.pop()
            oldest = max(oldest, other)
        merged.append((newest, oldest))
    return merged
