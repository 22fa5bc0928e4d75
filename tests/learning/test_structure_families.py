"""Searches with families other than the Gaussian, and with heavy-tailed priors."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from own_families import BETA, GAMMA, INFLATED, LAPLACE
from scipy import optimize, special, stats
from scipy.special import expit

import bayesbn as bbn

N_GROUPS, SIZE = 8, 25
N, GROUP = N_GROUPS * SIZE, np.repeat(np.arange(N_GROUPS), SIZE)
QUIET = {"random_seed": 1, "progressbar": False}
SIGMA = stats.lognorm(1, scale=np.exp(-0.5))


def _skewed(mu, s, kappa):
    import pymc as pm

    return pm.AsymmetricLaplace.dist(kappa=kappa, mu=mu, b=1 / s)


# Its kink comes from a branch, where that of LAPLACE comes from an absolute value.
SKEWED = bbn.Family(
    "own skewed",
    support="real",
    parameters={
        "mu": bbn.Parameter("identity"),
        "s": bbn.Parameter("log", bbn.LogNormal(-0.5, 1), scale=True),
        "kappa": bbn.Parameter("log", bbn.LogNormal(0, 0.5)),
    },
    distribution=_skewed,
)


class Inflated(NamedTuple):
    mu: np.ndarray
    odds: np.ndarray

    def logpmf(self, y):
        return np.log((self.odds * stats.poisson.pmf(y, self.mu) + (y == 0)) / (1 + self.odds))

    def rvs(self, random_state):
        counted = random_state.random(self.mu.shape) < self.odds / (1 + self.odds)
        return random_state.poisson(self.mu) * counted


class Case(NamedTuple):
    """A family, SciPy's distribution from a predictor and auxiliaries, their priors and values."""

    family: object
    distribution: Callable
    priors: tuple = ()
    aux: tuple = ()
    link: Callable | None = None
    kink: bool = False


CASES = {
    "gaussian": Case("gaussian", stats.norm, (SIGMA,), (1,)),
    "student_t": Case(
        "student_t", lambda e, s, nu: stats.t(nu, e, s), (SIGMA, stats.gamma(2, 0, 10)), (1, 3)
    ),
    "poisson": Case("poisson", lambda e: stats.poisson(np.exp(e)), link=np.log),
    "laplace": Case(
        LAPLACE, stats.laplace, (stats.lognorm(0.5, scale=np.exp(-0.5)),), (1,), kink=True
    ),
    "skewed": Case(
        SKEWED,
        lambda e, s, kappa: stats.laplace_asymmetric(kappa, e, s),
        (SIGMA, stats.lognorm(0.5)),
        (1, 1.5),
        kink=True,
    ),
    "gamma": Case(
        GAMMA,
        lambda e, shape: stats.gamma(shape, 0, np.exp(e) / shape),
        (stats.lognorm(0.3, scale=np.exp(1.5)),),
        (4,),
        np.log,
    ),
    "beta": Case(
        BETA,
        lambda e, nu: stats.beta(nu * expit(e), nu * expit(-e)),
        (stats.gamma(20),),
        (20,),
        special.logit,
    ),
    "inflated": Case(
        INFLATED,
        lambda e, odds: Inflated(np.exp(e), odds),
        (stats.lognorm(1, scale=np.e),),
        (3,),
        np.log,
    ),
}
OTHERS = [name for name in CASES if name != "gaussian"]


def simulate(case, spread=0.0):
    rng = np.random.default_rng(0)
    x = stats.zscore(rng.normal(size=N), ddof=1)
    eta = 0.7 + 0.5 * x + spread * rng.normal(size=N_GROUPS)[GROUP]
    y = case.distribution(eta, *case.aux).rvs(random_state=rng)
    return pd.DataFrame({"x": x, "y": y, "site": GROUP})


