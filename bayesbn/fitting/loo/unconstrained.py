"""A fit's draws as points that can be moved, and the posterior density at the moved points."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesbn.arrays import Array, evenly, starts
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import joint_of
from bayesbn.inference.rows import distinct_rows, log_cases
from bayesbn.model.parameters import Parameters
from bayesbn.model.prior import log_given_scales, log_prior
from bayesbn.model.program import Program
from bayesbn.model.regression import Regression

_TINY, _FITTED_DRAWS = 1e-150, 500
_PRECISIONS = np.geomspace(1e-2, 1e4, 40)


@dataclass(frozen=True, eq=False)
class _Measured:
    """Effects as if each had been measured once, with a normal error of some precision.

    Under a normal prior that gives their posterior's mean and sd, whatever the prior's scale.
    ``weight`` is each draw's multiple of the precision.
    """

    value: Array
    precision: Array

    @classmethod
    def fit(cls, effects: Array, mean: Array, sd: Array, weight: Array) -> "_Measured":
        """Find the measurements that best explain (..., draw) effects."""
        typical = effects.var(axis=-1, keepdims=True) + _TINY
        best = cls(*np.zeros((2, *typical.shape)))
        # Measurements must explain more than chance would, or the effect follows its prior.
        top = best._log_prob(effects, mean, sd, weight) + 5
        for precision in _PRECISIONS:
            own = precision / typical * weight
            total = own + sd**-2
            weighted = (own * (effects - mean * sd**-2 / total)).sum(axis=-1, keepdims=True)
            found = cls(
                weighted / (own**2 / total).sum(axis=-1, keepdims=True), precision / typical
            )
            log_prob = found._log_prob(effects, mean, sd, weight)
            pairs = (found.value, best.value), (found.precision, best.precision)
            best = cls(*(np.where(log_prob > top, *pair) for pair in pairs))
            top = np.fmax(top, log_prob)
        return best

    def _log_prob(self, effects: Array, mean: Array, sd: Array, weight: Array) -> Array:
        centre, spread = self.posterior(mean, sd, weight)
        terms = -0.5 * ((effects - centre) / spread) ** 2 - np.log(spread)
        return terms.sum(axis=-1, keepdims=True)

    def posterior(self, mean: Array, sd: Array, weight: Array) -> tuple[Array, Array]:
        """Give the effects' mean and sd."""
        own = self.precision * weight
        total = own + sd**-2
        return (own * self.value + mean * sd**-2) / total, total**-0.5


