"""Shrunk interactions in a search: their scores, and the colliders that only they reveal."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesbn as bbn
from bayesbn.parallel import one_blas_thread

QUIET = {"random_seed": 1, "progressbar": False}
SIGMA = stats.lognorm(1, scale=np.exp(-0.5))


def score_of_y(frame, **settings):
    """Given columns add nothing, so the score of a fixed graph is that of y."""
    parents = [name for name in frame if name not in ("y", "site")]
    arcs = [(parent, "y") for parent in parents]
    return bbn.learn_structure(frame, given=parents, required=arcs, **settings, **QUIET).score


@pytest.fixture(autouse=True)
def small_matrices():
    with one_blas_thread():
        yield


def kernel(codes):
    """The covariance of centred effects whose differences have the sd 1."""
    return ((codes[:, None] == codes) - 1 / (codes.max() + 1)) / 2


def log_sds(scale, step):
    """Give a grid of sds, and the log of each one's mass under a half-normal prior."""
    sds = np.exp(np.arange(-8, 2.6, step))
    return sds, stats.halfnorm(0, scale).logpdf(sds) + np.log(sds * step)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("strength", [0, 0.4, 3])
def test_gaussian_score_matches_quadrature_over_all_scales(strength, grouped):
    """Three parents have two orders. Groups take the third parent's place, and have a scale."""
    rng, n = np.random.default_rng(0), 96
    a, b, c = rng.integers([[3], [2], [8 if grouped else 2]], size=(3, n))
    y = a + 0.8 * rng.normal(size=8)[c] + strength * (a == 1) * b + rng.normal(size=n)
    y, (ka, kb, kc) = stats.zscore(y, ddof=1), map(kernel, (a, b, c))
    fixed, second = 2.5**2 * (1 + ka + kb + kc * (not grouped)), ka * kb
    second, other = (second, c[:, None] == c) if grouped else (second + (ka + kb) * kc, second * kc)
    sigma, (sds, masses), heights = np.exp(np.arange(-2, 0.3, 0.04)), log_sds(1, 0.5), []
    for i, j in np.ndindex(len(sds), len(sds)):
        roots, axes = np.linalg.eigh(fixed + sds[i] ** 2 * second + sds[j] ** 2 * other)
        variances = roots + sigma[:, None] ** 2
        rows = -0.5 * (np.log(2 * np.pi * variances) + (y @ axes) ** 2 / variances)
        heights.append(rows.sum(axis=1) + masses[i] + masses[j])
    expected = special.logsumexp(heights + SIGMA.logpdf(sigma) + np.log(0.04 * sigma))
    frame = pd.DataFrame({"a": a, "b": b, "site" if grouped else "c": c, "y": y})
    settings = {"group": "site", "random": "intercept"} if grouped else {}
    found = score_of_y(frame, nominal=["a"], priors={"interaction_sd": "HalfNormal(1)"}, **settings)
    # Laplace's method errs by about 1 / n in the residual sd and 1 / groups in theirs. The orders'
    # sds are summed one at a time, which neglects how their posteriors depend on each other.
    assert found == pytest.approx(expected, abs=5 / n + (1 / 8 if grouped else 0.05))


@pytest.mark.parametrize("strength", [0, 0.8, 4])
def test_binary_score_matches_a_grid(strength):
    rng, size = np.random.default_rng(0), 100
    a, b = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    yes = rng.binomial(size, special.expit(0.5 * a - b + strength * (a - 0.5) * (b - 0.5) * 2))
    # The four cells' log-odds are the parameters, on a grid around their estimates.
    centre, se = special.logit(yes / size), (yes * (size - yes) / size) ** -0.5
    axis, step = np.linspace(-6, 6, 25, retstep=True)
    z = np.stack(np.meshgrid(*[axis] * 4), -1).reshape(-1, 4)
    eta = centre + se * z
    likelihood = special.log_expit(eta) @ yes + special.log_expit(-eta) @ (size - yes)
    design = np.column_stack([np.ones(4), a - 0.5, b - 0.5, (a - 0.5) * (b - 0.5)])
    beta = np.linalg.solve(design, eta.T).T
    heights = likelihood + stats.norm(0, [3, 4, 4]).logpdf(beta[:, :3]).sum(axis=1)
    # The interaction's prior is a mixture with a spike at 0, so it is averaged over narrow bins.
    width, (sds, masses) = 0.25, log_sds(3, 0.1)
    edges = np.arange(-100, 101) * width
    prior = np.diff(stats.norm.cdf(edges[:, None] / sds) @ np.exp(masses)) / width
    heights += np.log(prior[np.digitize(beta[:, 3], edges) - 1])
    expected = special.logsumexp(heights) + np.log(step * se).sum() - np.linalg.slogdet(design)[1]
    cells = np.repeat(np.arange(4), size)
    frame = pd.DataFrame({"a": a[cells], "b": b[cells], "y": np.arange(400) % size < yes[cells]})
    # Laplace's method errs by about 1 / count for each cell's rarer state.
    allowed = (1 / np.minimum(yes, size - yes)).sum()
    found = score_of_y(frame, priors={"interaction_sd": "HalfNormal(3)"})
    assert found == pytest.approx(expected, abs=allowed)


