"""One row's pass through the nodes of a new group, parents first.

A node that the row has whole, with its parents, gets its effects drawn given that value, and its
probability with them integrated out. Its mean in the group follows, and moves its children's
intercepts through their between-group terms.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.inference.between import SAMPLE
from bayesbn.inference.cases import Cases
from bayesbn.inference.effects import Point, resample_draws, stream
from bayesbn.inference.pinned import Pinned, draw_at

if TYPE_CHECKING:
    from bayesbn.inference.new_group import Population


class Sweep:
    """The new levels behind one case.

    Parameters
    ----------
    population, case
        What the levels are drawn from, and a single case.
    nodes, traced, observed
        The nodes to visit, those whose means are read, and those whose values are to be used.
    count
        The number of candidates for each node's effects.
    settled
        Nodes to visit first. After each, the means so far are resampled by its probability, so
        that the next one's average over the draws is its probability given those before.

    Attributes
    ----------
    z, shifts
        By node, the scores of its effects, and what its between terms add to its intercepts.
    values
        By node, the case's value, or the levels' under each draw.
    log_weights, done
        By node, what each draw's weight is multiplied by; and the nodes whose factors those are.
    """

    def __init__(
        self,
        population: "Population",
        case: Cases,
        nodes: Collection[int],
        traced: Collection[int],
        observed: Collection[int],
        count: int,
        settled: Collection[int] = (),
    ) -> None:
        self._population, self._case, self._count = population, case, count
        self._between, self._schema = population.between, population.between.schema
        self._group, self._seed = int(case.group[0]), population.seed
        self.z, self.shifts, self.log_weights = (dict[int, Array]() for _ in range(3))
        self.values = {n: v for n, v in enumerate(case.values.T) if not np.isnan(v[0])}
        self.done = list[int]()
        # The levels' own values and means, and a sample of their rows, whatever was forced.
        self._own = {n: v for n, v in self.values.items() if n not in population.forced}
        self._means: dict[str, dict[int, Array]] = {c: {} for c in self._between.columns}
        self._rows: dict[str, dict[int, Array]] = {c: {} for c in self._between.columns}
        self._start(nodes)
        visited = [node for node in self._schema.order if node in nodes]
        for node in sorted(visited, key=lambda node: node not in settled):
            self._visit(node, node in traced, node in observed)
            if node in settled and node in self.done and node in population.dependent:
                self._resample(node)

    def _start(self, nodes: Collection[int]) -> None:
        """Take from fitted levels what they have to give."""
        population, schema, between = self._population, self._schema, self._between
        seen = np.array([self._own.get(n, [np.nan])[0] for n in range(len(schema.variables))])
        for node, own in population.known.items():
            value = own.values[own.level_of(self._case.group)[0]]
            self._own.setdefault(node, value)
            if isinstance(population.joint.conditionals[node], Pinned):
                self.values.setdefault(node, value)
        if not (borrowed := between.borrowed.intersection(nodes)):
            return
        donors = population.donors(seen, self._group)
        for node in borrowed:
            level = schema.variables[node].level
            for column in sorted(between.columns, key=lambda column: column != level):
                self._means[column][node], rows = between.borrow(column, node, donors[column])
                self._rows[column][node] = rows
                if level is not None:
                    self._own.setdefault(node, rows[0])

    def _visit(self, node: int, traced: bool, observed: bool) -> None:
        population, between = self._population, self._between
        effects, level = population.effects[node], self._schema.variables[node].level
        shifts = {
            h.column: between.shift(node, h, self._means[h.column])
            for h in between.terms.get(node, ())
        }
        self.z[node], parents = effects.z, self._schema.parents[node]
        if shifts:
            self.shifts[node] = np.sum(list(shifts.values()), axis=0)
        if observed and node in self.values and self._case.active[0, node]:
            if all(parent in self.values for parent in parents):
                self.z[node], self.log_weights[node] = effects.observe(
                    self._point(node, self.values), self.values[node], self._count, self._seed
                )
                self.done.append(node)
            elif traced and effects.new and effects.base.response.linear:
                column = between.columns[0]
                points = self._point(node, self._sample(node, column) | self.values)
                self.z[node], self.log_weights[node] = effects.approach(
                    points, self.values[node], self._seed
                )
        if level is not None and node not in self._own and (traced or node in population.pinned):
            self._draw_own(node)
        for column in between.columns if traced else ():
            if level not in (shared := between.holds(column)):
                point = Point.of(effects.within(shared), self._group, self._sample(node, column))
                point = point.moved(
                    effects.columns, *effects.deviations(self.z[node][None], shared)
                )
                for other in sorted(shared & shifts.keys()):
                    point = point.shifted(shifts[other])
                found = between.average(column, node, point, self._means[column])
                self._means[column][node], self._rows[column][node] = found

    def _point(self, node: int, values: Any) -> Point:
        """Evaluate a node with its between terms, but without its new deviations."""
        parents = {parent: values[parent] for parent in self._schema.parents[node]}
        point = Point.of(self._population.effects[node].base, self._group, parents)
        return point.shifted(self.shifts[node]) if node in self.shifts else point

    def _sample(self, node: int, column: str) -> dict[int, Array]:
        """Give a node's parents in a sample of a level's rows, in which no time is censored."""
        shared, found = self._between.holds(column), {node: np.zeros(1)}
        for parent in self._schema.parents[node]:
            own = self._schema.variables[parent].level in shared
            found[parent] = (self._own if own else self._rows[column]).get(parent, np.ones(1))
        return {n: np.broadcast_to(v, (SAMPLE, v.shape[-1])) for n, v in found.items()}

    def _draw_own(self, node: int) -> None:
        """Draw the one value that a new level has."""
        effects, bounds = self._population.effects[node], self._case.bounds
        parents = {p: self._own.get(p, np.ones(1)) for p in self._schema.parents[node]}
        point = self._point(node, parents)
        point = point.moved(effects.columns, *effects.deviations(effects.z[None]))
        rng = stream(self._seed, effects.regression.name, "level")
        self._own[node] = value = draw_at(effects.base, point, rng)
        if node in self._population.pinned:
            self.values[node] = value
            if node in bounds:
                inside = Pinned(value[None], 0, np.zeros_like).within(
                    self._case.group, bounds[node]
                )
                self.log_weights[node] = np.where(inside[0], 0, -np.inf)

    def _resample(self, node: int) -> None:
        rng = stream(self._seed, self._schema.variables[node].name, "resample")
        picks, label = resample_draws(self.log_weights[node][None], rng)[0], self._between.component
        for state in (self._own, *self._means.values(), *self._rows.values()):
            for other, values in state.items():
                if label[other] == label[node] and values.shape[-1] > 1:
                    state[other] = values[..., picks]

    def finish(self, node: int, values: Array, unknown: Array) -> None:
        """Draw a node's effects given (node, draw) values, of which some were ``unknown``."""
        effects = self._population.effects[node]
        held = effects.on_unknown(unknown[None])[0]
        point = self._point(node, values)
        self.z[node] = effects.observe(point, values[node], self._count, self._seed, held)[0]
