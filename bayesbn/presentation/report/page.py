"""Gathering a report's parts, and writing its file."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial
from importlib import metadata
from typing import Any

import jinja2

from bayesbn.comparison.ranking import Ranking
from bayesbn.criticism.sensitivity import THRESHOLD
from bayesbn.display import counted
from bayesbn.errors import ModelError
from bayesbn.files import PathLike, check_writable, write_bytes
from bayesbn.fitting.fit import Fit
from bayesbn.fitting.verdict import LEAST_ESS, MOST_R_HAT
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.local_averages import FittedRows
from bayesbn.posterior.summary import CI_PROB
from bayesbn.presentation.graph_plots import plot_graph
from bayesbn.presentation.ranking_plots import require_ranking
from bayesbn.presentation.report import wording
from bayesbn.presentation.report.answers import Effects, answers, headed
from bayesbn.presentation.report.arcs import arc_findings
from bayesbn.presentation.report.diagnostics import diagnostics
from bayesbn.presentation.report.estimates import CLEAR, Estimate
from bayesbn.presentation.report.groups import group_findings
from bayesbn.presentation.report.methods import methods
from bayesbn.presentation.report.missing import missingness
from bayesbn.presentation.report.parts import Attempt, image, records
from bayesbn.presentation.report.privacy import Privacy, has_rows
from bayesbn.presentation.report.ranking import ranking
from bayesbn.progress import counting


def write_fit_report(
    fit: Fit,
    path: PathLike,
    *,
    effects: Effects = (),
    title: str | None = None,
    ci_prob: float = CI_PROB,
) -> None:
    """Write the report of one fit. `Fit.report` describes the arguments."""
    _write({"": fit}, None, path, effects, title, ci_prob)


def write_report(
    comparison: Ranking,
    path: PathLike,
    *,
    effects: Effects = (),
    title: str | None = None,
    ci_prob: float = CI_PROB,
) -> None:
    """Write the report of a comparison. `Comparison.report` describes the arguments."""
    require_ranking(comparison)
    fits = {name: comparison.fits[name] for name in comparison.table.index}
    _write(fits, comparison, path, effects, title, ci_prob)


def _write(
    fits: Mapping[str, Fit],
    comparison: Ranking | None,
    path: PathLike,
    effects: Effects,
    title: str | None,
    ci_prob: float,
) -> None:
    """Write the findings of the first fit, and the diagnostics of all."""
    check_writable(path)
    Estimate.check(ci_prob)
    if not isinstance(title, str | None):
        raise ModelError(f"title must be text, not {title!r}.")
    asked, privacy, best = [*headed(effects)], Privacy(fits.values()), next(iter(fits.values()))
    grouped = max(fits.values(), key=lambda fit: sum(map(len, fit.schema.groupings)))
    rows = Attempt.of(lambda: _fitted_rows(best))
    target = comparison.target if comparison else None
    parts: dict[str, Callable[[], Any]] = {
        "answers": lambda: answers(asked, privacy, ci_prob),
        "graph": lambda: _graph(best, ci_prob),
        "arcs": lambda: rows.then(lambda own: arc_findings(own, ci_prob, target)),
        "groups": lambda: rows.then(lambda own: group_findings(own, privacy, ci_prob)),
        "data": lambda: rows.then(lambda _: missingness(grouped, privacy)),
        "ranking": lambda: comparison and ranking(comparison),
        "methods": lambda: methods(fits, comparison, ci_prob, any(own.effect for _, own in asked)),
    }
    for at, (name, fit) in enumerate(fits.items()):
        parts[f"model {at}"] = partial(diagnostics, name, fit, privacy, with_graph=at > 0)
    with warnings.catch_warnings(), one_blas_thread():
        # The browser draws the text, so Matplotlib's fonts need not have every script.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        contents = {key: make() for key, make in counting(parts.items(), "Writing the report")}
    contents |= {
        "models": [contents.pop(f"model {at}") for at in range(len(fits))],
        "comparison": comparison,
        "title": title or ("Model comparison" if comparison else "What the network found"),
        "level": wording.percent(ci_prob),
        "version": metadata.version("bayesbn"),
        "limits": {"r_hat": MOST_R_HAT, "ess": LEAST_ESS, "sensitivity": THRESHOLD},
        "clear": wording.percent(CLEAR),
    }
    write_bytes(path, _render(contents, privacy).encode(errors="replace"))


def _fitted_rows(fit: Fit) -> FittedRows:
    if not has_rows(fit):
        raise ModelError("This needs the fitted rows, and the fit was saved without them.")
    return FittedRows(fit)


def _graph(fit: Fit, ci_prob: float) -> dict[str, Any]:
    beliefs = Attempt.of(lambda: image(plot_graph(fit, strength=True, ci_prob=ci_prob)))
    plain = beliefs.refusal and Attempt.of(lambda: image(plot_graph(fit, beliefs=False)))
    return {"beliefs": beliefs, "plain": plain}


def _render(contents: Mapping[str, Any], privacy: Privacy) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesbn.presentation", "templates/report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": wording.number,
        "counted": counted,
        "value": wording.value,
        "joined": wording.joined,
        "records": records,
        "shareable": privacy.shareable,
    }
    return environment.get_template("page.html").render(contents)
