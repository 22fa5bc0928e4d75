"""Log-likelihoods where some nodes describe levels.

By the chain rule, the coarsest levels' values come first, then those of finer levels, and last each
row given its levels' values. A level's values are one unit to score, as a row is. Units that share
a missing value are not independent, so each is scored given the others.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference import rows as alone
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels import sums as shared
from bayesbn.inference.levels.sums import FLOOR, Sums
from bayesbn.inference.levels.units import Units
from bayesbn.inference.levels.values import level_nodes, of_levels, tied_rows, with_shared
from bayesbn.inference.quadratic import unordered_chunks
from bayesbn.jit import kernel
from bayesbn.progress import once_slow
from bayesbn.vector_math import exp, log

# The positions of some rows or levels, and their (any, draw) log-probabilities.
type Chunks = Iterator[tuple[Array, Array]]

# What the sampler's sum over a shared count may leave out.
_TRACE = 1e-4


@dataclass(frozen=True, eq=False)
class _Ratio:
    """The probability of some units over that of what is left of them ``below``.

    Attributes
    ----------
    scored
        Marks those units. The others are below as they are above.
    adding_up
        Whether the units share what their cluster's ratio has beyond their own.
    """

    below: Cases
    scored: Array
    adding_up: bool

    def __call__(self, sums: Sums, joint: Joint) -> Array:
        return np.hstack([self._block(sums, own) for _, own in sums.draw_blocks(joint)])

    def _block(self, sums: Sums, joint: Joint) -> Array:
        ties, scored = sums.ties, self.scored
        above = sums.log_copies(joint)
        below = sums.log_copies(
            joint, replace(self.below, active=self.below.active & scored[:, None])
        )
        below[~scored[ties.unit]] = above[~scored[ties.unit]]
        log_prob, posterior = sums.posterior(above)
        # A unit that counts is in the posterior already, so it is divided out; another is not.
        counts = sums.weights > 0
        terms = below - above if counts.all() else below - above * counts[ties.unit, None]
        terms += posterior[ties.entry]
        found = -_log_sums(terms, ties.first)
        if not counts.all():
            found += ~counts[:, None] * _log_sums(posterior[ties.entry] + above, ties.first)
        if self.adding_up:
            rest, weights = log_prob - sums.posterior(below)[0], sums.weights * scored
            np.subtract.at(rest, ties.cluster, weights[:, None] * found)
            found += (rest / np.bincount(ties.cluster, weights)[:, None])[ties.cluster]
        return np.where(found < FLOOR / 2, -np.inf, found)[scored]


@kernel
def _log_sums(terms: Array, first: Array) -> Array:
    """Add up runs of rows, in logs."""
    found, top = np.zeros((len(first) - 1, terms.shape[1])), np.empty(terms.shape[1])
    for run in range(len(found)):
        top[:] = -np.inf
        for i in range(first[run], first[run + 1]):
            for d in range(len(top)):
                top[d] = max(top[d], terms[i, d])
        for i in range(first[run], first[run + 1]):
            for d in range(len(top)):
                found[run, d] += exp(terms[i, d] - top[d])
        for d in range(len(top)):
            found[run, d] = top[d] + log(found[run, d])
    return found


def _blank(table: Table, cells: Array) -> Table:
    return replace(table, values=np.where(cells, np.nan, table.values))


def _tying(schema: Schema, table: Table) -> Table:
    """Keep the levels' values, and only those rows' own cells that bear on a missing one."""
    return _blank(table, ~tied_rows(schema, table)[:, None] & ~of_levels(schema))


def _in_units(schema: Schema, cases: Cases) -> Array:
    return (cases.active * schema.log_units(cases.values)).sum(axis=1, keepdims=True)


def _tied_chunks(
    schema: Schema,
    joint: Joint,
    units: Units,
    below: Cases,
    scored: Array,
    counts: Array,
    adding_up: bool,
) -> Chunks:
    """Yield the scores of the ``scored`` units that share a missing value."""
    weights, cuts, worst = units.weights(counts), shared.first_cuts(units), 0.0
    for members in shared.batches(units, scored):
        own, ratio = units.take(members), _Ratio(below.take(members), scored[members], adding_up)
        sums = shared.settled(shared.rough_sums(joint, own, weights[members], cuts), joint, ratio)
        jacobian = _in_units(schema, own.cases) - _in_units(schema, ratio.below)
        worst = max(worst, sums.error)
        yield members[ratio.scored], ratio(sums, joint) - jacobian[ratio.scored]
    alone.warn_of_error(worst)


def tied_chunks(
    schema: Schema,
    joint: Joint,
    table: Table,
    counts: Array,
    target: int | None = None,
    wanted: Array | None = None,
    adding_up: bool = False,
) -> Chunks:
    """Yield the scores of `tied_rows`, each given its levels' values and the other rows.

    Parameters
    ----------
    counts
        How many times each row occurs. One that does not is scored, but tells nothing of the rest.
    target
        A node to score given the rest of its row.
    wanted
        Marks the rows to score, if not all.
    adding_up
        Shift the scores of each cluster's rows equally, so that they add up to the cluster's.
    """
    if not tied_rows(schema, table).any():
        return
    table = _tying(schema, with_shared(schema, table))
    nodes = np.arange(len(schema.variables))
    cells = ~(schema.given | of_levels(schema)) if target is None else nodes == target
    units, below = Units.read(schema, table), Units.read(schema, _blank(table, cells)).cases
    scored = (units.column < 0) & (wanted is None or wanted[units.row])
    yield from _tied_chunks(schema, joint, units, below, scored, counts, adding_up)


def row_chunks(
    schema: Schema, joint: Joint, table: Table, counts: Array, target: int | None = None
) -> Chunks:
    """Yield the scores of all rows, as `tied_chunks` does for some."""
    others = np.flatnonzero(~tied_rows(schema, table))
    rest = table if len(others) == len(table) else table.take(others)
    for rows, log_prob in unordered_chunks(schema, joint, rest, target):
        yield others[rows], log_prob
    yield from tied_chunks(schema, joint, table, counts, target)


def log_given_others(
    schema: Schema, joint: Joint, table: Table, rows: Array, target: int | None = None
) -> Array:
    """Give the (row, draw) scores of some of a table's `tied_rows`."""
    wanted, found = np.isin(np.arange(len(table)), rows), dict[int, Array]()
    for own, log_prob in tied_chunks(schema, joint, table, np.ones(len(table)), target, wanted):
        found.update(zip(own.tolist(), log_prob, strict=True))
    return np.array([found[row] for row in rows.tolist()])


