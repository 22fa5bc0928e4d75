"""The variables that hold a node's missing and censored numbers, for NUTS to sample."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesbn.arrays import Array
from bayesbn.families.response import Tensor
from bayesbn.families.support import LINKS
from bayesbn.inference.cases import Cases
from bayesbn.model.regression import Regression
from bayesbn.priors import HALF_LOG_2PI
from bayesbn.pymc.conditional import FORWARD
from bayesbn.pymc.laws import Mapped
from bayesbn.pymc.names import missing_names

_LABELS = {"identity": "Normal", "log": "LogNormal", "logit": "LogitNormal"}


def censored_at(node: Regression, cases: Cases) -> Array:
    """Give the time that each row's unknown value lies above, or 0 if it is not censored."""
    if node.node not in cases.bounds:
        return np.zeros(len(cases))
    return np.maximum(node.variable.centre + node.variable.scale * cases.bounds[node.node][:, 0], 0)


class Reference(Mapped):
    """A prior that roughly covers a column: normal on the scale of its support's link.

    Attributes
    ----------
    rows, times
        The rows whose values are unknown, and where each is censored.
    """

    by_row = True

    def __init__(self, node: Regression, cases: Cases) -> None:
        response: Any = node.response
        self.rows = np.flatnonzero(cases.unknown[:, node.node])
        self.times, self._names = censored_at(node, cases)[self.rows], missing_names(node)
        self._link, self.label = response.support.link, _LABELS[response.support.link]
        self._origin, self._sd = np.array(response.line, float)
        low, high = np.array(node.variable.bounds or (0, 1), float)
        self._low, self._width = low + self.times, high - low

    def add_values(self) -> Tensor:
        """Add its variable to the current model."""
        name, dim = self._names
        pm.modelcontext(None).add_coord(dim, self.rows.tolist())
        return self.add(name, dims=(dim,))

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw scores."""
        return pm.Normal.dist(size=len(self.rows))

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give their log-density."""
        return -(noise**2) / 2 - np.float64(HALF_LOG_2PI)

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the values."""
        inverse = LINKS[self._link].inverse
        return self._low + self._width * inverse(self._origin + self._sd * noise, pt)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        return (FORWARD[self._link]((value - self._low) / self._width) - self._origin) / self._sd

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        x = self._origin + self._sd * noise
        log_slope = pt.zeros_like(x) if self._link == "identity" else x
        if self._link == "logit":
            log_slope = x - 2 * pt.softplus(x)
        return log_slope + np.log(self._sd * self._width)
