"""The limit on what an expression comes to once the spec's own functions are written out."""

from nsmgen.check.scope import Scope
from nsmgen.model.nodes import Apply, Expression, children
from nsmgen.support.errors import Span
from nsmgen.support.recursion import recursive
from nsmgen.syntax.nesting import DEEPEST
from nsmgen.syntax.tree import PastLimit

MOST_OPERATIONS = 20_000  # that calls add to one expression
MOST_IN_ALL = 500_000
_DEEPEST_TREE = 8 * DEEPEST  # one level of a spec's brackets can hold a call, a sum, a product, ...


def check_expansion(scope: Scope, expression: Expression, span: Span) -> tuple[int, int]:
    """Its number of operations and its depth. Only those that calls add are limited in number."""

    @recursive
    def measure(node: Expression) -> tuple[int, int, int]:
        parts = [measure(child) for child in children(node)]
        added, levels = scope.expansions[node.function] if isinstance(node, Apply) else (0, 0)
        return (
            1 + sum(part[0] for part in parts),
            added + sum(part[1] for part in parts),
            max(levels, 1) + max((part[2] for part in parts), default=0),
        )

    written, added, depth = measure(expression)
    hint = "give an inner part an equation of its own, as a hidden signal"
    if added > MOST_OPERATIONS or scope.expanded + added > MOST_IN_ALL:
        what, most = (
            ("this", MOST_OPERATIONS) if added > MOST_OPERATIONS else ("the spec", MOST_IN_ALL)
        )
        message = f"with its functions written out, {what} is over {most:,} operations"
        raise PastLimit(f"{message}, which is the limit", span, hint)
    if depth > _DEEPEST_TREE:
        message = f"with its functions written out, this is nested far more than {DEEPEST} deep"
        raise PastLimit(f"{message}, which is the limit", span, hint)
    scope.expanded += added
    return written + added, depth
