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
from bayesbn.criticism.scores import Scores, affordable
from bayesbn.data.schema import Table
from bayesbn.errors import ModelError, require_count
from bayesbn.families.response import contrasts
from bayesbn.inference.cases import Cases
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.seeds import Seed, make_rng

_SHAPES = {"two humps": shape.humps, "skew": shape.skew, "tails": shape.tails}
# Standardised parents are held within this, so that no outlier decides a test alone.
_REACH = 3.0


@dataclass(frozen=True)
class _Check:
    """One question about a node, and the parents that it concerns."""

    kind: str
    parents: tuple[int, ...] = ()

    @property
    def of_aux(self) -> bool:
        return self.kind in ("proportional odds", "spread")


def check_nodes(
    fit: Draws,
    nodes: str | Sequence[str] | None = None,
    *,
    level: float = 0.05,
    draws: int = 20,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Test each node's assumptions, and name the way out where one fails.

    Gaussian nodes are checked for two humps, skew, tails and a spread that depends on a parent,
    and ordinal nodes for proportional odds. All are checked for interactions that are left out,
    curvature in a continuous parent and, if completely pooled, differences between groups.
    Gaps and latent nodes are filled in under each draw, so the checks hold under missingness
    at random.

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
    names = fit.network.names if nodes is None else [nodes] if isinstance(nodes, str) else nodes
    chosen = [fit.regressions[fit.schema.node(name)] for name in dict.fromkeys(names)]
    rng = make_rng(random_seed)
    table, picks = rows.some_rows(fit, rng), rows.spaced_draws(fit, draws)
    # Where a node and all its descendants are missing, filling it in would only add noise.
    informed = Cases.of(fit.joint.structure, table).active
    results = defaultdict(list)
    with one_blas_thread():
        for draw, values in zip(picks, rows.completed(fit, table, picks, rng), strict=True):
            whole = Table(values, table.group, table.names)
            for node in (node for node in chosen if node.n_predictors):
                step = rows.resolution(table.values[:, node.node])
                part = whole.take(informed[:, node.node])
                for check, *result in _run(node, fit.parameters[node.node], draw, part, step, rng):
                    results[node, check].append(result)
    return _tabulate({key: np.median(found, axis=0) for key, found in results.items()}, level)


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
    columns = np.ones((len(table), 1))
    for parent in check.parents:
        size, value = node.schema.sizes[parent], table.values[:, parent]
        if size:
            coded = contrasts(size)[value.astype(int)] * np.sqrt(2)
        else:
            # Declared centres and scales need not be near the data's.
            coded = np.clip((value - value.mean()) / (value.std() or 1), -_REACH, _REACH)[:, None]
        columns = (columns[:, :, None] * coded[:, None]).reshape(len(table), -1)
    return columns**2 / 2 if check.kind == "curvature" else columns


def _width(node: Regression, check: _Check) -> int:
    sizes = [len(node.schema.groups)] if check.kind == "groups" else []
    sizes += [int(node.schema.sizes[parent]) or 2 for parent in check.parents]
    directions = node.n_aux if check.of_aux else node.n_predictors
    return directions * int(np.prod(np.array(sizes) - 1))


def _run(
    node: Regression,
    parameters: Parameters,
    draw: int,
    table: Table,
    step: float,
    rng: np.random.Generator,
) -> Iterator[tuple[_Check, float, float]]:
    """Yield a node's checks under one draw, each with its p-value and the size of the misfit."""
    n, checks, continuous = len(table), list(_term_checks(node)), not node.response.discrete
    if n < shape.LEAST_ROWS or not affordable(n, node.n_states, node.n_predictors):
        untested = [*map(_Check, _SHAPES if continuous else ()), *checks]
        yield from ((check, np.nan, np.nan) for check in untested)
        return
    design, value = rows.design_matrix(node, table.values), table.values[:, node.node]
    group = table.group * (node.n_groups > 1)
    eta = np.empty((node.n_predictors, n))
    for code in np.unique(group):
        eta[:, group == code] = parameters.coefficients[code, ..., draw] @ design[group == code].T
    aux = rows.row_aux(node, parameters.aux[..., draw], table.values, table.group)
    if continuous:
        # Undoing the rounding keeps a column of whole numbers from looking like many humps.
        z = (value + step * rng.uniform(-0.5, 0.5, n) - eta[0]) / aux[0]
        yield from ((_Check(kind), *test(z)) for kind, test in _SHAPES.items())
    scores = None
    if checks and affordable(n, node.n_states, node.n_predictors * node.design.width):
        scores = Scores(node.response, eta, aux, value, design)
    for check in checks:
        if scores is not None and affordable(n, node.n_states, _width(node, check)):
            yield check, scores.test(_columns(node, check, table), check.of_aux), np.nan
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
        finding, advice = _explain(node, check, parents, size)
        # Two humps distort the skew and the tails, and skew the tails: one cure serves all.
        if check.kind in _SHAPES and (node, check) in failed:
            cause = next(c for c in map(_Check, _SHAPES) if (node, c) in failed)
            advice = _explain(node, cause, [], results[node, cause][1])[1]
        words.append((finding, advice) if (node, check) in failed else ("", ""))
    table = pd.DataFrame(
        words,
        pd.MultiIndex.from_tuples(index, names=["node", "check", "term"]),
        ["finding", "advice"],
    )
    table.insert(0, "p_value", p_values)
    table.insert(1, "flagged", flagged)
    return table


def _explain(node: Regression, check: _Check, parents: list[str], size: float) -> tuple[str, str]:
    """Say what a failed check means, and what to do."""
    about, cut = " and ".join(map(repr, parents)), "cut it into levels and declare it ordinal"
    mixture = "give it a latent parent and Node(variance='by_parents')"
    match check.kind:
        case "two humps":
            return (
                f"The residuals have two humps or more, with a valley {size:.0%} deep.",
                f"Add the parent that separates them, {mixture}, or {cut}.",
            )
        case "skew":
            return (
                f"The residuals are skewed (skewness {size:.1f}).",
                f"Transform the column (a {'logarithm' if size > 0 else 'power above 1'} often "
                f"helps), or {cut}.",
            )
        case "tails" if size > 0:
            return (
                f"The residuals have heavy tails (excess kurtosis {size:.1f}).",
                f"Look for mistaken values. If there are none, transform the column, or {mixture}.",
            )
        case "tails":
            return (
                f"The residuals have light tails (excess kurtosis {size:.1f}).",
                f"The column may be bounded or mix two kinds of row: {cut}, or {mixture}.",
            )
        case "spread":
            cure = "Transform the column (a logarithm often helps)"
            if node.schema.sizes[check.parents[0]]:
                cure = "Use Node(variance='by_parents')"
            return f"The residual spread changes with {about}.", f"{cure}."
        case "proportional odds":
            return (
                f"The effect of {about} differs between the levels, so odds are not proportional.",
                "Use Node(family='nominal').",
            )
        case "interaction":
            return (
                f"{about} interact.",
                f"Use Node(interactions=2), or add {':'.join(parents)!r} to Node(terms=...).",
            )
        case "curvature":
            return f"The effect of {about} is curved.", f"Transform that parent, or {cut}."
    return f"The groups of {node.schema.network.group!r} differ.", "Use pooling='partial'."
