"""Scoring many Gaussian rows from a few.

Where every factor that holds a number is Gaussian and linear, a row's log-probability is a
quadratic in its observed numbers, given the states of those factors' parents. Rows with the same
group, states and gaps share the quadratics, whose coefficients a few made-up rows tell exactly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesbn.arrays import Array, all_codes, chunks, distinct, log_mean, members_of, starts
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import cases_of
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.rows import CHUNK, log_likelihood_chunks, stack, target_chunks, without
from bayesbn.parallel import streamed

# The rows that one made-up row must spare, and the most that one pattern may need.
_WORTHWHILE, _MOST_PROBES = 1.5, 1500
# Differences of larger log-probabilities would lose digits that matter.
_LARGEST = 1e6


def unordered_chunks(
    schema: Schema, joint: Joint, table: Table, target: int | None
) -> Iterator[tuple[Array, Array]]:
    """Yield what `target_chunks` does, by the rows' positions and in any order."""
    patterns, left = _patterns(schema, joint, table, target), np.ones(len(table), bool)
    sizes = np.array([sum(map(len, sides)) for _, sides in patterns], int)
    for batch in members_of(starts(sizes)[:-1] * joint.n_draws // (2 * CHUNK)):
        sources = np.repeat([patterns[index][0][0] for index in batch], sizes[batch])
        probes = np.vstack([side.probes() for index in batch for side in patterns[index][1]])
        made_up = replace(table.take(sources), values=probes)
        found, tasks = stack(log_likelihood_chunks(schema, joint, made_up)), []
        for index, own in zip(batch, np.split(found, starts(sizes[batch])[1:-1]), strict=True):
            if np.abs(own).max() < _LARGEST:
                rows, sides = patterns[index]
                for side, part in zip(sides, np.split(own, [len(sides[0])]), strict=False):
                    side.learn(part)
                left[rows] = False
                parts = chunks(len(rows), BLOCK / max(own.shape))
                tasks += [(rows[some], sides) for some in parts]
        yield from streamed(partial(_scores, table), tasks)
        for index in batch:
            patterns[index][1].clear()
    rest = np.flatnonzero(left)
    for some, log_prob in target_chunks(schema, joint, table.take(rest), target):
        yield rest[some], log_prob


def _n_terms[T: (int, Array)](n_numbers: T) -> T:
    return (n_numbers + 1) * (n_numbers + 2) // 2


class _Mixture:
    """The log-probability of rows that differ only in their numbers.

    It sums over the ``hidden`` states that Gaussian factors read.
    """

    def __init__(self, schema: Schema, values: Array, hidden: Array) -> None:
        self._nodes = np.flatnonzero((schema.sizes == 0) & ~np.isnan(values[0]))
        self._centre, self._scales = np.median(values, axis=0), schema.scales[self._nodes]
        self._hidden, self._states = hidden, all_codes(schema.sizes[hidden])
        self._pairs, self._terms = np.triu_indices(len(self._nodes), 1), np.zeros((0, 0, 0))

    def __len__(self) -> int:
        return len(self._states) * _n_terms(len(self._nodes))

    def probes(self) -> Array:
        """Give rows at the centre, a step up and down in each node, and up in each pair."""
        axes, (a, b) = np.eye(len(self._nodes)), self._pairs
        steps = np.vstack([np.zeros(len(axes)), axes, -axes, axes[a] + axes[b]])
        values = np.tile(self._centre, (len(self._states), len(steps), 1))
        values[..., self._nodes] += steps * self._scales
        values[..., self._hidden] = self._states[:, None]
        return values.reshape(len(self), -1)

    def learn(self, scores: Array) -> None:
        """Turn the (probe, draw) scores into the coefficients, in place."""
        (a, b), n = self._pairs, len(self._nodes)
        self._terms = terms = scores.reshape(len(self._states), -1, scores.shape[1])
        terms[:, 1:] -= terms[:, :1]
        _, up, down, both = np.split(terms, [1, 1 + n, 1 + 2 * n], axis=1)
        both -= up[:, a] + up[:, b]
        up[:], down[:] = (up - down) / 2, (up + down) / 2

    def __call__(self, values: Array) -> Array:
        x, (a, b) = (values - self._centre)[:, self._nodes] / self._scales, self._pairs
        found = np.column_stack([np.ones(len(x)), x, x**2, x[:, a] * x[:, b]]) @ self._terms
        return found[0] if len(found) == 1 else log_mean(found, axis=0) + np.log(len(found))


def _scores(table: Table, task: tuple[Array, Sequence[_Mixture]]) -> tuple[Array, Array]:
    rows, (whole, *rest) = task
    found = whole(table.values[rows])
    for below in rest:
        found -= below(table.values[rows])
    return rows, found


def _patterns(
    schema: Schema, joint: Joint, table: Table, target: int | None
) -> list[tuple[Array, list[_Mixture]]]:
    """List the sets of rows that are worth it, with their mixtures with and without any target."""
    if not any(own.response.linear for own in joint.conditionals):
        return []
    sides = [table] if target is None else [table, without(table, target)]
    suited, hidden = zip(*(_suited(schema, joint, side) for side in sides), strict=True)
    rows, numeric = np.flatnonzero(np.all(suited, axis=0)), schema.sizes == 0
    seen = ~np.isnan(table.values[rows][:, numeric])
    keys = [table.group[rows], *table.values[rows][:, ~numeric].T, *seen.T]
    first, which = distinct(keys, len(rows))
    n_states = sum(np.where(own[rows[first]], schema.sizes, 1.0).prod(axis=1) for own in hidden)
    sizes = n_states * _n_terms(seen[first].sum(axis=1))
    chosen = ((np.bincount(which) > _WORTHWHILE * sizes) & (sizes <= _MOST_PROBES))[which]
    rows, pairs = rows[chosen], list(zip(sides, hidden, strict=True))
    return [
        (own, [_Mixture(schema, side.values[own], states[own[0]]) for side, states in pairs])
        for own in (rows[members] for members in members_of(which[chosen]))
    ]


def _suited(schema: Schema, joint: Joint, table: Table) -> tuple[Array, Array]:
    """Mark the rows that are such mixtures, and the (row, node) states that they sum over."""
    structure, cases = joint.structure, cases_of(schema, table)
    suited, read = np.ones(len(table), bool), np.zeros(cases.active.shape, bool)
    for node, own in enumerate(joint.conditionals):
        inputs, active = own.inputs, cases.active[:, node]
        bent = inputs.curves or inputs.sides or max(map(len, inputs.monomials)) > 1
        if own.response.linear and not bent:
            read[:, structure.discrete[node]] |= active[:, None]
        elif structure.numeric(node):
            suited &= ~active
    # A score is conditional on some columns, whose gaps would take a sum of their own.
    conditions = cases.hidden[:, schema.given | of_levels(schema)]
    return suited & ~conditions.any(axis=1), read & cases.hidden
