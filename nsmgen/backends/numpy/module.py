"""The `numpy` back end: a module that a reader can follow beside the equations."""

from nsmgen.backends.interface import render_module
from nsmgen.backends.numpy.function import function_body, python_names
from nsmgen.model.nodes import Model
from nsmgen.program.nodes import Machine, arrays_read, arrays_written
from nsmgen.program.tangent import tangent


def render(model: Model, machine: Machine, dtype: str) -> str:
    step, names = machine.step, python_names()
    outputs = [element.array for element in machine.outputs.values()]
    edge = list(dict.fromkeys([*machine.inputs.values(), *machine.stored, *outputs]))
    given = {*edge, *(array.derived(which) for array in edge for which in ("adjoint", "tangent"))}
    kept = {*arrays_read(step.adjoint + step.tangent), *(e.array for e in machine.traced.values())}
    for array in [*machine.parameters, *edge, *arrays_written(step.forward)]:
        names.array(array)  # the user's names come before those that we derive from them
    blocks = {
        "forward": step.forward,
        "adjoint": step.adjoint,
        "tangent": tangent(step.forward, [a for a in machine.inputs.values() if not a.depth]),
    }
    return render_module(
        "numpy.py.j2",
        model,
        machine,
        dtype,
        step={
            name: function_body(block, names, machine.headings, given=given, kept=kept)
            for name, block in blocks.items()
        },
        edge={array.name: (array.depth, array.shape) for array in edge},
        width=sum(array.size for array in {*edge, *arrays_written(step.forward)}),
    )
