"""Known parameters that carry labels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesbn as bbn

STATES = {"a": ["no", "yes"], "b": ["yes", "no"], "c": ["low", "mid", "high"]}
NETWORK = bbn.Network("[a][b][c|a:b]", nominal=STATES)
TABLE = np.random.default_rng(0).dirichlet(np.ones(3), (2, 2))
ROWS = pd.MultiIndex.from_product([STATES["a"], STATES["b"]], names=["a", "b"])
FRAME = pd.DataFrame(TABLE.reshape(4, 3), ROWS, STATES["c"])
SHUFFLED = FRAME.iloc[[2, 0, 3, 1], [2, 0, 1]]
NAMED = SHUFFLED.rename_axis(columns="c")
HALF = {"table": [0.5, 0.5]}


def with_c(table):
    return bbn.known(NETWORK, {"a": HALF, "b": HALF, "c": {"table": table}})


def root(states, table):
    model = bbn.known(bbn.Network("[a]", nominal={"a": states}), {"a": {"table": table}})
    return model.query("a").draws.to_numpy().ravel()


FORMS = {
    "frame": SHUFFLED,
    "unnamed levels": SHUFFLED.rename_axis([None, None]),
    "swapped levels": SHUFFLED.swaplevel(),
    "one level named": SHUFFLED.swaplevel().rename_axis(["b", None]),
    "tuples": SHUFFLED.set_axis(SHUFFLED.index.to_flat_index()),
    "transposed": NAMED.T,
    "a parent in the columns": NAMED.unstack("a"),
    "series": SHUFFLED.stack(),
    "xarray": xr.DataArray.from_series(NAMED.stack()).transpose("c", "b", "a"),
    "bare xarray": xr.DataArray(TABLE.T, dims=["c", "b", "a"]),
    "dictionary of series": dict(SHUFFLED.iterrows()),
    "dictionary of dictionaries": SHUFFLED.to_dict("index"),
    "dictionary of lists": {key: row.tolist() for key, row in FRAME[::-1].iterrows()},
    "list of frames": [SHUFFLED.loc[a] for a in STATES["a"]],
    "flat without labels": pd.Series(TABLE.ravel()),
}


@pytest.mark.parametrize("form", FORMS)
def test_labels_are_obeyed_in_any_order(form):
    np.testing.assert_allclose(with_c(FORMS[form]).table("c")["mean"], TABLE.ravel())


def test_a_models_own_table_can_be_given_back():
    again = with_c(with_c(TABLE).table("c")["mean"].sort_values())
    np.testing.assert_allclose(again.table("c")["mean"], TABLE.ravel())


@pytest.mark.parametrize(
    ("states", "table"),
    [
        (["no", "yes"], pd.Series({"yes": 0.9, "no": 0.1})),
        (["no", "yes"], {"yes": 0.9, "no": 0.1}),
        (["no", "yes"], pd.DataFrame([{"yes": 0.9, "no": 0.1}])),
        (["no", "yes"], pd.DataFrame({"p": {"yes": 0.9, "no": 0.1}})),
        (["no", "yes"], pd.Series(["yes"] * 9 + ["no"]).value_counts(normalize=True)),
        (["no", "yes"], pd.Series([0.1, 0.9])),
        ([1, 2], pd.Series([0.1, 0.9])),
        ([1, 0], pd.Series({0: 0.9, 1: 0.1})),
        ([False, True], pd.Series({True: 0.9, False: 0.1})),
    ],
)
def test_table_without_parents(states, table):
    np.testing.assert_allclose(root(states, table), [0.1, 0.9])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (FRAME.rename(columns={"mid": "middle"}), "'c' has no state 'middle'"),
        (FRAME.rename(index={"no": "never"}), "'a' has no state 'never'"),
        (FRAME.iloc[1:], r"no number in its table for \('no', 'yes', 'low'\)"),
        (FRAME.iloc[[0, 1, 2, 3, 3]], "same labels twice"),
        (FRAME.loc["no"], "a level of labels in its table for each of 'a', 'b', 'c'"),
        (FRAME.where(FRAME > 0.1), "finite numbers"),
        ({("no", "yes"): [1, 0, 0], ("No", "Yes"): [1, 0, 0]}, "twice"),
        ([FRAME.loc["no"]], "for each state of 'a'"),
    ],
)
def test_bad_labels_name_the_cause(table, message):
    with pytest.raises(bbn.ModelError, match=message):
        with_c(table)


def test_sigma_and_log_odds_obey_labels_too():
    network = bbn.Network(
        "[c][y|c]", nominal={"c": STATES["c"]}, continuous=["y"], interactions="saturated"
    )
    model = bbn.known(
        network,
        {
            "c": {"coefficients": {"Intercept": np.log(pd.Series({"high": 5, "mid": 2}))}},
            "y": {
                "coefficients": pd.Series({"Intercept": 0}),
                "sigma": pd.Series({"high": 3, "low": 1, "mid": 2}),
            },
        },
    )
    rows = pd.DataFrame({"c": STATES["c"], "y": 0.0})
    density = np.array([1, 2, 5]) / 8 / (np.array([1, 2, 3]) * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(np.ravel(model.log_likelihood(rows)), np.log(density))


@pytest.mark.parametrize("sds", [(1, 1e-12, 1), (1e12, 1, 1e-12), (1e-12, 1e12, 1e-12)])
def test_sds_of_very_different_sizes_lose_no_digits(sds):
    """Draws from a prior have such sds in some groups."""
    slopes = {"z": {"Intercept": 1}, "x": {"z": 0.3}, "y": {"x": 0.7, "z": -1.1}}
    parameters = {
        name: {"coefficients": own, "sigma": sd}
        for (name, own), sd in zip(slopes.items(), sds, strict=True)
    }
    model = bbn.known(bbn.Network("[z][x|z][y|x:z]", continuous=[*"zxy"]), parameters)
    total = 0.3 * 0.7 - 1.1
    variance = (total * sds[0]) ** 2 + (0.7 * sds[1]) ** 2 + sds[2] ** 2
    assert model.query("y").draws.item() == pytest.approx(total)
    seen = model.query("z", {"y": 2}).draws.item()
    assert seen == pytest.approx(1 + total * sds[0] ** 2 / variance * (2 - total))
    score = model.log_likelihood(pd.DataFrame({"z": [np.nan], "x": np.nan, "y": 2.0})).item()
    assert score == pytest.approx(
        -0.5 * (np.log(2 * np.pi * variance) + (2 - total) ** 2 / variance)
    )
