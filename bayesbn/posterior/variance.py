"""How the variance that a node's parents leave is shared among grouping columns and rows."""

from collections.abc import Callable

import numpy as np
from scipy.special import polygamma

from bayesbn.arrays import Array
from bayesbn.errors import ModelError
from bayesbn.families.builtin.beta import shapes
from bayesbn.families.numeric import Numeric
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

_LOGISTIC = np.pi**2 / 3
# Each family's variance on the scale of its link, from its parameters. A count's is the usual
# lognormal approximation, and a share of trials has that of one trial.
_RESIDUAL: dict[str, Callable[..., Array | float]] = {
    "gaussian": lambda sigma, **_: sigma**2,
    "lognormal": lambda sigma, **_: sigma**2,
    "student_t": lambda sigma, nu, **_: sigma**2 * nu / np.maximum(nu - 2, 1e-12),
    "gamma": lambda shape, **_: polygamma(1, shape),
    "weibull": lambda shape, **_: np.pi**2 / 6 / shape**2,
    "beta": lambda logit_mu, phi, **_: polygamma(1, shapes(logit_mu, phi)).sum(axis=0),
    "poisson": lambda mu, **_: np.log1p(1 / mu),
    "negative_binomial": lambda mu, alpha, **_: np.log1p(1 / mu + 1 / alpha),
    "binomial": lambda **_: _LOGISTIC,
    "beta_binomial": lambda **_: _LOGISTIC,
}


def variance_shares(node: Regression, draws: Parameters) -> dict[str, Array]:
    """Give each draw's shares by grouping column, and last the residual's."""
    if not node.hierarchies:
        raise ModelError(
            f"{node.name!r} is not partially pooled, so it has no variance between groups to "
            "share out. Give the network a group column, and the node pooling='partial'."
        )
    pairs = zip(node.hierarchies, draws.groups, strict=True)
    found = {h.column: (node.response.unit * own.sd[0]) ** 2 for h, own in pairs}
    name, between = "residual", np.sum(list(found.values()), axis=0)
    while name in found:
        name += "_"
    found[name] = _residual(node, draws, between)
    return {name: own / sum(found.values()) for name, own in found.items()}


def _residual(node: Regression, draws: Parameters, between: Array) -> Array:
    response = node.response
    if not isinstance(response, Numeric):
        return np.full(len(between), _LOGISTIC)
    if (variance := _RESIDUAL.get(response.family.base.name)) is None:
        raise ModelError(
            f"The family {response.family.name!r} has no known variance on the scale of its link. "
            f"group_scales({node.name!r}) gives the sds between groups."
        )
    # A count's mean is that over all groups, at the usual exposure.
    eta = draws.coefficients[0, 0, 0] + between / 2 * response.family.counts
    if "exposure" in response.sides:
        eta = eta + np.log(response.sides["exposure"][0])
    by_stratum = [variance(**response.parameters(eta, aux)) for aux in draws.aux[0]]
    return sum(by_stratum) / len(by_stratum) + np.zeros(len(between))
