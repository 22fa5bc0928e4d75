"""Saving and loading fits."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from examples import quick_fit
from own_families import LAPLACE

import bayesbn as bbn
from bayesbn.spec import defaults

SAVED = Path(__file__).parents[1] / "saved"
pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")


def test_new_process_gives_identical_answers_without_pymc(clinic, tmp_path):
    clinic[0].save(tmp_path / "fit.nc")
    answer = "fit.query('stay', {'ward': 'west'}, group=bbn.NEW_GROUP).draws.values.tolist()"
    question = f"[{answer}, fit.loo().elpd]"
    script = f"""
import json, sys, bayesbn as bbn
fit = bbn.load(sys.argv[1])
print(json.dumps({question}))
assert "pymc" not in sys.modules and "pytensor" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "fit.nc"])
    assert json.loads(printed) == eval(question, {"fit": clinic[0], "bbn": bbn})


def test_names_are_opaque_and_labels_keep_type_and_order(tmp_path):
    states = {
        "chain": ["(0, 5]", ">=7.5", "Asy/Patch"],
        "draw": ["1", "01"],
        "state": [True, False],
        "row": [3, -1, 0],
        "group": [1, "one", 2.5],
        "x-ray": ["<script>", "=1+1", "$x^$"],
        "a_b": ["NA", "None"],
        "b_c": [0.5, 1.5],
    }
    rng, numeric = (
        np.random.default_rng(0),
        ["mg/dl", "mg%2Fdl", "blood pressure", "größe", "a", "c"],
    )
    data = pd.DataFrame(
        {k: [v[i] for i in rng.integers(len(v), size=40)] for k, v in states.items()}
    )
    data[numeric], data["site"] = rng.normal(size=(40, 6)), np.resize(["x/1", "2"], 40)
    arcs = [("a_b", "c"), ("a", "b_c"), ("chain", "draw"), ("state", "row"), ("group", "mg/dl")]
    network = bbn.Network([*states, *numeric, *arcs], nominal=states, group="site")
    fit = quick_fit(network, data, draws=30)
    fit.save(tmp_path / "fit.nc")
    again = bbn.load(tmp_path / "fit.nc")
    assert again.network == network
    pd.testing.assert_frame_equal(
        again.summary(group_effects=True), fit.summary(group_effects=True)
    )
    assert set(again.summary().index.unique("node")) == set(network.names)
    for name, labels in states.items():
        found = again.query(name).draws.indexes["state"].tolist()
        assert [(x, type(x)) for x in found] == [(x, type(x)) for x in labels]
        assert again.data[name].tolist() == data[name].tolist()
    assert again.query(["chain", "draw"], {"mg/dl": 1}).draws.shape == (2, 30, 6)
    assert again.loo().elpd == fit.loo().elpd


def test_file_for_sharing_holds_no_rows(clinic, tmp_path):
    fit, data = clinic
    fit.save(tmp_path / "fit.nc", data=False)
    assert np.float64(data.age.dropna().iloc[0]).tobytes() not in (tmp_path / "fit.nc").read_bytes()
    shared = bbn.load(tmp_path / "fit.nc")
    assert set(shared.idata.children) == {"posterior", "sample_stats", "diagnostics", "groupings"}
    np.testing.assert_array_equal(shared.log_likelihood(data), fit.log_likelihood())
    with pytest.raises(bbn.BayesBNError, match="saved without its rows"):
        shared.loo()


def test_fit_of_format_1_still_opens():
    fit, expected = (
        bbn.load(SAVED / "format_1.nc"),
        json.loads((SAVED / "format_1.json").read_text()),
    )
    assert fit.network == bbn.Network.from_toml(SAVED / "format_1.toml")
    new = fit.query("stay", {"age": 60, "pain": "mild"}, {"smoker": "no"}, bbn.NEW_GROUP)
    assert new.draws.mean() == pytest.approx(expected["new"])
    mixed = fit.query("stay", {"ward": "west"}, {"smoker": "no"})
    assert mixed.draws.mean() == pytest.approx(expected["mixed"], abs=1e-3)
    assert fit.log_likelihood().mean() == pytest.approx(expected["log_likelihood"], abs=1e-3)
    # Format 1 listed interaction_sd after the groups' scales.
    expected["means"].insert(14, expected["means"].pop(20))
    assert fit.summary(group_effects=True)["mean"].tolist() == pytest.approx(expected["means"])
    assert fit.schema.resolved.describe()["priors"].to_dict() == expected["priors"]


