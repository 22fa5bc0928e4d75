"""Pictures of a comparison."""

import numpy as np
from matplotlib.figure import Figure

from bayesbn.arrays import starts
from bayesbn.comparison.ranking import CRITERIA, Ranking
from bayesbn.errors import ModelError
from bayesbn.fitting.loo.elpd import good_k
from bayesbn.presentation import figures
from bayesbn.presentation.figures import BLUE, GREY, INK, RED


def require_ranking(comparison: object) -> None:
    """Refuse anything but a comparison."""
    if not isinstance(comparison, Ranking):
        raise ModelError(f"Pass what compare() returns, not a {type(comparison).__name__}.")


def plot_ranking(comparison: Ranking) -> Figure:
    """Plot each model's distance from the best, with one and two standard errors.

    Parameters
    ----------
    comparison
        What `compare` returns.

    Returns
    -------
    matplotlib.figure.Figure
        The errors are those of the paired differences. A lone model shows its own elpd.
    """
    require_ranking(comparison)
    table, alone = comparison.table, len(comparison.table) == 1
    score, error = table[["elpd", "se"] if alone else ["elpd_diff", "dse"]].to_numpy(float).T
    figure, lines = figures.new_figure(7.5, 1.3 + 0.36 * len(table)), np.arange(len(table))
    (axes,) = figures.panels(figure)
    if not alone:
        axes.axvline(0, color=GREY, linewidth=0.9, linestyle="--")
    handles = {
        label: axes.hlines(
            lines, score - k * error, score + k * error, color=BLUE, linewidth=width, gid=f"{k} se"
        )
        for label, k, width in (("1 standard error", 1, 3.5), ("2 standard errors", 2, 1.2))
    }
    axes.plot(score, lines, "o", color=INK, markerfacecolor="white", markersize=6.5, gid="estimate")
    figures.name_lines(axes, table.index, 28, 2)
    what = "" if comparison.target is None else f" of {figures.plain(comparison.target)}"
    relative = "" if alone else ", less the best model's"
    axes.set_xlabel(f"elpd{what} by {CRITERIA[comparison.criterion]}{relative} (higher is better)")
    figures.legend(figure, handles)
    return figure


def plot_pareto_k(comparison: Ranking) -> Figure:
    """Plot the Pareto k of each row or sequence, against the limit for a reliable LOO.

    Parameters
    ----------
    comparison
        What `compare` returns for ``criterion="loo"``.

    Returns
    -------
    matplotlib.figure.Figure
        The highest rows past the limit are numbered. An infinite k is a triangle at the top. A
        repaired row also has a ring where its k was before.
    """
    require_ranking(comparison)
    if comparison.criterion != "loo":
        raise ModelError(
            f"Pareto k belongs to LOO, and this comparison is by {CRITERIA[comparison.criterion]}."
        )
    scores = {name: comparison.scores[name] for name in comparison.table.index}
    count, values = len(scores), np.array([[own.pareto_k, own.raw_k] for own in scores.values()])
    columns = 2 if count == 4 else min(count, 3)
    figure = figures.new_figure(7.5 if count == 1 else 9, 0.2 + 2.2 * -(-count // columns))
    top = max(1.0, 1.1 * values[np.isfinite(values)].max(initial=0))
    grid, handles = figures.panels(figure, count, columns, sharey=True), {}
    for axes, name, (k, before) in zip(grid, scores, values, strict=True):
        at, limit = starts(scores[name].tally), good_k(comparison.fits[name].joint.n_draws)
        kinds = [(k <= limit, ".", BLUE, 3), ((k > limit) & (k < top), "o", RED, 4)]
        for chosen, marker, colour, size in [*kinds, (k >= top, "^", RED, 5)]:
            rows = np.flatnonzero(chosen)
            (points,) = axes.plot(at[rows], np.minimum(k[rows], top), marker, color=colour, ms=size)
            points.set(gid="k", rasterized=len(rows) > 2000, alpha=0.55 if marker == "." else 1)
        if len(rows := np.flatnonzero((before > limit) & (k <= limit))):
            ring = axes.plot(
                at[rows], np.minimum(before[rows], top), "o", color=RED, mfc="none", ms=5
            )
            handles["Before repair"] = ring[0]
            ring[0].set(gid="repaired")
            k = np.where(k > limit, k, np.maximum(k, before))
        for row in (row for row in np.argsort(-k)[:3] if k[row] > limit):
            where = (at[row], min(k[row], top))
            axes.annotate(
                str(at[row]), where, (-4, 0), textcoords="offset points", ha="right", va="center"
            ).set(fontsize=7.5, color=RED)
        axes.axhline(limit, color=RED, linewidth=0.9, linestyle="--", gid="limit")
        axes.set_xlabel(str(comparison.units.name or "row").capitalize())
        figures.title(axes, name, 90 // columns)
    for axes in grid[::columns]:
        axes.set_ylabel("Pareto k")
    if handles:
        figures.legend(figure, handles)
    return figure


def plot_by_node(comparison: Ranking) -> Figure:
    """Plot where the models differ: each node's share of their distance from the best.

    Parameters
    ----------
    comparison
        What `compare` returns for two models or more.

    Returns
    -------
    matplotlib.figure.Figure
        The differences of ``comparison.by_node``, with two standard errors.
    """
    require_ranking(comparison)
    others = comparison.table.index[1:]
    if not len(others):
        raise ModelError("The comparison has one model, so there are no differences to plot.")
    table = comparison.by_node
    nodes = table.index.unique("node")
    figure = figures.new_figure(7.5, 1.4 + len(nodes) * (0.13 + 0.1 * len(others)))
    (axes,), handles = figures.panels(figure), {}
    figures.stripe(axes, len(nodes))
    axes.axvline(0, color=GREY, linewidth=0.9, linestyle="--")
    for i, name in enumerate(others):
        gap, error = table.xs(name, level="model")[["elpd_diff", "dse"]].to_numpy().T
        handles[name] = figures.draw_intervals(
            axes, np.arange(len(nodes)), gap, gap - 2 * error, gap + 2 * error, i, len(others)
        )
    figures.name_lines(axes, nodes)
    best = figures.plain(comparison.best, 24)
    axes.set_xlabel(f"elpd by LOO, less that of {best}, with 2 standard errors")
    figures.legend(figure, handles)
    return figure
