"""The driver: one call a stage, from a checked Model to the text of a module."""

import importlib
import sys

from nsmgen.derive.machine import derive
from nsmgen.derive.program import Machine
from nsmgen.model import Model
from nsmgen.rewrite.integrate import integrate
from nsmgen.show.text import equation_text

# Each level of a spec's nesting takes a dozen of Python's frames in the passes over expressions.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 5000))


def to_machine(model: Model) -> Machine:
    discrete = integrate(model)
    return derive(discrete, tuple(equation_text(discrete, each) for each in discrete.equations))


def generate_source(model: Model, backend: str, dtype: str) -> str:
    emitter = importlib.import_module(f"nsmgen.emit.{backend}_module")
    source: str = emitter.render(model, to_machine(model), dtype)
    return source
