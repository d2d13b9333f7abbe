"""The `integrate` statement to an Integration."""

from collections.abc import Sequence
from math import inf
from typing import Literal, cast

from nsmgen.check.expansion import check_expansion
from nsmgen.check.expressions import scalar_expression
from nsmgen.check.known import value_of
from nsmgen.check.scope import Scope
from nsmgen.check.wholes import read_whole
from nsmgen.model.nodes import Integration
from nsmgen.model.whole import ONE, Whole
from nsmgen.syntax import tree
from nsmgen.syntax.tree import PastLimit, Refusal

MOST_SUBSTEPS = 100
_METHODS = ("euler", "heun", "rk4")


def read_integration(scope: Scope, statements: Sequence[tree.Integrate]) -> Integration:
    statement, *others = statements
    if others:
        message = f"there is already an `integrate` statement, on line {scope.line(statement.span)}"
        raise Refusal(message, others[0].span, "one serves all the differential equations")
    method = statement.method
    if method.name not in _METHODS:
        hint = "the methods are euler, heun and rk4, as in `integrate rk4 step 0.1`"
        raise Refusal(f"{method.name} is not a method of integration", method.span, hint)
    options: dict[str, tree.Node] = {}
    for word, node in statement.options:
        if options.setdefault(word.name, node) is not node:
            raise Refusal(f"`{word.name}` is given twice", word.span, "remove one")
    if "step" not in options:
        hint = f"give the sampling time: `integrate {method.name} step 0.1`"
        raise Refusal("`integrate` needs a step", statement.span, hint)
    if (hold := options.get("hold")) and tree.bare_name(hold) != "linear":
        hint = "write `hold linear`, or leave it out to hold inputs constant over a step"
        raise Refusal(f"there is no `hold {scope.quote(hold.span)}`", hold.span, hint)
    step = scalar_expression(scope, node := options["step"], "step")
    check_expansion(scope, step, node.span)
    if (value := value_of(scope, step)) is not None and not 0 < value < inf:
        raise Refusal(f"the step must be a positive number, but is {value:g}", node.span)
    substeps = _substeps(scope, options["substeps"]) if "substeps" in options else ONE
    known = cast(Literal["euler", "heun", "rk4"], method.name)
    return Integration(known, step, substeps, hold_linear=hold is not None)


def _substeps(scope: Scope, node: tree.Node) -> Whole:
    substeps = read_whole(scope, node)
    if not 1 <= (count := substeps.value(scope.size_values)) <= MOST_SUBSTEPS:
        message = f"there are {count} substeps, but there must be from 1 to {MOST_SUBSTEPS}"
        raise PastLimit(f"{message}, which is the limit", node.span)
    return substeps
