"""Summing the completed units of a scope into what a local model is fitted to."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from bayesbn.arrays import Array, distinct
from bayesbn.learning.blocks import cross_products
from bayesbn.learning.local import Estimate, LocalModel
from bayesbn.learning.scopes import Scope
from bayesbn.learning.scoring import Points
from bayesbn.learning.within import Within, sums_by
from bayesbn.model.regression import Regression

_ROUNDING = 1e-7


class Adjustment(NamedTuple):
    """How a fit allows for groups, besides by the effects of its own column.

    Attributes
    ----------
    centred
        Whether the design, and a linear node's values, lose what groups explain of them.
    between, offset
        Further columns of the design and known parts of the predictors, for each cell.
    precision
        For a linear node, each cell's residual precision, relative to the others'.
    share
        What a row counts for, given the degrees of freedom that other columns have taken.
    within
        Weights of the cells, and the least squares under them, if not the scope's own.
    """

    centred: bool = False
    between: Array | None = None
    offset: Array | None = None
    precision: Array | None = None
    share: float = 1.0
    within: tuple[Array, Within] | None = None


class Units:
    """The (completion, row, node) values in a scope, grouped by one of its leads.

    Attributes
    ----------
    values, cell, group
        Those of all completions, one after another.
    weight
        What each of them counts for.
    """

    def __init__(self, scope: Scope, lead: str | None, completions: Array) -> None:
        self.scope, self.lead, self.weight = scope, lead, 1 / len(completions)
        whole = len(scope.rows) == completions.shape[1]
        own = completions if whole else completions[:, scope.rows]
        self.values, self.cell = own.reshape(-1, own.shape[2]), np.tile(scope.cell, len(own))
        self.group = scope.levels[lead][self.cell] if lead else 0 * self.cell
        self.n_groups = len(scope.schema.grouping(lead)) if lead else 1

    def levels(self, column: str) -> Array:
        """Give their levels in any grouping column."""
        own = self.scope.schema.levels(self.scope.group, column)
        return np.tile(own, len(self.cell) // len(own))

    def best(
        self, models: list[LocalModel], node: int, parents: tuple[int, ...], how: Adjustment
    ) -> Estimate | None:
        """Give the best fit of some models, in which a node's parents are nodes 0, 1, ..."""
        members, response = [*parents, node], models[0].regression.response
        if response.linear:
            fits = (self._fit_linear(model, members, how) for model in models)
            return max(filter(None, fits), key=_score, default=None)
        first, counts = self._distinct(node, parents, models[0].regression)
        # No model of states does better than the observed shares, at which a whole table is best.
        ceiling = math.inf
        if response.discrete and not models[0].bayes:
            ceiling = xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum()
        found = []
        for model in sorted(models, key=lambda model: not _is_table(model.regression)):
            if not (model.bayes or how.centred) and _is_table(model.regression):
                found.append(Estimate(ceiling + model.constant, ceiling, np.zeros(0), np.zeros(0)))
            elif all(fit.score < ceiling + model.constant for fit in found):
                points = self._points(model.regression, members, first, counts, how)
                found += filter(None, [model.fit_points(points)])
        return max(found, key=_score, default=None)

    def fit(self, model: LocalModel, how: Adjustment) -> Estimate | None:
        """Fit a model of one of the network's own regressions."""
        node, members = model.regression, list(range(self.values.shape[1]))
        if node.response.linear:
            return model.fit_products(*self._products(node, members, how))
        first, counts = self._distinct(node.node, node.schema.parents[node.node], node)
        return model.fit_points(self._points(node, members, first, counts, how))

    def centre(self, values: Array, cell: Array, weights: Array | float, how: Adjustment) -> Array:
        """Give what varies within groups, of the (point, column) values of some weighted points."""
        sums = sums_by(cell, values * np.reshape(weights, (-1, 1)), len(self.scope.sizes))
        by_cell, within = how.within or (np.ones(1), self.scope.within)
        found = values - within.fitted(sums * by_cell[:, None])[cell]
        return found * (np.abs(found).max(axis=0, initial=0) > _ROUNDING)

    def _design(
        self, node: Regression, values: Array, cell: Array, weights: Array | float, how: Adjustment
    ) -> tuple[Array, Array]:
        design, stratum = node.design_rows(values)
        if how.centred and design.shape[1] > 1:
            design[:, 1:] = self.centre(design[:, 1:], cell, weights, how)
        return design if how.between is None else np.hstack([design, how.between[cell]]), stratum

    def _points(
        self, node: Regression, members: list[int], first: Array, counts: Array, how: Adjustment
    ) -> Points:
        values, cell, group = (
            self.values[first[:, None], members],
            self.cell[first],
            self.group[first],
        )
        design, stratum = self._design(node, values, cell, counts.sum(axis=1), how)
        own = np.zeros((len(values), node.response.n_values))
        read = [node.node, *node.design.inputs.sides]
        own[:, : len(read)] = values[:, read]
        offset = np.zeros((len(own), node.n_predictors)) if how.offset is None else how.offset[cell]
        order = np.lexsort((group, stratum)) if self.lead or node.n_strata > 1 else slice(None)
        parts = design, stratum, group, how.share * counts, own, offset
        return Points(*(np.ascontiguousarray(part[order]) for part in parts))

    @cached_property
    def _columns(self) -> list[Array]:
        pairs = zip(self.values.T, self.scope.schema.sizes, strict=True)
        return [column.astype(np.int64 if size else float) for column, size in pairs]

    def _distinct(
        self, node: int, parents: tuple[int, ...], regression: Regression
    ) -> tuple[Array, Array]:
        """Give where each distinct point first occurs, and its (point, state) counts."""
        discrete, n_cells = regression.response.discrete, regression.n_states or 1
        columns = [self._columns[member] for member in (*parents, *[node] * (not discrete))]
        first, which = distinct(columns + [self.cell] * bool(self.scope.groups), len(self.cell))
        cells = which * n_cells + self._columns[node] if discrete else which
        counts = np.bincount(cells, minlength=len(first) * n_cells)
        return first, self.weight * counts.reshape(-1, n_cells)

    def _fit_linear(
        self, model: LocalModel, members: list[int], how: Adjustment
    ) -> Estimate | None:
        design = model.regression.design
        if design.discrete or design.width != len(members) or how.precision is not None:
            return model.fit_products(*self._products(model.regression, members, how))
        picked = np.array([-1, *members])
        products = how.share * self._all_products[:, None, picked[:, None], picked]
        if how.centred:
            mean = self._means[:, members[-1], None, None]
            products[:, :, -1] += mean * products[:, :, 0]
            products[..., -1] += mean * products[..., 0]
        return model.fit_products(products, products[:, :, 0, 0])

    def _products(
        self, node: Regression, members: list[int], how: Adjustment
    ) -> tuple[Array, Array]:
        """Give what `LocalModel.fit_products` takes."""
        own = members[node.node]
        matrix, stratum = self._design(node, self.values[:, members], self.cell, self.weight, how)
        y = self.values[:, own]
        if how.centred:
            y = self.centre(y[:, None], self.cell, self.weight, how)[:, 0]
            y += self._means[self.group, own]
        elif how.offset is not None:
            y = y - how.offset[self.cell, 0]
        rows = np.ascontiguousarray(np.column_stack([matrix, y]))
        if how.precision is not None:
            rows *= np.sqrt(how.precision)[self.cell, None]
        block, shape = self.group * node.n_strata + stratum, (self.n_groups, node.n_strata)
        products, weight = cross_products(rows, block, math.prod(shape)), self.weight * how.share
        counts = np.bincount(block, minlength=len(products)).reshape(shape)
        return weight * products.reshape(*shape, *products.shape[1:]), weight * counts

    @cached_property
    def _means(self) -> Array:
        sizes = np.bincount(self.group, minlength=self.n_groups).clip(min=1)
        return sums_by(self.group, self.values, self.n_groups) / sizes[:, None]

    @cached_property
    def _all_products(self) -> Array:
        """Each group's cross-products of all columns, centred if the scope is, and a constant."""
        values = self.values
        if self.scope.centred:
            values = self.centre(values, self.cell, self.weight, Adjustment())
        rows = np.ascontiguousarray(np.column_stack([values, np.ones(len(values))]))
        return self.weight * cross_products(rows, self.group, self.n_groups)


def _score(fit: Estimate) -> float:
    return fit.score if math.isfinite(fit.score) else -math.inf


def _is_table(node: Regression) -> bool:
    full = not node.design.continuous and node.design.width == math.prod(node.design.sizes)
    return full and node.n_predictors == node.n_states - 1 and node.pooling != "partial"
