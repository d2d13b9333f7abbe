"""From a Schedule to the passes over a sequence: forward, reverse and sensitivity.

Each pass is three blocks of statements. Loads and stores are statements too, on arrays that stand
for a kernel's arguments (ports), so placing them needs no special case for them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from nsmgen.model.whole import ONE, ZERO, Range, Whole
from nsmgen.program.indices import standard_indices
from nsmgen.program.nodes import (
    Array,
    Block,
    Element,
    Machine,
    Statement,
    Term,
    arrays_written,
    derivative,
    elements_read,
    map_reads,
)
from nsmgen.schedule.nodes import Schedule, Stage, joined
from nsmgen.schedule.zeroing import start_from_zero, zero

WARP = 32
STAGING_WORDS = 32  # registers that may hold the tape's next row while this one is used


@dataclass(frozen=True)
class Port(Array):
    """An array that lies `offset` numbers into each `row` behind a kernel's pointer.

    A port with a row has one for each step. One without holds its delays 1, 2... side by side.
    Neighbours lie `stride` apart, and the port is only written `when` a condition holds.
    """

    pointer: str = ""
    offset: int = 0
    row: int = 0
    stride: str = ""
    when: str = ""


@dataclass(frozen=True)
class Pass:
    entry: Block
    step: Block
    exit: Block
    backwards: bool = False


@dataclass(frozen=True)
class Passes:
    """`deferred` adds to the parameters' adjoints from the tapes, after the reverse pass."""

    forward: Pass
    reverse: Pass
    sensitivity: Pass
    deferred: Block
    parameters: dict[str, int]  # where each starts in theta
    tape_row: int
    tape_past: int  # rows before the first step
    adjoint_row: int


def make_passes(machine: Machine, schedule: Schedule, alone: bool, words: int) -> Passes:
    """`alone` is for a thread to a sequence. A number takes `words` registers."""
    step, stored, inputs = machine.step, machine.stored, list(machine.inputs.values())
    outputs, traced = list(machine.outputs.values()), list(machine.traced.values())
    tape = _ports("tape", schedule.tape, stride=str(WARP) if alone else "")
    kept = _ports("adjoints", schedule.deferred)
    theta = _ports("theta", machine.parameters, timed=False)
    weights = _loads(theta) if alone else ()
    start = _loads(_ports("state", stored, timed=False))
    load_u = _loads(_ports("u", inputs))

    def results(when: str = "") -> tuple[Block, Block]:
        last = _ports("last", stored, timed=False, when=when)
        return _observe("y", outputs, when=when), _stores(last)

    record = {array: replace(port, when="recording") for array, port in tape.items()}
    store_y, finish = results()
    stores = (*store_y, *_stores(record), *_observe("traced", traced, when="tracing"))
    past = tuple(_copy(record[array], array, past=True) for array in tape if array.depth)
    forward = Pass(
        (*weights, *start, *past), _with(load_u + joined(schedule.forward), stores), finish
    )

    def of(arrays: Iterable[Array], which: Literal["adjoint", "tangent"]) -> list[Array]:
        return [replace(array, derivative=which) for array in arrays]

    seeds = _observe("dy", [derivative(each, "adjoint") for each in outputs])
    seeds = tuple(_reversed(each) for each in seeds)
    stores = _stores(_ports("du", of(inputs, "adjoint"))) + _stores(kept)
    staging, carried = _from_tape(joined(schedule.adjoint), tape, alone, words)
    gradients = of(machine.parameters if alone else (), "adjoint")
    adjoints = of(stored, "adjoint")
    carried = joined(start_from_zero([Stage(seeds + carried)], gradients, needed=adjoints))
    reverse = Pass(
        (*weights, *map(zero, gradients), *_loads(_ports("dlast", adjoints, timed=False))),
        staging + _with(carried, stores),
        _stores(_ports("dstate", adjoints, timed=False))
        + _stores(_ports("partial", gradients, timed=False)),
        backwards=True,
    )

    store_y, finish = results("column == 0")
    tangents = of(stored, "tangent")
    store_j = _observe("jacobian", [derivative(each, "tangent") for each in outputs], "columns")
    values = (*load_u, *map(zero, of(inputs, "tangent")), *step.forward)
    sensitivity = Pass(
        (*weights, *start, *_loads(_ports("before", tangents, timed=False, stride="columns"))),
        _with(_with(values, step.tangent, in_order=True), store_y + store_j),
        finish + _stores(_ports("after", tangents, timed=False, stride="columns")),
    )

    ports, deferred = tape | kept, standard_indices(schedule.gradients)
    return Passes(
        forward=_standard(forward),
        reverse=_standard(reverse),
        sensitivity=_standard(sensitivity),
        deferred=map_reads(deferred, lambda e: replace(e, array=ports.get(e.array, e.array))),
        parameters={array.name: port.offset for array, port in theta.items()},
        tape_row=sum(array.size for array in tape),
        tape_past=max((array.depth for array in tape), default=0),
        adjoint_row=sum(array.size for array in kept),
    )


