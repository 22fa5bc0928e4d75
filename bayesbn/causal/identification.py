"""Whether a graph identifies an effect, and if not, which path is at fault.

The test is Tian and Pearl's (2002), by **districts**: the sets of observed nodes that unmeasured
causes tie together. An effect that needs two values of a treatment at once, as one among the
treated or a natural direct one does, also needs each district to see only one of them
(Shpitser, 2013).
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from bayesbn.causal.diagram import (
    Diagram,
    Moment,
    above,
    below,
    in_words,
    shortest_path,
    without_arcs_from,
    without_arcs_to,
)
from bayesbn.data.schema import Schema
from bayesbn.deferred import nx
from bayesbn.errors import ModelError, listing

_LEAST_INDICATORS = 3
_MEASURE = (
    "Measure it, or give it three or more indicators: children that have no other latent parent, "
    "and take no part in the effect."
)


def affected(graph: nx.DiGraph, forced: Collection[Moment], outcome: Moment) -> set[Moment]:
    """Give the outcome, and the nodes on the way to it from those that are set."""
    graph = without_arcs_to(graph, forced)
    return (below(graph, forced) & above(graph, [outcome])).difference(forced) | {outcome}


def require_earlier(
    graph: nx.DiGraph, forced: Collection[Moment], outcome: Moment, conditions: Collection[Moment]
) -> None:
    """Refuse a subgroup that is defined by what the treatment changes."""
    for own in sorted(conditions):
        causes = {*forced, outcome}.intersection(above(graph, [own])) - ({own} & {*forced})
        if causes:
            path = in_words(graph, shortest_path(graph, causes & {*forced} or causes, [own]))
            raise ModelError(
                f"{str(own)!r} cannot define a subgroup, since it is or follows from the outcome "
                f"or a treatment ({path}). The same rows would not be in it under both levels. "
                "Choose a column that comes before, or hold a mediator fixed with do."
            )


def before_mediators(
    graph: nx.DiGraph, forced: Collection[Moment], outcome: Moment, mediators: Collection[Moment]
) -> set[Moment]:
    """Give the nodes that keep their natural course in a direct effect, if there is one."""
    graph = without_arcs_to(graph, forced)
    nodes = affected(graph, forced, outcome) - {outcome}
    for own in sorted(set(mediators) - nodes):
        raise ModelError(
            f"{str(own)!r} is no mediator: it lies on no path from {listing(map(str, forced))} to "
            f"{str(outcome)!r}. The nodes that do are {listing(sorted(map(str, nodes))) or 'none'}."
        )
    natural, around = above(graph, mediators) & nodes, without_arcs_from(graph, mediators)
    both = below(around, forced) & natural & above(around, [outcome])
    for own in sorted(both):
        first = shortest_path(around, forced, [own])
        paths = (
            first + shortest_path(graph, [own], mediators)[1:],
            first + shortest_path(around, [own], [outcome])[1:],
        )
        raise ModelError(
            f"The graph does not identify natural effects, since the treatment changes "
            f"{str(own)!r}, which confounds a mediator and the outcome: "
            f"{' and '.join(in_words(graph, path) for path in paths)}. Count it among the "
            "mediators, or ask effect() for a controlled direct effect, with do."
        )
    return natural


def with_measured(schema: Schema, diagram: Diagram, used: Collection[Moment]) -> Diagram:
    """Count as observed the latent nodes whose indicators pin them down.

    That takes three, and for states Kruskal's condition on how many each can tell apart. A node
    that follows its own past has its indicators at three times.
    """
    network, busy, measured = schema.network.written, {own.name for own in used}, set[str]()
    for name in network.latent:
        children = {child for parent, child in network.arcs if parent == name} - busy
        barred = {*network.latent, *children} - {name}
        pure = [c for c in children - {*network.latent} if barred.isdisjoint(network.parents[c])]
        size = schema.sizes[schema.node(name)] or 2
        told = [min(schema.sizes[schema.node(child)] or size, size) - 1 for child in pure]
        if any(lag.parent == lag.child == name for lag in network.lags):
            told *= 2 * size
        if len(told) >= _LEAST_INDICATORS and sum(told) >= 2 * size - 1:
            measured.add(name)
    return replace(diagram, hidden=frozenset(m for m in diagram.hidden if m.name not in measured))


def require_identified(
    diagram: Diagram,
    forced: Collection[Moment],
    outcome: Moment,
    conditions: Collection[Moment] = (),
    mediators: Collection[Moment] = (),
    natural: Collection[Moment] = (),
) -> None:
    """Refuse an effect that the distribution of the observed nodes does not determine."""
    graph, hidden, causes = diagram.graph, diagram.hidden, set(forced)
    for own in sorted(hidden.intersection([*forced, outcome, *conditions, *mediators])):
        raise ModelError(f"{str(own)!r} is latent, and the data cannot pin it down. {_MEASURE}")
    # A treatment among the conditions stands for the value that it would have had anyway.
    needed = above(without_arcs_from(graph, causes), [outcome, *conditions]) - hidden
    for district in _districts(diagram, needed):
        whole = diagram.observed
        while whole != district:
            whole = next(own for own in _districts(diagram, whole) if district <= own)
            earlier = above(graph.subgraph(whole | hidden), district) - hidden
            if earlier == whole != district:
                ends = district & below(graph, whole & causes)
                path = shortest_path(_ties(diagram, whole), whole & causes, ends)
                _refuse(graph, "this effect", path, hidden)
            whole = earlier
        sees = _seen_values(diagram, district, causes, natural)
        for cause in sorted(causes):
            kinds = {kind: own for (seen, kind), own in sees.items() if seen == cause}
            if cause in district:
                kinds["own"] = {cause}
            if len(kinds) > 1:
                what = "the effect in this subgroup" if "own" in kinds else "natural effects"
                first, second, *_ = (kinds[kind] for kind in ("own", "from", "to") if kind in kinds)
                tied = _ties(diagram, district)
                _refuse(graph, what, shortest_path(tied, first, second), hidden)


def _ties(diagram: Diagram, nodes: set[Moment]) -> nx.Graph:
    """Join some observed nodes through the unmeasured causes that lead straight to them."""
    unseen = without_arcs_from(diagram.graph, diagram.observed)
    return nx.Graph(unseen.subgraph(above(unseen, nodes)))


def _districts(diagram: Diagram, nodes: set[Moment]) -> list[set[Moment]]:
    return sorted((own & nodes for own in nx.connected_components(_ties(diagram, nodes))), key=min)


def _seen_values(
    diagram: Diagram, district: set[Moment], causes: set[Moment], natural: Collection[Moment]
) -> Mapping[tuple[Moment, str], set[Moment]]:
    """Sort the nodes that read a treatment by which of its two values they read."""
    found: dict[tuple[Moment, str], set[Moment]] = {}
    for node in set(_ties(diagram, district)) - causes:
        for cause in causes.intersection(diagram.graph.pred[node]):
            found.setdefault((cause, "from" if node in natural else "to"), set()).add(node)
    return found


def _refuse(graph: nx.DiGraph, what: str, path: list[Moment], hidden: Collection[Moment]) -> None:
    names = listing(dict.fromkeys(own.name for own in path if own in hidden))
    raise ModelError(
        f"The graph does not identify {what}, because of the path {in_words(graph, path)}, which "
        f"goes through the latent {names}. {_MEASURE}"
    )
