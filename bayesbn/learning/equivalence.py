"""Classes of graphs with the same independences, and the distance between two of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from bayesbn.display import counted, html_table
from bayesbn.errors import ModelError, listing
from bayesbn.spec.graph import GraphLike, parse_graph
from bayesbn.spec.lags import with_copies
from bayesbn.spec.network import Network

type Edges = tuple[tuple[str, str], ...]

_UNDIRECTED = (
    'An edge marked "--" has no direction: graphs with the same independences point it either way.'
)


@dataclass(frozen=True, repr=False)
class CPDAG:
    """The class of graphs that share one graph's conditional independences.

    In the result of a search, the class holds only the graphs that meet its constraints. The arcs
    from a node's exposure, trials or event are settings, and are not listed. A lag is a directed
    arc from an earlier value, such as ``"x[t-1]"``.

    Attributes
    ----------
    nodes
        All nodes, sorted.
    directed
        The ``(parent, child)`` arcs that every graph in the class has, sorted.
    undirected
        The pairs that are joined in every graph, but not in the same direction, sorted.
    assumed
        Those of the directed arcs that would be undirected but for the constraints.
    """

    nodes: tuple[str, ...]
    directed: Edges
    undirected: Edges
    assumed: Edges = ()

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the edges, with ``->`` or ``--`` between their ends."""
        rows = [(a, "->", b) for a, b in self.directed] + [(a, "--", b) for a, b in self.undirected]
        return pd.DataFrame(rows, columns=["from", "edge", "to"])

    def _heading(self) -> str:
        return (
            f"CPDAG of {counted(len(self.nodes), 'node')}, with {len(self.directed)} directed and "
            f"{counted(len(self.undirected), 'undirected edge')}"
        )

    def __repr__(self) -> str:
        edges = [f"  {' '.join(row)}" for row in self.to_frame().to_numpy()]
        return "\n".join([self._heading(), *edges, *[_UNDIRECTED] * bool(self.undirected)])

    def _repr_html_(self) -> str:
        return html_table(self._heading(), self.to_frame(), _UNDIRECTED * bool(self.undirected))


def cpdag(network: Network | CPDAG | GraphLike) -> CPDAG:
    """Find which of a graph's directions its conditional independences decide.

    Parameters
    ----------
    network
        A `Network`, a graph in any form that `Network` takes, or anything with a ``network``,
        such as a fit. For the result of a search, its constraints decide directions too.

    Examples
    --------
    >>> cpdag("[a][b|a][c|b]").undirected
    (('a', 'b'), ('b', 'c'))
    """
    if isinstance(network, pd.DataFrame):
        return orient(parse_graph(network))
    if isinstance(found := getattr(network, "cpdag", network), CPDAG):
        return found
    source = getattr(network, "network", network)
    return class_of(source) if isinstance(source, Network) else orient(parse_graph(source))


def side_arcs(network: Network) -> list[tuple[str, str]]:
    """List the arcs from the nodes' exposures, trials and events."""
    return [(side, name) for name, node in network.nodes.items() for side in node.sides.values()]


def arcs_of(network: Network) -> list[tuple[str, str]]:
    """List the arcs within one time, and then those from earlier values."""
    return [*network.written.arcs, *((lag.copy, lag.child) for lag in network.lags)]


def class_of(network: Network, fixed: Iterable[tuple[str, str]] = ()) -> CPDAG:
    """Do what `orient` does for a network, and leave out the arcs from its side columns."""
    # An event is no cause of its time, so it makes no collider there.
    causes = {
        child: tuple(parent for parent in above if network.role(parent) != "event")
        for child, above in with_copies(network.written.parents, network.lags)[0].items()
    }
    sides, lagged = side_arcs(network), [(lag.copy, lag.child) for lag in network.lags]
    found = orient(causes, (arc for arc in (*fixed, *sides) if arc[0] in causes[arc[1]]), lagged)
    directed, assumed = (
        tuple(arc for arc in arcs if arc not in sides) for arcs in (found.directed, found.assumed)
    )
    return CPDAG(tuple(sorted(network.written.names)), directed, found.undirected, assumed)


def orient(
    parents: Mapping[str, tuple[str, ...]],
    fixed: Iterable[tuple[str, str]] = (),
    lagged: Iterable[tuple[str, str]] = (),
) -> CPDAG:
    """Give the class of graphs that share a graph's independences and its ``fixed`` arcs.

    Time directs the ``lagged`` ones, which is no assumption.
    """
    arcs = {(parent, child) for child, above in parents.items() for parent in above}
    joined = arcs | {(child, parent) for parent, child in arcs}
    directed = {
        (parent, child)
        for child, above in parents.items()
        for pair in combinations(above, 2)
        if pair not in joined
        for parent in pair
    }.union(lagged)

    def compelled(a: str, b: str) -> bool:
        """Apply Meek's four rules, which can only ever confirm the graph's own direction."""
        into = [c for c in parents[b] if (c, b) in directed]
        beside = [c for c in into if (a, c) in joined and not {(a, c), (c, a)} & directed]
        return (
            any((c, a) in directed and (c, b) not in joined for c in parents[a])
            or any((a, c) in directed for c in into)
            or any(pair not in joined for pair in combinations(beside, 2))
            or any(
                (d, c) in directed and (d, a) in joined and (d, b) not in joined
                for c in into
                for d in parents[c]
            )
        )

    def close() -> set[tuple[str, str]]:
        while found := {arc for arc in arcs - directed if compelled(*arc)}:
            directed.update(found)
        return set(directed)

    by_independences = close()
    directed.update(fixed)
    assumed = close() - by_independences
    undirected = {(min(arc), max(arc)) for arc in arcs - directed}
    edges = (tuple(sorted(part)) for part in (directed, undirected, assumed))
    return CPDAG(tuple(sorted(parents)), *edges)


def shd(a: Network | CPDAG | GraphLike, b: Network | CPDAG | GraphLike) -> int:
    """Count the pairs of nodes whose edge differs between two CPDAGs.

    This is the structural Hamming distance: 0 for graphs with the same independences. Directions
    that only a search's constraints decide count as undirected. A lag is an edge of its own.

    Parameters
    ----------
    a, b
        CPDAGs on the same nodes, or anything that `cpdag` takes.
    """
    first, second = cpdag(a), cpdag(b)
    if lone := sorted(set(first.nodes) ^ set(second.nodes)):
        raise ModelError(f"The graphs must have the same nodes, but only one has {listing(lone)}.")
    return len({frozenset(arc) for arc in _possible_arcs(first) ^ _possible_arcs(second)})


def _possible_arcs(graphs: CPDAG) -> set[tuple[str, str]]:
    """Give the arcs that some graph with these independences has."""
    either = [*graphs.undirected, *graphs.assumed]
    return {*graphs.directed, *either, *((b, a) for a, b in either)}
