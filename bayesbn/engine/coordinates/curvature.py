"""Quadratic approximations to the likelihood, one for each node and unit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesbn.arrays import Array, evenly
from bayesbn.engine import positive
from bayesbn.engine.coordinates.tallies import Tally, counted_curvature, tally
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

# A log-density with kinks has no curvature between them, so a step must pass over many.
_STEP, _ACROSS_KINKS = 1e-6, 0.3
# Past these sizes, a node's curvature would cost more than it saves.
MOST_PARAMETERS, MOST_ENTRIES = 1500, 20_000_000
# Each parameter takes nine gradients, so differences for more would rival the sampling.
MOST_DIFFERENCES = 2000


@dataclass(frozen=True, eq=False)
class Quadratic:
    """``linear @ w - w @ curvature @ w / 2`` in each unit's coefficients, then raw auxiliaries.

    Attributes
    ----------
    centre
        Shape (unit, parameter): the mean of the points it was fitted at.
    curvature
        Shape (unit, parameter, parameter), or None where nothing is known.
    typical
        The mean of the node's parameters at those points.
    """

    centre: Array
    curvature: Array | None
    linear: Array
    typical: Parameters

    def information(self) -> Parameters | None:
        """Give what the data tell of each coefficient, given all else."""
        if self.curvature is None:
            return None
        found, diagonal = self.typical.map(np.zeros_like), np.diagonal(self.curvature, 0, 1, 2)
        found.coefficients.flat = diagonal[:, : found.coefficients[0].size]
        return found


class Probe:
    """Some packed vectors, and the likelihood's gradient at and near them.

    The curvature is the observed information at ``n_curved`` of the points, by differences of
    gradients. ``gradient`` leaves the likelihood's scratch space in ``work``.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        gradient: Callable[[Array], Array],
        work: Array,
        points: Array,
        n_curved: int,
    ) -> None:
        self.likelihood, self.layout = likelihood, likelihood.layout
        self.gradient, self.work, self.points = gradient, work, points
        self.curved = evenly(len(points), n_curved)

    @cached_property
    def gradients(self) -> Array:
        """The gradient at each point."""
        return np.array([self.gradient(point) for point in self.points])

    @cached_property
    def _counts(self) -> Array:
        total = np.zeros(self.likelihood.n_cells)
        for point in self.points[self.curved]:
            self.gradient(point)
            total += self.likelihood.expected_counts(self.work)
        return total / len(self.curved)

    def tally(self, node: Regression) -> list[Tally]:
        """Give what the rows are worth to each unit of a `tallied` node."""
        return tally(node, self.likelihood, self._counts)

    def counts_rows(self, node: Regression) -> bool:
        """Tell whether a node's curvature should come from its tally, in place of differences."""
        columns = [own for n in node.sharers for own in (n, *node.schema.parents[n])]
        return node.tallied and (self._is_large or not self._gaps[columns].any())

    @cached_property
    def _gaps(self) -> Array:
        return np.isnan(self.likelihood.cases.values).any(axis=0)

    @cached_property
    def _is_large(self) -> bool:
        return sum(node.n_free for node, _ in self.layout.own) > MOST_DIFFERENCES

    @cached_property
    def typical(self) -> list[Parameters]:
        """The mean point, with residual sds averaged as precisions, as they enter the curvature."""
        mean, curved = self.points.mean(axis=0), self.points[self.curved]
        for node, at in zip(self.layout.nodes, self.layout.positions, strict=True):
            if node.response.scaled and len(curved):
                mean[at.aux[..., 0]] = (curved[:, at.aux[..., 0]] ** -2).mean(axis=0) ** -0.5
        return self.layout.unpack(mean)

    def step(self, node: Regression, point: int) -> float:
        """Give the size of a difference in one of a node's parameters."""
        if node.response.smooth:
            return _STEP
        sds = self.points[point, self.layout.positions[node.node].aux[..., :1]]
        return _ACROSS_KINKS * (float(sds.min()) if node.response.scaled else 1.0)


