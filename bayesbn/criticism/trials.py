"""Trying the built-in families on a node that failed its checks, before any is advised."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy
from scipy import linalg

from bayesbn.arrays import Array
from bayesbn.criticism.battery import Check, Fitted, family_checks
from bayesbn.criticism.scores import slopes
from bayesbn.families.family import BUILT_IN, Family
from bayesbn.families.numeric import Numeric
from bayesbn.families.support import SUPPORTS
from bayesbn.families.zeros import with_zeros
from bayesbn.spec.node import Node
from bayesbn.terms.inputs import Inputs

# Larger whole numbers are amounts, and too many to sum over where they are missing.
_LARGEST_COUNT = 500
_ROWS_FOR_EACH_SD = 10


@dataclass(frozen=True)
class Trial:
    """A family's settings for a node, its log-likelihood less BIC's penalty, and its worst test."""

    settings: dict[str, Any]
    score: float
    p_value: float


def best_trial(now: Fitted, added: Array, enough: float, rng: np.random.Generator) -> Trial:
    """Give the best family among those whose p-values all exceed ``enough``, or else among all.

    Each is fitted to the node's design and some ``added`` columns. The present predictor is one
    more column, which stands for any group effects. Likewise the logs of its other parameters have
    slopes in the present ones' group effects.
    """
    assert now.design is not None
    n = len(now.table)
    basis = linalg.orth(np.column_stack([now.design, added, now.eta[0]]), 1e-9) * np.sqrt(n)
    now = replace(now, design=basis)
    trials = [trial for own in _candidates(now) for trial in _with_spread(now, own, enough, rng)]
    return max(trials, key=lambda t: (t.p_value > enough, np.nan_to_num(t.score, nan=-np.inf)))


def _with_spread(
    now: Fitted, response: Numeric, enough: float, rng: np.random.Generator
) -> Iterator[Trial]:
    """Try a family, and then let its spread follow each parent that it fails for, worst first."""
    schema, split = now.node.schema, now.node.by_parents and response.n_aux > 0
    codes = now.table.values[:, list(now.node.design.discrete)].astype(np.int64)
    strata = np.unique(codes, axis=0, return_inverse=True)[1]
    may_split = strata.max() < len(strata) / _ROWS_FOR_EACH_SD
    while True:
        trial, p_values = _try(replace(now, response=response), strata * split, split, rng)
        yield trial
        failed = [
            c.parents[0]
            for c in sorted(p_values, key=p_values.__getitem__)
            if c.kind == "spread" and p_values[c] <= enough
        ]
        if not (failed := [parent for parent in failed if may_split or not schema.sizes[parent]]):
            return
        if (parent := schema.variables[failed[0]]).discrete:
            split = True
        else:
            response = _like(
                now, response.family, response.bounds, response.spread | {parent.name: parent.scale}
            )


def _like(now: Fitted, family: Family, bounds: Any, spread: dict[str, float]) -> Numeric:
    own: Any = now.response
    variable = now.node.variable
    return Numeric(
        family,
        variable.centre,
        variable.scale,
        own.sides,
        bounds,
        spread if family.auxiliaries else None,
    )


def _candidates(now: Fitted) -> Iterator[Numeric]:
    """Yield the node's own family, and each other that holds its values and suits its settings."""
    own: Any = now.response
    variable, network = now.node.variable, now.node.schema.network
    values = variable.in_units(now.table.values[:, now.node.node]).round(12)
    whole = SUPPORTS["counts"].holds(values).all() and values.max() <= _LARGEST_COUNT
    yield own
    if network.timing(variable.name).source != variable.name:
        # A start regression has its node's family.
        return
    for plain in (family for family in BUILT_IN.values() if not family.finite):
        bounds = variable.bounds or ((0.0, 100.0) if values.max() > 1 else None)
        bounds = bounds if plain.support == "unit" else None
        suits = (
            (plain.counts if own.family.counts else whole or not plain.counts)
            and bool(plain.trials) == bool(own.family.trials)
            and ("event" not in own.sides or (plain.support == "positive" and plain.log_survival))
            and not network.role(variable.name)
        )
        options: list[Family] = [plain] if suits else []
        if suits and plain.support != "real" and values.min() == (bounds or [0])[0]:
            options.append(with_zeros(plain))
        for family in (family for family in options if family is not own.family):
            if SUPPORTS[family.support].stretched(bounds, family.hurdle).holds(values).all():
                yield _like(now, family, bounds, own.spread)


def _try(
    trial: Fitted, strata: Array, split: bool, rng: np.random.Generator
) -> tuple[Trial, dict[Check, float]]:
    """Fit a family by maximum likelihood, and give also each check's p-value."""
    response: Any = trial.response
    node, basis, n_aux, family = trial.node, trial.design, response.n_aux, response.family
    assert basis is not None
    value, (n, width) = trial.table.values[:, node.node], basis.shape
    priors = [
        response.aux_prior(name, response.parameter(name).prior) for name in response.aux_names
    ]
    log_prob, members = (
        partial(response.log_observed, value=value),
        np.hstack([np.eye(n_strata := strata.max() + 1)[strata], trial.by_group.T]),
    )

    read = [*node.schema.resolved.settings(node.name).sides.values(), *response.spread]
    inputs = Inputs(sides=tuple(map(node.schema.node, read)))

    def arguments(theta: Array) -> tuple[Array, Array]:
        aux = np.exp(theta[width:].reshape(n_aux, members.shape[1]) @ members.T)
        sides = dict(enumerate(trial.table.values.T))
        return (basis @ theta[:width])[None], inputs.with_sides(aux, sides)

    def loss(theta: Array) -> tuple[float, Array]:
        eta, aux = arguments(theta)
        scores = slopes(log_prob, eta, aux, n_aux).T
        gradient = np.append(scores[0] @ basis, scores[1:] @ members)
        return -np.maximum(log_prob(eta, aux), -1e6).mean(), -gradient / n

    is_stratum = np.arange(members.shape[1]) < n_strata
    typical = np.outer(np.log([prior.typical for prior in priors]), is_stratum).ravel()
    limits = [(None, None)] * width + [(log - 8, log + 8) for log in typical]
    with np.errstate(all="ignore"):
        start = np.append(np.zeros(width), typical)
        found = scipy.optimize.minimize(
            loss, start, jac=True, bounds=limits, options={"maxiter": 200}
        )
        eta, aux = arguments(found.x)
        at_zero = node.variable.in_units(value).round(12).min() == 0
        checks = list(family_checks(node, response, split, at_zero))
        results = replace(trial, eta=eta, aux=aux).run(checks, rng)
        p_values = {
            check: np.nan_to_num(p, nan=1) for check, (p, _) in zip(checks, results, strict=True)
        }
    # A probability stands for the density over the step that the values were rounded to.
    chances = n if family.counts else response.is_zero(value).sum() * family.hurdle
    score = -n * found.fun - chances * np.log(trial.step or 1) - len(found.x) * np.log(n) / 2
    settings = {
        "family": Node(family=family.base).family,
        "zeros": family.base is not family,
        "bounds": response.bounds,
        "variance": ("by_parents" if split else "shared") if n_aux else None,
        "spread": tuple(sorted(response.spread)) or None,
    }
    return Trial(settings, score, min(p_values.values())), p_values
