"""Cross-validation that repeats the structure search in each fold."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.comparison.held_out import score_held_out
from bayesbn.comparison.refits import assign_folds, strata, without_rows
from bayesbn.data.sequences import sequence_labels
from bayesbn.data.source import Data
from bayesbn.engine.preparation import count_iterations
from bayesbn.errors import AccuracyWarning, ConvergenceWarning, DataWarning
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.by_sequence import held_out
from bayesbn.fitting.refitting import failures
from bayesbn.fitting.sampling import fit_rows
from bayesbn.inference.rows import log_predictive, scored_node, scored_rows
from bayesbn.inference.sequences.scores import scored_sequences
from bayesbn.learning.climbing import Climber
from bayesbn.learning.problem import Problem, read_problem
from bayesbn.learning.structure import (
    IMPUTATIONS,
    RESTARTS,
    TABU,
    LearnedStructure,
    check_effort,
    search,
)
from bayesbn.model.program import Program
from bayesbn.parallel import one_blas_thread, run_all
from bayesbn.posterior.sequences import require_written
from bayesbn.progress import heeds_progressbar
from bayesbn.seeds import Seed, make_rng

# The scores, the fit's problems, and how many scores rest on few draws.
type _Fold = tuple[Array, tuple[str, ...], int]


@heeds_progressbar
def cross_validate_structure(
    data: Data,
    *,
    folds: int = 10,
    target: str | None = None,
    draws: int = 1000,
    chains: int = 4,
    tune: int = 300,
    cores: int | None = None,
    target_accept: float | None = None,
    restarts: int = RESTARTS,
    tabu: int = TABU,
    imputations: int = IMPUTATIONS,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **settings: Any,
) -> Any:
    """Score each row by a network that was both learned and fitted without its fold.

    LOO on the rows that chose a graph flatters it; this scores the whole procedure. With the same
    rows, group, ``folds`` and ``random_seed``, the folds are those of `kfold`. Rows are scored
    given the nodes that describe their groups. In a search for lags, whole sequences take the
    place of rows.

    Parameters
    ----------
    data
        A DataFrame, the path of a file, or a dictionary with one of these for each group.
    folds
        The number of folds. Each group is spread evenly over them.
    target
        Score this node given the rest of its row, in place of the whole row.
    draws, chains, tune, cores, target_accept
        As for `fit`. On an executor, each fit uses one core by default.
    restarts, tabu, imputations
        As for `learn_structure`.
    executor
        Any `concurrent.futures.Executor` on which to run the folds.
    random_seed
        Makes the result repeat, on any executor.
    progressbar
        Whether to show progress, on standard error.
    **settings
        The arguments of `learn_structure` from ``columns`` to ``max_lag``.

    Returns
    -------
    arviz.ELPDData
        Pointwise by row, or by sequence. Its ``p`` is the optimism of one more search and fit,
        on all rows.
    """
    problem, rng = read_problem(data, **settings), make_rng(random_seed)
    check_effort(restarts, tabu, imputations)
    count_iterations(draws, chains, tune)
    if problem.left_out:
        warnings.warn(problem.left_out, DataWarning, stacklevel=3)
    whole, units = problem.panel or problem, None
    node = scored_node(whole.schema, whole.table, target)
    require_written(whole.schema, [] if node is None else [node])
    if problem.panel:
        sequences = problem.panel.under(whole.schema.network)
        sequences.require_pooled()
        fold = assign_folds(sequences.strata(), folds, rng, "sequence")
        counted = scored_sequences(whole.schema, whole.table, node)
        units = sequence_labels(whole.schema, whole.table)
    else:
        fold = assign_folds(strata(whole.schema, whole.table.group), folds, rng)
        counted = scored_rows(whole.schema, whole.table, node)
    sampler: dict[str, Any] = {"draws": draws, "chains": chains, "tune": tune}
    cores = 1 if cores is None and executor is not None else cores
    sampler |= {"target_accept": target_accept, "cores": cores}
    find = partial(
        search, climber=Climber(problem.constraints, tabu, restarts), imputations=imputations
    )
    run = partial(_by_sequence if problem.panel else _by_row, problem, find, sampler, node)
    seeds = rng.integers(2**63, size=folds + 1).tolist()
    # The last fold is empty, and its fit scores all that it has seen.
    tasks = [partial(run, fold == f, np.random.default_rng(seed)) for f, seed in enumerate(seeds)]
    results = run_all(tasks, executor, progressbar, "Searching and fitting")
    scores = np.empty(len(fold))
    for f in range(folds):
        scores[fold == f] = results[f][0]
    for message in failures([problems for _, problems, _ in results]):
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if unreached := sum(count for *_, count in results):
        warnings.warn(
            f"The scores of {unreached:,} held-out sequences rest on few draws, and are likely too "
            "low. Take more draws.",
            AccuracyWarning,
            stacklevel=3,
        )
    rows = elpd.Pointwise(scores, results[-1][0] - scores)
    return elpd.to_arviz("kfold", rows, counted, draws * chains, units)


def _by_row(
    problem: Problem,
    find: Callable[..., LearnedStructure],
    sampler: dict[str, Any],
    target: int | None,
    out: Array,
    rng: np.random.Generator,
) -> _Fold:
    # The states stay whole, so one that a fold lacks can still be scored.
    table, schema = problem.table, problem.schema
    schema = without_rows(schema, table, np.flatnonzero(out)) if out.any() else schema
    training = replace(problem, schema=schema, table=table.take(~out))
    schema = find(training, rng=rng).estimate.schema
    fit = fit_rows(Program.of(schema, training.table), random_seed=rng, **sampler)
    with one_blas_thread():
        if not out.any():
            return log_predictive(schema, fit.joint, table, target), fit.verdict.problems, 0
        return score_held_out(fit, table.take(out), target).scores, fit.verdict.problems, 0


def _by_sequence(
    problem: Problem,
    find: Callable[..., LearnedStructure],
    sampler: dict[str, Any],
    target: int | None,
    out: Array,
    rng: np.random.Generator,
) -> _Fold:
    assert problem.panel is not None
    table, fold = problem.panel.table, np.flatnonzero(out)
    panel = replace(problem.panel, table=table.take(~out[table.sequence]))
    schema, windows, _ = panel.windows()
    network = find(replace(problem, schema=schema, table=windows, panel=panel), rng=rng).network
    sequences = problem.panel.under(network)
    fit = fit_rows(
        Program.of(sequences.schema, sequences.without(fold)), random_seed=rng, **sampler
    )
    with one_blas_thread():
        if not out.any():
            seen = sequences.log_prob(sequences.joint(fit.parameters), sequences.table, target)
            return log_mean(seen), fit.verdict.problems, 0
        own = sequences.own(fit.parameters, fold)
        scores, reached, _ = held_out(sequences, fit, fold, target, own)
    return scores.sum(axis=1), fit.verdict.problems, int((~reached.all(axis=1)).sum())
