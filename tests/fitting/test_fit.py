"""Sampling: posteriors against closed forms, groups, seeds, and the verdict."""

import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from examples import (
    clinic_data,
    clinic_network,
    grouped_data,
    grouped_network,
    quick_fit,
    sound_fit,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, log_expit, logit, softmax

import bayesbn as bbn
from bayesbn.engine.latent.relabel import relabel
from bayesbn.fitting import sampling
from bayesbn.model.labelled import from_dataset, to_dataset
from bayesbn.posterior.draws import Draws


def assert_mean(draws, expected):
    assert float(draws.mean()) == pytest.approx(expected, abs=4 * float(az.mcse(np.asarray(draws))))


def test_posterior_with_gaps_equals_quadrature():
    rng = np.random.default_rng(0)
    a = rng.random(60) < 0.3
    data = pd.DataFrame({"a": a, "b": rng.random(60) < np.where(a, 0.8, 0.3)}, dtype="boolean")
    data = data.mask(rng.random(data.shape) < [0.5, 0.1])
    fit = sound_fit(bbn.Network("[a][b|a]"), data)
    root, centre, effect = np.meshgrid(*[np.linspace(-14, 14, 141)] * 3, sparse=True)
    log_posterior = -0.5 * ((root / 3) ** 2 + (centre / 3) ** 2 + (effect / 4) ** 2)
    for (x, y), count in data.value_counts(dropna=False).items():
        log_posterior = log_posterior + count * np.log(
            sum(
                expit(root * (2 * i - 1)) * expit((centre + effect * (i - 0.5)) * (2 * j - 1))
                for i in ((0, 1) if pd.isna(x) else (int(x),))
                for j in ((0, 1) if pd.isna(y) else (int(y),))
            )
        )
    weights, draws = softmax(log_posterior), fit.idata.posterior["b.coefficient"][:, :, 0, 1]
    assert_mean(draws, (weights * effect).sum())
    assert_mean(draws**2, (weights * effect**2).sum())
    assert_mean(fit.query("a")[True].draws, (weights * expit(root)).sum())


def test_posterior_of_a_table_with_empty_cells_equals_quadrature():
    data = pd.DataFrame({"a": [False] * 200 + [True] * 5, "b": [False] * 200 + [True] * 5})
    fit = sound_fit(bbn.Network("[a][b|a]"), data)
    centre, effect = np.meshgrid(*[np.linspace(-30, 30, 601)] * 2)
    odds = {False: centre - effect / 2, True: centre + effect / 2}
    log_likelihood = 200 * log_expit(-odds[False]) + 5 * log_expit(odds[True])
    weights = softmax(log_likelihood - 0.5 * ((centre / 3) ** 2 + (effect / 4) ** 2))
    for a, grid in odds.items():
        draws, mean = logit(fit.query("b", {"a": a})[True].draws), (weights * grid).sum()
        for power in (1, 2, 3):
            assert_mean((draws - mean) ** power, (weights * (grid - mean) ** power).sum())


def test_hierarchical_posterior_equals_quadrature():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(5), [1, 2, 5, 9, 30])
    y = rng.normal(rng.normal(0, 0.5, 5)[group])
    fit = sound_fit(
        bbn.Network("[y]", continuous={"y": (0, 1)}, group="g"), pd.DataFrame({"y": y, "g": group})
    )
    tau, sigma = np.meshgrid(np.arange(0.0125, 4, 0.025), np.arange(0.4, 2.2, 0.03))
    same = group[:, None] == group
    covariance = (
        2.5**2 + np.multiply.outer(tau**2, same) + np.multiply.outer(sigma**2, np.eye(len(y)))
    )
    log_posterior = -0.5 * (np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, y) @ y)
    weights = softmax(
        log_posterior - tau**2 / 2 + stats.lognorm.logpdf(sigma, 1, scale=np.exp(-0.5))
    )
    assert_mean(fit.idata.posterior["y.group_sd"][..., 0], (weights * tau).sum())
    assert_mean(fit.idata.posterior["y.sigma"], (weights * sigma).sum())


