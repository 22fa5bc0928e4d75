"""Each group's effects, and how partial pooling pulls them towards the population's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import block_diag

from bayesbn.arrays import Array, members_of
from bayesbn.criticism import rows
from bayesbn.criticism.scores import slopes
from bayesbn.engine.modes import maximise
from bayesbn.errors import ModelError, listing, suggestion
from bayesbn.model.coding import sd_units
from bayesbn.model.labelled import part_key, parts
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation.level_panels import LevelPanels
from bayesbn.progress import counting
from bayesbn.seeds import Seed, make_rng
from bayesbn.terms.hierarchy import Hierarchy

_COMPLETIONS, _MOST_ALONE = 10, 400


def plot_shrinkage(
    fit: Draws,
    node: str,
    terms: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    ci_prob: float = CI_PROB,
    random_seed: Seed = 0,
) -> Figure:
    """Plot each group's coefficients beside the population's and beside its own rows' estimate.

    A group's own estimate is the mode under the node's priors with no pooling. Gaps are filled
    from the fit, finer groups have no effects, and all other parameters stay at their posterior
    means. It is left out where the fit has no rows, where the group never observes the node,
    and for a regression that several nodes share.

    Parameters
    ----------
    fit
        A fit.
    node
        A partially pooled node.
    terms
        The terms to show, such as ``"Intercept"`` or a parent. By default, all that vary.
    group
        The grouping column, if the node has effects of several. A level's coefficients include the
        effects of the columns that it is nested in, but not of crossed ones.
    ci_prob
        The probability inside the intervals.
    random_seed
        Makes the filling of gaps repeat.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each coefficient, in the units of the summary and at the centre of the other
        parents.
    """
    regression, hierarchy = _find(fit, node, group, "plot_shrinkage")
    shown, draws = _chosen(regression, hierarchy, terms), fit.parameters[regression.node]
    population = draws.coefficients[:, :, hierarchy.columns]

    def pooled(levels: Array, of: Parameters) -> Array:
        return _coefficients(regression, hierarchy, of, levels)[:, :, hierarchy.columns]

    def readable(values: Array) -> Array:
        found = _readable(regression, hierarchy, values)
        found[:, :, 0] += regression.response.offset
        return found

    means = draws.map(lambda values: values.mean(axis=-1, keepdims=True))
    key = readable(pooled(np.arange(hierarchy.n_levels), means))[:, *next(iter(shown)), 0]
    panels = LevelPanels(hierarchy.grouping, key, len(shown))
    each, population = readable(pooled(panels.shown, draws)), readable(population)[0]
    alone = _own_estimates(fit, regression, hierarchy, means, panels.shown, make_rng(random_seed))
    alone = readable(alone[..., None])[..., 0]
    for axes, ((k, j), label) in zip(panels.grid, shown.items(), strict=True):
        mean = panels.draw(axes, label, "Partially pooled", each[:, k, j], ci_prob)
        panels.beside(axes, "Own rows alone", alone[:, k, j], mean)
        panels.reference(axes, "Population", population[k, j], ci_prob)
    return panels.finish(node, _what(regression, "means", ci_prob))


def plot_forest(
    fit: Draws,
    node: str,
    terms: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    ci_prob: float = CI_PROB,
) -> Figure:
    """Plot the effects of one grouping column's levels: what each adds to a node's parameters.

    Parameters
    ----------
    fit
        A fit.
    node
        A partially pooled node.
    terms
        What to show, named as in `Fit.group_scales`, such as ``"Intercept"``, a parent or
        ``"log sigma"``. By default, all that varies.
    group
        The grouping column, if the node has effects of several.
    ci_prob
        The probability inside the intervals.

    Returns
    -------
    matplotlib.figure.Figure
        A panel for each parameter, in the units of the summary and at the centre of the other
        parents. Times are in their order, and many other levels are sorted.
    """
    regression, hierarchy = _find(fit, node, group, "plot_forest")
    own = fit.parameters[regression.node].groups[regression.hierarchies.index(hierarchy)]
    layout = parts(regression)
    kinds = layout[part_key(regression, "group_sd", hierarchy.column)].axes["random"] or ()
    kinds = [str(kind) for kind in kinds[len(hierarchy.terms) :]]
    shown = _chosen(regression, hierarchy, terms, kinds)
    asked = [terms] if isinstance(terms, str) else terms or kinds
    aux = [j for j, kind in enumerate(hierarchy.aux_of) if kinds[kind] in asked]
    part = layout.get(part_key(regression, "group_aux_effect", hierarchy.column))
    names = [*shown.values(), *(str((part.axes["auxiliary"] or ())[j]) for j in aux if part)]

    def values(effects: Array, logs: Array) -> list[Array]:
        effects = _readable(regression, hierarchy, effects)
        return [*(effects[:, k, j] for k, j in shown), *(logs[:, j] for j in aux)]

    key = values(*(array.mean(axis=-1, keepdims=True) for array in (own.effects, own.aux)))[0]
    panels = LevelPanels(hierarchy.grouping, key[:, 0], len(names))
    each = values(own.effects[panels.shown], own.aux[panels.shown])
    for axes, name, draws in zip(panels.grid, names, each, strict=True):
        panels.draw(axes, name, "Effect", draws, ci_prob)
        panels.reference(axes, None, np.zeros(1), ci_prob)
    return panels.finish(node, _what(regression, "effects' means", ci_prob))


def _find(fit: Draws, name: str, column: str | None, action: str) -> tuple[Regression, Hierarchy]:
    rows.require_draws(fit, action)
    node = fit.regressions[rows.chosen_nodes(fit.schema, [name])[0]]
    if owner := fit.schema.network.ties.get(name):
        raise ModelError(f"{name!r} has the regression of {owner!r}. Name that node.")
    if not (found := {hierarchy.column: hierarchy for hierarchy in node.hierarchies}):
        raise ModelError(
            f"Node {name!r} is not partially pooled, so nothing shrinks. To compare its groups, "
            "use plot_table(..., by_group=True)."
        )
    column = next(iter(found)) if column is None and len(found) == 1 else column
    if not isinstance(column, str) or column not in found:
        raise ModelError(f"Choose a grouping column of {name!r} with group=: {listing(found)}.")
    if not found[column].n_levels:
        raise ModelError(f"This file holds no level of {column!r}: all were too small to share.")
    return node, found[column]


def _what(node: Regression, what: str, ci_prob: float) -> str:
    family = node.response.family
    scale = f", on the {family.link} scale" * (family.link != "identity" and not family.finite)
    return f"{what} and {100 * ci_prob:g}% intervals{scale}"


def _chosen(
    node: Regression,
    hierarchy: Hierarchy,
    terms: str | Sequence[str] | None,
    others: Sequence[str] = (),
) -> dict[tuple[int, int], str]:
    """Name the (predictor, random column) coefficients of some terms, which may name ``others``."""
    states, varying = node.variable.states, [term.name for term in hierarchy.terms]
    terms = [terms] if isinstance(terms, str) else terms or varying
    for term in terms:
        if term not in (known := [*varying, *others]):
            raise ModelError(
                f"No term {term!r} of {node.name!r} varies by group. {suggestion(term, known)}"
            )
    odds = [f" ({state} vs {states[0]})" for state in node.response.predictor_labels(states) or ()]
    return {
        (k, j): node.design.labels[column] + suffix
        for k, suffix in enumerate(odds or [""])
        for j, column in enumerate(hierarchy.columns)
        if varying[hierarchy.term_of[j]] in terms
    }


def _readable(node: Regression, hierarchy: Hierarchy, values: Array) -> Array:
    """Put (level, predictor, random column, draw) effects in the user's units.

    Unlike a summary's, these stay at the centre of the other parents, where groups are pooled.
    """
    units = sd_units(node, hierarchy) / hierarchy.structure.unit
    within = block_diag(*(t.readout * u for t, u in zip(hierarchy.terms, units, strict=False)))
    return np.einsum("kl,ij,gljd->gkid", node.response.readout, within, values, optimize=True)


def _coefficients(
    node: Regression, hierarchy: Hierarchy, draws: Parameters, levels: Array
) -> Array:
    """Give some levels' coefficients, with the effects of the levels that they are nested in."""
    found, outer = np.repeat(draws.coefficients, len(levels), axis=0), hierarchy.grouping.outer
    for other, own in zip(node.hierarchies, draws.groups, strict=True):
        if other is hierarchy or other.column in outer:
            at = levels if other is hierarchy else outer[other.column][levels]
            found[:, :, other.columns] += own.effects[at] * (at >= 0)[:, None, None, None]
    return found


