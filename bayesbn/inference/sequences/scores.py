"""The log-likelihood of each sequence, and its missing values, under each draw."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, distinct, run_edges
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.values import levels_of, of_levels
from bayesbn.inference.rows import CHUNK, scored_rows, warn_of_error, without
from bayesbn.inference.sequences.clusters import without_grids
from bayesbn.inference.sequences.forwards import fill_steps
from bayesbn.inference.sequences.marginal import SequenceMarginal
from bayesbn.progress import once_slow

_ROWS_AT_ONCE = 5000


def in_pieces(sequence: Array, size: float = _ROWS_AT_ONCE) -> Iterator[tuple[slice, slice]]:
    """Yield some whole sequences at a time, and their rows, of which there are about ``size``."""
    edges = run_edges(sequence)
    cuts = run_edges(edges[:-1] // max(int(size), 1))
    for first, end in zip(cuts[:-1].tolist(), cuts[1:].tolist(), strict=True):
        yield slice(first, end), slice(edges[first], edges[end])


def distinct_sequences(table: Table) -> tuple[Table, Array]:
    """Give a table's distinct sequences, and each one's position among them."""
    rows = distinct([table.group, *table.values.T], len(table))[1]
    spelt = [own.tobytes() for own in np.split(rows, run_edges(table.sequence)[1:-1])]
    which = pd.factorize(np.array(spelt, dtype=object))[0]
    return table.take(np.isin(table.sequence, np.unique(which, return_index=True)[1])), which


def conditioned_on(schema: Schema, joint: Joint, table: Table) -> Array:
    """Mark the nodes that are not scored: given ones, and those of levels with many sequences."""
    assert joint.structure.timeline is not None
    assert table.step is not None
    return schema.given | joint.structure.timeline.spanning(table.step, table.group)


def log_likelihood(
    schema: Schema,
    joint: Joint,
    table: Table,
    target: int | None = None,
    given: Array | None = None,
    factors: Array | None = None,
) -> Array:
    """Give the (sequence, draw) log-probabilities of the observed cells, in the user's units.

    With a ``target``, they are those of its cells given all the others. Any ``factors`` are the
    only ones to count, and no missing value may tie them to the others.
    """
    given = conditioned_on(schema, joint, table) if given is None else given
    if target is not None:
        both = table, without(table, target)
        return np.subtract(*(log_likelihood(schema, joint, t, None, given, factors) for t in both))
    table, which = distinct_sequences(table)
    cases = _cases(schema, joint, table, factors)
    structure = replace(cases.structure, given=tuple(np.flatnonzero(given).tolist()))
    cases, worst = replace(cases, structure=structure).conditioned(), 0.0
    result = np.empty((which.max() + 1, joint.n_draws))
    pieces = in_pieces(table.sequence)
    for some, rows in once_slow(pieces, "Scoring", lambda piece: piece[1].stop / len(table)):
        part = cases.take(rows)
        marginal = SequenceMarginal(joint, part)
        result[some], worst = marginal.infer().log_prob, max(worst, marginal.error)
        if (active := part.active & given).any():
            result[some] -= SequenceMarginal(joint, replace(part, active=active)).infer().log_prob
        units = ((part.active & ~given) * schema.log_units(part.values)).sum(axis=1)
        result[some] -= np.add.reduceat(units, np.flatnonzero(part.step == 0))[:, None]
    warn_of_error(worst)
    return result[which]


def total_log_likelihood(
    schema: Schema, joint: Joint, table: Table, factors: Array | None = None
) -> Array:
    """Give that of all sequences by draw as the sampler counts it, on the standardised scale."""
    cases = _cases(schema, joint, table, factors)
    parts = (cases.take(rows) for _, rows in in_pieces(table.sequence))
    return np.sum([SequenceMarginal(joint, part).infer().log_prob.sum(0) for part in parts], axis=0)


def _cases(schema: Schema, joint: Joint, table: Table, factors: Array | None) -> Cases:
    cases = Cases.of(joint.structure, replace(table, values=schema.standardise(table.values)))
    return cases if factors is None else replace(cases, active=cases.active & factors)


def scored_sequences(schema: Schema, table: Table, target: int | None = None) -> Array:
    """Tell which have anything to score: any cell that is not given, or else the target's."""
    return np.bincount(table.sequence, scored_rows(schema, table, target)) > 0


def level_values(
    schema: Schema, joint: Joint, table: Table, rng: np.random.Generator
) -> dict[int, Array]:
    """Draw the values that levels lack, given standardised sequences: by node, (level, draw)."""
    cases, found = Cases.of(joint.structure, table), dict[int, Array]()
    lacking = cases.active & np.isnan(cases.values) & of_levels(schema)
    cases = cases.around(lacking.any(axis=1))
    for _, rows in in_pieces(cases.sequence, CHUNK / joint.n_draws / len(lacking.T)):
        part = cases.take(rows)
        drawn = SequenceMarginal(joint, part, drawing=True).sample(rng)
        for node, level in levels_of(schema, part.group).items():
            if len(own := np.flatnonzero(part.active[:, node] & np.isnan(part.values[:, node]))):
                shape = len(schema.grouping(schema.variables[node].level)), joint.n_draws
                found.setdefault(node, np.full(shape, np.nan))[level[own]] = drawn[:, own, node].T
    return found


def complete(joint: Joint, table: Table, rng: np.random.Generator) -> Array:
    """Draw the gaps of standardised sequences jointly, as (draw, row, node) values.

    A censored time is replaced by a draw of the true one. A given column that has no model keeps
    its gaps, and so does what depends on them.
    """
    cases = Cases.of(joint.structure, table, uncensor=True)
    completed = np.empty((joint.n_draws, *cases.values.shape))
    pieces = in_pieces(table.sequence)
    for _, rows in once_slow(pieces, "Drawing the gaps", lambda piece: piece[1].stop / len(table)):
        exact = without_grids(joint, cases.take(rows))
        for settled in np.unique(exact).tolist():
            own = np.r_[rows][exact == settled]
            marginal = SequenceMarginal(joint, cases.take(own), drawing=True, settled=settled)
            completed[:, own] = marginal.sample(rng)
    for draw, values in enumerate(completed):
        fill_steps(joint.take(slice(draw, draw + 1)), cases, values, rng)
    return completed
