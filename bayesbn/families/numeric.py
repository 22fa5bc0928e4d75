"""A numeric family's distribution for one column, on the standardised scale."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.families import kernels
from bayesbn.families.family import Family
from bayesbn.families.response import NUMPY, Maths, Response, Tensor
from bayesbn.families.support import CLOSEST, LINKS, OR_MORE, SUPPORTS


class Numeric(Response):
    """The response of a column of numbers with some centre and scale.

    A located family is the same on every scale, so it works on standardised values as they are.
    Any other is evaluated in the column's units, with its predictor measured from the centre.
    """

    discrete, n_predictors = False, 1

    def __init__(self, family: Family, centre: float = 0.0, scale: float = 1.0) -> None:
        self.family, self.centre, self.scale = family, centre, scale
        self.support, self.located = SUPPORTS[family.support], family.located
        self.aux_names, self.n_kept = family.auxiliaries, kernels.D_AUX + len(family.auxiliaries)
        self.aux_kinds = {name: slice(j, j + 1) for j, name in enumerate(self.aux_names)}
        self.linear = family.name == "gaussian"
        self.scaled = self.located and any(p.scale for p in family.parameters.values())
        natural = family.parameters[family.regressed].link in ("identity", self.support.link)
        self.offset = self.support.origin(centre) * natural
        if family.unit_power:
            size = centre if self.support.bounded and centre > 0 else scale
            self.offset = family.unit_power * float(np.log(size))
        self.unit = scale if self.located else 1.0
        self.constants = (0.0, 1.0, 0.0) if self.located else (centre, scale, self.offset)

    def parameters(self, eta: Tensor, aux: Any, xp: Any = np) -> dict[str, Tensor]:
        """Give the distribution's parameters in the column's units, for one predictor."""
        return self._parameters(self.offset + self.unit * eta, aux, self.scale, xp)

    def _parameters(self, eta: Tensor, aux: Any, scale: Any, xp: Any = np) -> dict[str, Tensor]:
        found = {}
        for j, name in enumerate(self.aux_names):
            own = self.family.parameters[name]
            value = aux[j] if own.link == "log" else LINKS[own.link].inverse(xp.log(aux[j]), xp)
            found[name] = value * scale if own.scale else value
        link = LINKS[self.family.parameters[self.family.regressed].link]
        return {self.family.regressed: link.inverse(eta, xp), **found}

    def _arguments(self, eta: Any, aux: Any, constants: Sequence[Any]) -> dict[str, Any]:
        if self.located:
            return self._parameters(eta, aux, 1.0)
        return self._parameters(constants[2] + eta, aux, constants[1])

    def _value(self, value: Any, constants: Sequence[Any]) -> Any:
        if self.located:
            return value
        value, margin = constants[0] + constants[1] * value, CLOSEST * constants[1]
        if self.support.whole:
            return np.rint(value)
        if self.support.bounded:
            value = np.maximum(value, self.support.low + margin)
        if np.isfinite(self.support.high):
            value = np.minimum(value, self.support.high - margin)
        return value

    def _formula(self, eta: Any, aux: Any, value: Any, constants: Sequence[Any]) -> Any:
        density = self.family.function("log_density")(
            self._value(value, constants), **self._arguments(eta, aux, constants)
        )
        return density if self.located or self.support.whole else density + np.log(constants[1])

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
            self._value(value, self.constants)
            if self.support.bounded
            else self.centre + self.scale * value
        )
        return (LINKS[self.support.link].forward(value) - self.line[0]) / self.line[1]

    def show_aux(self, aux: Array, intercept: Array) -> Array:
        """Give the auxiliary parameters in the column's units."""
        shown = self._parameters(0.0, aux, self.scale)
        return np.array([shown[name] for name in self.aux_names]).reshape(aux.shape)

    def read_aux(self, shown: Array) -> Array:
        """Invert `show_aux`."""
        aux = np.array(shown, float)
        for row, name in zip(aux, self.aux_names, strict=True):
            own = self.family.parameters[name]
            row[:] = row if own.link == "log" else np.exp(LINKS[own.link].forward(row))
            row /= self.scale if own.scale else 1.0
        return aux

    @cached_property
    def _traced(self) -> list[Any]:
        return kernels.trace(self._formula, self.n_aux, len(self.constants))

    @property
    def smooth(self) -> bool:
        """Whether the log-density has no kink in the predictor."""
        return kernels.is_smooth(self._traced)

    @property
    def kernel(self) -> int:
        """The key of the pair that is generated from the formula."""
        return kernels.register_source(kernels.source(self._traced))
