"""Simulation and imputation."""

import numpy as np
import pandas as pd
import pytest
from examples import PAIN, clinic_data, clinic_network, quick_fit, random_problem
from oracle import Oracle
from scipy import stats
from scipy.special import expit

import bayesbn as bbn


@pytest.fixture(scope="module")
def truth():
    """The parameters that `clinic_data` simulates from."""
    states = {"smoker": ["no", "yes"], "ward": ["east", "north", "west"]}

    def at_site(site):
        cuts = np.array([0, 2]) + 0.08 * 54 - 0.5 * site
        return {
            "age": {"coefficients": {"Intercept": 50 + 4 * site}, "sigma": 10},
            "pain": {"coefficients": {"age": 0.08, "smoker[yes]": 1.2}, "cutpoints": cuts},
        }

    shared = {
        "smoker": {"table": [0.65, 0.35]},
        "ward": {
            "coefficients": {
                "pain[mild]": [0.8, -0.6],
                "pain[severe]": {"north": 1.6, "west": -1.2},
            }
        },
        "stay": {
            "coefficients": {"Intercept": 3, "age": 0.05, "pain[mild]": 1.5, "pain[severe]": 3},
            "sigma": 1.2,
        },
    }
    groups = {label: at_site(site) for site, label in enumerate("abc")}
    return bbn.known(clinic_network(nominal=states), shared, groups=groups)


def test_simulation_matches_an_independent_simulator(truth):
    ours, theirs = truth.simulate(20_000, random_seed=0), clinic_data(20_000)
    assert ours.pain.cat.categories.tolist() == PAIN
    assert ours.pain.cat.ordered
    cells = [d.astype(str).value_counts(["site", "smoker", "pain", "ward"]) for d in (ours, theirs)]
    assert stats.chi2_contingency(pd.concat(cells, axis=1)).pvalue > 1e-3
    for select in (lambda d: d.stay[d.pain == "mild"], lambda d: d.age[d.site == "c"]):
        assert stats.ks_2samp(select(ours), select(theirs)).pvalue > 1e-3


def test_simulation_with_do_a_group_and_gaps(truth):
    data = truth.simulate(5000, do={"age": 70}, group="b", missing={"stay": 0.3}, random_seed=0)
    assert (set(data.age), set(data.site)) == ({70}, {"b"})
    share = 0.65 * expit(0.08 * 16 + 0.5 - 2) + 0.35 * expit(0.08 * 16 + 1.7 - 2)
    assert stats.binomtest((data.pain == "severe").sum(), 5000, share).pvalue > 1e-3
    assert stats.binomtest(data.stay.isna().sum(), 5000, 0.3).pvalue > 1e-3
    assert data.drop(columns="stay").notna().all(axis=None)
    assert data.equals(
        truth.simulate(5000, do={"age": 70}, group="b", missing={"stay": 0.3}, random_seed=0)
    )


def test_a_simulated_table_comes_from_one_draw(clinic):
    data = clinic[0].simulate(4000, group=bbn.NEW_GROUP, draw=17, random_seed=0)
    share = clinic[0].query("smoker", group=bbn.NEW_GROUP)["yes"].draws[0, 17].item()
    assert stats.binomtest((data.smoker == "yes").sum(), 4000, share).pvalue > 1e-3
    assert set(data.site) == {"new"}


def test_prior_treats_states_alike_and_keeps_cutpoints_ordered():
    network = bbn.Network(
        "[a][b|a][o|a]", nominal=dict.fromkeys("ab", tuple("pqrs")), ordinal={"o": range(5)}
    )
    model = bbn.prior(network, draws=4000, random_seed=0)
    logs = np.log(
        model.query("b", {"a": "q"}).draws[0] / model.query("b", {"a": "s"}).draws[0]
    ).to_numpy()
    for i, j in [(0, 1), (1, 3), (2, 3)]:
        assert stats.kstest(logs[:, i] - logs[:, j], stats.norm(0, 4).cdf).pvalue > 1e-3
    assert (model.idata["prior"]["o.cutpoint"].diff("o.cut") > 0).all()


