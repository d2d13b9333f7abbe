"""A Model in, the same Model with equations for some of its derivatives out.

The new equations are ordinary ones, so the result prints as a spec, compiles in every back end and
can be differentiated again. The derivative of `x` by `p` is a hidden signal `dx_dp`, with the axes
of `x` and then those of `p`. It is carried forward through the equations, so it costs as much as
they do for each element of `p`, less where a sum just picks out one element. Inner expressions
are repeated and not named, so an equation grows with its nesting: threefold for each softmax.

Within a step a weight's tap may no longer stand in a time. To print such a Model, first apply
`rewrite.canonical.weights.with_declared_weights`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from nsmgen.model.algebra import (
    NOTHING,
    UNIT,
    Condition,
    is_negative,
    negated,
    product,
    summed,
    total,
)
from nsmgen.model.calculus import Differentiator
from nsmgen.model.editing import declared_names, fresh_index, indices_and_sizes, substitute
from nsmgen.model.nodes import (
    NOWHERE,
    Add,
    Apply,
    Argument,
    Call,
    Constant,
    Definition,
    Equation,
    Expression,
    Init,
    Model,
    Product,
    Read,
    Signal,
    Softmax,
    Sum,
    map_children,
    walk,
)
from nsmgen.model.timing import reachable, signal_reads
from nsmgen.model.whole import ONE, ZERO, Range, Whole, extremes
from nsmgen.support.recursion import recursive

Statement = TypeVar("Statement", Equation, Init)
_SEED = "(by)"  # in the graph of signals, the value by which they are differentiated


@dataclass(frozen=True)
class Derivatives:
    model: Model
    names: tuple[str, ...]  # of the derivative of each signal that was asked for


def within_step(model: Model, of: Sequence[str], by: str, delay: int = 0) -> Derivatives:
    """The derivatives of what one step computes for the signals `of`, by the parameter `by` or the
    signal `by[t - delay]`, with all else that the step is given held still. This adds no state."""
    return _Rewrite(model, by, delay).run(of)


def through_time(model: Model, of: Sequence[str], by: str) -> Derivatives:
    """The total derivatives by the parameter `by`, from the initial values on."""
    return _Rewrite(model, by, None).run(of)


class _Rewrite(Differentiator):
    def __init__(self, model: Model, by: str, delay: int | None) -> None:
        if any(equation.differential for equation in model.equations):
            raise ValueError("a Model must be integrated before it is differentiated")
        self.model, self.by, self.delay = model, by, delay
        self.taken = declared_names(model)
        self.functions = _Functions(model, by, self.taken)
        parameter = next((each for each in model.parameters if each.name == by), None)
        shape = (parameter or model.signal[by]).shape
        self.origins = parameter.origins if parameter else (ONE,) * len(shape)
        self.letters = self.taken | {"t"}
        statements: list[Equation | Init] = [*model.equations, *model.inits]
        for each in statements:
            self.letters |= indices_and_sizes(each.body) | {over.index for over in each.ranges}
            self.letters |= {n.over.index for n in walk(each.body) if isinstance(n, Sum | Softmax)}
        self.axes = tuple(Range(self.letter(), ONE, length) for length in shape)
        self.columns = tuple(Whole.of(axis.index) for axis in self.axes)
        self.spare = self.letter()
        self.names: dict[str, str] = {}
        self.current: set[int] = set()  # the equation's reads of what this step computes
        self.positions: dict[Whole, str] = {}  # for each length, a constant that counts along it

    def letter(self) -> str:
        self.letters.add(letter := fresh_index("p", self.letters))
        return letter

    def run(self, of: Sequence[str]) -> Derivatives:
        model, is_total = self.model, self.delay is None
        wanted = self.between(of) | {*of}
        signals = [each for each in model.signals if each.name in wanted]
        self.names = {s.name: _reserve(f"d{s.name}_d{self.by}", self.taken) for s in signals}
        shape = tuple(axis.last for axis in self.axes)
        added = [
            Signal(self.names[s.name], s.shape + shape, "hidden", s.ahead and is_total)
            for s in signals
        ]
        equations = [
            replace(self.derived(each), span=NOWHERE)
            for signal in signals
            for each in self.parts(signal)
        ]
        inits = [
            self.derived(replace(init, target=signal.name))
            for signal in signals * is_total
            for init in model.inits
            if init.target == (signal.measures or signal.name)
            and not (signal.measures and init.time and init.time.value(model.size_values) == 0)
        ]
        counting = [
            Constant(name, (length,), tuple(map(float, range(length.value(model.size_values)))))
            for length, name in self.positions.items()
        ]
        result = replace(
            model,
            constants=(*model.constants, *counting),
            signals=(*model.signals, *added),
            definitions=(*model.definitions, *self.functions.added),
            equations=(*model.equations, *equations),
            inits=(*model.inits, *inits),
        )
        return Derivatives(result, tuple(self.names[name] for name in of))

    def between(self, of: Sequence[str]) -> set[str]:
        """The signals that `by` changes and that change those in `of`."""
        model, is_total = self.model, self.delay is None
        links = [(s.measures, s.name) for s in model.signals if s.measures]
        for equation in model.equations:
            for read, newest, _ in signal_reads(model, equation):
                if is_total or newest == 0:
                    links.append((read.name, equation.target))
                if read.name == self.by:
                    links.append((_SEED, equation.target))
        statements: list[Equation | Init] = [*model.equations, *(model.inits if is_total else ())]
        for each in statements:
            if self.functions.depends(each.body):
                links.append((_SEED, each.target))
        changed = reachable([_SEED], links)
        return changed & reachable(of, [(reader, source) for source, reader in links])

    def is_held(self, signal: Signal) -> bool:
        """Whether `by` is the value that this step computes for the signal."""
        return signal.name == self.by and self.delay == -int(signal.ahead)

    def parts(self, signal: Signal) -> list[Equation]:
        """The signal's equations. Here an input has one too, and `by` just has its own value."""
        is_held = self.is_held(signal)
        if signal.role != "input" and not is_held:
            return [each for each in self.model.equations if each.target == signal.name]
        ranges = tuple(Range(self.letter(), ONE, length) for length in signal.shape)
        at = tuple(Whole.of(over.index) for over in ranges)
        own = Read(signal.name, at, Whole.of(-int(signal.ahead)))
        body: Expression = own if is_held else NOTHING
        if signal.measures and not is_held:
            body = Call("where", (Call("missing", (own,)), Read(signal.measures, at), NOTHING))
        return [Equation(signal.name, at, ranges, body)]

    def derived(self, statement: Statement) -> Statement:
        ranges: tuple[Range, ...] = (*statement.ranges, *self.axes)
        result = None
        if isinstance(statement, Equation):
            delay = Whole.of(-int(self.model.signal[statement.target].ahead))
            is_call = isinstance(statement.body, Call)
            result = Read(statement.target, statement.subscripts, delay) if is_call else None
            ages = signal_reads(self.model, statement)
            self.current = {id(read) for read, newest, _ in ages if newest == 0}
        enclosing = frozenset({"t", *self.model.size_values, *(over.index for over in ranges)})
        body = substitute(self.change(statement.body, result), {}, enclosing)
        body = self.spelt_out(self.without_picking_sums(body, ranges))
        subscripts = statement.subscripts + self.columns
        name = self.names[statement.target]
        return replace(statement, target=name, subscripts=subscripts, ranges=ranges, body=body)

    def applied(self, node: Apply) -> Iterable[tuple[Expression, Expression]]:
        return self.functions.applied(node)

    def leaf(self, node: Read | Argument) -> Expression:
        assert isinstance(node, Read)
        signal, name = self.model.signal.get(node.name), self.names.get(node.name)
        terms = []
        if node.name == self.by:
            places = zip(node.subscripts, self.origins, self.columns, strict=True)
            picked = [Condition("=", (at - origin + 1, column)) for at, origin, column in places]
            when = self.is_zero(node.delay - (self.delay or 0)) if signal else UNIT
            terms.append(product([*picked, when]))
        if signal and name and self.delay is None:
            terms.append(Read(name, node.subscripts + self.columns, node.delay))
        elif signal and name and id(node) in self.current and not self.is_held(signal):
            is_computed = self.is_zero(node.delay + int(signal.ahead))
            terms.append(product([is_computed, Read(name, node.subscripts + self.columns)]))
        return total(terms)

    def is_zero(self, delay: Whole) -> Expression:
        delay = delay.substitute(self.model.size_values)
        return Condition("=", (delay, ZERO)) if delay.names else NOTHING if delay.offset else UNIT

    @recursive
    def without_picking_sums(self, node: Expression, ranges: tuple[Range, ...]) -> Expression:
        """`sum_j [j = p] f_j` is `f_p`, wherever p is sure to lie in the range of j."""
        if not isinstance(node, Sum):
            inner = (*ranges, node.over) if isinstance(node, Softmax) else ranges
            return map_children(node, lambda child: self.without_picking_sums(child, inner))
        body = self.without_picking_sums(node.body, (*ranges, node.over))
        terms = body.terms if isinstance(body, Add) else (body,)
        if not any(isinstance(each, Condition) for term in terms for each in _factors(term)):
            return Sum(node.over, body)
        return total(self.summed(node.over, _factors(term), ranges) for term in terms)

    def summed(
        self, over: Range, factors: Sequence[Expression], ranges: tuple[Range, ...]
    ) -> Expression:
        """The sum of one product. Conditions on other indices come out, for an outer sum to use."""
        sizes = self.model.size_values
        nest = [each.substitute(sizes) for each in ranges]
        outside = []
        for condition in (each for each in factors if isinstance(each, Condition)):
            gap = condition.subscripts[0] - condition.subscripts[1]
            if over.index not in gap.names:
                outside.append(condition)
                continue
            value = Whole.of(over.index) - gap
            is_subscript = value.names - sizes.keys() <= {*map(str, self.columns)}
            margins = (each.substitute(sizes) for each in (value - over.first, over.last - value))
            if is_subscript and all(extremes(margin, nest)[0] >= 0 for margin in margins):
                rest = product(each for each in factors if each is not condition)
                return substitute(rest, {over.index: value}, value.names)
        inside = product(each for each in factors if each not in outside)
        return product([*outside, summed([over], inside)])

    def spelt_out(self, node: Expression) -> Expression:
        """With each Condition that is left put into the language."""
        if not isinstance(node, Condition):
            return map_children(node, self.spelt_out)
        left, right = node.subscripts
        if right in self.columns:
            length = self.axes[self.columns.index(right)].last
            if length not in self.positions:
                self.positions[length] = _reserve("position", self.taken)
            first, second = (Read(self.positions[length], (each,)) for each in (left, right))
            distance = Call("abs", (total([first, negated(second)]),))
            return Call("relu", (total([UNIT, negated(distance)]),))
        # Each of these sums is over nothing on one side of the delay 0.
        counts = tuple(Sum(Range(self.spare, ONE, ONE + side), UNIT) for side in (left, -left))
        return Call("min", counts)


