"""The regression of any node on any parents, and the network that a graph stands for."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from bayesbn.data.grouping import Grouping
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.table import Table
from bayesbn.errors import LimitError
from bayesbn.families.family import BUILT_IN
from bayesbn.inference.levels.values import level_nodes
from bayesbn.learning.constraints import Constraints
from bayesbn.learning.equivalence import side_arcs
from bayesbn.learning.layout import Layout
from bayesbn.learning.local import LocalModel
from bayesbn.learning.scopes import Scope
from bayesbn.model.regression import Regression
from bayesbn.spec.lags import Lag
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
        The variables and settings. Its only arcs are those of side columns and adjustments.
    rows
        The standardised rows.
    choose_pooling
        Whether each node that has no pooling of its own may also be completely pooled.
    unlisted
        The nominal nodes whose states are left for the data to give, since they are IDs.

    Attributes
    ----------
    adjustments
        For each node, the columns past those of the graph that it always reads.
    poolings, scopes
        For each node, the poolings that it may have, and the scopes that it is scored in. There is
        one for each pooling, unless its arcs are judged within groups.
    """

    def __init__(
        self,
        schema: Schema,
        rows: Table,
        constraints: Constraints,
        score: str,
        choose_pooling: bool,
        unlisted: tuple[str, ...] = (),
    ) -> None:
        self._rows, self._unlisted, self.constraints = rows, unlisted, constraints
        self.schema, self.bayes = schema, score == "marginal"
        network = schema.resolved
        self._nodes = [network.nodes.get(name, Node()) for name in network.names]
        self._sizes: list[int] = schema.sizes.tolist()
        self.sides = [tuple(map(schema.node, node.sides.values())) for node in self._nodes]
        n_nodes = len(constraints.allowed)
        self.adjustments = [
            tuple(p for p in map(schema.node, above) if p >= n_nodes)
            for above in schema.network.parents.values()
        ]
        # Only a located family is the same for all columns, whatever their centre and scale.
        kinds = [
            (node, v.family, v.family.located or (v.centre, v.scale))
            for node, v in zip(self._nodes, schema.variables, strict=True)
        ]
        self._kinds = list(map(kinds.index, kinds))
        self._made: dict[tuple[Any, ...], list[LocalModel]] = {}
        self._last: dict[tuple[Any, ...], Callable[[int], Regression]] = {}
        self._scopes: dict[tuple[Any, ...], Scope] = {}
        self.poolings, self.scopes = list[tuple[str, ...]](), list[list[Scope]]()
        for node, (own, variable) in enumerate(zip(self._nodes, schema.variables, strict=True)):
            scope = self.scope_of(self.alone(node))
            free = choose_pooling and not (own.pooling or variable.given) and bool(scope.groups)
            self.poolings.append(("complete",) * free + (own.pooling or network.pooling,))
            pooled = [self._scope(variable.level, "complete", {}, True)]
            self.scopes.append(pooled * (free and not scope.centred) + [scope])
        self._levels = level_nodes(schema)

    def __getstate__(self) -> dict[str, Any]:
        # Another process makes its own models, and so registers their families' kernels.
        return vars(self) | {"_made": {}, "_last": {}}

    def alone(self, node: int) -> Regression:
        """Give a node's regression on no parents but those that it cannot do without."""
        return Regression(self.schema, node)

    def scope_of(self, node: Regression) -> Scope:
        """Give the units and groups of one of the network's regressions."""
        groups = {own.column: own.random for own in node.hierarchies} or dict.fromkeys(
            node.groups, "all"
        )
        dispersed = node.response.discrete or bool(node.n_aux)
        return self._scope(node.variable.level, str(node.pooling), groups, dispersed)

    def scope_between(self, column: str) -> Scope:
        """Give a column's levels as units, with all that could make two of them alike."""
        groups = dict.fromkeys(self.schema.groups_above(column), "all")
        return self._scope(column, "partial", groups, True)

    def _scope(
        self, level: str | None, pooling: str, groups: dict[str, str], dispersed: bool
    ) -> Scope:
        if (key := (level, pooling, dispersed, *groups.items())) not in self._scopes:
            self._scopes[key] = Scope(self.schema, self._rows, level, pooling, groups, dispersed)
        return self._scopes[key]

    def coarser(self, node: int) -> dict[str, set[int]]:
        """Give, by column, the nodes of a coarser level that could be a node's parents."""
        found = {
            column: {n for n in members if self.constraints.possible[n, node]} - {*self.sides[node]}
            for column, members in self._levels.items()
            if column != self.schema.variables[node].level
        }
        return {column: members for column, members in found.items() if members}

    def arranged(self, node: int, parents: tuple[int, ...]) -> tuple[int, ...]:
        """Order a node's parents as `get` takes them: by size, then adjustments and sides."""
        last = (*self.adjustments[node], *self.sides[node])
        return (*sorted((p for p in parents if p not in last), key=self._sizes.__getitem__), *last)

    def get(
        self, node: int, parents: tuple[int, ...], scope: Scope, lead: str | None
    ) -> list[LocalModel]:
        """Give the models that are not too large, in which the parents are nodes 0, 1, ...

        BIC shrinks nothing. So in place of shrunk interactions, it has a model for each highest
        order, from main effects up.
        """
        members = (*parents, node)
        key = (self._kinds[node], scope, lead, *[self._sizes[member] for member in members])
        if key not in self._made:
            regressions = _regressions(self._shape(members, scope, lead), self.bayes)
            layouts = (Layout(own, next(iter(own.hierarchies), None)) for own in regressions)
            self._made[key] = _small(layouts, self.bayes, len(scope.rows), MOST_PARAMETERS)
        return self._made[key]

    def whole(self, node: Regression, lead: str | None) -> LocalModel | None:
        """Give the model of one of the network's regressions, under its priors, if small enough."""
        if (
            key := (node.name, node.schema.parents[node.node], node.pooling, lead)
        ) not in self._made:
            hierarchy = next((own for own in node.hierarchies if own.column == lead), None)
            layout = Layout(node, hierarchy, node.hierarchies)
            # A score leaves out the parents that describe a group, and their interactions.
            self._made[key] = _small([layout], True, len(self._rows), 2 * MOST_PARAMETERS)
        return next(iter(self._made[key]), None)

    def _shape(self, members: tuple[int, ...], scope: Scope, lead: str | None) -> Schema:
        *parents, child = (self.schema.variables[member] for member in members)
        names = {v.name: f"v{i}" for i, v in enumerate([*parents, child])}
        settings, own, last = self.schema.network, self._nodes[members[-1]], names[child.name]
        changes: dict[str, Any] = {role: names[column] for role, column in own.sides.items()}
        changes |= dict.fromkeys(["pooling", "random", "groups", "level"])
        network = Network(
            [*names.values(), *((names[parent.name], last) for parent in parents)],
            interactions=settings.interactions,
            group=lead and "group",
            pooling=scope.pooling if lead else None,
            random=scope.random(lead) if lead else "all",
            priors=settings.priors,
            nodes={last: replace(own, family=child.family, **changes)},
            defaults=settings.defaults.changed() | {"many_parents": 0},
        )
        variables = (
            *(replace(as_input(parent), name=names[parent.name], level=None) for parent in parents),
            replace(child, name=last, given=False, imputed_from=None, level=None),
        )
        columns = [self.schema.grouping(lead)] if lead else []
        groupings = tuple(Grouping("group", own.labels, own.sizes) for own in columns)
        return Schema(network, variables, groupings)

    def regressions(self, graph: Graph, poolings: list[str]) -> Callable[[int], Regression]:
        """Give each node's regression in `network`. EM asks for the same ones again and again."""
        if (key := (graph, *poolings)) not in self._last:
            schema = replace(self.schema, network=self.network(graph, poolings))
            self._last = {key: cache(partial(Regression, schema))}
        return self._last[key]

    def network(self, graph: Graph, poolings: list[str]) -> Network:
        """Give the network of a graph, with the arcs from any adjustments."""
        whole = [(*parents, *self.adjustments[node]) for node, parents in enumerate(graph)]
        arcs = named_arcs(self.schema, tuple(whole))
        return learned_network(self.schema, arcs, poolings, self._unlisted)


