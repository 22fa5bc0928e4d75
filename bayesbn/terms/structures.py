"""How the effects of one grouping column's levels covary, for a typical variance of 1.

A structure has at most one parameter, its ``shape``. Arrays have the levels, or their independent
standard normal scores, along the first axis, and draws along the last.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import spsolve_triangular

from bayesbn.arrays import Array, members_of
from bayesbn.data.grouping import Grouping
from bayesbn.spec.group import Group
from bayesbn.terms.graphs import centred_variances, sequential_form, zero_sum_basis

# An eigenvalue below this share of the mean variance is rounding.
_NO_VARIANCE = 1e-8
# So is an entry of a precision matrix below this share of its diagonal.
_CRUMBS = 1e-13


class Field(NamedTuple):
    """Effects ``basis @ t``, where ``t[i]`` is normal around ``regression[i] @ t`` with ``sd[i]``.

    Each row of the regression, and each sd, is multiplied by the entry of `Structure.factors` that
    ``mean_factor`` and ``sd_factor`` name. The columns of the basis are orthonormal.
    """

    basis: sparse.csr_array | Array
    regression: sparse.csr_array
    sd: Array
    mean_factor: Array
    sd_factor: Array

    @classmethod
    def fixed(
        cls, basis: sparse.csr_array | Array, sd: Array, regression: sparse.csr_array | None = None
    ) -> "Field":
        """Give a field that no shape bears on."""
        none, first = sparse.csr_array((len(sd), len(sd))), np.zeros(len(sd), int)
        return cls(basis, none if regression is None else regression, sd, first, first)


class Structure:
    """Independent levels, and the base of the other structures.

    Attributes
    ----------
    shape_name, shape_low
        The name of its parameter, if it has one, and the lower end of a range that ends at 1.
    powers
        Those of the shape that `factors` holds.
    unit
        What turns an sd of these effects into the one that a user reads.
    """

    shape_name: str | None = None
    shape_low, unit, powers = 0.0, 1.0, np.zeros(0)

    def __init__(self, n_levels: int) -> None:
        self.n_levels = n_levels

    @property
    def independent(self) -> bool:
        """Whether the levels are."""
        return type(self) is Structure

    @cached_property
    def fields(self) -> list[Field]:
        """The independent parts of which the effects are the sum."""
        return [Field.fixed(sparse.eye_array(self.n_levels, format="csr"), np.ones(self.n_levels))]

    @property
    def rank(self) -> int:
        """The number of scores."""
        return len(self.fields[0].sd)

    def factors(self, shape: Array) -> Array:
        """Give 1, each power ``p`` of (0 or 1, draw) shapes, and then each ``sqrt(1 - p²)``.

        Last, if there is a shape, comes the sd of the mean of an evenly spaced AR(1) with it.
        """
        powers = shape[:1] ** self.powers[:, None] if len(self.powers) else shape[:0]
        of_mean = (1 + max(self.n_levels - 1, 0) * (1 - shape) / (1 + shape)) ** -0.5
        return np.vstack([np.ones(shape.shape[1]), powers, np.sqrt(1 - powers**2), of_mean])

    def effects(self, z: Array, shape: Array) -> Array:
        """Turn scores into effects."""
        if self.independent:
            return z
        (own,) = self.fields
        t = own.sd[:, None] * z.reshape(len(z), -1)
        if own.regression.nnz:
            t = spsolve_triangular(-own.regression, t, unit_diagonal=True)
        return (own.basis @ t).reshape(self.n_levels, *z.shape[1:])

    def scores(self, effects: Array, shape: Array) -> Array:
        """Invert `effects`."""
        if self.independent:
            return effects
        (own,) = self.fields
        t = own.basis.T @ effects.reshape(len(effects), -1)
        return ((t - own.regression @ t) / own.sd[:, None]).reshape(len(t), *effects.shape[1:])

    def log_volume(self, shape: Array) -> Array | float:
        """Give the log-Jacobian of `effects`, within the space that it spans."""
        return float(np.log(self.fields[0].sd).sum())

    def predict(self, effects: Array, shape: Array, new: Array) -> tuple[Array, Array]:
        """Give the mean and the sd of the effects of some new levels, each given the fitted ones.

        The mean is shaped like the effects, and the sd (new level, draw or 1).
        """
        return np.zeros((len(new), *effects.shape[1:])), np.ones((len(new), 1))


def _by_level(values: Array, like: Array) -> Array:
    """Make (level, draw) values broadcast with an array that has more axes between those."""
    return values.reshape(len(values), *[1] * (like.ndim - 2), -1)


class Related(Structure):
    """Levels with a known covariance, such as a kinship matrix. It may be singular."""

    def __init__(self, covariance: Array) -> None:
        super().__init__(len(covariance))
        self._covariance = covariance
        self.unit = float(np.diag(covariance).mean() ** -0.5) if len(covariance) else 1.0

    @cached_property
    def fields(self) -> list[Field]:
        """The matrix's principal components."""
        values, vectors = np.linalg.eigh(self._covariance * self.unit**2)
        kept = values > _NO_VARIANCE
        return [Field.fixed(vectors[:, kept], np.sqrt(values[kept]))]

    def predict(self, effects: Array, shape: Array, new: Array) -> tuple[Array, Array]:
        """Predict levels, each a row of its covariances with the fitted ones and last its own."""
        loadings = self.scores(new[:, :-1].T * self.unit**2, shape).T
        left = new[:, -1] * self.unit**2 - (loadings**2).sum(axis=1)
        mean = np.tensordot(loadings, self.scores(effects, shape), axes=1)
        return mean, np.sqrt(left.clip(min=0))[:, None]


