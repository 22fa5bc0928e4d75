"""Completing and scoring rows under one estimate, faster than exact inference can.

A search does so dozens of times. Where counts and skewed numbers are missing together, the exact
sums and quadratures multiply. So those parts of a row are drawn forwards many times, and each
particle is weighted by the observed cells that it bears on. All other gaps are treated exactly.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesbn.arrays import Array, chunks, log_mean
from bayesbn.data.schema import Schema
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases
from bayesbn.inference.joint import Joint
from bayesbn.inference.levels import sums
from bayesbn.inference.levels.units import Units
from bayesbn.inference.levels.values import of_levels
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.particles import Particles
from bayesbn.inference.simulation import complete_cases, fill_forwards

# The effective particles to complete a part from, and to score it from.
_TO_DRAW, _TO_SCORE = 40, 1000
_GROWTH, _MOST_PARTICLES, _CHUNK = 4, 2**15, 2**21


def complete(joint: Joint, table: Table, n: int, rng: np.random.Generator) -> Array:
    """Do what `complete_rows` does, ``n`` times under a joint's one draw."""
    rest, parts, owner = _split(joint, Cases.of(joint.structure, table, uncensor=True), 1)
    completed = complete_cases(joint.take(np.zeros(n, int)), rest, rng)
    for members, values, weights in _particles(joint, parts, _TO_DRAW, rng):
        shares = _relative(weights).cumsum(axis=1)
        picks = (shares < rng.random((n, len(members), 1)) * shares[:, -1:]).sum(axis=2)
        part, node = np.nonzero(parts.active[members] & np.isnan(parts.values[members]))
        completed[:, owner[members[part]], node] = values[node, part, picks[:, part]]
    for values in completed:
        fill_forwards(joint, values, table.group, rng)
    return completed


def log_likelihood(schema: Schema, joint: Joint, table: Table, rng: np.random.Generator) -> float:
    """Sum the standardised rows' log-likelihoods, each conditional on its given cells.

    A node that describes a level counts once in each.
    """
    described = of_levels(schema).any()

    def total(cases: Cases) -> float:
        tied = 0.0
        if described:
            units = Units.of(schema, cases)
            cases, cuts = units.cases.take(units.cluster < 0), sums.first_cuts(units)
            for members in sums.batches(units):
                own = sums.rough_sums(joint, units.take(members), np.ones(len(members)), cuts)
                tied += sums.settled(own, joint, sums.Sums.log_prob).log_prob(joint).sum()
        # One gap alone needs only a short sum, which has no noise.
        rest, parts, _ = _split(joint, cases, 2)
        sampled = sum(log_mean(own).sum() for *_, own in _particles(joint, parts, _TO_SCORE, rng))
        return float(tied + sampled + Marginal(joint, rest, open_ended=True).log_prob().sum())

    cases = Cases.of(joint.structure, table)
    cases = cases if described else cases.conditioned()
    given = cases.active & np.isin(range(cases.active.shape[1]), joint.structure.given)
    return total(cases) - (total(replace(cases, active=given)) if given.any() else 0.0)


def _split(joint: Joint, cases: Cases, least: int) -> tuple[Cases, Cases, Array]:
    """Give the cases less the parts to sample, those parts, and the case of each.

    Those have a numeric family that is not Gaussian, and at ``least`` so many gaps.
    """
    curved = joint.curved
    curved[list(joint.structure.unmodelled)] = False
    missing = np.isnan(cases.values) & curved.any()
    touched = [
        missing[:, [v, *above]].any(axis=1) for v, above in enumerate(cases.structure.parents)
    ]
    parts, owner = replace(cases, active=cases.active & np.transpose(touched)).parts()
    gaps = (parts.active & np.isnan(parts.values)).sum(axis=1)
    # A Gaussian number that is missing alone has an exact answer that is as cheap.
    costly = parts.read[:, curved].any(axis=1) | (gaps > 1) & parts.read.any(axis=1)
    costly &= parts.active[:, curved].any(axis=1) & (gaps >= least)
    parts, owner = parts.take(costly), owner[costly]
    return cases.without(parts, owner), parts, owner


def _relative(log_weights: Array) -> Array:
    return np.exp(log_weights - np.maximum(log_weights.max(axis=1, keepdims=True), -1e300))


def _particles(
    joint: Joint, parts: Cases, enough: int, rng: np.random.Generator
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield some parts' positions with their values and log-weights, once enough count."""
    pending, size = np.arange(len(parts)), 3 * enough
    while len(pending):
        short = []
        for some in chunks(len(pending), _CHUNK / size / len(joint.conditionals)):
            found = Particles(joint, parts.take(pending[some]), size, rng, complete=True)
            values, log_weights = found.values[..., 0], found.log_weights[..., 0]
            weights = _relative(log_weights)
            done = weights.sum(axis=1) ** 2 > enough * (weights**2).sum(axis=1)
            done |= size >= _MOST_PARTICLES
            yield pending[some][done], values[:, done], log_weights[done]
            short.append(pending[some][~done])
        pending, size = np.concatenate(short), min(_GROWTH * size, _MOST_PARTICLES)
