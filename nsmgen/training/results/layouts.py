"""States that were saved in layout 1, carried over to the layout of today's modules.

In layout 1 the integrator took a measuring input for an ordinary one. Now a missing measurement
follows its output through a step, for which `hold linear` may store more of the past.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nsmgen.api import load_from_model
from nsmgen.training.problem.interface import Floats, Params, Recipe, floats, width
from nsmgen.training.problem.modes import Mode

LAYOUT = 2


def saved_layout(header: Mapping[str, Any], mode: Mode) -> Mapping[str, slice]:
    """The `STATE` that `mode.module` had when the file with this header was written."""
    if "layout" in header or not mode.own.MEASURES:
        return dict(mode.module.STATE)
    from nsmgen.rewrite.forcing import force
    from nsmgen.rewrite.integrate import integrate

    model = Recipe.of(mode.own).model()
    measuring = {each.name: each for each in model.signals if each.measures}
    plain = tuple(replace(each, measures=None) for each in model.signals)
    model = integrate(replace(model, signals=plain))
    model = replace(model, signals=tuple(measuring.get(each.name, each) for each in model.signals))
    return dict(load_from_model(force(model).model if mode.horizon else model, "numpy").STATE)


def carried_over(
    saved: Floats, layout: Mapping[str, slice], mode: Mode, params: Params
) -> tuple[Floats, Floats]:
    """Today's state for one saved in `layout`, and its derivative by the saved one.

    Values that were not saved have no effect while measurements are given, so any fair guess does.
    """
    module = mode.module
    state = floats(module.run(params, np.empty((0, width(module.INPUTS))))[1])
    derivative, identity = np.zeros((len(state), len(saved))), np.eye(len(saved))
    oldest = {key.partition("[")[0]: where for key, where in layout.items()}
    for key, where in module.STATE.items():
        name, bracket, time = key.partition("[")
        measurements = [m + bracket + time for m, y in module.MEASURES.items() if y == name]
        if source := layout.get(key):
            state[where], derivative[where] = saved[source], identity[source]
        elif name not in mode.own.SIGNALS and "_last" in name:  # the integrator's own copy
            source = layout[name.rpartition("_last")[0] + bracket + time]
            state[where], derivative[where] = saved[source], identity[source]
        elif source := next(filter(None, map(layout.get, measurements)), None):
            # An output that equals its measurement would mark that as missing.
            state[where] = saved[source] + 1e-6 * (1 + abs(saved[source]))
        elif source := oldest.get(name):
            state[where] = saved[source]
    return state, derivative
