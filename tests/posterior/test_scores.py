"""Networks with continuous latent nodes and known parameters, against closed forms and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbn as bbn

BOTH = {"f": "continuous", "g": "continuous"}
# Far finer and wider than any grid that the package takes.
LINE, STEP = np.linspace(-25, 25, 10_001, retstep=True)
CUTS = np.array([-1.0, 0.3, 2.0])


def log_graded(eta, level):
    at_most = np.pad(expit(CUTS - eta[..., None]), [(0, 0)] * eta.ndim + [(1, 1)])
    at_most[..., -1] = 1
    return np.log(np.maximum(np.diff(at_most)[..., int(level)], 1e-300))


def log_items(rows, loadings, line):
    """Give each row's (row, point) log-probability of its answers to graded items."""
    return np.array(
        [
            sum(
                (log_graded(a * line, row[q]) for q, a in loadings.items() if not np.isnan(row[q])),
                0 * line,
            )
            for _, row in rows.iterrows()
        ]
    )


def graded(latent, loadings):
    return {q: {"coefficients": {latent: a}, "cutpoints": CUTS} for q, a in loadings.items()}


def assert_scores(model, rows, node, log_joint, line, tolerance):
    weights = np.exp(log_joint - logsumexp(log_joint, axis=1, keepdims=True))
    found, mean = model.predict(rows, node), weights @ line
    np.testing.assert_allclose(found["mean"], mean, atol=tolerance)
    np.testing.assert_allclose(found["sd"], np.sqrt(weights @ line**2 - mean**2), atol=tolerance)


def test_factor_model_is_multivariate_normal():
    network = bbn.Network(
        "[x][f|x][g|f][a|f][b|f][c|f:g][d|g][e|g]",
        latent=BOTH,
        given=["x"],
        continuous=list("xabcde"),
    )
    loadings = np.array([[2, 0], [-1, 0], [0.5, 1.5], [0, -3], [0, 0.2]])
    sds, intercepts = np.array([0.1, 1, 2, 0.7, 1]), np.arange(5.0)
    parameters = {"f": {"coefficients": {"x": 0.8}}, "g": {"coefficients": {"f": -0.6}}}
    for name, row, sd, intercept in zip("abcde", loadings, sds, intercepts, strict=True):
        terms = {latent: a for latent, a in zip("fg", row, strict=True) if a}
        parameters[name] = {"coefficients": {"Intercept": intercept, **terms}, "sigma": sd}
    model = bbn.known(network, parameters)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(2, 3, (40, 5)), columns=list("abcde"))
    rows = rows.mask(rng.random(rows.shape) < 0.3).assign(x=rng.normal(size=40))

    paths = np.array([[1, 0], [-0.6, 1]])
    inner = paths @ paths.T
    logs, means, variances = [], [], []
    for *values, x in rows.to_numpy():
        seen, centre = ~np.isnan(values), paths @ [0.8 * x, 0]
        own = loadings[seen]
        covariance = own @ inner @ own.T + np.diag(sds[seen] ** 2)
        residuals = (values - intercepts)[seen] - own @ centre
        logs.append(stats.multivariate_normal(cov=covariance).logpdf(residuals))
        gain = inner @ own.T @ np.linalg.inv(covariance)
        means.append(centre + gain @ residuals)
        variances.append(np.diag(inner - gain @ own @ inner))
    np.testing.assert_allclose(model.log_likelihood(rows).squeeze(), logs, rtol=0, atol=1e-9)
    for j, latent in enumerate("fg"):
        scores = model.predict(rows, latent)
        np.testing.assert_allclose(scores["mean"], np.array(means)[:, j], atol=1e-8)
        np.testing.assert_allclose(scores["sd"] ** 2, np.array(variances)[:, j], atol=1e-8)


@pytest.mark.parametrize("steepness", [1, 4])
def test_items_with_a_covariate_that_takes_some_rows_far_out(steepness):
    loadings = {f"q{j}": steepness * a for j, a in enumerate([1.0, -0.5, 2.0, 0.1, 1.5, -1.2])}
    network = bbn.Network(
        [("x", "f"), *(("f", q) for q in loadings)],
        latent={"f": "continuous"},
        given=["x"],
        continuous=["x"],
        ordinal=dict.fromkeys(loadings, range(4)),
    )
    model = bbn.known(network, {"f": {"coefficients": {"x": 1.5}}} | graded("f", loadings))
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.integers(2, size=(60, 6)) * 3.0, columns=list(loadings))
    rows = rows.mask(rng.random(rows.shape) < 0.2).assign(x=rng.choice([-1.0, 0, 2], 60))
    rows.iloc[0] = [3, 0, 3, 2, 3, 0, 9]
    log_joint = log_items(rows, loadings, LINE) + stats.norm.logpdf(LINE, 1.5 * rows[["x"]])
    expected = logsumexp(log_joint, axis=1) + np.log(STEP)
    np.testing.assert_allclose(model.log_likelihood(rows).squeeze(), expected, atol=1e-6)
    assert_scores(model, rows, "f", log_joint, LINE, 1e-6)

    evidence = rows.iloc[1].dropna().to_dict()
    weights = np.exp(log_joint[1] - logsumexp(log_joint[1]))
    above = model.query("f", evidence, above=STEP / 2).draws.item()
    assert above == pytest.approx(weights[LINE > STEP / 2].sum(), abs=1e-3)


