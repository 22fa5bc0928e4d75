"""Checks of each node's assumptions against the fitted rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.criticism import advice, rows, shape
from bayesbn.criticism.battery import Check, Fitted, family_checks, term_checks, unused_lag
from bayesbn.criticism.scores import affordable
from bayesbn.criticism.trials import best_trial
from bayesbn.data.table import Table
from bayesbn.display import Estimates
from bayesbn.errors import ModelError, require_count
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.drawing import complete_levels
from bayesbn.inference.simulation import complete_cases
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.progress import counting
from bayesbn.seeds import Seed, make_rng
from bayesbn.spec.lags import Lag
from bayesbn.spec.network import Network

# A trial stands in for a curve by a polynomial of this degree in the parent's ranks.
_DEGREE = 6
# It gives each group a slope of its own only if there are so many rows for each.
_ROWS_FOR_A_SLOPE = 10


def check_nodes(
    fit: Draws,
    nodes: str | Sequence[str] | None = None,
    *,
    level: float = 0.05,
    draws: int = 20,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Test each node's assumptions, and name the way out where one fails.

    Numeric nodes are checked against their own family: for two humps, skew and tails, for too many
    zeros, for dispersion if the family has no scale, and for a spread that depends on a parent. If
    one of those fails, the built-in families are tried, and the best is advised. Ordinal nodes
    are checked for proportional odds. All are checked for interactions that are left out,
    curvature in a numeric parent, and differences between the groups of each column that they have
    no effects of. Where only the intercept varies by a column, each parent's effect is checked for
    varying too. Gaps and latent nodes are filled in under each draw, so the checks hold under
    missingness at random. A node of a group's level counts once in each level. With lags,
    each node is also checked for the first earlier value of its own that it leaves out.

    Parameters
    ----------
    fit
        A fit that has its rows. Of more than 5,000 rows, that many are used.
    nodes
        The nodes to check. By default, all. Start regressions of 20 rows or more go with theirs.
    level
        The most chance that a right model gets any flag at all.
    draws
        The number of posterior draws to test under.
    random_seed
        Makes the result repeat.

    Returns
    -------
    pandas.DataFrame
        Indexed by node, check and the term concerned. ``p_value`` is twice the median over the
        draws, or NaN if there are too few rows or too many parameters to test. ``flagged``
        applies Holm's correction over the table, and flagged rows have a ``finding``,
        ``advice`` and the ``settings`` that `apply_advice` would change.
    """
    require_settings(fit, "Checking nodes", level, draws)
    named, rng = rows.chosen_nodes(fit.schema, nodes), make_rng(random_seed)
    table, picks = rows.some_rows(fit, rng), rows.spaced_draws(fit, draws)
    chosen = map(
        fit.regressions.__getitem__, rows.with_starts(fit.schema, named, table, shape.LEAST_ROWS)
    )
    checks = {
        node: _checks(node, table)
        for node in chosen
        if node.n_predictors and not node.variable.given
    }
    # Where a node and all its descendants are missing, filling it in would only add noise.
    cases, results = Cases.of(fit.joint.structure, table, uncensor=True), defaultdict(list)

    def complete(joint: Joint, some: Table) -> Array:
        return complete_cases(joint, Cases.of(joint.structure, some, uncensor=True), rng)

    with one_blas_thread():
        if table.step is None:
            completed = complete_levels(fit.schema, fit.joint.take(picks), table, complete, rng)
        else:
            completed = rows.completed(fit, table, picks, named, rng)
        for draw, values in zip(counting(picks, "Checking nodes"), completed, strict=True):
            whole = replace(table, values=values)
            for node, own in checks.items():
                fitted = fitted_node(fit, node, draw, whole, cases.active[:, node.node], table)
                found = fitted.run(own, rng) if fitted else [(np.nan, np.nan)] * len(own)
                for check, result in zip(own, found, strict=True):
                    results[node, check].append(result)
        medians = {key: np.median(found, axis=0) for key, found in results.items()}
        # Each draw's p-value is uniform, and twice their median is a p-value however they depend.
        p_values = np.minimum(1, 2 * np.array([p for p, _ in medians.values()]))
        flagged, failed = holm(p_values, level), defaultdict[Regression, dict](dict)
        for ((node, check), (_, size)), flag in zip(medians.items(), flagged, strict=True):
            failed[node] |= {check: size} if flag else {}
        words = {}
        for node, own_failed in counting(failed.items(), "Trying remedies"):
            seen = ~np.isnan(table.values[:, node.node]) | node.variable.latent
            seen &= table.step is None or cases.active[:, node.node]
            fitted = fitted_node(fit, node, picks[-1], whole, seen, table) if own_failed else None
            words[node] = _advise(node, own_failed, fitted, level / len(p_values), rng)
    return _tabulate(list(medians), p_values, failed, words)


def apply_advice(fit: Draws, checks: pd.DataFrame | None = None) -> Network:
    """Give the network with the settings that its failed checks advise.

    Parameters
    ----------
    fit
        A fit that has its rows.
    checks
        What `check_nodes` returned, or the rows of it to act on. By default the checks are run.

    Returns
    -------
    Network
        Fit it, check it again, and compare it with the first.
    """
    checks = check_nodes(fit) if checks is None else checks
    if not (isinstance(checks, pd.DataFrame) and "settings" in checks):
        raise ModelError("checks must be the table that check_nodes() returns.")
    found = [(name, own) for (name, *_), own in checks["settings"].items() if own]
    return advice.applied(fit.network, found)


