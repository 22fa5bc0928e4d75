"""LOO of small groups, whose effects are integrated out, against dense normal marginals."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from prior_oracle import covariance
from scipy import stats
from scipy.special import logsumexp

import bayesbn as bbn
from bayesbn.fitting import refitting
from bayesbn.fitting.loo import repair
from bayesbn.fitting.loo.levels import LevelIntegral
from bayesbn.fitting.loo.matching import Matcher
from bayesbn.fitting.loo.smoothing import smoothed_weights

N = 24
LEVELS = list(range(1, N + 1))
MARKERS = np.random.default_rng(0).normal(size=(N, 40))
CHAIN = [(a, a + 1) for a in LEVELS[:-2]] + [(1, 5), (N, N)]
GROUPS = {
    "kinship": {"covariance": pd.DataFrame(MARKERS @ MARKERS.T, LEVELS, LEVELS)},
    "centred kinship": {
        "covariance": pd.DataFrame(np.cov(MARKERS - MARKERS.mean(0)), LEVELS, LEVELS)
    },
    "bym2": {"neighbours": CHAIN},
    "intrinsic": {"neighbours": CHAIN, "independent": False},
    "ar1": {"time": "ar1"},
    "walk": {"time": "random_walk"},
    "pairs": {},
}
# The intercept's prior is narrow, so that it matters where the effects must sum to zero.
PRIORS = {"intercept": "Normal(0, 0.05)", "sigma": "LogNormal(-1.4, 0.1)"}
PRIORS |= {"group_sd": "LogNormal(0, 0.2)"}


@pytest.fixture(autouse=True)
def no_budget(monkeypatch):
    monkeypatch.setattr(refitting, "MOST_MATCHES", 0)
    monkeypatch.setattr(refitting, "MOST_REFITS", 0)


def exact_scores(node, y, level):
    """Integrate the effects and the intercept in closed form, and the rest on a grid."""
    hierarchy, z = node.hierarchies[0], np.linspace(-4, 4, 13)
    low = hierarchy.structure.shape_low
    shapes = low + (1 - low) * (np.arange(40) + 0.5) / 40 if hierarchy.shape_prior else [0]
    wholes, rests = [], []
    for shape in shapes:
        across = covariance(node, "g", [shape])[np.ix_(level, level)]
        for a, b in product(z, z):
            matrix = 0.05**2 + np.exp(0.4 * a) * across + np.exp(-2.8 + 0.2 * b) * np.eye(len(y))
            precision = np.linalg.inv(matrix)
            wholes.append(-(np.linalg.slogdet(matrix)[1] + y @ precision @ y + a**2 + b**2) / 2)
            sd = np.diag(precision) ** -0.5
            rests.append(wholes[-1] + (precision @ y * sd) ** 2 / 2 + np.log(sd))
    return logsumexp(wholes) - logsumexp(rests, axis=0) + stats.norm.logpdf(0)


@pytest.mark.filterwarnings("ignore::bayesbn.AccuracyWarning")
@pytest.mark.parametrize("kind", GROUPS)
def test_rows_that_hold_their_own_effects_get_their_exact_scores(kind):
    level, rng = np.repeat(np.arange(N), 1 + (kind == "pairs")), np.random.default_rng(1)
    group = {"g": bbn.Group(**GROUPS[kind], random="intercept")}
    network = bbn.Network("[y]", continuous={"y": (0, 1)}, group=group, priors=PRIORS)
    data = pd.DataFrame({"g": level + 1, "y": rng.normal(size=len(level))})
    across = covariance(bbn.prior(network, data, draws=1).regressions[0], "g", [0.6])
    data["y"] = 0.25 * data["y"] + rng.multivariate_normal(np.zeros(N), across)[level]
    fit = quick_fit(network, data, draws=1000, chains=4, tune=300)
    exact = exact_scores(fit.regressions[0], data["y"].to_numpy(), level)

    ((_, log_prob),) = LevelIntegral(fit, "g", None, None).log_prob(np.arange(len(data)), 17)
    ratios = np.exp(exact[:, None] - log_prob).reshape(len(data), 40, -1).mean(axis=-1)
    # The weights' mean is the inverse of the score. Batches give its error, if that is finite.
    error = ratios.std(axis=1, ddof=1) / 40**0.5
    light = smoothed_weights(log_prob, 1.0)[1] < 0.5
    assert light.mean() > 0.5
    assert (abs(ratios.mean(axis=1) - 1) < 6 * error + 0.005)[light].all()
    if kind != "pairs":
        loo = fit.loo(progressbar=False)
        # As few as 50 effective draws, which leave an error of 0.14, serve the other rows.
        allowed = np.where(light, 6 * error + 0.02, 4 * 0.14)
        np.testing.assert_array_less(abs(loo.elpd_i - exact), allowed)
        assert (loo.influence_pareto_k > 0.5).sum() > 3


@pytest.mark.parametrize("target", [None, 2])
def test_the_weights_keep_their_mean_with_gaps_and_everything_varying(target):
    """Rows of large groups have light tails, so their plain weights serve as the oracle."""
    rng, n = np.random.default_rng(0), 120
    data = pd.DataFrame({"x": rng.normal(size=n), "g": np.arange(n) % 4, "h": np.arange(n) % 3})
    data["o"] = np.digitize(data.x + rng.logistic(data.g / 2), [0, 1.5])
    data["y"] = rng.normal(data.x + data.o + data.g, 1 + data.g / 3)
    data.loc[[0, 4, 5], "o"] = np.nan
    network = bbn.Network("[x][o|x][y|o:x]", ordinal={"o": [0, 1, 2]}, group=["g", "h"])
    fit, rows = quick_fit(network, data, draws=500, chains=2, tune=200), np.arange(8)
    plain = fit.log_likelihood(data.iloc[rows])
    if target:
        plain = plain - fit.log_likelihood(data.iloc[rows].assign(y=np.nan))
    plain = plain.to_numpy().reshape(-1, len(rows)).T
    ((_, log_prob),) = LevelIntegral(fit, "g", None, target).log_prob(rows, 17)
    gaps = (np.exp(-log_prob) - np.exp(-plain)).reshape(len(rows), 40, -1).mean(axis=-1)
    assert (abs(gaps.mean(axis=1)) < 5.5 * gaps.std(axis=1, ddof=1) / 40**0.5).all()
    # One draw can rule the weights' own variance. For their logs the ratio is 0.74, with sd 0.02.
    assert log_prob.var(axis=1).sum() < 0.9 * plain.var(axis=1).sum()


def test_effects_that_cannot_move_alone_are_left_to_a_budget_that_many_effects_shrink(monkeypatch):
    matched = []
    monkeypatch.setattr(Matcher, "match", lambda *arguments: matched.append(arguments))
    monkeypatch.setattr(refitting, "MOST_MATCHES", N)
    monkeypatch.setattr(repair, "_MANY_EFFECTS", 3)
    pairs = [(a, a + 1) for a in LEVELS[:-1] if a != 12]
    group = {"g": bbn.Group(neighbours=pairs, independent=False)}
    network = bbn.Network("[y]", continuous={"y": (0, 1)}, group=group, priors=PRIORS)
    y = np.random.default_rng(0).normal(size=N) + np.resize([2, -2], N)
    fit = quick_fit(network, pd.DataFrame({"g": LEVELS, "y": y - y.mean()}), draws=300)
    with pytest.warns(bbn.AccuracyWarning, match="Pareto k is still above"):
        loo = fit.loo(progressbar=False)
    assert loo.elpd == pytest.approx(fit.loo(repair=False).elpd)
    assert len(matched) == 3


def test_a_lone_row_gets_no_score_for_what_it_lacks():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.r_[[0] * 10, [1] * 10, 2:6], "y": rng.normal(size=24)})
    data["a"] = [*rng.choice(["no", "yes"], 20), *[None] * 4]
    data.loc[23, "y"] = np.nan
    fit = quick_fit(bbn.Network("[y][a]", group="g", random="intercept"), data, draws=500)
    whole, of_y = (fit.loo(target, progressbar=False).elpd_i[20:] for target in (None, "y"))
    np.testing.assert_allclose(whole, of_y, atol=1e-9)
    assert whole[-1] == 0
