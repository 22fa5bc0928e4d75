"""Inferring a node at some steps from all that is known of their sequences."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import logsumexp

from bayesbn.arrays import Array, chunks
from bayesbn.data.table import Table
from bayesbn.errors import AccuracyWarning
from bayesbn.inference.cases import Bounds, Cases, require_possible
from bayesbn.inference.joint import Joint
from bayesbn.inference.mix import Mix
from bayesbn.inference.sequences.marginal import SequenceMarginal
from bayesbn.progress import once_slow

_ROWS_AT_ONCE, _FEWEST_LEVELS = 2000, 5


@dataclass(frozen=True, eq=False)
class SequenceInquiry:
    """Targets to infer at some ``rows`` of standardised sequences. It answers as `Inquiry` does.

    Attributes
    ----------
    mix
        The levels that a sequence may have, which its values then weigh.
    sampled
        Whether those are a sample of new levels, of which enough must fit.
    cut
        Shape (row, node): the values that were set by intervention.
    bounds
        The (row, 2) ranges of some nodes.
    power
        2 for a number's mean and mean square together.
    """

    joint: Joint
    table: Table
    targets: Sequence[int]
    rows: Array
    mix: Mix
    sampled: bool = False
    cut: Array | None = None
    bounds: Bounds = field(default_factory=dict)
    power: int = 1

    def answer(self, ranges: Array | None = None) -> tuple[Array, float]:
        """Give (row, state, draw) probabilities or (row, 1, draw) means, and their error.

        With ``ranges``, the probabilities are those of a numeric target's lying in each.
        """
        sequence, worst = self.table.sequence[self.rows], 0.0
        mass = squares = np.full((len(sequence), 1, self.joint.n_draws), -np.inf)
        total = np.zeros(1)
        for codes, log_shares in self._levels():
            log_prob, results, error = self._given(codes, ranges)
            log_weights = (log_prob + log_shares[:, None, None])[:, sequence, None]
            now, worst = np.logaddexp(mass, logsumexp(log_weights, axis=0)), max(worst, error)
            squares, top = np.logaddexp(squares, logsumexp(2 * log_weights, 0)), now.clip(-1e300)
            weights = np.exp(log_weights - top)
            added = (weights * np.where(weights > 0, results, 0)).sum(axis=0)
            total, mass = total * np.exp(mass - top) + added, now
        require_possible(mass.min(axis=(1, 2)), self.table.names[self.rows])
        if (
            self.sampled
            and (fit := np.median(np.exp(2 * mass - squares), -1).min()) < _FEWEST_LEVELS
        ):
            warnings.warn(
                f"The sequence says so much of its new group that only about {fit:.0f} of "
                f"{len(self.mix)} sampled groups fit it, so the answer is rough and its interval "
                "too wide. Fit the network with this sequence among the rows.",
                AccuracyWarning,
                stacklevel=5,
            )
        return total, worst

    def sample(self, rng: np.random.Generator) -> Array:
        """Draw a numeric target once for each (row, draw), where each row has its own sequence."""
        best = np.full((len(self.rows), self.joint.n_draws), -np.inf)
        drawn = np.zeros(best.shape)
        for codes, log_shares in self._levels():
            cases, asked = self._in_levels(codes)
            marginal = SequenceMarginal(self.joint, cases, drawing=True)
            values = marginal.sample(rng).reshape(self.joint.n_draws, -1)[:, asked[:, 0]].T
            scores = marginal.infer().log_prob if len(self.mix) > 1 else np.zeros(values.shape)
            scores = scores.reshape(len(codes), *best.shape) + log_shares[:, None, None]
            scores += rng.gumbel(size=scores.shape)
            picked = np.take_along_axis(values.reshape(scores.shape), scores.argmax(0)[None], 0)[0]
            drawn, best = (
                np.where(scores.max(0) > best, picked, drawn),
                np.fmax(best, scores.max(0)),
            )
        return drawn

    def _levels(self) -> Iterator[tuple[Array, Array]]:
        parts = chunks(len(self.mix), _ROWS_AT_ONCE / len(self.table))
        for some in once_slow(parts, "Weighing groups", lambda some: some.stop / len(self.mix)):
            yield self.mix.codes[some], np.log(self.mix.shares[some])

    def _in_levels(self, codes: Array) -> tuple[Cases, Array]:
        """Copy the sequences into each of some levels, and give the targets' owners there."""
        copy, rows = np.divmod(np.arange(len(codes) * len(self.table)), len(self.table))
        asked = (len(self.table) * np.arange(len(codes))[:, None] + self.rows).ravel()
        table, wanted = self.table.take(rows), np.ix_(asked, list(self.targets))
        keep = np.zeros(table.values.shape, bool)
        keep[wanted] = True
        cut = np.zeros_like(keep) if self.cut is None else self.cut[rows]
        table = replace(table, group=table.group + codes[copy])
        bounds = {node: ends[rows] for node, ends in self.bounds.items()}
        cases = Cases.of_steps(self.joint.structure, table, cut, keep, bounds, apart=True)
        assert cases.owner is not None
        owners, cases = cases.owner[wanted], cases.conditioned()
        if len(self.mix) == 1:
            # What no missing value ties to a target cancels.
            cases = replace(cases, active=cases.tied_to_cells(owners))
        return cases, owners

    def _given(self, codes: Array, ranges: Array | None) -> tuple[Array, Array, float]:
        """Give (level, sequence, draw) log-probabilities, and (level, row, value, draw) answers."""
        (cases, asked), n_draws = self._in_levels(codes), self.joint.n_draws
        marginal = SequenceMarginal(self.joint, cases, asked, self.power > 1, ranges)
        log_prob, results = marginal.infer()
        if ranges is not None:
            results = results.clip(0, 1)
        elif not self.joint.structure.sizes[self.targets[0]]:
            results = results[:, : self.power]
        shape = len(codes), len(self.rows), -1, n_draws
        return log_prob.reshape(len(codes), -1, n_draws), results.reshape(shape), marginal.error