def test_summary_is_in_the_users_labels_and_units():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"age": rng.normal(50, 10, 4000), "sex": rng.choice(["f", "m", "x"], 4000)})
    dummies = pd.get_dummies(data.sex, dtype=float)[["m", "x"]].to_numpy()
    matrix = np.column_stack([np.ones(4000), data.age, dummies, dummies * data[["age"]].to_numpy()])
    data["pay"] = matrix @ [900, 30, 200, -100, 4, -7] + rng.normal(0, 150, 4000)
    summary = sound_fit(bbn.Network("[age][sex][pay|age:sex]", interactions=2), data).coefficients(
        "pay"
    )
    labels = ["Intercept", "age", "sex[m]", "sex[x]", "age:sex[m]", "age:sex[x]", "sigma"]
    estimate, squares = np.linalg.lstsq(matrix, data.pay)[:2]
    assert summary.index.tolist() == labels
    grid = np.linspace(130, 170, 401)
    log_prior = stats.lognorm.logpdf(grid / data.pay.std(), 1, scale=np.exp(-0.5))
    sigma = grid @ softmax(log_prior - 3994 * np.log(grid) - squares[0] / (2 * grid**2))
    errors = (summary["mean"] - [*estimate, sigma]) / summary["sd"]
    assert (abs(errors) < 4 / np.sqrt(summary["ess_bulk"])).all()


@pytest.mark.parametrize(
    ("n_groups", "size", "spread", "random"),
    [
        (4, 400, 1.0, "slopes"),
        (4, 400, 0.0, "correlated"),
        (4, 400, 0.3, "intercept"),
        (60, 4, 0.7, "slopes"),
        (60, 6, 0.7, "correlated"),
        (60, 3, 0.0, "intercept"),
    ],
)
def test_partial_pooling_samples_cleanly(n_groups, size, spread, random):
    fit = sound_fit(grouped_network(random=random), grouped_data(n_groups, size, spread, seed=0))
    scale = fit.group_scales("y", ci_prob=0.998).loc["group_sd Intercept"]
    assert scale["eti99.8_lb"] - 0.01 < spread < scale["eti99.8_ub"]


def test_no_pooling_equals_a_fit_of_each_group_alone():
    data = grouped_data(2, 60, 1.0, seed=1)
    data.loc[data.g == 1, "y"] *= 3
    network = grouped_network(pooling="none", continuous={"x": (0, 1), "y": (0, 2)})
    together = sound_fit(network, data).summary(["y", "o"])
    alone = sound_fit(network.replace(group=None), data[data.g == 1]).summary(["y", "o"])
    together = together.loc[[(node, f"{label} in 1") for node, label in alone.index]]
    error = alone["sd"] * np.sqrt(1 / alone["ess_bulk"] + 1 / together["ess_bulk"].to_numpy())
    assert (abs(together["mean"].to_numpy() - alone["mean"]) < 4 * error).all()


def test_seed_repeats_on_any_number_of_cores_and_the_bar_stays_off_stdout(capsys):
    network, data = clinic_network(), clinic_data(60, missing=0.2)
    first, other = (quick_fit(network, data, random_seed=seed, cores=1) for seed in (7, 8))
    assert capsys.readouterr() == ("", "")
    with pytest.warns(bbn.ConvergenceWarning):
        again = bbn.fit(
            network, data, draws=100, chains=2, tune=100, random_seed=7, cores=2, retry=False
        )
    assert again.idata.posterior.equals(first.idata.posterior)
    assert not other.idata.posterior.equals(first.idata.posterior)
    printed = capsys.readouterr()
    assert (printed.out, "100%" in printed.err) == ("", True)


def test_only_a_nearly_normal_posterior_starts_with_longer_steps():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"])

    def target(rows):
        return quick_fit(bbn.Network("[x][y|x]"), rows).settings["target_accept"]

    assert target(data) == 0.8
    assert target(data.head(100)) == target(data.assign(x=data["x"].iloc[1:])) == 0.85


