"""A Schedule: the programs of a step, rearranged for a whole sequence."""

from collections.abc import Iterable
from dataclasses import dataclass

from nsmgen.program.nodes import Array, Block


@dataclass(frozen=True)
class Stage:
    """Statements that are done for a stretch of steps before the next stage begins.

    `in_loop`, the whole block runs for one step after another. Otherwise no step waits for another,
    and each statement may be done for all the steps at once.
    """

    block: Block
    in_loop: bool = True


@dataclass(frozen=True)
class Schedule:
    """What a back end lays out and prints.

    once        What depends on parameters alone, and is computed before all else.
    forward     The values.
    adjoint     The adjoints of signals, from the last step to the first. The back end starts those
                of stored signals and outputs, with 0 and the cotangents. The stages start the rest.
    gradients   Adds to the parameters' adjoints, for any steps whose adjoints are complete.
    tape        The values that `adjoint` and `gradients` read, which `forward` must keep.
    deferred    The adjoints that `gradients` reads, which `adjoint` must keep until then.
    for_inputs  The adjoints that nothing needs but the gradient of the inputs.
    """

    once: Block
    forward: tuple[Stage, ...]
    adjoint: tuple[Stage, ...]
    gradients: Block
    tape: tuple[Array, ...]
    deferred: tuple[Array, ...]
    for_inputs: frozenset[Array]


def joined(stages: Iterable[Stage]) -> Block:
    return tuple(item for stage in stages for item in stage.block)
