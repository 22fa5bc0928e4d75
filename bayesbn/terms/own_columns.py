"""The columns of a design matrix that a user wrote."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema, Variable
from bayesbn.errors import ModelError, listing
from bayesbn.spec.priors import Priors
from bayesbn.terms.term import Term


class OwnColumn(Term):
    """One number for each combination of the discrete parents, which have some ``sizes``."""

    order = width = 1
    table: Array

    def __init__(
        self, name: str, table: Array, centre: float, scale: float, sizes: Mapping[int, int]
    ) -> None:
        self.name, self.table, self.centre, self.scale = name, table, centre, scale
        self._sizes = sizes

    def design(self, codes: Mapping[int, Array]) -> Array:
        """Look the numbers up."""
        table = self.table.reshape(*self._sizes.values(), 1)
        return table[tuple(codes[parent] for parent in self._sizes)]

    def prior(self, priors: Priors) -> Any:
        """Give the prior of an effect, here that of the column's whole range."""
        return priors.effects


def _require_order(schema: Schema, name: str, parents: list[Variable]) -> None:
    for parent in (
        p for p in parents if p.family.name == "nominal" and not schema.network.states(p.name)
    ):
        if any(isinstance(state, str) for state in parent.states):
            raise ModelError(
                f"The design of {name!r} has no index, and the order of the states of "
                f"{parent.name!r} is never guessed. Declare them in the order of the design's "
                "rows, or give a DataFrame indexed by the parents' states."
            )


def own_columns(schema: Schema, name: str, discrete: Sequence[int]) -> list[OwnColumn]:
    """Read a node's design, if it has one, against the states of its discrete parents."""
    if (table := schema.resolved.settings(name).design) is None:
        return []
    parents = [schema.variables[parent] for parent in discrete]
    if not table.index:
        _require_order(schema, name, parents)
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
            terms.append(
                OwnColumn(label, column, centre, scale, dict(zip(discrete, sizes, strict=True)))
            )
    return terms
