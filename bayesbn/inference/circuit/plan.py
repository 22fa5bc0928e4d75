"""Choosing each unit's elimination order, and learning the circuit's size before building it.

A *unit* is a row, or some consecutive rows that share variables, as the steps of a sequence do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from bayesbn.arrays import Array, starts
from bayesbn.jit import kernel


class Sharing(NamedTuple):
    """Where each unit's rows ``start``, and the flat (row, variable) that each one stands for."""

    start: Array
    owner: Array


@dataclass(frozen=True, eq=False)
class Plan:
    """How to sum the hidden variables out of each unit's product of factors.

    Attributes
    ----------
    scope, scope_start
        The variables of every factor, end to end, and where each factor's begin.
    unit_start
        Where each unit's rows begin.
    local
        Shape (row or 1, variable): the variable's number within its unit.
    sizes
        The number of states of each of those.
    hidden
        Shape (row, variable): what to sum out.
    order, order_start
        Every unit's hidden variables in the order of elimination, and where each unit's begin.
    terms
        For each unit, an upper bound on its number of products.
    """

    scope: Array
    scope_start: Array
    unit_start: Array
    local: Array
    sizes: Array
    hidden: Array
    order: Array
    order_start: Array
    terms: Array

    @property
    def layout(self) -> tuple[Array, ...]:
        """All but the terms, as kernels take them."""
        return tuple(value for name, value in vars(self).items() if name != "terms")

    @property
    def longest(self) -> int:
        """The most rows in a unit."""
        return int(np.diff(self.unit_start).max(initial=1))


def plan(
    scopes: Sequence[Sequence[int]],
    sizes: Array,
    hidden: Array,
    active: Array,
    most: float = inf,
    sharing: Sharing | None = None,
) -> Plan:
    """Plan the elimination of (row, variable) ``hidden`` from (row, factor) ``active``.

    A unit that needs a table of more than ``most`` entries is given up, and has infinite terms.
    With ``sharing``, ``hidden`` marks only the owners.
    """
    scope = np.array([variable for variables in scopes for variable in variables], np.int64)
    scope_start = starts(np.array([len(variables) for variables in scopes], np.int64))
    sizes, (row, order) = np.array(sizes, np.int64), np.nonzero(hidden)
    unit_start, local = np.arange(len(hidden) + 1), np.arange(len(sizes))[None]
    if sharing is not None:
        unit_start, lengths = sharing.start, np.diff(sharing.start)
        first = np.repeat(unit_start[:-1], lengths)
        local = np.ascontiguousarray(sharing.owner - len(sizes) * first[:, None])
        order, hidden = order + len(sizes) * (row - first[row]), hidden.ravel()[sharing.owner]
        sizes = np.tile(sizes, lengths.max(initial=1))
    order_start = starts(np.bincount(row, minlength=len(hidden)))[unit_start]
    result = Plan(
        *(scope, scope_start, unit_start, local, sizes, np.array(hidden, order="C")),
        *(np.array(order), order_start, np.zeros(len(unit_start) - 1)),
    )
    if len(order):
        _order_units(*result.layout, np.array(active, order="C"), result.terms, float(most))
    return result


