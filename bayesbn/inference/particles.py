"""Likelihood weighting, for the parts of a row whose exact sums and quadratures would multiply.

Their gaps are drawn forwards many times under each draw, and each such particle is weighted by the
observed cells that it bears on.
"""

import zlib
from typing import Any

import numpy as np

from bayesbn.arrays import Array, chunks, distinct, evenly
from bayesbn.inference.cases import Cases
from bayesbn.inference.counts import own_tail
from bayesbn.inference.joint import BLOCK, Joint

# Under a log link, one far-out particle would make its descendants overflow.
_FARTHEST = 20.0
# About how many points one dimension of a quadrature takes.
_POINTS = 30
# Particles under each draw, shared among a few parts. Any part has the least, if it has many draws.
_PARTICLES, _LEAST, _USUAL_DRAWS = 512, 32, 4000
# While under this many count, a part gets four times the particles, up to twice. One of a few parts
# gets them once if its noise would show.
_EFFECTIVE, _FEW_PARTS, _PILOT_DRAWS = 20, 4, 12


def split_costly(joint: Joint, cases: Cases, most: float) -> tuple[Cases, Cases, Array]:
    """Give the cases less the parts that need over ``most`` terms, those parts, and their cases."""
    structure, curved = cases.structure, joint.curved
    rows = np.flatnonzero((cases.read & curved).sum(axis=1) > 1)
    # A node that is averaged over new groups cannot be drawn.
    if not len(rows) or any(own.breadth > 1 for own in joint.conditionals):
        return cases, cases.take(rows[:0]), rows[:0]
    (parts, owner), terms = cases.take(rows).parts(), np.where(curved, float(_POINTS), 1)
    terms[list(structure.zeros)] += 1
    for node in parts.summed_counts:
        terms[node] = structure.counts[node].cut or own_tail(joint, parts, node)[1]
    costly = (np.where(parts.read, terms, 1).prod(axis=1) > most) & (
        (parts.read & curved).sum(axis=1) > 1
    )
    parts, owner = parts.take(costly), rows[owner[costly]]
    return cases.without(parts, owner), parts, owner


