"""Effects and mediation, against enumeration and closed forms."""

from contextlib import nullcontext
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit
from fixed_draws import flat
from scipy import stats
from scipy.special import expit

import bayesbn as bbn

pytestmark = pytest.mark.filterwarnings("error::bayesbn.AccuracyWarning")

PARENTS = {"z": "", "w": "z", "x": "zw", "m": "xz", "k": "mx", "y": "xmkw"}
SIZES = {"z": 2, "w": 3, "x": 3, "m": 2, "k": 3, "y": 2}


def graph_of(parents):
    return [*parents, *((parent, child) for child in parents for parent in parents[child])]


def coefficient(fit, node, term):
    draws = fit.idata["posterior"][f"{node}.coefficient"]
    return draws.sel({draws.dims[-1]: term}).to_numpy().ravel()


def assert_bootstrapped(found, by_row, weights=None):
    """Check draws against a (row, draw) array's means, with the error of Dirichlet weights."""
    by_row = by_row if weights is None else by_row[weights]
    gaps = found - by_row.mean(axis=0)
    scores = gaps / np.sqrt(by_row.var(axis=0) / (len(by_row) + 1))
    assert abs(scores.mean()) < 4 / np.sqrt(len(scores))
    # Sharing 2,000 weights among more rows moves the sd by 1.6%, and the tails are near normal.
    assert scores.std() == pytest.approx(
        1, abs=4.5 / np.sqrt(2 * len(scores)) + 0.06 * (len(by_row) > 2000)
    )


@cache
def discrete(seed=0):
    rng = np.random.default_rng(seed)
    tables = {
        node: rng.dirichlet(np.full(SIZES[node], 4), [SIZES[p] for p in parents])
        for node, parents in PARENTS.items()
    }
    network = bbn.Network(graph_of(PARENTS), nominal={n: list(range(k)) for n, k in SIZES.items()})
    return bbn.known(network, {node: {"table": own} for node, own in tables.items()}), tables


def risk(tables, z, w, x, x_for_m=None, x_for_k=None, m=None):
    """P(y = 1) by enumeration, where each node may see its own value of x."""
    x_for_m, x_for_k = (x if own is None else own for own in (x_for_m, x_for_k))
    return sum(
        (tables["m"][x_for_m, z, a] if m is None else a == m)
        * tables["k"][a, x_for_k, b]
        * tables["y"][x, a, b, w, 1]
        for a, b in product(range(2), range(3))
    )


def over_network(tables, where=lambda z, w, x: True, **settings):
    cells = [own for own in product(range(2), range(3), range(3)) if where(*own)]
    weights = [tables["z"][z] * tables["w"][z, w] * tables["x"][z, w, x] for z, w, x in cells]
    return np.average([risk(tables, z, w, **settings) for z, w, _ in cells], weights=weights)


def test_effects_of_a_known_discrete_network_equal_enumeration():
    model, tables = discrete()
    means = np.array([over_network(tables, x=x) for x in range(3)])

    def found(**options):
        return flat(model.effect("y", "x", **{"state": 1} | options))[0]

    np.testing.assert_allclose(found(scale="mean"), means, rtol=1e-9)
    np.testing.assert_allclose(found(), means[1:] - means[0], rtol=1e-9)
    np.testing.assert_allclose(found(levels=(2, 1), state=None), [1, -1] * (means[[2]] - means[1]))
    assert found(levels=(0, 2), scale="ratio") == pytest.approx(means[2] / means[0])
    odds = means / (1 - means)
    assert found(levels=(0, 2), scale="odds_ratio") == pytest.approx(odds[2] / odds[0])
    for level, own in enumerate(found(among={"x": 2}, by="w", scale="mean")):
        treated = [
            over_network(tables, lambda z, w, x, k=level: (w, x) == (k, 2), x=x) for x in range(3)
        ]
        np.testing.assert_allclose(own, treated, rtol=1e-9)
    held = [over_network(tables, lambda z, w, x: w != 1, x=x, m=1) for x in (0, 1)]
    assert found(levels=(0, 1), do={"m": 1}, among={"w": {0, 2}}) == pytest.approx(
        held[1] - held[0]
    )
    both = model.effect("y", ["x", "m"], [(0, 0), {"m": 1, "x": 2}], 1)
    expected = over_network(tables, x=2, m=1) - over_network(tables, x=0, m=0)
    assert flat(both)[0] == pytest.approx(expected)


