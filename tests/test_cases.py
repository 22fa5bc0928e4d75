"""Real data, against answers from R, JAGS and pyAgrum."""

import numpy as np
import pandas as pd
import pytest
from examples import sound_fit

import bayesbn as bbn


def network_of(description, **settings):
    random = description.get("random", [])
    return bbn.Network(
        description["arcs"],
        ordinal=description["ordered"],
        continuous=description["continuous"],
        latent=description.get("latent"),
        group=description["group"],
        interactions=description["order"],
        random="correlated" if len(random) > 1 else "intercept",
        **settings,
    )


def assert_matches(fit, description):
    for entry in description["expected"]:
        group = entry["group"] or (bbn.NEW_GROUP if description["group"] else None)
        answer = fit.query(entry["target"], entry["evidence"], entry.get("do"), group)
        found, value, error = (
            answer.summary()["mean"],
            pd.Series(entry["value"]),
            pd.Series(entry["se"]),
        )
        found = found[value.index] if isinstance(entry["value"], dict) else found
        np.testing.assert_array_less(abs(found.to_numpy() - value), error + 0.002)


@pytest.mark.parametrize("name", ["1_ordered_housing", "2_multinomial_minn38", "5_latent_values"])
def test_log_likelihood_and_answers_of_a_maximum_likelihood_reference(case, name):
    folder, description, data = case(name)
    fit = sound_fit(network_of(description), folder / "data.csv")
    assert_matches(fit, description)
    counts = data.value_counts().reset_index()
    rows = fit.log_likelihood(counts)
    if description["loglik_of"] != "network":
        rows = rows - fit.log_likelihood(counts.assign(**{description["loglik_of"]: None}))
    gaps = description["loglik"] - rows.to_numpy() @ counts["count"].to_numpy()
    # The gap is half a chi-square. The latent model has a probability near 0, where the
    # posterior is not normal, so its gap is held only to within a fifth.
    k = description["n_params"]
    slack = 0.1 * k if "latent" in description else 4 * np.sqrt(k / 2 / 1000)
    assert gaps.min() > 0
    assert gaps.mean() == pytest.approx(k / 2, abs=slack)
    if "latent" in description:
        sizes = fit.query("Class").summary()
        np.testing.assert_array_less(
            abs(sizes["mean"] - description["class_sizes"][::-1]), sizes["sd"]
        )


@pytest.mark.parametrize("name", ["3_gaussian_mixed_sleepstudy", "4_ordered_mixed_wine"])
def test_answers_of_a_mixed_model(case, name):
    _, description, data = case(name)
    # The exact posterior uses 0.8 of the wine's tolerance, which leaves little for Monte Carlo.
    assert_matches(sound_fit(network_of(description), data, draws=8000), description)


def test_heart_data_against_jags_and_against_complete_pooling(case):
    folder, description, _ = case("8_hybrid_heart")
    network, path = network_of(description), folder / "data.csv"
    assert_matches(sound_fit(network, path), description)
    partial = sound_fit(network.replace(random="slopes"), path)
    pooled = sound_fit(network.replace(pooling="complete"), path)
    comparison = bbn.compare({"pooled": pooled, "partial": partial})
    assert "'partial' predicts best" in comparison.verdict


@pytest.mark.parametrize("name", ["6_inference_alarm", "6_inference_child"])
def test_exact_inference(case, name):
    folder, description, data = case(name)
    truth = bbn.read_bif(folder / "network.bif")
    for rows in (data, folder / "data.csv"):
        found = truth.log_likelihood(rows).to_numpy().ravel()
        np.testing.assert_allclose(found, description["row_loglik"], rtol=0, atol=1e-9)
    for entry in description["expected"]:
        found = truth.query(entry["target"], entry["evidence"], entry.get("do")).summary()["mean"]
        assert found.to_dict() == pytest.approx(entry["value"], abs=1e-9)


@pytest.mark.parametrize(
    "name",
    [
        "count_fatalities",
        "zero_inflated_articles",
        "binomial_esoph",
        "positive_houses",
        "proportion_schools",
        "survival_lung",
        "smooth_mcycle",
    ],
)
def test_one_regression_on_given_columns(case, name):
    folder, description, _ = case(name)
    target = description["expected"][0]["target"]
    keys = {"family", "exposure", "trials", "event", "smooth"} & description.keys()
    node = {key: description[key][target] for key in keys} | {"zeros": "zeros" in description}
    network = bbn.Network(
        description["arcs"],
        given=description["given"],
        nominal=description.get("states"),
        continuous=description["continuous"],
        interactions=1,
        nodes={target: node},
    )
    fit = sound_fit(network, folder / "data.csv")
    for entry in description["expected"]:
        if entry["what"] == "residual_sd":
            found, allowed = fit.coefficients(target).loc["sigma", "mean"], 1.5
        else:
            asked = {"median": {"quantile": 0.5}, "cdf": {"at_most": entry.get("at")}}
            answer = fit.query(target, entry["evidence"], **asked.get(entry["what"], {}))
            found, allowed = answer.draws.mean(), 1
        assert found == pytest.approx(entry["value"], abs=allowed * entry["se"])
    if "loglik" in description:
        # The gap is half a chi-square, whose variance is its mean.
        gaps, k = description["loglik"] - fit.log_likelihood().sum("row"), len(fit.summary())
        assert gaps.min() > 0
        assert gaps.mean() == pytest.approx(k / 2, abs=0.05 * k + 4 * np.sqrt(k / 2 / 1000))


