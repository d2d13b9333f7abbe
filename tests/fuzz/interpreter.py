"""What a tree means, by docs/language.md. Nothing here comes from nsmgen.

Derivatives come from the complex step, so no rule of calculus is written either: the imaginary
part of a result is the derivative along the imaginary parts of the arguments. Every value ends in
two axes, one for such directions and one for the batch, and each index in scope adds an axis at
the front.
"""

import operator
from dataclasses import dataclass, field, replace

import numpy as np

from fuzz.tree import Apply, Call, Name, Number, Pick, Read, Softmax, Sum, Whole, walk

SMOOTH = {
    "+": operator.add,
    "-": operator.sub,
    "neg": operator.neg,
    **dict.fromkeys(" *⊙", operator.mul),
    "/": operator.truediv,
    "^": np.power,
    "logistic": lambda a: (1 + np.tanh(a / 2)) / 2,
    "gaussian": lambda a: np.exp(-a * a),
    "softplus": lambda a: np.log(1 + np.exp(a)),
    "atan": np.arctan,
    **{f.__name__: f for f in (np.tanh, np.exp, np.log, np.sqrt)},
    **{f.__name__: f for f in (np.sin, np.cos, np.tan, np.sinh, np.cosh)},
}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
# Butcher's tableaus: how far each stage goes along the slope before it, and its weight.
METHODS = {
    "euler": [(0, 1)],
    "heun": [(0, 1 / 2), (1, 1 / 2)],
    "rk4": [(0, 1 / 6), (1 / 2, 1 / 3), (1 / 2, 1 / 3), (1, 1 / 6)],
}


@dataclass(frozen=True)
class Moment:
    """A time, and the signals that differ from their values at that sample."""

    t: int
    own: dict = field(default_factory=dict)
    fraction: float | None = None  # of the way to the next sample, within an integrator's stage


