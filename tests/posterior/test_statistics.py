"""Tails, quantiles and ranges, functions of answers, and ratios in summaries."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbn as bbn

NETWORK = bbn.Network(
    "[x][grade|x][cost|x][visits|x][days|x]",
    continuous=["x"],
    ordinal={"grade": ["low", "mid", "high"]},
    nodes={
        "cost": bbn.Node(family="gamma", zeros=True),
        "visits": bbn.Node(family="negative_binomial", exposure="years"),
        "days": bbn.Node(event="died"),
    },
)
MODEL = bbn.known(
    NETWORK,
    {
        "x": {"coefficients": {"Intercept": 1}, "sigma": 2},
        "grade": {"coefficients": {"x": 1}, "cutpoints": [0, 2]},
        "cost": {"coefficients": {"Intercept": 7}, "shape": 0.7, "zeros": 0.3},
        "visits": {"coefficients": {"Intercept": 1}, "alpha": 2},
        "days": {"coefficients": {"Intercept": 5}, "shape": 1.5},
    },
)
AT = {"x": 0}


def values(answer):
    return answer.draws.to_numpy().ravel()


def test_quantiles_equal_scipys():
    levels = np.array([0.001, 0.2, 0.5, 0.999])
    found = values(MODEL.query("x", quantile=levels))
    np.testing.assert_allclose(found, stats.norm.ppf(levels, 1, 2), rtol=1e-6)
    found = values(MODEL.query("cost", AT, quantile=levels))
    expected = stats.gamma.ppf((levels - 0.3).clip(0) / 0.7, 0.7, scale=np.exp(7) / 0.7)
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    for years in (0.01, 3, 5000):
        found = values(MODEL.query("visits", AT | {"years": years}, quantile=levels))
        np.testing.assert_array_equal(found, stats.nbinom.ppf(levels, 2, 2 / (2 + np.e * years)))


def test_tails_keep_their_digits_and_their_ends():
    assert values(MODEL.query("x", above=41)) == pytest.approx(stats.norm.sf(20), rel=1e-9)
    np.testing.assert_allclose(values(MODEL.query("cost", AT, at_most=[-1, 0])), [0, 0.3])
    found = values(MODEL.query("visits", AT | {"years": 1}, above=[-1, 0, 2, 2.5]))
    np.testing.assert_allclose(found, stats.nbinom.sf([-1, 0, 2, 2], 2, 2 / (2 + np.e)))


def test_survival_given_survival_so_far():
    law, times = stats.weibull_min(1.5, scale=np.exp(5)), [50, 150, 400]
    answer = MODEL.query("days", AT | {"days": (100, None)}, above=times)
    np.testing.assert_allclose(values(answer), (law.sf(times) / law.sf(100)).clip(max=1))
    assert answer[400].label == "P(days > 400 | x=0, 100<=days)"
    mean = MODEL.query("days", AT | {"days": (100, None)})
    assert values(mean) == pytest.approx(law.expect(lb=100, conditional=True), rel=1e-4)


def test_ordered_levels_take_thresholds_and_ranges():
    chances = MODEL.query("grade", AT).summary()["mean"]
    assert values(MODEL.query("grade", AT, above="low")) == pytest.approx(1 - chances["low"])
    assert values(MODEL.query("grade", AT, at_most="mid")) == pytest.approx(1 - chances["high"])
    ranged, soft = ({"grade": own} for own in (("mid", None), {"mid": 1, "high": 1}))
    assert values(MODEL.query("x", ranged)) == pytest.approx(values(MODEL.query("x", soft)))


def test_predict_gives_tails_and_quantiles_by_row():
    rows = pd.DataFrame({"x": 0, "years": [1, 40, 1], "cost": np.nan})
    law = stats.nbinom(2, 2 / (2 + np.e * rows["years"]))
    np.testing.assert_allclose(MODEL.predict(rows, "visits", above=3)["mean"], law.sf(3))
    np.testing.assert_array_equal(
        MODEL.predict(rows, "visits", quantile=[0.1, 0.9])[0.9], law.ppf(0.9)
    )


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("x", {"above": 1, "quantile": 0.5}, "one of 'above', 'quantile'"),
        ("x", {"quantile": 50}, "between 0 and 1"),
        ("x", {"above": "high"}, "not a finite number"),
        ("x", {"above": 1, "predictive": True}, "one of predictive and above"),
        ("grade", {"quantile": 0.5}, "has states"),
        ("died", {}, "only says which times were censored"),
        ("visits", {}, "needs values of 'years'"),
        ("grade", {"evidence": {"x": (3, 1)}}, "holds no value"),
        ("grade", {"evidence": {"x": (1, 2, 3)}}, r"is \(low, high\)"),
        ("x", {"evidence": {"visits": (1.2, 1.8), "years": 1}}, "holds no value"),
        ("x", {"evidence": {"cost": (None, -1)}}, "probability zero"),
        ("x", {"evidence": {"years": 0}}, "above 0"),
        ("x", {"evidence": {"days": 3, "died": 2}}, "1 for a seen time"),
        ("grade", {"do": {"x": (1, 2)}}, "takes one value"),
    ],
)
def test_a_question_that_means_nothing_is_refused(target, options, message):
    with pytest.raises(bbn.BayesBNError, match=message):
        MODEL.query(target, **options)


@pytest.fixture(scope="module")
def draws():
    nodes = {
        "k": bbn.Node(family="poisson"),
        "t": bbn.Node(family="weibull"),
        "y": bbn.Node(smooth="x", monotonic="stage"),
    }
    network = bbn.Network(
        "[x][stage][flag|x][k|x][t|x][y|x:stage]",
        continuous=["x", "y"],
        nominal={"flag": ["no", "yes"]},
        ordinal={"stage": list("abcd")},
        nodes=nodes,
    )
    return bbn.prior(network, draws=50, random_seed=0)


def test_numpy_functions_give_answers(draws):
    a, b = (draws.query("y", {"x": x, "stage": "a"}) for x in (0, 1))
    for found, expected in (
        (np.exp(a), np.exp(values(a))),
        (np.maximum(a, b), np.maximum(values(a), values(b))),
        (np.float64(2) * -a, -2 * values(a)),
        (abs(a) ** 0.5, np.sqrt(np.abs(values(a)))),
        (a > b, values(a) > values(b)),
    ):
        np.testing.assert_allclose(values(found), expected)
    assert np.exp(a - b).label == f"exp({a.label} - {b.label})"
    assert np.mean(a) == pytest.approx(values(a).mean())
    assert np.max(a) == values(a).max()
    with pytest.raises(bbn.ModelError, match="some draws"):
        bool(a > b)


def test_summaries_show_ratios(draws):
    plain, ratios = draws.summary(), draws.summary(exponentiate=True)
    scales = ratios["scale"].xs("x", level="parameter").to_dict()
    assert scales == {"k": "rate ratio", "t": "time ratio", "y": ""}
    assert ratios.loc[("flag", "x (yes vs no)"), "scale"] == "odds ratio"
    rate_ratio = draws.query("k", {"x": 1}) / draws.query("k", {"x": 0})
    np.testing.assert_allclose(
        ratios.loc[("k", "x")].iloc[:4].astype(float), rate_ratio.summary().iloc[0]
    )
    same = ratios["scale"] == ""
    pd.testing.assert_frame_equal(ratios[same].drop(columns="scale"), plain[same])


def test_a_monotonic_effect_is_shown_as_its_whole_and_its_shares(draws):
    means = [draws.query("y", {"x": 0, "stage": level}) for level in "abcd"]
    steps, summary = np.diff(list(map(values, means)), axis=0), draws.coefficients("y")["mean"]
    assert (np.abs(np.sign(steps).sum(axis=0)) == 3).all()
    assert summary["mo(stage)"] == pytest.approx(steps.sum(axis=0).mean())
    assert summary["share of mo(stage) b|c"] == pytest.approx((steps[1] / steps.sum(axis=0)).mean())
    assert not summary.index.str.contains(r"^s\(|^steps").any()


def test_a_curve_goes_on_straight_past_its_data(draws):
    for far in ([3, 4, 10], [-3, -4, -10]):
        a, b, c = (values(draws.query("y", do={"x": x, "stage": "a"})) for x in far)
        np.testing.assert_allclose(c - b, 6 * (b - a), atol=1e-8)


def test_many_unknown_counts_and_amounts_are_averaged_by_particles():
    nodes = {name: bbn.Node(family="poisson") for name in "abc"} | {"d": bbn.Node(family="gamma")}
    network = bbn.Network("[a][b][c][d][y|a:b:c:d]", continuous=["y"], nodes=nodes)
    parameters = {name: {"coefficients": {"Intercept": np.log(20)}} for name in "abcd"}
    parameters["d"]["shape"] = 50
    slopes = {"a": 1, "b": 1, "c": 1, "d": 0.5}
    model = bbn.known(network, parameters | {"y": {"coefficients": slopes, "sigma": 8}})
    # The counts add up to one count, which leaves a sum and one integral.
    total, d = np.arange(200)[:, None], np.linspace(5, 45, 400)
    prior = stats.poisson.pmf(total, 60) * stats.gamma.pdf(d, 50, scale=0.4) * (d[1] - d[0])
    posterior = prior * stats.norm.pdf(85, total + d / 2, 8)
    within = prior * (stats.norm.cdf(90, total + d / 2, 8) - stats.norm.cdf(80, total + d / 2, 8))
    for answer, expected in (
        (model.query("y"), 70),
        (model.query("y", above=80), np.sum(prior * stats.norm.sf(80, total + d / 2, 8))),
        (model.query("a", {"y": 85}), np.sum(posterior * total / 3) / posterior.sum()),
        (model.query("d", {"y": (80, 90), "a": (0, None)}), np.sum(within * d) / within.sum()),
    ):
        assert 0 < answer.error < 0.02
        assert values(answer) == pytest.approx(expected, abs=4.5 * answer.error)
    row = pd.DataFrame({"y": [85.0]}).reindex(columns=list("abcdy"))
    assert model.log_likelihood(row).item() == pytest.approx(np.log(posterior.sum()), abs=0.01)
    many = bbn.Model(model.schema, model.joint.take(np.zeros(500, int)))
    drawn = values(many.query("d", {"y": 85}, predictive=True, random_seed=0))
    assert drawn.mean() == pytest.approx(
        np.sum(posterior * d) / posterior.sum(), abs=4.5 * 2.9 / 500**0.5
    )
