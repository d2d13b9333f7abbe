"""Prints a program as the body of a NumPy function.

A stored signal keeps its past at the end of its time axis, so `x[t - 1]` is right at t = 0.
"""

from __future__ import annotations

import keyword
import re
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator

from nsmgen.backends.cfamily.scalar import ADD, MULTIPLY
from nsmgen.backends.names import Names
from nsmgen.backends.numpy.expression import Place, StatementPrinter
from nsmgen.backends.numpy.names import name_repeats, unpacking
from nsmgen.backends.numpy.schedule import overwritten_arguments, phases
from nsmgen.model.whole import ZERO, Range
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Operation,
    Statement,
    arrays_read,
    arrays_written,
    elements,
    statements,
)

WIDTH = 92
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
    if not timed:
        before, during, after = block, block[:0], block[:0]
    elif which == "tangent":
        before, during, after = block[:0], block, block[:0]
    else:
        before, during, after = phases(block, given)

    touched = dict.fromkeys(arrays_read(block) + written)
    own = {a: None for a in touched if a.varies and a.derivative == which and a not in given}
    kept = {array for array in kept if array in own and not which}
    # These arrays need no allocation, since their names can be bound to a result.
    early = _assigned_whole(before) & own.keys()
    late = _assigned_whole(after) & own.keys() - {*arrays_written(before + during)}
    local = _assigned_whole(during) & own.keys() - kept
    local -= {*arrays_read(before + after), *arrays_written(before + after)}

    comes = sorted(touched.keys() - own.keys(), key=lambda array: (array.varies, array.name))
    lines = _unpack([array for array in comes if not array.derivative], "values", names)
    lines += _unpack([array for array in comes if array.derivative], "derivatives", names)
    spent = early - kept - {*arrays_read(before + after)}
    in_place = overwritten_arguments(during, spent, own.keys() - local - {*arrays_written(before)})
    bound = early | late | local | in_place.keys()
    for array in (array for array in own if array not in bound):
        shape = ", ".join(
            ["columns" if which == "tangent" else "T", "batch", *map(str, array.shape)]
        )
        lines.append(f"{names.array(array)} = np.zeros(({shape}), DTYPE)")

    def all_steps(element: Element) -> str | None:
        if not element.array.depth:
            return None
        return ":T" if element.delay == ZERO else names.whole(-element.delay, "steps")

    def this_step(element: Element) -> str | None:
        array = element.array
        timeless = array in local or (array.derivative == "tangent" and array not in given)
        return names.whole(-element.delay, "t") if array.varies and not timeless else None

    outside, inside = Place(names, all_steps), Place(names, this_step, in_loop=True)
    first, last = _lines(before, outside, early, headings), _lines(after, outside, late, headings)
    loop = name_repeats(_lines(during, inside, local, headings), names, {"t": "t", "t - 1": "prev"})
    if which == "adjoint":  # this subscript makes a copy, so it suits only what no longer changes
        values = {names.array(array) for array in touched if not array.derivative}
        last = name_repeats(last, names, {"steps - 1": "past"}, among=values)
    if any(re.search(r"\bsteps\b", line) for line in first + last):
        lines.append("steps = np.arange(T)")
    lines += first
    for result, argument in in_place.items():
        lines.append(f"{names.array(result)} = {names.array(argument)}  # computed in place")
    lines += [f"{name} = {text}.T.copy()" for text, name in inside.transposed.items()]
    if loop:
        lines.append(f"for t in {'reversed(range(T))' if which == 'adjoint' else 'range(T)'}:")
    lines += [f"    {line}" for line in loop] + last
    if pairs := [f'"{array.name}": {names.array(array)}' for array in own if array in kept]:
        line = f"values |= {{{', '.join(pairs)}}}"
        lines += (
            [line] if len(line) <= WIDTH else ["values |= {", *(f"    {p}," for p in pairs), "}"]
        )
    return "\n".join(f"    {line}" for line in lines)


def _assigned_whole(block: Block) -> set[Array]:
    """Arrays that one statement computes, as a new array of their full shape."""
    writers = Counter(statement.target.array for statement in statements(block))

    def fills(statement: Statement) -> bool:
        body = statement.terms[0].body
        read = list(elements(body))
        ranges = statement.ranges + tuple(over for each in statement.terms for over in each.ranges)
        return (
            statement.target.array.derivative != "tangent"
            and statement.covers_target
            and isinstance(body, Operation)
            and any(element.array.varies for element in read)
            and statement.target.indices <= {index for element in read for index in element.indices}
            and not any(over.names for over in ranges)
            and not StatementPrinter(statement, (), Place(python_names(), lambda _: None)).loops
        )

    return {
        item.target.array
        for item in block
        if isinstance(item, Statement) and writers[item.target.array] == 1 and fills(item)
    }


def _lines(block: Block, place: Place, bound: set[Array], headings: tuple[str, ...]) -> list[str]:
    def item_lines(item: Statement | Loop, outer: tuple[Range, ...]) -> Iterator[str]:
        if isinstance(item, Loop):
            yield f"{place.loop(item.over, item.backwards)}:"
            for inner in item.body:
                yield from (f"    {line}" for line in item_lines(inner, (*outer, item.over)))
            return
        printer = StatementPrinter(item, outer, place)
        for depth, over in enumerate(printer.loops):
            yield f"{'    ' * depth}{place.loop(over)}:"
        for line in _assignment(item, printer, item.target.array in bound, place.in_loop):
            yield "    " * len(printer.loops) + line

    lines: list[str] = []
    equation = None
    for item in block:
        first = next(statements([item]))
        if first.equation is not None and first.equation != equation:
            equation = first.equation
            lines += textwrap.wrap(f"# {headings[equation]}", WIDTH, subsequent_indent="#     ")
        lines += item_lines(item, ())
    return lines


def _assignment(
    statement: Statement, printer: StatementPrinter, binds: bool, in_loop: bool
) -> list[str]:
    target, sign = printer.target(), "+=" if statement.mode == "+=" and not binds else "="
    first, *others = printer.terms()
    if sign == "=" and not binds:
        if first.takes_out and not others:
            return [f"{first.text[:-1]}, out={target})"]
        target += "" if target.endswith("]") else "[...]"
    terms = [first.at(ADD), *(f"+ {term.at(MULTIPLY)}" for term in others)]
    spares_a_large_array = binds and not in_loop and statement.terms[0].ranges
    if spares_a_large_array or len(terms) > 50:  # CPython's compiler recurses along a chain of +
        return [f"{target} {sign} {terms[0]}", *(f"{target} += {term[2:]}" for term in terms[1:])]
    line = f"{target} {sign} {' '.join(terms)}"
    if len(line) <= WIDTH:
        return [line]
    return [f"{target} {sign} (", *(f"    {term}" for term in terms), ")"]


def _unpack(arrays: list[Array], source: str, names: Names) -> list[str]:
    return unpacking({names.array(array): f'{source}["{array.name}"]' for array in arrays})
