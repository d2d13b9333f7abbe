"""Seeded random trees. All are valid specs, and their values stay moderate.

A *tangle* is a few small signals with wild equations. A *network* is stacked layers of gates at
real widths, which is what a scheduler hoists, merges and fuses.
"""

import random
from dataclasses import replace

from fuzz.tree import (
    Apply,
    Array,
    Call,
    Definition,
    Init,
    Integration,
    Name,
    Number,
    Part,
    Pick,
    Range,
    Read,
    Signal,
    Softmax,
    Spec,
    Sum,
    Whole,
    text,
)


def f(function, *arguments):
    return Call(function, tuple(Number(a) if isinstance(a, int | float) else a for a in arguments))


def add(first, *others):
    return add(f("+", first, others[0]), *others[1:]) if others else first


ONE, A, B = Whole("", 1), Name("a"), Name("b")
MU, K, RATE = Pick(Array("mu")), Pick(Array("k_1")), Pick(Array("rate", keyword="const"))
SHAPES = [(), (), ("n_A",), ("n_A",), ("n_A",), ("n_B",), ("n_C",), ("n_A", "n_B"), ("n_A", "n_A")]
NAMES = ["x", "z", "s", "r", "v", "y", "h1", "level", "gamma", "int"]
BOUNDED = ["tanh", "tanh", "logistic", "logistic", "sin", "cos", "atan", "gaussian", "g", "soft"]
# Each is given a function that writes a new operand. The odd offsets keep clear of ties.
FORMS = [
    lambda e: f("+", e(), e()),
    lambda e: f("-", e(), e()),
    lambda e: f("neg", e()),
    lambda e: f("⊙", e(), f("tanh", e())),
    lambda e: f("⊙", f("⊙", f("sin", e()), f("cos", e())), e()),
    lambda e: f("/", e(), f("+", 1.5, f("cos", e()))),
    lambda e: f("-", f("^", f("tanh", e()), 2), f("^", f("sin", e()), 3)),
    lambda e: f("^", f("+", 1.5, f("sin", e())), f("tanh", e())),
    lambda e: f("^", f("+", 2, f("cos", e())), -1),
    lambda e: f("/", f("exp", f("tanh", e())), Name("pi")),
    lambda e: f("log", f("+", 1, f("^", e(), 2))),
    lambda e: f("sqrt", f("+", 0.5, f("logistic", e()))),
    lambda e: f("softplus", e()),
    lambda e: f("tan", f("sin", e())),
    lambda e: f("-", f("sinh", f("sin", e())), f("cosh", f("cos", e()))),
    lambda e: f("abs", f("+", e(), 0.137)),
    lambda e: f("relu", f("+", e(), 0.219)),
    lambda e: f("min", e(), f("+", e(), 0.173)),
    lambda e: f("max", f("-", e(), 0.311), e()),
    lambda e: f("clip", e(), -0.413, 0.587),
    lambda e: f("⊙", f("sign", f("+", e(), 0.071)), f("sin", e())),
    lambda e: f("where", f(">", e(), 0.093), e(), e()),
    lambda e: f("where", f("<=", e(), f("+", e(), 0.059)), 0.25, e()),
    lambda e: f("sqrt", f("max", f("+", f("sin", e()), 0.317), 0)),
    lambda e: f("mix", e(), e()),
    # The branch that is not taken is NaN, and must not reach a derivative.
    lambda e: f("where", f(">=", a := e(), 0.207), f("log", a), 0.5),
]
TAPS = {
    "V": Range("d", ONE, Whole("n_D")),
    "R": Range("d", Whole("", 2), Whole("", 3)),
    "U": Range("d", Whole(), Whole("n_D")),
}


def random_tree(seed, longest=None):
    """With `longest`, the first tree from the seed whose text has no more characters."""
    numbers = random.Random(seed)
    while True:
        spec = _Writer(numbers).spec()
        if longest is None or len(text(spec)) <= longest:
            return spec


