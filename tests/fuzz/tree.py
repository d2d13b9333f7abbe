"""A random spec as a tree, and its text. The compiler sees only the text."""

import zlib
from dataclasses import dataclass, fields, is_dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Whole:
    """A size, an index or nothing, plus a number."""

    name: str = ""
    offset: int = 0

    def __str__(self):
        return self.name + (
            f"{self.offset:+}" * bool(self.offset) if self.name else str(self.offset)
        )


@dataclass(frozen=True)
class Range:
    index: str
    low: Whole
    high: Whole
    written: bool = True


@dataclass(frozen=True)
class Array:
    """A constant or a parameter. One with superscripts is a weight, which is not declared."""

    letter: str
    shape: tuple = ()
    keyword: str = "param"
    superscripts: tuple = ()
    taps: Range | None = None

    @property
    def name(self):
        if not self.superscripts:
            return self.letter
        joint = "_" if any(len(each) > 1 for each in self.superscripts) else ""
        return f"{self.letter}_{joint.join(self.superscripts)}"

    def constant(self, spec):
        random = np.random.default_rng(zlib.crc32(self.letter.encode()))
        shape = spec.extents(self.shape)
        return np.round(random.uniform(0.1, 0.9, shape) / max(shape[1:], default=1), 3)


@dataclass(frozen=True)
class Number:
    value: float


@dataclass(frozen=True)
class Name:
    """A size, an argument of a `def`, or pi."""

    name: str


@dataclass(frozen=True)
class Read:
    """An element of a signal, or with no places the whole of it."""

    signal: str
    places: tuple = ()
    delay: Whole = Whole()


@dataclass(frozen=True)
class Pick:
    """An element of an array, or with no places the whole of it."""

    array: Array
    places: tuple = ()


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple


@dataclass(frozen=True)
class Sum:
    over: Range
    body: object
    is_tap: bool = False


@dataclass(frozen=True)
class Apply:
    """A matrix or a weight times whole arrays."""

    array: Array
    factors: tuple


@dataclass(frozen=True)
class Softmax:
    vector: object
    places: tuple = ()


EXPRESSIONS = Number, Name, Read, Pick, Call, Sum, Apply, Softmax


@dataclass(frozen=True)
class Part:
    """One equation. It has no places if it is written for the whole signal."""

    body: object
    places: tuple = ()
    ranges: tuple = ()


@dataclass(frozen=True)
class Init:
    body: object
    time: int | None = None
    places: tuple = ()


@dataclass(frozen=True)
class Signal:
    name: str
    shape: tuple
    kind: str  # input, measured, now, ahead or differential
    role: str = "hidden"
    measures: str = ""
    parts: tuple = ()
    inits: tuple = ()  # the narrower come later


@dataclass(frozen=True)
class Definition:
    name: str
    arguments: str
    body: object


@dataclass(frozen=True)
class Integration:
    method: str
    step: object
    substeps: int = 1
    linear: bool = False


@dataclass(frozen=True)
class Spec:
    sizes: tuple  # (name, Whole), each after those that it uses
    signals: tuple
    definitions: tuple = ()
    integration: Integration | None = None

    def extents(self, shape):
        return tuple(self.size(Whole(name)) for name in shape)

    def size(self, whole):
        return whole.offset + (self.size(dict(self.sizes)[whole.name]) if whole.name else 0)

    @property
    def holds_linear(self):
        return bool(self.integration and self.integration.linear)


def walk(node):
    """The node, and everything inside it."""
    yield node
    if isinstance(node, tuple):
        for each in node:
            yield from walk(each)
    elif is_dataclass(node):
        for each in vars(node).values():
            yield from walk(each)


def rebuild(node, change):
    """The node with `change` applied to each of its children."""
    if isinstance(node, tuple):
        return tuple(map(change, node))
    if is_dataclass(node):
        return replace(node, **{f.name: change(getattr(node, f.name)) for f in fields(node)})
    return node