def score_of_y(frame, case, **settings):
    """Take the score of y given x as a difference between two fixed graphs."""
    nodes = {"y": {"family": case.family, "priors": settings.pop("priors", None)}}
    whole = bbn.learn_structure(
        frame, columns=["x", "y"], nodes=nodes, required=[("x", "y")], **settings, **QUIET
    )
    return whole.score - bbn.learn_structure(frame, columns=["x"], **settings, **QUIET).score


def log_likelihood(frame, case, grouped=False):
    """Give a function of (draw, parameter) values: two coefficients, and then log positives."""
    x, y = frame.x.to_numpy(), frame.y.to_numpy()
    # Priors are stated for a standardised column or, under a link, from the column's mean.
    offset, unit = (case.link(y.mean()), 1.0) if case.link else (0.0, y.std(ddof=1))
    y = y if case.link else (y - y.mean()) / unit
    z, step = np.linspace(-4, 4, 81 if grouped else 1, retstep=True)

    def function(p):
        a, b, *logs = p.T[:, :, None, None]
        eta = offset + a + b * x + (np.exp(logs.pop()) * z[:, None] if grouped else 0)
        own = case.distribution(eta, *np.exp(logs))
        with np.errstate(all="ignore"):
            rows = (own.logpmf(y) if hasattr(own, "logpmf") else own.logpdf(y)) - np.log(unit)
        if not grouped:
            return rows.sum(axis=(1, 2))
        sums = rows.reshape(len(p), len(z), N_GROUPS, SIZE).sum(axis=-1)
        return special.logsumexp(sums, axis=1, b=step * stats.norm.pdf(z)[:, None]).sum(axis=1)

    return function


def summit(function, size):
    start = np.full(size, 0.1)
    for _ in range(2):
        found = optimize.minimize(
            lambda p: -function(p[None])[0], start, method="Nelder-Mead", tol=1e-3
        )
        start = found.x
    return -found.fun, found.x


