"""The table of built-in functions and operators. Adding a function is adding a row."""

import math
from dataclasses import dataclass
from typing import Any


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
    slopes    The derivative by each argument, in Python, where SymPy's would lose digits.
    helpers   Python definitions that the NumPy text needs, which then go into the module.
    """

    arity: int
    numpy: str
    c: str = ""
    formula: str = ""
    rewrite: tuple[str, str] | None = None
    singular: bool = False
    cuda: str = ""
    slopes: tuple[str, ...] = ()
    helpers: str = ""


_ERROR_FUNCTION = '''\
def _erf(a, out=None):
    """NumPy has no error function, so Python's is applied to each element."""
    return np.positive(np.vectorize(math.erf, [DTYPE])(a), out=out)


def _gelu(a, out=None):
    return np.multiply(a, np.vectorize(math.erfc, [DTYPE])(a * -math.sqrt(0.5)) / 2, out=out)'''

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
    "erf": Function(
        1,
        "_erf({a})",
        "erf{f}(a)",
        "erf(a)",
        slopes=("1.1283791670955126 * gaussian(a)",),
        helpers=_ERROR_FUNCTION,
    ),
    "silu": Function(
        1,
        "np.divide({a}, 1 + np.exp(np.negative({a})))",
        "a < 0 ? a * exp{f}(a) / (1 + exp{f}(a)) : a / (1 + exp{f}(-a))",
        "a/(1 + exp(-a))",
        cuda="a / (1 + exp{f}(-a))",
        slopes=("logistic(a) + y * logistic(-a)",),
    ),
    "gelu": Function(
        1,
        "_gelu({a})",
        "a * (erfc{f}(a * -0.7071067811865476{f}) / 2)",  # 1 + erf loses the left tail
        "a*(1 + erf(a/sqrt(2)))/2",
        slopes=(
            "where(a < -1, y / a, 0.5 + 0.5 * erf(0.7071067811865476 * a))"
            " + 0.3989422804014327 * a * gaussian(0.7071067811865476 * a)",
        ),
        helpers=_ERROR_FUNCTION,
    ),
    "elu": Function(
        1,
        "np.add(np.maximum(0, {a}), np.expm1(np.minimum(0, {a})))",
        "a > 0 ? a : expm1{f}(a)",
        "Piecewise((a, a > 0), (exp(a) - 1, True))",
    ),
    "expm1": Function(1, "np.expm1({a})", "expm1{f}(a)", "exp(a) - 1"),
    "log1p": Function(1, "np.log1p({a})", "log1p{f}(a)", "log(1 + a)", singular=True),
    "log10": Function(
        1,
        "np.log10({a})",
        "log10{f}(a)",
        "log(a)/log(10)",
        singular=True,
        slopes=("0.4342944819032518 / a",),
    ),
    "asin": Function(
        1,
        "np.arcsin({a})",
        "asin{f}(a)",
        "asin(a)",
        singular=True,
        slopes=("1 / sqrt((1 - a) * (1 + a))",),
    ),
    "acos": Function(
        1,
        "np.arccos({a})",
        "acos{f}(a)",
        "acos(a)",
        singular=True,
        slopes=("-1 / sqrt((1 - a) * (1 + a))",),
    ),
    "atan2": Function(
        2,
        "np.arctan2({a}, {b})",
        "atan2{f}(a, b)",
        "atan2(a, b)",
        singular=True,
        slopes=(  # 1 / (a^2 + b^2) overflows, and dividing by the smaller one may be 0 / 0
            "where(abs(a) < abs(b), 1 / (b + a * (a / b)), b / a / (a + b * (b / a)))",
            "-where(abs(a) < abs(b), a / b / (b + a * (a / b)), 1 / (a + b * (b / a)))",
        ),
    ),
    "asinh": Function(1, "np.arcsinh({a})", "asinh{f}(a)", "asinh(a)", slopes=("1 / cosh(y)",)),
    "atanh": Function(
        1,
        "np.arctanh({a})",
        "atanh{f}(a)",
        "atanh(a)",
        singular=True,
        slopes=("1 / ((1 - a) * (1 + a))",),
    ),
    "floor": Function(1, "np.floor({a})", "floor{f}(a)", "floor(a)", slopes=("0",)),
    "round": Function(  # a half goes to the even neighbour
        1,
        "np.rint({a})",
        "rint{f}(a)",
        "Piecewise((2*floor((a + 1)/2), Eq(Mod(a, 1), 1/2)), (floor(a + 1/2), True))",
        slopes=("0",),
    ),
    "mod": Function(  # with the sign of b, as in Python
        2,
        "np.mod({a}, {b})",
        "fmod{f}(a, b) + ((a < 0) != (b < 0) && fmod{f}(a, b) != 0 ? b : 0)",
        "Mod(a, b)",
        slopes=("1", "round((y - a) / b)"),  # floor(a / b) can be one too many
    ),
    "heaviside": Function(
        1,
        "np.maximum(0, np.sign({a}))",
        "a > 0 ? 1 : a <= 0 ? 0 : a",
        "Piecewise((1, a > 0), (0, True))",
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

    row = FUNCTIONS[function]
    names: dict[str, Any] = {"np": np, "math": math, "DTYPE": np.float64}
    names |= zip("abc", map(np.float64, arguments), strict=False)
    exec(row.helpers, names)
    with np.errstate(all="ignore"):
        return float(eval(row.numpy.format(a="a", b="b", c="c"), names))
