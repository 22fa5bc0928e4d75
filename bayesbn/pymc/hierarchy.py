"""The priors of what a grouping column adds to a node, as `Hierarchy` describes it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import betaln

from bayesbn.arrays import Array
from bayesbn.families.response import Tensor
from bayesbn.model.coding import between_readout, sd_units
from bayesbn.model.labelled import Part, parts
from bayesbn.model.regression import Regression
from bayesbn.priors import HALF_LOG_2PI
from bayesbn.pymc.laws import Mapped
from bayesbn.pymc.ops import CorrelationFactors
from bayesbn.pymc.priors import Linear, add_positive, distribution, recoding, shape_of
from bayesbn.pymc.structures import across
from bayesbn.terms.hierarchy import Hierarchy


def add_hierarchy(node: Regression, hierarchy: Hierarchy) -> dict[str, Tensor]:
    """Add one grouping column's variables to the current model, and give them by `Part.key`."""
    layout = {part.kind: part for part in parts(node).values() if part.column == hierarchy.column}
    found, shape = dict[str, Tensor](), hierarchy.structure.shape_name or ""

    def mapped(kind: str, law: Any, *inputs: str) -> None:
        if part := layout.get(kind):
            given = (found[name] for name in inputs if name in found)
            found[kind] = law(node, hierarchy, part).add(part.name, *given, dims=tuple(part.coords))

    if (prior := hierarchy.sd_priors[0]) == hierarchy.sd_priors[-1]:
        found["group_sd"] = add_positive(layout["group_sd"], prior, sd_units(node, hierarchy))
    else:
        mapped("group_sd", Sds)
    mapped("correlation", Correlations)
    mapped(shape, Shape)
    mapped("between", Between)
    mapped("group_effect", GroupEffects, "group_sd", "correlation", shape, "between")
    mapped("group_aux_effect", AuxEffects, "group_sd", shape)
    return {layout[kind].key: variable for kind, variable in found.items()}


class Sds(Mapped):
    """The intercept's sd and then the others, which have another prior. The noise is their logs."""

    def __init__(self, node: Regression, hierarchy: Hierarchy, part: Part) -> None:
        self._priors, self._units = hierarchy.sd_priors, sd_units(node, hierarchy)
        self.label = "And".join(dict.fromkeys(type(prior).__name__ for prior in self._priors))

    def _both(self) -> list[Tensor]:
        pairs = zip(self._priors, (1, len(self._priors) - 1), strict=False)
        return [distribution(prior).dist(**vars(prior), size=n) for prior, n in pairs]

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw the logs of the standardised sds."""
        return pt.specify_shape(pt.log(pt.concatenate(self._both())), len(self._priors))

    def start(self, shape: Any) -> Tensor:
        """Start at typical sds."""
        return pt.as_tensor(np.log([prior.typical for prior in self._priors]))

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give their log-density."""
        (first, others), sds = self._both(), pt.exp(noise)
        return pm.logp(first, sds[:1]).sum() + pm.logp(others, sds[1:]).sum() + noise.sum()

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the sds in the user's units."""
        return self._units * pt.exp(noise)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        return pt.log(value / self._units)

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        return (noise + np.log(self._units)).sum()


