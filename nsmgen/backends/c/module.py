"""The `c` back end: a module that holds specialised C, and compiles it on first use."""

from __future__ import annotations

from nsmgen.backends.c.loops import LoopPrinter
from nsmgen.backends.c.storage import Storage
from nsmgen.backends.c.tiles import VECTOR_CODE, cost
from nsmgen.backends.cfamily.definitions import definitions
from nsmgen.backends.cfamily.scalar import c_number, functions_called
from nsmgen.backends.interface import environment, render_module
from nsmgen.backends.names import c_names
from nsmgen.model.nodes import Model
from nsmgen.program.delays import delays_read
from nsmgen.program.nodes import Array, Block, Element, Machine, arrays_written
from nsmgen.program.tangent import tangent
from nsmgen.schedule.build import build_schedule
from nsmgen.schedule.nodes import Schedule, joined

CHUNK = 32  # steps; long enough to spread the cost of summing lanes, short enough to stay in cache
# A compiler's time grows faster than a function's length, so a long step is split into parts.
LONGEST_STEP, PART = 96, 16  # statements
# For one number too, the vector code of these is faster than the C library.
FASTER_AS_VECTORS = {"tanh", "logistic", "softplus", "gaussian"}


def schedule_of(machine: Machine) -> Schedule:
    return build_schedule(machine)


def render(model: Model, machine: Machine, dtype: str) -> str:
    lanes = 16 if dtype == "float32" else 8
    step, schedule = machine.step, schedule_of(machine)
    outputs = [element.array for element in machine.outputs.values()]
    blocks = {
        "forward": joined(schedule.forward),
        "adjoint": joined(schedule.adjoint),
        "chunk": schedule.gradients,
        "row": schedule.gradients,
        "tangent": tangent(step.forward, [a for a in machine.inputs.values() if not a.depth]),
    }
    names = c_names()
    is_split = len(step.forward) > LONGEST_STEP
    layouts = [
        Storage(machine, schedule, names, wide, lanes, CHUNK, is_split) for wide in (True, False)
    ]
    taps = delays_read(step.forward, machine.stored)
    seeds = [*machine.stored, *(array for array in outputs if not array.depth)]
    n_seeds = sum(array.size for array in seeds)
    n_taps = sum(a.size * (old - new + 1) for a, spans in taps.items() for new, old in spans)
    called = functions_called(*blocks.values())
    kernel = (
        environment()
        .get_template("c/kernel.c.j2")
        .render(
            machine=machine,
            names=names,
            dtype=dtype,
            chunk=CHUNK,
            layouts=[_layout(storage, blocks, dtype) for storage in layouts],
            constants={a: [c_number(v, dtype) for v in vs] for a, vs in machine.constants.items()},
            functions=definitions(called - FASTER_AS_VECTORS - {"times"}, dtype),
            lane_by_lane=definitions(called - VECTOR_CODE, dtype),
            from_vectors=sorted(called & FASTER_AS_VECTORS),
            inputs=[Element(array) for array in machine.inputs.values()],
            taps=taps,
            seeds=seeds,
            n_seeds=n_seeds,
            n_taps=n_taps,
        )
    )
    costs = {
        "wide": cost(step.forward) + 8,
        "narrow": cost(step.forward, lanes) + 8,
        "tangent": cost(step.forward, lanes) + cost(blocks["tangent"]),
        "sweep": n_seeds * (cost(step.adjoint, lanes) + n_taps + 20),
        "sweep_columns": n_seeds * (n_taps + 4),
    }
    return render_module("c.py.j2", model, machine, dtype, kernel=kernel, costs=costs, lanes=lanes)


def _parts(block: Block) -> list[Block]:
    return [block[first : first + PART] for first in range(0, len(block), PART)]


def _layout(storage: Storage, blocks: dict[str, Block], dtype: str) -> dict[str, object]:
    """One layout's step functions, and the members of the structs that they work on."""
    if storage.wide:  # a Jacobian fills the lanes with its columns or rows
        blocks = {name: blocks[name] for name in ("forward", "adjoint", "chunk")}
    forward, backward = LoopPrinter(storage, dtype), LoopPrinter(storage, dtype)
    bodies = {
        name: [
            (forward if name == "forward" else backward).body(part, name)
            for part in (_parts(block) if storage.is_split else [block])
        ]
        for name, block in blocks.items()
    }
    machine = storage.machine
    shared = [*machine.parameters, *machine.stored]
    arrays = [
        *shared,
        *(array.derived(which) for array in shared for which in ("adjoint", "tangent")),
        *storage.framed,
        *(array for block in blocks.values() for array in arrays_written(block)),
    ]
    members: dict[str, list[Array]] = {
        home: [] for home in ("", "w", "grad", "past", "dpast", "now", "dnow", "scratch", "tan")
    }
    for array in sorted(dict.fromkeys(arrays), key=lambda each: -storage.pitch(each)):
        members[storage.home(array)].append(array)
    return {
        "storage": storage,
        "bodies": bodies,
        "members": members,
        "panels": {"Forward": list(forward.panels()), "Adjoint": list(backward.panels())},
    }
