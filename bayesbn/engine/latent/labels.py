"""The discrete nodes whose states must be renamed together.

Tied nodes share their labels, and so do the parents that a tie matches. In a dynamic network a
node shares them with its earlier values and with its regressions at the start.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.tied import matched_columns
from bayesbn.deferred import nx
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import latent_nodes
from bayesbn.model.regression import Regression


@dataclass(frozen=True, eq=False)
class Labels:
    """One set of states, with all the regressions that refer to them. Those are never tied ones.

    Attributes
    ----------
    columns
        The nodes that have the states, in the network's order.
    members, children
        The regressions that give one of those, and that read one. A transition does both.
    steps
        About how many of the states follow each other in one row or sequence.
    """

    columns: tuple[int, ...]
    members: tuple[Regression, ...]
    children: tuple[Regression, ...]
    steps: float = 1.0

    @classmethod
    def of(cls, nodes: Sequence[Regression], node: int, length: float = 1.0) -> "Labels":
        """Find those of one node, where sequences have some mean length."""
        schema = nodes[0].schema
        graph = nx.Graph(
            (name, schema.network.timing(name).source) for name in schema.network.names
        )
        for names in matched_columns(schema.network):
            nx.add_path(graph, names)
        names = nx.node_connected_component(graph, schema.variables[node].name)
        columns = tuple(sorted(map(schema.node, names)))
        own = [other for other in nodes if other.n_predictors and not other.tied]
        return cls(
            columns,
            tuple(n for n in own if n.node in columns),
            tuple(n for n in own if set(columns).intersection(n.design.discrete)),
            length * len(names.intersection(schema.network.written.names)),
        )

    @cached_property
    def first(self) -> Regression:
        """The member that stands for all: one that reads no earlier state, if there is any."""
        return min(self.members, key=lambda node: (node in self.children, _is_start(node)))

    @cached_property
    def transition(self) -> Regression | None:
        """The member that gives most of the states from earlier ones, if any does."""
        found = [node for node in self.members if node in self.children and not _is_start(node)]
        return max(found, key=lambda node: len(node.sharers), default=None)

    @cached_property
    def signs(self) -> list[Regression]:
        """The other children. Those at the start of sequences may have too few rows to go by."""
        found = [node for node in self.children if node not in self.members]
        return [node for node in found if not _is_start(node)] or found

    @property
    def regressions(self) -> list[Regression]:
        """The children, and then the other members."""
        return list(dict.fromkeys([*self.children, *self.members]))

    @property
    def n_states(self) -> int:
        """The number of states."""
        return self.first.n_states

    @property
    def written(self) -> Array:
        """The columns that are the user's own nodes."""
        columns = np.array(self.columns)
        return columns[columns < len(self.first.schema.network.written.names)]

    @property
    def names(self) -> list[str]:
        """The names of those."""
        return [self.first.schema.variables[node].name for node in self.written]

    @property
    def symmetric(self) -> bool:
        """Whether the states have no order."""
        return all(node.response.symmetric for node in self.members)

    @property
    def has_parents(self) -> bool:
        """Whether the states' probabilities have effects, which depend on any order of theirs."""
        return any(node.design.width > 1 for node in self.members)

    @cached_property
    def latent(self) -> bool:
        """Whether no column observes the states."""
        return all(name in self.first.schema.network.latent for name in self.names)

    @cached_property
    def untouched(self) -> bool:
        """Whether no prior mean or design matrix singles out any of the states."""
        for child in self.children:
            terms = child.design.terms
            involved = np.array([not set(self.columns).isdisjoint(t.parents) for t in terms])
            if child.coefficient_prior[0][:, involved[child.design.term_of]].any():
                return False
            if any(term.table is not None for term in terms):
                return False
        return not any(node.coefficient_prior[0].any() for node in self.members)

    @property
    def alike(self) -> bool:
        """Whether neither the model nor the data tell the states apart."""
        return self.latent and self.untouched

    @cached_property
    def sets(self) -> list[slice]:
        """The sets of groups that share one labelling."""
        n_units = self.first.n_units
        apart = n_units > 1 and unpooled_by(self.regressions)
        return [slice(g, g + 1) for g in range(n_units)] if apart else [slice(None)]

    def axes(self, child: Regression) -> list[int]:
        """Give the places among a child's discrete parents that have the states."""
        return [i for i, parent in enumerate(child.design.discrete) if parent in self.columns]

    def other_lags(self, child: Regression) -> Array:
        """Mark a child's columns that hold the earlier values of other nodes."""
        network, design = child.schema.network, child.design
        others = set(child.schema.parents[child.node]).difference(self.columns)
        lagged = {parent for parent in others if network.timing(network.names[parent]).lag}
        return np.array([not lagged.isdisjoint(t.parents) for t in design.terms])[design.term_of]


def _is_start(node: Regression) -> bool:
    return node.schema.network.timing(node.name).source != node.name


def unpooled_by(nodes: Sequence[Regression]) -> str | None:
    """Give the column, if any, whose groups share none of some nodes' parameters."""
    columns = {node.groups[0] if node.pooling == "none" else None for node in nodes}
    return columns.pop() if len(columns) == 1 else None


def labels_of(
    nodes: Sequence[Regression], some: Iterable[int], length: float = 1.0
) -> list[Labels]:
    """List those of some nodes, once each."""
    found: list[Labels] = []
    for node in some:
        if not _holding(found, node):
            found.append(Labels.of(nodes, node, length))
    return found


def all_labels(nodes: Sequence[Regression], length: float = 1.0) -> list[Labels]:
    """List those of the discrete latent nodes, children before parents where there is no cycle."""
    backwards = (nodes[n] for n in nodes[0].schema.order[::-1])
    latent = (node.node for node in backwards if node.variable.latent and node.n_states > 1)
    found = labels_of(nodes, latent, length)
    graph = nx.DiGraph()
    graph.add_nodes_from(found)
    graph.add_edges_from(_arcs(found))
    return list(nx.dfs_postorder_nodes(graph))


def _holding(known: Sequence[Labels], node: int) -> list[Labels]:
    return [labels for labels in known if node in labels.columns]


def _arcs(known: Sequence[Labels]) -> Iterator[tuple[Labels, Labels]]:
    for labels in known:
        for child in labels.signs:
            yield from ((labels, other) for other in _holding(known, child.node))


def mean_length(likelihood: Likelihood) -> float:
    """Give the mean number of rows in a sequence, which is 1 without lags."""
    step = likelihood.cases.step
    return 1.0 if step is None else len(step) / np.count_nonzero(step == 0)


def summed_labels(likelihood: Likelihood) -> list[Labels]:
    """Give those of `all_labels` that the rows are summed over."""
    summed = {node.node for node in latent_nodes(likelihood)}
    found = all_labels(likelihood.layout.nodes, mean_length(likelihood))
    return [labels for labels in found if summed.intersection(labels.columns)]
