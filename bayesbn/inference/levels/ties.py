"""Summing over values that several units share, for all of those units together.

Each unit is copied once for each state of the variables that it holds. The copies of units with the
same variables add up, in logs, to one *table*, and a circuit of its own sums the tables' product.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bayesbn import limits
from bayesbn.arrays import Array, complete, distinct, starts
from bayesbn.errors import LimitError, listing
from bayesbn.inference.circuit.build import Circuit, build
from bayesbn.inference.circuit.plan import plan
from bayesbn.inference.levels.units import Units, clusters

# These sums are done in logs, where a product costs about ten times as much as in a row.
_MOST_TERMS = limits.ROW_TERMS // 10


@dataclass(frozen=True, eq=False)
class Ties:
    """The copies of some units, and the circuit over their tables' entries.

    Attributes
    ----------
    unit, entry
        The unit that each copy is of, and the entry that it adds to.
    states
        Shape (copy, level's node): the state of the variable there.
    first
        Where each unit's copies begin.
    cluster
        Each unit's row in the circuit.
    """

    unit: Array
    entry: Array
    states: Array
    first: Array
    cluster: Array
    circuit: Circuit

    def adding(self, weights: Array) -> csr_array:
        """Give the (entry, copy) matrix that adds up the copies of units with some weights."""
        shape = len(self.circuit.leaves), len(self.unit)
        return csr_array((weights[self.unit], (self.entry, np.arange(len(self.unit)))), shape)

    @cached_property
    def entry_cluster(self) -> Array:
        """Each entry's row in the circuit."""
        found = np.empty(len(self.circuit.leaves), np.int64)
        found[self.entry] = self.cluster[self.unit]
        return found


def tie(units: Units, variables: Array, sizes: Array) -> Ties:
    """Plan the sums over some variables, and refuse any that are too large.

    ``variables`` is like ``units.shared``, and every unit has one. Several values can be one
    variable.
    """
    scopes = np.sort(variables, axis=1)
    scopes[:, :-1][scopes[:, :-1] == scopes[:, 1:]] = -1
    scopes.sort(axis=1)
    radix = np.append(sizes, 1)[scopes]
    if (n_copies := radix.prod(axis=1, dtype=float).sum()) > limits.CELLS / 4:
        raise too_large(units, variables, f"{n_copies:.2g} copies of the rows")
    first, table = distinct(scopes.T, len(scopes))
    table_start, (cluster, label) = starts(radix[first].prod(axis=1)), clusters(scopes)

    # Clusters of one shape get the same variables and factors, so that one plan serves them all.
    rank = pd.Series(sizes).groupby([label, sizes]).cumcount().to_numpy()
    examples, local = distinct([sizes, rank], len(sizes))
    shapes = np.append(local, -1)[scopes[first]]
    kinds, factor = distinct(shapes.T, len(shapes))
    hidden = np.zeros((label.max() + 1, len(examples)), bool)
    active = np.zeros((len(hidden), len(kinds)), bool)
    hidden[label, local] = active[cluster[first], factor] = True
    factors = [shape[shape >= 0].tolist() for shape in shapes[kinds]]
    elimination = plan(factors, sizes[examples], hidden, active, _MOST_TERMS)
    if elimination.terms.sum() > _MOST_TERMS + 2 * table_start[-1]:
        worst = variables * np.where(cluster == elimination.terms.argmax(), 1, np.nan)[:, None]
        raise too_large(units, worst, f"more than {_MOST_TERMS:,} products")
    start = np.full(active.shape, -1)
    start[cluster[first], factor] = table_start[:-1]
    circuit = build(elimination, start, np.arange(table_start[-1]), [table_start[-1]])

    states, unit, offsets = complete(-(scopes >= 0).astype(np.int32), radix)
    position = (scopes[:, None] == variables[:, :, None]).argmax(axis=2)
    entry = table_start[table[unit]] + np.arange(len(unit)) - offsets[unit]
    states = np.take_along_axis(states, position[unit], axis=1)
    return Ties(unit, entry, states, offsets, cluster, circuit)


def too_large(units: Units, variables: Array, cost: str) -> LimitError:
    """Refuse the sums over the shared values that some units hold."""
    owner, position = units.owners
    held = variables[owner, position] >= 0
    names = [units.cases.structure.names[node] for node in units.nodes[np.unique(position[held])]]
    columns = [units.columns[index] for index in np.unique(units.column[owner[held]])]
    why = ", which rows tie to each other" * (len(columns) > 1)
    return LimitError(
        f"Values of {listing(names)} are missing in {len(np.unique(owner[held])):,} whole levels "
        f"of {listing(columns)}{why}. Summing them out over all those levels' rows together would "
        f"take {cost}, which is too many. Supply some of the values, or take away arcs from "
        "those nodes."
    )
