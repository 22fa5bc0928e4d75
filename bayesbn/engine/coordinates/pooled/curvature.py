"""A sparse quadratic approximation to the likelihood of a partially pooled node.

Rows with the same level in every column read the same sums of coefficients and effects. So the
curvature in all effects follows from a small matrix for each such combination of levels.
"""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from scipy import sparse

from bayesbn.arrays import Array
from bayesbn.data.table import Table
from bayesbn.engine import positive
from bayesbn.engine.coordinates import curvature as plain
from bayesbn.engine.coordinates.curvature import Probe, clip, finite
from bayesbn.engine.likelihood import Likelihood
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression


@dataclass(frozen=True, eq=False)
class SparseQuadratic:
    """``score @ d - d @ curvature @ d / 2``, where ``d`` is the distance from ``centre``.

    Its axes run over the node's part of the packed vector, with raw auxiliaries.

    Attributes
    ----------
    at
        The places of the node's parameters in that part.
    curved
        That part of the points at which the curvature was measured.
    """

    at: Parameters
    centre: Array
    curvature: sparse.csr_array | None
    score: Array
    typical: Parameters
    curved: Array

    def information(self) -> Parameters | None:
        """Give what the data tell of each coefficient and effect, given all else."""
        return None if self.curvature is None else self.at.take(self.curvature.diagonal())


def rows_of(node: Regression, table: Table) -> Table:
    """Give the rows of all the nodes that share a regression, as if they were one node's."""
    if len(node.sharers) == 1:
        return table
    repeated = table.take(np.tile(np.arange(len(table)), len(node.sharers)))
    return replace(repeated, values=node.stacked(table.values))


def logged_aux(node: Regression) -> Array:
    """Mark the auxiliaries that vary. They are logged, so as to trade off with their effects."""
    return np.tile(np.arange(node.n_aux) < node.n_varying, node.n_strata)


def raw_aux(node: Regression, aux: Array) -> tuple[Array, Array]:
    """Give raw (..., stratum and aux) auxiliaries, and d value / d raw."""
    raw, slope = positive.unconstrain(aux, node.aux_priors * node.n_strata)
    logged = logged_aux(node)
    return np.where(logged, np.log(aux), raw), np.where(logged, aux, slope)


class _Combinations:
    """The sums that each combination of levels reads: some coefficients, then any auxiliaries."""

    def __init__(self, node: Regression, at: Parameters, likelihood: Likelihood) -> None:
        self._node, self._at, table = node, at, rows_of(node, likelihood.program.table)
        self._sharers = [likelihood.layout.nodes[other] for other in node.sharers]
        group = node.schema.restrict(table.group, node.groups)
        self.codes, which = np.unique(group, return_inverse=True)
        self.levels = [node.schema.levels(self.codes, h.column) for h in node.hierarchies]
        seen = np.bincount(which, ~np.isnan(table.values[:, node.node]) * table.tally)
        self.shares = seen / max(seen.sum(), 1)
        self.columns = np.unique(np.concatenate([h.columns for h in node.hierarchies]))
        self.n_linear = node.n_predictors * len(self.columns)
        aux = at.aux.ravel() if node.n_varying else np.zeros(0, np.int64)
        self.top = np.append(at.coefficients[0][:, self.columns], aux)

    def summing(self, size: int) -> sparse.csr_array:
        """Give the matrix that turns the node's parameters into every combination's sums."""
        node, n = self._node, len(self.codes)
        sums = np.arange(n * len(self.top)).reshape(n, -1)
        linear = sums[:, : self.n_linear].reshape(n, node.n_predictors, -1)
        pairs = [(sums, self.top)]
        for h, own, level in zip(node.hierarchies, self._at.groups, self.levels, strict=True):
            pairs.append(
                (linear[..., np.searchsorted(self.columns, h.columns)], own.effects[level])
            )
            if h.n_aux:
                aux = sums[:, self.n_linear :].reshape(n, node.n_strata, -1)
                pairs.append((aux[..., : h.n_aux], own.aux[level, None]))
        ends = np.hstack([np.reshape(np.broadcast_arrays(*pair), (2, -1)) for pair in pairs])
        return sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), (sums.size, size))

    def gradient(self, whole: Array, probe: Probe) -> Array:
        """Give the last gradient in each combination's coefficients, then its log auxiliaries."""
        node, n, k = self._node, len(self.codes), self._node.n_predictors
        if len(node.hierarchies) == 1:
            own, level = self._at.groups[0], self.levels[0]
            return whole[np.hstack([own.effects[level].reshape(n, -1), own.aux[level]])]
        total = np.zeros((n, self.n_linear + node.n_varying))
        points = (probe.likelihood.by_point(own, probe.work) for own in self._sharers)
        for group, design, d_eta in chain.from_iterable(points):
            linear = d_eta[:, :k, None] * design[:, None, self.columns]
            ends = np.searchsorted(self.codes, group), np.arange(len(group))
            members = sparse.coo_array((np.ones(len(group)), ends), (n, len(group)))
            total += members @ np.hstack([linear.reshape(len(group), -1), d_eta[:, k:]])
        return total


