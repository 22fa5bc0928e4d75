"""A comparison as one HTML file that needs nothing else."""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesbn.comparison.ranking import CRITERIA, Ranking
from bayesbn.criticism.arcs import check_arcs
from bayesbn.criticism.checks import check_nodes
from bayesbn.criticism.sensitivity import THRESHOLD, prior_sensitivity
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.errors import BayesBNError
from bayesbn.files import PathLike, check_writable, write_bytes
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.loo.elpd import good_k
from bayesbn.fitting.verdict import LEAST_ESS, MOST_R_HAT
from bayesbn.io.sharing import redact, refuse_identifiers, small_groups
from bayesbn.parallel import one_blas_thread
from bayesbn.presentation.graph_plots import plot_graph
from bayesbn.presentation.predictive_plots import plot_predictive
from bayesbn.presentation.ranking_plots import (
    plot_by_node,
    plot_pareto_k,
    plot_ranking,
    require_ranking,
)
from bayesbn.progress import counting

_MOST_PANELS, _MOST_GROUPS, _MOST_ARCS = 12, 300, 15
# Text stays text, for the reader's fonts to draw, and the same input gives the same file.
# A caution may list the labels of sequences, which are IDs.
_NAMED_SEQUENCES = re.compile(r"sequences \(.*?\)(?= after| lie)", re.DOTALL)
_SVG: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "bayesbn", "savefig.bbox": None}


@dataclass(frozen=True)
class _Attempt:
    """A part of the report, or the reason why there is none."""

    value: Any = None
    refusal: str = ""

    @classmethod
    def of(cls, make: Callable[[], Any]) -> "_Attempt":
        try:
            return cls(make())
        except BayesBNError as error:
            return cls(refusal=str(error))


def write_report(comparison: Ranking, path: PathLike) -> None:
    """Write a comparison, with each model's diagnostics and criticism, as one HTML file.

    Parameters
    ----------
    comparison
        What `compare` returns.
    path
        The file to write. It holds no rows, and names no group of under 5 rows.
    """
    require_ranking(comparison)
    check_writable(path)
    for fit in comparison.fits.values():
        refuse_identifiers(fit.schema, fit.tallied)

    hidden = [
        (fit.schema, small_groups(fit.schema, fit.tallied)) for fit in comparison.fits.values()
    ]

    def shareable(text: object) -> str:
        for schema, small in hidden:
            text = redact(str(text), schema, small)
        return _NAMED_SEQUENCES.sub("sequences", str(text))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesbn.presentation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "records": _records, "shareable": shareable}
    with warnings.catch_warnings(), one_blas_thread():
        # The browser draws the text, so Matplotlib's fonts need not have every script.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        page = environment.get_template("report.html").render(_contents(comparison))
    write_bytes(path, page.encode(errors="replace"))


def _contents(comparison: Ranking) -> dict[str, Any]:
    fits = {name: comparison.fits[name] for name in comparison.table.index}
    grouped = max(fits.values(), key=lambda fit: sum(map(len, fit.schema.groupings)))
    several = len(fits) > 1
    return {
        "version": metadata.version("bayesbn"),
        "comparison": comparison,
        "unit": next((fit.units.name for fit in fits.values() if fit.network.lags), "row"),
        "criterion": CRITERIA[comparison.criterion],
        "limits": {"r_hat": MOST_R_HAT, "ess": LEAST_ESS, "sensitivity": THRESHOLD},
        "ranking_plot": _image(plot_ranking(comparison)) if several else None,
        "pareto": _pareto(comparison) if comparison.criterion == "loo" else None,
        "by_node": _Attempt.of(lambda: _by_node(comparison)),
        "models": [_model(name, fit) for name, fit in counting(fits.items(), "Writing the report")],
        "data": _missingness(grouped),
    }


def _pareto(comparison: Ranking) -> dict[str, Any]:
    counts = []
    for name in comparison.table.index:
        rows, limit = comparison.scores[name], good_k(comparison.fits[name].joint.n_draws)
        k, before = np.asarray(rows.pareto_k), np.asarray(rows.raw_k)
        high, left = rows.tally @ (before > limit), rows.tally @ (k > limit)
        bins = [rows.n_rows - high, high - left, left]
        counts.append({"model": name, "limit": limit, "bins": bins, "largest": k.max()})
    return {"counts": counts, "plot": _image(plot_pareto_k(comparison))}


def _by_node(comparison: Ranking) -> dict[str, Any]:
    table = comparison.by_node
    return {
        "rows": [(node, _records(part)) for node, part in table.groupby("node", sort=False)],
        "plot": _image(plot_by_node(comparison)) if len(comparison.table) > 1 else None,
    }


