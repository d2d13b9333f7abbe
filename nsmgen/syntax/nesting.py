"""The limit on nesting, which bounds the work of every later stage."""

from nsmgen.support.errors import Span
from nsmgen.syntax import tree

DEEPEST = 100


def too_deep(span: Span) -> tree.Refusal:
    hint = "give an inner part a name and an equation of its own, as a hidden signal"
    message = f"this is nested more than {DEEPEST} deep, which is the limit"
    return tree.PastLimit(message, span, hint, "nesting")


def check_nesting(root: tree.Node) -> None:
    """Brackets, divisions, sums, powers and signs may each lie `DEEPEST` inside one another."""
    pending: list[tuple[tree.Node, dict[type, int]]] = [(root, {})]
    while pending:
        node, depths = pending.pop()
        if step := _levels(node):
            depths = depths | {type(node): depths.get(type(node), 0) + step}
            if depths[type(node)] > DEEPEST:
                raise too_deep(node.span)
        pending += [(part, depths) for part in _counted_parts(node)]


def _levels(node: tree.Node) -> int:
    match node:
        case tree.Negative(_, tree.Numeral()):
            return 0
        case tree.Factors(operators=operators):
            return operators.count("/")
        case tree.Brackets(opener="\\frac") | tree.Terms() | tree.Numeral() | tree.Comparison():
            return 0
        case tree.Name():
            return bool(node.subscripts or node.time)
    return 1


def _counted_parts(node: tree.Node) -> tuple[tree.Node, ...]:
    """The parts of a node, without the brackets of a time or of a sum's end: neither is a level."""
    match node:
        case tree.Name(time=tree.Brackets(items=items)):
            return (*node.subscripts, *items, *filter(None, [node.arguments]))
        case tree.Summation(_, tree.Loop(limits=(first, tree.Brackets(items=items))), body):
            return (first, *items, body)
    return tree.parts(node)