def held_out_chunks(
    schema: Schema, joint: Joint, table: Table, fitted: Table | None, target: int | None
) -> Chunks:
    """Yield the scores of new `tied_rows`, each given the ``fitted`` rows but no other new one."""
    if not tied_rows(schema, table).any():
        return
    parts = [table] if fitted is None else [table, fitted]
    values, group = (np.concatenate([vars(t)[key] for t in parts]) for key in ("values", "group"))
    both = Table(values, group, table.names.append([t.names for t in parts[1:]]))
    new = np.arange(len(both)) < len(table)
    yield from tied_chunks(schema, joint, both, 1.0 * ~new, target, new)


def level_chunks(
    schema: Schema,
    joint: Joint,
    table: Table,
    column: str,
    known: Array | None = None,
    adding_up: bool = False,
) -> Chunks:
    """Yield the scores of a column's levels that have a value to score, by their numbers there.

    The (row, node) cells that are ``known`` already are conditioned on, as given ones are.
    """
    by_column, position = level_nodes(schema), np.arange(len(schema.variables))
    index, own = list(by_column).index(column), np.isin(position, by_column[column])
    earlier = np.isin(position, np.concatenate(list(by_column.values())[: index + 1]))
    table = _tying(schema, _blank(with_shared(schema, table), ~(earlier | schema.given)))
    first, which = alone.first_rows(table)
    cells = own & ~schema.given & ~np.isnan(table.values) & (known is None or ~known)
    if not cells.any():
        return
    table, cells = table.take(first), cells[first]
    units, below = Units.read(schema, table), Units.read(schema, _blank(table, cells)).cases
    scored = (units.column == index) & cells[units.row].any(axis=1)
    level, apart = schema.levels(units.cases.group, column), scored & (units.cluster < 0)
    sides = (
        alone.log_cases(schema, joint, cases.take(apart), conditional=False)
        for cases in (units.cases, below)
    )
    for (rows, top), (_, bottom) in zip(*sides, strict=True):
        yield level[apart][rows], top - bottom
    counts = np.bincount(which)
    for members, log_prob in _tied_chunks(schema, joint, units, below, scored, counts, adding_up):
        yield level[members], log_prob


