"""Columns that one regression reads in the same place, and which so must be coded alike."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.codes import with_extent
from bayesbn.data.covariates import with_knots
from bayesbn.data.schema import Schema, Variable
from bayesbn.deferred import nx
from bayesbn.errors import ModelError, listing
from bayesbn.spec.labels import Lookup
from bayesbn.spec.network import Network
from bayesbn.spec.ties import matched_parents


def _counterparts(network: Network, name: str, source: str) -> dict[str, str]:
    """Give the column that a node has in the place of its source, and of each of its parents."""
    return {source: name} | matched_parents(network.parents, network.nodes, name, source)


def matched_columns(network: Network) -> list[list[str]]:
    """List the sets of written nodes that are tied, or that ties match as parents."""
    if not network.ties:
        return []
    graph = nx.Graph()
    for name, source in network.ties.items():
        for pair in _counterparts(network, name, source).items():
            graph.add_edge(*(network.timing(own).source for own in pair))
    found = (own for own in nx.connected_components(graph) if len(own) > 1)
    return [[name for name in network.names if name in own] for own in found]


def tied_with(network: Network, name: str) -> list[str]:
    """List the nodes that have the same regression as one, their source first."""
    ties = network.ties
    source = ties.get(name, name)
    return [source, *(own for own in ties if ties[own] == source)]


def sharers(schema: Schema, node: int) -> tuple[int, ...]:
    """Give the positions of those."""
    return tuple(map(schema.node, tied_with(schema.network, schema.variables[node].name)))


def places(schema: Schema, node: int) -> dict[int, list[int]]:
    """Give, for a node and each of its parents, what each of its `sharers` has in that place."""
    network, (source, *tied) = schema.network, sharers(schema, node)
    names = [variable.name for variable in schema.variables]
    each = [_counterparts(network, names[other], names[source]) for other in tied]
    found = (
        [member, *(schema.node(own[names[member]]) for own in each)]
        for member in (source, *schema.parents[source])
    )
    index = [source, *tied].index(node)
    return {own[index]: own for own in found}


def coded_alike(
    network: Network, variables: Sequence[Variable], values: Callable[[str], Array]
) -> tuple[Variable, ...]:
    """Give matched columns the same states, or the centre, scale and knots of all their values."""
    found = {variable.name: variable for variable in variables}
    for name, source in network.written.ties.items():
        own, other = found[name].family.name, found[source].family.name
        if own != other:
            raise ModelError(
                f"{name!r} is the same as {source!r}, but it is {own} and {source!r} is {other}. "
                "Declare both as one kind, or remove same_as."
            )
    for names in matched_columns(network):
        members = [found[name] for name in names]
        if all(member.discrete for member in members):
            members = _same_states(network, members)
        elif discrete := [member.name for member in members if member.discrete]:
            numeric = [name for name in names if name not in discrete]
            raise _mismatch(names, f"{discrete[0]!r} has states and {numeric[0]!r} has numbers")
        elif network.role(names[0]) != "event":
            members = _same_units(
                network, members, [values(v.name) for v in members if not v.latent]
            )
        found |= zip(names, members, strict=True)
    return tuple(found.values())


def _mismatch(names: Sequence[str], cause: str, way: str = "Declare them alike") -> ModelError:
    return ModelError(
        f"same_as puts {listing(names)} in the same place of one regression, but {cause}. {way}, "
        "or remove same_as. Parents are matched by their position in the graph."
    )


def _same_states(network: Network, members: list[Variable]) -> list[Variable]:
    """Take the declared states, or else those of a column that lacks none."""
    whole = max(members, key=lambda own: (bool(network.states(own.name)), len(own.states)))
    lookup = Lookup(whole.states)
    for own in members:
        codes = [code for code in map(lookup.find, own.states) if code is not None]
        needed = max(len(own.states), len(whole.states) * bool(network.states(own.name)))
        ordered = own.family.name == "ordinal" or own.name in network.ordinal
        if len(set(codes)) < needed or (ordered and codes != sorted(codes)):
            raise _mismatch(
                [member.name for member in members],
                f"{own.name!r} has the states {listing(own.states, 30)} and {whole.name!r} has "
                f"{listing(whole.states, 30)}",
                "Recode them, or declare for each the same list of all the states",
            )
    return [replace(own, states=whole.states) for own in members]


def _same_units(network: Network, members: list[Variable], columns: list[Array]) -> list[Variable]:
    fixed = [own for own in members if own.latent or network.centre_and_scale(own.name)]
    units = {(own.centre, own.scale): own.name for own in fixed}
    if len(units) > 1:
        cause = f"{listing(units.values())} have different centres or scales"
        raise _mismatch([member.name for member in members], cause)
    # Sorted, so that not even rounding depends on the order of the columns.
    values = np.sort(np.concatenate([np.zeros(0), *columns]))
    first = (fixed or members)[0]
    if not fixed and len(values) and np.ptp(values):
        first = replace(first, centre=float(values.mean()), scale=float(values.std(ddof=1)))
    if any(own.knots for own in members):
        first = with_knots(first, values if len(values) else None)
    shared = (
        replace(v, centre=first.centre, scale=first.scale, knots=first.knots) for v in members
    )
    return [own if own.latent else with_extent(own, values) for own in shared]