@pytest.mark.parametrize("family", ["gaussian", "nominal", "poisson"])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_bic_takes_the_best_order(order, family):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(2, size=(3, 800))
    eta = [a - b, a ^ b, a ^ b ^ c][order - 1]
    y = {
        "gaussian": rng.normal(eta),
        "nominal": 2 * eta + rng.logistic(size=800) > 1,
        "poisson": rng.poisson(np.exp(eta)),
    }
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "y": y[family]})
    settings = {"score": "bic", "nodes": {"y": {"family": family}}}
    fixed = [score_of_y(frame, interactions=k, **settings) for k in (1, 2, 3)]
    assert (np.argmax(fixed) > 0) == (order > 1)
    assert score_of_y(frame, **settings) == pytest.approx(max(fixed), abs=1e-3)


def exclusive_or(noise):
    rng = np.random.default_rng(31)
    a, b, *others = rng.integers(2, size=(2 + noise, 1600))
    columns = {"a": a, "b": b, "y": a ^ b ^ (rng.random(1600) < 0.15)}
    return pd.DataFrame(columns | {f"n{i}": column for i, column in enumerate(others)})


def within_triple(network):
    return sorted(len({*network.parents[name]} & {*"aby"}) for name in "aby")


@pytest.mark.parametrize(
    ("noise", "gaps", "settings"),
    [(0, 0, {}), (25, 0, {}), (25, 0, {"score": "bic"}), (8, 0.15, {"imputations": 3})],
)
def test_an_exclusive_or_is_found_as_one_of_its_three_colliders(noise, gaps, settings):
    frame = exclusive_or(noise)
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < gaps)
    # Without these, nothing could stumble on it.
    learned = bbn.learn_structure(frame, tabu=0, restarts=0, **settings, **QUIET)
    assert within_triple(learned.network) == [0, 0, 2]


def test_tiers_decide_the_collider_and_its_estimate_has_the_interaction():
    learned = bbn.learn_structure(exclusive_or(5), tiers=[["a", "b"], ["y"]], **QUIET)
    assert learned.network.parents["y"] == ("a", "b")
    table = np.ravel(learned.estimate.query("y", {"a": 1, "b": 1}).draws)
    assert table[1] == pytest.approx(0.15, abs=4 * np.sqrt(0.15 * 0.85 / 400))


def test_a_pair_is_found_for_a_numeric_child_that_has_other_strong_arcs():
    frame, rng = exclusive_or(10), np.random.default_rng(0)
    frame["y"] = rng.normal((frame.a ^ frame.b) + 2 * frame.n0 * frame.n1 + frame.n2)
    learned = bbn.learn_structure(frame, given=list(frame.drop(columns="y")), tabu=0, **QUIET)
    assert set(learned.network.parents["y"]) == {"a", "b", "n0", "n1", "n2"}


@pytest.mark.parametrize(("noise", "method"), [(2, "exact"), (12, "mcmc")])
def test_arc_probabilities_share_an_exclusive_or_among_its_colliders(noise, method):
    found = bbn.arc_probabilities(exclusive_or(noise), candidates=5, draws=300, **QUIET)
    own = found.probabilities.loc[list("aby"), list("aby")].to_numpy()
    assert found.method == method
    assert own.sum() > 2 - 1e-6
    assert (own + np.eye(3)).min() > 0.1
    assert within_triple(found.consensus()) in ([0, 0, 2], [0, 1, 2])
