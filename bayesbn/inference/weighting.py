"""Likelihood weighting: a part's probability and a target's mean, from enough particles."""

import zlib
from typing import Any

import numpy as np

from bayesbn.arrays import Array, chunks, distinct, evenly, members_of
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.particles import Particles
from bayesbn.parallel import in_threads

# Particles under each draw, shared among a few parts. Any part has the least, if it has many draws.
_PARTICLES, _LEAST, _USUAL_DRAWS = 256, 32, 4000
# While under this many count, a part gets four times the particles, up to twice.
_EFFECTIVE, _FEW_PARTS, _PILOT_DRAWS = 20, 4, 12
# One of a few parts gets up to this many times the particles, if its noise would show. Control
# variates that take away some of the noise save that share of them.
_MOST_GROWTH = 8


def _leaf(parts: Cases, target: int | None) -> int | None:
    """Give the node whose probabilities are asked for, if no factor reads it."""
    if target is not None or len(parts.asked) != 1:
        return None
    (node,), parents = parts.asked, parts.structure.parents
    children = [child for child, above in enumerate(parents) if node in above]
    told = node in parts.bounds or bool(parts.structure.sizes[node])
    return node if told and not parts.active[:, children].any() else None


def alike(parts: Cases, target: int | None) -> list[Array]:
    """Sort parts into sets that differ only in a leaf, so that the same particles serve."""
    if (leaf := _leaf(parts, target)) is None:
        return list(np.arange(len(parts))[:, None])
    ends = (own.T for node, own in parts.bounds.items() if node != leaf)
    columns = [parts.group, *np.delete(parts.values.T, leaf, 0), *parts.active.T]
    columns += [column for own in ends for column in own]
    return members_of(distinct(columns, len(parts))[1])


class Weighted:
    """A set of parts that are `alike`, and their particles.

    A few sets with the same gaps get the same random numbers, so that noise cancels from ratios
    and from the contrasts of two interventions.

    Attributes
    ----------
    error
        For each part, the standard error in one draw of its log-probability, or of the target's
        mean if that is larger.
    """

    def __init__(
        self, joint: Joint, parts: Cases, target: int | None, n_sets: int, power: int = 1
    ) -> None:
        self._parts, self._power, leaf = parts, power, _leaf(parts, target)
        self.target = target if target is not None and parts.active[0, target] else None
        self._leaf = leaf if leaf is not None and parts.active[0, leaf] else None
        few, values = n_sets <= _FEW_PARTS, np.delete(parts.values[0], parts.asked)
        self._seed = zlib.crc32((np.isnan(values) if few else values).tobytes(), parts.group[0])
        self._size = max(_PARTICLES // n_sets, _LEAST) * max(_USUAL_DRAWS // joint.n_draws, 1)
        pilot = joint.take(evenly(joint.n_draws, _PILOT_DRAWS))
        effective, growth = self._survey(pilot)
        for wanted in (growth if few else 1, 1):
            if (times := max(wanted, 4 * (effective < _EFFECTIVE))) > 1:
                self._size *= times
                effective = self._survey(pilot)[0]

    def _survey(self, pilot: Joint) -> tuple[float, int]:
        """Set the error. Give the effective particles, and how many times as many are wanted."""
        particles, log_terms, values = self._run(pilot, np.random.default_rng(self._seed), False)
        log_prob, weights = _normalised(log_terms)
        mean = (weights * values).mean(axis=1)
        terms = np.stack([weights - 1, weights * (values - mean[:, None])])
        raw, left = (
            np.median(own.var(axis=2), axis=-1).max(axis=0) / self._size
            for own in (terms, terms - _luck(particles, terms))
        )
        self.error = np.sqrt(left)
        # The likeliest part stands for all: an unlikely one adds little to any answer.
        log_prob = np.maximum(log_prob, -700)
        shares = _normalised(log_prob[None])[1][0].mean(axis=1)
        main = int(shares.argmax())
        spread = (log_prob if self.target is None else mean)[main].std()
        growth = 1
        if pilot.n_draws > 1 and self.error[main] > spread / 3:
            growth = 2 ** round(np.log2(max(_MOST_GROWTH * left[main] / raw[main], 2)))
        spreads = np.median((weights[main] ** 2).mean(axis=0))
        return self._size / max(float(spreads), 1), growth

    def _run(
        self, joint: Joint, rng: np.random.Generator, drawn: bool
    ) -> tuple[Particles, Array, Any]:
        """Give the particles, their (part, particle, draw) log-weights and the target's values."""
        means, parts, leaf = not drawn and self._power == 1, self._parts, self._leaf
        particles = Particles(joint, parts.take(slice(1)), self._size, rng, means=means, but=leaf)
        log_terms = particles.log_weights
        if leaf is not None:
            response: Any = joint.conditionals[leaf].response
            eta, aux = particles.arguments(leaf, np.zeros(1, np.int64))
            if response.discrete:
                own = response.log_prob(eta, aux, None)[parts.values[:, leaf].astype(int), 0]
            else:
                own = response.log_between(eta, aux, *parts.bounds[leaf].T[:, :, None, None])
            log_terms = np.fmax(log_terms + own, -np.inf)
        if self.target is None:
            return particles, log_terms, 0.0
        values = np.where(log_terms > -np.inf, particles.values[self.target], 0)
        return particles, log_terms, values**self._power

    def evaluate(self, joint: Joint, rng: np.random.Generator | None = None) -> tuple[Array, Array]:
        """Give (part, draw) log-probabilities, and the target's mean or, with ``rng``, a value."""
        seed = self._seed if rng is None else int(rng.integers(2**63))

        def block(draws: slice) -> Array:
            own = np.random.default_rng([seed, draws.start])
            particles, log_terms, values = self._run(joint.take(draws), own, rng is not None)
            log_prob, weights = _normalised(log_terms)
            if rng is not None:
                below = weights.cumsum(axis=1) < self._size * own.random(log_prob.shape[1])
                picks = below.sum(axis=1, keepdims=True).clip(max=self._size - 1)
                return np.array([log_prob, np.take_along_axis(values, picks, axis=1)[:, 0]])
            mean = (weights * values).mean(axis=1)
            terms = np.stack([weights - 1, weights * (values - mean[:, None])])
            return np.array([log_prob, mean]) - _luck(particles, terms).mean(axis=2)

        blocks = list(chunks(joint.n_draws, BLOCK / 8 / self._size))
        log_prob, mean = np.concatenate(in_threads(block, blocks, "Simulating"), axis=-1)
        return log_prob, mean


def _normalised(log_terms: Array) -> tuple[Array, Array]:
    """Give the log of the mean over particles, and weights whose mean is 1 unless all are 0."""
    top = np.maximum(log_terms.max(axis=1), -1e300)
    weights = np.exp(log_terms - top[:, None])
    mean = weights.mean(axis=1)
    with np.errstate(divide="ignore"):
        return top + np.log(mean), weights / np.maximum(mean, 1e-300)[:, None]


def _luck(particles: Particles, terms: Array) -> Array:
    return particles.luck(terms.reshape(-1, 1, *terms.shape[2:])).reshape(terms.shape)