def is_measured(node: Regression) -> bool:
    """Tell whether a node's curvature is worth measuring."""
    if node.tied:
        return False
    return 0 < node.n_free <= MOST_PARAMETERS and node.n_units * node.n_free**2 <= MOST_ENTRIES


def _to_raw(node: Regression, at: Parameters, theta: Array) -> tuple[Array, Array, Array]:
    """Give (unit, parameter) positions, the values there, unconstrained, and d value / d raw."""
    aux = at.aux.reshape(node.n_units, -1)
    positions = np.hstack([at.coefficients.reshape(node.n_units, -1), aux])
    raw, slope = theta[..., positions], np.ones((*theta.shape[:-1], *positions.shape))
    if node.n_aux:
        tail = ..., slice(-aux.shape[1], None)
        raw[tail], slope[tail] = positive.unconstrain(raw[tail], node.aux_priors * node.n_strata)
    return positions, raw, slope


def fit_quadratic(node: Regression, probe: Probe, flat: bool = False) -> Quadratic:
    """Fit a quadratic to the mean gradient. It is ``flat`` also if no point is curved."""
    at, points, curved = probe.layout.positions[node.node], probe.points, probe.curved
    positions, raw, _ = _to_raw(node, at, points)
    centre = raw.mean(axis=0)
    if flat or not (len(curved) and is_measured(node)):
        return Quadratic(centre, None, 0 * centre, probe.typical[node.node])
    if probe.counts_rows(node):
        units = zip(
            probe.tally(node), points[curved][:, at.coefficients].swapaxes(0, 1), strict=True
        )
        curvature = np.array([counted_curvature(node, *unit) for unit in units])
        score = probe.gradients[:, positions].mean(axis=0)
    else:
        curvature, score = _differences(node, probe)
    linear = np.nan_to_num(score) + np.einsum("gij,gj->gi", curvature, centre)
    return Quadratic(centre, curvature, linear, probe.typical[node.node])


def _differences(node: Regression, probe: Probe) -> tuple[Array, Array]:
    """Measure each unit's curvature, and its gradient at the mean of the points."""
    at, points, curved = probe.layout.positions[node.node], probe.points, probe.curved
    positions, raw, slope = _to_raw(node, at, points)
    (n_units, size), centre, n = positions.shape, raw.mean(axis=0), at.coefficients[0].size
    curvature, moments = np.zeros((n_units, size, size)), np.zeros((n_units, size))
    for i in curved:
        step = probe.step(node, i)
        # Units share no rows, so one step probes all of them.
        for j in range(size):
            stepped = points[i].copy()
            stepped[positions[:, j]] += step * slope[i, :, j]
            change = (probe.gradient(stepped) - probe.gradients[i])[positions] * slope[i]
            curvature[:, j] -= change / (step * len(curved))
            if j < n:
                moments -= change / step * (raw[i] - centre)[:, j, None]
    scores, curvature = probe.gradients[:, positions] * slope, finite(curvature)
    score = scores.mean(axis=0)
    if node.response.scaled:
        # The gradient swings with the sd just as the curvature does, so both must come from
        # the same points. Each point's is carried to the centre by its own curvature.
        score = scores[curved].mean(axis=0) + moments / len(curved)
        # A residual sd scales the curvature, which is not a correlation with the coefficients.
        curvature[:, :n, n:] = curvature[:, n:, :n] = 0
    return clip(curvature), score


def finite(values: Array) -> Array:
    """Put zeros where a difference of gradients failed."""
    return np.nan_to_num(values, posinf=0, neginf=0)


def clip(matrices: Array) -> Array:
    """Give the nearest symmetric, positive semi-definite matrices."""
    values, vectors = np.linalg.eigh((matrices + matrices.swapaxes(-1, -2)) / 2)
    return (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.swapaxes(-1, -2)
