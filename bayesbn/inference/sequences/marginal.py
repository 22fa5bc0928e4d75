"""The probability of whole sequences, with everything that is missing summed or integrated out.

Hidden states and counts are summed by one circuit. A cluster of unknown numbers enters it as one
more factor: a table of its integrals, one for each state of the hidden values that it holds.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesbn.arrays import Array, chunks, complete, evenly, starts, summing
from bayesbn.errors import ModelError
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.circuit.draws import leaf_shares, log_rows, sample_cells
from bayesbn.inference.counts import lengthened
from bayesbn.inference.further import with_tables
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.marginal import longer_cuts as longer_in_rows
from bayesbn.inference.question import within
from bayesbn.inference.sequences.clusters import Clusters
from bayesbn.inference.sequences.lines import Line, lines_of, on_lines
from bayesbn.inference.sequences.normal import NormalClusters
from bayesbn.inference.sequences.sums import with_sums
from bayesbn.inference.sequences.unrolled import Unrolled, unroll
from bayesbn.progress import once_slow

_PILOT_DRAWS, _MOST_TERMS = 12, 15_000
_FEW_DRAWS = 200
# A mean so many scales out, the chance below which it is dropped, and what such means may add.
_FAR, _NEGLIGIBLE, _MOST_FROM_FAR = 100, 1e-7, 0.01
# Numbers of all integrals by draws that are held at once.
_HELD = 2**25


class Inferred(NamedTuple):
    """The (sequence, draw) log-probabilities, and the (asked, value, draw) results.

    Those are the probabilities of states, or of ranges, or a number's mean and its mean square.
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
    ranges
        Shape (range, 2): ends between which a number's chances are wanted, in place of its mean.
    drawing
        Whether `sample` will be used.
    settled
        Whether the cases have their cuts and grids already.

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
        ranges: Array | None = None,
        drawing: bool = False,
        settled: bool = False,
    ) -> None:
        assert cases.owner is not None
        assert cases.step is not None
        self._squares, self._ranges, self.error = squares, ranges, 0.0
        cases = cases if settled else self._with_sums(joint, cases, asked, drawing)
        cases, gridded, self._ends = on_lines(cases)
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
        # A value on a grid has one more factor, of the points' weights.
        scopes = [*(self._clusters.hidden[own] for own in tabled), self._marked, gridded[:, None]]
        rows = [*(last[own] for own in tabled), marked.max(axis=1) // n_nodes, gridded // n_nodes]
        width = max(own.shape[1] for own in scopes)
        padded = [np.pad(s, [(0, 0), (0, width - s.shape[1])], constant_values=-1) for s in scopes]
        rest, known = replace(cases, active=cases.active & (label < 0)), np.full(label.shape, -1)
        self._cells, first = with_tables(
            rest, cases.hidden, np.vstack(padded), np.concatenate(rows), known
        )
        self._n_entries = sum(len(own.cases) for own in self._unrolled)
        self._gridded, first = gridded, first[len(first) - 1 - len(gridded) :] - self._n_entries
        self._n_shared, self._constants = self._n_entries + int(first[0]), np.zeros(first[-1])
        for node, line in lines_of(cases).items():
            own = np.flatnonzero(gridded % n_nodes == node)
            self._constants[first[own, None] + np.arange(line.cut)] = line.log_weights(
                self._ends[own]
            )

    def _with_sums(self, joint: Joint, cases: Cases, asked: Array | None, drawing: bool) -> Cases:
        pilot = joint.take(evenly(joint.n_draws, _PILOT_DRAWS))

        def scores(own: Cases) -> tuple[Array, float]:
            marginal = SequenceMarginal(pilot, own, settled=True)
            return marginal.infer().log_prob, marginal.error

        def results(own: Cases) -> Array:
            # Of only some sequences, the owners that are asked for would be out of place.
            own = own if asked is None else replace(cases, structure=own.structure)
            found = SequenceMarginal(pilot, own, asked, ranges=self._ranges, settled=True).infer()
            return np.append(found.log_prob, found.results[:, 0])

        # Between its points a grid says less, which matters to draws and ranges of its own values.
        between = drawing and joint.n_draws <= _FEW_DRAWS
        if asked is not None and self._ranges is not None:
            between = bool(cases.read.flat[asked].any())
        open_ended = asked is None and not drawing
        return with_sums(joint, cases, asked, scores, results, open_ended, 1 + between)

    def infer(self) -> Inferred:
        """Evaluate the sequences, and infer what was asked."""
        cases, asked, n_draws = self.cases, self._asked, self._joint.n_draws
        columns = asked[:1].ravel() % cases.values.shape[1]
        n_states = int(cases.structure.sizes[columns].prod())
        log_prob = np.empty((self._cells.circuit.row_cells.shape[0], n_draws))
        n_values = n_states or (2 if self._ranges is None else len(self._ranges))
        results = np.zeros((len(asked), n_values, n_draws))
        position = np.full(cases.values.size, -1)
        position[asked[:, 0]] = np.arange(len(asked))
        n_own, circuit = self._cells.start[-1], self._cells.circuit
        further = circuit.leaves - n_own
        wanted = circuit.leaves[(further >= 0) & (further < self._n_shared * bool(len(asked)))]
        for outer, joint in self._blocks():
            tables, means = self._tables(outer), list(self._means(position, outer))
            for inner in self._inner_blocks(joint):
                draws = slice(outer.start + inner.start, outer.start + inner.stop)
                cells = self._log_cells(joint, inner, tables)
                shares = np.ones((self._n_shared * bool(len(asked)), cells.shape[1]))
                if len(wanted):
                    log_prob[:, draws], shares[wanted - n_own] = leaf_shares(circuit, cells, wanted)
                else:
                    log_prob[:, draws] = log_rows(circuit, cells)
                found = results[:, :, draws]
                if len(self._marked):
                    found[self._marked_rows] = self._of_hidden(shares[self._n_entries :], n_states)
                for entries, adding, moments in means:
                    own = self._of_mixture(shares[entries], moments[:, :, inner], adding)
                    found[:, : len(own)] += own.swapaxes(0, 1)
                if len(self._normal.cells):
                    solution = self._normal.solve(joint.take(inner), variances=bool(len(asked)))
                    log_prob[:, draws] += solution.log_prob
                    if len(own := np.flatnonzero(position[self._normal.cells] >= 0)):
                        normal = solution.values[own], solution.variances[own]
                        found[position[self._normal.cells[own]]] = self._of_normal(*normal)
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
                    marked = (mark >= 0) & (entry < self._n_shared)
                    owner, drawn = self._marked_values(mark[marked], rng)
                    found[draw[marked], self._marked[owner, 0]] = drawn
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
        size = max(
            others,
            self._normal.size,
            self._cells.start[-1] + self._n_entries + len(self._constants),
            1,
        )
        blocks = chunks(joint.n_draws, max(BLOCK / size, min(64, 16 * BLOCK / size)))
        return iter(once_slow(blocks, "Following the steps", lambda own: own.stop / joint.n_draws))

    def _tables(self, draws: slice) -> Array:
        """Give the (entry, draw) logs of the integrals that have no closed form."""
        found = (self._marginal(own, draws).log_prob() for own in self._unrolled)
        return np.vstack([np.zeros((0, draws.stop - draws.start)), *found])

    def _log_cells(self, joint: Joint, draws: slice, tables: Array) -> Array:
        own = joint.log_cells(self._cells, draws)
        constants = np.broadcast_to(self._constants[:, None], (len(self._constants), own.shape[1]))
        return np.vstack([own, tables[:, draws], constants])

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
            drawing=drawing,
            **target,
        )
        # Most states of what is hidden weigh little, and theirs are the hardest integrals.
        mixed = (self._clusters.hidden[own.cluster[0]] >= 0).any()
        self.error = max(self.error, np.median(found.error) if mixed else found.error.max())
        return found

    def _means(self, position: Array, draws: slice) -> Iterator[tuple[Array, Any, Array]]:
        """Yield entries of the tables, what adds them to those asked, and the moments there."""
        first = 0
        for own in self._unrolled:
            wanted = np.where(own.cases.unknown, position[own.cells], -1)
            for node in np.flatnonzero((wanted >= 0).any(axis=0)).tolist():
                cases = np.flatnonzero(wanted[:, node] >= 0)
                some = replace(own, cases=own.cases.take(cases))
                with np.errstate(all="ignore"):
                    moments = self._of_unknown(some, node, draws)
                yield first + cases, summing(wanted[cases, node], len(self._asked)), moments
            first += len(own.cases)

    def _of_unknown(self, own: Unrolled, node: int, draws: slice) -> Array:
        """Give a node's (power or range, case, draw) moments or chances."""
        if self._ranges is None:
            powers = (1, 2)[: 1 + self._squares]
            marginals = (self._marginal(own, draws, target=node, power=k) for k in powers)
            return np.array([marginal.log_prob_and_mean()[1] for marginal in marginals])
        ranges, n_cases = np.vstack([self._ranges, [-np.inf, np.inf]]), len(own.cases)
        copies = own.cases.take(np.tile(np.arange(n_cases), len(ranges)))
        copies = within(replace(copies, asked=(node,)), node, np.repeat(ranges, n_cases, axis=0))
        logs = self._marginal(replace(own, cases=copies), draws).log_prob()
        logs = logs.reshape(len(ranges), n_cases, -1)
        return np.nan_to_num(np.exp(logs[:-1] - logs[-1])).clip(max=1)

    def _marked_values(
        self, cells: Array | slice = slice(None), rng: np.random.Generator | None = None
    ) -> tuple[Array, Array]:
        """Give the factor of ones that some of their cells are in, and its first value there.

        With an ``rng``, a point of a grid stands for any value that is nearest to it.
        """
        structure, nodes = self.cases.structure, self._marked % self.cases.values.shape[1]
        states, owner, _ = complete(-1 * (self._marked >= 0), structure.ranges[nodes])
        values, owner = states[cells, 0].astype(float), owner[cells]
        for node, counts in structure.counts.items():
            own = nodes[owner, 0] == node
            if rng is not None and isinstance(counts, Line):
                which = np.searchsorted(self._gridded, self._marked[owner[own], 0])
                used, which = np.unique(which, return_inverse=True)
                spans = (
                    end[which, values[own].astype(int)] for end in counts.spans(self._ends[used])
                )
                values[own] = rng.uniform(*spans)
            values[own] = counts.standardise(values[own])
        return owner, values

    def _of_mixture(self, shares: Array, moments: Array, adding: Any) -> Array:
        """Weigh (power, entry, draw) moments, and add them up for each value that was asked.

        A lag under a log link makes the mean infinite a few steps on, through paths that no
        simulation would ever take. Those are left out; any likelier ones are no mean to trust.
        """
        far = ~(np.abs(moments[0]) < _FAR) & ~self._located
        kept = shares > _NEGLIGIBLE * far
        with np.errstate(all="ignore"):
            terms = np.where(kept, shares * moments, 0)
        if not np.abs(adding @ np.where(far, terms[0], 0)).mean(axis=1).max() < _MOST_FROM_FAR:
            name = self.cases.structure.names[self._asked[0, 0] % self.cases.values.shape[1]]
            raise ModelError(
                f"The mean of {name!r} there is infinite, or rests on rare paths that grow without "
                "bound, as a lag under a log link allows. Ask for quantile=0.5."
            )
        return np.array([adding @ own for own in terms])

    @property
    def _located(self) -> Array:
        node = self._asked[0, 0] % self.cases.values.shape[1]
        return np.array(self._joint.conditionals[node].response.located)

    def _of_hidden(self, shares: Array, n_states: int) -> Array:
        if n_states:
            return shares.reshape(len(self._marked), n_states, -1)
        owner, values = self._marked_values()
        adding, nodes = summing(owner, len(self._marked)), self._marked % self.cases.values.shape[1]
        line = lines_of(self.cases).get(nodes[0, 0])
        if self._ranges is None:
            weights = np.array([values, values**2])
        elif line is not None:
            weights = np.tile(line.shares(self._ranges), len(self._marked))
        else:
            weights = (values - 1e-12 > self._ranges[:, :1]) & (
                values - 1e-12 <= self._ranges[:, 1:]
            )
        return np.stack([adding @ (shares * own[:, None]) for own in weights], axis=1)

    def _of_normal(self, mean: Array, variance: Array) -> Array:
        if self._ranges is None:
            return np.stack([mean, mean**2 + variance], axis=1)
        scores = (self._ranges.T[:, None, :, None] - mean[:, None]) / np.sqrt(variance[:, None])
        return ndtr(scores[1]) - ndtr(scores[0])


def longer_cuts(joint: Joint, cases: Cases) -> dict[int, int]:
    """Give longer cuts for the missing counts of rows or sequences, if any are too short."""
    if cases.step is None:
        return longer_in_rows(joint, cases)
    pilot = joint.take(evenly(joint.n_draws, _PILOT_DRAWS))
    return lengthened(joint, cases, lambda own: SequenceMarginal(pilot, own).infer().log_prob)
