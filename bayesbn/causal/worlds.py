"""The network under an intervention, as further nodes beside the network as it is.

Each node that the intervention changes gets a copy with the same regression. A copy reads the
other copies, the values that were set, and the nodes that do not change. So evidence on the
original nodes picks a subgroup, and cannot undo the intervention.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesbn.causal.diagram import Moment
from bayesbn.data.schema import Schema
from bayesbn.inference.joint import Joint, Regressed, Tabled


class Worlds:
    """The positions of those further nodes.

    Parameters
    ----------
    changed
        The outcome, and the nodes on the way to it.
    forced
        The nodes that are set. Each has two positions: one that the ``natural`` nodes read, which
        is the second, and one that the other changed nodes read.
    step
        With lags, the step of a sequence that the outcome is at, which settles where start
        regressions hold.
    lasting
        The nodes that have one value at all times.

    Attributes
    ----------
    inputs, slots, target
        The position of each unchanged node that is read, those of each forced one, and the
        outcome's.
    copies
        For each copy's position, the node whose regression it has, and its parents' positions.
    first_step, last_step
        The steps of a sequence that can stand for the outcome's.
    """

    def __init__(
        self,
        schema: Schema,
        outcome: Moment,
        changed: Collection[Moment],
        forced: Collection[Moment],
        natural: Collection[Moment] = (),
        step: float = np.inf,
        lasting: Collection[str] = (),
    ) -> None:
        self._schema, self._step, self._lasting = schema, step, lasting
        self._changed, self._natural = changed, natural
        self._sources = list(range(len(schema.variables)))
        self.slots = {own: (self._add(own), self._add(own)) for own in forced}
        self.inputs: dict[Moment, int] = {}
        self.copies: dict[int, tuple[int, dict[int, int]]] = {}
        self._copied: dict[Moment, int] = {}
        self.outcome, self.first_step = outcome, max(own.lag for own in forced)
        for own in sorted(changed, key=lambda own: (-own.lag, own.name)):
            self._copy(own)
        self.target = self._copied[outcome]
        self.last_step = step if any(own.name in lasting for own in forced) else np.inf
        if np.isfinite(self.last_step):
            self.first_step = int(step)

    @property
    def width(self) -> int:
        """The number of nodes in all."""
        return len(self._sources)

    def _add(self, moment: Moment) -> int:
        self._sources.append(self._schema.node(moment.name))
        return self.width - 1

    def _copy(self, moment: Moment) -> int:
        """Copy a node after all the changed ones that it reads."""
        if moment not in self._copied:
            node, network, parents = self._regression(moment), self._schema.network, {}
            first = moment.lag + network.timing(network.names[node]).first
            self.first_step = max(self.first_step, first)
            for parent in self._schema.parents[node]:
                source, lag, *_ = network.timing(network.names[parent])
                timeless = source in self._lasting or network.role(source) == "event"
                own = Moment(source, 0 if timeless else moment.lag + lag)
                parents[parent] = self._position(own, moment in self._natural)
            self._copied[moment] = self._add(moment)
            self.copies[self._copied[moment]] = node, parents
        return self._copied[moment]

    def _position(self, moment: Moment, natural: bool) -> int:
        if moment in self.slots:
            return self.slots[moment][natural]
        if moment in self._changed:
            return self._copy(moment)
        if moment not in self.inputs:
            self.inputs[moment] = (
                self._add(moment) if moment.lag else self._schema.node(moment.name)
            )
        return self.inputs[moment]

    def _regression(self, moment: Moment) -> int:
        network, step = self._schema.network, self._step - moment.lag
        for node, own in enumerate(map(network.timing, network.names)):
            if own[:2] == (moment.name, 0) and own.is_start and own.first <= step < own.end:
                return node
        return self._schema.node(moment.name)

    def joint(self, joint: Joint) -> Joint:
        """Add the further nodes to a network's distribution."""
        old, sources = joint.structure, self._sources
        added = range(len(old.names), self.width)
        conditionals, parents, grouped = list(joint.conditionals), list(old.parents), [*old.grouped]
        for position in added:
            node, above = self.copies.get(position, (None, {}))
            own = Tabled(np.zeros(1), joint.n_draws) if node is None else joint.conditionals[node]
            if isinstance(own, Regressed):
                own = replace(own, renumbered=own.inputs.renumbered(above))
            conditionals.append(own)
            parents.append(tuple(above.values()))
            grouped.append(node is not None and old.grouped[node])

        def extended(by_node: Mapping[int, Any]) -> dict[int, Any]:
            copied = {at: by_node[n] for at, (n, _) in self.copies.items() if n in by_node}
            return {**by_node, **copied}

        structure = replace(
            old,
            names=tuple(old.names[source] for source in sources),
            sizes=old.sizes[sources],
            parents=tuple(parents),
            order=(*old.order, *added),
            grouped=tuple(grouped),
            counts=extended(old.counts),
            zeros=extended(old.zeros),
            restricted=extended(old.restricted),
            timeline=None,
        )
        return Joint(structure, tuple(conditionals), joint.n_draws)
