"""From a pass to a plan: which thread computes what, where arrays live, and where barriers go.

thread  One thread runs a whole sequence, with everything in registers.
block   A block runs a sequence. Each thread keeps the weights that it multiplies in registers.
wide    The same, with the weights read from memory in every step. It is correct at any size.

In a block, point p of a statement belongs to thread p * spacing, which is the only one to write
it, and the threads after it help with its sums. An array whose every element is only ever touched
by one thread stays in that thread's registers, and needs no barrier.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

from nsmgen.backends.cuda.passes import WARP, Pass, Port
from nsmgen.backends.cuda.ranges import Axis, box, flat, point_number, volume
from nsmgen.model.whole import Range, Whole, extremes
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Machine,
    Operation,
    Scalar,
    Statement,
    Term,
    arrays_written,
    elements,
)

Layout = Literal["thread", "block", "wide"]
Home = Literal["register", "shared", "scratch"]

# A thread has 255 registers of one word, and a block may have 48 KB of shared memory on any card.
LONE_PARAMETERS, LONE_SIGNALS, LONE_WIDTH = 32, 32, 8
FEW_WEIGHT_WORDS, MOST_WEIGHT_WORDS = 72, 160
SHARED_WORDS = 11 * 1024
BLOCK_THREADS, WIDE_THREADS = (32, 64, 128, 256), 512
SHORTEST_SHARE = 4  # a shuffle takes as long as several products, so fewer are not worth sharing


@dataclass(frozen=True)
class Walk:
    """One thread's part of an axis: `lanes` threads take turns, `run` neighbours at a time."""

    axis: Axis
    lanes: int = 1
    run: int = 1

    @property
    def trips(self) -> int:
        return -(-self.axis.count // self.lanes)


@dataclass(frozen=True)
class Part:
    """A term. If it is `joint`, all lanes add it up; if it has a `seed`, one column needs it."""

    body: Scalar
    walks: tuple[Walk, ...]
    joint: bool = False
    seed: Element | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(walk.axis for walk in self.walks)


@dataclass(frozen=True)
class Spread:
    """How a block's threads cover the points of a statement, in `rounds` turns."""

    axes: tuple[Axis, ...]
    spacing: int = 1
    rounds: int = 1


@dataclass(frozen=True)
class Task:
    statement: Statement
    loops: tuple[Range, ...]
    spread: Spread
    lanes: int
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Repeat:
    axis: Axis
    backwards: bool
    phases: Phases
    until: Element | None = None


Phases = tuple[tuple[Task | Repeat, ...], ...]  # a barrier ends each


@dataclass(frozen=True)
class Resident:
    """The values of `element` that one thread needs, in every step, for one term."""

    element: Element
    spread: Spread
    walks: tuple[Walk, ...]

    @property
    def count(self) -> int:
        return prod(walk.trips for walk in self.walks)


@dataclass(frozen=True)
class Access:
    """Two accesses to an array with the same `owner` reach any one element from the same thread."""

    element: Element
    writes: bool
    delays: tuple[int, int]
    owner: tuple[int, Whole] | None
    once: bool


@dataclass(frozen=True)
class Plan:
    schedule: Layout
    threads: int
    words: int
    backwards: bool
    entry: Phases
    step: Phases
    exit: Phases

    @cached_property
    def residents(self) -> list[Resident]:
        found = (
            Resident(read, task.spread, part.walks)
            for task in tasks(self.step)
            if self.schedule == "block" and not task.loops and task.spread.rounds == 1
            for part in task.parts
            if not part.seed
            for read in elements(part.body)
            if is_weight(read.array)
        )
        return list(dict.fromkeys(found))

    @cached_property
    def homes(self) -> dict[Array, Home]:
        uses = defaultdict(list)
        for task in tasks(self.entry + self.step + self.exit):
            for access in _accesses(task):
                uses[access.element.array].append(access)
        homes: dict[Array, Home] = {}
        room = SHARED_WORDS // self.words
        repeats = (item for phase in self.step for item in phase if isinstance(item, Repeat))
        read_by_all = {each.until.array for each in repeats if each.until}
        for array in sorted(uses, key=extent):
            if self.schedule == "thread" or (_is_private(uses[array]) and array not in read_by_all):
                homes[array] = "register"
            else:
                room -= extent(array) + 3  # with what alignment may waste
                homes[array] = "shared" if room >= 0 else "scratch"
        return homes


def suits_one_thread(machine: Machine) -> bool:
    arrays = {*machine.inputs.values(), *arrays_written(machine.step.forward)}
    edge = {*machine.stored, *machine.inputs.values(), *(y.array for y in machine.outputs.values())}
    return (
        sum(array.size for array in machine.parameters) <= LONE_PARAMETERS
        and sum(array.size * (array.depth + 1) for array in edge) <= LONE_SIGNALS
        and all(array.size <= LONE_WIDTH for array in arrays)
    )


def make_plan(source: Pass, words: int, schedule: Layout) -> Plan:
    """A `block` plan has the fewest threads that hold the weights, or is `wide` if none do."""

    def plan(chosen: Layout, threads: int) -> Plan:
        team = _Team(chosen, threads, words)
        entry, step, exit_ = map(team.phases, (source.entry, source.step, source.exit))
        return Plan(chosen, threads, words, source.backwards, entry, step, exit_)

    if schedule == "thread":
        return plan("thread", WARP)
    for threads in BLOCK_THREADS if schedule == "block" else ():
        tried, last = plan("block", threads), threads == BLOCK_THREADS[-1]
        crowded = [task for task in tasks(tried.step) if task.spread.rounds > 1]
        if any(map(_sums_weights, crowded)) if last else any(map(_computes, crowded)):
            continue
        held = words * sum(resident.count for resident in tried.residents)
        if held <= (MOST_WEIGHT_WORDS if last else FEW_WEIGHT_WORDS):
            return tried
    return plan("wide", WIDE_THREADS)


def tasks(phases: Phases) -> Iterator[Task]:
    for phase in phases:
        for item in phase:
            yield from tasks(item.phases) if isinstance(item, Repeat) else (item,)


def is_weight(array: Array) -> bool:
    return not array.varies and not array.derivative


def is_seed(array: Array) -> bool:
    """Whether it is a parameter's tangent, which is 1 in one place and 0 in all the others."""
    return not array.varies and array.derivative == "tangent"


def slots(array: Array) -> int:
    """The length of the ring that holds a signal's past: a power of two, to wrap with a mask."""
    return 1 << array.depth.bit_length()


def extent(array: Array) -> int:
    return slots(array) * array.size


@dataclass(frozen=True)
class _Team:
    schedule: Layout
    threads: int
    words: int

    def phases(self, block: Block, loops: tuple[Range, ...] = ()) -> Phases:
        """Each item runs in the earliest phase that what it depends on allows."""
        items = [self._item(item, loops) for item in block]
        if self.schedule == "thread":
            return (tuple(items),)
        fixed = {over.index for over in loops}
        phases: dict[int, list[Task | Repeat]] = defaultdict(list)
        seen: dict[Array, list[tuple[Access, int]]] = defaultdict(list)
        for item in items:
            accesses = [access for task in tasks(((item,),)) for access in _accesses(task)]
            level = max(
                (
                    earlier + (not _same_thread(access, other, fixed))
                    for access in accesses
                    for other, earlier in seen[access.element.array]
                    if _conflict(access, other)
                ),
                default=0,
            )
            phases[level].append(item)
            for access in accesses:
                seen[access.element.array].append((access, level))
        return tuple(tuple(phases[level]) for level in sorted(phases))

    def _item(self, item: Statement | Loop, loops: tuple[Range, ...]) -> Task | Repeat:
        if isinstance(item, Loop):
            (axis,) = box([item.over], loops)
            return Repeat(
                axis, item.backwards, self.phases(item.body, (*loops, item.over)), item.until
            )
        axes, around = box(item.ranges, loops), (*loops, *item.ranges)
        sums = [box(term.ranges, around) for term in item.terms]
        if self.schedule == "thread":
            pairs = zip(item.terms, sums, strict=True)
            parts = tuple(Part(term.body, tuple(map(Walk, over))) for term, over in pairs)
            return Task(item, loops, Spread(axes), 1, parts)

        seeds = [_seed(term.body) if term.ranges else None for term in item.terms]
        shared = [over for over, seed in zip(sums, seeds, strict=True) if over and not seed]
        spacing = min(WARP, _power_of_two(self.threads // volume(axes)))
        if self.schedule == "wide" and any(map(_runs_along_rows, item.terms)):
            spacing = WARP  # so that a warp reads neighbouring weights
        longest = max((axis.count for over in shared for axis in over), default=1)
        worthwhile = sum(map(volume, shared)) // SHORTEST_SHARE
        lanes = _power_of_two(min(spacing, worthwhile, 2 * longest - 1))
        parts = tuple(
            Part(term.body, self._walks(over, lanes), joint=True)
            if lanes > 1 and over and not seed
            else Part(term.body, tuple(map(Walk, over)), seed=seed)
            for term, over, seed in zip(item.terms, sums, seeds, strict=True)
        )
        rounds = -(-volume(axes) * spacing // self.threads)
        return Task(item, loops, Spread(axes, spacing, rounds), lanes, parts)

    def _walks(self, axes: Sequence[Axis], lanes: int) -> tuple[Walk, ...]:
        longest = max(reversed(axes), key=lambda axis: axis.count)
        run = 4 // self.words  # 16 bytes come from shared memory in one instruction
        if self.schedule == "wide" or longest != axes[-1] or longest.count % (lanes * run):
            run = 1
        return tuple(Walk(axis, lanes, run) if axis == longest else Walk(axis) for axis in axes)


def _power_of_two(limit: int) -> int:
    """The greatest that is within the limit, and at least 1."""
    return 1 << max(limit.bit_length() - 1, 0)


def _seed(body: Scalar) -> Element | None:
    """A parameter's tangent that is a factor of the body."""
    if isinstance(body, Operation) and body.function in ("*", "times", "-"):
        return next(filter(None, map(_seed, body.arguments)), None)
    return body if isinstance(body, Element) and is_seed(body.array) else None


def _runs_along_rows(term: Term) -> bool:
    summed = {over.index for over in term.ranges}
    weights = (read for read in elements(term.body) if is_weight(read.array))
    return any(
        read.array.shape[-1] >= WARP and read.subscripts[-1].names & summed
        for read in weights
        if read.subscripts
    )


def _computes(task: Task) -> bool:
    return any(isinstance(part.body, Operation) or part.walks for part in task.parts)


def _sums_weights(task: Task) -> bool:
    sums = (part for part in task.parts if part.walks)
    return any(is_weight(read.array) for part in sums for read in elements(part.body))


def _accesses(task: Task) -> Iterator[Access]:
    """What a task does to arrays that the kernel both writes and reads."""
    statement, spread = task.statement, task.spread
    found = [(statement.target, True, Term(0.0), False)] + [
        (read, False, term, part.joint)
        for term, part in zip(statement.terms, task.parts, strict=True)
        for read in elements(term.body)
    ]
    for element, writes, term, joint in found:
        if not isinstance(element.array, Port) and (writes or element.array.varies):
            shift = flat(element) - point_number(spread.axes)
            moving = shift.names - {over.index for over in task.loops}
            owner = None if joint or moving else (spread.spacing, shift)
            delays = extremes(element.delay, (*task.loops, *statement.ranges, *term.ranges))
            yield Access(element, writes, delays, owner, spread.rounds == 1)


def _conflict(one: Access, other: Access) -> bool:
    overlap = one.delays[0] <= other.delays[1] and other.delays[0] <= one.delays[1]
    return overlap and (one.writes or other.writes)


def _same_thread(one: Access, other: Access, fixed: set[str]) -> bool:
    """`fixed` are the indices of the loops that stand still between the two."""
    return one.owner is not None and one.owner == other.owner and one.owner[1].names <= fixed


def _is_private(accesses: Sequence[Access]) -> bool:
    return all(
        _same_thread(accesses[0], each, set()) and each.once and not each.element.delay.names
        for each in accesses
    )