class Shape(Mapped):
    """A structure's parameter: a beta variable, stretched to its range. The noise is its logit."""

    label = "Beta"

    def __init__(self, node: Regression, hierarchy: Hierarchy, part: Part) -> None:
        assert hierarchy.shape_prior is not None
        self._a, self._b = np.array(
            [hierarchy.shape_prior.alpha, hierarchy.shape_prior.beta], float
        )
        self._low = np.float64(hierarchy.structure.shape_low)

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw the logit."""
        return pm.math.logit(pm.Beta.dist(self._a, self._b))

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give its log-density."""
        return self._a * noise - (self._a + self._b) * pt.softplus(noise) - betaln(self._a, self._b)

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the parameter."""
        return self._low + (1 - self._low) * pt.sigmoid(noise)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        return pt.log(value - self._low) - pt.log1p(-value)

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        return np.log(1 - self._low) + noise - 2 * pt.softplus(noise)


class _Normal(Linear):
    """A linear map of standard normal scores."""

    label = "MvNormal"
    _noise_shape: tuple[int, ...]

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw scores."""
        return pm.Normal.dist(size=self._noise_shape)

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give their log-density."""
        return -(noise**2).sum() / 2 - np.float64(self._size * HALF_LOG_2PI)


class Between(_Normal):
    """The slopes of the groups' intercepts in their levels of the parents."""

    def __init__(self, node: Regression, hierarchy: Hierarchy, part: Part) -> None:
        self._noise_shape = shape_of(part)
        matrix = between_readout(node, hierarchy) * hierarchy.between_sd
        super().__init__(self._noise_shape, matrix, node.response.readout)

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Scale and recode the scores."""
        return self._recode(noise)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        return self._recode(value, inverse=True)

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        return self._log_volume(pt.constant(1.0, dtype="float64"))


class _ByLevel(_Normal):
    """Effects with a first axis of levels, given the column's sds and then any other variables.

    A structure may confine them to fewer dimensions than they have. Their density is then the one
    within those, and there are only as many scores.
    """

    shape: tuple[int, ...]

    def __init__(
        self, node: Regression, hierarchy: Hierarchy, part: Part, matrices: Sequence[Any], sds: Any
    ) -> None:
        self._hierarchy, self._units, self._sds = hierarchy, sd_units(node, hierarchy), sds
        self._across, self.shape = across(hierarchy.structure), shape_of(part)
        self._noise_shape = (hierarchy.structure.rank, *self.shape[1:])
        super().__init__(self._noise_shape, *matrices)

    def _scales(self, inputs: Sequence[Tensor]) -> Tensor:
        scales = inputs[0] / self._units
        return scales if np.array_equal(self._sds, range(len(self._units))) else scales[self._sds]

    def _shape(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[1] if self._hierarchy.shape_prior else None

    def _along_levels(self, change: Any, values: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        if self._hierarchy.structure.independent:
            return values
        series = values.reshape((-1, math.prod(self.shape[1:])))
        return change(series, self._shape(inputs)).reshape((-1, *self.shape[1:]))

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Make the scores covary across levels, and scale and recode them."""
        values = self._along_levels(self._across.effects, noise, inputs)
        return pt.specify_shape(self._recode(values * self._scales(inputs)), self.shape)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        values = self._recode(value, inverse=True) / self._scales(inputs)
        scores = self._along_levels(self._across.scores, values, inputs)
        return pt.specify_shape(scores, self._noise_shape)

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        each = self._across.log_volume(self._shape(inputs))
        return self._log_volume(self._scales(inputs)) + math.prod(self.shape[1:]) * each


class AuxEffects(_ByLevel):
    """What the groups add to the family's other parameters, on their links' scales."""

    def __init__(self, node: Regression, hierarchy: Hierarchy, part: Part) -> None:
        sds = hierarchy.aux_sd(np.arange(len(hierarchy.sd_priors)))
        super().__init__(node, hierarchy, part, [np.eye(hierarchy.n_aux), np.eye(1)], sds)


