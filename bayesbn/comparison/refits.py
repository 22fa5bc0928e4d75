"""Scores that come from fitting again without some rows."""

import warnings
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.regression import regressions
from bayesbn.data.schema import Schema, Table
from bayesbn.errors import ConvergenceWarning, LimitError, ModelError, listing, require_count
from bayesbn.parallel import run_all
from bayesbn.posterior import elpd
from bayesbn.posterior.fit import Fit
from bayesbn.posterior.fitting import fit_rows
from bayesbn.posterior.model import Seed, make_rng
from bayesbn.posterior.rows import log_predictive
from bayesbn.spec.network import Network

_MOST_REFITS = 200


@dataclass(frozen=True)
class Refits:
    """How to run refits. The same seed gives the same results on any executor."""

    executor: Executor | None = None
    random_seed: Seed = None
    progressbar: bool = False

    def score(
        self, fit: Fit, held_out: Sequence[Array], target: int | None, keep_rest: bool = False
    ) -> tuple[Array, list[str]]:
        """Give each held-out row's log predictive density, and what went wrong in any refit.

        With ``keep_rest``, only the target's cells are held out, as in PSIS-LOO of a target.
        """
        seeds = make_rng(self.random_seed).integers(2**63, size=len(held_out)).tolist()
        settings = {key: fit.settings[key] for key in ("draws", "chains", "tune")}
        settings["cores"] = None if self.executor is None else 1
        tasks = [
            partial(
                _refit, fit.schema, fit.rows, rows, target, keep_rest, random_seed=seed, **settings
            )
            for rows, seed in zip(held_out, seeds, strict=True)
        ]
        results = run_all(tasks, self.executor, self.progressbar, "Refitting")
        scores = np.zeros(len(fit.rows))
        for rows, (values, _) in zip(held_out, results, strict=True):
            scores[rows] = values
        bad = [problems for _, problems in results if problems]
        return scores, [
            f"{len(bad)} of {len(results)} refits failed their checks. {bad[0][0]}"
        ] if bad else []


def _refit(
    schema: Schema, table: Table, rows: Array, target: int | None, keep_rest: bool, **settings: Any
) -> tuple[Array, tuple[str, ...]]:
    # The schema stays whole, so a group with no rows left gets its effects from the population.
    values = table.values.copy()
    values[rows, target if keep_rest and target is not None else slice(None)] = np.nan
    fit = fit_rows(regressions(schema), replace(table, values=values), **settings)
    return log_predictive(schema, fit.joint, table.take(rows), target), fit.verdict.problems


def assign_folds(strata: Array, folds: int, rng: np.random.Generator) -> Array:
    """Deal rows into folds at random, each stratum as evenly as it can be."""
    require_count("folds", folds, least=2)
    if folds > len(strata):
        raise ModelError(f"{folds} folds need at least as many rows, and there are {len(strata)}.")
    fold = np.empty(len(strata), np.int64)
    fold[np.lexsort([rng.random(len(strata)), strata])] = np.arange(len(strata)) % folds
    return fold


def held_out_scores(
    fit: Fit, fold: Array, target: int | None, refits: Refits
) -> tuple[elpd.Pointwise, list[str]]:
    """Score every row by the fit that leaves out its fold."""
    scores, problems = refits.score(
        fit, [np.flatnonzero(fold == f) for f in np.unique(fold)], target
    )
    return elpd.Pointwise(
        scores, log_predictive(fit.schema, fit.joint, fit.rows, target) - scores
    ), problems


def refitted_loo(fit: Fit, target: int | None, refits: Refits) -> tuple[elpd.Pointwise, list[str]]:
    """Replace PSIS-LOO by an exact refit in each row where Pareto k is too high."""
    loo = fit.pointwise("loo", target)
    pareto_k = np.array(loo.pareto_k)
    rows = np.flatnonzero(pareto_k > elpd.good_k(fit.joint.n_draws))
    if len(rows) > _MOST_REFITS:
        raise LimitError(
            f"{len(rows):,} rows have a high Pareto k; at most {_MOST_REFITS} are refitted. "
            "K-fold cross-validation is far cheaper here."
        )
    scores, problems = refits.score(fit, list(rows[:, None]), target, keep_rest=True)
    exact = loo.elpd.copy()
    exact[rows], pareto_k[rows] = scores[rows], 0
    return replace(loo, elpd=exact, p=loo.p + loo.elpd - exact, pareto_k=pareto_k), problems


def check_new_groups(network: Network) -> None:
    """Refuse a network that cannot predict a group that it has not seen."""
    if apart := [name for name in network.names if network.settings(name).pooling == "none"]:
        raise ModelError(
            f"Leave-one-group-out cannot predict {listing(apart)} in a new group, since groups "
            "share nothing there (pooling='none'). Use partial pooling, or another criterion."
        )


def check_groups(n_groups: int) -> None:
    """Refuse a fit that has no groups to leave out."""
    if n_groups < 2:
        raise ModelError(
            "Leave-one-group-out needs a network with a group column and at least two groups. "
            "A completely pooled network can have one too: group=..., pooling='complete'."
        )


def by_group(rows: elpd.Pointwise, group: Array) -> elpd.Pointwise:
    """Sum rows by group. Rows of one new group err together, so groups are the units."""
    return elpd.Pointwise(np.bincount(group, rows.elpd), np.bincount(group, rows.p))


def _warn(problems: Sequence[str]) -> None:
    for problem in problems:
        warnings.warn(problem, ConvergenceWarning, stacklevel=3)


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
        Pointwise by row.
    """
    rng, node = make_rng(random_seed), fit.target_node(target)
    fold = assign_folds(fit.rows.group, folds, rng)
    rows, problems = held_out_scores(fit, fold, node, Refits(executor, rng, progressbar))
    _warn(problems)
    return elpd.to_arviz("kfold", rows, fit.counted(node), fit.joint.n_draws)


def leave_one_group_out(
    fit: Fit,
    *,
    target: str | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Any:
    """Refit without each group, and predict each of its rows as the first from a new group.

    Parameters
    ----------
    fit
        A fit with groups, none of whose nodes has ``pooling="none"``.
    target, executor, random_seed, progressbar
        As for `kfold`.

    Returns
    -------
    arviz.ELPDData
        Pointwise by group, each the sum of its rows with the group's effects integrated out.
    """
    check_groups(len(fit.groups))
    check_new_groups(fit.network)
    refits = Refits(executor, random_seed, progressbar)
    rows, problems = held_out_scores(fit, fit.rows.group, fit.target_node(target), refits)
    _warn(problems)
    groups = by_group(rows, fit.rows.group)
    result = elpd.to_arviz("logo", groups, np.ones(len(fit.groups), bool), fit.joint.n_draws)
    result.elpd_i = result.elpd_i.rename(row="group").assign_coords(group=list(fit.groups))
    return result


def reloo(
    fit: Fit,
    *,
    target: str | None = None,
    executor: Executor | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Any:
    """Compute LOO, refitting exactly for each row whose Pareto k is too high.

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
    rows, problems = refitted_loo(fit, node, Refits(executor, random_seed, progressbar))
    _warn(problems)
    return elpd.to_arviz("loo", rows, fit.counted(node), fit.joint.n_draws)
