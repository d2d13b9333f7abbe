"""From the deferred statements to the jobs of the kernel that sums the weights' gradients.

A job is a matrix product over a chunk of (sequence, step) rows, and each of its threads keeps a
small tile of the result in registers. Jobs that add to one parameter write different layers of
the partial sums, so nothing needs an atomic.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from nsmgen.backends.cfamily.scalar import c_comment, c_scalar
from nsmgen.backends.cuda.passes import WARP
from nsmgen.backends.cuda.ranges import Axis, box, by_rows, guards, volume
from nsmgen.backends.cuda.text import (
    Context,
    Lines,
    braces,
    coordinates,
    loop,
    only_if,
    plain_products,
)
from nsmgen.model.whole import Range, Whole
from nsmgen.program.nodes import Block, Element, Scalar, Term, in_loops

TILE = (8, 4)  # along the first and the last axis
MOST_CHUNKS, MOST_PARTIAL_SUMS = 2048, 2**24


@dataclass(frozen=True)
class Gradient:
    lines: Lines
    workers: int  # threads for each chunk
    layers: int
    chunks: int  # at most

    @property
    def threads(self) -> int:
        return min(self.workers, 4 * WARP)

    @property
    def blocks(self) -> int:
        return -(-self.workers // self.threads)


def write_gradient(deferred: Block, context: Context, parameters: int) -> Gradient:
    jobs: dict[tuple[Element, tuple[Range, ...]], list[Term]] = {}
    for statement, loops in in_loops(deferred):
        jobs.setdefault((statement.target, (*loops, *statement.ranges)), []).extend(statement.terms)
    lines: Lines = []
    workers, layers = 0, Counter[str]()
    for (target, ranges), terms in jobs.items():
        name = target.array.name
        count, body = _job(target, ranges, terms, layers[name], context)
        lines.append(c_comment(f"the gradient of {name}"))
        head = f"if (worker >= {workers} && worker < {workers + count})"
        lines += braces(head, [f"const int own = worker - {workers};", *body])
        workers += -(-count // WARP) * WARP
        layers[name] += 1
    depth = max(layers.values(), default=0)
    chunks = MOST_PARTIAL_SUMS // max(depth * parameters, 1)
    return Gradient(lines, workers, depth, min(max(chunks, 1), MOST_CHUNKS))


def _each_row(lines: Lines, unroll: int) -> Lines:
    head = f"rows.each<{unroll}>([&](const real* tape, const real* adjoints, int t)"
    return [*braces(head, lines)[:-1], "});"]


def _job(
    target: Element, ranges: tuple[Range, ...], terms: list[Term], layer: int, context: Context
) -> tuple[int, Lines]:
    """How many threads a target takes, and what each does."""
    around = box(ranges)
    points = [axis for axis in around if axis.index in target.indices]
    sides = [1] * len(points)
    if len(points) > 1 and volume(points) >= WARP * prod(TILE):
        for end, most in zip((0, -1), TILE, strict=True):
            sides[end] = most if points[end].count >= 2 * most else 1
    corners = [
        Axis(axis.index + "0", axis.first, -(-axis.count // side))
        for axis, side in zip(points, sides, strict=True)
    ]
    counters = [
        Whole.of(axis.index * 2 if side > 1 else 0)
        for axis, side in zip(points, sides, strict=True)
    ]
    tile = f"tile[{by_rows(counters, sides)}]"

    def over_tile(lines: Lines, unroll: str) -> Lines:
        for axis, corner, side in reversed(list(zip(points, corners, sides, strict=True))):
            index, counter = axis.index, axis.index * 2
            if side == 1:
                lines = [f"const int {index} = {corner.index};", *lines]
                continue
            inside = [f"{index} < {axis.first + axis.count}"] * bool(axis.count % side)
            value = f"const int {index} = {corner.index} + {counter} * {corner.count};"
            lines = loop(counter, 0, side, [value, *only_if(inside, lines)], unroll)
        return braces("", lines)

    def add(total: str, form: Callable[[Scalar], Scalar]) -> Lines:
        lines = []
        for term in terms:
            axes = [axis for axis in around if axis not in points] + list(box(term.ranges, ranges))
            text = c_scalar(form(term.body), context.in_memory, context.dtype)
            inner = only_if(guards(points) + guards(axes), [f"{total} += {text};"])
            for axis in reversed(axes):
                inner = loop(axis.index, axis.first, axis.count, inner, "1")
            lines += inner
        return lines

    def store(total: str) -> str:
        # A point that the guards shut out has a total of 0, and may lie outside the parameter.
        return (
            f"if ({total} != 0) partial[{layer} * PARAMETERS + {context.place(target)}] = {total};"
        )

    careful = ["real total = 0;", *_each_row(add("total", lambda body: body), 1), store("total")]
    return volume(corners), [
        *coordinates("own", corners),
        f"real tile[{prod(sides)}] = {{}};",
        *_each_row(over_tile(add(tile, plain_products), ""), 2),
        *braces("if (nsm_any_nan(tile))", over_tile(careful, "1")),
        *braces("else", over_tile([store(tile)], "")),
    ]
