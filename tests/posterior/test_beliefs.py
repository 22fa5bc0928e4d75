"""All nodes' beliefs at once, and the strengths of arcs."""

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, random_problem
from rich_programs import study_fit
from scipy import stats
from scipy.special import expit

import bayesbn as bbn
from bayesbn.posterior import beliefs
from bayesbn.posterior.beliefs import Beliefs
from bayesbn.posterior.strength import arc_strengths

YES_NO = ["no", "yes"]


@pytest.fixture
def simulated(monkeypatch):
    """Use particles even where a query would be quick."""
    monkeypatch.setattr(beliefs, "_QUICK", 0)


def tables(seed):
    """A network of six nodes, and its whole joint table."""
    rng, sizes = np.random.default_rng(seed), dict(zip("abcdef", [2, 3, 2, 4, 3, 2], strict=True))
    scopes = ["a", "b", "abc", "cd", "bce", "def"]
    found = {s: rng.dirichlet(np.ones(sizes[s[-1]]), [sizes[p] for p in s[:-1]]) for s in scopes}
    network = bbn.Network(
        "[a][b][c|a:b][d|c][e|b:c][f|d:e]", nominal={n: list(range(k)) for n, k in sizes.items()}
    )
    return bbn.known(network, {s[-1]: {"table": own} for s, own in found.items()}), found


@pytest.mark.parametrize("seed", range(3))
def test_beliefs_are_the_margins_of_the_whole_table(seed):
    model, factors = tables(seed)
    factors |= {"abc": np.broadcast_to([0, 1.0], (2, 3, 2)), "f": [1.0, 0], "e": [0.2, 1, 0.5]}
    found = Beliefs.of(model, {"f": 0, "e": {0: 0.2, 1: 1, 2: 0.5}}, {"c": 1})
    for name, belief in zip("abcdef", found.nodes, strict=True):
        margin = np.einsum(f"{','.join(factors)}->{name}", *factors.values())
        np.testing.assert_allclose(belief.draws[:, 0], margin / margin.sum(), atol=1e-12)


def test_shared_sums_mix_the_groups_as_a_query_does(clinic):
    fit, evidence = clinic[0], {"age": 60, "ward": "north", "stay": 8}
    found = Beliefs.of(fit, evidence).nodes
    for name in ("smoker", "pain"):
        asked = fit.query(name, evidence).draws.to_numpy()
        np.testing.assert_allclose(found[fit.schema.node(name)].draws.T, np.concatenate(asked))


def test_impossible_evidence_is_refused_even_if_nothing_is_left_to_ask():
    network = bbn.Network("[a][b|a][c]", nominal=dict.fromkeys("abc", YES_NO))
    coin = {"table": [0.5, 0.5]}
    model = bbn.known(network, {"a": coin, "b": {"table": np.eye(2)}, "c": coin})
    for others in ({}, {"c": "no"}):
        with pytest.raises(bbn.ImpossibleEvidenceError):
            Beliefs.of(model, {"a": "no", "b": "yes", **others})
    assert Beliefs.of(model, {"a": "no", "c": "no"}, {"b": "yes"}).nodes[1].draws[1] == 1


