"""Scoring and completing new rows, which may have gaps in given columns that the fit had whole."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from bayesbn.arrays import Array, choose, chunks, log_mean
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference import rows as row_likelihood
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.covariates import Covariates, lacking_cells, pair_up, require
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.drawing import complete_levels
from bayesbn.inference.levels.scores import add_levels, held_out_chunks, tied_chunks
from bayesbn.inference.levels.values import (
    fitted_values,
    of_levels,
    tied_rows,
    with_known,
    with_shared,
)
from bayesbn.inference.rows import CHUNK, distinct_rows, log_standard, without
from bayesbn.inference.simulation import complete_rows


def log_likelihood(
    schema: Schema, joint: Joint, table: Table, covariates: Covariates | None
) -> Array:
    """Give the (row, draw) log-likelihoods in the user's units, which add up to that of all rows.

    A level's value that the rows lack is taken from the fit, and is not scored.
    """
    if not of_levels(schema).any():
        return _log_alone(schema, joint, table, covariates)
    table, own = with_known(schema, table), with_shared(schema, table)
    result, tied = np.empty((len(table), joint.n_draws)), tied_rows(schema, table)
    if not tied.all():
        result[~tied] = _log_alone(schema, joint, table.take(~tied), covariates)
    first, which = row_likelihood.first_rows(table)
    counts = np.bincount(which)
    for rows, log_prob in tied_chunks(schema, joint, table.take(first), counts, adding_up=True):
        result[first[rows]] = log_prob
    result[tied] = result[first[which[tied]]]
    add_levels(schema, joint, table, np.isnan(own.values), result, by_draw=True)
    return result


def _log_alone(schema: Schema, joint: Joint, table: Table, covariates: Covariates | None) -> Array:
    lacking = lacking_cells(joint.structure, table, joint.structure.unmodelled)
    if not lacking.any():
        return row_likelihood.log_likelihood(schema, joint, table)
    covariates = require(covariates, joint.structure, lacking)
    standard = replace(table, values=schema.standardise(table.values))
    result = np.full((len(table), joint.n_draws), -np.inf)
    for pairs in pair_up(covariates, standard, lacking, CHUNK / joint.n_draws):
        cases = Cases.of(joint.structure, pairs.table)
        found = pairs.by_row(row_likelihood.stack(row_likelihood.log_cases(schema, joint, cases)))
        own = logsumexp(found + pairs.log_shares[:, None], axis=1)
        result[pairs.rows] = np.logaddexp(result[pairs.rows], own)
    return result


def log_predictive(
    schema: Schema,
    joint: Joint,
    table: Table,
    target: int | None,
    covariates: Covariates | None,
    fitted: Table | None = None,
) -> Array:
    """Give each row's log posterior predictive density, or its target's given the rest.

    A level's value is scored only if the fit had not seen it. Where no row has it, each is
    predicted with what the ``fitted`` rows tell of it.
    """
    if not of_levels(schema).any():
        return _predict_alone(schema, joint, table, target, covariates)
    table = with_known(schema, table)
    result, tied = np.empty(len(table)), tied_rows(schema, table)
    if not tied.all():
        result[~tied] = _predict_alone(schema, joint, table.take(~tied), target, covariates)
    for rows, log_prob in held_out_chunks(schema, joint, table, fitted, target):
        result[rows] = log_mean(log_prob)
    if target is None:
        known = ~np.isnan(fitted_values(schema, table.group))
        add_levels(schema, joint, table, known, result, by_draw=False)
    return result


def _predict_alone(
    schema: Schema, joint: Joint, table: Table, target: int | None, covariates: Covariates | None
) -> Array:
    if not lacking_cells(joint.structure, table, joint.structure.unmodelled).any():
        return row_likelihood.log_predictive(schema, joint, table, target)
    (table, which), parts = distinct_rows(table), []
    for rows in chunks(len(table), CHUNK / joint.n_draws):
        found = _log_alone(schema, joint, table.take(rows), covariates)
        if target is not None:
            found -= _log_alone(schema, joint, without(table.take(rows), target), covariates)
        parts.append(log_mean(found))
    return np.concatenate(parts)[which]


def complete(
    schema: Schema,
    joint: Joint,
    table: Table,
    covariates: Covariates | None,
    rng: np.random.Generator,
) -> Array:
    """Draw the gaps of rows in the user's units, as standardised (draw, row, node) values."""
    table = with_known(schema, table)
    table = replace(table, values=schema.standardise(table.values))
    by_row = partial(_complete_alone, covariates=covariates, rng=rng)
    return complete_levels(schema, joint, table, by_row, rng)


def _complete_alone(
    joint: Joint, table: Table, covariates: Covariates | None, rng: np.random.Generator
) -> Array:
    """Do what `complete_rows` does, after choosing a fitted row for the given values."""
    structure, everything = joint.structure, range(table.values.shape[1])
    lacking = lacking_cells(structure, table, structure.unmodelled, everything)
    if not len(rows := np.flatnonzero(lacking.any(axis=1))):
        return complete_rows(joint, table, rng)
    covariates, filled = (
        require(covariates, structure, lacking),
        np.tile(table.values, (joint.n_draws, 1, 1)),
    )
    best = np.full((len(rows), joint.n_draws), -np.inf)
    for pairs in pair_up(
        covariates, table.take(rows), lacking[rows], CHUNK / max(joint.n_draws, 200)
    ):
        cases = Cases.of(structure, pairs.table).conditioned()
        scores = pairs.by_row(log_standard(joint, cases)[0]) + pairs.log_shares[:, None]
        picks, total = choose(scores, rng, axis=1), logsumexp(scores, axis=1)
        total += rng.gumbel(size=total.shape)
        row, draw = np.nonzero(total > best[pairs.rows])
        filled[draw, rows[pairs.rows[row]]] = pairs.by_row(pairs.table.values)[
            row, picks[row, draw]
        ]
        best[pairs.rows] = np.maximum(best[pairs.rows], total)
    require_possible(best.min(axis=1), table.names[rows])
    return np.concatenate(
        [
            complete_rows(joint.take(slice(draw, draw + 1)), replace(table, values=values), rng)
            for draw, values in enumerate(filled)
        ]
    )
