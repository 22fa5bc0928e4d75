"""Model files, fit files and shared files with several and structured grouping columns."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesbn as bbn
from bayesbn.fitting.fit import Fit
from bayesbn.model.program import Program

SIZES = [1, 6, 7, 8, 9, 6, 7]
HERDS = ["SECRET", "ash", "birch", "cedar", "elm", "fir", "oak"]
CHAIN = list(pairwise(HERDS))
_ALL = [*HERDS, "SECRET calf"]
KINSHIP = pd.DataFrame(0.6 ** np.abs(np.subtract.outer(range(8), range(8))), _ALL, _ALL)


def herds():
    rng, herd = np.random.default_rng(0), np.repeat(range(7), SIZES)
    return pd.DataFrame(
        {
            "herd": np.array(HERDS)[herd],
            "year": np.array([1901, 1990, 1991, 1992, 1994, 1995, 1996])[herd],
            "pen": ["SECRET pen" if row == 5 else f"pen {row % 2}" for row in range(len(herd))],
            "vet": np.resize(["Al", "Bo", "Cy"], len(herd)),
            "x": rng.normal(herd / 2),
            "y": rng.normal(size=len(herd)),
        }
    )


def unsampled(group, data, **settings):
    """Make a fit whose draws are the prior's, which files cannot tell from a posterior's."""
    network = bbn.Network("[x][y|x]", group=group, **{"continuous": ["x", "y"]} | settings)
    program = Program.read(network, data)
    draws = bbn.prior(network, data, draws=20, random_seed=0).idata["prior"].to_dataset()
    diagnostics = xr.ones_like(draws.isel(chain=0, draw=[0, 1, 2], drop=True)).rename(draw="check")
    statistics = xr.Dataset({"diverging": (("chain", "draw"), np.zeros((1, 20), bool))})
    return Fit(program.nodes, draws, statistics, program.table, {"seed": 0}, diagnostics)


def reloaded(fit, folder, **how):
    fit.save(folder / "fit.nc", **how)
    with pytest.warns(bbn.ConvergenceWarning):
        return bbn.load(folder / "fit.nc")


GROUPS = {
    "nested and crossed": ["herd/pen", "vet"],
    "kinship": {"herd": bbn.Group(covariance=KINSHIP), "vet": bbn.Group()},
    "BYM2": {"herd": bbn.Group(neighbours=CHAIN)},
    "CAR": {"herd": bbn.Group(neighbours=CHAIN, independent=False, random="all")},
    "AR(1)": {"year": bbn.Group(time="ar1")},
    "walk": {"year": bbn.Group(time="random_walk", random="slopes")},
}


@pytest.mark.parametrize("group", GROUPS)
def test_files_keep_the_model_and_a_shared_one_loses_only_the_small_levels(group, tmp_path):
    data = herds()
    fit = unsampled(GROUPS[group], data)
    fit.network.to_toml(tmp_path / "model.toml")
    assert "SECRET" not in (tmp_path / "model.toml").read_text()
    again = Program.read(bbn.Network.from_toml(tmp_path / "model.toml"), data)
    assert again.schema == fit.schema
    whole = reloaded(fit, tmp_path)
    assert whole.schema == fit.schema
    np.testing.assert_array_equal(whole.log_likelihood(data), fit.log_likelihood(data))

    shared = reloaded(fit, tmp_path, data=False)
    assert b"SECRET" not in (tmp_path / "fit.nc").read_bytes()
    assert "1901" not in str(json.loads(xr.load_datatree(tmp_path / "fit.nc").attrs["bayesbn"]))
    rest = data[
        data.groupby([*fit.network.groups][:2] if "nested" in group else "herd").x.transform("size")
        >= 5
    ]
    np.testing.assert_allclose(shared.log_likelihood(rest), fit.log_likelihood(rest), rtol=1e-7)
    for own in shared.schema.groupings:
        assert min(own.population.sizes) >= 5
        assert own.relation is None or own.relation.labels == own.labels
    assert np.isfinite(shared.query("y", {"x": 1}).draws).all()


@pytest.mark.parametrize("group", GROUPS)
def test_a_file_with_no_level_left_answers_for_a_new_one(group, tmp_path):
    fit = unsampled(GROUPS[group], herds().groupby("herd").head(2), random="intercept")
    shared = reloaded(fit, tmp_path, data=False)
    assert not shared.schema.groupings[0].labels
    answers = (f.query("y", {"x": 1}, group=bbn.NEW_GROUP).draws for f in (shared, fit))
    np.testing.assert_allclose(*answers, rtol=1e-6)
    assert np.isfinite(shared.query("y").draws).all()


@pytest.mark.parametrize("group", ["AR(1)", "walk"])
def test_a_later_time_is_predicted_as_before(group, tmp_path):
    # Without the small first gap, the median gap would be 5 and not 2.
    years = {1901: 1974, 1990: 1975, 1991: 1980, 1992: 1985, 1994: 1990, 1995: 1992, 1996: 1993}
    # Slopes turn about the centre of x, which would move unless it were declared.
    declared = {"x": (1.5, 1.2), "y": None}
    fit = unsampled(GROUPS[group], herds().replace({"year": years}), continuous=declared)
    shared = reloaded(fit, tmp_path, data=False)
    answers = (f.query("y", {"x": 1}, group=2001).draws for f in (shared, fit))
    np.testing.assert_allclose(*answers, rtol=1e-6)


@pytest.mark.parametrize("group", ["CAR", "walk"])
def test_effects_that_sum_to_zero_do_not_give_the_withheld_one(group, tmp_path):
    fit = unsampled(GROUPS[group], herds())
    before, after = (
        f.idata["posterior"]["x.group_effect"] for f in (fit, reloaded(fit, tmp_path, data=False))
    )
    np.testing.assert_allclose(before.sum("group"), 0, atol=1e-9)
    np.testing.assert_allclose(after.sum("group"), 0, atol=1e-9)


def test_a_part_of_a_map_loses_a_second_area(tmp_path):
    group = {"herd": bbn.Group(neighbours=CHAIN[:2] + CHAIN[3:], independent=False)}
    shared = reloaded(unsampled(group, herds()), tmp_path, data=False)
    assert shared.groups == tuple(HERDS[2:])


def test_an_outer_mean_does_not_give_a_lone_row(tmp_path):
    data = herds().assign(pen=lambda d: np.where(d.index == 30, "lone", "main"))
    herd = reloaded(unsampled("herd/pen", data), tmp_path, data=False).schema.grouping("herd")
    assert list(herd.means) == ["x"]
    expected = data.drop(index=30).groupby("herd").x.mean()[list(herd.labels)]
    np.testing.assert_allclose(herd.means["x"][:, 0], expected)


def test_small_levels_leave_pools_that_keep_the_between_term(tmp_path):
    rng, site = np.random.default_rng(0), np.repeat(range(64), 3)
    x = rng.normal(rng.normal(0, 2, 64)[site])
    data = pd.DataFrame({"site": site, "x": x, "y": rng.normal(x)})
    fit = unsampled("site", data)
    shared = reloaded(fit, tmp_path, data=False)
    pools = shared.schema.grouping("site").population
    assert (shared.groups, set(pools.sizes)) == ((), {6})
    pairs = np.sort(data.groupby("site").x.mean()).reshape(-1, 2).mean(axis=1)
    np.testing.assert_allclose(np.sort(pools.means["x"][:, 0]), pairs)
    pd.testing.assert_frame_equal(shared.summary(), fit.summary())


def test_a_path_is_read_beside_the_model_file_and_a_fit_needs_it_no_more(tmp_path):
    (folder := tmp_path / "study").mkdir()
    KINSHIP.to_csv(folder / "kinship.csv")
    (folder / "model.toml").write_text(
        'graph = "[x][y|x]"\n[group.herd]\ncovariance = "kinship.csv"\n[group.vet]\n'
        '[nodes.y]\ngroups = {vet = "slopes"}\nlevel = false\n'
    )
    network = bbn.Network.from_toml(folder / "model.toml")
    assert network.settings("y").groups == {"vet": "slopes"}
    network.to_toml(tmp_path / "copy.toml")
    assert 'covariance = "study/kinship.csv"' in (tmp_path / "copy.toml").read_text()
    assert bbn.Network.from_toml(tmp_path / "copy.toml") == network
    fit = unsampled(network.groups, herds())
    (folder / "kinship.csv").unlink()
    loaded = reloaded(fit, tmp_path)
    assert "0.216" not in xr.load_datatree(tmp_path / "fit.nc").attrs["bayesbn"]
    calf = loaded.schema.grouping("herd").relations_of(["SECRET calf"])
    np.testing.assert_allclose(
        calf[0], KINSHIP.loc["SECRET calf", [*loaded.groups["herd"], _ALL[-1]]]
    )
    assert Program.read(loaded.network, herds()).schema == fit.schema


def test_a_slash_in_format_1_is_part_of_the_name(tmp_path):
    (tmp_path / "model.toml").write_text('format = 1\ngraph = "[y]"\ngroup = "herd/pen"\n')
    assert bbn.Network.from_toml(tmp_path / "model.toml").group == "herd/pen"
