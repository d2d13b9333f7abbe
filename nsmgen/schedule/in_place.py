"""Finds results that can take the memory of their argument."""

from collections import Counter
from collections.abc import Collection

from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Operation,
    Statement,
    Term,
    arrays_read,
    statements,
)


def overwritten_arguments(
    block: Block, spent: Collection[Array], free: Collection[Array]
) -> dict[Array, Array]:
    """Each `free` array that is a function of a `spent` one alone, which nothing else reads."""
    readers = Counter(array for each in statements(block) for array in arrays_read([each]))
    writers = Counter(each.target.array for each in statements(block))
    found = {}
    for item in block:
        match item:
            case Statement(target, mode="=", terms=(Term(Operation(_, (Element() as argument,))),)):
                result, source = target.array, argument.array
                if (
                    (result in free and writers[result] == 1 and item.covers_target)
                    and (source in spent and readers[source] == 1 and not item.terms[0].ranges)
                    and (source.shape, argument.subscripts) == (result.shape, target.subscripts)
                ):
                    found[result] = source
    return found
