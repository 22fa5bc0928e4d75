"""The evidence for parents that describe a group, in a regression with one row for each level.

The child's level effects are regressed on such parents, under Zellner's g-prior. The levels' means
of its other parents are in that regression too, as they are in a fit. But those other parents are
judged within groups, so they get no credit for what their means explain.
"""

from collections.abc import Iterable
from math import log

import numpy as np

from bayesbn.arrays import Array, starts
from bayesbn.learning.backfitting import Backfit
from bayesbn.learning.pairs import features
from bayesbn.learning.scopes import Scope
from bayesbn.learning.within import Within, sums_by

# What the other parents lose for each such parent that they leave needed. Without it, a chain from
# a group's node through two others would score no better than a triangle.
_THRIFT = 2.0
_ROUNDING = 1e-9


class Between:
    """Scores the nodes of one column's level as parents of one finer node.

    Parameters
    ----------
    alone
        The child's fit without parents.
    scope
        The levels, with the coarser columns and the structure that they have.
    unit
        The prior variance of an effect, as a multiple of the levels' residual variance.
    allowed, required
        The nodes of that level that the child may have as parents, and must have.
    """

    def __init__(
        self,
        alone: Backfit,
        column: str,
        scope: Scope,
        unit: float,
        allowed: Iterable[int],
        required: Iterable[int],
    ) -> None:
        self._allowed, self._required = frozenset(allowed), frozenset(required)
        units, schema = alone.units, scope.schema
        level = np.unique(units.levels(column), return_inverse=True)[1]
        effects, weights = _level_effects(alone, level)
        blocks = list(map(features, units.values.T, schema.sizes))
        self._edges = starts(np.array([*(block.shape[1] for block in blocks), effects.shape[1]]))
        means = _level_means(alone, column, level, np.hstack([*blocks, effects]))
        # Each completion has its own values of this level's nodes, which an average would flatten.
        read = self._columns(n for n, own in enumerate(schema.variables) if own.level == column)
        values = np.hstack(blocks).reshape(-1, len(units.scope.rows), self._edges[-2])
        means = np.tile(means, (len(values), 1, 1))
        means[:, :, read] = values[:, np.unique(level, return_index=True)[1][:, None], read]
        spread = means[0, :, self._edges[-2] :].var(axis=0).mean()
        weights = 1 / (max(spread - np.median(1 / weights), 0) + 1 / weights)
        weights, n_cells = weights / weights.mean(), len(scope.sizes)
        within, self._products = scope.weighted_within(np.bincount(scope.cell, weights)), 0.0
        for values in means:
            fitted = within.fitted(sums_by(scope.cell, weights[:, None] * values, n_cells))
            values = values - fitted[scope.cell]
            self._products += values.T * weights @ values / (len(means) * len(weights))
        self._freedom = len(weights) - within.rank
        self._g = unit * max(self._freedom, 1)
        self._found: dict[frozenset[int], tuple[Array, int]] = {}

    def _columns(self, nodes: Iterable[int]) -> Array:
        return np.array([i for n in sorted(nodes) for i in range(*self._edges[n : n + 2])], int)

    def _residuals(self, nodes: frozenset[int]) -> tuple[Array, int]:
        """Give the residuals' cross-products given some nodes, and their degrees of freedom."""
        if nodes not in self._found:
            products, read, own = np.asarray(self._products), self._columns(nodes), self._edges[-2]
            squares, axes = np.linalg.eigh(products[read[:, None], read])
            kept = squares > _ROUNDING
            explained = products[own:, read] @ (axes[:, kept] / np.sqrt(squares[kept]))
            left = products[own:, own:] - explained @ explained.T
            self._found[nodes] = left, max(self._freedom - int(kept.sum()), 0)
        return self._found[nodes]

    def _gain(self, others: frozenset[int], chosen: frozenset[int]) -> float:
        """Give the log Bayes factor of some nodes of this level."""
        if not chosen:
            return 0.0
        (before, freedom), (after, _) = self._residuals(others), self._residuals(others | chosen)
        ridge = _ROUNDING * np.eye(len(before))
        shrunk = after + (before - after) / (1 + self._g)
        ratio = np.linalg.slogdet(before + ridge)[1] - np.linalg.slogdet(shrunk + ridge)[1]
        cost = len(before) * log(1 + self._g)
        # Parents that leave no freedom fit perfectly, and that must count against them.
        fit = min(freedom * ratio, (freedom - 0.5) * cost)
        return 0.5 * (fit - len(self._columns(chosen)) * cost)

    def _best(self, others: frozenset[int], room: int) -> float:
        """Give the gain from the best such parents that a greedy choice finds, plus their cost."""
        chosen, best = self._required, self._gain(others, self._required)
        while len(chosen) < room and (left := sorted(self._allowed - chosen)):
            gain, node = max((self._gain(others, chosen | {node}), node) for node in left)
            if gain <= best:
                break
            chosen, best = chosen | {node}, gain
        needs = (best - self._gain(others, chosen - {node}) for node in chosen - self._required)
        return best + sum(min(max(need, 0), _THRIFT) for need in needs)

    def score(self, others: Iterable[int], chosen: Iterable[int], room: int) -> float:
        """Give what to add to the score of a child with some other parents, and room for these."""
        others, usual = frozenset(others), self._best(frozenset(), len(self._allowed))
        return self._gain(others, frozenset(chosen)) + usual - self._best(others, room)


def _level_effects(alone: Backfit, level: Array) -> tuple[Array, Array]:
    """Give the (unit, predictor) predictors without shrinkage, and each level's information."""
    eta, information = alone.predictors(), []
    found = eta.copy()
    for predictor in range(len(eta)):
        both = np.transpose(alone.derivatives(eta, predictor))
        slope, weight = sums_by(level, both, level.max() + 1).T
        found[predictor] += (slope / weight)[level]
        information.append(weight)
    return found.T, np.mean(information, axis=0)


def _level_means(alone: Backfit, column: str, level: Array, values: Array) -> Array:
    """Give (level, column) means of the units' values, net of the columns that cross it."""
    units, schema = alone.units, alone.units.scope.schema
    crossed = [
        units.levels(other)
        for other in units.scope.repeated
        if other not in (column, *schema.grouping(column).outer)
        and column not in schema.grouping(other).outer
    ]
    return Within(np.ones(len(level)), [level, *crossed], []).first_effects(values)
