"""LOO and WAIC by sequence, and their repair where Pareto k is too high.

A sequence is split between nodes whose posteriors are independent. The effects of a level that is
its alone are integrated out. If k is still high it gets moment matching, and failing that a refit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesbn.arrays import Array, chunks, evenly, log_mean
from bayesbn.data.sequences import sequence_labels
from bayesbn.fitting.loo import elpd
from bayesbn.fitting.loo.levels import DOUBTFUL_K
from bayesbn.fitting.loo.matching import FAR, LEAST_SHARE, Matcher
from bayesbn.fitting.loo.sequences import Own, Sequences
from bayesbn.fitting.loo.tempering import serious_problems, short_run
from bayesbn.fitting.refitting import Refits, failures, refit, require_repeatable
from bayesbn.inference.rows import CHUNK
from bayesbn.inference.sequences.scores import distinct_sequences, in_pieces, scored_sequences
from bayesbn.model.parameters import Parameters
from bayesbn.parallel import one_blas_thread, run_all
from bayesbn.progress import Report, progress_bar
from bayesbn.seeds import make_rng

if TYPE_CHECKING:
    from bayesbn.fitting.fit import Fit

# Candidates for a level's effects, in rounds, and the most rows times candidates of a later one.
_CANDIDATES, _MOST_POINTS, _DRAWS = (4, 24, 128), 100_000, 1000
# A sequence costs more than a row, so it has a part of the budget for rows.
_MATCHES, _REFITS = 0.2, 0.5
# A refit leaves out several sequences once more than so many need one, but at most this share.
_ALONE, _MOST_LEFT_OUT = 8, 0.02


class BySequence:
    """A fit's scores by sequence, with the methods that `Fit` has for rows.

    A fit without lags is told the ``sequence`` and ``step`` of each row, and the ``units``.

    Attributes
    ----------
    units
        The sequences' labels.
    steps
        The time of each of the sorted rows. It counts skipped ones, which only lags give a row.
    """

    def __init__(
        self,
        fit: "Fit",
        sequence: Array | None = None,
        step: Array | None = None,
        units: pd.Index | None = None,
    ) -> None:
        table, self.steps = fit.rows, np.asarray(fit.rows.step)
        if sequence is not None and step is not None:
            rows = np.lexsort((step, sequence))
            self.steps = step[rows]
            first = np.searchsorted(sequence[rows], sequence[rows])
            table = replace(table.take(rows), step=np.arange(len(rows)) - first)
        self.units = sequence_labels(fit.schema, table) if units is None else units
        self.fit, self.sequences = fit, Sequences(fit.schema, table)
        self._pointwise: dict[tuple[str, int | None], elpd.Pointwise] = {}
        self._repaired: dict[int | None, tuple[elpd.Pointwise, list[str]]] = {}
        self.joint = self.sequences.joint(fit.parameters)

    def counted(self, target: int | None = None) -> Array:
        """Tell which sequences have anything to score."""
        return scored_sequences(self.fit.schema, self.sequences.table, target)

    def chunks(self, target: int | None, factors: Array | None = None) -> tuple[elpd.Chunks, Array]:
        """Give the distinct sequences' log-probabilities in pieces, and each one's place there."""
        own, joint = self.sequences, self.joint
        table, which = distinct_sequences(own.table)
        pieces = in_pieces(table.sequence, len(own.table) / len(own) * CHUNK / joint.n_draws)
        each = ((s, own.log_prob(joint, table.take(rows), target, factors)) for s, rows in pieces)
        return each, which

    def in_sample(self, target: int | None) -> Array:
        """Give each sequence's log predictive density under the fit that has seen it."""
        found = self.pointwise("waic", target)
        return found.elpd + found.p

    def pointwise(self, criterion: str, target: int | None = None) -> elpd.Pointwise:
        """Give each sequence's ``"waic"``, or its ``"loo"`` without repairs."""
        if (criterion, target) not in self._pointwise:
            pieces, which = self.chunks(target)
            with one_blas_thread():
                if criterion == "loo":
                    found = elpd.psis(pieces, which.max() + 1, self.fit.relative_ess)
                else:
                    found = elpd.waic(pieces, which.max() + 1)
            self._pointwise[criterion, target] = found.take(which)
        return self._pointwise[criterion, target].take(np.arange(len(self.units)))

    def repaired_loo(self, target: int | None, refits: Refits) -> tuple[elpd.Pointwise, list[str]]:
        """Give each sequence's LOO after repairs, and what went wrong in any refit."""
        if refits.effort == 1 and not self.fit.repeatable:
            return self.pointwise("loo", target), []
        require_repeatable(self.fit)
        self.sequences.require_pooled()
        refits, found = refits.seeded(self.fit), self._repaired if refits.usual else {}
        if target not in found:
            with one_blas_thread():
                found[target] = _Repair(self, target, refits).run()
        rows, problems = found[target]
        return rows.take(np.arange(len(self.sequences))), problems