def test_a_longer_run_keeps_the_draws_so_far(monkeypatch):
    runs, run_nuts = [], sampling.run_nuts
    monkeypatch.setattr(
        sampling, "run_nuts", lambda *a, **k: runs.append(run_nuts(*a, **k)) or runs[-1]
    )
    monkeypatch.setattr("bayesbn.fitting.verdict.MOST_R_HAT", 0.9)
    y = np.random.default_rng(0).normal(1, size=50)
    network = bbn.Network("[y]", continuous={"y": (0, 1)}, priors={"sigma": "LogNormal(0, 0.001)"})
    with pytest.warns(bbn.ConvergenceWarning):
        fit = bbn.fit(network, pd.DataFrame({"y": y}), random_seed=1, progressbar=False)
    assert (fit.settings["thin"], [run.draws.shape[1] for run in runs]) == (6, [1000, 500, 667])
    posterior, statistics = fit.run
    assert posterior["draw"].to_numpy().tolist() == list(range(1000))
    assert all(np.isin(statistics["energy"], run.statistics["energy"]).any() for run in runs)
    # The intercept's posterior is normal, and the 4,000 draws are as good as independent.
    sd, draws = (50 + 2.5**-2) ** -0.5, posterior["y.coefficient"].to_numpy()
    assert draws.mean() == pytest.approx(y.sum() * sd**2, abs=4.5 * sd / 4000**0.5)
    assert draws.std() == pytest.approx(sd, rel=4.5 / 8000**0.5)


def test_bad_fit_is_returned_with_a_warning_that_follows_it(clinic, tmp_path):
    with pytest.warns(bbn.ConvergenceWarning, match=r"diverged.*because of '.*target_accept"):
        bad = bbn.fit(
            clinic_network(),
            clinic[1],
            draws=60,
            target_accept=0.02,
            random_seed=0,
            progressbar=False,
        )
    assert bad.verdict.divergences == bad.idata.sample_stats["diverging"].sum() > 0
    for fit in (bad, clinic[0]):
        tail = az.ess(fit.idata, method="tail", prob=(0.05, 0.95))
        for name, found in fit.idata["diagnostics"].data_vars.items():
            expected = [
                az.ess(fit.idata, var_names=name)[name],
                tail[name],
                az.rhat(fit.idata, var_names=name)[name],
            ]
            np.testing.assert_allclose(found, expected, rtol=1e-9)
    comparison = bbn.compare({"bad": bad, "good": clinic[0]}, criterion="waic")
    assert "'bad': This fit is not reliable" in comparison.verdict
    bad.save(tmp_path / "bad.nc")
    with pytest.warns(bbn.ConvergenceWarning, match="diverged"):
        bbn.load(tmp_path / "bad.nc")


