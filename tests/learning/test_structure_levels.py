"""Searches with nodes that describe a group."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from test_structure_groups import NO_EVIDENCE, QUIET, evidence, skeleton

import bayesbn as bbn

N_SITES, SIZE = 60, 8
SITE = np.repeat(np.arange(N_SITES), SIZE)


@pytest.fixture(scope="module")
def frame():
    """A site's z bears on its w, and through its rows' x on their y."""
    rng = np.random.default_rng(0)
    z, other, own = rng.normal(size=(3, N_SITES))
    x = rng.normal((1.5 * z + 0.7 * own)[SITE])
    w = z + other
    return pd.DataFrame({"site": SITE, "z": z[SITE], "w": w[SITE], "x": x, "y": rng.normal(x)})


@pytest.mark.parametrize("score", ["marginal", "bic"])
def test_a_groups_nodes_count_once_a_level(frame, score):
    settings = {"columns": ["z", "w"], "score": score, **QUIET}
    by_row = bbn.learn_structure(frame, group="site", **settings)
    assert by_row.score == pytest.approx(bbn.learn_structure(frame[::SIZE], **settings).score)


@pytest.mark.parametrize("pooling", ["partial", "complete"])
def test_the_evidence_for_such_a_parent_is_that_of_a_regression_on_the_levels(frame, pooling):
    means, g = frame.groupby("site").mean(), N_SITES - 1
    unexplained = 1 - means.z.corr(means.x) ** 2
    expected = (g - 1) / 2 * np.log1p(g) - g / 2 * np.log1p(g * unexplained)
    found = evidence(
        frame, "z", "x", group="site", score="bic", pooling=pooling, random="intercept"
    )
    assert found == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("gaps", [False, True])
def test_a_chain_from_a_groups_node_is_found_and_passes_the_checks(frame, gaps):
    if gaps:
        frame = frame.assign(z=frame.z.where(SITE >= 5), x=frame.x.where(frame.index % 9 > 0))
    learned = bbn.learn_structure(frame, group="site", imputations=3, **QUIET)
    assert {"wz", "xz", "xy"} <= skeleton(learned)
    assert not {"x", "y"} & {*learned.network.parents["z"], *learned.network.parents["w"]}
    assert learned.network.nodes["z"].level == "site"
    bbn.check(learned.network, frame)


def test_a_parent_that_acts_through_another_gets_no_arc_of_its_own(frame):
    assert evidence(frame, "z", "y", group="site") > NO_EVIDENCE
    found = bbn.arc_probabilities(frame.drop(columns="w"), group="site", progressbar=False)
    assert found.probabilities.z.sum() == 0
    assert found.probabilities.loc["z", "y"] < 1 - 1e-4


def test_a_confounded_node_gets_no_credit_for_sharpening_such_a_parent():
    rng = np.random.default_rng(1)
    z, shared = rng.normal(0, [[1], [3]], (2, N_SITES))[:, SITE]
    rows = pd.DataFrame(
        {"site": SITE, "z": z, "x": rng.normal(shared), "y": rng.normal(shared + 3 * z)}
    )
    settings = {"group": "site", "tiers": [["z"], ["x"], ["y"]], **QUIET}
    both, one = (
        bbn.learn_structure(rows, **{key: [("x", "y")]}, **settings)
        for key in ("required", "forbidden")
    )
    assert "z" in both.network.parents["y"]
    assert both.score - one.score < NO_EVIDENCE


def test_a_coarser_column_that_drives_a_sites_node_and_its_rows_gives_no_arc():
    rng, region = np.random.default_rng(2), SITE // 6
    shared = rng.normal(0, 3, 10)[region]
    z = shared + rng.normal(size=N_SITES)[SITE]
    rows = pd.DataFrame({"region": region, "site": SITE, "z": z, "y": rng.normal(shared)})
    naive, nested = (evidence(rows, "z", group=g) for g in ("site", ["region", "site"]))
    assert naive > NO_EVIDENCE > nested


def test_with_gaps_the_score_is_that_of_the_observed_levels(frame):
    rows = frame.assign(z=frame.z.where(SITE >= 10))
    seen = rows.z[::SIZE].dropna()
    expected = stats.norm(seen.mean(), seen.std(ddof=0)).logpdf(seen).sum()
    expected += stats.norm(frame.w.mean(), frame.w.std(ddof=0)).logpdf(frame.w[::SIZE]).sum()
    settings = {"columns": ["z", "w"], "max_parents": 0, "score": "bic", **QUIET}
    found = bbn.learn_structure(rows, group="site", **settings).score
    # The estimates are a posterior mode from ten completions, which costs well under a nat.
    assert found == pytest.approx(expected - 2 * np.log(N_SITES), abs=1)


@pytest.mark.parametrize(
    ("arc", "pooling", "message"),
    [(("x", "z"), "partial", "from one that varies within it"), (("z", "x"), "none", "no pooling")],
)
def test_arcs_that_such_a_node_cannot_have_are_refused(frame, arc, pooling, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.learn_structure(frame, group="site", pooling=pooling, required=[arc], **QUIET)


def test_an_unpooled_child_gets_no_parent_that_one_of_its_groups_lacks(frame):
    rows = frame[SITE < 4].assign(x=frame.x.where(SITE > 0))
    settings = {"columns": ["x", "y"], "group": "site", "pooling": "none", "imputations": 2}
    learned = bbn.learn_structure(rows, tiers=[["x"], ["y"]], **settings, **QUIET)
    bbn.check(learned.network, rows)
