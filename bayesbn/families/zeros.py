"""A family with one more way to be zero: zero inflation for counts, and a hurdle for the rest."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from bayesbn.errors import ModelError
from bayesbn.families.family import WRAPPERS, Family, Parameter
from bayesbn.families.support import SUPPORTS
from bayesbn.priors import Normal

_CHANCE = Parameter("logit", Normal(-1, 2))


@dataclass(frozen=True, repr=False)
class WithZeros(Family):
    """A row is zero with the chance ``zeros``, and otherwise comes from the ``inner`` family."""

    inner: Family

    def __post_init__(self) -> None:
        """Leave it out of the list of families, since its name leads back to it."""

    @property
    def base(self) -> Family:
        """The family without the extra zeros."""
        return self.inner

    @cached_property
    def unit_power(self) -> int:
        """That of the inner family."""
        return self.inner.unit_power

    def pymc(self, **parameters: Any) -> Any:
        """Give the PyMC distribution, whose draws come from a point at zero or the inner one."""
        import pymc as pm
        import pytensor.tensor as pt

        def inner(*values: Any) -> Any:
            return self.inner.pymc(**dict(zip(parameters, values, strict=True)))

        def draw(zeros: Any, *others: Any) -> Any:
            zeros, *others = pt.broadcast_arrays(zeros, *others[:-1])
            return pm.math.switch(pm.Bernoulli.dist(zeros), 0, inner(*others))

        def logp(y: Any, zeros: Any, *others: Any) -> Any:
            # PyMC's own hurdles score a zero as a 1 and mask it, which a share's gradient shows.
            at_zero = pm.math.eq(y, 0)
            rest = pm.math.log(1 - zeros) + pm.logp(inner(*others), pm.math.switch(at_zero, 0.5, y))
            return pm.math.switch(at_zero, pm.math.log(zeros), rest)

        zeros = parameters.pop("zeros")
        if self.counts:
            weights = pm.math.stack([zeros, 1 - zeros], axis=-1)
            return pm.Mixture.dist(weights, [pm.DiracDelta.dist(0), inner(*parameters.values())])
        return pm.CustomDist.dist(
            zeros, *parameters.values(), dist=draw, logp=logp, class_name="Hurdle"
        )

    def function(self, kind: str) -> Any:
        """Give one of its functions, if the inner family has that one."""
        return self.inner.function(kind) and getattr(self, f"_{kind}", None)

    def _log_density(self, y: Any, zeros: Any, **others: Any) -> Any:
        inner = self.inner.function("log_density")
        if self.counts:
            rest = np.log1p(-zeros) + inner(y, **others)
            return np.where(y == 0, np.logaddexp(np.log(zeros), rest), rest)
        rest = np.log1p(-zeros) + inner(np.where(y == 0, 0.5, y), **others)
        return np.where(y == 0, np.log(zeros), rest)

    def _cdf(self, y: Any, zeros: Any, **others: Any) -> Any:
        with np.errstate(divide="ignore"):
            return zeros + (1 - zeros) * self.inner.function("cdf")(y, **others)

    def _mean(self, zeros: Any, **others: Any) -> Any:
        return (1 - zeros) * self.inner.function("mean")(**others)

    def _draw(self, rng: np.random.Generator, zeros: Any, **others: Any) -> Any:
        drawn = self.inner.function("draw")(rng, **others)
        return np.where(rng.random(np.broadcast(drawn, zeros).shape) < zeros, 0, drawn)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_zeros, (self.inner,)

    __hash__ = Family.__hash__


@cache
def with_zeros(family: Family) -> Family:
    """Give a family with extra zeros, under the name that brms has for it."""
    if family.base is not family:
        return family
    if family.finite or not SUPPORTS[family.support].bounded:
        raise ModelError(
            f"zeros=True is for counts, positive numbers and shares, not a {family.name} node."
        )
    return WithZeros(
        f"{'zero_inflated' if family.counts else 'hurdle'}_{family.name}",
        family,
        support=family.support,
        parameters={**family.parameters, "zeros": _CHANCE},
        trials=family.trials,
        distribution=None,
    )


WRAPPERS.update({"zero_inflated_": with_zeros, "hurdle_": with_zeros})
