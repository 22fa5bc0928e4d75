"""Checks of the arcs that a graph leaves out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesbn.arrays import Array, summing
from bayesbn.causal.diagram import Moment
from bayesbn.criticism import rows
from bayesbn.criticism.battery import Check, Fitted, tested_parents
from bayesbn.criticism.checks import fitted_node, holm, require_settings
from bayesbn.criticism.scores import Scores, affordable
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.deferred import nx
from bayesbn.display import Estimates
from bayesbn.inference.cases import Cases
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.progress import counting
from bayesbn.seeds import Seed, make_rng

# With no gaps to fill and no group effects, the tests hardly differ from draw to draw.
_FEW_DRAWS = 3
# An arc whose median p-value is this high after so many draws will not be flagged after more.
_CLEAR, _FIRST_DRAWS = 0.15, 5
# The share of an arc's level that goes to each test beside that of its main effect.
_FOR_ANOTHER = 0.2


class _Arc(NamedTuple):
    parent: int
    child: int
    lag: int = 0


def check_arcs(
    fit: Draws,
    nodes: str | Sequence[str] | None = None,
    *,
    level: float = 0.05,
    draws: int = 20,
    random_seed: Seed = 0,
) -> pd.DataFrame:
    """Test each arc that the graph leaves out.

    A graph claims that a node, given its parents, does not depend on any other node that it does
    not lead to. Each such claim gets a score test of adding that node to its regression: as a main
    effect, as a curve, and with an effect that differs between the states of the child's discrete
    parents. The p-value allows for trying all three. Gaps and latent nodes are filled in under
    each draw, as for `check_nodes`. Where the child has effects of groups, the test is within
    those. With lags, each other node's last value is tested too.

    Parameters
    ----------
    fit
        A fit that has its rows. Of more than 5,000 rows, that many are used.
    nodes
        Test only the arcs from or to these. By default, all.
    level
        The most chance that a right model gets any flag at all.
    draws
        The most posterior draws to test under.
    random_seed
        Makes the result repeat.

    Returns
    -------
    pandas.DataFrame
        A row for each pair that could be joined, indexed by ``parent`` and ``child``, with the
        least ``p_value`` first. If the arc could point either way, it is shown the way that
        fits better. ``flagged`` applies Holm's correction over the table, and flagged rows have a
        ``finding`` and ``advice``. A p-value is NaN if there are too few rows or too many
        parameters to test.
    """
    require_settings(fit, "Checking arcs", level, draws)
    schema, rng = fit.schema, make_rng(random_seed)
    named, table = set(rows.chosen_nodes(schema, nodes)), rows.some_rows(fit, rng)
    by_child = defaultdict[int, list[_Arc]](list)
    for arc in (arc for arc in _missing_arcs(fit) if named & {arc.parent, arc.child}):
        by_child[arc.child].append(arc)
    plain = not (schema.groupings or np.isnan(table.values[:, schema.written]).any())
    picks = rows.spaced_draws(fit, min(draws, _FEW_DRAWS) if plain and not schema.events else draws)
    # Where a node and all its descendants are missing, filling it in would only add noise.
    active = Cases.of(fit.joint.structure, table, uncensor=True).active
    results = defaultdict[_Arc, list[float]](list)
    with one_blas_thread():
        completed = rows.completed(fit, table, picks, schema.order, rng) if by_child else picks[:0]
        work = [(at, child) for at in range(len(completed)) for child in by_child]
        for at, child in counting(work, "Checking arcs"):
            if at == _FIRST_DRAWS:
                doubt = max(_CLEAR, level)
                by_child[child] = [a for a in by_child[child] if not np.median(results[a]) > doubt]
            if not by_child[child]:
                continue
            node, whole = fit.regressions[child], replace(table, values=completed[at])
            fitted = fitted_node(fit, node, picks[at], whole, active[:, child], table)
            counted = rows.counted_rows(node, whole, active[:, child])
            found = _test(fit, picks[at], fitted, by_child[child], whole, counted, rng)
            for arc, p_value in zip(by_child[child], found, strict=True):
                results[arc].append(p_value)
    return _tabulate(schema, {arc: float(np.median(own)) for arc, own in results.items()}, level)


def _missing_arcs(fit: Draws) -> Iterator[_Arc]:
    schema, network = fit.schema, fit.network
    graph, lagged = network.graph, {*network.lags}
    usable = [
        node
        for node in schema.written
        if schema.sizes[node] != 1 and network.role(network.names[node]) != "event"
    ]
    for child in (node for node in usable if not schema.given[node]):
        name, own = network.names[child], schema.variables[child].level
        barred = {name, *network.parents[name], *nx.descendants(graph, name)}
        for parent in usable:
            variable = schema.variables[parent]
            # A node of a level can have only parents that are constant in it.
            if own is None or variable.level in (own, *schema.grouping(own).outer):
                yield from [_Arc(parent, child)] * (variable.name not in barred)
            changes = not (own or variable.level or variable.name in (*schema.steady, network.time))
            if lagged and changes and parent != child and (variable.name, name, 1) not in lagged:
                yield _Arc(parent, child, 1)


def _test(
    fit: Draws,
    draw: int,
    fitted: Fitted | None,
    arcs: list[_Arc],
    whole: Table,
    counted: Array,
    rng: np.random.Generator,
) -> Iterator[float]:
    """Yield the p-value of each arc to one node, under one draw."""
    if fitted is None or fitted.design is None:
        yield from [np.nan] * len(arcs)
        return
    node, schema, table = fitted.node, fit.schema, fitted.table
    arguments = fitted.eta, fitted.aux, table.values[:, node.node]
    scores = Scores(fitted.response, *arguments, fitted.design, rng)
    discrete = (parent for parent in tested_parents(node) if schema.sizes[parent])
    states = np.hstack(
        [np.zeros((len(table), 0)), *(fitted.columns(Check("arc", (p,))) for p in discrete)]
    )
    for arc in arcs:
        values = whole.values[:, arc.parent]
        values = (rows.earlier(values, whole, 1) if arc.lag else values)[counted]
        check, own = Check("arc", (arc.parent,), lag=1), replace(fitted, earlier=values)
        if not fitted.affords(check):
            yield np.nan
            continue
        columns, varied = [own.columns(check)], check.parameters(fitted.response)
        if not schema.sizes[arc.parent]:
            columns.append(own.columns(replace(check, kind="curvature")))
        if (column := schema.variables[arc.parent].level) in node.groups:
            yield _between(fit, draw, node, str(column), columns[0], fitted)
            continue
        columns = [_within(node, table.group, own, arc.parent) for own in columns]
        main, *others = columns
        width = main.shape[1] * (1 + states.shape[1]) * fitted.response.n_predictors
        if states.size and affordable(len(table), node.n_states, width):
            others.append((main[:, :, None] * states[:, None]).reshape(len(table), -1))
        p_values = [scores.test(np.hstack([main, own]), varied) / _FOR_ANOTHER for own in others]
        yield min(1.0, scores.test(main, varied) / (1 - _FOR_ANOTHER * len(others)), *p_values)


def _within(node: Regression, group: Array, columns: Array, parent: int) -> Array:
    """Take off the means of the groups that a node has effects of, as those may confound."""
    schema = node.schema
    for column in node.groups:
        level = schema.variables[parent].level
        constant = level is not None and level in schema.grouping(column).outer
        # A sequence's mean holds the later values, which the node itself may have changed.
        if not (constant or (schema.network.lags and column == schema.network.sequence)):
            levels = np.unique(schema.levels(group, column), return_inverse=True)[1]
            means = summing(levels, int(levels.max()) + 1) @ columns / np.bincount(levels)[:, None]
            columns = columns - means[levels]
    return columns


def _between(
    fit: Draws, draw: int, node: Regression, column: str, columns: Array, fitted: Fitted
) -> float:
    """Test a parent that describes a level against the node's effects of those levels.

    Under a posterior draw, those effects are as independent and normal as their prior says.
    """
    pairs = zip(node.hierarchies, fit.parameters[node.node].groups, strict=True)
    found = next(((h, own) for h, own in pairs if h.column == column), None)
    if found is None or fit.network.groups[column].structured or fitted.design is None:
        return np.nan
    level = fit.schema.levels(fitted.table.group, column)
    levels, first, which = np.unique(level, return_index=True, return_inverse=True)
    effects = found[1].deviations(found[0])[levels, :, 0, draw]
    # What else is constant in a level is held fixed.
    steady = np.isclose(fitted.design, fitted.design[first][which]).all(axis=0)
    others, squares, ranks = fitted.design[first][:, steady], [], []
    for design in (others, np.hstack([others, columns[first]])):
        slopes, _, rank, _ = np.linalg.lstsq(design, effects)
        squares.append(((effects - design @ slopes) ** 2).sum())
        ranks.append(rank)
    added, left = effects.shape[1] * np.diff([*ranks, len(first)])
    if not (added and left > 0 and squares[1] > 0):
        return np.nan
    return special.fdtrc(added, left, max(squares[0] - squares[1], 0) / added / (squares[1] / left))


def _tabulate(schema: Schema, medians: dict[_Arc, float], level: float) -> pd.DataFrame:
    names, best = schema.network.names, dict[tuple[int, ...], _Arc]()
    for arc in sorted(
        medians, key=lambda arc: (np.nan_to_num(medians[arc], nan=2), names[arc.parent])
    ):
        best.setdefault(arc if arc.lag else (min(arc[:2]), max(arc[:2])), arc)
    # Twice the median of any p-values is one. Most pairs are tested both ways, with much the same
    # result, and the draws' p-values are much alike too, so that one factor serves for both.
    p_values = np.minimum(1, 2 * np.array([medians[arc] for arc in best.values()]))
    index, lines = [], []
    for arc, p_value, flagged in zip(best.values(), p_values, holm(p_values, level), strict=True):
        parent, child = Moment(names[arc.parent], arc.lag), names[arc.child]
        index.append((str(parent), child))
        either = not arc.lag and _Arc(arc.child, arc.parent) in medians
        words = _words(schema, parent, child, either) if flagged else ("", "")
        lines.append((p_value, flagged, *words))
    return Estimates(
        lines,
        pd.MultiIndex.from_tuples(index, names=["parent", "child"]),
        ["p_value", "flagged", "finding", "advice"],
    ).astype({"p_value": float, "flagged": bool})


def _words(schema: Schema, parent: Moment, child: str, either: bool) -> tuple[str, str]:
    parents = schema.network.parents
    finding = f"{child} depends on {parent}{', given its parents' * bool(parents[child])}."
    if parent.lag:
        return finding, f"Add {(parent.name, child)!r} to lags, or a cause that they share."
    arc = f"an arc between {parent} and {child}" if either else f"the arc {parent} -> {child}"
    roots = not (
        parents[child] or parents[parent.name] or {child, parent.name} & {*schema.network.latent}
    )
    other = (
        "take both as given, if they are only covariates" if roots else "a cause that they share"
    )
    return finding, f"Add {arc}, or {other}."
