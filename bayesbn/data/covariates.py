"""What is learned about columns as parents: knots for curves, and models for given ones' gaps."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.data.schema import Variable
from bayesbn.errors import DataError
from bayesbn.spec.network import Network

KNOTS = 20
# In scales. The end knots are rounded outwards to the first, so that they give no row away.
_END_STEP, _STEP = 0.125, 2.0**-12


def with_knots(variable: Variable, values: Array | None) -> Variable:
    """Place knots at quantiles of a column's distinct values or, without data, of a normal."""
    if values is None:
        scores = ndtri(np.linspace(0.005, 0.995, KNOTS))
    else:
        scores = np.unique(values - variable.centre) / variable.scale
    if len(scores) >= 3:
        scores = np.quantile(scores, np.linspace(0, 1, min(KNOTS, len(scores))))
        ends = np.ceil(scores[[0, -1]] * [-1, 1] / _END_STEP - 1e-6) * _END_STEP * [-1, 1]
        scores = np.unique([*ends, *np.round(scores[1:-1] / _STEP) * _STEP])
    if len(scores) < 3:
        raise DataError(
            f"Column {variable.name!r} has fewer than 3 different values, so no curve can be "
            "fitted in it. Take it out of smooth."
        )
    return replace(variable, knots=tuple((variable.centre + variable.scale * scores).tolist()))


def imputation_order(
    network: Network, gaps: dict[str, int], within: Mapping[str, Collection[str]]
) -> dict[str, tuple[str, ...]]:
    """Give each given column with gaps the others that its model reads: those with fewer gaps.

    ``within`` has the grouping columns in which each node that describes a group is constant by
    that fact: its own and the finer ones. Such a node reads only those of its level or above.
    """
    given = [name for name in network.given if network.role(name) != "event"]
    scope = {name: set(within.get(name, ())) for name in given}
    ranked = sorted(given, key=lambda n: (bool(gaps[n]), -len(scope[n]), gaps[n], n))
    return {
        name: tuple(other for other in ranked[:rank] if scope[other] >= scope[name])
        for rank, name in enumerate(ranked)
        if gaps[name]
    }
