"""The tests that one node gets, under one set of its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from bayesbn.arrays import Array
from bayesbn.criticism import shape
from bayesbn.criticism.residuals import normal_scores, zero_chances
from bayesbn.criticism.scores import Scores, affordable
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import Response, contrasts
from bayesbn.model.regression import Regression
from bayesbn.terms.product import Product

_SHAPES = {
    "dispersion": shape.dispersion,
    "two humps": shape.humps,
    "skew": shape.skew,
    "tails": shape.tails,
}
# Standardised parents are held within this, so that no outlier decides a test alone.
_REACH = 3.0
# The most coefficients of one parent that are tested together for varying by group.
_MOST_SLOPES = 16


@dataclass(frozen=True)
class Check:
    """One question about a node, and the parents or the grouping column that it concerns.

    With a ``lag``, the parent is the node's own value so many steps before.
    """

    kind: str
    parents: tuple[int, ...] = ()
    column: str = ""
    lag: int = 0

    @property
    def of_shape(self) -> bool:
        """Whether it is about the family alone."""
        return self.kind == "zeros" or self.kind in _SHAPES

    def parameters(self, response: Response) -> slice:
        """Give those that it would let vary, among the predictors and then the auxiliaries."""
        first = response.n_predictors
        if self.kind not in ("proportional odds", "spread"):
            return slice(0, first)
        return slice(
            first, first + (response.n_aux if response.discrete else len(response.family.spreads))
        )

    def width(self, schema: Schema) -> int:
        """Count the `columns`."""
        if self.kind == "groups":
            return len(schema.grouping(self.column)) - 1
        return Product(schema, self.parents).width

    def columns(self, schema: Schema, table: Table) -> Array:
        """Give the (row, column) terms that it would add."""
        if self.kind == "groups":
            levels = schema.levels(table.group, self.column)
            return contrasts(len(schema.grouping(self.column)))[levels] * np.sqrt(2)
        term, by_node = Product(schema, self.parents), table.values.T
        codes = {p: by_node[p].astype(int) for p in self.parents if schema.sizes[p]}
        columns = term.design(codes) * np.sqrt(2) ** len(codes)
        for value in (by_node[parent] for parent in self.parents if parent not in codes):
            # Declared centres and scales need not be near the data's.
            score = np.clip((value - value.mean()) / (value.std() or 1), -_REACH, _REACH)
            columns = columns * score[:, None]
        return columns**2 / 2 if self.kind == "curvature" else columns


def tested_parents(node: Regression) -> list[int]:
    """List the parents that vary, but for an exposure, trials or an event."""
    schema = node.schema
    sides = list(map(schema.node, schema.resolved.settings(node.name).sides.values()))
    return [p for p in schema.parents[node.node] if schema.sizes[p] != 1 and p not in sides]


def family_checks(
    node: Regression, response: Response, by_parents: bool, ends_at_zero: bool
) -> Iterator[Check]:
    """Yield the checks of some family for a node, in the order in which their faults spread."""
    # A continuous latent node is normal by definition, and its children show any misfit.
    if isinstance(response, Numeric) and not response.standard:
        spiked = ends_at_zero and response.located and response.family.function("cdf")
        yield from [Check("zeros")] * bool(response.family.counts or spiked)
        # A scale is fitted to the residuals' variance, which then has nothing left to show.
        yield from (Check(k) for k in _SHAPES if k != "dispersion" or not response.scaled)
    for parent in tested_parents(node) if response.n_aux else ():
        sloped = node.schema.variables[parent].name in getattr(response, "spread", ())
        if not (sloped or (by_parents and node.schema.sizes[parent])):
            yield Check("proportional odds" if response.discrete else "spread", (parent,))


def unused_lag(node: Regression) -> int:
    """Give the shortest lag of its own that a node in a sequence lacks; otherwise 0."""
    network = node.schema.network
    if not network.lags or node.variable.level or node.node not in node.schema.written:
        return 0
    used = {lag.steps for lag in network.lags if lag.parent == lag.child == node.name}
    return min({*range(1, len(used) + 2)} - used)


def term_checks(node: Regression) -> Iterator[Check]:
    """Yield the checks for terms that a node leaves out."""
    schema, parents = node.schema, tested_parents(node)
    present = {frozenset(term.parents) for term in node.design.terms}
    for pair in combinations(parents, 2):
        if frozenset(pair) not in present:
            yield Check("interaction", pair)
    curved = [curve.parents[0] for curve in node.design.inputs.curves]
    yield from (Check("curvature", (p,)) for p in parents if not (schema.sizes[p] or p in curved))
    level, timing = node.variable.level, schema.network.timing(node.name)
    if lag := unused_lag(node):
        yield Check("earlier value", (node.node,), lag=lag)
    for own in schema.groupings:
        possible = level is None or own.column in schema.grouping(level).outer
        possible &= own.column != schema.network.sequence or not timing.once
        # With one row in each level, their differences cannot be told from the node's own noise.
        if possible and own.column not in node.groups and len(own) > 1 and max(own.sizes) > 1:
            yield Check("groups", column=own.column)
    yield from _slope_checks(node, parents)


def _slope_checks(node: Regression, parents: list[int]) -> Iterator[Check]:
    """Yield a check for each parent that varies within groups, but whose effect does not."""
    schema, network = node.schema, node.schema.network
    main = {term.parents for term in node.design.terms if not term.bends}
    for own in (own for own in node.hierarchies if own.random == "intercept"):
        grouping = own.grouping
        # A sequence's mean holds the later values, which the node itself may have changed.
        in_time = bool(network.lags) and own.column == network.sequence
        if in_time or len(grouping) < 2 or max(grouping.sizes) < 3:
            continue
        for parent in (parent for parent in parents if (parent,) in main):
            variable = schema.variables[parent]
            steady = variable.level in (own.column, *grouping.outer)
            if not (steady or variable.latent or variable.name in grouping.constant):
                yield Check("slopes by group", (parent,), own.column)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A node's distribution in some complete, standardised rows.

    Attributes
    ----------
    eta, aux, design
        Shapes (predictor, row), (aux, row) and (row, column). A design too large to test is None.
    step
        What its values were rounded to.
    by_group
        Shape (varying aux, row): what the groups add to the logs of the node's own auxiliaries.
    earlier
        Each row's own value at the lag that is checked, or NaN.
    """

    node: Regression
    response: Response
    table: Table
    eta: Array
    aux: Array
    design: Array | None
    step: float
    by_group: Array
    earlier: Array | None = None

    def columns(self, check: Check) -> Array:
        """Give the (row, column) terms that a check would add."""
        schema, table = self.node.schema, self.table
        if not check.lag or self.earlier is None:
            return check.columns(schema, table)
        found, has = np.zeros((len(table), check.width(schema))), ~np.isnan(self.earlier)
        if has.any():
            values = np.broadcast_to(self.earlier[has, None], table.values[has].shape)
            found[has] = check.columns(schema, replace(table.take(has), values=values))
        return found

    def affords(self, check: Check) -> bool:
        """Tell whether the terms that a check would add are few enough to fit."""
        varied = check.parameters(self.response)
        width = (varied.stop - varied.start) * check.width(self.node.schema)
        if check.kind == "slopes by group" and width > _MOST_SLOPES:
            return False
        return affordable(len(self.table), self.node.n_states, width)

    def run(self, checks: list[Check], rng: np.random.Generator) -> Iterator[tuple[float, float]]:
        """Yield each check's p-value and the size of its misfit."""
        response, schema = self.response, self.node.schema
        arguments = self.eta, self.aux, self.table.values[:, self.node.node]
        if isinstance(response, Numeric):
            z = normal_scores(response, *arguments, self.step, rng)
        scores = None
        if self.design is not None and not all(check.of_shape for check in checks):
            scores = Scores(response, *arguments, self.design, rng)
        for check in checks:
            varied = check.parameters(response)
            if check.kind == "zeros" and isinstance(response, Numeric):
                yield shape.zeros(*zero_chances(response, *arguments, self.step))
            elif check.of_shape:
                yield _SHAPES[check.kind](z)
            elif scores is not None and check.kind == "slopes by group" and self.affords(check):
                levels = schema.levels(self.table.group, check.column)
                yield scores.varying_slopes(levels, self.columns(check), varied), np.nan
            elif scores is not None and self.affords(check):
                yield scores.test(self.columns(check), varied), np.nan
            elif scores is not None and check.kind == "groups":
                yield scores.likeness(schema.levels(self.table.group, check.column), varied), np.nan
            else:
                yield np.nan, np.nan