class GroupEffects(_ByLevel):
    """What the groups add to the coefficients, given any correlations or between terms too."""

    def __init__(self, node: Regression, hierarchy: Hierarchy, part: Part) -> None:
        matrices = node.response.unit * recoding(node, of=hierarchy), node.response.readout
        super().__init__(node, hierarchy, part, matrices, hierarchy.term_of)
        # The levels' means of the parents, centred, in the units that the between terms multiply.
        self._means = hierarchy.levels @ np.linalg.inv(between_readout(node, hierarchy))
        self._means *= node.response.unit

    def _expected(self, inputs: Sequence[Tensor]) -> Tensor:
        between = inputs[1 + bool(self._hierarchy.shape_prior)]
        return pt.dot(self._means, between.T)[..., None] * np.eye(self._hierarchy.width)[0]

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the effects, of which the between terms are part."""
        if self._hierarchy.correlated:
            noise = pt.dot(noise, _factor(self._hierarchy, inputs[1]).T)
        effects = super().backward(noise, *inputs)
        return effects + self._expected(inputs) if self._hierarchy.n_between else effects

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        value = value - self._expected(inputs) if self._hierarchy.n_between else value
        scores = super().forward(value, *inputs)
        if self._hierarchy.correlated:
            return pt.dot(scores, pt.linalg.inv(_factor(self._hierarchy, inputs[1])).T)
        return scores

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        total = super().log_jac_det(noise, *inputs)
        if self._hierarchy.correlated:
            total += self._size * pt.log(pt.diagonal(_factor(self._hierarchy, inputs[1]))).mean()
        return total


def _readout(hierarchy: Hierarchy) -> Array:
    return block_diag(*(term.readout for term in hierarchy.terms))


def _factor(hierarchy: Hierarchy, correlations: Tensor) -> Tensor:
    """Give the Cholesky factor for the contrasts, from the correlations that a user reads."""
    inverse, (rows, columns) = np.linalg.inv(_readout(hierarchy)), np.array(hierarchy.pairs).T
    lower = inverse @ pt.zeros(inverse.shape)[rows, columns].set(correlations) @ inverse.T
    return pt.linalg.cholesky(np.eye(hierarchy.width) + lower + lower.T)


class Correlations(Mapped):
    """The LKJ prior, held to zero correlation between the contrasts of one term.

    The noise fills a unit lower triangle. Making each term's rows orthonormal turns that into the
    Cholesky factor.
    """

    label = "LKJCorr"

    def __init__(self, node: Regression, hierarchy: Hierarchy, part: Part) -> None:
        self._hierarchy = hierarchy
        self._eta, self._pairs = node.priors.correlation.eta, tuple(np.array(hierarchy.pairs).T)
        self._same = same = 1.0 * (hierarchy.term_of == hierarchy.term_of[:, None])
        # The Jacobian from the noise to the correlations is a product of powers of the diagonal.
        self._powers = hierarchy.width - same.sum(axis=1) + 2 * np.triu(same).sum(axis=1)

    def _filled(self, noise: Tensor) -> Tensor:
        free = pt.as_tensor(np.eye(len(self._same)))[self._pairs].set(noise)
        root = pt.linalg.cholesky(free @ free.T * self._same)
        return pt.linalg.solve_triangular(root, free, lower=True)

    def _emptied(self, factor: Tensor) -> Tensor:
        return pt.linalg.solve_triangular(factor * self._same, factor, lower=True)[self._pairs]

    def noise(self, *inputs: Tensor) -> Tensor:
        """Draw partial correlations, and give the noise that has the same factor."""
        hierarchy, n = self._hierarchy, len(self._same)
        partial = 2 * pm.Beta.dist(hierarchy.shapes, hierarchy.shapes) - 1
        factor = CorrelationFactors()(partial, hierarchy.first, np.zeros(n * n))
        return pt.specify_shape(self._emptied(factor.reshape((n, n))), len(hierarchy.pairs))

    def log_noise(self, noise: Tensor) -> Tensor:
        """Give its log-density, which at zero is that of the partial correlations."""
        shapes = self._hierarchy.shapes
        constant = stats.beta.logpdf(0, shapes, shapes, -1, 2).sum()
        powers = self._powers + 2 * (self._eta - 1)
        return constant + (powers * pt.log(pt.diagonal(self._filled(noise)))).sum()

    def backward(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the correlations between the effects that a user reads."""
        factor = _readout(self._hierarchy) @ self._filled(noise)
        return (factor @ factor.T)[self._pairs]

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Invert `backward`."""
        return self._emptied(_factor(self._hierarchy, value))

    def log_jac_det(self, noise: Tensor, *inputs: Tensor) -> Tensor:
        """Give the log-Jacobian of `backward`."""
        n, terms = len(self._same), self._hierarchy.terms
        constant = sum((n - term.width) * np.linalg.slogdet(term.readout)[1] for term in terms)
        return constant + (self._powers * pt.log(pt.diagonal(self._filled(noise)))).sum()
