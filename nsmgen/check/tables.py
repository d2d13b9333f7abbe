"""`interp` and `delay` to Values: reads between the elements of a table, or of a signal's past."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise

from nsmgen.check.reader import Reader
from nsmgen.check.scope import Scope, shape_text
from nsmgen.check.values import Value, elementwise
from nsmgen.check.wholes import read_whole
from nsmgen.model.editing import hidden_index, shifted, substitute
from nsmgen.model.nodes import (
    Call,
    Constant,
    Expression,
    Interpolate,
    Pick,
    bound_ranges,
    reads,
    walk,
)
from nsmgen.model.whole import ONE, Range, Whole
from nsmgen.syntax import tree
from nsmgen.syntax.tree import Refusal


def interp(reader: Reader, node: tree.Name, items: tuple[tree.Node, ...]) -> Value:
    scope = reader.scope
    _check_place(reader, node)
    if len(items) not in (3, 5):
        hint = "write interp(x, xs, ys), or interp(x, y, xs, ys, table)"
        raise Refusal(f"interp takes 3 or 5 arguments, but has {len(items)} here", node.span, hint)
    rank = len(items) // 2
    points, table = reader.values(items[:rank]), reader.value(items[-1])
    knots = [_knots(reader, each) for each in items[rank:-1]]
    shape = tuple(each.shape[0] for each in knots)
    if scope.extents(table.shape) != scope.extents(shape):
        found = f"{scope.quote(table.span)} is {shape_text(table.shape)}"
        message = f"{found}, but these knots need {shape_text(shape)}"
        raise Refusal(message, table.span, "give one value for each knot")

    def make(places: tuple[Expression, ...]) -> Expression:
        with reader.indices.invent(rank) as inner:
            body = table.at(inner)
        if any(bound_ranges(part) for part in walk(body) if not isinstance(part, Pick)) or any(
            set(read.subscripts) & set(inner) and read.subscripts != inner
            for read, _ in reads(body)
        ):
            hint = "give them an equation of their own, as a hidden signal"
            raise Refusal("a table's values are arrays, taken element by element", table.span, hint)
        for index, place, each in reversed(list(zip(inner, places, knots, strict=True))):
            name = hidden_index("knot", body, scope.spec.kinds)
            body = substitute(body, {str(index): Whole.of(name)}, frozenset())
            body = Interpolate(Range(name, ONE, each.shape[0]), body, place, each.name)
        return body

    result = elementwise(scope, make, points, node.span)
    return replace(result, reads_signal=result.reads_signal or table.reads_signal)


def _knots(reader: Reader, node: tree.Node) -> Constant:
    scope, value = reader.scope, reader.value(node)
    knots = scope.constants.get(tree.bare_name(node) or "")
    if not knots or len(value.shape) != 1:
        hint = "declare them, as in `const knots[3] = [0, 0.5, 1]`, and give that name"
        message = f"knots are a vector of constants, and {scope.quote(node.span)} is not"
        raise Refusal(message, node.span, hint)
    if len(knots.values) < 2:
        raise Refusal("a table needs at least two different knots", node.span)
    for place, (one, other) in enumerate(pairwise(knots.values), 2):
        if one >= other:
            message = f"knots must increase, but element {place} of {knots.name} is {other:g}"
            hint = "sort the table by its knots, and give each knot once"
            raise Refusal(f"{message}, after {one:g}", node.span, hint)
    return knots


def delay(reader: Reader, node: tree.Name, items: tuple[tree.Node, ...]) -> Value:
    scope = reader.scope
    reader.check_count(node, 4, "delay(x, d, lo, hi)")
    signal, amount = reader.values(items[:2])
    if not signal.reads_signal:
        message = f"{scope.quote(signal.span)} reads no signal, so it has no past"
        raise Refusal(message, signal.span, "write delay(x, d, lo, hi), with the signal first")
    low, high = (read_whole(scope, each) for each in items[2:])
    if (high - low).value(scope.size_values) < 0:
        span = tree.cover(items[2].span, items[3].span)
        raise Refusal("the least delay is above the greatest", span, "write the least first")
    return elementwise(
        scope, partial(_delayed, scope, node, low, high), [signal, amount], node.span
    )


def _delayed(
    scope: Scope, node: tree.Name, low: Whole, high: Whole, both: tuple[Expression, ...]
) -> Expression:
    body, amount = both
    if any(isinstance(part, Call) and part.function == "missing" for part in walk(body)):
        hint = "keep it in a hidden signal, and delay that"
        raise Refusal("only a measurement at [t] can be missing", node.span, hint)
    name = hidden_index("lag", body, scope.spec.kinds)
    return Interpolate(Range(name, low, high), shifted(body, Whole.of(name), scope.signals), amount)


def _check_place(reader: Reader, node: tree.Name) -> None:
    if reader.place not in ("equation", "init"):
        hint = "give it an equation of its own, as a hidden signal"
        raise Refusal("interp can stand only in an equation or an `init`", node.span, hint)


FORMS = {"interp": interp, "delay": delay}
