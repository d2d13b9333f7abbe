"""From a Model's expressions to forward statements.

Bodies are cut into temporaries at sums and at costly functions, so that each slope can reuse a
result, and wherever they grow large, so that derivatives stay linear in the size of the spec.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from math import inf

from nsmgen.model.functions import COMPARISONS
from nsmgen.model.nodes import (
    Add,
    Apply,
    Argument,
    Call,
    Equation,
    Expression,
    Index,
    Interpolate,
    Model,
    Number,
    Pick,
    Product,
    Read,
    Reduce,
    Softmax,
    Sum,
    bound_ranges,
    walk,
)
from nsmgen.model.order import Order, Turns, pieces
from nsmgen.model.timing import is_empty
from nsmgen.model.whole import ONE, ZERO, Range, Whole, extremes
from nsmgen.program.chain_rule import fold
from nsmgen.program.markers import MARKERS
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
    map_elements,
)
from nsmgen.program.workspace import Workspace
from nsmgen.support.recursion import recursive

FEW_KNOTS = 16  # these are counted; more are searched by halves
LARGEST_BODY = 32  # nodes
SMALL_ARGUMENT = 3  # nodes; a larger one is computed once, not again in every slope
CHEAP = {"+", "*", "-", "where", "min", "max", "abs", "relu", "sign", *COMPARISONS, *MARKERS}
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

    def workspace(self, label: str) -> Workspace:
        def count(over: Range) -> Element:
            return self._count(over.index, Scope({}, (over,)))

        return Workspace(lambda what: self._unique(f"{label}_{what}"), count)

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
                inner = replace(scope, arguments=bound)
                if definition.derivative is None:
                    return self._terms(definition.body, inner)
                slope = fold("detach", self._value(definition.derivative, inner))
                value = self._value(definition.body, inner)
                return [Term(call("follow", value, fold("*", slope, values[0])))]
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
            case Index(whole):
                return self._whole(whole.substitute(scope.names), scope)
            case Reduce():
                return self._reduce(expression, scope)
            case Pick(over, body, at):
                inner = scope.within(over)
                first = self._whole(over.first.substitute(scope.names), scope)
                place = fold("+", self._value(at, scope), fold("-", first))
                place = self._place(place, inner.ranges[-1].last.offset, scope)
                return self._at(self._value(body, inner), place, inner, scope)
            case Interpolate(slope=False):
                return self._interpolate(expression, scope)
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

    def _count(self, index: str, scope: Scope) -> Element:
        """An index as a number, from a constant that counts 0, 1, 2..."""
        length = max(extremes(Whole.of(index), scope.ranges)[1], 1) + 1
        name = f"count{length}"
        while name in self._arrays:
            name += "_"
        return Element(Array(name, (length,), "constant"), (Whole.of(index),))

    def _whole(self, whole: Whole, scope: Scope) -> Scalar:
        terms = [
            self._product([float(times), *(self._count(i, scope) for i in monomial)], scope)
            for monomial, times in whole.terms
        ]
        return reduce(partial(fold, "+"), terms or [0.0])

    def _reduce(self, node: Reduce, scope: Scope) -> Scalar:
        inner = scope.within(node.over)
        over = inner.ranges[-1:]
        if is_empty(inner.ranges):
            return {"min": inf, "prod": 1.0, "mean": inf - inf}.get(node.kind, -inf)
        value = self._bounded(self._value(node.body, inner), inner, 1)
        match node.kind:
            case "mean":
                total = self._temporary([Term(value, over)], scope)
                return fold("/", total, self._length(over[0].length, scope))
            case "max":
                return self._greatest(value, inner, scope)
            case "min":
                return fold("-", self._greatest(fold("-", value), inner, scope))
            case "prod":
                return self._running_product(value, inner, scope)
        peak = self._temporary([Term(value, over)], scope, "max")
        shift = call("where", call("<", call("abs", peak), inf), peak, 0.0)
        power = self._temporary([Term(call("exp", call("+", value, call("-", shift))))], inner)
        total = self._temporary([Term(power, over)], scope)
        return call("+", shift, self._temporary([Term(call("log", total))], scope))

    def _length(self, length: Whole, scope: Scope) -> Scalar:
        return fold("max", self._bounded(self._whole(length, scope), scope, 1), 0.0)

    def _greatest(self, value: Scalar, inner: Scope, scope: Scope) -> Scalar:
        over = inner.ranges[-1:]
        rank = call("-", self._count(over[0].index, inner))
        peak = self._temporary([Term(value, over)], scope, "max")
        ties = call("where", call(">=", value, peak), rank, -inf)
        first = self._temporary([Term(ties, over)], scope, "max")
        winner = Term(call("where", call("==", rank, first), value, 0.0), over)
        return call("follow", peak, self._temporary([winner], scope))

    def _running_product(self, value: Scalar, inner: Scope, scope: Scope) -> Scalar:
        """One factor after another, so that the gradient needs no division by a factor of 0."""
        over, count = inner.ranges[-1], extremes(inner.ranges[-1].last, scope.ranges)[1] + 1
        every = Range(f"{over.index}_turn", ZERO, Whole.of(count - 1))
        turn, outer = Whole.of(every.index), scope.ranges[len(self._loops) :]
        around = replace(scope, ranges=(*scope.ranges, every))
        place = self._count(every.index, around)
        if over.names:  # factors outside a range that varies are 1
            here = call("==", self._count(over.index, inner), place)
            terms = [Term(call("where", here, each, 0.0), (over,)) for each in (value, 1.0)]
            inside, is_inside = (self._temporary([term], around) for term in terms)
            factor: Scalar = call("where", call(">", is_inside, 0.0), inside, 1.0)
        else:
            factor = map_elements(value, lambda read: _moved(read, {over.index: turn}))
        shape = (*(extremes(each.last, scope.ranges)[1] + 1 for each in scope.ranges), count + 1)
        array = Array(self._fresh_name([Term(call("*", 1.0, 1.0))], "="), shape, "temporary")

        def at(position: Whole) -> Element:
            return Element(array, (*(Whole.of(each.index) for each in scope.ranges), position))

        step = Term(call("*", at(turn), factor))
        self._ordered += [
            Statement(at(ZERO), outer, (Term(1.0),), equation=self._equation),
            Loop(every, (Statement(at(turn + 1), outer, (step,), equation=self._equation),)),
        ]
        self._changing.update([array] if self._loops else [])
        return at(Whole.of(count))

    def _place(self, place: Scalar, last: int, scope: Scope) -> Scalar:
        """A whole number from 0 to `last`, even for a NaN."""
        place = self._bounded(place, scope, 1)
        inside = fold("where", fold(">", place, 0.0), fold("min", place, float(last)), 0.0)
        return self._bounded(fold("detach", self._bounded(fold("floor", inside), scope)), scope, 1)

    def _at(self, value: Scalar, place: Scalar, inner: Scope, scope: Scope) -> Scalar:
        """The value where the innermost index is at `place`."""
        over = inner.ranges[-1:]
        if isinstance(place, float) and isinstance(value, Element):
            return _moved(value, {over[0].index: Whole.of(int(place))})
        if isinstance(place, Operation):
            place = self._temporary([Term(place)], scope)
        here = call("at", self._count(over[0].index, inner), place)
        return self._temporary([Term(call("where", here, value, 0.0), over)], scope)

    def _piece(self, x: Scalar, knot: Scalar, inner: Scope, scope: Scope) -> Scalar:
        """The last knot that `x` has reached, short of the end."""
        over = inner.ranges[-1]
        pieces = over.last.offset
        if pieces < FEW_KNOTS:
            reached = Term(call("where", call(">=", x, knot), 1.0, 0.0), (over,))
            return self._place(
                call("+", self._temporary([reached], scope), -1.0), pieces - 1, scope
            )
        left: Scalar = 0.0
        while half := pieces // 2:
            probe = fold("+", left, float(half))
            has_reached = call(">=", x, self._at(knot, probe, inner, scope))
            left = self._temporary([Term(call("where", has_reached, probe, left))], scope)
            pieces -= half
        return left

    def _interpolate(self, node: Interpolate, scope: Scope) -> Scalar:
        inner = scope.within(node.over)
        over, x = inner.ranges[-1], self._bounded(self._value(node.at, scope), scope, 1)
        value, last = self._value(node.body, inner), over.last.offset
        if not last:
            return fold("where", fold("==", x, x), self._at(value, 0.0, inner, scope), x)
        if node.knots:
            knot = Element(self._arrays[node.knots], (Whole.of(over.index),))
            left = self._piece(x, knot, inner, scope)
            x0, x1 = (self._at(knot, each, inner, scope) for each in (left, fold("+", left, 1.0)))
        else:
            first = self._whole(node.over.first.substitute(scope.names), scope)
            left = self._place(fold("+", x, fold("-", first)), last - 1, scope)
            x0, x1 = (fold("+", left, fold("+", first, k)) for k in (0.0, 1.0))
        y0, y1 = (self._at(value, place, inner, scope) for place in (left, fold("+", left, 1.0)))
        ratio = call("/", call("+", x, call("-", x0)), call("+", x1, call("-", x0)))
        held = call("where", call(">=", x, x1), 1.0, self._bounded(ratio, scope))
        share = self._bounded(call("where", call("<", x, x0), 0.0, held), scope, 1)
        return call("+", call("*", call("+", 1.0, call("-", share)), y0), call("*", share, y1))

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
        return self._unique(f"{self._label}_{what}")

    def _unique(self, stem: str) -> str:
        name = stem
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


def _moved(read: Element, values: Mapping[str, Whole]) -> Element:
    subscripts = tuple(each.substitute(values) for each in read.subscripts)
    return Element(read.array, subscripts, read.delay.substitute(values))


def _size(scalar: Scalar) -> int:
    return 1 + sum(map(_size, scalar.arguments)) if isinstance(scalar, Operation) else 1