class Intrinsic(Structure):
    """The intrinsic CAR: each effect is normal around the weighted mean of its neighbours'.

    In each connected part of the map the effects sum to zero, and the geometric mean of their
    variances is 1. An island's effect is standard normal.
    """

    def __init__(self, n_levels: int, pairs: Array, weights: Array | None = None) -> None:
        super().__init__(n_levels)
        weights = np.ones(len(pairs)) if weights is None else weights
        ends = np.reshape(pairs, (-1, 2)).astype(np.int64).T
        half = sparse.csr_array((weights, tuple(ends)), (n_levels, n_levels))
        self._adjacency = half.maximum(half.T)

    @cached_property
    def _parts(self) -> list[tuple[Array, sparse.csr_array, float]]:
        """The levels of each connected part, their graph, and their typical variance."""
        found = []
        for members in members_of(connected_components(self._adjacency, directed=False)[1]):
            graph = self._adjacency[members][:, members]
            own = centred_variances(laplacian(graph).tocsr()) if len(members) > 1 else np.ones(1)
            found.append((members, graph, float(np.exp(np.log(own).mean()))))
        return found

    @cached_property
    def fields(self) -> list[Field]:
        """Wavelets, which keep both the constraint and the precision sparse."""
        bases, precisions = [], []
        for members, graph, variance in self._parts:
            island = len(members) == 1
            bases.append(sparse.eye_array(1) if island else zero_sum_basis(graph))
            precision = bases[-1] if island else bases[-1].T @ laplacian(graph) @ bases[-1]
            # Rounding leaves crumbs between wavelets that do not meet, which would fill in.
            sds = precision.diagonal() ** 0.5
            kept = abs(precision / sds / sds[:, None]) > _CRUMBS
            precisions.append(variance * precision * kept)
        order, regression, sd = sequential_form(sparse.block_diag(precisions), ordered=True)
        levels = np.argsort(np.concatenate([members for members, *_ in self._parts]))
        basis = sparse.csr_array(sparse.block_diag(bases))[levels][:, order]
        return [Field.fixed(basis, sd, regression)]


class BYM2(Structure):
    """A share of the variance is an intrinsic CAR's, and the rest independent (Riebler et al.)."""

    shape_name, powers = "spatial_share", np.array([0.5])

    def __init__(self, n_levels: int, pairs: Array) -> None:
        super().__init__(n_levels)
        self.spatial = Intrinsic(n_levels, pairs)

    @cached_property
    def fields(self) -> list[Field]:
        """The spatial part, then the independent one."""
        parts = [*self.spatial.fields, *Structure(self.n_levels).fields]
        return [own._replace(sd_factor=own.sd_factor + k) for k, own in enumerate(parts, 1)]

    @property
    def rank(self) -> int:
        """One for each level."""
        return self.n_levels

    @cached_property
    def spectrum(self) -> tuple[Array, Array]:
        """The eigenvalues and the eigenvectors of the spatial part's covariance."""
        root = self.spatial.effects(np.eye(self.spatial.rank), np.zeros((0, 1)))
        values, vectors = np.linalg.eigh(root @ root.T)
        return values.clip(min=0), vectors

    def _sds(self, shape: Array) -> Array:
        return np.sqrt(1 + shape * (self.spectrum[0][:, None] - 1))

    def effects(self, z: Array, shape: Array) -> Array:
        """Turn scores along the eigenvectors into effects."""
        return np.tensordot(self.spectrum[1], z * _by_level(self._sds(shape), z), axes=1)

    def scores(self, effects: Array, shape: Array) -> Array:
        """Invert `effects`."""
        rotated = np.tensordot(self.spectrum[1].T, effects, axes=1)
        return rotated / _by_level(self._sds(shape), effects)

    def log_volume(self, shape: Array) -> Array:
        """Give the log-Jacobian of `effects`."""
        return np.log(self._sds(shape)).sum(axis=0)


