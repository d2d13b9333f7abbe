"""A cut in, the signals, equations and inits of a machine with unit delays out.

`x_lag2[t]` stands for the written `x[t-2]` and `x_lead1[t]` for `x[t+1]`. A subexpression that is
stored becomes `x_term1` or, if it is part of a sum, `x_sum1`; all others go back where they were.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from nsmgen.model.editing import declared_names
from nsmgen.model.nodes import Equation, Expression, Init, Model, Product, Read, Signal, reads
from nsmgen.model.whole import ONE, Range, Whole
from nsmgen.rewrite.canonical.cut import Cut
from nsmgen.rewrite.canonical.graph import Node
from nsmgen.rewrite.canonical.indices import (
    Indices,
    Scope,
    Subscripts,
    TooLarge,
    claim,
    locate,
    subscripts_of,
    total,
)
from nsmgen.rewrite.canonical.past import Past
from nsmgen.support.recursion import recursive

LONGEST_CHAIN = 8  # of separate signals; a longer one is a shift register
MOST_DELAYS = 20_000
MOST_SIGNALS = 5_000


@dataclass(frozen=True)
class Meaning:
    """A new signal at `[t]` is a node at `time`. A register's elements go back from there."""

    node: Node
    time: int
    is_register: bool = False


def step_of(cut: Cut) -> tuple[Model, Mapping[str, Meaning]]:
    if sum(map(len, cut.stored.values())) > MOST_DELAYS:
        raise TooLarge(
            f"the canonical form has order {cut.order:,}, and is not written out with more than "
            f"{MOST_DELAYS:,} unit delays"
        )
    source = cut.graph.model
    # The past of a measurement comes from its output's `init` at [-1], so that must be free.
    behind = {each.measures for each in source.signals if each.measures and cut.stored[each.name]}
    while True:
        writer = _Writer(cut, behind)
        model = writer.model()
        if not (misread := _misread_outputs(model)):
            return model, writer.meanings
        behind |= misread


def _misread_outputs(model: Model) -> set[str]:
    """An output defined at [t+1] means what it says only if it reads signals, and none at [t+1]."""
    found = set()
    for equation in model.equations:
        signal = model.signal[equation.target]
        if signal.role == "output" and signal.ahead:
            delays = [r.delay for r, _ in reads(equation.body) if r.name in model.signal]
            if not delays or -ONE in delays:
                found.add(signal.name)
    return found


