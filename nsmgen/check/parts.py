"""The equations of one signal: each element defined once, in an order that can be evaluated."""

from collections.abc import Sequence
from dataclasses import replace

from nsmgen.check.equations import WrittenEquation
from nsmgen.check.scope import Scope
from nsmgen.model.nodes import Equation, Model, Read, Signal
from nsmgen.model.order import Cycle, Link, order_of, pieces
from nsmgen.model.regions import Region, overlaps, region_of, uncovered
from nsmgen.support.errors import Span
from nsmgen.syntax.tree import Refusal


def element_text(name: str, place: Sequence[int]) -> str:
    inside = ",".join(map(str, place))
    return f"{name}_{{{inside}}}" if len(inside) > 1 else f"{name}_{inside}".removesuffix("_")


def ordered_parts(
    scope: Scope, model: Model, parts: Sequence[WrittenEquation], complete: bool
) -> list[Equation]:
    """The written order is kept if it can be. Gaps count only if the parts are `complete`."""
    equations = tuple(part.equation for part in parts)
    signal = model.signal[equations[0].target]
    found = [region_of(each.subscripts, each.ranges, scope.size_values) for each in equations]
    regions = {place: region for place, region in enumerate(found) if region}
    _refuse_overlaps(scope, signal, [parts[place] for place in regions], list(regions.values()))
    if complete:
        _refuse_gaps(scope, signal, parts[0].left, list(regions.values()))
    try:
        order = order_of(replace(model, signals=(signal,), equations=equations), range(len(parts)))
    except Cycle as cycle:
        raise _cycle(scope, signal, parts, cycle.links) from None
    places = list(dict.fromkeys(piece.number for piece in pieces(order)))
    if places == sorted(places):
        return list(equations)
    return [equations[place] for place in dict.fromkeys([*places, *range(len(parts))])]


def _refuse_overlaps(
    scope: Scope, signal: Signal, parts: Sequence[WrittenEquation], regions: Sequence[Region]
) -> None:
    name = signal.name
    for one, other in overlaps(regions):
        shared = regions[one].common(regions[other]) or regions[one]
        first = scope.line(parts[one].left)
        whole = len(regions) == 2 and regions[0] == regions[1] and parts[one].equation.ranges
        what = name if whole else element_text(name, shared.corner)
        message = f"{what} is already defined on line {first}"
        hint = "an equation is not an assignment: give each value a signal of its own"
        if signal.shape and regions[one] != regions[other]:
            hint = "narrow one of them with a range, as in `for i = 2..n`"
        raise Refusal(message, parts[other].left, hint)


def _refuse_gaps(scope: Scope, signal: Signal, span: Span, regions: Sequence[Region]) -> None:
    box = [
        bound
        for axis, extent in enumerate(scope.extents(signal.shape), 1)
        for bound in ((0, axis, -1), (axis, 0, extent))
    ]
    whole = Region.everywhere(len(signal.shape)).within(box)
    if whole and (gap := uncovered(whole, regions)):
        hint = "every element needs an equation: add one, or widen a range"
        raise Refusal(f"no equation defines {element_text(signal.name, gap.corner)}", span, hint)


def _cycle(
    scope: Scope, signal: Signal, parts: Sequence[WrittenEquation], links: Sequence[Link]
) -> Refusal:
    rank = len(signal.shape)
    for link in (each for each in links if each.reader == each.writer):
        ahead = (link.pairs.most[rank + axis][axis] for axis in range(1, rank + 1))
        if next((gap for gap in ahead if gap), 0) >= 0:
            return _reads_itself(scope, signal, link.read)
    one, other, *_ = sorted({parts[link.reader].left for link in links})
    message = (
        f"this part of {signal.name} and the one on line {scope.line(one)} read each other's "
        "elements in the same step, so neither can be computed first"
    )
    return Refusal(message, other, "split the signal in two, or read one of them at [t-1]")


def _reads_itself(scope: Scope, signal: Signal, read: Read) -> Refusal:
    name, (now, before) = signal.name, ("t+1", "t") if signal.ahead else ("t", "t-1")
    hint = f"write {name}[{before}] for its previous value"
    hint += f", or `solve {name}{'[t+1]' * signal.ahead}: ...` for an implicit equation"
    if read.delay.names - scope.sizes.keys():
        hint = "start the taps one step later"
    elif signal.shape and "_" in scope.quote(read.span).removeprefix(name):
        hint += "; in the same step an element can read only earlier ones, as in sum_{j=1}^{i-1}"
    message = f"{name}[{now}] reads itself, which is a cycle with no delay in it: {name} -> {name}"
    return Refusal(message, read.span, hint)