def test_files_keep_their_model_when_the_defaults_change(clinic, tmp_path, monkeypatch):
    def priors(network):
        return network.describe()["priors"].to_dict()

    fit, old = clinic[0], priors(bbn.load(SAVED / "format_1.nc").schema.resolved)
    fit.save(tmp_path / "new.nc")
    fit.network.to_toml(tmp_path / "new.toml")
    text = (SAVED / "format_1.toml").read_text()
    (tmp_path / "program.toml").write_text(text.replace("format = 1", ""))
    before = {"fit": priors(fit.schema.resolved), "new": priors(fit.network)}
    before["old"] = priors(bbn.Network.from_toml(SAVED / "format_1.toml"))

    usual, tight = defaults.usual_priors, bbn.Priors(intercept=bbn.Normal(0, 0.1))
    monkeypatch.setattr(defaults, "usual_priors", lambda family: tight.over(usual(family)))
    assert priors(bbn.load(SAVED / "format_1.nc").schema.resolved) == old
    assert priors(bbn.load(tmp_path / "new.nc").schema.resolved) == before["fit"]
    assert priors(bbn.Network.from_toml(tmp_path / "new.toml")) == before["new"]
    migrated = bbn.Network.from_toml(SAVED / "format_1.toml")
    migrated.to_toml(tmp_path / "again.toml")
    assert (
        priors(migrated) == priors(bbn.Network.from_toml(tmp_path / "again.toml")) == before["old"]
    )
    program = priors(bbn.Network.from_toml(tmp_path / "program.toml"))
    assert any("intercept ~ Normal(0, 0.1)" in text for text in program.values())


def test_model_file_spells_out_every_setting_and_can_still_be_changed(tmp_path):
    network = bbn.Network(
        "[a][b|a][c|a:b]", count=["b"], group="g", nodes={"c": {"family": LAPLACE}}
    )
    network.to_toml(path := tmp_path / "model.toml")
    written = tomllib.loads(path.read_text())
    assert [written[k] for k in ("format", "interactions", "pooling", "random")] == [
        2,
        "discrete",
        "partial",
        "all",
    ]
    assert written["defaults"]["count"] == "poisson"
    assert written["defaults"]["priors"]["laplace"]["b"] == "LogNormal(-0.5, 0.5)"
    assert set(written["defaults"]["priors"]) >= {
        "hurdle_gamma",
        "nominal",
        "ordinal",
        "gaussian",
        "poisson",
        "laplace",
    }
    again = bbn.Network.from_toml(path)
    assert again == network
    changed = again.replace(pooling="none", priors={"slopes": "Normal(0, 1)"}).settings("c")
    assert (changed.pooling, changed.priors.slopes) == ("none", bbn.Normal(0, 1))


def test_a_users_family_must_be_defined_alike_before_loading(tmp_path):
    def define(distribution):
        scale = bbn.Parameter("log", bbn.LogNormal(), scale=True)
        parameters = {"mu": bbn.Parameter("identity"), "width": scale}
        return bbn.Family("mine", support="real", parameters=parameters, distribution=distribution)

    import pymc as pm

    family = define(lambda mu, width: pm.Logistic.dist(mu, width))
    data = pd.DataFrame({"y": np.random.default_rng(0).logistic(size=50)})
    fit = quick_fit(bbn.Network("[y]", nodes={"y": bbn.Node(family=family)}), data)
    fit.save(path := tmp_path / "fit.nc")
    expected = fit.log_likelihood()
    np.testing.assert_array_equal(bbn.load(path).log_likelihood(), expected)
    script = "import sys, bayesbn; bayesbn.load(sys.argv[1])"
    elsewhere = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert "family 'mine', which is not built in" in elsewhere.stderr

    define(lambda mu, width: pm.Laplace.dist(mu, width))
    with pytest.raises(bbn.FileError, match="another definition of the family 'mine'"):
        bbn.load(path)
    assert fit.network.replace(interactions=2).family_of("y") is family
    np.testing.assert_array_equal(fit.log_likelihood(), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="Needs a limit on file size.")
def test_full_disk_leaves_the_earlier_file(clinic, tmp_path):
    clinic[0].save(path := tmp_path / "fit.nc")
    before = path.read_bytes()
    script = """
import resource, sys, bayesbn as bbn
fit = bbn.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    fit.save(sys.argv[1], data=False)
except bbn.FileError as error:
    print(error)
"""
    assert b"Cannot write" in subprocess.check_output([sys.executable, "-c", script, path])
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_interrupted_save_leaves_the_earlier_file(clinic, tmp_path, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    (path := tmp_path / "fit.nc").write_text("earlier")
    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        clinic[0].save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_damaged_foreign_and_newer_files_get_a_clear_error(clinic, tmp_path):
    clinic[0].save(path := tmp_path / "fit.nc")
    raw, tree = path.read_bytes(), xr.load_datatree(path)
    at = raw.index(tree["posterior/stay.sigma"][0, :4].to_numpy().tobytes())
    files = {
        "cut short or damaged": [raw[: len(raw) // 2], raw[:at] + bytes(8) + raw[at + 8 :]],
        "not a NetCDF": [b"a,b\n1,2\n", b""],
        "not a fit that bayesbn saved": [xr.Dataset({"x": 1}).to_netcdf(engine="h5netcdf")],
        "do not match": [_changed(tree, lambda t: t["posterior"].__delitem__("stay.sigma"))],
        "format 3.*Upgrade": [_changed(tree, lambda t: t.attrs.update(bayesbn_format=3))],
    }
    for message, contents in files.items():
        for content in contents:
            path.write_bytes(content)
            with pytest.raises(bbn.FileError, match=message):
                bbn.load(path)
    with pytest.raises(bbn.FileError, match="No such file"):
        bbn.load(tmp_path / "absent.nc")


def _changed(tree, change):
    change(tree := tree.copy())
    return tree.to_netcdf(engine="h5netcdf")
