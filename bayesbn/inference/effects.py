"""One node's effects in new levels of some grouping columns, and what one value says of them."""

import math
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayesbn.arrays import Array, distinct, log_mean
from bayesbn.inference.joint import Deviations, Regressed
from bayesbn.model.parameters import Parameters, Variation
from bayesbn.model.regression import Regression
from bayesbn.priors import HALF_LOG_2PI
from bayesbn.terms.hierarchy import Hierarchy

# The grid of standard scores over which a Gaussian's sd is integrated.
_REACH, _LEAST_STEPS = 6.0, 11


def stream(seed: int, *names: object) -> np.random.Generator:
    """Give random numbers that depend on what they are for, and on no order or other question."""
    return np.random.default_rng([seed, *(zlib.crc32(str(name).encode()) for name in names)])


@dataclass(frozen=True, eq=False)
class Effects:
    """A node's population of new levels, and one level of each new column for each draw.

    Attributes
    ----------
    base
        The distribution without those levels' deviations.
    new
        The hierarchies of the new columns, with their sds and correlations.
    z
        Shape (score, draw): the drawn levels' standard normal scores. Those of the coefficients
        come first, column after column, and then those of the auxiliaries.
    strides
        Like ``z``: random whole numbers, which set the lattice of `candidates`.
    """

    base: Regressed
    new: tuple[tuple[Hierarchy, Variation], ...]
    z: Array
    strides: Array

    @classmethod
    def of(
        cls, own: Regressed, draws: Parameters, columns: Collection[str], seed: int
    ) -> "Effects":
        """Draw the levels that a seed stands for, in place of some columns' fitted ones."""
        node, n_draws = own.regression, own.coefficients.shape[-1]
        new, kept, scores = [], [], []
        for h, variation, fitted in zip(
            node.hierarchies, draws.groups, own.deviations, strict=True
        ):
            if h.column not in columns:
                kept.append(fitted)
                continue
            rng = stream(seed, node.source.name, *[h.column] * (len(node.schema.groupings) > 1))
            scores.append([rng.standard_normal((n, n_draws)) for n in (_size(node, h), h.n_aux)])
            new.append((h, replace(variation, effects=np.zeros((0, n_draws)), aux=fitted.aux[:0])))
        z = np.vstack([np.zeros((0, n_draws)), *(own[i] for i in (0, 1) for own in scores)])
        strides = stream(0, node.name).integers(2**30, size=z.shape, dtype=np.int32)
        return cls(replace(own, deviations=tuple(kept)), tuple(new), z, strides)

    @property
    def regression(self) -> Regression:
        """The node."""
        return self.base.regression

    @cached_property
    def columns(self) -> Array:
        """The columns of the design that vary by some new column, the intercept always first."""
        return np.unique(np.concatenate([[0], *(h.columns for h, _ in self.new)]))

    @property
    def n_aux(self) -> int:
        """The leading auxiliaries that do."""
        return max((h.n_aux for h, _ in self.new), default=0)

    def take(self, draws: Array | slice) -> "Effects":
        """Select draws."""
        new = ((h, Variation(*(a[..., draws] for a in vars(v).values()))) for h, v in self.new)
        return Effects(self.base.take(draws), tuple(new), self.z[:, draws], self.strides[:, draws])

    def within(self, columns: Collection[str]) -> Regressed:
        """Give `base` with the deviations of only some columns."""
        fitted = (h for h in self.regression.hierarchies if h not in dict(self.new))
        pairs = zip(fitted, self.base.deviations, strict=True)
        return replace(self.base, deviations=tuple(own for h, own in pairs if h.column in columns))

    def _blocks(self) -> Iterator[tuple[Hierarchy, Variation, Array, slice, slice]]:
        """Yield each hierarchy with its places among the `columns` and among the scores."""
        first, later = 0, sum(_size(self.regression, h) for h, _ in self.new)
        for h, own in self.new:
            size, places = _size(self.regression, h), np.searchsorted(self.columns, h.columns)
            yield h, own, places, slice(first, first + size), slice(later, later + h.n_aux)
            first, later = first + size, later + h.n_aux

    def deviations(self, z: Array, only: Collection[str] | None = None) -> tuple[Array, Array]:
        """Turn (level, score, draw) scores into the arrays of `Deviations`, for some columns."""
        shape = len(z), self.regression.n_predictors, len(self.columns), z.shape[-1]
        effects, aux = np.zeros(shape), np.zeros((len(z), self.n_aux, shape[-1]))
        for h, own, places, of_terms, of_aux in self._blocks():
            if only is None or h.column in only:
                scores = z[:, of_terms].reshape(*shape[:2], h.width, -1)
                effects[:, :, places] += h.effects(scores, own.sd, own.factor)
                aux[:, : h.n_aux] += z[:, of_aux] * h.aux_sd(own.sd)
        return effects, aux

    def conditional(self, z: Array, level: Array | None = None) -> Regressed:
        """Give the distribution in levels with some scores, where groups have those ``level``s."""
        level_of = np.zeros_like if level is None else level.__getitem__
        added = Deviations(self.columns, *self.deviations(z), level_of)
        return replace(self.base, deviations=(*self.base.deviations, added))

    @cached_property
    def _lattices(self) -> dict[int, tuple[Array, Array, Array]]:
        return {}

    def candidates(self, count: int) -> tuple[Array, Array, Array]:
        """Give a prime number of levels, spread evenly and ``z`` first: scores and `deviations`.

        They are a shifted lattice: each is standard normal, and any could have been the first.
        """
        if count not in self._lattices:
            steps = np.multiply.outer(np.arange(count), 1 + self.strides % max(count - 1, 1))
            scores = ndtri(np.clip((ndtr(self.z) + steps % count / count) % 1, 1e-16, 1 - 1e-16))
            scores[0] = self.z
            self._lattices[count] = scores, *self.deviations(scores)
        return self._lattices[count]

    def on_unknown(self, unknown: Array) -> Array:
        """Mark the (row, varying column) pairs that multiply one of some (row, node) unknowns.

        A monotonic effect is marked too, since it multiplies its steps.
        """
        design = self.regression.design
        marked = np.column_stack([unknown[:, list(m)].any(axis=1) for m in design.inputs.monomials])
        marked = marked[:, design.feature_of[self.columns]]
        return marked | np.isin(self.columns, [whole for whole, *_ in design.steps])

    def free(self, z: Array, held: Array) -> Array:
        """Give the part of (any, score, draw) scores that a Gaussian's ``held`` effects ignore.

        The auxiliaries' effects are always held.
        """
        found = np.zeros_like(z)
        for h, own, places, of_terms, _ in self._blocks():
            scores, fixed = z[:, of_terms], held[places]
            if h.correlated and fixed.any():
                basis = np.linalg.qr(own.factor[fixed].T)[0]
                along = np.einsum("dih,gid->ghd", basis, scores)
                found[:, of_terms] = scores - np.einsum("dih,ghd->gid", basis, along)
            else:
                found[:, of_terms] = scores * ~fixed[:, None]
        return found

    def loadings(self, x: Array) -> Array:
        """Give a Gaussian's slopes in its coefficients' scores, for (any, column, draw) designs."""
        own = (h.loadings(x[:, h.columns], v.sd, v.factor) for h, v in self.new)
        return np.concatenate([np.zeros((len(x), 0, self.z.shape[1])), *own], axis=1)

    def observe(
        self, point: "Point", value: Array, count: int, seed: int, held: Array | None = None
    ) -> tuple[Array, Array]:
        """Draw the scores given a value, as near to ``z`` as can be.

        With ``held``, a Gaussian keeps those effects and its auxiliaries' as they are.

        Returns
        -------
        z
            Shape (score, draw).
        log_prob
            That of the value under each draw, with the effects integrated out.
        """
        rng, draws = stream(seed, self.regression.name, "observed"), np.arange(self.z.shape[1])
        if self.regression.response.linear:
            return self._observe_normal(point, value, count, rng, held)
        scores, effects, log_aux = self.candidates(count if len(self.z) else 1)
        eta = point.eta[:, None] + np.einsum("mkcd,cd->kmd", effects, point.x[self.columns])
        aux = np.repeat(point.aux[:, None], len(scores), axis=1)
        aux[: self.n_aux] *= np.exp(log_aux.swapaxes(0, 1))
        aux = self.base.inputs.with_sides(aux, point.values)
        log_prob = self.regression.response.log_observed(eta, aux, value)
        return scores[_choose(log_prob, rng), :, draws].T, log_mean(log_prob, axis=0)

    def _observe_normal(
        self, point: "Point", value: Array, count: int, rng: np.random.Generator, held: Array | None
    ) -> tuple[Array, Array]:
        every, z = self.loadings(point.x[None]), self.z.copy()
        free, (of_terms, of_sd) = every[0], np.split(z, [every.shape[1]])
        free = free if held is None else self.free(every, held)[0]
        miss = value - point.eta[0] - ((every[0] - free) * of_terms).sum(axis=0)
        sds = np.vstack([of_sd[:0], *(h.aux_sd(own.sd) for h, own in self.new)])
        spread = np.maximum(np.linalg.norm(sds, axis=0), 1e-300)
        score = (sds * of_sd).sum(axis=0) / spread
        grid, log_weights = score[None], np.zeros(1)
        if len(sds) and held is None:
            # A far value is likeliest in a level with a far sd, so the grid is even and wide.
            steps = np.linspace(0, 2 * _REACH, max(count, _LEAST_STEPS), endpoint=False)
            grid = (score + _REACH + steps[:, None]) % (2 * _REACH) - _REACH
            log_weights = np.log(2 * _REACH) + _log_normal(grid, np.ones(1))
        sigma = self.base.response.sd(point.aux) * np.exp(spread * grid)
        log_prob = log_weights + _log_normal(miss, sigma**2 + (free**2).sum(axis=0))
        chosen = _choose(log_prob, rng), np.arange(len(score))
        of_sd += sds / spread * (grid[chosen] - score)
        of_terms[:] = _moved(of_terms, free, miss, sigma[chosen], rng)
        return z, log_mean(log_prob, axis=0)

    def approach(self, points: "Point", value: Array, seed: int) -> tuple[Array, Array]:
        """Draw a Gaussian's scores near where a value puts them, for a sample of its parents.

        The second result is the log of their importance weight.
        """
        z, loadings = self.z.copy(), self.loadings(points.x.mean(axis=1)[None])[0]
        sigma = self.base.response.sd(points.aux) * np.exp(self.candidates(1)[2][0].sum(axis=0))
        # Doubled, so that a small sample leaves the weights no heavy tail.
        noise = (sigma**2).mean(axis=0) + 2 * points.eta[0].var(axis=0)
        miss, rng = value - points.eta[0].mean(axis=0), stream(seed, self.regression.name, "near")
        moved = z[: len(loadings)] = _moved(z[: len(loadings)], loadings, miss, np.sqrt(noise), rng)
        before = _log_normal(miss, noise + (loadings**2).sum(axis=0))
        return z, before - _log_normal(miss - (loadings * moved).sum(axis=0), noise)


