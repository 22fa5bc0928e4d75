"""What every term of a regression provides."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.spec.priors import Priors


class Term:
    """Some columns of a design that share a prior. It is made once, and replayed on any rows.

    Attributes
    ----------
    name
        Such as ``"a:b"``.
    parents
        The positions of the parents that it multiplies.
    sizes
        The number of states of each discrete one among those.
    order
        0 for the intercept, 1 for a main effect, and so on.
    width
        The number of its columns.
    coded
        Whether it is a product of contrasts and numbers, which a user reads in R's coding. Any
        other term's columns are what a user reads, less its ``centre`` and over its ``scale``.
    bends
        Whether it only shapes a main effect that another term holds, and is the same in all groups.
    table
        If a user wrote it, its value in each combination of the node's discrete parents.
    """

    name: str
    order: int
    width: int
    parents: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    table: Array | None = None
    centre, scale, coded, bends = 0.0, 1.0, False, False

    @property
    def labels(self) -> tuple[str, ...]:
        """The name of each coefficient as a user reads it."""
        return (self.name,)

    @property
    def readout(self) -> Array:
        """The matrix that turns its coefficients into those that `labels` name."""
        return np.eye(self.width)

    def design(self, codes: Mapping[int, Array]) -> Array:
        """Give the (row, column) factors of its numeric parents, from discrete parents' states."""
        raise NotImplementedError

    def prior(self, priors: Priors) -> Any:
        """Give the prior that its coefficients have unless they are given their own."""
        raise NotImplementedError
