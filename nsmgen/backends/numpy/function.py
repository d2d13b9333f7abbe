"""Prints a program as the body of a NumPy function.

A stored signal keeps its past at the end of its time axis, so `x[t - 1]` is right at t = 0.
"""

from __future__ import annotations

import keyword
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from nsmgen.backends.cfamily.scalar import ADD, MULTIPLY
from nsmgen.backends.names import Names
from nsmgen.backends.numpy.expression import Place, StatementPrinter
from nsmgen.backends.numpy.transfers import transfer_lines
from nsmgen.model.whole import ONE, ZERO, Range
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
    elements_read,
    statements,
)
from nsmgen.program.picks import as_transfer
from nsmgen.schedule.in_place import overwritten_arguments
from nsmgen.schedule.nodes import Stage, joined

WIDTH = 92
OURS = "np DTYPE T t steps batch columns values derivatives wants_du times dot einsum"
RESERVED = {*keyword.kwlist, *OURS.split(), "range", "reversed", "sum", "max"}


class Notes(NamedTuple):
    """What stands above a statement."""

    headings: tuple[str, ...]
    conditions: Mapping[Array, str]


def python_names() -> Names:
    return Names(lambda name: name not in RESERVED)


def function_body(
    stages: Sequence[Stage],
    names: Names,
    headings: tuple[str, ...],
    *,
    given: Collection[Array],
    kept: Collection[Array] = (),
    only_if: Mapping[Array, str] = {},
) -> str:
    """`given` arrays come in `values` or `derivatives`, and `kept` ones are added to `values`.

    `only_if` has the condition under which an array is written, if it has one.
    """
    block = joined(stages)
    written = arrays_written(block)
    which = written[0].derivative if written else ""
    touched = dict.fromkeys(arrays_read(block) + written)
    own = {a: None for a in touched if a.varies and a.derivative == which and a not in given}
    kept = {array for array in kept if array in own}
    met_in = Counter(a for s in stages for a in {*arrays_read(s.block), *arrays_written(s.block)})
    read_in = Counter(array for stage in stages for array in arrays_read(stage.block))

    lines: list[str] = []
    notes = Notes(headings, only_if)
    fresh = own.keys() - only_if.keys()  # not written so far
    bound: set[Array] = set()  # these need no allocation, since their names are bound to results
    local: set[Array] = set()  # of those, the ones that live for a step
    for stage in stages:
        whole = _assigned_whole(stage.block) & fresh
        if stage.in_loop:
            local |= (whole := {array for array in whole - kept if met_in[array] == 1})
            spent = {array for array in bound - kept if read_in[array] == 1}
            in_place = overwritten_arguments(stage.block, spent, fresh - whole)
            for result, argument in in_place.items():
                lines.append(f"{names.array(result)} = {names.array(argument)}  # in place")
            bound |= in_place.keys()
            timeless = local | (own.keys() if which == "tangent" else set())
            lines += _time_loop(stage.block, names, notes, whole, timeless, which == "adjoint")
        else:
            lines += _all_steps(stage.block, names, notes, whole)
        bound |= whole
        fresh -= {*arrays_written(stage.block)}

    comes = sorted(touched.keys() - own.keys(), key=lambda array: (array.varies, array.name))
    head = _unpack([array for array in comes if not array.derivative], "values", names)
    head += _unpack([array for array in comes if array.derivative], "derivatives", names)
    for array in (array for array in own if array not in bound):
        axes = ["columns" if which == "tangent" else "T", "batch", *map(str, array.shape)]
        head.append(f"{names.array(array)} = np.zeros(({', '.join(axes)}), DTYPE)")
    if any(each.delay != ZERO for s in stages if not s.in_loop for each in _met(s.block)):
        head.append("steps = np.arange(T)")
    if pairs := [f'"{array.name}": {names.array(array)}' for array in own if array in kept]:
        line = f"values |= {{{', '.join(pairs)}}}"
        lines += (
            [line] if len(line) <= WIDTH else ["values |= {", *(f"    {p}," for p in pairs), "}"]
        )
    return "\n".join(f"    {line}" for line in head + lines)


