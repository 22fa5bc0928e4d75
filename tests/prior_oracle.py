"""A network's prior, from SciPy's densities."""

import numpy as np
from scipy import stats

SCIPY = {
    "HalfNormal": lambda p: stats.halfnorm(scale=p.sigma),
    "LogNormal": lambda p: stats.lognorm(p.sigma, scale=np.exp(p.mu)),
    "HalfStudentT": lambda p: stats.t(p.nu, scale=p.sigma),
    "Exponential": lambda p: stats.expon(scale=1 / p.lam),
    "Gamma": lambda p: stats.gamma(p.alpha, scale=1 / p.beta),
}


def correlations(node, p):
    """Give the correlations of a node's group effects, and each column's term."""
    term = node.design.term_of[: node.n_random]
    matrix = p.factor @ p.factor.T if node.hierarchy.correlated else np.eye(len(term))
    return matrix, term


def scipy_prior(layout, theta):
    """Give the log-prior of the standardised parameters, as the manual states it."""
    total = 0.0
    for node, p in zip(layout.nodes, layout.unpack(theta), strict=True):
        positive = [
            (node.priors.group_sd, p.group_sd),
            *((getattr(node.priors, s.slot), p.scales[:, i]) for i, s in enumerate(node.scales)),
        ]
        for prior, values in [*positive, *zip(node.aux_priors, p.aux.T, strict=True)]:
            total += SCIPY[type(prior).__name__](prior).logpdf(values).sum()
        fixed, (mean, sd) = p.shared if node.n_random else p.coefficients, node.coefficient_prior
        learned = np.column_stack([p.scales, np.ones(node.n_units)])[:, node.scale_of]
        scores = (fixed - mean) / (sd * learned)[:, None]
        total -= len(mean) * np.log(learned).sum()
        for index, prior in enumerate(node.term_priors if node.n_predictors else ()):
            z = scores[:, :, node.design.columns(index)].reshape(node.n_units, -1)
            nu = getattr(prior, "nu", np.inf)
            total += stats.multivariate_t(shape=np.eye(z.shape[1]), df=nu).logpdf(z).sum()
        if n := node.n_random:
            correlation, term = correlations(node, p)
            np.testing.assert_allclose(correlation * (term == term[:, None]), np.eye(n), atol=1e-12)
            effects = (p.coefficients - p.shared)[..., :n]
            covariance = correlation * np.outer(p.group_sd[term], p.group_sd[term])
            total += stats.multivariate_normal.logpdf(effects.reshape(-1, n), cov=covariance).sum()
            total += (node.priors.correlation.eta - 1) * np.linalg.slogdet(correlation)[1]
    return total
