"""Particles, for the parts of a row whose exact sums and quadratures would multiply.

Their gaps are drawn forwards many times under each draw, and each such particle is weighted by the
observed cells that it bears on.
"""

from typing import Any

import numpy as np

from bayesbn.arrays import Array, distinct
from bayesbn.inference.cases import Cases
from bayesbn.inference.counts import own_tail
from bayesbn.inference.joint import Joint
from bayesbn.inference.predictor import Predictor

# Under a log link, one far-out particle would make its descendants overflow.
_FARTHEST = 20.0
# About how many points one dimension of a quadrature takes.
_POINTS = 30
# The particles that it takes to learn the slope of one control variate.
_FOR_A_SLOPE = 50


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


class Particles:
    """Some number of particles for each part and draw.

    A number that nothing reads is left missing if it has a range, and with ``means`` is its mean.
    To ``complete`` the parts, whose only ranges are then of censored times, every gap is drawn.
    ``but`` is a leaf that the caller will see to.

    Attributes
    ----------
    values, log_weights
        Shapes (node, part, particle, draw) and (part, particle, draw).
    """

    def __init__(
        self,
        joint: Joint,
        parts: Cases,
        size: int,
        rng: np.random.Generator,
        complete: bool = False,
        means: bool = False,
        but: int | None = None,
    ) -> None:
        self._joint, self._parts, self._complete, self._means = joint, parts, complete, means
        shape, known = (len(parts), size, joint.n_draws), parts.values.T[:, :, None, None]
        self.values = np.broadcast_to(known, (len(known), *shape)).copy()
        self.log_weights, self._controls = np.zeros(shape), list[Array]()
        nodes = [n for n in parts.structure.order if n != but and parts.active[:, n].any()]
        # With a stream for each node, questions that differ in one node share the others' noise.
        for node, own in zip(nodes, rng.spawn(len(nodes)), strict=True):
            self._visit(node, own)
        self.log_weights = np.fmax(self.log_weights, -np.inf)

    def _visit(self, node: int, rng: np.random.Generator) -> None:
        parts, values, log_weights = self._parts, self.values[node], self.log_weights
        response: Any = self._joint.conditionals[node].response
        active, ranged, read = parts.active[:, node], parts.ranged[:, node], parts.read[:, node]
        missing = active & np.isnan(parts.values[:, node])
        low, high = parts.bounds[node].T[:, :, None, None] if ranged.any() else np.zeros((2, 1))
        if len(rows := np.flatnonzero(ranged & self._complete)):
            # Inverting a cdf is slow, so a censored time's excess has a wide proposal, in scales.
            log_excess = rng.logistic(size=(len(rows), *values.shape[1:]))
            values[rows] = low[rows] + np.exp(log_excess)
            log_weights[rows] += 2 * np.logaddexp(0, log_excess)
            missing, ranged = missing & ~ranged, np.zeros_like(ranged)
        if len(rows := np.flatnonzero(active & ~missing)):
            log_weights[rows] += response.log_observed(*self.arguments(node, rows), values[rows])
        if len(rows := np.flatnonzero(ranged & ~read)):
            eta, aux = self.arguments(node, rows)
            log_weights[rows] += response.log_between(eta, aux, low[rows], high[rows])
        if len(rows := np.flatnonzero(missing & (read | ~ranged))):
            eta, aux = self.arguments(node, rows)
            if self._means and not (response.discrete or read.any()):
                values[rows] = response.mean(eta, aux)
            else:
                values[rows] = self._draw(response, eta, aux, rng, len(rows) == len(parts))
        if len(rows := np.flatnonzero(ranged & read)):
            drawn = values[rows] - 1e-12
            log_weights[rows] += np.where((drawn > low[rows]) & (drawn <= high[rows]), 0, -np.inf)

    def _draw(
        self, response: Any, eta: Array, aux: Array, rng: np.random.Generator, in_all: bool
    ) -> Array:
        """Draw values, and keep how far they fell from what was expected."""
        shape = (eta.shape[1], *self.log_weights.shape[1:])
        controls = self._controls if in_all and not self._complete else None
        if response.discrete:
            totals = response.probabilities(eta, aux).cumsum(axis=0)[:-1]
            past = rng.random(shape) >= totals
            if controls is not None:
                controls.extend(past - (1 - totals))
            return past.sum(axis=0)
        eta = eta if response.located else eta.clip(-_FARTHEST, _FARTHEST)
        drawn = response.draw(np.broadcast_to(eta, (len(eta), *shape)), aux, rng)
        if controls is not None and response.family.function("mean"):
            controls.append(drawn - response.mean(eta, aux))
            if response.linear:
                controls.append(controls[-1] ** 2 - response.sd(aux) ** 2)
        return drawn

    def arguments(self, node: int, rows: Array) -> tuple[Array, Array]:
        """Give a node's (any, part, particle or 1, draw) predictors and auxiliaries."""
        parts, structure = self._parts, self._joint.structure
        states, numbers = structure.discrete[node], structure.continuous[node]
        drawn = np.isnan(parts.values[rows]).any(axis=0)
        source, which = rows, np.arange(len(rows))[:, None, None]
        codes = parts.values[np.ix_(rows, states)].T
        if drawn[states].any():
            codes = self.values[np.ix_(states, rows)].astype(np.int64)
            part, shape = np.broadcast_to(which, codes.shape[1:]).ravel(), codes.shape[1:]
            codes = codes.reshape(len(codes), -1)
            first, which = distinct([part, *codes[drawn[states]]], len(part))
            source, codes, which = rows[part[first]], codes[:, first], which.reshape(shape)
        predictor = Predictor.of(
            self._joint.conditionals[node],
            structure.group_of(node, parts.group[source]),
            codes.T.astype(np.int64),
            {parent: parts.values[source, parent] for parent in numbers},
            [parent for parent in numbers if drawn[parent]],
        )
        known = parts.values[rows].T[:, :, None, None]
        values = {p: self.values[p, rows] if drawn[p] else known[p] for p in numbers}
        return predictor.arguments(values, which)

    def luck(self, terms: Array) -> Array:
        """Give the part of some (term, part, particle, draw) values that chance explains.

        It is their regression on the drawn values' departures from their means. It averages to
        zero, so taking it off leaves the expectation, and most of the noise goes with it.
        """
        if not 0 < _FOR_A_SLOPE * len(self._controls) <= self.log_weights.size:
            return np.zeros_like(terms)
        controls = np.reshape(self._controls, (len(self._controls), -1))
        with np.errstate(over="ignore", invalid="ignore"):
            gram, products = controls @ controls.T, controls @ terms.reshape(len(terms), -1).T
        if not (np.isfinite(gram).all() and np.isfinite(products).all()):
            return np.zeros_like(terms)
        # A state that hardly ever came up would get a slope from a few particles.
        gram += _FOR_A_SLOPE * np.eye(len(gram))
        return (np.linalg.lstsq(gram, products)[0].T @ controls).reshape(terms.shape)
