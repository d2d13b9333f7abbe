"""Seeded random specs over the whole language. All are valid, and tame enough to difference."""

import random
from dataclasses import dataclass

SHAPES = [(), (), ("n_A",), ("n_A",), ("n_A",), ("n_B",), ("n_C",), ("n_A", "n_B"), ("n_A", "n_A")]
NAMES = ["x", "z", "s", "r", "v", "y", "h1", "level", "gamma", "int"]
BOUNDED = ["tanh", "logistic", "sin", "cos", "atan", "gaussian", "g", "soft"]
TEMPLATES = [
    "{a} + {b}",
    "{a} - ({b})",
    "-({a})",
    "({a}) * tanh({b})",
    "sin({a}) · cos({b}) * ({c})",
    "({a}) / (1.5 + cos({b}))",
    "\\frac{{{a}}}{{2 + tanh({b})}}",
    "tanh({a})^2 - sin({b})**3",
    "(1.5 + sin({a}))^(tanh({b}))",
    "(2 + cos({a}))^-1",
    "exp(tanh({a})) / pi",
    "log(1 + ({a})^2)",
    "sqrt(0.5 + logistic({a}))",
    "softplus({a})",
    "tan(sin({a})) + sinh(sin({b})) - cosh(cos({c}))",
    "abs({a} + 0.137) - relu({b} + 0.219)",
    "min({a}, {b} + 0.173)",
    "max({a} - 0.311, {b})",
    "clip({a}, -0.413, 0.587)",
    "sign({a} + 0.071) * sin({b})",
    "where({a} > 0.093, {b}, {c})",
    "where({a} <= {b} + 0.059, 0.25, {c})",
    "sqrt(max(2 sin({a}) + 0.617, 0))",
    "mix({a}, {b})",
]


@dataclass(frozen=True)
class Signal:
    name: str
    shape: tuple
    kind: str  # input, measured, now, ahead or differential


@dataclass(frozen=True)
class Index:
    """`low` and `high` say whether the index stays clear of each end of its axis."""

    letter: str
    size: str
    low: bool = False
    high: bool = False


