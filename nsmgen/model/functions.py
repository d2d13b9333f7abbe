"""The table of built-in functions and operators. Adding a function is adding a row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Function:
    """A function of `a`, `b` and `c`, as each language writes it.

    numpy     An expression in which `{a}` stands for an argument.
    c         A C99 expression, in which `{f}` ends a library function's name in float32.
    formula   What SymPy differentiates.
    rewrite   A substitution that makes the derivative cheap and safe. `y` is the result.
    singular  Whether the derivative can be infinite or NaN where the value is finite. It then
              counts as 0 there.
    cuda      The expression in CUDA, where it is not the same as in C.
    """

    arity: int
    numpy: str
    c: str = ""
    formula: str = ""
    rewrite: tuple[str, str] | None = None
    singular: bool = False
    cuda: str = ""


BUILT_INS = {
    "logistic": Function(
        1,
        "1 / (1 + np.exp(-{a}))",
        "a < 0 ? exp{f}(a) / (1 + exp{f}(a)) : 1 / (1 + exp{f}(-a))",  # never overflows
        "1/(1 + exp(-a))",
        rewrite=("exp(-a)", "1/y - 1"),
        cuda="1 / (1 + exp{f}(-a))",  # keeps a warp's threads together
    ),
    "softplus": Function(
        1,
        "np.logaddexp(0, {a})",
        "(a > 0 ? a : 0) + log1p{f}(exp{f}(-fabs{f}(a)))",
        "log(1 + exp(a))",
        rewrite=("exp(a)", "1/(1/logistic(a) - 1)"),
    ),
    "gaussian": Function(
        1, "np.exp(-np.square({a}))", "exp{f}(-a * a)", "exp(-a**2)", singular=True
    ),
    "tanh": Function(1, "np.tanh({a})", "tanh{f}(a)", "tanh(a)"),
    "relu": Function(
        1, "np.maximum(0, {a})", "a <= 0 ? 0 : a", "Piecewise((0, a <= 0), (a, True))"
    ),
    "exp": Function(1, "np.exp({a})", "exp{f}(a)", "exp(a)"),
    "log": Function(1, "np.log({a})", "log{f}(a)", "log(a)", singular=True),
    "sqrt": Function(1, "np.sqrt({a})", "sqrt{f}(a)", "sqrt(a)", ("a", "y**2"), singular=True),
    "sin": Function(1, "np.sin({a})", "sin{f}(a)", "sin(a)"),
    "cos": Function(1, "np.cos({a})", "cos{f}(a)", "cos(a)"),
    "tan": Function(1, "np.tan({a})", "tan{f}(a)", "tan(a)"),
    "atan": Function(1, "np.arctan({a})", "atan{f}(a)", "atan(a)"),
    "sinh": Function(1, "np.sinh({a})", "sinh{f}(a)", "sinh(a)"),
    "cosh": Function(1, "np.cosh({a})", "cosh{f}(a)", "cosh(a)"),
    "abs": Function(1, "np.abs({a})", "fabs{f}(a)", "Abs(a)"),
    "sign": Function(1, "np.sign({a})", "a > 0 ? 1 : a < 0 ? -1 : a", "sign(a)"),
    "min": Function(
        2, "np.minimum({a}, {b})", "a <= b || a != a ? a : b", "Piecewise((a, a <= b), (b, True))"
    ),
    "max": Function(
        2, "np.maximum({a}, {b})", "a >= b || a != a ? a : b", "Piecewise((a, a >= b), (b, True))"
    ),
    # These three never reach a back end as calls, and are differentiated as what they become.
    "clip": Function(3, "np.minimum(np.maximum({a}, {b}), {c})"),  # a `min` of a `max`
    "where": Function(3, "np.where({a}, {b}, {c})"),  # the branch that is taken
    "pi": Function(0, "np.pi"),  # a number
}
ALIASES = {"sigmoid": "logistic"}
COMPARISONS = ("<", "<=", ">", ">=", "==")
OPERATORS = {
    "-": Function(1, "-{a}", formula="-a"),
    "/": Function(2, "{a} / {b}", formula="a/b", rewrite=("a", "y*b")),
    "^": Function(2, "np.power({a}, {b})", "pow{f}(a, b)", "a**b", singular=True),
    **{symbol: Function(2, f"{{a}} {symbol} {{b}}") for symbol in COMPARISONS},
}
FUNCTIONS = BUILT_INS | OPERATORS


def evaluate(function: str, *arguments: float) -> float:
    """The function's value, as a generated module would compute it: never an exception."""
    if function == "-":  # many specs need no more than this, and NumPy is slow to import
        return -float(arguments[0])
    import numpy as np

    code = FUNCTIONS[function].numpy.format(a="a", b="b", c="c")
    with np.errstate(all="ignore"):
        return float(
            eval(code, {"np": np}, dict(zip("abc", map(np.float64, arguments), strict=False)))
        )
