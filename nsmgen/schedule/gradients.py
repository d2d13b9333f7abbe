"""Takes the parameters' gradients out of an adjoint program.

No step waits for them, and summed over many steps at once they are matrix products.
"""

from nsmgen.program.nodes import Block, select


def split_gradients(adjoint: Block) -> tuple[Block, Block]:
    """What writes the adjoints of signals, and what writes those of parameters."""
    return (
        select(adjoint, lambda each: each.target.array.varies),
        select(adjoint, lambda each: not each.target.array.varies),
    )
