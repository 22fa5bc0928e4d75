"""The data, settings and constraints of a search, read and checked once."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.encode import learn_from_sheet, open_network
from bayesbn.data.identifiers import FEW_ROWS, MANY_STATES, find_identifiers
from bayesbn.data.schema import Schema, Variable
from bayesbn.data.source import Data, open_sheet
from bayesbn.data.table import Table
from bayesbn.errors import (
    DataError,
    LimitError,
    ModelError,
    listing,
    require_choice,
    require_count,
    suggestion,
)
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.rows import scored_rows
from bayesbn.learning import particles
from bayesbn.learning.climbing import to_graph
from bayesbn.learning.constraints import Arcs, Constraints, Tiers, read_arcs
from bayesbn.learning.level_gaps import redraw_levels
from bayesbn.learning.models import MOST_PARAMETERS, Graph, Models, learned_network, named_arcs
from bayesbn.learning.panel import Panel, as_steps, split_arcs, with_a_lag
from bayesbn.learning.scopes import units_of
from bayesbn.learning.scores import SCORES, Scorer
from bayesbn.spec.columns import given_columns
from bayesbn.spec.group import as_one_column, read_groups
from bayesbn.spec.lags import Timing
from bayesbn.spec.network import Network
from bayesbn.spec.node import POOLINGS, Node
from bayesbn.spec.priors import Priors

_MOST_NODES = 300
_NAMING_PARENTS = ("terms", "add_terms", "design", "smooth", "monotonic", "spread")
_ADVICE = {
    "latent": "A search takes no latent nodes. Add them to the learned network.",
    "lags": "A search tries all up to max_lag. To insist on one, use required=[('x[t-1]', 'y')].",
}
_OF_NETWORK = [
    key
    for key in inspect.signature(Network).parameters
    if key not in ("graph", "learned", *_ADVICE)
]


@dataclass(frozen=True, eq=False)
class Problem:
    """What to learn a graph for. Nodes are sorted by name, so column order changes nothing.

    Attributes
    ----------
    left_out
        A note that names the ID columns that were left out, if any were.
    unlisted
        The nodes whose states could name people. No learned network lists those states.
    panel
        In a search for lags, the sequences, whose windows the schema and the table then hold.
    """

    schema: Schema
    table: Table
    constraints: Constraints
    score: str
    choose_pooling: bool
    left_out: str = ""
    unlisted: tuple[str, ...] = ()
    panel: Panel | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The nodes of a graph, with any earlier values."""
        return self.schema.network.names[: len(self.constraints.allowed)]

    def network(self, graph: Graph, poolings: list[str]) -> Network:
        """Give the network that a graph stands for."""
        schema = self.panel.schema if self.panel else self.schema
        arcs, lags = split_arcs(named_arcs(self.schema, graph), self.copies)
        return learned_network(schema, arcs, poolings, self.unlisted, lags, learned=True)

    @property
    def copies(self) -> dict[str, Timing]:
        """The earlier values among the nodes."""
        return self.panel.copies if self.panel else {}

    @property
    def notes(self) -> tuple[str, ...]:
        """What was skipped or assumed in reading the data."""
        return (*filter(None, [self.left_out]), *self.table.notes)

    def models(self) -> Models:
        """Prepare the local models. Rows with nothing observed add nothing to BIC's penalty."""
        return Models(
            self.schema, self.rows, self.constraints, self.score, self.choose_pooling, self.unlisted
        )

    @cached_property
    def rows(self) -> Table:
        """The standardised rows that have a cell to score; the others have likelihood 1."""
        table = self.table.take(scored_rows(self.schema, self.table))
        if not len(table):
            raise DataError("Every cell of the data is missing, so there is nothing to learn.")
        values = self.schema.standardise(table.values)
        for time, event in self.schema.events.items():
            # What fills a gap is the true time.
            values[np.isnan(values[:, time]), event] = 1
        return replace(table, values=values)

    @cached_property
    def drawn(self) -> list[int]:
        """The times with censored values that a child may read, so that those must be drawn."""
        return [
            time
            for time, event in self.schema.events.items()
            if self.constraints.possible[time].any() and not self.rows.values[:, event].all()
        ]

    @property
    def incomplete(self) -> bool:
        """Whether the rows have to be completed before they can be scored."""
        return bool(self.drawn or np.isnan(self.rows.values).any())

    def complete(
        self, schema: Schema, joint: Joint, last: Array, rng: np.random.Generator
    ) -> Array:
        """Draw (completion, row, node) completions of `rows`, to follow the ``last`` ones.

        Times that are not `drawn` stay censored.
        """
        rows, n = self.rows, len(last)
        if np.isnan(rows.values[:, of_levels(schema)]).any():
            filled = np.vstack([redraw_levels(schema, joint, rows, own, rng) for own in last])
            rows, n = replace(rows.take(np.tile(np.arange(len(rows)), n)), values=filled), 1
        values = particles.complete(joint, rows, n, rng).reshape(last.shape)
        self.keep_within_trials(values)
        for time, event in self.schema.events.items():
            if time not in self.drawn:
                censored = self.rows.values[:, event] == 0
                values[:, censored, time] = self.rows.values[censored, time]
                values[:, censored, event] = 0
        return values

    def keep_within_trials(self, completions: Array) -> None:
        """Move filled cells, in place, so that no count is above its trials."""
        schema = self.schema
        for node in reversed(schema.order):
            if column := schema.network.settings(schema.variables[node].name).sides.get("trials"):
                trials = schema.node(column)
                count, most = (
                    schema.variables[v].in_units(completions[..., v]) for v in (node, trials)
                )
                excess, filled = np.maximum(count - most, 0), np.isnan(self.rows.values[:, trials])
                completions[..., trials] += excess * filled / schema.scales[trials]
                completions[..., node] -= excess * ~filled / schema.scales[node]

    def scorer(self, models: Models, completions: Array) -> Scorer:
        """Score on completions of `rows`."""
        return Scorer(models, completions, self._log_units)

    @cached_property
    def _log_units(self) -> Array:
        schema, by_row = self.schema, self.schema.log_units(self.rows.values)
        counted = (units_of(schema, self.rows, own.level) for own in schema.variables)
        return np.array([by_row[own, n].sum() for n, own in enumerate(counted)]) * ~schema.given

    def start(self, scorer: Scorer) -> Graph:
        """Give the graph of the required arcs, and refuse if it has no score."""
        graph = to_graph(self.constraints.required)
        for node, parents in enumerate(graph):
            if not np.isfinite(scorer.local(node, parents)):
                raise LimitError(
                    f"Node {self.schema.network.names[node]!r} cannot be scored even with only "
                    f"its {len(parents)} required parents: it has over {MOST_PARAMETERS} "
                    "parameters, or so many tied values that its scale shrinks to 0 or, under BIC, "
                    "too few rows for a scale in some group or combination of parents. Simplify "
                    "it, pool more, change its family, or use score='marginal'."
                )
        return graph


