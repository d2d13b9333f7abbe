"""Takes the parameters' gradients out of an adjoint program.

No step waits for them, and summed over many steps at once they are matrix products.
"""

from dataclasses import replace

from nsmgen.program.nodes import Block, Loop, Statement, select


def split_gradients(adjoint: Block) -> tuple[Block, Block]:
    """What writes the adjoints of signals, and what writes those of parameters."""
    return (
        select(adjoint, lambda each: each.target.array.varies),
        select(adjoint, lambda each: not each.target.array.varies),
    )


def for_each_step(adjoint: Block) -> Block:
    """The program in which each step has its own adjoint of a parameter, not a share of a sum."""

    def changed(item: Statement | Loop) -> Statement | Loop:
        if isinstance(item, Loop):
            return replace(item, body=for_each_step(item.body))
        if item.target.array.varies:
            return item
        array = replace(item.target.array, kind="temporary")
        return replace(item, target=replace(item.target, array=array))

    return tuple(map(changed, adjoint))
