"""Summing and integrating shared values out of clusters of units, under many draws.

A level's missing numbers become one variable, whose states are the points of a rule. Then the
sums that serve for states serve for everything.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesbn import limits
from bayesbn.arrays import Array, chunks, distinct, evenly, members_of, starts
from bayesbn.errors import LimitError
from bayesbn.inference.cases import Cases
from bayesbn.inference.circuit.draws import log_shares, sample_cells
from bayesbn.inference.counts import cuts_from_rows
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels.points import Proposal
from bayesbn.inference.levels.ties import Ties, tie, too_large
from bayesbn.inference.levels.units import Units
from bayesbn.inference.rows import CHUNK, log_standard

# Stands for the log of zero, so that a unit can be divided out of a product again.
FLOOR = -1e9
_PILOT_DRAWS, _MOST_STEPS, _UNITS_AT_ONCE = 32, 8, 200
# The change in a result at which finer points, and longer sums over counts, are not worth having.
# A level's probability needs less care where it only shows whether draws will be good.
_TOLERANCE, _FOR_DRAWING, _TRACE = 5e-3, 0.03, 1e-5
# Copies times draws: what a finer rule may cost, which is about half a minute, and what any may.
_AMPLE, _MOST_WORK, _FINEST = 5e8, 2e10, 9
# Laying out the copies costs as much as this many draws.
_SETTING_UP = 500


@dataclass(frozen=True, eq=False)
class Sums:
    """Whole clusters of units, with the states that their shared values run through.

    Attributes
    ----------
    weights
        How many times each unit counts. One with none is only scored.
    cuts
        By node, where the sum over a count stops.
    proposals
        By the unit that owns them, where its missing numbers lie.
    error
        The estimated error of integration.
    """

    units: Units
    weights: Array
    cuts: Mapping[int, int]
    proposals: Mapping[int, Proposal]
    fineness: int = 0
    shift: float = 0.5
    error: float = 0.0

    @cached_property
    def _points(self) -> dict[int, tuple[Array, Array, Array]]:
        return {unit: own.points(self.fineness, self.shift) for unit, own in self.proposals.items()}

    @cached_property
    def _values(self) -> list[Array]:
        """Each shared value's standardised states."""
        structure, (owner, position) = self.units.cases.structure, self.units.owners
        numbers = {unit: iter(values.T) for unit, (_, values, _) in self._points.items()}
        values = []
        for unit, node in zip(owner.tolist(), self.units.nodes[position].tolist(), strict=True):
            if node in structure.counts:
                values.append(structure.counts[node].standardise(np.arange(self.cuts[node])))
            else:
                size = structure.sizes[node]
                values.append(np.arange(size) if size else next(numbers[unit]))
        return values

    @cached_property
    def ties(self) -> Ties:
        """The units' copies and their circuit."""
        owner = self.units.owners[0]
        alone = np.where(_continuous(self.units), -1, np.arange(len(owner)))
        first, variable = distinct([owner, alone], len(owner))
        sizes = np.array([len(self._values[value]) for value in first])
        return tie(self.units, np.append(variable, -1)[self.units.shared], sizes)

    @cached_property
    def _copy_values(self) -> Array:
        """Shape (copy, level's node): the shared values in each copy, and NaN for any other."""
        start = starts(np.array([len(own) for own in self._values]))
        shared = self.units.shared[self.ties.unit]
        at = np.where(shared < 0, -1, start[shared] + self.ties.states)
        return np.concatenate([*self._values, [np.nan]])[at]

    def _own_points(self) -> Iterator[tuple[int, Array, Array]]:
        """Yield each unit that owns numbers, its copies' entries, and the point that each is at."""
        ties, (owner, position), continuous = self.ties, self.units.owners, _continuous(self.units)
        for unit, j in dict(zip(owner[continuous], position[continuous], strict=True)).items():
            copies = slice(*ties.first[unit : unit + 2])
            yield unit, ties.entry[copies], ties.states[copies, j]

    @cached_property
    def _log_weights(self) -> Array:
        found = np.zeros((len(self.ties.circuit.leaves), 1))
        for unit, entries, points in self._own_points():
            found[entries, 0] += self._points[unit][2][points]
        return found

    def draw_blocks(self, joint: Joint) -> Iterator[tuple[slice, Joint]]:
        """Cut the draws into blocks under which all copies can be held."""
        size = max(len(self.ties.unit), self.ties.circuit.n_values)
        for draws in chunks(joint.n_draws, max(CHUNK / size, min(32, 8 * CHUNK / size))):
            yield draws, joint.take(draws)

    def log_copies(self, joint: Joint, cases: Cases | None = None) -> Array:
        """Give the (copy, draw) log-probabilities of the units, or of less of the same units."""
        units = self.units if cases is None else replace(self.units, cases=cases)
        tied, rest = units.split()
        found = np.repeat(_log_prob(joint, rest), np.diff(self.ties.first), axis=0)
        if len(some := np.flatnonzero(tied.active.any(axis=1)[self.ties.unit])):
            copies, values = tied.take(self.ties.unit[some]), self._copy_values[some]
            own = copies.values[:, units.nodes]
            copies.values[:, units.nodes] = np.where(np.isnan(values), own, values)
            found[slice(None) if len(some) == len(found) else some] += _log_prob(joint, copies)
        return np.fmax(found, FLOOR, out=found)

    def _tables(self, log_copies: Array) -> Array:
        return self.ties.adding(self.weights) @ log_copies + self._log_weights

    def posterior(self, log_copies: Array) -> tuple[Array, Array]:
        """Give, by draw, each cluster's log-probability and each entry's log posterior."""
        return log_shares(self.ties.circuit, self._tables(log_copies), self.ties.entry_cluster)

    def log_prob(self, joint: Joint) -> Array:
        """Give the (cluster, draw) log-probabilities, on the standardised scale."""
        blocks = self.draw_blocks(joint)
        return np.hstack([self.posterior(self.log_copies(own))[0] for _, own in blocks])

    def sample(self, joint: Joint, rng: np.random.Generator) -> Array:
        """Draw the shared values jointly, shaped (value, draw)."""
        ties, (owner, position) = self.ties, self.units.owners
        edges, table = np.unique(ties.entry[ties.first[:-1]], return_inverse=True)
        offsets = np.empty((len(edges), joint.n_draws), np.int64)
        for block, own in self.draw_blocks(joint):
            draws, _, entries = sample_cells(ties.circuit, self._tables(self.log_copies(own)), rng)
            tables = np.searchsorted(edges, entries, side="right") - 1
            offsets[tables, block.start + draws] = entries - edges[tables]
        return self._copy_values[ties.first[owner, None] + offsets[table[owner]], position[:, None]]

    def aimed(self, joint: Joint) -> "Sums":
        """Move the points to where the numbers' posteriors lie under some draws."""
        now = self
        for _ in range(_MOST_STEPS * bool(self.proposals)):
            logs = (now.posterior(now.log_copies(own))[1] for _, own in now.draw_blocks(joint))
            mass, before = np.sum([np.exp(own).sum(axis=1) for own in logs], axis=0), now.proposals
            after = {
                unit: before[unit].fitted(now._points[unit][0][points], mass[entries])
                for unit, entries, points in now._own_points()
            }
            now = replace(now, proposals=after)
            if all(before[unit].is_near(after[unit]) for unit in after):
                break
        return now


