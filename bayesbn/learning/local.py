"""Fitting one node to complete rows without sampling, for its score and its estimates."""

from dataclasses import dataclass
from math import exp, log

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import betaln

from bayesbn.arrays import Array
from bayesbn.learning.blocks import expand
from bayesbn.learning.scales import LOG_2PI, Scales, fit_scales
from bayesbn.model.regression import Regression
from bayesbn.priors import log_positive

# The precision that stands in for no prior, so that a separated logit has a maximum.
_FLAT = 1e-8
# Added to each row's squared residual, so that a copy of a parent has a finite score.
_LEAST_VARIANCE = 1e-10
_GAIN_LEFT, _MOST_STEPS = 1e-5, 100
_NO_COUNTS = np.zeros(0)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A node's score, and its parameters at the mode with the log-likelihood there.

    Coefficients are shaped (group, predictor, column), and auxiliaries (unit, stratum, aux).
    """

    score: float
    log_likelihood: float
    coefficients: Array
    aux: Array


class LocalModel:
    """One shape of regression, ready to be fitted to any columns of that shape.

    Parameters
    ----------
    regression
        The node's family, design, pooling and priors.
    bayes
        Whether the score is the marginal likelihood, or else BIC.
    n_rows
        The sample size in BIC's penalty.
    """

    def __init__(self, regression: Regression, bayes: bool, n_rows: int) -> None:
        self.regression = node = regression
        self.n_linear = node.n_predictors * node.design.width
        self.size = self.n_linear + node.n_aux * node.response.discrete
        mean, precision = np.zeros(self.size), np.full(self.size, _FLAT)
        slots = np.full((node.n_random, node.n_random), -1)
        np.fill_diagonal(slots, node.hierarchy.term_of)
        shapes = np.zeros(0)
        if bayes:
            means, sds = node.coefficient_prior
            mean[: self.n_linear] = means.T.ravel()
            precision[: self.n_linear] = np.repeat(sds**-2.0, node.n_predictors)
            shapes = node.hierarchy.shapes.astype(float)
            self._constant = node.n_units * (
                0.5 * np.log(precision[: self.n_linear]).sum()
                + 0.5 * LOG_2PI * (self.size - self.n_linear)
                - (betaln(shapes, shapes) + (2 * shapes - 1) * log(2)).sum()
            )
        else:
            if node.hierarchy.correlated:
                lower = np.tril_indices(node.n_random)
                slots[lower] = np.arange(len(lower[0]))
            n_parameters = node.n_units * node.n_free + slots.max(initial=-1) + 1
            self._constant = -0.5 * log(n_rows) * n_parameters
        rows = np.column_stack([np.eye(self.size), mean])
        self._scales = Scales(
            bayes,
            node.n_predictors,
            rows.T @ (precision[:, None] * rows),
            slots,
            node.design.offsets[node.hierarchy.term_of],
            shapes,
            np.array([*node.aux_priors, node.priors.group_sd][0].form, float),
            np.array(node.priors.group_sd.form, float),
        )

    def fit_gaussian(self, products: Array) -> Estimate | None:
        """Fit to the (group, stratum, column + 1, column + 1) cross-products of ``[X, y]``.

        Returns None under BIC if some residual sd has too few rows for a maximum.
        """
        node, counts = self.regression, products[:, :, 0, 0]
        by_unit = counts.reshape(node.n_units, -1, node.n_strata).sum(axis=1)
        needed = node.design.width / node.n_strata + 0.99
        if not self._scales.bayes and ((by_unit > 0) & (by_unit < needed)).any():
            return None
        products[:, :, -1, -1] += _LEAST_VARIANCE * counts
        blocks = np.ascontiguousarray(
            products.reshape(node.n_units, -1, *products.shape[1:]).transpose(0, 2, 3, 4, 1)
        )
        score, sds = self._constant, np.empty(by_unit.shape)
        r = np.ones((node.n_units, self.size + 1, blocks.shape[-1]))
        for unit in range(node.n_units):
            value, sds[unit], coefficients = fit_scales(blocks[unit], by_unit[unit], self._scales)
            score, r[unit, :-1] = score + value, -coefficients
        squares = np.einsum("uvijg,uig,ujg->uv", blocks, r, r)
        log_likelihood = -(0.5 * squares / sds**2 + by_unit * (np.log(sds) + 0.5 * LOG_2PI)).sum()
        coefficients = -r[:, :-1].transpose(0, 2, 1).reshape(node.n_groups, 1, -1)
        return Estimate(score, log_likelihood, coefficients, sds[..., None])

    def fit_discrete(self, design: Array, group: Array, counts: Array) -> Estimate:
        """Fit to distinct points, each with its design row, group and count of each state."""
        node = self.regression
        if node.n_units == 1:
            fits = [self._score_steps(design, group, counts, node.n_groups)]
        else:
            members = (group == unit for unit in range(node.n_units))
            fits = [self._score_steps(design[m], 0 * group[m], counts[m], 1) for m in members]
        values, log_likelihoods, thetas = zip(*fits, strict=True)
        theta = np.concatenate(thetas)
        shape = (node.n_groups, node.design.width, node.n_predictors)
        return Estimate(
            self._constant + sum(values),
            sum(log_likelihoods),
            theta[:, : self.n_linear].reshape(shape).swapaxes(1, 2),
            np.exp(theta[: node.n_units, None, self.n_linear :]),
        )

    def _score_steps(
        self, design: Array, group: Array, counts: Array, n_groups: int
    ) -> tuple[float, float, Array]:
        """Run Fisher scoring, with each step the exact solution of the quadratic model.

        At the fixed point, that model's integral is Laplace's approximation.
        """
        node, scales = self.regression, self._scales

        def expansion(theta: Array) -> tuple[float, float, Array, Array]:
            log_likelihood, gradient, information = expand(
                node.response.kernel, design, group, counts, theta, node.n_predictors
            )
            height = log_likelihood
            for i in range(self.n_linear, self.size * scales.bayes):
                density, slope, curvature = log_positive(
                    exp(theta[0, i]), theta[0, i], scales.aux_prior
                )
                height += density
                gradient[0, i] += slope
                information[0, i, i] += curvature
            return log_likelihood, height, gradient, information

        theta = np.zeros((n_groups, self.size))
        theta[:, self.n_linear :] = log(3 / node.n_states)
        log_likelihood, height, gradient, information = expansion(theta)
        for _ in range(_MOST_STEPS):
            value, target = self._solve(theta, gradient, information)
            value, step = value + height, target - theta
            bend = (step[:, None] @ information @ step[:, :, None]).sum()
            if bend < _GAIN_LEFT:
                break
            slope, rate = (gradient * step).sum(), min(1.0, 20 / np.abs(step).max())
            for _ in range(30):
                trial = expansion(theta + rate * step)
                # The quadratic model gains at least rate * bend / 2, so this is an ascent.
                if trial[1] - height - rate * (slope - 0.5 * rate * bend) > -0.4 * rate * bend:
                    break
                rate /= 2
            else:
                break
            theta = theta + rate * step
            log_likelihood, height, gradient, information = trial
        return value, log_likelihood, theta

    def _solve(self, theta: Array, gradient: Array, information: Array) -> tuple[float, Array]:
        """Give the value and the mode of the quadratic model that is zero at ``theta``."""
        prior = self._scales.prior
        linear = gradient + (information @ theta[:, :, None])[:, :, 0]
        corner = ((linear + gradient) * theta).sum(axis=1)
        if not self.regression.n_random:
            # With no scales to fit, one factorisation will do, and LAPACK's is far faster.
            factor, mode, failed = dposv(
                information[0] + prior[:-1, :-1], linear[0] + prior[-1, :-1]
            )
            if not failed:
                rest = corner[0] + prior[-1, -1] - mode @ (linear[0] + prior[-1, :-1])
                return -0.5 * rest - self._scales.bayes * np.log(factor.diagonal()).sum(), mode[
                    None
                ]
        blocks = np.empty((1, self.size + 1, self.size + 1, len(theta)))
        blocks[0, :-1, :-1], blocks[0, -1, -1] = information.transpose(1, 2, 0), corner
        blocks[0, :-1, -1] = blocks[0, -1, :-1] = linear.T
        value, _, modes = fit_scales(blocks, _NO_COUNTS, self._scales)
        return value, modes.T