def test_particles_match_quadrature(simulated):
    network = bbn.Network("[x][b|x][y|x:b][z|x]", continuous=list("xyz"), nominal={"b": YES_NO})
    model = bbn.known(
        network,
        {
            "x": {"coefficients": {"Intercept": 10}, "sigma": 2},
            "b": {"coefficients": {"Intercept": -8, "x": 0.7}},
            "y": {"coefficients": {"Intercept": 0, "x": 1, "b[yes]": 3}, "sigma": 1.5},
            "z": {"coefficients": {"Intercept": 1, "x": -2}, "sigma": 1},
        },
    )
    x, b = np.linspace(-5, 25, 6001), np.array([[0], [1]])
    joint = stats.norm.pdf(x, 10, 2) * stats.bernoulli.pmf(b, expit(0.7 * x - 8))
    joint *= stats.norm.pdf(14, x + 3 * b, 1.5)
    joint /= joint.sum()
    mean, sd = (joint * x).sum(), np.sqrt((joint * x**2).sum() - (joint * x).sum() ** 2)
    of_x, of_b, _, of_z = Beliefs.of(model, {"y": 14}).nodes
    # About 70,000 of the 200,000 particles count, and the sample is 20,000 of those.
    assert not of_x.exact
    assert of_x.draws.item() == pytest.approx(mean, abs=4.5 * sd / 260)
    assert of_z.draws.item() == pytest.approx(1 - 2 * mean, abs=9 * sd / 260)
    assert of_b.draws[1, 0] == pytest.approx(joint[1].sum(), abs=4.5 * 0.5 / 260)
    assert of_z.values.std() == pytest.approx(np.hypot(2 * sd, 1), rel=4.5 / np.sqrt(2e4))


def assert_like_a_query(model, evidence, do=None, group=None, intervals=True):
    """Allow 5 standard errors of 400 draws, each with at least 100 effective particles."""
    found = Beliefs.of(model, evidence, do, group).nodes
    assert not all(own.exact for own in found)
    for name, own in zip(model.network.names, found, strict=True):
        if not own.exact:
            asked = model.query(name, evidence, do, group).draws.to_numpy()
            asked = asked.reshape(-1, len(own.draws)).T
            within = (0.5 if own.values is None else own.values.std()) / 10
            error = np.hypot(asked.std(axis=1), within) / 20
            assert (np.abs(own.draws.mean(axis=1) - asked.mean(axis=1)) < 5 * error).all(), name
            if intervals:
                # What is left of the noise is a tenth of its variance.
                error = (asked.var(axis=1) + within**2) / 10
                assert (np.abs(own.draws.var(axis=1) - asked.var(axis=1)) < 5 * error).all(), name


@pytest.mark.parametrize(
    ("evidence", "do", "group"),
    [
        ({"stay": 8, "age": (45, None)}, None, None),
        ({"smoker": "yes", "pain": {"mild": 1, "severe": 0.5}}, None, "b"),
        ({"stay": 7}, {"pain": "mild"}, None),
    ],
)
def test_particles_match_the_queries_of_a_grouped_fit(clinic, simulated, evidence, do, group):
    assert_like_a_query(clinic[0], evidence, do, group)


def test_evidence_updates_a_new_group(clinic, simulated):
    assert_like_a_query(clinic[0], {"stay": 9}, None, bbn.NEW_GROUP, intervals=False)


def test_particles_take_given_columns_and_every_family(simulated):
    assert_like_a_query(study_fit(), {"stage": study_fit().network.states("stage")[2]})


def test_the_noise_of_particles_does_not_widen_the_intervals(clinic, simulated):
    # All draws are the same, so there is nothing else.
    fit = clinic[0]
    labelled = fit.run[0].isel(chain=[0], draw=[0] * 400).assign_coords(draw=range(400))
    pain = Beliefs.of(fit._with_draws(labelled), {"stay": 8}).nodes[2]
    assert not pain.exact
    # The noise has an sd of up to 0.025, and five standard errors of its variance are half of that.
    assert pain.draws.std(axis=1).max() < 0.025 * 0.5**0.5


@pytest.mark.parametrize("seed", range(12))
def test_any_network_has_beliefs_that_hold_together(seed, simulated):
    model, data = random_problem(seed, n_draws=20, any_groups=True)
    seen = [name for name in model.network.names if name in data][-1:]
    found = Beliefs.of(model, data.iloc[0][seen].to_dict())
    for variable, belief in zip(model.schema.variables, found.nodes, strict=True):
        assert not belief.refusal
        if variable.discrete:
            np.testing.assert_allclose(belief.draws.mean(axis=1).sum(), 1)
        elif variable.name not in seen:
            assert belief.values.min() <= belief.draws.mean() <= belief.values.max()


