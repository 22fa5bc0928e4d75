"""Refusing an intervention that would leave behind a column that is tied to one that it changes."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from bayesbn.data.schema import Derivation, Schema
from bayesbn.deferred import nx
from bayesbn.errors import ModelError, listing
from bayesbn.posterior.answer import Answer
from bayesbn.posterior.evidence import Evidence

# How sure a regression must be of a state, to stand in for the rule that made it.
_SURE = 0.95


def check_intervention(
    schema: Schema, known: Evidence, targets: Collection[int] | None, query: Callable[..., Answer]
) -> None:
    """Refuse a ``do`` whose answer rests on a column that should change with it, but would not.

    ``targets`` is None for all nodes, as in a simulation. ``query`` is the model's own.
    """
    if not (known.cut and schema.derivations):
        return
    change = _Change(schema, known, targets, query)
    for derivation, changed, left in change.left_behind():
        given = listing(name for name in derivation.members if name not in change.forced)
        cause = "" if changed in change.forced else f", which changes {changed!r}"
        raise ModelError(
            f"In the data, {derivation}. This intervention sets {listing(change.forced)}{cause}, "
            f"and the network would not change {left!r} to match, so the answer would be wrong. "
            f"Set {given} too, so that the values agree, or take one of these columns out of "
            "the graph."
        )


class _Change:
    """What an intervention does to the nodes, and which of them bear on the targets."""

    def __init__(
        self,
        schema: Schema,
        known: Evidence,
        targets: Collection[int] | None,
        query: Callable[..., Answer],
    ) -> None:
        self._schema, self._query, names = schema, query, schema.network.names
        self._values = {
            v.name: v.states[int(value)] if v.discrete else value
            for v, value in zip(schema.variables, known.values, strict=True)
            if not np.isnan(value)
        }
        self.forced = [names[node] for node in known.cut]
        self._graph = graph = schema.network.graph
        graph.remove_edges_from(list(graph.in_edges(self.forced)))
        self._moved = {*self.forced}.union(*(nx.descendants(graph, name) for name in self.forced))
        asked = names if targets is None else [names[node] for node in targets]
        self._targets = {name for name in asked if name not in self._values}
        # Soft evidence is an observed child.
        graph.add_edges_from((names[node], node) for node in known.soft)
        self._observed = {*self._values, *known.soft}

    def left_behind(self) -> Iterator[tuple[Derivation, str, str]]:
        """Yield each derivation that breaks, its member that changes, and the one that does not."""
        derivations, changed = self._schema.derivations or (), list(self.forced)
        for name in changed:
            for derivation, other in self._followers(name):
                changed += [other] * (other not in changed)
                if not self._follows(derivation, other) and self._matters(derivation, name, other):
                    yield derivation, name, other
        # Further downstream, a node that the graph moves is taken to be moved well enough.
        for derivation in derivations:
            node = derivation.node
            for name in (name for name in derivation.sources if name in self._moved):
                stays = node not in self._moved and node not in self._values
                if stays and not nx.has_path(self._graph, node, name) and self._bears_on(node):
                    yield derivation, name, node

    def _followers(self, name: str) -> Iterator[tuple[Derivation, str]]:
        """Yield the nodes without a value that ought to change when one does."""
        for derivation in sorted(self._schema.derivations or (), key=lambda d: d.node == name):
            free = [other for other in derivation.members if other not in self._values]
            if name in derivation.sources:
                others = [derivation.node]
                # Any member may be the derived one, but one that the targets ignore can give way.
                if not derivation.sure and name in self.forced and not self._spares(name, free):
                    others = free
            else:
                others = free if name == derivation.node and name in self.forced else []
            yield from ((derivation, other) for other in others if other in free)

    def _spares(self, name: str, free: list[str]) -> bool:
        used = any(nx.has_path(self._graph, name, target) for target in self._targets)
        return used and not all(map(self._bears_on, free))

    def _follows(self, derivation: Derivation, name: str) -> bool:
        """Tell whether a member's regression on the others makes it change as it should."""
        if self._is_exact(derivation, name) or self._is_refinement(derivation, name):
            return True
        source = derivation.sources[0]
        if derivation.form != "bands" or not self._graph.has_edge(source, name):
            return False
        # A regression blurs a cut. Unless it is itself the answer, it must leave little doubt here.
        if not (nx.descendants(self._graph, name) & (self._targets | self._observed)):
            return True
        if source not in self._values:
            return False
        return bool(
            self._query(name, {source: self._values[source]}).summary()["mean"].max() > _SURE
        )

    def _is_refinement(self, derivation: Derivation, name: str) -> bool:
        """Tell whether the graph draws a source given its state, as a town given its region."""
        coarse = self._schema.sizes[self._schema.node(derivation.node)] > 0
        above = derivation.node in self._schema.network.parents[name]
        return coarse and derivation.sources == (name,) and above

    def _is_exact(self, derivation: Derivation, name: str) -> bool:
        """Tell whether a member's regression has the terms to be the derivation itself."""
        others = [member for member in derivation.members if member != name]
        needed = [{other} for other in others]
        if derivation.form in ("table", "product") and name == derivation.node:
            needed += [set(others)] * (derivation.form == "product")
        elif derivation.form != "linear" or self._schema.sizes[self._schema.node(name)]:
            return False
        terms = list(map(set, self._schema.resolved.terms(name)))
        return all(term in terms for term in needed)

    def _matters(self, derivation: Derivation, changed: str, left: str) -> bool:
        """Tell whether leaving a member as it is makes the answer wrong."""
        members = set(derivation.members)
        alike = (d for d in self._schema.derivations or () if set(d.members) == members)
        caused = any(self._is_exact(d, changed) or self._is_refinement(d, changed) for d in alike)
        if changed in self.forced and caused:
            # The graph holds the mechanism, and to override one is what an intervention means.
            # Only a node that takes in both would meet a combination that the data never have.
            below = nx.descendants(self._graph, changed) & nx.descendants(self._graph, left)
            return any(map(self._bears_on, below))
        return self._bears_on(left)

    def _bears_on(self, name: Any) -> bool:
        """Tell whether a change to a node's distribution would change the answer."""
        graph = nx.DiGraph(self._graph)
        graph.add_edge(change := object(), name)
        return not nx.is_d_separator(graph, {change}, self._targets, self._observed)
