"""The log-likelihood of each row on its own, under each draw.

`bayesbn.inference.levels.scores` adds what rows share: the values of nodes that describe a level.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, chunks, distinct, log_mean
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import AccuracyWarning, ModelError
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.marginal import Marginal
from bayesbn.parallel import streamed

# Numbers in one chunk of rows by draws: 32 MB.
CHUNK = 2**22
_PROMISED_ERROR = 0.01
# Particles seldom keep that promise, so they serve only where exact terms would take minutes a row.
_MOST_TERMS = 15_000


def first_rows(table: Table) -> tuple[Array, Array]:
    """Give where each distinct row first occurs, and each row's position among those."""
    return distinct([table.group, *table.values.T], len(table))


def distinct_rows(table: Table) -> tuple[Table, Array]:
    """Give a table's distinct rows, and each row's position among them."""
    first, which = first_rows(table)
    return replace(table, counts=None).take(first), which


def log_likelihood_chunks(
    schema: Schema, joint: Joint, table: Table
) -> Iterator[tuple[slice, Array]]:
    """Yield the (row, draw) log-probabilities of the observed cells, in the user's units."""
    return log_cases(schema, joint, cases_of(schema, table))


def log_factors(
    schema: Schema, joint: Joint, table: Table, factors: Array
) -> Iterator[tuple[slice, Array]]:
    """Yield the same for some factors, which no missing value may tie to the others."""
    cases = cases_of(schema, table)
    return log_cases(schema, joint, replace(cases, active=cases.active & factors))


def log_cases(
    schema: Schema,
    joint: Joint,
    cases: Cases,
    conditional: bool = True,
    levels: bool = True,
    over: Cases | None = None,
) -> Iterator[tuple[slice, Array]]:
    """Yield the (case, draw) log-probabilities of the active factors, in the user's units.

    They are ``conditional`` on the observed given cells and, with ``levels``, on those of nodes
    that describe a level. Or else they count them all, as the sampler does. Each is divided by
    the same of any cases that it is ``over``.
    """
    worst, given = 0.0, (schema.given | (of_levels(schema) & levels)) & conditional
    if conditional:
        structure = replace(cases.structure, given=tuple(np.flatnonzero(given).tolist()))
        cases = replace(cases, structure=structure).conditioned()
        over = None if over is None else replace(over, structure=structure).conditioned()

    def in_units(part: Cases) -> tuple[Array, float]:
        log_prob, error = log_standard(joint, part, conditional)
        if (units := (part.active & ~given) * schema.log_units(part.values)).any():
            log_prob -= units.sum(axis=1, keepdims=True)
        return log_prob, error

    def score(rows: slice) -> tuple[slice, Array, float]:
        log_prob, error = in_units(cases.take(rows))
        if over is None:
            return rows, log_prob, error
        below, other = in_units(over.take(rows))
        return rows, np.subtract(log_prob, below, out=log_prob), max(error, other)

    size = min(CHUNK / joint.n_draws, 5000)
    for rows, log_prob, error in streamed(score, chunks(len(cases), size)):
        worst = max(worst, error)
        yield rows, log_prob
    warn_of_error(worst)


def warn_of_error(worst: float) -> None:
    """Warn if the error of integration in some row is more than was promised."""
    if worst > _PROMISED_ERROR:
        warnings.warn(
            f"Integrating out missing continuous values left an error of about {worst:.2g} in the "
            "log-likelihood of some row.",
            AccuracyWarning,
            stacklevel=5,
        )


def log_standard(joint: Joint, cases: Cases, conditional: bool = True) -> tuple[Array, float]:
    """Give the same at once and on the standardised scale, with the worst error of integration."""
    marginal = Marginal(joint, cases, open_ended=True, most_terms=_MOST_TERMS)
    log_prob = marginal.log_prob()
    given = cases.active & np.isin(np.arange(cases.active.shape[1]), cases.structure.given)
    if conditional and given.any():
        log_prob -= Marginal(joint, replace(cases, active=given), open_ended=True).log_prob()
    return log_prob, marginal.error.max()


def stack(log_probs: Iterable[tuple[slice, Array]]) -> Array:
    """Join chunks of rows into one (row, draw) array."""
    return np.vstack([part for _, part in log_probs])


def log_likelihood(schema: Schema, joint: Joint, table: Table) -> Array:
    """Give the whole (row, draw) array."""
    table, which = distinct_rows(table)
    result = np.empty((len(table), joint.n_draws))
    for rows, log_prob in log_likelihood_chunks(schema, joint, table):
        result[rows] = log_prob
    return result if len(table) == len(which) else result[which]


def scored_rows(schema: Schema, table: Table, target: int | None = None) -> Array:
    """Tell which rows have anything to score: any cell that is not given, or else the target's."""
    return ~np.isnan(table.values[:, ~schema.given if target is None else [target]]).all(axis=1)


def scored_node(schema: Schema, table: Table, target: str | None) -> int | None:
    """Give the position of a node whose predictions are to be scored."""
    node = None if target is None else schema.node(target)
    if node is not None and schema.given[node]:
        raise ModelError(f"{target!r} is given, so the network has no prediction of it to score.")
    if node is not None and (column := schema.variables[node].level):
        raise ModelError(
            f"{target!r} has one value in each level of {column!r}, so it cannot be scored row by "
            "row. Compare whole rows: by_node then shows its share."
        )
    if not scored_rows(schema, table, node).any():
        what = "Nothing is" if target is None else f"{target!r} is never"
        raise ModelError(f"{what} observed in these rows, so no prediction can be scored.")
    return node


def target_chunks(
    schema: Schema, joint: Joint, table: Table, target: int | None
) -> Iterator[tuple[slice, Array]]:
    """Yield the log-probabilities of whole rows or, given a target, of it given the rest."""
    if target is None:
        return log_likelihood_chunks(schema, joint, table)
    top, bottom = with_and_without(schema, table, target)
    return log_cases(schema, joint, top, over=bottom)


def without(table: Table, node: int) -> Table:
    """Blank one node's column."""
    return replace(
        table, values=np.where(np.arange(table.values.shape[1]) == node, np.nan, table.values)
    )


def target_factors(schema: Schema, table: Table, target: int) -> Array:
    """Mark the (row, factor) pairs that do not cancel from P(target | rest) = P(row) / P(rest)."""
    return cases_of(schema, without(table, target), [target]).tied_to([target])


def with_and_without(schema: Schema, table: Table, node: int) -> list[Cases]:
    """Give the top and the bottom of P(node | rest) = P(row) / P(rest), less what cancels."""
    tied = target_factors(schema, table, node) & ~np.isnan(table.values[:, [node]])
    both = cases_of(schema, table), cases_of(schema, without(table, node))
    return [replace(cases, active=cases.active & tied) for cases in both]


def log_predictive(schema: Schema, joint: Joint, table: Table, target: int | None = None) -> Array:
    """Give each row's log posterior predictive density, or its target's given the rest."""
    table, which = distinct_rows(table)
    parts = [log_mean(part) for _, part in target_chunks(schema, joint, table, target)]
    return np.concatenate(parts)[which]
