"""The description of a model, apart from any data."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import FrozenInstanceError, replace
from heapq import merge
from itertools import islice
from types import MappingProxyType
from typing import Any

import networkx as nx
import pandas as pd

from bayesbn.display import html_table
from bayesbn.errors import (
    BayesBNError,
    ModelError,
    listing,
    require_choice,
    require_keys,
    suggestion,
)
from bayesbn.families.family import BUILT_IN, Family, find_family
from bayesbn.families.zeros import with_zeros
from bayesbn.files import PathLike
from bayesbn.spec import columns
from bayesbn.spec.defaults import NEVER_NEGATIVE, Defaults
from bayesbn.spec.description import describe, heading, outline
from bayesbn.spec.graph import GraphLike, parse_graph, to_digraph, to_plain
from bayesbn.spec.group import RANDOM, Group, groups_to_plain, read_groups
from bayesbn.spec.labels import Label
from bayesbn.spec.missing import Codes, MissingCodes, MissingLike, missing_to_plain, read_missing
from bayesbn.spec.model_file import read_settings, write_settings
from bayesbn.spec.node import POOLINGS, Node, check_interactions
from bayesbn.spec.priors import Priors
from bayesbn.spec.scales import learned_slots
from bayesbn.spec.sides import IMPLIED, OF_SIDE, check_settings, check_shape, with_sides
from bayesbn.spec.terms import Term, discrete_terms, parse_term, terms_up_to

KINDS = ("nominal", "ordinal", "continuous", "count", "latent")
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
        The number of states, or the states, of each discrete node that is never observed.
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
    defaults
        What holds where neither the network nor a node says otherwise, as a saved model file
        spells it out. By default, this version's.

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
    defaults: Defaults
    _written: Mapping[str, tuple[str, ...]]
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
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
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
            defaults=Defaults.of(defaults),
            # Kept so that adding a group to an ungrouped network pools it as was asked.
            _pooling=pooling or "partial",
            _settings={},
            _written=written,
            _given=declared,
            _roles=roles,
        )
        self._check_names()
        for name in self.nodes:
            self._check_node(name)

    def _check_names(self) -> None:
        for setting in (*KINDS, "nodes", "given"):
            for name in self._given if setting == "given" else getattr(self, setting):
                if name not in self.parents:
                    raise ModelError(
                        f"{setting} names {name!r}, which is not a node of the graph. "
                        f"{suggestion(name, self.parents)}"
                    )
        for name in self.parents:
            kinds = [kind for kind in KINDS if name in getattr(self, kind)]
            if len(kinds) > 1:
                raise ModelError(f"Node {name!r} is declared {' and '.join(kinds)}. Choose one.")
        for name in self.given:
            if self.parents[name] or name in self.latent:
                cause = "is latent" if name in self.latent else "has parents"
                raise ModelError(
                    f"{name!r} {cause}, so it cannot be given. A given column is observed and has "
                    "no parents, though it may depend on the other given columns in any way."
                )
        for name, role in self._roles.items():
            if not self.is_numeric(name):
                raise ModelError(f"{name!r} is named as {role}, so it holds numbers, not states.")
        for setting, column in (
            *(("group", c) for c in self.groups),
            ("frequency", self.frequency),
        ):
            if not isinstance(column, str | None):
                raise ModelError(f"{setting} must be the name of a column, not {column!r}.")
            if column in self.parents:
                raise ModelError(
                    f"{column!r} is both the {setting} column and a node. Take it out of the graph"
                    + ", or group by a copy of it under another name" * (setting == "group")
                    + "."
                )
        if self.frequency in self.groups:
            raise ModelError(
                f"{self.frequency!r} cannot be both the group and the frequency column."
            )
        for name in self.missing if isinstance(self.missing, Mapping) else ():
            if name not in self.parents:
                raise ModelError(
                    f"missing names {name!r}, which is not a node of the graph. "
                    f"{suggestion(name, self.parents)}"
                )
        if self.priors.terms:
            raise ModelError("A prior for a single term belongs to a node: Node(priors=...).")

    def _check_node(self, name: str) -> None:
        node = self.nodes[name]
        family, kind = self.family_of(name), self.kind(name)
        # Without groups these mean nothing, so that replace(group=None) gives the pooled model.
        for column in filter(None, [*(node.groups or ()), node.level] if self.groups else ()):
            if column not in self.groups:
                raise ModelError(
                    f"Node {name!r} names {column!r}, which is not a grouping column. "
                    f"{suggestion(column, self.groups)}"
                )
        usual = self._usual_family(kind) if kind else family
        if family and usual and (family.finite != usual.finite or usual.counts > family.counts):
            raise ModelError(f"Node {name!r} is {kind}, so it cannot be {family.name!r}.")
        if family:
            check_settings(name, node, family)
        if node.variance and family and (family.finite or not family.auxiliaries):
            raise ModelError(
                f"variance applies to nodes with a residual scale, such as Gaussian ones, and "
                f"{name!r} is {family.name}."
            )
        for slot in Priors.of(node.priors).parameters:
            if family is None or slot not in family.auxiliaries:
                raise ModelError(f"Node {name!r} has a prior for {slot!r}, but no such parameter.")
        for term in (*(node.terms or ()), *(node.add_terms or ()), *Priors.of(node.priors).terms):
            parents = parse_term(term, name, self.parents[name])
            if len(parents) > 1 and (ordered := set(parents).intersection(node.monotonic or ())):
                raise ModelError(
                    f"The effect of {listing(ordered)} on {name!r} is monotonic, so it cannot be "
                    f"in the interaction {':'.join(parents)!r}."
                )
        for setting in ("smooth", "monotonic", "spread"):
            for parent in getattr(node, setting) or ():
                parse_term((parent,), name, self.parents[name])
                if own := self.family_of(parent):
                    check_shape(setting, parent, self.kind(parent), own)

    @property
    def names(self) -> tuple[str, ...]:
        """The nodes, in the order written."""
        return tuple(self.parents)

    @property
    def arcs(self) -> tuple[tuple[str, str], ...]:
        """The ``(parent, child)`` pairs."""
        return tuple((parent, child) for child, above in self.parents.items() for parent in above)

    @property
    def graph(self) -> nx.DiGraph:
        """A copy of the graph."""
        return to_digraph(self.parents)

    def kind(self, name: str) -> str | None:
        """Give the setting that declares a node's column, such as ``"count"``, if any does."""
        return next((kind for kind in KINDS if name in getattr(self, kind)), None)

    def family_of(self, name: str) -> Family | None:
        """Give a node's family, or None where the data will decide it."""
        node, kind = self.nodes.get(name, _PLAIN), self.kind(name)
        implied = (family for key, family in IMPLIED.items() if getattr(node, key) is not None)
        family = node.family or next(implied, None)
        if family is None and name in self._roles and kind in (None, "continuous", "count"):
            family = OF_SIDE["trials" if kind == "count" else self._roles[name]]
        if family is None and kind is None:
            return None
        family = self._usual_family(str(kind)) if family is None else find_family(family)
        return with_zeros(family) if node.zeros else family

    def role(self, name: str) -> str | None:
        """Tell whether a column is some node's ``"exposure"``, ``"trials"`` or ``"event"``."""
        return self._roles.get(name)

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
        return self.ordinal.get(name) or self.nominal.get(name) or self.latent.get(name)

    def missing_codes(self, name: str) -> Codes | None:
        """Give the codes that mean missing in a column, or None if nothing was said of it."""
        return self.missing.get(name) if isinstance(self.missing, Mapping) else self.missing or None

    def settings(self, name: str) -> Node:
        """Give a node's settings, with the network's and the defaults filled in."""
        if name not in self._settings:
            self._settings[name] = self._resolve(name)
        return self._settings[name]

    def _resolve(self, name: str) -> Node:
        if name not in self.parents:
            raise ModelError(f"There is no node {name!r}. {suggestion(name, self.parents)}")
        node, family = self.nodes.get(name, Node()), self.family_of(name)
        chosen = node.terms is not None or node.design is not None
        interactions = None if chosen else node.interactions or self.interactions
        variance = node.variance or ("by_parents" if interactions == "saturated" else "shared")
        pooling = node.pooling or ("complete" if name in self.given else self.pooling)
        groups = {} if pooling == "complete" else self._groups_of(name, node, pooling)
        defaults = self.defaults.priors_of(
            family or BUILT_IN["nominal"], len(self.states(name) or ()) or 1, interactions == "auto"
        )
        chosen_priors = Priors.of(node.priors).over(self.priors)
        # A prior that is given for the sds across groups holds for all of them.
        defaults = Priors(deviation_sd=chosen_priors.group_sd).over(defaults)
        return replace(
            node,
            family=family,
            interactions=interactions,
            pooling=pooling if groups else "complete",
            groups=groups,
            random=node.random or self.random,
            variance=variance if family and not family.finite and family.auxiliaries else None,
            priors=chosen_priors.over(defaults),
        )

    def _groups_of(self, name: str, node: Node, pooling: str) -> dict[str, str]:
        """Give what varies by each of the grouping columns that a node has effects of."""
        chosen = {
            column: group
            for column, group in self.groups.items()
            if (node.groups is None or column in node.groups)
            and (column != node.level or (group.structured and pooling == "partial"))
        }
        # Beside independent levels, a setting for all columns is not meant for structured ones.
        mixed, found = not all(group.structured for group in chosen.values()), {}
        for column, group in chosen.items():
            own = node.groups[column] if isinstance(node.groups, Mapping) else None
            if group.structured:
                usual = "intercept" if mixed or self.random != "slopes" else self.random
                found[column] = own or (None if mixed else node.random) or group.random or usual
            else:
                found[column] = own or node.random or group.random or self.random
            if group.structured and found[column] == "correlated":
                raise ModelError(
                    f"The levels of {column!r} depend on each other, so its effects on "
                    f"{name!r} cannot be 'correlated' too. Use 'slopes'."
                )
        if pooling == "none" and len(found) > 1:
            raise ModelError(
                f"Without pooling, {name!r} has a separate regression for each level of one "
                f"column. Choose it from {listing(found)} with Node(groups=[...])."
            )
        return found

    def terms(self, name: str) -> Iterator[Term]:
        """Yield a node's terms after the intercept, lowest order first.

        A node with its own design matrix has terms only for its continuous parents. A curve and a
        monotonic effect are listed as their parent's main effect.
        """
        node, usual = self.nodes.get(name, _PLAIN), self._usual_terms(name)
        shaped = (
            p for p in self.parents[name] if p in (*(node.smooth or ()), *(node.monotonic or ()))
        )
        added = sorted([*((parent,) for parent in shaped), *self.added_terms(name)], key=len)
        seen = set[Term]()
        for term in merge(usual, added, key=len):
            if term not in seen:
                seen.add(term)
                yield term

    def added_terms(self, name: str) -> list[Term]:
        """List the terms that a node has by ``add_terms``."""
        added = self.nodes.get(name, _PLAIN).add_terms or ()
        return [parse_term(term, name, self.parents[name]) for term in added]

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
        return self.to_dict() | {"nodes": {n: v for n, v in self.nodes.items() if v != Node()}}

    def to_dict(self) -> dict[str, Any]:
        """Return the constructor's arguments as plain data, leaving out defaults."""
        plain: dict[str, Any] = {
            "graph": to_plain(self._written),
            "given": list(self._given),
            "interactions": None if self.interactions == INTERACTIONS else self.interactions,
            "group": groups_to_plain(self.groups),
            "pooling": None if self._pooling == "partial" else self._pooling,
            "random": None if self.random == "all" else self.random,
            "frequency": self.frequency,
            "missing": missing_to_plain(self.missing),
            "priors": self.priors.to_dict(),
            "nodes": {name: node.to_dict() for name, node in self.nodes.items() if node != Node()},
            "defaults": self.defaults.changed(),
        }
        for kind in KINDS:
            details = getattr(self, kind)
            named = {name: list(details[name] or ()) or True for name in sorted(details)}
            plain[kind] = named if any(details.values()) else list(named)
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
        rows = {name: describe(self, name) for name in self.names}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("node")

    def priors_used(self, name: str) -> dict[str, Any]:
        """Give those of a node's priors that apply to one of its parameters."""
        node, terms = self.settings(name), list(islice(self.terms(name), 1000))
        if name in self.given:
            return {}
        learned = learned_slots(self, name, terms)
        fixed = [term for term in terms if term not in learned]
        single = [self.is_numeric(term[0]) for term in fixed if len(term) == 1]
        family, varying = self.family_of(name), node.groups if node.pooling == "partial" else {}
        groups, auxiliaries = [self.groups[c] for c in varying], family and family.auxiliaries
        used = {
            "intercept": True,
            "effects": node.design is not None or not all(single),
            "slopes": any(single),
            "effect_sd": "effect_sd" in learned.values(),
            "interactions": any(len(term) > 1 for term in fixed),
            "interaction_sd": "interaction_sd" in learned.values(),
            "smooth_sd": bool(node.smooth),
            "steps": any(len(self.states(parent) or ()) != 2 for parent in node.monotonic or ()),
            **dict.fromkeys(
                family.auxiliaries if family else (), len(self.states(name) or ()) != 2
            ),
            "spread": bool(node.spread),
            "group_sd": bool(varying),
            "deviation_sd": "all" in varying.values() and bool(terms or auxiliaries),
            "between": "all" in varying.values() and bool(terms),
            "correlation": "correlated" in varying.values() and bool(self.parents[name]),
            "autocorrelation": any(group.time == "ar1" for group in groups),
            "spatial_share": any(g.neighbours is not None and g.independent for g in groups),
        }
        return {slot: node.priors.given()[slot] for slot, applies in used.items() if applies}

    def __repr__(self) -> str:
        return outline(self)

    def _repr_html_(self) -> str:
        return html_table(heading(self), self.describe())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._arguments() == other._arguments()

    def __hash__(self) -> int:
        return hash(self.arcs)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"A Network is immutable. Use .replace({name}=...).")

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_dict, (self._arguments(),)
