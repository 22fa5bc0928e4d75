"""A fit's draws as points that can be moved, and the prior's density at the moved points."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from bayesbn.arrays import Array, evenly, starts
from bayesbn.model.parameters import Parameters, Variation
from bayesbn.model.prior import log_given_scales, log_prior
from bayesbn.model.regression import Regression
from bayesbn.terms.hierarchy import Hierarchy

_TINY, _FITTED_DRAWS = 1e-150, 500
_PRECISIONS = np.geomspace(1e-2, 1e4, 40)


@dataclass(frozen=True, eq=False)
class Measured:
    """Effects as if each had been measured once, with a normal error of some precision.

    Under a normal prior that gives their posterior's mean and sd, whatever the prior's scale.
    ``weight`` is each draw's multiple of the precision.
    """

    value: Array
    precision: Array

    @classmethod
    def fit(cls, effects: Array, mean: Array, sd: Array, weight: Array) -> "Measured":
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


class _Levels:
    """Coordinates for one grouping column's effects, given all of a node's other parameters.

    What each level's rows measure is its own coefficients: the population's plus its effects. Where
    a structure constrains the effects, its scores take the place of the levels.
    """

    def __init__(self, node: Regression, index: int, draws: Parameters) -> None:
        self._node, self._index, self.hierarchy = node, index, node.hierarchies[index]
        self.by_level = self.hierarchy.structure.rank == self.hierarchy.n_levels
        pairs = zip(self.values(draws), self.priors(draws), strict=True)
        self.measured = [Measured.fit(values, *prior) for values, prior in pairs]

    def values(self, draws: Parameters) -> list[Array]:
        """Give what is measured: of the coefficients, and of the auxiliaries."""
        own, hierarchy = draws.groups[self._index], self.hierarchy
        if self.by_level:
            return [draws.coefficients[:, :, hierarchy.columns] + own.effects, own.aux]
        both = own.deviations(hierarchy), own.aux
        return [hierarchy.structure.scores(values, own.shape) for values in both]

    def set_values(self, draws: Parameters, effects: Array, aux: Array) -> None:
        """Invert `values`, in place."""
        own, hierarchy = draws.groups[self._index], self.hierarchy
        if self.by_level:
            own.effects, own.aux = effects - draws.coefficients[:, :, hierarchy.columns], aux
        else:
            own.effects = hierarchy.structure.effects(effects, own.shape)
            own.effects[:, :, 0] += hierarchy.expected(own.between)
            own.aux = hierarchy.structure.effects(aux, own.shape) if aux.size else own.aux

    def priors(self, draws: Parameters) -> list[tuple[Array, Array, Array]]:
        """Give the prior mean and sd of each of the `values`, and the weight of the data."""
        own, hierarchy = draws.groups[self._index], self.hierarchy
        mean, sd = np.zeros(1), np.maximum(own.sd, _TINY)
        if self.by_level:
            mean = draws.coefficients[:, :, hierarchy.columns]
        if self.by_level and hierarchy.n_between:
            mean = np.repeat(mean, hierarchy.n_levels, axis=0)
            mean[:, :, 0] += hierarchy.expected(own.between)
        return [
            (mean, sd[hierarchy.term_of], _weight(self._node, draws)),
            (np.zeros(1), hierarchy.aux_sd(sd), np.ones(1)),
        ]

    def frames(self, draws: Parameters) -> list[tuple[Array, Array]]:
        """Give the mean and sd of each of the `values`."""
        pairs = zip(self.measured, self.priors(draws), strict=True)
        return [measured.posterior(*prior) for measured, prior in pairs]

    def of_population(self, draws: Parameters) -> Measured:
        """Give what the levels together measure of the population's coefficients."""
        own, sd = self.measured[0], draws.groups[self._index].sd[self.hierarchy.term_of]
        precision = own.precision * _weight(self._node, draws)
        precision = precision / (1 + precision * sd**2)
        total = precision.sum(axis=0) + _TINY
        return Measured((precision * own.value).sum(axis=0) / total, total)


def _weight(node: Regression, draws: Parameters) -> Array:
    """Give each draw's multiple of what the rows tell of the coefficients."""
    if not node.response.scaled:
        return np.ones(1)
    return np.exp(-2 * _log(draws.aux[:, :, :1]).mean(axis=1, keepdims=True))


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, _TINY))


def _share(hierarchy: Hierarchy, own: Variation) -> Array:
    """Give a structure's parameter as a share of its range."""
    low = hierarchy.structure.shape_low
    return np.clip((own.shape - low) / (1 - low), 1e-15, 1 - 1e-15)