@one_blas_thread()
def _own_estimates(
    fit: Draws,
    node: Regression,
    hierarchy: Hierarchy,
    means: Parameters,
    levels: Array,
    rng: np.random.Generator,
) -> Array:
    """Give some levels' (level, predictor, random column) coefficients from their rows, or NaN."""
    starts = _coefficients(node, hierarchy, means, levels)[..., 0]
    result = np.full_like(starts[:, :, hierarchy.columns], np.nan)
    if node.name in fit.schema.network.ties.values():
        # Its own column is only a part of what a level's estimate would rest on.
        return result
    try:
        table = fit.rows
    except ModelError:
        return result
    place = np.full(hierarchy.n_levels, -1)
    place[levels] = np.arange(len(levels)) if len(levels) <= _MOST_ALONE else -1
    seen = ~np.isnan(table.values[:, node.node]) | node.variable.latent
    seen &= place[fit.schema.levels(table.group, hierarchy.column)] >= 0
    if table.step is not None:
        timing = fit.schema.network.timing(node.name)
        seen &= (timing.first <= table.step) & (table.step < timing.end)
    if not len(counted := rows.counted_rows(node, table, seen)):
        return result
    # A step's gaps are filled from its whole sequence.
    needed = np.flatnonzero(np.isin(table.sequence, table.sequence[counted]))
    table, counted = table.take(needed), np.searchsorted(needed, counted)
    table = replace(table, values=fit.schema.standardise(table.values))
    copies = _COMPLETIONS if np.isnan(table.values).any() or fit.schema.events else 1
    values = rows.completed(fit, table, rows.spaced_draws(fit, copies), [node.node], rng)
    values, group = np.concatenate(values[:, counted]), np.tile(table.group[counted], copies)
    # The effects of finer levels were learned from these same rows.
    means = means.map(np.copy)
    for other, variation in zip(node.hierarchies, means.groups, strict=True):
        variation.effects *= hierarchy.column not in other.grouping.outer
    eta, aux = (part[..., 0] for part in rows.predictors(node, means, values[None], group))
    design, at = node.design_rows(values)[0], place[fit.schema.levels(group, hierarchy.column)]
    for whole, steps, columns in node.design.steps:
        design[:, whole] += design[:, columns] @ steps.departures(starts[0, 0, columns])
    for own in counting(members_of(at), "Fitting each group alone"):
        start, free = starts[at[own[0]]][:, hierarchy.columns], design[own][:, hierarchy.columns]
        log_prob = partial(node.response.log_observed, value=values[own, node.node])
        rest = eta[:, own] - start @ free.T, aux[:, own]
        result[at[own[0]]] = _mode(node, hierarchy, start, free, rest, log_prob, 1 / copies)
    return result


def _mode(
    node: Regression,
    hierarchy: Hierarchy,
    start: Array,
    free: Array,
    rest: tuple[Array, Array],
    log_prob: Callable[[Array, Array], Array],
    weight: float,
) -> Array:
    """Maximise the posterior of the random columns, given the rows' offsets and auxiliaries."""
    (offset, aux), (mean, sd) = rest, (p[..., hierarchy.columns] for p in node.coefficient_prior)

    def posterior(flat: Array) -> tuple[float, Array]:
        coefficients = flat.reshape(mean.shape)
        eta, z = offset + coefficients @ free.T, (coefficients - mean) / sd
        gradient = weight * slopes(log_prob, eta, aux, 0).T @ free - z / sd
        return weight * log_prob(eta, aux).sum() - (z**2).sum() / 2, gradient.ravel()

    return maximise(posterior, start.ravel(), np.ones(mean.size, bool), 1000)[1].reshape(mean.shape)
