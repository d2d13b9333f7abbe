"""From a forward program to its tangent: the same statements, on derivatives."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import reduce

from nsmgen.program.chain_rule import chain, operand_slopes
from nsmgen.program.markers import unmarked
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Loop,
    Operation,
    Scalar,
    Statement,
    Term,
    call,
    derivative,
    inactive_arrays,
)


def tangent(forward: Block, fixed: Collection[Array] = ()) -> Block:
    """The tangents of `fixed` arrays are taken to be 0, and are never read."""
    inactive = inactive_arrays(forward) | set(fixed)

    def parts(body: Scalar, result: Element | None = None) -> list[Scalar]:
        if isinstance(body, Element) and body.array not in inactive:
            return [derivative(body, "tangent")]
        if not isinstance(body, Operation):
            return []
        found = [
            chain(reduce(lambda left, right: call("+", left, right), inner), slope)
            for operand, slope in operand_slopes(body, result or body)
            if (inner := parts(operand))
        ]
        return [part for part in found if part != 0.0]

    def push(block: Block) -> Iterator[Statement | Loop]:
        for item in block:
            if isinstance(item, Loop):
                if body := tuple(push(item.body)):
                    yield replace(item, body=body)
            elif item.target.array not in inactive:
                terms = tuple(
                    Term(part, term.ranges)
                    for term in item.terms
                    for part in parts(term.body, item.result)
                )
                target = derivative(item.target, "tangent")
                yield replace(item, target=target, terms=terms or (Term(0.0),))

    return unmarked(tuple(push(forward)))
