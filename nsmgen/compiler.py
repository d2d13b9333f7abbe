"""The driver: one call a stage, from a checked Model to the text of a module."""

import importlib
from types import ModuleType

from nsmgen.model.nodes import Model
from nsmgen.model.text import equation_text
from nsmgen.program.machine import derive
from nsmgen.program.nodes import Machine
from nsmgen.rewrite.integrate import integrate
from nsmgen.schedule.nodes import Schedule


def to_machine(model: Model) -> Machine:
    discrete = integrate(model)
    return derive(discrete, tuple(equation_text(discrete, each) for each in discrete.equations))


def to_schedule(model: Model, backend: str) -> Schedule:
    schedule: Schedule = _backend(backend).schedule_of(to_machine(model))
    return schedule


def generate_source(model: Model, backend: str, dtype: str) -> str:
    source: str = _backend(backend).render(model, to_machine(model), dtype)
    return source


def _backend(name: str) -> ModuleType:
    return importlib.import_module(f"nsmgen.backends.{'cuda' if name == 'cupy' else name}.module")
