"""Scores that come from fitting again without some rows."""

from collections.abc import Hashable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, log_mean, members_of
from bayesbn.comparison.held_out import HeldOut, score_held_out
from bayesbn.comparison.sequences import leave_out
from bayesbn.data.grouping import Grouping
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, listing, require_count
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.loo import elpd, level_values
from bayesbn.fitting.loo.by_sequence import BySequence
from bayesbn.fitting.loo.segments import refuse_refits
from bayesbn.fitting.refitting import THOROUGH, Refits, failures, refit, warn_of
from bayesbn.inference.levels.scores import row_chunks
from bayesbn.inference.rows import distinct_rows
from bayesbn.parallel import one_blas_thread, run_all
from bayesbn.posterior.groups import inside
from bayesbn.progress import heeds_progressbar
from bayesbn.seeds import Seed, make_rng

# What is scored unit by unit: a fit's rows, or its sequences.
type Scored = Fit | BySequence


@dataclass(frozen=True, eq=False)
class Validated:
    """Each row's held-out score, each fold's Monte Carlo error, and what went wrong."""

    rows: elpd.Pointwise
    errors: Array
    failed: list[str]
    unreached: list[str]

    @property
    def error(self) -> float:
        """The Monte Carlo error of the total."""
        return float(np.linalg.norm(self.errors))


def _leave_out(
    schema: Schema, table: Table, rows: Array, target: int | None, **settings: Any
) -> tuple[HeldOut, Array, tuple[str, ...]]:
    values = table.values.copy()
    values[rows] = np.nan
    kept = replace(table, values=values)
    fit = refit(without_rows(schema, kept, rows), kept, **settings)
    with one_blas_thread():
        levels = level_values.held_out(fit, table, rows) if target is None else np.zeros((1, 0))
        return score_held_out(fit, table.take(rows), target), levels, fit.verdict.problems


def without_rows(schema: Schema, table: Table, rows: Array) -> Schema:
    """Take some blanked rows out of the levels' sizes and means, which between terms read."""
    counts, groupings = np.ones(len(table), np.int64), []
    counts[rows] = 0
    for old in schema.groupings:
        level = schema.levels(table.group, old.column)
        new = old.describing(level, schema.variables, table.values, counts)
        sizes = tuple(np.bincount(level, counts, len(old)).astype(int).tolist())
        groupings.append(replace(new, sizes=sizes, constant=old.constant))
        groupings[-1].derived.update(old.derived)
    return replace(schema, groupings=tuple(groupings))


def strata(schema: Schema, group: Array) -> Array:
    """Number the rows' levels in the column that has most, outer level by outer level."""
    if not schema.groupings:
        return group
    finest = max(schema.groupings, key=lambda own: (len(own), own.column))
    outer = sorted(finest.outer, key=lambda column: len(schema.grouping(column)))
    levels = np.column_stack([schema.levels(group, column) for column in (*outer, finest.column)])
    return np.unique(levels, axis=0, return_inverse=True)[1]


def strata_of(scored: Scored) -> Array:
    """Give the `strata` of a fit's rows, or of sequences among the levels that hold several."""
    if isinstance(scored, Fit):
        return strata(scored.schema, scored.rows.group)
    refuse_refits(scored.sequences.table)
    return scored.sequences.strata()


def assign_folds(
    strata: Array, folds: int, rng: np.random.Generator, unit: Hashable = "row"
) -> Array:
    """Deal rows into folds at random, each stratum as evenly as it can be."""
    require_count("folds", folds, least=2)
    if folds > len(strata):
        raise ModelError(
            f"{folds} folds need at least as many {unit}s, and there are {len(strata)}."
        )
    fold = np.empty(len(strata), np.int64)
    fold[np.lexsort([rng.random(len(strata)), strata])] = np.arange(len(strata)) % folds
    return fold


