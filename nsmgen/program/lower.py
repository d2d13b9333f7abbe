"""From a Model's expressions to forward statements.

Bodies are cut into temporaries at sums and at costly functions, so that each slope can reuse a
result, and wherever they grow large, so that derivatives stay linear in the size of the spec.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from nsmgen.model.functions import COMPARISONS
from nsmgen.model.nodes import (
    Add,
    Apply,
    Argument,
    Call,
    Equation,
    Expression,
    Model,
    Number,
    Product,
    Read,
    Softmax,
    Sum,
    bound_ranges,
    walk,
)
from nsmgen.model.order import Order, Turns, pieces
from nsmgen.model.timing import is_empty
from nsmgen.model.whole import ONE, ZERO, Range, Whole, extremes
from nsmgen.program.chain_rule import fold
from nsmgen.program.nodes import (
    Array,
    Element,
    Loop,
    Operation,
    Scalar,
    Statement,
    Term,
    call,
    elements,
    fresh_name,
    indices,
)
from nsmgen.support.recursion import recursive

LARGEST_BODY = 32  # nodes
SMALL_ARGUMENT = 3  # nodes; a larger one is computed once, not again in every slope
CHEAP = {"+", "*", "-", "where", "min", "max", "abs", "relu", "sign", *COMPARISONS}
NAMES = {"+": "sum", "*": "product", "-": "negated", "/": "ratio", "^": "power"}


@dataclass(frozen=True)
class Scope:
    """The ranges around an expression, and what its sizes, indices and arguments stand for."""

    names: Mapping[str, Whole | int]
    ranges: tuple[Range, ...] = ()
    arguments: Mapping[str, Scalar] = field(default_factory=dict)

    def within(self, *ranges: Range) -> Scope:
        """Enter ranges as written, each shifted so that its least value is 0."""
        scope = self
        for written in ranges:
            over = written.substitute(scope.names)
            least = extremes(over.first, scope.ranges)[0]
            names = {**scope.names, over.index: Whole.of(over.index) + least}
            shifted = Range(over.index, over.first - least, over.last - least)
            scope = Scope(names, (*scope.ranges, shifted), scope.arguments)
        return scope

    def positions(self, subscripts: Iterable[Whole]) -> tuple[Whole, ...]:
        return tuple((subscript - ONE).substitute(self.names) for subscript in subscripts)


class Lowering:
    """Collects the statements of one program, an assignment at a time."""

    def __init__(
        self, model: Model, arrays: Mapping[str, Array], inputs: Mapping[str, Array] | None = None
    ) -> None:
        self._inputs = inputs or {}  # as they are given, with NaN for a missing measurement
        self.block: list[Statement | Loop] = []
        self._model, self._arrays = model, arrays
        self._definitions = {definition.name: definition for definition in model.definitions}
        self._origins = {parameter.name: parameter.origins for parameter in model.parameters}
        self._numbers = {name: float(value) for name, value in model.size_values.items()}
        self._numbers |= {c.name: float(c.values[0]) for c in model.constants if len(c.values) == 1}
        self._counts = dict.fromkeys(arrays, 1)
        self._known: dict[tuple[tuple[Term, ...], tuple[Range, ...], str], Element] = {}
        self._label = ""
        self._equation: int | None = None
        # The loops in hand, what must run in the innermost, and the arrays that they fill.
        self._loops: tuple[Range, ...] = ()
        self._ordered = self.block
        self._changing: set[Array] = set()

    def follow(self, order: Order, scope: Scope | None = None) -> None:
        scope = scope or Scope(self._model.size_values)
        for item in order:
            if isinstance(item, Turns):
                self._take_turns(item, scope)
                continue
            equation = self._model.equations[item.number]
            fixed = {index: value.substitute(scope.names) for index, value in item.fixed.items()}
            inner = Scope({**scope.names, **fixed}, scope.ranges).within(*item.ranges)
            if not is_empty(inner.ranges):
                target = Element(
                    self._arrays[equation.target], inner.positions(equation.subscripts)
                )
                self.assign(target, equation.body, inner, equation=item.number)

    def _take_turns(self, turns: Turns, scope: Scope) -> None:
        equations = [self._model.equations[piece.number] for piece in pieces(turns.body)]
        index = _loop_index(turns, equations, scope)
        inner = scope.within(replace(turns.over, index=index))
        names = {**scope.names, turns.over.index: inner.names[index]}
        outside = self._loops, self._ordered, self._changing
        self._loops, self._ordered = inner.ranges, []
        self._changing = self._changing or {self._arrays[each.target] for each in equations}
        self.follow(turns.body, Scope(names, inner.ranges))
        loop = Loop(inner.ranges[-1], tuple(self._ordered), turns.backwards)
        self._loops, self._ordered, self._changing = outside
        self._ordered += [loop] if loop.body else []

    def assign(
        self,
        target: Element,
        body: Expression,
        scope: Scope,
        *,
        equation: int | None = None,
        reuse_target: bool = True,
    ) -> None:
        self._label, self._equation = target.array.name, equation
        terms = self._terms(body, scope) if reuse_target else [Term(self._value(body, scope))]
        ranges = scope.ranges[len(self._loops) :]
        self._ordered.append(Statement(target, ranges, tuple(terms), equation=equation))

    @recursive
    def _terms(self, expression: Expression, scope: Scope) -> list[Term]:
        """The expression as the whole right-hand side of a statement."""
        match expression:
            case Sum():
                inner, body = scope.within(expression.over), expression.body
                while isinstance(body, Sum):
                    inner, body = inner.within(body.over), body.body
                if is_empty(inner.ranges):
                    return [Term(0.0)]
                return [Term(self._summand(body, inner, scope), inner.ranges[len(scope.ranges) :])]
            case Add(parts):
                terms: list[Term] = []
                for part in parts:
                    if isinstance(part, Sum):
                        terms += self._terms(part, scope)
                    elif len(terms) == 1 and not terms[0].ranges:
                        left = self._bounded(terms[0].body, scope)
                        terms = [Term(fold("+", left, self._value(part, scope)))]
                    else:
                        terms.append(Term(self._value(part, scope)))
                return self._hoist_from_loop(terms, scope)
            case Apply(function, arguments):
                definition = self._definitions[function]
                values = [self._argument(argument, scope) for argument in arguments]
                bound = dict(zip(definition.arguments, values, strict=True))
                return self._terms(definition.body, replace(scope, arguments=bound))
        return [Term(self._scalar(expression, scope))]

    def _scalar(self, expression: Expression, scope: Scope) -> Scalar:
        match expression:
            case Number(value):
                return float(value)
            case Argument(name):
                return scope.arguments[name]
            case Read():
                return self._read(expression, scope)
            case Product(factors):
                return self._product([self._value(factor, scope) for factor in factors], scope)
            case Softmax():
                return self._softmax(expression, scope)
            case Call("-", (operand,)):
                return fold("-", self._value(operand, scope))
            case Call("missing", (Read(name, subscripts),)):
                return call("isnan", Element(self._inputs[name], scope.positions(subscripts)))
            case Call("where", (condition, *branches)):
                values = [self._value(branch, scope) for branch in branches]
                return fold("where", self._scalar(condition, scope), *values)
            case Call(function, arguments):
                return self._call(function, [self._argument(a, scope) for a in arguments], scope)
        raise TypeError(expression)

    def _value(self, expression: Expression, scope: Scope) -> Scalar:
        """The expression as an operand."""
        terms = self._terms(expression, scope)
        if len(terms) > 1 or terms[0].ranges:
            return self._temporary(terms, scope)
        return self._bounded(terms[0].body, scope)

    def _argument(self, expression: Expression, scope: Scope) -> Scalar:
        return self._bounded(self._value(expression, scope), scope, SMALL_ARGUMENT)

    def _bounded(self, scalar: Scalar, scope: Scope, limit: int = LARGEST_BODY) -> Scalar:
        if not isinstance(scalar, Operation):
            return scalar
        by_number = scalar.function == "/" and isinstance(scalar.arguments[1], float)
        if (scalar.function in CHEAP or by_number) and _size(scalar) <= limit:
            return scalar
        return self._temporary([Term(scalar)], scope)

    def _read(self, read: Read, scope: Scope) -> Scalar:
        if read.name in self._numbers:
            return self._numbers[read.name]
        subscripts, delay = read.subscripts, ZERO
        if origins := self._origins.get(read.name):
            subscripts = tuple(s - o + 1 for s, o in zip(subscripts, origins, strict=True))
        if signal := self._model.signal.get(read.name):
            delay = read.delay.substitute(scope.names) + int(signal.ahead)
        return Element(self._arrays[read.name], scope.positions(subscripts), delay)

    def _product(self, factors: list[Scalar], scope: Scope) -> Scalar:
        return reduce(lambda left, right: fold("*", self._bounded(left, scope), right), factors)

    def _summand(self, body: Expression, inner: Scope, outer: Scope) -> Scalar:
        """Factors that all the target's elements share are multiplied once: `W_ijk (x_j u_k)`."""
        if not isinstance(body, Product):
            return self._value(body, inner)
        free = {over.index for over in outer.ranges}
        factors = [self._value(factor, inner) for factor in body.factors]
        own = [factor for factor in factors if indices(factor) & free]
        shared = [factor for factor in factors if not indices(factor) & free]
        if own and shared:
            factors = [*own, self._bounded(self._product(shared, inner), inner, 1)]
        return self._product(factors, inner)

    def _call(self, function: str, arguments: list[Scalar], scope: Scope) -> Scalar:
        match function, arguments:
            case "clip", [value, low, high]:
                return fold("min", fold("max", value, low), high)
            case "^", [base, 0.5]:
                return fold("sqrt", base)
            case "^", [base, float(power)] if abs(power) in range(1, 9):
                product = self._product([base] * int(abs(power)), scope)
                return product if power > 0 else fold("/", 1.0, self._bounded(product, scope))
        return fold(function, *arguments)

    def _softmax(self, softmax: Softmax, scope: Scope) -> Scalar:
        inner = scope.within(softmax.over)
        over = inner.ranges[-1:]
        value = self._bounded(self._value(softmax.body, inner), inner, 1)
        peak = self._temporary([Term(value, over)], scope, "max")
        power = self._temporary([Term(call("exp", call("+", value, call("-", peak))))], inner)
        total = self._temporary([Term(power, over)], scope)
        at = {over[0].index: scope.positions([softmax.at])[0]}
        chosen = replace(power, subscripts=tuple(s.substitute(at) for s in power.subscripts))
        return call("/", chosen, total)

    def _changes(self, terms: Iterable[Term]) -> bool:
        """Whether the terms need what the loops in hand are still computing."""
        return any(
            read.array in self._changing and (read.delay == ZERO or read.delay.names)
            for term in terms
            for read in elements(term.body)
        )

    def _hoist_from_loop(self, terms: list[Term], scope: Scope) -> list[Term]:
        if not (self._loops and self._changes(terms)):
            return terms
        return [
            Term(self._temporary([t], scope)) if t.ranges and not self._changes([t]) else t
            for t in terms
        ]

    def _temporary(self, terms: list[Term], scope: Scope, mode: str = "=") -> Element:
        changes = self._changes(terms)
        loops = self._loops if changes else ()
        needed = {over.index for over in loops}
        for term in terms:
            used = indices(term.body).union(*(over.names for over in term.ranges))
            needed |= used - {over.index for over in term.ranges}
        for over in reversed(scope.ranges):
            needed |= over.names if over.index in needed else set()
        ranges = tuple(over for over in scope.ranges if over.index in needed)
        key = tuple(terms), ranges, mode
        if not changes and key in self._known:
            return self._known[key]

        shape = tuple(extremes(over.last, ranges)[1] + 1 for over in ranges)
        array = Array(self._fresh_name(terms, mode), shape, "temporary")
        target = Element(array, tuple(Whole.of(over.index) for over in ranges))
        statement = Statement(
            target, ranges[len(loops) :], key[0], "max" if mode == "max" else "=", self._equation
        )
        if changes:
            self._changing.add(array)
            self._ordered.append(statement)
        else:
            self._known[key] = target
            self.block.append(statement)
        return target

    def _fresh_name(self, terms: list[Term], mode: str) -> str:
        body, what = terms[0].body, "peak" if mode == "max" else "sum"
        if len(terms) == 1 and not terms[0].ranges and isinstance(body, Operation):
            what = NAMES.get(body.function, body.function)
        name = stem = f"{self._label}_{what}"
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}{self._counts[stem]}"
        self._counts[name] = 1
        return name


def _loop_index(turns: Turns, equations: list[Equation], scope: Scope) -> str:
    """The letter that the first equation gives to the loop, unless that has another use in it."""
    inside = list(pieces(turns.body))
    given = (i for each in inside for i, at in each.fixed.items() if turns.over.index in at.names)
    bound = (over for each in equations for node in walk(each.body) for over in bound_ranges(node))
    ranges = (*scope.ranges, *bound, *(over for piece in inside for over in piece.ranges))
    return fresh_name(next(given, "turn"), {*scope.names, *(over.index for over in ranges)})


def _size(scalar: Scalar) -> int:
    return 1 + sum(map(_size, scalar.arguments)) if isinstance(scalar, Operation) else 1
