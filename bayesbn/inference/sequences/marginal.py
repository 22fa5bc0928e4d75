"""The probability of whole sequences, with everything that is missing summed or integrated out.

Hidden states and counts are summed by one circuit. A cluster of unknown numbers enters it as one
more factor: a table of its integrals, one for each state of the hidden values that it holds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, chunks, complete, evenly, starts, summing
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.cells import Cells, find_tables, plan_sums
from bayesbn.inference.circuit.build import build
from bayesbn.inference.circuit.draws import leaf_shares, log_rows, sample_cells
from bayesbn.inference.counts import cut_counts
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.sequences.clusters import Clusters
from bayesbn.inference.sequences.normal import NormalClusters
from bayesbn.inference.sequences.unrolled import Unrolled, unroll
from bayesbn.progress import once_slow

_PILOT_DRAWS, _MOST_TERMS = 12, 15_000
# Numbers of all integrals by draws that are held at once.
_HELD = 2**25


class Inferred(NamedTuple):
    """The (sequence, draw) log-probabilities, and the (asked, value, draw) results.

    Those are the probabilities of states, or else a number's mean and its mean square.
    """

    log_prob: Array
    results: Array


class SequenceMarginal:
    """Whole sequences, prepared for evaluation under the draws of a joint distribution.

    Parameters
    ----------
    joint, cases
        What to evaluate.
    asked
        Shape (any, target): the flat owners of a number, or of some states, to infer.
    squares
        Whether a number's mean square is needed. If not, it is given only where it costs nothing.
    drawing
        Whether `sample` will be used.

    Attributes
    ----------
    error
        The largest estimated error of any integral so far.
    """

    def __init__(
        self,
        joint: Joint,
        cases: Cases,
        asked: Array | None = None,
        squares: bool = False,
        drawing: bool = False,
    ) -> None:
        assert cases.owner is not None
        assert cases.step is not None
        self._open_ended, self._squares, self.error = asked is None and not drawing, squares, 0.0
        if any(not cases.structure.counts[node].cut for node in cases.summed_counts):
            results = partial(_pilot_results, joint, cases, asked)
            cases = cut_counts(joint, cases, results, self._open_ended)
        self._joint, self.cases, self._clusters = joint, cases, Clusters.of(joint, cases)
        label, normal = self._clusters.label, self._clusters.normal
        self._normal = NormalClusters(cases, np.where(np.append(normal, False)[label], label, -1))
        self._unrolled = list(unroll(joint, cases, self._clusters))
        self._asked = np.zeros((0, 1), np.int64) if asked is None else asked

        # A hidden value that is wanted gets a factor of ones, whose shares are its distribution.
        marked = np.flatnonzero(cases.hidden)[:, None] if drawing else self._asked
        self._marked = np.where(cases.hidden.flat[marked], marked, -1)
        self._marked_rows = np.flatnonzero(~cases.unknown.flat[marked[:, 0]])
        self._marked, marked = self._marked[self._marked_rows], marked[self._marked_rows]
        n_nodes, last = cases.values.shape[1], np.zeros(len(normal), np.int64)
        np.maximum.at(last, label[label >= 0], np.nonzero(label >= 0)[0])
        tabled = [np.unique(own.cluster) for own in self._unrolled]
        scopes = [*(self._clusters.hidden[own] for own in tabled), self._marked]
        rows = [*(last[own] for own in tabled), marked.max(axis=1) // n_nodes]
        self._cells, self._first = _with_tables(
            replace(cases, active=cases.active & (label < 0)), cases.hidden, scopes, rows
        )
        self._n_entries = sum(len(own.cases) for own in self._unrolled)

    @property
    def exact(self) -> Array:
        """Whether each number that is asked for is normal."""
        return np.isin(self._asked[:, 0], self._normal.cells)

    def infer(self) -> Inferred:
        """Evaluate the sequences, and infer what was asked."""
        cases, asked, n_draws = self.cases, self._asked, self._joint.n_draws
        columns = asked[:1].ravel() % cases.values.shape[1]
        n_states = int(cases.structure.sizes[columns].prod())
        log_prob = np.empty((self._cells.circuit.row_cells.shape[0], n_draws))
        results = np.zeros((len(asked), n_states or 2, n_draws))
        position = np.full(cases.values.size, -1)
        position[asked[:, 0]] = np.arange(len(asked))
        n_own, circuit = self._cells.start[-1], self._cells.circuit
        wanted = circuit.leaves[circuit.leaves >= n_own] if len(asked) else circuit.leaves[:0]
        for outer, joint in self._blocks():
            tables, means = self._tables(outer), list(self._means(position, outer))
            for inner in self._inner_blocks(joint):
                draws = slice(outer.start + inner.start, outer.start + inner.stop)
                cells = self._log_cells(joint, inner, tables)
                shares = np.ones((len(cells) - n_own if len(asked) else 0, cells.shape[1]))
                if len(wanted):
                    log_prob[:, draws], shares[wanted - n_own] = leaf_shares(circuit, cells, wanted)
                else:
                    log_prob[:, draws] = log_rows(circuit, cells)
                found = results[:, :, draws]
                if len(self._marked):
                    found[self._marked_rows] = self._of_hidden(shares[self._n_entries :], n_states)
                for entries, adding, moments in means:
                    for power, own in enumerate(moments):
                        weights = shares[entries]
                        found[:, power] += adding @ np.where(
                            weights > 0, weights * own[:, inner], 0
                        )
                if len(self._normal.cells):
                    solution = self._normal.solve(joint.take(inner), variances=bool(len(asked)))
                    log_prob[:, draws] += solution.log_prob
                    if len(own := np.flatnonzero(position[self._normal.cells] >= 0)):
                        at, mean = position[self._normal.cells[own]], solution.values[own]
                        found[at, 0], found[at, 1] = mean, mean**2 + solution.variances[own]
        return Inferred(log_prob, results)

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw the missing values jointly, as (draw, case, node) values at their owners."""
        cases, n_own, circuit = self.cases, self._cells.start[-1], self._cells.circuit
        values = np.tile(cases.values.ravel(), (self._joint.n_draws, 1))
        offsets = starts(np.array([len(own.cases) for own in self._unrolled], np.int64))
        for outer, joint in self._blocks():
            tables = self._tables(outer)
            # An integral that no sum holds is the only one of its cluster.
            picked = np.ones(tables.shape, bool)
            picked[circuit.leaves[np.isin(circuit.leaves - n_own, range(len(tables)))] - n_own] = 0
            for inner in self._inner_blocks(joint, 4 * len(circuit.out)):
                cells, found = self._log_cells(joint, inner, tables), values[outer][inner]
                names = cases.names[cases.origin[cases.step == 0]]
                require_possible(log_rows(circuit, cells).min(axis=1), names)
                if len(circuit.roots):
                    draw, _, cell = sample_cells(circuit, cells, rng)
                    entry, mark = cell - n_own, cell - n_own - self._n_entries
                    tabled = (entry >= 0) & (mark < 0)
                    picked[entry[tabled], inner.start + draw[tabled]] = True
                    owner, drawn = (own[mark[mark >= 0]] for own in self._marked_values())
                    found[draw[mark >= 0], self._marked[owner, 0]] = drawn
                if len(self._normal.cells):
                    found[:, self._normal.cells] = self._normal.solve(joint.take(inner), rng)[1].T
            for own, first in zip(self._unrolled, offsets, strict=False):
                case, draw = np.nonzero(picked[first : first + len(own.cases)])
                used, which = np.unique(case, return_inverse=True)
                marginal = self._marginal(replace(own, cases=own.cases.take(used)), outer, True)
                for node, drawn in marginal.sample(rng).items():
                    values[outer.start + draw, own.cells[case, node]] = drawn[which, draw]
        return values.reshape(-1, *cases.values.shape)

    def _blocks(self) -> Iterator[tuple[slice, Joint]]:
        for draws in chunks(self._joint.n_draws, _HELD / (1 + 3 * self._n_entries)):
            yield draws, self._joint.take(draws)

    def _inner_blocks(self, joint: Joint, others: int = 0) -> Iterator[slice]:
        size = max(others, int(self._first[-1]), self._normal.size, self._cells.start[-1], 1)
        blocks = chunks(joint.n_draws, max(BLOCK / size, min(64, 16 * BLOCK / size)))
        return iter(once_slow(blocks, "Following the steps", lambda own: own.stop / joint.n_draws))

    def _tables(self, draws: slice) -> Array:
        """Give the (entry, draw) logs of the integrals that have no closed form."""
        found = (self._marginal(own, draws).log_prob() for own in self._unrolled)
        return np.vstack([np.zeros((0, draws.stop - draws.start)), *found])

    def _log_cells(self, joint: Joint, draws: slice, tables: Array) -> Array:
        own = joint.log_cells(self._cells, draws)
        ones = np.zeros((self._first[-1] - self._n_entries, own.shape[1]))
        return np.vstack([own, tables[:, draws], ones])

    def _marginal(
        self, own: Unrolled, draws: slice, drawing: bool = False, **target: Any
    ) -> Marginal:
        cases, whole = own.cases, own.joint
        if target:
            cases = replace(cases, kept=(target["target"],), asked=(target["target"],))
        elif drawing:
            cases = replace(cases, asked=tuple(np.flatnonzero(cases.unknown[0]).tolist()))
        found = Marginal(
            whole.take(draws),
            cases,
            whole=whole,
            open_ended=not (drawing or target),
            most_terms=np.inf if drawing else _MOST_TERMS,
            **target,
        )
        # Most states of what is hidden weigh little, and theirs are the hardest integrals.
        mixed = (self._clusters.hidden[own.cluster[0]] >= 0).any()
        self.error = max(self.error, np.median(found.error) if mixed else found.error.max())
        return found

    def _means(self, position: Array, draws: slice) -> Iterator[tuple[Array, Array, list[Array]]]:
        """Yield entries of the tables, what adds them to those asked, and the moments there."""
        first = 0
        for own in self._unrolled:
            wanted = np.where(own.cases.unknown, position[own.cells], -1)
            for node in np.flatnonzero((wanted >= 0).any(axis=0)).tolist():
                cases = np.flatnonzero(wanted[:, node] >= 0)
                some = replace(own, cases=own.cases.take(cases))
                powers: list[dict[str, Any]] = [{}, {"power": 2}][: 1 + self._squares]
                marginals = (self._marginal(some, draws, target=node, **p) for p in powers)
                moments = [marginal.log_prob_and_mean()[1] for marginal in marginals]
                yield first + cases, summing(wanted[cases, node], len(self._asked)), moments
            first += len(own.cases)

    def _marked_values(self) -> tuple[Array, Array]:
        """Give the factor of ones that each of their cells is in, and its first value there."""
        structure, nodes = self.cases.structure, self._marked % self.cases.values.shape[1]
        states, owner, _ = complete(-1 * (self._marked >= 0), structure.ranges[nodes])
        values, nodes = states[:, 0].astype(float), nodes[owner, 0]
        for node, counts in structure.counts.items():
            values[nodes == node] = counts.standardise(values[nodes == node])
        return owner, values

    def _of_hidden(self, shares: Array, n_states: int) -> Array:
        if n_states:
            return shares.reshape(len(self._marked), n_states, -1)
        owner, values = self._marked_values()
        adding = summing(owner, len(self._marked))
        return np.stack([adding @ (shares * values[:, None] ** k) for k in (1, 2)], axis=1)


