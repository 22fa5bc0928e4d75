"""Nodes that describe a group, held to the value that each level has under each draw."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesbn.arrays import Array, pick
from bayesbn.data.schema import Schema
from bayesbn.families.builtin.gaussian import GAUSSIAN
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import Response
from bayesbn.inference.cases import Cases
from bayesbn.inference.effects import Point, stream
from bayesbn.inference.joint import Joint, Regressed, Tabled
from bayesbn.inference.levels.values import fitted_values
from bayesbn.model.regression import Regression
from bayesbn.terms.inputs import Inputs

# A number is normal with this sd. Another state has this log-probability, so that evidence picks
# the levels that have its state, and is taken as it stands if none has.
_WIDTH, _ELSEWHERE = 1e-8, -40.0
# Under a log link, one far-out predictor would overflow.
_FARTHEST = 20.0
_NUMBER = Numeric(GAUSSIAN)


@dataclass(frozen=True, eq=False)
class Pinned:
    """A node with standardised (level, draw) values, whatever its parents' are."""

    values: Array
    n_states: int
    level_of: Callable[[Array], Array]
    inputs = Inputs()
    breadth = 1

    @property
    def response(self) -> Response:
        """That of a table, or of a narrow normal."""
        return Tabled.response if self.n_states else _NUMBER

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Give the values, or the log-probabilities of the states."""
        values = self.values[self.level_of(group)]
        if not self.n_states:
            return values[None, None], np.full((1, 1, values.shape[1]), _WIDTH)
        others = values != np.arange(self.n_states)[:, None, None]
        return _ELSEWHERE * others[None], np.zeros((0, 1, 1))

    def take(self, draws: Array | slice) -> "Pinned":
        """Select draws."""
        return replace(self, values=self.values[:, draws])

    def within(self, group: Array, ends: Array) -> Array:
        """Tell which (case, draw) values are above one end and at most the other."""
        # Whole numbers lie on the ends, but for rounding.
        values = self.values[self.level_of(group)] - 1e-12
        return (values > ends[:, :1]) & (values <= ends[:, 1:])


def with_pinned(joint: Joint, pinned: Mapping[int, Pinned]) -> Joint:
    """Hold some nodes to their levels' values."""
    if not pinned:
        return joint
    old = joint.structure

    def others(by_node: Mapping[int, Any]) -> dict[int, Any]:
        return {node: own for node, own in by_node.items() if node not in pinned}

    structure = replace(
        old,
        grouped=tuple(own or node in pinned for node, own in enumerate(old.grouped)),
        counts=others(old.counts),
        zeros=others(old.zeros),
        restricted=others(old.restricted),
        given=tuple(node for node in old.given if node not in pinned),
        unmodelled=tuple(node for node in old.unmodelled if node not in pinned),
    )
    conditionals = tuple(pinned.get(node, own) for node, own in enumerate(joint.conditionals))
    return replace(joint, structure=structure, conditionals=conditionals)


def with_sure_values(joint: Joint, cases: Cases) -> Cases:
    """Take out the factors of pinned numbers that a case sets, or that all draws agree on.

    Their ranges go too: whoever pins a node has kept only the values that lie in its range.
    """
    numbers = {
        node: own
        for node, own in enumerate(joint.conditionals)
        if isinstance(own, Pinned) and not own.n_states
    }
    values, active = cases.values.copy(), cases.active.copy()
    for node, own in numbers.items():
        level = own.level_of(cases.group)
        sure = (np.ptp(own.values, axis=1) == 0)[level] & (node not in cases.asked)
        np.copyto(values[:, node], own.values[level, 0], where=sure & np.isnan(values[:, node]))
        active[:, node] &= np.isnan(values[:, node])
    bounds = {node: ends for node, ends in cases.bounds.items() if node not in numbers}
    return replace(cases, structure=joint.structure, values=values, active=active, bounds=bounds)


def draw_at(own: Regressed, point: Point, rng: np.random.Generator) -> Array:
    """Draw a node's standardised value at each of some points."""
    response = own.response
    eta = (
        point.eta
        if response.located or response.discrete
        else point.eta.clip(-_FARTHEST, _FARTHEST)
    )
    return response.draw(eta, own.inputs.with_sides(point.aux, point.values), rng)


def _borrowed(node: Regression, uniform: Array) -> Array | float:
    """Give standardised values of a given node like those of the fitted levels."""
    variable = node.variable
    means = node.schema.grouping(variable.level).population.means.get(
        variable.name, np.zeros((0, 1))
    )
    if not len(means := means[~np.isnan(means[:, 0])]):
        return 0.0
    if variable.discrete:
        return pick(means.sum(axis=0), uniform)
    return (
        np.sort(means[:, 0])[pick(np.ones(len(means)), uniform)] - variable.centre
    ) / variable.scale


def pin_fitted(
    schema: Schema, joint: Joint, seed: int, imputed: Mapping[int, Array] | None = None
) -> dict[int, Pinned]:
    """Pin every node of a level to each fitted level's value.

    One that is not known is taken from the (level, draw) ``imputed`` ones, or else is drawn.
    """
    found: dict[int, Pinned] = {}
    for node in schema.order:
        variable, own = schema.variables[node], joint.conditionals[node]
        if (
            variable.level is None
            or not isinstance(own, Regressed)
            or node in schema.events.values()
        ):
            continue
        grouping = schema.grouping(variable.level)
        levels = {**grouping.outer, grouping.column: np.arange(len(grouping))}
        codes = schema.combine([np.maximum(levels.get(c, 0), 0) for c in schema.network.groups])
        known = schema.standardise(fitted_values(schema, codes))[:, node]
        values = np.broadcast_to(known[:, None], (len(known), joint.n_draws))
        if np.isnan(known).any():
            values, drawn = values.copy(), (imputed or {}).get(node, values[:0])
            np.copyto(values[: len(drawn)], drawn, where=np.isnan(values[: len(drawn)]))
        for level in np.flatnonzero(np.isnan(values[:, 0])):
            rng = stream(seed, variable.name, grouping.labels[level])
            if variable.given:
                values[level] = _borrowed(own.regression, rng.random(joint.n_draws))
                continue
            code = codes[level]
            parents = {
                p: found[p].values[found[p].level_of(code)] if p in found else np.ones(1)
                for p in schema.parents[node]
            }
            values[level] = draw_at(own, Point.of(own, code, parents), rng)
        level_of = partial(schema.levels, column=grouping.column)
        found[node] = Pinned(values, len(variable.states), level_of)
    return found
