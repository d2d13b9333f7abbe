"""Prints one statement as whole-array NumPy.

An index becomes an axis where it can. One that is a delay, ends another's range or walks a
diagonal becomes a Python loop. Signals have leading axes (time, columns, batch) before their own.
"""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from nsmgen.backends.cfamily.scalar import ADD, ATOM, INFIX, MULTIPLY, NEGATE
from nsmgen.backends.names import Names
from nsmgen.model.functions import FUNCTIONS
from nsmgen.model.whole import Range, Whole, extremes
from nsmgen.program.nodes import Array, Element, Operation, Scalar, Statement, Term, elements

TEMPLATES = {name: row.numpy for name, row in FUNCTIONS.items()} | {
    "times": "times({a}, {b})",
    "regular": "_regular({a}, {b})",
    "isnan": "np.isnan({a})",
    "logistic": "_logistic({a})",
}


@dataclass(frozen=True)
class Code:
    text: str
    level: int = ATOM
    takes_out: bool = False  # a call that can write its result in place

    def at(self, level: int) -> str:
        return self.text if self.level >= level else f"({self.text})"


def python_number(value: float) -> str:
    if math.isfinite(value):
        return repr(value)
    return "np.nan" if math.isnan(value) else "np.inf" if value > 0 else "-np.inf"


@dataclass
class Place:
    """Inside the time loop or outside it. `moment` is an element's subscript along time, if any."""

    names: Names
    moment: Callable[[Element], str | None]
    in_loop: bool = False
    transposed: dict[str, str] = field(default_factory=dict)  # copies to make before the loop
    named: dict[tuple[Array, Whole], str] = field(default_factory=dict)  # by delay

    def name_repeats(self, met: Iterable[Element], suffix: str) -> dict[str, str]:
        """Names, and their values. On small arrays, subscripts take a fifth of a step's time."""
        values = {}
        for (array, delay), count in Counter((each.array, each.delay) for each in met).items():
            if count > 1:
                whole = self.names.array(array)
                self.named[array, delay] = name = self.names.claim(
                    (whole, suffix), f"{whole}_{suffix}"
                )
                values[name] = f"{whole}[{self.moment(Element(array, (), delay))}]"
        return values

    def loop(self, over: Range, backwards: bool = False) -> str:
        first, stop = self.names.whole(over.first), self.names.whole(over.last + 1)
        values = f"range({stop})" if first == "0" else f"range({first}, {stop})"
        values = f"reversed({values})" if backwards else values
        return f"for {self.names.index(over.index)} in {values}"

    def transpose(self, matrix: str) -> str:
        """Small products are much faster with a matrix that is transposed in memory too."""
        if not (self.in_loop and matrix.isidentifier()):
            return f"{matrix}.T"
        return self.transposed.setdefault(matrix, self.names.claim((matrix, ".T"), f"{matrix}_T"))


