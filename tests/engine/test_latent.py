"""Latent nodes: rival modes, the order of ordinal levels, and a single class."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, random_problem, sound_fit
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, log_expit, logsumexp, softmax

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.engine.latent.mixture import Mixture
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.fitting import sampling as fitting
from bayesbn.model.program import Program

ORDINAL = {"z": bbn.Node(family="ordinal")}


def assert_mean(draws, expected, error=0.0):
    draws = np.asarray(draws, float)
    assert draws.mean() == pytest.approx(expected, abs=4 * np.hypot(float(az.mcse(draws)), error))


def kinds_of_people(seed, n, kinds=16, items=14):
    rng = np.random.default_rng(seed)
    chances = rng.choice([0.05, 0.95], (kinds, items))[rng.integers(kinds, size=n)]
    return pd.DataFrame(rng.random((n, items)) < chances).add_prefix("item")


def classes(data, n_states, **settings):
    items = [name for name in data if name != "site"]
    return bbn.Network([("z", item) for item in items], latent={"z": n_states}, **settings)


def em_optima(data, n_states, starts):
    """Give the log-likelihood and the P(item and item) of each run of EM, best first."""
    rows, counts = np.unique(data.to_numpy(float), axis=0, return_counts=True)
    rng, found = np.random.default_rng(0), []
    for _ in range(starts):
        chances = 0.25 + 0.5 * rows[rng.choice(len(rows), n_states, replace=False)]
        shares = np.full(n_states, 1 / n_states)
        for _ in range(40):
            terms = np.log(shares) + rows @ np.log(chances.T) + (1 - rows) @ np.log1p(-chances.T)
            weights = softmax(terms, axis=1) * counts[:, None]
            shares = weights.sum(axis=0) / counts.sum()
            chances = (weights.T @ rows + 0.1) / (weights.sum(axis=0)[:, None] + 0.2)
        found.append((counts @ logsumexp(terms, axis=1), (chances.T * shares) @ chances))
    return sorted(found, key=lambda pair: -pair[0])


def test_every_seed_reaches_the_best_of_many_modes():
    data = kinds_of_people(44, 1200)
    optima = em_optima(data, 5, 250)
    best, together = optima[0]
    assert np.mean([height > best - 3 for height, _ in optima]) < 0.1
    sizes = []
    for seed in (0, 1):
        fit = sound_fit(classes(data, 5), data, random_seed=seed)
        for a, b in zip(range(13), range(1, 14), strict=True):
            answer = fit.query(f"item{a}", {f"item{b}": True})[True].draws
            expected = together[a, b] / data[f"item{b}"].mean()
            assert abs(answer.mean() - expected) < answer.std() / 2
        sizes.append(fit.query("z").draws.to_numpy())
    for state in range(5):
        assert_mean(sizes[0][..., state] - sizes[1][..., state], 0)


def corners(blur, rare=10):
    """Give four tight clusters, which two classes can split either by u or by v."""
    rng = np.random.default_rng(0)
    sides = np.column_stack([np.arange(100) % 2, np.arange(100) < rare])
    return pd.DataFrame(2 * sides - 1 + rng.normal(0, [0.05, blur], (100, 2)), columns=["u", "v"])


def share_split_by_u(data):
    """No row's class is in doubt within a mode, so each one's mass is a product of integrals."""
    odds, sd, masses = np.linspace(-6, 6, 601), np.geomspace(0.005, 3, 1001)[:, None], []
    for name in "uv":
        side = np.sign(data[name].to_numpy())
        mass = logsumexp(log_expit(np.outer(odds, side)).sum(axis=1) - 0.5 * (odds / 3) ** 2)
        variances, axes = np.linalg.eigh(2.5**2 * (1 + np.outer(side, side) / 4))
        for column in data[["u", "v"]].to_numpy().T:
            given_sd = stats.norm.logpdf(column @ axes, 0, np.sqrt(variances + sd**2)).sum(axis=1)
            mass += logsumexp(given_sd + stats.norm.logpdf(np.log(sd[:, 0]), -0.5))
        masses.append(mass)
    return softmax(masses)[0]


def corners_with_share(share):
    return corners(brentq(lambda blur: share_split_by_u(corners(blur)) - share, 0.01, 0.15))


def splits_by_u(fit, group=None):
    low, high = (fit.query("u", {"z": state}, group=group).draws.to_numpy() for state in (0, 1))
    return abs(high - low) > 1.5


TWO_CLASSES = bbn.Network("[z][u|z][v|z]", latent={"z": 2}, continuous=dict.fromkeys("uv", (0, 1)))


def test_modes_share_the_draws_by_their_mass(tmp_path):
    fit = sound_fit(TWO_CLASSES, corners_with_share(0.3))
    by_u = splits_by_u(fit)
    # The modes are close to normal, so bridge sampling errs by under 0.002.
    assert by_u.mean() == pytest.approx(0.3, abs=0.008)
    # Any stretch of a chain holds both, so that thinning or one chain is a fair sample.
    assert abs(by_u[0, ::2].mean() - 0.3) < 4 * np.sqrt(0.3 * 0.7 / 500)
    fit.save(tmp_path / "fit.nc")
    assert "in 2 ways" in str(bbn.load(tmp_path / "fit.nc").verdict)


def test_mixed_draws_are_judged_by_their_runs(monkeypatch):
    def crawl(*launch, run=fitting.run_nuts, **settings):
        return run(*launch, **settings | {"maxdepth": 1, "target_accept": 0.995})

    def spy(self, posterior, runs, parts, diagnose=Mixture._diagnose):
        seen[:] = (run["u.sigma"].to_numpy() for run in runs)
        return diagnose(self, posterior, runs, parts)

    seen = []
    monkeypatch.setattr(fitting, "run_nuts", crawl)
    monkeypatch.setattr(Mixture, "_diagnose", spy)
    fit = quick_fit(TWO_CLASSES, corners_with_share(0.5), draws=500, chains=4)
    assert fit.verdict.modes == 2
    # Shuffling the modes into each other would hide how slowly the chains move.
    found, r_hats = fit.summary().loc[("u", "sigma")], [float(az.rhat(run)) for run in seen]
    assert found["ess_bulk"] <= sum(float(az.ess(run)) for run in seen)
    assert min(r_hats) <= found["r_hat"] <= max(r_hats)
    assert fit.verdict.r_hat > 1.01


def test_each_unpooled_group_has_modes_of_its_own():
    shares = {"a": 0.2, "b": 0.7, "c": 0.9999}
    data = pd.concat([corners_with_share(share).assign(site=g) for g, share in shares.items()])
    fit = sound_fit(TWO_CLASSES.replace(group="site", pooling="none"), data)
    by_u = {group: splits_by_u(fit, group).ravel() for group in shares}
    assert {g: draws.mean() for g, draws in by_u.items()} == pytest.approx(shares, abs=0.008)
    assert abs(np.corrcoef(by_u["a"], by_u["b"])[0, 1]) < 4 / np.sqrt(4000)


@pytest.mark.parametrize("kind", ["partial pooling", "unknown values"])
def test_mirror_images_get_equal_shares(kind):
    """The rows are the same with u and v exchanged, so the two modes are equally heavy."""
    half = corners(0.05, rare=50).assign(site=np.arange(100) % 3)
    half["x"] = np.where(np.arange(100) % 10, np.random.default_rng(1).normal(size=100), np.nan)
    network = TWO_CLASSES.replace(
        group="site", random="intercept", priors={"group_sd": "Gamma(4, 40)"}
    )
    if kind == "unknown values":
        network = bbn.Network("[x][z|x][u|z][v|z]", latent={"z": 2})
    fit = sound_fit(network, pd.concat([half, half.rename(columns={"u": "v", "v": "u"})]))
    # A fit passes with an error of at most 0.025 in a share; here it is under 0.01.
    assert splits_by_u(fit, 0 if network.group else None).mean() == pytest.approx(0.5, abs=0.04)


def test_a_search_that_cannot_finish_fails_the_verdict(tmp_path):
    data = kinds_of_people(0, 400, kinds=30)
    fit = quick_fit(classes(data, 7), data, draws=20, tune=30)
    fit.save(tmp_path / "fit.nc", data=False)
    with pytest.warns(bbn.ConvergenceWarning, match="'z' fit the data in more than one.*seldom"):
        assert not bbn.load(tmp_path / "fit.nc").verdict.ok


def test_interchangeable_latent_nodes_keep_their_roles():
    rng = np.random.default_rng(0)
    strong, weak = rng.random((2, 300)) < [[0.3], [0.15]]
    data = pd.DataFrame({"u": rng.normal(12 * strong), "v": rng.normal(4 * strong + 6 * weak)})
    network = bbn.Network("[a][b][u|a:b][v|a:b]", latent={"a": 2, "b": 2})
    for seed in range(4):
        fit = quick_fit(network, data, random_seed=seed)
        for name, truth in (("a", strong), ("b", weak)):
            answer = fit.query(name)[1].draws
            assert abs(answer.mean() - truth.mean()) < answer.std()


def test_plain_coordinates_invert_the_parameters():
    for seed in range(25):
        model, data = random_problem(seed)
        table = encode(model.schema, data, bool(model.groups))
        density = plain_density(Likelihood(Program(model.regressions, table)))
        x = np.random.default_rng(seed).normal(size=density.size) * ~density.is_correlation
        np.testing.assert_allclose(density.plain_coordinates(density.values(x)), x, atol=1e-8)


def questionnaire(kind, signs, parent, n=500):
    """Give items that measure one trait, and the chance of a high answer, or the mean."""
    rng = np.random.default_rng(25)
    trait = rng.normal(size=n)
    scores = 2.5 * np.outer(trait, signs) + rng.logistic(size=(n, len(signs)))
    cuts = {"ordinal": [-3, -1.5, 0, 1.5, 3], "nominal": [-2, 0, 2]}.get(kind)
    if kind == "binary":
        scores = scores > np.resize([-1.5, 1.5], len(signs))
    data = pd.DataFrame(np.digitize(scores, cuts) if cuts else scores).add_prefix("item")
    declared = {kind: list(data)} if cuts else {}
    arcs = [("z", item) for item in data] + [("age", "z")] * (parent is not None)
    data["age"] = (parent or 0) * trait + rng.normal(size=n)
    return bbn.Network(arcs, latent={"z": 3}, nodes=ORDINAL, **declared), data


def expected_scores(fit, item, group=None):
    answers = [fit.query(item, {"z": level}, group=group).summary()["mean"] for level in range(3)]
    return np.array([a.iloc[0] if len(a) == 1 else a @ np.arange(len(a)) for a in answers])


@pytest.mark.parametrize(
    ("kind", "signs", "parent"),
    [
        ("ordinal", [1, 1, 1, 1, 1, 1], None),
        ("ordinal", [-1, 1, 1, -1, 1], 0.0),
        ("binary", [1, -1, 1, -1, -1, 1, 1, -1, 1, -1], None),
        ("nominal", [1, 1, -1, 1, 1], 1.0),
        ("gaussian", [-1, 1, 1, 1], -1.0),
    ],
)
def test_ordinal_levels_come_out_in_order_under_every_seed(kind, signs, parent):
    network, data = questionnaire(kind, signs, parent)
    for seed in range(3):
        fit = quick_fit(network, data, random_seed=seed)
        for index, sign in enumerate(signs):
            assert (sign * np.diff(expected_scores(fit, f"item{index}")) > 0).all()
        if parent:
            assert fit.coefficients("z").loc["age", "mean"] * parent > 0


@pytest.mark.parametrize("pooling", ["none", "partial"])
def test_ordinal_levels_are_in_order_in_every_group(pooling):
    network, data = questionnaire("gaussian", [1, 1, -1], None, n=600)
    network = network.replace(group="site", pooling=pooling)
    fit = quick_fit(network, data.assign(site=np.arange(600) % 3))
    for group in range(3):
        assert (np.diff(expected_scores(fit, "item0", group)) > 0).all()


def test_a_design_of_scores_takes_the_usual_direction():
    network, data = questionnaire("gaussian", [1, 1, 1], None)
    linear = dict.fromkeys(["item0", "item1", "item2"], bbn.Node(design=[[0], [1], [2]]))
    for seed in range(3):
        fit = quick_fit(network.replace(nodes=ORDINAL | linear), data, random_seed=seed)
        assert (np.diff(expected_scores(fit, "item0")) > 0).all()


def test_a_parent_orders_levels_that_the_children_leave_unordered():
    rng = np.random.default_rng(0)
    age = rng.normal(size=400)
    level = np.digitize(3 * age + rng.logistic(size=400), [-2, 0, 2])
    marks = {name: rng.normal(6.0 * (level == i)) for i, name in enumerate("abcd")}
    arcs = [("age", "z"), *(("z", name) for name in marks)]
    network = bbn.Network(arcs, latent={"z": 4}, nodes=ORDINAL)
    found = set()
    for seed in range(3):
        fit = quick_fit(network, pd.DataFrame(marks).assign(age=age), random_seed=seed)
        found.add(tuple(fit.table(name)["mean"].argmax() for name in marks))
    assert found in ({(0, 1, 2, 3)}, {(3, 2, 1, 0)})


@pytest.mark.parametrize("parent", [False, True])
def test_reordered_draws_equal_the_ordered_posterior(parent):
    """With so few rows the chains visit every order. The oracle weighs draws from the prior."""
    x, y = np.linspace(-1.5, 1.5, 8), np.array([-1.3, -0.9, -1.1, 0.1, -1.0, 0.3, 1.4, 1.0])
    rng, n = np.random.default_rng(0), 400_000
    centre, gap, slope = rng.normal(0, 1.5, n), rng.gamma(2, 1.5, n), rng.normal(0, parent, n)
    effects = rng.normal(0, 1.5 / np.sqrt(2), (3, n))
    means = np.sort(rng.normal(0, 1, n) + effects - effects.mean(axis=0), axis=0)
    sd, weights = rng.lognormal(-0.5, 0.2, n), np.ones(n)

    def shares(value):
        below = expit(np.outer([-0.5, 0.5], gap) - centre - slope * value)
        return np.diff(below, axis=0, prepend=0, append=1)

    for a, b in zip(x, y, strict=True):
        weights *= (shares(a) * stats.norm.pdf(b, means, sd)).sum(axis=0)
    weights /= weights.sum()
    network = bbn.Network(
        "[x][z|x][y|z]" if parent else "[x][z][y|z]",
        latent={"z": 3},
        continuous={"x": (0, 1), "y": (0, 1)},
        nodes={"z": bbn.Node(family="ordinal", priors={"intercept": "Normal(0, 1.5)"})},
        priors={"intercept": "Normal(0, 1)", "slopes": "Normal(0, 1)", "effects": "Normal(0, 1.5)"}
        | {"sigma": "LogNormal(-0.5, 0.2)"},
    )
    fit = quick_fit(network, pd.DataFrame({"x": x, "y": y}), draws=4000, chains=4, tune=300)
    for level in range(3):
        found = fit.query("z", {"x": 1.0})[level].draws, fit.query("y", {"z": level}).draws
        for draws, exact in zip(found, (shares(1.0)[level], means[level]), strict=True):
            mean = weights @ exact
            assert_mean(draws, mean, np.sqrt(weights**2 @ (exact - mean) ** 2))


@pytest.mark.parametrize("family", ["nominal", "ordinal"])
def test_one_class_is_the_model_without_the_latent_node(family, tmp_path):
    rng = np.random.default_rng(0)
    kind = rng.random(200) < 0.4
    data = pd.DataFrame({"a": rng.random(200) < 0.2 + 0.6 * kind, "y": rng.normal(4 * kind)})
    network = bbn.Network("[z][a|z][y|z]", latent={"z": 1}, nodes={"z": bbn.Node(family=family)})
    one, plain = sound_fit(network, data), sound_fit(bbn.Network("[a][y]"), data)
    pd.testing.assert_frame_equal(one.summary(), plain.summary())
    assert one.loo().elpd == pytest.approx(plain.loo().elpd)
    assert one.query("z", {"y": 4.0}).summary()["mean"].tolist() == [1]
    assert set(one.simulate(20, latent=True, random_seed=0)["z"]) == {0}
    one.save(tmp_path / "fit.nc")
    two = sound_fit(network.replace(latent={"z": 2}), data)
    comparison = bbn.compare({"one": bbn.load(tmp_path / "fit.nc"), "two": two})
    assert "'two' predicts best" in comparison.verdict
    models = [bbn.to_pymc(n, data, by_node=True) for n in (network, plain.network)]
    assert [v.name for v in models[0].free_RVs] == [v.name for v in models[1].free_RVs]


def test_states_that_a_weak_prior_tells_apart_keep_one_order():
    data = kinds_of_people(3, 400, kinds=3, items=8)
    network = classes(data, 3, priors={"intercept": "Normal(0.5, 3)"})
    patterns = set()
    for seed in range(4):
        fit = quick_fit(network, data, random_seed=seed)
        patterns.add(tuple(m > 0.5 for item in data for m in fit.table(item)["mean"]))
    assert len(patterns) == 1
