"""The description of a model, apart from any data."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import FrozenInstanceError
from heapq import merge
from types import MappingProxyType
from typing import Any

import pandas as pd

from bayesbn.deferred import nx
from bayesbn.display import html_table
from bayesbn.errors import (
    BayesBNError,
    ModelError,
    listing,
    require_choice,
    require_keys,
)
from bayesbn.families.family import BUILT_IN, Family, find_family
from bayesbn.families.zeros import with_zeros
from bayesbn.files import PathLike
from bayesbn.spec import columns
from bayesbn.spec.checks import check_columns, check_kinds, check_node, require_nodes
from bayesbn.spec.columns import CONTINUOUS, KINDS
from bayesbn.spec.defaults import NEVER_NEGATIVE, Defaults
from bayesbn.spec.description import describe, described, heading, outline
from bayesbn.spec.graph import GraphLike, parse_graph, to_digraph, to_plain
from bayesbn.spec.group import RANDOM, Group, groups_to_plain, read_groups
from bayesbn.spec.labels import Label
from bayesbn.spec.lags import Lag, Timing, read_lags, with_copies, with_starts
from bayesbn.spec.missing import Codes, MissingCodes, MissingLike, missing_to_plain, read_missing
from bayesbn.spec.model_file import read_settings, write_settings
from bayesbn.spec.node import POOLINGS, Node, check_interactions
from bayesbn.spec.priors import Priors
from bayesbn.spec.settings import priors_used, resolve
from bayesbn.spec.sides import IMPLIED, OF_SIDE, with_sides
from bayesbn.spec.terms import Term, discrete_terms, parse_term, terms_up_to
from bayesbn.spec.ties import check_ties, find_ties, with_tied_settings

INTERACTIONS = "discrete"
_PLAIN = Node()


class Network:
    """A graph in which each node is a regression on its parents. Immutable.

    Parameters
    ----------
    graph
        A model string such as ``"[a][b][c|a:b]"``, dagitty or DOT text, a `networkx.DiGraph`, a
        DataFrame that is an adjacency matrix or an edge list, or a list of ``(parent, child)``
        arcs, in which a bare name adds a node without arcs.
    ordinal
        The levels of each ordinal node, low to high. A list of names is enough for columns
        that hold numbers or ordered Categoricals.
    continuous
        The measurements, Gaussian by default. A dictionary of ``(centre, scale)`` pairs puts those
        in place of the columns' means and standard deviations as the units of the priors.
    count
        The counts, Poisson by default. It takes the same forms as ``continuous``.
    nominal
        Nominal nodes, or a dictionary of their states. Needed only for number codes and for
        states that the data lack.
    latent
        For each node that is never observed: its number of states, its states, or
        ``"continuous"``.
    given
        Nodes without parents that are conditioned on and not modelled, as a regression's
        covariates are. A column that is only an exposure, trials or event is always given.
    interactions
        ``"discrete"`` for main effects and shrunk interactions among the discrete parents, the
        highest order of interaction, ``"saturated"`` for an unrestricted table, or ``"auto"`` to
        learn how much each order of that table matters.
    group
        The column that names each row's group, a list of such columns, or a dictionary with a
        `Group` for each. ``"school/pupil"`` nests one in another. They are not nodes.
    pooling
        ``"partial"`` (the default), ``"complete"`` or ``"none"``. Without a group, pooling is
        complete.
    random
        What varies by group under partial pooling: ``"all"`` parameters, the ``"intercept"``,
        main effects too (``"slopes"``), or those two with a full covariance (``"correlated"``).
    priors
        A `Priors`, or a dictionary with its keys, for all nodes.
    nodes
        A `Node` for each node that departs from these settings.
    frequency
        A column that counts how often each row occurs, as in a contingency table.
    missing
        Numbers or text that mean a missing value: a list such as ``[-99]`` for all columns, or
        a dictionary such as ``{"age": [999]}``. An empty list for a column, ``{"age": []}``, says
        that its values are all real, however much one looks like a code.
    sequence
        The column that names each row's sequence, such as a person. Without it, a network with
        ``lags`` or a ``time`` takes all rows as one sequence.
    time
        The column with each row's time: numbers, dates or periods. Without it, the rows of a
        sequence are taken in order.
    lags
        Arcs from the step before, as ``(parent, child)``, or from ``k`` steps before, as
        ``(parent, child, k)``. The earlier value is called ``"parent[t-k]"``.
    defaults
        What holds where neither the network nor a node says otherwise, as a saved model file
        spells it out. By default, this version's.
    learned
        Whether a search chose the graph. Fits then say that their intervals take it as known.

    Attributes
    ----------
    sliced, written
        The network with what lags and ties imply spelt out, and as it was written. In the first,
        each earlier value and each start regression is a node, and tied nodes have their settings.

    Examples
    --------
    >>> network = Network("[age][sex][pain|age:sex]", ordinal={"pain": ["mild", "severe"]})
    >>> network.arcs
    (('age', 'pain'), ('sex', 'pain'))
    """

    parents: Mapping[str, tuple[str, ...]]
    ordinal: Mapping[str, tuple[Label, ...] | None]
    continuous: Mapping[str, tuple[float, float] | None]
    count: Mapping[str, tuple[float, float] | None]
    nominal: Mapping[str, tuple[Label, ...] | None]
    latent: Mapping[str, tuple[Label, ...]]
    given: tuple[str, ...]
    interactions: int | str
    group: Any
    groups: Mapping[str, Group]
    pooling: str
    random: str
    priors: Priors
    nodes: Mapping[str, Node]
    frequency: str | None
    missing: MissingCodes
    sequence: str | None
    time: str | None
    lags: tuple[Lag, ...]
    defaults: Defaults
    learned: bool
    sliced: "Network"
    written: "Network"
    _timings: dict[str, Timing]
    _graph: Mapping[str, tuple[str, ...]]
    _given: tuple[str, ...]
    _roles: dict[str, str]
    _pooling: str
    _settings: dict[str, Node]

    def __init__(
        self,
        graph: GraphLike,
        *,
        ordinal: Mapping[str, Any] | Iterable[str] | None = None,
        continuous: Mapping[str, Any] | Iterable[str] | None = None,
        count: Mapping[str, Any] | Iterable[str] | None = None,
        nominal: Mapping[str, Any] | Iterable[str] | None = None,
        latent: Mapping[str, Any] | None = None,
        given: Iterable[str] | None = None,
        interactions: int | str = INTERACTIONS,
        group: str | Iterable[str] | Mapping[str, Group | Mapping[str, Any]] | None = None,
        pooling: str | None = None,
        random: str = "all",
        priors: Priors | Mapping[str, Any] | None = None,
        nodes: Mapping[str, Node | Mapping[str, Any]] | None = None,
        frequency: str | None = None,
        missing: MissingLike = None,
        sequence: str | None = None,
        time: str | None = None,
        lags: Iterable[Iterable[str | int]] | None = None,
        defaults: Mapping[str, Any] | None = None,
        learned: bool = False,
    ) -> None:
        require_choice("learned", learned, (False, True))
        require_choice("pooling", pooling, (None, *POOLINGS))
        require_choice("random", random, RANDOM)
        if not isinstance(nodes, Mapping | None):
            raise ModelError(f"nodes must map names to Node settings, not {nodes!r}.")
        written, declared = parse_graph(graph), columns.given_columns(given)
        chosen = {name: Node.of(node) for name, node in (nodes or {}).items()}
        parents = with_sides(written, chosen)
        groups = read_groups(group, [*parents, str(frequency)])
        roles = {column: role for node in chosen.values() for role, column in node.sides.items()}
        vars(self).update(
            parents=MappingProxyType(parents),
            given=tuple(n for n in parents if n in declared or (n in roles and not parents[n])),
            ordinal=MappingProxyType(columns.discrete_columns("ordinal", ordinal)),
            continuous=MappingProxyType(columns.numeric_columns("continuous", continuous)),
            count=MappingProxyType(columns.numeric_columns("count", count)),
            nominal=MappingProxyType(columns.discrete_columns("nominal", nominal)),
            latent=MappingProxyType(columns.latent_columns(latent)),
            interactions=check_interactions(interactions),
            group=tuple(groups) if len(groups) > 1 else next(iter(groups), None),
            groups=MappingProxyType(groups),
            pooling=pooling or "partial" if groups else "complete",
            random=random,
            priors=Priors.of(priors),
            nodes=MappingProxyType(chosen),
            frequency=frequency,
            missing=read_missing(missing),
            sequence=sequence,
            time=time,
            lags=read_lags(lags, parents),
            defaults=Defaults.of(defaults),
            learned=learned,
            sliced=self,
            written=self,
            _timings={},
            # Kept so that adding a group to an ungrouped network pools it as was asked.
            _pooling=pooling or "partial",
            _settings={},
            _graph=written,
            _given=declared,
            _roles=roles,
        )
        check_kinds(self)
        check_columns(self)
        require_nodes("given", declared, parents)
        vars(self).update(sliced=self._slice())
        require_nodes("nodes", chosen, self.sliced.parents)
        for name in self.sliced.nodes:
            check_node(self.sliced, name)
        check_ties(self.sliced)

    def _slice(self) -> "Network":
        """Spell out what lags and ties imply."""
        ties = find_ties(self.parents, self.nodes)
        if not (self.lags or ties):
            return self
        parents, copies = with_copies(self.parents, self.lags)
        if named := copies.keys() & self.nodes.keys():
            raise ModelError(f"{min(named)!r} is an earlier value, so it has no settings.")
        nodes = with_tied_settings(parents, self.nodes, ties)
        parents, nodes, timings = with_starts(parents, nodes, copies)
        kinds = {kind: dict(getattr(self, kind)) for kind in KINDS}
        for name, source in ties.items():
            if (kind := self.kind(source)) not in (None, "latent") and not self.kind(name):
                kinds[str(kind)][name] = kinds[str(kind)][source]
        for name, timing in timings.items():
            for declared in (own for own in kinds.values() if timing.source in own):
                declared[name] = declared[timing.source]
        sliced = object.__new__(Network)
        vars(sliced).update(
            vars(self) | {kind: MappingProxyType(own) for kind, own in kinds.items()},
            parents=MappingProxyType(parents),
            nodes=MappingProxyType(nodes),
            given=(*self.given, *copies),
            sliced=sliced,
            _timings=timings,
            _settings={},
        )
        return sliced

    @property
    def dynamic(self) -> bool:
        """Whether its rows are the steps of sequences."""
        return bool(self.lags or self.sequence or self.time)

    @property
    def ties(self) -> dict[str, str]:
        """For each node that shares another's regression, the one that owns it."""
        nodes = self.sliced.nodes
        return {n: own.same_as for n, own in nodes.items() if own.same_as and n in self.parents}

    def timing(self, name: str) -> Timing:
        """Tell whose value a node of the `sliced` network is, and at which steps it is in use."""
        return self._timings.get(name) or Timing(name)

    @property
    def names(self) -> tuple[str, ...]:
        """The nodes, in the order written."""
        return tuple(self.parents)

    @property
    def arcs(self) -> tuple[tuple[str, str], ...]:
        """The ``(parent, child)`` pairs."""
        return tuple((parent, child) for child, above in self.parents.items() for parent in above)

    @property
    def graph(self) -> "nx.DiGraph":
        """A copy of the graph."""
        return to_digraph(self.parents)

    def kind(self, name: str) -> str | None:
        """Give the setting that declares a node's column, such as ``"count"``, if any does."""
        return next((kind for kind in KINDS if name in getattr(self, kind)), None)

    def family_of(self, name: str) -> Family | None:
        """Give a node's family, or None where the data will decide it."""
        if self.sliced is not self:
            return self.sliced.family_of(name)
        if (source := self.timing(name).source) != name:
            return self.family_of(source)
        node, kind = self.nodes.get(name, _PLAIN), self.kind(name)
        implied = (family for key, family in IMPLIED.items() if getattr(node, key) is not None)
        family = node.family or next(implied, None)
        if family is None and name in self._roles and kind in (None, "continuous", "count"):
            family = OF_SIDE["trials" if kind == "count" else self._roles[name]]
        family = self.usual_family(name) if family is None else find_family(family)
        return with_zeros(family) if family and node.zeros else family

    def role(self, name: str) -> str | None:
        """Tell whether a column is some node's ``"exposure"``, ``"trials"`` or ``"event"``."""
        return self._roles.get(name)

    def usual_family(self, name: str) -> Family | None:
        """Give the family that a node's kind implies, if it has a kind."""
        if self.latent.get(name) == ():
            return BUILT_IN["gaussian"]
        return None if (kind := self.kind(name)) is None else self._usual_family(kind)

    def _usual_family(self, kind: str) -> Family:
        usual = {"continuous": self.defaults.continuous, "count": self.defaults.count}
        return BUILT_IN[usual.get(kind, "ordinal" if kind == "ordinal" else "nominal")]

    def family(self, name: str) -> str | None:
        """Give the name of a node's family, or None where the data will decide it."""
        family = self.family_of(name)
        return None if family is None else family.name

    def is_numeric(self, name: str) -> bool:
        """Tell whether a node is known to hold measurements or counts, and not states."""
        family = self.family_of(name)
        return family is not None and not family.finite

    def centre_and_scale(self, name: str) -> tuple[float, float] | None:
        """Give a numeric node's declared centre and scale, if it has them."""
        return self.continuous.get(name) or self.count.get(name)

    def states(self, name: str) -> tuple[Label, ...] | None:
        """Give a node's declared states, if it has any."""
        own = self.sliced
        return own.ordinal.get(name) or own.nominal.get(name) or own.latent.get(name) or None

    def missing_codes(self, name: str) -> Codes | None:
        """Give the codes that mean missing in a column, or None if nothing was said of it."""
        return self.missing.get(name) if isinstance(self.missing, Mapping) else self.missing or None

    def settings(self, name: str) -> Node:
        """Give a node's settings, with the network's and the defaults filled in."""
        if name not in self._settings:
            self._settings[name] = resolve(self.sliced, name)
        return self._settings[name]

    def terms(self, name: str) -> Iterator[Term]:
        """Yield a node's terms after the intercept, lowest order first.

        A node with its own design matrix has terms only for its continuous parents. A curve and a
        monotonic effect are listed as their parent's main effect.
        """
        own = self.sliced
        node, usual = own.nodes.get(name, _PLAIN), own._usual_terms(name)
        shaped = (
            p for p in own.parents[name] if p in (*(node.smooth or ()), *(node.monotonic or ()))
        )
        added = sorted([*((parent,) for parent in shaped), *self.added_terms(name)], key=len)
        seen = set[Term]()
        for term in merge(usual, added, key=len):
            if term not in seen:
                seen.add(term)
                yield term

    def added_terms(self, name: str) -> list[Term]:
        """List the terms that a node has by ``add_terms``."""
        added = self.sliced.nodes.get(name, _PLAIN).add_terms or ()
        return [parse_term(term, name, self.sliced.parents[name]) for term in added]

    def _usual_terms(self, name: str) -> Iterable[Term]:
        node = self.nodes.get(name, _PLAIN)
        if node.terms is not None:
            return sorted((parse_term(t, name, self.parents[name]) for t in node.terms), key=len)
        apart = {*node.sides.values(), *(node.monotonic or ())}
        parents = tuple(parent for parent in self.parents[name] if parent not in apart)
        continuous = {parent for parent in parents if self.is_numeric(parent)}
        if node.design is not None:
            return [(parent,) for parent in parents if parent in continuous]
        if (order := node.interactions or self.interactions) != "discrete":
            return terms_up_to(parents, order, continuous)
        sizes = {p: len(self.states(p) or (0, 1)) for p in parents if p not in continuous}
        return discrete_terms(parents, sizes)

    def replace(self, **changes: Any) -> "Network":
        """Return a copy with some of the constructor's arguments changed."""
        if self.written is not self:
            return self.written.replace(**changes).sliced
        plain = self._arguments()
        if "graph" in changes and (self._given or isinstance(self.missing, Mapping)):
            # What was said of a node's role and codes leaves the graph with it.
            changes["graph"] = to_plain(parents := parse_graph(changes["graph"]))
            kept = {*parents, *self._roles}
            plain["given"] = [name for name in self._given if name in kept]
            if isinstance(self.missing, Mapping):
                plain["missing"] = {n: codes for n, codes in self.missing.items() if n in kept}
        return self.from_dict({**plain, **changes})

    def _arguments(self) -> dict[str, Any]:
        nodes = {name: node for name, node in self.written.nodes.items() if node != _PLAIN}
        return self.to_dict() | {"nodes": nodes}

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain data, leaving out defaults."""
        if self.written is not self:
            return self.written.to_dict()
        plain: dict[str, Any] = {
            "graph": to_plain(self._graph),
            "given": list(self._given),
            "interactions": None if self.interactions == INTERACTIONS else self.interactions,
            "group": groups_to_plain(self.groups),
            "pooling": None if self._pooling == "partial" else self._pooling,
            "random": None if self.random == "all" else self.random,
            "frequency": self.frequency,
            "missing": missing_to_plain(self.missing),
            "sequence": self.sequence,
            "time": self.time,
            "lags": [list(lag[: 2 + (lag.steps > 1)]) for lag in self.lags],
            "priors": self.priors.to_dict(),
            "nodes": {name: node.to_dict() for name, node in self.nodes.items() if node != Node()},
            "defaults": self.defaults.changed(),
            "learned": self.learned,
        }
        for kind in KINDS:
            details = getattr(self, kind)
            bare = CONTINUOUS if kind == "latent" else True
            named = {name: list(details[name] or ()) or bare for name in sorted(details)}
            plain[kind] = named if any(details.values()) or kind == "latent" else list(named)
        return {key: value for key, value in plain.items() if value}

    def spelt_out(self) -> dict[str, Any]:
        """Return the constructor's arguments as a file holds them, with every default."""
        families = [self.family_of(name) for name in self.names]
        if None in families:
            families += map(self._usual_family, ("nominal", "ordinal", "continuous"))
            if self.defaults.undeclared == "by_values":
                families += NEVER_NEGATIVE
        return self.to_dict() | {
            "interactions": self.interactions,
            "pooling": self._pooling,
            "random": self.random,
            "defaults": self.defaults.spelt_out(filter(None, families)),
        }

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> "Network":
        """Build a network from the constructor's arguments, naming any that is unknown."""
        require_keys(settings, inspect.signature(cls).parameters, "A network has no setting")
        if "graph" not in settings:
            raise ModelError('The network has no graph. Add a line like graph = "[a][b|a]".')
        return cls(**settings)

    @classmethod
    def from_toml(cls, path: PathLike) -> "Network":
        """Read a model file: TOML with the constructor's arguments as its keys."""
        settings = read_settings(path)
        try:
            return cls.from_dict(settings)
        except BayesBNError as error:
            tables = (v for k, v in settings.items() if isinstance(v, dict) and k != "defaults")
            inner = {key for table in tables for key in table}
            stray = sorted(inner & inspect.signature(cls).parameters.keys())
            hint = f" To set {listing(stray)} for the network, put it above the first [table]."
            raise type(error)(f"{path}: {error}{hint * bool(stray)}") from None

    def to_toml(self, path: PathLike) -> None:
        """Write a model file, which spells out every setting."""
        write_settings(path, self.spelt_out())

    def describe(self) -> pd.DataFrame:
        """Tabulate each node's family, states, terms, pooling and priors."""
        rows = {name: describe(self.sliced, name) for name in described(self)}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("node")

    def priors_used(self, name: str) -> dict[str, Any]:
        """Give those of a node's priors that apply to one of its parameters."""
        return priors_used(self.sliced, name)

    def __repr__(self) -> str:
        return outline(self)

    def _repr_html_(self) -> str:
        return html_table(heading(self), self.describe())

    def __eq__(self, other: object) -> bool:
        # Where a graph came from is no part of the model.
        same = {"learned": None}
        return isinstance(other, Network) and self._arguments() | same == other._arguments() | same

    def __hash__(self) -> int:
        return hash(self.arcs)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"A Network is immutable. Use .replace({name}=...).")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.written is not self:
            return getattr, (self.written, "sliced")
        return self.from_dict, (self._arguments(),)
