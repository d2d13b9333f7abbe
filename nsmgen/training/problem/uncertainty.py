"""How well the data determine the unknowns: a fitted problem comes in; standard errors, and the
unknowns that the data cannot tell apart, go out.

The covariance is the sandwich H^-1 M H^-1, where H is J'J and M is the covariance of J'e. Each
output's residuals e are modelled as an autoregression, so M is that of white innovations seen
through J filtered backwards in time. With white residuals this is the usual s^2 H^-1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.problem.cost import Problem
from nsmgen.training.problem.interface import Floats

MOST_UNKNOWNS = 1000
_HIGHEST_ORDER = 12
_LONGEST_RESPONSE = 1 << 13
_BLOCK_NUMBERS = 1 << 19  # correlation between blocks is left out, so they are long


@dataclass(frozen=True)
class Uncertainty:
    """An error is infinite where the data do not determine an unknown, and NaN at a bound.

    `confounded` has the groups that can change together with no effect, `idle` those that have no
    effect at all, and `correlated` the pairs that are nearly confounded.
    """

    errors: Floats
    confounded: list[list[int]]
    idle: list[int]
    correlated: list[tuple[int, int, float]]


def assess(problem: Problem, theta: Floats) -> Uncertainty | None:
    """None where there are too many unknowns, or the derivatives are not finite."""
    if len(theta) > MOST_UNKNOWNS:
        return None
    bread, meat = _sandwich_parts(problem, theta)
    if not (np.isfinite(bread).all() and np.isfinite(meat).all()):
        return None
    at_bound = (theta <= problem.unknowns.lower) | (theta >= problem.unknowns.upper)
    errors = np.where(at_bound, np.nan, np.inf)
    active = np.flatnonzero(~at_bound & (bread.diagonal() > 0))
    root = np.sqrt(bread.diagonal()[active])
    bread, meat = (each[np.ix_(active, active)] / root / root[:, None] for each in (bread, meat))
    least = max(1e-11, 100 * problem.precision**2) * max(len(active), 1)
    values, vectors = np.linalg.eigh(bread)
    null = vectors[:, values < least]
    linked = np.abs(null @ null.T) > 1e-4
    is_determined = ~linked.diagonal()
    if problem.decay.any():
        ridge = np.diag(problem.decay[active] * problem.count / np.square(root))
        values, vectors = np.linalg.eigh(bread + ridge)
    inverse = (vectors / np.where(values < least, np.inf, values)) @ vectors.T
    spare = problem.count - (len(active) - null.shape[1])
    covariance = inverse @ meat @ inverse * problem.count / max(spare, 1)
    spread = np.sqrt(np.maximum(covariance.diagonal(), 0))
    errors[active] = np.where(is_determined & (spare > 0), spread / root, np.inf)
    own = np.where(is_determined, np.sqrt(inverse.diagonal()), np.inf)
    correlation = np.triu(inverse / own / own[:, None], 1)
    return Uncertainty(
        errors,
        [
            active[group].tolist()
            for group in _groups(linked & ~is_determined & ~is_determined[:, None])
        ],
        np.setdiff1d(np.flatnonzero(~at_bound), active).tolist(),
        [
            (int(active[i]), int(active[j]), float(correlation[i, j]))
            for i, j in np.argwhere(np.abs(correlation) > 0.99)
        ],
    )


def _sandwich_parts(problem: Problem, theta: Floats) -> tuple[Floats, Floats]:
    responses, innovation = _noise_model(problem, theta)
    bread, meat = np.zeros((len(theta), len(theta))), np.zeros((len(theta), len(theta)))
    for block in problem.blocks(theta, _BLOCK_NUMBERS):
        factor = problem.loss.whiten(block.prediction, block.batch.y)[1]
        rows = block.jacobian * factor[..., None]
        rows[factor == 0] = 0
        flat = rows.reshape(factor.size, -1)
        block.add(flat.T @ flat, to=bread)
        for output, response in enumerate(responses):
            for sequence in range(len(rows) if len(response) > 1 else 0):
                if len(times := np.flatnonzero(factor[sequence, :, output])):
                    filtered = _convolve(rows[sequence, times[::-1], output], response)
                    rows[sequence, times[::-1], output] = filtered[: len(times)]
                    earlier = filtered[len(times) :]  # the reach of innovations before the block
                    block.add(innovation[output, output] * earlier.T @ earlier, to=meat)
        mixed = innovation @ rows if len(responses) > 1 else innovation * rows
        block.add(rows.reshape(flat.shape).T @ mixed.reshape(flat.shape), to=meat)
    return bread, meat


def _noise_model(problem: Problem, theta: Floats) -> tuple[list[Floats], Floats]:
    """For each output the response from innovations to residuals, and the innovations' covariance.

    An output's measured samples count as consecutive, whatever is missing between them.
    """
    targets = np.concatenate([record.y for record in problem.records])
    residual, factor = problem.loss.whiten(np.concatenate(problem.predictions(theta)), targets)
    owner = np.repeat(np.arange(len(problem.records)), [len(each) for each in problem.records])
    responses, variances, innovations = [], [], np.zeros_like(residual)
    for output in range(residual.shape[1]):
        times = np.flatnonzero(factor[:, output])
        polynomial, variance = _autoregression(residual[times, output], owner[times])
        if len(times):
            innovations[times, output] = np.convolve(residual[times, output], polynomial)[
                : len(times)
            ]
        response = np.fft.irfft(1 / np.fft.rfft(polynomial, _LONGEST_RESPONSE))
        responses.append(response[: np.flatnonzero(np.abs(response) > 1e-4).max() + 1])
        variances.append(variance)
    products = innovations.T @ innovations
    stretch = np.sqrt(np.array(variances) / np.maximum(products.diagonal(), 1e-300))
    return responses, products * np.outer(stretch, stretch)


def _autoregression(values: Floats, owner: NDArray[np.int64]) -> tuple[Floats, float]:
    """The stable polynomial that BIC prefers, by Levinson's recursion, and its innovations'
    variance. No pair of samples from two records counts."""
    count = len(values)
    highest = min(_HIGHEST_ORDER, count // 10)
    covariances = np.array(
        [values @ values]
        + [(values[k:] * values[:-k]) @ (owner[k:] == owner[:-k]) for k in range(1, highest + 1)]
    ) / max(count, 1)
    polynomial, variance = np.ones(1), float(covariances[0])
    best, least = (polynomial, variance), variance
    for order in range(1, highest + 1 if variance > 0 else 0):
        reflection = -float(polynomial @ covariances[order:0:-1]) / variance
        polynomial = np.append(polynomial, 0) + reflection * np.append(0, polynomial[::-1])
        variance *= 1 - reflection**2
        if 0 < (score := variance * count ** (order / count)) < least:
            best, least = (polynomial, variance), score
    return best


def _convolve(columns: Floats, response: Floats) -> Floats:
    length = len(columns) + len(response) - 1
    unit = 1 << max(length.bit_length() - 3, 0)
    size = -(-length // unit) * unit  # a size with only small factors is quick
    spectrum = np.fft.rfft(columns.T, size) * np.fft.rfft(response, size)
    return np.fft.irfft(spectrum, size).T[:length]


def _groups(linked: NDArray[np.bool_]) -> list[NDArray[np.intp]]:
    """The connected components among the nodes that are linked to themselves."""
    groups, remaining = [], linked.diagonal().copy()
    while remaining.any():
        members = linked[remaining.argmax()]
        while (grown := linked[members].any(axis=0)).sum() > members.sum():
            members = grown
        groups.append(np.flatnonzero(members))
        remaining &= ~members
    return groups
