"""What a graph claims before any data: what to adjust for, and what is independent."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

from bayesbn.causal.diagram import (
    Diagram,
    Moment,
    above,
    below,
    in_words,
    lasting_nodes,
    read_moment,
    read_moments,
    shortest_path,
    without_arcs_from,
    without_arcs_to,
)
from bayesbn.deferred import nx
from bayesbn.display import filled
from bayesbn.errors import ModelError, require_count
from bayesbn.progress import counting
from bayesbn.spec.network import Network

# A search for one more set may meet this many that are not minimal, on average.
_TRIES = 20


class Independence(NamedTuple):
    """The claim that two nodes are independent, given some others."""

    first: str
    second: str
    given: tuple[str, ...]

    def __repr__(self) -> str:
        return f"{self.first} _||_ {self.second}{' | ' * bool(self.given)}{', '.join(self.given)}"


class Claims[T](list[T]):
    """A list that prints an item on each line, and then some ``notes``."""

    def __init__(self, items: Iterable[T] = (), notes: Sequence[str] = ()) -> None:
        super().__init__(items)
        self.notes = tuple(notes)

    def __repr__(self) -> str:
        return filled(*map(_line, self), *self.notes)


def _line(claim: object) -> str:
    if not isinstance(claim, set):
        return str(claim)
    return f"{{{', '.join(sorted(claim))}}}" if claim else "{} (no adjustment is needed)"


def _network_of(source: Any) -> Network:
    """Take a network, a graph, or whatever holds a network."""
    if hasattr(source, "schema"):
        # A fit knows which nodes describe a level.
        return source.schema.declared.written
    source = getattr(source, "network", source)
    return source.written if isinstance(source, Network) else Network(source)


def _within_groups(network: Network) -> list[str]:
    columns = " and ".join(network.groups)
    note = f"This holds within the levels of {columns}, so allow for those too."
    return [note] * bool(columns and network.pooling != "complete")


def adjustment_sets(
    network: Any, treatment: str | Sequence[str], outcome: str, *, most: int = 100
) -> Claims[set[str]]:
    """List the smallest sets of columns to adjust for, to get a treatment's total effect.

    A set blocks every path that is not causal, holds nothing that lies on or follows from a causal
    one, and would not do without any of its members. Latent nodes cannot be adjusted for. Given
    columns may have any cause in common.

    Parameters
    ----------
    network
        A `Network`, a fit, or a graph in any form that `Network` takes.
    treatment, outcome
        Nodes. Several treatments may be listed. With lags, ``"x[t-1]"`` is an earlier value.
    most
        The most sets to find.

    Returns
    -------
    list of set
        Shortest first. One empty set means that nothing needs adjusting for. An empty list means
        that no set will do, and it then prints the path that stays open.
    """
    network = _network_of(network)
    require_count("most", most)
    lasting = lasting_nodes(network)
    causes = set(read_moments(network, treatment, "treatment", lasting))
    if (effect := read_moment(network, outcome, lasting)) in causes:
        raise ModelError(f"{outcome!r} cannot be both a treatment and the outcome.")
    diagram = Diagram.of(network, max(own.lag for own in {*causes, effect}), lasting)
    graph = diagram.graph
    # The adjustment criterion (Shpitser, VanderWeele and Robins, 2010), as a d-separation.
    causal = below(graph, causes) & above(without_arcs_from(graph, causes), [effect]) - causes
    allowed = diagram.observed - below(without_arcs_to(graph, causes), causal) - {*causes, effect}
    graph = graph.copy()
    graph.remove_edges_from([(cause, node) for cause in causes for node in causal])
    found, notes = list[set[str]](), _within_groups(network)
    for own in _minimal_separators(graph, causes, effect, allowed, _TRIES * most):
        if own is None or len(found) == most:
            notes.append("There may be more sets. Raise most to see them.")
            break
        found.append(set(map(str, own)))
    if not found:
        open_ = without_arcs_from(graph, allowed).subgraph(above(graph, [*causes, effect]))
        path = in_words(graph, shortest_path(nx.Graph(open_), causes, [effect]))
        notes = [f"No set will do: none can block {path}, without opening another path."]
    return Claims(sorted(found, key=lambda own: (len(own), sorted(own))), notes)


def _minimal_separators(
    graph: nx.DiGraph, causes: set[Moment], effect: Moment, allowed: set[Moment], tries: int
) -> Iterator[set[Moment] | None]:
    """Yield each once, and then None if the tries ran out.

    Any other than the one found lacks one of its members, so the rest split by the first of those.
    """
    graph = graph.subgraph(above(graph, [*causes, effect])).copy()
    pending = deque([(set[Moment](), allowed & set(graph))])
    while pending and tries:
        kept, pool = pending.popleft()
        found = nx.find_minimal_d_separator(graph, causes, {effect}, included=kept, restricted=pool)
        if found is not None:
            if nx.is_minimal_d_separator(graph, causes, {effect}, found):
                yield found
            free, tries = sorted(found - kept), tries - 1
            pending += ((kept | {*free[:at]}, pool - {own}) for at, own in enumerate(free))
    yield from [None] * bool(pending)


def independences(network: Any) -> Claims[Independence]:
    """List what a graph claims of the data: an independence for each pair that no arc joins.

    Only observed nodes appear, so a pair that a latent node ties together has no claim. Nor has a
    pair of given columns. `Fit.check_arcs` tests the missing arcs.

    Parameters
    ----------
    network
        A `Network`, a fit, or a graph in any form that `Network` takes.

    Returns
    -------
    list of tuple
        Each is ``(first, second, given)``, and no member of ``given`` can be left out. With lags,
        the first may be an earlier value.
    """
    network = _network_of(network)
    diagram = Diagram.of(network, 0, lasting_nodes(network))
    graph, seen, found = diagram.graph, diagram.observed, []
    nodes = sorted(seen, key=lambda own: (-own.lag, network.names.index(own.name)))
    pairs = [
        (a, b)
        for a, b in combinations(nodes, 2)
        # The past may bear on a given column in ways that the network does not model.
        if not (b.lag or (a.lag and b.name in network.given))
        if not (graph.has_edge(a, b) or graph.has_edge(b, a))
    ]
    for a, b in counting(pairs, "Separating"):
        given = nx.find_minimal_d_separator(graph, a, b, restricted=seen - {a, b})
        if given is not None:
            names = tuple(str(own) for own in nodes if own in given)
            found.append(Independence(str(a), str(b), names))
    return Claims(found, _within_groups(network) if found else ["The graph claims none."])
