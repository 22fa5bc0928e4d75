"""A penalised curve: a natural cubic spline, in its mixed-model form.

The parent's slope is a term of its own. This is the rest, coded so that independent coefficients
with the sd ``s`` give the usual penalty on the squared second derivative, and a curve that departs
from its line by about ``s``. Past the end knots it goes on straight.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.priors import Normal
from bayesbn.spec.priors import Priors
from bayesbn.terms.term import Term


class Curve(Term):
    """A column for each inner knot of a numeric parent.

    Attributes
    ----------
    spline
        The columns as a `scipy.interpolate.PPoly` in the standardised parent. Its first and last
        pieces are straight, and go on for ever.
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
        ends, n_draws = self.spline.x, coefficients.shape[-1]
        cubics = np.einsum("opc,ckd->okpd", self.spline.c, coefficients, optimize=True)
        piece = np.searchsorted(ends[1:-1], x, side="right")
        offset, at = x - ends[piece], piece * n_draws + np.arange(n_draws)
        found: Any = 0.0
        for power in cubics:
            found = found * offset + power.reshape(len(power), -1).take(at, axis=1)
        return found

    def prior(self, priors: Priors) -> Any:
        """Give the prior before its learned scale."""
        return Normal()


def _basis(knots: Array) -> Any:
    from scipy.interpolate import CubicSpline, PPoly, make_interp_spline

    widths = np.diff(knots)
    # The integral of the squared second derivative, in its values at the inner knots.
    penalty = np.diag(widths[:-1] + widths[1:]) / 3 + np.diag(widths[1:-1], -1) / 6
    # Unlike eigenvectors, a Cholesky factor is the same on every machine, as saved fits need.
    bends = np.pad(np.linalg.inv(np.linalg.cholesky(penalty)).T, [(1, 1), (0, 0)])
    values = make_interp_spline(knots, bends, k=1).antiderivative(2)(knots)
    line = np.vander(knots, 2)
    values -= line @ np.linalg.lstsq(line, values)[0]
    spline = CubicSpline(knots, values / np.sqrt(np.sum(values**2) / len(knots)), bc_type="natural")
    ends = np.zeros((4, 2, values.shape[1]))
    ends[2], ends[3] = spline(knots[[0, -1]], 1), spline(knots[[0, -1]])
    ends[3, 0] -= ends[2, 0]
    pieces = np.concatenate([ends[:, :1], spline.c, ends[:, 1:]], axis=1)
    return PPoly(pieces, np.concatenate([[knots[0] - 1], knots, [knots[-1] + 1]]))