def text(spec):
    """Only what the signals use is declared, so that a spec shrinks with its equations."""
    used = list(walk((spec.signals, spec.integration)))
    definitions = []
    for each in reversed(spec.definitions):
        if any(isinstance(node, Call) and node.function == each.name for node in used):
            definitions.insert(0, each)
            used += walk(each.body)
    words = {node for node in used if isinstance(node, str)}
    words |= {value.name for name, value in spec.sizes if name in words}
    sizes = ", ".join(f"{name} = {value}" for name, value in spec.sizes if name in words)
    lines = [f"size {sizes}"] * bool(sizes)
    for array in dict.fromkeys(node for node in used if isinstance(node, Array)):
        if not array.superscripts:
            value = f" = {array.constant(spec).tolist()}" if array.keyword == "const" else ""
            lines.append(f"{array.keyword} {array.letter}{_axes(array.shape)}{value}")
    lines += [f"def {d.name}({', '.join(d.arguments)}) = {_text(d.body)}" for d in definitions]
    for signal in spec.signals:
        rest = f" measures {signal.measures}" if signal.measures else _axes(signal.shape)
        lines.append(f"{signal.role} {signal.name}{rest}")
        for init in signal.inits:
            time = "" if init.time is None else f"[{init.time}]"
            lines.append(f"init {signal.name}{_subscripts(init.places)}{time} = {_text(init.body)}")
    if how := spec.integration:
        substeps = f" substeps {how.substeps}" * (how.substeps > 1)
        lines.append(
            f"integrate {how.method} step {_text(how.step)}{substeps}" + " hold linear" * how.linear
        )
    equations = [_equation(signal, part) for signal in spec.signals for part in signal.parts]
    equations.sort(key=lambda line: zlib.crc32(line.encode()))  # their order is free
    return "\n".join([*lines, "", *equations, ""])


def _equation(signal, part):
    time = {"now": "[t]", "ahead": "[t+1]", "differential": "'"}[signal.kind]
    ranges = "".join(f" for {r.index} = {r.low}..{r.high}" for r in part.ranges if r.written)
    return f"{signal.name}{_subscripts(part.places)}{time} = {_text(part.body)}{ranges}"


def _axes(shape):
    return f"[{', '.join(shape)}]" if shape else ""


def _subscripts(places):
    return f"_{{{','.join(map(str, places))}}}" if places else ""


def _array(array, places=()):
    superscripts = f"^{{{','.join(array.superscripts)}}}" * bool(array.superscripts)
    taps = (array.taps.index,) if array.taps else ()
    return array.letter + superscripts + _subscripts(places + taps)


SUM, TERM, PRODUCT, ATOM = range(4)
COMPARISONS = "<", "<=", ">", ">="


def _text(node, needed=SUM):
    written, level = _written(node)
    return written if level >= needed else f"({written})"


def _written(node):
    match node:
        case Number(value):
            return f"{value:g}", ATOM if value >= 0 else SUM
        case Name(name):
            return name, ATOM
        case Read(signal, places, Whole(name, offset)):
            time = f"-{name}" * bool(name) + f"{-offset:+}" * bool(offset)
            return f"{signal}{_subscripts(places)}" + f"[t{time}]" * bool(time), ATOM
        case Pick(array, places):
            return _array(array, places), ATOM
        case Softmax(vector, places):
            return f"softmax({_text(vector)}){_subscripts(places)}", ATOM
        case Apply(array, factors):
            return " ".join([_array(array), *(_text(each, ATOM) for each in factors)]), TERM
        case Sum(over, body):
            scripts = f"{{{over.index}={over.low}}}^{{{over.high}}}" if over.written else over.index
            inner = TERM if isinstance(body, Sum | Apply) else PRODUCT
            return f"sum_{scripts} {_text(body, inner)}", TERM
        case Call("neg", (a,)):
            return f"-{_text(a, PRODUCT)}", SUM
        case Call("+" | "-" as sign, (a, b)):
            return f"{_text(a)} {sign} {_text(b, TERM)}", SUM
        case Call(" ", (Number() | Pick() as a, Read() as b)):
            return f"{_text(a, ATOM)} {_text(b)}", PRODUCT
        case Call(" " | "*" | "⊙" as sign, (a, b)):
            return f"{_text(a, PRODUCT)} {sign.strip() or '*'} {_text(b, ATOM)}", PRODUCT
        case Call("/", (a, b)):
            return f"{_text(a, PRODUCT)} / {_text(b, ATOM)}", TERM
        case Call("^", (a, b)):
            return f"({_text(a)})^({_text(b)})", PRODUCT
        case Call(sign, (a, b)) if sign in COMPARISONS:
            return f"{_text(a)} {sign} {_text(b)}", SUM
        case Call(function, arguments):
            return f"{function}({', '.join(map(_text, arguments))})", ATOM