def _standard(each: Pass) -> Pass:
    entry, step, exit_ = map(standard_indices, (each.entry, each.step, each.exit))
    return Pass(entry, step, exit_, each.backwards)


def _ports(
    pointer: str, arrays: Sequence[Array], timed: bool = True, stride: str = "", when: str = ""
) -> dict[Array, Port]:
    """The arrays side by side: a row for each step, or else all their stored delays once."""
    row = sum(array.size for array in arrays) if timed else 0
    ports, offset = {}, 0
    for array in arrays:
        ports[array] = Port(
            array.name, array.shape, "temporary", 0, "", pointer, offset, row, stride, when
        )
        offset += array.size * (1 if timed else max(array.depth, 1))
    return ports


def _copy(target: Array, source: Array, past: bool = False) -> Statement:
    """Copies the present value, or all the stored ones."""
    element, ranges = target.whole()
    depth = max(target.depth, source.depth) if past else 0
    delay = Whole.of(depth if depth < 2 else "delay")
    if depth > 1:
        ranges = (Range("delay", ONE, Whole.of(depth)), *ranges)
    read = Element(source, element.subscripts, delay)
    return Statement(replace(element, delay=delay), ranges, (Term(read),))


def _loads(ports: dict[Array, Port]) -> tuple[Statement, ...]:
    return tuple(_copy(array, port, past=not port.row) for array, port in ports.items())


def _stores(ports: dict[Array, Port]) -> tuple[Statement, ...]:
    return tuple(_copy(port, array, past=not port.row) for array, port in ports.items())


def _observe(
    pointer: str, observed: Sequence[Element], stride: str = "", when: str = ""
) -> tuple[Statement, ...]:
    ports = _ports(pointer, [each.array for each in observed], stride=stride, when=when)
    return tuple(
        Statement(*ports[each.array].whole(), (Term(each.array.whole(each.delay.offset)[0]),))
        for each in observed
    )


def _reversed(store: Statement) -> Statement:
    """Adds what is in the port to what the statement would store there."""
    (source,) = elements_read([store])
    return Statement(source, store.ranges, (Term(store.target),), "+=")


def _with(block: Block, extra: Block, in_order: bool = False) -> Block:
    """Puts each extra item just after the last that it waits for, so that values die young."""
    writers = {array: at for at, item in enumerate(block, 1) for array in arrays_written([item])}
    placed, least = list(enumerate(block, 1)), 0
    for item in extra:
        needs = (read.array for read in elements_read([item]))
        at = max([least, *(writers.get(array, 0) for array in needs)])
        placed.append((at, item))
        least = at if in_order else 0
    return tuple(item for _, item in sorted(placed, key=lambda pair: pair[0]))


def _from_tape(
    block: Block, tape: dict[Array, Port], alone: bool, words: int
) -> tuple[Block, Block]:
    """Loads of forward values, which can be issued a step early, and the block that uses them."""
    copies = {
        (read.array, read.delay): Array(
            f"{read.array.name} at {read.delay}" if read.delay != ZERO else read.array.name,
            read.array.shape,
            "temporary",
        )
        for read in elements_read(block)
        if read.array in tape and not read.delay.names
    }
    if words * sum(copy.size if alone else 1 for copy in copies.values()) > STAGING_WORDS:
        copies = {}

    def source(read: Element) -> Element:
        if copy := copies.get((read.array, read.delay)):
            return Element(copy, read.subscripts)
        return replace(read, array=tape.get(read.array, read.array))

    loads = tuple(
        Statement(*copy.whole(), (Term(tape[array].whole(delay.offset)[0]),))
        for (array, delay), copy in copies.items()
    )
    return loads, map_reads(block, source)
