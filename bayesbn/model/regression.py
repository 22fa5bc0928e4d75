"""One node's regression: its family, design, pooling and priors, all resolved."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.tied import places, sharers
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.families.binding import response_of
from bayesbn.families.family import BUILT_IN
from bayesbn.families.response import Response, Unmodelled
from bayesbn.priors import Normal, Positive, StudentT
from bayesbn.spec.scales import BEFORE_SCALE, learned_slots
from bayesbn.spec.terms import parse_term
from bayesbn.terms.curve import Curve
from bayesbn.terms.design import Design
from bayesbn.terms.hierarchy import Hierarchy

# A continuous latent's intercept keeps its column, for the sake of group effects. This holds it
# while sampling, and draws then have exactly 0.
_HELD_AT_ZERO = Normal(0, 1e-5)


class HeavyTail(NamedTuple):
    """Columns whose coefficients, over all predictors, have a multivariate t prior."""

    columns: slice
    nu: float


class Scale(NamedTuple):
    """A learned multiple of the priors of some terms.

    ``slot`` names its entry of `Priors` and its posterior variable. ``label`` is the order of the
    interactions, or the parent of the curve, and None for the main effects.
    """

    slot: str
    label: int | str | None
    prior: Positive


def response_arguments(schema: Schema, variable: Variable) -> tuple[Any, ...]:
    """Give what `response_of` takes for a node."""
    if variable.latent and not variable.discrete:
        return None, 0
    settings, n_states = schema.resolved.settings(variable.name), len(variable.states)
    columns = {role: schema.variables[schema.node(name)] for role, name in settings.sides.items()}
    sides = {role: (column.centre, column.scale) for role, column in columns.items()}
    if isinstance(settings.trials, int):
        sides["trials"] = (float(settings.trials), 0.0)
    family = BUILT_IN["nominal"] if n_states == 1 else variable.family
    spread = {name: float(schema.scales[schema.node(name)]) for name in settings.spread or ()}
    return family, n_states, variable.centre, variable.scale, sides, variable.bounds, spread


def _response(schema: Schema, variable: Variable) -> Response:
    if variable.modelled:
        return response_of(*response_arguments(schema, variable))
    return Unmodelled(variable.family)


class Regression:
    """The shape and the priors of one node's parameters.

    Attributes
    ----------
    response, design
        Its family for this column, and its terms.
    groups, hierarchies
        The grouping columns that it depends on and, under partial pooling, the effects of each.
    n_units
        The sets of parameters that share nothing: the groups without pooling, else 1.
    n_strata
        The sets of auxiliaries in a unit: one, or one for each combination of discrete parents.
    scales, scale_of
        The learned scales, slot by slot, and each column's position among them, or -1.
    owner, tied
        The node that holds its parameters, and whether that is another one.
    sharers
        All the nodes that have this regression, the owner first.
    """

    def __init__(self, schema: Schema, node: int) -> None:
        self.schema, self.node, self.variable = schema, node, schema.variables[node]
        self.name, self.n_states = self.variable.name, len(self.variable.states)
        self.sharers = sharers(schema, node)
        self.owner, self.tied = self.sharers[0], self.sharers[0] != node
        settings = schema.resolved.settings(self.name)
        self.response = _response(schema, self.variable)
        self.design, self.priors = Design(schema, node), settings.priors
        self.n_predictors, self.n_aux = self.response.n_predictors, self.response.n_aux
        self.pooling = settings.pooling if self.n_predictors else "complete"
        self.groups: tuple[str, ...] = () if self.pooling == "complete" else tuple(settings.groups)
        self.n_units = len(schema.grouping(self.groups[0])) if self.pooling == "none" else 1
        self.hierarchies = tuple(
            Hierarchy(schema, column, self.design, self.response, random, self.priors)
            for column, random in (settings.groups.items() if self.pooling == "partial" else ())
        )
        self.scales, self.scale_of = self._learned_scales()

        self.by_parents = settings.variance == "by_parents" and self.n_aux > 0
        self.n_strata = math.prod(map(int, self.design.sizes)) if self.by_parents else 1
        given = self.priors.given()
        self.aux_priors = [self.response.aux_prior(n, given[n]) for n in self.response.aux_names]
        if self.n_strata > limits.NODE_PARAMETERS:
            raise LimitError(
                f"Node {self.name!r} would have {self.n_strata:,} residual standard deviations; "
                f"the limit is {limits.NODE_PARAMETERS:,}. Use Node(variance='shared')."
            )

    @property
    def source(self) -> "Regression":
        """The owner's regression."""
        return self._source if self.tied else self

    @cached_property
    def _source(self) -> "Regression":
        return Regression(self.schema, self.owner)

    def stacked(self, values: Array) -> Array:
        """Repeat (row, node) values for each sharer, with its columns in the place of these."""
        if len(self.sharers) == 1:
            return values
        found = np.tile(values, (len(self.sharers), 1))
        for column, others in places(self.schema, self.node).items():
            found[:, column] = values[:, others].T.ravel()
        return found

    def _learned_scales(self) -> tuple[tuple[Scale, ...], Array]:
        network, terms = self.schema.resolved, self.design.terms
        drawn = self.schema.declared.sliced.parents
        slots = learned_slots(network, self.name, list(network.terms(self.name)), drawn)
        found: dict[int, Scale] = {}
        for index, term in enumerate(terms if self.n_predictors else ()):
            names = tuple(self.schema.variables[parent].name for parent in term.parents)
            if isinstance(term, Curve):
                found[index] = Scale("smooth_sd", names[0], self.priors.smooth_sd)
            elif (slot := slots.get(names)) and not term.bends:
                label = term.order if term.order > 1 else None
                found[index] = Scale(slot, label, getattr(self.priors, slot))
        scales = tuple(dict.fromkeys(found.values()))
        ranks = [scales.index(found[i]) if i in found else -1 for i in range(len(terms))]
        return scales, np.array(ranks)[self.design.term_of]

    @property
    def scale_slots(self) -> dict[str, slice]:
        """For each slot of `Priors` that the node has learned scales of, their positions."""
        slots = [scale.slot for scale in self.scales]
        return {s: slice(slots.index(s), slots.index(s) + slots.count(s)) for s in slots}

    @property
    def shrunk_parents(self) -> set[int]:
        """The parents whose main effects have a learned scale."""
        ranks = range(len(self.scales))[self.scale_slots.get("effect_sd", slice(0))]
        terms = self.design.term_of[np.isin(self.scale_of, ranks)]
        return {self.design.terms[term].parents[0] for term in terms}

    @property
    def n_free(self) -> int:
        """The free parameters of one group's distribution."""
        return self.n_predictors * self.design.width + self.n_strata * self.n_aux

    @property
    def tallied(self) -> bool:
        """Whether its logits are linear in its coefficients, and it reads only states."""
        plain = not (self.design.continuous or self.design.steps or self.hierarchies)
        return plain and self.n_predictors == self.n_states - 1

    @property
    def n_parameters(self) -> int:
        """All its own parameters, with group effects and learned scales. A tied node has none."""
        if self.tied:
            return 0
        return self.n_units * (self.n_free + len(self.scales)) + sum(
            self.n_predictors * (h.n_levels * h.width + h.n_between)
            + h.n_levels * h.n_aux
            + h.n_hyper
            for h in self.hierarchies
        )

    @property
    def n_varying(self) -> int:
        """The leading auxiliaries that have effects of some grouping column."""
        return max((hierarchy.n_aux for hierarchy in self.hierarchies), default=0)

    def unit(self, group: Array) -> Array:
        """Give the unit of each of some group codes."""
        return self.schema.levels(group, self.groups[0]) if self.n_units > 1 else 0 * group

    def stratum(self, codes: Array) -> Array:
        """Give the set of auxiliaries for each row of (row, discrete parent) codes."""
        if self.n_strata == 1:
            return np.zeros(len(codes), np.int64)
        return np.ravel_multi_index(tuple(codes.T), self.design.sizes)

    def design_rows(self, values: Array) -> tuple[Array, Array]:
        """Give the design matrix and the strata for standardised (row, node) values."""
        codes = values[:, list(self.design.discrete)].astype(np.int64)
        return self.design.matrix(values), self.stratum(codes)

    def complete_rows(self, values: Array) -> tuple[Array, Array, Array]:
        """Give the rows in which the node and its parents are observed, and their `design_rows`."""
        family = [self.node, *self.schema.parents[self.node]]
        rows = np.flatnonzero(~np.isnan(values[:, family]).any(axis=1))
        rows = rows[: limits.DESIGN_ENTRIES // 10 // self.design.width]
        return rows, *self.design_rows(values[rows])

    @cached_property
    def term_priors(self) -> list[Any]:
        """The prior of each term's coefficients, before any learned scale."""
        parents, terms = self.schema.resolved.parents[self.name], self.design.terms[1:]
        own = {term.name for term in terms if term.table is not None}
        chosen = {
            key if key in own else ":".join(parse_term(key, self.name, parents)): prior
            for key, prior in self.priors.terms.items()
        }
        if unused := chosen.keys() - {term.name for term in terms}:
            raise ModelError(
                f"{self.name!r} has a prior for {listing(unused)} but no such term. "
                f"Its terms are {listing(t.name for t in terms) or 'the intercept alone'}."
            )
        found = [_HELD_AT_ZERO if self.response.standard else self.priors.intercept]
        for term, scale in zip(terms, self.scale_of[self.design.offsets[1:-1]], strict=True):
            usual = term.prior(self.priors) if scale < 0 else BEFORE_SCALE[self.scales[scale].slot]
            found.append(chosen.get(term.name, usual))
        return found

    @cached_property
    def coefficient_prior(self) -> tuple[Array, Array]:
        """The centre (predictor, column) and the scale (column,) of the coefficients' priors."""
        mean, sd = np.zeros((self.n_predictors, self.design.width)), np.ones(self.design.width)
        across = np.linalg.solve(self.response.readout, np.ones(self.n_predictors))
        for index, (term, prior) in enumerate(
            zip(self.design.terms, self.term_priors, strict=True)
        ):
            columns = self.design.columns(index)
            sd[columns] = prior.sigma
            if prior.mu:
                within = np.linalg.solve(term.readout, np.ones(term.width))
                mean[:, columns] = prior.mu * np.outer(across, within)
        return mean, sd

    @cached_property
    def heavy_tails(self) -> list[HeavyTail]:
        """The terms whose priors are Student-t. All others are normal."""
        return [
            HeavyTail(self.design.columns(index), prior.nu)
            for index, prior in enumerate(self.term_priors)
            if isinstance(prior, StudentT) and self.n_predictors
        ]

    def coefficient_scales(self, scales: Array) -> Array:
        """Give the priors' (unit, 1, column, draw) scales, from (unit, scale, draw) ones."""
        learned = np.pad(scales, [(0, 0), (0, 1), (0, 0)], constant_values=1)
        return self.coefficient_prior[1][:, None] * learned[:, None, self.scale_of]


def _check_tie(node: Variable, source: Variable) -> None:
    """Refuse a tie between a node of the rows and one that describes a level."""
    levels = [node.level, source.level]
    if levels[0] != levels[1]:
        own, other = (f"in each level of {level!r}" if level else "in each row" for level in levels)
        raise ModelError(
            f"{node.name!r} is the same as {source.name!r}, but it has one value {own} and "
            f"{source.name!r} has one {other}. Give {source.name!r} Node(level=False), or remove "
            "same_as."
        )


def regressions(schema: Schema) -> tuple[Regression, ...]:
    """Resolve every node, and refuse a model that is too large."""
    for pair in schema.network.ties.items():
        _check_tie(*(schema.variables[schema.node(name)] for name in pair))
    nodes = tuple(Regression(schema, node) for node in range(len(schema.variables)))
    total = sum(node.n_parameters for node in nodes)
    if total > limits.PARAMETERS:
        largest = max(nodes, key=lambda node: node.n_parameters)
        raise LimitError(
            f"The model would have {total:,} parameters, {largest.n_parameters:,} of them for "
            f"{largest.name!r}; the limit is {limits.PARAMETERS:,}. Lower the interaction order, "
            "or let less vary by group with random='intercept'."
        )
    for node in nodes:
        _ = node.coefficient_prior
    return nodes
