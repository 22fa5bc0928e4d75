"""Where to start a continuous latent node: at the first principal component of its children.

Zero loadings, the centre of the prior, are a saddle that no climb would leave.
"""

import numpy as np

from bayesbn.arrays import Array
from bayesbn.engine.likelihood import Likelihood
from bayesbn.families.response import contrasts
from bayesbn.model.regression import Regression
from bayesbn.model.signs import continuous_latents, loading_columns

# The share of a component that is taken to be its latent node, the rest being the children's noise.
_RELIABILITY = 0.8
# A logit moves about this many times as far as the normal score behind it.
_LOGIT = 1.7
_FAINT = 0.1


def start_at_components(likelihood: Likelihood, theta: Array, rng: np.random.Generator) -> Array:
    """Give packed parameters with the loadings, and any sampled latent values, filled in."""
    layout, theta = likelihood.layout, theta.copy()
    values, weights = likelihood.cases.values, likelihood.repeats / likelihood.repeats.sum()
    left = {node.node: _features(node, values[:, node.node], weights) for node in layout.nodes}
    start = np.full(values.shape, np.nan)
    for latent, copies in continuous_latents(layout.nodes).items():
        children = list(loading_columns(layout.nodes, copies))
        table = np.hstack([left[child.node] for child, _ in children])
        scatter = table.T @ (table * weights[:, None])
        score = table @ np.linalg.eigh(scatter)[1][:, -1]
        # Children that are all latent and discrete give nothing to go by.
        score = _standard(score + 1e-6 * rng.standard_normal(len(score)), weights)
        first = children[0][0]
        if first.response.readout[-1] @ ((weights * score) @ left[first.node]) < 0:
            score = -score
        for child, column in children:
            slopes = _RELIABILITY * (weights * score) @ left[child.node]
            # What is left goes to any other latent parents, which must not start alike.
            left[child.node] = left[child.node] - np.outer(score, slopes)
            slopes = np.copysign(np.maximum(np.abs(slopes), _FAINT), slopes)
            at = layout.positions[child.node].coefficients[:, :, column]
            theta[at] = slopes * (_LOGIT if child.response.discrete else 1)
        left[latent], noise = score[:, None], rng.standard_normal(len(score))
        score = _RELIABILITY**0.5 * score + (1 - _RELIABILITY) ** 0.5 * noise
        start[:, list(copies)] = score[:, None]
    drawn = start[likelihood.unknown]
    np.copyto(theta[layout.first_unknown :], drawn, where=~np.isnan(drawn))
    return theta


def _features(node: Regression, values: Array, weights: Array) -> Array:
    """Give (row, predictor) standard scores that rise with a node's predictors, and 0 for gaps."""
    seen, found = ~np.isnan(values), np.zeros((len(values), node.n_predictors))
    if node.n_predictors and weights[seen].sum():
        own = values[seen, None]
        if node.response.symmetric:
            own = contrasts(node.n_states)[own[:, 0].astype(int)]
        found[seen] = _standard(own, weights[seen] / weights[seen].sum())
    return found


def _standard(values: Array, weights: Array) -> Array:
    centred = values - weights @ values
    return centred / np.maximum(np.sqrt(weights @ centred**2), 1e-12)
