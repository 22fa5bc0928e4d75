"""Prior and posterior predictive checks, a panel for each node."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesbn.arrays import Array
from bayesbn.criticism import rows
from bayesbn.data.schema import Variable
from bayesbn.data.sequences import with_earlier
from bayesbn.data.table import Table
from bayesbn.errors import ModelError, require_count
from bayesbn.inference.covariates import draw_given
from bayesbn.inference.mix import choose_levels
from bayesbn.inference.sequences.scores import complete
from bayesbn.inference.simulation import fill_forwards
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.model import Model
from bayesbn.posterior.prior import PriorDraws, draw_prior
from bayesbn.posterior.sequences import require_written
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation import figures
from bayesbn.presentation.figures import BLUE, INK
from bayesbn.progress import counting
from bayesbn.seeds import Seed, make_rng

_ROWS_WITHOUT_DATA, _COMPLETIONS, _CURVES, _MOST_PANELS = 500, 10, 30, 100
_MOST_STEPS = 200
_BAR = "#cbd2d9"


def plot_predictive(
    fit: Model,
    nodes: str | Sequence[str] | None = None,
    prior: bool = False,
    *,
    draws: int = 100,
    ci_prob: float = CI_PROB,
    random_seed: Seed = 0,
) -> Figure:
    """Compare each node's distribution in the data with that in data sets simulated by the model.

    The data's gaps are filled from the posterior, since the observed cells alone are a biased
    sample when missingness depends on other columns. So are the true values of censored times.
    With lags, whole sequences are simulated, and their first 200 steps are compared.

    Parameters
    ----------
    fit
        A fit, or what `prior` returns. Without fitted rows, only simulations of 500 rows show.
    nodes
        The nodes to show. By default, all that are neither latent nor given.
    prior
        Simulate from the fit's prior in place of its posterior.
    draws
        The number of simulated data sets.
    ci_prob
        The share of them inside the intervals.
    random_seed
        Makes the plot repeat.

    Returns
    -------
    matplotlib.figure.Figure
        States' shares, and histograms of numeric nodes, whose end bins hold all that lies beyond.
        Under the prior, data sets differ too much for one histogram, so numeric nodes show
        cumulative distributions.
    """
    if not isinstance(fit, Draws if prior else Model):
        raise ModelError(f"plot_predictive needs a fit or a prior, not a {type(fit).__name__}.")
    require_count("draws", draws, least=2)
    schema, rng = fit.schema, make_rng(random_seed)
    if nodes is None:
        nodes = [
            variable.name
            for variable in schema.variables[: len(schema.written)]
            if not (variable.latent or variable.given)
        ]
    chosen = rows.chosen_nodes(schema, nodes)
    require_written(schema, chosen)
    figures.require_room(len(chosen), "panels", "Choose some with nodes=[...].", _MOST_PANELS)
    table, source = _fitted_rows(fit, rng), fit
    if prior and isinstance(fit, Draws) and not isinstance(fit, PriorDraws):
        source = draw_prior(fit.regressions, draws, rng)
    prior = isinstance(source, PriorDraws)

    if table is None and schema.network.lags:
        raise ModelError(
            "With lags, the simulated sequences take after those of the data, and there are none "
            "here. Plot what simulate(n, steps=...) gives."
        )
    if table is None:
        if not all(schema.groupings):
            raise ModelError("This file holds no group's parameters. Plot what simulate() gives.")
        points = (rng.random(_ROWS_WITHOUT_DATA) for _ in schema.groupings)
        group = choose_levels(schema, schema.network.groups, {}, points)
        data, group = None, group + np.zeros(_ROWS_WITHOUT_DATA, np.int64)
        given = np.full((len(group), len(schema.variables)), np.nan)
        group = draw_given(fit.covariates, fit.joint.structure, given, group, rng)
        blank = Table(given, group, pd.RangeIndex(len(group)))
    else:
        table = table if table.step is None else table.take(table.step < _MOST_STEPS)
        data = rows.completed(fit, table, rows.spaced_draws(fit, _COMPLETIONS), chosen, rng)
        blank = replace(table, values=np.where(schema.given, data[0], np.nan))
        data = schema.in_units(data)
    replicas = _replicas(source, draws, chosen, blank, rng)

    columns = figures.columns_for(len(chosen))
    height = 0.6 + (1.75 if columns > 2 else 2.4) * -(-len(chosen) // columns)
    figure, handles = figures.new_figure(min(9.5, 3 + 2.2 * columns), height), dict[str, Any]()
    simulated = f"{'Prior' if prior else 'Model'}: mean and {100 * ci_prob:g}% interval"
    for i, axes in enumerate(figures.panels(figure, len(chosen), columns)):
        node, variable = chosen[i], schema.variables[chosen[i]]
        values, seen = replicas[..., i], None if data is None else data[..., node]
        column = np.zeros(1) if table is None else table.values[:, node] * variable.scale
        if variable.discrete:
            handles |= _shares(axes, variable, values, seen, ci_prob, simulated)
        elif prior:
            handles |= _cumulative(axes, variable, values, seen)
        else:
            edges = _edges(variable, values, seen, rows.resolution(column))
            handles |= _histogram(axes, variable, values, seen, edges, ci_prob, simulated)
        gaps = np.isnan(column).mean()
        if table is not None and node in schema.events:
            gaps = np.mean(np.isnan(column) | (table.values[:, schema.events[node]] == 0))
        note = f" ({gaps:.0%} imputed)" if gaps >= 0.005 else ""
        figures.title(axes, variable.name + note, 28 if columns > 3 else 84 // columns)
        axes.set(ylim=(0, None), ylabel="Share of rows" if i % columns == 0 else "")
    if lost := draws - len(replicas):
        figures.heading(
            figure, f"{lost} of {draws} simulated data sets overflowed and are left out"
        )
    figures.legend(figure, handles)
    return figure


def _replicas(
    model: Model, count: int, nodes: list[int], blank: Table, rng: np.random.Generator
) -> Array:
    """Simulate (data set, row, node) values in the user's units, but for sets that overflow."""
    found, skip = [], rows.unrelated(model.schema, nodes)
    if blank.step is not None:
        # Earlier values count as given, but these must be simulated as well.
        written = np.isin(range(len(model.schema.variables)), model.schema.written)
        blank = with_earlier(
            model.schema, replace(blank, values=np.where(written, blank.values, np.nan))
        )
    draws = rows.spaced_draws(model, count)
    for turn in counting(range(count), "Simulating"):
        values, joint = blank.values.copy(), model.joint.take(draws[turn : turn + 1])
        # Under a log link, one far-out parent is enough.
        with suppress(ModelError), np.errstate(all="ignore"):
            if blank.step is None:
                fill_forwards(joint, values, blank.group, rng, skip)
            else:
                values = complete(joint, blank, rng)[0]
            if np.isfinite(values[:, nodes]).all():
                found.append(model.schema.in_units(values)[:, nodes])
    if len(found) < 2:
        raise ModelError(
            "The simulated data sets overflow. Give the coefficients tighter priors, or choose "
            "other nodes."
        )
    return np.stack(found)