def read_problem(
    data: Data,
    *,
    columns: Iterable[str] | None = None,
    score: str = "marginal",
    required: Arcs = (),
    forbidden: Arcs = (),
    tiers: Tiers = (),
    max_parents: int | None = None,
    max_lag: int | None = None,
    **settings: Any,
) -> Problem:
    """Read the arguments that `learn_structure` documents; ``settings`` are those of `Network`."""
    for key in (key for key in settings if key not in SETTINGS):
        advice = _ADVICE.get(key) or suggestion(key, SETTINGS)
        raise ModelError(f"There is no setting {key!r}. {advice}")
    group, pooling, frequency = map(settings.get, ("group", "pooling", "frequency"))
    require_choice("score", score, SCORES)
    require_choice("pooling", pooling, (None, *POOLINGS, "auto"))
    if pooling == "auto" and group is None:
        raise ModelError("pooling='auto' decides where groups differ, so it needs a group column.")
    if isinstance(columns, str) or not isinstance(columns, Iterable | None):
        raise ModelError(f"columns must be a list of the nodes' names, not {columns!r}.")
    groups = read_groups(group)
    whole = as_one_column(groups) or {}
    keys = [key for key in map(settings.get, ("sequence", "time")) if key is not None]
    max_lag = int(bool(keys)) if max_lag is None else max_lag
    require_count("max_lag", max_lag, least=0)
    keyed = dict.fromkeys(filter(None, [*(whole or groups), settings.get("sequence")]))
    extra = [name for name in (*groups, *whole, frequency, *keys) if isinstance(name, str)]
    names = [] if columns is None else list(columns)
    if columns is None:
        names = list(open_sheet(data, [], extra, group=keyed).frame.columns)
        # R and pandas write the rows' names first, under no header.
        names = names[names[:1] == [""] :]
    if odd := [name for name in names if not isinstance(name, str) or not name.strip()]:
        raise DataError(
            f"Nodes need names that are text, unlike {listing(odd)}. Rename those columns, or "
            "choose others with columns=[...] (--column)."
        )
    sides = _read_sides(settings.get("nodes"))
    settings["given"] = given_columns(settings.get("given"))
    names = sorted({*set(names).difference(extra), *sides, *settings["given"]})
    if (n_nodes := len(names) * (1 + max_lag)) > _MOST_NODES:
        raise LimitError(
            f"A search takes at most {_MOST_NODES} nodes"
            f"{', counting their earlier values' * bool(max_lag)}, not {n_nodes:,}. "
            f"Choose some with columns=[...]{', or lower max_lag' * (max_lag > 1)}."
        )
    required = read_arcs("required", required)
    settings["pooling"] = None if pooling == "auto" else pooling
    # As in any network, a side column is modelled only if it has parents.
    arcs = [(parent, child) for parent, child in required if child in sides and parent in names]
    network = Network([*names, *arcs], **settings)
    _require_searchable(network)
    network, sheet = open_network(with_a_lag(network, max_lag), data)
    network = network.written.replace(lags=None) if max_lag else network
    ids = find_identifiers(network, sheet)
    named = {*network.nodes, *network.given, *(parent for parent, _ in arcs)}
    dropped = [n for n in ids if not (columns is not None or network.kind(n) or n in named)]
    network, left_out = _leave_out(network, dropped)
    if network.given == network.names:
        raise ModelError("Every column is given, so there is no node to find parents for.")
    network = as_steps(network, sheet, max_lag).sliced if max_lag else network
    schema, table = learn_from_sheet(network, sheet)
    unlisted = tuple(
        variable.name
        for variable, values in zip(schema.variables, table.values.T, strict=True)
        if variable.name in ids or _may_name_people(network, variable, values)
    )
    panel = Panel(schema, table, max_lag) if max_lag else None
    schema, table, n_nodes = panel.windows() if panel else (schema, table, len(network.names))
    try:
        constraints = Constraints.of(schema, table, required, forbidden, tiers, max_parents)
    except ModelError as error:
        raise ModelError(f"{error} {left_out}".strip()) from None
    constraints, choose = constraints.among_first(n_nodes), pooling == "auto"
    return Problem(schema, table, constraints, score, choose, left_out, unlisted, panel)


