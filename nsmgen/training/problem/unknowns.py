"""The vector that an optimiser moves: the free parameters, then any estimated initial states."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.problem.interface import Floats, Module, Params, floats
from nsmgen.training.problem.options import check_choice


@dataclass(frozen=True)
class Unknowns:
    """`free` says where each free parameter is. `is_drawn` marks those with no written start."""

    held: Params
    free: dict[str, slice]
    state_places: list[int]
    rest_state: Floats
    start: Floats
    lower: Floats
    upper: Floats
    is_drawn: NDArray[np.bool_]

    @staticmethod
    def of(
        module: Module,
        params: Params,
        fix: Collection[str] = (),
        state_places: Sequence[int] = (),
        records: int = 0,
    ) -> Unknowns:
        for name in fix:
            check_choice("parameter", name, module.PARAMS)
        rest_state = floats(module.initial_state(params))
        states = np.tile(rest_state[list(state_places)], records)
        names = [name for name in module.PARAMS if name not in fix]
        start = np.concatenate([*(params[name].ravel() for name in names), states])
        lower, upper = np.full(len(start), -np.inf), np.full(len(start), np.inf)
        free, is_drawn, offset = {}, np.zeros(len(start), bool), 0
        for name in names:
            free[name] = where = slice(offset, offset := offset + params[name].size)
            lower[where], upper[where] = module.BOUNDS.get(name, (-np.inf, np.inf))
            is_drawn[where] = name not in module.STARTS
        return Unknowns(params, free, list(state_places), rest_state, start, lower, upper, is_drawn)

    def __len__(self) -> int:
        return len(self.start)

    @property
    def parameter_count(self) -> int:
        return sum(self.held[name].size for name in self.free)

    def params(self, theta: Floats) -> Params:
        held = self.held
        return held | {name: theta[at].reshape(held[name].shape) for name, at in self.free.items()}

    def state(self, theta: Floats, record: int) -> Floats | None:
        """None where the state is what `init` says, so that derivatives follow that path."""
        if not self.state_places:
            return None
        state = self.rest_state.copy()
        state[self.state_places] = theta[self.of_state(record)]
        return state

    def of_state(self, record: int) -> slice:
        first = self.parameter_count + record * len(self.state_places)
        return slice(first, first + len(self.state_places))

    def clip(self, theta: Floats) -> Floats:
        return np.minimum(np.maximum(theta, self.lower), self.upper)

    def typical_sizes(self) -> Floats:
        """How large each unknown is, as far as a written start tells."""
        return np.where(self.is_drawn | (self.start == 0), 1, np.abs(self.start))
