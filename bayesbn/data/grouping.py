"""What was learned once about a grouping column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.data.times import Clock
from bayesbn.errors import DataError, listing
from bayesbn.spec.labels import Label, Lookup, to_label
from bayesbn.spec.relations import Covariance, Neighbours, Relation


@dataclass(frozen=True)
class Grouping:
    """A grouping column's levels, with their numbers of rows.

    Attributes
    ----------
    outer
        For each coarser column that it is nested in, each level's level there. That is -1 for an
        area of a map that has no rows.
    means
        By node, each level's (level, 1) mean in the data's units, or its (level, state) shares.
        They are NaN where nothing was seen.
    spreads
        By numeric node, the root mean square distance of its values from their levels' means.
    constant
        The nodes that never vary within a level.
    relation, times, clock
        How the levels are related, if they are: by a matrix or a map, which may name more levels,
        or by their times, in steps of the clock.
    within, inner
        The column that it is declared to be nested in. If labels repeat between the levels of
        that, ``inner`` has each level's as the data write it, and ``labels`` are like "north/3".
    withheld
        The small levels, and their rows, that a file made for sharing leaves out.
    unit
        In such a file, the `Structure.unit` that all of the levels had.
    pools
        In such a file, sets of like small levels, with their sizes and means and no labels.
        Where the means of single sequences would give cells away, they are sets of all levels.
    """

    column: str
    labels: tuple[Label, ...]
    sizes: tuple[int, ...] = field(default=(), compare=False)
    outer: Mapping[str, Array] = field(default_factory=dict, compare=False)
    means: Mapping[str, Array] = field(default_factory=dict, compare=False)
    spreads: Mapping[str, float] = field(default_factory=dict, compare=False)
    constant: tuple[str, ...] = field(default=(), compare=False)
    relation: Relation | None = field(default=None, compare=False)
    times: Array | None = field(default=None, compare=False)
    clock: Clock | None = field(default=None, compare=False)
    within: str | None = field(default=None, compare=False)
    inner: tuple[Label, ...] = field(default=(), compare=False)
    withheld: tuple[int, int] = field(default=(0, 0), compare=False)
    unit: float | None = field(default=None, compare=False)
    pools: "Grouping | None" = field(default=None, compare=False)

    @cached_property
    def derived(self) -> dict[str, Any]:
        """What later layers have worked out from it, and keep."""
        return {}

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def population(self) -> "Grouping":
        """The levels and then any pools: the `means` and `sizes` that a new level may resemble.

        The pools' `outer` levels count through the outer column's population.
        """
        if (pools := self.pools) is None:
            return self
        of_all = sum(pools.sizes) > self.withheld[1]
        return replace(
            self,
            labels=self.labels + pools.labels,
            sizes=((0,) * len(self) if of_all else self.sizes) + pools.sizes,
            outer={c: np.append(own, pools.outer[c]) for c, own in self.outer.items()},
            means={name: np.vstack([own, pools.means[name]]) for name, own in self.means.items()},
            pools=None,
        )

    @cached_property
    def places(self) -> Array:
        """Each level's position among the relation's labels, or -1 for an island off the map."""
        assert self.relation is not None
        found = map(self.relation.lookup.find, self.labels)
        return np.array([-1 if place is None else place for place in found], np.int64)

    @cached_property
    def covariance(self) -> Array | None:
        """The (level, level) covariance, if one is known."""
        if not isinstance(self.relation, Covariance):
            return None
        return self.relation.array[np.ix_(self.places, self.places)]

    @cached_property
    def pairs(self) -> Array | None:
        """The (pair, 2) levels that are neighbours, if there is a map."""
        if not isinstance(self.relation, Neighbours):
            return None
        level = np.zeros(len(self.relation.labels) + 1, np.int64)
        level[self.places] = np.arange(len(self))
        return np.sort(level[self.relation.array], axis=1)

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.labels)

    @cached_property
    def _namesakes(self) -> tuple[Lookup, list[dict[int, int]]]:
        """Finds an inner label, and gives for each its levels by their outer ones."""
        found: dict[Label, dict[int, int]] = {}
        outer = self.outer[str(self.within)].tolist()
        for level, label in enumerate(self.inner or self.labels):
            found.setdefault(label, {})[outer[level]] = level
        return Lookup(list(found)), list(found.values())

    def find(self, label: object, outer: int | None = None) -> int | None:
        """Give the level that a label means, if any, given its level in the column ``within``."""
        level = self._lookup.find(label)
        if level is None and self.clock is not None and len(new := self.unfitted(label)):
            assert self.times is not None
            level = next(iter(np.flatnonzero(np.abs(self.times - new) < 1e-6).tolist()), None)
        if self.within is None:
            return level
        if level is not None and (outer is None or self.outer[self.within][level] in (outer, -1)):
            return level
        lookup, namesakes = self._namesakes
        levels = {} if (code := lookup.find(label)) is None else namesakes[code]
        if outer is not None:
            return levels.get(outer)
        if len(levels) > 1:
            raise DataError(
                f"{label!r} in {self.column!r} is the label of {len(levels):,} levels, in "
                f"different levels of {self.within!r}. Give {self.within!r} too, or a label "
                f"such as {self.labels[next(iter(levels.values()))]!r}."
            )
        return next(iter(levels.values()), None)

    def unfitted(self, label: object) -> Array:
        """Give what `Structure.predict` takes for one label, or an empty array if nothing is known.

        That is its (1,) time, or its (1, level + 1) covariances with the levels and itself.
        """
        if self.clock is not None:
            try:
                return self.clock.times(self.column, [to_label(label)])
            except DataError:
                return np.zeros(0)
        matrix = self.relation
        if isinstance(matrix, Covariance) and (place := matrix.lookup.find(label)) is not None:
            return matrix.array[place, np.append(self.places, place)][None]
        return np.zeros(0)

    def relations_of(self, labels: Sequence[object]) -> Array:
        """Give `unfitted` for some labels, and refuse one of which nothing is known."""
        found = [self.unfitted(label) for label in labels]
        for label in (label for label, own in zip(labels, found, strict=True) if not len(own)):
            cause = "" if self.clock is None else ", and cannot be read as one of its times"
            cause += ", nor of its covariance matrix" * isinstance(self.relation, Covariance)
            cause += ", nor an area of its map" * isinstance(self.relation, Neighbours)
            raise DataError(
                f"{label!r} is not a fitted level of {self.column!r}{cause}. Its levels are "
                f"{listing(self.labels) or 'all withheld'}. For one of which nothing is known, use "
                "bayesbn.NEW_GROUP (--new-group)."
            )
        return np.concatenate(found or [np.zeros(0)])

    def take(self, kept: Array) -> "Grouping":
        """Keep some levels. Its relation, and the numbers of outer levels, stay as they are."""
        return replace(
            self,
            labels=tuple(self.labels[level] for level in kept),
            sizes=tuple(self.sizes[level] for level in kept),
            inner=tuple(self.inner[level] for level in kept) if self.inner else (),
            outer={column: own[kept] for column, own in self.outer.items()},
            means={name: own[kept] for name, own in self.means.items()},
            times=None if self.times is None else self.times[kept],
        )

    def describing(
        self, level: Array, variables: Sequence[Any], values: Array, repeats: Array
    ) -> "Grouping":
        """Add the `means`, the `spreads` and the `constant` nodes of some (row, node) values."""
        means, spreads, constant = {}, {}, []
        for variable, column in zip(variables, values.T, strict=True):
            if variable.latent:
                continue
            seen, n_states = ~np.isnan(column), len(variable.states)
            own, column, weights = level[seen], column[seen], repeats[seen]
            totals = (
                np.bincount(own * n_states + column.astype(int), weights, len(self) * n_states)
                if n_states
                else np.bincount(own, weights * column, len(self))
            )
            with np.errstate(invalid="ignore"):
                counts = np.bincount(own, weights, len(self))[:, None]
                means[variable.name] = totals.reshape(len(self), -1) / counts
            if ((one := one_value(own, column, len(self)))[own] == column).all():
                constant.append(variable.name)
                # An average of equal numbers can differ from them in the last digit.
                means[variable.name] = means[variable.name] if n_states else one[:, None]
            if not n_states and len(own):
                squares = (column - means[variable.name][own, 0]) ** 2
                spreads[variable.name] = float(np.average(squares, weights=weights) ** 0.5)
        return replace(self, means=means, spreads=spreads, constant=tuple(constant))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data and arrays for a file. The network holds the relation."""
        plain = {key: getattr(self, key) for key in self.__dataclass_fields__ if key != "relation"}
        return plain | {
            "clock": self.clock and vars(self.clock),
            "pools": self.pools and self.pools.to_dict(),
        }

    @classmethod
    def from_dict(cls, plain: Mapping[str, Any], relation: Relation | None) -> "Grouping":
        """Invert `to_dict`."""
        found: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in plain.items()}
        clock = plain.get("clock") and Clock(**plain["clock"])
        pools = plain.get("pools") and cls.from_dict(plain["pools"], None)
        found.update(clock=clock, pools=pools, relation=relation)
        return cls(**found)


def one_value(level: Array, values: Array, n_levels: int) -> Array:
    """Give one of the values that each level's rows hold, or NaN if they hold none."""
    one, seen = np.full(n_levels, np.nan), ~np.isnan(values)
    one[level[seen]] = values[seen]
    return one


def combine(groupings: Sequence[Grouping], levels: Sequence[Any]) -> Any:
    """Give the one code of a level in each column, with the last column changing fastest."""
    code: Any = np.int64(0)
    for grouping, level in zip(groupings, levels, strict=True):
        code = code * max(len(grouping), 1) + level
    return code