def shares(schema: Schema, table: Table, column: str) -> tuple[Array, Array]:
    """Give each row's level in a column, and the share of that level's rows that it is."""
    level = schema.levels(table.group, column)
    return level, 1 / np.bincount(level)[level]


def add_levels(
    schema: Schema, joint: Joint, table: Table, known: Array, scores: Array, by_draw: bool
) -> None:
    """Add to each row's score its share of its levels', ``by_draw`` or of the draws' mean."""
    for column in level_nodes(schema):
        level, share = shares(schema, table, column)
        for levels, log_prob in level_chunks(schema, joint, table, column, known, by_draw):
            position = np.full(len(schema.grouping(column)), -1)
            position[levels] = np.arange(len(levels))
            rows = np.flatnonzero(position[level] >= 0)
            found = log_prob if by_draw else log_mean(log_prob)
            scores[rows] += (share[rows] * found[position[level[rows]]].T).T


class WholeLikelihood:
    """The log-likelihood of all of a table's rows by draw, as the sampler counts it.

    Its points and cuts are chosen under the first draws that it is given, and then kept.
    """

    def __init__(self, schema: Schema, table: Table) -> None:
        counts, (table, which) = table.counts, alone.distinct_rows(table)
        self._schema, self._units = schema, Units.read(schema, table)
        self._weights, self._sums = self._units.weights(np.bincount(which, counts)), list[Sums]()
        self._block = cases_of(schema, table).independent_blocks()

    def __call__(self, joint: Joint, nodes: Collection[int]) -> Array:
        """Give it up to terms that do not depend on some nodes' parameters."""
        schema, units, total = self._schema, self._units, np.zeros(joint.n_draws)
        factors, apart = np.isin(self._block, self._block[list(nodes)]), units.cluster < 0
        cases = replace(units.cases, active=units.cases.active & factors).take(apart)
        scored = alone.log_cases(schema, joint, cases, conditional=False)
        for rows, log_prob in once_slow(
            scored, "Scoring rows", lambda own: own[0].stop / len(cases)
        ):
            total += self._weights[apart][rows] @ log_prob
        if not (units.cases.active[~apart] & factors).any():
            return total
        self._sums = self._sums or [
            shared.settled(sums, joint, Sums.log_prob)
            for sums in _rough(joint, units, self._weights, shared.first_cuts(units))
        ]
        for sums in self._sums:
            total += sums.log_prob(joint).sum(axis=0)
            total -= sums.weights @ _in_units(schema, sums.units.cases)
        return total


def _rough(joint: Joint, units: Units, weights: Array, cuts: Mapping[int, int]) -> Iterable[Sums]:
    for members in shared.batches(units):
        yield shared.rough_sums(joint, units.take(members), weights[members], cuts)


def longer_cuts(schema: Schema, joint: Joint, rows: Cases, counts: Array) -> dict[int, int]:
    """Give longer cuts for shared counts, if a level's rows together reach past the cases' own."""
    units, ranges, found = Units.of(schema, rows), rows.structure.ranges, dict[int, int]()
    cuts = {node: int(ranges[node]) for node in shared.first_cuts(units)}
    for sums in _rough(joint, units, units.weights(counts), cuts) if cuts else ():
        for node, cut in shared.lengthened(sums, joint, Sums.log_prob, _TRACE).cuts.items():
            if cut > cuts[node]:
                found[node] = max(found.get(node, 0), int(1.25 * cut))
    return found