class _Functions(Differentiator):
    """Defines the derivatives of the spec's own functions, as they are needed."""

    def __init__(self, model: Model, parameter: str, taken: set[str]) -> None:
        self.definitions = {each.name: each for each in model.definitions}
        self.parameter, self.taken = Read(parameter), taken
        self.is_parameter = parameter not in model.signal
        self.added: list[Definition] = []
        self.known: dict[tuple[str, Expression], str | None] = {}
        self.variable: Expression = NOTHING

    def depends(self, body: Expression) -> bool:
        """Whether it reads the parameter, in the functions that it calls too."""
        return self.is_parameter and any(
            (isinstance(node, Read) and node.name == self.parameter.name)
            or (isinstance(node, Apply) and self.partial(node.function, self.parameter))
            for node in walk(body)
        )

    def leaf(self, node: Read | Argument) -> Expression:
        return UNIT if node == self.variable else NOTHING

    def applied(self, node: Apply) -> Iterator[tuple[Expression, Expression]]:
        variables = map(Argument, self.definitions[node.function].arguments)
        pairs: list[tuple[Expression, Read | Argument]]
        pairs = [*zip(node.arguments, variables, strict=True), (self.parameter, self.parameter)]
        for value, variable in pairs:
            if name := self.partial(node.function, variable):
                yield value, Apply(name, node.arguments)

    def partial(self, function: str, variable: Read | Argument) -> str | None:
        """The name of the function's derivative, or None if that is 0."""
        if (function, variable) not in self.known:
            definition, outer, self.variable = self.definitions[function], self.variable, variable
            body, self.variable = self.change(definition.body), outer
            name = (
                None if body == NOTHING else _reserve(f"d{function}_d{variable.name}", self.taken)
            )
            self.added += [Definition(name, definition.arguments, body)] if name else []
            self.known[function, variable] = name
        return self.known[function, variable]


def _factors(term: Expression) -> tuple[Expression, ...]:
    if is_negative(term):
        return (negated(UNIT), *_factors(negated(term)))
    return term.factors if isinstance(term, Product) else (term,)


def _reserve(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "0"
    taken.add(name)
    return name
