"""Vectors and matrices to work in, for algorithms that overwrite their own results."""

from collections.abc import Callable

from nsmgen.model.whole import ZERO, Range, Whole
from nsmgen.program.nodes import Array, Element, Loop, Scalar, Statement, Term, call


def minus(left: Scalar, right: Scalar) -> Scalar:
    return call("+", left, call("-", right))


def at(element: Element, *places: Range | Whole) -> Element:
    """Another element of the same array."""
    subscripts = (Whole.of(each.index) if isinstance(each, Range) else each for each in places)
    return Element(element.array, tuple(subscripts))


class Workspace:
    """`name` makes an array's name unique, and `count` gives an index as a number."""

    def __init__(self, name: Callable[[str], str], count: Callable[[Range], Element]) -> None:
        self.name, self.count = name, count
        self._ranges: dict[Array, tuple[Range, ...]] = {}

    def array(self, name: str, *ranges: Range) -> Element:
        array = Array(self.name(name), tuple(over.last.offset + 1 for over in ranges), "temporary")
        self._ranges[array] = ranges
        return at(Element(array), *ranges)

    def set(self, target: Element, body: Scalar, *summed: Range) -> Statement:
        return Statement(target, self._ranges[target.array], (Term(body, summed),))

    def same(self, one: Range, other: Range | Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        place = self.count(other) if isinstance(other, Range) else other
        return call("where", call("==", self.count(one), place), then, otherwise)

    def invert(self, matrix: Element, i: Range, j: Range) -> tuple[list[Statement | Loop], Element]:
        """Gauss-Jordan elimination with partial pivoting, which overwrites `matrix`.

        Rows are chosen by conditions, not by subscripts, so sequences can share a vector's lanes.
        """
        inverse = self.array("inverse", i, j)
        if i.last == ZERO:
            return [self.set(inverse, call("/", 1.0, matrix))], inverse
        k = Range("pivot", ZERO, i.last)
        below = (Range(i.index, Whole.of(k.index), i.last),)
        peak, chosen, pivot = (self.array(name) for name in ("peak", "pivot_row", "pivot"))
        column, size = self.array("column", i), call("abs", at(matrix, i, k))
        best = call("where", call("<", size, peak), self.count(k), self.count(i))
        body = [
            Statement(peak, (), (Term(size, below),), "max"),
            Statement(chosen, (), (Term(best, below),), "max"),
            self.set(pivot, self.same(i, chosen, at(matrix, i, k), 0.0), i),
            self.set(column, self.same(i, chosen, at(matrix, k, k), at(matrix, i, k))),
        ]
        for side in matrix, inverse:
            old, row = self.array("old_row", j), self.array("row", j)
            body += [
                self.set(old, at(side, k, j)),
                self.set(row, self.same(i, chosen, side, 0.0), i),
                self.set(row, call("/", row, pivot)),
                self.set(side, minus(self.same(i, chosen, old, side), call("*", column, row))),
                Statement(at(side, k, j), (j,), (Term(row),)),
            ]
        return [self.set(inverse, self.same(i, j, 1.0, 0.0)), Loop(k, tuple(body))], inverse
