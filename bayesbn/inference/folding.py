"""Multiplying a node's slopes by the values that are known, once and before any integral."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from bayesbn.arrays import Array
from bayesbn.terms.inputs import Inputs


def unknown_part(inputs: Inputs, unknown: Collection[int]) -> Inputs:
    """Give what is left of some inputs when only the ``unknown`` parents are."""
    monomials = (tuple(p for p in monomial if p in unknown) for monomial in inputs.monomials)
    curves = tuple(curve for curve in inputs.curves if curve.parents[0] in unknown)
    return replace(inputs, monomials=tuple(dict.fromkeys(monomials)), curves=curves)


def known_factors(
    inputs: Inputs, values: Mapping[int, Array], unknown: Collection[int], n_rows: int
) -> tuple[Array, Array]:
    """Give each feature's (feature, row) known factor, and its position in the `unknown_part`."""
    left = unknown_part(inputs, unknown)
    target = [left.monomials.index(tuple(p for p in m if p in unknown)) for m in inputs.monomials]
    factors = np.empty((len(inputs), n_rows))
    for row, feature in zip(
        factors, inputs.features({**values, **dict.fromkeys(unknown, 1.0)}), strict=True
    ):
        row[:] = feature
    kept = iter(range(len(left.monomials), len(left)))
    for curve in inputs.curves:
        for _ in range(curve.width):
            if curve in left.curves:
                factors[len(target)] = 1
            target.append(next(kept) if curve in left.curves else 0)
    return factors, np.array(target)


def fold(
    inputs: Inputs,
    slopes: Array,
    config: Array,
    values: Mapping[int, Array],
    unknown: Collection[int] = (),
) -> Array:
    """Give each row's slopes in the `unknown_part`, shaped (feature, predictor, row, draw).

    ``slopes`` has a configuration in place of the row, and ``values`` are by parent and then row.
    """
    if len(inputs) == 1:
        return slopes[:, :, config]
    n_features, n_predictors, n_configs, n_draws = slopes.shape
    factors, target = known_factors(inputs, values, unknown, len(config))
    # As one sparse product, it takes no array as large as the rows times the features.
    rows = target[:, None] * len(config) + np.arange(len(config))
    columns = np.arange(n_features)[:, None] * n_configs + config
    n_left = target.max() + 1
    shape = n_left * len(config), n_features * n_configs
    matrix = csr_array((factors.ravel(), (rows.ravel(), columns.ravel())), shape)
    product = matrix @ slopes.swapaxes(1, 2).reshape(shape[1], -1)
    return product.reshape(n_left, len(config), n_predictors, n_draws).swapaxes(1, 2)