@pytest.mark.skipif(sys.platform == "win32", reason="Needs POSIX signals.")
def test_interrupted_run_raises_and_returns_nothing():
    script = """
import signal, bayesbn as bbn, bayesbn.fitting.sampling as fitting
# A job that a shell started in the background inherits an ignored SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
def announce(*args, run=fitting.run_nuts, **settings):
    return run(*args, **settings | {"report": lambda *_: print("sampling", flush=True)})
fitting.run_nuts = announce
try:
    bbn.fit(bbn.Network("[age][preterm|age]"), bbn.load_opt(), draws=3_000_000, progressbar=False)
except KeyboardInterrupt:
    raise SystemExit(42)
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as child:
        assert [child.stdout.readline() for _ in range(3)] == ["sampling\n"] * 3
        child.send_signal(signal.SIGINT)
        child.communicate(timeout=120)
    assert child.returncode == 42


@settings(max_examples=12)
@given(
    st.sampled_from(["complete", "none", "partial"]),
    st.sampled_from([1, "saturated"]),
    st.integers(2, 3),
)
def test_relabelling_latent_states_changes_no_probability(pooling, interactions, n_states):
    network = bbn.Network(
        "[a][z|a][b|a:z][y|z:a][o|z]",
        nominal={"a": list("pqr"), "b": list("stu")},
        ordinal={"o": [1, 2, 3]},
        continuous=["y"],
        latent={"z": n_states},
        group="g",
        pooling=pooling,
        random="correlated",
        interactions=interactions,
    )
    model = bbn.prior(network, groups=["u", "v"], draws=30, random_seed=0)
    parameters = [
        from_dataset(node, model.idata["prior"].to_dataset()) for node in model.regressions
    ]
    relabel(model.regressions, parameters)
    moved = Draws(model.regressions, to_dataset(model.regressions, parameters, 1), 0)
    data = model.simulate(20, random_seed=0)
    np.testing.assert_allclose(moved.log_likelihood(data), model.log_likelihood(data), rtol=1e-8)
    before, after = (m.query("z", group="v").draws.to_numpy() for m in (model, moved))
    np.testing.assert_allclose(np.sort(after), np.sort(before), atol=1e-10)
    assert not np.allclose(after, before)


def test_latent_classes_of_equal_size_keep_one_meaning():
    rng = np.random.default_rng(0)
    z = np.arange(300) % 3
    data = pd.DataFrame(
        {name: rng.normal(shift[z]) for name, shift in zip("uv", 3 * np.eye(3), strict=False)}
    )
    fit = sound_fit(bbn.Network("[z][u|z][v|z]", latent={"z": 3}), data)
    means = np.column_stack([fit.table(name)["mean"] for name in "uv"])
    assert sorted(np.rint(means / 3).tolist()) == [[0, 0], [0, 1], [1, 0]]


def test_auto_has_a_wider_prior_for_its_scales_than_the_default():
    network = bbn.Network("[a][b][c|a:b][y|a:b]", nominal=["a", "b", "c"], continuous=["y"])
    auto = network.replace(interactions="auto")
    found = [own.settings(name).priors.interaction_sd for own in (network, auto) for name in "cy"]
    assert found == [bbn.Exponential(1), bbn.Exponential(3), bbn.HalfNormal(3), bbn.HalfNormal(1)]


def test_auto_shrinks_only_the_interactions_that_the_data_lack():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(3, size=(900, 2)), columns=["a", "b"])
    data["flat"] = rng.random(900) < expit(data.a - data.b)
    data["twisted"] = rng.random(900) < expit(3.0 * (data.a == data.b) - 1)
    network = bbn.Network("[a][b][flat|a:b][twisted|a:b]", nominal=["a", "b"], interactions="auto")
    scales = sound_fit(network, data).summary().xs("interaction_sd 2", level="parameter")
    assert scales.loc["flat", "eti89_ub"] < scales.loc["twisted", "eti89_lb"]


def test_unpooled_groups_number_their_latent_classes_alike():
    rng = np.random.default_rng(0)
    site, items = rng.choice(["u", "v"], 600), list("abcde")
    ill = rng.random(600) < np.where(site == "u", 0.25, 0.65)
    data = pd.DataFrame({item: rng.random(600) < np.where(ill, 0.9, 0.1) for item in items})
    network = bbn.Network([("z", i) for i in items], latent={"z": 2}, group="site", pooling="none")
    fit = quick_fit(network, data.assign(site=site))
    for group in ("u", "v", None):
        assert fit.query("z", dict.fromkeys(items, True), group=group)[1].draws.mean() > 0.99


def test_a_fit_without_a_seed_records_one_that_repeats_it(tmp_path):
    network, rows = bbn.Network("[age]"), bbn.load_opt()
    first = bbn.fit(network, rows, progressbar=False)
    first.save(tmp_path / "fit.nc")
    settings = bbn.load(tmp_path / "fit.nc").settings
    again = bbn.fit(network, rows, random_seed=settings["random_seed"], progressbar=False)
    assert again.run[0].equals(first.run[0])
    assert settings["versions"]["numpy"] == np.__version__


def test_a_printed_summary_shows_its_intervals_in_a_narrow_terminal(clinic):
    with pd.option_context("display.width", 40, "display.max_columns", 3):
        heading = str(clinic[0].summary().round(2)).splitlines()[0]
    assert heading.split() == list(clinic[0].summary().columns)
