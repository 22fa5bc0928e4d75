"""Searches with given columns, side columns, censored times and zeros."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import bayesbn as bbn
from bayesbn.data.table import Table
from bayesbn.learning import particles

QUIET = {"random_seed": 1, "progressbar": False}


def with_zeros(own, y, odds, count):
    chance = odds / (1 + odds)
    if count:
        return np.log((1 - chance) * own.pmf(y) + chance * (y == 0))
    return np.where(y == 0, np.log(chance), np.log1p(-chance) + own.logpdf(y + (y == 0)))


def gamma(e, shape):
    return stats.gamma(shape, 0, 50 * np.exp(e) / shape)


def counts(e, alpha, exposure=1):
    return stats.nbinom(alpha, alpha / (alpha + 3 * exposure * np.exp(e)))


# A node's settings, and SciPy's distribution from a predictor, an auxiliary and a side column.
FAMILIES = {
    "lognormal": ({"family": "lognormal"}, lambda e, a, s: stats.lognorm(1 / a, 0, 9 * np.exp(e))),
    "gamma": ({"family": "gamma"}, lambda e, a, s: gamma(e, a)),
    "beta": (
        {"family": "beta", "bounds": (10, 60)},
        lambda e, a, s: stats.beta(4 * a * expit(e), 4 * a * expit(-e), 10, 50),
    ),
    "weibull": ({"event": "s"}, lambda e, a, s: stats.weibull_min(a, 0, 200 * np.exp(e))),
    "censored lognormal": (
        {"family": "lognormal", "event": "s"},
        lambda e, a, s: stats.lognorm(1 / a, 0, 200 * np.exp(e)),
    ),
    "exposure": (
        {"family": "negative_binomial", "exposure": "s"},
        lambda e, a, s: counts(e, a, s),
    ),
    "trials": ({"trials": "s"}, lambda e, a, s: stats.binom(s, expit(e))),
    "fixed trials": ({"trials": 7}, lambda e, a, s: stats.binom(7, expit(e))),
    "inflated": ({"family": "negative_binomial", "zeros": True}, lambda e, a, s: counts(e, a)),
    "hurdle": ({"family": "gamma", "zeros": True}, lambda e, a, s: gamma(e, a)),
}


def simulate(name, n, spread=0.0):
    """Give rows in which x bears on y, and y, uncensored, on z."""
    (node, law), rng = FAMILIES[name], np.random.default_rng(0)
    x, side, site = rng.normal(size=n), rng.integers(1, 9, n), np.arange(n) % 5
    y = law(0.5 * x + spread * rng.normal(size=5)[site], 2, side).rvs(random_state=rng)
    y = y * (rng.random(n) > 0.25 * ("zeros" in node))
    frame = pd.DataFrame(
        {"x": x, "y": y, "z": rng.normal(stats.zscore(y)), "w": rng.normal(size=n)}
    )
    if "event" in node:
        end = rng.uniform(50, 700, n)
        frame, side = frame.assign(y=np.minimum(y, end)), 1 * (y < end)
    return frame.assign(**{"s": side} if "s" in node.values() else {}).assign(site=site)


@pytest.mark.parametrize("name", FAMILIES)
def test_bic_is_scipys_maximum_in_the_datas_units(name):
    (node, law), frame = FAMILIES[name], simulate(name, n := 300)
    x, y, side = frame.x.to_numpy(), frame.y.to_numpy(), np.array(frame.get("s", 0))

    def deviance(p):
        own = law(p[0] + p[1] * x, np.exp(p[2]), side)
        if "zeros" in node:
            return -with_zeros(own, y, np.exp(p[3]), name == "inflated").sum()
        if "event" in node:
            return -np.where(side, own.logpdf(y), own.logsf(y)).sum()
        return -(own.logpmf(y) if hasattr(own, "pmf") else own.logpdf(y)).sum()

    size = 3 + ("zeros" in node) - ("trials" in node)
    expected = -optimize.minimize(deviance, [0, 0.5, 0.7, -1]).fun - size / 2 * np.log(n)
    learned = bbn.learn_structure(
        frame, columns=["y"], given=["x"], nodes={"y": node}, score="bic", **QUIET
    )
    assert learned.score == pytest.approx(expected, abs=2e-3)


def blanked(frame, share):
    gaps = np.random.default_rng(1).random(frame.shape) < share
    gaps[:, frame.columns == "site"] = False
    if "s" in frame and frame.s.max() == 1:
        gaps[:, frame.columns == "s"] &= gaps[:, frame.columns == "y"]
    return frame.mask(gaps)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_is_child_and_parent_with_gaps_and_groups(name):
    node, frame = bbn.Node(**FAMILIES[name][0]), blanked(simulate(name, 300, 0.3), 0.05)
    settings = {"nodes": {"y": node}, "group": "site", "random": "intercept", "given": ["x"]}
    learned = bbn.learn_structure(frame, imputations=2, restarts=0, **settings, **QUIET)
    assert learned.cpdag.directed == (("x", "y"), ("y", "z"))
    assert not learned.cpdag.undirected
    assert bbn.shd(learned, learned.network) == 0
    assert "2 arcs" in repr(learned)
    assert "s -> y" not in repr(learned)
    for network in (learned.network, *learned.runners_up.values()):
        assert network.nodes["y"] == node
        assert set(network.given) == {"x", *node.sides.values()}


@pytest.mark.parametrize("name", ["weibull", "trials", "hurdle"])
def test_arc_probabilities_report_no_side_arc(name):
    node, frame = bbn.Node(**FAMILIES[name][0]), blanked(simulate(name, 300), 0.05)
    found = bbn.arc_probabilities(
        frame,
        columns=["y", "z"],
        given=["x"],
        nodes={"y": node},
        imputations=2,
        max_parents=1,
        **QUIET,
    )
    p = found.probabilities
    assert min(p.y.x, p.z.y) > 0.95
    assert not p.x.any()
    assert "s" not in p or not (p.s.any() or p.y.s)
    assert found.consensus().parents["y"] == ("x", *node.sides.values())


def test_a_child_reads_the_true_time_and_never_the_event():
    """The end of follow-up bears on w, so the recorded time and the event both tell of it."""
    rng, n = np.random.default_rng(0), 600
    time, w = rng.lognormal(0, 0.5, n), rng.normal(size=n)
    end, z = np.exp(0.3 + 0.5 * w), rng.normal(2 * time, 0.5)
    frame = pd.DataFrame({"t": np.minimum(time, end), "seen": time < end, "z": z, "w": w})
    nodes = {"t": bbn.Node(family="lognormal", event="seen")}
    settings = {"nodes": nodes, "continuous": ["z"], "score": "bic", "restarts": 0, **QUIET}
    learned = bbn.learn_structure(frame, **settings)
    assert set(learned.network.arcs) == {("seen", "t"), ("t", "z")}

    def deviance(p):
        own, child = stats.lognorm(np.exp(p[1]), 0, np.exp(p[0])), stats.norm(0, np.exp(p[4]))
        t, seen, (u, weights) = frame.t.to_numpy(), time < end, np.polynomial.legendre.leggauss(60)
        later = t[~seen] + 4 * (1 + u[:, None])
        rest = own.pdf(later) * child.pdf(z[~seen] - p[2] - p[3] * later)
        known = own.logpdf(t) + child.logpdf(z - p[2] - p[3] * t)
        return -known[seen].sum() - np.log(4 * weights @ rest).sum()

    expected = -optimize.minimize(deviance, [0, -0.7, 0, 2, -0.7], tol=1e-2).fun
    expected += stats.norm(w.mean(), w.std()).logpdf(w).sum() - 3.5 * np.log(n)
    # Noise from m completions costs about (parameters / 2) * (missing / observed) / m.
    assert learned.score == pytest.approx(expected, abs=4 * 2.5 * 1 / 10)


def test_a_side_column_is_modelled_only_if_an_arc_to_it_is_required():
    frame, rng = simulate("trials", 400).drop(columns="site"), np.random.default_rng(1)
    frame = frame.assign(w=rng.normal(frame.s, 3), v=rng.normal(frame.s, 3))
    settings = {"nodes": {"y": {"trials": "s"}}, "continuous": ["v", "w"], **QUIET}
    given = bbn.learn_structure(frame, **settings).network
    assert given.given == ("s",)
    assert {("s", "w"), ("s", "v")} <= set(given.arcs)
    # The side arc may be listed, as a model file's arcs are.
    required, tiers = [("w", "s"), ("s", "y")], [["v", "w"], ["s"]]
    modelled = bbn.learn_structure(frame, required=required, tiers=tiers, **settings).network
    assert not modelled.given
    assert modelled.parents["s"] == ("v", "w")


def test_gaps_in_a_given_column_are_filled_from_the_other_given_ones():
    """Filled in any other way, a would leave part of its effect to its close relative b."""
    rng, n = np.random.default_rng(0), 1000
    b = rng.normal(size=n)
    a = rng.normal(b, 0.5)
    y, gaps = rng.normal(a, 0.5), rng.random(n) < expit(2 * b - 1)
    frame = pd.DataFrame({"a": np.where(gaps, np.nan, a), "b": b, "y": y})
    learned = bbn.learn_structure(frame, given=["a", "b"], score="bic", **QUIET)
    assert learned.network.arcs == (("a", "y"),)
    assert learned.network.given == ("a", "b")
    assert not learned.network.nodes

    def parts(p):
        mean, (spread, sd) = p[0] + p[1] * b, np.exp(p[2:4])
        blind = stats.norm(p[4] + p[5] * mean, np.hypot(sd, p[5] * spread)).logpdf(y)
        own = np.where(gaps, blind, stats.norm(p[4] + p[5] * a, sd).logpdf(y))
        return own.sum(), stats.norm(mean, spread).logpdf(a)[~gaps].sum()

    best = optimize.minimize(lambda p: -sum(parts(p)), [0, 1, 0, 0, 0, 1]).x
    # The part that is scored has a slope at the joint maximum, so the noise of m completions counts
    # in the first order: about sqrt(parameters / m).
    assert learned.score == pytest.approx(parts(best)[0] - 1.5 * np.log(n), abs=4 * 0.3**0.5)


def test_particles_score_and_complete_as_sums_do():
    """A state, a count and a gamma are missing together, and a Gaussian child is seen."""
    network = bbn.Network(
        "[d][n|d][g|n][z|g]",
        nominal={"d": ["no", "yes"]},
        continuous=["z"],
        nodes={"n": {"family": "poisson"}, "g": {"family": "gamma"}},
    )
    own = {
        "d": {"table": [0.7, 0.3]},
        "n": {"coefficients": {"d[yes]": 1.5}},
        "g": {"coefficients": {"n": 0.3}, "shape": 4},
        "z": {"coefficients": {"g": 1}, "sigma": 0.3},
    }
    model, size, rng = bbn.known(network, own), 200, np.random.default_rng(0)
    d, n, g = np.meshgrid([0, 1], np.arange(40), np.arange(0.01, 8, 0.01))
    mass = np.where(d, 0.3, 0.7) * stats.poisson(np.exp(1.5 * d)).pmf(n) * 0.01
    mass *= stats.gamma(4, 0, np.exp(0.3 * n) / 4).pdf(g) * stats.norm(g, 0.3).pdf(3)
    values = np.tile([np.nan, np.nan, np.nan, 3], (size, 1))
    table = Table(values, np.zeros(size, int), pd.RangeIndex(size))
    # Each row has over 1,000 effective particles to be scored from, and 40 to be drawn from.
    found = particles.log_likelihood(model.schema, model.joint, table, rng) / size
    assert found == pytest.approx(np.log(mass.sum()), abs=4 / np.sqrt(1000 * size) + 1 / 2000)
    drawn = particles.complete(model.joint, table, 5, rng)
    for node, grid in enumerate([d, n, g]):
        error = drawn[..., node].std() * np.sqrt((1 / 5 + 1 / 40) / size)
        assert drawn[..., node].mean() == pytest.approx(
            np.average(grid, weights=mass), abs=4 * error
        )


def test_a_family_that_the_values_chose_is_kept_and_defaults_are_used(tmp_path):
    frame = simulate("hurdle", 300)[["x", "y"]].assign(n=simulate("exposure", 300).y)
    network = bbn.learn_structure(frame, **QUIET).network
    network.to_toml(tmp_path / "model.toml")
    network = bbn.Network.from_toml(tmp_path / "model.toml")
    assert [network.family(name) for name in "xn"] == ["gaussian", "negative_binomial"]
    assert network.family("y").startswith("hurdle_")

    def learn(**settings):
        return bbn.learn_structure(frame, required=[("x", "y")], **settings, **QUIET)

    tight = {"slopes": "Normal(0, 0.01)"}
    old = learn(defaults={"undeclared": "continuous", "priors": {"gaussian": tight}})
    assert old.network.family("y") == "gaussian"
    assert old.network.defaults.undeclared == "continuous"
    assert old.score == pytest.approx(learn(continuous=list(frame), priors=tight).score)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"nodes": {"z": {"smooth": ["x"]}}}, "cannot have smooth"),
        ({"nodes": {"z": {"monotonic": ["x"]}}}, "cannot have monotonic"),
        ({"nodes": {"z": {"spread": ["x"]}}}, "cannot have spread"),
        ({"nodes": {"z": {"add_terms": ["x:w"]}}}, "cannot have add_terms"),
        ({"given": ["x"], "required": [("z", "x")]}, "points to a given column"),
        ({"required": [("s", "z")]}, "event column"),
        ({"required": [("z", "s")]}, "cannot have parents"),
        ({"given": ["height"]}, "no column 'height'"),
        ({"nodes": None, "columns": ["x"], "given": ["x"]}, "Every column is given"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    frame = simulate("weibull", 50).drop(columns="site")
    with pytest.raises(bbn.BayesBNError, match=message):
        bbn.learn_structure(frame, **{"nodes": {"y": {"event": "s"}}, **settings})


def test_cross_validation_scores_what_is_modelled_given_the_rest():
    frame = simulate("weibull", 300)
    settings = {"columns": ["y"], "given": ["x"], "nodes": {"y": {"event": "s"}}}
    found = bbn.cross_validate_structure(frame, folds=2, chains=2, **settings, **QUIET)
    law = FAMILIES["weibull"][1](0.5 * frame.x, 2, None)
    difference = found.elpd_i.to_numpy() - np.where(
        frame.s, law.logpdf(frame.y), law.logsf(frame.y)
    )
    assert abs(difference.sum()) < 4 * difference.std() * np.sqrt(300) < 30


def test_divergence_is_conditional_on_what_either_model_takes_as_given():
    def known(slope, **given):
        network = bbn.Network("[x][y|x]", continuous=["x", "y"], **given)
        y = {"y": {"coefficients": {"x": slope}, "sigma": 1}}
        return bbn.known(network, y if given else y | {"x": {"sigma": 2}})

    value, se = bbn.kl_divergence(known(1), known(0.5, given=["x"]), random_seed=1)
    assert value == pytest.approx(0.5**2 * 2**2 / 2, abs=4 * se)
    truth, rows = known(1, given=["x"]), pd.DataFrame({"x": [1.0, 3.0]})
    value, se = bbn.kl_divergence(truth, known(0.5), covariates=rows, random_seed=1)
    assert value == pytest.approx(0.5**2 * 5 / 2, abs=4 * se)
    with pytest.raises(bbn.ModelError, match="covariates="):
        bbn.kl_divergence(truth, known(0.5))


def test_divergence_with_side_columns_bounds_and_zeros():
    def known(intercept, node, **aux):
        own = {"coefficients": {"Intercept": intercept}, **aux}
        return bbn.known(bbn.Network("[y]", nodes={"y": node}), {"y": own})

    def check(truth, model, expected, **settings):
        value, se = bbn.kl_divergence(truth, model, random_seed=1, **settings)
        assert value == pytest.approx(expected, abs=4 * se + 1e-9)

    rates = (known(np.log(rate), {"exposure": "s"}) for rate in (4, 6))
    check(*rates, 2 * (4 * np.log(4 / 6) + 2), covariates=pd.DataFrame({"s": [1, 3]}))
    times = known(0, {"family": "weibull"}, shape=1), known(1, {"event": "s"}, shape=1)
    check(*times, np.exp(-1))
    check(*times[::-1], np.e - 2)
    shares = [known(0, {"bounds": ends}, phi=2) for ends in ((2, 4), (0, 10))]
    check(*shares, np.log(5))
    check(*shares[::-1], np.inf)
    check(known(0, {"trials": 5}), known(0, {"trials": 4}), np.inf)
    hurdle = known(0, {"family": "gamma", "zeros": True}, shape=1, zeros=0.2)
    check(known(0, {"family": "gamma"}, shape=1), hurdle, -np.log(0.8))
    check(hurdle, known(0, {"family": "gaussian"}, sigma=1), np.inf)
