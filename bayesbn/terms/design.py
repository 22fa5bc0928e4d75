"""Design matrices: the Z of Rijmen's (2008) linear predictor, eta = Z beta.

Every column is a function of the discrete parents times a monomial, a product of numeric
parents. For one combination of the discrete parents, the linear predictor is thus a short
polynomial in the numeric ones, however many columns there are.
"""

from functools import cached_property

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, distinct, starts
from bayesbn.data.schema import Schema
from bayesbn.errors import LimitError
from bayesbn.terms.own_columns import own_columns
from bayesbn.terms.product import Product
from bayesbn.terms.term import Term


class Design:
    """The design matrix of one node, intercept first and then by order of interaction."""

    def __init__(self, schema: Schema, node: int) -> None:
        name = schema.variables[node].name
        self.discrete = tuple(p for p in schema.parents[node] if schema.sizes[p])
        self.continuous = tuple(p for p in schema.parents[node] if not schema.sizes[p])
        self.sizes = schema.sizes[list(self.discrete)]
        terms: list[Term] = [Product(schema, ()), *own_columns(schema, name, self.discrete)]
        budget = limits.NODE_PARAMETERS // max(1, schema.sizes[node] - 1)
        for names in schema.resolved.terms(name):
            term = Product(schema, tuple(map(schema.node, names)))
            budget -= term.width or 1
            if budget < 0:
                raise LimitError(
                    f"Node {name!r} would have more than {limits.NODE_PARAMETERS:,} parameters. "
                    "Lower its interaction order, or give it fewer parents."
                )
            terms += [term] * bool(term.width)
        self.terms = tuple(terms)
        self.offsets = starts(np.array([term.width for term in terms]))
        self.width = int(self.offsets[-1])
        self.term_of = np.repeat(np.arange(len(terms)), np.diff(self.offsets))
        products = [tuple(p for p in term.parents if p in self.continuous) for term in terms]
        self.monomials = tuple(dict.fromkeys(products))
        self.monomial_of = np.array([self.monomials.index(m) for m in products])[self.term_of]

    def columns(self, term: int) -> slice:
        """Give the columns of a term."""
        return slice(int(self.offsets[term]), int(self.offsets[term + 1]))

    @cached_property
    def labels(self) -> list[str]:
        """The name of each coefficient."""
        return [label for term in self.terms for label in term.labels]

    @property
    def contrast_labels(self) -> list[str]:
        """The name of each column."""
        return [
            term.name if len(term.labels) == 1 else f"{term.name}[contrast {i}]"
            for term in self.terms
            for i in range(len(term.labels))
        ]

    def rows(self, codes: Array) -> Array:
        """Give the discrete part of each column, for (row, discrete parent) state codes."""
        by_parent = dict(zip(self.discrete, codes.T, strict=True))
        matrix = np.empty((len(codes), self.width))
        for index, term in enumerate(self.terms):
            matrix[:, self.columns(index)] = term.design(by_parent)
        return matrix

    def features(self, values: Array) -> Array:
        """Give each monomial's value, for (row, numeric parent) values."""
        picks = [[self.continuous.index(p) for p in monomial] for monomial in self.monomials]
        return np.stack([values[:, pick].prod(axis=1) for pick in picks], axis=1)

    def matrix(self, values: Array) -> Array:
        """Give the (row, column) design of complete, standardised (row, node) values."""
        codes = values[:, list(self.discrete)].astype(np.int64)
        first, which = distinct(codes.T, len(codes))
        features = self.features(values[:, list(self.continuous)])
        return self.rows(codes[first])[which] * features[:, self.monomial_of]
