"""A Schedule as text, for `nsmgen show --stage schedule`."""

from collections.abc import Iterable

from nsmgen.program.nodes import Array
from nsmgen.program.text import array_name, section
from nsmgen.schedule.nodes import Schedule


def schedule_text(schedule: Schedule) -> str:
    sections = [section("once a call", schedule.once)] * bool(schedule.once)
    sections += [
        section(f"{name}, {'step by step' if each.in_loop else 'all steps at once'}", each.block)
        for name, stages in (("forward", schedule.forward), ("adjoint", schedule.adjoint))
        for each in stages
    ]
    lists = [
        f"on the tape: {_names(schedule.tape)}",
        f"kept for the gradients: {_names(schedule.deferred)}",
        f"only for the gradient of the inputs: {_names(schedule.for_inputs)}",
    ]
    gradients = section("gradients, summed over the steps", schedule.gradients)
    return "\n\n".join([*sections, gradients, "\n".join(lists)]) + "\n"


def _names(arrays: Iterable[Array]) -> str:
    return ", ".join(sorted(map(array_name, arrays))) or "nothing"
