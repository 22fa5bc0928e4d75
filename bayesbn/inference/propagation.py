"""Expectation propagation, for several continuous latent nodes that each have their own items.

A row's Gaussian factors are one normal density in its unknown values. The other children of a
latent node are a *site*, a function of that node alone, which is known on a grid. Each site is
replaced by the normal one that gives its node the same mean and variance (Minka 2001). The cost
grows with the cube of the number of nodes, where that of a grid over all would grow exponentially.
With one site the result is exact.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesbn.arrays import Array, chunks, distinct
from bayesbn.inference import grids
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import find_cells
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.propagation_kernel import propagate
from bayesbn.inference.stars import with_star
from bayesbn.model.program import Grid
from bayesbn.priors import HALF_LOG_2PI

# What a finer grid may change, and the further change in a mean that stopping early can make.
_TOLERANCE, _SLACK = 2e-4, 5e-4


def _gaussian(joint: Joint, pieces: Cases) -> Array:
    """Mark the (piece, factor) pairs whose logs are quadratic in the unknown values."""
    found = pieces.active & [own.response.linear for own in joint.conditionals]
    for factor, own in enumerate(joint.conditionals):
        for parents in (*own.inputs.monomials, *(2 * curve.parents for curve in own.inputs.curves)):
            found[:, factor] &= pieces.unknown[:, list(parents)].sum(axis=1) < 2
    return found


def suits(joint: Joint, pieces: Cases, latents: Sequence[int]) -> Array:
    """Mark the pieces that have sites, all in some ``latents``, and otherwise Gaussian factors."""
    sites, structure = pieces.active & ~_gaussian(joint, pieces), pieces.structure
    found = sites.any(axis=1) & ~(pieces.hidden | pieces.ranged).any(axis=1)
    for factor in np.flatnonzero(sites.any(axis=0)).tolist():
        above = structure.continuous[factor]
        alone = pieces.unknown[:, [factor, *above]].sum(axis=1) == 1
        alone &= pieces.unknown[:, [parent for parent in above if parent in latents]].any(axis=1)
        found &= alone | ~sites[:, factor]
    return found


def propagation(
    pilot: Joint, pieces: Cases, latents: Sequence[int], target: int | None
) -> tuple["Propagation", Array] | None:
    """Give the propagation of the pieces that it suits, on a fine enough grid, and those pieces."""
    if not len(members := np.flatnonzero(suits(pilot, pieces, latents))):
        return None
    pieces = pieces.take(members)

    def results(chosen: grids.Grids) -> tuple[Array, Array]:
        found = Propagation(pilot, pieces, chosen[0]).evaluate(pilot, target, 1)
        return found[:2], np.array([0, _SLACK])[:, None, None]

    found = grids.settle({0: grids.FIRST}, results, _TOLERANCE)
    return (Propagation(pilot, pieces, found[0]), members) if found else None


class Propagation:
    """Pieces that `suits` accepts, with their sites on a grid."""

    def __init__(self, joint: Joint, pieces: Cases, grid: Grid) -> None:
        self._nodes = np.flatnonzero(pieces.unknown.any(axis=0))
        self._unknown, gaussian = pieces.unknown[:, self._nodes], _gaussian(joint, pieces)
        self._points, structure = grid.points, pieces.structure
        whole, stars = replace(pieces, active=pieces.active & ~gaussian), []
        for node in self._nodes.tolist():
            held = whole.active[: len(pieces)] & pieces.unknown[:, [node]]
            held &= [node in above for above in structure.continuous]
            if held.any():
                whole, star = with_star(whole, node, np.arange(len(pieces)), held, self._points)
                stars.append(star)
        self._site_cells = find_cells(whole)
        self._stars = [(star, star.cells(self._site_cells)) for star in stars]
        self._at = np.searchsorted(self._nodes, [star.node for star in stars])
        self._present = np.column_stack([star.tables.any(axis=1) for star in stars])

        # The log of the Gaussian factors is a quadratic, which its values at a few probes give.
        factors, eye = np.flatnonzero(gaussian.any(axis=0)), np.eye(len(self._nodes))
        read = sorted({v for f in factors.tolist() for v in (f, *structure.parents[f])})
        keys = [pieces.group, *pieces.values[:, read].T, *gaussian[:, factors].T]
        self._first, self._which = distinct(keys, len(pieces))
        probes = np.vstack([0 * eye[0], eye, -eye, *map(sum, combinations(eye, 2))])
        probed = replace(pieces, active=gaussian).take(self._first.repeat(len(probes)))
        known, probes = probed.values[:, self._nodes], np.tile(probes, (len(self._first), 1))
        probed.values[:, self._nodes] = np.where(np.isnan(known), probes, known)
        self._probe_cells = find_cells(probed)

    def _quadratics(self, joint: Joint) -> tuple[Array, Array, Array]:
        """Give the precisions, the linear terms and the constants, by draw and distinct piece."""
        size, unknown = len(self._nodes), self._unknown[self._first]
        logs = joint.log_rows(self._probe_cells).T.reshape(joint.n_draws, len(self._first), -1)
        centre, up, down, both = np.split(logs, [1, 1 + size, 1 + 2 * size], axis=2)
        precision, (i, j) = np.zeros((*up.shape, size)), np.triu_indices(size, 1)
        precision[..., i, j] = precision[..., j, i] = up[..., i] + up[..., j] - both - centre
        # What a piece does not lack is given a standard normal density, which integrates to one.
        precision[..., range(size), range(size)] = np.where(unknown, 2 * centre - up - down, 1)
        constant = centre[..., 0] - HALF_LOG_2PI * (~unknown).sum(axis=1)
        return precision, np.ascontiguousarray(up - down) / 2, np.ascontiguousarray(constant)

    def _draws(self, joint: Joint) -> Iterator[tuple[Array, ...]]:
        """Yield for each draw what `propagate` gives, with the sites' own sums in the logs."""
        sites = np.zeros((*self._present.shape, 2))
        size = max(self._site_cells.start[-1], len(self._first) * len(self._nodes) ** 2)
        for draws in chunks(joint.n_draws, 4 * BLOCK / size):
            logs = np.ascontiguousarray(joint.log_cells(self._site_cells, draws).T)
            for own, *quadratic in zip(logs, *self._quadratics(joint.take(draws)), strict=True):
                shares, totals = zip(*(s.products(c, own) for s, c in self._stars), strict=True)
                arrays = self._which, self._at, self._present, np.array(shares), self._points
                log_prob, *rest = propagate(*quadratic, *arrays, sites)
                yield log_prob + (self._present * np.transpose(totals)).sum(axis=1), *rest

    def evaluate(self, joint: Joint, target: int | None, power: int) -> Array:
        """Give the logs, the means of a power of the target or else 0, and the logs' errors.

        Each is shaped (piece, draw).
        """
        found = np.zeros((joint.n_draws, 3, len(self._which)))
        for own, result in zip(found, self._draws(joint), strict=True):
            own[0], own[2], mean, covariance, _ = result
            for at in np.flatnonzero(self._nodes == target):
                moment = mean[:, at] ** power + (power - 1) * covariance[:, at, at]
                own[1] = moment * self._unknown[:, at]
        return np.moveaxis(found, 0, -1)

    def sample(self, joint: Joint, rng: np.random.Generator) -> dict[int, Array]:
        """Draw the values by node, shaped (piece, draw), with NaN where they are not unknown."""
        drawn = np.empty((joint.n_draws, *self._unknown.shape))
        for own, (_, _, mean, covariance, shapes) in zip(drawn, self._draws(joint), strict=True):
            sd = np.sqrt(np.diagonal(covariance, 0, 1, 2))
            z = np.matvec(np.linalg.cholesky(covariance), rng.standard_normal(mean.shape)) / sd
            # The Cornish-Fisher term gives each site's node its skewness.
            bend, sited = shapes[..., 0] / 6, z[:, self._at]
            z[:, self._at] = (sited + bend * (sited**2 - 1)) / np.sqrt(1 + 2 * bend**2)
            own[:] = np.where(self._unknown, mean + sd * z, np.nan)
        return dict(zip(self._nodes.tolist(), drawn.T, strict=True))
