"""The `cupy` back end: a module whose time loops run inside CUDA kernels.

Schedule -> passes.py -> plan.py -> text (kernel.py, gradient.py).
"""

import numpy as np

from nsmgen.backends.cfamily.definitions import definitions
from nsmgen.backends.cfamily.scalar import c_number, functions_called
from nsmgen.backends.cuda.gradient import write_gradient
from nsmgen.backends.cuda.kernel import write_kernel
from nsmgen.backends.cuda.passes import WARP, make_passes
from nsmgen.backends.cuda.plan import Layout, make_plan, suits_one_thread
from nsmgen.backends.cuda.text import Context
from nsmgen.backends.interface import environment, render_module
from nsmgen.model.nodes import Model
from nsmgen.program.nodes import Machine, arrays_written
from nsmgen.schedule.build import build_schedule
from nsmgen.schedule.nodes import Schedule


def schedule_of(machine: Machine, layout: Layout | None = None) -> Schedule:
    """A thread that runs a whole sequence has the gradients in its registers too."""
    return build_schedule(machine, defers=(layout or _layout(machine)) != "thread")


def _layout(machine: Machine) -> Layout:
    return "thread" if suits_one_thread(machine) else "block"


def render(model: Model, machine: Machine, dtype: str, schedule: Layout | None = None) -> str:
    """`schedule` overrides the choice, so that tests can reach each one with a small machine."""
    schedule = schedule or _layout(machine)
    words = np.dtype(dtype).itemsize // 4
    passes = make_passes(machine, schedule_of(machine, schedule), schedule == "thread", words)
    context = Context(dtype, passes.parameters, machine.headings)
    for array in [*machine.parameters, *arrays_written(machine.step.forward)]:
        context.name(array)  # the user's names come before those that we derive from them
    plans = {
        "forward": make_plan(passes.forward, words, schedule),
        "reverse": make_plan(passes.reverse, words, schedule),
        "sensitivity": make_plan(passes.sensitivity, words, schedule),
    }
    widths = {
        "u": sum(array.size for array in machine.inputs.values()),
        "y": sum(output.array.size for output in machine.outputs.values()),
        "state": sum(array.depth * array.size for array in machine.stored),
        "traced": sum(signal.array.size for signal in machine.traced.values()),
        "theta": sum(array.size for array in machine.parameters),
    }
    parts = {
        "kernels": {name: write_kernel(plan, context) for name, plan in plans.items()},
        "gradient": write_gradient(passes.deferred, context, widths["theta"]),
        "passes": passes,
        "widths": widths,
        "lanes": WARP if schedule == "thread" else 1,
    }
    step = machine.step  # and the prelude uses max
    called = {
        "max",
        *functions_called(step.forward, step.adjoint, step.tangent),
    }
    template = environment().get_template("cuda/kernels.cu.j2")
    source = template.render(
        parts,
        dtype=dtype,
        functions=definitions(called, dtype, cuda=True),
        constants={
            context.name(array): [c_number(value, dtype) for value in values]
            for array, values in machine.constants.items()
        },
    )
    return render_module("cupy.py.j2", model, machine, dtype, kernel_source=source, **parts)
