"""The structure search, on reference cases and on data from known graphs."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import Executor, Future

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesbn as bbn

NAMES = ["7_structure_gaussian_test", "7_structure_learning_test"]
TRUE = "[age][sex][ill|age:sex][pain|ill][dose|pain][noise]"


def learn(data, **settings):
    return bbn.learn_structure(data, **{"random_seed": 1, "progressbar": False, **settings})


def blanked(frame, share):
    return frame.mask(np.random.default_rng(0).random(frame.shape) < share)


class Pickling(Executor):
    """Runs each task on a copy, as another process would."""

    def submit(self, task):
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(task))())))
        return future


@pytest.fixture(scope="module")
def hybrid():
    rng, n = np.random.default_rng(0), 1000
    age, sex = rng.normal(size=n), rng.random(n) < 0.5
    logits = np.column_stack([0 * age, 1.5 * age - 1 + 2 * sex, 1 - age - 2 * sex])
    ill = (logits + rng.gumbel(size=(n, 3))).argmax(axis=1)
    pain = np.digitize(np.array([0, 2, -2])[ill] + rng.logistic(size=n), [-1, 1])
    return pd.DataFrame(
        {
            "age": 50 + 10 * age,
            "sex": sex,
            "ill": np.array(["no", "flu", "cold"])[ill],
            "pain": pd.Categorical.from_codes(pain, ["low", "mid", "high"], ordered=True),
            "dose": rng.normal(np.array([0, 1, 3])[pain]),
            "noise": rng.normal(size=n),
        }
    )


@pytest.mark.parametrize("name", NAMES)
def test_bic_search_finds_the_reference(case, name):
    folder, reference, _ = case(name)
    path = folder / "data.csv"
    learned = learn(path, interactions="saturated", score="bic")
    assert learned.score == pytest.approx(reference["bic_ml"], abs=1e-3)
    for kind, edges in reference["cpdag"].items():
        assert getattr(learned.cpdag, kind) == tuple(map(tuple, edges))


@pytest.mark.parametrize("name", NAMES)
def test_reference_graphs_survive_a_fifth_of_cells_missing(case, name):
    folder, reference, _ = case(name)
    path = folder / "data.csv"
    learned = learn(blanked(pd.read_csv(path), 0.2), interactions="saturated", score="bic")
    assert bbn.shd(learned, reference["true_arcs"]) == 0


@pytest.mark.parametrize("share", [0, 0.1])
def test_all_families_are_learned_together(hybrid, share):
    learned = learn(blanked(hybrid, share), imputations=5)
    assert bbn.shd(learned, TRUE) == 0


def test_result_is_ready_for_use(hybrid, tmp_path):
    learned = learn(hybrid, restarts=0)
    learned.network.to_toml(tmp_path / "model.toml")
    assert bbn.Network.from_toml(tmp_path / "model.toml") == learned.network
    classes = {bbn.cpdag(network) for network in [learned.network, *learned.runners_up.values()]}
    assert len(classes) == len(learned.table) == 5
    assert learned.table.score.is_monotonic_decreasing
    arcs = learned.runners_up["runner-up 1"].arcs
    others = [(a, b) for a in hybrid for b in hybrid if (a, b) not in arcs]
    fixed = learn(hybrid, required=arcs, forbidden=others)
    assert fixed.score == pytest.approx(learned.table.score["runner-up 1"])
    assert "Without arcs: noise" in repr(learned)


def test_learned_network_keeps_kinds_that_only_the_dtypes_told(hybrid):
    network = learn(hybrid, restarts=0).network
    assert network.ordinal == {"pain": ("low", "mid", "high")}
    # Centres and scales are left to the data that it is fitted to.
    assert network.continuous == dict.fromkeys(["age", "dose", "noise"])
    assert bbn.check(network, hybrid.astype({"pain": str})).nodes.loc["pain", "family"] == "ordinal"


def test_undecided_directions_are_marked_and_names_stay_text(hybrid):
    learned = learn(hybrid[["pain", "dose"]].rename(columns={"dose": "<b>[mg:l]"}))
    assert learned.cpdag.undirected == (("<b>[mg:l]", "pain"),)
    assert "direction undecided" in repr(learned)
    assert "independences only" in repr(learned)
    assert "<b>" not in learned._repr_html_() + learned.cpdag._repr_html_()


def dense_rows(seed=0):
    rng = np.random.default_rng(seed)
    slopes = np.triu(rng.uniform(0.5, 1.5, (9, 9)) * (rng.random((9, 9)) < 0.4), 1)
    values = rng.normal(size=(500, 9)) @ np.linalg.inv(np.eye(9) - slopes)
    return pd.DataFrame(values, columns=list("ecgaibhdf"))


def test_tabu_and_restarts_each_leave_local_optima():
    efforts = [{"tabu": 0, "restarts": 0}, {"restarts": 0}, {}]
    scores = [[learn(dense_rows(i), score="bic", **e).score for e in efforts] for i in range(6)]
    assert (np.diff(scores) > -1e-6).all()
    assert (np.diff(scores).max(axis=0) > 1).all()


def test_executor_and_column_order_change_nothing():
    frame = dense_rows()
    first = learn(frame, score="bic")
    second = learn(frame.iloc[:, ::-1], score="bic", executor=Pickling())
    assert (first.network, first.score) == (second.network, second.score)
    assert first.runners_up == second.runners_up


def test_hash_seed_changes_nothing(tmp_path):
    dense_rows().to_csv(path := tmp_path / "rows.csv", index=False)
    code = "import sys, bayesbn as b; print(b.learn_structure(sys.argv[1], random_seed=1))"
    for seed in "12":
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        done = subprocess.run(
            [sys.executable, "-c", code, path], env=environment, capture_output=True, text=True
        )
        assert done.stdout.strip() == repr(learn(path))


def test_constraints_hold(hybrid):
    tiers = [["dose"], "pain", ["ill", "age"]]
    settings = {"required": [("noise", "sex")], "forbidden": [("pain", "ill")], "max_parents": 1}
    network = learn(hybrid, tiers=tiers, **settings).network
    assert {("noise", "sex"), ("dose", "pain")} <= set(network.arcs)
    assert not {("pain", "ill"), ("ill", "pain"), ("ill", "dose")} & set(network.arcs)
    assert max(map(len, network.parents.values())) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"required": [("age", "ill")], "forbidden": [("age", "ill")]}, "forbidden too"),
        ({"required": [("age", "ill"), ("ill", "age")]}, "cycle"),
        ({"required": [("age", "age")]}, "cycle"),
        ({"required": [("ill", "age")], "tiers": [["age"], ["ill"]]}, "later tier"),
        ({"required": [("age", "ill"), ("sex", "ill")], "max_parents": 1}, "max_parents is 1"),
        ({"tiers": [["age"], ["age"]]}, "two tiers"),
        ({"forbidden": [("agee", "ill")]}, "Did you mean 'age'"),
        ({"required": ("age", "ill")}, "pair"),
        ({"columns": ["age", "height"]}, "no column 'height'"),
        ({"score": "bde"}, "'marginal', 'bic'"),
        ({"pooling": "auto"}, "needs a group"),
        ({"group": "site"}, "no column 'site'"),
        ({"interactions": "auto"}, "fixed order"),
        ({"restarts": -1}, "restarts"),
    ],
)
def test_bad_settings_are_refused(hybrid, settings, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        learn(hybrid, **settings)


def test_frequencies_count_as_rows(hybrid):
    frame = hybrid[["sex", "ill", "pain"]]
    counted = learn(frame.value_counts().reset_index(), frequency="count")
    assert counted.score == pytest.approx(learn(frame).score)


def test_constants_and_copies_are_scored(hybrid):
    frame = hybrid[["age", "ill"]].assign(copy=hybrid.age * 2, always="no")
    for score in ("marginal", "bic"):
        learned = learn(frame, score=score)
        assert ("age", "copy") in learned.cpdag.undirected
        assert learned.network.graph.degree("always") == 0


@pytest.fixture(scope="module")
def sites():
    """Sites shift a and b together, which ties them only if sites are ignored, and also c."""
    rng, frames = np.random.default_rng(0), {}
    for site, shift in enumerate(np.linspace(-2, 2, 8)):
        a, b, e = rng.normal([shift, shift, 0], size=(60, 3)).T
        c = rng.random(60) < special.expit(2 * abs(shift) - 2)
        frames[f"s{site}"] = pd.DataFrame({"a": a, "b": b, "c": c, "d": rng.normal(a), "e": e})
    return frames


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_groups_explain_away_shared_shifts(sites, score):
    for pooling in ("partial", "none"):
        learned = learn(sites, group="site", pooling=pooling, score=score, restarts=0)
        assert bbn.shd(learned, "[a][b][c][d|a][e]") == 0
    pooled = learn(sites, group="site", pooling="complete", score=score, restarts=0)
    assert pooled.network.graph.degree("b") > 0


def test_search_decides_where_groups_differ(sites):
    network = learn(sites, group="site", pooling="auto", restarts=0).network
    assert [n for n in network.names if network.settings(n).pooling == "complete"] == ["d", "e"]


def test_a_column_that_one_site_lacks_is_imputed(sites):
    data = {**sites, "s3": sites["s3"].drop(columns="a")}
    learned = learn(data, group="site", restarts=0, imputations=4)
    assert bbn.shd(learned, "[a][b][c][d|a][e]") == 0


def test_bic_refuses_a_group_too_small_for_its_own_sd(sites):
    with pytest.raises(bbn.BayesBNError, match="too few rows"):
        learn({**sites, "tiny": sites["s0"][:1]}, group="site", pooling="none", score="bic")


def test_score_with_gaps_is_that_of_the_observed_cells_and_no_arc_is_locked_out():
    rng, n = np.random.default_rng(0), 4000
    values = rng.multivariate_normal([0, 0], [[1, 0.12], [0.12, 1]], n)
    frame = blanked(pd.DataFrame(values, columns=["a", "b"]), 0.5)
    both, lone = frame.dropna(), frame[frame.isna().sum(axis=1) == 1]

    def deviance(p):
        sd = np.exp(p[2:4])
        covariance = np.outer(sd, sd) * np.where(np.eye(2), 1, np.tanh(p[4]))
        total = stats.multivariate_normal(p[:2], covariance).logpdf(both).sum()
        return -total - np.nansum(stats.norm(p[:2], sd).logpdf(lone))

    expected = -optimize.minimize(deviance, np.zeros(5)).fun - 2.5 * np.log(len(both) + len(lone))
    # The complete pairs support the arc. Completing the others without it would dilute them.
    rows, r = len(both) + len(lone), both.a.corr(both.b)
    assert rows * (r * len(both) / rows) ** 2 < np.log(rows) < len(both) * r**2
    learned = learn(frame, score="bic")
    assert len(learned.network.arcs) == 1
    # Noise from m completions costs about (parameters / 2) * (missing / observed) / m.
    assert learned.score == pytest.approx(expected, abs=4 * 2.5 * 3 / 10)


def test_cross_validation_repeats_the_search_and_matches_the_closed_form():
    rng, n = np.random.default_rng(0), 200
    a = rng.normal(size=n)
    frame = pd.DataFrame({"a": a, "b": rng.normal(2 * a)})
    settings = {"folds": 3, "draws": 500, "chains": 2, "cores": 1, "random_seed": 1}
    settings |= {"restarts": 0, "progressbar": False}
    found = bbn.cross_validate_structure(frame, **settings)
    true = stats.norm.logpdf(a) + stats.norm(2 * a).logpdf(frame.b)
    difference = found.elpd_i.to_numpy() - true
    assert abs(difference.sum()) < 4 * difference.std() * np.sqrt(n)
    assert np.corrcoef(found.elpd_i, true)[0, 1] > 0.9
    assert found.p > 0
    again = bbn.cross_validate_structure(frame, executor=Pickling(), **settings)
    np.testing.assert_array_equal(again.elpd_i, found.elpd_i)
    apart = bbn.cross_validate_structure(frame, max_parents=0, **settings)
    assert apart.elpd < found.elpd - 0.4 * n