def random_spec(seed):
    return _Writer(seed).spec()


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.arrays = {}
        self.continuous = self.chance(0.25)
        kinds = ["now", "now", "ahead"] + ["differential"] * self.continuous
        names = self.random.sample(NAMES, self.random.randint(1, 4))
        self.inputs = [
            Signal(name, self.pick(SHAPES[:-1]), "input") for name in "uw"[: self.pick([1, 1, 2])]
        ]
        self.computed = [
            Signal(
                name,
                self.pick(SHAPES),
                "differential" if self.continuous and not place else self.pick(kinds),
            )
            for place, name in enumerate(names)
        ]
        self.random.shuffle(self.computed)
        self.outputs = [s for s in self.computed[:-1] if self.chance(0.4)] + self.computed[-1:]
        if self.chance(0.2):
            self.inputs.append(Signal("ym", self.outputs[-1].shape, "measured"))
        self.signals = self.inputs + self.computed

    def chance(self, probability):
        return self.random.random() < probability

    def number(self):
        return str(round(self.random.uniform(0.1, 0.9), 2))

    def spec(self):
        equations = [line for signal in self.computed for line in self.equations(signal)]
        inits = [line for signal in self.signals for line in self.inits(signal)]
        a, b, d = (self.random.randint(1, top) for top in (4, 3, 3))
        lines = [
            f"size n_A = {a}, n_B = {b}, n_C = n_B + 1, n_D = {d}",
            f"const half = 1/2, rate = {self.number()}",
            "param mu = 0.4 in [0, 1], k_1",
            f"def g(a) = {self.pick(['tanh(a)', 'a / (1 + abs(a))', 'logistic(2 a) - half'])}",
            "def soft(a) = mu g(a)",
            "def mix(a, b) = g(a) b - half a",
            *(line.format(name) for name, line in self.arrays.items()),
        ]
        for signal in self.signals:
            role = "output" if signal in self.outputs else self.pick(["state", "hidden"])
            if signal.kind == "measured":
                lines.append(f"input ym measures {self.outputs[-1].name}")
            else:
                role = "input" if signal.kind == "input" else role
                lines.append(f"{role} {signal.name}{_axes(signal.shape)}")
        if self.continuous:
            method, step = self.pick(["euler", "heun", "rk4"]), self.pick(["0.2", "rate", "mu"])
            substeps = " substeps 2" * (method != "rk4" and self.chance(0.4))
            lines.append(
                f"integrate {method} step {step}{substeps}" + " hold linear" * self.chance(0.5)
            )
        self.random.shuffle(equations)
        return "\n".join(["# A random spec.", *lines, *inits, "", *equations, ""])

    def equations(self, signal):
        self.target = signal
        name, shape = signal.name, signal.shape
        time = {"now": self.pick(["[t]", ""]), "ahead": "[t+1]", "differential": "'"}[signal.kind]
        if len(shape) == 1 and self.chance(0.35):
            return [f"{name}{time} = {self.vector(signal, 2)}"]
        scope = [Index(letter, size) for letter, size in zip("ij", shape, strict=False)]
        rest = [each.letter for each in scope[1:]]

        def part(first, scope, extra="", ranges=""):
            body = f"{self.scalar(scope, 2)} + {self.contraction(scope, 1)}{extra}"
            body = f"{self.pick(BOUNDED)}({body})" if self.chance(0.7) else f"0.3 ({body})"
            return f"{name}{_subscripts(first + rest)}{time} = {body}{ranges}"

        form = self.pick(["whole", "whole", "head", "tail", "cascade"]) if shape else "whole"
        earlier = f" + 0.5 {name}{_subscripts(['i-1', *rest])}[t]" * self.chance(0.5)
        if form == "head":
            inner = [Index("i", shape[0], low=True), *scope[1:]]
            return [part(["1"], scope[1:]), part(["i"], inner, earlier, f" for i = 2..{shape[0]}")]
        if form == "tail" and shape[0] != "n_C":
            inner = [Index("i", shape[0], high=True), *scope[1:]]
            return [
                part(["i"], inner, "", f" for i = 1..{shape[0]}-1"),
                part([shape[0]], scope[1:]),
            ]
        if form == "cascade" and len(shape) == 1:
            return [
                part(["i"], scope, f" + sum_{{j=1}}^{{i-1}} L^{{{name},{name}}}_{{ij}} {name}_j[t]")
            ]
        return [part(["i"][: len(shape)], scope)]

    def inits(self, signal):
        if signal.kind == "measured" or self.chance(0.6):
            return []
        values = [self.number(), "mu", "tanh(k_1) rate"]
        if len(signal.shape) == 1:
            values.append(f"g({self.array(signal.shape, 'param')})")
        lines = [f"init {signal.name} = {self.pick(values)}"]
        if self.chance(0.4):
            time = self.pick([-1, -2] if signal.kind in ("now", "input") else [0, -1])
            corner = _subscripts(["1"] * len(signal.shape)) * self.chance(0.5)
            lines.append(f"init {signal.name}{corner}[{time}] = {self.pick(values[:3])}")
        return lines

    def array(self, shape, keyword=None):
        name = f"P{len(self.arrays)}"
        keyword = keyword or self.pick(["param", "param", "const"])
        start = f" = {self.number()}" if keyword == "const" or self.chance(0.3) else ""
        self.arrays[name] = f"{keyword} {{}}{_axes(shape)}{start}"
        return name

    def is_ready(self, signal):
        """Whether the equation at hand may read the signal with no delay."""
        earlier = self.computed[: self.computed.index(self.target)]
        return signal.kind in ("input", "ahead", "differential") or signal in earlier

    def time(self, signal):
        times = ["[t-1]", "[t-1]", "[t-2]", "[t-n_D]"] + ["[t]", "[t]", "", ""] * self.is_ready(
            signal
        )
        is_earlier = signal in self.computed[: self.computed.index(self.target)]
        if signal.kind == "ahead" and is_earlier and self.target not in self.outputs:
            times += ["[t+1]"] * (not self.continuous)
        return self.pick(times)

    def taps(self, signal):
        """A sum's head, the letter of weights with that range, and the time."""
        forms = [("sum_{d=1}^{n_D}", "V", "[t-d]"), ("sum_{d=2}^{3}", "R", "[t-d+1]")]
        forms += [("sum_{d=0}^{n_D}", "U", "[t-d]")] * 2 * self.is_ready(signal)
        return self.pick(forms)

    def place(self, size, scope):
        options = []
        for each in scope:
            if each.size == size:
                options += [each.letter] * 3
                options += [f"{each.letter}-1"] * 2 * each.low + [
                    f"{each.letter}+1"
                ] * 2 * each.high
        return self.pick(options + ["1", size.replace("n_C", "n_B+1")])

    def element(self, signal, scope):
        places = [self.place(size, scope) for size in signal.shape]
        return signal.name + _subscripts(places) + self.time(signal)

    def scalar(self, scope, depth):
        if depth and self.chance(0.7):
            parts = {key: self.scalar(scope, depth - 1) for key in "abc"}
            return self.pick(TEMPLATES).format(**parts)
        if self.chance(0.25):
            return self.contraction(scope, 0)
        if self.chance(0.75):
            return self.element(self.pick(self.signals), scope)
        chosen = [each for each in scope if self.chance(0.7)]
        array = self.array([each.size for each in chosen]) + _subscripts([e.letter for e in chosen])
        return self.pick([self.number(), "mu", "k_1", "1/n_A", array, array, array])

    def contraction(self, scope, depth):
        """A weight between the target and a signal, summed over the signal's axes."""
        source = self.pick(self.signals)
        free = [letter for letter in "jklmpqabc" if letter not in [each.letter for each in scope]]
        inner, heads = [], []
        for letter, size in zip(free, source.shape, strict=False):
            outer = [each.letter for each in scope if each.size == size]
            forms = [(f"_{letter}", False, False)] * 4 + [
                (f"_{{{letter}=2}}^{{{size}}}", True, False),
                (f"_{{{letter}=1}}^{{{size}-1}}", False, True),
                *((f"_{{{letter}=1}}^{{{other}}}", False, False) for other in outer),
            ]
            script, low, high = self.pick(forms)
            heads.append(self.pick(["sum", "sum", "\\sum", "Σ"]) + script)
            inner.append(Index(letter, size, low, high))
        own = [self.place(size, scope) for size in self.target.shape]
        summed = [each.letter for each in inner]
        letter, time, tap, signals = "W", self.time(source), [], [self.target.name, source.name]
        if depth and self.chance(0.3):
            head, letter, time = self.taps(source)
            heads.insert(self.pick([0, len(heads)]), head)
            tap = ["d"]
        if self.chance(0.2) and not tap:  # transposed, and so perhaps tied
            signals, places = signals[::-1], summed + own
        else:
            places = own + summed + tap
        weight = f"{letter}^{{{','.join(signals)}}}{_subscripts(places)}"
        read = source.name + _subscripts(summed) + time
        read = self.pick([read, read, read, f"g({read})"])
        if depth and self.chance(0.3):
            read += f" tanh({self.scalar(scope + inner, 1)})"
        return " ".join([*heads, weight, "*" * (not places), read])

    def vector(self, like, depth):
        """With no subscripts, of the shape of the signal `like`."""
        source = self.pick([each for each in self.signals if len(each.shape) == 1])
        other = self.pick([each for each in self.signals if len(each.shape) <= 1])
        read = source.name + self.time(source)
        if depth:
            a, b = self.vector(like, depth - 1), self.vector(like, depth - 1)
            return self.pick(
                [
                    f"tanh({a} + {b} + B^{{{like.name}}})",
                    f"logistic({a}) ⊙ ({b})",
                    f"softmax({a})",
                    f"mu softmax({a}) - 0.5 ({b})",
                    f"tanh({self.element(other, [])}) ({a})",
                    f"sin(W^{{{like.name},{source.name}}} ({self.vector(source, depth - 1)}))",
                ]
            )
        head, letter, time = self.taps(source)
        pair = f"{like.name},{source.name}"
        options = [
            f"W^{{{pair}}} {read}",
            f"W^{{{pair},{other.name}}} {read} tanh({other.name}{self.time(other)})",
            f"{head} {letter}^{{{pair}}}_d {source.name}{time}",
            f"{like.name}{self.time(like)}",
            None,
        ]
        return self.pick(options) or f"{self.array(like.shape + source.shape)} {read}"


def _axes(shape):
    return f"[{', '.join(shape)}]" if shape else ""


def _subscripts(places):
    return f"_{{{','.join(places)}}}" if places else ""
