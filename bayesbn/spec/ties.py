"""Nodes that share another's regression."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from bayesbn.errors import ModelError, listing, suggestion
from bayesbn.spec.node import Node
from bayesbn.spec.sides import Parents

if TYPE_CHECKING:
    from bayesbn.spec.network import Network


def find_ties(parents: Parents, nodes: Mapping[str, Node]) -> dict[str, str]:
    """Give each tied node the one that owns the regression, at the end of any chain."""
    named = {name: node.same_as for name, node in nodes.items() if node.same_as and name in parents}
    ties = {}
    for name in named:
        chain = [name]
        while (other := named.get(chain[-1])) is not None:
            if other not in parents:
                raise ModelError(
                    f"{chain[-1]!r} is the same as {other!r}, which is not a node of the graph. "
                    f"{suggestion(other, parents)}"
                )
            if other in chain:
                raise ModelError(
                    f"same_as goes in a circle: {' -> '.join(map(repr, [*chain, other]))}. One of "
                    "these nodes must have a regression of its own."
                )
            chain.append(other)
        ties[name] = chain[-1]
    return ties


def matched_parents(
    parents: Parents, nodes: Mapping[str, Node], name: str, source: str
) -> dict[str, str]:
    """Give the parent of a tied node that stands for each of its source's."""
    own, other = (nodes.get(key, Node()).sides for key in (name, source))
    if unmatched := own.keys() ^ other.keys():
        raise ModelError(
            f"{name!r} is the same as {source!r}, so both or neither must name a column as their "
            f"{min(unmatched)}."
        )
    ours = [parent for parent in parents[name] if parent not in own.values()]
    theirs = [parent for parent in parents[source] if parent not in other.values()]
    if len(ours) != len(theirs):
        raise ModelError(
            f"{name!r} is the same as {source!r}, so they need equally many parents, which are "
            f"matched in the order written. {name!r} has {listing(ours) or 'none'}, and "
            f"{source!r} has {listing(theirs) or 'none'}."
        )
    return dict(zip(theirs, ours, strict=True)) | {other[role]: own[role] for role in own}


def with_tied_settings(
    parents: Parents, nodes: Mapping[str, Node], ties: Mapping[str, str]
) -> dict[str, Node]:
    """Give each tied node its source's settings, and refuse any of its own that differ."""
    found = dict(nodes)
    for name, source in ties.items():
        matched = matched_parents(parents, nodes, name, source)
        shared = nodes.get(source, Node()).reading(parents[source], matched)
        own = {key: value for key, value in vars(nodes[name]).items() if value is not None}
        own |= {"same_as": source}
        for key, value in own.items():
            if key != "same_as" and value != getattr(shared, key) and not _free(key, shared):
                raise ModelError(
                    f"{name!r} is the same as {source!r}, so it cannot have its own {key}. Set "
                    f"that for {source!r}."
                )
        found[name] = replace(shared, **own)
    return found


def _free(setting: str, shared: Node) -> bool:
    """Tell whether a setting describes the tied column, so that later checks see to it."""
    return setting in ("family", "level") and getattr(shared, setting) is None


def check_ties(network: "Network") -> None:
    """Refuse tied nodes whose families or states, or whose parents', are known to differ."""
    for name, source in network.ties.items():
        if given := [node for node in (name, source) if node in network.given]:
            raise ModelError(f"{given[0]!r} is given, so it has no regression to share.")
        prefix = f"{name!r} is the same as {source!r}, but"
        one, other = network.family(name), network.family(source)
        if one and other and one != other:
            raise ModelError(f"{prefix} {name!r} is {one} and {source!r} is {other}.")
        pairs = matched_parents(network.parents, network.nodes, name, source)
        for theirs, ours in [(source, name), *pairs.items()]:
            why = f" Parents are matched in the order written, so {ours!r} stands for {theirs!r}."
            if fault := _mismatch(network, ours, theirs):
                raise ModelError(f"{prefix} {fault}.{why * (ours != name)}")


def _mismatch(network: "Network", one: str, other: str) -> str | None:
    if not (network.family(one) and network.family(other)):
        return None
    if network.is_numeric(one) != network.is_numeric(other):
        numbers, states = (one, other) if network.is_numeric(one) else (other, one)
        return f"{numbers!r} holds numbers and {states!r} holds states"
    ours, theirs = network.states(one), network.states(other)
    ordered = "ordinal" in (network.kind(one), network.kind(other))
    if ours and theirs and (ours != theirs if ordered else set(ours) != set(theirs)):
        return f"{one!r} has the states {listing(ours)} and {other!r} has {listing(theirs)}"
    return None
