"""Ranges as CUDA wants them: boxes of known extent, with guards where a range is not fixed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from nsmgen.model.whole import ZERO, Range, Whole, extremes
from nsmgen.program.nodes import Block, Element, Loop, Statement, Term, map_elements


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


def in_loops(
    block: Block, loops: tuple[Range, ...] = ()
) -> Iterator[tuple[Statement, tuple[Range, ...]]]:
    """Each statement, with the ranges of the loops around it."""
    for item in block:
        if isinstance(item, Loop):
            yield from in_loops(item.body, (*loops, item.over))
        else:
            yield item, loops


def standard_indices(block: Block, names: Mapping[str, Whole] | None = None) -> Block:
    """Indices named i, j, k... by depth, so that statements that are alike compare equal."""

    def enter(
        ranges: Sequence[Range], outer: Mapping[str, Whole]
    ) -> tuple[tuple[Range, ...], Mapping[str, Whole]]:
        inner, renamed = dict(outer), []
        for over in ranges:
            index = "ijklmn"[len(inner)] if len(inner) < 6 else f"i{len(inner)}"
            renamed.append(replace(over.substitute(inner), index=index))
            inner[over.index] = Whole.of(index)
        return tuple(renamed), inner

    def element(read: Element, inner: Mapping[str, Whole]) -> Element:
        subscripts = tuple(subscript.substitute(inner) for subscript in read.subscripts)
        return Element(read.array, subscripts, read.delay.substitute(inner))

    def term(each: Term, outer: Mapping[str, Whole]) -> Term:
        ranges, inner = enter(each.ranges, outer)
        return Term(map_elements(each.body, lambda read: element(read, inner)), ranges)

    def rename(item: Statement | Loop) -> Statement | Loop:
        if isinstance(item, Loop):
            (over,), inner = enter([item.over], names or {})
            return Loop(over, standard_indices(item.body, inner), item.backwards)
        ranges, inner = enter(item.ranges, names or {})
        terms = tuple(term(each, inner) for each in item.terms)
        return replace(item, target=element(item.target, inner), ranges=ranges, terms=terms)

    return tuple(map(rename, block))
