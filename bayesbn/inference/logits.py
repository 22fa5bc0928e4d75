"""The expectation of a product of logit factors, over standard normal variables.

The chance of one state of a nominal or ordinal node is a product of *contests*. Each is
``1 / (1 + sum(exp(l)))`` over some *rivals*, whose log-odds ``l`` are linear in the variables. A
range is two contests with no noise. So the integrand is a polytope with soft faces, and however
many variables there are, it has only as many dimensions as there are predictors.

Those are rotated so that each predictor adds one. Each is then integrated given the earlier ones,
in two panels whose nodes crowd towards the nearest face on either side. That takes about as many
points for a steep face as for a gentle one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import roots_hermitenorm, roots_legendre, xlogy

from bayesbn.arrays import Array, chunks
from bayesbn.families.builtin.nominal import Nominal
from bayesbn.families.builtin.ordinal import Ordinal
from bayesbn.families.response import Response, contrasts

MOST_DIMENSIONS = 4
# The nodes in each dimension: of Gauss-Hermite rules, which suit gentle slopes, and then of panels.
_HERMITE, _PANELS = (3, 5, 8, 11), (12, 14, 18, 22, 28, 36, 48, 64, 96, 128)
_NODES = _HERMITE + _PANELS
# Up to this slope, the finest Gauss-Hermite rule is as close as the panels that suit any slope.
_GENTLE = 1.2
_MOST_POINTS, _AT_ONCE = 110_000, 2**15
# The slope that stands for a range's end, and the log-odds of a rival that is not there.
_SHEER, _ABSENT = 1e12, -1e30
# To find the mode, the logistic function is taken for a line that rises over this many log-odds.
_RAMP, _SWEEPS, _SETTLED = 5.0, 300, 0.01
_MOST_REJECTIONS = 3000
# From this many dimensions, a last one with a single rival is interpolated, over so many sds.
_INTERPOLATED, _SPAN = 3, 6.0
# So is a lone rival past this many points of an outer quadrature.
_MANY_POINTS = 80
# In sds: a blur so wide that nodes do not crowd, and how far out a face moves the panels' border.
_NO_BLUR, _BULK = 20.0, 1.5


def is_logit(response: Response) -> bool:
    """Tell whether `of_state` takes a response."""
    return isinstance(response, Nominal | Ordinal) and response.n_predictors > 0


def dimensions(responses: Sequence[Response], n_ranges: int, n_variables: int) -> int:
    """Count the dimensions that take points, for some factors in the order of `in_order`."""
    n_predictors = n_ranges + sum(own.n_predictors for own in responses)
    alone = _INTERPOLATED <= n_predictors <= n_variables and any(
        isinstance(own, Nominal) for own in responses
    )
    return min(n_predictors, n_variables) - alone


def in_order(responses: Mapping[int, Response]) -> list[int]:
    """Put nominal factors last, where one of their rivals has the last dimension to itself."""
    return sorted(responses, key=lambda factor: isinstance(responses[factor], Nominal))


def levels(dimensions: int, ranged: bool) -> range:
    """Give the rules on offer. Only panels can stop at the end of a range."""
    return range(len(_HERMITE) * ranged, sum(n**dimensions <= _MOST_POINTS for n in _NODES))


def cost(dimensions: int, level: int | None) -> int:
    """Give about how many points of an ordinary quadrature take as long as a rule does."""
    return 1 + _NODES[_sure_level(dimensions) if level is None else level] ** dimensions // 200


def _sure_level(dimensions: int) -> int:
    return _NODES.index(28 if dimensions == 1 else 18)


@dataclass(frozen=True, eq=False)
class Factor:
    """Some contests.

    Attributes
    ----------
    slopes
        Shape (predictor, variable, ...).
    contests
        For each, its rivals as (predictor, sign, log-odds where the variables are zero).
    log_constant
        The log of what multiplies them.
    sheer
        Whether they are the ends of a range.
    """

    slopes: Array
    contests: list[list[tuple[int, int, Array]]]
    log_constant: Any = 0.0
    sheer: bool = False


def of_state(response: Response, eta: Array, slopes: Array, aux: Array, state: Array) -> Factor:
    """Give the chance of each case's state. Arrays end in the axes (point, case, draw)."""
    if isinstance(response, Ordinal):
        cuts = np.pad(response.cutpoints(aux), [(1, 1), *[(0, 0)] * 3], constant_values=np.inf)
        cuts[0], at = -np.inf, state.reshape(1, 1, -1, 1)
        low, high = (np.take_along_axis(cuts, at + k, axis=0)[0] for k in (0, 1))
        contests = [[(0, 1, eta[0] - high)], [(0, -1, low - eta[0])]]
        return Factor(slopes, contests, np.log(-np.expm1(low - high)))
    logits, others = contrasts(1 + len(eta)), np.arange(len(eta))[:, None]
    against = logits[others + (others >= state)] - logits[state]
    eta, slopes = (np.einsum("rck,k...cd->r...cd", against, own) for own in (eta, slopes))
    return Factor(slopes, [[(rival, 1, own) for rival, own in enumerate(eta)]])