class Interpreter:
    """`inputs` has each input with time as its first axis, and `past` overrides `init`."""

    def __init__(self, spec, params, inputs, past, tail):
        self.spec, self.params, self.inputs, self.tail = spec, params, inputs, tail
        self.signals = {signal.name: signal for signal in spec.signals}
        self.definitions = {each.name: each for each in spec.definitions}
        self.sizes = {name: spec.size(value) for name, value in spec.sizes}
        self.known = dict(past)
        self.closest_tie = np.inf
        for signal in spec.signals:
            if signal.role == "output" and signal.kind == "ahead":
                for part in signal.parts:
                    delays = {node.delay for node in walk(part) if isinstance(node, Read)}
                    assert delays - {Whole("", -1)}, "such an equation is taken one step earlier"

    def value(self, name, t):
        if (name, t) not in self.known:
            self.known[name, t] = self.compute(self.signals[name], t)
        return self.known[name, t]

    def compute(self, signal, t):
        if signal.measures:
            if t < 0:
                return self.value(signal.measures, t)
            given = self.inputs[signal.name][t]
            return np.where(np.isnan(given), self.value(signal.measures, t), given)
        if t < (signal.kind in ("ahead", "differential")):
            return self.initial(signal, t)
        if signal.kind == "input":
            return self.inputs[signal.name][t]
        if signal.kind == "differential":
            self.known |= {(name, t): value for name, value in self.integrate(t - 1).items()}
            return self.known[signal.name, t]
        return self.right_side(signal, Moment(t - (signal.kind == "ahead")))

    def zeros(self, signal):
        return np.zeros(self.spec.extents(signal.shape) + self.tail, complex)

    def initial(self, signal, t):
        result = self.zeros(signal)
        for init in signal.inits:
            if init.time in (None, t):
                result[self.places(init.places, {})] = self.evaluate(init.body, None, {}, 0)
        return result

    def right_side(self, signal, moment):
        result = self.zeros(signal)
        if signal.kind == "now":
            moment.own[signal.name] = result  # an element may read those before it
        for part in signal.parts:
            scope = {}
            for depth, each in enumerate(part.ranges):
                scope[each.index] = self.grid(each, scope, depth)
            if not all(index.size for index in scope.values()):
                continue
            scopes = [scope]
            if scope and signal.kind == "now" and _reads_itself(signal, part):
                first = part.ranges[0].index
                scopes = [scope | {first: one[None]} for one in scope[first]]
            for each in scopes:
                value = self.evaluate(part.body, moment, each, len(scope))
                result[self.places(part.places, each)] = value
        return result

    def integrate(self, t):
        """The integrated signals at t + 1."""
        how = self.spec.integration
        step = self.evaluate(how.step, None, {}, 0) / how.substeps
        names = [name for name, each in self.signals.items() if each.kind == "differential"]
        state = {name: self.value(name, t) for name in names}
        for substep in range(how.substeps):
            slopes, total = dict.fromkeys(names, 0), dict(state)
            for reach, weight in METHODS[how.method]:
                moved = {name: state[name] + reach * step * slopes[name] for name in names}
                moment = Moment(t, moved, (substep + reach) / how.substeps)
                slopes = {name: self.right_side(self.signals[name], moment) for name in names}
                total = {name: total[name] + weight * step * slopes[name] for name in names}
            state = total
        return state

    def read(self, name, delay, moment):
        given, measured = self.read_as_given(name, delay, moment), self.signals[name].measures
        if moment.fraction is None or not measured or (delay and not self.spec.holds_linear):
            return given
        # A missing measurement stands for its output at every stage of an integrator.
        t = moment.t - delay + self.spec.holds_linear
        if t < 0:
            is_missing = self.value(name, t).real == self.value(measured, t).real
        else:
            is_missing = np.isnan(self.inputs[name][t])
        return np.where(is_missing, self.read(measured, delay, moment), given)

    def read_as_given(self, name, delay, moment):
        signal, t = self.signals[name], moment.t - delay
        if moment.fraction is not None and signal.role == "input" and self.spec.holds_linear:
            before, after = self.value(name, t), self.value(name, t + 1)
            between = before + moment.fraction * (after - before)
            if not signal.measures:
                return between
            is_missing = t + 1 < 0 or np.isnan(self.inputs[name][t + 1])
            return np.where(is_missing, self.read(signal.measures, delay, moment), between)
        if delay == 0 and name in moment.own:
            return moment.own[name]
        if delay == 0 and moment.fraction is not None and signal.kind == "now":
            return self.right_side(signal, moment)
        return self.value(name, t)

    def whole(self, whole, scope):
        return whole.offset + (
            scope.get(whole.name, self.sizes.get(whole.name)) if whole.name else 0
        )

    def grid(self, over, scope, depth):
        low, high = np.min(self.whole(over.low, scope)), np.max(self.whole(over.high, scope))
        return np.arange(low, high + 1).reshape(-1, *[1] * depth)

    def places(self, places, scope):
        return tuple(self.whole(place, scope) - 1 for place in places)

    def array(self, array, scope):
        if array.keyword == "const":
            return array.constant(self.spec)[..., None, None] + 0j
        value = self.params[array.name]
        if array.taps:
            return value[..., scope[array.taps.index] - self.whole(array.taps.low, {}), :, :]
        return value

    def evaluate(self, node, moment, scope, depth):
        match node:
            case Call(function, arguments):
                values = [self.evaluate(each, moment, scope, depth) for each in arguments]
                return self.call(function, *values)
            case Read(signal, places, delay):
                value = self.read(signal, self.whole(delay, scope), moment)
                return value[self.places(places, scope)]
            case Pick(array, places):
                return self.array(array, scope)[self.places(places, scope)]
            case Number(value):
                return np.full((1, 1), value, complex)
            case Name(name):
                return scope[name] if name in scope else np.full((1, 1), self.number(name), complex)
            case Sum(over, body, True):
                taps = range(self.whole(over.low, {}), self.whole(over.high, {}) + 1)
                return sum(
                    self.evaluate(body, moment, scope | {over.index: d}, depth) for d in taps
                )
            case Sum(over, body):
                index = self.grid(over, scope, depth)
                if not index.size:
                    return np.zeros((1, 1), complex)
                inside = index <= self.whole(over.high, scope)
                inside = inside & (index >= self.whole(over.low, scope))
                terms = self.evaluate(body, moment, scope | {over.index: index}, depth + 1)
                return np.where(inside[..., None, None], terms, 0).sum(axis=0)
            case Apply(array, factors):
                result = self.array(array, scope)
                for factor in reversed(factors):
                    value = self.evaluate(factor, moment, scope, depth)
                    if value.ndim == 2:
                        assert array.superscripts, "a declared matrix takes a vector"
                        result = result * value
                    else:
                        result = np.einsum("...jdb,jdb->...db", result, value)
                return result
            case Softmax(vector, places):
                value = self.evaluate(vector, moment, scope, 0)
                assert value.ndim == 3
                shares = np.exp(value - value.real.max(axis=0))
                return (shares / shares.sum(axis=0))[self.places(places, scope)]

    def number(self, name):
        return np.pi if name == "pi" else self.sizes[name]

    def call(self, function, a, b=None, c=None):
        if function in SMOOTH:
            return SMOOTH[function](a) if b is None else SMOOTH[function](a, b)
        if function in COMPARISONS:
            self.closest_tie = min(self.closest_tie, np.abs(a.real - b.real).min())
            return COMPARISONS[function](a.real, b.real)
        zero = np.zeros((1, 1), complex)
        match function:
            case "where":
                return np.where(a, b, c)
            case "min":
                return np.where(self.call("<=", a, b), a, b)
            case "max":
                return np.where(self.call(">=", a, b), a, b)
            case "clip":
                return self.call("min", self.call("max", a, b), c)
            case "relu":
                return self.call("max", zero, a)
            case "sign":
                return zero + self.call(">", a, zero) - self.call("<", a, zero)
            case "abs":
                return self.call("sign", a) * a
        definition = self.definitions[function]
        scope = dict(zip(definition.arguments, (a, b), strict=False))
        return self.evaluate(definition.body, None, scope, 0)


def _reads_itself(signal, part):
    undelayed = Read(signal.name)
    return any(isinstance(n, Read) and replace(n, places=()) == undelayed for n in walk(part.body))
