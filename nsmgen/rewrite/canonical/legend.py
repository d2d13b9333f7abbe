"""What the new signals of a canonical form stand for, in the notation of the written spec."""

from __future__ import annotations

from collections.abc import Mapping
from textwrap import shorten

from nsmgen.model.nodes import Expression, Read
from nsmgen.model.text import Printer
from nsmgen.model.whole import Whole
from nsmgen.rewrite.canonical.cut import Cut
from nsmgen.rewrite.canonical.graph import Node
from nsmgen.rewrite.canonical.indices import (
    Indices,
    Scope,
    Subscripts,
    locate,
    subscripts_of,
    total,
)
from nsmgen.rewrite.canonical.step import Meaning

MOST_TERMS = 6
WIDTH = 76


def legend(cut: Cut, meanings: Mapping[str, Meaning]) -> dict[str, str]:
    """A line for each signal that the written spec does not have, by name."""
    graph, describer = cut.graph, _Describer(cut)
    rows = {
        name: describer.sides(name, meaning)
        for name, meaning in meanings.items()
        if name not in graph.model.signal or name in graph.parts
    }
    width = max((len(left) for left, _ in rows.values()), default=0)
    return {name: f"{left:{width}}  is {right}" for name, (left, right) in rows.items()}


def _shortened(text: str) -> str:
    return shorten(text, WIDTH, placeholder=" ...")


class _Describer:
    def __init__(self, cut: Cut) -> None:
        self.cut, self.graph = cut, cut.graph
        self.indices, self.printer = Indices(cut.graph.model), Printer(cut.graph.model)

    def sides(self, name: str, meaning: Meaning) -> tuple[str, str]:
        node, time = meaning.node, meaning.time
        axes = self.indices.axes(node.shape)
        at = subscripts_of(axes)
        if node.kind == "sum":
            terms = [term for deadline, term in self.cut.summands[node.name] if deadline >= time]
            for count in range(min(len(terms), MOST_TERMS), 0, -1):
                text = self.printer.text(self.expand(total(terms[:count]), node, time, at, axes))
                text += " + ..." * (count < len(terms))
                if len(text) <= WIDTH:
                    break
            text = f"{_shortened(text)}, part of a sum for {node.owner.name}"
        else:
            text = _shortened(self.printer.text(self.written(node, time, at, axes)))
        if meaning.is_register:
            at = (Whole.of(1), *at)
            text += ", and each later element is a step older"
        return self.printer.element(name, at) + "[t]", text

    def written(self, node: Node, time: int, at: Subscripts, scope: Scope) -> Expression:
        if not node.is_named:
            return self.expand(node.equations[0].body, node, time, at, scope)
        name, at = self.graph.as_written(node.name, at)
        return Read(name, at, Whole.of(-time - node.owner.ahead))

    def expand(
        self, body: Expression, node: Node, time: int, at: Subscripts, scope: Scope
    ) -> Expression:
        def on_read(read: Read, nest: Scope) -> Expression:
            if source := self.graph.nodes.get(read.name):
                return self.written(source, time - read.delay.offset, read.subscripts, nest)
            return read

        binding, _ = locate(node.equations[0], at)
        return self.indices.rewrite(body, binding, scope, on_read)
