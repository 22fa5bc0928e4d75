"""A node's distribution in one row of a new group, with that group's effects integrated out.

Given the parameters and its parents' levels, a node's effects are its own, and a row reads them
only once. So that row's distribution is again a network on the same graph, whatever is missing.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesbn.arrays import Array, log_mean
from bayesbn.families.builtin.gaussian import GAUSSIAN
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import NUMPY, Maths, Response, Tensor
from bayesbn.inference.effects import Effects
from bayesbn.inference.joint import Regressed
from bayesbn.terms.inputs import Inputs


class _Mixture(Response):
    """An equal mixture of a response, whose predictors come one component after another.

    So do its auxiliaries, if they ``vary``. Any side columns follow them.
    """

    def __init__(self, response: Any, count: int, vary: bool) -> None:
        self._varying = count * response.n_aux * vary
        self._response, self._count, self.discrete = response, count, response.discrete
        if not self.discrete:
            self.from_line, self.to_line = response.from_line, response.to_line
            self.snap = response.snap

    def _split(self, eta: Array, aux: Array) -> tuple[Array, Array]:
        def split(values: Array) -> Array:
            return values.reshape(self._count, -1, *values.shape[1:]).swapaxes(0, 1)

        if not self._varying:
            return split(eta), aux[:, None]
        own, sides = split(aux[: self._varying]), aux[self._varying :, None]
        return split(eta), np.concatenate([own, np.repeat(sides, self._count, axis=1)])

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        return log_mean(self._response.log_prob(*self._split(eta, aux), value), axis=1)

    def mean(self, eta: Array, aux: Array) -> Array:
        return self._response.mean(*self._split(eta, aux)).mean(axis=0)

    def cdf(self, eta: Array, aux: Array, value: Array) -> Array | None:
        each = self._response.cdf(*self._split(eta, aux), value)
        return None if each is None else each.mean(axis=0)

    def log_between(self, eta: Array, aux: Array, low: Array, high: Array) -> Array:
        return log_mean(self._response.log_between(*self._split(eta, aux), low, high), axis=0)


@dataclass(frozen=True, eq=False)
class Averaged:
    """A node that is not Gaussian, averaged over candidate groups: unbiased over the draws."""

    effects: Effects
    count: int

    @property
    def response(self) -> Response:
        """The mixture over the candidates."""
        return _Mixture(self.effects.regression.response, self.count, bool(self.effects.n_aux))

    @property
    def inputs(self) -> Inputs:
        """The design's inputs."""
        return self.effects.regression.design.inputs

    @property
    def breadth(self) -> int:
        """The candidates."""
        return self.count

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Give every candidate's slopes."""
        base, (_, effects, log_aux) = self.effects.base, self.effects.candidates(self.count)
        stacked, plain = (
            np.repeat(base.coefficients, self.count, axis=0),
            replace(base, deviations=()),
        )
        stacked[:, :, self.effects.columns] += effects
        stacked = stacked.reshape(1, -1, *stacked.shape[2:])
        slopes = Regressed(base.regression, stacked, base.aux).at(group, codes)[0]
        own, aux = base.at(group, codes)
        if base.deviations:
            slopes += np.tile(own - plain.at(group, codes)[0], (1, self.count, 1, 1))
        if self.effects.n_aux:
            aux = np.repeat(aux[None], self.count, axis=0)
            aux[:, : self.effects.n_aux] *= np.exp(log_aux[:, :, None])
            aux = aux.reshape(-1, *aux.shape[2:])
        return slopes, aux

    def take(self, draws: Array | slice) -> "Averaged":
        """Select draws."""
        return Averaged(self.effects.take(draws), self.count)


class _Loaded(Numeric):
    """A normal whose predictors are its mean and then its slopes in standard normal noise."""

    def log_prob(self, eta: Tensor, aux: Tensor, value: Tensor, maths: Maths = NUMPY) -> Tensor:
        return super().log_prob(*_widened(eta, aux), value)

    def log_between(self, eta: Array, aux: Array, low: Array, high: Array) -> Array:
        return super().log_between(*_widened(eta, aux), low, high)


def _widened(eta: Array, aux: Array) -> tuple[Array, Array]:
    return eta[:1], np.sqrt(aux**2 + (eta[1:] ** 2).sum(axis=0))


@dataclass(frozen=True, eq=False)
class Widened:
    """A Gaussian node with its effects integrated in closed form.

    A slope on an unknown value would make the variance depend on that value. Such effects are
    ``held`` at the new group's, which is unbiased over the draws and keeps the node linear.
    So is the effect on its sd. ``held`` is shaped (group code, varying column).
    """

    effects: Effects
    held: Array
    response = _Loaded(GAUSSIAN)

    @property
    def inputs(self) -> Inputs:
        """The design's inputs."""
        return self.effects.regression.design.inputs

    @property
    def breadth(self) -> int:
        """The mean and the loadings."""
        return 1 + sum(hierarchy.width for hierarchy, _ in self.effects.new)

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Give the slopes of the mean and of the loadings."""
        effects, design, width = self.effects, self.effects.regression.design, self.breadth - 1
        slopes = np.empty((len(self.inputs), 1 + width, len(codes), effects.z.shape[-1]))
        kinds, kind_of = np.unique(self.held[group], axis=0, return_inverse=True)
        for kind, held in enumerate(kinds):
            members = np.flatnonzero(kind_of == kind)
            centre = effects.conditional(effects.z - effects.free(effects.z[None], held))
            slopes[:, :1, members] = centre.at(group[members], codes[members])[0]
            rows = design.rows(codes[members])[:, :, None]
            for index, feature in enumerate(slopes):
                own = effects.loadings(rows * (design.feature_of[:, None] == index))
                feature[1:, members] = effects.free(own, held).swapaxes(0, 1)
        return slopes, centre.response.sd(centre.aux_at(group, codes))[None]

    def take(self, draws: Array | slice) -> "Widened":
        """Select draws."""
        return Widened(self.effects.take(draws), self.held)
