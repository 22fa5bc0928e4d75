"""Priors as plain data. All are stated for standardised continuous columns."""

import math
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, fields, replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from bayesbn.errors import ModelError, suggestion


@dataclass(frozen=True, repr=False)
class Prior:
    """Base of the prior distributions. Names and arguments are PyMC's."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            number = isinstance(value, Real) and math.isfinite(value)
            if not number or (name != "mu" and float(value) <= 0):
                need = "finite" if name == "mu" else "positive"
                raise ModelError(
                    f"{type(self).__name__}'s {name} must be a {need} number, not {value!r}."
                )
            object.__setattr__(self, name, float(value))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw a positive parameter."""
        raise NotImplementedError

    def __repr__(self) -> str:
        numbers = (repr(value).removesuffix(".0") for value in astuple(self))
        return f"{type(self).__name__}({', '.join(numbers)})"


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """Normal prior for a coefficient, with mean ``mu`` and standard deviation ``sigma``."""

    mu: float = 0.0
    sigma: float = 1.0


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """Half-normal prior for a positive parameter, with scale ``sigma``."""

    sigma: float = 1.0

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return np.abs(rng.normal(0, self.sigma, shape))


@dataclass(frozen=True, repr=False)
class LogNormal(Prior):
    """Prior for a positive parameter whose logarithm is ``Normal(mu, sigma)``."""

    mu: float = 0.0
    sigma: float = 1.0

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return rng.lognormal(self.mu, self.sigma, shape)


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """Exponential prior for a positive parameter, with rate ``lam``."""

    lam: float = 1.0

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return rng.exponential(1 / self.lam, shape)


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """Gamma prior for a positive parameter, with shape ``alpha`` and rate ``beta``."""

    alpha: float
    beta: float

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """Draw values."""
        return rng.gamma(self.alpha, 1 / self.beta, shape)


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """Prior for correlations, with density proportional to ``det(R) ** (eta - 1)``."""

    eta: float = 2.0


_POSITIVE = (HalfNormal, LogNormal, Exponential, Gamma)
_ALLOWED: dict[str, tuple[type[Prior], ...]] = {
    "intercept": (Normal,),
    "effects": (Normal,),
    "slopes": (Normal,),
    "interactions": (Normal,),
    "gaps": _POSITIVE,
    "sigma": _POSITIVE,
    "group_sd": _POSITIVE,
    "interaction_sd": _POSITIVE,
    "correlation": (LKJ,),
}


def _parse(slot: str, value: object, allowed: tuple[type[Prior], ...]) -> Prior:
    names = {kind.__name__.casefold(): kind for kind in allowed}
    if isinstance(value, allowed):
        return value
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", value) if isinstance(value, str) else None
    if match and match[1].casefold() in names:
        pairs = [part.rpartition("=") for part in match[2].split(",") if part.strip()]
        try:
            return names[match[1].casefold()](
                *(float(text) for key, _, text in pairs if not key),
                **{key.strip(): float(text) for key, _, text in pairs if key},
            )
        except ModelError:
            raise
        except (TypeError, ValueError):
            pass
    forms = (f"{k.__name__}({', '.join(f.name for f in fields(k))})" for k in allowed)
    raise ModelError(f"The prior for {slot} cannot be {value!r}. Use {' or '.join(forms)}.")


@dataclass(frozen=True)
class Priors:
    """Priors to use in place of the defaults.

    Each is a prior object or its text, such as ``"Normal(0, 1)"``. A plain dictionary with
    these keys is accepted wherever a ``Priors`` is.

    Parameters
    ----------
    intercept
        The linear predictor at the centre of the parents.
    effects
        The difference between any two states of a discrete parent.
    slopes
        The effect of one standard deviation of a continuous parent.
    interactions
        Each coefficient of a term with several parents.
    gaps
        The distance between neighbouring cutpoints of an ordinal node.
    sigma
        A Gaussian node's residual standard deviation.
    group_sd
        The standard deviation of a term across partially pooled groups.
    interaction_sd
        The scale of each interaction order under ``interactions="auto"``.
    correlation
        The correlations between group effects under ``random="correlated"``.
    terms
        Normal priors for single terms, such as ``{"age": Normal(1, 0.5)}``.
    """

    intercept: Any = None
    effects: Any = None
    slopes: Any = None
    interactions: Any = None
    gaps: Any = None
    sigma: Any = None
    group_sd: Any = None
    interaction_sd: Any = None
    correlation: Any = None
    terms: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for slot, value in self.given().items():
            object.__setattr__(self, slot, _parse(slot, value, _ALLOWED[slot]))
        if not isinstance(self.terms, Mapping):
            raise ModelError(f"A prior's terms must map terms to priors, not {self.terms!r}.")
        terms = {term: _parse(repr(term), prior, (Normal,)) for term, prior in self.terms.items()}
        object.__setattr__(self, "terms", terms)

    @classmethod
    def of(cls, value: object) -> "Priors":
        """Accept a ``Priors``, a mapping with its keys, or None."""
        if isinstance(value, Priors):
            return value
        if value is None:
            return cls()
        if not isinstance(value, Mapping):
            raise ModelError(f"priors must be like {{'slopes': 'Normal(0, 1)'}}, not {value!r}.")
        slots = [*_ALLOWED, "terms"]
        for key in value:
            if key not in slots:
                raise ModelError(f"There is no prior called {key!r}. {suggestion(key, slots)}")
        return cls(**value)

    def given(self) -> dict[str, Any]:
        """Return the priors that are set, apart from those for single terms."""
        return {slot: getattr(self, slot) for slot in _ALLOWED if getattr(self, slot) is not None}

    def over(self, base: "Priors") -> "Priors":
        """Fill what is not set here from ``base``."""
        return replace(base, **self.given(), terms={**base.terms, **self.terms})

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a model file holds."""
        plain: dict[str, Any] = {slot: repr(prior) for slot, prior in self.given().items()}
        if self.terms:
            plain["terms"] = {term: repr(prior) for term, prior in self.terms.items()}
        return plain


@cache
def default_priors(continuous: bool, n_states: int) -> Priors:
    """Give the default priors of a node, on the scale of its linear predictor."""
    shared = Priors(slopes=Normal(0, 2.5), group_sd=HalfNormal(1), correlation=LKJ(2))
    if continuous:
        return replace(
            shared,
            intercept=Normal(0, 2.5),
            effects=Normal(0, 2.5),
            interactions=Normal(0, 2.5),
            interaction_sd=HalfNormal(1),
            sigma=LogNormal(-0.5, 1),
        )
    # A table that switches between 1% and 99% needs a difference of 9 in log-odds.
    return replace(
        shared,
        intercept=Normal(0, 3),
        effects=Normal(0, 4),
        interactions=Normal(0, 6),
        interaction_sd=HalfNormal(3),
        # The cutpoints span about 6 in all, however many levels there are.
        gaps=Gamma(2, round(max(n_states - 1, 1) / 3, 2)),
    )
