"""A Model in, the same equations out in small steps, whose derivatives are short.

The argument of each function gets a name, as the net input of a unit does in a paper: `a^x` is the
first such name in the equation for `x`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import count

from nsmgen.model.editing import fresh_index, indices_and_sizes, substitute
from nsmgen.model.functions import COMPARISONS
from nsmgen.model.nodes import (
    Add,
    Apply,
    Argument,
    Call,
    Equation,
    Expression,
    Model,
    Product,
    Read,
    Signal,
    Softmax,
    Sum,
    Weight,
    map_children,
    walk,
)
from nsmgen.model.order import signal_groups
from nsmgen.model.timing import same_step_reads
from nsmgen.model.whole import ONE, Range, Whole
from nsmgen.support.errors import UserError
from nsmgen.support.recursion import recursive

LARGEST_ARGUMENT = 4  # nodes


@dataclass(frozen=True)
class Steps:
    """`model` has its equations in the order of one step, and only defines functions of one
    argument and no parameter. The ranges of a new signal are those of its equation.
    """

    model: Model
    labels: Mapping[str, Weight]


def small_steps(model: Model) -> Steps:
    if group := next((each for each in signal_groups(model) if len(each) > 1), None):
        raise UserError(
            f"the gradient equations cannot be printed, because {', '.join(group)} take turns "
            "within a step; `--stage program` shows how they are computed"
        )
    cutter = _Cutter(model)
    order = TopologicalSorter(same_step_reads(model)).static_order()
    rank = {name: place for place, name in enumerate(order)}
    for equation in sorted(model.equations, key=lambda each: rank[each.target]):
        cutter.add(equation)
    inits = tuple(replace(init, body=cutter.timeless(init.body)) for init in model.inits)
    model = replace(
        model,
        signals=(*model.signals, *cutter.signals),
        definitions=tuple(each for each in model.definitions if each.name in cutter.kept),
        equations=tuple(cutter.equations),
        inits=inits,
    )
    definitions = tuple(replace(d, body=cutter.timeless(d.body)) for d in model.definitions)
    return Steps(replace(model, definitions=definitions), cutter.labels)


class _Cutter:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.definitions = {each.name: each for each in model.definitions}
        self.parameters = {each.name for each in model.parameters}
        self.kept = {
            name
            for name, each in self.definitions.items()
            if len(each.arguments) == 1 and not self.reads_parameter(each.body)
        }
        self.declared = {*model.size_values, *model.signal, *self.definitions, *self.parameters}
        self.declared |= {each.name for each in model.constants}
        self.weights = {
            each.weight and replace(each.weight, first_tap=None) for each in model.parameters
        }
        self.signals: list[Signal] = []
        self.equations: list[Equation] = []
        self.labels: dict[str, Weight] = {}
        self.known: dict[tuple[Expression, tuple[Range, ...]], Read] = {}

    @recursive
    def reads_parameter(self, body: Expression) -> bool:
        return any(
            (isinstance(node, Read) and node.name in self.parameters)
            or (
                isinstance(node, Apply)
                and self.reads_parameter(self.definitions[node.function].body)
            )
            for node in walk(body)
        )

    def add(self, equation: Equation) -> None:
        self.target, body, ranges = equation.target, equation.body, equation.ranges
        if (
            isinstance(body, Softmax)
            and equation.subscripts[-1:] == (body.at,)
            and ranges[-1:] == (replace(body.over, index=str(body.at)),)
            and str(body.at) not in indices_and_sizes(body.body)
        ):
            body = self.softmax(body, ranges)
        else:
            body = self.cut(body, ranges)
        self.equations.append(replace(equation, body=body))

    @recursive
    def timeless(self, node: Expression) -> Expression:
        """An initial value or a function's body, in which nothing can be given a name."""
        node = map_children(node, self.timeless)
        match node:
            case Apply(function, arguments) if function not in self.kept:
                return self.timeless(self.expanded(function, arguments))
            case Softmax(over, body, at):
                power = Call("exp", (body,))
                own = substitute(
                    power, {over.index: at}, frozenset(indices_and_sizes(node) | self.declared)
                )
                return Call("/", (own, Sum(over, power)))
        return node

    def expanded(self, function: str, arguments: tuple[Expression, ...]) -> Expression:
        definition = self.definitions[function]
        values = dict(zip(definition.arguments, arguments, strict=True))

        def fill(node: Expression) -> Expression:
            return values[node.name] if isinstance(node, Argument) else map_children(node, fill)

        return fill(definition.body)

    @recursive
    def cut(self, node: Expression, ranges: tuple[Range, ...]) -> Expression:
        match node:
            case Sum(over, body):
                return Sum(over, self.cut(body, (*ranges, over)))
            case Softmax(over, _, at):
                index = fresh_index(
                    "i", self.declared | indices_and_sizes(node) | {r.index for r in ranges}
                )
                whole = replace(self.softmax(node, ranges), at=Whole.of(index))
                read = self.named(whole, (*ranges, replace(over, index=index)))
                return replace(read, subscripts=(*read.subscripts[:-1], at))
            case Product(factors):
                parts = [self.cut(factor, ranges) for factor in factors]
                return Product(tuple(self.named(p, ranges) if _is_long(p) else p for p in parts))
            case Call(function) if function in ("-", "where", *COMPARISONS):
                return map_children(node, lambda child: self.cut(child, ranges))
            case Apply(function, arguments) if function not in self.kept:
                values = tuple(self.argument(each, ranges) for each in arguments)
                return self.cut(self.expanded(function, values), ranges)
            case Call() | Apply():
                return map_children(node, lambda child: self.argument(child, ranges))
        return map_children(node, lambda child: self.cut(child, ranges))

    def softmax(self, node: Softmax, ranges: tuple[Range, ...]) -> Softmax:
        return replace(node, body=self.argument(node.body, (*ranges, node.over)))

    def argument(self, node: Expression, ranges: tuple[Range, ...]) -> Expression:
        node = self.cut(node, ranges)
        parts = list(walk(node))
        is_small = len(parts) <= LARGEST_ARGUMENT and not any(isinstance(p, Sum) for p in parts)
        return node if is_small else self.named(node, ranges)

    def named(self, node: Expression, ranges: tuple[Range, ...]) -> Read:
        needed = indices_and_sizes(node)
        for over in reversed(ranges):
            needed |= over.first.names | over.last.names if over.index in needed else set()
        ranges = tuple(over for over in ranges if over.index in needed)
        if (node, ranges) not in self.known:
            label = next(each for each in self.new_labels() if each not in self.weights)
            name = f"{label.letter}^{self.target}"
            self.weights.add(label)
            self.labels[name] = label
            subscripts = tuple(Whole.of(over.index) for over in ranges)
            self.signals.append(Signal(name, tuple(self.axis(over) for over in ranges), "hidden"))
            self.equations.append(Equation(name, subscripts, ranges, node))
            self.known[node, ranges] = Read(name, subscripts)
        return self.known[node, ranges]

    def axis(self, over: Range) -> Whole:
        """An axis that is not a plain one gets no length, so that its range is always written."""
        plain = over.first == ONE and over.last.names <= self.model.size_values.keys()
        return over.last if plain else -ONE

    def new_labels(self) -> Iterator[Weight]:
        for round_number in count():
            for letter in "abcemrsw":
                name = f"{letter}{round_number or ''}"
                if name not in self.declared:
                    yield Weight(name, (self.target,))


def _is_long(factor: Expression) -> bool:
    return isinstance(factor, Add) and any(isinstance(part, Sum) for part in walk(factor))