def of_range(mean: Array, slopes: Array, low: Array, high: Array) -> Factor:
    """Give the factor that holds a value, with its (variable, ...) slopes, between two ends."""
    contests = [[(0, 1, _SHEER * (mean - high))], [(0, -1, _SHEER * (low - mean))]]
    return Factor(_SHEER * slopes[None], contests, sheer=True)


class Product:
    """A product of factors, with any ranges first."""

    def __init__(self, factors: Sequence[Factor]) -> None:
        rows, signs, offsets, contests, first = list[int](), [], [], [], 0
        for factor in factors:
            for contest in factor.contests:
                if all(np.isneginf(offset).all() for *_, offset in contest):
                    continue
                contests.append((range(len(rows), len(rows) + len(contest)), factor.sheer))
                for row, sign, offset in contest:
                    rows.append(first + row)
                    signs.append(sign)
                    offsets.append(offset)
            first += len(factor.slopes)
        slopes = np.array(np.broadcast_arrays(*(row for own in factors for row in own.slopes)))
        self._shape = np.broadcast_shapes(slopes.shape[2:], *(own.shape for own in offsets))
        self._basis, rotated = _triangular(slopes)
        rotated = rotated[:, rows] * np.reshape(signs, (-1, 1, 1, 1))
        flat = np.fmax(self._flat(np.array(np.broadcast_arrays(*offsets))), _ABSENT)
        depths = [min(row, len(rotated) - 1) for row in rows]
        self._slopes, self._rest = rotated, (flat, depths, contests)
        self._log_constant = sum(factor.log_constant for factor in factors)

    @cached_property
    def _faces(self) -> "_Faces":
        return _Faces.of(self._flat(self._slopes), *self._rest)

    def _flat(self, array: Array) -> Array:
        lead = array.shape[:-3]
        return np.broadcast_to(array, (*lead, *self._shape)).reshape(*lead, -1)

    def _unrotated(self, flat: Array) -> Array:
        return np.einsum("vj...,j...->v...", self._basis, flat.reshape(-1, *self._shape))

    def expectation(self, level: int | None) -> tuple[Array, Array]:
        """Give its log, and the (variable, ...) means of the variables under the product.

        With no ``level``, it takes a rule that is close enough at these slopes.
        """
        if level is None and self._slopes.shape[:3] == (1, 1, 1) and self._shape[0] > _MANY_POINTS:
            slope = np.broadcast_to(self._slopes[0, 0, 0], self._shape[1:]).ravel()
            odds = self._rest[0].reshape(self._shape[0], -1)
            logs, means = _one_rival(slope, odds, odds.min(axis=0), _NODES.index(48))
            return logs.reshape(self._shape) + self._log_constant, self._unrotated(means)
        faces = self._faces
        rank, size = faces.mode.shape
        if level is None:
            gentle = np.abs(faces.slopes).max() < _GENTLE
            level = len(_HERMITE) - 1 if gentle else _sure_level(rank)
        found = np.empty((1 + rank, size))
        n_points = _NODES[level] ** (rank - faces.interpolates(level))
        with np.errstate(over="ignore", divide="ignore"):
            for some in chunks(size, max(_AT_ONCE / n_points, 1)):
                found[:, some] = faces.take(some).integrate(level)
        return found[0].reshape(self._shape) + self._log_constant, self._unrotated(found[1:])

    def draw(self, noise: Array, rng: np.random.Generator, exact: bool) -> tuple[Array, Array]:
        """Turn (variable, ...) normal noise into variables near the mode, and give log-weights.

        Those that are ``exact`` follow the product itself, and need no weights.
        """
        faces, shape = self._faces, noise.shape[1:]
        along = np.einsum("vj...,v...->j...", self._basis, noise)
        if exact:
            moved = faces.rejection(rng).reshape(along.shape) - along
            return np.zeros(shape), noise + self._unrotated(moved)
        mode, shift = faces.mode.reshape(-1, *self._shape), self._unrotated(faces.mode)
        odds = np.einsum(
            "jk...,j...->k...", faces.slopes.reshape(len(mode), -1, *self._shape), along
        )
        odds += faces.odds.reshape(-1, *self._shape)
        log_weights = -(mode * (along + mode / 2)).sum(axis=0) - faces.log_totals(odds)
        return log_weights + self._log_constant, noise + shift