@dataclass(frozen=True, eq=False)
class Point:
    """A node's design, predictors and auxiliaries where its parents have some ``values``.

    Each array has those first and draws last. Values may differ by draw, and have one more axis.
    """

    x: Array
    eta: Array
    aux: Array
    values: Mapping[int, Array]

    @classmethod
    def of(cls, base: Regressed, group: int, values: Mapping[int, Array]) -> "Point":
        """Evaluate a regression in one group."""
        node, code = base.regression, np.array([group])
        design, coefficients = node.design, base.coefficients_at(code)[0]
        shape = np.broadcast_shapes((1,), *(values[p].shape for p in design.discrete))
        codes = np.zeros((math.prod(shape), len(design.discrete)), np.int64)
        for column, parent in zip(codes.T, design.discrete, strict=True):
            column[:] = np.broadcast_to(values[parent], shape).ravel()
        features, rows = list(design.inputs.features(values)), design.rows(codes).T
        x = [
            row.reshape(shape) * features[f] for row, f in zip(rows, design.feature_of, strict=True)
        ]
        for whole, steps, columns in design.steps:
            # With its steps folded in, the predictor is linear in a monotonic effect.
            departures = steps.departures(coefficients[0, columns])
            x[whole] = x[whole] + sum(map(np.multiply, x[columns], departures))
            x[columns] = [np.zeros(1)] * steps.width
        n_draws = coefficients.shape[-1]
        full = np.broadcast_shapes((n_draws,), *(own.shape for own in values.values()))
        stacked = np.stack([np.broadcast_to(own, full) for own in x])
        first, which = distinct([node.stratum(codes)], len(codes))
        aux = base.aux_at(np.repeat(code, len(first)), codes[first])
        aux = aux[:, np.broadcast_to(which.reshape(shape), full), np.arange(n_draws)]
        return cls(stacked, np.einsum("kcd,c...d->k...d", coefficients, stacked), aux, values)

    def moved(self, columns: Array, effects: Array, log_aux: Array) -> "Point":
        """Add (1 or sample, predictor, column, draw) effects and (1 or sample, aux, draw) ones."""
        if self.x.ndim == 2:
            added, log_aux = np.einsum("kcd,cd->kd", effects[0], self.x[columns]), log_aux[0]
        else:
            added = np.einsum("mkcd,cmd->kmd", effects, self.x[columns])
            log_aux = log_aux.swapaxes(0, 1)
        aux = self.aux.copy()
        aux[: len(log_aux)] *= np.exp(log_aux)
        return replace(self, eta=self.eta + added, aux=aux)

    def shifted(self, shift: Array) -> "Point":
        """Add a (predictor, draw) shift of the intercept."""
        return replace(self, eta=self.eta + (shift if self.x.ndim == 2 else shift[:, None]))


