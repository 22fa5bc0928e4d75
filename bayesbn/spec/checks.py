"""Refusing settings of a network that contradict each other."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from bayesbn.errors import ModelError, listing, suggestion
from bayesbn.spec.columns import KINDS
from bayesbn.spec.node import Node
from bayesbn.spec.priors import Priors
from bayesbn.spec.sides import check_settings, check_shape
from bayesbn.spec.terms import parse_term

if TYPE_CHECKING:
    from bayesbn.spec.network import Network

_HELD = {"intercept", "sigma"}


def require_nodes(setting: str, names: Iterable[str], nodes: Mapping[str, object]) -> None:
    """Refuse a setting that names something other than a node."""
    for name in names:
        if name not in nodes:
            raise ModelError(
                f"{setting} names {name!r}, which is not a node of the graph. "
                f"{suggestion(name, nodes)}"
            )


def check_kinds(network: "Network") -> None:
    """Check what is declared of the written nodes."""
    for kind in KINDS:
        require_nodes(kind, getattr(network, kind), network.parents)
    if isinstance(network.missing, Mapping):
        require_nodes("missing", network.missing, network.parents)
    for name in network.parents:
        kinds = [kind for kind in KINDS if name in getattr(network, kind)]
        if len(kinds) > 1:
            raise ModelError(f"Node {name!r} is declared {' and '.join(kinds)}. Choose one.")
    lagged = {lag.child for lag in network.lags}
    for name in network.given:
        if network.parents[name] or name in network.latent or name in lagged:
            cause = "is latent" if name in network.latent else "has parents"
            raise ModelError(
                f"{name!r} {cause}, so it cannot be given. A given column is observed and has "
                "no parents, though it may depend on the other given columns in any way."
            )
    for name in network.parents:
        if (role := network.role(name)) and not network.is_numeric(name):
            raise ModelError(f"{name!r} is named as {role}, so it holds numbers, not states.")
    if network.priors.terms:
        raise ModelError("A prior for a single term belongs to a node: Node(priors=...).")
    for name in (name for name, states in network.latent.items() if not states):
        _check_continuous_latent(network, name)


def _check_continuous_latent(network: "Network", name: str) -> None:
    """Refuse what would need its values, its scale or its intercept."""
    node, what = network.nodes.get(name, Node()), f"{name!r} is a continuous latent node"
    children = [child for child, parents in network.parents.items() if name in parents]
    children += [lag.child for lag in network.lags if lag.parent == name != lag.child]
    if role := network.role(name):
        raise ModelError(f"{what}, so it cannot be named as {role}.")
    if not children:
        raise ModelError(
            f"{what} with no child, so nothing measures it. Give it arcs to the columns that do."
        )
    fixed = [setting for setting in ("variance", "spread") if getattr(node, setting)]
    fixed += [f"prior for {k!r}" for k in Priors.of(node.priors).given().keys() & _HELD]
    if fixed:
        raise ModelError(
            f"{what}, whose sd is 1 and whose intercept is 0, so it takes no {fixed[0]}."
        )
    if node.level:
        raise ModelError(
            f"{what}, so it has a value in each row, not in each level of {node.level!r}. Its "
            "group effects say how the levels differ."
        )
    for child in children:
        if name in (network.nodes.get(child, Node()).smooth or ()):
            raise ModelError(f"{what}, so {child!r} cannot have a curve in it. Leave smooth out.")


def check_columns(network: "Network") -> None:
    """Check the columns that are not nodes."""
    others = [("frequency", network.frequency), ("sequence", network.sequence)]
    for setting, column in (*(("group", c) for c in network.groups), *others):
        if not isinstance(column, str | None):
            raise ModelError(f"{setting} must be the name of a column, not {column!r}.")
        if column in network.parents:
            raise ModelError(
                f"{column!r} is both the {setting} column and a node. Take it out of the graph"
                + ", or group by a copy of it under another name" * (setting == "group")
                + "."
            )
    if network.frequency in network.groups:
        raise ModelError(
            f"{network.frequency!r} cannot be both the group and the frequency column."
        )
    if not isinstance(network.time, str | None):
        raise ModelError(f"time must be the name of a column, not {network.time!r}.")
    if network.time is not None and network.time == network.sequence:
        raise ModelError(f"{network.time!r} cannot be both the sequence and the time column.")
    if network.time in network.parents and network.time not in network.given:
        raise ModelError(
            f"{network.time!r} is the time column, so it is not modelled. To have it as a parent, "
            f"add given=[{network.time!r}]."
        )
    if network.dynamic and network.frequency is not None:
        raise ModelError(
            "Sequences need one row for each time, so they cannot have a frequency column."
        )
    for lag in network.lags:
        for name in (n for n in lag[:2] if n in network.nodes and network.nodes[n].level):
            raise ModelError(f"{name!r} has one value in each level, so it can have no lagged arc.")
        if network.role(lag.parent) == "event":
            raise ModelError(
                f"{lag.parent!r} says whether a time was seen, so it cannot also bear on "
                f"{lag.child!r}. Give that a copy of the column."
            )


def check_node(network: "Network", name: str) -> None:
    """Check one node's settings."""
    node, parents = network.nodes[name], network.parents[name]
    family, kind = network.family_of(name), network.kind(name)
    # Without groups these mean nothing, so that replace(group=None) gives the pooled model.
    for column in filter(None, [*(node.groups or ()), node.level] if network.groups else ()):
        if column not in network.groups:
            raise ModelError(
                f"Node {name!r} names {column!r}, which is not a grouping column. "
                f"{suggestion(column, network.groups)}"
            )
    usual = network.usual_family(name) or family
    if family and usual and (family.finite != usual.finite or usual.counts > family.counts):
        raise ModelError(f"Node {name!r} is {kind}, so it cannot be {family.name!r}.")
    if network.latent.get(name) == () and family is not usual:
        raise ModelError(f"A continuous latent is normal, so {name!r} can have no other family.")
    if family:
        check_settings(name, node, family)
    if node.variance and family and (family.finite or not family.auxiliaries):
        raise ModelError(
            f"variance applies to nodes with a residual scale, such as Gaussian ones, and "
            f"{name!r} is {family.name}."
        )
    for slot in Priors.of(node.priors).parameters:
        if family is None or slot not in family.auxiliaries:
            raise ModelError(f"Node {name!r} has a prior for {slot!r}, but no such parameter.")
    for term in (*(node.terms or ()), *(node.add_terms or ()), *Priors.of(node.priors).terms):
        own = parse_term(term, name, parents)
        if len(own) > 1 and (ordered := set(own).intersection(node.monotonic or ())):
            raise ModelError(
                f"The effect of {listing(ordered)} on {name!r} is monotonic, so it cannot be "
                f"in the interaction {':'.join(own)!r}."
            )
    for setting in ("smooth", "monotonic", "spread"):
        for parent in getattr(node, setting) or ():
            parse_term((parent,), name, parents)
            if its := network.family_of(parent):
                check_shape(setting, parent, network.kind(parent), its)
