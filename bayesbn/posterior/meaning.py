"""What an answer is, as plain data, for code that must not depend on the wording of its label."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bayesbn.arrays import Array
from bayesbn.data.schema import Schema
from bayesbn.spec.labels import Label

# Pairs of a grouping column and one of its labels.
type Levels = frozenset[tuple[str, Label]]


def levels_at(schema: Schema, codes: Iterable[tuple[str, int]]) -> Levels:
    """Label some pairs of a grouping column and a position in it."""
    return frozenset((column, schema.grouping(column).labels[code]) for column, code in codes)


@dataclass(frozen=True)
class Groups:
    """The groups that an answer is about.

    Attributes
    ----------
    whole
        Those that all its values are about.
    by_subgroup
        For each label of its ``subgroup`` dimension, those that only these values are about.
    by_note
        For a note that may name some groups, which those are.
    """

    whole: Levels = frozenset()
    by_subgroup: Mapping[Any, Levels] = field(default_factory=dict)
    by_note: Mapping[str, Levels] = field(default_factory=dict)

    def at(self, subgroup: Any) -> "Groups":
        """Give those of one subgroup's values."""
        return replace(self, whole=self.whole | self.by_subgroup[subgroup], by_subgroup={})

    def __or__(self, other: "Groups") -> "Groups":
        first, second, none = self.by_subgroup, other.by_subgroup, frozenset[Any]()
        both = {own: first.get(own, none) | second.get(own, none) for own in (*first, *second)}
        return Groups(self.whole | other.whole, both)


@dataclass(frozen=True, eq=False)
class Effect:
    """A comparison of an outcome between levels of some treatments.

    Attributes
    ----------
    measure, point
        ``"mean"``, ``"state"``, ``"above"``, ``"at_most"`` or ``"quantile"``, and which state,
        threshold or quantile. That is None while the answer has several.
    start, ends
        The level that the others are compared with, and those. Each has a value by treatment.
    averages
        The outcome's posterior mean at the start and at the end, by the answer's own dimensions.
    conditions
        The words for ``do`` and ``among``, each after a comma.
    by, subgroup
        What the rows are split by, and the subgroup once one is picked.
    part, mediators
        For a mediation: ``"total"``, ``"direct"`` or ``"indirect"``, and through what.
    cautions
        The answer's notes, but for the one that gives the averages.
    """

    outcome: str
    measure: str
    point: Any
    treatments: tuple[str, ...]
    start: tuple[Any, ...]
    ends: tuple[tuple[Any, ...], ...]
    scale: str
    averages: Array
    conditions: str = ""
    by: str | None = None
    subgroup: Any = None
    part: str = ""
    mediators: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()

    def at(self, dim: str, axis: int, position: int, label: Any) -> "Effect":
        """Pick one label of a dimension, which is the ``axis``-th after the draws."""
        found = replace(self, averages=self.averages.take(position, axis + 1))
        if dim == "level":
            return replace(found, ends=(self.ends[position],))
        return replace(found, point=label) if dim == "state" else replace(found, subgroup=label)