def _choose(log_weights: Array, rng: np.random.Generator) -> Array:
    """Choose for each draw among (candidate, draw) weights, the first as often as can be."""
    weights = relative(log_weights, axis=0)
    stay, share = rng.random((2, weights.shape[1]))
    surplus = np.maximum(weights - 1, 0).cumsum(axis=0)
    return np.where(stay < weights[0], 0, (surplus < share * surplus[-1]).sum(axis=0))


def resample_draws(log_weights: Array, rng: np.random.Generator) -> Array:
    """Resample (row, draw) weights, keeping as many draws in their places as can be."""
    weights, n_draws = relative(log_weights, axis=1), log_weights.shape[1]
    stay, share = rng.random((2, n_draws))
    surplus = np.maximum(weights - 1, 0).cumsum(axis=1)
    others = np.array([np.searchsorted(row, share * row[-1]) for row in surplus])
    return np.where(stay < weights, np.arange(n_draws), others)


def relative(log_weights: Array, axis: int) -> Array:
    """Give weights whose mean along an axis is 1. If all are zero, they count as equal."""
    log_weights = np.fmax(log_weights, -1e300)
    weights = np.exp(log_weights - log_weights.max(axis=axis, keepdims=True))
    return weights / weights.mean(axis=axis, keepdims=True)


def _size(node: Regression, hierarchy: Hierarchy) -> int:
    return node.n_predictors * hierarchy.width


def _log_normal(miss: Array, variance: Array) -> Array:
    return -0.5 * (miss**2 / variance + np.log(variance)) - HALF_LOG_2PI


def _moved(z: Array, loadings: Array, miss: Array, sigma: Array, rng: np.random.Generator) -> Array:
    """Move scores by their regression on how far a simulated value misses the real one."""
    miss = miss - (loadings * z).sum(axis=0) - sigma * rng.standard_normal(z.shape[1])
    return z + loadings * miss / (sigma**2 + (loadings**2).sum(axis=0))
