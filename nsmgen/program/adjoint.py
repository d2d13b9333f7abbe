"""From a forward program to its adjoint: each read gets a statement that adds its share."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from nsmgen.model.whole import Range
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
    derivative,
    inactive_arrays,
)


def adjoint(forward: Block, overwritten: Collection[Array] = ()) -> Block:
    """`overwritten` arrays may be assigned twice, and only the last assignment counts."""
    inactive = inactive_arrays(forward)

    def reverse(block: Block) -> Iterator[Statement | Loop]:
        for item in reversed(block):
            if isinstance(item, Loop):
                if body := tuple(reverse(item.body)):
                    yield Loop(item.over, body, not item.backwards)
            elif item.target.array not in inactive:
                yield from _pull_back(item, inactive)
                if item.target.array in overwritten:
                    target = derivative(item.target, "adjoint")
                    yield replace(item, target=target, terms=(Term(0.0),))

    return unmarked(tuple(reverse(forward)))


def _pull_back(statement: Statement, inactive: set[Array]) -> Iterator[Statement | Loop]:
    seed = derivative(statement.target, "adjoint")
    shares: dict[tuple[Element, tuple[Range, ...], tuple[Range, ...]], list[Term]] = {}
    for term in statement.terms:
        for read, share in _shares(term.body, seed, statement.result):
            if read.array not in inactive:
                loops, kept, summed = _split(statement.ranges + term.ranges, read)
                shares.setdefault((read, loops, kept), []).append(Term(share, summed))
    for (read, loops, kept), terms in shares.items():
        target = derivative(read, "adjoint")
        item: Statement | Loop = Statement(target, kept, tuple(terms), "+=", statement.equation)
        for over in reversed(loops):
            item = Loop(over, (item,))
        yield item


def _shares(body: Scalar, seed: Scalar, result: Element | None) -> Iterator[tuple[Element, Scalar]]:
    if seed == 0.0:
        return
    if isinstance(body, Element):
        yield body, seed
    elif isinstance(body, Operation):
        for operand, slope in operand_slopes(body, result or body):
            yield from _shares(operand, chain(seed, slope), None)


def _split(ranges: tuple[Range, ...], read: Element) -> tuple[tuple[Range, ...], ...]:
    """The ranges that must stay outer loops, those that address `read`, and those summed over."""
    # Two taps in one delay can name one element twice, so only one of them may run in any order.
    outer = set([each.index for each in ranges if each.index in read.delay.names][:-1])
    for each in reversed(ranges):
        if each.index in outer:
            outer |= each.names
        elif each.index in read.indices:
            outer |= each.names - read.indices
    inner = [each for each in ranges if each.index not in outer]
    return (
        tuple(each for each in ranges if each.index in outer),
        tuple(each for each in inner if each.index in read.indices),
        tuple(each for each in inner if each.index not in read.indices),
    )
