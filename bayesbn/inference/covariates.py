"""The fitted rows' given values, over which to average those that a row or a question lacks."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, chunks, distinct, evenly, members_of, pick
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.errors import ImpossibleEvidenceError, ModelError, listing
from bayesbn.inference.cases import Bounds
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.drawing import complete_levels
from bayesbn.inference.mix import Mix, even_points
from bayesbn.inference.new_group import Population
from bayesbn.inference.sequences.scores import complete
from bayesbn.inference.simulation import complete_rows
from bayesbn.inference.structure import Structure

_COMPLETIONS = 5
# The most fitted rows to average over: for one case or a few, and for each row of a table.
_FOR_FEW, _FOR_MANY, FEW = 20_000, 200, 10


@dataclass(frozen=True, eq=False)
class Covariates:
    """Distinct rows of standardised given values, each with its group and its share of the rows.

    ``values`` is shaped (row, node), with NaN for the other nodes.
    """

    values: Array
    group: Array
    shares: Array

    @classmethod
    def of(cls, schema: Schema, table: Table, joint: Joint | None, seed: int = 0) -> "Covariates":
        """Fill some rows' gaps several times over or, without a ``joint``, drop those rows."""
        table = replace(table, values=schema.standardise(table.values))
        given = schema.given & ~np.isin(np.arange(len(schema.given)), list(schema.events.values()))
        if table.step is not None:
            table, joint = _later_steps(schema, table, joint, seed), None
        gaps = np.isnan(table.values[:, given]).any(axis=1)
        values, group, weights = table.values[~gaps], table.group[~gaps], 1.0 * table.tally[~gaps]
        if joint is not None and gaps.any():
            joint, others = joint.take(evenly(joint.n_draws, _COMPLETIONS)), np.flatnonzero(~given)
            rng = np.random.default_rng(seed)
            by_row = partial(complete_rows, rng=rng, skip=others)
            lacking = table.take(gaps).expanded()
            filled = complete_levels(schema, joint, lacking, by_row, rng)
            values = np.concatenate([values, *filled])
            group = np.append(group, np.tile(lacking.group, len(filled)))
            weights = np.append(weights, np.full(len(values) - len(weights), 1 / len(filled)))
        found = cls(np.where(given, values, np.nan), group, weights)
        return found.on(given, True) if len(group) else found

    def on(self, nodes: Array, grouped: bool, bounds: Bounds | None = None) -> "Covariates":
        """Keep some nodes, by a mask, and the rows within any ranges. Equal rows become one."""
        within = np.ones(len(self.group), bool)
        for node, ends in (bounds or {}).items():
            if nodes[node]:
                within &= (self.values[:, node] > ends[0, 0]) & (self.values[:, node] <= ends[0, 1])
        if not within.any():
            raise ImpossibleEvidenceError(
                "No fitted row has its given values in that range, so there is nothing to average "
                "over. Widen the range, or give one value."
            )
        values, group = np.where(nodes, self.values[within], np.nan), self.group[within] * grouped
        # Sorted, so that nothing depends on the order of the rows.
        order = np.lexsort([*values[:, nodes].T[::-1], group])
        first, which = distinct([group[order], *values[order][:, nodes].T], len(order))
        shares = np.bincount(which, self.shares[within][order])
        return Covariates(values[order[first]], group[order[first]], shares / shares.sum())

    def thinned(self, n_cases: int) -> "Covariates":
        """Take a systematic sample, if there are too many rows for that many cases."""
        if len(self.shares) <= (most := _most(n_cases)):
            return self
        picks = np.searchsorted(self.shares.cumsum(), (np.arange(most) + 0.5) / most)
        rows, counts = np.unique(picks, return_counts=True)
        return Covariates(self.values[rows], self.group[rows], counts / most)

    def like(self, population: Population, row: Array, group: int, draw: int) -> "Covariates":
        """Favour the rows like the fitted levels that one row's new levels borrow from."""
        between, shares = population.between, self.shares
        seen = np.vstack([row, self.values])
        seen[:, list(population.forced)] = np.nan
        donors = population.donors(seen[0], group)
        for column in between.choosers():
            level = donors[column][population.kept[draw]]
            parts = (seen[1:][some] for some in chunks(len(shares), _FOR_MANY))
            shares = shares * np.concatenate(
                [between.likeness(column, own)[:, level] for own in parts]
            )
        return replace(self, shares=shares / shares.sum())

    def across(self, mix: Mix, n_cases: int) -> "Covariates":
        """Put each row in each group of a mix or, if that would be too many, an even sample."""
        most = max(_most(n_cases), len(mix))
        if len(self.shares) * len(mix) <= most:
            row, member = np.indices((len(self.shares), len(mix))).reshape(2, -1)
            shares = self.shares[row] * mix.shares[member]
        else:
            row, member = (
                pick(self.shares, even_points(most, 0)),
                pick(mix.shares, even_points(most, 1)),
            )
            shares = np.full(most, 1 / most)
        return Covariates(self.values[row], mix.codes[member], shares)


