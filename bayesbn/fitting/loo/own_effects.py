"""Integrating the effects of a sequence's own level out of its likelihood, by importance sampling.

Candidates come from a normal that was fitted to the level's posterior, mixed with the prior. Their
weighted mean likelihood is unbiased. If the draw's own effects are one of the candidates, it is the
reciprocal that is unbiased, as LOO needs. A poor normal costs precision, never correctness.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesbn.arrays import Array
from bayesbn.fitting.loo.levels import LevelPrior
from bayesbn.fitting.loo.unconstrained import Measured
from bayesbn.inference.joint import Regressed
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

_LEAST_SD = 1e-6


class Effects:
    """Some levels' effects on one node, as (level, effect, draw) scores in their prior.

    That is the prior given all other parameters, with ``mean`` and ``sd`` in the units of the
    level's own coefficients, which are what its rows measure.
    """

    def __init__(
        self,
        node: Regression,
        column: str,
        draws: Parameters,
        levels: Array,
        rng: np.random.Generator,
    ) -> None:
        prior = LevelPrior(node, column, draws)
        lattice = prior.lattice(levels, 2)
        sds = lattice.sds * prior.movable(levels)[:, None, None]
        self._lattice = replace(lattice, sds=sds)
        # An effect that cannot move gets a score that nothing reads.
        self.scores = np.where(sds > 0, lattice.scores, rng.standard_normal(lattice.scores.shape))
        hierarchy, own = node.hierarchies[lattice.index], draws.groups[lattice.index]
        deviations, sd = own.deviations(hierarchy)[levels], own.sd[hierarchy.term_of]
        uncorrelated = sd * hierarchy.scores(deviations, own.sd, own.factor) - deviations
        values = draws.coefficients[:, :, hierarchy.columns] + own.effects[levels] + uncorrelated
        aux = own.aux[levels] + np.log(draws.aux[:, :, : hierarchy.n_aux]).mean(axis=1)
        self.values = np.hstack([values.reshape(len(levels), -1, sd.shape[-1]), aux])
        sd = np.vstack([np.tile(sd, (node.n_predictors, 1)), hierarchy.aux_sd(own.sd)])
        self.sd = np.maximum(sd * sds, _LEAST_SD)
        self.mean = self.values - self.sd * self.scores

    def frame(self, measured: Measured) -> tuple[Array, Array]:
        """Give the mean and the sd of each score, once the level has been measured."""
        centre, spread = measured.posterior(self.mean, self.sd, np.ones(1))
        return (centre - self.mean) / self.sd, spread / self.sd

    def conditional(self, node: Regression, scores: Array) -> Regressed:
        """Give the distribution of the node, or of one that is tied to it, at other scores."""
        return replace(self._lattice, node=node).at(scores)


@dataclass(frozen=True, eq=False)
class Posterior:
    """For each level, a normal distribution of its scores that follows the other parameters.

    In the `Effects.frame` it has a ``mean``, and ``sds`` along some ``axes``.
    """

    measured: Measured
    mean: Array
    axes: Array
    sds: Array

    @classmethod
    def fit(cls, effects: Effects) -> "Posterior":
        """Fit it to the draws of a fit that had the levels' rows."""
        measured = Measured.fit(effects.values, effects.mean, effects.sd, np.ones(1))
        centre, spread = effects.frame(measured)
        points = (effects.scores - centre) / spread
        (_, width, n), mean = points.shape, points.mean(axis=-1, keepdims=True)
        variances, axes = np.linalg.eigh((points - mean) @ (points - mean).swapaxes(1, 2) / n)
        sds = np.sqrt(variances.clip(1e-6))[..., None]
        # Chance alone scatters them this far (Marchenko and Pastur).
        return cls(measured, mean, axes, np.where(abs(sds - 1) < 1.2 * (width / n) ** 0.5, 1, sds))

    def take(self, levels: Array) -> "Posterior":
        """Select levels."""
        measured = Measured(self.measured.value[levels], self.measured.precision[levels])
        return Posterior(measured, self.mean[levels], self.axes[levels], self.sds[levels])


class Candidates:
    """The mixture of a `Posterior` and, with some ``share``, the prior."""

    def __init__(self, effects: Effects, posterior: Posterior, share: float) -> None:
        self.effects, self._normal, self._share = effects, posterior, share
        self._centre, self._spread = effects.frame(posterior.measured)
        self._log_volume = (np.log(self._spread) + np.log(posterior.sds)).sum(axis=1)

    def draw(self, count: int, fitted: bool, rng: np.random.Generator) -> Iterator[Array]:
        """Yield candidates for each level and draw. If it was ``fitted``, the first is its own.

        They go round the mixture in even steps. Independent ones would at times all come from the
        prior, and that gives weights so heavy a tail that their mean comes out too low.
        """
        own, share = self._normal, self._share
        place = rng.random(self._centre[:, :1].shape)
        if fitted:
            yield (scores := self.effects.scores)
            of_prior = rng.random(place.shape) < share * np.exp(self.log_weights(scores))[:, None]
            place = np.where(of_prior, share * place, share + (1 - share) * place)
        for candidate in range(fitted, count):
            noise = rng.standard_normal(self._centre.shape)
            normal = self._centre + self._spread * (own.mean + own.axes @ (own.sds * noise))
            yield np.where((place + candidate / count) % 1 < share, noise, normal)

    def log_weights(self, scores: Array) -> Array:
        """Give the (level, draw) log of the prior's density over the mixture's."""
        own = self._normal
        noise = own.axes.swapaxes(1, 2) @ ((scores - self._centre) / self._spread - own.mean)
        ratio = (scores**2 - (noise / own.sds) ** 2).sum(axis=1) / 2 - self._log_volume
        return -np.logaddexp(np.log(self._share), np.log1p(-self._share) + ratio)