class Weighted:
    """One part, and as many particles as it needs.

    Parts that differ only in the ``asked`` nodes get the same particles, so that noise cancels
    from their ratios.

    Attributes
    ----------
    error
        The standard error of its log-probability in one draw, or of the target's mean if larger.
    """

    def __init__(
        self, joint: Joint, part: Cases, target: int | None, n_parts: int, power: int = 1
    ) -> None:
        self._part, self._power = part, power
        self.target = target if target is not None and part.active[0, target] else None
        self._seed = zlib.crc32(np.delete(part.values, part.asked, axis=1).tobytes())
        self._size = max(_PARTICLES // n_parts, _LEAST) * max(_USUAL_DRAWS // joint.n_draws, 1)
        pilot = joint.take(evenly(joint.n_draws, _PILOT_DRAWS))
        effective, noisy = self._survey(pilot)
        for again in (noisy and n_parts <= _FEW_PARTS, False):
            if again or effective < _EFFECTIVE:
                self._size *= 4
                effective = self._survey(pilot)[0]

    def _survey(self, pilot: Joint) -> tuple[float, bool]:
        """Set the error. Give the effective particles, and whether noise would show in a spread."""
        log_prob, shares, values = self._run(pilot, np.random.default_rng(self._seed), False)
        spread = (shares**2).sum(axis=0)
        variance = np.maximum(spread - 1 / self._size, 0)
        variance = np.fmax(
            variance, (shares**2 * (values - (shares * values).sum(axis=0)) ** 2).sum(axis=0)
        )
        self.error = float(np.sqrt(np.median(variance)))
        results = (
            np.maximum(log_prob, -700) if self.target is None else (shares * values).sum(axis=0)
        )
        noisy = pilot.n_draws > 1 and self.error > results.std() / 3
        return float(1 / np.maximum(np.median(spread), 1 / self._size)), bool(noisy)

    def _run(
        self, joint: Joint, rng: np.random.Generator, drawn: bool
    ) -> tuple[Array, Array, Array]:
        """Give the log-probability, and the particles' shares of it and values of the target."""
        means = not drawn and self._power == 1
        values, log_weights = forwards(joint, self._part, self._size, rng, means=means)
        top = np.maximum(log_weights[0].max(axis=0), -1e300)
        weights = np.exp(log_weights[0] - top)
        with np.errstate(divide="ignore"):
            log_prob = top + np.log(weights.mean(axis=0))
        target = np.zeros(weights.shape) if self.target is None else values[self.target, 0]
        return (
            log_prob,
            weights / np.maximum(weights.sum(axis=0), 1),
            np.where(weights > 0, target, 0) ** self._power,
        )

    def evaluate(self, joint: Joint, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """Give each draw's log-probability, and the target's mean or, with ``rng``, a value."""
        result = np.empty((2, joint.n_draws))
        for draws in chunks(joint.n_draws, BLOCK / 4 / self._size):
            own = rng or np.random.default_rng([self._seed, draws.start])
            result[0, draws], shares, values = self._run(joint.take(draws), own, rng is not None)
            if rng is not None:
                picks = (shares.cumsum(axis=0) < rng.random(shares.shape[1])).sum(axis=0)
                shares = np.arange(self._size)[:, None] == picks.clip(max=self._size - 1)
            result[1, draws] = (shares * values).sum(axis=0)
        return result[0], result[1]


def forwards(
    joint: Joint,
    parts: Cases,
    size: int,
    rng: np.random.Generator,
    complete: bool = False,
    means: bool = False,
) -> tuple[Array, Array]:
    """Give (node, part, particle, draw) values, and the log-weights of the particles.

    A number that nothing reads is left missing if it has a range, and with ``means`` is its mean.
    To ``complete`` the parts, whose only ranges are then of censored times, every gap is drawn.
    """
    shape = (len(parts), size, joint.n_draws)
    values = np.broadcast_to(parts.values.T[:, :, None, None], (len(parts.values.T), *shape)).copy()
    log_weights = np.zeros(shape)
    for node in parts.structure.order:
        response: Any = joint.conditionals[node].response
        active, ranged, read = parts.active[:, node], parts.ranged[:, node], parts.read[:, node]
        missing = active & np.isnan(parts.values[:, node])
        low, high = parts.bounds[node].T[:, :, None, None] if ranged.any() else np.zeros((2, 1))
        if len(rows := np.flatnonzero(ranged & complete)):
            # Inverting a cdf is slow, so a censored time's excess has a wide proposal, in scales.
            log_excess = rng.logistic(size=(len(rows), *shape[1:]))
            values[node, rows] = low[rows] + np.exp(log_excess)
            log_weights[rows] += 2 * np.logaddexp(0, log_excess)
            missing, ranged = missing & ~ranged, np.zeros_like(ranged)
        if len(rows := np.flatnonzero(active & ~missing)):
            eta, aux = _arguments(joint, node, values, parts.group, rows)
            log_weights[rows] += response.log_observed(eta, aux, values[node, rows])
        if len(rows := np.flatnonzero(ranged & ~read)):
            eta, aux = _arguments(joint, node, values, parts.group, rows)
            log_weights[rows] += response.log_between(eta, aux, low[rows], high[rows])
        if len(rows := np.flatnonzero(missing & (read | ~ranged))):
            eta, aux = _arguments(joint, node, values, parts.group, rows)
            if means and not (response.discrete or read.any()):
                values[node, rows] = response.mean(eta, aux)
                continue
            eta = eta if response.located or response.discrete else eta.clip(-_FARTHEST, _FARTHEST)
            values[node, rows] = response.draw(eta, aux, rng)
        if len(rows := np.flatnonzero(ranged & read)):
            drawn = values[node, rows] - 1e-12
            log_weights[rows] += np.where((drawn > low[rows]) & (drawn <= high[rows]), 0, -np.inf)
    return values, np.fmax(log_weights, -np.inf)


def _arguments(
    joint: Joint, node: int, values: Array, group: Array, rows: Array
) -> tuple[Array, Array]:
    """Give a node's (any, part, particle, draw) predictors and auxiliaries in some parts."""
    structure, conditional = joint.structure, joint.conditionals[node]
    shape, parents = (len(rows), *values.shape[2:]), structure.discrete[node]
    keys: Array = np.zeros((1 + len(parents), *shape), np.int64)
    keys[0] = structure.group_of(node, group[rows, None, None])
    keys[1:] = values[np.ix_(parents, rows)]
    keys = keys.reshape(len(keys), -1)
    first, which = distinct(keys, keys.shape[1])
    slopes, aux = conditional.at(keys[0, first], keys[1:, first].T)
    which, draws = which.reshape(shape), np.arange(shape[2])
    slopes = slopes[:, :, which, draws] if len(first) > 1 else slopes[:, :, None]
    aux = aux[:, which, draws] if aux.shape[1] > 1 else aux[:, None]
    numbers = {parent: values[parent, rows] for parent in structure.continuous[node]}
    eta, aux = conditional.inputs.arguments(slopes, aux, numbers)
    return np.broadcast_to(eta, (len(eta), *shape)), aux
