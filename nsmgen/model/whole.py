"""Whole-number expressions in sizes and indices: shapes, subscripts, ranges and delays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import prod

Monomial = tuple[str, ...]


@dataclass(frozen=True)
class Whole:
    """A polynomial with integer coefficients, in a normal form: equal ones compare equal."""

    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def of(value: Whole | int | str) -> Whole:
        if isinstance(value, Whole):
            return value
        return _collect((((value,), 1) if isinstance(value, str) else ((), value),))

    def __add__(self, other: Whole | int) -> Whole:
        return _collect(self.terms + Whole.of(other).terms)

    def __sub__(self, other: Whole | int) -> Whole:
        return self + -Whole.of(other)

    def __neg__(self) -> Whole:
        return _collect(tuple([(monomial, -c) for monomial, c in self.terms]))

    def __mul__(self, other: Whole | int) -> Whole:
        pairs = product(self.terms, Whole.of(other).terms)
        return _collect(tuple((tuple(sorted(x + y)), a * b) for (x, a), (y, b) in pairs))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(name for monomial, _ in self.terms for name in monomial)

    @cached_property
    def offset(self) -> int:
        """The term that has no name in it."""
        return dict(self.terms).get((), 0)

    def coefficient(self, name: str) -> int:
        return dict(self.terms).get((name,), 0)

    def substitute(self, values: Mapping[str, Whole | int]) -> Whole:
        if values.keys().isdisjoint(self.names):
            return self
        total = Whole()
        for monomial, coefficient in self.terms:
            term = Whole.of(coefficient)
            for name in monomial:
                term *= Whole.of(values.get(name, name))
            total += term
        return total

    def value(self, values: Mapping[str, int]) -> int:
        return sum(c * prod(values[name] for name in monomial) for monomial, c in self.terms)

    def __str__(self) -> str:
        """As Python, C and the spec language all read it: `n_X - i + 1`."""
        text = ""
        for monomial, c in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            factors = ([str(abs(c))] if abs(c) != 1 or not monomial else []) + list(monomial)
            sign = (" - " if c < 0 else " + ") if text else ("-" if c < 0 else "")
            text += sign + " * ".join(factors)
        return text or "0"


@lru_cache(maxsize=4096)  # a spec has few different ones, and works them out over and over
def _collect(terms: tuple[tuple[Monomial, int], ...]) -> Whole:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    return Whole(tuple(sorted(term for term in totals.items() if term[1])))


ZERO, ONE = Whole.of(0), Whole.of(1)


@dataclass(frozen=True)
class Range:
    """An index and the values that it takes, both ends included. It may be empty."""

    index: str
    first: Whole
    last: Whole

    @property
    def names(self) -> frozenset[str]:
        """What the ends depend on."""
        return self.first.names | self.last.names

    @property
    def length(self) -> Whole:
        return self.last - self.first + 1

    def substitute(self, values: Mapping[str, Whole | int]) -> Range:
        return Range(self.index, self.first.substitute(values), self.last.substitute(values))


def extremes(whole: Whole, ranges: Iterable[Range]) -> tuple[int, int]:
    """Bounds on an affine `whole` over nested ranges, outermost first, that name no sizes."""
    low = high = whole
    for each in reversed(list(ranges)):
        index = each.index
        low = low.substitute({index: each.first if low.coefficient(index) > 0 else each.last})
        high = high.substitute({index: each.last if high.coefficient(index) > 0 else each.first})
    return low.offset, high.offset