def integral(likelihood, coefficient_prior, priors, n):
    """Give the log marginal likelihood by importance sampling, and its standard error."""

    def height(p):
        positive = (prior.logpdf(np.exp(x)) + x for prior, x in zip(priors, p.T[2:], strict=True))
        return likelihood(p) + coefficient_prior.logpdf(p[:, :2]).sum(axis=1) + sum(positive)

    rng, centre = np.random.default_rng(1), np.log([1, 1, *(prior.median() for prior in priors)])
    centre = optimize.minimize(lambda p: -height(p[None])[0], centre, tol=0.05).x
    shape = 0.02 * np.eye(len(centre))
    for size in (n // 2, n // 2, n):
        proposal = stats.multivariate_t(centre, shape, df=5)
        draws = proposal.rvs(size, rng)
        ratios = np.concatenate(list(map(height, np.array_split(draws, size // 50))))
        ratios -= proposal.logpdf(draws)
        weights = special.softmax(ratios)
        centre, shape = weights @ draws, np.cov(draws.T, aweights=weights)
    return special.logsumexp(ratios) - np.log(n), weights.std() * np.sqrt(n)


@pytest.mark.parametrize("name", OTHERS)
def test_bic_matches_a_general_optimiser(name):
    case = CASES[name]
    frame, size = simulate(case), 2 + len(case.aux)
    expected = summit(log_likelihood(frame, case), size)[0] - size / 2 * np.log(N)
    # A climb can stop at a kink, by about parameters ** 2 / rows short of the top.
    allowed = size**2 / N if case.kink else 2e-3
    assert score_of_y(frame, case, score="bic") == pytest.approx(expected, abs=allowed)


def allowance(case, rows):
    """Laplace's method errs by about 1 / rows a parameter. Kinks add noise of sd N ** -0.25."""
    return (2 + len(case.aux)) * 2 / rows + case.kink * 4 * N**-0.25


@pytest.mark.parametrize("name", OTHERS)
def test_marginal_matches_importance_sampling(name):
    frame = simulate(case := CASES[name])
    expected, error = integral(log_likelihood(frame, case), stats.norm(0, 2.5), case.priors, 2000)
    found = score_of_y(frame, case)
    assert found == pytest.approx(expected, abs=4 * error + allowance(case, N))


@pytest.mark.parametrize("name", ["gaussian", "student_t", "poisson", "laplace", "gamma"])
def test_grouped_marginal_under_heavy_tailed_priors_matches_importance_sampling(name):
    frame = simulate(case := CASES[name], 0.5)
    priors = dict.fromkeys(["intercept", "slopes"], bbn.StudentT(2, 0, 0.05))
    priors["group_sd"] = bbn.HalfStudentT(3, 0.1)
    half_t = stats.foldnorm(0, 0, 0.3)
    half_t.logpdf = lambda sd: np.log(2) + stats.t(3, 0, 0.1).logpdf(sd)
    expected, error = integral(
        log_likelihood(frame, case, True), stats.t(2, 0, 0.05), (*case.priors, half_t), 600
    )
    found = score_of_y(frame, case, group="site", random="intercept", priors=priors)
    allowed = 4 * error + 1 / N_GROUPS + allowance(case, SIZE)
    assert found == pytest.approx(expected, abs=allowed)


@pytest.mark.parametrize("name", ["student_t", "poisson"])
def test_grouped_bic_matches_the_maximum_of_a_quadrature(name):
    frame, size = simulate(case := CASES[name], 0.5), 3 + len(CASES[name].aux)
    likelihood = log_likelihood(frame, case, True)
    top = optimize.minimize(lambda p: -likelihood(p[None])[0], np.zeros(size), tol=1e-3)
    found = score_of_y(frame, case, group="site", random="intercept", score="bic")
    # Laplace's method errs by about 1 / size in each group's effect.
    assert found == pytest.approx(-top.fun - size / 2 * np.log(N), abs=N_GROUPS / SIZE)


def test_a_t_prior_spans_all_of_a_terms_contrasts():
    rng, n = np.random.default_rng(0), 120
    d = np.arange(n) % 4
    y = stats.zscore(np.array([0, 1, 3, -1])[d] + rng.normal(size=n), ddof=1)
    frame = pd.DataFrame({"x": np.array(list("abcd"))[d], "y": y})
    # Centred effects of sd 1 / sqrt(2) give each difference between states the sd 1.
    effects, steps = ((d[:, None] == d) - 0.25) / 2, (0.25, 0.02)
    sigma, heights = np.exp(np.arange(-1.2, 0, steps[1]))[:, None], []
    axes = np.linalg.eigh(1 + effects)[1]
    shared, own = axes.sum(axis=0) ** 2, (axes * (effects @ axes)).sum(axis=0)
    for weight in np.exp(np.arange(-10, 2, steps[0])):
        roots = 2.5**2 * shared + 0.1**2 * own / weight
        rows = stats.norm(0, np.sqrt(roots + sigma**2)).logpdf(y @ axes)
        prior = stats.gamma(1.5, 0, 1 / 1.5).logpdf(weight) + SIGMA.logpdf(sigma)
        heights.append(rows.sum(axis=1, keepdims=True) + prior + np.log(weight * sigma))
    expected = special.logsumexp(heights) + np.log(steps).sum()
    found = score_of_y(frame, CASES["gaussian"], priors={"effects": "StudentT(3, 0, 0.1)"})
    assert found == pytest.approx(expected, abs=5 / n)


NORMAL = bbn.Family(
    "own normal",
    support="real",
    parameters={
        "mu": bbn.Parameter("identity"),
        "sigma": bbn.Parameter("log", bbn.LogNormal(-0.5, 1), scale=True),
    },
    distribution="Normal",
)


@pytest.mark.parametrize("score", ["marginal", "bic"])
@pytest.mark.parametrize(
    "settings",
    [
        {"group": "pair", "random": "correlated"},
        {"group": "site", "pooling": "none"},
        {"interactions": "saturated", "nominal": ["x"]},
    ],
)
def test_a_users_normal_scores_as_the_closed_form_does(score, settings):
    frame = simulate(CASES["gaussian"], 1).assign(pair=np.arange(N) // 5)
    if "nominal" in settings:
        frame = frame.assign(x=GROUP % 3, y=frame.y * (1 + GROUP % 3))
    own, exact = (
        score_of_y(frame, Case(family, None), score=score, **settings)
        for family in (NORMAL, "gaussian")
    )
    assert own == pytest.approx(exact, abs=0.01 if score == "bic" else 1 / 5)


def test_columns_of_one_family_keep_their_own_centres():
    rng = np.random.default_rng(0)
    counts = pd.DataFrame({"few": rng.poisson(2, N), "many": rng.poisson(300, N)})
    learned = bbn.learn_structure(counts, count=list(counts), max_parents=0, score="bic", **QUIET)
    expected = stats.poisson(counts.mean()).logpmf(counts).sum() - np.log(N)
    assert learned.score == pytest.approx(expected, abs=1e-3)


TRUE = {("age", "visits"), ("sex", "visits"), ("visits", "cost"), ("age", "weight")}
KINDS = {"count": ["visits"], "nodes": {n: {"family": "student_t"} for n in ("cost", "weight")}}


def clinic(n, spread=0.0, gaps=0.0):
    rng, site = np.random.default_rng(0), np.arange(n) % 5
    age, sex, shift = rng.normal(size=n), rng.random(n) < 0.5, spread * rng.normal(size=(2, 5))
    visits = rng.poisson(np.exp(0.5 + 0.5 * age + 0.7 * sex + shift[0, site]))
    cost = 0.5 * visits + shift[1, site] + rng.standard_t(2, n)
    weight = 0.8 * age + rng.normal(size=n) + 60 * (np.arange(n) % 47 == 0) * rng.normal(size=n)
    data = pd.DataFrame({"age": age, "sex": sex, "visits": visits, "cost": cost, "weight": weight})
    data = data.astype(float).mask(rng.random(data.shape) < gaps)
    return data.assign(site=site) if spread else data


def skeleton(arcs):
    return set(map(frozenset, arcs))


@pytest.mark.parametrize(
    ("gaps", "settings"),
    [
        (0, {"score": "bic"}),
        (0.1, {}),
        (0, {"group": "site", "pooling": "none"}),
        (0, {"group": "site", "score": "bic"}),
        (0.1, {"group": "site", "pooling": "auto"}),
    ],
)
def test_a_graph_with_counts_and_outliers_is_recovered(gaps, settings):
    data = clinic(600, 0.5 * ("group" in settings), gaps)
    learned = bbn.learn_structure(data, imputations=3, restarts=5, **KINDS, **settings, **QUIET)
    assert skeleton(learned.network.arcs) == skeleton(TRUE)
    assert {("age", "visits"), ("sex", "visits")} <= set(learned.network.arcs)
    for network in (learned.network, *learned.runners_up.values()):
        assert list(map(network.family, ["visits", "cost"])) == ["poisson", "student_t"]


def test_outliers_hide_an_arc_from_the_gaussian_family_alone():
    data = clinic(600)[["age", "weight"]]
    assert not bbn.learn_structure(data, **QUIET).network.arcs
    assert bbn.learn_structure(data, nodes={"weight": {"family": LAPLACE}}, **QUIET).network.arcs


def test_arc_probabilities_with_gaps_are_the_same_in_another_process():
    data = clinic(300, gaps=0.05).drop(columns="weight")
    settings = {"count": ["visits"], "nodes": {"cost": {"family": "student_t"}}, "imputations": 2}
    here = bbn.arc_probabilities(data, **settings, **QUIET)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        there = bbn.arc_probabilities(data, executor=pool, **settings, **QUIET)
    pd.testing.assert_frame_equal(here.probabilities, there.probabilities)
    assert skeleton(here.consensus().arcs) == skeleton(TRUE - {("age", "weight")})
    assert here.consensus().family("cost") == "student_t"


def test_cross_validation_scores_a_count_by_its_probability():
    y = np.random.default_rng(0).poisson(30, N)
    settings = {"folds": 2, "chains": 2, **QUIET}
    result = bbn.cross_validate_structure(pd.DataFrame({"y": y}), count=["y"], **settings)
    # Each half's estimate costs the other a chi-squared with one degree of freedom, about.
    assert result.elpd == pytest.approx(stats.poisson(y.mean()).logpmf(y).sum(), abs=20)


def test_divergence_between_counts_and_across_supports():
    def known(intercept, **kinds):
        sigma = {} if "count" in kinds else {"shape" if "nodes" in kinds else "sigma": 1}
        own = {"coefficients": {"Intercept": intercept}, **sigma}
        return bbn.known(bbn.Network("[y]", **kinds), {"y": own})

    truth = known(np.log(4), count=["y"])
    value, se = bbn.kl_divergence(truth, known(np.log(6), count=["y"]), random_seed=1)
    assert value == pytest.approx(4 * np.log(4 / 6) + 2, abs=4 * se)
    normal, positive = known(1, continuous=["y"]), known(0, nodes={"y": {"family": GAMMA}})
    assert bbn.kl_divergence(normal, positive, random_seed=1).value == np.inf
    with pytest.raises(bbn.ModelError, match="a count in both"):
        bbn.kl_divergence(truth, normal)


def test_interactions_are_selected_for_counts_and_heavy_tails():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 300))
    data = pd.DataFrame({"a": a, "b": b, "n": rng.poisson(np.exp(1 + (a ^ b)))})
    data["t"] = data.n - a + rng.standard_t(2, 300)
    nodes = {"t": bbn.Node(family="student_t")}
    network = bbn.Network("[a][b][n|a:b][t|a:n]", count=["n"], nodes=nodes)
    chosen = bbn.select_interactions(network, data, draws=250, **QUIET).network
    assert {name: node.to_dict() for name, node in chosen.nodes.items()} == {
        "n": {"interactions": 2},
        "t": {"family": "student_t", "interactions": 1},
    }


def test_a_nodes_own_settings_are_used_and_kept():
    frame = simulate(CASES["gaussian"], 1)
    nodes = {"x": bbn.Node(pooling="none"), "y": bbn.Node(random="intercept")}
    settings = {"group": "site", "max_parents": 0, **QUIET}
    learned = bbn.learn_structure(frame, pooling="auto", nodes=nodes, **settings)
    apart = [
        bbn.learn_structure(frame, columns=[name], **node.to_dict(), **settings).score
        for name, node in nodes.items()
    ]
    assert learned.score == pytest.approx(sum(apart))
    assert learned.network.nodes == nodes


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ({"terms": ["x"]}, "chooses the parents of 'y'"),
        ({"design": [[0], [1]]}, "chooses the parents of 'y'"),
        ({"priors": {"terms": {"x": "Normal(0, 1)"}}}, "chooses the parents of 'y'"),
        ({"interactions": "auto"}, "fixed order"),
    ],
)
def test_settings_that_need_a_fixed_graph_are_refused(node, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.learn_structure(simulate(CASES["gaussian"]), nodes={"y": node})


def test_a_near_copy_is_found_in_groups_and_a_spike_of_ties_is_refused():
    frame = simulate(case := CASES["student_t"])
    near = frame.assign(y=frame.x + 1e-4 * np.random.default_rng(1).normal(size=N))
    robust, plain = (score_of_y(near, c, group="site") for c in (case, CASES["gaussian"]))
    assert robust == pytest.approx(plain, abs=5)
    with pytest.raises(bbn.LimitError, match="tied values"):
        score_of_y(frame.assign(y=np.maximum(frame.y, 2)), case)
