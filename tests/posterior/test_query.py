"""Queries, predictions and tables against brute force."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
import pytest
from examples import PAIN, clinic_data, clinic_network, quick_fit, random_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import Oracle
from scipy import stats

import bayesbn as bbn


@settings(max_examples=120)
@given(st.integers(0, 2**32))
def test_query_equals_brute_force(seed):
    (model, data), rng = random_problem(seed, most_continuous=2), np.random.default_rng(seed)
    oracle, variables = Oracle(model, 1), {v.name: v for v in model.schema.variables}
    target, *others = rng.permutation(list(variables)).tolist()
    targets, evidence, do, soft = [target], {}, {}, {}
    for name in others:
        states, role = variables[name].states, rng.choice(["none", "seen", "do", "soft", "target"])
        value = states[rng.integers(len(states))] if states else data[name][0]
        if role in ("seen", "do"):
            (evidence if role == "seen" else do)[name] = value
        elif role == "soft" and states:
            soft[name] = dict(zip(states, 3 * rng.random(len(states)), strict=True))
        elif role == "target" and states and variables[target].states:
            targets.append(name)
    group = [None, *model.groups][rng.integers(len(model.groups) + 1)]

    def mass(fixed, times=lambda values: 1):
        def weight(values):
            return times(values) * np.prod([soft[name][values[name]] for name in soft])

        return oracle.mixed(evidence | fixed, group, do=do, weight=weight, keep=[target, *soft])

    answer = model.query(targets, evidence | soft, do, group)
    if variables[target].states:
        combinations = product(*(variables[name].states for name in targets))
        masses = np.array([mass(dict(zip(targets, c, strict=True))) for c in combinations])
        expected, unit = masses / masses.sum(), 1
    else:
        expected, unit = mass({}, lambda values: values[target]) / mass({}), variables[target].scale
    integrated = set(model.network.continuous) - {*evidence, *do}
    tolerance = 1e-3 * unit if integrated else 1e-9
    np.testing.assert_allclose(answer.draws[0, 1], expected, rtol=0, atol=tolerance)
    assert answer.error <= (tolerance if integrated else 0)


def test_answer_has_the_documented_shape_and_arithmetic(clinic):
    fit = clinic[0]
    high, low = (fit.query("pain", do={"smoker": value}) for value in ("yes", "no"))
    assert high.draws.dims == ("chain", "draw", "state")
    assert high.draws.state.to_numpy().tolist() == PAIN
    assert fit.query("stay").draws.dims == ("chain", "draw")
    np.testing.assert_array_equal((high - low).draws, high.draws - low.draws)
    odds = high["severe"] / (1 - high["severe"])
    severe = high.draws.sel(state="severe").to_numpy()
    np.testing.assert_allclose(odds.draws, severe / (1 - severe))
    row = (high / low).summary(ci_prob=0.9).loc["severe"]
    ratios = severe / low.draws.sel(state="severe").to_numpy()
    expected = [ratios.mean(), ratios.std(ddof=1), *np.quantile(ratios, [0.05, 0.95])]
    np.testing.assert_allclose(row[["mean", "sd", "eti90_lb", "eti90_ub"]], expected)
    assert row["eti90_lb"] > 1
    with pytest.raises(bbn.BayesBNError, match="different states"):
        high - fit.query("ward")
    with pytest.raises(bbn.BayesBNError, match="different fits"):
        high - quick_fit(
            clinic_network(), clinic[1][:99], draws=500, chains=4, random_seed=1
        ).query("pain")


def test_thinned_fit_answers_with_some_of_the_same_draws(clinic):
    whole, thinned = (
        model.query("ward", {"age": 60}).draws for model in (clinic[0], clinic[0].thin(7))
    )
    np.testing.assert_allclose(thinned, whole[:, ::7])


def test_new_group_draws_effects_from_the_population():
    network = bbn.Network(
        "[x][y|x]", continuous={"x": (3, 2), "y": (0, 5)}, group="g", random="correlated"
    )
    model = bbn.prior(network, groups=["a"], draws=4000, random_seed=0)
    draws = model.idata["prior"].to_dataset().isel(chain=0)
    new = model.query("y", {"x": 7}, group=bbn.NEW_GROUP).draws[0].to_numpy()
    intercept, slope = draws["y.coefficient"].to_numpy().T
    (sd0, sd1), rho = draws["y.group_sd"].to_numpy().T, draws["y.correlation"].to_numpy()[:, 0]
    spread = np.sqrt(sd0**2 + 2 * rho * sd0 * sd1 * 4 + (sd1 * 4) ** 2)
    assert stats.kstest((new - intercept - 7 * slope) / spread, "norm").pvalue > 1e-3
    # The same effects serve every query, so three points on one line have no second difference.
    low, middle, high = (model.query("y", {"x": x}, group=bbn.NEW_GROUP) for x in (0, 1, 2))
    np.testing.assert_allclose((high - 2 * middle + low).draws, 0, atol=1e-9)


def test_new_group_is_refused_only_where_an_unpooled_node_is_needed():
    network = clinic_network(nodes={"smoker": bbn.Node(pooling="none")}, random="slopes")
    model = bbn.prior(network, clinic_data(30), draws=5, random_seed=0)
    answer = model.query("pain", {"smoker": "yes"}, group=bbn.NEW_GROUP)
    forced = model.query("pain", do={"smoker": "yes"}, group=bbn.NEW_GROUP)
    np.testing.assert_allclose(answer.draws, forced.draws)
    with pytest.raises(bbn.BayesBNError, match=r"'smoker'.*pooling='none'"):
        model.query("pain", group=bbn.NEW_GROUP)


def test_predictive_draws_follow_the_conditional_distribution():
    priors = {
        "slopes": "Normal(2, 0.0001)",
        "intercept": "Normal(0, 0.0001)",
        "sigma": "LogNormal(0, 0.0001)",
    }
    network = bbn.Network("[x][b|x]", continuous=["x"], nominal={"b": [0, 1]}, priors=priors)
    model = bbn.prior(network, draws=4000, random_seed=0)
    draws = model.query("x", {"b": 1}, predictive=True, random_seed=0).draws.to_numpy().ravel()
    grid = np.linspace(-8, 8, 8001)
    cumulative = np.cumsum(stats.norm.pdf(grid) * stats.logistic.cdf(2 * grid))
    assert (
        stats.kstest(draws, lambda x: np.interp(x, grid, cumulative / cumulative[-1])).pvalue > 1e-3
    )


def test_predict_agrees_with_query_row_by_row(clinic):
    fit, rows = clinic[0], clinic_data(6, missing=0.4, seed=5).set_axis(list("uvwxyz"))
    states, means = fit.predict(rows, "pain"), fit.predict(rows.drop(columns="site"), "stay")
    assert states.columns.tolist() == PAIN
    for label, row in rows.iterrows():
        answer = fit.query("pain", row.drop(["pain", "site"]), group=row["site"])
        np.testing.assert_allclose(states.loc[label], answer.summary()["mean"], atol=1e-3)
        answer = fit.query("stay", row.drop(["stay", "site"]))
        np.testing.assert_allclose(means.loc[label], answer.summary().iloc[0], atol=3e-3)
    draws = fit.predict(rows, "pain", draws=True).draws
    assert draws.dims == ("chain", "draw", "row", "state")
    np.testing.assert_allclose(draws.mean(["chain", "draw"]), states)


def test_predict_does_not_take_a_misspelt_column_as_missing(clinic):
    with pytest.raises(bbn.DataError, match="no column 'smoker', but have 'smokers'"):
        clinic[0].predict(clinic[1].rename(columns={"smoker": "smokers"}), "pain")
    with pytest.raises(bbn.DataError, match=r"'d'.*'a', 'b', 'c'.*NEW_GROUP"):
        clinic[0].predict(clinic[1].assign(site="d"), "pain")


def test_table_holds_the_queries_given_the_parents(clinic):
    fit = clinic[0]
    table = fit.table("pain", by_group=True, at={"age": 61})
    expected = fit.query("pain", {"age": 61, "smoker": "yes"}, group="b").summary()
    np.testing.assert_allclose(table.loc["b"].loc[61].loc["yes"], expected)
    mixed = fit.query("ward", {"pain": "mild"}).summary()
    np.testing.assert_allclose(fit.table("ward").loc["mild"], mixed, atol=1e-3)


@pytest.fixture
def wires():
    network = bbn.Network("[a][b|a][c][d|b]", nominal={k: [1, 2] for k in "abcd"})
    tables = {"a": [0.5, 0.5], "b": np.eye(2), "c": [0.2, 0.8], "d": [[0.9, 0.1], [0.3, 0.7]]}
    return bbn.known(network, {name: {"table": table} for name, table in tables.items()})


def test_impossible_evidence_is_named_even_where_it_does_not_bear_on_the_target(wires):
    with pytest.raises(bbn.ImpossibleEvidenceError, match="a=1, b=2"):
        wires.query("c", {"a": 1, "b": 2})
    with pytest.raises(bbn.ImpossibleEvidenceError, match="row 1"):
        wires.predict(pd.DataFrame({"a": [1, 1], "b": [1, 2]}), "d")
    np.testing.assert_allclose(wires.query("d", {"a": 1}, do={"b": 2}).draws[0, 0], [0.3, 0.7])


@pytest.mark.parametrize("value", [1, 1.0, "1", " 1.0", np.int8(1)])
def test_evidence_finds_a_coded_state_however_it_is_spelt(wires, value):
    np.testing.assert_allclose(wires.query("d", {"a": value}).draws[0, 0], [0.9, 0.1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "pian"}, "Did you mean 'pain'"),
        ({"evidence": {"smoker": "maybe"}}, "'maybe'.*'no', 'yes'"),
        ({"evidence": {"age": "old"}}, "'old' is not a finite number"),
        ({"evidence": {"pain": "mild"}}, "is the target"),
        ({"evidence": {"age": 1}, "do": {"age": 2}}, "both evidence and set"),
        ({"evidence": {"smoker": {"no": 0}}}, "not all zero"),
        ({"group": "z"}, "'a', 'b', 'c'.*NEW_GROUP"),
        ({"target": ["pain", "age"]}, "joint target takes discrete"),
    ],
)
def test_bad_query_names_the_cause(clinic, arguments, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        clinic[0].query(**({"target": "pain"} | arguments))


def test_predictions_line_up_with_a_file_that_has_an_empty_row(clinic, tmp_path):
    fit, rows = clinic[0], clinic[1].dropna().head(2).reset_index(drop=True)
    rows.set_axis([0, 2]).reindex(range(3)).to_csv(tmp_path / "d.csv", index=False)
    found = fit.predict(tmp_path / "d.csv", "pain")
    np.testing.assert_allclose(found.loc[[0, 2]], fit.predict(rows, "pain"))
    assert found.loc[1].isna().all()
    assert fit.predict(tmp_path / "d.csv", "pain", draws=True).draws["row"].values.tolist() == [
        0,
        2,
    ]


def test_a_renamed_column_is_not_dropped_in_silence(clinic):
    fit, rows = clinic[0], clinic[1].head(3)
    with pytest.warns(bbn.DataWarning, match="'age', taken as unknown, and have 'years'"):
        fit.predict(rows.rename(columns={"age": "years"}), "pain")
    with warnings.catch_warnings(action="error"):
        fit.predict(rows.drop(columns="age"), "pain")
        fit.predict(rows.assign(note="x"), "pain")