def _with_tables(
    cases: Cases, hidden: Array, scopes: Sequence[Array], rows: Sequence[Array]
) -> tuple[Cells, Array]:
    """Build the circuit with further factors, whose cells follow the others.

    Each has a row of flat owners in ``scopes``, padded with -1, and its case in ``rows``.
    Returns also where each one's cells begin among the further ones.
    """
    assert cases.owner is not None
    structure, (n_cases, n_nodes) = cases.structure, cases.values.shape
    width, row = max(own.shape[1] for own in scopes), np.concatenate(rows)
    scope = np.vstack(
        [np.pad(s, [(0, 0), (0, width - s.shape[1])], constant_values=-1) for s in scopes]
    )
    first = starts(np.where(scope < 0, 1, structure.ranges[scope % n_nodes]).prod(axis=1))
    place = pd.Series(row).groupby(row).cumcount().to_numpy()
    n_places = int(place.max(initial=-1)) + 1
    # Such a factor reads its values through columns of its own, which stand for them.
    wide, columns = n_nodes + n_places * width, n_nodes + np.arange(n_places * width)
    owner = np.arange(n_cases * wide).reshape(n_cases, wide)
    owner[:, :n_nodes] = cases.owner // n_nodes * wide + cases.owner % n_nodes
    factor, k = np.nonzero(scope >= 0)
    held = scope[factor, k]
    owner[row[factor], columns[place[factor] * width + k]] = held // n_nodes * wide + held % n_nodes
    points, start, entries, counts = find_tables(cases, np.full(cases.values.shape, -1))
    further = np.full((n_cases, n_places), -1)
    further[row, place] = len(entries) + first[:-1]
    start = np.hstack([start, further])
    factors = [*map(structure.summed, range(n_nodes)), *columns.reshape(n_places, width).tolist()]
    sizes = np.pad(structure.ranges, (0, len(columns)))
    hidden = np.pad(hidden, [(0, 0), (0, len(columns))])
    plan = plan_sums(cases, factors, sizes, hidden, start >= 0, owner)
    entries = np.append(entries, counts.sum() + np.arange(first[-1]))
    # Integrals of densities can be large, and a row can have several, so plain floats may not do.
    circuit = build(plan, start, entries, [*counts.tolist(), first[-1]])
    circuit = replace(circuit, longest=circuit.longest * max(n_places, 1))
    return Cells(points, starts(counts), circuit), first


def _pilot_results(joint: Joint, whole: Cases, asked: Array | None, cases: Cases) -> Array:
    pilot = joint.take(evenly(joint.n_draws, _PILOT_DRAWS))
    cases = cases if asked is None else replace(whole, structure=cases.structure)
    log_prob, results = SequenceMarginal(pilot, cases, asked).infer()
    return np.append(log_prob, results[:, 0])