class Coordinates:
    """Unconstrained coordinates for one node's parameters, but for its correlations.

    Positive parameters are logged. Coefficients are standardised given those, so that they follow
    when a scale is moved. Any such map is valid; a poor one only wastes draws.

    Attributes
    ----------
    group
        For each coordinate, the group that it belongs to, or -1 if it is shared.
    """

    def __init__(self, node: Regression, draws: Parameters) -> None:
        self._node, few = node, draws.draws(evenly(draws.aux.shape[-1], _FITTED_DRAWS))
        (top, own), (top_prior, own_sd, weight) = self._coefficients(few), self._scales(few)
        self._top = _Measured.fit(top, *top_prior, weight)
        self._own = _Measured.fit(own, top[:, :, : node.n_random], own_sd, weight)
        self._shapes = [part.shape[:-1] for part in (top, own, *self._positives(few))]
        apart = node.n_units > 1
        owners = [
            np.indices(shape)[0] if by_group else np.full(shape, -1)
            for shape, by_group in zip(self._shapes, (apart, 1, apart, 0, apart), strict=True)
        ]
        self.group = np.concatenate([owner.ravel() for owner in owners])

    def _coefficients(self, draws: Parameters) -> tuple[Array, Array]:
        """Give the coefficients that have priors, and those that vary around them by group."""
        return draws.top, draws.coefficients[:, :, : self._node.n_random]

    def _positives(self, draws: Parameters) -> list[Array]:
        parts = draws.aux, draws.group_sd, draws.scales
        return [np.log(np.maximum(values, _TINY)) for values in parts]

    def _scales(self, draws: Parameters) -> tuple[tuple[Array, Array], Array, Array]:
        """Give the first's prior mean and sd, the second's sd, and the weight of the data."""
        node, weight = self._node, np.ones(1)
        aux, group_sd, scales = self._positives(draws)
        if node.response.scaled:
            weight = np.exp(-2 * aux[:, :, :1].mean(axis=1, keepdims=True))
        prior = (
            node.coefficient_prior[0][..., None],
            node.coefficient_scales(np.exp(scales)),
        )
        return prior, np.exp(group_sd[node.hierarchy.term_of]), weight

    def _top_frame(self, draws: Parameters) -> tuple[Array, Array]:
        """Give the mean and sd of the first, where each group measures the population."""
        prior, own_sd, weight = self._scales(draws)
        (centre, spread), random = self._top.posterior(*prior, weight), slice(len(own_sd))
        if self._node.n_random:
            precision = self._own.precision * weight
            precision = precision / (1 + precision * own_sd**2)
            total = precision.sum(axis=0) + _TINY
            pooled = _Measured((precision * self._own.value).sum(axis=0) / total, total)
            found = pooled.posterior(prior[0][:, random], prior[1][:, :, random], np.ones(1))
            centre[:, :, random], spread[:, :, random] = found
        return centre, spread

    def _own_frame(self, draws: Parameters, top: Array) -> tuple[Array, Array]:
        return self._own.posterior(top[:, :, : self._node.n_random], *self._scales(draws)[1:])

    def points(self, draws: Parameters) -> Array:
        """Give the (coordinate, draw) points of some draws."""
        top, own = self._coefficients(draws)
        pairs = (top, self._top_frame(draws)), (own, self._own_frame(draws, top))
        parts = [(values - centre) / sd for values, (centre, sd) in pairs] + self._positives(draws)
        return np.concatenate([part.reshape(-1, top.shape[-1]) for part in parts])

    def parameters(self, points: Array, like: Parameters) -> Parameters:
        """Invert `points`, taking the correlations from the draws that were moved."""
        edges = starts(np.array([np.prod(shape) for shape in self._shapes]))[1:-1]
        top, own, *logs = (
            part.reshape(*shape, points.shape[1])
            for part, shape in zip(np.split(points, edges), self._shapes, strict=True)
        )
        aux, group_sd, scales = map(np.exp, logs)
        draws = replace(like, aux=aux, group_sd=group_sd, scales=scales)
        centre, sd = self._top_frame(draws)
        top = centre + sd * top
        if not self._node.n_random:
            return replace(draws, coefficients=top)
        coefficients, (centre, sd) = np.repeat(top, len(own), axis=0), self._own_frame(draws, top)
        coefficients[:, :, : self._node.n_random] = centre + sd * own
        return replace(draws, coefficients=coefficients, shared=top)

    def log_prior(self, draws: Parameters) -> Array:
        """Give the prior's log-density in these coordinates, up to a constant."""
        frames = self._top_frame(draws), self._own_frame(draws, draws.top)
        terms = [*(np.log(sd) for _, sd in frames), *self._positives(draws)]
        jacobian = sum(term.sum(axis=tuple(range(term.ndim - 1))) for term in terms)
        return log_prior(self._node, draws) + log_given_scales(self._node, draws) + jacobian


class RowsLikelihood:
    """The log-likelihood of all the fitted rows, for many draws."""

    def __init__(self, program: Program) -> None:
        self._nodes, schema, table = program.nodes, program.schema, program.table
        # The kernel is far faster, but it would need values for what the others integrate out.
        cases = cases_of(schema, table)
        integrated = cases.unknown.any(axis=1) | cases.hidden[:, cases.summed_counts].any(axis=1)
        self._kernel = None if integrated.all() else Likelihood(program.on(table.take(~integrated)))
        others, which = distinct_rows(table.take(integrated))
        self._others, self._counts = cases_of(schema, others), np.bincount(which)

    def __call__(self, draws: Sequence[Parameters], moved: Collection[int]) -> Array:
        """Give it up to terms that do not depend on the ``moved`` nodes' parameters."""
        total = np.zeros(draws[0].aux.shape[-1])
        if self._kernel is not None:
            packed = np.zeros((len(total), self._kernel.layout.size))
            for at, own in zip(self._kernel.layout.positions, draws, strict=True):
                packed.T[at.coefficients], packed.T[at.aux] = own.coefficients, own.aux
            total += [self._kernel(theta)[0] for theta in packed]
        if len(self._others):
            active = self._others.active & self._others.tied_to(list(moved))
            cases, schema = replace(self._others, active=active), self._nodes[0].schema
            for rows, log_prob in log_cases(schema, joint_of(self._nodes, draws), cases, False):
                total += self._counts[rows] @ log_prob
        return total
