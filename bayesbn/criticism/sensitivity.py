"""How much the posterior owes to the priors, by power scaling (Kallioinen and others, 2024)."""

from collections.abc import Sequence
from numbers import Real

import numpy as np
import pandas as pd

from bayesbn.arrays import Array
from bayesbn.criticism.rows import require_draws
from bayesbn.data.identifiers import FEW_ROWS
from bayesbn.display import Estimates
from bayesbn.errors import ModelError
from bayesbn.inference.levels.scores import WholeLikelihood
from bayesbn.inference.sequences.scores import total_log_likelihood
from bayesbn.model.labelled import GROUP_EFFECTS
from bayesbn.model.parameters import Parameters
from bayesbn.model.prior import log_prior
from bayesbn.model.regression import Regression
from bayesbn.parallel import one_blas_thread
from bayesbn.posterior.draws import Draws
from bayesbn.posterior.summary import summary_blocks
from bayesbn.spec.description import described

THRESHOLD = 0.05
CONFLICT, STRONG_PRIOR = "possible prior-data conflict", "strong prior, weak likelihood"
_POWERS, _LEAST_DRAWS, _ROLLS = (0.99, 1.01), 100, 19


def stated_log_prior(node: Regression, draws: Parameters) -> Array:
    """Give the log-density of a node's top-level priors, each on the scale where it is stated.

    A power of a density depends on that scale. A parameter with the identity or the logit link
    has its prior on the link's scale, but is stored as the exponential of that.
    """
    linked = [node.response.parameter(name).link != "log" for name in node.response.aux_names]
    return log_prior(node, draws) + np.log(draws.aux[:, :, linked]).sum(axis=(0, 1, 2))


def prior_sensitivity(
    fit: Draws, nodes: str | Sequence[str] | None = None, *, threshold: float = THRESHOLD
) -> pd.DataFrame:
    """Measure how far each parameter's posterior moves as the prior or the likelihood is scaled.

    A node's parameters are tested against that node's own top-level priors. The distribution of
    group effects is part of the model, and is not scaled.

    Parameters
    ----------
    fit
        A fit that has its rows.
    nodes
        The nodes to show. By default all, but for the start regressions of under 5 sequences,
        which are bound to stay near their priors.
    threshold
        The sensitivity from which a parameter is flagged.

    Returns
    -------
    pandas.DataFrame
        Indexed like ``fit.summary()``, with ArviZ's ``prior`` and ``likelihood`` sensitivities.
        A row is ``flagged`` if the first reaches the threshold. Its ``diagnosis`` is then a
        possible conflict if the second does too, and otherwise a strong prior.
    """
    _require_enough(fit)
    if not (isinstance(threshold, Real) and threshold > 0):
        raise ModelError(f"threshold must be a positive number, not {threshold!r}.")
    short = fit.tallied.step is not None and fit.tallied.sequence[-1] + 1 < FEW_ROWS
    every = fit.network.names if short else described(fit.network)
    names = [nodes] if isinstance(nodes, str) else every if nodes is None else nodes
    owners = dict.fromkeys(_owner(fit, name) for name in names)
    keys, results = list[tuple[str, str]](), list[list[float]]()
    with one_blas_thread():
        # The model for a given column's gaps learns from its observed cells.
        if fit.tallied.step is None:
            likelihood = _weights(
                WholeLikelihood(fit.schema, fit.tallied)(fit.joint, fit.schema.order)
            )
        else:
            likelihood = _weights(total_log_likelihood(fit.schema, fit.joint, fit.tallied))
        for node in (fit.regressions[owner] for owner in owners):
            blocks = [*summary_blocks(node, fit._labelled_draws, lambda k: k not in GROUP_EFFECTS)]
            if not any(block.labels for block in blocks):
                continue
            prior = _weights(stated_log_prior(node, fit.parameters[node.node]))
            for block in blocks:
                keys += [(node.name, label) for label in block.labels]
                results += [[_sense(x, prior), _sense(x, likelihood)] for x in block.draws]
    index = pd.MultiIndex.from_tuples(keys, names=["node", "parameter"])
    table = Estimates(np.reshape(results, (-1, 2)), index, ["prior", "likelihood"])
    table["flagged"] = table["prior"] >= threshold
    diagnosis = np.where(table["likelihood"] >= threshold, CONFLICT, STRONG_PRIOR)
    table["diagnosis"] = np.where(table["flagged"], diagnosis, "")
    return table


def moved_by_priors(fit: Draws, name: str, draws: Array, kept: Array) -> tuple[Array, Array]:
    """Measure how far some quantities move as one node's priors are scaled.

    Parameters
    ----------
    fit, name
        The fit and the node.
    draws, kept
        The (quantity, draw) values, and the positions of those draws among the fit's.

    Returns
    -------
    sensitivity, shift
        The first is as in `prior_sensitivity`, but 0 where Monte Carlo error alone could have taken
        it past the threshold. The second is the change in each mean if the priors' power were
        halved, to first order.
    """
    _require_enough(fit)
    node = fit.regressions[_owner(fit, name)]
    weights = _weights(stated_log_prior(node, fit.parameters[node.node])[kept])
    weaker, stronger = (np.average(draws, axis=1, weights=own) for own in weights)
    shift = (weaker - stronger) / np.log2(_POWERS[1] / _POWERS[0])
    senses = np.nan_to_num([_sense(own, weights) for own in draws])
    # Rolled along the chains, the draws keep their autocorrelation and lose any tie to the weights.
    offsets = np.arange(1, _ROLLS + 1) * len(kept) // (_ROLLS + 1)
    for at in np.flatnonzero(senses >= THRESHOLD):
        if any(_sense(np.roll(draws[at], by), weights) >= senses[at] for by in offsets):
            senses[at] = 0
    return senses, shift


def _owner(fit: Draws, name: str) -> int:
    """Give the node whose parameters a node has: itself, unless it is tied to another."""
    return fit.regressions[fit.schema.node(name)].owner


def _require_enough(fit: Draws) -> None:
    require_draws(fit, "Prior sensitivity")
    if fit.joint.n_draws < _LEAST_DRAWS:
        raise ModelError(f"Prior sensitivity needs at least {_LEAST_DRAWS} draws.")


def _weights(log_density: Array) -> list[Array]:
    """Give the draws' smoothed weights under a slightly lower and a slightly higher power."""
    from arviz_stats.base import array_stats

    weights = []
    for power in _POWERS:
        try:
            with np.errstate(all="ignore"):
                log_weights = array_stats.power_scale_lw(log_density - log_density.mean(), power)
        except ValueError:
            log_weights = np.full(len(log_density), np.nan)
        # A stuck chain leaves a tail of ties that cannot be smoothed; so near 1, it need not be.
        if not np.isfinite(log_weights).all():
            log_weights = (power - 1) * log_density
        weights.append(np.exp(log_weights - log_weights.max()))
    return weights


def _sense(draws: Array, weights: list[Array]) -> float:
    from arviz_stats.base import array_stats

    if not np.ptp(draws):
        return np.nan
    lower, upper = (w[None] for w in weights)
    return float(array_stats.power_scale_sense(draws[None], lower, upper, *_POWERS))
