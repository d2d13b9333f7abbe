"""A graph in, its cheapest cut out: which values of which nodes the state holds.

With the current step as time 0, a node stores its values at a range of times. It forgets the
earlier ones and computes the later ones. A sum stores only the terms that are forgotten.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nsmgen.model.nodes import Expression, Read
from nsmgen.rewrite.canonical.graph import Graph, Node
from nsmgen.rewrite.canonical.program import ORIGIN, Cost, Program

# Among cuts of one size: a stored subexpression is as unwelcome as moving a signal this many steps.
UNNAMED_PRICE = {"operation": 4, "sum": 5}


@dataclass(frozen=True)
class Cut:
    graph: Graph
    stored: Mapping[str, range]

    @property
    def order(self) -> int:
        return sum(len(times) * self.graph.nodes[name].width for name, times in self.stored.items())

    @property
    def lead(self) -> int:
        """How many steps ahead of time anything in the state was computed."""
        times = (self.stored[name].stop for name, n in self.graph.nodes.items() if n.kind != "sum")
        return max(times, default=0)

    @property
    def recomputed(self) -> tuple[str, ...]:
        """The signals whose past follows from the others', whatever their `init` says."""
        graph = self.graph
        late = (node.name for node in _with_a_past(graph) if self.stored[node.name].stop < 0)
        names = (graph.parts[name].target if name in graph.parts else name for name in late)
        return tuple(dict.fromkeys(names))

    def deadline(self, term: Expression) -> int | None:
        """The time from which a sum computes this term; for earlier times it has stored it."""
        if isinstance(term, Read) and term.name in self.stored:
            return self.stored[term.name].start + term.delay.offset
        return None

    @cached_property
    def summands(self) -> dict[str, list[tuple[int, Expression]]]:
        """The terms of each sum that it may store, with their deadlines."""
        return {
            name: [(time, term) for term in node.terms if (time := self.deadline(term)) is not None]
            for name, node in self.graph.nodes.items()
            if node.kind == "sum"
        }


def feedback_order(graph: Graph) -> int:
    """The order when past inputs cost nothing."""
    problem = Problem(graph)
    nodes = [node for node in graph.nodes.values() if node.kind != "input"]
    return problem.least_storage(nodes)


def _with_a_past(graph: Graph) -> list[Node]:
    """The signals that an `init` can set against their equations.

    A signal that is put together from parts is left out, since the parts answer for it.
    """
    wholes = {part.target for part in graph.parts.values()}
    return [n for n in graph.nodes.values() if n.kind == "signal" and n.name not in wholes]


class Problem:
    """Node v stores its values at the times from `start[v]` up to, but not at, `stop[v]`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.program = program = Program()
        self.start = start = {name: program.unknown() for name in graph.nodes}
        self.stop = stop = {name: program.unknown() for name in graph.nodes}
        latencies = graph.latencies()
        for name, node in graph.nodes.items():
            program.at_most(start[name], stop[name])
            for source, age in node.edges:  # nothing is forgotten while it is still needed
                program.at_most(start[source], stop[name], -age)
            if name in latencies:  # nothing stored depends on an input that is yet to come
                program.at_most(self.first_computed(node), ORIGIN, latencies[name])
            if node.kind == "input" or node.tests_for_missing:  # these are known only at the time
                program.at_most(ORIGIN, stop[name])
            if node.is_named and node.owner.role == "output":
                program.at_most(start[name], ORIGIN, -node.owner.ahead)

    def first_computed(self, node: Node) -> int:
        return (self.start if node.kind == "sum" else self.stop)[node.name]

    def keep_start(self, exact: bool) -> Problem:
        """Recompute no signal's past, or at least not where the start is all that it is for."""
        for node in _with_a_past(self.graph):
            if exact or not node.edges:
                self.program.at_most(ORIGIN, self.stop[node.name])
        return self

    def limit_lead(self, steps: int) -> Problem:
        for node in self.graph.nodes.values():
            self.program.at_most(self.first_computed(node), ORIGIN, steps)
        return self

    def as_written(self) -> Problem:
        """Store the signals' own past and nothing else."""
        for name, node in self.graph.nodes.items():
            if not node.is_named:
                self.program.at_most(self.stop[name], self.start[name])
        return self.keep_start(exact=True).limit_lead(0)

    def order(self) -> int:
        return self.least_storage(list(self.graph.nodes.values()))

    def least_storage(self, nodes: list[Node]) -> int:
        # Dearer than all that is stored as written is dear enough, and keeps the numbers small.
        graph = self.graph
        edges = [edge for node in graph.nodes.values() for edge in node.edges]
        widest = sum(node.width for node in graph.nodes.values() if node.is_named)
        dear = 1 + widest * (1 + sum(age for _, age in edges))
        cost = [(min(n.width, dear), self.stop[n.name], self.start[n.name]) for n in nodes]
        values = self.program.minimise(cost)
        return sum(price * (values[stop] - values[start]) for price, stop, start in cost)

    def best_cut(self) -> Cut:
        """The one cut that is smallest and then wins every tie, so the solver has no say."""
        self.order()
        program, start, stop = self.program, self.start, self.stop
        late = [self.least(ORIGIN, stop[node.name]) for node in _with_a_past(self.graph)]
        program.minimise((1, ORIGIN, each) for each in late)
        program.minimise(self.states_dropped())
        program.minimise(self.strangeness())
        # The solutions that are left form a lattice, which has one least element.
        values = program.minimise((1, each, ORIGIN) for each in (*start.values(), *stop.values()))
        return Cut(self.graph, {v: range(values[start[v]], values[stop[v]]) for v in start})

    def least(self, first: int, second: int, offset: int = 0) -> int:
        """An unknown that is `min(first, second + offset)` once a cost pushes it up."""
        unknown = self.program.unknown()
        self.program.at_most(unknown, first)
        self.program.at_most(unknown, second, offset)
        return unknown

    def states_dropped(self) -> Cost:
        """Less for each signal declared `state` that stores at least one value."""
        return [
            (node.width, self.start[name], self.least(self.stop[name], self.start[name], 1))
            for name, node in self.graph.nodes.items()
            if node.is_named and node.owner.role == "state"
        ]

    def strangeness(self) -> Cost:
        """Stored values that have no name, and steps by which signals move either way."""
        cost = []
        for name, node in self.graph.nodes.items():
            stop = self.stop[name]
            if node.is_named:
                earlier = self.least(ORIGIN, stop)
                cost += [(1, stop, earlier), (1, ORIGIN, earlier)]
            else:
                cost.append((UNNAMED_PRICE[node.kind], stop, self.start[name]))
        return cost
