"""Sets of an array's elements, compared without listing them.

A region is the set of whole-number points whose coordinates, and the differences between them,
have bounds. That holds boxes and triangles exactly.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from nsmgen.model.whole import Range, Whole, extremes

Bound = tuple[int, int, float]  # (a, b, most): coordinate a - coordinate b <= most


@dataclass(frozen=True)
class Region:
    """Never empty. `most[a][b]` is the tightest bound; coordinate 0 is the constant 0."""

    most: tuple[tuple[float, ...], ...]

    @staticmethod
    def everywhere(rank: int) -> Region:
        axes = range(rank + 1)
        return Region(tuple(tuple(0 if a == b else inf for b in axes) for a in axes))

    @property
    def rank(self) -> int:
        return len(self.most) - 1

    def low(self, axis: int) -> float:
        return -self.most[0][axis + 1]

    def high(self, axis: int) -> float:
        return self.most[axis + 1][0]

    @property
    def corner(self) -> tuple[int, ...]:
        """The least value along every axis, which is itself a point of the region."""
        return tuple(int(self.low(axis)) for axis in range(self.rank))

    @property
    def breadth(self) -> float:
        """Smaller for a region that lies strictly inside this one."""
        return sum(map(sum, self.most))

    def last(self, rank: int) -> Region:
        """The points' last coordinates."""
        kept = [0, *range(self.rank - rank + 1, self.rank + 1)]
        return Region(tuple(tuple(self.most[a][b] for b in kept) for a in kept))

    def bounds(self) -> Iterator[Bound]:
        return ((a, b, most) for a, row in enumerate(self.most) for b, most in enumerate(row))

    def within(self, bounds: Iterable[Bound]) -> Region | None:
        table = self.most
        for a, b, most in bounds:
            if most + table[b][a] < 0:
                return None
            if most < table[a][b]:
                table = tuple(
                    tuple(
                        min(old, row[a] + most + onward)
                        for old, onward in zip(row, table[b], strict=True)
                    )
                    for row in table
                )
        return Region(table)

    def common(self, other: Region) -> Region | None:
        return self.within(other.bounds())

    def contains(self, other: Region) -> bool:
        return all(most <= self.most[a][b] for a, b, most in other.bounds())

    def without(self, other: Region) -> list[Region]:
        if not self.common(other):
            return [self]
        pieces, rest = [], self
        for a, b, most in other.bounds():
            if piece := rest.within([(b, a, -most - 1)]):
                pieces.append(piece)
                rest = rest.within([(a, b, most)]) or rest
        return pieces


def region_of(
    subscripts: Sequence[Whole], ranges: Sequence[Range], sizes: Mapping[str, int]
) -> Region | None:
    """The elements reached over nested ranges. Exact if no range ends at more than one index."""
    nest = [each.substitute(sizes) for each in ranges]
    rank = len(subscripts)
    places = {each.index: rank + 1 + depth for depth, each in enumerate(nest)}

    def between(place: int, first: Whole, last: Whole) -> Iterator[Bound]:
        for end, lower in ((first, True), (last, False)):
            others = [(places[name], end.coefficient(name)) for name in end.names]
            other, offset = 0, end.offset
            if len(others) == 1 and others[0][1] == 1:
                other = others[0][0]
            elif others:
                offset = extremes(end, nest)[not lower]
            yield (other, place, -offset) if lower else (place, other, offset)

    bounds = [
        bound for each in nest for bound in between(places[each.index], each.first, each.last)
    ]
    for place, subscript in enumerate(subscripts, 1):
        bounds += between(place, *[subscript.substitute(sizes)] * 2)
    region = Region.everywhere(rank + len(nest)).within(bounds)
    return region and Region(tuple(row[: rank + 1] for row in region.most[: rank + 1]))


def overlaps(regions: Sequence[Region], across: int | None = None) -> Iterator[tuple[int, int]]:
    """The places of the pairs that share an element, the earlier place first.

    With `across`, only pairs of one region before that place and one from it on.
    """
    axis = _telling_axis(regions)
    active: tuple[list[int], list[int]] = ([], [])
    for place in sorted(range(len(regions)), key=lambda each: _start(regions[each], axis)):
        region, side = regions[place], across is not None and place >= across
        others = active[across is not None and not side]
        if region.rank:
            others[:] = [each for each in others if regions[each].high(axis) >= region.low(axis)]
        for other in others:
            if region.common(regions[other]):
                yield min(place, other), max(place, other)
        active[side].append(place)


def uncovered(whole: Region, parts: Sequence[Region]) -> Region | None:
    """Some elements of `whole` that no part holds."""
    axis, left = _telling_axis(parts), [whole]
    for part in sorted(parts, key=lambda each: _start(each, axis)):
        for piece in left:
            if _start(piece, axis) < _start(part, axis):
                return piece
        left = [rest for piece in left for rest in piece.without(part)]
    return min(left, key=lambda piece: piece.corner, default=None)


def _start(region: Region, axis: int) -> float:
    return region.low(axis) if region.rank else 0


def _telling_axis(regions: Sequence[Region]) -> int:
    """The axis along which the regions differ most, so that a sweep compares few of them."""
    axes = range(regions[0].rank if regions else 0)
    return max(axes, key=lambda axis: len({each.low(axis) for each in regions}), default=0)
