"""A new level's means of some nodes, which their children's between-group terms read.

A modelled node's mean is taken over a small, even sample of that level's rows under its own
effects, whatever `do` says. A given node's is borrowed from a fitted level, and so is that of a
node without pooling.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import wraps
from typing import Any, cast

import numpy as np
from scipy.special import ndtri, softmax

from bayesbn.arrays import Array, pick
from bayesbn.data.schema import Schema, Variable
from bayesbn.deferred import nx
from bayesbn.families.response import contrasts
from bayesbn.inference.effects import Effects, Point, stream
from bayesbn.inference.pinned import draw_at
from bayesbn.model.parameters import Parameters
from bayesbn.terms.hierarchy import Hierarchy

# Means are exact for a node with no parents and for linear ones. Others' noise is that of a level
# with hundreds of rows, since each row of the sample gives its own mean and not a value.
SAMPLE = 16
# In a node's scales: the least distance at which values count as alike, how far a skewed node's
# mean may lie past the fitted levels', and the farthest value in a sample.
_NEAR, _BEYOND, _FARTHEST = 0.1, 3.0, 20.0


def _kept[F: Callable[..., Any]](method: F) -> F:
    """Compute a method once for each set of arguments, for as long as its object lives."""

    @wraps(method)
    def once(self: "Between", *arguments: Any) -> Any:
        if (key := (method.__name__, *arguments)) not in self._kept:
            self._kept[key] = method(self, *arguments)
        return self._kept[key]

    return cast(F, once)


class Between:
    """Which nodes' means the between terms of some new columns read, and how to find them.

    Attributes
    ----------
    terms
        By node, the hierarchies of those columns that have such terms.
    columns
        The columns that have any, inner ones first.
    traced, borrowed
        The nodes whose means are needed: those that follow from their effects, and the others.
    tied
        The nodes that share their new effects with another.
    behind
        By node, those whose means its effects, or its own mean, depend on.
    component
        A label for each node, shared by those whose effects depend on each other.
    """

    def __init__(
        self,
        schema: Schema,
        effects: Mapping[int, Effects],
        draws: Sequence[Parameters],
        columns: Collection[str],
        seed: int,
    ) -> None:
        self.schema, self._effects, self._draws, self._seed = schema, effects, draws, seed
        self._n_draws = draws[0].coefficients.shape[-1]
        self.terms = {
            node: own
            for node, e in effects.items()
            if (own := [h for h in e.regression.hierarchies if h.column in columns and h.n_between])
        }
        used = {h.column for own in self.terms.values() for h in own}
        self.columns = sorted(used, key=lambda c: (-len(schema.grouping(c).outer), c))
        self._graph = graph = nx.DiGraph()
        graph.add_nodes_from(range(len(schema.variables)))
        self.traced, self.borrowed = set[int](), set[int]()
        for node in reversed(schema.order):
            if graph.out_degree(node):
                apart = schema.given[node] or effects[node].regression.pooling == "none"
                (self.borrowed if apart else self.traced).add(node)
            read = [term.parents[0] for h in self.terms.get(node, ()) for term in h.between]
            read += schema.parents[node] if node in self.traced else ()
            graph.add_edges_from((p, node) for p in read if p not in schema.events.values())
        joined = graph.to_undirected()
        nx.add_path(joined, self.borrowed)
        self.tied = {n for n, e in effects.items() if e.new and e.regression.sharers[1:]}
        joined.add_edges_from((node, effects[node].regression.owner) for node in self.tied)
        self.component = np.zeros(len(schema.variables), np.int64)
        for label, members in enumerate(nx.connected_components(joined)):
            self.component[list(members)] = label
        self.behind = {node: nx.ancestors(graph, node) for node in graph}
        # A schema with added levels has nothing more to borrow from.
        self._fitted = next(iter(effects.values())).regression.schema
        self._kept: dict[tuple[Any, ...], Any] = {}

    def holds(self, column: str) -> set[str]:
        """Give the columns that have one level in all rows of a level of one."""
        return {column, *self.schema.grouping(column).outer}

    def shift(self, node: int, hierarchy: Hierarchy, means: Mapping[int, Array]) -> Array:
        """Give what a between term adds to the (predictor, draw) intercepts."""
        regression = self._effects[node].regression
        between = self._draws[node].groups[regression.hierarchies.index(hierarchy)].between
        parents = (term.parents[0] for term in hierarchy.between)
        centred = np.vstack([means[p] - hierarchy.centres[p][:, None] for p in parents])
        return np.einsum("kbd,bd->kd", between, centred)

    def average(
        self, column: str, node: int, point: Point, means: Mapping[int, Array]
    ) -> tuple[Array, Array]:
        """Give a traced node's (column, draw) mean in a level, and a (sample, draw) of its values.

        ``point`` has the effects that the level's rows share, and ``means`` are the level's.
        """
        own, variable = self._effects[node].base, self.schema.variables[node]
        for hierarchy in own.regression.hierarchies:
            if hierarchy.column not in self.holds(column):
                point = point.moved(hierarchy.columns, *self._others(column, node, hierarchy))
                if hierarchy.n_between and column in hierarchy.grouping.outer:
                    point = point.shifted(self.shift(node, hierarchy, means))
        response, read = own.response, not self.traced.isdisjoint(self._graph[node])
        if response.discrete:
            shares = np.exp(response.log_prob(point.eta, point.aux, None))
            return _coded(variable, shares.mean(axis=1)), self._states(
                node, shares
            ) if read else shares[0]
        if response.linear:
            noise = response.sd(point.aux) * self._normal(node)
            return point.eta.mean(axis=1), point.eta[0] + noise
        has_mean = response.located or response.family.function("mean") is not None
        if read or not has_mean:
            drawn = draw_at(own, point, stream(self._seed, variable.name, "sample"))
        mean = (
            response.mean(point.eta, own.inputs.with_sides(point.aux, point.values))
            if has_mean
            else drawn
        )
        mean = mean.mean(axis=0, keepdims=True)
        if not response.located:
            # Under a log link a rare level has a vast mean, of which fitted ones say nothing.
            mean = np.fmin(mean, self._means(column, node)[0].max(initial=0) + _BEYOND)
        if not read:
            return mean, mean
        drawn = _held(variable, drawn)
        return mean, _held(variable, drawn - drawn.mean(axis=0) + mean)

    @_kept
    def _others(self, column: str, node: int, hierarchy: Hierarchy) -> tuple[Array, Array]:
        """Give a sample of the effects of a column that varies within a level of another."""
        regression, sizes = (
            self._effects[node].regression,
            np.array(hierarchy.grouping.sizes, float),
        )
        own = self._draws[node].groups[regression.hierarchies.index(hierarchy)]
        rng = stream(self._seed, regression.source.name, hierarchy.column, "sample")
        if column in hierarchy.grouping.outer or not sizes.any():
            z, z_aux = (
                rng.standard_normal((SAMPLE // 2, *a.shape[1:])) for a in (own.effects, own.aux)
            )
            effects = hierarchy.effects(np.concatenate([z, -z]), own.sd, own.factor)
            return effects, np.concatenate([z_aux, -z_aux]) * hierarchy.aux_sd(own.sd)
        order = np.argsort(own.effects[:, 0, 0].mean(axis=1))
        level = order[pick(sizes[order], self._uniform(regression.name, hierarchy.column))]
        effects, aux = (
            np.moveaxis(a[level, ..., np.arange(self._n_draws)], 1, -1)
            for a in (own.effects, own.aux)
        )
        return effects - effects.mean(axis=0) + np.average(own.effects, 0, sizes), aux

    @_kept
    def _uniform(self, *names: str) -> Array:
        """Give (sample, draw) numbers in (0, 1), evenly spaced under each draw and shuffled."""
        rng = stream(self._seed, *names, "even")
        ranks = rng.permuted(np.tile(np.arange(SAMPLE)[:, None], self._n_draws), axis=0)
        return (ranks + rng.random(self._n_draws)) / SAMPLE

    @_kept
    def _normal(self, node: int) -> Array:
        ranks = (SAMPLE * self._uniform(self.schema.variables[node].name)).astype(int)
        scores = ndtri((np.arange(SAMPLE) + 0.5) / SAMPLE)
        return (scores / scores.std())[ranks]

    def _states(self, node: int, shares: Array) -> Array:
        uniform = self._uniform(self.schema.variables[node].name)
        return (shares[:-1].cumsum(axis=0) < uniform).sum(axis=0)

    @_kept
    def _means(self, column: str, node: int) -> tuple[Array, float]:
        """Give each fitted level's standardised means or shares, and the sd within a level."""
        variable, grouping = self.schema.variables[node], self._fitted.grouping(column).population
        blank = np.full((len(grouping), len(variable.states) or 1), np.nan)
        means = (grouping.means.get(variable.name, blank) - variable.centre) / variable.scale
        seen = ~np.isnan(means[:, 0])
        usual = np.full(means.shape[1], 1 / len(variable.states) if variable.discrete else 0.0)
        means = np.where(seen[:, None], means, means[seen].mean(axis=0) if seen.any() else usual)
        return means, grouping.spreads.get(variable.name, 0.0) / variable.scale

    def likeness(self, column: str, values: Array) -> Array:
        """Give each fitted level's chance of being the one behind some (row, node) values."""
        sizes = np.array(self._fitted.grouping(column).population.sizes, float)
        with np.errstate(divide="ignore"):
            scores = np.tile(np.log(sizes), (len(values), 1))
        for node in self.borrowed:
            (means, within), seen = self._means(column, node), ~np.isnan(values[:, node])
            if self.schema.sizes[node]:
                scores[seen] += np.log(means.T[values[seen, node].astype(int)] + 1e-9)
            else:
                scores[seen] -= (
                    0.5 * ((values[seen, node, None] - means.T) / max(within, _NEAR)) ** 2
                )
        return softmax(scores, axis=1)

    def choosers(self) -> list[str]:
        """List the columns that choose a fitted level. Those that they are nested in follow."""
        outer = {other for c in self.columns for other in self.schema.grouping(c).outer}
        return [column for column in self.columns if column not in outer] if self.borrowed else []

    def donors(self, values: Array, levels: Mapping[str, int]) -> dict[str, Array]:
        """Choose for each column and draw a fitted level like a row, within its own ``levels``."""
        found = {}
        for column in self.choosers():
            grouping = self._fitted.grouping(column).population
            chances = self.likeness(column, values[None])[0]
            for other in sorted(grouping.outer.keys() & levels.keys()):
                inside = chances * (grouping.outer[other] == levels[other])
                known = levels[other] < len(self._fitted.grouping(other))
                chances = inside if known and inside.any() else chances
            # Sorted, so that nothing depends on the labels, and like rows get like levels.
            nodes = sorted(self.borrowed, key=lambda node: self.schema.variables[node].name)
            order = np.lexsort(np.hstack([self._means(column, node)[0] for node in nodes]).T)
            uniform = stream(self._seed, column, "donor").random((self._n_draws,))
            found[column] = level = order[pick(chances[order], uniform)]
            found = {other: outer[level] for other, outer in grouping.outer.items()} | found
        return found

    def borrow(self, column: str, node: int, level: Array) -> tuple[Array, Array]:
        """Give what `average` does for a borrowed node, from a fitted level for each draw."""
        variable, (means, within) = self.schema.variables[node], self._means(column, node)
        own = means[level].T
        if self.traced.isdisjoint(self._graph[node]):
            return _coded(variable, own), own
        if variable.discrete:
            return _coded(variable, own), self._states(node, own[:, None])
        return own, _held(variable, own + within * self._normal(node))


def _held(variable: Variable, values: Array) -> Array:
    """Keep a sample of a bounded node to standardised values that its children can read."""
    if variable.family.located:
        return values
    low = (0 if variable.support.whole else variable.support.low) - variable.centre
    return np.fmin(values, _FARTHEST).clip(min=low / variable.scale)


def _coded(variable: Variable, means: Array) -> Array:
    """Turn (state or 1, any) shares or means into the means of the design's columns."""
    return contrasts(len(variable.states)).T @ means if variable.discrete else means