class StatementPrinter:
    def __init__(self, statement: Statement, outer: tuple[Range, ...], place: Place) -> None:
        self._statement, self._place, self._names = statement, place, place.names
        self._looped = _looped_indices(statement, outer)
        self.loops = [over for over in statement.ranges if over.index in self._looped]
        self._ranges = self._as_axes(statement.ranges)
        self._axes = self._axes_of(statement.target)

    def target(self) -> str:
        return self._element(self._statement.target)

    def terms(self) -> list[Code]:
        return [self._term(term) for term in self._statement.terms]

    def _as_axes(self, ranges: tuple[Range, ...]) -> dict[str, Range]:
        return {over.index: over for over in ranges if over.index not in self._looped}

    def _axes_of(self, element: Element) -> list[str]:
        return [i for each in element.subscripts for i in each.names if i in self._ranges]

    def _element(self, element: Element) -> str:
        array = element.array
        parts = list(map(self._subscript, element.subscripts, array.shape))
        if all(part == ":" for part in parts):
            parts = []
        elif _has_leading_axes(array):
            parts.insert(0, "...")
        name = self._place.named.get((array, element.delay))
        if not name and (moment := self._place.moment(element)):
            parts.insert(0, moment)
        return (name or self._names.array(array)) + (f"[{', '.join(parts)}]" if parts else "")

    def _subscript(self, subscript: Whole, extent: int) -> str:
        for index in subscript.names & self._ranges.keys():
            over = self._ranges[index]
            first = self._names.whole(subscript.substitute({index: over.first}))
            end = subscript.substitute({index: over.last}) + 1
            stop = self._names.whole(end)
            if any(coefficient < 0 for _, coefficient in end.terms):
                stop = f"max({stop}, 0)"  # Python would count a negative end from the back
            return f"{'' if first == '0' else first}:{'' if stop == str(extent) else stop}"
        return self._names.whole(subscript)

    def _term(self, term: Term) -> Code:
        summed = self._as_axes(term.ranges)
        self._ranges = self._as_axes(self._statement.ranges) | summed
        code = self._contraction(term.body, list(summed)) or self._reduction(
            term.body, list(summed)
        )
        if loops := [self._place.loop(over) for over in term.ranges if over.index in self._looped]:
            loop = " ".join(loops)
            if self._statement.mode == "max":
                return Code(f"np.max([{code.text} {loop}], axis=0, initial=-np.inf)")
            return Code(f"sum({code.text} {loop})")
        return code

    @property
    def _gathers(self) -> bool:
        """Whether the target is a parameter's gradient, which sums over time and the batch."""
        return not self._statement.target.array.varies

    def _reduction(self, body: Scalar, summed: list[str]) -> Code:
        code = self._scalar(body, self._axes + summed)
        axes = ([0, 1] if self._gathers else []) + list(range(-len(summed), 0))
        if not axes:
            return code
        along = f"axis={axes[0] if len(axes) == 1 else tuple(axes)}"
        if self._statement.mode == "max":
            return Code(f"{code.at(ATOM)}.max({along}, initial=-np.inf)")
        return Code(f"{code.at(ATOM)}.sum({along})")

    def _contraction(self, body: Scalar, summed: list[str]) -> Code | None:
        """A product of two elements that BLAS or einsum can sum without forming it."""
        if not isinstance(body, Operation) or body.function not in ("*", "times"):
            return None
        factors = [each for each in body.arguments if isinstance(each, Element)]
        if len(factors) < 2 or self._statement.mode == "max" or not (summed or self._gathers):
            return None
        factors.sort(key=lambda factor: not _has_leading_axes(factor.array))
        left, right = map(self._element, factors)
        first, second = map(self._axes_of, factors)
        leading = [_has_leading_axes(factor.array) for factor in factors]
        if not set(self._axes) <= {*first, *second} or (self._gathers and not all(leading)):
            return None
        careful = body.function == "times"
        if self._gathers and len(first) == len(second) == 1 and first + second == self._axes:
            return Code(f"dot(_rows({left}).T, _rows({right}))")
        if not self._gathers and len(summed) == 1 and first == summed and not leading[1]:
            if len(self._axes) == 1 and second == self._axes + summed:
                right, second = self._place.transpose(right), second[::-1]
            if len(self._axes) <= 1 and second == summed + self._axes:
                return self._matrix_product(left, right, careful)
        letters = _letters([*first, *second])
        ahead = "tT" if self._gathers else "..."
        operands = [
            (ahead if leads else "") + "".join(map(letters.__getitem__, axes))
            for axes, leads in zip((first, second), leading, strict=True)
        ]
        result = "..." if any(leading) and not self._gathers else ""
        signature = f"{','.join(operands)}->{result}{''.join(map(letters.__getitem__, self._axes))}"
        return Code(f'{"einsum" if careful else "np.einsum"}("{signature}", {left}, {right})')

    def _matrix_product(self, left: str, right: str, careful: bool) -> Code:
        if careful:
            return Code(f"dot({left}, {right})")
        # The method has half the overhead of the operator, but is slow with more than two axes.
        if self._place.in_loop:
            return Code(f"{left}.dot({right})")
        return Code(f"_matmul({left}, {right})")

    def _aligned(self, element: Element, axes: list[str]) -> str:
        text, own = self._element(element), self._axes_of(element)
        ordered, leads = [axis for axis in axes if axis in own], _has_leading_axes(element.array)
        if own != ordered:
            letters = _letters(own)
            old, new = ("".join(map(letters.__getitem__, each)) for each in (own, ordered))
            plain = len(own) == 2 and not leads
            text = f"{text}.T" if plain else f'np.einsum("...{old}->...{new}", {text})'
        parts = [":" if axis in own else "None" for axis in axes]
        while not leads and parts[:1] == ["None"]:
            parts.pop(0)
        return f"{text}[{', '.join(['...', *parts])}]" if "None" in parts else text

    def _scalar(self, scalar: Scalar, axes: list[str]) -> Code:
        if isinstance(scalar, Element):
            return Code(self._aligned(scalar, axes))
        if not isinstance(scalar, Operation):
            text = python_number(scalar)
            return Code(text, NEGATE if text.startswith("-") else ATOM)
        match scalar:
            case Operation("at", operands):
                return self._scalar(Operation("==", operands), axes)
            case Operation("-", (operand,)):
                return Code(f"-{self._scalar(operand, axes).at(ATOM)}", NEGATE)
            case Operation("+", (left, Operation("-", (right,)))):
                a, b = self._scalar(left, axes), self._scalar(right, axes)
                return Code(f"{a.at(ADD)} - {b.at(MULTIPLY)}", ADD)
            case Operation("*", (left, right)) if left == right:
                return Code(f"np.square({self._scalar(left, axes).text})")
        codes = [self._scalar(argument, axes) for argument in scalar.arguments]
        if (level := INFIX.get(scalar.function)) is not None:
            return Code(f"{codes[0].at(level)} {scalar.function} {codes[1].at(level + 1)}", level)
        if scalar.function == "where" and all(isinstance(a, float) for a in scalar.arguments[1:]):
            codes[1:] = [Code(f"DTYPE.type({code.text})") for code in codes[1:]]
        text = TEMPLATES[scalar.function].format(
            **{k: c.text for k, c in zip("abc", codes, strict=False)}
        )
        return Code(text, takes_out=scalar.function not in ("where", "regular"))


def _has_leading_axes(array: Array) -> bool:
    return array.varies or array.derivative == "tangent"


def _letters(indices: list[str]) -> dict[str, str]:
    """A letter that einsum accepts for each index: its own, if it can."""
    allowed = [letter for letter in string.ascii_letters if letter not in "tT"]
    spare = (letter for letter in allowed if letter not in indices)
    return {index: index if index in allowed else next(spare) for index in dict.fromkeys(indices)}


def _looped_indices(statement: Statement, outer: tuple[Range, ...]) -> set[str]:
    looped: set[str] = set()
    for term in statement.terms:
        ranges = statement.ranges + term.ranges
        read = list(elements(term.body))
        looped.update(*(over.names for over in ranges))
        looped |= {over.index for over in term.ranges}.difference(*(e.indices for e in read))
        for element in (statement.target, *read):
            uses = Counter(index for each in element.subscripts for index in each.names)
            looped |= element.delay.names | {index for index in uses if uses[index] > 1}
            for subscript, extent in zip(element.subscripts, element.array.shape, strict=True):
                low, high = extremes(subscript, outer + ranges)
                if low < 0 or high >= extent:  # only an empty inner range keeps this in bounds
                    looped |= {over.index for over in ranges}
    return looped
