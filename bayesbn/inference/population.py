"""The distribution of one row from a new group, with that group's effects integrated out.

Given the parameters, nodes have independent effects, and a row reads each node's only once. So
that row's distribution is again a network on the same graph, whatever is missing from it, and
each node's effects are integrated on their own.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bayesbn.arrays import Array, log_mean
from bayesbn.families.builtin.gaussian import GAUSSIAN
from bayesbn.families.numeric import Numeric
from bayesbn.families.response import NUMPY, Maths, Response, Tensor
from bayesbn.inference.joint import Regressed
from bayesbn.model.regression import Regression
from bayesbn.terms.inputs import Inputs


@dataclass(frozen=True, eq=False)
class Effects:
    """A partially pooled node's population of groups and one new group, for each draw.

    Attributes
    ----------
    shared, aux
        The population's coefficients, and the auxiliaries, each as in `Regressed`.
    sd, factor
        Each term's sd across groups, and the Cholesky factor of any correlations.
    z
        Shape (predictor, random column, draw): the new group's standard normal scores.
    strides
        Like ``z``: random whole numbers, which set the lattice of `candidates`.
    """

    regression: Regression
    shared: Array
    aux: Array
    sd: Array
    factor: Array
    z: Array
    strides: Array

    def take(self, draws: Array | slice) -> "Effects":
        """Select draws."""
        arrays = (self.shared, self.aux, self.sd, self.factor, self.z, self.strides)
        return Effects(self.regression, *(array[..., draws] for array in arrays))

    def coefficients(self, z: Array) -> Array:
        """Turn (group, predictor, random column, draw) scores into those groups' coefficients."""
        coefficients, hierarchy = np.repeat(self.shared, len(z), axis=0), self.regression.hierarchy
        coefficients[:, :, : hierarchy.width] += hierarchy.effects(z, self.sd, self.factor)
        return coefficients

    def conditional(self, z: Array) -> Regressed:
        """Give the node's distribution in the groups that have some scores."""
        return Regressed(self.regression, self.coefficients(z), self.aux)

    def candidates(self, count: int) -> Array:
        """Give the scores of a prime number of groups, spread evenly, with ``z`` first.

        They are a shifted lattice: each is standard normal, and any could have been the first.
        """
        steps = np.multiply.outer(np.arange(count), 1 + self.strides % (count - 1)) % count
        scores = ndtri(np.clip((ndtr(self.z) + steps / count) % 1, 1e-16, 1 - 1e-16))
        scores[0] = self.z
        return scores

    def on_unknown(self, unknown: Array) -> Array:
        """Mark the (row, random column) pairs that multiply one of some (row, node) unknowns.

        A monotonic effect is marked too, since it multiplies its steps.
        """
        design = self.regression.design
        marked = np.column_stack([unknown[:, list(m)].any(axis=1) for m in design.inputs.monomials])
        marked = marked[:, design.feature_of[: self.regression.n_random]]
        return marked | np.isin(np.arange(marked.shape[1]), [whole for whole, *_ in design.steps])

    def free(self, z: Array, held: Array) -> Array:
        """Give the part of (any, random column, draw) scores that the ``held`` effects ignore."""
        if not (self.regression.hierarchy.correlated and held.any()):
            return z * ~held[:, None]
        basis = np.linalg.qr(self.factor[held].T)[0]
        return z - np.einsum("dih,ghd->gid", basis, np.einsum("dih,gid->ghd", basis, z))

    def loadings(self, x: Array, held: Array) -> Array:
        """Give a predictor's slopes in the free scores, for (any, random column, draw) designs."""
        return self.free(self.regression.hierarchy.loadings(x, self.sd, self.factor), held)


class _Mixture(Response):
    """An equal mixture of a response, whose predictors come one component after another."""

    def __init__(self, response: Any, count: int) -> None:
        self._response, self._count, self.discrete = response, count, response.discrete
        if not self.discrete:
            self.from_line, self.to_line = response.from_line, response.to_line
            self.snap = response.snap

    def _split(self, eta: Array, aux: Array) -> tuple[Array, Array]:
        return eta.reshape(self._count, -1, *eta.shape[1:]).swapaxes(0, 1), aux[:, None]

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
        return _Mixture(self.effects.regression.response, self.count)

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
        groups = self.effects.conditional(self.effects.candidates(self.count))
        stacked = groups.coefficients.reshape(1, -1, *groups.coefficients.shape[2:])
        return replace(groups, coefficients=stacked).at(group, codes)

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
    ``held`` is shaped (pattern of gaps, random column), and a row's group code is its pattern.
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
        return 1 + self.effects.regression.n_random

    def at(self, group: Array, codes: Array) -> tuple[Array, Array]:
        """Give the slopes of the mean and of the loadings."""
        effects, design, width = self.effects, self.effects.regression.design, self.breadth - 1
        slopes = np.empty((len(self.inputs), 1 + width, len(codes), effects.z.shape[-1]))
        kinds, kind_of = np.unique(self.held[group], axis=0, return_inverse=True)
        for kind, held in enumerate(kinds):
            members = np.flatnonzero(kind_of == kind)
            centre = effects.conditional((effects.z - effects.free(effects.z, held))[None])
            slopes[:, :1, members] = centre.at(group[members], codes[members])[0]
            rows = design.rows(codes[members])[:, :width, None]
            for index, feature in enumerate(slopes):
                own = rows * (design.feature_of[:width, None] == index)
                feature[1:, members] = effects.loadings(own, held).swapaxes(0, 1)
        return slopes, centre.aux_at(group, codes)

    def take(self, draws: Array | slice) -> "Widened":
        """Select draws."""
        return Widened(self.effects.take(draws), self.held)
