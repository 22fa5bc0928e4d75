"""Cross-validation that repeats the structure search in each fold."""

import warnings
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.comparison.held_out import score_held_out
from bayesbn.comparison.refits import assign_folds, strata, without_rows
from bayesbn.data.schema import Table
from bayesbn.data.source import Data
from bayesbn.engine.preparation import count_iterations
from bayesbn.errors import ConvergenceWarning, DataWarning
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.refitting import failures
from bayesbn.fitting.sampling import fit_rows
from bayesbn.inference.rows import log_predictive, scored_node, scored_rows
from bayesbn.learning.climbing import Climber
from bayesbn.learning.problem import Problem, read_problem
from bayesbn.learning.structure import IMPUTATIONS, RESTARTS, TABU, check_effort, search
from bayesbn.model.program import Program
from bayesbn.parallel import one_blas_thread, run_all
from bayesbn.seeds import Seed, make_rng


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
    given the nodes that describe their groups.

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
        The arguments of `learn_structure` from ``columns`` to ``max_parents``.

    Returns
    -------
    arviz.ELPDData
        Pointwise by row. Its ``p`` is the optimism of one more search and fit, on all rows.
    """
    problem, rng = read_problem(data, **settings), make_rng(random_seed)
    check_effort(restarts, tabu, imputations)
    count_iterations(draws, chains, tune)
    if problem.left_out:
        warnings.warn(problem.left_out, DataWarning, stacklevel=2)
    table, node = problem.table, scored_node(problem.schema, problem.table, target)
    fold = assign_folds(strata(problem.schema, table.group), folds, rng)
    sampler: dict[str, Any] = {"draws": draws, "chains": chains, "tune": tune}
    cores = 1 if cores is None and executor is not None else cores
    sampler |= {"target_accept": target_accept, "cores": cores}
    # The schema stays whole, so a state that a fold lacks can still be scored.
    splits = [(_without(problem, fold == f), table.take(fold == f)) for f in range(folds)]
    run = partial(_run, Climber(problem.constraints, tabu, restarts), imputations, sampler, node)
    seeds = rng.integers(2**63, size=folds + 1).tolist()
    tasks = [
        partial(run, training, held_out, seed)
        for (training, held_out), seed in zip([*splits, (problem, table)], seeds, strict=True)
    ]
    results = run_all(tasks, executor, progressbar, "Searching and fitting")
    scores = np.empty(len(table))
    for f in range(folds):
        scores[fold == f] = results[f][0]
    for message in failures([problems for _, problems in results]):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    rows = elpd.Pointwise(scores, results[-1][0] - scores)
    return elpd.to_arviz("kfold", rows, scored_rows(problem.schema, table, node), draws * chains)


def _without(problem: Problem, held_out: Array) -> Problem:
    schema = without_rows(problem.schema, problem.table, np.flatnonzero(held_out))
    return replace(problem, schema=schema, table=problem.table.take(~held_out))


def _run(
    climber: Climber,
    imputations: int,
    sampler: dict[str, Any],
    target: int | None,
    problem: Problem,
    held_out: Table,
    seed: int,
) -> tuple[Array, tuple[str, ...]]:
    rng = np.random.default_rng(seed)
    schema = search(problem, climber, imputations, rng).estimate.schema
    fit = fit_rows(Program.of(schema, problem.table), random_seed=rng, **sampler)
    with one_blas_thread():
        if held_out is problem.table:
            return log_predictive(schema, fit.joint, held_out, target), fit.verdict.problems
        return score_held_out(fit, held_out, target).scores, fit.verdict.problems