def named_arcs(schema: Schema, graph: Graph) -> list[tuple[str, str]]:
    """List a graph's (parent, child) arcs by name."""
    names = schema.network.names
    return [(names[p], names[child]) for child, parents in enumerate(graph) for p in parents]


def learned_network(
    schema: Schema,
    arcs: Iterable[tuple[str, str]],
    poolings: Iterable[str],
    unlisted: Collection[str],
    lags: Iterable[Lag] = (),
    learned: bool = False,
) -> Network:
    """Give a schema's network other arcs, and each node's pooling where that is not the usual."""
    network, declared = schema.network.written, schema.declared.written
    nodes, sides = dict(declared.nodes), side_arcs(network)
    for name, pooling in zip(network.names, poolings, strict=False):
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
        graph=[*network.names, *(arc for arc in arcs if arc not in sides)],
        lags=list(lags),
        learned=learned,
        nodes=nodes,
        defaults=network.defaults.changed(),
        nominal={n: None if n in unlisted else s for n, s in declared.nominal.items()},
        **numeric,
    )


def _small(layouts: Iterable[Layout], bayes: bool, n_rows: int, most: int) -> list[LocalModel]:
    """Give the models of those layouts that are not too large."""
    return [
        LocalModel(own, bayes, n_rows)
        for own in layouts
        if own.node.n_free <= most
        and own.n_groups * own.node.n_strata * own.node.n_free**2
        <= _MOST_ENTRIES * (most / MOST_PARAMETERS) ** 2
    ]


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