def _fitted_rows(model: Model, rng: np.random.Generator) -> Table | None:
    try:
        return rows.some_rows(model, rng)
    except ModelError:
        return None


def _binned(values: Array, edges: Array) -> Array:
    """Give the (bin, data set) shares of (data set, row) values, with open end bins."""
    clipped = np.clip(values, edges[0], edges[-1])
    return np.array([np.histogram(one, edges)[0] for one in clipped]).T / values.shape[1]


def _points(axes: Axes, at: Array, mean: Array, low: Array, high: Array) -> Any:
    axes.vlines(at, low, high, color=BLUE, linewidth=1.6, gid="interval")
    return axes.plot(at, mean, "o", color=BLUE, markersize=3.5, gid="estimate")[0]


def _shares(
    axes: Axes, variable: Variable, values: Array, seen: Array | None, ci_prob: float, label: str
) -> dict[str, Any]:
    n, handles = len(variable.states), dict[str, Any]()
    at, edges = np.arange(n), np.arange(n + 1) - 0.5
    if seen is not None:
        handles["Data"] = axes.bar(
            at, _binned(seen, edges).mean(axis=1), 0.7, color=_BAR, gid="data"
        )
    handles[label] = _points(axes, at, *figures.interval(_binned(values, edges), ci_prob))
    names, room = [str(state) for state in variable.states], max(26 // n, 1)
    if max(len(word) for name in names for word in name.split() or [""]) <= room:
        axes.set_xticks(at, [figures.plain(name, room, 2) for name in names], fontsize=8)
    else:
        every = -(-n // 12)
        slanted = [figures.plain(name, 14) for name in names[::every]]
        axes.set_xticks(at[::every], slanted, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, n - 0.4)
    return handles


def _edges(variable: Variable, values: Array, seen: Array | None, step: float) -> Array:
    """Give bins for simulated values, and for data that were rounded to some step."""
    both, counts = [values] if seen is None else [values, seen], variable.family.counts
    ends = np.array([np.quantile(part, [0.002, 0.05, 0.95, 0.998]) for part in both])
    (least, low), (high, most) = ends[:, :2].min(axis=0), ends[:, 2:].max(axis=0)
    # Heavy tails must not squeeze the bulk into a few bins.
    margin = max(high - low, 5 * counts) or np.inf
    low, high = max(least, low - margin), min(most, high + margin)
    width = (high - low) / np.clip(round(values.shape[1] ** 0.5), 8, 28)
    # Each bin must hold equally many of the values that rounding allows.
    if counts:
        width, low, high = max(1, round(width)), np.floor(low) - 0.5, max(high, low + 1)
    elif seen is not None and width / 50 < step < 4 * width:
        width = step * max(1, round(width / step))
        distinct, times = np.unique(seen, return_counts=True)
        anchor = distinct[times.argmax()] - step / 2
        low = anchor - width * np.ceil((anchor - low) / width)
    return low + width * np.arange(np.ceil((high - low) / width) + 1)


def _histogram(
    axes: Axes,
    variable: Variable,
    values: Array,
    seen: Array | None,
    edges: Array,
    ci_prob: float,
    label: str,
) -> dict[str, Any]:
    handles: dict[str, Any] = {}
    if seen is not None:
        shares = _binned(seen, edges).mean(axis=1)
        handles["Data"] = axes.stairs(shares, edges, fill=True, color=_BAR, gid="data")
    mean, lower, upper = figures.interval(_binned(values, edges), ci_prob)
    middles = (edges[:-1] + edges[1:]) / 2
    if variable.family.counts:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        return handles | {label: _points(axes, middles, mean, lower, upper)}
    band = axes.fill_between(middles, lower, upper, color=BLUE, alpha=0.25, linewidth=0)
    handles[label] = (band, axes.plot(middles, mean, color=BLUE, linewidth=1.2, gid="estimate")[0])
    return handles


def _cumulative(
    axes: Axes, variable: Variable, values: Array, seen: Array | None
) -> dict[str, Any]:
    shares = np.linspace(0.005, 0.995, 100)
    curves = np.quantile(values[:_CURVES], shares, axis=1)
    lines = axes.plot(curves, shares, color=BLUE, alpha=0.35, linewidth=0.7, gid="replica")
    handles, ends = {"Prior: one data set, cumulative": lines[0]}, np.quantile(curves, [0.02, 0.98])
    if seen is not None:
        curve = np.quantile(seen, shares)
        handles["Data, cumulative"] = axes.plot(curve, shares, color=INK, gid="data")[0]
        ends = np.array([min(ends[0], curve[0]), max(ends[1], curve[-1])])
    if variable.family.support in ("counts", "positive"):
        # A prior on the log scale spans orders of magnitude.
        axes.set_xscale("symlog", linthresh=1 if variable.family.counts else variable.scale / 100)
        ends = np.minimum(ends, abs(variable.centre) + 1e5 * variable.scale)
        axes.xaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
    axes.set_xlim(*ends)
    return handles
