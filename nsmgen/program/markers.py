"""Two operations that steer derivatives and compute nothing, so that no back end sees them.

`detach(a)`      is `a`, with no derivative
`follow(a, b)`   is `a`, with the derivative of `b`
"""

from dataclasses import replace

from nsmgen.program.nodes import Block, Loop, Operation, Scalar, Statement, call

MARKERS = ("detach", "follow")


def unmarked(block: Block) -> Block:
    def value(scalar: Scalar) -> Scalar:
        if not isinstance(scalar, Operation):
            return scalar
        if scalar.function in MARKERS:
            return value(scalar.arguments[0])
        return call(scalar.function, *map(value, scalar.arguments))

    def rewrite(item: Statement | Loop) -> Statement | Loop:
        if isinstance(item, Loop):
            return replace(item, body=unmarked(item.body))
        return replace(item, terms=tuple(replace(t, body=value(t.body)) for t in item.terms))

    return tuple(map(rewrite, block))
