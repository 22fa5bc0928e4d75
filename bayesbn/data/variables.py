"""Each node's family, and its states or its scale: from its column, or as declared."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.choice import choose_family, needs_family, summable
from bayesbn.data.codes import refuse_codes, with_extent, without_codes
from bayesbn.data.column import Column
from bayesbn.data.covariates import imputation_order, with_knots
from bayesbn.data.odd_states import refuse_odd_states
from bayesbn.data.outside import refuse_outside
from bayesbn.data.schema import Variable
from bayesbn.data.table import require_room
from bayesbn.data.tied import coded_alike, tied_with
from bayesbn.errors import DataError, ModelError, listing
from bayesbn.families.family import Family, find_family
from bayesbn.families.zeros import with_zeros
from bayesbn.spec.columns import check_state_count
from bayesbn.spec.network import Network
from bayesbn.spec.node import Node
from bayesbn.spec.sides import check_settings, check_shape


def learn_variables(
    network: Network,
    columns: dict[str, Column],
    repeats: Array,
    own_weights: Mapping[str, Array],
    scopes: Mapping[str, Collection[str]],
    gaps_in_steps: Mapping[str, int],
    gaps_by_row: Callable[[str], Array],
) -> tuple[Variable, ...]:
    """Learn each written node's variable. A row counts by its repeats, or by the node's weights."""
    weights = dict.fromkeys(network.written.names, repeats) | dict(own_weights)
    gaps = {name: int(weights[name] @ (column.codes < 0)) for name, column in columns.items()}
    imputed = imputation_order(network.written, gaps | dict(gaps_in_steps), scopes)
    families = _families(network, columns, weights, imputed, gaps_by_row)
    variables = tuple(
        _variable(
            network,
            name,
            families[name],
            columns.get(name),
            repeats if families[name].finite else weights[name],
            imputed.get(name),
        )
        for name in network.written.names
    )
    return coded_alike(network, variables, lambda name: _numbers(columns[name], weights[name]))


def _numbers(column: Column, repeats: Array) -> Array:
    values = _repeated(column, repeats)
    return values[~np.isnan(values)]


def _repeated(column: Column, repeats: Array) -> Array:
    require_room(int(repeats.sum()), 1)
    return np.repeat(column.measure(), repeats)


def declared_variables(network: Network) -> tuple[Variable, ...]:
    """Make every node's variable without data, from what the network declares."""
    variables = []
    for name in network.written.names:
        family, states = network.family_of(name), network.states(name)
        if family is None or (family.finite and states is None):
            raise ModelError(
                f"Without data, node {name!r} must be declared: nominal={{{name!r}: [states]}}, "
                f"ordinal={{{name!r}: [levels]}} or continuous=[{name!r}]."
            )
        variable = replace(_blank(network, name, family), states=states or ())
        low, high = variable.bounds or (0.0, 0.0)
        usual = ((low + high) / 2, (high - low) / 4) if variable.bounds else (0.0, 1.0)
        own = network.centre_and_scale(name) if network.role(name) != "event" else None
        centre, scale = own or usual
        variables.append(_as_parent(network, replace(variable, centre=centre, scale=scale), None))
    return coded_alike(network, variables, lambda name: np.zeros(0))


def require_declared(network: Network, name: str) -> None:
    """Refuse an empty column of which the network does not say enough."""
    if not (
        network.states(name) or network.centre_and_scale(name) or network.role(name) == "event"
    ):
        raise DataError(
            f"Column {name!r} has no values. Take the node out of the graph, declare its states, "
            "or declare it latent."
        )


def _blank(network: Network, name: str, family: Family) -> Variable:
    """Give a variable with all that the network says of it, but for its states or scale."""
    bounds, latent = network.nodes.get(name, Node()).bounds, name in network.latent
    return Variable(name, family, latent=latent, given=name in network.given, bounds=bounds)