def fit_sparse_quadratic(node: Regression, probe: Probe) -> SparseQuadratic:
    """Fit a quadratic to the mean gradient. It is flat if no point is curved."""
    positions = probe.layout.positions[node.node]
    start, size = positions.coefficients.flat[0], sum(own.size for own in positions.arrays())
    at, own = positions.map(lambda places: places - start), slice(start, start + size)
    raw, slope, aux = (
        probe.points[:, own].copy(),
        np.ones((len(probe.points), size)),
        at.aux.ravel(),
    )
    curved = raw[probe.curved]
    raw[:, aux], slope[:, aux] = raw_aux(node, raw[:, aux])
    centre, typical = raw.mean(axis=0), probe.typical[node.node]
    measured = len(curved) and plain.is_measured(node)
    sums = _Combinations(node, at, probe.likelihood) if measured else None
    if sums is None or len(sums.codes) * len(sums.top) ** 2 > plain.MOST_ENTRIES:
        return SparseQuadratic(at, centre, None, np.zeros(size), typical, curved)

    linear = np.concatenate([at.coefficients, *(v.effects for v in at.groups)], axis=None)
    discrete, tops = node.response.discrete, np.append(at.coefficients, aux)
    n_probed = len(sums.top) if discrete else sums.n_linear
    probed = {place: j for j, place in enumerate(sums.top[:n_probed].tolist())}
    others = [place for place in tops.tolist() if place not in probed]
    small = np.zeros((len(sums.codes), len(sums.top), len(sums.top)))
    columns, carried = np.zeros((len(others), size)), np.zeros(size)
    for i in probe.curved:
        step, point = probe.step(node, i), probe.points[i]
        there = probe.gradient(point)[own]
        by_sums = sums.gradient(there, probe)
        for place in tops.tolist():
            stepped = point.copy()
            stepped[start + place] += step * slope[i, place]
            moved = probe.gradient(stepped)[own]
            if place in probed:
                change = (sums.gradient(moved, probe) - by_sums)[:, :n_probed]
                small[:, probed[place], :n_probed] -= change / step
            else:
                columns[others.index(place)] -= (moved - there) * slope[i] / step
        if node.response.scaled:
            # As in `fit_quadratic`, each point's gradient is carried to the centre.
            stepped = point.copy()
            stepped[start + linear] += step * (centre - raw[i])[linear]
            carried += (there + (probe.gradient(stepped)[own] - there) / step) * slope[i]
    score = (probe.gradients[:, own] * slope).mean(axis=0)
    if node.response.scaled:
        score[linear] = carried[linear] / len(curved)
        # The map follows the residual sd, and its Jacobian balances the pull of a mode's residuals.
        total, score[aux] = score[at.aux[0]].sum(axis=0), 0
        for variation, level in zip(at.groups, sums.levels, strict=True):
            shares = np.bincount(level, sums.shares, len(variation.aux))
            score[variation.aux] -= shares[:, None] * total[: variation.aux.shape[1]]
    small, columns = finite(small) / len(curved), finite(columns) / len(curved)
    curvature = _assemble(node, at, sums, small, np.array(others, np.int64), columns)
    return SparseQuadratic(at, centre, curvature, finite(score), typical, curved)


def _assemble(
    node: Regression,
    at: Parameters,
    sums: _Combinations,
    small: Array,
    others: Array,
    columns: Array,
) -> sparse.csr_array:
    """Join the combinations' matrices and the columns of the other top-level parameters."""
    n, size, is_aux = sums.n_linear, columns.shape[1], np.isin(others, at.aux)
    small = clip(small) if small.shape[1] > 1 else small.clip(min=0)
    if not node.response.discrete and (node.response.scaled or node.n_varying):
        # A scale multiplies the coefficients' curvature, which is not a correlation with them.
        own = clip(columns[np.ix_(is_aux, others[is_aux])])
        for places in (others[is_aux], *(variation.aux.ravel() for variation in at.groups)):
            columns[:, places] = 0
        columns[is_aux] = 0
        if node.n_varying:
            # A few rows' own curvature is mostly noise, so each row gets an equal share.
            small[:, n:, n:] = sums.shares[:, None, None] * own
        else:
            columns[np.ix_(is_aux, others[is_aux])] = own
    summing, blocks = sums.summing(size), np.arange(len(small) + 1)
    within = sparse.bsr_array((small, blocks[:-1], blocks)).tocsr()
    within.eliminate_zeros()
    columns[:, others] /= 2
    half = sparse.eye_array(size, format="csc")[:, others] @ sparse.csr_array(columns)
    return sparse.csr_array(summing.T @ within @ summing + half + half.T)
