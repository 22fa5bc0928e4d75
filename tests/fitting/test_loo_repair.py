"""LOO where Pareto k is high, against closed forms."""

import numpy as np
import pandas as pd
import pytest
from closed_forms import left_out, left_out_of_groups
from examples import random_problem, sound_fit
from scipy import stats
from scipy.special import expit, logsumexp

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.fitting import refitting
from bayesbn.fitting import sampling as fitting
from bayesbn.fitting.loo.matching import Matcher
from bayesbn.fitting.loo.unconstrained import Coordinates
from bayesbn.fitting.loo.whole import RowsLikelihood
from bayesbn.model.program import Program

# Moment matching is accepted from 50 effective draws, which leave an error of 0.14. A path of
# refits has about ten links with an error of 0.1 each.
MATCHED, TEMPERED = 4 * 0.14, 4 * 0.1 * 10**0.5
LINE = bbn.Network("[x][y|x]", continuous={"x": (0, 2), "y": (0, 4)})
INTERCEPTS = bbn.Network("[y]", continuous={"y": (0, 1)}, group="g", random="intercept")


def with_outlier(n, x0, y0):
    """Give rows, and the exact scores of the first one's x and y."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    y = x + rng.normal(size=n)
    x[0], y[0] = x0, y0
    design = np.column_stack([np.ones(n), x / 2])
    scores = left_out(design[:, :1], x / 2, 0) - np.log(2), left_out(design, y / 4, 0) - np.log(4)
    return pd.DataFrame({"x": x, "y": y}), np.array(scores)


@pytest.fixture
def budget(monkeypatch):
    def limit(matches, refits):
        if not matches:
            monkeypatch.setattr(Matcher, "bridge_to", lambda *_: None)
        monkeypatch.setattr(refitting, "MOST_MATCHES", matches)
        monkeypatch.setattr(refitting, "MOST_REFITS", refits)

    return limit


@pytest.mark.parametrize("case", [(25, 7, -3), (40, 10, -30), (200, 0, 300)])
def test_an_outlier_gets_its_exact_score_by_default(case, tmp_path):
    data, exact = with_outlier(*case)
    fit = sound_fit(LINE, data)
    loo = fit.loo(progressbar=False)
    assert fit.loo(repair=False).elpd_i[0] > exact.sum() + 3
    assert loo.elpd_i[0] == pytest.approx(exact.sum(), abs=MATCHED * 2**0.5)
    assert loo.influence_pareto_k[0] > 0.7 >= loo.pareto_k.max()
    assert not loo.warning
    assert fit.loo("y", progressbar=False).elpd_i[0] == pytest.approx(exact[1], abs=MATCHED)
    fit.save(tmp_path / "fit.nc")
    comparison = bbn.compare({"m": bbn.load(tmp_path / "fit.nc")}, progressbar=False)
    assert (comparison.table["elpd"].item(), comparison.cautions) == (loo.elpd, [])


def test_each_node_gets_its_share_of_a_repair():
    data, _ = with_outlier(40, 10, -30)
    design = np.column_stack([np.ones(40), data.x / 2])
    exact = [
        sum(left_out(columns, values.to_numpy() / scale, row) for row in range(40))
        - 40 * np.log(scale)
        for columns, values, scale in ((design[:, :1], data.x, 2), (design, data.y, 4))
    ]
    comparison = bbn.compare({"m": sound_fit(LINE, data)}, progressbar=False)
    # The other 39 rows err together, by about 0.005 each.
    np.testing.assert_allclose(comparison.by_node["elpd"], exact, atol=MATCHED + 4 * 0.2)


@pytest.mark.parametrize("target", [None, "y"])
def test_refits_alone_reach_a_gross_outlier(target, budget):
    budget(0, 40)
    data, exact = with_outlier(40, 10, -30)
    loo = sound_fit(LINE, data).loo(target, progressbar=False)
    assert loo.elpd_i[0] == pytest.approx(exact[1] if target else exact.sum(), abs=TEMPERED)
    assert loo.pareto_k[0] == 0


@pytest.mark.parametrize("matches", [0, 100])
def test_an_outlier_with_an_unknown_parent(matches, budget):
    """With the slope fixed at 1 and x standard normal, y alone is normal with variance 1 + s^2."""
    budget(matches, 40)
    rng = np.random.default_rng(0)
    x = rng.normal(size=30)
    y = x + rng.normal(0, 0.7, 30)
    x[0], y[0] = np.nan, 14
    fixed = {"intercept": "Normal(0, 0.0001)", "slopes": "Normal(1, 0.0001)"}
    nodes = {"x": bbn.Node(priors={"sigma": "LogNormal(0, 0.0001)"})}
    network = bbn.Network(
        "[x][y|x]", continuous=dict.fromkeys("xy", (0, 1)), priors=fixed, nodes=nodes
    )
    sigma = np.exp(np.linspace(-3, 3, 2000))
    rest = stats.norm.logpdf((y - x)[1:, None], 0, sigma).sum(axis=0)
    rest += stats.norm.logpdf(np.log(sigma), -0.5, 1)
    exact = logsumexp(rest + stats.norm.logpdf(14, 0, np.hypot(1, sigma))) - logsumexp(rest)
    loo = sound_fit(network, pd.DataFrame({"x": x, "y": y})).loo(progressbar=False)
    assert loo.influence_pareto_k[0] > 0.7
    assert loo.elpd_i[0] == pytest.approx(exact, abs=MATCHED if matches else TEMPERED)


def test_an_outlier_among_groups_and_a_group_of_one():
    rng, group = np.random.default_rng(0), np.append(np.repeat(np.arange(6), 8), 6)
    y = rng.normal(rng.normal(size=7)[group], 0.2)
    y[[0, -1]] += 3, 2.5
    loo = sound_fit(INTERCEPTS, pd.DataFrame({"y": y, "g": group})).loo(progressbar=False)
    exact = [left_out_of_groups(y, group, row) for row in (0, 48)]
    assert loo.influence_pareto_k[0] > 0.7 >= loo.pareto_k.max()
    np.testing.assert_allclose(loo.elpd_i[[0, 48]], exact, atol=TEMPERED)


def test_rows_that_are_alone_in_their_groups_need_no_budget(budget):
    budget(0, 0)
    rng, group = np.random.default_rng(2), np.r_[[0] * 30, [1] * 30, 2:22]
    y = rng.normal(rng.permutation(np.linspace(-1.5, 1.5, 22))[group], 0.2)
    loo = sound_fit(INTERCEPTS, pd.DataFrame({"y": y, "g": group})).loo(progressbar=False)
    exact = [left_out_of_groups(y, group, row) for row in range(60, 80)]
    # With the effects integrated out, a row's weights have a relative sd of at most 1.
    np.testing.assert_allclose(loo.elpd_i[60:], exact, atol=4.5 / 1000**0.5)


def test_a_slipped_decimal_point_among_many_groups_takes_one_refit(budget):
    budget(100, 1)
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    y = rng.normal(rng.normal(0, 0.04, 30)[group], 0.02)
    y[0] = 24
    loo = sound_fit(INTERCEPTS, pd.DataFrame({"y": y, "g": group})).loo(progressbar=False)
    assert loo.elpd_i[0] == pytest.approx(left_out_of_groups(y, group, 0), abs=MATCHED)


def test_a_far_move_among_groups_is_not_trusted_without_a_refit(budget):
    budget(100, 0)
    rng, group = np.random.default_rng(0), np.repeat(np.arange(6), 10)
    y = np.append(12, rng.normal(rng.normal(size=6)[group], 0.3)[1:])
    with pytest.warns(bbn.AccuracyWarning, match=r"1 of 60 rows \(0\)"):
        sound_fit(INTERCEPTS, pd.DataFrame({"y": y, "g": group})).loo(progressbar=False)


def test_the_only_row_with_some_state():
    network = bbn.Network("[y]", nominal={"y": [0, 1]}, priors={"intercept": "Normal(0, 8)"})
    fit = sound_fit(network, pd.DataFrame({"y": [1] + [0] * 60}), draws=2000)
    eta = np.linspace(-60, 10, 7001)
    rest = stats.norm.pdf(eta, 0, 8) * expit(-eta) ** 60
    exact = np.log(np.average(expit(eta), weights=rest))
    assert fit.loo(progressbar=False).elpd_i[0] == pytest.approx(exact, abs=MATCHED)


def test_many_nodes_and_few_rows_need_no_refit(budget):
    budget(100, 0)
    values = np.random.default_rng(0).normal(size=(20, 60))
    data = pd.DataFrame(values).add_prefix("n")
    fit = sound_fit(bbn.Network(list(data), continuous=dict.fromkeys(data, (0, 1))), data)
    loo = fit.loo(progressbar=False)
    row = int(np.argmax(loo.influence_pareto_k.to_numpy()))
    exact = sum(left_out(np.ones((20, 1)), column, row) for column in values.T)
    assert loo.influence_pareto_k[row] > 0.7
    # A row's log-likelihoods have a total variance under 20, and 2,000 draws are effective.
    assert loo.elpd_i[row] == pytest.approx(exact, abs=4 * np.sqrt(20 / 2000))


def test_what_the_budget_leaves_is_named_and_reloo_goes_on(budget):
    budget(0, 2)
    data, exact = with_outlier(40, 10, -30)
    fit = sound_fit(LINE, data)
    with pytest.warns(bbn.AccuracyWarning, match=r"above 0.70 in 1 of 40 rows \(0\)"):
        assert fit.loo(progressbar=False).warning
    assert "1 of 40 rows (0)" in bbn.compare({"m": fit}, progressbar=False).verdict
    mended = bbn.reloo(fit, random_seed=0, progressbar=False)
    assert mended.elpd_i[0] == pytest.approx(exact.sum(), abs=TEMPERED)
    assert not bbn.compare({"m": fit}, refit=True, random_seed=0, progressbar=False).cautions


def test_refits_keep_target_accept(budget, monkeypatch):
    budget(0, 40)
    data = with_outlier(25, 7, -3)[0].assign(g=np.arange(25) % 2)
    fit = sound_fit(LINE.replace(group="g", pooling="complete"), data, target_accept=0.93)
    fit_rows, used = fitting.fit_rows, []

    def record(*arguments, **settings):
        result = fit_rows(*arguments, **settings)
        used.append(result.settings["target_accept"])
        return result

    monkeypatch.setattr(fitting, "fit_rows", record)
    for score in (bbn.Fit.loo, bbn.kfold, bbn.leave_one_group_out):
        used.clear()
        score(fit, progressbar=False)
        assert set(used) == {0.93}


@pytest.mark.parametrize("seed", range(10))
def test_coordinates_carry_the_prior_and_the_likelihood(seed):
    """Under the right density the score has mean 0 and covariance -1 with its own coordinate."""
    model, data = random_problem(seed, n_draws=4000, any_groups=True)
    rng = np.random.default_rng(seed)
    for node, draws in zip(model.regressions, model.parameters, strict=True):
        system = Coordinates(node, draws)
        points = system.points(draws)
        for pair in zip(system.parameters(points, draws).arrays(), draws.arrays(), strict=True):
            np.testing.assert_allclose(*pair, atol=1e-9)
        for row in [*rng.permutation(len(points))[:3], *range(len(points))[-3:]]:
            step = 1e-7 * (np.arange(len(points)) == row)[:, None]
            ends = (system.log_prior(system.parameters(points + s, draws)) for s in (step, -step))
            product = np.subtract(*ends) / 2e-7 * (points[row] - points[row].mean())
            assert product.mean() == pytest.approx(-1, abs=5 * product.std() / 4000**0.5)
    few = model.thin(1000)
    table = encode(few.schema, data, any(few.joint.structure.grouped))
    found = RowsLikelihood(Program(few.regressions, table))(
        few.parameters, range(len(few.regressions))
    )
    expected = few.log_likelihood(data).sum("row").to_numpy().ravel()
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=0.02)


def test_moment_matching_leaves_a_latents_intercept_at_zero():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=60)})
    factor = data["x"] + rng.normal(size=60)
    data = data.assign(**{name: factor + 0.7 * rng.normal(size=60) for name in "abc"})
    network = bbn.Network("[x][f|x][a|f][b|f][c|f]", latent={"f": "continuous"})
    draws = bbn.prior(network, data, draws=50, random_seed=0)
    system, own = Coordinates(draws.regressions[1], draws.parameters[1]), draws.parameters[1]
    points = system.points(own)
    assert points.shape == (1, 50)
    np.testing.assert_allclose(system.parameters(points, own).coefficients, own.coefficients)
    assert not system.parameters(points + 1, own).coefficients[:, :, 0].any()
