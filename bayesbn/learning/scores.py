"""Cached scores of a node given its parents, on rows without gaps."""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import xlogy

from bayesbn.arrays import Array, distinct
from bayesbn.data.schema import Schema
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Structure
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.learning.blocks import cross_products
from bayesbn.learning.local import Estimate
from bayesbn.learning.models import Graph, Models
from bayesbn.learning.scoring import Points
from bayesbn.model.regression import Regression

SCORES = ("marginal", "bic")
_CERTAIN = Estimate(0.0, 0.0, np.zeros((1, 0, 1)), np.zeros((1, 1, 0)))


class Scorer:
    """Local scores on completed rows, in the data's units, and standardised log-likelihoods.

    Parameters
    ----------
    completions
        Shape (completion, row, node), standardised. Their log-likelihoods are averaged.
    group
        Each row's group.
    units
        What standardising adds to the log-density of each node's observed cells.
    """

    def __init__(self, models: Models, completions: Array, group: Array, units: Array) -> None:
        self.models, self._n_completions = models, len(completions)
        self._values, self._weight = np.concatenate(completions), 1 / len(completions)
        self._group = np.tile(group, len(completions))
        self._columns = [
            column.astype(np.int64 if size else float)
            for column, size in zip(self._values.T, models.schema.sizes, strict=True)
        ]
        self._units = units
        self.cache: dict[tuple[int, tuple[int, ...]], tuple[tuple[float, float], ...]] = {}

    @property
    def completions(self) -> list[Array]:
        """Each completion's (row, node) values."""
        return np.split(self._values, self._n_completions)

    def options(self, node: int, parents: tuple[int, ...]) -> tuple[tuple[float, float], ...]:
        """Give the score and the log-likelihood under each pooling that the node may have."""
        if (node, parents) not in self.cache:
            bayes = self.models.bayes
            fits = (
                _CERTAIN if self.models.schema.given[node] else self._fit(node, parents, p, bayes)
                for p in self.models.poolings[node]
            )
            self.cache[node, parents] = tuple(
                (fit.score - self._units[node], fit.log_likelihood)
                if fit is not None and math.isfinite(fit.score)
                else (-math.inf, -math.inf)
                for fit in fits
            )
        return self.cache[node, parents]

    def local(self, node: int, parents: tuple[int, ...]) -> float:
        """Give a node's score under its best pooling."""
        return max(self.options(node, parents))[0]

    def total(self, graph: Graph) -> float:
        """Give a graph's score."""
        return math.fsum(self.local(node, parents) for node, parents in enumerate(graph))

    def poolings(self, graph: Graph) -> list[str]:
        """Give each node's best pooling."""
        options = (self.options(node, parents) for node, parents in enumerate(graph))
        return [self.models.poolings[node][own.index(max(own))] for node, own in enumerate(options)]

    def mode(self, graph: Graph) -> tuple[Schema, Joint, float]:
        """Give a graph's posterior mode as one draw, and the scored log-likelihood under it."""
        poolings = self.poolings(graph)
        schema = replace(self.models.schema, network=self.models.network(graph, poolings))
        conditionals, total = [], 0.0
        for node, variable in enumerate(schema.variables):
            parents = schema.parents[node] if variable.given else graph[node]
            fit = self._fit(node, parents, poolings[node], True) if variable.modelled else _CERTAIN
            if fit is None:
                raise LimitError(
                    f"The model for the gaps of {variable.name!r} has too many parameters for a "
                    "search. Fill those gaps, or take fewer columns as given."
                )
            regression, arrays = Regression(schema, node), (fit.coefficients, fit.aux)
            coefficients, aux = (own[..., None] for own in arrays)
            aux = np.broadcast_to(aux, (len(coefficients), *aux.shape[1:]))
            unit_of = partial(np.multiply, len(coefficients) > 1)
            conditionals.append(Regressed(regression, coefficients, aux, (), unit_of))
            total += 0.0 if variable.given else fit.log_likelihood
        return schema, Joint(Structure.of(schema), tuple(conditionals), 1), total

    def _fit(
        self, node: int, parents: tuple[int, ...], pooling: str, bayes: bool
    ) -> Estimate | None:
        parents = self.models.arranged(node, parents)
        if not (models := self.models.get(node, parents, pooling, bayes)):
            return None
        regression = models[0].regression
        if not regression.n_predictors:
            # A constant is certain whatever its parents, and must not collect them.
            shape = (1, 0, regression.design.width)
            return Estimate(-float(len(parents)), 0.0, np.zeros(shape), np.zeros((1, 1, 0)))
        if regression.response.linear:
            fits = (m.fit_products(self._products(node, parents, m.regression)) for m in models)
            return max(filter(None, fits), key=_score, default=None)
        first, counts = self._distinct(node, parents, regression)
        # No model of states does better than the observed shares, at which a whole table is best.
        ceiling = math.inf
        if not bayes and regression.response.discrete:
            ceiling = xlogy(counts, counts / counts.sum(axis=1, keepdims=True)).sum()
        found = []
        for model in sorted(models, key=lambda model: not _is_table(model.regression)):
            if not bayes and _is_table(model.regression):
                found.append(Estimate(ceiling + model.constant, ceiling, np.zeros(0), np.zeros(0)))
            elif all(fit.score < ceiling + model.constant for fit in found):
                points = self._points((*parents, node), model.regression, first, counts)
                found += filter(None, [model.fit_points(points)])
        return max(found, key=_score, default=None)

    def _points(
        self, members: tuple[int, ...], regression: Regression, first: Array, counts: Array
    ) -> Points:
        values = self._values[first[:, None], members]
        design, stratum = regression.design_rows(values)
        order = np.argsort(stratum) if regression.n_strata > 1 else slice(None)
        group = self._group[first] * bool(regression.groups)
        own = np.zeros((len(values), regression.response.n_values))
        read = [-1, *regression.design.inputs.sides]
        own[:, : len(read)] = values[:, read]
        parts = design, stratum, group, counts, own
        return Points(*(np.ascontiguousarray(part[order]) for part in parts))

    def _distinct(
        self, node: int, parents: tuple[int, ...], regression: Regression
    ) -> tuple[Array, Array]:
        """Give where each distinct point first occurs, and its (point, state) counts."""
        discrete, n_cells = regression.response.discrete, regression.n_states or 1
        columns = [self._columns[member] for member in (*parents, *[node] * (not discrete))]
        columns += [self._group] * bool(regression.groups)
        first, which = distinct(columns, len(self._group))
        cells = which * n_cells + self._columns[node] if discrete else which
        counts = np.bincount(cells, minlength=len(first) * n_cells)
        return first, self._weight * counts.reshape(-1, n_cells)

    def _products(self, node: int, parents: tuple[int, ...], regression: Regression) -> Array:
        design = regression.design
        if not design.discrete and design.width == len(parents) + 1:
            picked = np.array([-1, *parents, node])
            products = self._all_products[:, None, picked[:, None], picked]
            return products.sum(axis=0, keepdims=True) if not regression.groups else products
        matrix, stratum = regression.design_rows(self._values[:, list(parents)])
        rows = np.ascontiguousarray(np.column_stack([matrix, self._columns[node]]))
        block = self._group * bool(regression.groups) * regression.n_strata + stratum
        n_groups = len(self.models.schema.groups) if regression.groups else 1
        products = cross_products(rows, block, n_groups * regression.n_strata)
        return self._weight * products.reshape(n_groups, -1, *products.shape[1:])

    @cached_property
    def _all_products(self) -> Array:
        """Each group's cross-products of all columns and, last, a constant."""
        rows = np.ascontiguousarray(np.column_stack([self._values, np.ones(len(self._values))]))
        n_groups = len(self.models.schema.groups) or 1
        return self._weight * cross_products(rows, self._group, n_groups)


def _score(fit: Estimate) -> float:
    return fit.score if math.isfinite(fit.score) else -math.inf


def _is_table(node: Regression) -> bool:
    full = not node.design.continuous and node.design.width == math.prod(node.design.sizes)
    return full and node.n_predictors == node.n_states - 1 and node.pooling != "partial"
