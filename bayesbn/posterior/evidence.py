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
from bayesbn.data.sides import event_code
from bayesbn.errors import ModelError, listing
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
    bounds
        For numbers that are known to lie in a range, its standardised ends.
    words
        The same, for a label.
    outside
        The nodes whose values their families cannot hold, and which only their children read.
    """

    values: Array
    cut: tuple[int, ...]
    soft: dict[int, Array]
    bounds: dict[int, Array]
    words: tuple[str, ...]
    outside: tuple[int, ...]


def read_evidence(schema: Schema, evidence: Settings, do: Settings) -> Evidence:
    """Check and code evidence and interventions. A value of None or NaN says nothing."""
    values, soft, words = np.full(len(schema.variables), np.nan), {}, []
    bounds, freed = {}, []
    seen, forced = _given("evidence", schema, evidence), _given("do", schema, do)
    if both := [schema.variables[node].name for node in seen if node in forced]:
        raise ModelError(f"{listing(both)} cannot be both evidence and set by do. Choose one.")
    for node, value in (forced | seen).items():
        variable = schema.variables[node]
        if isinstance(value, tuple | list) and node in seen:
            if variable.discrete:
                soft[node], text = _levels(schema, variable, value)
            else:
                bounds[node], text = _range(variable, value)
            words.append(text)
            continue
        if isinstance(value, Mapping) and node in seen and variable.discrete:
            soft[node] = _likelihood(variable, value)
            words.append(f"{variable.name}~{':'.join(f'{w:.3g}' for w in soft[node])}")
            continue
        # A family that the data chose does not limit what a cause can be set to.
        free = schema.network.family_of(variable.name) is None and (
            node in forced or not schema.network.parents[variable.name]
        )
        values[node] = _value(schema, variable, value, free)
        if not (variable.discrete or variable.support.holds(values[node])):
            freed.append(node)
        shown = variable.states[int(values[node])] if variable.discrete else f"{values[node]:.12g}"
        words.append(
            f"do({variable.name}={shown})" if node in forced else f"{variable.name}={shown}"
        )
    return Evidence(values, tuple(forced), soft, bounds, tuple(words), tuple(freed))


def _given(what: str, schema: Schema, settings: Any) -> dict[int, Any]:
    if not isinstance(settings, Mapping | pd.Series | None):
        raise ModelError(f"{what} must be a dictionary from nodes to values, not {settings!r}.")
    given = {
        schema.node(name): value for name, value in ({} if settings is None else settings).items()
    }
    return {node: value for node, value in given.items() if pd.isna(value) is not True}


def _value(schema: Schema, variable: Variable, value: object, free: bool) -> float:
    if isinstance(value, Mapping | list | tuple | set):
        raise ModelError(
            f"{variable.name!r} takes one value here, not {value!r}. Soft evidence is for "
            "discrete nodes, and is written evidence={node: {state: likelihood}}. A range is "
            "evidence too: evidence={node: (low, high)}."
        )
    if variable.discrete:
        return variable.code(value)
    if schema.network.role(variable.name) == "event":
        if (event := event_code(to_label(value), to_number(to_label(value)))) is None:
            raise ModelError(
                f"{variable.name!r} is 1 for a seen time and 0 for a censored one, not {value!r}."
            )
        return event
    number = read_number(variable, value)
    if not (free or variable.support.holds(np.array(number))):
        raise ModelError(f"Node {variable.name!r} takes {variable.support.words}, not {value!r}.")
    return number


def read_number(variable: Variable, value: Any) -> float:
    """Check a number that is said of a numeric node."""
    number = to_number(to_label(value)) if np.ndim(value) == 0 else None
    if number is None or not math.isfinite(number):
        raise ModelError(
            f"Node {variable.name!r} is numeric, and {value!r} is not a finite number."
        )
    return float(number)


def _ends(variable: Variable, ends: Sequence[Any]) -> Sequence[Any]:
    if len(ends) != 2:
        raise ModelError(
            f"A range of {variable.name!r} is (low, high), with None for an open end, not {ends!r}."
        )
    return [None if end in (None, -np.inf, np.inf) or pd.isna(end) is True else end for end in ends]


def _range(variable: Variable, ends: Sequence[Any]) -> tuple[Array, str]:
    """Read a range that holds both its ends, and give it as one that holds only the upper."""
    low, high = (
        sign * np.inf if end is None else read_number(variable, end)
        for sign, end in zip((-1, 1), _ends(variable, ends), strict=True)
    )
    text = f"{low:.12g}<=" * (low > -np.inf) + variable.name + f"<={high:.12g}" * (high < np.inf)
    if variable.family.counts:
        low, high = np.ceil(low) - 1, np.floor(high)
    elif variable.given or variable.level:
        # Fitted rows or levels may lie on the ends.
        low, high = low - 1e-9 * variable.scale, high + 1e-9 * variable.scale
    elif variable.support.closed and low == variable.support.low:
        low -= 1e-9 * variable.scale
    if not low < high:
        raise ModelError(f"The range {tuple(ends)!r} holds no value of {variable.name!r}.")
    return (np.array([[low, high]]) - variable.centre) / variable.scale, text


def _levels(schema: Schema, variable: Variable, ends: Sequence[Any]) -> tuple[Array, str]:
    """Read a range of levels as soft evidence."""
    require_order(schema, variable, "a range")
    low, high = (
        usual if end is None else variable.code(end)
        for usual, end in zip((0, len(variable.states) - 1), _ends(variable, ends), strict=True)
    )
    if low > high:
        raise ModelError(f"The range {tuple(ends)!r} holds no level of {variable.name!r}.")
    within = np.isin(np.arange(len(variable.states)), range(low, high + 1))
    return 1.0 * within, f"{variable.states[low]}<={variable.name}<={variable.states[high]}"


def require_order(schema: Schema, variable: Variable, what: str) -> None:
    """Refuse something that only ordered states allow."""
    if variable.family.name != "ordinal" and variable.name not in schema.network.ordinal:
        raise ModelError(
            f"The states of {variable.name!r} have no order, so {what} means nothing. To allow "
            "several states, write evidence={node: {state: 1, other: 1}}."
        )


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
    names: list[Any] = list(target) if isinstance(target, list | tuple) else [target]
    nodes = [schema.node(name) for name in names]
    if not nodes or len(set(nodes)) < len(nodes):
        raise ModelError(f"The target must be a node or a list of different nodes, not {target!r}.")
    if len(nodes) > 1 and not schema.sizes[nodes].all():
        raise ModelError(
            "A joint target takes discrete nodes. Ask about each continuous one alone."
        )
    for name in (name for name in names if schema.network.role(name) == "event"):
        raise ModelError(
            f"{name!r} only says which times were censored. For the chance of the event by some "
            "time, ask about that node with at_most=time."
        )
    if len(nodes) > 1 and schema.given[nodes].any():
        raise ModelError("A joint target cannot have a given node. Ask about that one alone.")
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
