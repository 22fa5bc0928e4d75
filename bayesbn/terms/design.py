"""Design matrices.

Every column is a function of the discrete parents times a monomial, a product of continuous
parents. For one combination of the discrete parents, the linear predictor is thus a short
polynomial in the continuous ones, however many columns there are.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, starts
from bayesbn.data.schema import Schema, Variable
from bayesbn.errors import LimitError, ModelError, listing
from bayesbn.families.base import contrasts, differences
from bayesbn.spec.node import DesignTable


@dataclass(frozen=True, eq=False)
class Term:
    """The columns of one main effect or interaction.

    Attributes
    ----------
    name
        Such as ``"a:b"``.
    parents
        The positions of the parents involved.
    labels
        The name of each coefficient as a user reads it.
    sizes
        The number of states of each discrete parent involved.
    table
        For a user's own column, its value in each combination of all the discrete parents,
        less its ``centre`` and over its ``scale``.
    """

    name: str
    parents: tuple[int, ...]
    labels: tuple[str, ...]
    sizes: tuple[int, ...] = ()
    table: Array | None = None
    centre: float = 0.0
    scale: float = 1.0

    @property
    def order(self) -> int:
        """0 for the intercept, 1 for a main effect, and so on."""
        return len(self.parents) if self.table is None else 1

    @property
    def readout(self) -> Array:
        """The matrix that turns contrasts into differences from each parent's first state."""
        return reduce(np.kron, map(differences, self.sizes), np.eye(1))


class Design:
    """The design matrix of one node, intercept first and then by order of interaction."""

    def __init__(self, schema: Schema, node: int) -> None:
        self._variables, name = schema.variables, schema.variables[node].name
        self.discrete = tuple(p for p in schema.parents[node] if schema.sizes[p])
        self.continuous = tuple(p for p in schema.parents[node] if not schema.sizes[p])
        self.sizes = schema.sizes[list(self.discrete)]
        terms = [Term("Intercept", (), ("Intercept",))]
        if (table := schema.resolved.settings(name).design) is not None:
            discrete = [self._variables[p] for p in self.discrete]
            if not table.index:
                _require_order(schema, name, discrete)
            terms += _own_terms(name, table, discrete)
        budget = limits.NODE_PARAMETERS // max(1, schema.sizes[node] - 1)
        for names in schema.resolved.terms(name):
            parents = tuple(map(schema.node, names))
            sizes = tuple(int(schema.sizes[p]) for p in parents if schema.sizes[p])
            budget -= (width := math.prod(size - 1 for size in sizes)) or 1
            if budget < 0:
                raise LimitError(
                    f"Node {name!r} would have more than {limits.NODE_PARAMETERS:,} parameters. "
                    "Lower its interaction order, or give it fewer parents."
                )
            if width:
                terms.append(Term(":".join(names), parents, self._labels(parents), sizes))
        self.terms = tuple(terms)
        self.offsets = starts(np.array([len(term.labels) for term in terms]))
        self.width = int(self.offsets[-1])
        self.term_of = np.repeat(np.arange(len(terms)), np.diff(self.offsets))
        products = [tuple(p for p in term.parents if p in self.continuous) for term in terms]
        self.monomials = tuple(dict.fromkeys(products))
        self.monomial_of = np.array([self.monomials.index(m) for m in products])[self.term_of]

    def _labels(self, parents: tuple[int, ...]) -> tuple[str, ...]:
        parts = [
            [f"{v.name}[{state}]" for state in v.states[1:]] if v.discrete else [v.name]
            for v in (self._variables[p] for p in parents)
        ]
        return tuple(map(":".join, product(*parts)))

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
        coded = {
            parent: contrasts(size)[codes[:, i]]
            for i, (parent, size) in enumerate(zip(self.discrete, self.sizes, strict=True))
        }
        matrix = np.empty((len(codes), self.width))
        for index, term in enumerate(self.terms):
            block = np.ones((len(codes), 1))
            if term.table is not None:
                block = term.table[np.ravel_multi_index(tuple(codes.T), self.sizes), None]
            for parent in term.parents:
                if parent in coded:
                    width = block.shape[1] * coded[parent].shape[1]
                    block = (block[:, :, None] * coded[parent][:, None]).reshape(-1, width)
            matrix[:, self.columns(index)] = block
        return matrix

    def features(self, values: Array) -> Array:
        """Give each monomial's value, for (row, continuous parent) values."""
        picks = [[self.continuous.index(p) for p in monomial] for monomial in self.monomials]
        return np.stack([values[:, pick].prod(axis=1) for pick in picks], axis=1)


def _require_order(schema: Schema, name: str, parents: list[Variable]) -> None:
    for parent in (
        p for p in parents if p.family == "nominal" and not schema.network.states(p.name)
    ):
        if any(isinstance(state, str) for state in parent.states):
            raise ModelError(
                f"The design of {name!r} has no index, and the order of the states of "
                f"{parent.name!r} is never guessed. Declare them in the order of the design's "
                "rows, or give a DataFrame indexed by the parents' states."
            )


def _own_terms(name: str, table: DesignTable, parents: list[Variable]) -> list[Term]:
    matrix, sizes = np.array(table.matrix), [len(parent.states) for parent in parents]
    names = [parent.name for parent in parents]
    if not parents or len(matrix) != math.prod(sizes):
        raise ModelError(
            f"The design of {name!r} has {len(matrix)} rows, but needs one for each of the "
            f"{math.prod(sizes)} combinations of its discrete parents ({listing(names) or 'none'})."
        )
    if table.index:
        levels = list(table.parents or names)
        if sorted(levels) != sorted(names) or {len(key) for key in table.index} != {len(names)}:
            raise ModelError(f"The design of {name!r} must be indexed by {listing(names)}.")
        codes = [[p.code(key[levels.index(p.name)]) for key in table.index] for p in parents]
        positions = np.ravel_multi_index(tuple(codes), sizes)
        if len(set(positions)) < len(positions):
            raise ModelError(f"The design of {name!r} lists a combination of states twice.")
        matrix = matrix[np.argsort(positions)]
    # As in R's lm, a column that the intercept and earlier columns determine is dropped.
    basis, terms = np.full((len(matrix), 1), len(matrix) ** -0.5), []
    for label, given in zip(table.columns, matrix.T, strict=True):
        # The priors must not depend on a column's origin or unit. An indicator's range is 1.
        centre, scale = float(given.mean()), float(np.ptp(given))
        if scale <= 1e-12 * abs(centre):
            continue
        column = (given - centre) / scale
        rest = column - basis @ (basis.T @ column)
        if np.linalg.norm(rest) > 1e-8 * np.linalg.norm(column):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            terms.append(Term(label, (), (label,), table=column, centre=centre, scale=scale))
    return terms