def test_imputation_is_calibrated(truth):
    whole = clinic_data(1500, seed=4)
    data = clinic_data(1500, missing=0.3, seed=4)
    tables = truth.impute(data, m=19, random_seed=0)
    for name, state in [("pain", "mild"), ("smoker", "yes"), ("ward", "north")]:
        gaps = data[name].isna()
        stated = truth.predict(data[gaps], name)[state]
        drawn = np.mean([table[name][gaps] == state for table in tables], axis=0)
        for members in stated.groupby(pd.qcut(stated.rank(method="first"), 4)).indices.values():
            p, hits = stated.iloc[members], (whole[name][gaps] == state).iloc[members]
            assert abs(hits.sum() - p.sum()) < 4 * np.sqrt((p * (1 - p)).sum())
            assert abs(drawn[members].sum() - p.sum()) < 4 * np.sqrt((p * (1 - p)).sum() / 19)
    for name in ("age", "stay"):
        gaps = data[name].isna()
        ranks = np.sum([table[name][gaps] < whole[name][gaps] for table in tables], axis=0)
        assert stats.chisquare(np.bincount(ranks // 2, minlength=10)).pvalue > 1e-3


@pytest.mark.parametrize("seed", range(6))
def test_gaps_in_a_row_are_drawn_jointly(seed):
    model, data = random_problem(seed, n_draws=1, most_continuous=1)
    *hidden, last = [name for name in data if name != "g"]
    row, oracle = data.iloc[[0]].copy(), Oracle(model, 0)
    given = {max([*hidden, last]): row[max([*hidden, last])].item()}
    row[[name for name in (*hidden, last) if name not in given]] = None
    (table,) = model.impute(row.loc[row.index.repeat(3000)], m=1, random_seed=0)
    names = [n for n in (*hidden, last) if n not in given and n not in model.network.continuous][:2]
    group = row["g"].item() if "g" in row else None
    counts = table.assign(n=1).groupby(names or "n").size()
    for states, count in counts.items():
        values = dict(zip(names, np.atleast_1d(states).tolist(), strict=False))
        share = oracle.probability(given | values, group) / oracle.probability(given, group)
        assert stats.binomtest(count, 3000, min(share, 1)).pvalue > 1e-4


def test_imputation_leaves_observed_cells_and_dtypes_alone():
    rng, n = np.random.default_rng(0), 40
    data = pd.DataFrame(
        {
            "text": pd.array(rng.choice(["No ", "Yes", "NA"], n), dtype="str"),
            "category": pd.Categorical(
                rng.choice(["lo", "hi", None], n), ["lo", "hi"], ordered=True
            ),
            "flag": pd.array(rng.choice([True, False, None], n), dtype="boolean"),
            "code": rng.choice([1, 2, np.nan], n),
            "count": pd.array(rng.choice([*range(90), *[None] * 30], n), dtype="Int64"),
            "small": rng.choice([*rng.normal(size=30), *[np.nan] * 9], n).astype("float32"),
            "other": rng.choice(["x", None], n),
        },
        index=np.arange(n) // 2,
    )
    original = data.copy()
    fit = quick_fit(bbn.Network("[text][category|text][flag][code|small][count][small]"), data)
    first, second = fit.impute(data, m=2, random_seed=0)
    seen = data.notna() & (data != "NA").fillna(False)
    pd.testing.assert_frame_equal(data, original)
    pd.testing.assert_series_equal(first.dtypes, data.dtypes)
    pd.testing.assert_frame_equal(first.where(seen), data.where(seen))
    assert first.drop(columns="other").notna().all(axis=None)
    assert first.other.equals(data.other)
    assert set(first.text) == {"No ", "Yes"}
    assert not first.equals(second)
    assert fit.impute(m=1)[0].notna().all(axis=None)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({}, "'y' needs parameters"),
        ({"y": {"table": [0.5, 0.4, 0]}}, "sum to 1"),
        ({"y": {"table": [0.5, 0.5]}}, "needs 3 finite numbers"),
        ({"y": {"cutpoints": [1, 0]}}, "ascending"),
        ({"y": {"cutpoint": [0, 1]}}, "Did you mean 'cutpoints'"),
    ],
)
def test_bad_known_parameters_name_the_cause(parameters, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.known(bbn.Network("[y]", ordinal={"y": [1, 2, 3]}), parameters)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "float64", "null[pyarrow]"])
def test_empty_column_takes_the_dtype_that_its_states_need(truth, dtype):
    data = clinic_data(3).assign(ward=pd.array([None] * 3, dtype=dtype), age=[np.nan, 40, 50])
    (table,) = truth.impute(data.set_index("age"), m=1, random_seed=0)
    assert set(table.ward) <= {"east", "north", "west"}
    assert table.index[1:].tolist() == [40, 50]
    assert np.isfinite(table.index[0])
