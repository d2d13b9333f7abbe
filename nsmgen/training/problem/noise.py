"""What residuals are like: those of one output come in, and a model of them goes out.

A residual is a spread, which may grow with the signal, times a stationary autoregression.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nsmgen.training.problem.interface import Floats, floats

GRID = 1 << 13  # spectra are known at the frequencies of an FFT of this size
_HIGHEST_ORDER = 12
_LEAST_FOR_SPREAD = 12
_MOST_FOR_SPREAD = 3000
_CLEARLY = 5  # in twice the log-likelihood
# The shares in a variance of 1, of the signal's size and of its square.
_FORMS = np.array(
    [(1, 0, 0)]
    + [(10.0**-k, *grows) for k in (0, 0.5, 1, 1.5, 2, 3, 4, 6, 8) for grows in ((1, 0), (0, 1))]
)


@dataclass(frozen=True)
class Autoregression:
    """`polynomial` turns the series into white innovations, which have this `variance`."""

    polynomial: Floats
    variance: float

    @staticmethod
    def of(values: Floats, owner: NDArray[np.intp], absorbed: Floats | None) -> Autoregression:
        """`owner` is each value's record. `absorbed` is the share of each frequency that the fit
        has taken out of the residuals. It is put back, or short records would seem too white."""
        count = len(values)
        lags = range(1, min(_HIGHEST_ORDER, count // 10) + 1)
        products = [(values[k:] * values[:-k]) @ (owner[k:] == owner[:-k]) for k in lags]
        pairs = np.array([count, *(np.count_nonzero(owner[k:] == owner[:-k]) for k in lags)])
        # Many short records lose more pairs than one long one, whose taper keeps this stable.
        taper = (count - np.arange(len(pairs))) / np.maximum(pairs, 1)
        covariances = np.array([values @ values, *products]) * taper / max(count, 1)
        model = _levinson(covariances, count)
        if absorbed is None or len(model.polynomial) == 1:
            return model
        for _ in range(3):
            lost = np.fft.irfft(absorbed * model.spectrum())[: len(covariances)]
            model = _levinson(covariances + lost, count)
        # The degrees of freedom that white residuals lose are allowed for elsewhere.
        return Autoregression(model.polynomial, model.variance * (1 - np.fft.irfft(absorbed)[0]))

    def spectrum(self) -> Floats:
        return self.variance / np.square(np.abs(np.fft.rfft(self.polynomial, GRID)))

    def response(self) -> Floats:
        """From one innovation to the series, until it has died away."""
        response = np.fft.irfft(1 / np.fft.rfft(self.polynomial, GRID))
        return response[: np.flatnonzero(np.abs(response) > 1e-4).max() + 1]

    def innovations(self, values: Floats, owner: NDArray[np.intp]) -> Floats:
        """0 at the beginning of a record, where the past is not known."""
        order = len(self.polynomial) - 1
        if not order:
            return values
        result = np.convolve(values, self.polynomial)[: len(values)]
        return np.append(np.zeros(order), result[order:] * (owner[order:] == owner[:-order]))


def _levinson(covariances: Floats, count: int) -> Autoregression:
    """The stable autoregression that BIC prefers."""
    polynomial, variance = np.ones(1), float(covariances[0])
    best, least = Autoregression(polynomial, variance), variance
    for order in range(1, len(covariances) if variance > 0 else 0):
        reflection = -float(polynomial @ covariances[order:0:-1]) / variance
        if not abs(reflection) < 1 - 1 / count:
            if order > 1:
                break
            reflection = np.sign(reflection) * (1 - 1 / count)
        polynomial = np.append(polynomial, 0) + reflection * np.append(0, polynomial[::-1])
        variance *= 1 - reflection**2
        if (score := variance * count ** (order / count)) < least:
            best, least = Autoregression(polynomial, variance), score
    return best


def spread(residual: Floats, signal: Floats, owner: NDArray[np.intp]) -> Floats | None:
    """The relative size of each residual, if it clearly follows the signal's.

    The variance is a constant plus a multiple of the signal's size or of its square. The spread
    may take the signal's sign too, as an error in a gain does. Each form is judged by the
    likelihood of a first-order autoregression, so that slow residuals cannot fake it.
    """
    if len(signal) < _LEAST_FOR_SPREAD or not (signal.any() and residual.any()):
        return None
    size, residual = np.abs(signal) / np.abs(signal).max(), residual / np.abs(residual).max()
    later = np.flatnonzero(owner[1:] == owner[:-1]) + 1
    is_series = len(later) > len(size) // 2
    later = later if is_series else np.arange(len(size))
    later = later[:: -(-len(later) // _MOST_FOR_SPREAD)]

    def spreads(sizes: Floats, forms: Floats) -> Floats:
        return floats(np.sqrt(forms @ np.array([np.ones(len(sizes)), sizes, sizes * sizes])))

    now = spreads(size[later], _FORMS)
    values, past = residual[later] / now, residual[later - 1] / spreads(size[later - 1], _FORMS)
    signs = np.column_stack([np.ones(len(later)), np.sign(signal[later] * signal[later - 1])])
    powers = np.maximum(np.square(past).sum(axis=1, keepdims=True), 1e-300)
    explained = is_series * np.square((values * past) @ signs) / powers
    left = np.maximum(np.square(values).sum(axis=1, keepdims=True) - explained, 1e-300)
    misfits = len(later) * np.log(left) + 2 * np.log(now).sum(axis=1, keepdims=True)
    misfits[1:] += _CLEARLY
    misfits[:, 1] += _CLEARLY
    form, is_signed = np.unravel_index(misfits.argmin(), misfits.shape)
    if not form:
        return None
    return spreads(size, _FORMS[form]) * (np.where(signal < 0, -1, 1) if is_signed else 1)