SETTINGS = [*list(inspect.signature(read_problem).parameters)[1:-1], *_OF_NETWORK]


def _read_sides(nodes: object) -> list[str]:
    """List the nodes' side columns, and refuse their settings that name other parents."""
    sides: list[str] = []
    for name, given in nodes.items() if isinstance(nodes, Mapping) else ():
        node = Node.of(given)
        if node.same_as:
            raise ModelError(
                f"A search chooses each node's parents on its own, so {name!r} cannot be the same "
                f"as {node.same_as!r}. Tie them in the learned network."
            )
        fixed = [setting for setting in _NAMING_PARENTS if getattr(node, setting) is not None]
        if fixed := fixed + ["priors for single terms"] * bool(Priors.of(node.priors).terms):
            raise ModelError(
                f"A search chooses the parents of {name!r}, so that node cannot have "
                f"{' or '.join(fixed)}. Add that to the learned network."
            )
        sides += node.sides.values()
    return sides


def _require_searchable(network: Network) -> None:
    if "auto" in (network.interactions, *(node.interactions for node in network.nodes.values())):
        raise ModelError(
            "A search needs 'discrete', 'saturated' or a fixed order of interactions. Afterwards, "
            "use network.replace(interactions='auto') or select_interactions."
        )


def _may_name_people(network: Network, variable: Variable, values: Array) -> bool:
    """Tell whether a node's states were read from the data, and are many or include a rare one."""
    if variable.family.name != "nominal" or network.states(variable.name):
        return False
    counts = np.unique(values[~np.isnan(values)], return_counts=True)[1]
    return len(counts) > MANY_STATES or bool((counts < FEW_ROWS).any())


def _leave_out(network: Network, ids: list[str]) -> tuple[Network, str]:
    """Take ID columns out of a network in which they have no arcs, and give a note that says so."""
    if not ids:
        return network, ""
    like = "looks like an ID" if len(ids) == 1 else "look like IDs"
    note = (
        f"Left out {listing(ids, 30)}, which {like}. "
        "To keep such a column, declare it continuous or nominal."
    )
    if not (names := [name for name in network.names if name not in ids]):
        raise DataError(f"No column is left to learn from. {note}")
    return network.replace(graph=[*names, *network.arcs]), note
