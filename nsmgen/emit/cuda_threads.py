"""The loops and conditions that give each thread of a plan its own points, and its own terms."""

from collections.abc import Sequence
from dataclasses import dataclass

from nsmgen.emit.cuda_ranges import by_rows, guards, volume
from nsmgen.emit.cuda_schedule import Plan, Resident, Spread, Walk
from nsmgen.emit.cuda_text import Lines, braces, coordinates, loop, only_if
from nsmgen.whole import Whole


@dataclass(frozen=True)
class Threads:
    plan: Plan

    @property
    def live(self) -> list[str]:
        """When a seat does its own work: the sequences in a block may differ in length."""
        return ["live"] * (self.plan.seats > 1)

    def unrolled(self, spread: Spread, lines: Lines) -> Lines:
        return self.each_round(spread, lines, "") if spread.unrolled else lines

    def each_round(self, spread: Spread, lines: Lines, unroll: str) -> Lines:
        turn = f"const int turn = round * {self.plan.members} + member;"
        return loop("round", 0, spread.rounds, [turn, *lines], unroll)

    def owned(self, spread: Spread, lines: Lines) -> Lines:
        """The lines, for each point of the spread, in the thread that the point belongs to."""
        if self.plan.schedule == "thread":
            lines = only_if(guards(spread.axes), lines)
            for axis in reversed(spread.axes):
                lines = loop(axis.index, axis.first, axis.count, lines, "")
            return lines
        leads = [f"{_member(spread)} % {spread.spacing} == 0"] * (spread.spacing > 1)
        return self.at_point(spread, lines, self.live + leads)

    def at_point(self, spread: Spread, lines: Lines, conditions: list[str]) -> Lines:
        member, busy = _member(spread), volume(spread.axes) * spread.spacing
        conditions = conditions + [f"{member} < {busy}"] * (
            busy < spread.rounds * self.plan.members
        )
        number = f"{member} / {spread.spacing}" if spread.spacing > 1 else member
        body = coordinates(number, spread.axes) + only_if(guards(spread.axes), lines)
        return braces(f"if ({' && '.join(conditions)})" if conditions else "", body)


def _lane(walk: Walk, seat: str) -> str:
    """Which of the threads that take turns along the axis this one is."""
    beside = walk.lanes // walk.seats
    if walk.seats == 1:
        return f"member % {beside}"
    return seat if beside == 1 else f"{seat} * {beside} + member % {beside}"


def along(walks: Sequence[Walk], lines: Lines, unroll: str, seat: str = "seat") -> Lines:
    """The lines, for each term of a sum that falls to this thread if it sits in `seat`."""
    for walk in reversed(walks):
        axis, lanes, run, counter = walk.axis, walk.lanes, walk.run, _counter(walk)
        if lanes == 1:
            lines = loop(axis.index, axis.first, axis.count, only_if(axis.guards, lines), unroll)
            continue
        value = f"{counter} * {lanes} + {_lane(walk, seat)}"
        if run > 1:
            value = (
                f"({counter} / {run} * {lanes} + {_lane(walk, seat)}) * {run} + {counter} % {run}"
            )
        index = f"const int {axis.index} = {value}{f' + {axis.first}' * bool(axis.first)};"
        inside = [f"{axis.index} < {axis.first + axis.count}"] * bool(axis.count % lanes)
        body = [index, *only_if([*inside, *axis.guards], lines)]
        lines = loop(counter, 0, walk.trips, body, unroll)
    return lines


def _counter(walk: Walk) -> str:
    return walk.axis.index * (2 if walk.lanes > 1 else 1)


def slot(resident: Resident) -> Whole:
    """Which of a thread's registers holds the weight that the loops have reached."""
    walks, rounds = resident.walks, resident.spread.rounds
    trips = [Whole.of(_counter(walk)) - walk.axis.first * (walk.lanes == 1) for walk in walks]
    first = Whole.of("round" if rounds > 1 else 0)
    return by_rows([first, *trips], [rounds, *(walk.trips for walk in walks)])


def _member(spread: Spread) -> str:
    return "turn" if spread.rounds > 1 else "member"