class _Timeline:
    """Some times in order, and the steps between them. A `Clock` makes the median one 1."""

    def __init__(self, times: Array) -> None:
        self.order = np.argsort(times)
        self._times = np.asarray(times, float)[self.order]
        self.steps = _whole_if_nearly(np.diff(self._times))

    def around(self, new: Array) -> tuple[Array, Array, Array, Array]:
        """Give the levels before and after some times, and the steps to those, or infinity."""
        later, padded = np.searchsorted(self._times, new), np.r_[-np.inf, self._times, np.inf]
        levels = self.order[np.clip([later - 1, later], 0, len(self.order) - 1)]
        since, until = new - padded[later], padded[later + 1] - new
        return levels[0], levels[1], _whole_if_nearly(since), _whole_if_nearly(until)


def _whole_if_nearly(steps: Array) -> Array:
    return np.where(np.isclose(steps, steps.round(), 1e-6, 0), steps.round(), steps)


class RandomWalk(Intrinsic):
    """Effects whose changes are independent, with a variance in proportion to the time passed.

    They sum to zero over the fitted times. A user reads the sd of the change in one median step.
    """

    def __init__(self, times: Array) -> None:
        self.timeline = line = _Timeline(times)
        pairs = np.column_stack([line.order[:-1], line.order[1:]])
        super().__init__(len(times), pairs, 1 / line.steps)
        self.unit = self._parts[0][2] ** -0.5 if len(times) else 1.0

    def predict(self, effects: Array, shape: Array, new: Array) -> tuple[Array, Array]:
        """Predict some times, by a Brownian bridge or past the ends from the nearest."""
        before, after, since, until = self.timeline.around(new)
        pulls = 1 / np.maximum([since, until], 1e-12)[..., None]
        weights = pulls / pulls.sum(axis=0)
        mean = _by_level(weights[0], effects) * effects[before]
        mean += _by_level(weights[1], effects) * effects[after]
        return mean, self.unit * pulls.sum(axis=0) ** -0.5


class Autoregressive(Structure):
    """Stationary effects, whose correlation is the shape to the power of the steps between them.

    It can be negative only if all steps are whole multiples of the median one.
    """

    shape_name = "autocorrelation"

    def __init__(self, times: Array) -> None:
        super().__init__(len(times))
        self.timeline = _Timeline(times)
        self.powers, self._power_of = np.unique(self.timeline.steps, return_inverse=True)
        self.shape_low = -float((self.powers % 1 == 0).all())

    @cached_property
    def fields(self) -> list[Field]:
        """Each time given the one before."""
        n, own = self.n_levels, 1 + self._power_of
        basis = sparse.eye_array(n, format="csr")[:, self.timeline.order]
        factors = np.append(0, own), np.append(0, own + len(self.powers))
        return [Field(basis, sparse.eye_array(n, k=-1, format="csr"), np.ones(n), *factors)]

    def effects(self, z: Array, shape: Array) -> Array:
        """Turn scores, in the order of time, into effects."""
        (own,), factors = self.fields, self.factors(shape)
        t = z * _by_level(factors[own.sd_factor], z)
        for i in range(1, len(t)):
            t[i] += factors[own.mean_factor[i]] * t[i - 1]
        return t[np.argsort(self.timeline.order)]

    def scores(self, effects: Array, shape: Array) -> Array:
        """Invert `effects`."""
        (own,), factors, t = self.fields, self.factors(shape), effects[self.timeline.order]
        if len(t) > 1:
            t[1:] -= _by_level(factors[own.mean_factor[1:]], t) * t[:-1]
        return t / _by_level(factors[own.sd_factor], t)

    def log_volume(self, shape: Array) -> Array:
        """Give the log-Jacobian of `effects`."""
        return np.log(self.factors(shape)[self.fields[0].sd_factor]).sum(axis=0)

    def predict(self, effects: Array, shape: Array, new: Array) -> tuple[Array, Array]:
        """Predict some times from the nearest on either side."""
        before, after, *steps = self.timeline.around(new)
        # Between whole steps, a negative correlation swings as a cosine.
        a, b = (
            np.abs(shape) ** own * np.cos(np.pi * np.nan_to_num(own, posinf=0) * (shape < 0))
            for own in np.array(steps)[..., None]
        )
        both = 1 - (a * b) ** 2
        mean = _by_level(a * (1 - b**2) / both, effects) * effects[before]
        mean += _by_level(b * (1 - a**2) / both, effects) * effects[after]
        return mean, np.sqrt((1 - a**2) * (1 - b**2) / both)


def structure_of(group: Group, grouping: Grouping) -> Structure:
    """Give a column's structure. All nodes share it, since its factorisations take work."""
    if "structure" not in grouping.derived:
        grouping.derived["structure"] = own = _structure(group, grouping)
        own.unit = grouping.unit or own.unit
    return grouping.derived["structure"]


def _structure(group: Group, grouping: Grouping) -> Structure:
    if grouping.covariance is not None:
        return Related(grouping.covariance)
    if grouping.pairs is not None:
        return (BYM2 if group.independent else Intrinsic)(len(grouping), grouping.pairs)
    if grouping.times is not None:
        return (Autoregressive if group.time == "ar1" else RandomWalk)(grouping.times)
    return Structure(len(grouping))
