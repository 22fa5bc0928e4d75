"""Prior distributions, as plain data. Names and arguments are PyMC's."""

import math
from dataclasses import astuple, dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bayesbn.arrays import Array
from bayesbn.errors import ModelError

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


@dataclass(frozen=True, repr=False)
class Prior:
    """Base of the prior distributions."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            number = isinstance(value, Real) and math.isfinite(value)
            if not number or (name != "mu" and float(value) <= 0):
                need = "finite" if name == "mu" else "positive"
                raise ModelError(
                    f"{type(self).__name__}'s {name} must be a {need} number, not {value!r}."
                )
            object.__setattr__(self, name, float(value))

    def __repr__(self) -> str:
        numbers = (repr(value).removesuffix(".0") for value in astuple(self))
        return f"{type(self).__name__}({', '.join(numbers)})"


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """Normal prior for a coefficient, with mean ``mu`` and standard deviation ``sigma``."""

    mu: float = 0.0
    sigma: float = 1.0


@dataclass(frozen=True, repr=False)
class StudentT(Prior):
    """Student-t prior for a coefficient: ``nu`` degrees of freedom, centre ``mu``, scale ``sigma``.

    The coefficients of one term are jointly multivariate t. So every difference between two states
    has this prior, whatever the order of the states.
    """

    nu: float
    mu: float = 0.0
    sigma: float = 1.0


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """Prior for correlations, with density proportional to ``det(R) ** (eta - 1)``."""

    eta: float = 2.0


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """Beta prior for a share or, stretched to its range, an autocorrelation."""

    alpha: float = 1.0
    beta: float = 1.0


def log_student(squares: Any, size: Any, nu: Any) -> tuple[Any, Any]:
    """Give a standard multivariate t's log-density, but for its constant, and that one's slope.

    ``squares`` is the sum of the squares of its ``size`` values.
    """
    half = (nu + size) / 2
    return -half * np.log1p(squares / nu), -half / (nu + squares)


def student_constant(size: int, nu: float) -> float:
    """Give the constant that `log_student` leaves out, less that of a standard normal."""
    return math.lgamma((nu + size) / 2) - math.lgamma(nu / 2) - size / 2 * math.log(nu / 2)


class Form(NamedTuple):
    """The coefficients of `log_positive`, of which every positive prior is a case."""

    constant: float
    power: float = 0.0
    rate: float = 0.0
    square: float = 0.0
    log_square: float = 0.0
    log_centre: float = 0.0
    tail: float = 0.0
    tail_rate: float = 0.0


def log_positive(value: Any, log_value: Any, form: Any) -> tuple[Any, Any, Any]:
    """Give the log-density of a positive value's logarithm, its slope, and minus its curvature."""
    linear, square, excess = form[2] * value, form[3] * value * value, log_value - form[5]
    far = form[7] * value * value
    return (
        form[0]
        + form[1] * log_value
        - (linear + square + form[4] * excess * excess + form[6] * np.log1p(far)),
        form[1] - linear - 2 * (square + form[4] * excess + form[6] * far / (1 + far)),
        linear + 4 * square + 2 * form[4] + 4 * form[6] * far / (1 + far) ** 2,
    )


@dataclass(frozen=True, repr=False)
class Positive(Prior):
    """Base of the priors for positive parameters."""

    @property
    def form(self) -> Form:
        """Its density."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values."""
        raise NotImplementedError

    @property
    def typical(self) -> float:
        """A value from its bulk."""
        form = self.form
        if form.log_square or form.rate:
            return math.exp(form.log_centre) if form.log_square else form.power / form.rate
        return 0.5 / math.sqrt(2 * (form.square + form.tail * form.tail_rate))

    def log_density(self, value: Array) -> Array:
        """Give the log-density of some values."""
        log_value = np.log(np.maximum(value, 1e-300))
        return log_positive(value, log_value, self.form)[0] - log_value


@dataclass(frozen=True, repr=False)
class HalfNormal(Positive):
    """Half-normal prior for a positive parameter, with scale ``sigma``."""

    sigma: float = 1.0

    @property
    def form(self) -> Form:
        """Its density."""
        return Form(math.log(2 / self.sigma) - HALF_LOG_2PI, 1, square=0.5 / self.sigma**2)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values."""
        return np.abs(rng.normal(0, self.sigma, shape))


@dataclass(frozen=True, repr=False)
class HalfStudentT(Positive):
    """Half-t prior for a positive parameter, with ``nu`` degrees of freedom and scale ``sigma``."""

    nu: float
    sigma: float = 1.0

    @property
    def form(self) -> Form:
        """Its density."""
        constant = HalfNormal(self.sigma).form.constant + student_constant(1, self.nu)
        return Form(constant, 1, tail=(self.nu + 1) / 2, tail_rate=1 / (self.nu * self.sigma**2))

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values."""
        return self.sigma * np.abs(rng.standard_t(self.nu, shape))


@dataclass(frozen=True, repr=False)
class LogNormal(Positive):
    """Prior for a positive parameter whose logarithm is ``Normal(mu, sigma)``."""

    mu: float = 0.0
    sigma: float = 1.0

    @property
    def form(self) -> Form:
        """Its density."""
        constant = -math.log(self.sigma) - HALF_LOG_2PI
        return Form(constant, log_square=0.5 / self.sigma**2, log_centre=self.mu)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values."""
        return rng.lognormal(self.mu, self.sigma, shape)


@dataclass(frozen=True, repr=False)
class Exponential(Positive):
    """Exponential prior for a positive parameter, with rate ``lam``."""

    lam: float = 1.0

    @property
    def form(self) -> Form:
        """Its density."""
        return Gamma(1, self.lam).form

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values."""
        return rng.exponential(1 / self.lam, shape)


@dataclass(frozen=True, repr=False)
class Gamma(Positive):
    """Gamma prior for a positive parameter, with shape ``alpha`` and rate ``beta``."""

    alpha: float
    beta: float

    @property
    def form(self) -> Form:
        """Its density."""
        constant = self.alpha * math.log(self.beta) - math.lgamma(self.alpha)
        return Form(constant, self.alpha, self.beta)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw values."""
        return rng.gamma(self.alpha, 1 / self.beta, shape)
