"""The cost of predictions against targets, in which a NaN target is not scored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from nsmgen.support.errors import UserError
from nsmgen.training.problem.interface import Floats, Module, column_names, floats, width
from nsmgen.training.problem.options import check_choice

_LEAST_PROBABILITY = 1e-12


@dataclass(frozen=True)
class Loss:
    """Squared error, or the deviance: twice the cross-entropy, less its least possible value.

    A column is the probability of a yes, unless it is one of several `classes`.
    """

    is_squared: bool
    weights: Floats
    classes: NDArray[np.int64]

    @staticmethod
    def of(module: Module, name: str, weight: Mapping[str, float]) -> Loss:
        places = output_places(module)
        weights = np.ones(width(module.OUTPUTS))
        for output, share in weight.items():
            check_choice("output", output, places)
            if not 0 <= share < np.inf:
                raise UserError(f"the weight of {output} must be 0 or more, not {share}")
            weights[places[output]] = share
        return Loss(name == "squared", weights, np.ones(len(weights), np.int64))

    def with_classes(self, module: Module, prediction: Floats) -> Loss:
        """A vector output whose elements sum to 1, as a softmax's do, is a choice of classes."""
        classes = np.ones_like(self.classes)
        for where in module.OUTPUTS.values():
            part = prediction[..., where]
            if np.allclose(part.sum(-1), 1, rtol=0, atol=1e-5):
                classes[where] = part.shape[-1]
        return replace(self, classes=classes)

    def scored(self, target: Floats) -> NDArray[np.bool_]:
        return ~np.isnan(target) & (self.weights > 0)

    def counts(self, target: Floats) -> Floats:
        """How many values of each output are scored. A choice among classes is one in all."""
        return floats(self.scored(target).reshape(-1, len(self.classes)).sum(0) / self.classes)

    def totals(self, prediction: Floats, target: Floats, weight: Floats | None) -> Floats:
        """Summed over time. Infinite where a prediction is not a number, or not a probability."""
        if self.is_squared:
            each = np.square(prediction - target)
        else:
            each = _divergence(target, prediction)
            each += np.where(self.classes > 1, 0, _divergence(1 - target, 1 - prediction))
            each[(prediction < 0) | (prediction > 1)] = np.inf
        each *= self.weights if weight is None else self.weights * weight
        totals = np.where(self.scored(target), each, 0).sum(axis=-2)
        return np.where(np.isnan(totals), np.inf, totals)

    def whiten(
        self, prediction: Floats, target: Floats, weight: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Residuals r and factors f, 0 where unscored. The total's derivative is 2 f r, and its
        expected curvature 2 f^2, so every loss is a least-squares problem in f J and r."""
        factor = np.sqrt(self.weights if weight is None else self.weights * weight)
        if not self.is_squared:
            variance = prediction * np.where(self.classes > 1, 1, 1 - prediction)
            factor = factor / np.sqrt(np.maximum(variance, _LEAST_PROBABILITY))
        scored = self.scored(target)
        return np.where(scored, factor * (prediction - target), 0), np.where(scored, factor, 0)


def output_places(module: Module) -> dict[str, slice]:
    """The columns of `y` that each output, and each element of one, takes."""
    columns = column_names(module, module.OUTPUTS)
    return {**{column: slice(k, k + 1) for k, column in enumerate(columns)}, **module.OUTPUTS}


def _divergence(target: Floats, probability: Floats) -> Floats:
    ratio = np.maximum(target, _LEAST_PROBABILITY) / np.maximum(probability, _LEAST_PROBABILITY)
    return 2 * (target * np.log(ratio) + probability - target)


def rmse(prediction: Floats, measured: Floats) -> list[float]:
    """One number for each output: NaN if it is never measured, and infinite if it diverges."""
    known = ~np.isnan(measured)
    with np.errstate(all="ignore"):
        squares = np.where(known, np.square(prediction - measured), 0)
        squares[np.isnan(squares)] = np.inf
        return list(np.sqrt(squares.sum(axis=0) / known.sum(axis=0)).tolist())
