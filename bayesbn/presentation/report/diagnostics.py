"""Whether one model's sampling and assumptions can be trusted."""

from typing import Any

import pandas as pd

from bayesbn.criticism.arcs import check_arcs
from bayesbn.criticism.checks import check_nodes
from bayesbn.criticism.sensitivity import prior_sensitivity
from bayesbn.fitting.fit import Fit
from bayesbn.presentation.graph_plots import plot_graph
from bayesbn.presentation.predictive_plots import plot_predictive
from bayesbn.presentation.report.parts import Attempt, count_arcs, image, records
from bayesbn.presentation.report.privacy import Privacy, has_rows

_MOST_PANELS, _MOST_ARCS = 12, 15


def diagnostics(name: str, fit: Fit, privacy: Privacy, with_graph: bool) -> dict[str, Any]:
    """Describe and criticise a model."""
    rows = Attempt(fit, "" if has_rows(fit) else "The fit was saved without its rows.")
    checks = rows.then(_checks)
    observed = [
        variable.name
        for variable in fit.schema.variables[: len(fit.schema.written)]
        if not (variable.latent or variable.given)
    ]
    failed = checks.value["nodes"] if not checks.refusal else []
    shown = set(sorted(observed, key=lambda node: node not in failed)[:_MOST_PANELS])
    nodes = [node for node in observed if node in shown]
    arcs = rows.then(_arcs)
    return {
        "name": name,
        "fit": fit,
        "n_arcs": count_arcs(fit.network),
        "n_parameters": sum(node.n_parameters for node in fit.regressions),
        "few_groups": any(h.n_levels < 10 for node in fit.regressions for h in node.hierarchies),
        "graph": image(plot_graph(fit, beliefs=False)) if with_graph else None,
        "nodes": fit.schema.declared.describe(),
        "checks": checks,
        "misfits": failed,
        "arcs": arcs,
        "lacking": 0 if arcs.refusal else arcs.value["count"],
        "sensitivity": rows.then(lambda _: _sensitivity(fit, privacy)),
        "predictive": rows.then(lambda _: image(plot_predictive(fit, nodes))),
        "panels": (len(nodes), len(observed)),
    }


def _checks(fit: Fit) -> dict[str, Any]:
    table = check_nodes(fit)
    failed = table[table["flagged"]]
    return _tally(table) | {
        "nodes": list(failed.index.unique("node")),
        "rows": [
            (node, list(part["finding"]), advice)
            for (node, advice), part in failed.groupby(["node", "advice"], sort=False)
        ],
    }


def _arcs(fit: Fit) -> dict[str, Any]:
    table = check_arcs(fit)
    return _tally(table) | {"rows": records(table[table["flagged"]].head(_MOST_ARCS))}


def _tally(checks: pd.DataFrame) -> dict[str, Any]:
    skipped = int(checks["p_value"].isna().sum())
    return {"run": len(checks) - skipped, "skipped": skipped, "count": int(checks["flagged"].sum())}


def _sensitivity(fit: Fit, privacy: Privacy) -> dict[str, Any]:
    table = prior_sensitivity(fit)
    table = table[[not privacy.in_parameter(own) for own in table.index.get_level_values(1)]]
    flagged = table[table["flagged"]]
    rows = [
        {**records(part.nlargest(1, "prior"))[0], "count": len(part), "of": len(table.loc[[node]])}
        for node, part in flagged.groupby("node", sort=False)
    ]
    return {"run": len(table), "count": len(flagged), "rows": rows}
