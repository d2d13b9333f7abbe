"""From the deferred statements to the jobs of the kernel that sums the weights' gradients.

A job is a matrix product over a chunk of (sequence, step) rows, and each of its threads keeps a
small tile of the result in registers. A block stages a few rows in shared memory while it works on
the ones before. Jobs that add to one parameter write different layers of the partial sums, so
nothing needs an atomic.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

from nsmgen.derive.program import Block, Element, Scalar, Term, elements_read
from nsmgen.emit.c_scalar import c_comment, c_scalar
from nsmgen.emit.cuda_passes import WARP, Port
from nsmgen.emit.cuda_ranges import Axis, box, by_rows, flat, guards, in_loops, volume
from nsmgen.emit.cuda_schedule import SHARED_WORDS
from nsmgen.emit.cuda_text import Context, Lines, braces, coordinates, loop, only_if, plain_products
from nsmgen.whole import Range, Whole

TILE_WORDS, SIDES = 64, (1, 2, 4, 8)
RUN = 4  # neighbours that a thread takes together, so that one instruction loads them
MOST_WARPS = 12  # in a block, which leaves each thread 168 registers
FEWEST_ROWS, MOST_ROWS = 4, 16  # staged at a time
MOST_CHUNKS, MOST_PARTIAL_SUMS = 2048, 2**24

Stage = dict[tuple[Port, Whole], int]  # where a port at a delay starts in a staged row


@dataclass(frozen=True)
class Gradient:
    workers: int  # threads for each chunk
    tile: int  # numbers that a thread sums
    layers: int
    chunks: int  # at most
    staged_row: int
    staged_rows: int
    staging: Lines
    sums: Lines
    stores: Lines

    @property
    def blocks(self) -> int:
        return -(-self.workers // (MOST_WARPS * WARP))

    @property
    def threads(self) -> int:
        return -(-self.workers // (self.blocks * WARP)) * WARP


def write_gradient(deferred: Block, context: Context, parameters: int, words: int) -> Gradient:
    terms: dict[tuple[Element, tuple[Range, ...]], list[Term]] = {}
    for statement, loops in in_loops(deferred):
        terms.setdefault((statement.target, (*loops, *statement.ranges)), []).extend(
            statement.terms
        )
    jobs, layers = [], Counter[str]()
    for (target, ranges), summed in terms.items():
        name = target.array.name
        jobs.append(_Job(target, ranges, summed, layers[name], TILE_WORDS // words, context))
        layers[name] += 1
    room = SHARED_WORDS // words // 2  # for each of two sides
    stage, row = _stage(deferred, room // FEWEST_ROWS)
    crews, workers = _crews(jobs), 0
    sums: Lines = []
    stores: Lines = []
    for crew in crews:
        adding, storing, offset = [], [], 0
        for job in crew:
            adding += job.within(workers, job.add_row(offset, stage))
            storing += job.within(workers, job.store(offset))
            offset += job.size
        head = f"if (worker >= {workers} && worker < {workers + crew[0].warps * WARP})"
        sums += braces(head, _visit("staged.each(sides[side ^ 1], [&](const real* row, ", adding))
        stores += storing
        workers += crew[0].warps * WARP
    depth = max(layers.values(), default=0)
    return Gradient(
        workers=workers,
        tile=max((sum(job.size for job in crew) for crew in crews), default=0),
        layers=depth,
        chunks=min(max(MOST_PARTIAL_SUMS // max(depth * parameters, 1), 1), MOST_CHUNKS),
        staged_row=row,
        staged_rows=min(room // row, MOST_ROWS),
        staging=[
            f"nsm_stage<{port.size}>(row + {offset}, &{context.in_memory(_first(port, delay))});"
            for (port, delay), offset in stage.items()
        ],
        sums=sums,
        stores=stores,
    )


def _stage(deferred: Block, room: int) -> tuple[Stage, int]:
    """As many ports as fit, and their row's length. The others are read where they are."""
    reads = dict.fromkeys(
        (read.array, read.delay)
        for read in elements_read(deferred)
        if isinstance(read.array, Port) and not read.delay.names
    )
    stage, end = {}, 0
    for port, delay in sorted(reads, key=lambda read: read[0].size):
        if end + port.size <= room:
            stage[port, delay] = end
            end += port.size + -port.size % RUN
    return stage, max(end, 1)


def _first(port: Port, delay: Whole) -> Element:
    return Element(port, (Whole.of(0),) * len(port.shape), delay)


def _crews(jobs: Sequence["_Job"]) -> list[list["_Job"]]:
    """Jobs that take as many warps go to the same ones, while their tiles fit."""
    crews: list[list[_Job]] = []
    for job in sorted(jobs, key=lambda job: -job.size):
        for crew in crews:
            if crew[0].warps == job.warps and sum(each.size for each in [*crew, job]) <= job.room:
                crew.append(job)
                break
        else:
            crews.append([job])
    return crews


