"""The regression of any node on any parents, and the network that a graph stands for."""

from dataclasses import replace
from typing import Any

from bayesbn.data.schema import Schema, Variable
from bayesbn.errors import LimitError
from bayesbn.families.family import BUILT_IN
from bayesbn.learning.equivalence import side_arcs
from bayesbn.learning.local import LocalModel
from bayesbn.model.regression import Regression
from bayesbn.spec.network import Network
from bayesbn.spec.node import Node

# Each node's parents, ascending. Its side columns are among them.
type Graph = tuple[tuple[int, ...], ...]

# A parent set past either limit is never chosen.
MOST_PARAMETERS, _MOST_ENTRIES = 600, 30_000_000


class Models:
    """Makes the regression of any node on any parents, once for each shape.

    Parameters
    ----------
    schema
        The variables and settings. Its arcs are ignored.
    choose_pooling
        Whether each node that has no pooling of its own may also be completely pooled.
    unlisted
        The nominal nodes whose states are left for the data to give, since they are IDs.
    """

    def __init__(
        self,
        schema: Schema,
        score: str,
        n_rows: int,
        choose_pooling: bool,
        unlisted: tuple[str, ...] = (),
    ) -> None:
        self._unlisted = unlisted
        self.schema, self.bayes, self.n_rows = schema, score == "marginal", n_rows
        network = schema.resolved
        self._nodes = [network.nodes.get(name, Node()) for name in network.names]
        usual = ("complete",) * choose_pooling + (network.pooling,)
        self.poolings = [(node.pooling,) if node.pooling else usual for node in self._nodes]
        self._sizes: list[int] = schema.sizes.tolist()
        self._sides = [tuple(map(schema.node, node.sides.values())) for node in self._nodes]
        # Only a located family is the same for all columns, whatever their centre and scale.
        kinds = [
            (node, v.family, v.family.located or (v.centre, v.scale))
            for node, v in zip(self._nodes, schema.variables, strict=True)
        ]
        self._kinds = list(map(kinds.index, kinds))
        # The models' nodes must not be named as a grouping column is.
        self._prefix = "v" + "_" * max(map(len, network.groups), default=0)
        self._made: dict[tuple[Any, ...], list[LocalModel]] = {}

    def __getstate__(self) -> dict[str, Any]:
        # Another process makes its own models, and so registers their families' kernels.
        return vars(self) | {"_made": {}}

    def arranged(self, node: int, parents: tuple[int, ...]) -> tuple[int, ...]:
        """Put a node's side columns last among its parents, as `get` takes them."""
        sides = self._sides[node]
        return (*(p for p in parents if p not in sides), *sides) if sides else parents

    def get(
        self, node: int, parents: tuple[int, ...], pooling: str, bayes: bool
    ) -> list[LocalModel]:
        """Give the models that are not too large, in which the parents are nodes 0, 1, ...

        BIC shrinks nothing. So in place of shrunk interactions, it has a model for each highest
        order, from main effects up.
        """
        members = (*parents, node)
        key = (self._kinds[node], pooling, bayes, *[self._sizes[member] for member in members])
        if key not in self._made:
            self._made[key] = [
                LocalModel(regression, bayes, self.n_rows)
                for regression in _regressions(self._schema_of(members, pooling), bayes)
                if regression.n_free <= MOST_PARAMETERS
                and (len(self.schema.groups) if regression.groups else 1)
                * regression.n_strata
                * regression.n_free**2
                <= _MOST_ENTRIES
            ]
        return self._made[key]

    def _schema_of(self, members: tuple[int, ...], pooling: str) -> Schema:
        *parents, child = (self.schema.variables[member] for member in members)
        names = {v.name: f"{self._prefix}{i}" for i, v in enumerate([*parents, child])}
        settings, own, last = self.schema.network, self._nodes[members[-1]], names[child.name]
        sides: dict[str, Any] = {role: names[column] for role, column in own.sides.items()}
        network = Network(
            [*names.values(), *((names[parent.name], last) for parent in parents)],
            interactions=settings.interactions,
            group=settings.groups,
            pooling=pooling,
            random=settings.random,
            priors=settings.priors,
            nodes={last: replace(own, family=child.family, **sides)},
            defaults=settings.defaults.changed() | {"many_parents": 0},
        )
        variables = (
            *(replace(as_input(parent), name=names[parent.name]) for parent in parents),
            replace(child, name=last, given=False, imputed_from=None),
        )
        return Schema(
            network,
            variables,
            tuple(replace(g, means={}, constant=()) for g in self.schema.groupings),
        )

    def network(self, graph: Graph, poolings: list[str]) -> Network:
        """Give the network of a graph, with each node's pooling where that is not the usual."""
        network, declared = self.schema.network, self.schema.declared
        names, sides = network.names, side_arcs(network)
        arcs = [(names[p], names[child]) for child, parents in enumerate(graph) for p in parents]
        nodes = dict(declared.nodes)
        for name, pooling in zip(names, poolings, strict=True):
            if pooling != network.pooling and name not in network.given:
                nodes[name] = replace(nodes.get(name, Node()), pooling=pooling)
        # Kinds and states are declared, but new data should bring their own centres and scales.
        # A side column's kind follows from its role.
        numeric = {
            kind: {
                name: network.centre_and_scale(name)
                for name in getattr(declared, kind)
                if network.kind(name) or not network.role(name)
            }
            for kind in ("continuous", "count")
        }
        return declared.replace(
            graph=[*names, *(arc for arc in arcs if arc not in sides)],
            nodes=nodes,
            nominal={n: None if n in self._unlisted else s for n, s in declared.nominal.items()},
            **numeric,
        )


def _regressions(schema: Schema, shrunk: bool) -> list[Regression]:
    """Give the last node's regression or, if it must not be ``shrunk``, those of its orders."""
    try:
        whole = Regression(schema, len(schema.variables) - 1)
    except LimitError:
        return []
    if shrunk or not whole.scales:
        return [whole]
    network, terms, found = schema.network, list(schema.resolved.terms(whole.name)), []
    for order in range(1, len(terms[-1])):
        lower = [term for term in terms if len(term) <= order]
        node = replace(network.nodes[whole.name], interactions=None, terms=lower)
        simpler = replace(schema, network=network.replace(nodes={whole.name: node}))
        found.append(Regression(simpler, whole.node))
    return [*found, whole]


def as_input(variable: Variable) -> Variable:
    """Keep only what a child reads of a variable, and not how it is distributed."""
    family = variable.family if variable.discrete else BUILT_IN["gaussian"]
    return replace(variable, family=family, given=True, imputed_from=None, bounds=None)
