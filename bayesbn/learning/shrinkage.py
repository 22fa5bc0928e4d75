"""Integrating over the learned sd of each order of interaction.

Where there is no interaction, the posterior of the log sd is a plateau that reaches from the
coefficients' standard error up to the prior's scale, and Laplace's method misses its area. But
given the coefficients' normal posterior under one sd, the marginal likelihood under any other has a
closed form, so each order is summed on a grid. The other orders and scales stay where they are
meanwhile, and the node is fitted again until each sd is at the centre of its posterior.
"""

from math import log
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyevd

from bayesbn.arrays import Array
from bayesbn.engine.positive import log_positive
from bayesbn.jit import kernel
from bayesbn.learning.scales import Scales
from bayesbn.model.regression import Regression

# In log sds: the move that is worth another fit, and how far the grid reaches past what matters.
_CLOSE, _BELOW, _ABOVE = 0.25, 7.0, 4.0
_MOST_ROUNDS = 8


class Order(NamedTuple):
    """The shared parameters that one sd multiplies, that one's prior, and a typical log of it."""

    parameters: slice
    form: Array
    typical: float


def orders_of(node: Regression) -> list[Order]:
    """Describe a node's learned scales."""
    orders, k = [], node.n_predictors
    for index, scale in enumerate(node.scales):
        columns = np.flatnonzero(node.scale_of == index)
        parameters = slice(k * int(columns[0]), k * int(columns[-1] + 1))
        orders.append(
            Order(parameters, np.array(scale.prior.form, float), log(scale.prior.typical))
        )
    return orders


class Shrinkage:
    """The sds of one unit's orders, on their way to their posteriors' centres.

    Attributes
    ----------
    scales
        The priors under the present sds.
    gain
        What turns the marginal likelihood under those into its integral over the sds.
    """

    def __init__(self, scales: Scales, orders: list[Order]) -> None:
        self._base, self._orders, self._rounds = scales, orders, 0
        self.scales, self.gain = scales, 0.0
        if orders:
            self._move([order.typical for order in orders])

    def _move(self, log_sds: list[float]) -> None:
        precision = self._base.precision.copy()
        for order, log_sd in zip(self._orders, log_sds, strict=True):
            precision[order.parameters] *= np.exp(-2 * log_sd)
        self._log_sds, self.scales = log_sds, self._base._replace(precision=precision)

    def settled(self, shared: Array) -> bool:
        """Take a `Solution`'s ``shared`` under `scales`, and move those if they are off."""
        self.gain, self._rounds, centres = 0.0, self._rounds + 1, []
        if not (self._orders and np.isfinite(shared).all()):
            return True
        for (own, form, typical), log_sd in zip(self._orders, self._log_sds, strict=True):
            precision = self.scales.precision[own.start]
            spreads, axes, _ = dsyevd(precision * shared[own, own])
            squares = precision * ((shared[own, -1] - self.scales.mean[own]) @ axes) ** 2
            area, centre = _integrate(spreads.clip(1e-300, 1), squares, log_sd, form, typical)
            self.gain += area - len(spreads) * log_sd
            centres.append(centre)
        moves = (abs(new - old) for new, old in zip(centres, self._log_sds, strict=True))
        if not max(moves) > _CLOSE or self._rounds >= _MOST_ROUNDS:
            return True
        self._move(centres)
        return False


@kernel
def _integrate(
    spreads: Array, squares: Array, log_sd: float, form: Array, typical: float
) -> tuple[float, float]:
    """Give the log of the prior mean of the marginal likelihood's ratio, and the mean log sd.

    Along its axes and in units of the sd, the posterior has the variances ``spreads``, and means
    with these ``squares``.
    """
    low = min(log_sd + 0.5 * log(spreads.min() / len(spreads)), typical) - _BELOW
    high = max(log_sd + 0.5 * log(1 + squares.max()), typical) + _ABOVE
    # The posterior's sd is at least 1 / sqrt(2 * coefficients).
    step = 1 / np.sqrt(6 + len(spreads))
    grid = np.arange(low, high, step)
    heights = np.empty(len(grid))
    for i in range(len(grid)):
        weight, height = np.exp(2 * (log_sd - grid[i])), len(spreads) * (log_sd - grid[i])
        for j in range(len(spreads)):
            room = 1 - spreads[j] + weight * spreads[j]
            height -= 0.5 * (log(room) + (weight - 1) * squares[j] / room)
        heights[i] = height + log_positive(np.exp(grid[i]), grid[i], form)[0]
    weights = np.exp(heights - heights.max())
    return heights.max() + log(step * weights.sum()), (weights * grid).sum() / weights.sum()
