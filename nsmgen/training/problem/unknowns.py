"""The vector that an optimiser moves: the free parameters, which all records share, and then any
estimated initial states, each of which is its record's own."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.problem.interface import Floats, Module, Params, floats
from nsmgen.training.problem.options import check_choice

Mask = NDArray[np.bool_]
_FEW_WEIGHTS = 12


@dataclass(frozen=True)
class Unknowns:
    """`free` says where each free parameter is.

    `decays` marks those with no initial value in the spec, `is_drawn` those of them that were
    given none either, and `is_weight` the weights of a net.
    """

    held: Params
    free: dict[str, slice]
    state_places: list[int]
    rest_state: Floats
    start: Floats
    lower: Floats
    upper: Floats
    decays: Mask
    is_drawn: Mask
    is_weight: Mask

    @staticmethod
    def of(
        module: Module,
        params: Params,
        fix: Collection[str] = (),
        state_places: Sequence[int] = (),
        records: int = 0,
        given: Collection[str] = (),
    ) -> Unknowns:
        for name in fix:
            check_choice("parameter", name, module.PARAMS)
        rest_state = floats(module.initial_state(params))
        states = np.tile(rest_state[list(state_places)], records)
        names, weights = [name for name in module.PARAMS if name not in fix], net_weights(module)
        start = np.concatenate([*(params[name].ravel() for name in names), states])
        lower, upper = np.full(len(start), -np.inf), np.full(len(start), np.inf)
        decays, is_drawn, is_weight = np.zeros((3, len(start)), bool)
        free, offset = {}, 0
        for name in names:
            free[name] = where = slice(offset, offset := offset + params[name].size)
            lower[where], upper[where] = module.BOUNDS.get(name, (-np.inf, np.inf))
            decays[where] = name not in module.STARTS
            is_drawn[where] = name not in module.STARTS and name not in given
            is_weight[where] = name in weights
        places = list(state_places)
        return Unknowns(
            params, free, places, rest_state, start, lower, upper, decays, is_drawn, is_weight
        )

    def __len__(self) -> int:
        return len(self.start)

    @property
    def parameter_count(self) -> int:
        return sum(self.held[name].size for name in self.free)

    @property
    def width(self) -> int:
        """How many unknowns one record's outputs depend on."""
        return self.parameter_count + len(self.state_places)

    @property
    def is_net(self) -> bool:
        return bool(self.is_weight.any())

    def params(self, theta: Floats) -> Params:
        held = self.held
        return held | {name: theta[at].reshape(held[name].shape) for name, at in self.free.items()}

    def own(self, values: NDArray[Any]) -> NDArray[Any]:
        """A view of the records' own part of a vector over the unknowns, a row for each record."""
        return values[self.parameter_count :].reshape(-1, len(self.state_places) or 1)

    def states(self, theta: Floats, records: Sequence[int]) -> Floats | None:
        """None where the state is what `init` says, so that derivatives follow that path."""
        if not self.state_places:
            return None
        states = np.tile(self.rest_state, (len(records), 1))
        states[:, self.state_places] = self.own(theta)[list(records)]
        return states

    def state(self, theta: Floats, record: int) -> Floats | None:
        states = self.states(theta, [record])
        return None if states is None else states[0]

    def clip(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    @property
    def has_size(self) -> Mask:
        """Whether the initial value tells how large an unknown is."""
        return np.asarray(~self.is_drawn & ~(self.is_weight & self.decays) & (self.start != 0))

    def typical_sizes(self) -> Floats:
        return np.where(self.has_size, np.abs(self.start), 1)


def net_weights(module: Module) -> list[str]:
    """The parameters that are a net's weights, whose single values tell nobody anything.

    They are drawn at random, or share their letter with some that are, and they are many.
    """
    drawn = {
        name: prod(shape) for name, shape in module.PARAMS.items() if name not in module.STARTS
    }
    if sum(drawn.values()) <= _FEW_WEIGHTS:
        return []
    letters = tuple(name[: name.index("_") + 1] for name in drawn if "_" in name)
    return [
        name
        for name, shape in module.PARAMS.items()
        if drawn.get(name, 0) > 1 or (name.startswith(letters) and (shape or name in drawn))
    ]
