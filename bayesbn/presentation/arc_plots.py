"""The probabilities of arcs as a grid."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesbn.errors import ModelError
from bayesbn.presentation.figures import INK, RED, new_figure, panels, plain, require_room, title


def plot_arcs(arcs: Any) -> Figure:
    """Show the probability of every arc as a grid.

    Parameters
    ----------
    arcs
        A DataFrame with parents as rows and children as columns, or an object that has one as its
        ``probabilities``. Earlier values have rows, and no columns.

    Returns
    -------
    matplotlib.figure.Figure
        Up to 25 nodes, probabilities from 0.05 are also written out.
    """
    table = getattr(arcs, "probabilities", arcs)
    if not (
        isinstance(table, pd.DataFrame)
        and table.index.is_unique
        and len(table.columns) == len(set(table.columns) & set(table.index)) > 0
        and all(name in table or "[t-" in str(name) for name in table.index)
    ):
        raise ModelError("plot_arcs needs a DataFrame with the same nodes as rows and as columns.")
    require_room(len(table), "nodes", "Pass a part of the table.")
    children = [name for name in table.index if name in table]
    table = table.loc[[*children, *(name for name in table.index if name not in table)], children]
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    n_rows, n = table.shape
    values = np.ma.masked_array(values, np.eye(n_rows, n, dtype=bool))
    if not (np.abs(values.compressed() - 0.5) <= 0.5 + 1e-9).all():
        raise ModelError("The probabilities of arcs must be numbers between 0 and 1.")
    names = [plain(name, 24) for name in table.index]
    sides = np.array([n, n_rows]) * (0.38 if n <= 25 else 0.2) + 0.07 * max(map(len, names))
    figure = new_figure(*sides.clip(min=2.2) + np.array([1.4, 0.6]))
    (axes,) = panels(figure)
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.set_xticks(range(n), names[:n], rotation=50, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(n_rows), names)
    axes.set(xlabel="Child", ylabel="Parent", facecolor="#d5d9de")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.hlines(np.arange(1, n_rows) - 0.5, -0.5, n - 0.5, color="white", linewidth=1)
    axes.vlines(np.arange(1, n) - 0.5, -0.5, n_rows - 0.5, color="white", linewidth=1)
    if n_rows > n:
        axes.axhline(n - 0.5, color=RED, linewidth=1.2, linestyle=(0, (4, 2)))
    for i, j in np.argwhere((values.filled(0) >= 0.05) & (n <= 25)):
        colour = "white" if values[i, j] > 0.6 else INK
        axes.text(j, i, f"{values[i, j]:.2f}", ha="center", va="center", size=7.5, color=colour)
    bar = figure.colorbar(image, shrink=0.6, aspect=25)
    bar.ax.tick_params(labelsize=8.5, length=0)
    bar.ax.spines[:].set_visible(False)
    title(axes, "Probability of each arc")
    return figure