def cross_validate(scored: Scored, fold: Array, target: int | None, refits: Refits) -> Validated:
    """Score every row, or sequence, by the fit that leaves out its fold."""
    fit = scored if isinstance(scored, Fit) else scored.fit
    folds, settings = members_of(fold), refits.settings(fit)
    seeds = make_rng(refits.random_seed).integers(2**63, size=len(folds)).tolist()
    tasks = [
        partial(_task(scored, rows, target), random_seed=seed, **settings)
        for rows, seed in zip(folds, seeds, strict=True)
    ]
    results = run_all(tasks, refits.executor, refits.progressbar, "Refitting")
    scores, unreached = np.zeros(len(fold)), np.zeros(len(fold), bool)
    levels = np.zeros((len(fold), results[0][1].shape[1]))
    for rows, (held_out, own, _) in zip(folds, results, strict=True):
        scores[rows], unreached[rows], levels[rows] = held_out.scores, held_out.unreached, own
    found = elpd.Pointwise(scores, _in_sample(scored, target) - scores)
    if levels.size:
        # A level that keeps some rows in every refit is left out as in LOO.
        found = level_values.with_levels(fit, found, "loo", refits.most_matches, levels)
        unreached |= np.asarray(found.pareto_k) > elpd.good_k(fit.joint.n_draws)
        found = replace(found, pareto_k=None, raw_k=None)
    units, lost = f"{scored.units.name}s", scored.units[unreached].tolist()
    doubt = (
        f"{unreached.sum():,} held-out {units} ({listing(lost, 5)}) lie "
        "too far from the others for a refit's draws to reach them, so their scores are likely "
        f"too low, by more than the Monte Carlo error. Check those {units}, or take more draws."
    )
    return Validated(
        found,
        np.array([held_out.error for held_out, *_ in results]),
        failures([problems for *_, problems in results]),
        [doubt] * bool(unreached.any()),
    )


def _task(scored: Scored, fold: Array, target: int | None) -> Any:
    if isinstance(scored, Fit):
        return partial(_leave_out, scored.schema, scored.rows, fold, target)
    scored.sequences.require_pooled()
    own = scored.sequences.own(scored.fit.parameters, fold)
    return partial(leave_out, scored.sequences, fold, target, own)


def _in_sample(fit: Scored, target: int | None) -> Array:
    if isinstance(fit, BySequence):
        return fit.in_sample(target)
    table, which = distinct_rows(fit.rows)
    found = np.zeros(len(table))
    for rows, log_prob in row_chunks(fit.schema, fit.joint, table, np.bincount(which), target):
        found[rows] = log_mean(log_prob)
    return found[which]


def check_new_groups(schema: Schema, grouping: Grouping | None) -> None:
    """Refuse a network that cannot predict a level of a column that it has not seen."""
    new, network = inside(schema, [grouping.column] if grouping else []), schema.resolved
    settings = ((name, network.settings(name)) for name in network.names)
    if apart := [name for name, own in settings if own.pooling == "none" and new & {*own.groups}]:
        raise ModelError(
            f"Leave-one-group-out cannot predict {listing(apart)} in a new group, since groups "
            "share nothing there (pooling='none'). Use partial pooling, or another criterion."
        )


def left_out(schemas: Iterable[Schema], column: str | None) -> list[Grouping | None]:
    """Give the column whose levels are to be left out, in each of some models that has it."""
    schemas, found = list(schemas), list[Grouping | None]()
    for schema in schemas:
        if column is None and len(columns := schema.network.groups) > 1:
            raise ModelError(
                f"Say which of {listing(columns)} to leave out, as in "
                f"group={next(iter(columns))!r}."
            )
        found.append(next((g for g in schema.groupings if column in (None, g.column)), None))
    if column is not None and all(own is None for own in found):
        max(schemas, key=lambda schema: len(schema.groupings)).grouping(column)
    if all(own is None or np.count_nonzero(own.sizes) < 2 for own in found):
        raise ModelError(
            "Leave-one-group-out needs a network with a group column and at least two groups. "
            "A completely pooled network can have one too: group=..., pooling='complete'."
        )
    return found


def levels_with_rows(fit: Scored, grouping: Grouping) -> tuple[Array, pd.Index]:
    """Give each row's position among a column's levels that have rows, and their labels."""
    refuse_refits(fit.rows if isinstance(fit, Fit) else fit.sequences.table)
    if isinstance(fit, Fit):
        level = fit.schema.levels(fit.rows.group, grouping.column)
    elif (level := fit.sequences.levels(grouping.column)).min() < 0:
        raise ModelError(
            f"With lags, whole sequences are left out, but some lie in several levels of "
            f"{grouping.column!r}. Leave out another column's levels, or use LOO or K-fold."
        )
    used, fold = np.unique(level, return_inverse=True)
    return fold, pd.Index([grouping.labels[level] for level in used], name=grouping.column)


