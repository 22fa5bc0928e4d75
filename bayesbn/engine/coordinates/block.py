"""How one node's parameters are split between a fixed linear map and one that follows scales."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.coordinates.curvature import Quadratic, clip
from bayesbn.inference.cases import Cases
from bayesbn.model.regression import Regression
from bayesbn.priors import log_student

# With fewer rows than this for each coefficient, a residual sd is uncertain enough to make a
# funnel with the coefficients. Following it costs the cube of the design's width.
_FEW_ROWS, _MOST_COLUMNS = 10, 64


def leading_columns(node: Regression, n_rows: float) -> int:
    """Count the columns whose map follows learned scales, in a unit with that many rows."""
    width = node.design.width
    few = node.response.scaled and width <= _MOST_COLUMNS and n_rows < _FEW_ROWS * width
    return width if node.scales or few else node.n_random


class Block:
    """The parameters of one node and unit: coefficients by predictor, then raw auxiliaries.

    Attributes
    ----------
    n_leading
        The leading columns of the design, whose map follows learned scales.
    static
        The other parameters.
    weighted
        The residual sds that the leading columns' map follows too.
    widening
        For each column, the multiple of its prior's scale that the map takes for a normal sd. It
        is 1 unless a Student-t prior has let the coefficients go far out.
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

        mean, self.widening = node.coefficient_prior[0], np.ones(node.design.width)
        sd = node.coefficient_scales(self.typical.scales[..., None])[unit, 0, :, 0]
        for columns, nu in node.heavy_tails:
            squares = ((self.typical.top[unit] - mean) / sd)[:, columns] ** 2
            self.widening[columns] = (-2 * log_student(squares.sum(), squares.size, nu)[1]) ** -0.5
        self.widening = np.maximum(self.widening, 1)
        n_aux = len(self.centre) - mean.size
        self.prior_mean = np.append(mean, np.zeros(n_aux))
        # On their raw scale, the priors of auxiliaries have about unit spread.
        self.prior_sd = np.append(np.tile(sd * self.widening, len(mean)), np.ones(n_aux))
        self._index = np.arange(mean.size).reshape(mean.shape)
        aux = np.arange(mean.size, len(self.centre))
        self.static = np.append(self._index[:, self.n_leading :], aux)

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

    def static_root(self) -> Array:
        """Give the Cholesky factor of the static parameters' covariance, or just their sds."""
        if self._curvature is None:
            return np.minimum(self.prior_sd[self.static], 1.0)
        node, precision = self.node, self._curvature.sum(axis=0) + np.diag(self.prior_sd**-2)
        if node.n_random:
            random = self._index[:, : node.n_random].ravel()
            sd = np.tile(self.typical.group_sd[node.hierarchy.term_of], node.n_predictors)
            loaded = self._curvature[:, random] * sd[:, None]
            inner = np.eye(len(random)) + loaded[:, :, random] * sd
            precision -= np.tensordot(loaded, np.linalg.solve(inner, loaded), axes=((0, 1), (0, 1)))
        values, vectors = np.linalg.eigh(precision)
        root = vectors[self.static] / np.sqrt(np.maximum(values, self.prior_sd.max() ** -2))
        return np.linalg.qr(root.T, mode="r").T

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