class _Writer:
    def __init__(self, numbers):
        self.random = numbers
        self.pick = self.random.choice
        self.declared = 0
        self.recipes = {}
        self.is_network = self.chance(0.5)
        self.continuous = self.chance(0.1 if self.is_network else 0.25)
        self.inputs, self.computed = self.network() if self.is_network else self.tangle()
        outputs = [s for s in self.computed[:-1] if self.chance(0.25)] + self.computed[-1:]
        self.computed = [
            replace(s, role="output" if s in outputs else self.pick(["state", "hidden"]))
            for s in self.computed
        ]
        if self.chance(0.2):
            measured = self.pick(outputs)
            self.inputs.append(Signal("ym", measured.shape, "measured", "input", measured.name))
        self.signals = self.inputs + self.computed
        self.named = {signal.name: signal for signal in self.signals}

    def chance(self, probability):
        return self.random.random() < probability

    def number(self):
        return Number(round(self.random.uniform(0.1, 0.9), 2))

    def tangle(self):
        kinds = ["now", "now", "ahead"] + ["differential"] * self.continuous
        names = self.random.sample(NAMES, self.pick([1, 1, 2, 2, 3, 4]))
        computed = [Signal(name, self.pick(SHAPES), self.pick(kinds)) for name in names]
        if self.continuous:
            computed[0] = replace(computed[0], kind="differential")
        self.random.shuffle(computed)
        inputs = "uw"[: self.pick([0] + [1] * 12 + [2] * 6)]
        return [Signal(name, self.pick(SHAPES[:-1]), "input", "input") for name in inputs], computed

    def network(self):
        """Each recipe is a method that writes the signal's equation, and its arguments."""
        size = ["n_A", "n_A", "n_B", "n_C"]
        inputs = [
            Signal(n, (self.pick(size),), "input", "input") for n in "uw"[: self.pick([1, 1, 2])]
        ]
        computed, below = [], [each.name for each in inputs]

        def new(name, shape, kind, *recipe):
            computed.append(Signal(name, shape, kind))
            self.recipes[name] = recipe
            return name

        if self.chance(0.25):  # of the inputs alone
            below = [new("e", (self.pick(size),), "now", self.gate, self.sources(below))]
        for layer in range(1, self.pick([1, 1, 1, 2, 2, 3]) + 1):
            shape, h = (self.pick(size),), f"h{layer}"
            kind = self.pick(["now", "now", "now", "ahead"])
            kind = "differential" if self.continuous and layer == 1 else kind
            past = (h, int(kind == "now"))
            sources = self.sources(below) + [past] * self.chance(0.85)
            gates = [
                new(f"{letter}{layer}", shape, "now", self.gate, sources)
                for letter in "forg"[: self.pick([0, 1, 2, 2, 3, 4] if layer == 1 else [0, 1, 2])]
            ]
            if gates and self.chance(0.3):
                gates.append(new(f"c{layer}", shape, "now", self.cell, gates[:], sources))
            below = [new(h, shape, kind, self.cell, gates, sources)] + below * self.chance(0.2)
        if self.chance(0.7):  # feeds nothing back
            shape = self.pick([(), ("n_A",), ("n_B",), ("n_C",)])
            new("y", shape, "now", self.gate, self.sources(below))
        return inputs, computed

    def sources(self, names):
        delays = [[0]] * 5 + [[1], [0, 1], [0, 3], ["taps"]]
        return [(name, delay) for name in names for delay in self.pick(delays)]

    def spec(self):
        signals = []
        for signal in self.signals:
            self.target = signal
            parts = () if signal.role == "input" else tuple(self.parts(signal))
            signals.append(replace(signal, parts=parts, inits=tuple(self.inits(signal))))
        widths = [1, 2, 2, 3, 3, 4]
        if self.is_network:
            widths = [1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 19, 24, 31, 33]
            widths = self.pick([widths] * 15 + [[3, 48, 64, 67, 96, 130]])
        elif self.chance(0.2):
            widths = [2, 5, 8, 9, 17]
        sizes = {name: Whole("", self.pick(widths)) for name in ("n_A", "n_B")}
        sizes |= {"n_C": Whole("n_B", 1), "n_D": Whole("", self.pick([1, 2, 2, 3, 3, 5]))}
        squash = [f("tanh", A), f("/", A, f("+", 1, f("abs", A))), f("-", f("logistic", A), RATE)]
        definitions = (
            Definition("g", "a", self.pick(squash)),
            Definition("soft", "a", f("*", MU, f("g", A))),
            Definition("mix", "ab", f("-", f("*", f("g", A), B), f("*", RATE, A))),
        )
        integration = None
        if self.continuous:
            method = self.pick(["euler", "euler", "heun", "heun", "rk4"])
            substeps = 1 + (method != "rk4" and self.chance(0.3))
            step = self.pick([Number(0.2), RATE, MU])
            integration = Integration(method, step, substeps, self.chance(0.4))
        return Spec(tuple(sizes.items()), tuple(signals), definitions, integration)

    def inits(self, signal):
        if signal.measures or self.chance(0.7):
            return
        values = [self.number(), MU, f("*", f("tanh", K), RATE)]
        if len(signal.shape) == 1:
            values.append(f("g", Pick(self.array(signal.shape, "param"))))
        yield Init(self.pick(values))
        if self.chance(0.4):
            time = self.pick([-1, -2] if signal.kind in ("now", "input") else [0, -1])
            yield Init(self.pick(values[:3]), time, (ONE,) * len(signal.shape) * self.chance(0.5))

    def array(self, shape, keyword=None):
        self.declared += 1
        keyword = keyword or self.pick(
            ["param"] * 3 + ["const"] * (len(shape) < 2 or not self.is_network)
        )
        return Array(f"P{self.declared}", tuple(shape), keyword)

    def weight(self, letter, *signals):
        shape = tuple(size for each in signals for size in each.shape)
        return Array(letter, shape, "param", tuple(s.name for s in signals), TAPS.get(letter))

    # Layers

    def gate(self, sources, function=None):
        target = self.target
        terms = [self.product(self.named[name], delay) for name, delay in sources]
        if self.chance(0.7):
            terms.append(Pick(self.weight("B", target)))
        if self.chance(0.15):
            terms.append(self.vector(target, 1) if target.shape else self.scalar([], 1))
        self.random.shuffle(terms)
        total = add(*terms)
        if function or self.chance(0.75):
            return f(function or self.pick(BOUNDED), total)
        choices = [total, self.pick(FORMS)(lambda: total), Softmax(total)]
        return self.pick(choices[: 2 + bool(target.shape)])

    def product(self, source, delay):
        """A weight times a signal. A weight may be another gate's, or the transpose of one."""
        owner = self.target
        if delay == "taps":
            letter = self.pick("UUVR")
            weight = self.weight(letter, owner, source)
            return Sum(TAPS[letter], Apply(weight, (Read(source.name, (), Whole("d")),)), True)
        if self.chance(0.15):
            owner = self.pick([each for each in self.signals if each.shape == owner.shape])
        read = Read(source.name, (), Whole("", delay))
        if self.chance(0.1):
            read = f("⊙", self.read(self.pick(self.alike(source))), f("tanh", read))
        return Apply(self.weight(self.pick("WWWM"), owner, source), (read,))

    def cell(self, gates, sources):
        target = self.target
        old = Read(target.name, (), Whole("", int(target.kind == "now")))
        if not gates:
            return self.gate(sources, "tanh")

        def gate():
            return f("tanh", Read(self.pick(gates))) if self.chance(0.5) else Read(self.pick(gates))

        keep = f("logistic", gate())
        fresh = self.pick(
            [
                lambda: f("⊙", f("tanh", add(*map(Read, gates))), f("cos", gate())),
                lambda: self.gate(sources, "tanh"),
                lambda: f("tanh", Apply(self.weight("W", target, target), (f("⊙", gate(), old),))),
                lambda: f("tanh", self.pick(FORMS)(gate)),
            ]
        )()
        return f("+", f("⊙", keep, old), f("⊙", f("-", 1, keep), fresh))

    # Equations

    def parts(self, signal):
        shape = signal.shape
        if signal.name in self.recipes and self.chance(0.85):
            write, *arguments = self.recipes[signal.name]
            return [Part(write(*arguments))]
        if len(shape) == 1 and self.chance(0.3):
            return [Part(f(self.pick(BOUNDED), self.vector(signal, 2)))]
        full = [Range(i, ONE, Whole(size), False) for i, size in zip("ij", shape, strict=False)]
        rest = tuple(Whole(each.index) for each in full[1:])

        def part(first, ranges, *extra):
            depth = 1 if self.is_network else self.pick([1, 2])
            body = add(self.scalar(ranges, depth), self.contraction(ranges, 1), *extra)
            body = f(self.pick(BOUNDED), body) if self.chance(0.8) else f("*", 0.2, body)
            return Part(body, (first, *rest)[: len(shape)], tuple(ranges))

        form = self.pick(["whole", "whole", "head", "tail", "cascade"]) if shape else "whole"
        i, last = Whole("i"), Whole(shape[0] if shape else "")
        if form == "head":
            earlier = [f(" ", 0.5, Read(signal.name, (Whole("i", -1), *rest)))] * self.chance(0.5)
            inner = [Range("i", Whole("", 2), last), *full[1:]]
            return [part(ONE, full[1:]), part(i, inner, *earlier)]
        if form == "tail":
            inner = [Range("i", ONE, replace(last, offset=-1)), *full[1:]]
            return [part(i, inner), part(last, full[1:])]
        if form == "cascade" and len(shape) == 1:
            weight = Pick(self.weight("L", signal, signal), (i, Whole("j")))
            term = f(" ", weight, Read(signal.name, (Whole("j"),)))
            return [part(i, full, Sum(Range("j", ONE, Whole("i", -1)), term))]
        return [part(i, full)]

    def is_earlier(self, name):
        order = [signal.name for signal in self.computed]
        return name in order[: order.index(self.target.name)]

    def is_ready(self, signal):
        """Whether the equation at hand may read the signal with no delay."""
        if signal.measures:
            return self.is_earlier(signal.measures) and not self.continuous
        return signal.kind != "now" or self.is_earlier(signal.name)

    def delay(self, signal):
        delays = [ONE, ONE, Whole("", 2), Whole("n_D")] + [Whole()] * 4 * self.is_ready(signal)
        if signal.kind == "ahead" and self.is_earlier(signal.name) and self.target.role != "output":
            delays += [Whole("", -1)] * (not self.continuous)
        return self.pick(delays)

    def taps(self, signal):
        """The letter of the weights with some range of taps, and the delay."""
        forms = [("V", Whole("d")), ("R", Whole("d", -1))]
        return self.pick(forms + [("U", Whole("d"))] * 2 * self.is_ready(signal))

    def alike(self, signal):
        return [each for each in self.signals if each.shape == signal.shape]

    def read(self, signal, places=()):
        return Read(signal.name, places, self.delay(signal))

    def place(self, size, scope):
        options = [ONE, Whole(size)]
        for each in scope:
            if self.axis(each, scope) == size:
                options += [Whole(each.index)] * 4
                options += [Whole(each.index, -1)] * 2 * (each.low.offset == 2)
                options += [Whole(each.index, 1)] * 2 * (each.high == Whole(size, -1))
        return self.pick(options)

    def axis(self, over, scope):
        """The size that an index runs within."""
        outer = [each for each in scope if each.index == over.high.name]
        return self.axis(outer[0], scope) if outer else over.high.name

    def element(self, signal, scope):
        return self.read(signal, tuple(self.place(size, scope) for size in signal.shape))

    def scalar(self, scope, depth):
        if depth and self.chance(0.7):
            return self.pick(FORMS)(lambda: self.scalar(scope, depth - 1))
        if self.chance(0.2) and len(scope) < 3:
            return self.contraction(scope, 0)
        if self.chance(0.75):
            signal = self.pick(self.signals)
            element = self.element(signal, scope)
            if len(signal.shape) == 1 and self.chance(0.08):
                return Softmax(replace(element, places=()), element.places)
            return element
        chosen = [each for each in scope if self.chance(0.7)][:2]
        array = self.array([self.axis(each, scope) for each in chosen])
        element = Pick(array, tuple(Whole(each.index) for each in chosen))
        return self.pick([self.number(), MU, K, f("/", 1, Name("n_A")), element, element, element])

    def contraction(self, scope, depth):
        """A weight between the target and a signal, summed over the signal's axes."""
        source = self.pick(self.signals)
        free = [letter for letter in "jklmpq" if letter not in [each.index for each in scope]]
        inner = []
        for letter, size in zip(free, source.shape, strict=False):
            forms = [Range(letter, ONE, Whole(size), False)] * 4
            forms += [Range(letter, Whole("", 2), Whole(size)), Range(letter, ONE, Whole(size, -1))]
            for each in scope:  # triangles
                if self.axis(each, scope) == size:
                    forms += [Range(letter, ONE, Whole(each.index))]
                    forms += [Range(letter, Whole(each.index), Whole(size))]
            inner.append(self.pick(forms))
        own = tuple(self.place(size, scope) for size in self.target.shape)
        summed = tuple(Whole(each.index) for each in inner)
        letter, delay, sums = "W", self.delay(source), [(each, False) for each in inner]
        if depth and self.chance(0.25):
            letter, delay = self.taps(source)
            sums.insert(self.pick([0, len(sums)]), (TAPS[letter], True))
        weight = Pick(self.weight(letter, self.target, source), own + summed)
        if letter == "W" and self.chance(0.25):  # transposed, and so perhaps tied
            weight = Pick(self.weight(letter, source, self.target), summed + own)
        read = Read(source.name, summed, delay)
        term = f(" ", weight, self.pick([read, read, read, f("g", read)]))
        if depth and self.chance(0.25) and not self.is_network:
            term = f("*", term, f("tanh", self.scalar(scope + inner, 1)))
        for over, is_tap in reversed(sums):
            term = Sum(over, term, is_tap)
        return term

    def vector(self, like, depth):
        """With no subscripts, of the shape of the signal `like`."""
        source = self.pick([each for each in self.signals if len(each.shape) == 1])
        other = self.pick([each for each in self.signals if len(each.shape) <= 1])

        def inner(like=like):
            return self.vector(like, depth - 1)

        def tapped():
            letter, delay = self.taps(source)
            read = Read(source.name, (), delay)
            return Sum(TAPS[letter], Apply(self.weight(letter, like, source), (read,)), True)

        def bilinear():
            factors = self.read(source), f("tanh", self.read(other))
            return Apply(self.weight("W", like, source, other), factors)

        branches = [
            lambda: f("tanh", add(inner(), inner(), Pick(self.weight("B", like)))),
            lambda: f("+", self.pick(FORMS)(inner), self.read(like)),
            lambda: Softmax(inner()),
            lambda: f("-", f("*", MU, Softmax(inner())), f("*", 0.5, inner())),
            lambda: f("*", f("tanh", self.element(other, [])), inner()),
            lambda: f("sin", Apply(self.weight("W", like, source), (inner(source),))),
        ]
        leaves = [
            lambda: Apply(self.weight("W", like, source), (self.read(source),)),
            lambda: Apply(self.array(like.shape + source.shape), (self.read(source),)),
            lambda: self.read(like),
            tapped,
            *[bilinear] * (not self.is_network or self.chance(0.2)),
        ]
        return self.pick(branches if depth else leaves)()
