"""A Model in, the same machine out with every delay a plain number.

Sums over taps are written out. The sizes that decided how become numbers, since a setting could
no longer change them rightly.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any

from nsmgen.model.nodes import (
    Equation,
    Expression,
    Model,
    Number,
    Read,
    Size,
    Softmax,
    Sum,
    children,
    map_children,
    reads,
)
from nsmgen.model.whole import Range, Whole
from nsmgen.rewrite.canonical.indices import Binding, Indices, Scope, TooLarge, bind, total
from nsmgen.support.recursion import recursive

MOST_TAPS = 5_000


def without_taps(model: Model) -> Model:
    unroller = _Unroller(model)
    equations = [each for equation in model.equations for each in unroller.equation(equation)]
    for init in model.inits:
        unroller.fixed |= init.time.names if init.time else set()
    return _with_fixed_sizes(replace(model, equations=tuple(equations)), unroller.fixed)


@recursive
def _decides_delays(expression: Expression) -> frozenset[str]:
    """The sizes and indices on which delays depend, directly or through the range of a tap."""
    if isinstance(expression, Read):
        return expression.delay.names
    names = frozenset[str]().union(*map(_decides_delays, children(expression)))
    if isinstance(expression, Sum) and expression.over.index in names:
        return names - {expression.over.index} | expression.over.names
    return names


class _Unroller:
    def __init__(self, model: Model) -> None:
        self.indices = Indices(model)
        self.fixed: set[str] = set()
        self.taps = 0

    def values(self, over: Range) -> list[Whole]:
        sizes = self.indices.sizes
        values = range(over.first.value(sizes), over.last.value(sizes) + 1)
        self.fixed |= over.names
        self.taps += len(values)
        if self.taps > MOST_TAPS:
            raise TooLarge(
                f"the canonical form writes out every tap, and takes {MOST_TAPS:,} at most"
            )
        return [Whole.of(each) for each in values]

    def is_empty(self, scope: Scope) -> bool:
        if empty := self.indices.is_empty(scope):
            self.fixed.update(*(each.names for each in scope))
        return empty

    def equation(self, equation: Equation) -> list[Equation]:
        """One equation for each value of an index at which a range of taps ends."""
        deciding = _decides_delays(equation.body)
        for over in reversed(equation.ranges):
            deciding |= over.names if over.index in deciding else set()
        bindings: list[Binding] = [{}]
        for over in equation.ranges:
            if over.index in deciding:
                bindings = [
                    {**binding, over.index: value}
                    for binding in bindings
                    for value in self.values(over.substitute(binding))
                ]
        parts = []
        for binding in bindings:
            scope = tuple(r.substitute(binding) for r in equation.ranges if r.index not in deciding)
            if not self.is_empty(scope):
                body = self.expression(equation.body, binding, scope)
                subscripts = bind(equation.subscripts, binding)
                parts.append(Equation(equation.target, subscripts, scope, body))
        return parts

    @recursive
    def expression(self, expression: Expression, binding: Binding, scope: Scope) -> Expression:
        match expression:
            case Read(name, subscripts, delay):
                self.fixed |= delay.names
                steps = delay.substitute(binding).value(self.indices.sizes)
                return Read(name, bind(subscripts, binding), Whole.of(steps))
            case Sum(over, body) if over.index in _decides_delays(body):
                taps = self.values(over.substitute(binding))
                return total(
                    [self.expression(body, {**binding, over.index: d}, scope) for d in taps]
                )
            case Sum(over, body):
                scope = (*scope, over.substitute(binding))
                if self.is_empty(scope):
                    return total([])
                return Sum(scope[-1], self.expression(body, binding, scope))
            case Softmax(over, body, at):
                body = self.expression(body, binding, (*scope, over))
                return Softmax(over, body, at.substitute(binding))
        return map_children(expression, lambda child: self.expression(child, binding, scope))


def _with_fixed_sizes(model: Model, names: set[str]) -> Model:
    """Write numbers for the sizes among `names`, and for those that they are derived from."""
    definitions = {size.name: size.definition for size in model.sizes if size.definition}
    values: dict[str, int] = {}
    waiting = [name for name in names if name in model.size_values]
    while waiting:
        if (name := waiting.pop()) not in values:
            values[name] = model.size_values[name]
            waiting += [read.name for read, _ in reads(definitions.get(name, Number(0.0)))]

    def fix(item: Any) -> Any:
        match item:
            case Whole():
                return item.substitute(values)
            case Read(name) if name in values:
                return Number(float(values[name]))
            case Size(name, value, definition) if definition and not any(reads(fix(definition))):
                return Size(name, value)
            case tuple():
                return tuple(map(fix, item))
        if is_dataclass(item) and not isinstance(item, type):
            changed = {f.name: fix(getattr(item, f.name)) for f in fields(item) if f.compare}
            return replace(item, **changed)
        return item

    if not values:
        return model
    fixed: Model = fix(replace(model, sizes=tuple(s for s in model.sizes if s.name not in values)))
    return fixed
