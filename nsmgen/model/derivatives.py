"""The derivative of each row of the table of functions, derived by SymPy from the row's formula.

SymPy sees only those formulas, never a user's names or numbers, and its results come back through
an allow-list. Importing it takes longer than compiling most specs, so what it has derived is kept
in `derived.json`, under the formula. A new or changed formula is not there, and is derived afresh.
"""

from __future__ import annotations

import ast
import json
from functools import cache
from pathlib import Path
from typing import Any

from nsmgen.model.functions import FUNCTIONS, Function
from nsmgen.model.nodes import Add, Argument, Call, Expression, Number, Product

DERIVED = Path(__file__).with_name("derived.json")

_OPERATORS = {ast.Add: "+", ast.Mult: "*", ast.Div: "/", ast.Lt: "<"}

Tree = Any  # a name, a number, or a list of a function's name and its arguments


@cache
def partials(function: str) -> tuple[Expression, ...]:
    """The derivative by each argument, in terms of the arguments `a`, `b` and the result `y`."""
    row = FUNCTIONS[function]
    if row.slopes:
        return tuple(_expression(_written(ast.parse(s, mode="eval").body)) for s in row.slopes)
    if not row.formula:
        raise KeyError(f"{function} has no formula, and is differentiated as what it becomes")
    return tuple(map(_expression, _already_derived().get(key_of(row)) or derive(row)))


def key_of(row: Function) -> str:
    return row.formula + (" with {} = {}".format(*row.rewrite) if row.rewrite else "")


def derive(row: Function) -> list[Tree]:
    import sympy

    symbols = {name: sympy.Symbol(name, real=True) for name in "abcy"}
    formula, result = sympy.sympify(row.formula, symbols), symbols["y"]

    def by(argument: str) -> Any:
        derivative = sympy.powsimp(sympy.diff(formula, symbols[argument]))
        derivative = derivative.replace(sympy.DiracDelta, lambda *_: 0)  # a jump's is 0
        if row.rewrite is None:
            return derivative.xreplace({formula: result})
        old, new = (sympy.sympify(text, symbols) for text in row.rewrite)
        # The rewrite of sqrt brings in the magnitude of a result that is never negative.
        return sympy.factor(derivative.subs(old, new).subs(abs(result), result))

    return [_tree(by(argument)) for argument in "abc"[: row.arity]]


@cache
def _already_derived() -> dict[str, list[Tree]]:
    return dict(json.loads(DERIVED.read_bytes()))


def _tree(expression: Any) -> Tree:
    def call(function: str, *arguments: Any) -> Tree:
        return [function, *map(_tree, arguments)]

    if expression.is_Symbol:
        return expression.name
    if expression.is_number:
        return float(expression)
    if expression.is_Add:
        return call("+", *sorted(expression.args, key=lambda term: term.could_extract_minus_sign()))
    if expression.is_Mul and expression.could_extract_minus_sign():
        negative = next((part for part in expression.args if part.is_Add), None)
        if negative is not None:  # y (1 - y) in place of -y (y - 1)
            return call("*", -expression / negative, -negative)
        return call("-", -expression)
    if expression.is_Mul or (expression.is_Pow and expression.exp.is_negative):
        above, below = expression.as_numer_denom()
        return call("*", *expression.args) if below == 1 else call("/", above, below)
    if expression.is_Pow:
        base, exponent = expression.args
        if float(exponent.is_number and exponent) == 0.5:
            return call("sqrt", base)
        return call("*", base, base) if exponent == 2 else call("^", base, exponent)
    if expression.is_Relational:
        return call(expression.rel_op, *expression.args)
    if expression.is_Piecewise:
        (then, condition), (otherwise, _) = expression.args
        return call("where", condition, then, otherwise)
    name = type(expression).__name__.lower()
    if name not in FUNCTIONS:
        raise NotImplementedError(f"SymPy's derivative has {name} in it, which is not a built-in")
    return call(name, *expression.args)


def _written(node: ast.expr) -> Tree:
    """One of a row's `slopes`, with its operations in the written order."""
    match node:
        case ast.Name(name):
            return name
        case ast.Constant(int(value) | float(value)):
            return float(value)
        case ast.UnaryOp(ast.USub(), operand):
            return ["-", _written(operand)]
        case ast.BinOp(left, ast.Sub(), right):
            return ["+", _written(left), ["-", _written(right)]]
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return [_OPERATORS[type(operator)], _written(left), _written(right)]
        case ast.Call(ast.Name(function), arguments):
            return [function, *map(_written, arguments)]
    raise NotImplementedError(f"{ast.unparse(node)} cannot be part of a derivative")


def _expression(tree: Tree) -> Expression:
    match tree:
        case ["+", *terms]:
            return Add(tuple(map(_expression, terms)))
        case ["*", *factors]:
            return Product(tuple(map(_expression, factors)))
        case [function, *arguments]:
            return Call(function, tuple(map(_expression, arguments)))
    return Argument(tree) if isinstance(tree, str) else Number(tree)