def _visit(opening: str, lines: Lines) -> Lines:
    head = f"{opening}const real* tape, const real* adjoints, int t)"
    return [*braces(head, lines)[:-1], "});"]


@dataclass(frozen=True)
class _Job:
    target: Element
    ranges: tuple[Range, ...]
    terms: list[Term]
    layer: int
    room: int  # for a tile, in numbers
    context: Context

    @cached_property
    def points(self) -> list[Axis]:
        return [axis for axis in box(self.ranges) if axis.index in self.target.indices]

    @cached_property
    def sides(self) -> tuple[int, ...]:
        """The tile along the first and the last axis that takes the fewest products and loads."""

        def cost(sides: tuple[int, ...]) -> int:
            warps = -(-volume(self._corners(sides)) // WARP)
            ragged = any(axis.count % side for axis, side in zip(self.points, sides, strict=True))
            loads = sum(side if ragged else -(-side // RUN) for side in sides)
            return warps * (prod(sides) + 2 * loads)

        ends = (0, len(self.points) - 1)
        options = product(*(SIDES if at in ends else (1,) for at in range(len(self.points))))
        return min((sides for sides in options if prod(sides) <= self.room), key=cost)

    @property
    def size(self) -> int:
        return prod(self.sides)

    @property
    def warps(self) -> int:
        return -(-volume(self._corners(self.sides)) // WARP)

    def within(self, first: int, lines: Lines) -> Lines:
        """The lines, in the job's own threads, if those begin at worker `first`."""
        corners = self._corners(self.sides)
        number = f"unsigned(worker - {first})"
        return [
            c_comment(f"the gradient of {self.target.array.name}"),
            *braces(f"if ({number} < {volume(corners)})", coordinates(number, corners) + lines),
        ]

    def add_row(self, offset: int, stage: Stage) -> Lines:
        def staged(read: Element) -> str:
            if isinstance(read.array, Port) and (read.array, read.delay) in stage:
                return f"row[{flat(read) + stage[read.array, read.delay]}]"
            return self.context.in_memory(read)

        return self._over_tile(self._add(self._sum(offset), plain_products, staged), "")

    def store(self, offset: int) -> Lines:
        def kept(total: str) -> str:
            # A point that the guards shut out has a total of 0, and may lie outside the parameter.
            place = self.context.place(self.target)
            return f"if ({total} != 0) partial[{self.layer} * PARAMETERS + {place}] = {total};"

        adding = self._add("total", lambda body: body, self.context.in_memory)
        again = _visit("rows.each([&](", adding)
        careful = self._over_tile(["real total = 0;", *again, kept("total")], "1")
        return [
            *braces(f"if (nsm_any_nan<{self.size}>(tile + {offset}))", careful),
            *braces("else", self._over_tile([kept(self._sum(offset))], "")),
        ]

    def _corners(self, sides: Sequence[int]) -> list[Axis]:
        return [
            Axis(axis.index + "0", 0, -(-axis.count // side))
            for axis, side in zip(self.points, sides, strict=True)
        ]

    def _sum(self, offset: int) -> str:
        pairs = zip(self.points, self.sides, strict=True)
        counters = [Whole.of(axis.index * 2 if side > 1 else 0) for axis, side in pairs]
        return f"tile[{by_rows(counters, self.sides) + offset}]"

    def _over_tile(self, lines: Lines, unroll: str) -> Lines:
        axes = zip(self.points, self._corners(self.sides), self.sides, strict=True)
        for axis, corner, side in reversed(list(axes)):
            index, counter = axis.index, axis.index * 2
            value = corner.index if side == 1 else f"{corner.index} * {side} + {counter}"
            if side > RUN:
                run = f"{corner.index} + {counter} / {RUN} * {corner.count}"
                value = f"({run}) * {RUN} + {counter} % {RUN}"
            inside = [f"{index} < {axis.first + axis.count}"] * bool(axis.count % side)
            value += f" + {axis.first}" * bool(axis.first)
            lines = [f"const int {index} = {value};", *only_if(inside, lines)]
            lines = loop(counter, 0, side, lines, unroll) if side > 1 else lines
        return lines

    def _add(
        self, total: str, form: Callable[[Scalar], Scalar], element: Callable[[Element], str]
    ) -> Lines:
        lines = []
        for term in self.terms:
            axes = [axis for axis in box(self.ranges) if axis not in self.points]
            axes += box(term.ranges, self.ranges)
            text = c_scalar(form(term.body), element, self.context.dtype)
            inner = only_if(guards(self.points) + guards(axes), [f"{total} += {text};"])
            for axis in reversed(axes):
                inner = loop(axis.index, axis.first, axis.count, inner, "1")
            lines += inner
        return lines
