"""The slope of each operation, from SymPy, and the chain rule's product.

SymPy sees only the formulas in `nsmgen.model.functions`, never a user's names or numbers, and its
results come back through an allow-list.
"""

from __future__ import annotations

from functools import cache, reduce
from typing import Any

from nsmgen.model.functions import FUNCTIONS, evaluate
from nsmgen.program.nodes import Operation, Scalar, call


def fold(function: str, *arguments: Scalar) -> Scalar:
    """An operation, computed now if it is of numbers alone."""
    numbers = [each for each in arguments if isinstance(each, float)]
    if function == "where" and isinstance(arguments[0], float):
        return arguments[1] if arguments[0] else arguments[2]
    if len(numbers) < len(arguments):
        return Operation(function, arguments)
    match function:
        case "+":
            return numbers[0] + numbers[1]
        case "*":
            return numbers[0] * numbers[1]
    return evaluate(function, *numbers)


def chain(derivative: Scalar, by: Scalar) -> Scalar:
    """A derivative times a slope, where 0 times anything is 0."""
    if derivative == 0.0 or by == 0.0:
        return 0.0
    match by:
        case 1.0:
            return derivative
        case -1.0:
            return call("-", derivative)
        case Operation("where", (condition, float(then), float(otherwise))):
            return call("where", condition, chain(derivative, then), chain(derivative, otherwise))
    return call("times", derivative, by)


def operand_slopes(operation: Operation, result: Scalar) -> list[tuple[Scalar, Scalar]]:
    """Each operand with the slope by it. `result` is the cheapest way to the operation's value."""
    match operation:
        case Operation("+", (left, right)):
            return [(left, 1.0), (right, 1.0)]
        case Operation("-", (operand,)):
            return [(operand, -1.0)]
        case Operation("*", (left, right)) if left == right:
            return [(left, call("*", 2.0, left))]
        case Operation("*", (left, right)):
            return [(left, right), (right, left)]
        case Operation("where", (condition, then, otherwise)):
            taken, passed = (call("where", condition, a, 1.0 - a) for a in (1.0, 0.0))
            return [(then, taken), (otherwise, passed)]
    return [
        (operand, slope(operation.function, position, operation.arguments, result))
        for position, operand in enumerate(operation.arguments)
        if not isinstance(operand, float)
    ]


def slope(function: str, position: int, arguments: tuple[Scalar, ...], result: Scalar) -> Scalar:
    """The slope of a row of `FUNCTIONS` by one of its arguments."""
    row = FUNCTIONS[function]
    if row.formula is None:
        return 0.0
    values = dict(zip("abc", arguments, strict=False)) | {"y": result}
    value = _from_sympy(_differentiate(function, "abc"[position]), values)
    return call("regular", value, result) if row.singular else value


@cache
def _differentiate(function: str, by: str) -> Any:
    import sympy  # takes half a second, which a spec with no functions need not wait for

    row = FUNCTIONS[function]
    symbols = {name: sympy.Symbol(name, real=True) for name in "abcy"}
    formula = sympy.sympify(row.formula, symbols)
    derivative = sympy.powsimp(sympy.diff(formula, symbols[by]))
    if row.rewrite is None:
        return derivative.xreplace({formula: symbols["y"]})
    old, new = (sympy.sympify(text, symbols) for text in row.rewrite)
    # The rewrite of sqrt brings in the magnitude of a result that is never negative.
    return sympy.factor(derivative.subs(old, new).subs(abs(symbols["y"]), symbols["y"]))


def _from_sympy(expression: Any, values: dict[str, Scalar]) -> Scalar:
    def convert(part: Any) -> Scalar:
        return _from_sympy(part, values)

    def combine(function: str, parts: Any) -> Scalar:
        return reduce(lambda left, right: fold(function, left, right), map(convert, parts))

    if expression.is_Symbol:
        return values[expression.name]
    if expression.is_Rational:
        return float(expression)
    if expression.is_Add:
        return combine(
            "+", sorted(expression.args, key=lambda term: term.could_extract_minus_sign())
        )
    if expression.is_Mul and expression.could_extract_minus_sign():
        negative = next((part for part in expression.args if part.is_Add), None)
        if negative is not None:  # y (1 - y) in place of -y (y - 1)
            return combine("*", [-expression / negative, -negative])
        return fold("-", convert(-expression))
    if expression.is_Mul or (expression.is_Pow and expression.exp == -1):
        above, below = expression.as_numer_denom()
        return combine("*", expression.args) if below == 1 else combine("/", (above, below))
    if expression.is_Pow:
        base, exponent = expression.args
        return combine("*", (base, base)) if exponent == 2 else combine("^", expression.args)
    if expression.is_Relational:
        return combine(expression.rel_op, expression.args)
    if expression.is_Piecewise:
        (then, condition), (otherwise, _) = expression.args
        return fold("where", convert(condition), convert(then), convert(otherwise))
    name = type(expression).__name__
    if name not in FUNCTIONS:
        raise NotImplementedError(f"SymPy's slope has {name} in it, which is not a built-in")
    return fold(name, *map(convert, expression.args))
