"""The integral over one pattern of unknown values.

The Gaussian factors that hold unknown values are integrated in closed form. What remains is the
expectation, under the normal distribution they define, of the other factors' circuit. It needs
quadrature over:

- the *outer* variables, which other factors read;
- the *pivots*, given which the Gaussian factors are linear. They are all but one of the unknown
  values that an interaction multiplies, and those of located families that are not Gaussian;
- the *bounded* variables, of any other family, on the scale of their link.

A *leaf* is a variable that is not Gaussian and that no factor reads. It integrates to one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bayesbn.arrays import Array, chunks, complete, starts
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import plan_cases
from bayesbn.inference.circuit.build import build
from bayesbn.inference.circuit.draws import log_rows
from bayesbn.inference.joint import BLOCK, Joint, predictor
from bayesbn.inference.normal import NormalSystem, Residual
from bayesbn.priors import HALF_LOG_2PI

# Quadrature nodes z stand for sinh(a z + b z^3) / a, which reaches far enough into the tails: to
# millions of scales for a heavy one, and to a factor of e^23 on the scale of a link.
_HEAVY_STRETCH, _BOUNDED_STRETCH = (0.7, 0.02), (0.35, 0.0)

type Local = dict[int, tuple[Array, Array]]


class Integral:
    """Cases that share their factors and their pattern of gaps.

    No count may be hidden, nor any parent of a numeric factor that holds an unknown value.
    """

    def __init__(self, joint: Joint, cases: Cases) -> None:
        self.cases, self._conditionals, structure = cases, joint.conditionals, cases.structure
        self._hidden, unknown = cases.hidden[0], set(np.flatnonzero(cases.unknown[0]).tolist())
        factors = np.flatnonzero(cases.active[0]).tolist()
        touches = {f: unknown.intersection([f, *structure.continuous[f]]) for f in factors}
        responses = {f: joint.conditionals[f].response for f in factors}
        others = sorted(v for v in unknown if not responses[v].linear)
        read = {parent for f in factors for parent in structure.continuous[f]}
        self._leaves = [v for v in others if v not in read]
        self._heavy = [v for v in others if v in read and responses[v].located]
        self._bounded = [v for v in others if v in read and not responses[v].located]
        self._linear = [f for f in factors if touches[f] and responses[f].linear]
        self._others = [f for f in factors if f not in self._linear + self._leaves]
        normal, self._pivots = unknown.difference(others), list(self._heavy)
        # A located leaf's mean is linear in its parents, so their conditional means will do.
        shifted = [leaf for leaf in self._leaves if responses[leaf].located]
        for factor in self._linear + shifted:
            for monomial in joint.conditionals[factor].monomials:
                self._pivots += [v for v in monomial if v in normal and v not in self._pivots][1:]
        curved = (touches[f] for f in factors if f not in self._linear + shifted)
        outer = sorted(normal.intersection(set().union(*curved)).difference(self._pivots))
        inner = normal.difference(outer, self._pivots)
        # Children first, which keeps the elimination sparse.
        self._free = [v for v in reversed(structure.order) if v in inner] + outer
        self.nodes = self._free + self._pivots + self._bounded + self._leaves
        self.dimensions = self._bounded + self._pivots + outer
        self.is_plain = all(r.discrete or r.linear for r in responses.values())

        lengths = np.zeros(len(structure.sizes), np.int64)
        for factor in self._others:
            scope = structure.scope(factor)
            lengths[factor] = structure.sizes[scope][self._hidden[scope]].prod()
        self._n_cells = int(lengths.sum())
        self._breadth = max(joint.conditionals[factor].breadth for factor in factors)
        if self._others:
            first = cases.take(np.zeros(1, np.int64))
            start = np.where(lengths > 0, starts(lengths)[:-1], -1)[None]
            entries = np.arange(self._n_cells)
            self._circuit = build(plan_cases(first), start, entries, lengths.tolist())

    def blocks(self, members: Array, n_draws: int, n_points: int) -> Iterator[tuple[Array, slice]]:
        """Cut cases and draws into blocks that are small enough to evaluate at once."""
        room = BLOCK / (n_points * (self._n_cells + len(self.nodes)) * self._breadth)
        for draws in chunks(n_draws, room):
            for rows in chunks(len(members), room / (draws.stop - draws.start)):
                yield members[rows], draws

    def evaluate(
        self,
        joint: Joint,
        members: Array,
        draws: Array | slice,
        z: Mapping[int, Array],
        rng: np.random.Generator | None = None,
    ) -> tuple[Array, dict[int, Array]]:
        """Evaluate the integrand at standard normal values of the variables.

        Returns
        -------
        log_weights
            Shape (point, case, draw). Their exponentials' expectation over ``z`` is the integral.
        x
            The unknown values there; those absent from ``z`` are conditional means. Leaves are
            drawn if there is an ``rng``.
        """
        cases = self.cases.take(members)
        factors = self._linear + self._others + self._leaves
        local = {f: self._parameters(joint, cases, f, draws) for f in factors}
        numeric = {v for f in factors for v in cases.structure.numeric(f)}
        x = {v: cases.values[:, v, None] for v in numeric.difference(self.nodes)}
        total: Any = sum(0.5 * z[v] ** 2 for v in self._bounded + self._pivots)
        for v in self._bounded:
            response: Any = self._conditionals[v].response
            guess = response.mean(
                self._predictor(v, local, dict.fromkeys(self.nodes, 0.0) | x), local[v][1]
            )
            step, log_slope = _stretch(z[v], *_BOUNDED_STRETCH)
            x[v], log_volume = response.from_line(response.to_line(guess[0]) + step)
            total = total + log_volume + log_slope + HALF_LOG_2PI
        if self._pivots:
            residuals = self._residuals(self._linear + self._heavy, local, x)
            guess = NormalSystem(self._free + self._pivots, residuals)
            scores = {v: z[v] for v in self._pivots}
            for v in self._heavy:
                scores[v], log_slope = _stretch(z[v], *_HEAVY_STRETCH)
                total = total + log_slope
            point = guess.point(scores)
            x |= {v: point[v] for v in self._pivots}
            total = total + guess.log_volume(self._pivots)
        system = NormalSystem(self._free, self._residuals(self._linear, local, x))
        centre = x | system.point({})
        total = total + system.log_volume(self._free)
        total = total + sum(self._log_prob(f, local, centre)[0, 0] for f in self._linear)
        x |= system.point(z) if z else centre
        if self._others:
            total = total + self._log_circuit(cases, local, x)
        for v in self._leaves:
            response, eta = self._conditionals[v].response, self._predictor(v, local, x)
            if rng is None:
                x[v] = response.mean(eta, local[v][1])[0]
            else:
                x[v] = response.draw(eta + np.zeros(z[v].shape), local[v][1], rng)[0]
        return total, {v: x[v] for v in self.nodes}

    def _parameters(
        self, joint: Joint, cases: Cases, factor: int, draws: Array | slice
    ) -> tuple[Array, Array]:
        """Give slopes and auxiliaries whose last axes are (hidden states, 1, case, draw)."""
        parents = cases.structure.discrete[factor]
        codes, source, _ = complete(
            cases.codes(slice(None), parents), cases.structure.sizes[parents]
        )
        slopes, aux = joint.conditionals[factor].take(draws).at(cases.group[source], codes)

        def arrange(array: Array) -> Array:
            n_cases = len(cases) if array.shape[-2] > 1 else 1
            shape = (*array.shape[:-2], n_cases, 1, array.shape[-2] // n_cases, array.shape[-1])
            return np.ascontiguousarray(array.reshape(shape).swapaxes(-2, -4))

        return arrange(slopes), arrange(aux)

    def _residuals(
        self, factors: list[int], local: Local, x: Mapping[int, Array]
    ) -> Iterator[Residual]:
        for factor in factors:
            slopes, aux = local[factor]
            variance = aux[0, 0] ** 2 if self._conditionals[factor].response.scaled else np.ones(1)
            constant = x.get(factor, 0.0)
            linear: dict[int, Any] = {} if factor in x else {factor: 1.0}
            monomials: Sequence[tuple[int, ...]] = self._conditionals[factor].monomials
            for slope, monomial in zip(slopes[:, 0, 0], monomials, strict=True):
                slope = slope * math.prod(x[v] for v in monomial if v in x)
                match [v for v in monomial if v not in x]:
                    case []:
                        constant = constant - slope
                    case [v]:
                        linear[v] = linear.get(v, 0.0) - slope
                    case _:
                        # Only in the guess for the pivots, which errs on the wide side.
                        variance = variance + 4 * slope**2
            if slopes.shape[1] > 1:
                # Further predictors are loadings on noise, and have no slope in an unknown value.
                loadings = sum(
                    slope * math.prod(x[v] for v in monomial)
                    for slope, monomial in zip(slopes[:, 1:], monomials, strict=True)
                    if set(monomial).isdisjoint(self.nodes)
                )
                variance = variance + np.square(loadings).sum(axis=0)[0]
            yield constant, linear, variance

    def _log_prob(self, factor: int, local: Local, x: Mapping[int, Array]) -> Array:
        eta = self._predictor(factor, local, x)
        return self._conditionals[factor].response.log_prob(eta, local[factor][1], x.get(factor))

    def _predictor(self, factor: int, local: Local, x: Mapping[int, Any]) -> Array:
        return predictor(self._conditionals[factor], local[factor][0], x)

    def _log_circuit(self, cases: Cases, local: Local, x: Mapping[int, Array]) -> Array:
        tables = []
        for factor in self._others:
            table = self._log_prob(factor, local, x)
            if len(table) > 1 and not self._hidden[factor]:
                own = cases.codes(slice(None), [factor]).reshape(1, 1, 1, -1, 1)
                table = np.take_along_axis(table, own, axis=0)
            tables.append(table.swapaxes(0, 1).reshape(-1, *table.shape[2:]))
        shape = np.broadcast_shapes(*(table.shape[1:] for table in tables))
        cells = np.concatenate([np.broadcast_to(t, (len(t), *shape)) for t in tables])
        return log_rows(self._circuit, cells.reshape(len(cells), -1)).reshape(shape)


def _stretch(z: Array, a: float, b: float) -> tuple[Array, Array]:
    """Give stretched nodes, and the log of their slope."""
    angle = (a + b * z**2) * z
    return np.sinh(angle) / a, np.log(np.cosh(angle) * (1 + 3 * b / a * z**2))
