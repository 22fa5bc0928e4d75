"""Refusing numbers that a node's family cannot take."""

import numpy as np

from bayesbn.data.column import Column
from bayesbn.data.schema import Variable
from bayesbn.errors import DataError, listing
from bayesbn.families.family import DEFINED
from bayesbn.families.support import SUPPORTS
from bayesbn.spec.network import Network


def refuse_outside(column: Column, variable: Variable, network: Network) -> None:
    """Name the first number outside a family's support, and the families that hold them all."""
    support, family, role = variable.support, variable.family, network.role(variable.name)
    if family.support == "real":
        return
    values = column.measure()
    seen = np.flatnonzero(~np.isnan(values))
    values, chosen = values[seen], network.family_of(variable.name) is None
    kind = f"a column of {role}" if role else f"a {family.name} node"
    outside, cause = ~support.holds(values), f"but {kind} takes {support.words}"
    if not (outside.any() or support.whole or len(values) < 2 or chosen):
        # Standardising would round such a value onto the bound.
        room = np.minimum(values - support.low, support.high - values)
        outside = (room > 0) & (room < support.margin(values))
        cause = f"too close to a bound of the {family.name} family to be told from it"
    if not outside.any():
        return
    position = column.codes[seen[outside][0]]
    others = [
        repr(name)
        for name, other in DEFINED.items()
        if not (other.finite or other.trials)
        and other.support != family.support
        and SUPPORTS[other.support].holds(values).all()
    ]
    if values.min() == support.low and not (support.whole or values.max() >= support.high):
        others.insert(0, f"{family.name!r} with Node(zeros=True)")
    elif family.support == "unit":
        others.insert(0, f"{family.name!r} with wider Node(bounds=...)")
    way = "fit again with" if chosen else "choose"
    advice = "" if role else f", or {way} a family that holds it: {', '.join(others)}"
    if variable.name in network.nodes and network.nodes[variable.name].event:
        advice = ", or give an event on the first day a time such as half a day"
    raise DataError(
        f"Column {column.name!r} holds {listing([column.labels[position]])} in "
        f"{column.where(position)}, {cause}. Correct it, list it in missing=[...] if it means "
        f"unknown{advice}."
    )
