"""Checks of each node's assumptions against the fitted rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Real

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.criticism import rows, shape
from bayesbn.criticism.advice import explain
from bayesbn.criticism.residuals import normal_scores
from bayesbn.criticism.scores import Scores, affordable
from bayesbn.data.schema import Table
from bayesbn.errors import ModelError, require_count
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import contrasts
from bayesbn.inference.cases import Cases
from bayesbn.inference.simulation import complete_cases
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.seeds import Seed, make_rng
from bayesbn.terms.product import Product

# Each of these faults distorts those after it, so the cure of the first serves for all.
_SHAPES = {
    "dispersion": shape.dispersion,
    "two humps": shape.humps,
    "skew": shape.skew,
    "tails": shape.tails,
}
# Standardised parents are held within this, so that no outlier decides a test alone.
_REACH = 3.0


@dataclass(frozen=True)
class _Check:
    """One question about a node, and the parents that it concerns."""

    kind: str
    parents: tuple[int, ...] = ()

    def parameters(self, node: Regression) -> slice:
        """Give those that it would let vary, among the predictors and then the auxiliaries."""
        first = node.n_predictors
        if self.kind not in ("proportional odds", "spread"):
            return slice(0, first)
        return slice(first, first + (1 if node.response.scaled else node.n_aux))


def check_nodes(
    fit: Draws,
    nodes: str | Sequence[str] | None = None,
    *,
    level: float = 0.05,
    draws: int = 20,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Test each node's assumptions, and name the way out where one fails.

    Numeric nodes are checked against their own family: for two humps, skew and tails, for
    dispersion if the family has no scale, and for a spread that depends on a parent. Ordinal nodes
    are checked for proportional odds. All are checked for interactions that are left out,
    curvature in a numeric parent and, if completely pooled, differences between groups. Gaps and
    latent nodes are filled in under each draw, so the checks hold under missingness at random.

    Parameters
    ----------
    fit
        A fit that has its rows. Of more than 5,000 rows, that many are used.
    nodes
        The nodes to check. By default, all.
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
        applies Holm's correction over the table, and flagged rows have a ``finding`` and
        ``advice``.
    """
    rows.require_draws(fit, "Checking nodes")
    require_count("draws", draws)
    if not (isinstance(level, Real) and 0 < level < 1):
        raise ModelError(f"level must lie between 0 and 1, not {level!r}.")
    chosen = [fit.regressions[node] for node in rows.chosen_nodes(fit.schema, nodes)]
    rng = make_rng(random_seed)
    table, picks = rows.some_rows(fit, rng), rows.spaced_draws(fit, draws)
    # Where a node and all its descendants are missing, filling it in would only add noise.
    cases, results = Cases.of(fit.joint.structure, table), defaultdict(list)
    with one_blas_thread():
        completed = complete_cases(fit.joint.take(picks), cases, rng)
        for draw, values in zip(picks, completed, strict=True):
            whole = Table(values, table.group, table.names)
            for node in (node for node in chosen if node.n_predictors):
                step = rows.resolution(table.values[:, node.node])
                part = whole.take(cases.active[:, node.node])
                own = fit.parameters[node.node].draws(slice(draw, draw + 1))
                for check, *result in _run(node, own, part, step, rng):
                    results[node, check].append(result)
    return _tabulate({key: np.median(found, axis=0) for key, found in results.items()}, level)


def _shape_checks(node: Regression) -> list[_Check]:
    # A scale is fitted to the residuals' variance, which then has nothing left to show.
    kinds = [kind for kind in _SHAPES if kind != "dispersion" or not node.response.scaled]
    return [] if node.response.discrete else list(map(_Check, kinds))


def _term_checks(node: Regression) -> Iterator[_Check]:
    schema = node.schema
    parents = [parent for parent in schema.parents[node.node] if schema.sizes[parent] != 1]
    for parent in parents if node.n_aux else ():
        if not (node.by_parents and schema.sizes[parent]):
            yield _Check("proportional odds" if node.response.discrete else "spread", (parent,))
    present = {frozenset(term.parents) for term in node.design.terms}
    for pair in combinations(parents, 2):
        if frozenset(pair) not in present:
            yield _Check("interaction", pair)
    yield from (_Check("curvature", (parent,)) for parent in node.design.continuous)
    if len(schema.groups) > 1 and node.pooling == "complete":
        yield _Check("groups")


