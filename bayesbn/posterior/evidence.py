"""Reading a query's targets, evidence and interventions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema, Variable
from bayesbn.errors import ModelError, listing
from bayesbn.families.support import SUPPORTS
from bayesbn.spec.labels import to_label, to_number

type Settings = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Evidence:
    """What is known of one case.

    Attributes
    ----------
    values
        Each node's code or number, observed or set; NaN if unknown.
    cut
        The nodes that were set.
    soft
        A likelihood over the states of some nodes, at most 1.
    words
        The same, for a label.
    """

    values: Array
    cut: tuple[int, ...]
    soft: dict[int, Array]
    words: tuple[str, ...]


def read_evidence(schema: Schema, evidence: Settings, do: Settings) -> Evidence:
    """Check and code evidence and interventions. A value of None or NaN says nothing."""
    values, soft, words = np.full(len(schema.variables), np.nan), {}, []
    seen, forced = _given("evidence", schema, evidence), _given("do", schema, do)
    if both := [schema.variables[node].name for node in seen if node in forced]:
        raise ModelError(f"{listing(both)} cannot be both evidence and set by do. Choose one.")
    for node, value in (forced | seen).items():
        variable = schema.variables[node]
        if isinstance(value, Mapping) and node in seen and variable.discrete:
            soft[node] = _likelihood(variable, value)
            words.append(f"{variable.name}~{':'.join(f'{w:.3g}' for w in soft[node])}")
            continue
        values[node] = _value(variable, value)
        shown = variable.states[int(values[node])] if variable.discrete else f"{values[node]:.12g}"
        words.append(
            f"do({variable.name}={shown})" if node in forced else f"{variable.name}={shown}"
        )
    return Evidence(values, tuple(forced), soft, tuple(words))


def _given(what: str, schema: Schema, settings: Any) -> dict[int, Any]:
    if not isinstance(settings, Mapping | pd.Series | None):
        raise ModelError(f"{what} must be a dictionary from nodes to values, not {settings!r}.")
    given = {
        schema.node(name): value for name, value in ({} if settings is None else settings).items()
    }
    return {node: value for node, value in given.items() if pd.isna(value) is not True}


def _value(variable: Variable, value: object) -> float:
    if isinstance(value, Mapping | list | set):
        raise ModelError(
            f"{variable.name!r} takes one value here, not {value!r}. Soft evidence is for "
            "discrete nodes, and is written evidence={node: {state: likelihood}}."
        )
    if variable.discrete:
        return variable.code(value)
    number = to_number(to_label(value))
    if number is None or not math.isfinite(number):
        raise ModelError(
            f"Node {variable.name!r} is numeric, and {value!r} is not a finite number."
        )
    if not (support := SUPPORTS[variable.family.support]).holds(np.array(float(number))):
        raise ModelError(f"Node {variable.name!r} takes {support.words}, not {value!r}.")
    return number


def _likelihood(variable: Variable, weights: Mapping[Any, Any]) -> Array:
    likelihood = np.zeros(len(variable.states))
    for state, weight in weights.items():
        number = to_number(to_label(weight))
        likelihood[variable.code(state)] = np.nan if number is None else number
    if not (np.isfinite(likelihood).all() and likelihood.min() >= 0 and likelihood.max() > 0):
        raise ModelError(
            f"Soft evidence on {variable.name!r} needs likelihoods that are not negative and not "
            f"all zero, unlike {dict(weights)!r}."
        )
    return likelihood / likelihood.max()


def read_targets(schema: Schema, target: str | Sequence[str]) -> list[int]:
    """Check a target, or several discrete ones."""
    names = list(target) if isinstance(target, list | tuple) else [target]
    nodes = [schema.node(name) for name in names]
    if not nodes or len(set(nodes)) < len(nodes):
        raise ModelError(f"The target must be a node or a list of different nodes, not {target!r}.")
    if len(nodes) > 1 and not schema.sizes[nodes].all():
        raise ModelError(
            "A joint target takes discrete nodes. Ask about each continuous one alone."
        )
    return nodes


def state_index(schema: Schema, nodes: Sequence[int]) -> pd.Index:
    """Label the states of one node, or the combinations of several nodes' states."""
    variables = [schema.variables[node] for node in nodes]
    if len(variables) == 1:
        return pd.Index(variables[0].states, name="state")
    taken, names = {"chain", "draw", "state", "row", *(v.name for v in variables)}, []
    for variable in variables:
        name = variable.name
        while name in ("chain", "draw", "state", "row") or (
            name != variable.name and name in taken
        ):
            name += "_"
        names.append(name)
    return pd.MultiIndex.from_product([list(v.states) for v in variables], names=names)


def missing_rates(schema: Schema, missing: float | Mapping[str, float]) -> Array:
    """Check the chance that a simulated cell is missing, and give it by node."""
    observed = [variable.name for variable in schema.variables if not variable.latent]
    rates = np.zeros(len(schema.variables))
    for name, rate in (
        missing if isinstance(missing, Mapping) else dict.fromkeys(observed, missing)
    ).items():
        if not (isinstance(rate, Real) and 0 <= float(rate) <= 1):
            raise ModelError(f"missing must be a chance between 0 and 1, not {rate!r}.")
        rates[schema.node(name)] = rate
    return rates
