"""Fitting one node to complete rows without sampling, for its score and its estimates."""

from dataclasses import dataclass
from functools import cached_property
from math import log

import numpy as np

from bayesbn.arrays import Array
from bayesbn.learning.layout import Layout
from bayesbn.learning.numeric import NumericScoring
from bayesbn.learning.scales import fit_scales, log_volume, scales_of
from bayesbn.learning.scoring import Points, Scoring
from bayesbn.learning.shrinkage import Shrinkage, orders_of
from bayesbn.model.regression import Regression

# Added to each row's squared residual, so that a copy of a parent has a finite score.
_LEAST_VARIANCE = 1e-10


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
        self.regression = regression
        self.layout = Layout(regression, next(iter(regression.hierarchies), None))
        self._scales, constant = scales_of(self.layout, bayes)
        self._orders = orders_of(regression) if bayes else []
        n_parameters = regression.n_units * regression.n_free + self._scales.n_slots
        self.constant = constant if bayes else -0.5 * log(n_rows) * n_parameters

    def fit_products(self, products: Array) -> Estimate | None:
        """Fit to the (group, stratum, column + 1, column + 1) cross-products of ``[X, y]``.

        Returns None under BIC if some residual sd has too few rows for a maximum.
        """
        node, counts = self.regression, products[:, :, 0, 0]
        by_unit = counts.reshape(node.n_units, -1, node.n_strata).sum(axis=1)
        if self._too_few(by_unit):
            return None
        products[:, :, -1, -1] += _LEAST_VARIANCE * counts
        blocks = np.ascontiguousarray(
            products.reshape(node.n_units, -1, *products.shape[1:]).transpose(0, 2, 3, 4, 1)
        )
        score, fits = self.constant, []
        for unit in zip(blocks, by_unit, strict=True):
            prior = Shrinkage(self._scales, self._orders)
            while not prior.settled((fit := fit_scales(*unit, prior.scales)).shared):
                pass
            volume = log_volume(fit, *unit, prior.scales) if self._scales.bayes else 0.0
            score += fit.value + volume + prior.gain
            fits.append(fit)
        return Estimate(
            score,
            sum(fit.height for fit in fits),
            np.concatenate([fit.coefficients for fit in fits])[:, None],
            np.exp([fit.x[: node.n_strata, None] for fit in fits]),
        )

    def fit_points(self, points: Points) -> Estimate | None:
        """Fit to distinct rows. Returns None as `fit_products` does."""
        node = self.regression
        units = [points] if node.n_units == 1 else list(map(points.of_group, range(node.n_units)))
        if node.n_aux and not node.response.discrete:
            rows = [np.bincount(unit.stratum, unit.counts[:, 0]) for unit in units]
            if self._too_few(np.concatenate(rows)):
                return None
        values, log_likelihoods, thetas = zip(*map(self._scoring.climb, units), strict=True)
        shape = (self.layout.n_groups, node.design.width, node.n_predictors)
        theta, n_linear = np.concatenate(thetas), shape[1] * shape[2]
        return Estimate(
            self.constant + sum(values),
            sum(log_likelihoods),
            theta[:, :n_linear].reshape(shape).swapaxes(1, 2),
            np.exp(theta[: node.n_units, n_linear:]).reshape(node.n_units, node.n_strata, -1),
        )

    def _too_few(self, rows: Array) -> bool:
        needed = self.regression.design.width / self.regression.n_strata + 0.99
        return not self._scales.bayes and bool(((rows > 0) & (rows < needed)).any())

    @cached_property
    def _scoring(self) -> Scoring:
        node = self.regression
        return (Scoring if node.response.discrete else NumericScoring)(
            self.layout, self._scales, self._orders
        )
