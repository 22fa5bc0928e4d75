"""Fisher scoring for a numeric family, of which only the kernel's gradient is known.

The information comes from differences of that gradient. A single row's can be negative, as an
outlier's is, and then a small group's effects could not be integrated. So a stratum's total
information about its predictor and auxiliaries is shared out among its rows. For a located family
the shares are equal but for each group's scale, as those of Fisher's information are.
"""

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.kernels import D_AUX, D_PREDICTOR
from bayesbn.learning.blocks import cross_products, evaluate
from bayesbn.learning.layout import Layout
from bayesbn.learning.scales import Scales
from bayesbn.learning.scoring import Expansion, Points, Scoring
from bayesbn.learning.shrinkage import Order

_NUDGE, _TINY = 1e-4, 1e-100
# So that a copy of a parent has a finite score, a log scale past this meets a wall, which has this
# curvature for each row. A row that is missed by over the third shows that it is no copy.
_FAR, _WALL, _MISSED = 11.0, 10.0, 1e-3


class NumericScoring(Scoring):
    """Finds the mode of one unit of a numeric node."""

    def __init__(self, layout: Layout, scales: Scales, orders: list[Order]) -> None:
        super().__init__(layout, scales, orders)
        node = layout.node
        self._response, self._smooth = node.response, node.response.smooth
        self._constants = np.array(node.response.constants)
        # Auxiliaries need the effective number of parameters, which the direct way does not give.
        self._direct &= not node.n_aux

    def climb(self, points: Points) -> tuple[float, float, Array]:
        """Climb, but give no score where heavy tails let a scale shrink to a spike on some rows."""
        with np.errstate(all="ignore"):
            value, log_likelihood, theta = super().climb(points)
        if self._response.scaled:
            log_scale = theta[:, self._n_linear :: self._response.n_aux]
            log_scale = log_scale[points.group, points.stratum]
            missed = np.abs(points.value[:, 0] - _predictor(points, theta)) > _MISSED
            value = -np.inf if (missed & (log_scale < -_FAR)).any() else value
        return value, log_likelihood, theta

    def _aux_priors(self, points: Points, log_aux: Array) -> Array:
        # Without a scale it is a shape that grows, as the square of a scale's reciprocal.
        far = _FAR if self._response.scaled else 2 * _FAR
        past = log_aux - np.clip(log_aux, -far, far)
        wall = np.array([-0.5 * past**2, -past, past != 0]) * points.counts.sum() / len(log_aux)
        return super()._aux_priors(points, log_aux) + _WALL * wall

    def _steadied(self, now: Expansion, freedom: float) -> tuple[Array, Array]:
        gradient, information = now.gradient.copy(), now.information.copy()
        own = np.arange(self._n_linear, gradient.shape[1])
        # Coefficients fit some of the noise, so the joint mode has too little of it. The slope of
        # their integral's volume in the auxiliaries makes up for that.
        gradient[:, own] -= 0.5 * freedom * now.growth
        # A scale that shrank before the coefficients were near would make outliers of whole groups.
        steepest = np.abs(gradient[:, own].sum(axis=0)).max(initial=0)
        information[:, own, own] += steepest * now.shares
        return gradient, information

    def _expand(self, points: Points, theta: Array, prior_curvature: Array) -> Expansion:
        """Expand. The auxiliaries' ``prior_curvature`` may make up for a lack of their own."""
        n_groups, size = theta.shape
        (n, width), n_aux = points.design.shape, self._response.n_aux
        n_strata = (size - width) // n_aux if n_aux else 1
        aux = np.exp(theta[: n_groups if self._aux_vary else 1, width:])
        aux = aux.reshape(len(aux) * n_strata, n_aux)
        cell = points.group * self._aux_vary * n_strata + points.stratum
        eta = _predictor(points, theta)
        counts, members = points.counts[:, 0], points.stratum[:, None] == np.arange(n_strata)
        weights = counts[:, None] * members
        density, slopes, curvature = self._derivatives(points, eta, aux, cell)
        # Each row's predictor is measured in its own scale, so that rows can be added up.
        unit = aux[cell, 0] if self._response.scaled and self._aux_vary else np.ones(n)
        slopes[:, 0] *= unit
        curvature *= unit**2

        # Totals by stratum, with the first axis for no nudge and then one of each auxiliary.
        scores, bulk = slopes @ weights, np.abs(curvature) @ weights + _TINY
        total = np.maximum(curvature @ weights, bulk / 4)
        cross = (scores[0] - scores[1:]).transpose(2, 0, 1) / _NUDGE
        # With the auxiliaries as further columns of the design, only their own block lacks a part.
        columns = cross[:, :, 0] / total[0, :, None]
        lacking = cross[:, :, 1:] - cross[:, :, :1] * columns[:, None]
        shares = np.ones(n) if self._response.located else np.abs(curvature[0]) + _TINY
        root = np.sqrt(counts * shares * (total[0] / (shares @ weights + _TINY))[points.stratum])
        further = (members[:, :, None] * columns).reshape(n, size - width)
        rows = np.column_stack(
            [points.design / unit[:, None], further, counts * slopes[0, 0] / root**2]
        )
        products = cross_products(rows * root[:, None], points.group, n_groups)

        gradient, information = products[:, -1, :-1], products[:, :-1, :-1]
        sizes, *sums = (
            np.bincount(cell, counts * own, n_groups * n_strata).reshape(n_groups, n_strata)
            for own in (1.0, *slopes[0, 1:])
        )
        own = width + np.arange(size - width).reshape(n_strata, n_aux)
        for positions, found in zip(own.T, sums, strict=True):
            gradient[:, positions] = found
        # Auxiliaries that vary cannot lean on the prior, of which a group has only a part.
        prior = prior_curvature.reshape(n_strata, 1, n_aux) * np.eye(n_aux) * (not self._aux_vary)
        parts = (sizes + _TINY) / (sizes + _TINY).sum(axis=0)
        information[:, own[:, :, None], own[:, None]] += parts[..., None, None] * (
            _positive(lacking + prior) - prior
        )
        sizes = sizes / (counts.sum() or 1)
        growth = (sizes[:, :, None] * np.log(total[1:] / total[0]).T / _NUDGE).reshape(n_groups, -1)
        shares = sizes.sum(axis=1, keepdims=True)
        return Expansion(float(density @ counts), gradient, information, growth, shares)

    def _derivatives(
        self, points: Points, eta: Array, aux: Array, cell: Array
    ) -> tuple[Array, Array, Array]:
        """Give each point's log-density and then, as each auxiliary in turn is nudged, the rest.

        Returns
        -------
        density
            Shape (point,).
        slopes
            Shape (1 + aux, 1 + aux, point): in the predictor, and in each log auxiliary.
        curvature
            Shape (1 + aux, point): in the predictor.
        """
        n_aux = aux.shape[1]
        nudged = aux * np.exp(_NUDGE * np.eye(1 + n_aux, n_aux, k=-1))[:, None]
        fixed = self._constants, points.value, cell, self._response.n_kept
        density, kept = evaluate(self._key, eta, nudged, *fixed)
        slope = kept[:, D_PREDICTOR]
        by_aux = kept[:, D_AUX : D_AUX + n_aux] * nudged.transpose(0, 2, 1)[:, :, cell]
        if self._smooth:
            step = _NUDGE * (aux[cell, 0] if self._response.scaled else 1.0)
            further = evaluate(self._key, eta + step, nudged, *fixed)[1][:, D_PREDICTOR]
            curvature = (slope - further) / step
        else:
            # Beside a kink there may be no curvature, but on average it is the squared slope.
            curvature = slope**2
        return density[0], np.concatenate([slope[:, None], by_aux], axis=1), curvature


def _predictor(points: Points, theta: Array) -> Array:
    own = theta[points.group, : points.design.shape[1]]
    return np.einsum("ij,ij->i", points.design, own) + points.offset[:, 0]


def _positive(matrices: Array) -> Array:
    """Give the symmetric parts of some matrices, with any negative eigenvalue's sign turned."""
    finite = np.where(np.isfinite(matrices), matrices, 0.0)
    values, vectors = np.linalg.eigh((finite + finite.swapaxes(1, 2)) / 2)
    return vectors * np.abs(values)[:, None] @ vectors.swapaxes(1, 2)