def _later_steps(schema: Schema, table: Table, joint: Joint | None, seed: int) -> Table:
    """Give the steps that have all their earlier values, with those filled, as single rows."""
    assert table.step is not None
    later, filled = table.step >= max(lag.steps for lag in schema.network.lags), table.values[None]
    if joint is not None and np.isnan(table.values[later][:, schema.given]).any():
        joint = joint.take(evenly(joint.n_draws, _COMPLETIONS))
        filled = complete(joint, table, np.random.default_rng(seed))
    values = np.concatenate(filled[:, later])
    return Table(values, np.tile(table.group[later], len(filled)), pd.RangeIndex(len(values)))


def _most(n_cases: int) -> int:
    return _FOR_FEW // n_cases if n_cases <= FEW else _FOR_MANY


def lacking_cells(
    structure: Structure,
    table: Table,
    averaged: Collection[int],
    wanted: Iterable[int] = (),
    cut: Collection[int] = (),
) -> Array:
    """Mark the (row, node) gaps in ``averaged`` nodes that observed or ``wanted`` ones need."""
    gaps, nodes = np.isnan(table.values), set(averaged).difference(structure.events.values())
    if not gaps[:, list(nodes)].any():
        return np.zeros_like(gaps)
    read = ~gaps
    read[:, list(wanted)] = True
    active = structure.needed(read, {*cut, *nodes})
    for child, parents in enumerate(structure.parents):
        read[:, list(parents)] |= active[:, [child]]
    return gaps & read & np.isin(np.arange(gaps.shape[1]), list(nodes))


def require(covariates: Covariates | None, structure: Structure, lacking: Array) -> Covariates:
    """Refuse to average over rows that are not there."""
    if covariates is None or not len(covariates.group):
        names = listing(structure.names[node] for node in np.flatnonzero(lacking.any(axis=0)))
        raise ModelError(
            f"This needs values of {names}, which the network takes as given. It has no fitted "
            "rows to take them from, so supply them."
        )
    return covariates


def draw_given(
    covariates: Covariates | None,
    structure: Structure,
    values: Array,
    group: Array,
    rng: np.random.Generator,
) -> Array:
    """Fill new rows' given nodes in place from fitted rows, and give the groups of those."""
    values[:, list(structure.events.values())] = 1
    lacking = np.isnan(values[:1]) & np.isin(np.arange(values.shape[1]), structure.given)
    if not lacking.any():
        return group
    rows = require(covariates, structure, lacking)
    picks = rng.choice(len(rows.shares), len(values), p=rows.shares)
    np.copyto(values, rows.values[picks], where=lacking)
    return rows.group[picks]


@dataclass(frozen=True, eq=False)
class Pairs:
    """Some rows, each repeated with its gaps filled from each of some fitted rows.

    Attributes
    ----------
    rows, log_shares
        The positions of the former, and the weights of the latter.
    table
        The pairs, with the fitted row changing fastest.
    done
        The share of the fitted rows that these rows have now met.
    effective
        How many fitted rows of equal weight would give an average as precise as all of them do.
    """

    rows: Array
    log_shares: Array
    table: Table
    done: float
    effective: float

    def by_row(self, values: Array) -> Array:
        """Split the first axis into the row and the fitted row."""
        return values.reshape(len(self.rows), len(self.log_shares), *values.shape[1:])


def pair_up(
    covariates: Covariates,
    table: Table,
    lacking: Array,
    size: float,
    mix: Mix | None = None,
    bounds: Bounds | None = None,
    n_cases: int | None = None,
) -> Iterator[Pairs]:
    """Yield about ``size`` pairs at a time. They span any ``mix`` of groups too."""
    n_cases = n_cases or len(table)
    for alike in members_of(distinct(np.packbits(lacking, axis=1).T, len(table))[1]):
        nodes = lacking[alike[0]]
        # In a whole mix the fitted rows bring their own groups.
        own_groups = bool(mix and mix.whole and nodes.any())
        donors = covariates.on(nodes, own_groups, bounds)
        donors = donors.across(mix, n_cases) if mix and not own_groups else donors.thinned(n_cases)
        for rows in (alike[some] for some in chunks(len(alike), size)):
            for some in chunks(len(donors.group), size / len(rows)):
                row, donor = (a.ravel() for a in np.meshgrid(rows, np.r_[some], indexing="ij"))
                values = np.where(nodes, donors.values[donor], table.values[row])
                group = table.group[row] + donors.group[donor]
                yield Pairs(
                    rows,
                    np.log(donors.shares[some]),
                    Table(values, group, table.names[row]),
                    some.stop / len(donors.group),
                    1 / float(donors.shares @ donors.shares),
                )