@pytest.mark.parametrize(("mediators", "kept"), [("m", {}), (["k", "m"], {"x_for_k": 0})])
def test_natural_effects_of_a_known_discrete_network_equal_enumeration(mediators, kept):
    model, tables = discrete()
    start, end = over_network(tables, x=0), over_network(tables, x=2)
    between = over_network(tables, x=2, x_for_m=0, **kept)
    found = model.mediation("y", "x", mediators, (0, 2), 1)
    expected = {"total": end - start, "direct": between - start, "indirect": end - between}
    assert {key: flat(own)[0] for key, own in found.items()} == pytest.approx(expected)
    ratios = model.mediation("y", "x", mediators, (0, 2), 1, scale="ratio")
    assert flat(ratios["indirect"])[0] == pytest.approx(end / between)


@cache
def discrete_fit():
    """A fit whose graph wrongly takes z and w as independent, and its tables by draw."""
    data, parents = discrete()[0].simulate(400, random_seed=1), PARENTS | {"w": ""}
    fit = quick_fit(bbn.Network(graph_of(parents)), data, draws=500)
    tables = {}
    for node in "mky":
        cells = product(*(range(SIZES[p]) for p in parents[node]))
        rows = [
            flat(fit.query(node, dict(zip(parents[node], own, strict=True)))).T for own in cells
        ]
        tables[node] = np.reshape(rows, [*(SIZES[p] for p in parents[node]), SIZES[node], -1])
    return fit, tables, data.astype(int)


def test_a_fit_is_standardised_over_its_rows_with_their_sampling_error():
    fit, tables, data = discrete_fit()
    low, high, between = (
        np.array([risk(tables, z, w, **own) for z, w in zip(data.z, data.w, strict=True)])
        for own in ({"x": 0}, {"x": 1}, {"x": 1, "x_for_m": 0})
    )
    effect = fit.effect("y", "x", (0, 1), 1)
    assert_bootstrapped(flat(effect), high - low)
    assert_bootstrapped(flat(fit.effect("y", "x", [1], 1, scale="mean")), high)
    assert_bootstrapped(
        flat(fit.effect("y", "x", (0, 1), 1, among={"x": 1})), high - low, data.x == 1
    )
    assert_bootstrapped(flat(fit.effect("y", "x", (0, 1), 1, by="z")[1]), high - low, data.z == 1)
    parts = fit.mediation("y", "x", "m", (0, 1), 1)
    assert_bootstrapped(flat(parts["direct"]), between - low)
    np.testing.assert_allclose(flat(parts["direct"] + parts["indirect"]), flat(effect), atol=1e-12)
    # Where all the rows are alike, there is nothing to resample.
    alike = fit.effect("y", "x", (0, 1), 1, among={"z": 1}, by="w")
    for w in range(3):
        np.testing.assert_allclose(
            flat(alike[w]), risk(tables, 1, w, 1) - risk(tables, 1, w, 0), atol=1e-12
        )
    thinned = fit.thin(5).effect("y", "x", (0, 1), 1)
    np.testing.assert_allclose(thinned.draws, effect.draws[:, ::5], atol=1e-7)


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_a_saved_fit_gives_the_same_effect_and_a_shared_one_needs_rows(tmp_path):
    fit, _, data = discrete_fit()
    fit.save(tmp_path / "whole.nc")
    fit.save(tmp_path / "shared.nc", data=False)
    expected, shared = flat(fit.effect("y", "x")), bbn.load(tmp_path / "shared.nc")
    np.testing.assert_array_equal(flat(bbn.load(tmp_path / "whole.nc").effect("y", "x")), expected)
    with pytest.raises(bbn.ModelError, match="saved without its own"):
        shared.effect("y", "x")
    np.testing.assert_allclose(flat(shared.effect("y", "x", data=data[["z", "w"]])), expected)


@cache
def linear_fit(n=300):
    rng = np.random.default_rng(2)
    z, w = rng.normal(40, 10, n), rng.normal(size=n)
    x = 0.05 * z + rng.normal(size=n)
    a = 2 * x + w + rng.normal(size=n)
    b = a - x + rng.normal(size=n)
    y = 100 + 3 * x + a + 2 * b + 0.1 * x * z + 3 * rng.normal(size=n)
    data = pd.DataFrame({"z": z, "w": w, "x": x, "a": a, "b": b, "y": y})
    network = bbn.Network(
        "[z][w][x|z][a|x:w][b|a:x][y|x:a:b:z]",
        continuous=list(data),
        nodes={"y": bbn.Node(add_terms=["x:z"])},
    )
    return quick_fit(network, data, draws=500), data


