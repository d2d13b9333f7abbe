"""Chooses what one pass over a sequence keeps for a later one. All else dies with its step."""

from nsmgen.program.nodes import Array, Block, arrays_read


def choose_tape(derivatives: Block) -> tuple[Array, ...]:
    """The forward values that a program of derivatives reads."""
    return tuple(a for a in arrays_read(derivatives) if a.varies and not a.derivative)


def kept_adjoints(gradients: Block) -> tuple[Array, ...]:
    return tuple(array for array in arrays_read(gradients) if array.derivative)
