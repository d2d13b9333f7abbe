"""Syntax to whole-number expressions: shapes, subscripts, ranges and times."""

from collections.abc import Mapping
from functools import reduce

from nsmgen.check.scope import MOST_NUMBERS, AlreadyReported, Scope
from nsmgen.check.unknown import not_a_size, similar, whole_word
from nsmgen.model.whole import ONE, ZERO, Whole
from nsmgen.support.errors import Span
from nsmgen.support.recursion import recursive
from nsmgen.syntax import tree
from nsmgen.syntax.letters import is_letter
from nsmgen.syntax.tree import PastLimit, Refusal

_MOST_TERMS = 32  # and the highest degree: products of sums must not multiply out for ever


def read_whole(scope: Scope, node: tree.Node, indices: Mapping[str, str] | None = None) -> Whole:
    """`indices` maps each bound letter to its name in the Model. None means that none can occur."""

    @recursive
    def read(node: tree.Node) -> Whole:
        match node:
            case tree.Numeral(_, value) if value.is_integer():
                return manageable(Whole.of(int(value)), node.span)
            case tree.Name():
                return _name(scope, node, indices)
            case tree.Brackets(_, _, (inside,)):
                return read(inside)
            case tree.Negative(_, operand):
                return -read(operand)
            case tree.Terms(_, terms):
                return reduce(lambda a, b: manageable(a + read(b), node.span), terms, ZERO)
            case tree.Factors(_, factors, operators) if "/" not in operators:
                return reduce(lambda a, b: manageable(a * read(b), node.span), factors, ONE)
            case tree.Power(_, base, tree.Numeral(_, exponent)) if exponent in range(_MOST_TERMS):
                factors_ = [read(base)] * int(exponent)
                return reduce(lambda a, b: manageable(a * b, node.span), factors_, ONE)
        hint = "use whole numbers and sizes with + - *; for a quotient, declare `size m = n / 2`"
        raise Refusal(f"{scope.quote(node.span)} must be a whole number", node.span, hint)

    return read(node)


def is_manageable(whole: Whole) -> bool:
    return len(whole.terms) <= _MOST_TERMS and all(len(m) <= _MOST_TERMS for m, _ in whole.terms)


def manageable(whole: Whole, span: Span) -> Whole:
    if any(abs(coefficient) > MOST_NUMBERS for _, coefficient in whole.terms):
        raise PastLimit("this is more than 2^31, which is the limit", span)
    if not is_manageable(whole):
        raise PastLimit("this has too many terms", span, "name a part of it as a size")
    return whole


def _name(scope: Scope, node: tree.Name, indices: Mapping[str, str] | None) -> Whole:
    name = node.name
    if not tree.bare_name(node):
        word = whole_word(scope, node)
        if word != name and not node.time:
            raise not_a_size(scope, word, node.span)
        raise Refusal(f"{scope.quote(node.span)} is not a size", node.span)
    if indices and name in indices:
        return Whole.of(indices[name])
    if scope.kind(name) == "size":
        scope.used.add(name)
        if name not in scope.sizes:
            raise AlreadyReported
        return Whole.of(name)
    if name == "t":
        raise Refusal("t cannot be used here", node.span, "t is written only in a time: x[t-1]")
    if indices is None or not is_letter(name) or name.isupper() or scope.kind(name) == "const":
        raise not_a_size(scope, name, node.span)
    hint = similar(scope, name, "size") or (
        f"nothing is summed implicitly: write sum_{name} before the product, or put {name} on the "
        "left-hand side"
    )
    raise Refusal(f"the index {name} is not bound by the left-hand side or a sum", node.span, hint)
