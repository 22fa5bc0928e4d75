"""Choosing each row's elimination order, and learning the circuit's size before building it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from bayesbn.arrays import Array, starts
from bayesbn.jit import kernel


@dataclass(frozen=True, eq=False)
class Plan:
    """How to sum the hidden variables out of each row's product of factors.

    Attributes
    ----------
    scope, scope_start
        The variables of every factor, end to end, and where each factor's begin.
    sizes
        Each variable's number of states.
    hidden
        Shape (row, variable): what to sum out.
    order, order_start
        Every row's hidden variables in the order of elimination, and where each row's begin.
    terms
        For each row, an upper bound on its number of products.
    """

    scope: Array
    scope_start: Array
    sizes: Array
    hidden: Array
    order: Array
    order_start: Array
    terms: Array


def plan(
    scopes: Sequence[Sequence[int]], sizes: Array, hidden: Array, active: Array, most: float = inf
) -> Plan:
    """Plan the elimination of (row, variable) ``hidden`` from (row, factor) ``active``.

    A row that needs a table of more than ``most`` entries is given up, and has infinite terms.
    """
    scope = np.array([variable for variables in scopes for variable in variables], np.int64)
    scope_start = starts(np.array([len(variables) for variables in scopes], np.int64))
    sizes, hidden = np.array(sizes, np.int64), np.array(hidden, order="C")
    order, order_start = np.array(np.nonzero(hidden)[1]), starts(hidden.sum(axis=1))
    terms, active = np.zeros(len(hidden)), np.array(active, order="C")
    if len(order):
        _order_rows(
            scope, scope_start, sizes, hidden, active, order, order_start, terms, float(most)
        )
    return Plan(scope, scope_start, sizes, hidden, order, order_start, terms)


@kernel
def _order_rows(
    scope: Array,
    scope_start: Array,
    sizes: Array,
    hidden: Array,
    active: Array,
    order: Array,
    order_start: Array,
    terms: Array,
    most: float,
) -> None:
    n_variables = len(sizes)
    local, rank = np.empty(n_variables, np.int64), np.empty(n_variables, np.int64)
    member, near = np.empty(n_variables, np.int64), np.empty(n_variables, np.int64)
    weight = np.empty(n_variables)
    for row in range(len(hidden)):
        first, n = order_start[row], order_start[row + 1] - order_start[row]
        linked = np.zeros((n, n), np.bool_)
        for i in range(n):
            member[i], rank[i], linked[i, i] = order[first + i], n, True
            local[member[i]], weight[i] = i, sizes[member[i]]
        for factor in range(active.shape[1]):
            count = 0
            for at in range(scope_start[factor], scope_start[factor + 1]):
                if active[row, factor] and hidden[row, scope[at]]:
                    near[count] = local[scope[at]]
                    count += 1
            _join(near, count, linked, weight, member, sizes)

        # Greedy: next goes the variable whose table, with its neighbours, is smallest.
        for step in range(n):
            best = -1
            for i in range(n):
                if rank[i] == n and (best < 0 or weight[i] < weight[best]):
                    best = i
            if weight[best] > most:
                terms[row] = inf
                break
            rank[best], order[first + step], count = step, member[best], 0
            for i in range(n):
                if rank[i] == n and linked[best, i]:
                    near[count] = i
                    weight[i] /= sizes[member[best]]
                    count += 1
                    if weight[i] == inf:
                        # It overflowed, among hundreds of neighbours.
                        weight[i] = 1.0
                        for j in range(n):
                            weight[i] *= sizes[member[j]] if linked[i, j] and rank[j] == n else 1
            _join(near, count, linked, weight, member, sizes)

        # Each table, given or made, is multiplied once, into its earliest variable's bucket.
        for factor in range(active.shape[1]):
            best = -1
            for at in range(scope_start[factor], scope_start[factor + 1]):
                if active[row, factor] and hidden[row, scope[at]]:
                    i = local[scope[at]]
                    best = i if best < 0 or rank[i] < rank[best] else best
            terms[row] += weight[best] if best >= 0 else 0.0
        for made in range(n):
            best = -1
            for i in range(n):
                if linked[made, i] and rank[i] > rank[made] and (best < 0 or rank[i] < rank[best]):
                    best = i
            terms[row] += weight[best] if best >= 0 else 0.0


@kernel
def _join(
    near: Array, count: int, linked: Array, weight: Array, member: Array, sizes: Array
) -> None:
    for a in range(count):
        for b in range(count):
            if not linked[near[a], near[b]]:
                linked[near[a], near[b]] = True
                weight[near[a]] *= sizes[member[near[b]]]