def _all_steps(block: Block, names: Names, notes: Notes, bound: set[Array]) -> list[str]:
    def moment(element: Element) -> str | None:
        if not element.array.depth:
            return None
        return ":T" if element.delay == ZERO else names.whole(-element.delay, "steps")

    place, written = Place(names, moment), arrays_written(block)
    # This subscript makes a copy, so a name for it suits only what no longer changes.
    past = (each for each in _met(block) if each.delay == ONE and each.array not in written)
    return _unpacking(place.name_repeats(past, "past")) + _lines(block, place, bound, notes)


def _time_loop(
    block: Block,
    names: Names,
    notes: Notes,
    bound: set[Array],
    timeless: set[Array],
    backwards: bool,
) -> list[str]:
    def moment(element: Element) -> str | None:
        is_timed = element.array.varies and element.array not in timeless
        return names.whole(-element.delay, "t") if is_timed else None

    place, met = Place(names, moment, in_loop=True), list(filter(moment, _met(block)))
    named = place.name_repeats((each for each in met if each.delay == ZERO), "t")
    named |= place.name_repeats((each for each in met if each.delay == ONE), "prev")
    body = _unpacking(named) + _lines(block, place, bound, notes)
    lines = [f"{name} = {text}.T.copy()" for text, name in place.transposed.items()]
    lines += [f"for t in {'reversed(range(T))' if backwards else 'range(T)'}:"] * bool(body)
    return lines + [f"    {line}" for line in body]


def _met(block: Block) -> Iterator[Element]:
    """An element for each time that a subscript is worked out: `+=` loads and stores."""
    for statement in statements(block):
        yield from [statement.target] * (2 if statement.mode == "+=" else 1)
        yield from elements_read([statement])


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
            and not as_transfer(statement)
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


def _lines(block: Block, place: Place, bound: set[Array], notes: Notes) -> list[str]:
    def item_lines(item: Statement | Loop, outer: tuple[Range, ...]) -> Iterator[str]:
        if isinstance(item, Loop):
            yield f"{place.loop(item.over, item.backwards)}:"
            for inner in item.body:
                yield from (f"    {line}" for line in item_lines(inner, (*outer, item.over)))
            if item.until:
                done = StatementPrinter(Statement(item.until, (), ()), outer, place).target()
                yield from (f"    if {done}.all():", "        break")
            return
        condition = notes.conditions.get(item.target.array)
        if transfer := as_transfer(item):
            yield from [f"if {condition}:"] * bool(condition)
            for line in transfer_lines(transfer, item.mode == "+=", place):
                yield "    " * bool(condition) + line
            return
        printer = StatementPrinter(item, outer, place)
        heads = [f"if {condition}"] * bool(condition) + list(map(place.loop, printer.loops))
        for depth, head in enumerate(heads):
            yield f"{'    ' * depth}{head}:"
        for line in _assignment(item, printer, item.target.array in bound, place.in_loop):
            yield "    " * len(heads) + line

    lines: list[str] = []
    equation = None
    for item in block:
        first = next(statements([item]))
        if first.equation is not None and first.equation != equation:
            equation = first.equation
            lines += textwrap.wrap(
                f"# {notes.headings[equation]}", WIDTH, subsequent_indent="#     "
            )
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
    return _unpacking({names.array(array): f'{source}["{array.name}"]' for array in arrays})


def _unpacking(values: Mapping[str, str]) -> list[str]:
    """Assignments of three names to a line."""
    names = list(values)
    groups = (names[start : start + 3] for start in range(0, len(values), 3))
    return [f"{', '.join(group)} = {', '.join(map(values.__getitem__, group))}" for group in groups]
