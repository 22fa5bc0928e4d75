"""A numeric family's distribution for one column, on the standardised scale."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import chain, cycle
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.families import kernels
from bayesbn.families.family import Family
from bayesbn.families.response import NUMPY, Maths, Response, Tensor
from bayesbn.families.support import CLOSEST, LINKS, OR_MORE, SUPPORTS

# The trials of a response that is made without a column, to look at its family.
_EXAMPLE_TRIALS = 10.0
_IMPOSSIBLE = -1e30
# In inverse hyperbolic sines of scales: far past any value, and halved down to rounding.
_FARTHEST, _HALVINGS = 30.0, 56


class Numeric(Response):
    """The response of a column of numbers with some centre and scale.

    A located family is the same on every scale, so it works on standardised values as they are.
    Any other is evaluated in the column's units, with its predictor measured from the centre.

    Parameters
    ----------
    sides
        The centre and scale of its ``"exposure"``, ``"trials"`` or ``"event"`` column. A scale of 0
        stands for a constant, which takes no row of values.
    bounds
        The ends of a share's scale. Its own centre and scale are then those of the share.
    spread
        The name and scale of each parent in which the `Family.spreads` have slopes. Those parents
        are the last sides, and the slopes' exponentials are the last auxiliaries.
    """

    discrete, n_predictors = False, 1

    def __init__(
        self,
        family: Family,
        centre: float = 0.0,
        scale: float = 1.0,
        sides: Mapping[str, tuple[float, float]] | None = None,
        bounds: tuple[float, float] | None = None,
        spread: Mapping[str, float] | None = None,
    ) -> None:
        self.bounds, self.sides, self.spread = bounds, dict(sides or {}), dict(spread or {})
        if family.trials:
            self.sides.setdefault("trials", (_EXAMPLE_TRIALS, 0.0))
        if bounds:
            width = bounds[1] - bounds[0]
            centre, scale = (centre - bounds[0]) / width, scale / width
        self.family, self.centre, self.scale = family, centre, scale
        self.support, self.located = SUPPORTS[family.support], family.located
        self.aux_names = family.auxiliaries
        self.aux_kinds = {name: slice(j, j + 1) for j, name in enumerate(self.aux_names)}
        self.slope_kinds = {f"{name}_slope": name for name in family.spreads if self.spread}
        for kind in self.slope_kinds:
            self.aux_kinds[kind] = slice(self.n_aux, self.n_aux + len(self.spread))
            self.aux_names += ("spread",) * len(self.spread)
        self._read = [role for role, (_, size) in self.sides.items() if size]
        self.n_values = 1 + len(self._read) + len(self.spread) + family.hurdle
        self.n_kept = kernels.D_AUX + self.n_aux + self.n_values - 1
        self.linear = family.name == "gaussian" and not self.spread
        self.log_linear = family.name == "lognormal" and not (self.sides or self.spread)
        self.scaled = self.located and any(p.scale for p in family.parameters.values())
        self.offset, self.unit = self._origin(), scale if self.located else 1.0
        own = (0.0, 1.0, 0.0) if self.located else (centre, scale, self.offset)
        self._traces: dict[int, list[Any]] = {}
        self.constants = (*own, *chain.from_iterable(self.sides.values()))

    def _origin(self) -> float:
        """Give the predictor at which the mean is about the column's centre."""
        family, centre = self.family, self.centre
        if family.unit_power:
            size = centre if self.support.bounded and centre > 0 else self.scale
            return family.unit_power * float(np.log(size))
        if family.trials:
            return SUPPORTS["unit"].origin(centre / (self.sides["trials"][0] or 1))
        if "exposure" in self.sides:
            return self.support.origin(centre) - self.support.origin(self.sides["exposure"][0])
        natural = family.parameters[family.regressed].link in ("identity", self.support.link)
        return self.support.origin(centre) * natural

    def parameters(self, eta: Tensor, aux: Any, xp: Any = np) -> dict[str, Tensor]:
        """Give the distribution's parameters in the column's units, for one predictor."""
        return self._parameters(self.offset + self.unit * eta, aux, self.scale, xp)

    def _parameters(self, eta: Tensor, aux: Any, scale: Any, xp: Any = np) -> dict[str, Tensor]:
        found = {}
        for j, name in enumerate(self.family.auxiliaries):
            own = self.family.parameters[name]
            value = aux[j] if own.link == "log" else LINKS[own.link].inverse(xp.log(aux[j]), xp)
            found[name] = value * scale if own.scale else value
        link = LINKS[self.family.parameters[self.family.regressed].link]
        return {self.family.regressed: link.inverse(eta, xp), **found}

    def _side(self, role: str, aux: Any, constants: Sequence[Any]) -> Any:
        """Give a side column's values in its units."""
        at = 3 + 2 * list(self.sides).index(role)
        if role not in self._read:
            return constants[at]
        value = constants[at] + constants[at + 1] * aux[self.n_aux + self._read.index(role)]
        return np.maximum(value, CLOSEST * constants[at]) if role == "exposure" else np.rint(value)

    def _in_rows(self, aux: Any) -> Any:
        """Move the auxiliaries that have slopes to each row's parents."""
        if not self.spread:
            return aux
        moved, first = list(aux), self.n_aux + len(self._read)
        for kind, name in self.slope_kinds.items():
            pairs = zip(aux[self.aux_kinds[kind]], aux[first:], strict=False)
            shift = sum(np.log(slope) * parent for slope, parent in pairs)
            moved[self.aux_kinds[name].start] = aux[self.aux_kinds[name].start] * np.exp(shift)
        return moved

    def _arguments(self, eta: Any, aux: Any, constants: Sequence[Any]) -> dict[str, Any]:
        aux = self._in_rows(aux)
        if self.located:
            return self._parameters(eta, aux, 1.0)
        if "exposure" in self.sides:
            eta = eta + np.log(self._side("exposure", aux, constants))
        found = self._parameters(constants[2] + eta, aux, constants[1])
        if self.family.trials:
            found[self.family.trials] = self._side("trials", aux, constants)
        return found

    def _value(self, value: Any, constants: Sequence[Any], zero: bool = True) -> Any:
        if self.located:
            return value
        value, margin = constants[0] + constants[1] * value, CLOSEST * constants[1]
        if self.support.whole:
            return np.rint(value)
        if self.family.hurdle and zero:
            value = np.where(value > margin + CLOSEST * constants[0], value, 0.0)
        elif self.support.bounded:
            value = np.maximum(value, self.support.low + margin)
        if np.isfinite(self.support.high):
            value = np.minimum(value, self.support.high - margin)
        return value

    def _formula(self, eta: Any, aux: Any, value: Any, constants: Sequence[Any]) -> Any:
        y, arguments = self._value(value, constants), self._arguments(eta, aux, constants)
        density = self.family.function("log_density")(y, **arguments)
        if self.located or self.support.whole:
            return density
        if self.family.hurdle:
            return density + np.where(y == 0, 0.0, np.log(constants[1]))
        density = density + np.log(constants[1])
        if "event" not in self.sides:
            return density
        survival = self.family.function("log_survival")(y, **arguments)
        return np.where(self._side("event", aux, constants) == 0, survival, density)

    def _kernel_formula(self, eta: Any, aux: Any, value: Any, constants: Sequence[Any]) -> Any:
        density = self._formula(eta, aux, value, constants)
        if self.family.hurdle:
            # A last row marks the zeros that keep a spare positive value. See `Points`.
            return density + aux[-1] * np.log(self._in_rows(aux)[self.aux_names.index("zeros")])
        # Sums run past the trials, and the engine multiplies those cells by a weight of zero.
        return np.maximum(density, _IMPOSSIBLE) if self.family.trials else density

    def _standardised(self, values: Array) -> Array:
        return values if self.located else (values - self.centre) / self.scale

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the log-density of standardised values, or the log-probability of counts."""
        if self.linear:
            return self._formula(eta, aux, value, self.constants)
        with np.errstate(all="ignore"):
            # Only a parameter that has overflowed gives NaN, and no value is possible there.
            found = np.fmax(self._formula(eta, aux, value, self.constants), -np.inf)
            return self._with_tails(found, eta, aux, value) if self.support.whole else found

    def _with_tails(self, log_prob: Array, eta: Array, aux: Array, value: Array) -> Array:
        """Add the chance of all larger counts, where a count is marked by `OR_MORE`."""
        marked = np.abs((self.centre + self.scale * value) % 1 - OR_MORE) < OR_MORE / 2
        if np.any(marked):
            at = np.broadcast_to(marked, log_prob.shape[1:])
            first, *others, last = (np.broadcast_to(v, at.shape)[at] for v in (eta[0], *aux, value))
            # An overflowed mean has all its mass above, and what is nearly 0 is only rounding.
            below: Any = self.cdf(first[None], np.array(others), last)
            above = 1 - np.nan_to_num(below)
            log_prob[0, at] = np.logaddexp(log_prob[0, at], np.log(above * (above > 1e-10)))
        return log_prob

    def draw(self, eta: Array, aux: Array, rng: np.random.Generator) -> Array:
        """Draw one standardised value for each predictor."""
        try:
            with np.errstate(over="ignore"):
                arguments = self._arguments(eta[0], aux, self.constants)
            return self._standardised(self.family.function("draw")(rng, **arguments))
        except ValueError as error:
            raise ModelError(
                f"A {self.family.name} node cannot be drawn where its predictor reaches "
                f"{self.offset + self.unit * np.abs(eta).max():.3g} ({error}). Give its parents "
                "less extreme values, or its coefficients tighter priors."
            ) from error

    def mean(self, eta: Array, aux: Array) -> Array:
        """Give the standardised mean. A located family without one gives its centre."""
        if (mean := self.family.function("mean")) is None and not self.located:
            raise ModelError(
                f"PyMC has no mean for the family {self.family.name!r}. Give it a mean function."
            )
        with np.errstate(over="ignore"):
            arguments = self._arguments(eta[0], aux, self.constants)
            return self._standardised(mean(**arguments) if mean else eta[0])

    def cdf(self, eta: Array, aux: Array, value: Array) -> Array | None:
        """Give the chance of at most some standardised values, if the family has a cdf."""
        if (cdf := self.family.function("cdf")) is None:
            return None
        return cdf(
            self._value(value, self.constants), **self._arguments(eta[0], aux, self.constants)
        )

    def log_between(self, eta: Array, aux: Array, low: Array, high: Array) -> Array:
        """Give the log of the chance of a value above ``low`` and at most ``high``."""
        if self.family.function("cdf") is None:
            raise ModelError(
                f"PyMC has no cdf for the family {self.family.name!r}. Give it a cdf function."
            )
        with np.errstate(all="ignore"):
            if np.isposinf(high).all():
                return self._log_tail(eta, aux, low, upper=True)
            found = within = self._log_tail(eta, aux, high, upper=False)
            if not np.isneginf(low).all():
                # The difference is taken in the tail in which it keeps its digits.
                below = self._log_tail(eta, aux, low, upper=False)
                if self.family.function("log_survival"):
                    above, past = (self._log_tail(eta, aux, end, True) for end in (low, high))
                else:
                    above, past = (np.log(-np.expm1(np.minimum(own, 0))) for own in (below, within))
                whole, part = (
                    np.where(below < above, within, above),
                    np.where(below < above, below, past),
                )
                found = whole + np.log(-np.expm1(np.minimum(part - whole, 0)))
        return np.fmax(found, -np.inf)

    def _log_tail(self, eta: Array, aux: Array, end: Array, upper: bool) -> Array:
        """Give the log of the chance of at most some values or, for the ``upper`` tail, of more."""
        y, support = self.centre + self.scale * end, self.support
        margin = CLOSEST * (self.scale + abs(self.centre))
        least = -0.5 if support.whole else support.low + margin * (-1 if self.family.hurdle else 1)
        outside, certain = (y <= least) | (y >= support.high), np.log(1.0 * ((y <= least) == upper))
        if outside.all():
            return certain + np.zeros(eta.shape[1:])
        end = np.where(outside, 0.0, end)
        if upper and (log_survival := self.family.function("log_survival")):
            arguments = self._arguments(eta[0], aux, self.constants)
            found = log_survival(self._value(end, self.constants), **arguments)
        else:
            below: Any = self.cdf(eta, aux, end)
            # An overflowed mean has all its mass above.
            below = np.fmax(below, 0)
            found = np.log1p(-below) if upper else np.log(below)
        return np.where(outside, certain, found) if outside.any() else found

    def is_zero(self, value: Array) -> Array:
        """Tell which standardised counts, or values of a hurdle, are zero."""
        return self._value(value, self.constants) == 0

    def snap(self, value: Array) -> Array:
        """Give the nearest standardised values that the column can hold."""
        return self._standardised(self._value(value, self.constants))

    @cached_property
    def line(self) -> tuple[float, float]:
        """The column's centre on the scale of its support's link, and roughly its sd there."""
        origin = self.support.origin(self.centre)
        slope = self.support.inverse(np.array(origin))[1]
        return origin, float(np.clip(self.scale / slope, 0, 1 if self.support.bounded else np.inf))

    def from_line(self, score: Array) -> tuple[Array, Array]:
        """Turn scores along `line` into standardised values, and give the log-Jacobian."""
        value, slope = self.support.inverse(self.line[0] + self.line[1] * score)
        with np.errstate(divide="ignore"):
            return (value - self.centre) / self.scale, np.log(slope * self.line[1] / self.scale)

    def to_line(self, value: Array) -> Array:
        """Invert `from_line`."""
        value = (
            self._value(value, self.constants, zero=False)
            if self.support.bounded
            else self.centre + self.scale * value
        )
        return (LINKS[self.support.link].forward(value) - self.line[0]) / self.line[1]

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Give the auxiliary parameters in the column's units."""
        shown = self._parameters(0.0, aux, self.scale)
        slopes = (
            np.log(own) / scale
            for own, scale in zip(aux[len(shown) - 1 :], cycle(self.spread.values()))
        )
        return np.array([*(shown[name] for name in self.family.auxiliaries), *slopes]).reshape(
            aux.shape
        )

    def read_aux(self, shown: Array) -> Array:
        """Invert `show_aux`."""
        aux = np.array(shown, float)
        for row, scale in zip(aux[len(self.family.auxiliaries) :], cycle(self.spread.values())):
            row[:] = np.exp(row * scale)
        for row, name in zip(aux, self.family.auxiliaries, strict=False):
            own = self.family.parameters[name]
            row[:] = row if own.link == "log" else np.exp(LINKS[own.link].forward(row))
            row /= self.scale if own.scale else 1.0
        return aux

    @property
    def _traced(self) -> list[Any]:
        if self.n_varying not in self._traces:
            sizes = self.n_aux, self.n_values - 1, len(self.constants), self.n_varying
            self._traces[self.n_varying] = kernels.trace(self._kernel_formula, *sizes)
        return self._traces[self.n_varying]

    @property
    def smooth(self) -> bool:
        """Whether the log-density has no kink in the predictor."""
        return kernels.is_smooth(self._traced)

    @property
    def kernel(self) -> int:
        """The key of the pair that is generated from the formula."""
        return kernels.register_source(kernels.source(self._traced))

    @property
    def _for_known(self) -> tuple[list[Any], list[Any]]:
        results = self._traced[: 1 + kernels.D_AUX + self.n_aux]
        results[1 + kernels.D_VALUE] = None
        return results, kernels.of_values(results)

    @property
    def prepared_kernel(self) -> int:
        """The key of a faster pair for known values, which reads what `prepare` makes of them."""
        return kernels.register_source(kernels.source(*self._for_known))

    def prepare(self, values: Array) -> Array:
        """Do once all the work on (row, point) known values that no parameter bears on."""
        return kernels.prepare(self._for_known[1], values, self.constants)


def draw_between(
    response: Any, eta: Array, aux: Array, low: Array, high: Array, rng: np.random.Generator
) -> Array:
    """Draw a standardised value above ``low`` and at most ``high``, by inverting the cdf."""
    total = response.log_between(eta, aux, low, high)
    wanted = total + np.log(rng.random(total.shape))
    left, right = (np.arcsinh(end).clip(-_FARTHEST, _FARTHEST) for end in (low, high))
    for _ in range(_HALVINGS):
        middle = (left + right) / 2
        reached = response.log_between(eta, aux, low, np.sinh(middle)) >= wanted
        left, right = np.where(reached, left, middle), np.where(reached, middle, right)
    return response.snap(np.sinh(right))
