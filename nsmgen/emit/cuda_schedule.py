"""From a pass to a plan: which thread computes what, where arrays live, and where barriers go.

thread  One thread runs a whole sequence, with everything in registers.
block   A block runs a sequence. Each thread keeps the weights that it multiplies in registers.
wide    The same, with the weights read from memory in every step. It is correct at any size.

In a block, point p of a statement belongs to thread p * spacing, which is the only one to write
it, and the threads after it help with its sums. An array whose every element is only ever touched
by one thread stays in that thread's registers, and needs no barrier.

A block may have several seats, each a sequence with a team of threads of its own. The seats then
hold one copy of the weights between them, and each adds up its share for all of them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Literal

from nsmgen.derive.program import (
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
from nsmgen.emit.cuda_passes import WARP, Pass, Port
from nsmgen.emit.cuda_ranges import Axis, box, flat, point_number, volume
from nsmgen.whole import Range, Whole, extremes

Schedule = Literal["thread", "block", "wide"]
Home = Literal["register", "shared", "scratch"]

# A thread has 255 registers of one word, and a block may have 48 KB of shared memory on any card.
LONE_PARAMETERS, LONE_SIGNALS, LONE_WIDTH = 32, 32, 8
FEW_WEIGHT_WORDS, TIGHT_WEIGHT_WORDS, MOST_WEIGHT_WORDS = 72, 80, 160
SHARED_WORDS = 11 * 1024
BLOCK_THREADS, WIDE_THREADS = (32, 64, 128, 256), 512
SEATS = (4, 2, 1)
MOST_ROUNDS = 4  # that are unrolled, which lets their weights stay in registers
SHORTEST_SHARE = 4  # a shuffle takes as long as several products, so fewer are not worth sharing


@dataclass(frozen=True)
class Walk:
    """One thread's part of an axis: `lanes` threads take turns, `run` neighbours at a time."""

    axis: Axis
    lanes: int = 1
    run: int = 1
    seats: int = 1  # that the lanes are drawn from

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

    @property
    def unrolled(self) -> bool:
        return 1 < self.rounds <= MOST_ROUNDS


@dataclass(frozen=True)
class Task:
    statement: Statement
    loops: tuple[Range, ...]
    spread: Spread
    lanes: int
    parts: tuple[Part, ...]
    pooled: bool = False  # whether all the seats share its joint parts

    @property
    def joint(self) -> list[Part]:
        return [part for part in self.parts if part.joint]


@dataclass(frozen=True)
class Repeat:
    axis: Axis
    backwards: bool
    phases: Phases


Phases = tuple[tuple[Task | Repeat, ...], ...]  # a barrier ends each


