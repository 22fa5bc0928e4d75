"""New groups under random="all": between-group terms, and auxiliaries that vary."""

import numpy as np
import pandas as pd
import pytest
from examples import random_problem
from fixed_draws import fixed, flat
from scipy import stats
from scipy.special import expit

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.data.table import Table
from bayesbn.inference.cases import Cases, cases_of
from bayesbn.inference.new_group import Population
from bayesbn.inference.question import Question, Scope
from bayesbn.inference.rows import log_standard

NEW, NONE = bbn.NEW_GROUP, 1e-9
FAMILIES = (), ("gaussian", "gamma", "student_t")
# The column h is nested in g, and k is crossed with both.
NEW_COLUMNS = "ghk", "h", "gh", "k", "hk"


def sites(columns, n_sites=40, size=4, seed=0):
    rng, site = np.random.default_rng(seed), np.repeat(np.arange(n_sites), size)
    shared = rng.normal(0, 2, n_sites)[site]
    return pd.DataFrame({name: rng.normal(shared) for name in columns}).assign(site=site)


def chain(given=()):
    """x -> y -> w, where only the intercepts vary, by 2, 0.5 and 0.5."""
    data, values = sites("xyw"), {"x.coefficient": 1, "x.sigma": 0.7, "x.group_sd": [2, NONE]}
    for node, slope, between in (("y", 0.3, 1), ("w", -0.5, 0.8)):
        values |= {f"{node}.coefficient": [0, slope], f"{node}.between": between}
        values |= {f"{node}.sigma": 1, f"{node}.group_sd": [0.5, NONE, NONE]}
    network = bbn.Network("[x][y|x][w|y]", continuous=list("xyw"), group="site", given=given)
    return fixed(network, data, {k: v for k, v in values.items() if k[0] not in given}), data


def chain_moments(data):
    """Give the mean and covariance of x, y and w, from those of three effects and three errors."""
    noise, one = np.eye(7)[:6], np.eye(7)[6]
    level_x = one + 2 * noise[0]
    own_y = (level_x - data.x.mean() * one) + 0.5 * noise[1]
    own_w = 0.8 * (own_y + 0.3 * level_x - data.y.mean() * one) + 0.5 * noise[2]
    x = level_x + 0.7 * noise[3]
    y = own_y + 0.3 * x + noise[4]
    rows = np.array([x, y, own_w - 0.5 * y + noise[5]])
    return rows[:, 6], rows[:, :6] @ rows[:, :6].T


@pytest.mark.parametrize(
    ("target", "evidence"),
    [("w", {}), ("y", {"x": 4}), ("w", {"y": 4}), ("y", {"x": 3, "w": 0}), ("x", {"y": 3, "w": 2})],
)
def test_a_chain_in_a_new_site_is_jointly_normal(target, evidence):
    model, data = chain()
    (mean, covariance), seen = chain_moments(data), list(map("xyw".index, evidence))
    own = "xyw".index(target)
    slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, own])
    centre = mean[own] + slopes @ (list(evidence.values()) - mean[seen])
    sd = np.sqrt(covariance[own, own] - slopes @ covariance[seen, own])
    found = flat(model.query(target, evidence, group=NEW, predictive=True, random_seed=0))
    # Resampling leaves at least a quarter of the 4,000 draws effective.
    assert found.mean() == pytest.approx(centre, abs=4 * sd / 1000**0.5)
    assert found.std() == pytest.approx(sd, rel=4 / 2000**0.5)


@pytest.mark.parametrize("given", [(), ["x"]])
def test_seeing_a_parent_moves_the_site_but_setting_it_does_not(given):
    model, data = chain(given)
    low, high = (flat(model.query("y", do={"x": x}, group=NEW)) for x in (-1, 1))
    np.testing.assert_allclose(high - low, 0.6, atol=1e-6)
    low, high = (flat(model.query("y", {"x": x}, group=NEW)).mean() for x in (-1, 1))
    assert high - low > 0.6 + 1.2
    if given:
        # Over the fitted rows, the slope is that of a site's mean on one of its values.
        rows = data[["x"]].iloc[::4]
        slope = np.polyfit(rows.x, model.predict(rows, "y", group=NEW)["mean"], 1)[0]
        expected = np.polyfit(data.x, data.groupby("site").x.transform("mean"), 1)[0]
        assert slope == pytest.approx(0.3 + expected, abs=0.1)


def test_simulated_sites_hold_like_given_values():
    model = chain(["x"])[0].thin(40)
    means = pd.DataFrame(
        model.simulate(30, group=NEW, draw=draw, random_seed=draw)[["x", "y"]].mean()
        for draw in range(60)
    )
    # The sites' means of x and y have an sd of about 2, and the rest of y one of about 0.8.
    assert means.corr().loc["x", "y"] > 0.8


