"""Linear regression. The one auxiliary parameter is the residual standard deviation."""

from math import log, pi
from typing import Any

import numpy as np

from bayesbn.arrays import Array
from bayesbn.families.base import NUMPY, Family, Maths, Tensor
from bayesbn.jit import inner

HALF_LOG_2PI = 0.5 * log(2 * pi)


class Gaussian(Family):
    """A continuous node."""

    name, code, discrete, aux_prior, aux_name = "gaussian", 2, False, "sigma", "sigma"

    def n_predictors(self, n_states: int) -> int:
        """Count the mean."""
        return 1

    def n_aux(self, n_states: int) -> int:
        """Count the residual standard deviation."""
        return 1

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        """Give the normal log-density."""
        return -0.5 * ((value - eta) / aux) ** 2 - (maths.xp.log(aux) + HALF_LOG_2PI)

    def draw(self, eta: Array, aux: Array, rng: np.random.Generator) -> Array:
        """Draw normal values."""
        return rng.normal(eta, aux)[0]

    def observe(self, pm: Any, name: str, eta: Tensor, aux: Tensor, maths: Maths, **kw: Any) -> Any:
        """Add a normal variable."""
        return pm.Normal(name, eta[0], aux[0], **kw)


@inner
def forward(eta: Array, sigma: float, value: Array, cells: Array, kept: Array) -> None:
    """Fill ``cells`` (1, point) with log-densities, and ``kept`` with scaled residuals."""
    constant, inverse = log(sigma) + HALF_LOG_2PI, 1.0 / sigma
    for i in range(len(value)):
        kept[0, i] = (value[i] - eta[0, i]) * inverse
        cells[0, i] = -0.5 * kept[0, i] * kept[0, i] - constant


@inner
def backward(counts: Array, sigma: float, kept: Array, d_eta: Array, d_sigma: Array) -> None:
    """Turn expected counts into the gradient. That in a value is minus that in its mean."""
    total, inverse = 0.0, 1.0 / sigma
    for i in range(counts.shape[1]):
        d_eta[0, i] = counts[0, i] * kept[0, i] * inverse
        total += counts[0, i] * (kept[0, i] * kept[0, i] - 1.0)
    d_sigma[0] += total * inverse