def test_linear_effects_are_sums_of_products_of_slopes():
    fit, data = linear_fit()
    a, b, y = (lambda term, n=node: coefficient(fit, n, term) for node in "aby")
    through_a, through_b = a("x") * (y("a") + b("a") * y("b")), b("x") * y("b")
    direct = y("x") + y("x:z") * data.z.to_numpy()[:, None]
    np.testing.assert_allclose(flat(fit.effect("b", "x", (1, 3))), 2 * (b("x") + a("x") * b("a")))
    assert_bootstrapped(flat(fit.effect("y", "x", (2, 3))), direct + through_a + through_b)
    parts = fit.mediation("y", "x", "a", (2, 3))
    np.testing.assert_allclose(flat(parts["indirect"]), through_a, rtol=1e-6)
    assert_bootstrapped(flat(parts["direct"]), direct + through_b)
    jointly = fit.mediation("y", "x", ["a", "b"], (2, 3))["indirect"]
    np.testing.assert_allclose(flat(jointly), through_a + through_b, rtol=1e-6)
    bands = fit.effect("y", "x", (2, 3), by={"z": [35, 45]}, among={"w": (0, None)})
    assert list(bands.summary().index) == ["up to 35", "over 35 to 45", "over 45"]
    inside = (data.z > 35) & (data.z <= 45) & (data.w >= 0)
    assert_bootstrapped(flat(bands["over 35 to 45"]), direct + through_a + through_b, inside)
    low, high = np.quantile(data.x, [0.25, 0.75], method="nearest")
    np.testing.assert_allclose(flat(fit.effect("a", "x")), (high - low) * a("x"))


def test_tails_and_quantiles_are_those_of_the_whole_population():
    fit, data = linear_fit()
    a = lambda term: coefficient(fit, "a", term)  # noqa: E731
    means = a("Intercept") + 3 * a("x") + a("w") * data.w.to_numpy()[:, None]
    sigma = fit.idata["posterior"]["a.sigma"].to_numpy().ravel()
    tails = fit.effect("a", "x", [3], above=[5, 7], scale="mean")
    assert_bootstrapped(flat(tails[7]), stats.norm.sf(7, means, sigma))
    ninth = flat(fit.effect("a", "x", [3], quantile=0.9, scale="mean"))
    # At the quantile, the same weights put nine tenths below.
    assert_bootstrapped(np.full(len(ninth), 0.9), stats.norm.cdf(ninth, means, sigma))


def test_many_rows_are_sampled_without_moving_the_answer():
    fit, _ = linear_fit()
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"z": rng.normal(40, 8, 60_000), "w": rng.normal(0, 0.7, 60_000)})
    a = lambda term: coefficient(fit, "a", term)  # noqa: E731
    found = flat(fit.effect("a", "x", [2], scale="mean", data=rows))
    gaps = found - (a("Intercept") + 2 * a("x") + a("w") * rows.w.mean())
    error = a("w").mean() * rows.w.std() / np.sqrt(len(rows))
    assert abs(gaps.mean()) < 0.25 * error
    assert gaps.std() == pytest.approx(error, rel=0.2)