def _columns(node: Regression, check: _Check, table: Table) -> Array:
    """Give the (row, column) terms that a check would add."""
    if check.kind == "groups":
        return contrasts(len(node.schema.groups))[table.group] * np.sqrt(2)
    term, by_node = Product(node.schema, check.parents), table.values.T
    codes = {p: by_node[p].astype(int) for p in check.parents if node.schema.sizes[p]}
    columns = term.design(codes) * np.sqrt(2) ** len(codes)
    for value in (by_node[parent] for parent in check.parents if parent not in codes):
        # Declared centres and scales need not be near the data's.
        score = np.clip((value - value.mean()) / (value.std() or 1), -_REACH, _REACH)
        columns = columns * score[:, None]
    return columns**2 / 2 if check.kind == "curvature" else columns


def _width(node: Regression, check: _Check) -> int:
    parameters, term = check.parameters(node), Product(node.schema, check.parents)
    columns = len(node.schema.groups) - 1 if check.kind == "groups" else term.width
    return (parameters.stop - parameters.start) * columns


def _run(
    node: Regression, draw: Parameters, table: Table, step: float, rng: np.random.Generator
) -> Iterator[tuple[_Check, float, float]]:
    """Yield a node's checks under one draw, each with its p-value and the size of the misfit."""
    n, shapes, checks = len(table), _shape_checks(node), list(_term_checks(node))
    if n < shape.LEAST_ROWS or not affordable(n, node.n_states, node.n_predictors):
        yield from ((check, np.nan, np.nan) for check in shapes + checks)
        return
    eta, aux = (own[..., 0] for own in rows.predictors(node, draw, table.values[None], table.group))
    value, scores = table.values[:, node.node], None
    if isinstance(node.response, Numeric):
        z = normal_scores(node.response, eta, aux, value, step, rng)
        yield from ((check, *_SHAPES[check.kind](z)) for check in shapes)
    if checks and affordable(n, node.n_states, node.n_predictors * node.design.width):
        scores = Scores(node.response, eta, aux, value, node.design.matrix(table.values), rng)
    for check in checks:
        if scores is not None and affordable(n, node.n_states, _width(node, check)):
            yield check, scores.test(_columns(node, check, table), check.parameters(node)), np.nan
        else:
            yield check, np.nan, np.nan


def _holm(p_values: Array, level: float) -> Array:
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    flagged = np.zeros(len(p_values), bool)
    passed = p_values[order] * np.arange(len(order), 0, -1) <= level
    flagged[order] = np.logical_and.accumulate(passed)
    return flagged


def _tabulate(results: dict[tuple[Regression, _Check], Array], level: float) -> pd.DataFrame:
    # Each draw's p-value is uniform, and twice their median is a p-value however they depend.
    p_values = np.minimum(1, 2 * np.array([p for p, _ in results.values()]))
    flagged = _holm(p_values, level)
    failed = {key for key, flag in zip(results, flagged, strict=True) if flag}
    index, words = [], []
    for (node, check), (_, size) in results.items():
        parents = [node.schema.variables[parent].name for parent in check.parents]
        index.append((node.name, check.kind, ":".join(parents)))
        finding, advice = explain(node, check.kind, parents, size)
        if check.kind in _SHAPES and (node, check) in failed:
            cause = next(c for c in map(_Check, _SHAPES) if (node, c) in failed)
            advice = explain(node, cause.kind, [], results[node, cause][1])[1]
        words.append((finding, advice) if (node, check) in failed else ("", ""))
    table = pd.DataFrame(
        words,
        pd.MultiIndex.from_tuples(index, names=["node", "check", "term"]),
        ["finding", "advice"],
    )
    table.insert(0, "p_value", p_values)
    table.insert(1, "flagged", flagged)
    return table