class Coordinates:
    """Unconstrained coordinates for one node's parameters, but for its correlations.

    Positive parameters are logged. Coefficients are standardised given those, so that they follow
    when a scale is moved. Any such map is valid; a poor one only wastes draws.

    Attributes
    ----------
    shared
        Which coordinates belong to no one group.
    """

    def __init__(self, node: Regression, draws: Parameters) -> None:
        self._node, few = node, draws.draws(evenly(draws.aux.shape[-1], _FITTED_DRAWS))
        self._top = Measured.fit(few.coefficients, *self._top_prior(few), _weight(node, few))
        self._levels = [_Levels(node, index, few) for index in range(len(node.hierarchies))]
        self._shapes = [part.shape[:-1] for part in (*self._values(few), *self._hyper(few))]
        apart = 0 if node.n_units > 1 else -1
        columns = [apart, *np.repeat(range(len(self._levels)), 2), apart]
        columns += [*[-1] * 3 * len(self._levels), apart]
        column = np.repeat(columns, [np.prod(shape) for shape in self._shapes])
        level = np.concatenate([np.indices(shape)[0].ravel() for shape in self._shapes])
        # A continuous latent node's intercept is zero in every draw, so it is no coordinate.
        self._held = np.zeros((*self._shapes[0], 1), bool)
        self._held[:, :, :1] = node.response.standard
        self._free = ~np.pad(self._held.ravel(), (0, len(column) - self._held.size))
        self._column, self._level = column[self._free], level[self._free]
        self.shared = self._column < 0

    def read_by(self, group: Array) -> Array:
        """Mark the coordinates that are shared, or are those of one row's levels."""
        node, marked = self._node, self.shared.copy()
        for index, column in enumerate(node.groups):
            if not self._levels or self._levels[index].by_level:
                level = node.schema.levels(group, column)
                marked |= (self._column == index) & (self._level == level)
        return marked

    def _values(self, draws: Parameters) -> list[Array]:
        """Give the parameters that are standardised."""
        return [draws.coefficients, *(part for own in self._levels for part in own.values(draws))]

    def _hyper(self, draws: Parameters) -> list[Array]:
        """Give the others, unconstrained."""
        found = [_log(draws.aux)]
        for hierarchy, own in zip(self._node.hierarchies, draws.groups, strict=True):
            found += [own.between, logit(_share(hierarchy, own)), _log(own.sd)]
        return [*found, _log(draws.scales)]

    def _top_prior(self, draws: Parameters) -> tuple[Array, Array]:
        scales = self._node.coefficient_scales(np.maximum(draws.scales, _TINY))
        return self._node.coefficient_prior[0][..., None], scales

    def _top_frame(self, draws: Parameters) -> tuple[Array, Array]:
        """Give the coefficients' mean and sd. The column with the fewest levels limits those."""
        mean, sd = self._top_prior(draws)
        centre, spread = self._top.posterior(mean, sd, _weight(self._node, draws))
        for own in sorted(self._levels, key=lambda own: -own.hierarchy.n_levels):
            if own.by_level:
                at = own.hierarchy.columns
                found = own.of_population(draws).posterior(mean[:, at], sd[:, :, at], np.ones(1))
                centre[:, :, at], spread[:, :, at] = found
        return np.where(self._held, 0, centre), np.where(self._held, 1, spread)

    def _frames(self, draws: Parameters) -> list[tuple[Array, Array]]:
        return [self._top_frame(draws), *(f for own in self._levels for f in own.frames(draws))]

    def points(self, draws: Parameters) -> Array:
        """Give the (coordinate, draw) points of some draws."""
        pairs = zip(self._values(draws), self._frames(draws), strict=True)
        parts = [(values - centre) / sd for values, (centre, sd) in pairs] + self._hyper(draws)
        return np.concatenate([part.reshape(-1, draws.aux.shape[-1]) for part in parts])[self._free]

    def parameters(self, points: Array, like: Parameters) -> Parameters:
        """Invert `points`, taking the correlations from the draws that were moved."""
        free, points = points, np.zeros((len(self._free), points.shape[1]))
        points[self._free] = free
        edges = starts(np.array([np.prod(shape) for shape in self._shapes]))[1:-1]
        parts = [
            part.reshape(*shape, points.shape[1])
            for part, shape in zip(np.split(points, edges), self._shapes, strict=True)
        ]
        n = len(self._levels)
        (top, *effects), (aux, *hyper, scales) = parts[: 1 + 2 * n], parts[1 + 2 * n :]
        groups = []
        for i, (hierarchy, own) in enumerate(zip(self._node.hierarchies, like.groups, strict=True)):
            (between, odds, sd), low = hyper[3 * i : 3 * i + 3], hierarchy.structure.shape_low
            shape = low + (1 - low) * expit(odds)
            groups.append(replace(own, between=between, shape=shape, sd=np.exp(sd)))
        draws = Parameters(like.coefficients, np.exp(aux), np.exp(scales), groups)
        centre, sd = self._top_frame(draws)
        draws.coefficients = centre + sd * top
        for i, levels in enumerate(self._levels):
            pairs = zip(effects[2 * i : 2 * i + 2], levels.frames(draws), strict=True)
            levels.set_values(draws, *(centre + sd * z for z, (centre, sd) in pairs))
        return draws

    def log_prior(self, draws: Parameters) -> Array:
        """Give the prior's log-density in these coordinates, up to a constant."""
        slopes = [*(sd for _, sd in self._frames(draws)), draws.aux, draws.scales]
        for hierarchy, own in zip(self._node.hierarchies, draws.groups, strict=True):
            slopes += [own.sd, share := _share(hierarchy, own), 1 - share]
        jacobian = sum(_log(own).sum(axis=tuple(range(own.ndim - 1))) for own in slopes)
        return log_prior(self._node, draws) + log_given_scales(self._node, draws) + jacobian