@pytest.mark.parametrize(
    "name",
    [
        "count_mixed_grouseticks",
        "crossed_binary_verbagg",
        "crossed_gaussian_fife",
        "nested_growth",
        "kinship_wheat",
        "spatial_sids",
        "temporal_strikes",
    ],
)
def test_random_intercepts_of_several_or_structured_columns(case, name):
    folder, description, _ = case(name)
    target, groups = description["arcs"][0][1], {column: {} for column in description["groups"]}
    for key in {"covariance", "neighbours"} & description.keys():
        groups |= {c: {key: folder / file} for c, file in description[key].items()}
    for column in description.get("neighbours", ()):
        groups[column]["independent"] = False
    groups |= {column: {"time": "ar1"} for column in description.get("ar1", ())}
    keys = {"family", "exposure"} & description.keys()
    network = bbn.Network(
        description["arcs"],
        given=description["given"],
        nominal=description.get("states"),
        continuous=description["continuous"],
        interactions=1,
        group=groups,
        random="intercept",
        nodes={target: {key: description[key][target] for key in keys}},
    )
    fit = bbn.fit(network, folder / "data.csv", random_seed=0, progressbar=False)
    assert fit.verdict.ok
    for entry in description["expected"]:
        what, value, error = entry["what"], entry["value"], entry["se"]
        if what == "residual_sd":
            found, error = fit.coefficients(target).loc["sigma", "mean"], 1.5 * error
        elif what in ("group_sd", "autocorrelation"):
            row = "group_sd Intercept" if what == "group_sd" else what
            found = fit.group_scales(target, group=entry["of"]).loc[row, "mean"]
            error *= 1.5 if what == "group_sd" else 1
        else:
            group = dict.fromkeys(groups, bbn.NEW_GROUP) | entry.get("group", {})
            answer = fit.query(target, entry["evidence"], group=group, at_most=entry.get("at"))
            found = answer.draws.mean(["chain", "draw"])
            if what == "distribution":
                found, value, error = found[-1], value["Y"], error["Y"]
        assert found == pytest.approx(value, abs=error)


def test_a_gaussian_network_with_gaps_against_full_information_maximum_likelihood(case):
    folder, description, _ = case("gaussian_fiml_ozone")
    network = bbn.Network(description["arcs"], continuous=description["continuous"])
    assert bbn.check(network, folder / "data.csv").n_sampled_values == 0
    fit = sound_fit(network, folder / "data.csv")
    for entry in description["expected"]:
        if entry["what"] == "residual_sd":
            found, allowed = fit.coefficients(entry["target"]).loc["sigma", "mean"], 1.5
        else:
            answer = fit.query(entry["target"], entry["evidence"], at_most=entry.get("at"))
            found, allowed = answer.draws.mean(), 1
        assert found == pytest.approx(entry["value"], abs=allowed * entry["se"])
    assert 0 < (description["loglik"] - fit.log_likelihood().sum("row")).min() < 3


@pytest.mark.parametrize("name", ["factor_verbal", "irt_2pl_lsat", "irt_graded_neuroticism"])
def test_a_continuous_latent_against_lavaan_and_mirt(case, name):
    folder, description, _ = case(name)
    network = bbn.Network(
        description["arcs"],
        nominal=description.get("states"),
        ordinal=description.get("ordered"),
        continuous=description.get("continuous"),
        latent=description["latent"],
    )
    assert bbn.check(network, folder / "data.csv").n_sampled_values == 0
    fit = sound_fit(network, folder / "data.csv")
    for entry in description["expected"]:
        value, error = (pd.Series(entry[key]).to_numpy() for key in ("value", "se"))
        if entry["what"] == "residual_sd":
            found, error = fit.coefficients(entry["target"]).loc["sigma", "mean"], 1.5 * error
        else:
            answer = fit.query(entry["target"], entry["evidence"], at_most=entry.get("at"))
            found = answer.draws.mean(["chain", "draw"]).to_numpy()
        np.testing.assert_array_less(abs(found - value), error)
    gaps, k = description["loglik"] - fit.log_likelihood().sum("row"), len(fit.summary())
    assert gaps.min() > 0
    assert gaps.mean() == pytest.approx(k / 2, abs=0.05 * k + 4 * np.sqrt(k / 2 / 1000))
