"""The intercept, main effects and interactions: products of no, one and several parents."""

import math
from collections.abc import Mapping
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.families.response import contrasts, differences
from bayesbn.spec.priors import Priors
from bayesbn.terms.term import Term


class Product(Term):
    """A column for each combination of its discrete parents' contrasts."""

    coded = True

    def __init__(self, schema: Schema, parents: tuple[int, ...]) -> None:
        self.parents, self.order = parents, len(parents)
        self._variables = [schema.variables[parent] for parent in parents]
        self._discrete = [parent for parent in parents if schema.sizes[parent]]
        self.name = ":".join(variable.name for variable in self._variables) or "Intercept"
        self.sizes = tuple(int(schema.sizes[parent]) for parent in self._discrete)
        self.width = math.prod(size - 1 for size in self.sizes)

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each difference from the parents' first states."""
        parts = [
            [f"{v.name}[{state}]" for state in v.states[1:]] if v.discrete else [v.name]
            for v in self._variables
        ]
        return tuple(map(":".join, product(*parts))) if parts else (self.name,)

    @property
    def readout(self) -> Array:
        """The matrix that turns contrasts into those differences."""
        return reduce(np.kron, map(differences, self.sizes), np.eye(1))

    def design(self, codes: Mapping[int, Array]) -> Array:
        """Multiply the discrete parents' contrasts."""
        block: Array = np.ones((1, 1))
        for parent, size in zip(self._discrete, self.sizes, strict=True):
            block = block[:, :, None] * contrasts(size)[codes[parent]][:, None]
            block = block.reshape(len(block), block.shape[1] * block.shape[2])
        return block

    def prior(self, priors: Priors) -> Any:
        """Give the prior of its kind."""
        if self.order == 1:
            return priors.effects if self.sizes else priors.slopes
        return priors.interactions if self.order else priors.intercept