def test_a_long_questionnaire_does_not_underflow():
    loadings = {f"q{j}": 3.0 for j in range(160)}
    network = bbn.Network(
        [("f", q) for q in loadings],
        latent={"f": "continuous"},
        ordinal=dict.fromkeys(loadings, range(4)),
    )
    # Answers at both ends conflict, so no point is likely under all of them.
    rows = pd.DataFrame([[0.0, 3.0] * 80], columns=list(loadings))
    parameters = {q: own | {"cutpoints": 4 * CUTS} for q, own in graded("f", loadings).items()}
    log_joint = stats.norm.logpdf(LINE) - 80 * np.logaddexp(0, 3 * LINE - 4 * CUTS[0])
    log_joint -= 80 * np.logaddexp(0, 4 * CUTS[-1] - 3 * LINE)
    found = bbn.known(network, parameters).log_likelihood(rows).item()
    assert found < -900
    assert found == pytest.approx(logsumexp(log_joint) + np.log(STEP), abs=1e-6)


def test_two_latents_beside_a_class_and_a_gaussian_outcome():
    first, second = {"a": 1.5, "b": -1.0}, {"c": 2.0, "d": 0.7}
    network = bbn.Network(
        "[kind][f|kind][g|f][a|f][b|f][c|g][d|g][y|g]",
        latent={**BOTH, "kind": ["p", "q"]},
        continuous=["y"],
        ordinal=dict.fromkeys("abcd", range(4)),
    )
    parameters = graded("f", first) | graded("g", second)
    parameters |= {
        "kind": {"table": [0.3, 0.7]},
        "f": {"coefficients": {"kind[q]": 2.0}},
        "g": {"coefficients": {"f": 0.5}},
        "y": {"coefficients": {"g": 1.0}, "sigma": 0.8},
    }
    model = bbn.known(network, parameters)
    rows = model.simulate(12, missing=0.2, random_seed=0).astype(float)
    line, step = LINE[3000:7001:10], 10 * STEP
    # The latent's mean is zero on average over its parent's states.
    of_f = np.log(0.3 * stats.norm.pdf(line, -1) + 0.7 * stats.norm.pdf(line, 1))
    of_g = log_items(rows, second, line) + np.nan_to_num(stats.norm.logpdf(rows[["y"]], line, 0.8))
    log_joint = (of_f + log_items(rows, first, line))[:, :, None] + of_g[:, None]
    log_joint += stats.norm.logpdf(line, 0.5 * line[:, None])
    expected = logsumexp(log_joint, axis=(1, 2)) + 2 * np.log(step)
    np.testing.assert_allclose(model.log_likelihood(rows).squeeze(), expected, atol=1e-3)
    assert_scores(model, rows, "f", logsumexp(log_joint, axis=2), line, 1e-3)
    assert_scores(model, rows, "g", logsumexp(log_joint, axis=1), line, 1e-3)


def test_imputed_items_follow_the_other_answers():
    loadings = {"a": 2.0, "b": -1.5, "c": 1.0}
    network = bbn.Network(
        "[f][a|f][b|f][c|f]", latent={"f": "continuous"}, ordinal=dict.fromkeys("abc", range(4))
    )
    model, n = bbn.known(network, graded("f", loadings)), 3000
    rows = pd.DataFrame({"a": [3.0] * n, "b": 0.0, "c": np.nan})
    log_joint = log_items(rows[:1], loadings, LINE)[0] + stats.norm.logpdf(LINE)
    chances = np.exp([logsumexp(log_joint + log_graded(LINE, level)) for level in range(4)])
    counts = np.bincount(model.impute(rows, 1, random_seed=0)[0]["c"].astype(int))
    assert stats.chisquare(counts, n * chances / chances.sum()).pvalue > 1e-4


@pytest.mark.parametrize("path", [0.5, 1.5])
def test_three_correlated_latents_with_items_of_their_own(path):
    items = {"f": {"a": 2.0, "b": -1.0}, "g": {"c": 1.5, "d": 0.7}, "h": {"e": 1.0, "i": 1.2}}
    paths = np.array([[0, 0, 0], [path, 0, 0], [0.4, path / 2, 0]])
    arcs = [(latent, q) for latent, own in items.items() for q in own]
    network = bbn.Network(
        [("f", "g"), ("f", "h"), ("g", "h"), *arcs, ("f", "y"), ("h", "y")],
        latent=dict.fromkeys(items, "continuous"),
        continuous=["y"],
        ordinal={q: range(4) for _, q in arcs},
    )
    parameters = {q: own for latent in items for q, own in graded(latent, items[latent]).items()}
    parameters |= {
        "g": {"coefficients": {"f": paths[1, 0]}},
        "h": {"coefficients": {"f": paths[2, 0], "g": paths[2, 1]}},
        "y": {"coefficients": {"f": 1.0, "h": -0.5}, "sigma": 1.5},
    }
    model = bbn.known(network, parameters)
    rows = model.simulate(20, missing=0.2, random_seed=0).astype(float)
    line, step = np.linspace(-11, 11, 56, retstep=True)
    f, g, h = x = np.meshgrid(line, line, line, indexing="ij", sparse=True)
    prior = sum(stats.norm.logpdf(x[j], sum(map(np.multiply, paths[j], x))) for j in range(3))
    of_f, of_g, of_h = (log_items(rows, own, line) for own in items.values())
    log_joint = prior + of_f[:, :, None, None] + of_g[:, None, :, None] + of_h[:, None, None]
    y = rows["y"].to_numpy()[:, None, None, None]
    log_joint += np.nan_to_num(stats.norm.logpdf(y, f - 0.5 * h + 0 * g, 1.5))
    expected = logsumexp(log_joint, axis=(1, 2, 3)) + 3 * np.log(step)
    np.testing.assert_allclose(model.log_likelihood(rows).squeeze(), expected, atol=2e-3)
    assert_scores(model, rows, "g", logsumexp(log_joint, axis=(1, 3)), line, 0.02)