def _model(name: str, fit: Fit) -> dict[str, Any]:
    checks = _Attempt.of(lambda: _checks(fit))
    observed = [
        variable.name
        for variable in fit.schema.variables[: len(fit.schema.written)]
        if not (variable.latent or variable.given)
    ]
    failed = checks.value["nodes"] if checks.value else []
    shown = set(sorted(observed, key=lambda node: node not in failed)[:_MOST_PANELS])
    nodes = [node for node in observed if node in shown]
    return {
        "name": name,
        "fit": fit,
        "n_parameters": sum(node.n_parameters for node in fit.regressions),
        "few_groups": any(h.n_levels < 10 for node in fit.regressions for h in node.hierarchies),
        "graph": _image(plot_graph(fit)),
        "nodes": fit.schema.declared.describe(),
        "checks": checks,
        "arcs": _Attempt.of(lambda: _arcs(fit)),
        "sensitivity": _Attempt.of(lambda: _sensitivity(fit)),
        "predictive": _Attempt.of(lambda: _image(plot_predictive(fit, nodes))),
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
    return _tally(table) | {"rows": _records(table[table["flagged"]].head(_MOST_ARCS))}


def _tally(checks: pd.DataFrame) -> dict[str, Any]:
    skipped = int(checks["p_value"].isna().sum())
    return {"run": len(checks) - skipped, "skipped": skipped, "count": int(checks["flagged"].sum())}


def _sensitivity(fit: Fit) -> dict[str, Any]:
    table = prior_sensitivity(fit)
    small, parameters = (
        small_groups(fit.schema, fit.tallied),
        table.index.get_level_values("parameter"),
    )
    labels = {
        str(own.labels[code])
        for own in fit.schema.groupings
        for code in np.flatnonzero(small[own.column])
    }
    table = table[[labels.isdisjoint(_endings(parameter)) for parameter in parameters]]
    flagged = table[table["flagged"]]
    rows = [
        {**_records(part.nlargest(1, "prior"))[0], "count": len(part), "of": len(table.loc[[node]])}
        for node, part in flagged.groupby("node", sort=False)
    ]
    return {"run": len(table), "count": len(flagged), "rows": rows}


def _endings(parameter: str) -> list[str]:
    """List what may be the label of a group at the end of a parameter's name."""
    _, found, rest = parameter.partition(" in ")
    return [rest[at + 1 :] for at, sign in enumerate(rest) if sign in " ="] + [rest] * bool(found)


def _missingness(fit: Fit) -> dict[str, Any]:
    """Count the missing cells of each observed column, in all and by the coarsest groups."""
    variables, table = (
        fit.schema.variables[: len(fit.schema.written)],
        fit.tallied.take(fit.tallied.passed),
    )
    observed = [node for node, variable in enumerate(variables) if not variable.latent]
    gaps = pd.DataFrame(np.isnan(table.values[:, observed]) * table.tally[:, None])
    names = [variables[node].name for node in observed]
    coarsest = min(fit.schema.groupings, key=lambda own: (len(own), own.column), default=None)
    groups = []
    if coarsest is not None:
        level = fit.schema.levels(table.group, coarsest.column)
        small = small_groups(fit.schema, fit.tallied)[coarsest.column]
        shown = np.argsort(np.where(small, 0, -np.array(coarsest.sizes)), kind="stable")
        small[shown[_MOST_GROUPS:]] = True
        others = "Small groups together" if len(shown) <= _MOST_GROUPS else "All other groups"
        labels = [*coarsest.labels, others]
        groups = [
            (labels[code], int(table.tally[part.index].sum()), part.sum().tolist())
            for code, part in gaps.groupby(np.where(small[level], len(coarsest), level))
            if len(part) >= FEW_ROWS
        ]
    return {
        "n_rows": table.n_rows,
        "n_incomplete": int(gaps.max(axis=1).sum()),
        "group": coarsest and coarsest.column,
        "columns": names,
        "missing": gaps.sum().tolist(),
        "groupings": [(own.column, len(own)) for own in fit.schema.groupings],
        "groups": groups,
    }


def _image(figure: Figure) -> dict[str, Any]:
    """Turn a figure into an image's source, which no label can break out of, and its width."""
    svg = io.BytesIO()
    with matplotlib.rc_context(_SVG):
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return {"source": source, "width": round(96 * figure.get_figwidth())}


def _number(value: float, digits: int = 0) -> str:
    if math.isnan(value):
        return "n/a"
    return f"{value:z,.{digits}f}".replace("-", "\N{MINUS SIGN}").replace("inf", "∞")


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """List a table's rows, each with its index as ``key``."""
    rows = table.to_dict("records")
    return [{"key": key, **row} for key, row in zip(table.index, rows, strict=True)]
