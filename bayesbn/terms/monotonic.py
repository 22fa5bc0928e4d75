"""A monotonic effect of an ordinal parent.

One coefficient is the whole effect, from the lowest level to the highest. The others are contrasts
of the logs of the steps between levels, whose shares of the whole are therefore all positive.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.families.response import NUMPY, Maths, Tensor, contrasts
from bayesbn.spec.priors import Priors
from bayesbn.terms.term import Term


class Monotonic(Term):
    """The whole effect, as if the steps were equal."""

    order, width, centre = 1, 1, 0.5

    def __init__(self, schema: Schema, parent: int) -> None:
        self.name, self.parents = schema.variables[parent].name, (parent,)
        self.sizes = (int(schema.sizes[parent]),)

    @property
    def labels(self) -> tuple[str, ...]:
        """Its name in brms."""
        return (f"mo({self.name})",)

    def design(self, codes: Mapping[int, Array]) -> Array:
        """Space the levels evenly."""
        return codes[self.parents[0]][:, None] / (self.sizes[0] - 1) - self.centre

    def prior(self, priors: Priors) -> Any:
        """Give the prior of an effect."""
        return priors.effects


class Steps(Term):
    """A column for each inner level, which carries that level's departure from equal steps."""

    order, bends = 1, True

    def __init__(self, whole: Monotonic, unit: float) -> None:
        self.whole, self.parents, self.sizes = whole, whole.parents, whole.sizes
        # Ratios have no unit, so this cancels the one that a node's coefficients are shown in.
        self.name, self.width, self.scale = f"steps({whole.name})", whole.sizes[0] - 2, unit

    @property
    def labels(self) -> tuple[str, ...]:
        """A number for each contrast."""
        return tuple(f"{self.name}[{j + 1}]" for j in range(self.width))

    def design(self, codes: Mapping[int, Array]) -> Array:
        """Mark the inner levels."""
        return np.eye(self.sizes[0])[codes[self.parents[0]], 1:-1]

    def prior(self, priors: Priors) -> Any:
        """Give the prior of a log ratio between two steps."""
        return priors.steps

    def shares(self, coefficients: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Turn (contrast, ...) coefficients into each step's share of the whole effect."""
        logs = maths.xp.tensordot(contrasts(self.width + 1), coefficients, axes=1)
        return maths.xp.exp(maths.log_softmax(logs))

    def departures(self, coefficients: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give what its columns multiply, as shares of the whole effect."""
        excess = self.shares(coefficients, maths) - 1 / (self.width + 1)
        return maths.xp.tensordot(np.tri(self.width, self.width + 1), excess, axes=1)
