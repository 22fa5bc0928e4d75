"""Learning the bends of tables, whose posteriors no linear map makes normal.

The log-odds of a state that a row has seldom seen are bounded by the data on one side and only by
the prior on the other. So each is written as a bent normal score, and the bends and the scores'
correlations are learned by natural-gradient variational inference.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import repeat
from math import prod

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.coordinates.curvature import Probe, finite
from bayesbn.engine.coordinates.table import TableMap, TableMaps, standardise
from bayesbn.engine.coordinates.table_kernel import WIDTH
from bayesbn.model.parameters import Layout
from bayesbn.parallel import Threads, by_row
from bayesbn.progress import Report

_RATES, _PAIRS = (0.7, 0.7, 0.7, 0.7, 0.7, 0.7, 0.5, 0.4, 0.3, 0.2), 64
_MOST_SKEW = 0.8
# Past this many scores for each pair of draws, their correlations are learned more slowly.
_SCORES_A_PAIR = 2.0


class _Stack:
    """Tables of one shape, learned side by side. Arrays are (table, point, score).

    Each step changes the root in a few directions. It is made triangular again at the end.
    """

    def __init__(self, layout: Layout, tables: TableMaps) -> None:
        self._keys = list(tables)
        self._positions = np.array([layout.positions[n].coefficients[unit] for n, unit in tables])
        parts = zip(*(vars(own).values() for own in tables.values()), strict=True)
        self._map = m = TableMap(*map(np.array, parts))
        self._prior_mean = np.array([[layout.nodes[n].coefficient_prior[0]] for n, _ in tables])
        self._basis = m.sd[..., None] * (m.axes @ m.spread)
        self._whitener = np.linalg.inv(m.root)

    def unstack(self) -> TableMaps:
        """Give each table's map."""
        roots = [standardise(own.T @ own)[1] for own in self._whitener]
        parts = vars(self._map) | {"root": roots}
        return dict(zip(self._keys, map(TableMap, *parts.values()), strict=True))

    def _shifts(self, bent: Array) -> Array:
        """Give the (table, point, predictor, column) shifts of the coefficients."""
        mix, shape = self._map.mix, bent.shape[:2]
        by_row = bent.reshape(*shape, *mix.shape[2:]).transpose(0, 3, 1, 2)
        eta = (by_row @ mix.transpose(0, 3, 2, 1)).transpose(0, 2, 3, 1)
        shifts = eta.reshape(len(mix), -1, mix.shape[3]) @ self._basis.mT
        return shifts.reshape(*shape, mix.shape[1], -1)

    def _in_scores(self, gradient: Array) -> Array:
        """Carry a gradient back through `_shifts`."""
        mix, shape = self._map.mix, gradient.shape[:3]
        d_eta = (gradient.reshape(len(mix), -1, gradient.shape[3]) @ self._basis).reshape(
            *shape, -1
        )
        by_row = d_eta.transpose(0, 3, 1, 2) @ mix.transpose(0, 3, 1, 2)
        return by_row.transpose(0, 2, 3, 1).reshape(*shape[:2], -1)

    def draw(self, thetas: Array, rng: np.random.Generator) -> None:
        """Put draws into packed vectors, in opposite pairs so that skew and spread stay apart."""
        m = self._map
        self._z = rng.standard_normal((len(m.skew), _PAIRS, m.skew.shape[1]))
        half = self._z @ m.root.mT
        self._scores = np.hstack([half, -half])
        self._radius = np.sqrt(self._scores**2 + WIDTH**2)
        bent = self._scores + m.skew[:, None] * (self._radius - WIDTH)
        self._drawn: Array = m.centre[:, None] + self._shifts(bent)
        thetas[:, self._positions] = self._drawn.swapaxes(0, 1)

    def learn(self, gradients: Array, rate: float) -> None:
        """Take one step, from the likelihood's gradients at those vectors."""
        m, radius, skew, whitener = self._map, self._radius, self._map.skew[:, None], self._whitener
        gradient = gradients[:, self._positions].swapaxes(0, 1)
        gradient -= (self._drawn - self._prior_mean) / m.sd[:, None, None] ** 2
        slopes, pull = 1 + skew * self._scores / radius, self._z @ whitener
        # The gradient of log(posterior / quadratic) in the scores: all zero where the fit is exact.
        misfit = self._in_scores(gradient) * slopes + skew * WIDTH**2 / (
            radius**2 * radius * slopes
        )
        misfit += np.hstack([pull, -pull])

        # Each step is clipped, since one draw beyond the data's bound can have any gradient.
        odd = (misfit[:, :_PAIRS] - misfit[:, _PAIRS:]) @ m.root / (2 * _PAIRS)
        values, vectors = _symmetric_product(-odd, self._z)
        share = min(1, _SCORES_A_PAIR * _PAIRS / m.skew.shape[1])
        narrowing = np.sqrt(np.clip(1 + share * rate * values / 2, 0.5, 2))[:, None]
        root = m.root + (m.root @ vectors * (1 / narrowing - 1)) @ vectors.mT
        move = np.clip(rate * misfit.mean(axis=1, keepdims=True) @ root @ root.mT, -0.5, 0.5)[:, 0]

        # A change of skew moves the scores along this, once the mean is held still.
        lift, precision = radius.mean(axis=1), (whitener**2).sum(axis=1)
        along = (radius - lift[:, None]) / slopes
        stiffness = precision * (along**2).mean(axis=1) + 0.25
        step = np.clip(rate * (misfit * along).mean(axis=1) / stiffness, -0.2, 0.2)
        new_skew = np.clip(m.skew + step, -_MOST_SKEW, _MOST_SKEW)

        sd = np.linalg.norm(root, axis=-1)
        whitener = whitener + (vectors * (narrowing - 1)) @ (vectors.mT @ whitener)
        self._whitener, root = whitener * sd[:, None], root / sd[..., None]
        # What the correlations forgo goes to the sds, which a few draws tell well enough.
        widening = (misfit * self._scores).mean(axis=1) / (1 + precision)
        sd *= np.exp(np.clip((1 - share) * rate * widening, -0.3, 0.3))
        move += (lift - WIDTH) * (m.skew - new_skew * sd)
        centre = m.centre + self._shifts(move[:, None])[:, 0]
        mix = m.mix * sd.reshape(len(sd), 1, *m.mix.shape[2:])
        self._map = replace(m, centre=centre, mix=mix, skew=new_skew, root=root)