class _Repair:
    """The (sequence, part) scores of the sequences that need repairs, and their Pareto k."""

    def __init__(self, scored: BySequence, target: int | None, refits: Refits) -> None:
        self._fit, self._sequences, self._joint = scored.fit, scored.sequences, scored.joint
        self._target, self._refits, self._counted = target, refits, scored.counted(target)
        self._raw, self._parts = scored.pointwise("loo", target), scored.sequences.parts(target)
        self._scores, self._k = np.zeros((2, len(self._sequences), len(self._parts)))
        self._limit = elpd.good_k(self._joint.n_draws)

    def run(self) -> tuple[elpd.Pointwise, list[str]]:
        raw, own = self._raw, self._sequences.own(self._fit.parameters)
        high = np.asarray(raw.pareto_k) > self._limit
        if own is not None:
            # A level's only sequence alone holds its effects in place, whatever k appears to be.
            high[own.sequences] |= self._counted[own.sequences]
        if not high.any():
            return raw, []
        with progress_bar(self._refits.progressbar) as advance:
            report = advance("Repairing LOO")
            for part in range(len(self._parts)):
                report(part / len(self._parts), f"{high.sum():,} sequences")
                self._reweigh(np.flatnonzero(high), part, own)
            self._match(advance("Matching moments for LOO"))
        problems = self._refit()
        parts = np.where(high[:, None], np.zeros(self._parts.shape[1]), np.nan)
        parts[:, self._parts.argmax(axis=1)] += self._scores
        scores = np.where(high, self._scores.sum(axis=1), raw.elpd)
        pareto_k = np.where(high, self._k.max(axis=1), np.asarray(raw.pareto_k))
        p = raw.p + raw.elpd - scores
        return replace(raw, elpd=scores, p=p, pareto_k=pareto_k, parts=parts), problems

    def _psis(self, some: Array, part: int, sides: Array) -> None:
        log_prob = sides[0] - sides[1:].sum(axis=0)
        found = elpd.psis([(slice(None), log_prob)], len(some), self._fit.relative_ess)
        self._scores[some, part], self._k[some, part] = found.elpd, found.pareto_k

    def _reweigh(self, high: Array, part: int, own: Own | None) -> None:
        sequences, factors = self._sequences, self._parts[part]
        wanted = _with_effects(high, factors, own)
        for some, sides in _plain(
            sequences, self._fit.parameters, np.setdiff1d(high, wanted), factors, self._target
        ):
            self._psis(some, part, sides)
        if own is None or not len(wanted):
            return
        picks = 2 * evenly((self._joint.n_draws + 1) // 2, _DRAWS)
        draws = [node.draws(picks) for node in self._fit.parameters]
        for count in _CANDIDATES:
            wanted = _affordable(sequences, wanted, count, self._refits.effort)
            arguments = factors, self._target, own, count, True
            for some, sides in sequences.integrated(draws, wanted, *arguments):
                self._psis(some, part, sides)
            wanted = wanted[self._k[wanted, part] > DOUBTFUL_K]
            wanted = wanted[np.argsort(-self._k[wanted, part])]

    def _poor(self) -> list[tuple[int, int]]:
        """List the sequences and parts whose k is too high, worst first."""
        pairs = [(row, part) for row, part in np.argwhere(self._k > self._limit).tolist()]
        return sorted(pairs, key=lambda pair: -self._k[pair])

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._fit.program, self._fit.parameters)

    def _log_inverse(self, sequence: int, part: int, draws: Sequence[Parameters]) -> Array:
        own, table = self._sequences, self._sequences.take(np.array([sequence]))
        return -own.log_prob(own.joint(draws), table, self._target, self._parts[part])[0]

    def _match(self, report: Report) -> None:
        poor = self._poor()[: ceil(_MATCHES * self._refits.most_matches)]
        for done, (sequence, part) in enumerate(poor):
            report(done / len(poor), f"{done} of {len(poor)}")
            nodes = np.flatnonzero(self._parts[part]).tolist()
            group = self._sequences.take(np.array([sequence])).group[0]
            found = self._matcher.match(partial(self._log_inverse, sequence, part), nodes, group)
            if found is None:
                continue
            before, regressions = self._scores[sequence, part], self._fit.regressions
            # A long way off, the draws can settle on a lesser mode and look sound.
            modes = nodes[1:] or regressions[nodes[0]].hierarchies or regressions[nodes[0]].scales
            if found.reliable and not (modes and before + found.log_mean > FAR):
                self._scores[sequence, part] = -found.log_mean
                self._k[sequence, part] = found.pareto_k
            else:
                self._scores[sequence, part] = min(before, -found.log_mean)

    def _refit(self) -> list[str]:
        fit, sequences, refits = self._fit, self._sequences, self._refits
        poor = np.array(list(dict.fromkeys(sequence for sequence, _ in self._poor())), int)
        size = max(1, min(ceil(len(poor) / _ALONE), int(_MOST_LEFT_OUT * len(sequences))))
        poor = poor[: size * ceil(_REFITS * refits.most_refits)]
        count, rng = ceil(len(poor) / size), make_rng(refits.random_seed)
        folds = [np.sort(poor[first::count]) for first in range(count)]
        tasks = []
        for fold in folds:
            settings = short_run(fit, refits.settings(fit), 2)
            settings["random_seed"] = int(rng.integers(2**63))
            own = sequences.own(fit.parameters, fold)
            tasks.append(partial(_without, sequences, fold, self._target, own, settings))
        results = run_all(tasks, refits.executor, refits.progressbar, "Refitting for LOO")
        for fold, (scores, reached, draws, _) in zip(folds, results, strict=True):
            for place, part in np.argwhere(self._k[fold] > self._limit).tolist():
                sequence, score = int(fold[place]), scores[place, part]
                if not reached[place, part]:
                    score = self._bridge(sequence, part, draws)
                if not np.isnan(score):
                    self._scores[sequence, part], self._k[sequence, part] = score, 0
        return failures([problems for *_, problems in results])

    def _bridge(self, sequence: int, part: int, draws: Sequence[Parameters]) -> float:
        """Score a part that lies beyond the draws of a refit without it; NaN if that fails."""
        log_f, nodes = partial(self._log_inverse, sequence, part), np.flatnonzero(self._parts[part])
        found = self._matcher.bridge_to(log_f, nodes.tolist(), draws) if draws else None
        return np.nan if found is None else -found


