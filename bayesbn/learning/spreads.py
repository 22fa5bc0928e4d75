"""Integrating over a residual sd for each level, whose log is normal around the population's.

With ``m`` residual degrees of freedom and the sum of squares ``S``, a level's log sd ``d`` has the
log-likelihood ``-m d - S exp(-2 d) / 2``. That has the exact slope at the sds under which the
coefficients were integrated. So the two are fitted in turn, until the sds stay where they are.
"""

from math import exp, log

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.positive import log_positive
from bayesbn.jit import kernel
from bayesbn.priors import HALF_LOG_2PI, Positive

# What a move of the sds must promise, to be worth another fit.
_GAIN_LEFT, _MOST_ROUNDS = 0.01, 20
_NUDGE, _LEAST_CURVATURE, _LOWEST_START = 0.05, 0.05, -2.5


class Spreads:
    """The levels' log sds, less the population's, on their way to their mode.

    Parameters
    ----------
    squares, freedom
        Each level's sum of squares about its own mean, and its degrees of freedom, to start from.

    Attributes
    ----------
    gain
        What turns the score under `log_sds` into its integral over them.
    shift
        How far the last move took the population's log sd.
    """

    def __init__(self, prior: Positive, bayes: bool, squares: Array, freedom: Array) -> None:
        self._form, self._bayes, self._rounds = np.array(prior.form, float), bayes, 0
        # Values that are all tied would take their level's sd to zero, and pin every slope there.
        self._usable = squares > 1e-14 * squares.sum() + 1e-13 * freedom
        self.log_sds, self.gain, self.shift, self._log_sd = np.zeros(len(squares)), 0.0, 0.0, 0.0
        if self._usable.any():
            self.settled(squares * freedom.sum() / squares.sum(), freedom)

    def settled(self, squares: Array, freedom: Array) -> bool:
        """Take each level's sum of standardised squares, and move the sds if they are off."""
        if not (self._usable.any() and np.isfinite(squares).all()):
            return True
        own, start = self._usable, max(self._log_sd, _LOWEST_START)
        found, centre, self._log_sd, self.gain, promised = _integrate(
            squares[own], freedom[own], self.log_sds[own], start, self._form, self._bayes
        )
        self._rounds += 1
        if promised < _GAIN_LEFT or self._rounds >= _MOST_ROUNDS:
            return True
        self.log_sds[own], self.shift = found - centre, centre
        return False


@kernel
def _profile(
    squares: Array, freedom: Array, d: Array, log_sd: float, form: Array, bayes: bool
) -> tuple[float, float, float]:
    """Move ``d`` to its mode given the log of its sd. Give Laplace's integral and the centre.

    Last comes the log of how much less certain that centre is than a shared log sd would be.
    """
    n, precision, centre = len(d), exp(-2 * log_sd), d.mean()
    slope, bend, total, whole, free = np.empty(n), np.empty(n), 0.0, 0.0, 0.0
    for _ in range(60):
        pull, whole, free, longest = 0.0, 1e-12, 1e-12, 0.0
        for g in range(n):
            bend[g] = 2 * squares[g] * exp(-2 * d[g])
            slope[g] = 0.5 * bend[g] - freedom[g] - precision * (d[g] - centre)
            share = precision / (bend[g] + precision)
            pull += precision * (d[g] - centre) + share * slope[g]
            whole, free = whole + bend[g], free + share * bend[g]
        move = min(max(pull / free, -1.0), 1.0)
        for g in range(n):
            step = (slope[g] + precision * move) / (bend[g] + precision)
            d[g] += min(max(step, -1.0), 1.0)
            longest = max(longest, abs(step))
        centre += move
        if longest < 1e-5:
            break
    for g in range(n):
        total -= freedom[g] * d[g] + 0.5 * squares[g] * exp(-2 * d[g])
        total -= 0.5 * (precision * (d[g] - centre) ** 2 + log(1 + bend[g] / precision))
    if bayes:
        total += log_positive(exp(log_sd), log_sd, form)[0]
    return total, centre, 0.5 * log(whole / free)


@kernel
def _integrate(
    scaled: Array, freedom: Array, old: Array, log_sd: float, form: Array, bayes: bool
) -> tuple[Array, float, float, float, float]:
    """Give the log sds, their centre and log sd, the gain, and what moving there promises."""
    squares, d = np.empty(len(old)), old.copy()
    height = promised = 0.0
    for g in range(len(old)):
        squares[g] = max(scaled[g], 0.0) * exp(2 * old[g])
        height -= freedom[g] * old[g] + 0.5 * max(scaled[g], 0.0)
    value = centre = width = curvature = 0.0
    for _ in range(40):
        below = _profile(squares, freedom, d, log_sd - _NUDGE, form, bayes)[0]
        above = _profile(squares, freedom, d, log_sd + _NUDGE, form, bayes)[0]
        value, centre, width = _profile(squares, freedom, d, log_sd, form, bayes)
        slope = (above - below) / (2 * _NUDGE)
        curvature = (2 * value - above - below) / _NUDGE**2
        step = slope / max(curvature, abs(slope), 1e-9)
        if step * slope < 1e-3:
            break
        log_sd += step
    if bayes:
        value += width + HALF_LOG_2PI - 0.5 * log(max(curvature, _LEAST_CURVATURE))
    for g in range(len(old)):
        promised += freedom[g] * (d[g] - old[g]) ** 2
    return d, centre, log_sd, value - height, promised
