"""Several unknown normal parents of steep discrete nodes, against quadrature and simulation."""

import numpy as np
import pandas as pd
import pytest
from fixed_draws import fixed, flat
from scipy import integrate, stats
from scipy.special import expit, log_expit, logsumexp, softmax

import bayesbn as bbn
from bayesbn.inference import logits

N = 400_000
STATES = list("abcd")


def problem(n_parents, slope, children, seed):
    """Give a model with a chain of parents and a coin, rows of them, and the children's chances."""
    rng, names = np.random.default_rng(seed), [f"x{i}" for i in range(n_parents)]
    graph, parameters = "[d][x0]", {"d": {"table": [0.7, 0.3]}, "x0": {"sigma": 1}}
    x, coin = rng.normal(size=(N, n_parents)), rng.random(N) < 0.3
    for i in range(1, n_parents):
        graph += f"[x{i}|x{i - 1}]"
        parameters[f"x{i}"] = {"coefficients": {f"x{i - 1}": 0.5}, "sigma": 1}
        x[:, i] += 0.5 * x[:, i - 1]
    design, terms = np.column_stack([x, coin]), [*names, "d[b]"]
    kinds, chances = {"nominal": {"d": STATES[:2]}, "ordinal": {}}, {}
    for j, (kind, size) in enumerate(children):
        name, shape = f"y{j}", (len(terms), size - 1 if kind == "nominal" else 1)
        graph, kinds[kind][name] = f"{graph}[{name}|{':'.join(names)}:d]", STATES[:size]
        slopes = slope * rng.uniform(0.3, 1, shape) * rng.choice([-1, 1], shape)
        if kind == "nominal":
            parameters[name] = {"coefficients": dict(zip(terms, slopes.tolist(), strict=True))}
            chances[name] = softmax(np.pad(design @ slopes, [(0, 0), (1, 0)]), axis=1)
        else:
            cuts, own = slope * np.linspace(-1, 1, size - 1), zip(terms, slopes[:, 0], strict=True)
            parameters[name] = {"coefficients": dict(own), "cutpoints": cuts}
            chances[name] = np.diff(expit(cuts - design @ slopes), prepend=0, append=1)
    return bbn.known(bbn.Network(graph, continuous=names, **kinds), parameters), x, chances


def agrees(found, values, weights, n=N):
    """Compare with a weighted mean, from which ``found`` may be a mean of ``n`` draws."""
    weights = weights / weights.sum()
    mean = weights @ values
    variance = weights**2 @ (values - mean) ** 2 + (n < N) * weights @ (values - mean) ** 2 / n
    assert float(np.mean(found)) == pytest.approx(mean, abs=4.8 * np.sqrt(variance))


@pytest.mark.parametrize(
    ("n_parents", "slope", "children"),
    [
        (8, 30, [("nominal", 2)]),
        (3, 30, [("ordinal", 4)]),
        (2, 10, [("nominal", 4)]),
        (5, 30, [("nominal", 4)]),
        (3, 3, [("nominal", 3), ("ordinal", 3)]),
        (2, 30, [("nominal", 2), ("nominal", 2)]),
    ],
)
def test_questions_and_rows_equal_simulation(n_parents, slope, children):
    model, x, chances = problem(n_parents, slope, children, seed=n_parents)
    evidence = dict.fromkeys(chances, "b")
    weights = np.prod([own[:, 1] for own in chances.values()], axis=0)
    for found, own in zip(model.query("y0").draws[0, 0], chances["y0"].T, strict=True):
        agrees(found, own, np.ones(N))
    agrees(model.query("x1", evidence).draws, x[:, 1], weights)
    agrees(model.query("x0", evidence, above=0.3).draws, x[:, 0] > 0.3, weights)
    agrees(
        model.query("x0", evidence | {"x1": (0, 1)}).draws,
        x[:, 0],
        weights * (abs(x[:, 1] - 0.5) < 0.5),
    )
    row = pd.DataFrame([evidence]).reindex(columns=model.network.names)
    agrees(np.exp(model.log_likelihood(row)), weights, np.ones(N))
    (drawn,) = model.impute(row.iloc[[0] * 4000].reset_index(drop=True), 1, random_seed=0)
    for power in (1, 2):
        agrees(drawn["x1"] ** power, x[:, 1] ** power, weights, 4000)