def test_a_new_sites_shares_follow_from_its_own_effects():
    rng, site = np.random.default_rng(0), np.repeat(np.arange(10), 10)
    data = pd.DataFrame(rng.integers(2, size=(100, 3)), columns=list("abc")).assign(site=site)
    values = {"a.coefficient": -1, "a.group_sd": 1.5, "b.coefficient": [-2, 4], "b.between": -1}
    values |= {"c.coefficient": [0, 1], "c.between": 5, "b.group_sd": [1, NONE]}
    network = bbn.Network("[a][b|a][c|b]", nominal=dict.fromkeys("abc", (0, 1)), group="site")
    model = fixed(network, data, values | {"c.group_sd": [NONE, NONE]}, 8000)
    u, v = np.meshgrid(*[np.linspace(-7, 7, 141)] * 2)
    a = expit(-1 + 1.5 * u)
    b = np.array([expit(-2 + 4 * own + v - (a - data.a.mean())) for own in (0, 1)])
    share = (1 - a) * b[0] + a * b[1]
    c = np.array([expit(own + 5 * (share - data.b.mean())) for own in (0, 1)])
    weight = np.exp(-(u**2 + v**2) / 2)
    for target, evidence, expected, chance in (
        ("c", {}, (1 - share) * c[0] + share * c[1], 1),
        ("c", {"b": 0}, c[0], 1 - share),
        ("c", {"a": 1, "b": 0}, c[0], a * (1 - b[1])),
        ("b", {"c": 0}, share * (1 - c[1]) / (none := 1 - c[0] - share * (c[1] - c[0])), none),
    ):
        found = flat(model.query(target, evidence, group=NEW)[1])
        expected = np.average(expected, weights=weight * chance)
        assert found.mean() == pytest.approx(expected, abs=4 * found.std() / 3000**0.5)


def test_a_far_value_is_put_down_to_a_wide_site():
    values = {"x.coefficient": 0, "x.sigma": 1, "x.group_sd": [NONE, NONE], "y.between": 0}
    values |= {"y.coefficient": [0, 1], "y.sigma": 1, "y.group_sd": [1, NONE, 0.8]}
    network = bbn.Network("[x][y|x]", continuous=["x", "y"], group="site")
    model, z = fixed(network, sites("xy"), values), np.linspace(-7, 7, 281)
    variance = 1 + np.exp(1.6 * z)
    above = flat(model.query("y", {"x": 0}, group=NEW, above=4))
    expected = np.average(stats.norm.sf(4 / variance**0.5), weights=stats.norm.pdf(z))
    assert above.mean() == pytest.approx(expected, abs=4 * above.std() / 4000**0.5)
    weights = stats.norm.pdf(z) * stats.norm.pdf(5, scale=(1 + variance) ** 0.5)
    found = flat(model.query("x", {"y": 5}, group=NEW))
    expected = np.average(5 / (1 + variance), weights=weights)
    assert found.mean() == pytest.approx(expected, abs=4 * found.std() / 1000**0.5)


@pytest.mark.parametrize("seed", range(5))
def test_evidence_updates_new_levels_as_weighing_blind_ones_would(seed):
    model, data = random_problem(seed, most_continuous=2, n_rows=24, families=FAMILIES[seed % 2])
    nodes = {
        name: node.to_dict() | {"pooling": "partial", "random": "all", "groups": None}
        for name, node in model.network.nodes.items()
    }
    priors = model.network.priors.to_dict() | {"between": "Normal(0, 0.7)"}
    network = model.network.replace(nodes=nodes, group=["g", "h", "k"], priors=priors)
    row = np.arange(24)
    data = data.assign(g=row // 8, h=row // 4, k=row % 3)
    model, new = bbn.prior(network, data, draws=3000, random_seed=seed), NEW_COLUMNS[seed]
    schema, target = model.schema, next(n for n in network.names if n not in network.latent)
    rows = data.iloc[:4].assign(**{target: np.nan})
    table = encode(schema, rows, True)
    table = Table(table.values, schema.restrict(table.group, {*"ghk"} - {*new}), table.names)
    cases, every = cases_of(schema, table), range(len(network.names))
    population = Population.of(schema, model.joint, model.parameters, 1, new)
    blank = Cases.of(cases.structure, Table(cases.values, table.group, table.names), every)
    joint, group, _ = population.given(blank, np.ones(len(every), bool))
    table = Table(cases.values, group, table.names)
    log_weights = log_standard(joint, Cases.of(joint.structure, table))[0]
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))[:, None]
    weights /= weights.sum(axis=2, keepdims=True)
    blind = Question(Scope(joint), table, [schema.node(target)]).answer()[0]
    blind = blind * schema.scales[schema.node(target)] + schema.centres[schema.node(target)]
    updated = flat(model.predict(rows, target, group=dict.fromkeys(new, NEW), draws=True))
    updated = np.moveaxis(updated.reshape(3000, 4, -1), 0, -1)
    centre = (weights * blind).sum(axis=2, keepdims=True)
    for statistic in (lambda x: x, lambda x: np.abs(x - centre)):
        expected = (weights * statistic(blind)).sum(axis=2, keepdims=True)
        error = np.sqrt((weights**2 * (statistic(blind) - expected) ** 2).sum(axis=2))
        # Ours has at most that error, and as much again from resampling.
        gap = np.abs(statistic(updated).mean(axis=2) - expected[..., 0])
        np.testing.assert_array_less(gap, 4.5 * np.sqrt(3) * error + 2e-3)