@kernel
def _order_units(
    scope: Array,
    scope_start: Array,
    unit_start: Array,
    local: Array,
    sizes: Array,
    hidden: Array,
    order: Array,
    order_start: Array,
    active: Array,
    terms: Array,
    most: float,
) -> None:
    """Eliminate each variable at the last row that holds it, those of one row greedily.

    Only the variables that are alive at a row have a place in its graph, so the cost is linear in
    the number of rows.
    """
    last, place = np.empty(len(sizes), np.int64), np.empty(len(sizes), np.int64)
    rank, bucket = np.empty(len(sizes), np.int64), np.empty(len(sizes))
    # Every table's variables, each list ended by -1.
    tables, room = np.empty(1024, np.int64), hidden.shape[1]
    linked, member, near, weight = _graph(room)
    for unit in range(len(terms)):
        first, end, n_listed = order_start[unit], order_start[unit + 1], 0
        if first == end:
            continue
        for at in range(first, end):
            place[order[at]] = -1
        for row in range(unit_start[unit], unit_start[unit + 1]):
            own = local[min(row, len(local) - 1)]
            for factor in range(active.shape[1]):
                if not active[row, factor]:
                    continue
                for at in range(scope_start[factor], scope_start[factor + 1]):
                    if hidden[row, scope[at]]:
                        last[own[scope[at]]] = row
        step, n = first, 0
        for row in range(unit_start[unit], unit_start[unit + 1]):
            own = local[min(row, len(local) - 1)]
            if n + hidden.shape[1] > room:
                room, old = 2 * room, (linked, member, weight)
                linked, member, near, weight = _graph(room)
                for i in range(n):
                    member[i], weight[i] = old[1][i], old[2][i]
                    for j in range(n):
                        linked[i, j] = old[0][i, j]
            for factor in range(active.shape[1]):
                if not active[row, factor]:
                    continue
                count = 0
                for at in range(scope_start[factor], scope_start[factor + 1]):
                    if hidden[row, scope[at]]:
                        variable = own[scope[at]]
                        if place[variable] < 0:
                            place[variable], member[n], weight[n] = n, variable, sizes[variable]
                            for i in range(n + 1):
                                linked[n, i] = linked[i, n] = i == n
                            n += 1
                        near[count] = place[variable]
                        count += 1
                if count:
                    tables, n_listed = _join(
                        near, count, linked, weight, member, sizes, tables, n_listed
                    )

            # Greedy: next goes the variable whose table, with its neighbours, is smallest.
            while terms[unit] == 0:
                best = _lightest(row, n, last, member, weight)
                if best < 0:
                    break
                if weight[best] > most:
                    terms[unit] = inf
                    break
                gone, n = member[best], n - 1
                rank[gone], bucket[gone], order[step], step = step, weight[best], gone, step + 1
                _swap(best, n, linked, member, weight, place)
                count = 0
                for i in range(n):
                    if linked[n, i]:
                        near[count] = i
                        weight[i] /= sizes[gone]
                        count += 1
                        if weight[i] == inf:
                            # It overflowed, among hundreds of neighbours.
                            weight[i] = 1.0
                            for j in range(n):
                                weight[i] *= sizes[member[j]] if linked[i, j] else 1
                if count:
                    tables, n_listed = _join(
                        near, count, linked, weight, member, sizes, tables, n_listed
                    )
            if terms[unit] == inf:
                break

        # Each table, given or made, is multiplied once, into its earliest variable's bucket.
        earliest = -1
        for at in range(n_listed if terms[unit] == 0 else 0):
            if tables[at] < 0:
                terms[unit], earliest = terms[unit] + bucket[earliest], -1
            elif earliest < 0 or rank[tables[at]] < rank[earliest]:
                earliest = tables[at]


@kernel
def _graph(room: int) -> tuple[Array, Array, Array, Array]:
    member, near = np.empty(room, np.int64), np.empty(room, np.int64)
    return np.empty((room, room), np.bool_), member, near, np.empty(room)


@kernel
def _lightest(row: int, n: int, last: Array, member: Array, weight: Array) -> int:
    best = -1
    for i in range(n):
        if last[member[i]] == row and (
            best < 0
            or weight[i] < weight[best]
            or (weight[i] == weight[best] and member[i] < member[best])
        ):
            best = i
    return best


@kernel
def _swap(a: int, b: int, linked: Array, member: Array, weight: Array, place: Array) -> None:
    """Exchange the places of a variable and the last one."""
    for i in range(b + 1):
        linked[a, i], linked[b, i] = linked[b, i], linked[a, i]
    for i in range(b + 1):
        linked[i, a], linked[i, b] = linked[i, b], linked[i, a]
    member[a], member[b], weight[a], weight[b] = member[b], member[a], weight[b], weight[a]
    place[member[a]] = a


@kernel
def _join(
    near: Array,
    count: int,
    linked: Array,
    weight: Array,
    member: Array,
    sizes: Array,
    tables: Array,
    n_listed: int,
) -> tuple[Array, int]:
    """Link the variables of a table, and list them."""
    if n_listed + count >= len(tables):
        old, tables = tables, np.empty(2 * (n_listed + count), np.int64)
        for at in range(n_listed):
            tables[at] = old[at]
    for a in range(count):
        tables[n_listed + a] = member[near[a]]
        for b in range(count):
            if not linked[near[a], near[b]]:
                linked[near[a], near[b]] = True
                weight[near[a]] *= sizes[member[near[b]]]
    tables[n_listed + count] = -1
    return tables, n_listed + count + 1