@dataclass(frozen=True)
class Resident:
    """The values of `element` that one thread needs, in every step, for one term."""

    element: Element
    spread: Spread
    walks: tuple[Walk, ...]

    @property
    def count(self) -> int:
        return self.spread.rounds * prod(walk.trips for walk in self.walks)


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
    schedule: Schedule
    members: int  # threads for each seat
    seats: int
    words: int
    backwards: bool
    entry: Phases
    step: Phases
    exit: Phases

    @property
    def held(self) -> int:
        """The registers that hold weights, in each thread."""
        return self.words * sum(resident.count for resident in self.residents)

    @property
    def is_tight(self) -> bool:
        """Whether two of its blocks fit on a multiprocessor only if they spare registers."""
        full = self.members * self.seats == BLOCK_THREADS[-1]
        return full and self.seats > 1 and self.words == 1 and self.held <= TIGHT_WEIGHT_WORDS

    @property
    def keeps_weights(self) -> bool:
        rolled = (task for task in tasks(self.step) if task.spread.rounds > MOST_ROUNDS)
        return self.held <= MOST_WEIGHT_WORDS and not any(map(_sums_weights, rolled))

    @cached_property
    def residents(self) -> list[Resident]:
        found = (
            Resident(read, task.spread, part.walks)
            for task in tasks(self.step)
            if self.schedule == "block" and not task.loops and task.spread.rounds <= MOST_ROUNDS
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
        room = SHARED_WORDS // self.words // self.seats
        for array in sorted(uses, key=extent):
            if self.schedule == "thread" or _is_private(uses[array]):
                homes[array] = "register"
            else:
                room -= padded(array)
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


def make_plan(source: Pass, words: int, schedule: Schedule) -> Plan:
    """A `block` plan has the fewest threads that hold the weights, or is `wide` if none do."""
    if schedule == "thread":
        return _Team("thread", WARP, words).plan(source)
    for threads in BLOCK_THREADS if schedule == "block" else ():
        tried = _Team("block", threads, words).plan(source)
        crowded = any(task.spread.rounds > 1 and _computes(task) for task in tasks(tried.step))
        roomy = tried.held <= FEW_WEIGHT_WORDS and not crowded
        if tried.keeps_weights and (roomy or threads == BLOCK_THREADS[-1]):
            return tried
    return _Team("wide", WIDE_THREADS, words).plan(source)


def seated_plan(source: Pass, alone: Plan) -> Plan | None:
    """A plan for many sequences, with as few threads for each as its signals keep busy."""
    if alone.schedule != "block":
        return None
    sizes = [volume(task.spread.axes) for task in tasks(alone.step)]
    rows = [array.size for array in alone.homes if array.depth]
    needed = max([*rows, -(-max(sizes) // MOST_ROUNDS)])
    for seats in SEATS:
        members = needed + -needed % (WARP // seats)
        if members < alone.members and members * seats <= BLOCK_THREADS[-1]:
            tried = _Team("block", members, alone.words, seats).plan(source)
            if tried.keeps_weights and "scratch" not in tried.homes.values():
                return tried
    return None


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


def padded(array: Array) -> int:
    """Its room in shared memory. With seats 16 banks apart, their pooled reads do not collide."""
    return extent(array) + (16 - extent(array)) % 32


@dataclass(frozen=True)
class _Team:
    schedule: Schedule
    members: int
    words: int
    seats: int = 1

    def plan(self, source: Pass) -> Plan:
        phases = map(self.phases, (source.entry, source.step, source.exit))
        return Plan(self.schedule, self.members, self.seats, self.words, source.backwards, *phases)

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
            return Repeat(axis, item.backwards, self.phases(item.body, (*loops, item.over)))
        axes, around = box(item.ranges, loops), (*loops, *item.ranges)
        sums = [box(term.ranges, around) for term in item.terms]
        if self.schedule == "thread":
            pairs = zip(item.terms, sums, strict=True)
            parts = tuple(Part(term.body, tuple(map(Walk, over))) for term, over in pairs)
            return Task(item, loops, Spread(axes), 1, parts)

        seeds = [_seed(term.body) if term.ranges else None for term in item.terms]
        shared = [over for over, seed in zip(sums, seeds, strict=True) if over and not seed]
        spacing = min(WARP // self.seats, _power_of_two(self.members // volume(axes)))
        if self.schedule == "wide" and any(map(_runs_along_rows, item.terms)):
            spacing = WARP  # so that a warp reads neighbouring weights
        longest = max((axis.count for over in shared for axis in over), default=1)
        summed = [
            t.body for t, seed in zip(item.terms, seeds, strict=True) if t.ranges and not seed
        ]
        helpers = self.seats if item.mode != "max" and _can_pool(summed) else 1
        worthwhile = sum(map(volume, shared)) // SHORTEST_SHARE
        lanes = _power_of_two(min(spacing, worthwhile // helpers, (2 * longest - 1) // helpers))
        parts = tuple(
            Part(term.body, self._walks(over, lanes * helpers, helpers), joint=True)
            if lanes * helpers > 1 and over and not seed
            else Part(term.body, tuple(map(Walk, over)), seed=seed)
            for term, over, seed in zip(item.terms, sums, seeds, strict=True)
        )
        rounds = -(-volume(axes) * spacing // self.members)
        return Task(item, loops, Spread(axes, spacing, rounds), lanes, parts, helpers > 1)

    def _walks(self, axes: Sequence[Axis], lanes: int, seats: int) -> tuple[Walk, ...]:
        longest = max(reversed(axes), key=lambda axis: axis.count)
        run = 4 // self.words  # 16 bytes come from shared memory in one instruction
        if self.schedule == "wide" or longest != axes[-1] or longest.count % (lanes * run):
            run = 1
        shared = Walk(longest, lanes, run, seats)
        return tuple(shared if axis == longest else Walk(axis) for axis in axes)


def _power_of_two(limit: int) -> int:
    """The greatest that is within the limit, and at least 1."""
    return 1 << max(limit.bit_length() - 1, 0)


def _seed(body: Scalar) -> Element | None:
    """A parameter's tangent that is a factor of the body."""
    if isinstance(body, Operation) and body.function in ("*", "times", "-"):
        return next(filter(None, map(_seed, body.arguments)), None)
    return body if isinstance(body, Element) and is_seed(body.array) else None


def _can_pool(bodies: Sequence[Scalar]) -> bool:
    """Whether they read weights, and nothing that only their own seat can reach."""
    arrays = [read.array for body in bodies for read in elements(body)]
    own = (isinstance(array, Port) or is_seed(array) for array in arrays)
    return any(map(is_weight, arrays)) and not any(own)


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
