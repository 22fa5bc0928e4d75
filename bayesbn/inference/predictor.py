"""A node's predictors in some rows, as a function of the parents that those rows lack."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.inference.folding import fold, known_factors, unknown_part
from bayesbn.inference.joint import Conditional, Regressed
from bayesbn.terms.curve import Curve
from bayesbn.terms.inputs import Inputs

# From this many draws, it pays to write out every row of the design and let BLAS multiply.
_MANY_DRAWS = 48


@dataclass(frozen=True, eq=False)
class Predictor:
    """What is left of a regression once its known parents are multiplied in.

    Attributes
    ----------
    inputs
        What it reads of the other numeric parents.
    slopes, aux
        Shapes (feature, predictor, row, draw) and (aux, row or 1, draw).
    one_curve
        Whether all rows have the same curves.
    """

    inputs: Inputs
    slopes: Array
    aux: Array
    one_curve: bool

    @classmethod
    def of(
        cls,
        conditional: Conditional,
        group: Array,
        codes: Array,
        known: Mapping[int, Array],
        unknown: Collection[int],
    ) -> "Predictor":
        """Take rows' groups, their (row, discrete parent) states, and their numbers by parent."""
        inputs, (first, config) = conditional.inputs, distinct([group, *codes.T], len(group))
        regressed = conditional if isinstance(conditional, Regressed) else None
        if regressed and len(inputs) > 1 and regressed.coefficients.shape[-1] >= _MANY_DRAWS:
            design = regressed.regression.design
            factors, feature_of = known_factors(inputs, known, unknown, len(group))
            rows = design.rows(codes[first])[config] * factors[design.feature_of].T
            slopes = regressed.slopes(group, rows, feature_of[design.feature_of])
            aux = regressed.aux_at(group[first], codes[first])
        else:
            slopes, aux = conditional.at(group[first], codes[first])
            slopes = fold(inputs, slopes, config, known, unknown)
        one_curve = regressed is not None and len(regressed.coefficients) == 1
        aux = aux[:, config] if aux.shape[1] > 1 else aux
        return cls(unknown_part(inputs, unknown), slopes, aux, one_curve)

    def arguments(
        self, values: Mapping[int, Any], which: Array | None = None
    ) -> tuple[Array, Array]:
        """Give what a response takes, for each row or for the (..., draw or 1) rows ``which``."""
        inputs, curves = self.inputs, self.inputs.curves * self.one_curve
        if curves:
            inputs = replace(inputs, curves=())
        slopes, aux = self.slopes[: len(inputs)], self.aux
        if which is not None:
            slopes, aux = _gathered(slopes, which), _gathered(aux, which)
        eta, aux = inputs.arguments(slopes, aux, values)
        for curve in curves:
            eta = eta + self.bend(curve, values[curve.parents[0]])
        return eta, aux

    def bend(self, curve: Curve, x: Any) -> Array:
        """Give what one of its curves adds to the predictors. The rows may have several axes."""
        curves = self.inputs.curves
        start = len(self.inputs.monomials) + sum(c.width for c in curves[: curves.index(curve)])
        own = self.slopes[start : start + curve.width]
        if not self.one_curve:
            return sum(map(np.multiply, own, np.moveaxis(curve.spline(x), -1, 0)))
        first = own.reshape(*own.shape[:2], -1, own.shape[-1])[:, :, 0]
        return curve.total(first, x + np.zeros([1] * (own.ndim - 2)))


def _gathered(by_row: Array, which: Array) -> Array:
    *lead, n_rows, n_draws = by_row.shape
    if n_rows == 1:
        return by_row.reshape(*lead, *[1] * (which.ndim - 1), n_draws)
    flat = which * n_draws + np.arange(n_draws)
    return by_row.reshape(*lead, n_rows * n_draws).take(flat, axis=-1)
