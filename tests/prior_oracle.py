"""A network's prior, from SciPy's densities and dense covariances, as the manual states it."""

import networkx as nx
import numpy as np
from scipy import linalg, stats

SCIPY = {
    "HalfNormal": lambda p: stats.halfnorm(scale=p.sigma),
    "LogNormal": lambda p: stats.lognorm(p.sigma, scale=np.exp(p.mu)),
    "HalfStudentT": lambda p: stats.t(p.nu, scale=p.sigma),
    "Exponential": lambda p: stats.expon(scale=1 / p.lam),
    "Gamma": lambda p: stats.gamma(p.alpha, scale=1 / p.beta),
}


def _log_positive(prior, values):
    return SCIPY[type(prior).__name__](prior).logpdf(values).sum()


def _typical(matrix):
    return matrix / stats.gmean(np.diag(matrix))


def _spatial(n, pairs):
    """Give the scaled intrinsic CAR's covariance. An island has variance 1."""
    graph, matrix = nx.empty_graph(n), np.eye(n)
    graph.add_edges_from(np.asarray(pairs).tolist())
    for part in (sorted(part) for part in nx.connected_components(graph) if len(part) > 1):
        touching = nx.to_numpy_array(graph, part)
        precision = np.diag(touching.sum(axis=1)) - touching
        matrix[np.ix_(part, part)] = _typical(np.linalg.pinv(precision, 1e-10, hermitian=True))
    return matrix


def _steps(times):
    """Give the time between each pair of levels, in median steps: the lower, if there are two."""
    usual = np.quantile(np.diff(np.sort(times)), 0.5, method="lower") if len(times) > 1 else 1
    return np.abs(np.subtract.outer(times, times)).astype(float) / usual


def covariance(node, column, shape=(0.5,)):
    """Give the covariance of one column's effects, for an sd of 1 and some (0 or 1,) shape."""
    group, own = node.schema.network.groups[column], node.schema.grouping(column)
    n = len(own.labels)
    if group.covariance is not None:
        return own.covariance / np.diag(own.covariance).mean()
    if group.neighbours is not None:
        share = shape[0] if group.independent else 1
        return share * _spatial(n, own.pairs) + (1 - share) * np.eye(n)
    if group.time == "ar1":
        return shape[0] ** _steps(own.times).round(9)
    if group.time == "random_walk":
        # The variance of each difference is the time between, and the effects sum to zero.
        centring = np.eye(n) - 1 / n
        return _typical(-centring @ _steps(own.times) @ centring / 2)
    return np.eye(n)


def support(node, column):
    """Give orthonormal (level, direction) columns that span the effects that can occur."""
    basis = linalg.orth(covariance(node, column), 1e-9)
    return basis if basis.shape[1] < len(basis) else np.eye(len(basis))


def correlations(hierarchy, variation):
    """Give the correlations of one column's effects, and the term of each."""
    term = np.repeat(np.arange(len(hierarchy.terms)), [term.width for term in hierarchy.terms])
    factor = variation.factor if hierarchy.correlated else np.eye(len(term))
    return factor @ factor.T, term


def parents_levels(node, hierarchy):
    """Give the (level, column) matrix that the between terms multiply, and their priors' sds."""
    own, columns, sds = hierarchy.grouping, [np.zeros((hierarchy.n_levels, 0))], []
    for term in hierarchy.between:
        parent = node.schema.variables[term.parents[0]]
        means, n = own.means[parent.name], len(parent.states)
        means = means @ -linalg.helmert(n).T / np.sqrt(2) if n else means / parent.scale
        rows = np.array(own.sizes) * ~np.isnan(means[:, 0])
        columns.append(np.nan_to_num(means - rows @ np.nan_to_num(means) / rows.sum()))
        sds += [node.priors.between.sigma * (2 if n else 1)] * means.shape[1]
    return np.hstack(columns), np.array(sds)


def _log_variation(node, hierarchy, v):
    priors, column, group = node.priors, hierarchy.column, node.schema.network.groups
    others = priors.deviation_sd if hierarchy.random == "all" else priors.group_sd
    total = _log_positive(priors.group_sd, v.sd[0]) + _log_positive(others, v.sd[1:])
    if v.shape.size and group[column].time:
        steps = _steps(hierarchy.grouping.times)
        low, prior = -float(np.allclose(steps, steps.round())), priors.autocorrelation
        total += stats.beta.logpdf(v.shape[0], prior.alpha, prior.beta, low, 1 - low)
    elif v.shape.size:
        total += stats.beta.logpdf(
            v.shape[0], priors.spatial_share.alpha, priors.spatial_share.beta
        )
    levels, sds = parents_levels(node, hierarchy)
    total += stats.norm.logpdf(v.between, 0, sds).sum()

    correlation, term = correlations(hierarchy, v)
    np.testing.assert_allclose(correlation * (term == term[:, None]), np.eye(len(term)), atol=1e-12)
    total += (priors.correlation.eta - 1) * np.linalg.slogdet(correlation)[1]
    effects = v.effects.copy()
    effects[:, :, 0] -= levels @ v.between.T
    kinds = list(dict.fromkeys(names := node.response.aux_names[: v.aux.shape[1]]))
    aux_sd = v.sd[len(hierarchy.terms) :][[kinds.index(name) for name in names]]
    within = linalg.block_diag(
        *[correlation * np.outer(v.sd[term], v.sd[term])] * node.n_predictors, np.diag(aux_sd**2)
    )
    basis, values = support(node, column), np.hstack([effects.reshape(len(effects), -1), v.aux])
    np.testing.assert_allclose(basis @ basis.T @ values, values, atol=1e-8)
    across = basis.T @ covariance(node, column, v.shape) @ basis
    return total + stats.matrix_normal.logpdf(basis.T @ values, rowcov=across, colcov=within)


def scipy_prior(layout, theta):
    """Give the log-prior of the standardised parameters, with effects on their `support`."""
    total = 0.0
    for node, p in ((node, at.take(theta)) for node, at in layout.own):
        scales = ((getattr(node.priors, s.slot), p.scales[:, i]) for i, s in enumerate(node.scales))
        for prior, values in [*scales, *zip(node.aux_priors, p.aux.T, strict=True)]:
            total += _log_positive(prior, values)
        mean, sd = node.coefficient_prior
        learned = np.column_stack([p.scales, np.ones(node.n_units)])[:, node.scale_of]
        scores = (p.coefficients - mean) / (sd * learned)[:, None]
        total -= len(mean) * np.log(learned).sum()
        for index, prior in enumerate(node.term_priors if node.n_predictors else ()):
            z = scores[:, :, node.design.columns(index)].reshape(node.n_units, -1)
            nu = getattr(prior, "nu", np.inf)
            total += stats.multivariate_t(shape=np.eye(z.shape[1]), df=nu).logpdf(z).sum()
        total += sum(
            _log_variation(node, *own) for own in zip(node.hierarchies, p.groups, strict=True)
        )
    return total
