"""Tables that sum up draws."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress, pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.display import Estimates
from bayesbn.engine.mixing import STATISTICS, mixing
from bayesbn.errors import ModelError
from bayesbn.model.coding import centred_parents
from bayesbn.model.labelled import GROUP_KINDS, Part, parts
from bayesbn.model.regression import Regression

CI_PROB = 0.89
_OF_LOG_LINK = {"weibull": "time", "lognormal": "median"}


def describe_draws(draws: Array, ci_prob: float = CI_PROB) -> dict[str, Array]:
    """Give the mean, sd and equal-tailed interval along the last axis, under ArviZ's names."""
    if not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}.")
    low, high = np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=-1)
    name = f"eti{100 * ci_prob:g}"
    sd = draws.std(axis=-1, ddof=min(1, draws.shape[-1] - 1))
    return {"mean": draws.mean(axis=-1), "sd": sd, f"{name}_lb": low, f"{name}_ub": high}


def describe_moments(mean: Array, square: Array, ci_prob: float) -> Array:
    """Give the same four columns for normal distributions with some means and mean squares."""
    sd = np.sqrt(np.maximum(square - mean**2, 0))
    reach = ndtri((1 + ci_prob) / 2) * sd
    return np.column_stack([mean, sd, mean - reach, mean + reach])


def summarise(
    nodes: Iterable[Regression],
    posterior: xr.Dataset,
    diagnostics: xr.Dataset | None,
    wanted: Callable[[str], bool],
    ci_prob: float,
    exponentiate: bool = False,
    column: str | None = None,
) -> pd.DataFrame:
    """Tabulate some kinds of parameter, one to a row: all, or those of one grouping column."""
    n_draws, index, ratios = posterior.sizes["chain"] * posterior.sizes["draw"], [], []
    draws, checks = [np.zeros((0, n_draws))], [np.zeros((len(STATISTICS), 0))]
    for node in nodes:
        for block in summary_blocks(node, posterior, wanted, column):
            index += [(node.name, label) for label in block.labels]
            own = [_ratio(node, label) if block.linear else "" for label in block.labels]
            ratios += own
            with np.errstate(over="ignore"):
                draws.append(np.exp(block.draws) if exponentiate and any(own) else block.draws)
            if diagnostics is not None and block.source is not None:
                found = diagnostics[block.source[0]].to_numpy().reshape(len(STATISTICS), -1)
                checks.append(found[:, block.source[1]])
            elif diagnostics is not None:
                checks.append(mixing(block.draws.reshape(len(own), posterior.sizes["chain"], -1)))
    columns = describe_draws(np.concatenate(draws), ci_prob)
    if diagnostics is not None:
        columns |= dict(zip(STATISTICS, np.hstack(checks), strict=True))
    table = Estimates(columns, pd.MultiIndex.from_tuples(index, names=["node", "parameter"]))
    return table.assign(scale=ratios) if exponentiate else table


class Block(NamedTuple):
    """Some rows of a summary.

    Attributes
    ----------
    draws
        Shape (row, draw).
    linear
        Whether they add to the linear predictor.
    source
        The posterior variable and the entries of it that they are, unless they are derived.
    """

    labels: list[str]
    draws: Array
    linear: bool
    source: tuple[str, Array] | None


def summary_blocks(
    node: Regression,
    posterior: xr.Dataset,
    wanted: Callable[[str], bool],
    column: str | None = None,
) -> Iterator[Block]:
    """Yield what a summary shows of a node: no curve's columns, and steps as their shares."""
    design, n_draws = node.design, posterior.sizes["chain"] * posterior.sizes["draw"]
    for part in parts(node).values():
        if not (wanted(kind := part.kind) and column in (None, part.column)):
            continue
        named = part.column if part.suffix and column is None else None
        values = posterior[part.name].to_numpy().reshape(n_draws, -1).T
        shown = np.ones(part.shape, bool)
        if kind == "coefficient":
            shown[..., shown.shape[-1] - sum(t.width for t in design.terms if t.bends) :] = False
        labels = list(compress(_labels(node, part, named), shown.ravel()))
        linear, kept = kind in ("coefficient", "between", "group_effect"), np.flatnonzero(shown)
        yield Block(labels, values[kept], linear, (part.name, kept))
        for _, steps, columns in design.steps if kind == "coefficient" else ():
            own = values.reshape(node.n_units, -1, n_draws)[:, np.r_[columns] - design.width]
            levels = pairwise(node.schema.variables[steps.parents[0]].states)
            names = [f"share of {steps.whole.labels[0]} {low}|{high}" for low, high in levels]
            places = [f" {_place(group, named)}" for group in part.axes["group"] or ()] or [""]
            labels = [name + place for place in places for name in names]
            yield Block(labels, np.concatenate(list(map(steps.shares, own))), False, None)


def _ratio(node: Regression, label: str) -> str:
    """Name what the exponential of a coefficient is, if it means anything."""
    family = node.response.family
    if family.link == "identity":
        return ""
    logged = "rate" if family.counts else _OF_LOG_LINK.get(family.base.name, "mean")
    what = "odds" if family.link == "logit" else logged
    return what if label.startswith("Intercept") else f"{what} ratio"


def _place(label: object, column: str | None) -> str:
    return f"in {column}={label}" if column else f"in {label}"


def _labels(node: Regression, part: Part, column: str | None) -> list[str]:
    """Name a variable's entries, with its grouping column if that needs saying."""
    axes = {axis: labels for axis, labels in part.axes.items() if labels is not None}
    variables = [node.schema.variables[parent] for parent in centred_parents(node)]
    origin = ", ".join(
        f"{v.name}={'mean' if v.discrete else f'{v.centre:.12g}'}" for v in variables
    )
    labels = []
    for combination in product(*axes.values()):
        at = dict(zip(axes, combination, strict=True))
        words = [part.kind] * (part.kind != "coefficient")
        words += [str(label) for axis, label in at.items() if axis not in ("group", "state")]
        if origin and ("cut" in at or "Intercept" in (at.get("term"), at.get("effect"))):
            words.append(f"at {origin}")
        if "state" in at:
            words.append(f"({at['state']} vs {node.variable.states[0]})")
        if "group" in at:
            words.append(_place(at["group"], column))
        elif column and part.kind in GROUP_KINDS:
            words.append(f"by {column}")
        labels.append(" ".join(words))
    return labels
