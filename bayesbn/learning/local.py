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
from bayesbn.learning.spreads import Spreads

# Added to each row's squared residual, so that a copy of a parent has a finite score.
_LEAST_VARIANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Estimate:
    """A node's score, and its parameters at the mode with the log-likelihood there.

    Coefficients are shaped (group, predictor, column), and auxiliaries (group, stratum, aux).
    """

    score: float
    log_likelihood: float
    coefficients: Array
    aux: Array


class LocalModel:
    """One shape of regression, ready to be fitted to any columns of that shape.

    Parameters
    ----------
    layout
        The node's family, design, pooling and priors.
    bayes
        Whether the score is the marginal likelihood, or else BIC.
    n_rows
        The sample size in BIC's penalty.
    """

    def __init__(self, layout: Layout, bayes: bool, n_rows: int) -> None:
        self.layout, self.regression, self.bayes = layout, layout.node, bayes
        self._scales, constant = scales_of(layout, bayes)
        self._orders = orders_of(layout.node) if bayes else []
        n_sds = self._scales.n_slots + (layout.spread_prior is not None)
        n_parameters = layout.node.n_units * layout.n_free + n_sds
        self.constant = constant if bayes else -0.5 * log(n_rows) * n_parameters

    def fit_products(self, products: Array, counts: Array) -> Estimate | None:
        """Fit to the (group, stratum, column + 1, column + 1) cross-products of ``[X, y]``.

        Returns None under BIC if some residual sd has too few of the (group, stratum) ``counts`` of
        rows for a maximum.
        """
        node = self.regression
        counts = counts.reshape(node.n_units, -1, node.n_strata)
        if self._too_few(counts.sum(axis=1)):
            return None
        blocks = products.reshape(node.n_units, -1, *products.shape[1:]).transpose(0, 2, 3, 4, 1)
        fits = list(map(self._fit_unit, blocks.copy(), counts))
        return Estimate(
            self.constant + sum(fit.score for fit in fits),
            sum(fit.log_likelihood for fit in fits),
            np.concatenate([fit.coefficients for fit in fits]),
            np.concatenate([fit.aux for fit in fits]),
        )

    def _fit_unit(self, blocks: Array, counts: Array) -> Estimate:
        totals, sizes, spreads = counts.sum(axis=0), counts.sum(axis=1), None
        if self.layout.spread_prior:
            whole = blocks.sum(axis=0)
            squares = whole[-1, -1] - whole[0, -1] ** 2 / np.maximum(whole[0, 0], 1e-300)
            freedom = np.maximum(sizes - 1, 0)
            spreads = Spreads(self.layout.spread_prior, self._scales.bayes, squares, freedom)
        blocks[:, -1, -1] += _LEAST_VARIANCE * counts.T
        prior, fit, settled = Shrinkage(self._scales, self._orders), None, False
        while fit is None or not settled:
            log_sds = spreads.log_sds.copy() if spreads else np.zeros(len(sizes))
            weighted = blocks * np.exp(-2 * log_sds) if spreads else blocks
            fit = fit_scales(weighted, totals, prior.scales, fit)
            settled = prior.settled(fit.shared)
            if spreads and not spreads.settled(fit.residuals, np.maximum(sizes - fit.freedom, 0)):
                settled = False
                fit.x[: len(totals)] += spreads.shift
        gain = prior.gain + (spreads.gain if spreads else 0.0)
        if self._scales.bayes:
            gain += log_volume(fit, weighted, totals, prior.scales)
        return Estimate(
            fit.value + gain - sizes @ log_sds,
            fit.height - sizes @ log_sds,
            fit.coefficients[:, None],
            np.exp(log_sds[:, None] + fit.x[: len(totals)])[..., None],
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
        shape = (self.layout.n_groups, self.layout.width, node.n_predictors)
        theta, n_linear = np.concatenate(thetas), shape[1] * shape[2]
        return Estimate(
            self.constant + sum(values),
            sum(log_likelihoods),
            theta[:, :n_linear].reshape(shape).swapaxes(1, 2),
            np.exp(theta[:, n_linear:]).reshape(len(theta), node.n_strata, -1),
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
