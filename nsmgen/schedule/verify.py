"""Checks stages as `program/verify.py` checks a block, and that they wait for each other."""

from collections.abc import Collection

from nsmgen.program.nodes import Array, Machine, arrays_read, arrays_written
from nsmgen.program.verify import FaultyProgram, is_verifying, verified
from nsmgen.schedule.nodes import Stage, joined


def verified_stages(
    step: str, stages: tuple[Stage, ...], machine: Machine, started: Collection[Array] | None = None
) -> tuple[Stage, ...]:
    if not is_verifying():
        return stages
    verified(step, joined(stages), machine, started)
    # Whatever runs for all steps at once sees every step of what was written before it.
    blocks = [b for s in stages for b in ([s.block] if s.in_loop else [(i,) for i in s.block])]
    loops = {stage.block for stage in stages if stage.in_loop}
    read: set[Array] = set()
    for block in blocks:
        read.update(() if block in loops else arrays_read(block))
        if late := read.intersection(arrays_written(block)):
            raise FaultyProgram(f"after {step}, {late.pop().name} is read before it is complete")
        read.update(arrays_read(block))
    return stages
