"""Searches on grouped rows: what differs by group must neither make an arc nor hide one.

Without an arc, a Bayes factor passes ``exp(k)`` with a chance of at most ``exp(-k)``. So evidence
under `NO_EVIDENCE` is what a right score gives, and each case first shows that a naive one fails.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from test_structure_scores import log_mean, score_of_y, standard

import bayesbn as bbn

QUIET = {"progressbar": False, "random_seed": 0, "restarts": 0}
NO_EVIDENCE = np.log(1e4)
FAMILIES = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "nominal": lambda rng, eta: rng.random(len(eta)) < special.expit(2 * eta),
    "ordinal": lambda rng, eta: np.digitize(rng.logistic(2 * eta), [-1, 1]),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta / 2 + 1)),
}


def evidence(frame, parent="x", child="y", family="gaussian", **settings):
    """Give the log Bayes factor of one arc."""
    settings = {"nodes": {child: bbn.Node(family=family)}, **settings, **QUIET}
    settings["columns"] = [parent, child]
    joined = bbn.learn_structure(frame, required=[(parent, child)], **settings)
    return joined.score - bbn.learn_structure(frame, max_parents=0, **settings).score


def skeleton(learned):
    return {"".join(sorted(arc)) for arc in learned.network.arcs}


def sites(rng):
    site = np.repeat(np.arange(100), 4)
    return {"site": site}, rng.normal(0, 2, 100)[site], "site"


def crossed(rng):
    site, item = rng.integers([[10], [60]], size=(2, 400))
    shared = rng.normal(0, 1, 10)[site] + rng.normal(0, 2, 60)[item]
    return {"site": site, "item": item}, shared, ["site", "item"]


def nested(rng):
    pupil = np.repeat(np.arange(100), 4)
    shared = rng.normal(0, 1.5, 100)[pupil] + rng.normal(0, 1.5, 10)[pupil // 10]
    return {"school": pupil // 10, "pupil": pupil % 10}, shared, "school/pupil"


def years(rng):
    year = rng.permutation(500)[:400]
    return {"year": year}, 2.5 * np.sin(year / 25), {"year": bbn.Group(time="ar1")}


def areas(rng):
    area = np.arange(400)
    pairs = [(a, a + 1) for a in range(400) if a % 20 < 19] + [(a, a + 20) for a in range(380)]
    shared = 2 * np.sin(area // 20 / 3) + 2 * np.cos(area % 20 / 3)
    return {"area": area}, shared - shared.mean(), {"area": bbn.Group(neighbours=pairs)}


@pytest.mark.parametrize(
    ("design", "family", "score"),
    [
        *[(sites, family, "marginal") for family in FAMILIES],
        (sites, "gaussian", "bic"),
        (crossed, "gaussian", "bic"),
        (crossed, "ordinal", "marginal"),
        (nested, "poisson", "marginal"),
        (years, "gaussian", "marginal"),
        (years, "nominal", "bic"),
        (areas, "poisson", "marginal"),
    ],
)
def test_what_groups_do_to_two_nodes_is_no_arc_and_a_true_arc_is_found(design, family, score):
    rng = np.random.default_rng(0)
    columns, shared, group = design(rng)
    own = rng.normal(0, 0.7, len(shared))
    false, true = (
        pd.DataFrame(columns | {"x": shared + own, "y": FAMILIES[family](rng, shared + b * own)})
        for b in (0, 1.5)
    )
    settings = {"family": family, "score": score}
    assert evidence(false, **settings) > NO_EVIDENCE > evidence(false, group=group, **settings)
    assert evidence(true, group=group, **settings) > NO_EVIDENCE


def test_site_confounding_sways_neither_arc_probabilities_nor_the_choice_of_pooling():
    rng = np.random.default_rng(1)
    columns, shared, _ = sites(rng)
    frame = pd.DataFrame(columns | {"x": rng.normal(shared, 0.7), "y": rng.normal(shared)})

    def joined(**settings):
        found = bbn.arc_probabilities(frame, group="site", progressbar=False, **settings)
        return found.probabilities.to_numpy().sum()

    assert joined(random="intercept") > 1 - 1e-6
    odds = 2 * np.exp(evidence(frame, group="site"))
    assert joined() == joined(pooling="auto") == pytest.approx(odds / (1 + odds), rel=0.5)
    assert odds < 1e4


@pytest.mark.parametrize("second", [False, True])
def test_spreads_that_differ_by_group_give_no_arcs(second):
    rng, site = np.random.default_rng(2), np.repeat(np.arange(40), 20)
    sd = np.where(site == 0, 30.0, 1.0)
    frame = pd.DataFrame(rng.normal(0, sd[:, None], (800, 6)), columns=list("abcdef"))
    frame = frame.assign(site=site, item=np.arange(800) % 20)
    group = ["site", "item"] if second else "site"
    pairs = [("a", "b"), ("c", "d"), ("e", "f"), ("a", "c"), ("b", "e"), ("d", "f")]
    # With one sd, the wide site's twenty rows pass for eight hundred.
    naive = [evidence(frame, *pair, group=group, random="intercept") for pair in pairs]
    assert max(naive) > NO_EVIDENCE > max(evidence(frame, *pair, group=group) for pair in pairs)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_one_noisy_site_hides_no_arc(family):
    rng, site = np.random.default_rng(3), np.repeat(np.arange(8), 40)
    x = rng.normal(size=320)
    frame = pd.DataFrame({"site": site, "x": x, "y": rng.normal(x, np.where(site < 6, 60, 0.3))})
    settings = {"group": "site", "family": family}
    assert evidence(frame, **settings) > evidence(frame, random="slopes", **settings) + 20


def test_a_site_with_tied_values_hides_no_arc():
    rng, site = np.random.default_rng(4), np.repeat(np.arange(8), 40)
    x = rng.normal(size=320)
    frame = pd.DataFrame({"site": site, "x": x, "y": rng.normal(x) * (site > 0)})
    assert evidence(frame, group="site") > NO_EVIDENCE


def test_an_interaction_whose_sign_differs_by_site_is_found():
    rng, site = np.random.default_rng(5), np.repeat(np.arange(6), 200)
    a, b = rng.random((2, 1200)) < 0.5
    y = a ^ b ^ (rng.random(1200) < np.where(site < 3, 0.15, 0.85))
    frame = pd.DataFrame({"site": site, "a": a, "b": b, "y": y})
    learned = bbn.learn_structure(frame, group="site", tiers=[["a", "b"], ["y"]], **QUIET)
    assert learned.network.parents["y"] == ("a", "b")


def test_the_estimate_has_each_sites_own_sd_and_cutpoints():
    rng, site = np.random.default_rng(6), np.repeat(np.arange(6), 400)
    wide = site < 3
    level = np.digitize(rng.logistic(size=2400) * np.where(wide, 6, 1), [-2, 2])
    frame = pd.DataFrame({"site": site, "y": rng.normal(site, 1 + 4 * wide), "level": level})
    model = bbn.learn_structure(frame, group="site", ordinal=["level"], max_parents=0, **QUIET)
    for own in (0, 5):
        seen, drawn = frame[site == own], model.estimate.simulate(8000, group=own, random_seed=0)
        # Four Monte Carlo errors, and as much again for shrinkage.
        assert drawn.y.std() == pytest.approx(seen.y.std(), rel=8 / np.sqrt(16000))
        assert (drawn.level == 1).mean() == pytest.approx((seen.level == 1).mean(), abs=0.045)


def test_marginal_score_matches_monte_carlo_over_every_sites_sd():
    rng, n_sites, size, n = np.random.default_rng(7), 8, 25, 20_000
    site = np.repeat(np.arange(n_sites), size)
    x = standard(rng.normal(size=n_sites)[site] + rng.normal(size=len(site)))
    intercept, slope, log_sd = rng.normal([[0], [1], [0]], [[1], [0.5], [0.6]], (3, n_sites))
    y = standard(rng.normal(intercept[site] + slope[site] * x, np.exp(log_sd)[site]))
    xs, ys = x.reshape(n_sites, size), y.reshape(n_sites, size)
    xs = xs - xs.mean(axis=1, keepdims=True)
    # Each site's mean and slope are independent, and each is exchangeable between the sites.
    means, squares = ys.mean(axis=1), (xs**2).sum(axis=1)
    slopes = (xs * ys).sum(axis=1) / squares
    left = ((ys - means[:, None] - slopes[:, None] * xs) ** 2).sum(axis=1)

    def exchangeable(values, variances):
        precision = (1 / variances).sum(axis=1) + 2.5**-2
        total = stats.norm.logpdf(values, 0, np.sqrt(variances)).sum(axis=1)
        return (
            total
            + (values / variances).sum(axis=1) ** 2 / precision / 2
            - np.log(2.5**2 * precision) / 2
        )

    own = stats.t(8, 0.5 * np.log(left / (size - 2)), 0.15)
    logs, wide = own.rvs((n, n_sites), rng), stats.t(8, np.log([0.6, 0.3, 0.5]), 0.4)
    sds = np.exp(wide.rvs((n, 3), rng))
    heights = (np.log(2 * sds) - wide.logpdf(np.log(sds))).sum(axis=1) - own.logpdf(logs).sum(
        axis=1
    )
    heights += stats.norm.logpdf(sds[:, 0]) + stats.t(3, 0, 0.25).logpdf(sds[:, 1:]).sum(axis=1)
    noise, spread = np.exp(2 * logs), np.broadcast_to(sds[:, 2:] ** 2, logs.shape)
    precision = (1 / spread).sum(axis=1) + 1
    heights += stats.norm.logpdf(logs + 0.5, 0, sds[:, 2:]).sum(axis=1) - np.log(precision) / 2
    heights += ((logs + 0.5) / spread).sum(axis=1) ** 2 / precision / 2
    heights += exchangeable(means, sds[:, :1] ** 2 + noise / size)
    heights += exchangeable(slopes, sds[:, 1:2] ** 2 + noise / squares)
    heights -= 0.5 * (
        (size - 2) * np.log(2 * np.pi * noise) + left / noise + np.log(size * squares)
    ).sum(axis=1)
    expected, error = log_mean(heights)
    frame = pd.DataFrame({"site": site, "x": x, "y": y})
    found = score_of_y(
        frame, ["x"], group="site", priors={"deviation_sd": bbn.HalfStudentT(3, 0.25)}
    )
    # Laplace's method errs by about 1 / sites in each of three scales, and 1 / (6 size) in each sd.
    assert found == pytest.approx(expected, abs=4 * error + 3 / n_sites + n_sites / size / 6)


def test_crossed_scores_are_those_of_dense_least_squares_and_alike_for_both_directions():
    rng = np.random.default_rng(8)
    columns, shared, group = crossed(rng)
    x = rng.normal(shared)
    frame = pd.DataFrame(columns | {"x": x, "y": rng.normal(0.3 * x + shared)})
    levels = pd.get_dummies(frame[group].astype(str)).to_numpy(float)
    left = frame[["x", "y"]] - levels @ np.linalg.lstsq(levels, frame[["x", "y"]])[0]
    freedom = len(x) - np.linalg.matrix_rank(levels)
    expected = -freedom / 2 * np.log1p(-(left.x.corr(left.y) ** 2)) - np.log(len(x)) / 2
    for pair in ("xy", "yx"):
        found = evidence(frame, *pair, group=group, random="intercept", score="bic")
        assert found == pytest.approx(expected, abs=1e-2)


def test_crossed_score_without_parents_is_near_the_exact_gaussian_integral():
    rng, n = np.random.default_rng(9), 150
    site, item = rng.integers([[12], [15]], size=(2, n))
    y = standard(rng.normal(rng.normal(size=12)[site] + rng.normal(size=15)[item]))
    parts = np.array([np.eye(n), site[:, None] == site, item[:, None] == item])

    def height(logs):
        covariance = np.tensordot(np.exp(2 * logs), parts, 1) + 2.5**2
        prior = stats.norm(-0.5, 1).logpdf(logs[0]) + stats.halfnorm.logpdf(np.exp(logs[1:])).sum()
        fit = np.linalg.slogdet(2 * np.pi * covariance)[1] + y @ np.linalg.solve(covariance, y)
        return prior + logs[1:].sum() - fit / 2

    mode = optimize.minimize(lambda logs: -height(logs), np.full(3, -0.5)).x
    proposal = stats.t(8, mode, [0.08, 0.3, 0.3])
    draws = proposal.rvs((400, 3), rng)
    expected, error = log_mean(np.array(list(map(height, draws))) - proposal.logpdf(draws).sum(1))
    frame = pd.DataFrame({"site": site, "item": item, "y": y})
    found = score_of_y(frame, [], group=["site", "item"], random="intercept")
    # Fitting in turn ignores how the two columns' effects covary. The manual allows 3 for that.
    assert found == pytest.approx(expected, abs=4 * error + 3)


def test_a_learned_network_keeps_its_group_settings_and_can_have_gaps():
    rng = np.random.default_rng(10)
    columns, shared, _ = years(rng)
    x = rng.normal(shared)
    frame = pd.DataFrame(columns | {"x": x, "y": rng.normal(2 * x), "site": np.arange(400) % 5})
    frame.loc[::9, "x"] = np.nan
    group = {"year": bbn.Group(time="random_walk"), "site": bbn.Group(random="slopes")}
    nodes = {"y": bbn.Node(groups=["site"])}
    learned = bbn.learn_structure(frame, group=group, nodes=nodes, imputations=2, **QUIET)
    assert skeleton(learned) == {"xy"}
    assert dict(learned.network.groups) == group
    assert learned.network.settings("y").groups == {"site": "slopes"}
    bbn.check(learned.network, frame)
    # Given its year, x is as uncertain as its noise; the trend alone has three times that variance.
    alone = learned.estimate.deviance(frame.assign(y=np.nan).dropna(subset="x"))
    assert alone < np.log(2 * np.pi * np.e * 2)