def _with_effects(sequences: Array, factors: Array, own: Own | None) -> Array:
    """Keep the sequences that have effects of their own on some factors."""
    if own is None or not factors[list(own.posteriors)].any():
        return sequences[:0]
    return np.intersect1d(sequences, own.sequences)


def _affordable(sequences: Sequences, wanted: Array, count: int, effort: int) -> Array:
    """Keep as many of some sequences as a round allows, first ones first, and sort them."""
    cost = count * np.bincount(sequences.table.sequence)[wanted].cumsum()
    return np.sort(wanted[(cost <= _MOST_POINTS * effort) | (count == _CANDIDATES[0])])


def _plain(
    sequences: Sequences,
    draws: Sequence[Parameters],
    wanted: Array,
    factors: Array,
    target: int | None,
) -> Iterator[tuple[Array, Array]]:
    joint = sequences.joint(draws)
    for some in chunks(len(wanted), CHUNK / joint.n_draws):
        yield wanted[some], sequences.sides(joint, sequences.take(wanted[some]), target, factors)


def held_out(
    sequences: Sequences, fit: "Fit", fold: Array, target: int | None, own: Own | None
) -> tuple[Array, Array, Array]:
    """Score some sequences under a fit without them.

    Returns
    -------
    scores, reached
        Shape (one of them, part): the scores, and whether enough draws made them.
    sway
        How much each draw adds to their sum.
    """
    parts, n_draws = sequences.parts(target), fit.joint.n_draws
    scores, shares = np.zeros((2, len(fold), len(parts)))
    sway = np.zeros(n_draws)
    for part, factors in enumerate(parts):
        wanted, sways = _with_effects(fold, factors, own), dict[int, Array]()
        batches = _plain(sequences, fit.parameters, np.setdiff1d(fold, wanted), factors, target)
        for count in (0, *_CANDIDATES):
            if count and own is not None:
                wanted = _affordable(sequences, wanted, count, 1)
                arguments = factors, target, own, count, False
                batches = sequences.integrated(fit.parameters, wanted, *arguments)
            for some, sides in batches:
                place, means = np.searchsorted(fold, some), log_mean(sides)
                ratios = np.exp(sides - means[..., None])
                scores[place, part] = means[0] - means[1:].sum(axis=0)
                shares[place, part] = elpd.effective_share(sides).min(axis=0)
                sways.update(zip(some, ratios[0] - ratios[1:].sum(axis=0), strict=True))
            wanted = wanted[shares[np.searchsorted(fold, wanted), part] < 4 * LEAST_SHARE]
        sway += sum(sways.values())
    return scores, shares >= LEAST_SHARE, sway


def _without(
    sequences: Sequences, fold: Array, target: int | None, own: Own | None, settings: Any
) -> tuple[Array, Array, Sequence[Parameters], tuple[str, ...]]:
    fit = refit(sequences.schema, sequences.without(fold), **settings)
    with one_blas_thread():
        scores, reached, _ = held_out(sequences, fit, fold, target, own)
    # Only then do the two posteriors differ by the one score, as a bridge between them needs.
    bridged = len(fold) == 1 and target is None and not reached.all()
    return scores, reached, fit.parameters if bridged else (), serious_problems(fit)
