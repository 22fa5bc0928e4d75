"""Pictures of answers that are curves, such as survival."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.model import Model
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation import figures

_POINTS, _LEAST_POINTS, _DRAWS = 40, 4, 1000
# A curve of few rows would show each one's time.
_LEAST_ROWS = 5


def is_curve(answer: Answer) -> bool:
    """Tell whether an answer has enough thresholds or quantiles to be drawn as a line."""
    draws = answer.draws
    by_point = draws.dims[2:] == ("state",) and "curve" in draws["state"].attrs
    return by_point and draws.sizes["state"] >= _LEAST_POINTS


def plot_curves(answers: Mapping[str, Answer], ci_prob: float) -> Figure:
    """Draw each answer's mean as a line, and its interval as a band."""
    figure, axes, handles = _bands(answers, ci_prob)
    axes.set_xlabel(figures.plain(next(iter(answers.values())).draws["state"].attrs["curve"]))
    if len(answers) > 1:
        figures.legend(figure, handles)
    else:
        figures.heading(figure, next(iter(answers.values())).label)
    return figure


def _bands(answers: Mapping[str, Answer], ci_prob: float) -> tuple[Figure, Axes, dict[str, Any]]:
    figures.require_room(len(answers), "curves", "Choose fewer.", len(figures.COLOURS))
    figure, handles = figures.new_figure(7, 4.2), {}
    (axes,) = figures.panels(figure)
    for (name, answer), colour in zip(answers.items(), figures.COLOURS, strict=False):
        table = answer.summary(ci_prob).sort_index()
        mean, _, low, high = table.to_numpy().T
        band = axes.fill_between(table.index, low, high, color=colour, alpha=0.2, linewidth=0)
        handles[name] = band, axes.plot(table.index, mean, color=colour, gid="estimate")[0]
    axes.set_ylabel(f"Mean and {100 * ci_prob:g}% interval")
    axes.margins(x=0)
    return figure, axes, handles


def plot_survival(
    model: Model,
    node: str,
    evidence: Settings = None,
    do: Settings = None,
    group: Any = None,
    *,
    by: str | None = None,
    ci_prob: float = CI_PROB,
) -> Figure:
    """Plot the chance that a time, or any other number, is above each value.

    Parameters
    ----------
    model
        A fit, draws from a prior, or known parameters.
    node
        A numeric node.
    evidence, do, group
        As for `Model.query`.
    by
        A discrete node, for a curve among the rows with each of its states.
    ci_prob
        The probability inside the bands.

    Returns
    -------
    matplotlib.figure.Figure
        Where the curves are about all the fitted rows, their Kaplan-Meier estimates are drawn too.
    """
    if not isinstance(model, Model):
        raise ModelError(
            f"plot_survival needs a fit or a known network, not a {type(model).__name__}."
        )
    schema, index = model.schema, model.schema.node(node)
    states = (None,) if by is None else schema.variables[schema.node(by)].states
    if schema.sizes[index] or not states:
        raise ModelError("plot_survival takes a numeric node, and by takes one with states.")
    figures.require_room(len(states), "curves", "Use plot_answer().", len(figures.COLOURS))
    try:
        rows: Array | None = model.rows.values
        if model.rows.step is not None:
            # A query is about a step past the start.
            rows = model.rows.values[
                model.rows.step >= max(lag.steps for lag in model.network.lags)
            ]
    except ModelError:
        rows = None
    if isinstance(model, Draws):
        model = model.thin(max(1, model.joint.n_draws // _DRAWS))
    if rows is None or np.isnan(rows[:, index]).all():
        ends = (
            model.query(node, evidence, do, group, quantile=[0.001, 0.98])
            .draws.median(["chain", "draw"])
            .to_numpy()
        )
    else:
        ends = np.array([np.nanmin(rows[:, index]), np.nanmax(rows[:, index])])
    support = schema.variables[index].support
    times = np.linspace(
        max(support.low, 0) if support.low in (-1, 0) else ends[0], ends[1], _POINTS
    )
    answers = {}
    for state in states:
        # As soft evidence, a given node's state picks its rows, which keep their other values.
        among = {**(evidence or {}), **({} if by is None else {by: {state: 1}})}
        answers["Model" if by is None else str(state)] = model.query(
            node, among, do, group, above=times
        )
    figure, axes, handles = _bands(answers, ci_prob)
    for code, colour in enumerate(figures.COLOURS[: len(states)]):
        if rows is not None and not (evidence or do or group is not None):
            own = rows if by is None else rows[rows[:, schema.node(by)] == code]
            seen = own[:, schema.events[index]] if index in schema.events else np.ones(len(own))
            handles |= _kaplan_meier(axes, own[:, index], seen, times[0], colour)
    axes.set(xlabel=figures.plain(node), ylim=(0, 1.02), xlim=(times[0], times[-1]))
    figures.heading(figure, answers["Model"].label if by is None else f"P({node} > x), by {by}")
    figures.legend(figure, dict(sorted(handles.items(), key=lambda item: item[0] not in answers)))
    return figure


def _kaplan_meier(
    axes: Axes, times: Array, seen: Array, start: float, colour: str
) -> dict[str, Any]:
    if (known := pd.notna(times)).sum() < _LEAST_ROWS:
        return {}
    curve = stats.ecdf(stats.CensoredData.right_censored(times[known], seen[known] == 0)).sf
    points = np.append(start, curve.quantiles), np.append(1, curve.probabilities)
    axes.step(*points, where="post", color=colour, linewidth=0.8, gid="data")
    return {"Kaplan-Meier": axes.step([], [], color=figures.GREY, linewidth=0.8)[0]}
