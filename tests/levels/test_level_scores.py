"""Rows' log-likelihoods and imputations, with nodes that describe levels."""

import numpy as np
import pytest
from level_examples import EXAMPLES, LEVELS, example, rows
from scipy import stats
from whole_table import WholeTable

import bayesbn as bbn
from bayesbn.data.encode import encode
from bayesbn.inference.levels import scores
from bayesbn.inference.levels.values import level_nodes

DRAWS = [0, 2]
INTEGRATED = {"number", "hurdle", "several", "two numbers", "nested", "nested numbers", "given"}


def tolerance(name):
    """Give what the manual promises for each row."""
    return 0.01 if name in INTEGRATED else 1e-4


def by_position(chunks):
    return {int(at): own for some, found in chunks for at, own in zip(some, found, strict=True)}


def scored(model):
    return [name for name in model.network.names if name not in model.network.given]


@pytest.mark.parametrize("name", EXAMPLES)
def test_rows_add_up_to_the_whole_table_in_any_order(name):
    model, frame = example(name)
    found = model.log_likelihood(frame).to_numpy()[0]
    likelihood = scores.WholeLikelihood(model.schema, encode(model.schema, frame, True))
    total = likelihood(model.joint, range(len(model.regressions)))
    for draw in DRAWS:
        whole, error = WholeTable(model, draw), 3 * tolerance(name)
        expected = whole.log_ratio(frame, frame.index, scored(model))
        assert found[draw].sum() == pytest.approx(expected, abs=error)
        assert total[draw] == pytest.approx(whole.log_prob(frame), abs=error)
    order = np.random.default_rng(0).permutation(len(frame))
    shuffled = model.log_likelihood(frame.iloc[order]).to_numpy()[0]
    assert shuffled == pytest.approx(found[:, order], abs=1e-8)


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_row_is_scored_given_all_the_others(name):
    model, frame = example(name)
    schema, table, whole = model.schema, encode(model.schema, frame, True), WholeTable(model, 2)
    own, counts = [node for node in scored(model) if node not in LEVELS], np.ones(len(table))
    for names, target in ((own, None), (own[-1:], schema.node(own[-1]))):
        found = by_position(scores.row_chunks(schema, model.joint, table, counts, target))
        assert sorted(found) == list(frame.index)
        for row in (0, 1, 3, 5):
            expected = whole.log_ratio(frame, [row], names)
            assert found[row][2] == pytest.approx(expected, abs=tolerance(name))


@pytest.mark.parametrize("name", ["complete", "several", "nested", "nested numbers", "given"])
def test_each_level_is_scored_given_the_other_levels_alone(name):
    model, frame = example(name)
    schema, table, whole = model.schema, encode(model.schema, frame, True), WholeTable(model, 2)
    seen = [*model.network.groups, *model.network.given]
    for column in level_nodes(schema):
        own = [node for node in scored(model) if LEVELS.get(node) == column]
        seen += own
        found = by_position(scores.level_chunks(schema, model.joint, table, column))
        for level, label in enumerate(schema.grouping(column).labels):
            expected = whole.log_ratio(frame[seen], frame[column] == label, own)
            assert found.get(level, np.zeros(3))[2] == pytest.approx(expected, abs=tolerance(name))


def test_a_cell_that_new_rows_leave_empty_takes_the_fitted_value_and_is_not_scored():
    model, frame = example("complete")
    whole = frame.iloc[[4, 6]]
    new = whole.assign(kind=None, area=np.nan)
    expected = [WholeTable(model, 0).log_ratio(frame, [row], ["y"]) for row in new.index]
    assert model.log_likelihood(new).to_numpy()[0, 0] == pytest.approx(expected)
    for table in model.impute(new, m=2):
        assert list(table["kind"]) == list(whole["kind"])
        assert list(table["area"]) == list(whole["area"])
    densities = np.exp(model.log_likelihood(new)).mean(["chain", "draw"])
    for data in (new, whole):
        assert model.deviance(data) == pytest.approx(-2 * float(np.log(densities).mean()))


def test_a_held_out_row_learns_from_the_fitted_rows_of_its_level():
    model, frame = example("several")
    table = encode(model.schema, frame, True)
    fitted, new = table.take(slice(2, None)), table.take(slice(2))
    found = by_position(scores.held_out_chunks(model.schema, model.joint, new, fitted, None))
    for row in (0, 1):
        expected = WholeTable(model, 0).log_ratio(frame.drop(1 - row), [row], ["x", "y", "z"])
        assert found[row][0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("state", [("kind", 0)]),
        ("count", [("staff", 0)]),
        ("hurdle", [("debt", 0)]),
        ("several", [("area", 0), ("kind", 0), ("kind", 4)]),
        ("nested", [("climate", "n"), ("kind", 2)]),
        ("only levels read it", [("kind", 0)]),
    ],
)
def test_a_level_is_imputed_once_given_all_of_its_rows(name, keys):
    (model, frame), m = example(name), 100
    model = bbn.prior(model.network, frame, draws=1, random_seed=2)
    tables, whole = model.impute(frame, m=m, random_seed=3), WholeTable(model, 0)
    for node in set(frame).intersection(LEVELS):
        for table in tables[:5]:
            assert (table.groupby(LEVELS[node])[node].nunique(dropna=False) == 1).all()
            assert table[node].notna().all()
    for node, level in keys:
        points, shares = whole.axis(node)[0], whole.joint(frame, [(node, level)])
        row = frame.index[frame[LEVELS[node]] == level][0]
        drawn, shares = np.array([table.loc[row, node] for table in tables]), shares / shares.sum()
        if points.dtype == object:
            events = [(drawn == state, share) for state, share in zip(points, shares, strict=True)]
        else:
            # Cut between the grid's points, at about the quartiles.
            points, below = np.sort(points), shares[np.argsort(points)].cumsum()
            cuts = np.searchsorted(below, [0.25, 0.5, 0.75])
            events = [(drawn < points[i : i + 2].mean(), below[i]) for i in cuts]
        for happened, chance in events:
            assert stats.binomtest(int(happened.sum()), m, chance).pvalue > 3e-6


def test_without_effects_new_rows_may_be_of_new_levels_or_name_none():
    model, frame = example("state")
    expected, new = model.log_likelihood(frame), frame.assign(site=frame["site"] + 100)
    assert np.allclose(model.log_likelihood(new), expected)
    assert (model.impute(new, m=1)[0].groupby("site")["kind"].nunique(dropna=False) == 1).all()
    alone = model.log_likelihood(frame.assign(site=frame.index + 100))
    assert np.allclose(model.log_likelihood(frame.drop(columns="site")), alone)
    assert model.impute(frame.drop(columns="site"), m=1)[0].notna().all(axis=None)
    assert np.isfinite(model.deviance(new))


def test_a_censored_time_of_a_level_is_shared_with_its_event_and_may_have_no_children():
    frame = rows().assign(died=lambda own: np.where(own["site"] == 0, "no", "yes"))
    nodes = {"age": bbn.Node(family="weibull", event="died", level="site")}
    holed = frame.assign(age=frame["age"].where(frame.index > 0))
    model = bbn.prior(bbn.Network("[age]", group="site", nodes=nodes), holed, draws=2)
    assert list(model.impute(holed, m=1)[0].loc[0, ["age", "died"]]) == [12.5, "no"]
    with pytest.raises(bbn.ModelError, match="cannot be censored"):
        bbn.fit(bbn.Network("[age][y|age]", group="site", nodes=nodes), frame)