def require_settings(fit: Draws, action: str, level: float, draws: int) -> None:
    """Refuse arguments that no check can run with."""
    rows.require_draws(fit, action)
    require_count("draws", draws)
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ModelError(f"level must lie between 0 and 1, not {level!r}.")


def _checks(node: Regression, table: Table) -> list[Check]:
    values = table.values[:, node.node]
    least = node.variable.in_units(np.nanmin(values, initial=np.inf, keepdims=True))
    at_zero = bool(abs(least[0]) < 1e-12 * node.variable.scale)
    return [*family_checks(node, node.response, node.by_parents, at_zero), *term_checks(node)]


def fitted_node(
    fit: Draws, node: Regression, draw: int, whole: Table, marked: Array, table: Table
) -> Fitted | None:
    """Give a node under one draw in some of the ``whole`` completed rows, if it can be tested."""
    counted, earlier = rows.counted_rows(node, whole, marked), None
    part, n = whole.take(counted), len(counted)
    if lag := unused_lag(node):
        earlier = rows.earlier(whole.values[:, node.node], whole, lag)[counted]
    if n < shape.LEAST_ROWS or not affordable(n, node.n_states, node.n_predictors):
        return None
    own = fit.parameters[node.node].draws(slice(draw, draw + 1))
    eta, aux = (x[..., 0] for x in rows.predictors(node, own, part.values[None], part.group))
    small = affordable(n, node.n_states, node.n_predictors * node.design.width)
    design = node.design.matrix(part.values) if small else None
    step = rows.resolution(table.values[:, node.node])
    by_group = rows.aux_effects(node, own, part.group)[..., 0]
    return Fitted(node, node.response, part, eta, aux, design, step, by_group, earlier)


def _advise(
    node: Regression,
    failed: dict[Check, float],
    fitted: Fitted | None,
    enough: float,
    rng: np.random.Generator,
) -> dict[Check, advice.Advice]:
    """Advise on a node's failed checks. Those of its family set each other off, so go together."""
    of_family = [check for check in failed if check.of_shape or check.kind == "spread"]
    found = {check: advice.term_advice(node, check) for check in failed if check not in of_family}
    if of_family:
        trial = None
        if fitted is not None and fitted.design is not None:
            added = [np.zeros((len(fitted.table), 0)), *(_added(check, fitted) for check in found)]
            trial = best_trial(fitted, np.hstack(added), enough, rng)
        passes = trial is not None and trial.p_value > enough
        found |= dict.fromkeys(of_family, advice.family_advice(node, trial, passes, failed))
    return found


def _added(check: Check, fitted: Fitted) -> Array:
    """Give columns like those that the advice of a check adds."""
    n = len(fitted.table)
    if not fitted.affords(check):
        return np.zeros((n, 0))
    if check.kind == "slopes by group":
        columns, groups = fitted.columns(check), Check("groups", column=check.column)
        width = columns.shape[1] * groups.width(fitted.node.schema)
        if not affordable(n, fitted.node.n_states, width) or width > n / _ROWS_FOR_A_SLOPE:
            return np.zeros((n, 0))
        return (columns[:, :, None] * fitted.columns(groups)[:, None]).reshape(n, -1)
    if check.kind != "curvature":
        return fitted.columns(check)
    ranks = pd.Series(fitted.table.values[:, check.parents[0]]).rank(pct=True).to_numpy()
    return np.column_stack(
        [
            np.polynomial.legendre.legvander(2 * ranks - 1, _DEGREE),
            fitted.columns(check),
        ]
    )


def holm(p_values: Array, level: float) -> Array:
    """Flag p-values so that the chance of any false flag is at most ``level``. NaN is not one."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    flagged = np.zeros(len(p_values), bool)
    passed = p_values[order] * np.arange(len(order), 0, -1) <= level
    flagged[order] = np.logical_and.accumulate(passed)
    return flagged


def _tabulate(
    keys: list[tuple[Regression, Check]],
    p_values: Array,
    failed: dict[Regression, dict[Check, float]],
    words: dict[Regression, dict[Check, advice.Advice]],
) -> pd.DataFrame:
    index, lines = [], []
    for (node, check), p_value in zip(keys, p_values, strict=True):
        parents = [node.schema.variables[parent].name for parent in check.parents]
        parents = [Lag(name, name, check.lag).copy for name in parents] if check.lag else parents
        column = check.column if len(node.schema.groupings) > 1 else ""
        term = " by ".join(filter(None, [":".join(parents), column]))
        index.append((node.name, check.kind, term))
        flagged, own = check in failed[node], words[node].get(check, advice.Advice(""))
        finding = advice.finding(node, check, failed[node][check]) if flagged else ""
        lines.append((p_value, flagged, finding, own.words, own.settings))
    return Estimates(
        lines,
        pd.MultiIndex.from_tuples(index, names=["node", "check", "term"]),
        ["p_value", "flagged", "finding", "advice", "settings"],
    ).astype({"p_value": float, "flagged": bool})
