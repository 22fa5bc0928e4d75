"""Fisher scoring, for a node whose log-likelihood is not quadratic.

Parameters are shaped (group, parameter): the coefficients, predictor fastest, and then each
stratum's log auxiliaries.
"""

from math import log
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv, dpotri

from bayesbn.arrays import Array
from bayesbn.engine.positive import FORM_SIZE
from bayesbn.learning.blocks import expand, log_priors
from bayesbn.learning.layout import Layout
from bayesbn.learning.scales import Scales, Solution, fit_scales, log_volume
from bayesbn.learning.shrinkage import Order, Shrinkage

_MOST_STEPS, _LONGEST_STEP = 100, 20.0
# Steps zigzag along a kink, for ever smaller gains, and a sum over learned sds is no finer.
_GAIN_LEFT, _ROUGH_GAIN_LEFT = 1e-5, 2e-3
_NOTHING = np.zeros(0)
_EMPTY = Solution(0.0, _NOTHING, _NOTHING, np.zeros((0, 0)), _NOTHING, 0.0, *[_NOTHING] * 3)


class Points(NamedTuple):
    """Distinct rows. ``counts`` is shaped (point, state), or (point, 1) if numeric.

    They are sorted by stratum and group. ``offset`` is a known (point, predictor) part of eta.
    """

    design: Array
    stratum: Array
    group: Array
    counts: Array
    value: Array
    offset: Array

    def of_group(self, group: int) -> "Points":
        """Give one group's points, as if there were no other."""
        own = Points(*(part[self.group == group] for part in self))
        return own._replace(group=0 * own.group)


class Expansion(NamedTuple):
    """The log-likelihood, and each group's gradient and positive semidefinite information.

    ``growth`` is the slope of the log of the coefficients' information in each log auxiliary,
    split among the groups by their ``shares`` of the rows.
    """

    log_likelihood: float
    gradient: Array
    information: Array
    growth: Array | float = 0.0
    shares: Array | float = 0.0


class Scoring:
    """Finds the mode of one unit of a discrete node. The kernel is registered in this process."""

    def __init__(self, layout: Layout, scales: Scales, orders: list[Order]) -> None:
        node = layout.node
        response = node.response.varying(node.n_aux * node.response.discrete)
        self._scales, self._key = scales, response.kernel
        self._orders, self._aux_vary = orders, layout.aux_vary
        self._n_linear = node.n_predictors * layout.width
        self._gain_left = _GAIN_LEFT if node.response.smooth and not orders else _ROUGH_GAIN_LEFT
        priors = node.aux_priors * node.n_strata
        self._forms = np.array([prior.form for prior in priors], float).reshape(-1, FORM_SIZE)
        self._start = np.zeros((layout.n_groups // node.n_units, layout.n_free))
        self._start[:, self._n_linear :] = [log(prior.typical / 2) for prior in priors]
        # With no scales to fit, one factorisation will do, and LAPACK's is far faster.
        self._direct = not (scales.n_slots or scales.n_tails)

    def climb(self, points: Points) -> tuple[float, float, Array]:
        """Give the score but for its constant, and the log-likelihood and parameters at the mode.

        Each step is the exact solution of the quadratic model. At the fixed point, that model's
        integral is Laplace's approximation.
        """
        theta, freedom, prior = self._start, 0.0, Shrinkage(self._scales, self._orders)
        height, now = self._posterior(points, theta)
        solution = _EMPTY
        for left in reversed(range(_MOST_STEPS)):
            gradient, information = self._steadied(now, freedom)
            solution, blocks = self._solve(theta, gradient, information, prior.scales, solution)
            step = solution.coefficients - theta
            bend = (step[:, None] @ information @ step[:, :, None]).sum()
            # The gain that the model promises counts only once a step has made it.
            value = height + solution.value - 0.5 * bend
            slope, rate = (now.gradient * step).sum(), 0.0
            if bend > self._gain_left and left:
                freedom = solution.freedom.sum() - self._scales.bayes * len(self._forms)
                rate = min(1.0, _LONGEST_STEP / np.abs(step).max())
            while rate * bend > self._gain_left:
                trial = self._posterior(points, theta + rate * step)
                # The quadratic model gains at least rate * bend / 2, so this is an ascent.
                if trial[0] - height - rate * (slope - 0.5 * rate * bend) > -0.4 * rate * bend:
                    theta, (height, now) = theta + rate * step, trial
                    break
                rate /= 2
            else:
                scales = prior.scales
                if not self._orders or prior.settled(_shared(solution, blocks)):
                    break
        if scales.bayes and len(solution.x):
            value += log_volume(solution, blocks, _NOTHING, scales)
        return value + prior.gain, now.log_likelihood, theta

    def _expand(self, points: Points, theta: Array, prior_curvature: Array) -> Expansion:
        design, _, group, counts, _, offset = points
        return Expansion(*expand(self._key, design, group, counts, theta, offset))

    def _steadied(self, now: Expansion, freedom: float) -> tuple[Array, Array]:
        """Give the gradient and the information to step by."""
        return now.gradient, now.information

    def _aux_priors(self, points: Points, log_aux: Array) -> Array:
        """Give the log-prior of (group, aux) log auxiliaries, then its slope and its curvature.

        Where they vary, each group bears an equal part of the population's prior.
        """
        if not self._scales.bayes:
            return np.zeros((3, *log_aux.shape))
        return log_priors(log_aux.copy(), self._forms)

    def _posterior(self, points: Points, theta: Array) -> tuple[float, Expansion]:
        """Give the log-likelihood's height and expansion, each with the auxiliaries' priors."""
        if not len(self._forms):
            found = self._expand(points, theta, _NOTHING)
            return found.log_likelihood, found
        groups = slice(None if self._aux_vary else 1)
        density, slope, curvature = self._aux_priors(points, theta[groups, self._n_linear :])
        found = self._expand(points, theta, curvature.sum(axis=0))
        own = np.arange(self._n_linear, theta.shape[1])
        found.gradient[groups, self._n_linear :] += slope
        found.information[groups, own, own] += curvature
        return found.log_likelihood + density.sum(), found

    def _solve(
        self,
        theta: Array,
        gradient: Array,
        information: Array,
        scales: Scales,
        near: Solution,
    ) -> tuple[Solution, Array]:
        """Solve the quadratic model that is zero at ``theta``, and give the blocks that took.

        The direct way has no blocks and no ``shared``, and gives a Cholesky factor in their place.
        """
        size = theta.shape[1]
        linear = gradient + (information @ theta[:, :, None])[:, :, 0]
        corner = ((linear + gradient) * theta).sum(axis=1)
        if self._direct:
            shift = scales.precision * scales.mean
            factor, mode, failed = dposv(
                information[0] + np.diag(scales.precision), linear[0] + shift
            )
            if not failed:
                rest = corner[0] + shift @ scales.mean - mode @ (linear[0] + shift)
                value = -0.5 * rest - scales.bayes * np.log(factor.diagonal()).sum()
                return _EMPTY._replace(value=value, coefficients=mode[None]), factor
        blocks = np.empty((1, size + 1, size + 1, len(theta)))
        blocks[0, :-1, :-1], blocks[0, -1, -1] = information.transpose(1, 2, 0), corner
        blocks[0, :-1, -1] = blocks[0, -1, :-1] = linear.T
        return fit_scales(blocks, _NOTHING, scales, near), blocks


def _shared(solution: Solution, factor: Array) -> Array:
    """Give a solution's ``shared``, or for a direct one the upper triangle and the last column."""
    if len(solution.shared):
        return solution.shared
    return np.column_stack([dpotri(factor)[0], solution.coefficients[0]])
