"""How partial pooling pulls each group's coefficients towards the population's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import block_diag

from bayesbn.arrays import Array
from bayesbn.criticism import rows
from bayesbn.criticism.scores import slopes
from bayesbn.engine.modes import maximise
from bayesbn.errors import ModelError, suggestion
from bayesbn.model.coding import term_units
from bayesbn.model.regression import Regression
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation import figures
from bayesbn.presentation.figures import GREY, RED
from bayesbn.seeds import Seed, make_rng

_MOST_PANELS, _COMPLETIONS = 24, 10


def plot_shrinkage(
    fit: Draws,
    node: str,
    terms: str | Sequence[str] | None = None,
    *,
    ci_prob: float = CI_PROB,
    random_seed: Seed = 0,
) -> Figure:
    """Plot each group's coefficients beside the population's and beside its own rows' estimate.

    A group's own estimate is the mode under the node's priors with no pooling. Gaps are filled
    from the fit, and parameters that do not vary by group stay at their posterior means. It is
    left out where the fit has no rows, or the group never observes the node.

    Parameters
    ----------
    fit
        A fit.
    node
        A partially pooled node.
    terms
        The terms to show, such as ``"Intercept"`` or a parent. By default, all that vary.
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
    rows.require_draws(fit, "plot_shrinkage")
    regression = fit.regressions[fit.schema.node(node)]
    if not regression.n_random:
        raise ModelError(
            f"Node {node!r} is not partially pooled, so nothing shrinks. To compare its groups, "
            "use plot_table(..., by_group=True)."
        )
    shown, groups = _chosen(regression, terms), fit.groups
    figures.require_room(len(shown), "panels", "Choose some with terms=[...].", _MOST_PANELS)
    figures.require_room(len(groups), "groups", "Use summary(group_effects=True).")
    draws = fit.parameters[regression.node]
    pooled = _readable(regression, draws.coefficients)
    population = _readable(regression, draws.shared)[0]
    own = _readable(regression, _own_estimates(fit, regression, make_rng(random_seed)))[..., 0]

    # A few groups keep their order, and many are easier to read when sorted.
    order = lines = np.arange(len(groups))
    if len(groups) > 12:
        order = np.argsort(pooled[:, *next(iter(shown))].mean(axis=-1))
    labels = [f"{figures.wrapped(groups[g], 24, 1)} ({fit.schema.group_sizes[g]:,})" for g in order]
    columns = figures.columns_for(len(shown))
    height = (0.7 + len(groups) * (0.27 if len(groups) <= 12 else 0.15)) * -(-len(shown) // columns)
    figure = figures.new_figure(max(6.5, 1.4 + 2.2 * columns), height + 0.9)
    handles: dict[str, Any] = {}
    grid = figures.panels(figure, len(shown), columns, sharey=True)
    for axes, ((k, j), label) in zip(grid, shown.items(), strict=True):
        centre, low, high = figures.interval(population[k, j], ci_prob)
        band = axes.axvspan(float(low), float(high), color=GREY, alpha=0.15, linewidth=0)
        line = axes.axvline(float(centre), color=GREY, linewidth=1, gid="population")
        mean, low, high = figures.interval(pooled[order, k, j], ci_prob)
        handles["Partially pooled"] = figures.draw_intervals(axes, lines, mean, low, high)
        if not np.isnan(alone := own[order, k, j]).all():
            axes.hlines(lines, alone, mean, color=RED, linewidth=0.7, linestyle=":", zorder=1)
            (handles["Own rows alone"],) = axes.plot(
                alone, lines, "o", color=RED, markerfacecolor="none", markersize=5.5, gid="own"
            )
        handles["Population"] = (band, line)
        figures.name_lines(axes, labels, 40)
        figures.title(axes, label, 26 if columns > 2 else 36)
    family = regression.response.family
    scale = f", on the {family.link} scale" * (family.link != "identity" and not family.finite)
    what = f"means and {100 * ci_prob:g}% intervals{scale}"
    figures.heading(figure, f"{node} by {fit.network.group} (rows): {what}")
    figures.legend(figure, handles)
    return figure


def _chosen(node: Regression, terms: str | Sequence[str] | None) -> dict[tuple[int, int], str]:
    """Name the (predictor, column) coefficients of some random terms."""
    design, states = node.design, node.variable.states
    varying = [term.name for term in node.hierarchy.terms]
    terms = [terms] if isinstance(terms, str) else terms or varying
    for term in terms:
        if term not in varying:
            raise ModelError(
                f"No term {term!r} of {node.name!r} varies by group. {suggestion(term, varying)}"
            )
    odds = [f" ({state} vs {states[0]})" for state in node.response.predictor_labels(states) or ()]
    return {
        (k, j): design.labels[j] + suffix
        for k, suffix in enumerate(odds or [""])
        for j in range(node.n_random)
        if varying[design.term_of[j]] in terms
    }


def _readable(node: Regression, coefficients: Array) -> Array:
    """Put the random columns of (group, predictor, column, draw) values in the user's units.

    Unlike a summary's, these stay at the centre of the other parents, where groups are pooled.
    """
    terms = node.hierarchy.terms
    within = block_diag(
        *(t.readout * unit for t, unit in zip(terms, term_units(node), strict=True))
    )
    across = node.response.readout
    shown = np.einsum(
        "kl,ij,gljd->gkid", across, within, coefficients[:, :, : node.n_random], optimize=True
    )
    shown[:, :, 0] += node.response.offset
    return shown


def _own_estimates(fit: Draws, node: Regression, rng: np.random.Generator) -> Array:
    """Give each group's (group, predictor, column, 1) coefficients from its own rows, or NaN."""
    draws = fit.parameters[node.node]
    means, aux = draws.coefficients.mean(axis=-1), draws.aux.mean(axis=-1)
    result = np.full_like(means, np.nan)
    try:
        table = fit.rows
    except ModelError:
        return result[..., None]
    seen = ~np.isnan(table.values[:, node.node]) | node.variable.latent
    for code in np.unique(table.group[seen]):
        part = table.take(seen & (table.group == code))
        part.values[:] = fit.schema.standardise(part.values)
        copies = _COMPLETIONS if np.isnan(part.values).any() or fit.schema.events else 1
        values = np.concatenate(
            rows.completed(fit, part, rows.spaced_draws(fit, copies), [node.node], rng)
        )
        result[code] = _mode(node, means[code], aux[code * (node.n_units > 1)], values, 1 / copies)
    return result[..., None]


def _mode(node: Regression, start: Array, aux: Array, values: Array, weight: float) -> Array:
    """Maximise the posterior of (predictor, column) coefficients over the random columns."""
    (design, stratum), n = node.design_rows(values), node.n_random
    aux = node.design.inputs.with_sides(aux[stratum].T, dict(enumerate(values.T)))
    for whole, steps, columns in node.design.steps:
        design[:, whole] += design[:, columns] @ steps.departures(start[0, columns])
        design[:, columns] = 0
    offset, free = start[:, n:] @ design[:, n:].T, design[:, :n]
    mean, sd = (part[..., :n] for part in node.coefficient_prior)
    log_prob = partial(node.response.log_observed, value=values[:, node.node])

    def posterior(flat: Array) -> tuple[float, Array]:
        coefficients = flat.reshape(mean.shape)
        eta, z = offset + coefficients @ free.T, (coefficients - mean) / sd
        gradient = weight * slopes(log_prob, eta, aux, 0).T @ free - z / sd
        return weight * log_prob(eta, aux).sum() - (z**2).sum() / 2, gradient.ravel()

    best = maximise(posterior, start[:, :n].ravel(), np.ones(mean.size, bool), 1000)[1]
    return np.hstack([best.reshape(mean.shape), start[:, n:]])
