"""A network as a causal diagram, with its earlier times and its unmeasured causes drawn in."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from bayesbn import limits
from bayesbn.deferred import nx
from bayesbn.errors import LimitError, ModelError, suggestion
from bayesbn.spec.lags import Lag
from bayesbn.spec.network import Network

_EARLIER = re.compile(r"(.+)\[t\s*(?:-\s*(\d{1,9}))?\]", re.DOTALL)


class Moment(NamedTuple):
    """A node's value, ``lag`` steps before the present."""

    name: str
    lag: int = 0

    def __str__(self) -> str:
        return Lag(self.name, self.name, self.lag).copy if self.lag else self.name


# Given columns may depend on each other in any way, and so may the earliest values that are drawn.
_AMONG_GIVEN, _EARLIER_TIMES = Moment("(any cause)", -1), Moment("(earlier times)", -1)


def read_moment(network: Network, name: object, lasting: Collection[str] = ()) -> Moment:
    """Read a node's name or, in a network with lags, one such as ``"x[t-2]"``."""
    names = network.written.names
    if isinstance(name, str) and name in names:
        found = Moment(name)
    elif network.lags and (parts := _EARLIER.fullmatch(str(name))) and parts[1] in names:
        found = Moment(parts[1], int(parts[2] or 0) * (parts[1] not in lasting))
    elif isinstance(name, str) and name in network.groups:
        raise ModelError(f"{name!r} is a grouping column, and this takes a node.")
    else:
        raise ModelError(f"There is no node {name!r}. {suggestion(name, names)}")
    if network.role(found.name) == "event":
        raise ModelError(
            f"{name!r} only says which times were censored. Name the time, with at_most= for the "
            "chance of the event by then."
        )
    if found.lag > limits.EFFECT_STEPS:
        raise LimitError(f"This can go back {limits.EFFECT_STEPS} steps, not {found.lag:,}.")
    return found


def read_moments(
    network: Network, names: object, what: str, lasting: Collection[str] = ()
) -> list[Moment]:
    """Read one name, or a list of different ones."""
    listed = list(names) if isinstance(names, list | tuple | set | frozenset) else [names]
    found = [read_moment(network, name, lasting) for name in listed]
    if not found or len(set(found)) < len(found):
        raise ModelError(f"{what} must be a node or a list of different nodes, not {names!r}.")
    return found


def lasting_nodes(network: Network) -> set[str]:
    """Give the nodes that describe a level, and so have one value at all times."""
    return {name for name, node in network.written.nodes.items() if node.level}


@dataclass(frozen=True, eq=False)
class Diagram:
    """A graph of moments, and those of them that are never seen."""

    graph: nx.DiGraph
    hidden: frozenset[Moment]

    @classmethod
    def of(
        cls, network: Network, back: int = 0, lasting: Collection[str] = (), whole: bool = False
    ) -> Diagram:
        """Draw a network, with all the parents of what lies up to ``back`` steps ago.

        If that is the ``whole`` sequence, there is nothing before.
        """
        network, graph = network.written, nx.DiGraph()
        names = [name for name in network.names if network.role(name) != "event"]
        arcs = [*(Lag(*arc, 0) for arc in network.arcs if arc[0] in names), *network.lags]
        longest = max((lag.steps for lag in network.lags), default=0) * (not whole)

        def at(name: str, lag: int) -> Moment:
            return Moment(name, lag * (name not in lasting))

        for lag in range(back + longest + 1):
            graph.add_nodes_from(at(name, lag) for name in names)
            if lag > back:
                graph.add_edges_from(
                    (_EARLIER_TIMES, Moment(n, lag)) for n in {*names} - {*lasting}
                )
                graph.add_edges_from((at(n, 0), _EARLIER_TIMES) for n in {*names} & {*lasting})
            else:
                own = (arc for arc in arcs if lag + arc.steps <= back + longest)
                graph.add_edges_from((at(p, lag + k), at(child, lag)) for p, child, k in own)
        graph.add_edges_from([(_AMONG_GIVEN, own) for own in graph if own.name in network.given])
        hidden = (own for own in graph if own.lag < 0 or own.name in network.latent)
        return cls(graph, frozenset(hidden))

    @property
    def observed(self) -> set[Moment]:
        """All the others."""
        return set(self.graph) - self.hidden


def above(graph: nx.DiGraph, nodes: Iterable[Moment]) -> set[Moment]:
    """Give some nodes with their ancestors."""
    return below(graph.reverse(copy=False), nodes)


def below(graph: nx.DiGraph, nodes: Iterable[Moment]) -> set[Moment]:
    """Give some nodes with their descendants."""
    return {node for layer in nx.bfs_layers(graph, list(nodes)) for node in layer}


def without_arcs_to(graph: nx.DiGraph, nodes: Collection[Moment]) -> nx.DiGraph:
    """Give the graph in which some nodes are set from outside."""
    return nx.restricted_view(graph, [], list(graph.in_edges(list(nodes))))


def without_arcs_from(graph: nx.DiGraph, nodes: Collection[Moment]) -> nx.DiGraph:
    """Give the graph in which no path goes on from some nodes."""
    return nx.restricted_view(graph, [], list(graph.out_edges(list(nodes))))


def shortest_path(
    graph: nx.Graph, starts: Iterable[Moment], ends: Iterable[Moment]
) -> list[Moment]:
    """Give a shortest path from any of some nodes to any of some others."""
    paths = nx.multi_source_dijkstra_path(graph, sorted(starts))
    return min((paths[end] for end in ends if end in paths), key=lambda path: (len(path), path))


def in_words(graph: nx.DiGraph, path: Sequence[Moment]) -> str:
    """Write a path, as in ``x <- u -> y``."""
    names = [own.name if own.lag < 0 else str(own) for own in path]
    arrows = (" -> " if graph.has_edge(*pair) else " <- " for pair in pairwise(path))
    return names[0] + "".join(arrow + name for arrow, name in zip(arrows, names[1:], strict=True))
