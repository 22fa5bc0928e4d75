"""Where each parameter lies in the packed vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from bayesbn.arrays import Array
from bayesbn.model.regression import Regression


@dataclass(eq=False)
class Parameters:
    """One node's parameters on the standardised scale. Draws, if any, are a last axis.

    Attributes
    ----------
    coefficients
        Shape (group, predictor, column): what the likelihood sees.
    shared
        Shape (1 or 0, predictor, column): the population's coefficients under partial pooling.
    aux
        Shape (unit, stratum, aux): spacings of cutpoints, residual scales and the like.
    group_sd
        Shape (term,).
    scales
        Shape (unit, scale): the node's learned scales.
    factor
        The Cholesky factor of the correlations between random columns, if they are correlated.
    """

    coefficients: Array
    shared: Array
    aux: Array
    group_sd: Array
    scales: Array
    factor: Array

    @staticmethod
    def shapes(node: Regression) -> list[tuple[int, ...]]:
        """Give the attributes' shapes for one draw."""
        table = (node.n_predictors, node.design.width)
        return [
            (node.n_groups, *table),
            (int(node.pooling == "partial"), *table),
            (node.n_units, node.n_strata, node.n_aux),
            (len(node.hierarchy.terms),),
            (node.n_units, len(node.scales)),
            (node.n_random * node.hierarchy.correlated,) * 2,
        ]

    @classmethod
    def zeros(cls, node: Regression, n_draws: int) -> "Parameters":
        """Make room for some draws."""
        return cls(*(np.zeros((*shape, n_draws)) for shape in cls.shapes(node)))

    @property
    def top(self) -> Array:
        """The (unit, predictor, column) coefficients that have priors of their own."""
        return self.shared if len(self.shared) else self.coefficients

    def effects(self, node: Regression) -> Array:
        """Give each partially pooled group's deviations from the population."""
        return self.coefficients[:, :, : node.n_random] - self.top[:, :, : node.n_random]

    def draws(self, picks: Array | slice) -> "Parameters":
        """Select draws."""
        return Parameters(*(getattr(self, item.name)[..., picks] for item in fields(self)))

    def take(self, positions: Array) -> "Parameters":
        """Use the attributes as positions in the first axis of an array."""
        return Parameters(*(positions[getattr(self, item.name)] for item in fields(self)))

    def put(self, values: "Parameters", packed: Array) -> None:
        """Invert `take`, in place."""
        for item in fields(self):
            packed[getattr(self, item.name)] = getattr(values, item.name)


class Layout:
    """The packed vector: every node's `Parameters`, then the unknown continuous values.

    Attributes
    ----------
    positions
        For each node, the positions of its parameters.
    first_unknown
        Where the unknown values begin.
    """

    def __init__(self, nodes: Sequence[Regression], n_unknown: int = 0) -> None:
        self.nodes, self.positions, size = nodes, [], 0
        for node in nodes:
            parts = []
            for shape in Parameters.shapes(node):
                parts.append(size + np.arange(math.prod(shape)).reshape(shape))
                size += parts[-1].size
            self.positions.append(Parameters(*parts))
        self.first_unknown, self.n_unknown, self.size = size, n_unknown, size + n_unknown

    def unpack(self, packed: Array) -> list[Parameters]:
        """Split a packed (position, ...) array by node."""
        return [positions.take(packed) for positions in self.positions]
