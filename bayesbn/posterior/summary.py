"""Tables that sum up draws."""

from collections.abc import Callable, Iterable
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from bayesbn.arrays import Array
from bayesbn.engine.mixing import STATISTICS
from bayesbn.errors import ModelError
from bayesbn.model.coding import centred_parents
from bayesbn.model.labelled import Part, parts
from bayesbn.model.regression import Regression

CI_PROB = 0.89


def describe_draws(draws: Array, ci_prob: float = CI_PROB) -> dict[str, Array]:
    """Give the mean, sd and equal-tailed interval along the last axis, under ArviZ's names."""
    if not 0 < ci_prob < 1:
        raise ModelError(f"ci_prob must lie between 0 and 1, not {ci_prob!r}.")
    low, high = np.quantile(draws, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=-1)
    name = f"eti{100 * ci_prob:g}"
    sd = draws.std(axis=-1, ddof=min(1, draws.shape[-1] - 1))
    return {"mean": draws.mean(axis=-1), "sd": sd, f"{name}_lb": low, f"{name}_ub": high}


def summarise(
    nodes: Iterable[Regression],
    posterior: xr.Dataset,
    diagnostics: xr.Dataset | None,
    wanted: Callable[[str], bool],
    ci_prob: float,
) -> pd.DataFrame:
    """Tabulate some kinds of parameter, one to a row."""
    n_draws, index = posterior.sizes["chain"] * posterior.sizes["draw"], []
    draws, checks = [np.zeros((0, n_draws))], [np.zeros((len(STATISTICS), 0))]
    for node in nodes:
        for part in (part for kind, part in parts(node).items() if wanted(kind)):
            index += [(node.name, label) for label in _labels(node, part)]
            draws.append(posterior[part.name].to_numpy().reshape(n_draws, -1).T)
            if diagnostics is not None:
                checks.append(diagnostics[part.name].to_numpy().reshape(len(STATISTICS), -1))
    columns = describe_draws(np.concatenate(draws), ci_prob)
    if diagnostics is not None:
        columns |= dict(zip(STATISTICS, np.hstack(checks), strict=True))
    return pd.DataFrame(columns, pd.MultiIndex.from_tuples(index, names=["node", "parameter"]))


def _labels(node: Regression, part: Part) -> list[str]:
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
            words.append(f"in {at['group']}")
        labels.append(" ".join(words))
    return labels
