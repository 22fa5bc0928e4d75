"""Questions about several grouping columns, and about labels that were not fitted."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from fixed_draws import fixed, flat, value
from scipy import stats
from scipy.special import polygamma

import bayesbn as bbn
from bayesbn.posterior import base

NEW = bbn.NEW_GROUP


@pytest.fixture(scope="module")
def exam():
    """Pupils in schools, crossed with items."""
    rng = np.random.default_rng(0)
    pupil = rng.choice(6, 90, p=np.arange(1, 7) / 21)
    data = pd.DataFrame({"school": np.array(list("aabbbc"))[pupil], "pupil": pupil})
    data = data.assign(item=rng.choice(list("uvw"), 90, p=[0.2, 0.3, 0.5]), x=rng.normal(size=90))
    data = data.assign(y=rng.normal(size=90), z=rng.integers(2, size=90))
    network = bbn.Network("[x][y|x][z]", nominal={"z": [0, 1]}, group=["school", "pupil", "item"])
    return bbn.prior(network, data, draws=40, random_seed=0), data


@pytest.mark.parametrize(
    "group", [None, {"school": "b"}, {"item": "u"}, {"pupil": 3, "item": None}]
)
def test_columns_that_are_not_named_are_mixed(exam, group):
    model, data = exam
    named, total, mass = {c: v for c, v in (group or {}).items() if v is not None}, 0, 0
    pupils, items = data[["school", "pupil"]].value_counts(), data.item.value_counts()
    for ((school, pupil), rows), (item, others) in product(pupils.items(), items.items()):
        levels = {"school": school, "pupil": pupil, "item": item}
        if named.items() <= levels.items():
            row = pd.DataFrame([levels | {"x": 1.0, "y": np.nan, "z": np.nan}])
            weight = rows * others * np.exp(model.log_likelihood(row)[0, :, 0].to_numpy())
            total += weight * flat(model.query("y", {"x": 1}, group=levels))
            mass += weight
    np.testing.assert_allclose(flat(model.query("y", {"x": 1}, group=group)), total / mass)


def test_a_sample_of_many_combinations_is_close(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(60, size=(900, 2)), columns=["s", "i"])
    network = bbn.Network("[y]", continuous=["y"], group=["s", "i"])
    model = fixed(network, data.assign(y=rng.normal(size=900)), {"y.coefficient": 0}, draws=1)
    effects = [value(model, f"y.group_effect.{c}")[data[c], 0] for c in "si"]
    monkeypatch.setattr(base, "_MOST_MIXED", 200)
    error = model.query("y").draws.item() - np.sum(effects, axis=0).mean()
    # As many random combinations would miss by 0.07 sds.
    assert 0 < abs(error) < 0.02 * np.sum(effects, axis=0).std()


def test_a_new_level_varies_as_its_columns_do(exam):
    network, data = exam[0].network.replace(random="intercept"), exam[1]
    sds = {"school": 2, "pupil": 1, "item": 0.5}
    values = {f"x.group_sd.{column}": sd for column, sd in sds.items()} | {"x.coefficient": 0}
    model = fixed(network, data, values)
    school = value(model, "x.group_effect.school")[:, 0]
    item = value(model, "x.group_effect.item")[:, 0]
    usual = school[data.school.map("abc".index)].mean() + item[data.item.map("uvw".index)].mean()
    for group, mean, variance in (
        (NEW, 0, 5.25),
        ({"school": NEW, "item": "v"}, item[1], 5),
        ({"school": "c", "pupil": NEW, "item": NEW}, school[2], 1.25),
        ({"pupil": NEW}, usual, 1),
    ):
        found = flat(model.query("x", group=group))
        assert stats.kstest(found, stats.norm(mean, variance**0.5).cdf).pvalue > 1e-5


def test_evidence_weighs_the_mix_beside_a_new_level(exam):
    network, data = exam[0].network.replace(random="intercept", group=["school", "item"]), exam[1]
    values = {"x.coefficient": 0, "x.sigma": 1, "x.group_sd.item": 1, "y.coefficient": [0, 0]}
    values |= {"x.group_effect.school": [[-2], [0], [2]], "y.group_effect.school": [[0], [1], [5]]}
    model = fixed(network, data, values | {"y.group_sd.item": 1e-6}, draws=500)
    weights = data.school.value_counts().sort_index() * stats.norm.pdf(1.5, [-2, 0, 2], 2**0.5)
    found = flat(model.query("y", {"x": 1.5}, group={"item": NEW}))
    assert found.mean() == pytest.approx(np.average([0, 1, 5], weights=weights), abs=1e-4)


def test_rows_have_their_own_levels_where_none_is_named(exam):
    model, data = exam
    rows = data.iloc[:5]
    for columns, group in product(
        (["school", "pupil", "item"], ["pupil"], ["school"], []), (None, {"item": "w"})
    ):
        found = model.predict(rows[["x", *columns]], "y", group=group)["mean"]
        for index, row in rows.iterrows():
            own = model.query("y", {"x": row.x}, group=row[columns].to_dict() | (group or {}))
            assert found[index] == pytest.approx(flat(own).mean())
    found = model.predict(rows, "z", group={"pupil": NEW})
    own = model.query("z", group={"pupil": NEW, **rows.iloc[3][["school", "item"]]})
    np.testing.assert_allclose(found.iloc[3], flat(own).mean(axis=0))


def test_simulated_levels_keep_their_nesting(exam):
    model, data = exam
    rows = model.simulate(4000, group={"item": NEW}, random_seed=0)
    assert set(rows.item) == {"new"}
    counts = [
        own[["school", "pupil"]].astype(str).value_counts().sort_index() for own in (rows, data)
    ]
    assert counts[0].index.equals(counts[1].index)
    assert stats.chisquare(counts[0], counts[1] * 4000 / 90).pvalue > 1e-4
    assert set(model.simulate(99, group={"school": "b"}, random_seed=0).pupil) == {2, 3, 4}
    assert model.simulate(99, group={"pupil": NEW}, random_seed=0).school.nunique() == 1
    assert set(model.simulate(9, group={"school": NEW}, random_seed=0).pupil) == {"new"}


def test_tables_and_summaries_say_the_column(exam):
    model = exam[0]
    assert model.groups == {"school": (*"abc",), "pupil": (*range(6),), "item": (*"uvw",)}
    table = model.table("z", by_group="pupil", group={"school": "a"})
    assert list(table.index.unique("pupil")) == [0, 1]
    np.testing.assert_allclose(
        table.loc[1, "mean"], model.query("z", group={"pupil": 1}).summary()["mean"]
    )
    assert list(model.group_scales("z", group="item").index) == ["group_sd Intercept"]
    labels = set(model.summary("z", group_effects=True).index.get_level_values("parameter"))
    assert {"group_sd Intercept by item", "group_effect Intercept (1 vs 0) in item=u"} <= labels
    assert model.query("z", group={"item": NEW, "pupil": 2}).label == "P(z | pupil=2, item=new)"


@pytest.mark.parametrize(
    ("group", "words"),
    [
        ("a", "say which has 'a'"),
        ({"schol": "a"}, "no grouping column 'schol'"),
        ({"item": "q"}, "no group 'q' in 'item'"),
        ({"school": "a", "pupil": 3}, "pupil=3 lies in school='b'"),
        ({"school": NEW, "pupil": 3}, "pupil=3 lies in school='b'"),
    ],
)
def test_groups_that_cannot_be_are_refused(exam, group, words):
    with pytest.raises(bbn.ModelError, match=words):
        exam[0].query("y", group=group)


def test_variance_shares(exam):
    network, data = exam[0].network.replace(random="intercept", group=["school", "item"]), exam[1]
    network = network.replace(nodes={"y": bbn.Node(family="gamma")})
    values = {"x.sigma": 3, "y.shape": 2}
    values |= {f"{n}.group_sd.{c}": sd for n in "xyz" for c, sd in (("school", 2), ("item", 1))}
    model = fixed(network, data.assign(x=10 * data.x, y=np.exp(data.y)), values, draws=2)
    for node, residual in (("x", 9), ("y", polygamma(1, 2)), ("z", stats.logistic.var())):
        shares = model.variance_shares(node)["mean"]
        assert list(shares.index) == ["school", "item", "residual"]
        np.testing.assert_allclose(shares, np.divide([4, 1, residual], 5 + residual))
    with pytest.raises(bbn.ModelError, match="not partially pooled"):
        bbn.prior(
            network.replace(pooling="complete"), data.assign(y=1 + data.x**2)
        ).variance_shares("x")


def related(kind):
    """Give a model of the levels 0, 1, 2 and 4, and the covariance of the levels 0 to 6."""
    steps = np.arange(7)
    covariance = {
        "ar1": 0.7 ** abs(steps[:, None] - steps),
        "random_walk": 1e6 + np.minimum(steps[:, None], steps),
        "covariance": 2 * np.corrcoef(np.random.default_rng(0).normal(size=(7, 8))),
    }[kind]
    group = (
        {"covariance": pd.DataFrame(covariance, list(steps), list(steps))}
        if kind == "covariance"
        else {"time": kind}
    )
    data = pd.DataFrame({"t": [0, 1, 2, 4] * 3, "k": np.arange(12) // 4, "y": np.arange(12.0)})
    network = bbn.Network("[y]", continuous=["y"], group={"t": group, "k": {}}, random="intercept")
    values = {
        "y.coefficient": 0,
        "y.sigma": 1,
        "y.group_sd.t": 1.5,
        "y.group_effect.k": [[0], [9], [0]],
    }
    values |= {"y.group_effect.t": [[-3], [0], [1], [2]]}
    return fixed(
        network, data, values | ({"y.autocorrelation.t": 0.7} if kind == "ar1" else {})
    ), 1.5**2 * covariance


@pytest.mark.parametrize("kind", ["ar1", "random_walk", "covariance"])
def test_a_label_that_was_not_fitted_is_predicted_from_the_others(kind):
    (model, covariance), fitted = related(kind), [0, 1, 2, 4]
    rows = pd.DataFrame({"t": [6, 1, 3], "k": 1, "y": 10.0})
    predicted, scores = model.predict(rows, "y", draws=True), model.log_likelihood(rows)[0].T
    np.testing.assert_allclose(predicted.draws[0, :, 1], 9)
    for row, label in ((0, 6), (2, 3)):
        slopes = np.linalg.solve(covariance[np.ix_(fitted, fitted)], covariance[fitted, label])
        sd = np.sqrt(covariance[label, label] - slopes @ covariance[fitted, label])
        found = flat(model.query("y", group={"t": label, "k": 1}))
        assert stats.kstest(found, stats.norm(9 + slopes @ [-3, 0, 1, 2], sd).cdf).pvalue > 1e-5
        np.testing.assert_allclose(predicted.draws[0, :, row], found)
        np.testing.assert_allclose(scores[row], stats.norm.logpdf(10, found))
        np.testing.assert_allclose(
            flat(model.thin(9).query("y", group={"t": label, "k": 1})), found[::9]
        )
    assert abs(flat(model.query("y", group={"t": NEW, "k": 0})).mean()) < 0.15
    assert set(model.simulate(5, group={"t": 6}).t) == {6}
    assert model.impute(rows.assign(y=np.nan), m=1)[0].y.notna().all()
    assert np.isfinite(model.deviance(rows))
    with pytest.raises(bbn.DataError, match="'soon' is not a fitted level of 't'"):
        model.query("y", group={"t": "soon"})
