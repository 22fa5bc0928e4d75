"""Randomised quantile residuals (Dunn and Smyth, 1996): standard normal if the family is right."""

import numpy as np
from scipy.special import ndtri

from bayesbn.arrays import Array
from bayesbn.families.numeric import Numeric

_REPLICAS, _LEAST_CHANCE = 200, 1e-15


def normal_scores(
    response: Numeric, eta: Array, aux: Array, value: Array, step: float, rng: np.random.Generator
) -> Array:
    """Give the residuals of standardised values that were rounded to some ``step``."""
    support, jitter = response.support, rng.random(len(value))
    if not support.whole:
        # Undoing the rounding keeps a column of whole numbers from looking like many humps.
        low, high = (np.array([support.low, support.high]) - response.centre) / response.scale
        value = value + (jitter - 0.5) * np.minimum(step, np.minimum(value - low, high - value))
    if response.linear:
        return (value - eta[0]) / response.sd(aux)
    if (chance := response.cdf(eta, aux, value)) is None:
        chance = _rank(replicas(response, eta, aux, _REPLICAS, rng), value, rng)
    elif response.family.hurdle:
        chance = np.where(response.is_zero(value), jitter, 1) * chance
    elif support.whole:
        chance = chance - jitter * np.exp(response.log_observed(eta, aux, value))
    return ndtri(np.clip(chance, _LEAST_CHANCE, 1 - _LEAST_CHANCE))


def zero_chances(
    response: Numeric, eta: Array, aux: Array, value: Array, step: float
) -> tuple[Array, Array]:
    """Tell which values round to zero at some ``step``, and give each row's chance of that."""
    zero = np.full(len(value), -response.centre / response.scale)
    if response.support.whole:
        return response.is_zero(value), np.exp(response.log_observed(eta, aux, zero))
    chances = np.exp(response.log_between(eta, aux, zero - step / 2, zero + step / 2))
    return np.abs(value - zero) <= step / 2, chances


def replicas(
    response: Numeric, eta: Array, aux: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw each row's value some number of times: (replica, row)."""
    return response.draw(np.repeat(eta[:, None], count, axis=1), aux[:, None], rng)


def _rank(drawn: Array, value: Array, rng: np.random.Generator) -> Array:
    """Place each value among its replicas, as a share. With ties broken at random it is uniform."""
    below, tied = (drawn < value).sum(axis=0), (drawn == value).sum(axis=0)
    return (below + rng.random(len(value)) * (tied + 1)) / (len(drawn) + 1)