def by_group(rows: elpd.Pointwise, group: Array) -> elpd.Pointwise:
    """Sum rows by group. Rows of one new group err together, so groups are the units."""
    return elpd.Pointwise(np.bincount(group, rows.elpd), np.bincount(group, rows.p))


@heeds_progressbar
def kfold(
    fit: Fit,
    folds: int = 10,
    *,
    target: str | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Any:
    """Cross-validate a fit by refitting it, with each group spread evenly over the folds.

    With several grouping columns, those are the groups of the column that has most. With lags,
    the folds hold whole sequences.

    Parameters
    ----------
    fit
        The fit, whose rows and sampler settings are used.
    folds
        The number of folds.
    target
        Score this node given the rest of its row, in place of the whole row.
    executor
        Any `concurrent.futures.Executor` on which to run the refits.
    random_seed
        Makes the result repeat, on any executor.
    progressbar
        Whether to show progress.

    Returns
    -------
    arviz.ELPDData
        Pointwise by row, or by sequence. ``mcse`` is the Monte Carlo error of ``elpd``.
    """
    rng, node = make_rng(random_seed), fit.target_node(target)
    scored = fit.by_sequence or fit
    fold = assign_folds(strata_of(scored), folds, rng, fit.units.name)
    found = cross_validate(scored, fold, node, Refits(executor, rng, progressbar))
    warn_of(found.failed, found.unreached)
    result = elpd.to_arviz("kfold", found.rows, fit.counted(node), fit.joint.n_draws, fit.units)
    result.mcse, result.warning = found.error, bool(found.unreached)
    return result


@heeds_progressbar
def leave_one_group_out(
    fit: Fit,
    *,
    group: str | None = None,
    target: str | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Any:
    """Refit without each group, and predict each of its rows as the first from a new group.

    With lags, each of its sequences is predicted in that way.

    Parameters
    ----------
    fit
        A fit with groups, none of whose nodes has ``pooling="none"``.
    group
        The grouping column, if there are several. Rows keep their fitted levels of crossed and
        coarser columns. A level of a structured column is predicted from the others.
    target, executor, random_seed, progressbar
        As for `kfold`.

    Returns
    -------
    arviz.ELPDData
        Pointwise by group, each the sum of its rows with the group's effects integrated out.
        ``mcse`` is the Monte Carlo error of ``elpd``, and ``mcse_i`` that of each group.
    """
    (grouping,) = left_out([fit.schema], group)
    assert grouping is not None
    check_new_groups(fit.schema, grouping)
    fold, index = levels_with_rows(fit.by_sequence or fit, grouping)
    refits = Refits(executor, random_seed, progressbar)
    found = cross_validate(fit.by_sequence or fit, fold, fit.target_node(target), refits)
    warn_of(found.failed, found.unreached)
    groups = by_group(found.rows, fold)
    result = elpd.to_arviz("logo", groups, np.ones(len(index), bool), fit.joint.n_draws)
    result.elpd_i = result.elpd_i.rename(row="group").assign_coords(group=list(index))
    result.mcse, result.warning = found.error, bool(found.unreached)
    result.mcse_i = result.elpd_i.copy(data=found.errors)
    return result


@heeds_progressbar
def reloo(
    fit: Fit,
    *,
    target: str | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Any:
    """Compute LOO, as `Fit.loo` does, with ten times its budget for repairs.

    Parameters
    ----------
    fit
        The fit.
    target, executor, random_seed, progressbar
        As for `kfold`.

    Returns
    -------
    arviz.ELPDData
        As from `Fit.loo`, with Pareto k 0 in the rows that were refitted.
    """
    node = fit.target_node(target)
    rows, failed = fit.repaired_loo(node, Refits(executor, random_seed, progressbar, THOROUGH))
    warn_of(failed, elpd.unrepaired(rows, fit.joint.n_draws, fit.units))
    return elpd.to_arviz("loo", rows, fit.counted(node, tallied=True), fit.joint.n_draws, fit.units)