class _Writer:
    def __init__(self, cut: Cut, behind: set[str]) -> None:
        self.behind = behind  # the outputs that may not be defined at [t+1]
        self.cut, self.nodes, self.source = cut, cut.graph.nodes, cut.graph.model
        self.indices, self.past = Indices(self.source), Past(cut)
        self.taken = declared_names(self.source)
        self.counts: Counter[str] = Counter()
        self.signals: dict[str, Signal] = {}
        self.meanings: dict[str, Meaning] = {}
        self.equations: dict[str, list[Equation]] = {}
        self.inits: dict[str, list[Init]] = {}
        self.slots: dict[tuple[str, int], Read] = {}  # where the state holds a node at a time
        self.computed: dict[tuple[str, int], Read] = {}  # the signals that compute one
        self.waiting: deque[tuple[Node, int, str]] = deque()

    def model(self) -> Model:
        for node in self.nodes.values():
            if node.kind == "input":
                self.signals[node.name] = node.owner
                self.meanings[node.name] = Meaning(node, 0)
                self.computed[node.name, 0] = Read(node.name)
            if self.cut.stored[node.name]:
                self.store(node)
        for signal in self.source.signals:
            if signal.role == "output" and signal.name not in self.signals:
                self.compute(self.nodes[signal.name], -signal.ahead)
        while self.waiting:
            self.define(*self.waiting.popleft())

        places = {signal.name: place for place, signal in enumerate(self.source.signals)}

        def place(name: str) -> tuple[int, bool, int]:
            meaning = self.meanings[name]
            if not meaning.node.is_named:
                return places[meaning.node.owner.name], True, 0
            return places[meaning.node.name], False, -meaning.time

        names = sorted(self.signals, key=place)
        return replace(
            self.source,
            signals=tuple(self.signals[name] for name in names),
            equations=tuple(each for name in names for each in self.equations.get(name, ())),
            inits=tuple(each for name in names for each in self.inits.get(name, ())),
        )

    def declare(self, node: Node, time: int) -> str:
        """A signal whose value at `[t]` is the node's at `time`."""
        if len(self.signals) >= MOST_SIGNALS:
            raise TooLarge(f"the canonical form is not written out past {MOST_SIGNALS:,} signals")
        owner, offset = node.owner, time + node.owner.ahead
        if not node.is_named:
            stem = f"{owner.name}_{'sum' if node.kind == 'sum' else 'term'}"
            self.counts[stem] += 1
            name = claim(f"{stem}{self.counts[stem]}", self.taken)
        elif offset:
            name = claim(f"{node.name}_{'lead' if offset > 0 else 'lag'}{abs(offset)}", self.taken)
        else:
            name = node.name
        is_output = name == owner.name and owner.role == "output"
        self.signals[name] = Signal(name, node.shape, "output" if is_output else "hidden")
        self.meanings[name] = Meaning(node, time)
        return name

    def compute(self, node: Node, time: int) -> Read:
        if (node.name, time) not in self.computed:
            name = self.declare(node, time)
            self.computed[node.name, time] = Read(name)
            self.waiting.append((node, time, name))
        return self.computed[node.name, time]

    # The state

    def store(self, node: Node) -> None:
        times = self.cut.stored[node.name]
        if node.kind != "sum" and len(times) > LONGEST_CHAIN:
            self.store_in_register(node, times[:-1])
            times = times[-1:]
        # A signal that is known before the step keeps its name by being defined at [t+1].
        is_ahead = (
            node.kind == "signal"
            and node.name not in self.behind
            and times.stop + node.owner.ahead > 0
            and len(times) == len(self.cut.stored[node.name])
        )
        for time in times if node.kind == "sum" else reversed(times):
            if is_ahead:
                name = self.declare(node, time)
                self.slots[node.name, time] = Read(name)
                self.computed[node.name, time + 1] = Read(name, (), -ONE)
                self.waiting.append((node, time + 1, name))
            else:
                name = self.compute(node, time + 1).name
                self.slots[node.name, time] = Read(name, (), ONE)
            signal = self.signals[name]
            role = "state" if signal.role == "hidden" else signal.role
            self.signals[name] = replace(signal, role=role, ahead=is_ahead)
            self.start(signal.measures or name, self.past.start(node, time))

    def store_in_register(self, node: Node, times: range) -> None:
        """Element k is the node k steps before the newest value that it computes."""
        name = claim(f"{node.name if node.is_named else node.owner.name}_lags", self.taken)
        shape = (Whole.of(len(times)), *node.shape)
        self.signals[name] = Signal(name, shape, "state")
        self.meanings[name] = Meaning(node, times.stop, is_register=True)
        *axes, along = self.indices.axes((*node.shape, shape[0]))
        at, lag = subscripts_of(tuple(axes)), Whole.of(along.index)
        newest = replace(self.compute(node, times.stop + 1), subscripts=at, delay=ONE)
        shifted = Read(name, (lag - 1, *at), ONE)
        self.equations[name] = [
            Equation(name, (ONE, *at), tuple(axes), newest),
            Equation(name, (lag, *at), (replace(along, first=ONE + 1), *axes), shifted),
        ]
        for time in times:
            self.slots[node.name, time] = Read(name, (Whole.of(times.stop - time),), ONE)
        inits = []
        for parts, run in groupby(reversed(times), lambda time: self.past.start(node, time)):
            lags = [Whole.of(times.stop - time) for time in run]
            inits += [self.over_lags(part, lags[0], lags[-1]) for part in parts]
        self.start(name, inits)

    def over_lags(self, init: Init, first: Whole, last: Whole) -> Init:
        if first == last:
            return replace(init, subscripts=(first, *init.subscripts))
        scope = (Range(self.indices.fresh(init.ranges), first, last), *init.ranges)
        subscripts = (Whole.of(scope[0].index), *init.subscripts)
        return Init(init.target, subscripts, scope, self.indices.rewrite(init.body, {}, scope))

    def start(self, name: str, inits: list[Init]) -> None:
        """A measurement has no `init`, and takes that of its output, which may set it again."""
        for init in inits:
            self.past.charge(init)
        # Widest first, as they are when read from a spec.
        inits.sort(key=lambda init: -sum(self.indices.width([r.length - 1]) for r in init.ranges))
        self.inits[name] = [replace(init, target=name) for init in inits]

    # The equations

    def define(self, node: Node, time: int, name: str) -> None:
        axes = self.indices.axes(node.shape)
        at = subscripts_of(axes)
        if node.kind == "sum":
            terms = [term for deadline, term in self.cut.summands[node.name] if deadline == time]
            body = self.sum(node, time, terms, at, axes)
        elif time < self.cut.stored[node.name].stop:
            body = _element(self.slots[node.name, time], at)
        else:
            self.equations[name] = [
                replace(
                    each, target=name, body=self.inline(each, time, each.subscripts, each.ranges)
                )
                for each in node.equations
            ]
            return
        self.equations[name] = [Equation(name, at, axes, body)]

    @recursive
    def value(self, node: Node, time: int, at: Subscripts, scope: Scope) -> Expression:
        if node.kind == "sum":
            deadlines = map(self.cut.deadline, node.terms)
            terms = zip(node.terms, deadlines, strict=True)
            due = [term for term, deadline in terms if deadline is None or deadline <= time]
            return self.sum(node, time, due, at, scope)
        if slot := self.slots.get((node.name, time)):
            return _element(slot, at)
        if node.is_named or (node.name, time) in self.computed:
            return _element(self.compute(node, time), at)
        return self.inline(node.equations[0], time, at, scope)

    def sum(
        self, node: Node, time: int, terms: list[Expression], at: Subscripts, scope: Scope
    ) -> Expression:
        """Some terms of a sum, and what the state holds of it."""
        parts = [replace(node.equations[0], body=term) for term in terms]
        values = [self.inline(part, time, at, scope) for part in parts]
        slot = self.slots.get((node.name, time))
        return total([_element(slot, at), *values] if slot else values)

    def inline(self, equation: Equation, time: int, at: Subscripts, scope: Scope) -> Expression:
        def on_read(read: Read, nest: Scope) -> Expression:
            if node := self.nodes.get(read.name):
                return self.value(node, time - read.delay.offset, read.subscripts, nest)
            return read

        binding, _ = locate(equation, at)
        body = self.indices.rewrite(equation.body, binding, scope, on_read)
        return _ungrouped(body)


def _ungrouped(expression: Expression) -> Expression:
    """Take the brackets off the factors of one age, which the graph put together."""
    if not isinstance(expression, Product):
        return expression
    groups = (f.factors if isinstance(f, Product) else (f,) for f in expression.factors)
    return Product(tuple(factor for group in groups for factor in group))


def _element(whole: Read, at: Subscripts) -> Read:
    return replace(whole, subscripts=(*whole.subscripts, *at))