def binary(slopes, intercept, **nodes):
    graph = "".join(f"[{name}]" for name in slopes) + f"[y|{':'.join(slopes)}]"
    network = bbn.Network(graph, nominal={"y": ["no", "yes"]}, continuous=[*slopes], nodes=nodes)
    parameters = {name: {"shape": 3} if name in nodes else {"sigma": 1} for name in slopes}
    return bbn.known(
        network, parameters | {"y": {"coefficients": {"Intercept": intercept} | slopes}}
    )


@pytest.mark.parametrize(("slope", "intercept"), [(30, 20), (30, -700), (3, -60), (0.2, -30)])
def test_a_rare_state_keeps_its_digits(slope, intercept):
    model, z = binary(dict.fromkeys("abcd", slope), intercept), np.linspace(-30, 30, 600_001)
    logs = stats.norm.logpdf(z) + log_expit(intercept + 2 * slope * z)
    expected = np.exp(logsumexp(logs) + np.log(z[1] - z[0]))
    assert model.query("y")["yes"].draws.item() == pytest.approx(expected, rel=1e-5)
    mean = model.query("a", {"y": "yes"}).draws.item()
    assert mean == pytest.approx(softmax(logs) @ z / 2, abs=1e-5)


def test_skewed_parents_beside_normal_ones():
    gammas = {name: bbn.Node(family="gamma") for name in "gh"}
    model = binary({"a": 6, "b": 8, "g": 20, "h": 20}, -50, **gammas)
    z = np.linspace(-8, 8, 2001)

    def mass(total):
        chance = expit(20 * total - 50 + 10 * z) @ softmax(-(z**2) / 2)
        return chance * stats.gamma.pdf(total, 6, scale=1 / 3)

    both, moment = (integrate.quad(lambda s, k=k: s**k * mass(s), 0, 30)[0] for k in (0, 1))
    assert model.query("y")["yes"].draws.item() == pytest.approx(both, abs=1e-4)
    assert model.query("g", {"y": "yes"}).draws.item() == pytest.approx(moment / both / 2, abs=1e-4)


@pytest.mark.parametrize("slope", [0.5, 30])
def test_a_parents_tail_and_quantile_under_many_draws(slope):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"a": rng.normal(size=50), "b": rng.normal(size=50), "y": ["no", "yes"] * 25}
    )
    values = {"a.coefficient": 0, "b.coefficient": 0, "a.sigma": 1, "b.sigma": 1}
    model = fixed(bbn.Network("[a][b][y|a:b]"), data, values | {"y.coefficient": slope}, 400)
    draws, z = model.idata["prior"].to_dataset(), np.linspace(-8, 8, 1601)
    # With a spread over the draws, coarser rules are accepted.
    draws["a.coefficient"][0, :, 0] = shift = np.resize([-0.2, 0.2, 0.2], 400)
    model = model._with_draws(draws)
    chance = expit(slope * (1 + z[:, None] + z)) @ softmax(-(z**2) / 2)
    tails = flat(model.query("a", {"y": "yes"}, above=1))
    found = flat(model.query("a", {"y": "yes"}, quantile=0.9))
    for draw in (0, 1):
        cdf = integrate.cumulative_simpson(chance * stats.norm.pdf(z, shift[draw]), initial=0)
        assert tails[draw] == pytest.approx(1 - np.interp(1, z, cdf) / cdf[-1], abs=1e-3)
        assert found[draw] == pytest.approx(np.interp(0.9, cdf / cdf[-1], z), abs=2e-3)


def test_the_points_do_not_grow_with_the_parents(monkeypatch):
    seen, integrate = [], logits._Faces.integrate
    monkeypatch.setattr(
        logits._Faces,
        "integrate",
        lambda own, level: seen.append(len(own.mode)) or integrate(own, level),
    )
    binary(dict.fromkeys("abcdefgh", 30), 5).query("y")
    assert set(seen) == {1}


def test_quantiles_under_many_draws_equal_the_closed_form():
    data = pd.DataFrame({"t": np.random.default_rng(0).gamma(4, size=50)})
    network = bbn.Network("[t]", nodes={"t": bbn.Node(family="gamma")})
    model = bbn.prior(network, data, draws=500, random_seed=0)
    rng, draws = np.random.default_rng(1), model.idata["prior"].to_dataset()
    shape, mean = rng.lognormal([[1], [1.4]], 0.05, (2, 500))
    draws["t.shape"][0], draws["t.coefficient"][0, :, 0] = shape, np.log(mean)
    found = model._with_draws(draws).query("t", quantile=[0.05, 0.5, 0.99]).draws[0]
    expected = stats.gamma.ppf([0.05, 0.5, 0.99], shape[:, None], scale=(mean / shape)[:, None])
    np.testing.assert_allclose(found, expected, atol=1e-3)
