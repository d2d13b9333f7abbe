"""Takes what no recurrence runs through out of the time loop, to be done for all steps at once.

A recurrence is a cycle among arrays. Stages of the two kinds take turns, so the input products of
a second layer are done between the first layer's loop and its own.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from nsmgen.program.nodes import (
    Array,
    Block,
    Loop,
    Operation,
    Statement,
    Term,
    arrays_read,
    arrays_written,
    call,
    elements,
    statements,
)
from nsmgen.schedule.nodes import Stage
from nsmgen.support.graphs import components

Item = Statement | Loop
Node = int | Array  # an item by its place, or an array


def hoist(
    block: Block, worth: Callable[[Statement], bool], started: Collection[Array] = ()
) -> tuple[Stage, ...]:
    """What is not `worth` it stays in a loop if it can. `started` adjoints are not empty."""
    writers = Counter(each.target.array for each in statements(block))
    sole = {array for array, count in writers.items() if count == 1}.difference(started)
    cycle_of = {node: cycle for cycle in map(set, components(_needs(block))) for node in cycle}
    items = [
        part
        for place, item in enumerate(block)
        for part in _known_part_first(item, cycle_of[place], worth, sole)
    ]

    def leaves_loop(item: Item) -> bool:
        return any(worth(replace(s, terms=(term,))) for s in statements([item]) for term in s.terms)

    needs = _needs(items)
    groups = list(components(needs))
    level = _levels(groups, needs, {place for place, item in enumerate(items) if leaves_loop(item)})
    blocks: dict[int, list[Item]] = defaultdict(list)
    for place, item in enumerate(items):
        blocks[level[place]].append(item)
    stages = (
        Stage(tuple(own)) if number % 2 else Stage(_needs_first(own), in_loop=False)
        for number, own in sorted(blocks.items())
    )
    return tuple(stages) or (Stage(()),)


def _needs_first(items: list[Item]) -> Block:
    """Outside a loop, a value must be computed before its past is read too."""
    return tuple(items[node] for (node,) in components(_needs(items)) if isinstance(node, int))


def _known_part_first(
    item: Item, cycle: set[Node], worth: Callable[[Statement], bool], sole: set[Array]
) -> list[Item]:
    """An item of a recurrence, after any part of it that is worth computing in advance."""
    if isinstance(item, Loop) or len(cycle) == 1:
        return [item]

    def is_known(term: Term) -> bool:
        outside = cycle.isdisjoint(read.array for read in elements(term.body))
        return outside and worth(replace(item, terms=(term,)))

    known = tuple(filter(is_known, item.terms))
    if any(term.ranges for term in known):
        others = tuple(term for term in item.terms if term not in known)
        return [replace(item, terms=known), replace(item, terms=others, mode="+=")]
    match item.terms:
        case (Term(Operation("times", (seed, Operation() as slope)), ()),):
            # A function's derivative needs forward values alone, and can wait in the target.
            if item.target.array in sole and item.covers_target and is_known(Term(slope)):
                bodies = slope, call("times", seed, item.target)
                return [replace(item, terms=(Term(body),), mode="=") for body in bodies]
    return [item]


def _needs(items: Sequence[Item]) -> dict[Node, list[Node]]:
    """An item needs the arrays that it reads, and an array all the items that write it."""
    needs: dict[Node, list[Node]] = defaultdict(list)
    for place, item in enumerate(items):
        needs[place] += arrays_read([item])
    for place, item in enumerate(items):
        for array in arrays_written([item]):
            needs[array].append(place)
    return needs


def _levels(
    groups: list[list[Node]], needs: Mapping[Node, list[Node]], hoisted: set[int]
) -> dict[Node, int]:
    """The number of each node's stage. The odd ones are loops."""
    level: dict[Node, int] = {}

    def earliest(group: list[Node]) -> int:
        return max((level.get(need, 0) for node in group for need in needs[node]), default=0)

    for group in groups:
        first = earliest(group)
        if len(group) > 1:
            first |= 1
        elif group[0] in hoisted:
            first += first % 2
        level |= dict.fromkeys(group, first)

    # The rest goes into the next loop if nothing needs it sooner, so that it is not stored.
    loops = {level[group[0]] for group in groups if len(group) > 1}
    latest: dict[Node, int] = defaultdict(lambda: len(level))
    for group in reversed(groups):
        node = group[0]
        if len(group) == 1 and node not in hoisted and level[node] | 1 in loops:
            level[node] = min(level[node] | 1, latest[node])
        for need in (need for each in group for need in needs[each]):
            latest[need] = min(latest[need], level[node])
    return level
