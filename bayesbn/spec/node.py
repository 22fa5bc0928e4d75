"""The settings of one node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from bayesbn.errors import ModelError, require_choice, require_count, require_keys
from bayesbn.families.family import BUILT_IN, Family, find_family
from bayesbn.spec.group import RANDOM
from bayesbn.spec.labels import Label, to_label
from bayesbn.spec.priors import Priors
from bayesbn.spec.terms import Term, parse_term

POOLINGS = ("partial", "complete", "none")
VARIANCES = ("shared", "by_parents")
# The settings that name a column which a node's distribution reads, but which has no coefficient.
SIDES = ("exposure", "trials", "event")
_SHAPES = ("interactions", "terms", "design")


def check_interactions(value: object) -> int | str:
    """Check an interaction order."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1:
        return int(value)
    if isinstance(value, str) and value in ("discrete", "saturated", "auto"):
        return value
    raise ModelError(
        f"interactions cannot be {value!r}. Use 1 for main effects, a higher order, "
        "'discrete', 'saturated' or 'auto'. To add one term, use Node(add_terms=['a:b'])."
    )


@dataclass(frozen=True)
class DesignTable:
    """A user's design matrix, with one row for each combination of the discrete parents' states.

    Parameters
    ----------
    matrix
        The rows.
    columns
        A name for each column.
    index
        The parents' states for each row, or nothing if rows are in the default order.
    parents
        The parent that each position of an ``index`` entry refers to, if not in the graph's order.
    """

    matrix: tuple[tuple[float, ...], ...]
    columns: tuple[str, ...]
    index: tuple[tuple[Label, ...], ...] = ()
    parents: tuple[str, ...] = ()

    @classmethod
    def of(cls, design: Any) -> "DesignTable":
        """Accept an array, a DataFrame indexed by the parents' states, or a model file's table."""
        if isinstance(design, DesignTable):
            return design
        parts = dict(design) if isinstance(design, Mapping) else {"matrix": design}
        if isinstance(design, pd.DataFrame):
            parts["columns"] = design.columns
            if all(design.index.names):
                parts["parents"] = design.index.names
            if "parents" in parts or not isinstance(design.index, pd.RangeIndex):
                parts["index"] = design.index
        try:
            matrix = np.array(parts.pop("matrix"), dtype=float)
            n_rows, n_columns = matrix.shape
            names = parts.pop("columns", (f"design[{j}]" for j in range(n_columns)))
            keys = (k if isinstance(k, tuple | list) else [k] for k in parts.pop("index", ()))
            table = cls(
                tuple(map(tuple, matrix.tolist())),
                tuple(map(str, names)),
                tuple(tuple(map(to_label, key)) for key in keys),
                tuple(map(str, parts.pop("parents", ()))),
            )
        except (KeyError, TypeError, ValueError):
            raise ModelError("A design must be a two-dimensional table of numbers.") from None
        if not np.isfinite(matrix).all() or not matrix.size:
            raise ModelError("A design must hold finite numbers, and at least one.")
        if parts or len(set(table.columns)) != n_columns or len(table.index) not in (0, n_rows):
            raise ModelError(
                "A design takes a matrix, one distinct name for each column, one index entry "
                "for each row, the index's parents, and nothing else."
            )
        return table

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a model file holds."""
        return {name: value for name, value in vars(self).items() if value}


@dataclass(frozen=True, kw_only=True, repr=False)
class Node:
    """Settings for one node. Whatever is left out follows the network.

    Parameters
    ----------
    family
        ``"nominal"``, ``"ordinal"``, ``"gaussian"``, ``"student_t"``, ``"lognormal"``, ``"gamma"``,
        ``"weibull"``, ``"beta"``, ``"poisson"``, ``"negative_binomial"``, ``"binomial"``,
        ``"beta_binomial"`` or a `Family` of your own. Use ``"nominal"`` to free an ordinal column
        from proportional odds.
    exposure
        For a count, the column that its mean is in proportion to, such as years at risk.
    trials
        For a binomial count, the column with its number of trials, or that number.
    event
        For a time, the column that is 1 where the event was seen and 0 where the time is
        right-censored.
    zeros
        Whether a row has a further chance of being zero: zero inflation for a count, and a hurdle
        for a positive number or a share.
    bounds
        For a share, the ``(low, high)`` ends of its scale, if not 0 and 1.
    smooth
        The numeric parents whose effects are penalised curves.
    monotonic
        The ordinal parents whose effects only rise, or only fall, from level to level.
    interactions
        The highest order of interaction, ``"discrete"``, ``"saturated"`` or ``"auto"``.
    add_terms
        Interactions to have besides the others, such as ``["age:sex"]``. They are not shrunk.
    terms
        The terms to use in place of an order, such as ``["a", "b", "c", "a:b"]``. A term can
        also be a tuple of parents.
    design
        A design matrix to use in place of terms. It has one row for each combination of the
        discrete parents' states: either a DataFrame indexed by those states, or an array with
        the last parent changing fastest. Equal rows share one distribution.
    pooling
        ``"partial"``, ``"complete"`` or ``"none"``.
    random
        What varies by group under partial pooling: ``"all"``, ``"intercept"``, ``"slopes"`` or
        ``"correlated"``.
    groups
        The grouping columns that it has effects of, if not all; or a dictionary of what varies
        by each.
    level
        The grouping column that it describes, so that it has one value in each of its levels.
        By default that is found from the data. False counts the node in every row.
    variance
        For a numeric node, ``"shared"`` for one residual scale and one of each other auxiliary
        parameter, or ``"by_parents"`` for one in each combination of the discrete parents.
    spread
        The numeric parents in which the log of the residual scale has slopes or, in a family
        without one, each auxiliary parameter has.
    priors
        A `Priors`, or a dictionary with its keys.
    same_as
        Another node, whose settings and parameters this one shares. Their parents are matched in
        the order written.
    """

    family: str | Family | None = None
    exposure: str | None = None
    trials: str | int | None = None
    event: str | None = None
    zeros: bool | None = None
    bounds: Any = None
    smooth: Any = None
    monotonic: Any = None
    interactions: int | str | None = None
    add_terms: Any = None
    terms: Any = None
    design: Any = None
    pooling: str | None = None
    random: str | None = None
    groups: Any = None
    level: str | bool | None = None
    variance: str | None = None
    spread: Any = None
    priors: Any = None
    same_as: str | None = None

    def __post_init__(self) -> None:
        if self.family is not None:
            # A user's family is held itself, since its name may later be given to another.
            family = find_family(self.family)
            if family.base is not family:
                family = family.base
                object.__setattr__(self, "zeros", True)
            object.__setattr__(self, "family", family.name if family.name in BUILT_IN else family)
        self._check_distribution()
        for setting in ("smooth", "monotonic", "spread"):
            object.__setattr__(self, setting, _check_parents(setting, getattr(self, setting)))
        if self.add_terms is not None:
            terms = [self.add_terms] if isinstance(self.add_terms, str) else self.add_terms
            object.__setattr__(self, "add_terms", _check_terms(terms) or None)
        require_choice("pooling", self.pooling, (None, *POOLINGS))
        require_choice("random", self.random, (None, *RANDOM))
        if self.groups is not None:
            object.__setattr__(self, "groups", _check_groups(self.groups))
        if self.level is not False and not isinstance(self.level, str | None):
            raise ModelError(f"level must be a grouping column, or False, not {self.level!r}.")
        if not isinstance(self.same_as, str | None):
            raise ModelError(f"same_as must be the name of a node, not {self.same_as!r}.")
        require_choice("variance", self.variance, (None, *VARIANCES))
        shapes = [k for k in _SHAPES if getattr(self, k) is not None]
        if len(shapes) > 1:
            raise ModelError(f"A node takes only one of {' and '.join(shapes)}.")
        if self.interactions is not None:
            object.__setattr__(self, "interactions", check_interactions(self.interactions))
        if self.terms is not None:
            object.__setattr__(self, "terms", _check_terms(self.terms))
        if self.design is not None:
            object.__setattr__(self, "design", DesignTable.of(self.design))
        priors = Priors.of(self.priors)
        object.__setattr__(self, "priors", priors if priors.to_dict() else None)

    def _check_distribution(self) -> None:
        for setting in SIDES:
            value = getattr(self, setting)
            if setting == "trials" and isinstance(value, Integral):
                require_count("trials", value)
                object.__setattr__(self, "trials", int(value))
            elif value is not None and not (isinstance(value, str) and value.strip()):
                raise ModelError(f"{setting} must be the name of a column, not {value!r}.")
        if not isinstance(self.zeros, bool | np.bool_ | None):
            raise ModelError(f"zeros must be True or False, not {self.zeros!r}.")
        object.__setattr__(self, "zeros", True if self.zeros else None)
        if self.bounds is not None:
            ends = list(self.bounds) if isinstance(self.bounds, Iterable) else []
            numbers = len(ends) == 2 and all(isinstance(end, Real) for end in ends)
            if not (numbers and -np.inf < ends[0] < ends[1] < np.inf):
                raise ModelError(
                    f"bounds must be (low, high), as in (0, 100), not {self.bounds!r}."
                )
            object.__setattr__(self, "bounds", tuple(map(float, ends)))

    @property
    def sides(self) -> dict[str, str]:
        """The columns of its exposure, trials or event, by setting."""
        return {s: getattr(self, s) for s in SIDES if isinstance(getattr(self, s), str)}

    def reading(self, parents: Term, names: Mapping[str, str]) -> "Node":
        """Give the settings for ``parents`` under other ``names``, less those that have none."""

        def renamed(term: str | Term) -> Term:
            members = parse_term(term, "a node", parents)
            return tuple(names[p] for p in members) if names.keys() >= set(members) else ()

        def kept(terms: Iterable[str | Term]) -> list[Term]:
            return list(filter(None, map(renamed, terms)))

        changes: dict[str, Any] = {role: names[column] for role, column in self.sides.items()}
        for setting in ("smooth", "monotonic", "spread"):
            changes[setting] = [term[0] for term in kept(getattr(self, setting) or ())]
        for setting in ("terms", "add_terms"):
            if (terms := getattr(self, setting)) is not None:
                changes[setting] = [":".join(term) for term in kept(terms)]
        priors, whole = Priors.of(self.priors), len(names) == len(parents)
        columns = self.design.columns if self.design else ()
        single = {
            key if key in columns else ":".join(renamed(key)): prior
            for key, prior in priors.terms.items()
            if whole or key not in columns
        }
        changes["priors"] = Priors(**priors.given(), terms={k: v for k, v in single.items() if k})
        if self.design is not None:
            above = tuple(names.get(parent, parent) for parent in self.design.parents)
            changes["design"] = replace(self.design, parents=above) if whole else None
        return replace(self, **changes)

    def over(self, base: "Node") -> "Node":
        """Fill what is not set here from ``base``."""
        own = {name: value for name, value in vars(self).items() if value is not None}
        if own.keys() & _SHAPES:
            own = dict.fromkeys(_SHAPES) | own
        own["priors"] = Priors.of(self.priors).over(Priors.of(base.priors))
        return replace(base, **own)

    @classmethod
    def of(cls, value: object) -> "Node":
        """Accept a ``Node`` or a mapping with its keys."""
        if isinstance(value, Node):
            return value
        if not isinstance(value, Mapping):
            raise ModelError(f"A node's settings must be a Node, not {value!r}.")
        require_keys(value, (item.name for item in fields(cls)), "A node has no setting")
        return cls(**value)

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a model file holds."""
        plain = {
            name: value.to_dict() if name in ("design", "priors") else value
            for name, value in vars(self).items()
            if value is not None
        }
        return plain | ({"family": self.family.name} if isinstance(self.family, Family) else {})

    def __repr__(self) -> str:
        return f"Node({', '.join(f'{key}={value!r}' for key, value in self.to_dict().items())})"


def _check_parents(setting: str, names: object) -> tuple[str, ...] | None:
    names = [names] if isinstance(names, str) else () if names is None else names
    if isinstance(names, Iterable) and not isinstance(names, Mapping):
        listed = list(names)
        if all(isinstance(name, str) for name in listed):
            return tuple(sorted(set(listed))) or None
    raise ModelError(f"{setting} must be a list of parents, not {names!r}.")


def _check_groups(groups: object) -> dict[str, str | None] | tuple[str, ...]:
    if not isinstance(groups, Mapping):
        return _check_parents("groups", groups) or ()
    for random in groups.values():
        require_choice("What varies by a grouping column", random, RANDOM)
    return dict(groups)


def _check_terms(terms: object) -> tuple[str | tuple[str, ...], ...]:
    if isinstance(terms, Iterable) and not isinstance(terms, str):
        terms = tuple(tuple(term) if isinstance(term, list) else term for term in terms)
        if all(isinstance(term, str | tuple) and term for term in terms):
            return terms
    raise ModelError(f"terms must be a list such as ['a', 'b', 'a:b'], not {terms!r}.")
