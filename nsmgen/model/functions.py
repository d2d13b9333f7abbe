"""The table of built-in functions and operators. Adding a function is adding a row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Function:
    """A function of `a`, `b`, `c`, whose result is called `y`.

    `formula` is what SymPy differentiates, and None means that every slope is 0. `rewrite` is a
    substitution that turns the slopes into a cheap, safe form. `singular` marks a slope that can
    be infinite or NaN where the value is finite. `libm` names the C library's function; a row
    without one has its own code in the templates, or is an operator.
    """

    arity: int
    numpy: str
    formula: str | None = None
    rewrite: tuple[str, str] | None = None
    singular: bool = False
    libm: str | None = None


BUILT_INS = {
    "logistic": Function(1, "1 / (1 + np.exp(-{a}))", "1/(1 + exp(-a))", ("exp(-a)", "1/y - 1")),
    "tanh": Function(1, "np.tanh({a})", "tanh(a)", libm="tanh"),
    "gaussian": Function(1, "np.exp(-np.square({a}))", "exp(-a**2)", singular=True),
    "relu": Function(1, "np.maximum(0, {a})", "Piecewise((0, a <= 0), (a, True))"),
    "softplus": Function(
        1, "np.logaddexp(0, {a})", "log(1 + exp(a))", ("exp(a)", "1/(1/logistic(a) - 1)")
    ),
    "exp": Function(1, "np.exp({a})", "exp(a)", libm="exp"),
    "log": Function(1, "np.log({a})", "log(a)", singular=True, libm="log"),
    "sqrt": Function(1, "np.sqrt({a})", "sqrt(a)", ("a", "y**2"), singular=True, libm="sqrt"),
    "sin": Function(1, "np.sin({a})", "sin(a)", libm="sin"),
    "cos": Function(1, "np.cos({a})", "cos(a)", libm="cos"),
    "tan": Function(1, "np.tan({a})", "tan(a)", libm="tan"),
    "atan": Function(1, "np.arctan({a})", "atan(a)", libm="atan"),
    "sinh": Function(1, "np.sinh({a})", "sinh(a)", libm="sinh"),
    "cosh": Function(1, "np.cosh({a})", "cosh(a)", libm="cosh"),
    "abs": Function(1, "np.abs({a})", "Abs(a)", libm="fabs"),
    "sign": Function(1, "np.sign({a})"),
    "min": Function(2, "np.minimum({a}, {b})", "Piecewise((a, a <= b), (b, True))"),
    "max": Function(2, "np.maximum({a}, {b})", "Piecewise((a, a >= b), (b, True))"),
    "clip": Function(3, "np.minimum(np.maximum({a}, {b}), {c})"),  # lowered to min and max
    "where": Function(3, "np.where({a}, {b}, {c})"),  # derivatives follow the branch taken
    "pi": Function(0, "np.pi"),
}
ALIASES = {"sigmoid": "logistic"}
COMPARISONS = ("<", "<=", ">", ">=")
OPERATORS = {
    "-": Function(1, "-{a}", "-a"),
    "/": Function(2, "{a} / {b}", "a/b", ("a", "y*b")),
    "^": Function(2, "np.power({a}, {b})", "a**b", singular=True, libm="pow"),
    **{symbol: Function(2, f"{{a}} {symbol} {{b}}") for symbol in COMPARISONS},
}
FUNCTIONS = BUILT_INS | OPERATORS


def evaluate(function: str, *arguments: float) -> float:
    """The function's value, as a generated module would compute it: never an exception."""
    import numpy as np

    code = FUNCTIONS[function].numpy.format(a="a", b="b", c="c")
    with np.errstate(all="ignore"):
        return float(
            eval(code, {"np": np}, dict(zip("abc", map(np.float64, arguments), strict=False)))
        )