type Results = Callable[[Sums, Joint], Array]


def _continuous(units: Units) -> Array:
    """Tell which shared values are neither states nor counts."""
    structure, nodes = units.cases.structure, units.nodes[units.owners[1]]
    return (structure.sizes[nodes] == 0) & ~np.isin(nodes, list(structure.counts))


def _log_prob(joint: Joint, cases: Cases) -> Array:
    if not cases.active.any():
        return np.zeros((len(cases), joint.n_draws))
    with np.errstate(over="ignore", invalid="ignore"):
        return log_standard(joint, cases, conditional=False)[0]


def batches(units: Units, wanted: Array | None = None) -> Iterator[Array]:
    """Yield the units of a few clusters at a time: of all, or of those with a ``wanted`` unit."""
    cluster = units.cluster
    kept = cluster >= 0
    kept &= wanted is None or np.isin(cluster, cluster[wanted])
    members = np.flatnonzero(kept)
    batch = starts(np.bincount(cluster[members]))[cluster[members]] // _UNITS_AT_ONCE
    return (members[own] for own in members_of(batch))


def rough_sums(joint: Joint, units: Units, weights: Array, cuts: Mapping[int, int]) -> Sums:
    """Give sums with few points, aimed at the posterior, and with some cuts for the counts."""
    (owner, position), structure = units.owners, units.cases.structure
    nodes, continuous, proposals = units.nodes[position], _continuous(units), {}
    for own in members_of(owner[continuous]):
        numbers = nodes[continuous][own].tolist()
        proposals[int(owner[continuous][own[0]])] = Proposal.wide(
            [joint.conditionals[node].response for node in numbers],
            [structure.zeros.get(node) for node in numbers],
        )
    cuts = {node: cut for node, cut in cuts.items() if node in nodes}
    return Sums(units, weights, cuts, proposals).aimed(_pilot(joint))


