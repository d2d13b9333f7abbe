"""Finds the matrix products in a program, and brings together those that can be done together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from math import prod

from nsmgen.model.whole import ZERO, Range, Whole
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Operation,
    Statement,
    Term,
    arrays_read,
    arrays_written,
    fresh_name,
)


@dataclass(frozen=True)
class Product:
    """`left[i] += Σ_j matrix[i, j] right[j]`, or a gradient `matrix[i, j] += left[i] right[j]`.

    `i` and `j` run along the last axes of the two vectors. There is one such product for each value
    of the other indices: `blocks` write apart, as heads do, and `parts` add up, as taps do.
    """

    left: Element
    matrix: Element
    right: Element
    i: Range
    j: Range
    blocks: tuple[Range, ...]
    parts: tuple[Range, ...]

    @property
    def work(self) -> int:
        return prod(over.length.offset for over in (self.i, self.j, *self.blocks, *self.parts))


def as_product(statement: Statement) -> Product | None:
    """The product that a statement of one term is, if it is one."""
    match statement.terms:
        case (Term(Operation("*" | "times", (Element() as a, Element() as b)), summed),):
            ranges, target = statement.ranges + summed, statement.target
        case _:
            return None
    if statement.mode == "max" or any(over.names or over.first != ZERO for over in ranges):
        return None
    for left, matrix, right in permutations((target, a, b)):
        shaped = left.array.varies and right.array.varies and not matrix.array.varies
        if not shaped or right is target:
            continue
        i, j = _along(left, ranges), _along(right, ranges)
        if not (i and j) or i.index in right.indices or j.index in left.indices:
            continue
        if {i.index, j.index} <= matrix.indices:
            placed = {name for subscript in target.subscripts for name in subscript.names}
            others = [over for over in ranges if over not in (i, j)]
            blocks = tuple(over for over in others if over.index in placed)
            parts = tuple(over for over in others if over.index not in placed)
            return Product(left, matrix, right, i, j, blocks, parts)
    return None


def _along(vector: Element, ranges: tuple[Range, ...]) -> Range | None:
    """The range that walks along the last axis, and does nothing else."""
    *others, last = vector.delay, *vector.subscripts
    names = last.names.difference(*(each.names for each in others)) if others else frozenset()
    return next((over for over in ranges if over.index in names), None)


def separate_products(block: Block, wanted: Callable[[Statement], bool]) -> Block:
    """Gives the wanted terms of each statement a statement of their own."""
    taken = {array.name for array in arrays_read(block) + arrays_written(block)}

    def parts(item: Statement | Loop) -> Iterator[Statement | Loop]:
        if isinstance(item, Loop):
            yield item
            return
        own = tuple(term for term in item.terms if wanted(replace(item, terms=(term,))))
        rest = tuple(term for term in item.terms if term not in own)
        if not (own and rest):
            yield item
        elif item.mode == "+=":
            yield from (replace(item, terms=terms) for terms in (own, rest))
        else:
            name = fresh_name(f"{item.target.array.name}_product", taken)
            array = Array(name, tuple(over.length.offset for over in item.ranges), "temporary")
            total = Element(array, tuple(Whole.of(over.index) for over in item.ranges))
            yield replace(item, target=total, terms=own)
            yield replace(item, terms=(Term(total), *rest))

    return tuple(part for item in block for part in parts(item))


def gather_products(block: Block, wanted: Callable[[Statement], bool]) -> list[tuple[bool, Block]]:
    """The block as turns of other statements and of products, each marked if it is of products.

    Those of one turn do not wait for each other, as the gates of a cell do not.
    """
    turns: dict[int, list[Statement | Loop]] = defaultdict(list)
    last_read: dict[Array, int] = defaultdict(lambda: -1)
    last_written: dict[Array, int] = defaultdict(lambda: -1)
    for item in block:
        read, written = arrays_read([item]), arrays_written([item])
        waits = [*(last_written[a] for a in read + written), *(last_read[a] for a in written)]
        is_product = isinstance(item, Statement) and wanted(replace(item, terms=item.terms[:1]))
        turn = max(waits) + is_product
        turn += turn % 2 != is_product
        turns[turn].append(item)
        last_read |= {array: max(last_read[array], turn) for array in read}
        last_written |= dict.fromkeys(written, turn)
    return [(bool(turn % 2), tuple(items)) for turn, items in sorted(turns.items())]
