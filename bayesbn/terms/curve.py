"""A penalised curve: a natural cubic spline, in its mixed-model form.

The parent's slope is a term of its own. This is the rest, coded so that independent coefficients
with the sd ``s`` give the usual penalty on the squared second derivative, and a curve that departs
from its line by about ``s``. Past the end knots it goes on straight.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.priors import Normal
from bayesbn.spec.priors import Priors
from bayesbn.terms.term import Term


@dataclass(frozen=True, eq=False)
class Spline:
    """Cubic pieces, laid out as in SciPy's ``PPoly``, which takes long to import.

    Attributes
    ----------
    x, c
        The pieces' ends, and their (power, piece, column) coefficients from the cube down. The end
        pieces go on for ever.
    """

    x: Array
    c: Array

    def locate(self, x: Array) -> tuple[Array, Array]:
        """Give each value's piece, and its distance from the start of that."""
        piece = np.searchsorted(self.x[1:-1], x, side="right")
        return piece, x - self.x[piece]

    def __call__(self, x: Array) -> Array:
        """Give the columns at some values, along a new last axis."""
        piece, offset = self.locate(x)
        found = self.c[0].take(piece, axis=0)
        for power in self.c[1:]:
            found *= offset[..., None]
            found += power.take(piece, axis=0)
        return found


class Curve(Term):
    """A column for each inner knot of a numeric parent.

    Attributes
    ----------
    spline
        The columns as functions of the standardised parent. The first and last pieces are straight.
    """

    order, bends = 1, True

    def __init__(self, schema: Schema, parent: int) -> None:
        variable = schema.variables[parent]
        self.name, self.parents = f"s({variable.name})", (parent,)
        self.spline = _basis((np.array(variable.knots) - variable.centre) / variable.scale)
        self.width = len(variable.knots) - 2

    @property
    def labels(self) -> tuple[str, ...]:
        """A number for each column."""
        return tuple(f"{self.name}[{j + 1}]" for j in range(self.width))

    def design(self, codes: Mapping[int, Array]) -> Array:
        """Give ones, since no discrete parent bears on it."""
        return np.ones((1, self.width))

    def total(self, coefficients: Array, x: Array) -> Array:
        """Add up its columns at (..., draw) values, under (column, predictor, draw) coefficients.

        Each draw has one cubic for each piece, which is cheaper than every column at every value.
        """
        n_draws, (piece, offset) = coefficients.shape[-1], self.spline.locate(x)
        cubics = np.einsum("opc,ckd->okpd", self.spline.c, coefficients, optimize=True)
        at = piece * n_draws + np.arange(n_draws)
        found: Any = 0.0
        for power in cubics:
            found = found * offset + power.reshape(len(power), -1).take(at, axis=1)
        return found

    def prior(self, priors: Priors) -> Any:
        """Give the prior before its learned scale."""
        return Normal()


def _basis(knots: Array) -> Spline:
    widths = np.diff(knots)
    # The integral of the squared second derivative, in its values at the inner knots.
    penalty = np.diag(widths[:-1] + widths[1:]) / 3 + np.diag(widths[1:-1], -1) / 6
    # Unlike eigenvectors, a Cholesky factor is the same on every machine, as saved fits need.
    bends = np.pad(np.linalg.inv(np.linalg.cholesky(penalty)).T, [(1, 1), (0, 0)])
    # The second derivative is straight between knots, so two running sums give the values.
    steps, start = widths[:, None], np.zeros_like(bends[:1])
    slopes = np.vstack([start, np.cumsum(steps * (bends[:-1] + bends[1:]) / 2, axis=0)])
    rises = steps * slopes[:-1] + steps**2 * (2 * bends[:-1] + bends[1:]) / 6
    values, line = np.vstack([start, np.cumsum(rises, axis=0)]), np.vander(knots, 2)
    trend = np.linalg.lstsq(line, values)[0]
    values, slopes = values - line @ trend, slopes - trend[0]
    jerks = np.vstack([np.diff(bends, axis=0) / steps, start])
    before = np.array([start, start, slopes[:1], values[:1] - slopes[:1]])
    pieces = np.concatenate([before, [jerks / 6, bends / 2, slopes, values]], axis=1)
    ends = np.concatenate([[knots[0] - 1], knots, [knots[-1] + 1]])
    return Spline(ends, pieces / np.sqrt(np.sum(values**2) / len(knots)))
