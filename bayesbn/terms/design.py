"""Design matrices: the Z of Rijmen's (2008) linear predictor, eta = Z beta.

Every column is a function of the discrete parents times a feature of the numeric ones, which is a
product of them or a column of a curve. For one combination of the discrete parents, the linear
predictor is thus a short sum of features, however many columns there are.
"""

from functools import cached_property

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, distinct, starts
from bayesbn.data.schema import Schema
from bayesbn.data.tied import places
from bayesbn.errors import LimitError, ModelError
from bayesbn.terms.curve import Curve
from bayesbn.terms.inputs import Inputs
from bayesbn.terms.monotonic import Monotonic, Steps
from bayesbn.terms.own_columns import own_columns
from bayesbn.terms.product import Product
from bayesbn.terms.term import Term


class Design:
    """The design matrix of one node, intercept first, then by order of interaction, then bends.

    Attributes
    ----------
    discrete, continuous
        The parents with states and with numbers. Side columns are among the latter.
    matched
        For each parent, the columns that the nodes with this regression have in its place.
    inputs, feature_of
        What it reads of the numeric parents, and each column's feature.
    steps
        For each monotonic effect, the column of the whole, and its steps with their columns.
    """

    def __init__(self, schema: Schema, node: int) -> None:
        name = schema.variables[node].name
        self.discrete = tuple(p for p in schema.parents[node] if schema.sizes[p])
        self.continuous = tuple(p for p in schema.parents[node] if not schema.sizes[p])
        self.sizes = schema.sizes[list(self.discrete)]
        self.matched = {p: set(own) for p, own in places(schema, node).items() if p != node}
        terms: list[Term] = [Product(schema, ()), *own_columns(schema, name, self.discrete)]
        budget = limits.NODE_PARAMETERS // max(1, schema.sizes[node] - 1)
        settings = schema.resolved.settings(name)
        for names in schema.resolved.terms(name):
            term: Term = Product(schema, tuple(map(schema.node, names)))
            if names[0] in (settings.monotonic or ()) and term.width > 1:
                term = Monotonic(schema, term.parents[0])
            budget -= term.width or 1
            if budget < 0:
                raise LimitError(
                    f"Node {name!r} would have more than {limits.NODE_PARAMETERS:,} parameters. "
                    "Lower its interaction order, or give it fewer parents."
                )
            terms += [term] * bool(term.width)
        steps = _steps(schema, node, terms)
        curves = [Curve(schema, schema.node(parent)) for parent in settings.smooth or ()]
        self.terms = tuple(terms := [*terms, *steps, *curves])
        self.offsets = starts(np.array([term.width for term in terms]))
        self.width = int(self.offsets[-1])
        self.term_of = np.repeat(np.arange(len(terms)), np.diff(self.offsets))
        products = [tuple(p for p in term.parents if p in self.continuous) for term in terms]
        monomials = tuple(dict.fromkeys(products))
        self.inputs = Inputs(
            monomials,
            tuple(curves),
            tuple(map(schema.node, (*settings.sides.values(), *(settings.spread or ())))),
        )
        self.feature_of = np.array([monomials.index(m) for m in products])[self.term_of]
        self.feature_of[self.offsets[-1 - len(curves)] :] = range(len(monomials), len(self.inputs))
        self.steps = [
            (int(self.offsets[terms.index(own.whole)]), own, self.columns(terms.index(own)))
            for own in steps
        ]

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
        """Give each feature's value, for (row, numeric parent) values."""
        found = np.empty((len(values), len(self.inputs)))
        for index, feature in enumerate(
            self.inputs.features(dict(zip(self.continuous, values.T, strict=True)))
        ):
            found[:, index] = feature
        return found

    def effective(self, coefficients: Array) -> Array:
        """Give what the columns multiply, for (..., column, draw) coefficients.

        Those are the coefficients themselves, but for the steps of a monotonic effect.
        """
        found = np.moveaxis(coefficients.copy() if self.steps else coefficients, -2, 0)
        for whole, steps, columns in self.steps:
            found[columns] = found[whole] * steps.departures(found[columns])
        return np.moveaxis(found, 0, -2)

    def matrix(self, values: Array) -> Array:
        """Give the (row, column) design of complete, standardised (row, node) values."""
        codes = values[:, list(self.discrete)].astype(np.int64)
        first, which = distinct(codes.T, len(codes))
        features = self.features(values[:, list(self.continuous)])
        return self.rows(codes[first])[which] * features[:, self.feature_of]


def _steps(schema: Schema, node: int, terms: list[Term]) -> list[Steps]:
    variable, wholes = schema.variables[node], [t for t in terms if isinstance(t, Monotonic)]
    if wholes and variable.family.name == "nominal" and len(variable.states) > 2:
        raise ModelError(
            f"The states of {variable.name!r} have no order, so no effect on it can be monotonic. "
            "Declare it ordinal, or leave monotonic out."
        )
    return [Steps(whole, variable.scale if variable.family.located else 1.0) for whole in wholes]
