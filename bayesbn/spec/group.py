"""The settings of one grouping column."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from bayesbn.deferred import nx
from bayesbn.errors import ModelError, listing, require_choice, require_keys, suggestion
from bayesbn.spec.relations import Covariance, Neighbours, Relation

RANDOM = ("all", "intercept", "slopes", "correlated")
TIMES = ("ar1", "random_walk")


@dataclass(frozen=True, kw_only=True, repr=False)
class Group:
    """Settings for one grouping column. Its levels are independent unless it says otherwise.

    Parameters
    ----------
    covariance
        How the levels are related: a labelled square DataFrame, or the path of one. It may name
        levels that the data lack, which are then predicted from their relatives.
    neighbours
        The levels that touch: pairs, as a list or a DataFrame of two columns; an adjacency
        DataFrame; a dictionary of lists; a networkx graph; or the path of a table. A level with no
        neighbour is an island.
    independent
        With neighbours, whether each level also has an effect of its own (BYM2). False gives
        the pure intrinsic CAR.
    time
        ``"ar1"`` or ``"random_walk"``, for levels that are numbers, dates or periods. The steps
        may be uneven.
    random
        What varies by this column. By default the network's setting or, if the levels are not
        independent, the intercept.
    within
        The column that this one is nested in, as ``"school/pupil"`` says. False says that a
        slash is part of the column's name.
    """

    covariance: Any = None
    neighbours: Any = None
    independent: bool = True
    time: str | None = None
    random: str | None = None
    within: str | bool | None = None

    def __post_init__(self) -> None:
        require_choice("time", self.time, (None, *TIMES))
        require_choice("random", self.random, (None, *RANDOM))
        require_choice("independent", self.independent, (True, False))
        kinds = [k for k in ("covariance", "neighbours", "time") if getattr(self, k) is not None]
        if len(kinds) > 1:
            raise ModelError(
                f"A grouping column takes only one of {' and '.join(kinds)}. For both, give the "
                "data a copy of the column under another name."
            )
        if not self.independent and self.neighbours is None:
            raise ModelError("independent=False applies only to a column with neighbours.")
        if kinds and self.random == "correlated":
            raise ModelError(f"With {kinds[0]}, random cannot be 'correlated'. Use 'slopes'.")
        if self.within is not False and not isinstance(self.within, str | None):
            raise ModelError(f"within must be the name of a column, not {self.within!r}.")
        for kind in (Covariance, Neighbours):
            if (value := getattr(self, kind.setting)) is not None:
                object.__setattr__(self, kind.setting, kind.of(value))

    @property
    def relation(self) -> Relation | None:
        """Its covariance or its neighbours, if it has either."""
        return self.covariance or self.neighbours

    def with_relation(self, relation: Relation) -> "Group":
        """Return a copy with another covariance or map."""
        return self.of(self.to_dict() | {relation.setting: relation})

    @property
    def outer(self) -> str | None:
        """The column that it is declared to be nested in."""
        return self.within if isinstance(self.within, str) else None

    @property
    def kind(self) -> str:
        """How its levels are tied, in words; nothing if they are not."""
        words = {
            f"within {self.outer}": self.outer,
            "known covariance": self.covariance,
            "BYM2" if self.independent else "intrinsic CAR": self.neighbours,
            "AR(1)" if self.time == "ar1" else "random walk": self.time,
        }
        return ", ".join(word for word, setting in words.items() if setting)

    @property
    def structured(self) -> bool:
        """Whether the effects of its levels depend on each other."""
        return not (self.covariance is None and self.neighbours is None and self.time is None)

    @classmethod
    def of(cls, value: object) -> "Group":
        """Accept a ``Group`` or a mapping with its keys."""
        if isinstance(value, Group):
            return value
        if not isinstance(value, Mapping):
            raise ModelError(f"A grouping column's settings must be a Group, not {value!r}.")
        require_keys(value, (item.name for item in fields(cls)), "A group has no setting")
        return cls(**value)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings that are not defaults."""
        own = ((item, getattr(self, item.name)) for item in fields(self))
        return {item.name: value for item, value in own if value is not item.default}

    def __repr__(self) -> str:
        return f"Group({', '.join(f'{key}={value!r}' for key, value in self.to_dict().items())})"


def read_groups(group: object, taken: Collection[str] = ()) -> dict[str, Group]:
    """Read a network's ``group`` argument. A name with a part that is ``taken`` is not split."""
    if isinstance(group, Mapping):
        entries = [(name, Group.of({} if own is True else own)) for name, own in group.items()]
    else:
        several = isinstance(group, Iterable) and not isinstance(group, str)
        names: Any = group if several else [] if group is None else [group]
        entries = [(name, Group()) for name in (sorted(names) if type(names) is set else names)]
    groups: dict[str, Group] = {}
    for name, own in entries:
        if not (isinstance(name, str) and name.strip()):
            raise ModelError(f"group must be the name of a column, not {name!r}.")
        parts = name.split("/")
        whole = any(part in taken or not part or part != part.strip() for part in parts)
        if len(parts) > 1 and (whole or own.within is not None):
            parts, own = [name], replace(own, within=own.within or False)
        for outer, column in zip([None, *parts], parts, strict=False):
            new = own if column == parts[-1] else Group()
            new = replace(new, within=outer) if outer else new
            groups[column] = _merged(column, groups.get(column, Group()), new)
    for column, own in groups.items():
        if own.outer is not None and own.outer not in groups:
            raise ModelError(
                f"{column!r} is within {own.within!r}, which is not a grouping column. "
                f"{suggestion(own.within, groups)}"
            )
    outermost_first(groups)
    return groups


def _merged(column: str, first: Group, second: Group) -> Group:
    """Join the settings of a column that is named twice, as in ["school/pupil", "school/class"]."""
    one, other = first.to_dict(), second.to_dict()
    if twice := [key for key in one if key in other and one[key] != other[key]]:
        raise ModelError(f"Grouping column {column!r} is given two values of {listing(twice)}.")
    return Group(**one | other)


def outermost_first(groups: Mapping[str, Group]) -> list[str]:
    """List the columns, each after the one that it is declared to be nested in."""
    if not any(own.outer for own in groups.values()):
        return list(groups)
    graph = nx.DiGraph()
    graph.add_nodes_from(groups)
    graph.add_edges_from((own.outer, column) for column, own in groups.items() if own.outer)
    if not nx.is_directed_acyclic_graph(graph):
        raise ModelError(f"{nx.find_cycle(graph)[0][0]!r} cannot be nested in itself.")
    return list(nx.topological_sort(graph))


def as_one_column(groups: Mapping[str, Group]) -> dict[str, Group] | None:
    """Give the one column with slashes in its name that "a/b" could also have meant."""
    name = "/".join(groups)
    return {name: Group(within=False)} if len(groups) > 1 and read_groups(name) == groups else None


def groups_to_plain(groups: Mapping[str, Group]) -> Any:
    """Invert `read_groups`."""
    plain = {column: own.to_dict() for column, own in groups.items()}
    if any(plain.values()):
        return plain
    return next(iter(plain)) if len(plain) == 1 else list(plain)
