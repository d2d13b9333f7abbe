"""The derivative of each operation by its operands, and the chain rule's product."""

from __future__ import annotations

from functools import partial, reduce

from nsmgen.model.derivatives import partials
from nsmgen.model.functions import FUNCTIONS, evaluate
from nsmgen.model.nodes import Add, Argument, Call, Expression, Number, children
from nsmgen.program.nodes import Operation, Scalar, call


def fold(function: str, *arguments: Scalar) -> Scalar:
    """An operation, computed now if it is of numbers alone."""
    numbers = [each for each in arguments if isinstance(each, float)]
    if function == "where" and isinstance(arguments[0], float):
        return arguments[1] if arguments[0] else arguments[2]
    if function == "detach" and numbers:
        return numbers[0]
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
        case Operation("detach"):
            return []
        case Operation("follow", (_, leader)):
            return [(leader, 1.0)]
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
    """The derivative of a row of `FUNCTIONS` by one of its arguments."""
    values = dict(zip("abc", arguments, strict=False)) | {"y": result}

    def lowered(expression: Expression) -> Scalar:
        match expression:
            case Number(value):
                return value
            case Argument(name):
                return values[name]
            case Call(name, parts):
                return fold(name, *map(lowered, parts))
        symbol = "+" if isinstance(expression, Add) else "*"
        return reduce(partial(fold, symbol), map(lowered, children(expression)))

    value = lowered(partials(function)[position])
    return call("regular", value, result) if FUNCTIONS[function].singular else value
