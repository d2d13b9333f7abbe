"""Tools for a rewrite: new names, and putting one index in the place of another."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import chain, count

from nsmgen.model.nodes import Expression, Model, Read, Softmax, Sum, map_children, walk
from nsmgen.model.whole import Whole
from nsmgen.support.recursion import recursive


def declared_names(model: Model) -> set[str]:
    declared = model.sizes, model.constants, model.parameters, model.signals, model.definitions
    return {each.name for kind in declared for each in kind}


def unused_name(model: Model, name: str) -> str:
    taken = declared_names(model)
    while name in taken:
        name += "0"
    return name


def indices_and_sizes(node: Expression) -> set[str]:
    """Every name in the subscripts, delays and ranges."""
    wholes: list[Whole] = []
    for part in walk(node):
        if isinstance(part, Read):
            wholes += [*part.subscripts, part.delay]
        if isinstance(part, Sum | Softmax):
            wholes += [part.over.first, part.over.last]
        if isinstance(part, Softmax):
            wholes.append(part.at)
    return {name for whole in wholes for name in whole.names}


def fresh_index(wish: str, taken: Collection[str]) -> str:
    letters = chain([wish], "ijklmnpqrsabcdefghuvwxyz", map(chr, count(ord("A"))))
    return next(each for each in letters if each.isalpha() and each not in taken)


@recursive
def substitute(node: Expression, values: Mapping[str, Whole], taken: frozenset[str]) -> Expression:
    """Replace free indices. A bound index whose letter is `taken` gets another."""
    match node:
        case Read(_, subscripts, delay):
            moved = tuple(each.substitute(values) for each in subscripts)
            return replace(node, subscripts=moved, delay=delay.substitute(values))
        case Sum(over, body) | Softmax(over, body):
            index = fresh_index(over.index, taken)
            body = substitute(body, {**values, over.index: Whole.of(index)}, taken | {index})
            over = replace(over.substitute(values), index=index)
            if isinstance(node, Softmax):
                return Softmax(over, body, node.at.substitute(values))
            return Sum(over, body)
    return map_children(node, lambda child: substitute(child, values, taken))
