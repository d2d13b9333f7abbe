"""Prints a program as the body of a NumPy function.

What the recurrence does not touch is computed for all steps at once, before or after the time
loop. A stored signal keeps its past at the end of its time axis, so `x[t - 1]` is right at t = 0.
"""

from __future__ import annotations

import keyword
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from nsmgen.derive.program import (
    Array,
    Block,
    Element,
    Loop,
    Operation,
    Statement,
    arrays_read,
    arrays_written,
    elements,
    select,
    statements,
)
from nsmgen.emit.c_scalar import ADD, MULTIPLY
from nsmgen.emit.names import Names
from nsmgen.emit.numpy_expression import StatementPrinter
from nsmgen.whole import ZERO, Range, Whole

WIDTH = 96
OURS = "np DTYPE T t steps batch columns values derivatives times dot einsum"
RESERVED = {*keyword.kwlist, *OURS.split(), "range", "reversed", "sum", "max"}


def python_names() -> Names:
    return Names(lambda name: name not in RESERVED)


def function_body(
    block: Block,
    names: Names,
    headings: tuple[str, ...],
    *,
    given: Collection[Array],
    kept: Collection[Array] = (),
    timed: bool = True,
) -> str:
    """`given` arrays come in `values` or `derivatives`, and `kept` ones are added to `values`."""
    written = arrays_written(block)
    which = written[0].derivative if written else ""
    kept = {array for array in kept if not array.derivative}
    if not timed:
        before, during, after = block, (), ()
    elif which == "tangent":
        before, during, after = (), block, ()
    else:
        before, during, after = _phases(block)

    touched = list(dict.fromkeys(arrays_read(block) + written))
    comes = [a for a in touched if a in given or not a.varies or a.derivative != which]
    own = [array for array in touched if array not in set(comes)]
    fresh = _assigned_whole(before + after) & set(own)
    local = (_assigned_whole(during) & set(own)) - kept
    local -= {*arrays_read(before + after), *arrays_written(before + after)}
    # A name may be bound to a result only by the first statement that writes its array.
    fresh -= set(arrays_written(during)) - set(arrays_written(before))
    fresh -= set(arrays_written(before)) & set(arrays_written(after))

    lines = _unpack([a for a in comes if not a.derivative], "values", names)
    lines += _unpack([a for a in comes if a.derivative], "derivatives", names)
    leading = ["columns" if which == "tangent" else "T", "batch"]
    for array in own:
        if array not in fresh and array not in local:
            shape = ", ".join([*leading, *map(str, array.shape)])
            lines.append(f"{names.array(array)} = np.zeros(({shape}), DTYPE)")

    def delayed(index: str, element: Element) -> str:
        renamed = {i: Whole.of(names.index(i)) for i in sorted(element.delay.names)}
        return str(Whole.of(index) - element.delay.substitute(renamed))

    def all_steps(element: Element) -> str | None:
        if not element.array.depth:
            return None
        return ":T" if element.delay == ZERO else delayed("steps", element)

    def this_step(element: Element) -> str | None:
        array = element.array
        timeless = array in local or (array.derivative == "tangent" and array not in given)
        return delayed("t", element) if array.varies and not timeless else None

    first, last = (list(_lines(b, (), names, all_steps, fresh, headings)) for b in (before, after))
    if any("[steps - " in line for line in first + last):
        lines.append("steps = np.arange(T)")
    lines += first
    if during:
        lines.append(f"for t in {'reversed(range(T))' if which == 'adjoint' else 'range(T)'}:")
        lines += [f"    {line}" for line in _lines(during, (), names, this_step, local, headings)]
    lines += last
    if pairs := [f'"{array.name}": {names.array(array)}' for array in own if array in kept]:
        lines += _wrapped("values |= {", pairs, "}")
    return "\n".join(f"    {line}" for line in lines)


