"""The driver: one call a stage, from a checked Model to the text of a module."""

import importlib
import sys

from nsmgen.model.nodes import Model
from nsmgen.model.text import equation_text
from nsmgen.program.machine import derive
from nsmgen.program.nodes import Machine
from nsmgen.rewrite.integrate import integrate

# Each level of a spec's nesting takes a dozen of Python's frames in the passes over expressions.
sys.setrecursionlimit(max(sys.getrecursionlimit(), 5000))


def to_machine(model: Model) -> Machine:
    discrete = integrate(model)
    return derive(discrete, tuple(equation_text(discrete, each) for each in discrete.equations))


def generate_source(model: Model, backend: str, dtype: str) -> str:
    folder = "cuda" if backend == "cupy" else backend
    emitter = importlib.import_module(f"nsmgen.backends.{folder}.module")
    source: str = emitter.render(model, to_machine(model), dtype)
    return source
