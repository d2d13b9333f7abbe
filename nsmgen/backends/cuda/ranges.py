"""Ranges as CUDA wants them: boxes of known extent, with guards where a range is not fixed."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from nsmgen.model.whole import ZERO, Range, Whole, extremes
from nsmgen.program.nodes import Element


@dataclass(frozen=True)
class Axis:
    """`count` values of an index from `first`. Only those that pass the guards are in the range."""

    index: str
    first: int
    count: int
    guards: tuple[str, ...] = ()


def box(ranges: Sequence[Range], outer: Sequence[Range] = ()) -> tuple[Axis, ...]:
    axes = []
    for depth, over in enumerate(ranges):
        around = (*outer, *ranges[:depth])
        first, last = extremes(over.first, around)[0], extremes(over.last, around)[1]
        ends = ((">=", over.first), ("<=", over.last))
        guards = tuple(f"{over.index} {sign} {end}" for sign, end in ends if end.names)
        axes.append(Axis(over.index, first, last - first + 1, guards))
    return tuple(axes)


def volume(axes: Sequence[Axis]) -> int:
    return prod(axis.count for axis in axes)


def guards(axes: Sequence[Axis]) -> list[str]:
    return [guard for axis in axes for guard in axis.guards]


def by_rows(positions: Sequence[Whole], shape: Sequence[int]) -> Whole:
    flat = ZERO
    for position, extent in zip(positions, shape, strict=True):
        flat = flat * extent + position
    return flat


def flat(element: Element) -> Whole:
    return by_rows(element.subscripts, element.array.shape)


def point_number(axes: Sequence[Axis]) -> Whole:
    positions = [Whole.of(axis.index) - axis.first for axis in axes]
    return by_rows(positions, [axis.count for axis in axes])