@pytest.mark.parametrize(
    ("node", "draw", "link"),
    [
        (
            {"family": "poisson", "exposure": "t"},
            lambda r, eta, t: r.poisson(np.exp(eta) * t),
            "log",
        ),
        (
            {"family": "negative_binomial"},
            lambda r, eta, t: r.poisson(r.gamma(3, np.exp(eta))),
            "log",
        ),
        (
            {"family": "gamma", "zeros": True},
            lambda r, eta, t: r.gamma(3, np.exp(eta)) * (t > 1),
            "log",
        ),
        ({"family": "lognormal"}, lambda r, eta, t: r.lognormal(eta, 0.5), "log"),
        (
            {"family": "weibull", "event": "seen"},
            lambda r, eta, t: np.exp(eta) * r.weibull(2, len(t)),
            "log",
        ),
        ({"family": "student_t"}, lambda r, eta, t: eta + r.standard_t(4, len(t)), "identity"),
        ({"family": "beta"}, lambda r, eta, t: r.beta(9 * expit(eta), 9 * expit(-eta)), "logit"),
        (
            {"family": "binomial", "trials": "t"},
            lambda r, eta, t: r.binomial(t, expit(eta)),
            "logit",
        ),
    ],
    ids=lambda own: own["family"] if isinstance(own, dict) else "",
)
def test_every_family_has_the_effect_that_its_link_implies(node, draw, link):
    rng = np.random.default_rng(4)
    z, t, x = rng.normal(size=150), rng.integers(1, 6, 150), rng.random(150) < 0.5
    data = pd.DataFrame(
        {"z": z, "t": t, "x": x, "y": draw(rng, 0.6 * x + 0.3 * z, t), "seen": t > 1}
    )
    network = bbn.Network("[z][x][y|z:x]", given=["z", "x"], nodes={"y": node})
    fit = quick_fit(network, data, draws=300)
    slope = coefficient(fit, "y", "x[True]")
    if link == "logit":
        eta = coefficient(fit, "y", "Intercept") + coefficient(fit, "y", "z") * z[:, None]
        size = t[:, None] if "trials" in node else 1
        assert_bootstrapped(flat(fit.effect("y", "x")), size * (expit(eta + slope) - expit(eta)))
    else:
        with pytest.warns(match="share of extra zeros") if "zeros" in node else nullcontext():
            found = fit.effect("y", "x", scale="ratio" if link == "log" else "difference")
        np.testing.assert_allclose(
            flat(found), np.exp(slope) if link == "log" else slope, rtol=1e-6
        )
    if "event" in node:
        median = fit.effect("y", "x", quantile=0.5, scale="ratio")
        np.testing.assert_allclose(flat(median), np.exp(slope), rtol=0.01)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_a_binary_outcome_is_integrated_over_a_mediator_of_any_family(family):
    rng = np.random.default_rng(5)
    z, x = rng.normal(size=200), rng.random(200) < 0.5
    mean = np.exp(0.5 + 0.6 * x + 0.3 * z)
    m = {
        "gaussian": rng.normal(mean),
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(4, mean / 4),
    }
    data = pd.DataFrame({"z": z, "x": x, "m": m[family]})
    data["y"] = rng.random(200) < expit(0.6 * data.m - 1.5)
    network = bbn.Network("[z][x][m|z:x][y|m]", given=["z", "x"], nodes={"m": {"family": family}})
    fit = quick_fit(network, data, draws=200)
    eta = coefficient(fit, "m", "Intercept") + coefficient(fit, "m", "z") * z[:, None]
    posterior, means = fit.idata["posterior"], []
    for own in (eta, eta + coefficient(fit, "m", "x[True]")):
        if family == "poisson":
            values = np.arange(40)[:, None, None]
            weights = stats.poisson.pmf(values, np.exp(own))
        else:
            points, weights = np.polynomial.hermite_e.hermegauss(12)
            points, weights = points[:, None, None], weights[:, None, None] / weights.sum()
            if family == "gaussian":
                values = own + points * posterior["m.sigma"].to_numpy().ravel()
            else:
                shape = posterior["m.shape"].to_numpy().ravel()
                values = np.exp(own) / shape * stats.gamma.ppf(stats.norm.cdf(points), shape)
        chance = expit(coefficient(fit, "y", "Intercept") + coefficient(fit, "y", "m") * values)
        means.append((weights * chance).sum(axis=0))
    found, by_row = fit.effect("y", "x", state=True), means[1] - means[0]
    gaps = flat(found) - by_row.mean(axis=0)
    noise = np.sqrt(by_row.var(axis=0).mean() / 200 + found.error**2)
    assert abs(gaps.mean()) < 4 * noise / np.sqrt(len(gaps))
    assert gaps.std() < 1.2 * noise < 0.2 * flat(found).std()


def test_gaps_are_filled_from_the_whole_row():
    rng = np.random.default_rng(6)
    z = rng.random(3000) < 0.5
    x = rng.random(3000) < 0.3 + 0.4 * z
    y = rng.normal(4 * z + x * (1 + 2 * z))
    # The rows that keep z are mostly those with a low outcome, so they would give about 1.4.
    hidden = rng.random(3000) < np.where(y > 3, 0.8, 0.1)
    data = pd.DataFrame({"z": pd.Series(z).mask(hidden), "x": x, "y": y})
    for given in (None, ["z", "x"]):
        fit = quick_fit(
            bbn.Network("[z][x][y|z:x]" if given else "[z][x|z][y|z:x]", given=given), data
        )
        for among, rows in ((None, z), ({"x": True}, z[x])):
            found = flat(fit.effect("y", "x", among=among))
            assert found.mean() == pytest.approx(1 + 2 * rows.mean(), abs=4 * found.std())
            assert found.std() < 0.07
        assert flat(fit.effect("y", "x", by="z")).mean(axis=0) == pytest.approx([1, 3], abs=0.25)


