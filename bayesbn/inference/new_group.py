"""A group that was not fitted: a draw from the population, which evidence updates."""

import warnings
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesbn.arrays import Array, distinct, members_of
from bayesbn.errors import AccuracyWarning
from bayesbn.inference.cases import Cases, require_possible
from bayesbn.inference.joint import Joint, Regressed
from bayesbn.inference.marginal import Marginal
from bayesbn.inference.population import Averaged, Effects, Widened
from bayesbn.inference.simulation import complete_cases
from bayesbn.model.parameters import Parameters
from bayesbn.model.regression import Regression

# Any number of candidates is unbiased. More only lessen the noise, so costly rows get fewer.
CANDIDATES, _FEWER_CANDIDATES, _MANY_ROWS = 17, 5, 8
# The values drawn for gaps only steer the update, so they need less care than imputations.
_TOLERANCE, _PROPOSALS = 0.01, 32
_LEAST_SHARE = 0.02


def effects_of(node: Regression, draws: Parameters, z: Array) -> Effects:
    """Give a partially pooled node's population, and the new group that has some scores."""
    strides = np.random.default_rng(node.node).integers(2**30, size=z.shape, dtype=np.int32)
    return Effects(node, draws.shared, draws.aux, draws.group_sd, draws.factor, z, strides)


@dataclass(frozen=True, eq=False)
class Population:
    """The groups that a network could be asked about, and one of them for each draw.

    Attributes
    ----------
    joint
        The distribution in the drawn group, under all the draws.
    effects
        What varies between groups, by node.
    kept
        The draws that answers are wanted for. A thinned model keeps the others too, so that
        evidence leads it to the same groups.
    warns
        Whether to warn of evidence that few draws allow.
    """

    joint: Joint
    effects: dict[int, Effects]
    seed: int
    kept: Array
    warns: bool = True

    @classmethod
    def of(
        cls, joint: Joint, nodes: Sequence[Regression], draws: Sequence[Parameters], seed: int
    ) -> "Population":
        """Draw the new group that a seed stands for."""
        conditionals, effects = list(joint.conditionals), {}
        for node in (node for node in nodes if node.n_random):
            rng = np.random.default_rng([seed, zlib.crc32(node.name.encode())])
            z = rng.standard_normal((node.n_predictors, node.n_random, joint.n_draws))
            effects[node.node] = effects_of(node, draws[node.node], z)
            conditionals[node.node] = effects[node.node].conditional(z[None])
        joint = replace(joint, conditionals=tuple(conditionals))
        return cls(joint, effects, seed, np.arange(joint.n_draws))

    @property
    def breadth(self) -> int:
        """The numbers that `given` holds for each row and draw."""
        return sum(effects.shared[..., 0].size for effects in self.effects.values())

    def integrated(self, cases: Cases, candidates: int = CANDIDATES) -> tuple[Joint, Cases]:
        """Give a joint and cases in which each case is the only row of a group of its own.

        A node without pooling has no population, and keeps the parameters of each case's group.
        """
        conditionals = list(self.joint.conditionals)
        grouped = np.flatnonzero(cases.active.any(axis=0) & cases.structure.grouped)
        apart = [node for node in grouped.tolist() if node not in self.effects]
        gaps = np.packbits(cases.unknown, axis=1).T
        first, pattern = distinct([cases.group * bool(apart), *gaps], len(cases))
        for node in apart:
            own, group = conditionals[node], cases.group[first]
            if isinstance(own, Regressed) and own.regression.n_units > 1:
                conditionals[node] = Regressed(
                    own.regression, own.coefficients[group], own.aux[group]
                )
        for node, effects in self.effects.items():
            if not effects.regression.response.linear:
                conditionals[node] = Averaged(effects, candidates)
            else:
                conditionals[node] = Widened(effects, effects.on_unknown(cases.unknown[first]))
        return replace(self.joint, conditionals=tuple(conditionals)), replace(cases, group=pattern)

    def given(self, evidence: Cases) -> tuple[Joint, Array]:
        """Draw the group again given each case, changing it as little as the evidence allows.

        The gaps are drawn with the effects integrated out. Given a whole row, each node's
        effects then have a posterior of their own. Last, the draws are resampled by the
        evidence's probability, since it also tells of the population.

        Returns
        -------
        joint
            With a group for each case.
        picks
            Shape (case, kept draw): which of the joint's draws stands for each.
        """
        costly = len(evidence) > _MANY_ROWS or evidence.unknown.any()
        count = _FEWER_CANDIDATES if costly else CANDIDATES
        joint, cases = self.integrated(evidence, count)
        marginal = Marginal(joint, cases, _TOLERANCE, open_ended=True)
        log_weights, rng = marginal.log_prob(), np.random.default_rng(self.seed)
        require_possible(log_weights.max(axis=1), cases.names)
        if self.warns:
            warn_if_unusual(log_weights)
        picks = _resample(log_weights, rng)[:, self.kept]
        values = complete_cases(joint, cases, rng, marginal, _PROPOSALS).swapaxes(0, 1)
        conditionals = list(self.joint.conditionals)
        for node, effects in self.effects.items():
            if len(rows := np.flatnonzero(cases.active[:, node])):
                rng, z = np.random.default_rng([self.seed, node]), effects.z[None]
                z = np.repeat(z, len(cases), axis=0)
                if not effects.regression.response.linear:
                    z[rows] = _choose_candidate(effects, values[rows], count, rng)
                else:
                    held = effects.on_unknown(cases.unknown[rows])
                    z[rows] = _condition_normal(effects, values[rows], held, rng)
                conditionals[node] = effects.conditional(z)
        return replace(self.joint, conditionals=tuple(conditionals)), picks


