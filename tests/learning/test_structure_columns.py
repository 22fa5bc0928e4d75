"""Which columns a search takes, what its model file holds, and the settings that it passes on."""

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.fitting.sampling import fit_rows
from bayesbn.learning import interactions, validation

N, QUIET = 120, {"random_seed": 1, "progressbar": False}
rng = np.random.default_rng(0)
x = rng.normal(size=N)
DATA = pd.DataFrame({"x": x, "y": x + rng.normal(size=N), "a": rng.choice(["no", "yes"], N)})
NAMES = np.array([f"Person {chr(65 + i % 26)}{chr(97 + i // 26)}" for i in range(N)])
pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")

IDS = {
    "name": NAMES,
    "name with gaps": np.where(rng.random(N) < 0.3, None, NAMES),
    "name as categories": pd.Categorical(NAMES),
    "three rows a person": NAMES[np.arange(N) // 3],
    "remark": np.where(np.arange(N) % 15 == 0, NAMES, None),
    "row": np.arange(N),
    "shuffled": rng.permutation(N) + 70_001,
    "some dropped": np.sort(rng.choice(N + 20, N, replace=False)),
    "by site": 1000 * (np.arange(N) // 40) + np.arange(N) % 40,
    "padded": [f"{i:04}" for i in range(N)],
    "patient_id": rng.choice(10**7, N, replace=False),
    "SubjectID": np.arange(N) // 4,
}
MEASUREMENTS = {
    "grams": rng.choice(np.arange(3000, 3400), N, replace=False),
    "sorted grams": np.sort(rng.choice(np.arange(2000, 5000), N, replace=False)),
    "acid": rng.integers(20, 80, N),
    "ward": rng.choice([f"w{chr(97 + i) * 3}" for i in range(12)], N),
}


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("name", IDS)
def test_an_id_is_left_out_with_a_note(name, from_file, tmp_path):
    data = DATA.assign(**{name: IDS[name]})
    data.to_csv(tmp_path / "data.csv", index=False)
    learned = bbn.learn_structure(tmp_path / "data.csv" if from_file else data, **QUIET)
    assert learned.network == bbn.learn_structure(DATA, **QUIET).network
    assert f"Left out {name!r}" in repr(learned)


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_measurement_stays(name):
    data = DATA.assign(**{name: MEASUREMENTS[name]})
    assert name in bbn.learn_structure(data, **QUIET).network.names


def test_row_numbers_of_an_exported_index_and_of_separate_data_sets(tmp_path):
    DATA.to_csv(tmp_path / "data.csv")
    assert bbn.learn_structure(tmp_path / "data.csv", **QUIET).network.names == ("a", "x", "y")
    parts = {site: DATA[site::2].assign(number=range(N // 2)) for site in (0, 1)}
    assert bbn.learn_structure(parts, group="site", **QUIET).network.names == ("a", "x", "y")


def test_a_chosen_or_declared_column_stays_but_its_ids_are_not_written(tmp_path):
    data = DATA.assign(year=np.arange(N) + 1900, name=NAMES[np.arange(N) // 4])
    data["site"] = ["Lone site", *["big", "bigger"] * (N // 2 - 1), "big"]
    for settings in ({"continuous": ["year"], "nominal": ["name"]}, {"columns": list(data)}):
        network = bbn.learn_structure(
            data, group="site", max_parents=0, **settings, **QUIET
        ).network
        network.to_toml(tmp_path / "model.toml")
        text = (tmp_path / "model.toml").read_text()
        assert ("Person" in text, "Lone" in text, "yes" in text) == (False, False, True)
        checked = bbn.check(bbn.Network.from_toml(tmp_path / "model.toml"), data)
        assert set(checked.nodes.index) == {"a", "name", "x", "y", "year"}
    with pytest.raises(bbn.ModelError, match="Left out 'name', 'year'"):
        bbn.learn_structure(data, group="site", tiers=[["year"], ["y"]], **QUIET)
    with pytest.raises(bbn.DataError, match="No column is left"):
        bbn.learn_structure(data[["name"]], **QUIET)


def test_the_other_searches_leave_ids_out_too():
    data = DATA.assign(name=NAMES, row=range(N))
    arcs = bbn.arc_probabilities(data, **QUIET)
    pd.testing.assert_frame_equal(
        arcs.probabilities, bbn.arc_probabilities(DATA, **QUIET).probabilities
    )
    assert "Left out 'name', 'row'" in repr(arcs)
    short = {"folds": 2, "draws": 30, "chains": 1, "tune": 30, **QUIET}
    with pytest.warns(bbn.DataWarning, match="Left out 'name', 'row'"):
        found = bbn.cross_validate_structure(data, **short)
    assert found.elpd == bbn.cross_validate_structure(DATA, **short).elpd


def test_missing_codes_give_the_result_of_empty_cells():
    lost = np.arange(N) < 9
    coded, empty = (DATA.assign(x=np.where(lost, v, x), row=range(N)) for v in (-99, np.nan))
    expected = bbn.learn_structure(empty, imputations=2, **QUIET)
    for missing in ([-99], {"x": [-99], "row": [-1]}):
        learned = bbn.learn_structure(coded, missing=missing, imputations=2, **QUIET)
        assert (learned.score, learned.network.arcs) == (expected.score, expected.network.arcs)
        assert learned.network.missing_codes("x") == (-99,)


def test_every_fit_inside_a_search_keeps_target_accept(monkeypatch):
    used = []

    def spy(*arguments, **settings):
        fit = fit_rows(*arguments, **settings)
        used.append(fit.settings["target_accept"])
        return fit

    monkeypatch.setattr(validation, "fit_rows", spy)
    monkeypatch.setattr(interactions, "fit_rows", spy)
    short = {"draws": 60, "chains": 1, "target_accept": 0.93, **QUIET}
    bbn.cross_validate_structure(DATA, folds=2, tune=30, **short)
    network = bbn.Network("[x][a][y|x:a][b]", missing={"b": [-99]})
    bbn.select_interactions(network, DATA.assign(b=x[::-1]), **short)
    assert used == [0.93] * 5