def test_each_row_keeps_its_group_and_a_level_counts_once():
    rng = np.random.default_rng(7)
    site = np.repeat(np.arange(16), np.tile([10, 40], 8))
    funded, x = np.arange(16) % 4 < 2, rng.normal(0.2 * site)
    y = rng.normal(site % 3 + x * np.linspace(0, 2, 16)[site] + 2 * funded[site])
    size, beds = np.arange(16) % 2, rng.normal(size=16) + 3 * funded * (1 + np.arange(16) % 2)
    data = pd.DataFrame({"site": site, "x": x, "y": y, "funded": funded[site], "beds": beds[site]})
    data["large"] = size[site] == 1
    graph = "[x][funded][large][y|x:funded][beds|funded:large]"
    fit = quick_fit(
        bbn.Network(graph, group="site", given=["x", "funded", "large"]), data, draws=300
    )
    slopes = np.array(
        [
            flat(fit.query("y", do={"x": 2}, group=s) - fit.query("y", do={"x": 1}, group=s))
            for s in range(16)
        ]
    )
    with pytest.warns(bbn.AccuracyWarning, match="x=1 for .* where site is"):
        by_site = fit.effect("y", "x", (1, 2), by="site")
    np.testing.assert_allclose(flat(by_site).T, slopes, atol=1e-9)
    assert_bootstrapped(flat(fit.effect("y", "x", (1, 2))), slopes[site])
    some = fit.effect("y", "x", (1, 2), among={"site": [7, 9]})
    assert_bootstrapped(flat(some), slopes[site], np.isin(site, [7, 9]))
    np.testing.assert_allclose(
        flat(fit.effect("y", "funded")), coefficient(fit, "y", "funded[True]")
    )
    each = coefficient(fit, "beds", "funded[True]") + size[:, None] * coefficient(
        fit, "beds", "funded[True]:large[True]"
    )
    assert_bootstrapped(flat(fit.effect("beds", "funded")), each)


@cache
def panel_fit():
    rng, rows = np.random.default_rng(8), []
    arm, y, dose = rng.random(150) < 0.5, np.zeros(150), np.zeros(150)
    for year in range(4):
        ill = 0.8 * dose + rng.normal(size=150)
        dose = rng.normal(-0.5 * ill)
        y = 0.5 * y + dose + ill + arm + rng.normal(size=150)
        rows.append({"id": range(150), "year": year, "arm": arm, "ill": ill, "dose": dose, "y": y})
    data = pd.concat(map(pd.DataFrame, rows))
    lags, graph = [("dose", "ill"), ("y", "y")], "[arm][ill][dose|ill][y|dose:ill:arm]"
    network = bbn.Network(graph, given=["arm"], sequence="id", time="year", lags=lags)
    return quick_fit(network, data.assign(ill=data.ill.mask(rng.random(600) < 0.05)))


def test_treatments_in_time_follow_the_g_formula():
    fit = panel_fit()
    y, start = (lambda term, n=node: coefficient(fit, n, term) for node in ("y", "y[start]"))
    earlier = y("dose") * y("y[t-1]") + coefficient(fit, "ill", "dose[t-1]") * y("ill")
    np.testing.assert_allclose(flat(fit.effect("y", "dose", (0, 1))), y("dose"), rtol=1e-6)
    both = fit.effect("y", ["dose[t-1]", "dose"], (0, 1))
    np.testing.assert_allclose(flat(both), earlier + y("dose"), rtol=1e-6)
    first = fit.effect("y", "dose[t-1]", (0, 1), do={"dose": 0})
    np.testing.assert_allclose(flat(first), earlier, rtol=1e-6)
    lasting, carried = fit.effect("y", "arm"), y("y[t-1]")
    built_up = y("arm[True]") * (1 + carried + carried**2) + start("arm[True]") * carried**3
    np.testing.assert_allclose(flat(lasting), built_up, rtol=1e-6)
    assert "at step 4" in repr(lasting)
    with pytest.raises(bbn.ModelError, match="goes back 4 steps, and the sequences have 4"):
        fit.effect("y", "dose[t-4]", (0, 1))


@pytest.mark.parametrize("name", ["mediation_linear_protest", "mediation_binary_framing"])
def test_mediation_agrees_with_the_reference(case, name):
    folder, description, _ = case(name)
    settings = {"given": description["given"], "nominal": description["states"], "interactions": 1}
    network = bbn.Network(description["arcs"], continuous=description["continuous"], **settings)
    fit = sound_fit(network, folder / "data.csv")
    for entry in description["expected"][:3]:
        arguments = (
            entry.get(key) for key in ("target", "treatment", "mediator", "levels", "state")
        )
        found = fit.mediation(*arguments)[
            entry["what"].removeprefix("natural_").removesuffix("_effect")
        ]
        assert flat(found).mean() == pytest.approx(entry["value"], abs=0.5 * entry["se"])
        assert flat(found).std() == pytest.approx(entry["se"], rel=0.2)