def _symmetric_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Give the eigenvalues and vectors of ``a.mT @ b`` plus its transpose, but for zeros."""
    if a.shape[2] <= 3 * a.shape[1]:
        return np.linalg.eigh(a.mT @ b + b.mT @ a)
    axes, both = np.linalg.qr(np.hstack([a, b]).mT)
    values, vectors = _symmetric_product(*np.hsplit(both.mT, 2))
    return values, axes @ vectors


def fit_warps(
    tables: TableMaps, probe: Probe, rng: np.random.Generator, cores: int, report: Report
) -> TableMaps:
    """Bend the maps of tables, with all other parameters taken from the probe's points."""
    by_shape: dict[tuple[int, ...], TableMaps] = defaultdict(dict)
    for key, own in tables.items():
        by_shape[*own.mix.shape, len(own.sd)][key] = own
    stacks = [_Stack(probe.layout, by_shape[shape]) for shape in sorted(by_shape, key=prod)[::-1]]
    with Threads(cores) as pool:
        for done, rate in enumerate(_RATES if stacks else ()):
            report(done / len(_RATES), "")
            thetas = np.tile(rng.choice(probe.points, _PAIRS), (2, 1))
            streams = map(np.random.default_rng, rng.integers(2**63, size=len(stacks)))
            list(pool.map(_Stack.draw, stacks, repeat(thetas), streams))
            gradients = finite(by_row(probe.gradient, thetas, thetas.shape[1], cores))
            list(pool.map(_Stack.learn, stacks, repeat(gradients), repeat(rate)))
    return {key: own for stack in stacks for key, own in stack.unstack().items()}
