"""The integral over one pattern of unknown values.

The Gaussian factors that hold unknown values are integrated in closed form. What remains is the
expectation, under the normal distribution they define, of the other factors' circuit. It needs
quadrature over:

- the *outer* variables, which other factors read;
- the *pivots*, given which the Gaussian factors are linear. They are all but one of the unknown
  values that an interaction multiplies, those that a curve reads, and
  those of located families that are not Gaussian;
- the *bounded* variables, of any other family or with a known range, on the scale of their link.

Nominal and ordinal factors with known states are left to `logits`, with the *sloped* variables that
they are linear in, and any ranges of normal variables.

A *leaf* is a variable that is not Gaussian and that no factor reads. It integrates to one. One with
a range, of any family, integrates to a difference of its cdf.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from bayesbn.arrays import Array, chunks, complete, starts
from bayesbn.families.numeric import draw_between
from bayesbn.inference import logits
from bayesbn.inference.cases import Cases
from bayesbn.inference.cells import plan_cases
from bayesbn.inference.circuit.build import build
from bayesbn.inference.circuit.draws import log_rows
from bayesbn.inference.folding import unknown_part
from bayesbn.inference.joint import BLOCK, Joint
from bayesbn.inference.normal import NormalSystem, Residual
from bayesbn.inference.predictor import Predictor
from bayesbn.inference.rules import n_levels, rule
from bayesbn.parallel import in_threads
from bayesbn.priors import HALF_LOG_2PI

# Quadrature nodes z stand for sinh(a z + b z^3) / a, which reaches far enough into the tails: to
# millions of scales for a heavy one, and to a factor of e^23 on the scale of a link.
_HEAVY_STRETCH, _BOUNDED_STRETCH = (0.7, 0.02), (0.35, 0.0)
# The variance that keeps a curve in an unknown value from steering the guess at that value.
_VAGUE = 100.0
# The most proposals for one draw, and how many times the usual a steep factor beside them takes.
_MOST_PROPOSALS, _FOR_STEEP = 8192, 4
_ENOUGH_POINTS, _STEEP = 1024, 2.5
_LEAST_DRAWS, _LEAST_POINTS = 32, 256

type Local = dict[int, Predictor]


class Integral:
    """Cases that share their factors and their pattern of gaps.

    No count may be hidden, nor any parent of a numeric factor that holds an unknown value. A
    ``squared`` variable gets quadrature in any case, since its conditional mean will not do. A few
    draws will do for ``joint``.
    """

    def __init__(
        self, joint: Joint, cases: Cases, squared: int | None = None, drawing: bool = False
    ) -> None:
        self.cases, self._conditionals, structure = cases, joint.conditionals, cases.structure
        self._hidden, unknown = cases.hidden[0], set(np.flatnonzero(cases.unknown[0]).tolist())
        self._factors = factors = np.flatnonzero(cases.active[0]).tolist()
        self._unknown, self._ranged = unknown, cases.ranged[0]
        self._inputs = {f: unknown_part(joint.conditionals[f].inputs, unknown) for f in factors}
        self._responses = responses = {f: joint.conditionals[f].response for f in factors}
        steep = [
            f
            for f in factors
            if logits.is_logit(responses[f]) and not self._hidden[structure.scope(f)].any()
        ]
        # To be drawn, a value with a range needs proposals that lie in it.
        held = [v for v in unknown if self._ranged[v] and responses[v].linear and not drawing]
        for choice in ((steep, held), (steep, []), ([], [])):
            if self._assign(*choice, squared):
                break
        if len(self._sloped) == 1 and not (self.dimensions or self._held or self._is_steep(joint)):
            self._assign([], [], squared)
        self.is_plain = self._ranged.sum() == len(self._held) and all(
            (r.discrete or r.linear) and not self._inputs[f].curves for f, r in responses.items()
        )

        lengths = np.zeros(len(structure.sizes), np.int64)
        for factor in self._others:
            scope = structure.scope(factor)
            lengths[factor] = structure.sizes[scope][self._hidden[scope]].prod()
        self._n_cells = int(lengths.sum())
        breadth = max(
            joint.conditionals[f].breadth + len(self._inputs[f].monomials) // 4 for f in factors
        )
        # The points, cases and draws that can be evaluated at once.
        self._room = BLOCK / ((self._n_cells + len(self.nodes)) * breadth)
        if self._others:
            first = cases.take(np.zeros(1, np.int64))
            start = np.where(lengths > 0, starts(lengths)[:-1], -1)[None]
            entries = np.arange(self._n_cells)
            self._circuit = build(plan_cases(first), start, entries, lengths.tolist())

    def _assign(self, steep: list[int], held: list[int], squared: int | None) -> bool:
        """Give each variable its part, and tell whether `logits` takes those factors and ranges."""
        structure, unknown, responses = self.cases.structure, self._unknown, self._responses
        factors, read, ranged = self._factors, self.cases.read[0], self._ranged
        touches = {f: unknown.intersection([f, *structure.continuous[f]]) for f in factors}
        others = [
            v
            for v in structure.order
            if v in unknown and v not in held and (ranged[v] or not responses[v].linear)
        ]
        self._tails = [v for v in others if not read[v] and ranged[v]]
        self._leaves = [v for v in others if not (read[v] or ranged[v])]
        self._heavy = [v for v in others if read[v] and responses[v].located and not ranged[v]]
        self._bounded = [v for v in others if read[v] and v not in self._heavy]
        self._linear = [
            f for f in factors if touches[f] and responses[f].linear and f not in self._tails
        ]
        normal, self._pivots = unknown.difference(others), list(self._heavy)
        # A located leaf's mean is linear in its parents, so their conditional means will do.
        straight = self._linear + [leaf for leaf in self._leaves if responses[leaf].located]
        self._pivots += self._bends(straight, normal, self._pivots)
        curved = (touches[f] for f in factors if f not in straight + steep)
        outer = sorted(normal.intersection({squared}.union(*curved)).difference(self._pivots))
        outer += self._bends(steep, normal, self._pivots + outer)
        inner = normal.difference(outer, self._pivots)
        self._steep = logits.in_order({f: responses[f] for f in steep if touches[f] & inner})
        self._held = held
        sloped = inner.intersection(set(held).union(*(touches[f] for f in steep)))
        # Children first, which keeps the elimination sparse.
        self._sloped = [v for v in reversed(structure.order) if v in sloped]
        self._free = [v for v in reversed(structure.order) if v in inner - sloped]
        self._free += self._sloped + outer
        self._others = [f for f in factors if f not in self._linear + self._leaves + self._steep]
        self.nodes = self._free + self._pivots + self._bounded + self._leaves
        self.drawn = self.nodes + self._tails
        self.dimensions = self._bounded + self._pivots + outer
        self._rank = logits.dimensions([responses[f] for f in self._steep], len(held), len(sloped))
        fits = self._rank + bool(self.dimensions) <= logits.MOST_DIMENSIONS
        return bool(self._steep) and inner.issuperset(held) and fits

    def _is_steep(self, joint: Joint) -> bool:
        """Tell whether a logit factor has a slope that a plain rule would need many points for."""
        first = self.cases.take(slice(1))
        own = (self._parameters(joint, first, factor, slice(None)) for factor in self._steep)
        return any(np.abs(predictor.slopes[1:]).max() > _STEEP for predictor in own)

    def _bends(self, factors: list[int], normal: set[int], fixed: list[int]) -> list[int]:
        """Give further variables, given which some factors' predictors are linear in the rest."""
        found: list[int] = []
        for inputs in (self._inputs[factor] for factor in factors):
            for v in (curve.parents[0] for curve in inputs.curves):
                found += [v] * (v in normal and v not in fixed + found)
            for monomial in inputs.monomials:
                found += [v for v in monomial if v in normal and v not in fixed + found][1:]
        return found

    @property
    def n_levels(self) -> int:
        """The number of ever finer rules, which is 1 if the integral has a closed form."""
        if self._rank and not self.dimensions:
            return len(logits.levels(self._rank, bool(self._held)))
        return n_levels(len(self.dimensions))

    def integrate(
        self, joint: Joint, members: Array, level: int, target: int | None, power: int
    ) -> Array:
        """Give the integral's log and, if it has the target, its mean: (1 or 2, case, draw)."""
        nodes, log_weights = rule(len(self.dimensions), level * bool(self.dimensions))
        result = np.empty((1 + (target in self.nodes), len(members), joint.n_draws))
        inner = None if self.dimensions else logits.levels(self._rank, bool(self._held))[level]
        # NumPy is slow on a short last axis, so the points are cut up before the draws are.
        cost = logits.cost(self._rank, inner) if self._rank else 1
        room = self._room / min(_LEAST_DRAWS, joint.n_draws)
        points = list(chunks(len(log_weights), max(room / cost, _LEAST_POINTS)))

        def block(own: tuple[Array, slice]) -> None:
            rows, draws = own
            cases, local = self._localised(joint, members[rows], draws)
            top: Any = -1e300
            total: Any = 0.0
            for some in points:
                z = dict(zip(self.dimensions, nodes[:, some, None, None], strict=True))
                terms, x = self._evaluate(cases, local, z, None, inner)
                terms = terms + log_weights[some, None, None]
                before, top = top, np.maximum(terms.max(axis=0), top)
                sums = [np.exp(terms - top)]
                if target is not None and target in x:
                    sums.append(sums[0] * x[target] ** power)
                added = np.array(np.broadcast_arrays(*(own.sum(axis=0) for own in sums)))
                total = total * np.exp(before - top) + added
            with np.errstate(divide="ignore"):
                result[0, rows, draws] = top + np.log(total[0])
            if len(total) > 1:
                result[1, rows, draws] = total[1] / np.maximum(total[0], 1)

        blocks = self.blocks(np.arange(len(members)), joint.n_draws, points[0].stop * cost)
        in_threads(block, list(blocks), "Integrating")
        return result

    def has_most_proposals(self, level: int) -> bool:
        """Tell whether a finer rule would make no difference to `for_drawing`."""
        return not self.dimensions or len(rule(len(self.dimensions), level)[1]) >= _ENOUGH_POINTS

    def for_drawing(self, joint: Joint, level: int, proposals: int) -> tuple["Integral", int]:
        """Give the integral to draw from, and how many proposals to resample from."""
        if self._held:
            return Integral(joint, self.cases, drawing=True), _FOR_STEEP * proposals
        if not self.dimensions:
            return self, 1
        # A rule that needs many points marks an integrand that needs many proposals.
        times = max(
            len(rule(len(self.dimensions), level)[1]) / 32, _FOR_STEEP * bool(self._rank), 1
        )
        return self, int(min(proposals * times, _MOST_PROPOSALS))

    def blocks(self, members: Array, n_draws: int, n_points: int) -> Iterator[tuple[Array, slice]]:
        """Cut cases and draws into blocks that are small enough to evaluate at once."""
        room = self._room / n_points
        for draws in chunks(n_draws, room):
            for rows in chunks(len(members), room / (draws.stop - draws.start)):
                yield members[rows], draws

    def evaluate(
        self,
        joint: Joint,
        members: Array,
        draws: Array | slice,
        z: Mapping[int, Array],
        rng: np.random.Generator,
    ) -> tuple[Array, dict[int, Array]]:
        """Evaluate the integrand at standard normal values of the variables.

        Returns
        -------
        log_weights
            Shape (point, case, draw). Their exponentials' expectation over ``z`` is the integral.
        x
            The unknown values there, with the leaves drawn.
        """
        return self._evaluate(*self._localised(joint, members, draws), z, rng, None)

    def _localised(self, joint: Joint, members: Array, draws: Array | slice) -> tuple[Cases, Local]:
        cases = self.cases.take(members)
        return cases, {f: self._parameters(joint, cases, f, draws) for f in self._factors}

    def _evaluate(
        self,
        cases: Cases,
        local: Local,
        z: Mapping[int, Array],
        rng: np.random.Generator | None,
        level: int | None,
    ) -> tuple[Array, dict[int, Array]]:
        """Do the same, with conditional means for the variables that are absent from ``z``.

        Without an ``rng``, leaves are means too, and `logits` integrates by the rule ``level``.
        """
        factors = self._factors
        numeric = {v for f in factors for v in cases.structure.numeric(f)}
        x = {v: cases.values[:, v, None] for v in numeric.difference(self.drawn)}
        total: Any = sum(0.5 * z[v] ** 2 for v in self._pivots)
        for v in self._bounded:
            x[v], log_volume = self._place(v, cases, local, x, z[v])
            total = total + log_volume
        if self._pivots:
            residuals = self._residuals(self._linear + self._heavy, local, x)
            guess = NormalSystem(self._free + self._pivots, residuals)
            moved = {v: z[v] for v in self._pivots}
            for v in self._heavy:
                moved[v], log_slope = _stretch(z[v], *_HEAVY_STRETCH)
                total = total + log_slope
            point = guess.point(moved)
            x |= {v: point[v] for v in self._pivots}
            total = total + guess.log_volume(self._pivots)
        system = NormalSystem(self._free, self._residuals(self._linear, local, x))
        total = total + system.log_peak + system.log_volume(self._free)
        if self._steep:
            given = {v: own for v, own in z.items() if v not in self._sloped}
            product = self._product(cases, local, x | system.point(given), system)
            if rng is None:
                log_product, scores = product.expectation(level)
            else:
                noise = np.array([z[v] for v in self._sloped])
                log_product, scores = product.draw(noise, rng, exact=len(noise[0]) == 1)
            total, z = total + log_product, given | dict(zip(self._sloped, scores, strict=True))
        x |= system.point(z)
        if self._others:
            total = total + self._log_circuit(cases, local, x)
        for v in self._leaves + self._tails * (rng is not None):
            response, (eta, aux) = self._conditionals[v].response, self._arguments(v, local, x)
            if rng is None:
                x[v] = response.mean(eta, aux)[0]
            elif self._ranged[v]:
                eta = eta + np.zeros(z[v].shape)
                x[v] = draw_between(response, eta, aux, *_ends(cases, v), rng)[0]
            else:
                x[v] = response.draw(eta + np.zeros(z[v].shape), aux, rng)[0]
        return total, {v: x[v] for v in self.drawn if v in x}

    def _product(
        self, cases: Cases, local: Local, x: Mapping[int, Array], system: NormalSystem
    ) -> logits.Product:
        """Give the ranges and logit factors in the sloped variables' scores, which are 0 at x."""
        loadings = system.loadings(self._sloped)
        found = [
            logits.of_range(x[v] + np.zeros((1, 1, 1)), loadings[v], *_ends(cases, v))
            for v in self._held
        ]
        for factor in self._steep:
            slopes: Any = 0.0
            for slope, monomial in zip(
                local[factor].slopes, self._inputs[factor].monomials, strict=False
            ):
                for v in loadings.keys() & monomial:
                    others = math.prod(x[u] for u in monomial if u != v)
                    slopes = slopes + slope * others * loadings[v]
            eta, aux = self._arguments(factor, local, x)
            state = cases.codes(slice(None), [factor])[:, 0]
            found.append(
                logits.of_state(self._responses[factor], eta[:, 0], slopes, aux[:, 0], state)
            )
        return logits.Product(found)

    def _place(
        self, v: int, cases: Cases, local: Local, x: Mapping[int, Array], z: Array
    ) -> tuple[Array, Array]:
        """Turn scores into a bounded variable's values, and give the log of their weights."""
        response: Any = self._conditionals[v].response
        guess = response.mean(*self._arguments(v, local, dict.fromkeys(self.nodes, 0.0) | {**x}))
        centre, log_mass = response.to_line(guess[0]), np.zeros(1)
        stretch = (_HEAVY_STRETCH[0], 0.0) if response.located else _BOUNDED_STRETCH
        if self._ranged[v]:
            steps = (response.to_line(end) - centre for end in _ends(cases, v))
            z, log_mass = _truncate(z, *(np.arcsinh(stretch[0] * s) / stretch[0] for s in steps))
        step, log_slope = _stretch(z, *stretch)
        value, log_volume = response.from_line(centre + step)
        return value, log_volume + log_slope + log_mass + 0.5 * z**2 + HALF_LOG_2PI

    def _parameters(
        self, joint: Joint, cases: Cases, factor: int, draws: Array | slice
    ) -> Predictor:
        """Give slopes and auxiliaries whose last axes are (hidden states, 1, case, draw)."""
        parents = cases.structure.discrete[factor]
        codes, source, _ = complete(
            cases.codes(slice(None), parents), cases.structure.sizes[parents]
        )
        conditional, group = joint.conditionals[factor].take(draws), cases.group[source]
        known = {
            parent: cases.values[source, parent] for parent in cases.structure.continuous[factor]
        }
        own = Predictor.of(conditional, group, codes, known, self._unknown)

        def arrange(array: Array) -> Array:
            n_cases = len(cases) if array.shape[-2] > 1 else 1
            shape = (*array.shape[:-2], n_cases, 1, array.shape[-2] // n_cases, array.shape[-1])
            return np.ascontiguousarray(array.reshape(shape).swapaxes(-2, -4))

        return replace(own, slopes=arrange(own.slopes), aux=arrange(own.aux))

    def _residuals(
        self, factors: list[int], local: Local, x: Mapping[int, Array]
    ) -> Iterator[Residual]:
        for factor in factors:
            slopes, aux = local[factor].slopes, local[factor].aux
            variance = aux[0, 0] ** 2 if self._conditionals[factor].response.scaled else np.ones(1)
            constant = x.get(factor, 0.0)
            linear: dict[int, Any] = {} if factor in x else {factor: 1.0}
            inputs = self._inputs[factor]
            monomials = inputs.monomials
            for curve in inputs.curves:
                if curve.parents[0] in x:
                    constant = constant - local[factor].bend(curve, x[curve.parents[0]])[0, 0]
                else:
                    variance = variance + _VAGUE
            for slope, monomial in zip(slopes[:, 0, 0], monomials, strict=False):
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
                    for slope, monomial in zip(slopes[:, 1:], monomials, strict=False)
                    if set(monomial).isdisjoint(self.nodes)
                )
                variance = variance + np.square(loadings).sum(axis=0)[0]
            yield constant, linear, variance

    def _log_prob(self, factor: int, local: Local, x: Mapping[int, Array]) -> Array:
        eta, aux = self._arguments(factor, local, x)
        return self._conditionals[factor].response.log_prob(eta, aux, x.get(factor))

    def _arguments(self, factor: int, local: Local, x: Mapping[int, Any]) -> tuple[Array, Array]:
        return local[factor].arguments(x)

    def _log_circuit(self, cases: Cases, local: Local, x: Mapping[int, Array]) -> Array:
        tables = []
        for factor in self._others:
            if factor in self._tails:
                response: Any = self._conditionals[factor].response
                arguments = *self._arguments(factor, local, x), *_ends(cases, factor)
                table = (response.log_between(*arguments) + np.zeros(arguments[0].shape[1:]))[None]
            else:
                table = self._log_prob(factor, local, x)
            if len(table) > 1 and not self._hidden[factor]:
                own = cases.codes(slice(None), [factor]).reshape(1, 1, 1, -1, 1)
                table = np.take_along_axis(table, own, axis=0)
            tables.append(table.swapaxes(0, 1).reshape(-1, *table.shape[2:]))
        shape = np.broadcast_shapes(*(table.shape[1:] for table in tables))
        cells = np.concatenate([np.broadcast_to(t, (len(t), *shape)) for t in tables])
        return log_rows(self._circuit, cells.reshape(len(cells), -1)).reshape(shape)


def _ends(cases: Cases, node: int) -> tuple[Array, Array]:
    return cases.bounds[node][:, :1], cases.bounds[node][:, 1:]


def _truncate(z: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Map standard normal scores into an interval, and give the log of its probability."""
    # Mirrored, an interval in the upper tail keeps its digits.
    sign = np.where(low > 0, -1.0, 1.0)
    bottom, top = (
        log_ndtr(np.minimum(sign * low, sign * high)),
        log_ndtr(np.maximum(sign * low, sign * high)),
    )
    with np.errstate(divide="ignore"):
        log_mass = top + np.log(-np.expm1(bottom - top) * (high > low))
    moved = ndtri_exp(np.minimum(np.logaddexp(bottom, log_mass + log_ndtr(z)), -1e-17))
    return sign * moved, log_mass


def _stretch(z: Array, a: float, b: float) -> tuple[Array, Array]:
    """Give stretched nodes, and the log of their slope."""
    angle = (a + b * z**2) * z
    return np.sinh(angle) / a, np.log(np.cosh(angle) * (1 + 3 * b / a * z**2))
