"""The fitted levels of some grouping columns, mixed by their shares of the rows.

Crossed columns mix independently. A nested level always comes with the level that it lies in.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from bayesbn.arrays import Array, distinct, members_of, pick
from bayesbn.data.grouping import Grouping
from bayesbn.data.schema import Schema


@dataclass(frozen=True, eq=False)
class Mix:
    """Combinations of levels, as what they add to a group code, and their shares.

    It is ``whole`` if no column that matters is left out of it.
    """

    codes: Array
    shares: Array
    whole: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    @classmethod
    def of(
        cls,
        schema: Schema,
        columns: Collection[str],
        levels: Mapping[str, int],
        most: int,
        ranks: Mapping[str, Array],
    ) -> "Mix":
        """Mix some columns, within the ``levels`` that others have.

        If there are over ``most`` combinations, take that many, spread evenly along each column's
        ``ranks``.
        """
        found, shares = {c: np.array([level]) for c, level in levels.items()}, np.ones(1)
        for grouping in _innermost(schema, columns):
            pairs = [
                (rows, np.flatnonzero(sizes), sizes)
                for rows, sizes in _choices(grouping, found, len(shares))
            ]
            if sum(len(rows) * len(own) for rows, own, _ in pairs) > most:
                return cls._sampled(schema, columns, levels, most, ranks)
            row = np.concatenate([np.repeat(rows, len(own)) for rows, own, _ in pairs])
            level = np.concatenate([np.tile(own, len(rows)) for rows, own, _ in pairs])
            chances = [np.tile(sizes[own] / sizes.sum(), len(rows)) for rows, own, sizes in pairs]
            shares = shares[row] * np.concatenate(chances)
            found = _with_level(grouping, level) | {c: own[row] for c, own in found.items()}
        return cls(_codes(schema, found, columns, len(shares)), shares)

    @classmethod
    def _sampled(
        cls,
        schema: Schema,
        columns: Collection[str],
        levels: Mapping[str, int],
        count: int,
        ranks: Mapping[str, Array],
    ) -> "Mix":
        points = (even_points(count, k) for k in range(len(columns)))
        codes = choose_levels(schema, columns, levels, points, ranks)
        first, which = distinct([codes], count)
        return cls(codes[first], np.bincount(which) / count)


def even_points(count: int, dimension: int) -> Array:
    """Give the same evenly spaced points of (0, 1) in an order that no other dimension follows."""
    step = (
        [1 / count, (5**0.5 - 1) / 2, 2**0.5 - 1][dimension]
        if dimension < 3
        else 2 ** (1 / dimension)
    )
    return (np.argsort(np.argsort(np.arange(count) * step % 1)) + 0.5) / count


def choose_levels(
    schema: Schema,
    columns: Collection[str],
    levels: Mapping[str, int | Array],
    points: Iterator[Array],
    ranks: Mapping[str, Array] | None = None,
) -> Array:
    """Turn points of (0, 1), a set for each innermost column, into codes like those of a `Mix`."""
    found: dict[str, Array] = {}
    for grouping in _innermost(schema, columns):
        uniform = next(points)
        found = found or {c: np.full(len(uniform), level) for c, level in levels.items()}
        order, level = (
            (ranks or {}).get(grouping.column, np.arange(len(grouping))),
            np.zeros(len(uniform), np.int64),
        )
        for rows, sizes in _choices(grouping, found, len(uniform)):
            level[rows] = order[pick(sizes[order], uniform[rows])]
        found = _with_level(grouping, level) | found
    return _codes(schema, found, columns, 1)


def sizes_within(grouping: Grouping, levels: Mapping[str, int]) -> Array:
    """Give each level's number of rows, or 0 if it lies outside some other columns' levels."""
    sizes = np.array(grouping.sizes, float)
    for column in grouping.outer.keys() & levels.keys():
        sizes *= grouping.outer[column] == levels[column]
    return sizes


def _innermost(schema: Schema, columns: Collection[str]) -> Iterator[Grouping]:
    """Yield the columns whose levels settle all the others'."""
    settled: set[str] = set()
    for grouping in sorted(map(schema.grouping, columns), key=lambda g: (-len(g.outer), g.column)):
        if grouping.column not in settled:
            settled.update(grouping.outer)
            yield grouping


def _choices(
    grouping: Grouping, found: Mapping[str, Array], count: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the combinations that share their outer levels, and `sizes_within` those."""
    outer = sorted(grouping.outer.keys() & found.keys())
    for rows in members_of(distinct([found[column] for column in outer], count)[1]):
        yield rows, sizes_within(grouping, {column: found[column][rows[0]] for column in outer})


def _with_level(grouping: Grouping, level: Array) -> dict[str, Array]:
    return {grouping.column: level} | {c: own[level] for c, own in grouping.outer.items()}


def _codes(
    schema: Schema, found: Mapping[str, Array], columns: Collection[str], count: int
) -> Array:
    levels = [found[c] if c in columns else 0 for c in schema.network.groups]
    return schema.combine(levels) + np.zeros(count, np.int64)
