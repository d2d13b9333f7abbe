"""Sums and products of expressions, with zeros dropped and signs and factors tidied."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from math import prod

from nsmgen.model.nodes import Add, Call, Expression, Number, Product, Read, Sum
from nsmgen.model.whole import Range

NOTHING, UNIT = Number(0.0), Number(1.0)


@dataclass(frozen=True)
class Condition(Read):
    """1 if the two subscripts stand in the relation `name`, which is `=` or `<=`, and else 0.

    It occurs only while a derivative is worked out or printed, and never in a Model.
    """


def negated(node: Expression) -> Expression:
    match node:
        case Call("-", (operand,)):
            return operand
    return node if node == NOTHING else Call("-", (node,))


def total(terms: Iterable[Expression]) -> Expression:
    flat = chain.from_iterable(term.terms if isinstance(term, Add) else (term,) for term in terms)
    kept = tuple(term for term in flat if term != NOTHING)
    return Add(kept) if len(kept) > 1 else kept[0] if kept else NOTHING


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
            case Condition() as factor, _:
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
