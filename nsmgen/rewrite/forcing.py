"""Teacher forcing: a Model comes in, and one that can be fed its measured outputs goes out.

Inputs are added after the Model's own. Each fed signal gets its measurements, and then the steps
from which they replace the model's own values (`NEVER` where there is none). Last comes a clock
that counts steps. So one rewritten Model serves every horizon and any missing samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod

from nsmgen.model.editing import unused_name
from nsmgen.model.nodes import (
    NOWHERE,
    Add,
    Call,
    Equation,
    Expression,
    Init,
    Model,
    Number,
    Read,
    Signal,
    map_children,
)
from nsmgen.model.timing import same_step_reads
from nsmgen.model.whole import ONE, ZERO, Range, Whole
from nsmgen.rewrite.integrate import integrate
from nsmgen.support.errors import UserError

NEVER = 1e30


@dataclass(frozen=True)
class Forced:
    """`columns` has an entry for each element of the fed signals: the column of `y` that measures
    it, or -1."""

    model: Model
    columns: tuple[int, ...]


def force(model: Model) -> Forced:
    """An output is fed in place of itself, and of any signal or element that it merely copies.

    Where the spec has its own input that measures an output, only that input is switched.
    """
    model = integrate(model)
    columns, urgent = _measured_elements(model), _needed_for_outputs(model)
    measured = {name: unused_name(model, f"{name}_measured") for name in columns}
    due = {name: unused_name(model, f"{name}_due") for name in columns}
    clock = unused_name(model, "clock")
    fed: set[str] = set()

    def feed(read: Read, now: Expression) -> Expression:
        fed.add(read.name)
        is_due = Call("<=", (replace(read, name=due[read.name]), now))
        own = replace(read, name=model.signal[read.name].measures or read.name)
        return Call("where", (is_due, replace(read, name=measured[read.name]), own))

    def forced(equation: Equation) -> Equation:
        # What no output needs at this step is computed for the next, and may see one more sample.
        is_urgent = equation.target in urgent
        now = Read(clock) if is_urgent else Add((Read(clock), Number(1)))
        too_new = (ZERO, -ONE) if is_urgent else (-ONE,)

        def visit(expression: Expression) -> Expression:
            match expression:
                case Call("missing", (Read() as read,)) if not is_urgent:
                    fed.add(read.name)
                    return Call(">", (replace(read, name=due[read.name]), now))
            if isinstance(expression, Read) and expression.name in columns:
                delay = expression.delay.substitute(model.size_values)
                return expression if delay in too_new else feed(expression, now)
            return map_children(expression, visit)

        body = visit(equation.body)
        return equation if body == equation.body else replace(equation, body=body, span=NOWHERE)

    equations = tuple(map(forced, model.equations))
    signals = [signal for signal in model.signals if signal.name in fed]
    if not signals:
        raise UserError(
            f"{model.name} cannot be fed its measured outputs: no equation reads the past of an "
            "output, or of a state that an output copies (as in `y = x`), so it always runs free"
        )
    added = [Signal(new[s.name], s.shape, "input") for new in (measured, due) for s in signals]
    rewritten = replace(
        model,
        signals=(*model.signals, *added, Signal(clock, (), "input")),
        equations=equations,
        inits=(*model.inits, *(_never(due[each.name], each) for each in signals)),
    )
    return Forced(rewritten, tuple(column for each in signals for column in columns[each.name]))


def _measured_elements(model: Model) -> dict[str, list[int]]:
    """For each signal that can be fed, the column of `y` that measures each element, or -1."""
    columns: dict[str, list[int]] = {}
    width = 0
    for signal in model.signals:
        if signal.role == "output":
            size = prod(model.extents(signal.shape))
            columns[signal.name] = list(range(width, width + size))
            width += size
    observers = {each.name: each.measures for each in model.signals if each.measures}
    switched = {name: columns[output] for name, output in observers.items()}
    columns = {name: each for name, each in columns.items() if name not in observers.values()}
    copied: dict[str, list[int]] = {}
    for equation in model.equations:
        target, read = model.signal[equation.target], equation.body
        if target.name not in columns or target.ahead or not isinstance(read, Read):
            continue
        source = model.signal.get(read.name)
        if source is None or source.role in ("input", "output") or read.delay != ZERO:
            continue
        found = copied.setdefault(source.name, [-1] * prod(model.extents(source.shape)))
        for point in _points(equation.ranges, model.size_values):
            column = columns[target.name][_place(target, equation.subscripts, point)]
            found[_place(source, read.subscripts, point)] = column
    return columns | switched | copied


def _points(ranges: tuple[Range, ...], values: dict[str, int]) -> Iterator[dict[str, int]]:
    if not ranges:
        yield values
        return
    for value in range(ranges[0].first.value(values), ranges[0].last.value(values) + 1):
        yield from _points(ranges[1:], values | {ranges[0].index: value})


def _place(signal: Signal, subscripts: tuple[Whole, ...], values: dict[str, int]) -> int:
    place = 0
    for axis, subscript in zip(signal.shape, subscripts, strict=True):
        place = place * axis.value(values) + subscript.value(values) - 1
    return place


def _needed_for_outputs(model: Model) -> set[str]:
    needs = same_step_reads(model)
    waiting = [each.name for each in model.signals if each.role == "output" and not each.ahead]
    found: set[str] = set()
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += needs[name]
    return found


def _never(name: str, signal: Signal) -> Init:
    ranges = tuple(Range(f"axis{k}", ONE, axis) for k, axis in enumerate(signal.shape))
    return Init(name, tuple(Whole.of(each.index) for each in ranges), ranges, Number(NEVER))
