"""Expressions in, their differentials out, with sizes kept symbolic and signs tidied for print.

The slopes are those that the generated code uses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, count
from math import prod
from typing import Literal

from nsmgen.model.nodes import (
    Add,
    Apply,
    Argument,
    Call,
    Expression,
    Number,
    Product,
    Read,
    Softmax,
    Sum,
    map_children,
)
from nsmgen.model.whole import Range, Whole
from nsmgen.program.nodes import Array, Element, Operation, Scalar
from nsmgen.program.slopes import slope

NOTHING, UNIT = Number(0.0), Number(1.0)
OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<"}
Mark = Literal["adjoint", "tangent", "seed", "missing"]


@dataclass(frozen=True)
class Marked(Read):
    """A derivative that belongs to what is read, or the fact that a measurement is missing."""

    mark: Mark = "tangent"


@dataclass(frozen=True)
class Condition(Read):
    """1 if the two subscripts stand in the relation `name`, which is `=` or `<=`, and else 0."""


def marked(read: Read, mark: Mark) -> Marked:
    return Marked(read.name, read.subscripts, read.delay, mark=mark)


def holds(comparison: Expression) -> Expression:
    """1 if the comparison is true, and else 0."""
    match comparison:
        case Call("missing", (Read() as read,)):
            return marked(read, "missing")
    return Call("holds", (comparison,))


def fails(comparison: Expression) -> Expression:
    assert isinstance(comparison, Call)
    if comparison.function == "missing":
        return total([UNIT, negated(holds(comparison))])
    return holds(replace(comparison, function=OPPOSITES[comparison.function]))


def negated(node: Expression) -> Expression:
    match node:
        case Call("-", (operand,)):
            return operand
    return node if node == NOTHING else Call("-", (node,))


def total(terms: Iterable[Expression]) -> Expression:
    flat = chain.from_iterable(term.terms if isinstance(term, Add) else (term,) for term in terms)
    kept = tuple(term for term in flat if term != NOTHING)
    return Add(kept) if len(kept) > 1 else kept[0] if kept else NOTHING


def collected(node: Expression) -> Expression:
    """Terms that end in the same derivative become one: `(a - b) δ` for `-b δ + a δ`."""
    if not isinstance(node, Add):
        return node
    groups: dict[Expression | int, list[Expression]] = {}
    for place, term in enumerate(node.terms):
        bare = negated(term) if is_negative(term) else term
        last = bare.factors[-1] if isinstance(bare, Product) else bare
        groups.setdefault(last if isinstance(last, Marked) else place, []).append(term)

    def merged(shared: Expression | int, terms: list[Expression]) -> Expression:
        if isinstance(shared, int) or len(terms) == 1:
            return terms[0]

        def without(part: Expression) -> Expression:
            return UNIT if part == shared else map_children(part, without)

        slopes = [product([without(term)]) for term in sorted(terms, key=is_negative)]
        return product([total(slopes), shared])

    return total(merged(shared, terms) for shared, terms in groups.items())


def is_negative(node: Expression) -> bool:
    return isinstance(node, Call) and node.function == "-"


def summed(ranges: Iterable[Range], body: Expression) -> Expression:
    match body:
        case Call("-", (operand,)):
            return negated(summed(ranges, operand))
    for over in reversed(list(ranges)):
        body = body if body == NOTHING else Sum(over, body)
    return body


def product(factors: Iterable[Expression]) -> Expression:
    """A sign, the conditions, and then one fraction that begins with one number."""
    numbers: list[float] = []
    conditions: list[Expression] = []
    powers: Counter[Expression] = Counter()
    waiting = [(factor, 1) for factor in factors][::-1]
    while waiting:
        match waiting.pop():
            case Number(value), 1:
                numbers.append(value)
            case Call("-", (operand,)), 1:
                waiting += [(operand, 1), (Number(-1.0), 1)]
            case Product(inner), power:
                waiting += [(factor, power) for factor in reversed(inner)]
            case Call("/", (top, bottom)), power:
                waiting += [(bottom, -power), (top, power)]
            case Call("^", (base, Number(exponent))), power if exponent in range(2, 9):
                powers[base] += power * int(exponent)
            case (Condition() | Marked(mark="missing")) as factor, _:
                conditions.append(factor)
            case factor, power:
                powers[factor] += power
    above = [_raised(base, power) for base, power in powers.items() if power > 0]
    below = [_raised(base, -power) for base, power in powers.items() if power < 0]
    if 0 in numbers:
        return NOTHING
    scale = prod(numbers)
    above = above if abs(scale) == 1 else [Number(abs(scale)), *above]
    result = _side_by_side(
        conditions + ([Call("/", (_side_by_side(above), _side_by_side(below)))] if below else above)
    )
    return negated(result) if scale < 0 else result


def _raised(base: Expression, power: int) -> Expression:
    return base if power == 1 else Call("^", (base, Number(float(power))))


def _side_by_side(factors: list[Expression]) -> Expression:
    return Product(tuple(factors)) if len(factors) > 1 else factors[0] if factors else UNIT


def fresh_index(wish: str, taken: Collection[str]) -> str:
    letters = chain([wish], "ijklmnpqrsabcdefghuvwxyz", map(chr, count(ord("A"))))
    return next(each for each in letters if each.isalpha() and each not in taken)


def substitute(node: Expression, values: Mapping[str, Whole], taken: frozenset[str]) -> Expression:
    """Replace free indices. A bound index whose letter is `taken` gets another."""
    match node:
        case Read(_, subscripts, delay):
            moved = tuple(each.substitute(values) for each in subscripts)
            return replace(node, subscripts=moved, delay=delay.substitute(values))
        case Sum(over, body) | Softmax(over, body):
            index = fresh_index(over.index, taken)
            body = substitute(body, {**values, over.index: Whole.of(index)}, taken | {index})
            over = replace(over.substitute(values), index=index)
            if isinstance(node, Softmax):
                return Softmax(over, body, node.at.substitute(values))
            return Sum(over, body)
    return map_children(node, lambda child: substitute(child, values, taken))


def differential(
    node: Expression,
    leaf: Callable[[Read | Argument], Expression],
    result: Expression | None = None,
) -> Expression:
    """The change in `node`, given each leaf's. `result` is a shorter name for its value.

    A defined function has one argument, and `g'` is the slope of `g`. A softmax is a whole
    right-hand side, and so has a `result`.
    """

    def change(part: Expression) -> Expression:
        return differential(part, leaf)

    match node:
        case Read() | Argument():
            return leaf(node)
        case Add(terms):
            return total(map(change, terms))
        case Sum(over, body):
            return summed([over], change(body))
        case Product(factors):
            return total(
                product([*factors[:place], *factors[place + 1 :], change(factor)])
                for place, factor in enumerate(factors)
            )
        case Apply(function, (argument,)):
            return product([Apply(f"{function}'", (argument,)), change(argument)])
        case Softmax(over, body, at):
            assert isinstance(result, Read)
            other = replace(result, subscripts=(*result.subscripts[:-1], Whole.of(over.index)))
            mean = summed([over], product([other, change(body)]))
            own = substitute(change(body), {over.index: at}, at.names)
            return product([result, total([own, negated(mean)])])
        case Call("-", (operand,)):
            inner = change(operand)
            return total(map(negated, inner.terms)) if isinstance(inner, Add) else negated(inner)
        case Call("where", (condition, then, otherwise)):
            branches = [(holds(condition), then), (fails(condition), otherwise)]
            return total(product([taken, change(branch)]) for taken, branch in branches)
        case Call("clip", (value, low, high)):
            return change(Call("min", (Call("max", (value, low)), high)))
        case Call(_, arguments):
            return total(
                product([_slope(node, position, result or node), inner])
                for position, argument in enumerate(arguments)
                if (inner := change(argument)) != NOTHING
            )
    return NOTHING


def _slope(call: Call, position: int, result: Expression) -> Expression:
    meanings = dict(zip("abc", call.arguments, strict=False)) | {"y": result}
    *arguments, value = (
        float(each.value) if isinstance(each, Number) else Element(Array(name, (), "temporary"))
        for name, each in meanings.items()
    )
    return _from_scalar(slope(call.function, position, tuple(arguments), value), meanings)


def _from_scalar(scalar: Scalar, meanings: Mapping[str, Expression]) -> Expression:
    if isinstance(scalar, Element):
        return meanings[scalar.array.name]
    if not isinstance(scalar, Operation):
        return product([Number(scalar)])
    parts = tuple(_from_scalar(argument, meanings) for argument in scalar.arguments)
    match scalar.function, parts:
        case ("regular", (value, _)) | ("^", (value, Number(1))):
            return value
        case "where", (condition, Number(1), Number(0)):
            return holds(condition)
        case "where", (condition, Number(0), Number(1)):
            return fails(condition)
        case "*", _:
            return product(parts)
        case "+", _:
            return total(parts)
    return Call(scalar.function, parts)
