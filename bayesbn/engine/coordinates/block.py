"""How the parameters of a node without a hierarchy are split between its maps."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.arrays import Array, members_of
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
    """Count the columns whose map follows the residual sd, in a unit with that many rows."""
    own = node.scale_slots.get("effect_sd", slice(0))
    # Interactions and curves are many, and the map of shrunk columns follows a residual sd too.
    later = (node.scale_of >= 0) & ~np.isin(node.scale_of, range(len(node.scales))[own])
    width = int(np.append(later, True).argmax())
    few = node.response.scaled and width <= _MOST_COLUMNS and n_rows < _FEW_ROWS * width
    return width * few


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
        squares = ((parameters.coefficients[unit] - node.coefficient_prior[0]) / sd)[
            :, columns
        ] ** 2
        found[columns] = (-2 * log_student(squares.sum(), squares.size, nu)[1]) ** -0.5
    return np.maximum(found, 1)


class Unit:
    """The priors of one unit's coefficients, as normal ones at its typical parameters.

    Attributes
    ----------
    widening
        What the function of that name gives at the typical parameters.
    sd
        Each column's sd there.
    precision_of
        For each column, its position among the `learned_tails`, or -1.
    """

    def __init__(self, node: Regression, unit: int, typical: Parameters) -> None:
        self.node, self.unit, self.typical = node, unit, typical
        self.widening = widening(node, typical, unit)
        self.sd = self.widening * node.coefficient_scales(typical.scales[..., None])[unit, 0, :, 0]
        self.precision_of = np.full(node.design.width, -1)
        for index, tail in enumerate(learned_tails(node)):
            self.precision_of[tail.columns] = index

    @property
    def fixed_widening(self) -> Array:
        """The widening of the columns that have no precision of their own to do that."""
        return np.where(self.precision_of < 0, self.widening, 1)

    def sharing_sd(self, columns: Array) -> list[Array]:
        """Split positions among some columns into the sets that always have the same prior sd."""
        keys = np.array([self.node.scale_of, self.precision_of, self.node.coefficient_prior[1]])
        return members_of(np.unique(keys[:, columns], axis=1, return_inverse=True)[1])


class Block(Unit):
    """The parameters of one node and unit: coefficients by predictor, then raw auxiliaries.

    Attributes
    ----------
    n_leading
        The leading columns, whose map follows residual sds and learned scales exactly.
    static, n_shrunk
        The other parameters, and how many at their start have a learned scale.
    weighted
        The residual sds that the leading columns' map follows too.
    """

    def __init__(self, node: Regression, unit: int, quadratic: Quadratic, cases: Cases) -> None:
        super().__init__(node, unit, quadratic.typical)
        self.centre, self._linear = quadratic.centre[unit], quadratic.linear[unit]
        self._curvature = None if quadratic.curvature is None else quadratic.curvature[unit]

        active = cases.active[:, list(node.sharers)].T & (node.unit(cases.group) == unit)
        members = np.flatnonzero(active)
        n_rows = len(members) if node.n_strata == 1 else np.inf
        self.n_leading = leading_columns(node, n_rows)
        self.weighted = np.arange(int(node.response.scaled and node.n_strata == 1))
        if node.response.linear and node.n_strata > 1 and node.design.width <= _MOST_COLUMNS:
            self._follow_sparse_strata(node.stacked(cases.values)[members])

        mean = node.coefficient_prior[0]
        n_aux = len(self.centre) - mean.size
        self.prior_mean = np.append(mean, np.zeros(n_aux))
        # On their raw scale, the priors of auxiliaries have about unit spread.
        self.prior_sd = np.append(np.tile(self.sd, len(mean)), np.ones(n_aux))
        self._index = np.arange(mean.size).reshape(mean.shape)
        aux = np.arange(mean.size, len(self.centre))
        later, learned = self._index[:, self.n_leading :], node.scale_of[self.n_leading :] >= 0
        self.static = np.concatenate([later[:, learned], later[:, ~learned], aux], axis=None)
        self.n_shrunk = later[:, learned].size

    def _follow_sparse_strata(self, values: Array) -> None:
        node = self.node
        rows, self._matrix, self._stratum = node.complete_rows(values)
        counts = np.bincount(self._stratum, minlength=node.n_strata)
        self._y = values[rows, node.node]
        few = np.flatnonzero((counts > 0) & (counts < _FEW_ROWS * len(node.design.inputs)))
        if len(few) and self._curvature is not None:
            self.n_leading, self.weighted = node.design.width, few

    @cached_property
    def _others(self) -> tuple[Array, Array]:
        """All parameters but the shrunk ones, and a root of their covariance given those."""
        assert self._curvature is not None
        others = np.setdiff1d(np.arange(len(self.centre)), self.static[: self.n_shrunk])
        sd = self.prior_sd[others]
        values, vectors = np.linalg.eigh(self._curvature[others][:, others] + np.diag(sd**-2))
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
        curvature, linear, (others, root) = self._curvature, self._linear, self._others
        origin = self.centre.copy()
        origin[shrunk] = self.prior_mean[shrunk]
        slope = linear - curvature @ origin + self._prior_slope(origin)
        cross = curvature[others][:, shrunk]
        regression = -root @ (root.T @ cross)
        found = ShrunkMap.fit(
            curvature[shrunk][:, shrunk] + cross.T @ regression,
            slope[shrunk] + slope[others] @ regression,
            self.prior_sd[shrunk],
            self.sharing_sd(shrunk % self.node.design.width),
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

    def leading_quadratic(self) -> tuple[Array, Array]:
        """Give the parts and the cross terms of the quadratic, for `leading_kernel`."""
        p = self.n_leading
        if self._curvature is None:
            return np.zeros((1, p + 1, p)), np.zeros(0)
        origin = np.append(self.prior_mean[:p], self.centre[p:])
        whole = np.vstack([self._curvature[:p, :p], (self._linear - self._curvature @ origin)[:p]])
        parts = self._by_stratum(whole) if self.node.n_strata > 1 else [whole]
        return np.array(parts), self._curvature[self.static, :p]

    def _by_stratum(self, whole: Array) -> list[Array]:
        """Split off what the complete rows of each sparse combination of parents contribute."""
        parts, mean = [], self.prior_mean[: self.n_leading]
        both = np.column_stack([self._matrix, self._y - self._matrix @ mean])
        for stratum in self.weighted:
            rows = both[self._stratum == stratum] / self.typical.aux[self.unit, stratum, 0]
            parts.append(rows.T @ rows[:, :-1])
        left = whole - sum(parts)
        rest, excess = clip(left[:-1]), self.centre[: self.n_leading] - mean
        return [*parts, np.vstack([rest, left[-1] + (rest - left[:-1]) @ excess])]


def blocks(nodes: Sequence[Regression], quadratics: Sequence[Any], cases: Cases) -> Iterator[Block]:
    """Give the block of every unit of the nodes that have parameters but no hierarchy."""
    for node, quadratic in zip(nodes, quadratics, strict=True):
        own = node.n_predictors and not (node.hierarchies or node.tied)
        for unit in range(node.n_units if own else 0):
            yield Block(node, unit, quadratic, cases)
