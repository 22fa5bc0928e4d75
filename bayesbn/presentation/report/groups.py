"""How the groups differ, in the data's units."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from bayesbn.arrays import Array, evenly
from bayesbn.data.grouping import Grouping
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.io.withholding import exposed_rows
from bayesbn.posterior.arc_effects import shown_states
from bayesbn.posterior.local_averages import FittedRows, LocalAverage
from bayesbn.posterior.subgroups import Subgroups
from bayesbn.presentation.report.estimates import CLEAR, Axis, Estimate, per_cent
from bayesbn.presentation.report.privacy import Privacy
from bayesbn.progress import counting

_MOST_NAMED, _MOST_LABELLED, _MOST_DRAWN, _MOST_PICTURES = 12, 30, 100, 9
# A spread is never negative. It is clearly more than none if it is surely this share of its median.
_CLEAR_SPREAD, _SUGGESTIVE_SPREAD = 0.45, 0.3


def group_findings(rows: FittedRows, privacy: Privacy, ci_prob: float) -> list[dict[str, Any]]:
    """Describe each grouping column, with the nodes that depend on it, the clearest first."""
    return [_column(rows, own, privacy, ci_prob) for own in rows.schema.groupings]


def _column(rows: FittedRows, own: Grouping, privacy: Privacy, ci_prob: float) -> dict[str, Any]:
    schema, fit = rows.schema, rows.fit
    small = {g.column: privacy.small(fit, g.column) for g in schema.groupings}
    nodes = [
        node
        for node in schema.order
        if node in schema.written
        and not schema.given[node]
        and own.column in fit.regressions[node].groups
    ]
    # Otherwise a small group's average could be found by subtracting those of the others.
    exposed, found = exposed_rows(schema, rows.table, small), []
    if len(np.unique(schema.levels(rows.table.group[~exposed], own.column))) > 1:
        subgroups = Subgroups(schema, {}, {}, own.column, (), own.labels)
        model = rows.thinned(fit, 4 * len(nodes) * len(rows.table))
        for node in counting(nodes, "Comparing the groups"):
            average = LocalAverage(model, rows, node, _amount(rows, node), subgroups, exposed)
            found.append(_node(rows, node, average, own, small[own.column], ci_prob))
    found.sort(key=lambda node: (node["verdict"], -node["clarity"]))
    return {
        "column": own.column,
        "count": len(own),
        "small": int(small[own.column].sum()),
        "in_time": own.times is not None,
        "modelled": bool(nodes),
        "nodes": found,
        "adjusted": all(node["adjusted"] for node in found),
        "differing": [node for node in found if node["verdict"] == "clear"],
        "hinted": [node["variable"].name for node in found if node["verdict"] == "suggestive"],
        "pictured": [node for node in found if node["lines"]][:_MOST_PICTURES],
    }


def _amount(rows: FittedRows, node: int) -> int | None:
    """Give a count's column of exposures or trials, without which big groups would come first."""
    sides = rows.schema.resolved.settings(rows.schema.variables[node].name).sides
    column = sides.get("exposure") or sides.get("trials")
    return None if column is None else rows.schema.node(column)


def _node(
    rows: FittedRows, node: int, average: LocalAverage, own: Grouping, small: Array, ci_prob: float
) -> dict[str, Any]:
    """Give each group's average, and the spread of what its parents do not account for."""
    variable, partial = rows.schema.variables[node], rows.fit.regressions[node].pooling == "partial"
    unit, amount = per_cent(variable), _amount(rows, node)
    one = None if amount is None else 1.0
    means = unit * average.mean(one)
    gaps = means - unit * average.mean(one, own.column) if partial else means
    gaps = gaps - gaps.mean(axis=0)
    states = shown_states(variable.states)
    at, state = max(states, key=lambda pair: gaps[:, pair[0]].mean(axis=1).std())
    means, gaps = means[:, at], gaps[:, at]
    spread = gaps.std(axis=0, ddof=min(1, len(gaps) - 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        farthest = np.nan_to_num(np.abs(gaps.mean(axis=1)) / gaps.std(axis=1)).max()
    # Among a few large groups one stands out. Among many small ones, only their spread does.
    doubt = len(gaps) * ndtr(-farthest)
    least, usual = np.quantile(spread, [1 - CLEAR, 0.5]) * partial
    verdict = "unclear"
    if doubt < 1 - CLEAR or least > _CLEAR_SPREAD * usual:
        verdict = "clear"
    elif doubt < (1 - ci_prob) / 2 or least > _SUGGESTIVE_SPREAD * usual:
        verdict = "suggestive"
    position = {label: code for code, label in enumerate(own.labels)}
    codes = np.array([position[label] for label in average.labels])
    shown = np.flatnonzero(~small[codes])
    ranks = means[shown].mean(axis=1)
    order = shown[np.argsort(ranks if own.times is None else own.times[codes[shown]])]
    # The labels of sequences are IDs, and so may be those of many groups.
    many = len(own) > _MOST_LABELLED and own.times is None
    anonymous = many or own.column == rows.schema.network.sequence

    def line(k: int) -> dict[str, Any]:
        label = None if anonymous else average.labels[k]
        return {"label": label, "estimate": Estimate.of(means[k], ci_prob)}

    lines = [line(k) for k in order[evenly(len(order), _MOST_DRAWN)]] if len(shown) > 1 else []
    return {
        "variable": variable,
        "state": state,
        "per": "" if amount is None else f" per unit of {rows.schema.variables[amount].name}",
        "unit": "%" * variable.discrete,
        "adjusted": partial,
        # The spread of a few small groups would give their effects away.
        "spread": Estimate.of(spread, ci_prob)
        if partial and not 0 < small[codes].sum() < FEW_ROWS
        else None,
        "verdict": verdict,
        "clarity": farthest,
        "lowest": line(shown[ranks.argmin()]) if lines else None,
        "highest": line(shown[ranks.argmax()]) if lines else None,
        "lines": lines,
        "named": len(lines) <= _MOST_NAMED and not anonymous,
        "count": len(shown),
        "axis": Axis((own["estimate"] for own in lines), None),
    }
