"""The model that `by_node=True` gives can be drawn, drawn from and intervened on."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from every_family import NETWORK, every_family_data, every_family_fit
from examples import quick_fit
from own_families import BETA, GAMMA, INFLATED
from pymc.model.transform.conditioning import remove_value_transforms
from rich_programs import STUDY, study_data, study_fit
from scipy import stats

import bayesbn as bbn
from bayesbn.families.family import find_family

TRIAL = bbn.Network("[x][arm][y|x:arm]", nominal={"arm": ["treated", "control"]})
# Each of the few hundred comparisons of distributions fails by chance this often.
CHANCE = 1e-7


@pytest.fixture(autouse=True)
def uncompiled():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


@cache
def trial(missing):
    rng = np.random.default_rng(36)
    x, treated = rng.normal(20, 4, 200), rng.random(200) < 0.5
    y = 45 + 2 * x + 10 * treated + rng.normal(0, 3, 200)
    data = pd.DataFrame({"x": x, "arm": np.where(treated, "treated", "control"), "y": y})
    data = data.mask(rng.random(data.shape) < missing)
    return data, quick_fit(TRIAL, data, draws=250), bbn.to_pymc(TRIAL, data, by_node=True)


def predictive(model, fit, names=None):
    return pm.sample_posterior_predictive(
        fit.idata, model, var_names=names, random_seed=1, progressbar=False
    ).posterior_predictive


def log_density(model, point):
    model = remove_value_transforms(model)
    return model.compile_logp()({name: np.array(value) for name, value in point.items()})


def simulated(model, n, group):
    """Give ``n`` rows under each draw of the parameters, with states as codes."""
    draws = range(model.joint.n_draws)
    rows = pd.concat(model.simulate(n, group=group, draw=i, random_seed=i) for i in draws)
    return rows.apply(lambda own: own.cat.codes if own.dtype == "category" else own)


def assert_alike(ours, theirs):
    assert stats.ks_2samp(np.ravel(ours), np.ravel(theirs)).pvalue > CHANCE


def test_it_is_the_textbook_model_in_the_data_s_units():
    data = pd.DataFrame({"y": [3.0, 5.5, 4.2]})
    model = bbn.to_pymc(bbn.Network("[y]", continuous={"y": (4, 2)}), data, by_node=True)
    expected = stats.norm.logpdf(data.y, 4.6, 2.2).sum() + stats.norm.logpdf(4.6, 4, 2 * 2.5)
    expected += stats.lognorm.logpdf(2.2, 1, scale=2 * np.exp(-0.5))
    assert log_density(model, {"y.coefficient": [4.6], "y.sigma": 2.2}) == pytest.approx(expected)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_its_picture_has_the_network_s_arcs(missing):
    model = bbn.to_pymc(NETWORK, every_family_data(missing=missing), by_node=True)
    drawn = re.findall(r'"?([\w.]+)"? -> "?([\w.]+)"?', pm.model_to_graphviz(model).source)
    assert {arc for arc in drawn if set(arc) <= set(NETWORK.names)} == set(NETWORK.arcs)
    assert ("heavy.nu", "heavy") in drawn
    assert ("grade.group_sd", "grade.group_effect") in drawn


@pytest.mark.parametrize("missing", [0, 0.1])
def test_do_has_the_effects_of_the_fit(missing):
    data, fit, model = trial(missing)

    def mean(**values):
        full = {name: np.full(len(data), value) for name, value in values.items()}
        return float(predictive(pm.do(model, full), fit, ["y"])["y"].mean())

    slopes = fit.coefficients("y")["mean"]
    # Each mean is of at least 100,000 draws, whose sd is under 10.
    error = 4.5 * 10 * (2 / 100_000) ** 0.5
    assert fit.joint.n_draws * len(data) >= 100_000
    assert mean(x=25.0) - mean(x=20.0) == pytest.approx(5 * slopes["x"], abs=error)
    assert mean(arm=1) - mean(arm=0) == pytest.approx(slopes["arm[control]"], abs=error)
    assert [5 * slopes["x"], slopes["arm[control]"]] == pytest.approx([10, -10], abs=1.5)
    with pytest.raises(ValueError, match="'arm' have the codes 0 to 1"):
        mean(arm=2)
    with pytest.raises(ValueError, match="'x' cannot be set to gaps"):
        mean(x=np.nan)


def test_posterior_predictive_draws_are_those_of_the_fit():
    fit = every_family_fit()
    drawn = predictive(bbn.to_pymc(NETWORK, every_family_data(), by_node=True), fit)
    for site, row in zip("abc", range(3), strict=True):
        ours = simulated(fit, 50, site)
        for name in NETWORK.names:
            assert_alike(ours[name], drawn[name].isel(row=slice(row, None, 3)))


def test_draws_with_zeros_bounds_and_side_columns_are_those_of_the_fit():
    fit, data = study_fit(), study_data()
    drawn = predictive(bbn.to_pymc(STUDY, data, by_node=True), fit)
    ours = simulated(fit, len(data), None)
    for name in ("visits", "cost", "share", "days", "hits"):
        assert_alike(ours[name], drawn[name])
    assert (drawn["hits"].values <= data["tries"].values).all()
    codes, stages = fit.data["stage"].cat.codes.to_numpy(), drawn["stage"].values
    assert (stages == codes)[..., codes >= 0].all()
    assert set(stages[..., codes < 0].flat) == {0, 1, 2, 3}


@pytest.mark.parametrize("age", [15.0, 42.0, 61.0])
def test_given_columns_can_be_changed(age):
    fit, data = study_fit(), study_data()
    model = pm.do(bbn.to_pymc(STUDY, data, by_node=True), {"stage": np.full(len(data), 2)})
    pm.set_data({"age": np.full(len(data), age), "years": np.full(len(data), 7.0)}, model)
    drawn = predictive(model, fit, ["visits", "cost"])
    for name in ("visits", "cost"):
        # Each draw of the parameters has its own mean.
        ratio = (
            drawn[name]
            / np.asarray(fit.query(name, {"age": age, "years": 7, "stage": "iii"}))[..., None]
        )
        assert abs(ratio.mean() - 1) < 4.5 * ratio.std() / ratio.size**0.5


def test_a_time_censored_far_in_the_tail_keeps_its_log_survival():
    data = pd.DataFrame({"t": [1.0, 2, 3, 60], "seen": [1, 1, 1, 0]})
    model = bbn.to_pymc(bbn.Network("[t]", nodes={"t": bbn.Node(event="seen")}), data, by_node=True)
    model, point = (
        remove_value_transforms(model),
        {"t.coefficient": np.zeros(1), "t.shape": np.array(2.0)},
    )
    assert model.compile_logp([model["t"]], sum=False)(point)[0][-1] == pytest.approx(-3600)
    assert np.isfinite(model.compile_dlogp()(point)).all()


def test_censoring_that_the_model_has_no_place_for_is_refused():
    model = bbn.to_pymc(STUDY, data := study_data(), by_node=True)
    with pytest.raises(bbn.ModelError, match="'days' has gaps that the model has no place"):
        pm.observe(model, {"days": 2 * data["days"].to_numpy()}).logp()


def test_prior_draws_are_those_of_the_network():
    network = bbn.Network(
        "[x][kind][grade|x:kind][visits|kind][y|x:grade:kind]",
        nominal={"kind": ["q", "p", "r"]},
        ordinal={"grade": ["low", "mid", "high", "top"]},
        continuous={"x": (50, 10), "y": (200, 30)},
        count={"visits": (4, 2)},
        nodes={
            "y": bbn.Node(family="student_t", interactions="auto", random="intercept"),
            "grade": bbn.Node(priors={"effects": "StudentT(4, 0.5, 1)"}),
        },
        group="site",
        random="correlated",
    )
    rows = {"x": [40.0, 55], "kind": ["q", "r"], "grade": ["low", None], "visits": [1, 5]}
    data = pd.DataFrame(rows | {"y": [180.0, 210], "site": ["a", "b"]})
    model = bbn.to_pymc(network, data, by_node=True)
    theirs = pm.sample_prior_predictive(2000, model, random_seed=1)
    prior = bbn.prior(network, groups=["a", "b"], draws=2000, random_seed=2)
    assert set(theirs.prior) == set(prior.idata.prior)
    for name, ours in prior.idata.prior.items():
        other = theirs.prior[name].transpose(*ours.dims)
        for pair in zip(*(own.values.reshape(2000, -1).T for own in (ours, other)), strict=True):
            assert_alike(*pair)
    ours = simulated(prior, 1, "a")
    for name in network.names:
        assert_alike(ours[name], theirs.prior_predictive[name].isel(row=0))


@pytest.mark.parametrize(
    "family",
    [
        "poisson",
        INFLATED,
        BETA,
        GAMMA,
        "beta",
        "hurdle_gamma",
        "weibull",
        "lognormal",
        "zero_inflated_negative_binomial",
    ],
)
def test_default_priors_can_be_drawn_from(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"t": rng.normal(size=200), "n": rng.poisson(5, 200)})
    data["y"] = rng.poisson(3, 200) if find_family(family).counts else rng.beta(3, 4, 200)
    families = {"t": "student_t", "n": "poisson", "y": family}
    nodes = {name: bbn.Node(family=own) for name, own in families.items()}
    model = bbn.to_pymc(bbn.Network("[t][n|t][y|n]", nodes=nodes), data, by_node=True)
    drawn = pm.sample_prior_predictive(model=model, random_seed=0).prior_predictive
    assert drawn["n"].max() > 1e12
    assert (drawn["y"] >= 0).all()


@pytest.mark.parametrize("missing", [0, 0.1])
def test_rows_can_be_moved_to_another_group(missing):
    network, data = TRIAL.replace(group="site", random="intercept"), trial(missing)[0]
    models = [
        bbn.to_pymc(network, data.assign(site=np.resize(list(sites), 200)), by_node=True)
        for sites in ("ab", "abb")
    ]
    models.append(pm.do(models[0], {"site": np.resize([0, 1, 1], 200)}))
    point = {name: own + 0.3 for name, own in models[0].initial_point().items()}
    point["y.group_effect_standard__"][0] = -1
    before, expected, moved = (model.compile_logp()(point) for model in models)
    assert moved == pytest.approx(expected)
    assert moved != pytest.approx(before)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_hessian_holds_the_likelihood():
    data = pd.DataFrame({"n": [3, 0, 5, 1]})
    network = bbn.Network("[n]", count=["n"], priors={"intercept": "Normal(0, 2)"})
    model = remove_value_transforms(bbn.to_pymc(network, data, by_node=True))
    hessian = model.compile_d2logp(negate_output=False)({"n.coefficient": np.array([0.7])})
    assert hessian.item() == pytest.approx(-4 * np.exp(0.7) - 1 / 4)


def test_changes_that_the_sums_cannot_follow_are_refused():
    data, _, model = trial(0.1)
    with pytest.raises(bbn.ModelError, match="'x' has gaps that the model has no place"):
        pm.observe(model, {"x": np.full(len(data), np.nan)}).logp()
    with pytest.raises(bbn.ModelError, match="'arm' has gaps that the model has no place"):
        pm.do(model, {"arm": np.full(len(data), -1)}).logp()
    with pytest.raises(bbn.ModelError, match="'x' was set to an expression"):
        pm.do(model, {"x": model["x.sigma"] * np.ones(len(data))}).logp()

    changed = pm.do(model, {"x": np.full(len(data), 20.0)})
    logp, point = changed.compile_logp(), changed.initial_point()
    point["y.coefficient_standard__"] += 0.3
    before = logp(point)
    changed.set_data("x", np.full(len(data), 25.0))
    with pytest.raises(ValueError, match="changed after compiling"):
        logp(point)
    assert changed.compile_logp()(point) != before


def test_awkward_column_names_stay_apart():
    names = ["row", "draw", "a/b", "y", "y.sigma", "incomplete"]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 6)), columns=names)
    data.loc[0, "row"] = np.nan
    model = bbn.to_pymc(bbn.Network([*names, ("row", "y")]), data, by_node=True)
    observed = {variable.name for variable in model.observed_RVs}
    renamed = {f"{name}.observed" for name in ("row", "draw", "a%2Fb", "y.sigma", "incomplete")}
    assert observed == {"y", "incomplete", *renamed}
