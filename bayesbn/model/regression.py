"""One node's regression: its family, design, pooling and priors, all resolved."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.families import FAMILIES
from bayesbn.spec.priors import Normal, Prior
from bayesbn.spec.terms import parse_term
from bayesbn.terms.design import Design, Term


class Regression:
    """The shape and the priors of one node's parameters.

    Attributes
    ----------
    n_units
        The sets of parameters that share nothing: the groups without pooling, else 1.
    n_groups
        The sets of coefficients that the likelihood sees: 1 under complete pooling.
    n_random
        The leading columns of the design that vary by group under partial pooling.
    n_strata
        The sets of auxiliaries in a unit: one, or one for each combination of discrete parents.
    orders
        The interaction orders whose scale is learned.
    """

    def __init__(self, schema: Schema, node: int) -> None:
        self.schema, self.node, self.variable = schema, node, schema.variables[node]
        self.name, self.n_states = self.variable.name, len(self.variable.states)
        settings = schema.resolved.settings(self.name)
        self.family = FAMILIES["nominal" if self.n_states == 1 else self.variable.family]
        self.design, self.priors = Design(schema, node), settings.priors
        self.n_predictors = self.family.n_predictors(self.n_states)
        self.pooling = settings.pooling if self.n_predictors else "complete"
        self.n_groups = 1 if self.pooling == "complete" else len(schema.groups)
        self.n_units = self.n_groups if self.pooling == "none" else 1

        highest = -1 if self.pooling != "partial" else int(settings.random != "intercept")
        self.n_random_terms = sum(term.order <= highest for term in self.design.terms)
        self.n_random = int(self.design.offsets[self.n_random_terms])
        self.correlated = settings.random == "correlated" and self.n_random_terms > 1
        learned = settings.interactions == "auto" and self.n_predictors > 0
        self.orders = sorted({t.order for t in self.design.terms if learned and t.order > 1})

        self.by_parents = settings.variance == "by_parents"
        self.n_strata = math.prod(map(int, self.design.sizes)) if self.by_parents else 1
        self.n_aux = self.family.n_aux(self.n_states)
        if self.n_strata > limits.NODE_PARAMETERS:
            raise LimitError(
                f"Node {self.name!r} would have {self.n_strata:,} residual standard deviations; "
                f"the limit is {limits.NODE_PARAMETERS:,}. Use Node(variance='shared')."
            )

    @property
    def n_free(self) -> int:
        """The free parameters of one group's distribution."""
        return self.n_predictors * self.design.width + self.n_strata * self.n_aux

    @property
    def n_parameters(self) -> int:
        """All parameters, with group effects and learned scales."""
        effects = self.n_groups * self.n_predictors * self.n_random
        hyper = self.n_random_terms + len(self.partial_pairs)
        return self.n_units * (self.n_free + len(self.orders)) + effects + hyper

    @property
    def aux_prior(self) -> Prior:
        """The prior of each auxiliary parameter."""
        return getattr(self.priors, self.family.aux_prior)

    def stratum(self, codes: Array) -> Array:
        """Give the set of auxiliaries for each row of (row, discrete parent) codes."""
        if self.n_strata == 1:
            return np.zeros(len(codes), np.int64)
        return np.ravel_multi_index(tuple(codes.T), self.design.sizes)

    def design_rows(self, values: Array) -> tuple[Array, Array]:
        """Give the design matrix and the strata for standardised (row, node) values."""
        design = self.design
        codes = values[:, list(design.discrete)].astype(np.int64)
        features = design.features(values[:, list(design.continuous)])
        return design.rows(codes) * features[:, design.monomial_of], self.stratum(codes)

    def complete_rows(self, values: Array) -> tuple[Array, Array, Array]:
        """Give the rows in which the node and its parents are observed, and their `design_rows`."""
        family = [self.node, *self.schema.parents[self.node]]
        rows = np.flatnonzero(~np.isnan(values[:, family]).any(axis=1))
        rows = rows[: limits.DESIGN_ENTRIES // 10 // self.design.width]
        return rows, *self.design_rows(values[rows])

    @cached_property
    def order_of(self) -> Array:
        """For each column, its position in ``orders``, or -1 if its prior's scale is fixed."""
        ranks = [self.orders.index(t.order) if t.order in self.orders else -1 for t in self._terms]
        return np.array(ranks)[self.design.term_of]

    @property
    def _terms(self) -> tuple[Term, ...]:
        return self.design.terms

    @property
    def term_starts(self) -> Array:
        """For each random column, the first column of its term."""
        return self.design.offsets[self.design.term_of[: self.n_random]]

    @cached_property
    def partial_pairs(self) -> list[tuple[int, int]]:
        """The (column, earlier term's column) pairs that have a partial correlation."""
        first = self.term_starts
        rows = range(self.n_random) if self.correlated else ()
        return [(row, column) for row in rows for column in range(first[row])]

    @cached_property
    def partial_shapes(self) -> Array:
        """The ``c`` for which each partial correlation is Beta(c, c), stretched to (-1, 1).

        These give the LKJ prior, held to zero correlation between the contrasts of one term.
        """
        first = self.term_starts
        freedom = 2 * self.priors.correlation.eta + self.n_random - 1
        return np.array([(freedom - (i - first[i]) - j - 1) / 2 for i, j in self.partial_pairs])

    @cached_property
    def coefficient_prior(self) -> tuple[Array, Array]:
        """The mean (predictor, column) and the standard deviation (column,) of coefficients."""
        parents = self.schema.network.parents[self.name]
        own = {t.name for t in self._terms if t.table is not None}
        chosen = {
            key if key in own else ":".join(parse_term(key, self.name, parents)): prior
            for key, prior in self.priors.terms.items()
        }
        names = [term.name for term in self._terms[1:]]
        if unused := chosen.keys() - set(names):
            raise ModelError(
                f"{self.name!r} has a prior for {listing(unused)} but no such term. "
                f"Its terms are {listing(names) or 'the intercept alone'}."
            )
        mean, sd = np.zeros((self.n_predictors, self.design.width)), np.ones(self.design.width)
        across = np.linalg.solve(self.family.readout(self.n_states), np.ones(self.n_predictors))
        for index, term in enumerate(self._terms):
            prior = (
                chosen.get(term.name, self._usual_prior(term)) if index else self.priors.intercept
            )
            columns = self.design.columns(index)
            sd[columns] = prior.sigma
            if prior.mu:
                within = np.linalg.solve(term.readout, np.ones(len(term.labels)))
                mean[:, columns] = prior.mu * np.outer(across, within)
        return mean, sd

    def _usual_prior(self, term: Term) -> Any:
        if term.order > 1:
            return Normal(0, 1) if self.orders else self.priors.interactions
        return self.priors.effects if term.sizes or not term.parents else self.priors.slopes


def regressions(schema: Schema) -> tuple[Regression, ...]:
    """Resolve every node, and refuse a model that is too large."""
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