def _as_parent(network: Network, variable: Variable, values: Array | None) -> Variable:
    """Check a variable against the curves and monotonic effects in it, and give it any knots."""
    for setting in ("monotonic", "spread", "smooth"):
        shaped = (p for node in network.nodes.values() for p in getattr(node, setting) or ())
        if any(network.timing(parent).source == variable.name for parent in shaped):
            check_shape(setting, variable.name, network.kind(variable.name), variable.family)
            variable = with_knots(variable, values) if setting == "smooth" else variable
    return variable


def _families(
    network: Network,
    columns: dict[str, Column],
    weights: Mapping[str, Array],
    imputed: Collection[str],
    gaps_by_row: Callable[[str], Array],
) -> dict[str, Family]:
    """Give every node its family, by its values if it is not declared."""
    families, undeclared = {}, {}
    for name in network.written.names:
        if (family := network.family_of(name)) is None:
            found = columns[name].family()
            family = find_family(network.defaults.continuous if found == "gaussian" else found)
            modelled = name not in network.given or name in imputed
            free = modelled and network.defaults.undeclared == "by_values" and not family.finite
            if free:
                undeclared[name] = _repeated(columns[name], weights[name])
        families[name] = family
    # Tied nodes get one family, from all their values.
    tied = {name: [n for n in tied_with(network, name) if n in undeclared] for name in undeclared}
    pooled = {name: np.concatenate([undeclared[n] for n in own]) for name, own in tied.items()}
    near_zero = {name: values for name, values in pooled.items() if needs_family(values)}
    counts = summable({name: undeclared[name] for name in near_zero}, gaps_by_row)
    for name, values in near_zero.items():
        count = counts.issuperset(tied[name])
        families[name], cause = choose_family(np.sort(values[~np.isnan(values)]), count)
        columns[name].sheet.notes.append(
            f"Took {name!r} as {families[name].name}: {cause}. "
            "Declare it continuous for a Gaussian."
        )
    for name, node in ((n, own) for n, own in network.nodes.items() if n in families):
        families[name] = with_zeros(families[name]) if node.zeros else families[name]
        check_settings(name, node, families[name])
    return families


def _variable(
    network: Network,
    name: str,
    family: Family,
    column: Column | None,
    repeats: Array,
    imputed_from: tuple[str, ...] | None,
) -> Variable:
    states = network.states(name)
    if column is None:
        return replace(_blank(network, name, family), states=states or ())
    if network.role(name) == "event":
        return _blank(network, name, family)
    variable = replace(_blank(network, name, family), imputed_from=imputed_from)
    if name in network.nodes and network.nodes[name].variance and family.finite:
        raise ModelError(f"variance applies to Gaussian nodes, and {name!r} is {family.name}.")
    if family.finite:
        if states is None:
            check_state_count(name, len(column.labels))
            states = column.states(ordered=family.name == "ordinal")
            if not column.categorical:
                refuse_odd_states(column, repeats)
            if family.name == "ordinal" and (column.value_codes or not column.categorical):
                refuse_codes(column, network)
                states = without_codes(states, column, network)
        return _as_parent(network, replace(variable, states=states), None)
    values = _numbers(column, repeats)
    refuse_codes(column, network, weights=repeats > 0)
    refuse_outside(column, variable, network)
    centre, scale = _centre_and_scale(network, column, values)
    variable = with_extent(replace(variable, centre=centre, scale=scale), values)
    return _as_parent(network, variable, values)


def _centre_and_scale(network: Network, column: Column, values: Array) -> tuple[float, float]:
    name, declared = column.name, network.centre_and_scale(column.name)
    if declared and (len(values) < 2 or np.ptp(values) > 0):
        return declared
    if len(values) and np.ptp(values) > 1e-14 * np.abs(values).max():
        # Sorted, so that not even rounding depends on the order of the rows.
        values = np.sort(values)
        return float(values.mean()), float(values.std(ddof=1))
    if network.role(name) and name in network.given and (column.codes >= 0).all():
        return declared or (float(values[0]), float(values[0]) or 1.0)
    raise DataError(
        f"Numeric column {name!r} is always {listing(column.labels, 1)}, so it has no spread to "
        "model. "
        + (
            "Fill its gaps with that number."
            if network.role(name)
            else "Take the node out of the graph, or declare it nominal."
        )
    )
