"""The user's own answers in a report: their wording, and what they must not give away."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit
from test_report import number, numbers, report_of

import bayesbn as bbn

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.AccuracyWarning")

ARM, LOW, HIGH = "dose (mg), a=b", "none, against advice", "x=1 against y[2]"
ILL, WELL, SICK = "P(ill) > 0, by far", "fine (so far)", "not, among others"
SIZE, SITE = "size [cm] against age", "site, by name"
SMALL = "Ann) or [Lee"


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    arm, site = rng.integers(2, size=300), np.array(["Ann", "b", "c"], object)[np.arange(300) % 3]
    size = 10 + 2 * arm + rng.normal(size=300)
    ill = rng.logistic(size - 11.5 + arm) > 0
    site[:3], arm[:3] = SMALL, 0
    columns = {ARM: np.array([LOW, HIGH])[arm], SIZE: size, ILL: np.where(ill, SICK, WELL)}
    network = bbn.Network(
        [(ARM, SIZE), (ARM, ILL), (SIZE, ILL)],
        nominal={ARM: [LOW, HIGH], ILL: [WELL, SICK]},
        group=SITE,
        random="intercept",
    )
    return quick_fit(network, pd.DataFrame(columns | {SITE: site}))


def test_an_effect_keeps_its_meaning_through_picks_in_any_order_and_loses_it_in_sums(fit):
    asked = {"levels": [9, 10, 12], "by": SITE}
    effect, means = (fit.effect(ILL, SIZE, scale=own, **asked) for own in ("ratio", "mean"))
    expected = [float(means[SICK]["b"][level].draws.mean()) for level in (9, 12)]
    for picked in (effect[SICK]["b"][12], effect[12][SICK]["B"], effect["b"][12.0][SICK]):
        own = picked.effect
        assert (own.outcome, own.measure, own.point, own.scale) == (ILL, "state", SICK, "ratio")
        assert (own.treatments, own.start, own.ends) == ((SIZE,), (9,), ((12,),))
        assert (own.by, own.subgroup, picked.groups.whole) == (SITE, "b", {(SITE, "b")})
        assert own.averages == pytest.approx(expected)
    for changed in (np.log(picked), picked - 1, 1 / picked):
        assert (changed.effect, changed.groups.whole) == (None, {(SITE, "b")})


def test_awkward_names_are_worded_as_they_are(fit, tmp_path):
    chance, tail = fit.effect(ILL, ARM), fit.effect(SIZE, ARM, at_most=[9, 11], by=SITE)[11]["b"]
    odds, parts = fit.effect(ILL, ARM, scale="odds_ratio")[SICK], fit.mediation(ILL, ARM, SIZE)
    asked = [chance, tail, odds, fit.effect(SIZE, ILL), {"The paths": parts}]
    text = report_of(fit, tmp_path, effects=asked).text["verdict"]
    opening = f"If {ARM} were {HIGH} for everyone rather than {LOW}, "
    said = numbers(text, f"{opening}the chance of {ILL} being {SICK} would be")
    means = fit.effect(ILL, ARM, state=SICK, scale="mean").draws.mean(["chain", "draw"]).to_numpy()
    expected = 100 * np.array([means[1] - means[0], means[1], means[0]])
    assert [said[0], *said[4:6]] == pytest.approx(expected, abs=0.5)
    said = numbers(text, f"{opening}where {SITE} is b, the chance of {SIZE} being at most 11 would")
    assert said[0] == pytest.approx(-100 * np.asarray(tail).mean(), abs=0.5)
    said = numbers(text, f"{opening}the odds of {ILL} being {SICK} would be")
    assert said[0] == pytest.approx(np.asarray(odds).mean(), abs=0.5)
    assert f"the average {SIZE} would be the same." in text
    assert text.count("The paths") == 1
    for key, path in {"total": "", "direct": ", not through", "indirect": ", through"}.items():
        words = (
            f"effect of {ARM}={HIGH} rather than {ARM}={LOW} on the chance of {ILL} being {SICK}"
        )
        said = numbers(text, f"{key.capitalize()} {words}{path}")
        assert said[0] == pytest.approx(100 * np.asarray(parts[key][SICK]).mean(), abs=0.5)


def check(fit, folder, secret, public):
    """Give each answer a heading, and see that only those of the public ones appear."""
    kinds = {"secret": secret, "public": public}
    asked = {f"{kind}{at}": own for kind in kinds for at, own in enumerate(kinds[kind])}
    page = report_of(fit, folder, effects=asked)
    assert re.findall(r"(?:secret|public)\d+", page.source) == list(asked)[len(secret) :]
    assert f"{len(secret)} answers are left out" in page.text["verdict"]
    return page


def test_no_route_shows_a_small_group_or_single_rows(fit, tmp_path):
    split, own = fit.effect(SIZE, ARM, by=SITE), fit.query(SIZE, group=SMALL)
    assert "Lee" in " ".join(split["b"].notes)
    secret = [
        own,
        fit.query(ILL, group=SMALL.upper())[SICK],
        fit.query(SIZE, group="b") - own,
        np.maximum(0, np.exp(own)),
        fit.effect(SIZE, ARM, among={SITE: ["b", SMALL]}),
        fit.effect(SIZE, ARM, data=fit.data[:3]),
        fit.mediation(ILL, ARM, SIZE, among={SITE: SMALL})["direct"],
        split[SMALL],
        (2 * split)[SMALL] > 0,
        split - split[SMALL],
        fit.effect(SIZE, ARM, by=SITE, scale="mean")[HIGH][SMALL],
        fit.predict(fit.data[10:12], SIZE, draws=True),
        bbn.Answer(own.draws, "made by hand"),
    ]
    public = [
        split - split["b"],
        abs(split),
        split["Ann"],
        fit.query(SIZE, group="Ann"),
        fit.query(SIZE, group=bbn.NEW_GROUP),
        fit.thin(2).effect(SIZE, ARM, by=SITE),
    ]
    page = check(fit, tmp_path, secret, public)
    assert "Lee" not in page.source
    assert "no overlap in some of the groups" in page.text["verdict"]
    labels = [row[0] for row in page.rows["verdict"] if row[0] not in ("", "Subgroup")]
    assert labels == ["Ann", "b", "c"] * 3


def test_nested_groups_and_a_node_that_singles_one_out(tmp_path):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"school": np.arange(243) // 60, "room": np.arange(243) % 60 // 20})
    data["area"] = np.array([10.5, 20.5, 20.5, 20.5, 30.5])[data["school"]]
    data["x"], data["y"] = rng.normal(size=(2, 243))
    network = bbn.Network(
        "[area][x][y|x:area]", given=["area", "x"], group="school/room", random="intercept"
    )
    fit = quick_fit(network, data)
    rooms, areas = (fit.effect("y", "x", by=own) for own in ("room", "area"))
    secret = [
        fit.query("y", group={"school": 4}),
        fit.query("y", group={"school": 4.0, "room": 0}),
        fit.query("y", group={"school": 4, "room": bbn.NEW_GROUP}),
        fit.effect("y", "x", among={"school": 4}, by="room"),
        fit.effect("y", "x", among={"area": (25, None)}),
        rooms["4/0"],
        areas[30.5],
    ]
    public = [rooms, areas, fit.query("y", group={"school": 3, "room": 0})]
    labels = [row[0] for row in check(fit, tmp_path, secret, public).rows["verdict"]]
    assert {"3/2", "20.5"} <= {*labels}
    assert not {"4/0", "30.5"} & {*labels}


def test_no_route_shows_one_sequence(tmp_path):
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(96, 2)), columns=["x", "y"])
    data["person"] = [f"id{row // 8}" for row in range(96)]
    network = bbn.Network(
        "[x][y|x]", sequence="person", group="person", lags=[("y", "y")], random="intercept"
    )
    fit = quick_fit(network, data)
    secret = [
        fit.forecast(data[:8], "y"),
        fit.forecast([{"y": 1}], "y", group="id3"),
        fit.effect("y", "x", by="person"),
        fit.effect("y", "x", among={"person": "id3"}),
    ]
    page = check(fit, tmp_path, secret, [fit.forecast([{"y": 1}], "y"), fit.effect("y", "x")])
    assert not re.search(r"id\d", " ".join(page.text.values()))
    assert "The rows formed 12 sequences." in page.text["methods"]


def test_an_answer_of_unknown_origin_is_shown_where_no_group_is_secret(tmp_path):
    fit = quick_fit(bbn.Network("[tobacco]"), bbn.load_opt())
    answer = replace(fit.query("tobacco")["yes"], groups=None)
    text = report_of(fit, tmp_path, effects=answer).text["verdict"]
    assert number(text.split(": ")[1]) == pytest.approx(100 * np.asarray(answer).mean(), abs=0.05)


def test_groups_are_ranked_by_their_rates_and_not_by_their_sizes(tmp_path):
    rng, site = np.random.default_rng(0), np.arange(200) % 4
    years = np.array([200, 10, 20, 20])[site] * rng.uniform(0.5, 1.5, 200)
    dose = rng.normal(size=200)
    deaths = rng.poisson(years * np.array([0.5, 4, 1, 2])[site])
    rows = pd.DataFrame({"deaths": deaths, "years": years, "dose": dose})
    nodes = {"deaths": bbn.Node(family="poisson", exposure="years")}
    network = bbn.Network("[dose][deaths|dose]", nodes=nodes, group="site", random="intercept")
    fit = quick_fit(network, rows.assign(site=np.array(list("abcd"))[site]))
    text = report_of(fit, tmp_path, effects=fit.effect("deaths", "dose")).text["verdict"]
    low, high = re.search(
        r"per unit of years runs from (.+) in site a to (.+) in site b", text
    ).groups()
    # About 5,000 and 2,000 deaths.
    assert (float(low), float(high)) == pytest.approx((0.5, 4), rel=0.12)
    assert re.search(r"If dose were 0\.\d\d? for everyone", text)


def test_a_query_says_when_given_columns_ignore_its_group():
    rows = bbn.load_opt()
    network = bbn.Network("[age][tobacco|age]", given=["age"], group="clinic", random="intercept")
    fit = quick_fit(network, rows)
    assert "not only over those with this clinic" in str(fit.query("tobacco", group="KY")).replace(
        "\n  ", " "
    )
    assert fit.query("tobacco").notes == fit.query("tobacco", {"age": 25}, group="KY").notes == ()
