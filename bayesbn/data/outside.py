"""Refusing numbers that a node's family cannot take."""

import numpy as np

from bayesbn.data.column import Column
from bayesbn.errors import DataError, listing
from bayesbn.families.family import DEFINED, Family
from bayesbn.families.support import CLOSEST, SUPPORTS


def refuse_outside(column: Column, family: Family) -> None:
    """Name the first number outside a family's support, and the families that hold them all."""
    support = SUPPORTS[family.support]
    if family.support == "real":
        return
    values = column.measure()
    seen = np.flatnonzero(~np.isnan(values))
    values = values[seen]
    outside, cause = ~support.holds(values), f"but a {family.name} node takes {support.words}"
    if not (outside.any() or support.whole or len(values) < 2):
        # Standardising would round such a value onto the bound.
        outside = (
            np.minimum(values - support.low, support.high - values) < 1e3 * CLOSEST * values.std()
        )
        cause = f"too close to a bound of the {family.name} family to be told from it"
    if outside.any():
        position = column.codes[seen[outside][0]]
        others = (
            name
            for name, other in DEFINED.items()
            if not other.finite
            and other.support != family.support
            and SUPPORTS[other.support].holds(values).all()
        )
        raise DataError(
            f"Column {column.name!r} holds {column.labels[position]!r} in "
            f"{column.where(position)}, {cause}. Correct it, list it in missing=[...] if it means "
            f"unknown, or choose a family that holds it: {listing(others)}."
        )
