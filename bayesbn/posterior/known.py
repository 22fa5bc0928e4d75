"""Networks whose parameters are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.data.encode import declared_schema
from bayesbn.data.schema import Schema
from bayesbn.errors import ModelError, listing, suggestion
from bayesbn.families.response import Response
from bayesbn.inference.joint import Conditional, Joint, Regressed, from_table
from bayesbn.inference.structure import Structure
from bayesbn.model.labelled import from_shown, parts
from bayesbn.model.regression import Regression
from bayesbn.posterior.by_states import by_states, finite_numbers
from bayesbn.posterior.model import Model
from bayesbn.spec.network import Network
from bayesbn.terms.inputs import Inputs


def known(
    network: Network,
    parameters: Mapping[str, Mapping[str, Any]],
    *,
    groups: Mapping[Any, Mapping[str, Mapping[str, Any]]] | None = None,
) -> Model:
    """Give a network known parameters.

    Parameters
    ----------
    network
        The model, with the states of every discrete node declared.
    parameters
        For each node but the tied ones, a dictionary with some of these keys.

        ``table``
            A discrete node's probabilities: an array with an axis for each parent and last its
            own, a row for each combination of the parents' states with the last parent changing
            fastest, or a dictionary from the parents' states to rows. A Series, or a DataFrame
            with the parents' states as rows and the node's as columns, is matched by label.
        ``coefficients``
            In place of a table, values by term as `Fit.summary` names and codes them, such as
            ``{"Intercept": 1, "sex[male]": 0.5, "age": 0.02}``. Terms left out are 0. For a
            nominal node each value is a list, or a dictionary by state, of log-odds against the
            first state; with two states one number will do.
        ``cutpoints``
            An ordinal node's, ascending. They stand in for the intercept.
        ``sigma``
            A Gaussian node's residual sd, or one for each combination of its discrete parents
            if it is saturated, in any form that a table takes. Any other parameter of a family,
            such as ``nu``, is given in the same way.

        A continuous latent node has neither an intercept nor a sigma, so one with no parents can
        be left out.
    groups
        For a network with a group column: each group's label, and the nodes whose parameters
        differ there. Groups are equally likely.

    Returns
    -------
    Model
        One chain of one draw, with ``query``, ``log_likelihood``, ``simulate`` and the rest.

    Examples
    --------
    >>> network = Network("[rain][mud|rain]", nominal={"rain": ["no", "yes"]}, continuous=["mud"])
    >>> truth = known(network, {
    ...     "rain": {"table": [0.8, 0.2]},
    ...     "mud": {"coefficients": {"Intercept": 1, "rain[yes]": 5}, "sigma": 2},
    ... })
    >>> round(truth.query("mud").draws.item(), 6)
    2.0
    """
    if len(network.groups) > 1:
        raise ModelError(
            f"Known parameters can differ by one grouping column, not by {listing(network.groups)}."
            " Keep one with network.replace(group=...)."
        )
    groups = groups if isinstance(groups, Mapping | None) else {label: {} for label in groups}
    if not all(isinstance(given, Mapping) for given in (parameters, *(groups or {}).values())):
        raise ModelError("Parameters are given by node, as in {'a': {'table': [0.5, 0.5]}}.")
    schema, changes = (
        declared_schema(network, groups and list(groups)),
        list((groups or {}).values()),
    )
    for name in (*parameters, *(name for change in changes for name in change)):
        schema.node(name)
    pooled = replace(schema, network=network.replace(group=None), groupings=())
    conditionals: list[Conditional] = []
    ties = schema.network.ties
    for name in ties.keys() & {*parameters, *(name for change in changes for name in change)}:
        raise ModelError(
            f"{name!r} is the same as {ties[name]!r}, so it has no parameters of its own. Give "
            f"them for {ties[name]!r} alone."
        )
    for node, name in enumerate(ties.get(own, own) for own in schema.network.names):
        given = [change.get(name, parameters.get(name)) for change in changes]
        if not any(name in change for change in changes):
            conditionals.append(_conditional(pooled, node, parameters.get(name)))
        elif network.settings(name).pooling == "complete":
            raise ModelError(f"Node {name!r} is completely pooled, so its groups cannot differ.")
        else:
            conditionals.append(_ByGroup([_conditional(pooled, node, one) for one in given]))
            if len({"table" in one for one in given if one}) > 1:
                raise ModelError(f"Give {name!r} a table in every group, or in none.")
    grouped = tuple(isinstance(conditional, _ByGroup) for conditional in conditionals)
    return Model(
        schema, Joint(replace(Structure.of(schema), grouped=grouped), tuple(conditionals), 1)
    )


@dataclass(frozen=True, eq=False)
class _ByGroup:
    members: Sequence[Conditional]
    breadth = 1

    @property
    def response(self) -> Response:
        return self.members[0].response

    @property
    def inputs(self) -> Inputs:
        return self.members[0].inputs

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        slopes, aux = zip(*(member.at(group, codes) for member in self.members), strict=True)
        shape = (len(aux[0]), *slopes[0].shape[-2:])
        rows = np.arange(len(codes))
        return (
            np.stack(slopes, axis=-3)[..., group, rows, :],
            np.stack([np.broadcast_to(aux, shape) for aux in aux], axis=-3)[:, group, rows],
        )

    def take(self, draws: Array | slice) -> "_ByGroup":
        return _ByGroup([member.take(draws) for member in self.members])


def _conditional(schema: Schema, node: int, given: Mapping[str, Any] | None) -> Conditional:
    name, parents = schema.variables[node].name, list(schema.parents[node])
    if source := schema.network.ties.get(name):
        own = _conditional(schema, schema.node(source), given)
        if isinstance(own, Regressed):
            return replace(own, regression=Regression(schema, node))
        return own
    if schema.given[node]:
        if given:
            raise ModelError(f"{name!r} is given, so it has no parameters.")
        return _regressed(Regression(schema, node), {})
    if given is None and not parents and Regression(schema, node).response.standard:
        given = {}
    if not isinstance(given, Mapping):
        raise ModelError(
            f"Node {name!r} needs parameters, such as {{'table': ...}}, not {given!r}."
        )
    if "table" not in given:
        return _regressed(Regression(schema, node), given)
    axes = [schema.variables[member] for member in (*parents, node)]
    if len(given) > 1 or not all(axis.discrete for axis in axes):
        raise ModelError(
            f"A table stands alone, and needs {name!r} and its parents to be discrete."
        )
    return from_table(schema, node, by_states(name, "its table", given["table"], axes))


def _regressed(node: Regression, given: Mapping[str, Any]) -> Regressed:
    layout, shown = parts(node), {}
    keys = {f"{k}s" if k in ("coefficient", "cutpoint") else k: k for k in layout}
    keys = {key: kind for key, kind in keys.items() if kind not in node.scale_slots}
    if isinstance(given.get("coefficients"), Mapping) and not given["coefficients"]:
        given = {key: value for key, value in given.items() if key != "coefficients"}
    for key in given.keys() - keys.keys():
        raise ModelError(f"Node {node.name!r} has no {key!r}. {suggestion(key, [*keys, 'table'])}")
    for key, kind in keys.items():
        if kind == "coefficient":
            shown[kind] = _coefficients(node, layout[kind].axes["term"] or (), given.get(key, {}))
            continue
        values, (_, n_strata, n) = given.get(key), layout[kind].shape
        values = [values] * n_strata if np.isscalar(values) else values
        if n_strata > 1:
            axes = [node.schema.variables[parent] for parent in node.design.discrete]
            values = by_states(node.name, key, values, axes).ravel()
        numbers = finite_numbers(node.name, key, values, [n_strata * n])
        shown[kind] = numbers.reshape(1, n_strata, n, 1)
    with np.errstate(all="ignore"):
        draws = from_shown(node, shown, 1)
    if not ((draws.aux > 0) & (draws.aux < np.inf)).all():
        raise ModelError(
            f"Node {node.name!r} needs ascending cutpoints, a positive sigma, and any other "
            "parameter within its range."
        )
    return Regressed.of(node, draws)


def _coefficients(node: Regression, labels: Sequence[Any], given: Any) -> Array:
    if not isinstance(given, Mapping | pd.Series):
        raise ModelError(f"The coefficients of {node.name!r} go by term: {listing(labels)}.")
    values = np.zeros((1, node.n_predictors, len(labels), 1))
    for label, value in given.items():
        if label not in labels:
            raise ModelError(
                f"Node {node.name!r} has no term {label!r}. {suggestion(label, labels)}"
            )
        by_state = isinstance(value, Mapping) or (
            isinstance(value, pd.Series)
            and not value.index.equals(pd.RangeIndex(node.n_predictors))
        )
        if by_state and node.response.predictor_labels(node.variable.states):
            odds = {node.variable.code(state): number for state, number in value.items()}
            value = [odds.get(code, 0) - odds.get(0, 0) for code in range(1, node.n_states)]
        values[0, :, labels.index(label), 0] = finite_numbers(
            node.name, repr(label), value, [node.n_predictors]
        )
    return values