def first_cuts(units: Units) -> dict[int, int]:
    """Guess where to cut the sums over shared counts."""
    nodes = np.unique(units.nodes[units.owners[1]]).tolist()
    return cuts_from_rows(units.cases, [n for n in nodes if n in units.cases.structure.counts])


def _pilot(joint: Joint) -> Joint:
    return joint.take(evenly(joint.n_draws, _PILOT_DRAWS))


def _change(before: Array, after: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.where(before == after, 0, np.abs(before - after)).max(initial=0))


def lengthened(sums: Sums, joint: Joint, results: Results, trace: float = _TRACE) -> Sums:
    """Lengthen the sums over counts until that no longer changes some results."""
    before = results(sums, _pilot(joint)) if sums.cuts else np.zeros(0)
    while sums.cuts:
        longer = replace(sums, cuts={node: 5 + cut + cut // 2 for node, cut in sums.cuts.items()})
        if max(longer.cuts.values()) > limits.COUNT_RANGE:
            raise too_large(sums.units, sums.units.shared, f"over {limits.COUNT_RANGE:,} counts")
        if _change(before, after := results(longer, _pilot(joint))) < trace:
            break
        sums, before = longer, after
    return sums


def settled(sums: Sums, joint: Joint, results: Results, tolerance: float = _TOLERANCE) -> Sums:
    """Add points and lengthen sums until some results settle, or more would cost too much."""
    sums, pilot = lengthened(sums, joint, results), _pilot(joint)
    if (work := len(sums.ties.unit) * joint.n_draws) > _MOST_WORK:
        raise too_large(sums.units, sums.units.shared, f"{work:.2g} evaluations of a row")
    if not sums.proposals:
        return sums
    tried = [(replace(sums, error=np.inf), results(sums, pilot))]
    with suppress(LimitError):
        for fineness in range(1, 1 + _FINEST):
            finer = replace(sums, fineness=fineness)
            found = results(finer, pilot)
            errors = [_change(before, found) for _, before in tried[-2:]]
            # Two rules can agree by chance, so a rule is taken when the next two confirm it.
            if len(errors) == 2 and max(*errors, tried[-1][0].error) < tolerance:
                return replace(tried[-2][0], error=errors[0])
            if len(finer.ties.unit) * (joint.n_draws + _SETTING_UP) > _AMPLE:
                return replace(tried[-1][0], error=errors[-1])
            tried = [tried[-1], (replace(finer, error=errors[-1]), found)]
    return tried[-1][0]


def for_drawing(sums: Sums, joint: Joint, rng: np.random.Generator) -> Sums:
    """Settle sums, shift their points, and add more while that is cheap, so that few repeat."""
    sums = replace(settled(sums, joint, Sums.log_prob, _FOR_DRAWING), shift=rng.uniform(0.01, 0.99))
    with suppress(LimitError):
        while sums.proposals and sums.fineness < _FINEST:
            finer = replace(sums, fineness=sums.fineness + 1)
            if (
                max(len(finer.ties.unit), len(finer.ties.circuit.out)) * max(joint.n_draws, 50)
                > CHUNK
            ):
                break
            sums = finer
    return sums
