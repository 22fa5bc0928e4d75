"""The command line, the plots and the report, on a network with lags."""

import io
import re

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.errors import ModelError
from bayesbn.fitting.loo.elpd import Pointwise, unrepaired
from bayesbn.presentation.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
NETWORK = bbn.Network(
    "[sex][dose][y|dose:sex]",
    given=["sex", "dose"],
    sequence="person",
    time="year",
    lags=[("y", "y")],
)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    dose, y = rng.normal(size=(2, 40, 5))
    for t in range(1, 5):
        y[:, t] += 0.7 * y[:, t - 1] + dose[:, t]
    person, year = np.repeat(np.arange(40), 5), np.tile(np.arange(2010, 2020, 2), 40)
    frame = pd.DataFrame({"person": person, "year": year, "dose": dose.ravel(), "y": y.ravel()})
    frame["sex"], frame.loc[[0, 12], "y"] = np.where(person % 2, "f", "m"), np.nan
    return frame.drop([7, 199]).iloc[::-1]


@pytest.fixture(scope="module")
def fit(rows):
    return bbn.fit(NETWORK, rows, draws=60, chains=2, tune=80, random_seed=1, progressbar=False)


@pytest.fixture
def run(tmp_path, rows, fit, monkeypatch, capsys):
    """Run a command beside the model, its data, one history and the fit."""
    monkeypatch.chdir(tmp_path)
    NETWORK.to_toml("model.toml")
    rows.to_csv("data.csv", index=False)
    rows[rows.person == 4].to_csv("history.csv", index=False)
    fit.save("fit.nc")

    def run(words):
        monkeypatch.setattr("sys.argv", ["bayesbn", *words.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or capsys.readouterr().out

    return run


def test_check_counts_the_datas_own_rows_and_says_how_they_form_sequences(run, rows):
    printed, found = run("check model.toml data.csv"), bbn.check(NETWORK, rows)
    assert printed.splitlines()[:4] == [
        "198 rows",
        "40 sequences by person, of 4 to 5 steps each",
        "year from 2010 to 2018, in steps of 2",
        "Never changing within a sequence: sex",
    ]
    assert "Took 1 skipped time" in printed
    assert found.nodes["missing"].to_dict() == {"sex": 0, "dose": 0, "y": 2}
    assert found.nodes["parameters"].sum() == found.n_parameters
    assert (found.lengths[1], found.lengths[39]) == (5, 4)


def test_forecast_takes_values_for_every_step_and_for_one(run, fit):
    words = "--steps 3 -e dose=1 -e dose[t+2]=-1 --do y[t+1]=2 --above 0"
    evidence = {"dose": 1, 2: {"dose": -1}}
    meant = fit.forecast("history.csv", "y", 3, evidence=evidence, do={1: {"y": 2}}, above=0)
    assert run(f"forecast fit.nc history.csv y {words}").strip() == str(meant).strip()
    assert "from 1 to 1" in run("forecast fit.nc history.csv y -e dose[t+2]=1")
    assert "of one sequence" in run("forecast fit.nc data.csv y -e dose=1")


def test_query_predict_and_impute(run, fit, rows):
    meant = fit.query(["y"], {"y[t-1]": 2}, random_seed=1)
    assert run("query fit.nc y -e y[t-1]=2 --seed 1").strip() == str(meant).strip()
    predicted = pd.read_csv(io.StringIO(run("predict fit.nc data.csv y")))
    np.testing.assert_allclose(predicted, fit.predict(rows, "y"), atol=1e-9)
    imputed = pd.read_csv(io.StringIO(run("impute fit.nc data.csv -m 1 --latent")))
    assert list(imputed) == ["imputation", *rows]
    np.testing.assert_allclose(imputed.y, np.where(rows.y.isna(), imputed.y.fillna(9e9), rows.y))


def test_learn_writes_lags_and_keeps_those_of_a_model(run, rows):
    rows.dropna().to_csv("data.csv", index=False)
    run("learn data.csv --sequence person --time year --max-lag 2 --require dose[t-2]->y -q")
    assert {("y", "y", 1), ("dose", "y", 2)} <= set(bbn.Network.from_toml("learned.toml").lags)
    run("learn data.csv --model learned.toml -o again.toml -q")
    assert ("dose", "y", 2) in bbn.Network.from_toml("again.toml").lags


def test_what_has_no_place_for_lags_says_so(fit, tmp_path):
    for write in (fit.to_bif, fit.to_xmlbif):
        with pytest.raises(ModelError, match="no place for lags"):
            write(tmp_path / "network")
    with pytest.raises(ModelError, match="takes no lags"):
        bbn.kl_divergence(bbn.known(bbn.Network("[y]", continuous=["y"]), {"y": {"sigma": 1}}), fit)


def test_plots_and_the_report_show_no_earlier_values_and_name_no_sequence(rows, tmp_path):
    rows = rows.assign(site=rows.person % 2, person="id" + rows.person.astype(str))
    network = NETWORK.replace(group="site", random="intercept")
    fit = bbn.fit(network, rows, draws=60, chains=2, tune=80, random_seed=1, progressbar=False)
    (axes,) = bbn.plot_predictive(fit, draws=20).axes
    assert axes.get_title("left").startswith("y")
    for node in ("y", "y[start]"):
        assert bbn.plot_table(fit, node).axes
        assert bbn.plot_shrinkage(fit, node).axes
    for plot in (bbn.plot_table, bbn.plot_predictive, bbn.plot_shrinkage, bbn.plot_forest):
        with pytest.raises(ModelError, match="earlier value"):
            plot(fit, "y[t-1]")
    comparison = bbn.compare({"lagged": fit}, criterion="waic", progressbar=False)
    comparison.cautions += unrepaired(Pointwise(*np.ones((3, 40))), 120, fit.units)
    assert "'id0'" in comparison.verdict
    comparison.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "fitted to 198 rows of 3 columns" in page
    assert "whole sequences" in page
    assert "40 of 40 sequences after" in page
    assert "id0" not in re.sub(r'src="[^"]*"', "", page)
