"""How one node's parameters are split between the static map and the hierarchy's."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine import positive
from bayesbn.engine.coordinates.curvature import Quadratic, clip
from bayesbn.engine.coordinates.shrunk import ShrunkMap
from bayesbn.inference.cases import Cases
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import HeavyTail, Regression
from bayesbn.priors import log_student

# With fewer rows than this for each coefficient, a residual sd is uncertain enough to make a
# funnel with the coefficients. Following it costs the cube of the design's width.
_FEW_ROWS, _MOST_COLUMNS = 10, 64


def leading_columns(node: Regression, n_rows: float) -> int:
    """Count the columns that the hierarchy maps, in a unit with that many rows."""
    own = node.scale_slots.get("effect_sd", slice(0))
    # Interactions and curves are many, and the map of shrunk columns follows a residual sd too.
    later = (node.scale_of >= 0) & ~np.isin(node.scale_of, range(len(node.scales))[own])
    width = int(np.append(later, True).argmax())
    few = node.response.scaled and width <= _MOST_COLUMNS and n_rows < _FEW_ROWS * width
    return width if few else node.n_random


def learned_tails(node: Regression) -> list[HeavyTail]:
    """Give the Student-t terms with a learned scale, each of which has a precision of its own."""
    return [tail for tail in node.heavy_tails if node.scale_of[tail.columns.start] >= 0]


def widening(node: Regression, parameters: Parameters, unit: int) -> Array:
    """Give each column the multiple of its prior's scale that makes a fitting normal sd.

    It is 1 unless a Student-t prior has let the coefficients go far out.
    """
    sd = node.coefficient_scales(parameters.scales[..., None])[unit, 0, :, 0]
    found = np.ones(node.design.width)
    for columns, nu in node.heavy_tails:
        squares = ((parameters.top[unit] - node.coefficient_prior[0]) / sd)[:, columns] ** 2
        found[columns] = (-2 * log_student(squares.sum(), squares.size, nu)[1]) ** -0.5
    return np.maximum(found, 1)


class Block:
    """The parameters of one node and unit: coefficients by predictor, then raw auxiliaries.

    Attributes
    ----------
    n_leading
        The leading columns of the design, whose map follows group sds and learned scales exactly.
    static, n_shrunk
        The other parameters, and how many at their start have a learned scale.
    weighted
        The residual sds that the leading columns' map follows too.
    widening
        What the function of that name gives at the typical parameters.
    precision_of
        For each column, its position among the `learned_tails`, or -1.
    """

    def __init__(self, node: Regression, unit: int, quadratic: Quadratic, cases: Cases) -> None:
        self.node, self.unit, self.typical = node, unit, quadratic.typical
        self._groups = slice(None) if node.n_random else slice(unit, unit + 1)
        self.n_groups = node.n_groups if node.n_random else 1
        self.centre = quadratic.centre[self._groups].mean(axis=0)
        self._linear = quadratic.linear[self._groups]
        self._curvature = None if quadratic.curvature is None else quadratic.curvature[self._groups]

        members = np.flatnonzero((cases.group == unit) | (node.n_units == 1))
        n_rows = cases.active[members, node.node].sum() if node.n_strata == 1 else np.inf
        self.n_leading = leading_columns(node, n_rows)
        self.weighted = np.arange(int(node.response.scaled and node.n_strata == 1))
        if node.response.linear and node.n_strata > 1 and node.design.width <= _MOST_COLUMNS:
            self._follow_sparse_strata(cases, members)

        mean, self.widening = node.coefficient_prior[0], widening(node, self.typical, unit)
        sd = node.coefficient_scales(self.typical.scales[..., None])[unit, 0, :, 0]
        self.precision_of = np.full(node.design.width, -1)
        for index, tail in enumerate(learned_tails(node)):
            self.precision_of[tail.columns] = index
        n_aux = len(self.centre) - mean.size
        self.prior_mean = np.append(mean, np.zeros(n_aux))
        # On their raw scale, the priors of auxiliaries have about unit spread.
        self.prior_sd = np.append(np.tile(sd * self.widening, len(mean)), np.ones(n_aux))
        self._index = np.arange(mean.size).reshape(mean.shape)
        aux = np.arange(mean.size, len(self.centre))
        later, learned = self._index[:, self.n_leading :], node.scale_of[self.n_leading :] >= 0
        self.static = np.concatenate([later[:, learned], later[:, ~learned], aux], axis=None)
        self.n_shrunk = later[:, learned].size

    def _follow_sparse_strata(self, cases: Cases, members: Array) -> None:
        node = self.node
        rows, self._matrix, self._stratum = node.complete_rows(cases.values[members])
        rows, counts = members[rows], np.bincount(self._stratum, minlength=node.n_strata)
        self._y, self._group = (
            cases.values[rows, node.node],
            cases.group[rows] * (self.n_groups > 1),
        )
        few = np.flatnonzero((counts > 0) & (counts < _FEW_ROWS * len(node.design.inputs)))
        if len(few) and self._curvature is not None:
            self.n_leading, self.weighted = node.design.width, few

    @cached_property
    def _population(self) -> tuple[Array, Array]:
        """The curvature and the linear term, with any group effects integrated out."""
        assert self._curvature is not None
        node, curvature, linear = self.node, self._curvature.sum(axis=0), self._linear.sum(axis=0)
        if node.n_random:
            random = self._index[:, : node.n_random].ravel()
            sd = np.tile(self.typical.group_sd[node.hierarchy.term_of], node.n_predictors)
            loaded = self._curvature[:, random] * sd[:, None]
            solved = np.linalg.solve(np.eye(len(random)) + loaded[:, :, random] * sd, loaded)
            curvature -= np.tensordot(loaded, solved, axes=((0, 1), (0, 1)))
            linear -= np.tensordot(self._linear[:, random] * sd, solved, axes=2)
        return curvature, linear

    @cached_property
    def _others(self) -> tuple[Array, Array]:
        """All parameters but the shrunk ones, and a root of their covariance given those."""
        others = np.setdiff1d(np.arange(len(self.centre)), self.static[: self.n_shrunk])
        sd = self.prior_sd[others]
        values, vectors = np.linalg.eigh(self._population[0][others][:, others] + np.diag(sd**-2))
        return others, vectors / np.sqrt(np.maximum(values, sd.max() ** -2))

    def static_root(self) -> Array:
        """Give a Cholesky factor of the unshrunk static parameters' covariance, or their sds."""
        fixed = self.static[self.n_shrunk :]
        if self._curvature is None:
            return np.minimum(self.prior_sd[fixed], 1.0)
        others, root = self._others
        return np.linalg.qr(root[np.searchsorted(others, fixed)].T, mode="r").T

    def shrunk_map(self) -> tuple[ShrunkMap, Array]:
        """Give the map of the shrunk coefficients, and the static shift's loadings.

        Those have a row for each score, unless the map is flat, and last a row for a constant.
        """
        shrunk, fixed = np.split(self.static, [self.n_shrunk])
        offset = (self.prior_mean - self.centre)[shrunk]
        if self._curvature is None or not self.n_shrunk:
            return ShrunkMap.flat(self.n_shrunk), np.append(offset, np.zeros(len(fixed)))
        (curvature, linear), (others, root) = self._population, self._others
        origin = self.centre.copy()
        origin[shrunk] = self.prior_mean[shrunk]
        slope = linear - curvature @ origin + self._prior_slope(origin)
        cross = curvature[others][:, shrunk]
        regression = -root @ (root.T @ cross)
        node, columns = self.node, shrunk % self.node.design.width
        keys = np.array([node.scale_of, self.precision_of, node.coefficient_prior[1]])[:, columns]
        which = np.unique(keys, axis=1, return_inverse=True)[1]
        found = ShrunkMap.fit(
            curvature[shrunk][:, shrunk] + cross.T @ regression,
            slope[shrunk] + slope[others] @ regression,
            self.prior_sd[shrunk],
            [np.flatnonzero(which == index) for index in range(which.max() + 1)],
        )
        moves = np.hstack([np.eye(self.n_shrunk), regression[np.searchsorted(others, fixed)].T])
        return found, np.vstack([found.rotation, offset]) @ moves

    def _prior_slope(self, point: Array) -> Array:
        slope, n = (self.prior_mean - point) / self.prior_sd**2, self._index.size
        for i, prior in enumerate(self.node.aux_priors * self.node.n_strata, n):
            slope[i] = positive.constrain(point[i], np.array(prior.form))[3]
        return slope

    def weight_slope(self) -> float:
        """Give the slope of the curvature's log in the raw residual sd, if the node has one."""
        node = self.node
        if not (node.response.scaled and node.n_strata == 1) or self._curvature is None:
            return 0.0
        form = np.array(node.aux_priors[0].form)
        value, slope, _, _ = positive.constrain(self.centre[self._index.size], form)
        return -2 * slope / value

    def leading_quadratic(self) -> tuple[Array, Array, Array]:
        """Give the rotation, parts and cross terms of the quadratic, for `hierarchy_kernel`."""
        k, p, g = self.node.n_predictors, self.n_leading, self.n_groups
        if self._curvature is None:
            return np.eye(k), np.zeros((1, k * p * (p + 1) * g)), np.zeros(0)
        leading, origin = self._index[:, :p].ravel(), self.centre.copy()
        origin[leading] = self.prior_mean[leading]
        linear = (self._linear - self._curvature @ origin)[:, leading].reshape(g, k, p)
        own = self._curvature[:, leading][:, :, leading].reshape(g, k, p, k, p)
        cross = self._curvature[:, self.static][:, :, leading].reshape(g, -1, k, p)
        rotation = np.linalg.eigh(np.einsum("gkala->kl", own))[1]
        own = np.einsum("km,gkalb,ln->gmanb", rotation, own, rotation, optimize=k > 1)
        # Correlations between predictors are dropped, but not their gradient at the centre.
        excess = self.typical.coefficients[self._groups, :, :p] - origin[leading].reshape(k, p)
        linear = rotation.T @ linear
        linear -= np.einsum("gmanb,gnb,mn->gma", own, rotation.T @ excess, 1 - np.eye(k))
        parts = [(np.einsum("gmamb->gmab", own), linear)]
        if self.node.n_strata > 1 and len(self.weighted):
            parts = self._by_stratum(*parts[0], excess)
        flat = [np.concatenate([np.moveaxis(x, 0, -1).ravel() for x in part]) for part in parts]
        return rotation, np.array(flat), np.einsum("km,gska->smag", rotation, cross)

    def _by_stratum(
        self, curvature: Array, linear: Array, excess: Array
    ) -> list[tuple[Array, Array]]:
        """Split off what the complete rows of each sparse combination of parents contribute."""
        parts, residuals = [], self._y - self._matrix @ self.prior_mean[: self.n_leading]
        for stratum in self.weighted:
            rows = self._stratum == stratum
            members = np.eye(self.n_groups)[self._group[rows]].T
            x = self._matrix[rows]
            weights = members / self.typical.aux[self.unit, stratum, 0] ** 2
            own = np.einsum("gi,ia,ib->gab", weights, x, x)[:, None]
            parts.append((own, ((weights * residuals[rows]) @ x)[:, None]))
            curvature, linear = curvature - parts[-1][0], linear - parts[-1][1]
        rest = clip(curvature)
        return [*parts, (rest, linear + np.einsum("gkab,gkb->gka", rest - curvature, excess))]


def blocks(
    nodes: Sequence[Regression], quadratics: Sequence[Quadratic], cases: Cases
) -> Iterator[Block]:
    """Give the block of every node and unit that has parameters."""
    for node, quadratic in zip(nodes, quadratics, strict=True):
        for unit in range(node.n_units if node.n_predictors else 0):
            yield Block(node, unit, quadratic, cases)
