"""Moves what the recurrence does not touch out of the time loop, for NumPy to do all at once."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace

from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Operation,
    Statement,
    Term,
    arrays_read,
    arrays_written,
    call,
    elements,
    select,
    statements,
)


def phases(block: Block, given: Collection[Array]) -> tuple[Block, Block, Block]:
    """What can run before the time loop, what must run in it, and what can wait until after it."""
    gradients = select(block, lambda each: not each.target.array.varies)
    items = list(select(block, lambda each: each.target.array.varies))
    writers = Counter(each.target.array for each in statements(items))
    once = {array for array, count in writers.items() if count == 1 and array not in given}
    for place, item in enumerate(items):
        if isinstance(item, Statement) and item.mode == "+=" and item.target.array in once:
            items[place] = replace(item, mode="=")

    reads = [arrays_read([item]) for item in items]
    writes = [arrays_written([item]) for item in items]
    early = _peel(range(len(items)), needs=reads, gives=writes)
    rest = sorted(set(range(len(items))) - set(early))
    late = _peel(rest, needs=writes, gives=reads)[::-1]
    changing = {array for place in rest for array in writes[place]}
    before, during = [items[place] for place in early], []
    for place in sorted(set(rest) - set(late)):
        *known, item = _split(items[place], changing)
        before += known
        during.append(item)
    return tuple(before), tuple(during), tuple(items[place] for place in late) + gradients


def overwritten_arguments(
    during: Block, spent: Collection[Array], free: Collection[Array]
) -> dict[Array, Array]:
    """Each `free` array that is a function of a `spent` one alone, and can take its memory."""
    readers = Counter(array for each in statements(during) for array in arrays_read([each]))
    writers = Counter(each.target.array for each in statements(during))
    found = {}
    for item in during:
        match item:
            case Statement(target, mode="=", terms=(Term(Operation(_, (Element() as argument,))),)):
                result, source = target.array, argument.array
                if (
                    (result in free and writers[result] == 1 and item.covers_target)
                    and (source in spent and readers[source] == 1 and not item.terms[0].ranges)
                    and (source.shape, argument.subscripts) == (result.shape, target.subscripts)
                ):
                    found[result] = source
    return found


def _split(item: Statement | Loop, changing: set[Array]) -> list[Statement | Loop]:
    """A statement of the loop, after any part of it that is worth computing in advance."""
    if isinstance(item, Loop):
        return [item]
    known = [t for t in item.terms if changing.isdisjoint(e.array for e in elements(t.body))]
    if any(term.ranges for term in known):
        others = tuple(term for term in item.terms if term not in known)
        return [replace(item, terms=tuple(known)), replace(item, terms=others, mode="+=")]
    match item.result and item.terms[0].body:
        case Operation("times", (seed, Operation() as slope)):
            product = call("times", seed, item.target)
            return [replace(item, terms=(Term(slope),)), replace(item, terms=(Term(product),))]
    return [item]


def _peel(places: Collection[int], needs: list[list[Array]], gives: list[list[Array]]) -> list[int]:
    """Those items, in a possible order, that wait for no cycle."""
    givers = Counter(array for place in places for array in gives[place])
    waiting: dict[Array, list[int]] = defaultdict(list)
    missing = {place: sum(givers[array] > 0 for array in needs[place]) for place in places}
    for place in places:
        for array in needs[place]:
            waiting[array].append(place)
    order = [place for place in places if not missing[place]]
    for place in order:
        for array in gives[place]:
            givers[array] -= 1
            for other in waiting[array] if not givers[array] else ():
                missing[other] -= 1
                order += [] if missing[other] else [other]
    return order
