"""What the whole Model uses: the limit on its numbers, and warnings about what it leaves idle."""

from collections.abc import Sequence
from math import prod

from nsmgen.check.equations import WrittenInit
from nsmgen.check.scope import MOST_NUMBERS, Scope
from nsmgen.model.nodes import Model
from nsmgen.syntax.letters import weight_text
from nsmgen.syntax.tree import PastLimit


def check_total(scope: Scope, depths: dict[str, int]) -> None:
    """Parameters, constants, signals and the stored past of signals all count."""
    shapes = {
        name: each.shape
        for table in (scope.constants, scope.parameters, scope.signals)
        for name, each in table.items()
    }
    counts = {
        name: prod(scope.extents(shape)) * (1 + depths.get(name, 0))
        for name, shape in shapes.items()
    }
    if sum(counts.values()) > MOST_NUMBERS:
        largest = max(counts, key=lambda name: counts[name])
        past = ", with its stored past," if depths.get(largest) else ""
        held = f"{counts[largest]:,}" if counts[largest] < 10**18 else "more than 10^18"
        message = "the model holds more than 2^31 numbers in all, which is the limit"
        hint = f"{largest}{past} holds {held}: use smaller sizes or delays"
        raise PastLimit(message, scope.spans[largest], hint)


def warn_of_unused(scope: Scope) -> None:
    for name, span in scope.spans.items():
        if name not in scope.used and scope.kind(name) != "output":
            weight = scope.parameters[name].weight if name in scope.parameters else None
            written = weight_text(weight.letter, weight.superscripts) if weight else name
            scope.warn(f"{written} is declared, but nothing uses it", span, "use it or remove it")


def warn_of_idle_inits(
    scope: Scope, model: Model, depths: dict[str, int], inits: Sequence[WrittenInit]
) -> None:
    reach = dict(depths)
    for signal in model.signals:
        if signal.measures:
            ahead = model.signal[signal.measures].ahead
            reach[signal.measures] = max(reach[signal.measures], depths[signal.name] + ahead)
    for each in inits:
        name, time = each.whole.target, each.whole.time
        age = 1 if time is None else model.signal[name].ahead - time.value(scope.size_values)
        if age > reach[name]:
            reason = "that far back" if reach[name] else "at a delay"
            message = f"this `init` has no effect, since nothing reads {name} {reason}"
            scope.warn(message, each.left, "use it or remove it")