def _triangular(slopes: Array) -> tuple[Array, Array]:
    """Give (variable, dimension, ...) axes, and the (dimension, predictor, ...) slopes on them."""
    if len(slopes) == 1:
        length = np.sqrt((slopes**2).sum(axis=1, keepdims=True))
        return (slopes / np.maximum(length, 1e-300)).swapaxes(0, 1), length
    if slopes.shape[1] == 1:
        return np.ones((1, 1, 1, 1, 1)), slopes.swapaxes(0, 1)
    q, r = np.linalg.qr(np.moveaxis(slopes, (1, 0), (-2, -1)))
    return np.moveaxis(q, (-2, -1), (0, 1)), np.moveaxis(r, (-2, -1), (0, 1))


@dataclass(frozen=True, eq=False)
class _Faces:
    """Many products of one form, along the last axis, each measured from about its mode.

    Attributes
    ----------
    slopes, depths
        Shape (dimension, rival, product), and the last dimension that each rival reads.
    odds, chances
        Each rival's log-odds at the mode, and roughly its chance there.
    contests
        The rivals of each, and whether it is the end of a range.
    """

    slopes: Array
    odds: Array
    chances: Array
    mode: Array
    depths: list[int]
    contests: list[tuple[range, bool]]

    @classmethod
    def of(
        cls, slopes: Array, offsets: Array, depths: list[int], contests: list[tuple[range, bool]]
    ) -> "_Faces":
        chances = _chances(slopes, offsets, [rivals for rivals, _ in contests])
        mode = -np.einsum("jkp,kp->jp", slopes, chances)
        odds = offsets + np.einsum("jkp,jp->kp", slopes, mode)
        return cls(slopes, odds, chances, mode, depths, contests)

    def take(self, some: Array | slice) -> "_Faces":
        arrays = ("slopes", "odds", "chances", "mode")
        return replace(self, **{name: getattr(self, name)[..., some] for name in arrays})

    def log_totals(self, odds: Array) -> Any:
        """Give minus the log of the product, at some log-odds."""
        return sum(np.logaddexp.reduce(odds[own], initial=0.0) for own, _ in self.contests)

    def interpolates(self, level: int) -> bool:
        """Tell whether the last dimension is left to `_one_rival`."""
        rank = len(self.mode)
        return level >= len(_HERMITE) and rank >= _INTERPOLATED and self.depths.count(rank - 1) == 1

    def integrate(self, level: int) -> Array:
        """Give the log of the expectation, and then the mean in each dimension."""
        odds: list[Any] = list(self.odds)
        tops = [np.maximum(self.odds[own].max(axis=0), 0) * (not s) for own, s in self.contests]
        totals = [np.exp(-top) for top in tops]
        log_terms: Any = -sum(tops)
        widths, spent, steps = [], 0.0, []
        for j, centre in enumerate(self.mode[: len(self.mode) - self.interpolates(level)]):
            if level < len(_HERMITE):
                step, width = (own.reshape(-1, *[1] * (j + 1)) for own in _hermite(_HERMITE[level]))
            else:
                step, width = self._panels(j, odds, spent, _PANELS[level - len(_HERMITE)])
            log_terms = log_terms - 0.5 * (centre + step) ** 2
            for c, (rivals, sheer) in enumerate(self.contests):
                for k in (k for k in rivals if self.depths[k] >= j):
                    odds[k] = odds[k] + self.slopes[j, k] * step
                    if self.depths[k] == j and not sheer:
                        totals[c] = totals[c] + np.exp(odds[k] - tops[c])
                if self.depths[rivals[-1]] == j and not sheer:
                    log_terms = log_terms - np.log(totals[c] + 1e-300)
            spent = spent + step**2 if j + 1 < len(self.mode) else 0.0
            steps.append(step)
            widths.append(width)
        last = []
        if self.interpolates(level):
            log_total = np.log(totals[-1] + 1e-300)
            shift = (slope := self.slopes[-1, -1]) * self.mode[-1]
            own = odds[-1] - tops[-1] - log_total - shift
            log_chance, mean = _one_rival(slope, own, self.odds[-1] - shift, level)
            log_terms, last = log_terms + log_chance - log_total, [mean - self.mode[-1]]
        top = np.maximum(log_terms.reshape(-1, log_terms.shape[-1]).max(axis=0), _ABSENT)
        sums = [np.exp(log_terms - top)]
        sums += [sums[0] * own for own in last]
        for step, width in zip(reversed(steps), reversed(widths), strict=True):
            mass, *later = (own * width for own in sums)
            sums = [own.sum(axis=0) for own in (mass, mass * step, *later)]
        means = self.mode + np.array(sums[1:]) / np.maximum(sums[0], 1e-300)
        return np.vstack([top + np.log(sums[0]), means])

    def _panels(self, j: int, odds: list[Array], spent: Any, count: int) -> tuple[Array, Array]:
        """Give one dimension's steps from the mode, and their weights, along a new first axis."""
        # The nats by which the integrand has fallen where it is cut off.
        drop = min(5 + count / 3, 25)
        reach = np.sqrt(np.maximum(2 * drop - spent, 4)) + np.zeros(self.mode.shape[1])
        # Everything here is by side, and measured outwards. A face is blurred over some width.
        ends, edges, faces, blurs = (
            list[Any]([own] * 2) for own in (reach, np.inf, reach, _NO_BLUR)
        )
        for rivals, sheer in self.contests:
            seen = 1 - self.chances[rivals].sum(axis=0)
            for k in (k for k in rivals if self.depths[k] >= j):
                slope, later = self.slopes[j, k], (self.slopes[j + 1 :, k] ** 2).sum(axis=0)
                run, exact = 1 / np.maximum(np.abs(slope), 1e-30), sheer and self.depths[k] == j
                # Measured from the mode, the integrand falls on either side of a face.
                past, short = (
                    np.sqrt((drop / np.maximum(rate, 1e-30)) ** 2 + 2 * drop * later) * run
                    for rate in (seen, self.chances[k])
                )
                face = -odds[k] * run
                blur = _NO_BLUR if exact else np.sqrt(np.pi**2 + 2 * later) * run
                edge = face if exact else face + blur
                for side, faced in enumerate((slope < 0, slope >= 0)):
                    ends[side] = np.minimum(ends[side], np.where(faced, face + past, short - face))
                    nearer = faced & (edge < edges[side])
                    for kept, new in ((edges, edge), (faces, face), (blurs, blur)):
                        kept[side] = np.where(nearer, new, kept[side])
        ends[1] = np.maximum(ends[1], -ends[0])
        within = [np.clip(faces[side], -ends[1 - side], ends[side]) for side in (0, 1)]
        near = [
            np.minimum(within[side] + blurs[side], _BULK).clip(-ends[1 - side], ends[side])
            for side in (0, 1)
        ]
        middle = (near[1] - near[0]) / 2
        nodes, weights = (own.reshape(-1, *[1] * (j + 1)) for own in _legendre(count // 2))
        steps, widths = np.empty((2, count, *middle.shape))
        for side, sign in enumerate((-1, 1)):
            face, half = within[side], slice(side * len(nodes), (side + 1) * len(nodes))
            blur = np.minimum(blurs[side] + np.abs(faces[side] - face), _NO_BLUR)
            first, last = (np.arcsinh((end - face) / blur) for end in (sign * middle, ends[side]))
            grown = np.exp(first + (last - first) * nodes)
            shrunk = 1 / grown
            np.multiply(grown - shrunk, sign * blur / 2, out=steps[half])
            steps[half] += sign * face
            np.multiply(grown + shrunk, np.abs(last - first) * blur / 2, out=widths[half])
            widths[half] *= weights
        return steps, widths

    def rejection(self, rng: np.random.Generator) -> Array:
        """Draw from the product, under the envelope of a standard normal around the mode."""
        drawn, best = self.mode.copy(), np.full(self.mode.shape[1], -np.inf)
        pending, tries, size = np.arange(len(best)), 0, 1
        while len(pending) and tries < _MOST_REJECTIONS:
            faces = self.take(pending)
            steps = rng.standard_normal((len(drawn), size, len(pending)))
            odds = faces.odds[:, None] + np.einsum("jkp,jnp->knp", faces.slopes, steps)
            chances = faces.chances
            rest = (np.maximum(1 - chances[own].sum(axis=0), 0) for own, _ in self.contests)
            entropy = -xlogy(chances, chances).sum(axis=0) - sum(xlogy(own, own) for own in rest)
            log_ratio = entropy + (chances[:, None] * odds).sum(axis=0) - faces.log_totals(odds)
            # Past zero is accepted. Should none be, the highest is nearly a draw by the weights.
            scores = np.minimum(log_ratio + rng.standard_exponential(log_ratio.shape), 0)
            picks, at = scores.argmax(axis=0), np.arange(len(pending))
            better = scores[picks, at] > best[pending]
            drawn[:, pending[better]] = (faces.mode + steps[:, picks, at])[:, better]
            best[pending[better]] = scores[picks, at][better]
            pending, tries = pending[best[pending] < 0], tries + size
            size = max(min(2 * size, len(best) // max(len(pending), 1)), _AT_ONCE // len(best), 1)
        return drawn


def _one_rival(slope: Array, odds: Array, typical: Array, level: int) -> tuple[Array, Array]:
    """Integrate a contest in one variable at some of its (..., product) log-odds, and interpolate.

    Gives the log of its expectation, and the mean of the variable. By Stein's lemma that is the
    slope times the derivative of the log. Log-odds far above the ``typical`` ones weigh nothing.
    """
    count, span = _NODES[level], _SPAN * np.sqrt(slope**2 + 6)
    slope, flat = np.where(np.abs(slope) < 1e-6, 1e-6, slope), odds.reshape(-1, len(slope))
    low = np.maximum(flat.min(axis=0), -span)
    high = np.minimum(flat.max(axis=0), np.maximum(typical, 0) + span)
    step = np.maximum(high - low, 1e-3) / (count - 1)
    knots = (low + step * np.arange(count)[:, None]).reshape(1, -1)
    alone = _Faces.of(np.tile(slope, count)[None, None], knots, [0], [(range(1), False)])
    value, rise = alone.integrate(level).reshape(2, count, -1)
    rise *= step / slope
    gain = np.diff(value, axis=0)
    # Hermite's cubics, and past the last knot a line.
    cubics = np.zeros((4, *value.shape))
    cubics[0, :-1], cubics[1, :-1] = (
        rise[:-1] + rise[1:] - 2 * gain,
        3 * gain - 2 * rise[:-1] - rise[1:],
    )
    cubics[2], cubics[3] = rise, value
    place = np.maximum((odds - low) / step, 0)
    piece = np.minimum(place, count - 1).astype(np.intp)
    t, at = place - piece, piece * len(slope) + np.arange(len(slope))
    a, b, c, d = (own.take(at) for own in cubics)
    a *= t
    return ((a + b) * t + c) * t + d, ((3 * a + 2 * b) * t + c) * (slope / step)


def _chances(slopes: Array, offsets: Array, contests: list[range]) -> Array:
    """Give the rivals' chances near the mode, which is minus their weighted sum of slopes.

    That is the dual problem. It is solved by moving chance between two states at a time.
    """
    n_rivals, size = offsets.shape
    # The states that were seen come last, with log-odds of zero.
    slopes = np.pad(slopes, [(0, 0), (0, len(contests)), (0, 0)])
    offsets = np.pad(offsets, [(0, len(contests)), (0, 0)])
    found = np.zeros(offsets.shape)
    found[n_rivals:] = 1
    pairs = [p for c, own in enumerate(contests) for p in combinations([n_rivals + c, *own], 2)]
    chances, mode = found, np.zeros((len(slopes), size))
    pending = np.arange(size)
    for _ in range(_SWEEPS if len(pairs) > 1 else 1):
        moving = np.zeros(len(pending), bool)
        for a, b in pairs:
            apart = slopes[:, a] - slopes[:, b]
            lead, square = offsets[a] - offsets[b] + (apart * mode).sum(axis=0), (apart**2).sum(0)
            step = (lead - _RAMP / 2 * (chances[a] - chances[b])) / (square + _RAMP)
            step = step.clip(-chances[a], chances[b])
            chances[a] += step
            chances[b] -= step
            mode -= step * apart
            moving |= step**2 * square > _SETTLED**2
        found[:, pending] = chances
        if not moving.any():
            break
        pending, slopes, offsets = pending[moving], slopes[..., moving], offsets[:, moving]
        chances, mode = chances[:, moving], mode[:, moving]
    return found[:n_rivals]


@cache
def _hermite(count: int) -> tuple[Array, Array]:
    nodes, weights = roots_hermitenorm(count)
    return nodes, weights / weights.sum() * np.exp(nodes**2 / 2)


@cache
def _legendre(count: int) -> tuple[Array, Array]:
    nodes, weights = roots_legendre(count)
    return (nodes + 1) / 2, weights / 2 / np.sqrt(2 * np.pi)