def _phases(block: Block) -> tuple[Block, Block, Block]:
    """What can run before the time loop, what must run in it, and what can wait until after it."""
    gradients = select(block, lambda each: not each.target.array.varies)
    items = select(block, lambda each: each.target.array.varies)
    reads = [arrays_read([item]) for item in items]
    writes = [arrays_written([item]) for item in items]
    early = _peel(range(len(items)), needs=reads, gives=writes)
    rest = sorted(set(range(len(items))) - set(early))
    late = _peel(rest, needs=writes, gives=reads)[::-1]
    before, during = [items[place] for place in early], []
    changing = {array for place in rest for array in writes[place]}
    for place in sorted(set(rest) - set(late)):
        item = items[place]
        if isinstance(item, Statement):
            known = [
                t for t in item.terms if changing.isdisjoint(e.array for e in elements(t.body))
            ]
            if any(term.ranges for term in known):
                before.append(replace(item, terms=tuple(known)))
                item = replace(
                    item, terms=tuple(t for t in item.terms if t not in known), mode="+="
                )
        during.append(item)
    return tuple(before), tuple(during), tuple(items[place] for place in late) + gradients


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


def _assigned_whole(block: Block) -> set[Array]:
    """Arrays that one statement computes, as a new array of their full shape."""
    writers = Counter(statement.target.array for statement in statements(block))

    def fills(statement: Statement) -> bool:
        array, term = statement.target.array, statement.terms[0]
        axes = {over.index for over in statement.ranges}
        lengths = [(over.first, over.length) for over in statement.ranges]
        read = list(elements(term.body))
        ranges = statement.ranges + tuple(over for each in statement.terms for over in each.ranges)
        return (
            lengths == [(ZERO, Whole.of(extent)) for extent in array.shape]
            and statement.target.subscripts == tuple(Whole.of(o.index) for o in statement.ranges)
            and isinstance(term.body, Operation)
            and any(element.array.varies for element in read)
            and axes <= {index for element in read for index in element.indices}
            and not any(over.names for over in ranges)
            and not StatementPrinter(statement, (), python_names(), lambda _: None).loops
            and all(over.length.offset > 0 for over in ranges)
        )

    return {
        item.target.array
        for item in block
        if isinstance(item, Statement) and writers[item.target.array] == 1 and fills(item)
        if item.target.array.derivative != "tangent"
    }


def _lines(
    block: Block,
    outer: tuple[Range, ...],
    names: Names,
    moment: Callable[[Element], str | None],
    bound: Collection[Array],
    headings: tuple[str, ...],
) -> Iterator[str]:
    equation = None
    for item in block:
        first = next(statements([item]))
        printer = StatementPrinter(first, outer, names, moment)
        if not outer and first.equation not in (equation, None):
            equation = first.equation
            assert equation is not None
            yield from textwrap.wrap(
                headings[equation], WIDTH - 4, initial_indent="# ", subsequent_indent="#     "
            )
        if isinstance(item, Loop):
            yield f"{printer.loop(item.over, item.backwards)}:"
            inner = _lines(item.body, (*outer, item.over), names, moment, bound, headings)
            yield from (f"    {line}" for line in inner)
            continue
        for depth, over in enumerate(printer.loops):
            yield f"{'    ' * depth}{printer.loop(over)}:"
        indent = "    " * len(printer.loops)
        yield from (indent + line for line in _assignment(item, printer, bound))


def _assignment(
    statement: Statement, printer: StatementPrinter, bound: Collection[Array]
) -> list[str]:
    target, sign = printer.target(), "+=" if statement.mode == "+=" else "="
    if statement.target.array in bound:
        sign = "="
    elif sign == "=" and not target.endswith("]"):
        target += "[...]"
    first, *others = printer.terms()
    terms = [first.at(ADD), *(f"+ {term.at(MULTIPLY)}" for term in others)]
    if len(terms) > 50:  # CPython's compiler recurses along a chain of additions
        return [f"{target} {sign} {terms[0]}", *(f"{target} += {term[2:]}" for term in terms[1:])]
    line = f"{target} {sign} {' '.join(terms)}"
    if len(line) <= WIDTH - 4:
        return [line]
    return [f"{target} {sign} (", *(f"    {term}" for term in terms), ")"]


def _unpack(arrays: list[Array], source: str, names: Names) -> list[str]:
    lines = []
    for start in range(0, len(arrays), 3):
        group = arrays[start : start + 3]
        entries = (f'{source}["{array.name}"]' for array in group)
        lines.append(f"{', '.join(map(names.array, group))} = {', '.join(entries)}")
    return lines


def _wrapped(opening: str, items: list[str], closing: str) -> list[str]:
    line = opening + ", ".join(items) + closing
    return [line] if len(line) <= WIDTH else [opening, *(f"    {i}," for i in items), closing]