def test_evidence_too_unlikely_for_particles_is_answered_exactly():
    network = bbn.Network("[x][y|x]", continuous=["x", "y"])
    x, y = {"Intercept": 0}, {"Intercept": 0, "x": 1}
    model = bbn.known(
        network, {"x": {"coefficients": x, "sigma": 1}, "y": {"coefficients": y, "sigma": 0.1}}
    )
    belief = Beliefs.of(model, {"y": 9}).nodes[0]
    assert belief.draws.item() == pytest.approx(9 / 1.01)
    assert belief.values.mean() == pytest.approx(9 / 1.01, abs=4.5 * 0.1 / np.sqrt(1000))


def test_a_node_that_needs_rows_says_so_and_the_others_are_answered():
    network = bbn.Network("[x][y|x][z]", given=["x"], continuous=dict.fromkeys("xyz", (0, 1)))
    _, y, z = Beliefs.of(bbn.prior(network, draws=50, random_seed=0)).nodes
    assert "needs values of 'x'" in y.refusal
    assert z.draws.shape == (1, 50)


def test_strength_is_the_distance_that_a_parent_moves_its_child():
    network = bbn.Network(
        "[a][b|a][y|a][idle|a]", nominal={"a": YES_NO, "b": YES_NO}, continuous=["y", "idle"]
    )
    model = bbn.known(
        network,
        {
            "a": {"table": [0.7, 0.3]},
            "b": {"table": [[0.9, 0.1], [0.3, 0.7]]},
            "y": {"coefficients": {"Intercept": 0, "a[yes]": 3}, "sigma": 2},
            "idle": {"coefficients": {"Intercept": 0, "a[yes]": 0}, "sigma": 2},
        },
    )
    differ = 2 * 0.7 * 0.3
    expected = {"b": 0.6 * differ, "y": (2 * stats.norm.cdf(0.75) - 1) * differ, "idle": 0}
    found = {child: own for (_, child), own in arc_strengths(model).items()}
    # 4,000 pairs of rows, whose distances have an sd of under 0.35.
    assert found == pytest.approx(expected, abs=4.5 * 0.35 / np.sqrt(4000))


@pytest.fixture(scope="module")
def many_rows():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=5000), rng.integers(2, size=5000)
    rows = pd.DataFrame({"x": x + site, "b": np.where(x + rng.normal(size=5000) > 0, "yes", "no")})
    rows = rows.assign(y=rng.normal(x), site=site)
    network = bbn.Network("[x][b][y|x:b]", given=["x", "b"], group="site", random="intercept")
    return quick_fit(network, rows), rows


def test_a_sample_of_many_given_rows_stands_for_them_all(many_rows, simulated):
    fit, rows = many_rows
    x, b, _ = Beliefs.of(fit).nodes
    assert not x.exact
    assert (x.draws.mean(), b.draws[1].mean()) == pytest.approx(
        (rows.x.mean(), rows.b.eq("yes").mean())
    )
    # Few rows make such a value likely. Unweighted, a sample of them would miss by about 0.06.
    x = Beliefs.of(fit, {"y": 4}).nodes[0]
    assert x.draws.mean() == pytest.approx(fit.query("x", {"y": 4}).draws.mean().item(), abs=0.06)


def test_cautions_name_far_values_and_given_columns_that_ignore_the_case(many_rows):
    fit = many_rows[0]
    assert Beliefs.of(fit, {"y": 1}).cautions == Beliefs.of(fit, do={"b": "no"}).cautions == []
    assert "x=280 lies far outside" in Beliefs.of(fit, {"x": 280, "b": "no"}).cautions[0]
    (caution,) = Beliefs.of(fit, {"b": "no"}, group=1).cautions
    assert "('x') is averaged over all the fitted rows" in caution
    assert caution.endswith("this site and b.")
