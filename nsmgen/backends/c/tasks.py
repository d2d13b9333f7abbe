"""Cuts a schedule into the tasks of the matrix layout: large products, and segments of the rest.

`templates/c/tasks.h` declares the tables that these fill.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from nsmgen.backends.c.storage import Storage
from nsmgen.backends.c.tiles import LONG, LONGEST_STEP, cost, parts_of
from nsmgen.model.whole import Range, Whole
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Statement,
    arrays_read,
    arrays_written,
    statements,
)
from nsmgen.schedule.nodes import Stage
from nsmgen.schedule.products import Product, as_product, gather_products

SMALLEST_MATRIX = 256  # elements; a smaller one is multiplied sooner in line than a call is set up


@dataclass(frozen=True)
class Task:
    """Neighbours with the same `loop`, unless that is 0, take each step in turn."""

    block: Block = ()
    multiplies: bool = False
    loop: int = 0


def is_large(statement: Statement) -> bool:
    product = as_product(statement)
    sides = [over.length.offset for over in (product.i, product.j)] if product else [0]
    return min(sides) >= LONG and prod(sides) >= SMALLEST_MATRIX


def large_work(block: Block) -> int:
    """The multiplications in a block's large products."""
    return sum(product.work for statement, product in _products(block) if is_large(statement))


def pass_tasks(stages: Sequence[Stage]) -> list[Task]:
    """The first and last are segments outside any loop, to take and give the caller's rows."""
    tasks = [Task()]
    for task in (*_turns(stages), Task()):
        last, both = tasks[-1], tasks[-1].block + task.block
        if last.multiplies or task.multiplies or last.loop or task.loop or len(both) > LONGEST_STEP:
            tasks.append(task)
        else:
            tasks[-1] = Task(both)
    return tasks


def _turns(stages: Sequence[Stage]) -> Iterator[Task]:
    for number, stage in enumerate(stages, 1):
        turns = [
            Task(part, multiplies)
            for multiplies, block in gather_products(stage.block, is_large)
            for part in ([block] if multiplies or len(block) <= LONGEST_STEP else parts_of(block))
        ]
        # A segment by itself has its own loop over the steps.
        loops = stage.in_loop and (len(turns) > 1 or any(turn.multiplies for turn in turns))
        yield from (replace(turn, loop=number * loops) for turn in turns)


def gradient_tasks(gradients: Block) -> tuple[list[Task], Block]:
    """The large products, of which no two in a task write one parameter; and the rest."""
    alone = tuple(each for item in gradients for each in _each_term(item))
    large = tuple(each for each in alone if isinstance(each, Statement) and is_large(each))
    rest = tuple(each for each in alone if each not in large)
    return [Task(block, multiplies=True) for _, block in gather_products(large, is_large)], rest


def _each_term(item: Statement | Loop) -> list[Statement | Loop]:
    """Statements of one term, which together do what this one does."""
    if isinstance(item, Loop):
        return [item]
    first, *others = item.terms
    return [replace(item, terms=(first,)), *(replace(item, terms=(t,), mode="+=") for t in others)]


def crossing(tasks: Iterable[Task]) -> list[Array]:
    """The arrays that must outlive a task's step."""
    met: Counter[Array] = Counter()
    for task in tasks:
        for array in dict.fromkeys(arrays_read(task.block) + arrays_written(task.block)):
            met[array] += 1 + task.multiplies
    return [array for array, count in met.items() if count > 1]


def work(task: Task, lanes: int) -> int:
    """For one step of one sequence, in the multiplications that a product does in that time."""
    if task.multiplies:
        return sum(product.work for _, product in _products(task.block))
    return cost(task.block, lanes) * lanes


def _products(block: Block) -> Iterator[tuple[Statement, Product]]:
    for statement in statements([each for item in block for each in _each_term(item)]):
        if product := as_product(statement):
            yield statement, product


class ProductTable:
    """Describes products to the C code, and gives each one's weights a place to be packed."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self.packed = 0  # numbers so far

    def rows(self, block: Block) -> list[dict[str, object]]:
        return [self._row(statement, product) for statement, product in _products(block)]

    def _row(self, statement: Statement, product: Product) -> dict[str, object]:
        storage, target = self._storage, statement.target.array
        left, right, i, j = product.left, product.right, product.i, product.j
        if not target.varies and _step(product.matrix, i) == 1:  # a gradient is stored along j
            left, right, i, j = right, left, j, i
        height, width = i.length.offset, j.length.offset
        blocks, parts = (
            prod(o.length.offset for o in each) for each in (product.blocks, product.parts)
        )
        pitch = width + 2 * (width % 16 == 0)  # or the panels would fight over sets of the cache
        only_for = -1
        if not target.varies:
            only_for = storage.machine.parameters.index(target.derived(""))
        elif target in storage.schedule.for_inputs:
            only_for = len(storage.machine.parameters)
        numbers = [height, width, _step(product.matrix, i), _step(product.matrix, j), blocks, parts]
        numbers += [only_for, int(statement.mode == "+="), self.packed, pitch]
        if target.varies:
            self.packed += blocks * parts * -(-height // storage.lanes) * storage.lanes * pitch
        corner = {i.index: 0, j.index: 0}
        return {
            "indices": [
                *self._indices("block", product.blocks),
                *self._indices("part", product.parts),
            ],
            "operands": [
                f"&{storage.element(_at(each, corner))}" for each in (left, product.matrix, right)
            ],
            "numbers": numbers,
        }

    def _indices(self, number: str, ranges: Sequence[Range]) -> Iterator[str]:
        inside = 1
        for over in reversed(ranges):
            yield f"{self._storage.names.index(over.index)} = {number} / {inside} % {over.length}"
            inside *= over.length.offset


def _at(element: Element, values: dict[str, int]) -> Element:
    return replace(element, subscripts=tuple(s.substitute(values) for s in element.subscripts))


def _step(matrix: Element, over: Range) -> int:
    """How far apart in memory neighbours along an index are."""
    place = Whole()
    for subscript, extent in zip(matrix.subscripts, matrix.array.shape, strict=True):
        place = place * extent + subscript
    return place.coefficient(over.index)
