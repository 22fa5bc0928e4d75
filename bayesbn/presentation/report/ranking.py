"""The parts that only a comparison has."""

from typing import Any

import numpy as np
import pandas as pd

from bayesbn.comparison.ranking import CRITERIA, Ranking, distinguishable
from bayesbn.fitting.loo.elpd import good_k
from bayesbn.presentation.ranking_plots import plot_pareto_k
from bayesbn.presentation.report.estimates import Axis, Estimate
from bayesbn.presentation.report.parts import Attempt, image, records


def ranking(comparison: Ranking) -> dict[str, Any]:
    """Give the gaps between the models, and those that the best is clearly ahead of, or not."""
    table, fits = comparison.table, comparison.fits.values()
    behind = [n for n in table.index[1:] if distinguishable(*table.loc[n, ["elpd_diff", "dse"]])]
    return {
        "criterion": CRITERIA[comparison.criterion],
        "unit": next((fit.units.name for fit in fits if fit.network.lags), "row"),
        "behind": behind,
        "close": [name for name in table.index[1:] if name not in behind],
        "gaps": (gaps := _gaps(table[1:])),
        "axis": Axis(line["estimate"] for line in gaps),
        "pareto": _pareto(comparison) if comparison.criterion == "loo" else None,
        "by_node": Attempt.of(lambda: _by_node(comparison)),
    }


def _pareto(comparison: Ranking) -> dict[str, Any]:
    counts = []
    for name in comparison.table.index:
        rows, limit = comparison.scores[name], good_k(comparison.fits[name].joint.n_draws)
        k, before = np.asarray(rows.pareto_k), np.asarray(rows.raw_k)
        high, left = rows.tally @ (before > limit), rows.tally @ (k > limit)
        bins = [rows.n_rows - high, high - left, left]
        counts.append({"model": name, "limit": limit, "bins": bins, "largest": k.max()})
    unrepaired = [own["model"] for own in counts if own["bins"][-1]]
    return {"counts": counts, "unrepaired": unrepaired, "plot": image(plot_pareto_k(comparison))}


def _by_node(comparison: Ranking) -> dict[str, Any]:
    table = comparison.by_node
    gaps = {name: _gaps(table.xs(name, level="model")) for name in comparison.table.index[1:]}
    return {
        "rows": [(node, records(part)) for node, part in table.groupby("node", sort=False)],
        "gaps": gaps,
        "axis": Axis(line["estimate"] for lines in gaps.values() for line in lines),
        "widest": table["elpd_diff"].abs().groupby("node").max().idxmax(),
    }


def _gaps(table: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"label": row["key"], "estimate": Estimate.around(row["elpd_diff"], row["dse"])}
        for row in records(table)
    ]
