"""Pictures of effects: a dose-response curve or a forest, with the data's support."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.posterior.contrasts import Measure
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.effects import labelled
from bayesbn.posterior.evidence import Settings
from bayesbn.posterior.experiment import Experiment, Level
from bayesbn.posterior.model import Model
from bayesbn.posterior.populations import OverRows
from bayesbn.posterior.summary import CI_PROB
from bayesbn.posterior.support import TOLERATED, unsupported
from bayesbn.presentation import figures

_POINTS, _BINS, _CURVE_DRAWS, _MOST_PANELS = 21, 30, 1000, 8
_NO_OVERLAP = "No overlap in the data"


def plot_effect(
    model: Model,
    outcome: str,
    treatment: str | Sequence[str],
    levels: Sequence[Any] | None = None,
    state: Any = None,
    *,
    among: Settings = None,
    scale: str | None = None,
    by: Any = None,
    do: Settings = None,
    above: Any = None,
    at_most: Any = None,
    quantile: float | Sequence[float] | None = None,
    data: Any = None,
    ci_prob: float = CI_PROB,
) -> Figure:
    """Plot a dose-response curve, or a forest of effects.

    Parameters
    ----------
    model
        A fit, draws from a prior, or known parameters.
    outcome, treatment, levels, state, among, by, do, above, at_most, quantile, data
        As for `Model.effect`. A numeric treatment gets a curve over the range of the data, or over
        three or more ``levels``. Of an outcome's two states, the second is shown.
    scale
        By default ``"mean"`` for a curve, and ``"difference"`` for a forest.
    ci_prob
        The probability inside the intervals.

    Returns
    -------
    matplotlib.figure.Figure
        A curve has the treatment's histogram under it, and a forest the rows at each level beside
        it. Where the data have no overlap, lines are dashed and points are hollow.
    """
    if not isinstance(model, Model):
        raise ModelError(
            f"plot_effect needs a fit or a known network, not a {type(model).__name__}. For any "
            "other effect, use plot_answer()."
        )
    experiment = Experiment(model, outcome, treatment, None, among, by, do, data)
    schema, (first, *others) = experiment.schema, experiment.treatments
    numeric = not (others or schema.sizes[schema.node(first.name)])
    chosen = experiment.read_levels(_doses(experiment) if numeric and levels is None else levels)
    curve = numeric and (levels is None or len(chosen) > 2)
    if curve and isinstance(model, Draws) and (every := model.joint.n_draws // _CURVE_DRAWS) > 1:
        experiment = Experiment(model.thin(every), outcome, treatment, None, among, by, do, data)
    asked = {"above": above, "at_most": at_most, "quantile": quantile}
    states = schema.variables[schema.node(experiment.outcome.name)].states
    if state is None and len(states) == 2 and all(own is None for own in asked.values()):
        state = states[1]
    scale = scale or ("mean" if curve else "difference")
    measure = Measure.of(schema, experiment.outcome.name, scale, state, **asked)
    names = [None] if measure.axis is None else list(measure.axis)
    figures.require_room(len(names), "panels", "Choose a state.", _MOST_PANELS)
    n_subgroups, advice = len(experiment.population.labels), "Choose some with among."
    if curve:
        figures.require_room(n_subgroups, "curves", advice, len(figures.COLOURS))
    figures.require_room(n_subgroups * len(chosen), "lines", advice)
    estimates = _Estimates.of(experiment, measure, chosen, ci_prob)
    figure = (_curves if curve else _forest)(estimates, names, ci_prob)
    figures.heading(figure, estimates.label)
    return figure


def _doses(experiment: Experiment) -> Array | None:
    """Span the values that were seen."""
    if len(seen := np.unique(experiment.seen(experiment.treatments[0]))) < 2:
        return None
    if len(seen) <= _POINTS:
        return seen
    grid = np.linspace(seen[0], seen[-1], _POINTS)
    return np.unique(grid.round()) if (seen % 1 == 0).all() else grid


@dataclass(frozen=True, eq=False)
class _Estimates:
    """The (3, subgroup, level, state) means and ends, and the (subgroup, level) `unsupported`."""

    experiment: Experiment
    measure: Measure
    levels: list[Level]
    ends: Array
    shares: Array
    label: str

    @classmethod
    def of(
        cls, experiment: Experiment, measure: Measure, levels: list[Level], ci_prob: float
    ) -> "_Estimates":
        means = experiment.under(measure, [(level, level) for level in levels])
        shares, label = (
            unsupported(experiment, levels).T,
            labelled(experiment, measure, levels, means).label,
        )
        if measure.scale != "mean":
            means = [measure.contrast(means[0], own) for own in means]
            shares = np.maximum(shares, shares[:, :1])
        ends = np.array(figures.interval(np.stack([own for own, _ in means], axis=1), ci_prob))
        return cls(experiment, measure, levels, ends, shares, label)

    @property
    def lacking(self) -> Array:
        """Whether more than a few rows have no overlap."""
        return self.shares > TOLERATED

    def name_axis(self, axis: Any, ci_prob: float) -> None:
        """Say what is shown, and put ratios on a log scale."""
        measure, many = self.measure, self.experiment.model.joint.n_draws > 1
        what = (
            measure.words
            if measure.scale == "mean"
            else measure.scale.replace("_", " ").capitalize()
        )
        axis.set_label_text(figures.plain(what, 40) + f", with {100 * ci_prob:g}% interval" * many)
        if (
            measure.scale.endswith("ratio")
            and self.ends.min() > 0
            and self.ends.max() > 4 * self.ends.min()
        ):
            axis.axes.set(**{f"{axis.axis_name}scale": "log"})
            axis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))

    def mark_no_effect(self, line: Any) -> None:
        """Draw a line there."""
        if (scale := self.measure.scale) != "mean":
            line(float(scale != "difference"), color=figures.GREY, linewidth=0.9, linestyle=":")


def _curves(found: _Estimates, states: list[Any], ci_prob: float) -> Figure:
    experiment, doses = found.experiment, np.ravel(found.levels)
    population, order = experiment.population, np.argsort(doses)
    seen = experiment.seen(experiment.treatments[0])
    heights = [3.2 if len(states) == 1 else 1.8] * len(states) + [0.6] * bool(len(seen))
    figure = figures.new_figure(7, 1.2 + sum(heights))
    grid, handles = figures.panels(figure, len(heights), sharex=True, height_ratios=heights), {}
    for k, (axes, state) in enumerate(zip(grid, states, strict=False)):
        for at, (label, colour) in enumerate(zip(population.labels, figures.COLOURS, strict=False)):
            (mean, low, high), lacking = found.ends[:, at, order, k], found.lacking[at, order]
            axes.fill_between(doses[order], low, high, color=colour, alpha=0.16, linewidth=0)
            axes.plot(doses[order], mean, "--", color=colour, linewidth=1.1, gid="estimate")
            handles[label] = axes.plot(
                doses[order],
                np.where(lacking, np.nan, mean),
                color=colour,
                linewidth=2.2,
                gid="supported",
            )[0]
        found.mark_no_effect(axes.axhline)
        axes.margins(x=0)
        if len(states) == 1:
            axes.locator_params(axis="y", nbins=7)
            found.name_axis(axes.yaxis, ci_prob)
        else:
            figures.title(axes, f"{experiment.outcome}: {state}")
    if len(seen):
        _histogram(grid[-1], seen)
    grid[-1].set_xlabel(figures.plain(experiment.treatments[0]))
    handles = handles if experiment.subgroups.by else {}
    if found.lacking.any():
        handles[f"{_NO_OVERLAP}: extrapolated"] = grid[0].plot([], [], "--", color=figures.GREY)[0]
    if handles:
        figures.legend(figure, handles, experiment.subgroups.by)
    return figure


def _histogram(axes: Axes, seen: Array) -> None:
    whole = (seen % 1 == 0).all()
    width = np.ceil(np.ptp(seen) / _BINS)
    edges: Any = (
        np.arange(seen.min() - 0.5, seen.max() + width, width) if whole and width else _BINS
    )
    axes.hist(seen, edges, color=figures.GREY, gid="support")
    axes.set(ylabel="Rows", yticks=[])


def _forest(found: _Estimates, states: list[Any], ci_prob: float) -> Figure:
    experiment, start = found.experiment, int(found.measure.scale != "mean")
    labels, by = experiment.population.labels, experiment.subgroups.by
    lines = [(g, k) for g in range(len(labels)) for k in range(start, len(found.levels))]
    several, names = len(found.levels) - start > 1, []
    for g, k in lines:
        parts = [f"{by} {labels[g]}"] * bool(by) + [experiment.words(found.levels[k])] * (
            several or not by
        )
        names.append(", ".join(parts))
    columns, at = figures.columns_for(len(states)), np.arange(len(lines))
    height = (0.75 + 0.3 * len(lines)) * -(-len(states) // columns)
    figure = figures.new_figure(
        max(7, 3.5 + 1.7 * columns), height + 0.7 + 0.3 * found.lacking.any()
    )
    grid, (g, k) = figures.panels(figure, len(states), columns, sharey=True), np.transpose(lines)
    lacking, hollow = found.lacking[g, k], None
    for s, (axes, state) in enumerate(zip(grid, states, strict=True)):
        figures.stripe(axes, len(lines))
        found.mark_no_effect(axes.axvline)
        mean, low, high = found.ends[:, g, k, s]
        figures.draw_intervals(axes, at, mean, low, high)
        hollow = axes.plot(
            mean[lacking],
            at[lacking],
            "o",
            color=figures.BLUE,
            markerfacecolor="white",
            markersize=6,
            gid="unsupported",
        )[0]
        figures.name_lines(axes, names, 36)
        if len(states) == 1:
            found.name_axis(axes.xaxis, ci_prob)
        else:
            figures.title(axes, state, 20)
    if counts := _counts(found, lines, bool(start)):
        beside = grid[columns - 1].secondary_yaxis("right")
        gaps = [f", no overlap for {own:.0%}" * bool(own > TOLERATED) for own in found.shares[g, k]]
        beside.set_yticks(at, list(map(str.__add__, counts, gaps)))
        beside.tick_params(length=0, labelsize=8.5, labelcolor=figures.GREY)
        beside.spines["right"].set_visible(False)
    if found.lacking.any():
        figures.legend(figure, {f"{_NO_OVERLAP}: extrapolated": hollow})
    return figure


def _counts(found: _Estimates, lines: list[tuple[int, int]], against: bool) -> list[str]:
    """Count each line's rows: at its level and the first, if those are states that some have."""
    experiment, rows = found.experiment, found.experiment.population
    if not isinstance(rows, OverRows):
        return []
    schema, treatments, inside = experiment.schema, experiment.treatments, rows.weights > 0
    by_level = all(schema.sizes[schema.node(own.name)] for own in treatments)
    if not by_level or {*treatments} & {*experiment.subgroups.nodes}:
        sizes = np.bincount(rows.member, inside)
        return [f"{sizes[g]:,.0f} rows" for g, _ in lines]
    seen = np.column_stack([rows.seen(own) for own in treatments])
    had = [np.bincount(rows.member, inside & (seen == own).all(axis=1)) for own in found.levels]
    return [f"{had[k][g]:,.0f}{f' against {had[0][g]:,.0f}' * against} rows" for g, k in lines]