def _regression_rows(effects: Effects, values: Array) -> tuple[Array, Array, Array]:
    """Give the design, the auxiliaries and the node's value for whole (row, draw, node) rows."""
    node, (n_rows, n_draws, _) = effects.regression, values.shape
    design, stratum = node.design_rows(values.reshape(n_rows * n_draws, -1))
    aux = effects.aux[0].swapaxes(0, 1)[:, stratum.reshape(n_rows, -1), np.arange(n_draws)]
    aux = node.design.inputs.with_sides(aux, dict(enumerate(np.moveaxis(values, -1, 0))))
    return design.reshape(n_rows, n_draws, -1).swapaxes(1, 2), aux, values[..., node.node]


def _condition_normal(
    effects: Effects, values: Array, held: Array, rng: np.random.Generator
) -> Array:
    """Move the scores by their regression on how far a simulated value misses the real one."""
    design, (sigma,), value = _regression_rows(effects, values)
    own = effects.regression.design.effective(effects.coefficients(effects.z[None]))
    mean = (design * own[0, 0]).sum(axis=1)
    miss = value - mean - sigma * rng.standard_normal(value.shape[1])
    loadings = np.empty((len(value), *effects.z.shape[1:]))
    for rows in members_of(distinct(held.T, len(held))[1]):
        loadings[rows] = effects.loadings(
            design[rows, : effects.regression.n_random], held[rows[0]]
        )
    gain = miss / (sigma**2 + (loadings**2).sum(axis=1))
    return effects.z + (loadings * gain[:, None])[:, None]


def _choose_candidate(
    effects: Effects, values: Array, count: int, rng: np.random.Generator
) -> Array:
    """Choose a candidate by the chance that it gives each row's value, the first if possible."""
    design, aux, value = _regression_rows(effects, values)
    candidates, draws = effects.candidates(count), np.arange(value.shape[1])
    coefficients = effects.regression.design.effective(effects.coefficients(candidates))
    eta = np.einsum("mkcd,rcd->kmrd", coefficients, design)
    weights = _relative(effects.regression.response.log_observed(eta, aux[:, None], value), axis=0)
    stay, share = rng.random((2, len(draws)))
    surplus = np.maximum(weights - 1, 0).cumsum(axis=0)
    chosen = np.where(stay < weights[0], 0, (surplus < share * surplus[-1]).sum(axis=0))
    return np.moveaxis(candidates[chosen, :, :, draws], 1, -1)


def warn_if_unusual(log_weights: Array) -> None:
    """Warn if some row's evidence, by its (row, draw) probability, leaves few draws."""
    weights, n_draws = _relative(log_weights, axis=1), log_weights.shape[1]
    if (least := 1 / (weights**2).mean(axis=1).max()) < _LEAST_SHARE:
        warnings.warn(
            "Such evidence is so unusual in a new group that the answer rests on about "
            f"{least * n_draws:,.0f} of {n_draws:,} draws. Check the values, or take more draws.",
            AccuracyWarning,
            stacklevel=7,
        )


def _resample(log_weights: Array, rng: np.random.Generator) -> Array:
    """Resample (row, draw) weights, keeping as many draws in their places as can be."""
    weights, n_draws = _relative(log_weights, axis=1), log_weights.shape[1]
    stay, share = rng.random((2, n_draws))
    surplus = np.maximum(weights - 1, 0).cumsum(axis=1)
    others = np.array([np.searchsorted(row, share * row[-1]) for row in surplus])
    return np.where(stay < weights, np.arange(n_draws), others)


def _relative(log_weights: Array, axis: int) -> Array:
    weights = np.exp(log_weights - log_weights.max(axis=axis, keepdims=True))
    return weights / weights.mean(axis=axis, keepdims=True)
