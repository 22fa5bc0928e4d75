"""Tied nodes are one regression, wherever it is read."""

import numpy as np
import pandas as pd
import pytest
from examples import sound_fit
from oracle import Oracle, finite_differences
from scipy import stats

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.warmup import refit
from bayesbn.model.program import Program

TIED = {"y2": bbn.Node(same_as="y1")}


class TiedOracle(Oracle):
    """Scores a tied node as its source, with the values moved to that one's names."""

    def factor(self, name, values, group):
        if source := self.network.nodes.get(name, bbn.Node()).same_as:
            parents = self.network.parents
            pairs = zip([source, *parents[source]], [name, *parents[name]], strict=True)
            name, values = source, {theirs: values[ours] for theirs, ours in pairs}
        return super().factor(name, values, group)


def waves(n=40, seed=0):
    """Give two waves whose columns have different centres and scales."""
    rng, columns = np.random.default_rng(seed), {}
    for wave in (1, 2):
        x, a = rng.normal(10 * wave, wave, n), rng.choice(["lo", "mid", "hi"], n)
        columns |= {f"x{wave}": x, f"a{wave}": a, f"y{wave}": 0.5 * x + rng.normal(size=n)}
    return pd.DataFrame(
        columns | {"g": rng.choice(list("pqrs"), n), "h": rng.choice(list("uvw"), n)}
    )


@pytest.mark.parametrize("family", ["gaussian", "gamma", "ordinal"])
def test_likelihood_is_that_of_brute_force(family):
    data = waves(12)
    if family == "ordinal":
        data = data.assign(y1=np.arange(12) % 3, y2=np.arange(12) % 2)
    data.loc[[1, 4], "a2"], data.loc[[2, 4], "a1"] = None, None
    # The tied node comes first, and its parents are in another order among the nodes.
    network = bbn.Network(
        "[a2][x2][y2|x2:a2][x1][a1][y1|x1:a1]",
        group="g",
        nodes=TIED | {"y1": bbn.Node(family=family, interactions=2)},
    )
    prior = bbn.prior(network, data, draws=2, random_seed=0)
    assert not any(name.startswith("y2") for name in prior.idata["prior"].data_vars)
    expected = [TiedOracle(prior, 1).row(row) for _, row in data.iterrows()]
    np.testing.assert_allclose(prior.log_likelihood(data)[0, 1], expected, rtol=1e-9)

    likelihood = Likelihood(program := Program.read(network, data))
    thetas = np.zeros((likelihood.layout.size, 2))
    for node, at in likelihood.layout.own:
        at.put(prior.parameters[node.node], thetas)
    units = program.schema.log_units(program.schema.standardise(program.table.values)).sum()
    assert likelihood(thetas[:, 1])[0] - units == pytest.approx(sum(expected), rel=1e-9)


@pytest.mark.parametrize(
    "settings",
    [
        {"smooth": ["x"], "monotonic": ["a"], "pooling": "complete"},
        {"interactions": "saturated", "groups": ["g"], "pooling": "none"},
        {"random": "slopes", "variance": "by_parents"},
    ],
)
def test_posterior_and_its_coordinates_are_those_of_the_stacked_rows(settings):
    wide = waves()
    long = pd.wide_to_long(wide.reset_index(), list("xay"), "index", "wave").reset_index()

    def density(data, ends):
        own = {
            k: [v[0] + ends[0]] if k in ("smooth", "monotonic") else v for k, v in settings.items()
        }
        network = bbn.Network(
            "".join(f"[x{end}][a{end}][y{end}|x{end}:a{end}]" for end in ends),
            given=[name + end for name in "xa" for end in ends],
            ordinal={f"a{end}": ["lo", "mid", "hi"] for end in ends},
            group=["g", "h"],
            nodes={f"y{ends[0]}": own} | (TIED if ends[1:] else {}),
        )
        plain = plain_density(Likelihood(Program.read(network, data)))
        return refit(plain, plain.start[None], 1)

    tied, stacked = density(wide, ["1", "2"]), density(long, [""])
    x = tied.start + np.random.default_rng(0).normal(0, 0.1, tied.size)
    value, gradient = tied.function()(x)
    assert value == pytest.approx(stacked.function()(x)[0], rel=1e-4)
    slopes = finite_differences(lambda x: tied.function()(x)[0], x)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def fitted():
    data = waves(60)
    data.loc[0, "y2"] += 9
    network = bbn.Network("[x1][x2][y2|x2][y1|x1]", given=["x1", "x2"], nodes=TIED)
    return sound_fit(network, data), data


def test_fit_is_the_pooled_regression_and_is_listed_once(fitted, tmp_path):
    fit, data = fitted
    line = stats.linregress(np.r_[data.x1, data.x2], np.r_[data.y1, data.y2])
    assert fit.summary().index.tolist() == [("y1", "Intercept"), ("y1", "x1"), ("y1", "sigma")]
    slope = fit.coefficients("y2").loc["x1"]
    assert slope["mean"] == pytest.approx(line.slope, abs=0.15 * line.stderr)
    assert slope["sd"] == pytest.approx(line.stderr, rel=0.1)
    assert sum(node.n_parameters for node in fit.regressions) == 3
    fit.save(tmp_path / "fit.nc")
    np.testing.assert_allclose(
        bbn.load(tmp_path / "fit.nc").query("y2", {"x2": 3.0}).draws,
        fit.query("y1", {"x1": 3.0}).draws,
    )


def test_repaired_loo_is_that_of_a_refit(fitted):
    fit, data = fitted
    rest = sound_fit(fit.network, data[1:], draws=4000)
    chances = np.exp(rest.log_likelihood(data[:1]).to_numpy().ravel())
    # Moment matching is good to about a tenth of a nat.
    error = np.hypot(0.1, chances.std() / chances.mean() / np.sqrt(len(chances) / 2))
    assert fit.loo().elpd_i[0] == pytest.approx(np.log(chances.mean()), abs=4 * error)


def test_a_new_group_has_one_set_of_effects():
    network = bbn.Network(
        "[y1][y2]", nominal={"y1": ["no", "yes"]}, group="g", random="intercept", nodes=TIED
    )
    prior = bbn.prior(network, groups=["a"], draws=4000, random_seed=0)
    one, two = (prior.query(y, group=bbn.NEW_GROUP).draws.to_numpy()[0, :, 1] for y in ("y1", "y2"))
    np.testing.assert_allclose(one, two)
    # Given the group, the two are independent with one chance p, so this is E(p²) / E(p).
    told = prior.query("y2", {"y1": "yes"}, group=bbn.NEW_GROUP).draws.to_numpy()[0, :, 1]
    assert told.mean() == pytest.approx(one @ one / one.sum(), abs=4 * told.std() / 2000**0.5)


def test_known_parameters_are_given_once():
    network = bbn.Network("[x1][x2][y2|x2][y1|x1]", continuous=["x1", "x2", "y1"], nodes=TIED)
    unit = {"sigma": 1}
    given = {"x1": unit, "x2": unit, "y1": {"coefficients": {"Intercept": 1, "x1": 2}, "sigma": 1}}
    assert bbn.known(network, given).query("y2", {"x1": 0, "x2": 3}).draws.item() == pytest.approx(
        7
    )
    with pytest.raises(bbn.ModelError, match="'y2' is the same as 'y1'"):
        bbn.known(network, given | {"y2": unit})


def test_a_state_that_one_column_lacks_is_no_mismatch():
    data = pd.DataFrame({"y1": list("bcbc"), "y2": list("abcc")})
    schema = bbn.prior(bbn.Network("[y1][y2]", nodes=TIED), data, draws=1).schema
    assert [v.states for v in schema.variables] == [("a", "b", "c")] * 2


def test_undeclared_columns_get_one_family():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y1": rng.gamma(1, size=50), "y2": rng.normal(2, 0.1, 50)})
    one, two = bbn.prior(bbn.Network("[y1][y2]", nodes=TIED), data, draws=1).schema.variables
    assert one.family.name == two.family.name != "gaussian"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a2": ["no", "yes"] * 20}, "'a2' has the states 'no', 'yes' and 'a1' has"),
        ({"a2": np.linspace(0, 1, 40)}, "'a1' has states and 'a2' has numbers"),
        ({"y2": ["no", "yes"] * 20}, "'y2' is the same as 'y1', but it is nominal"),
    ],
)
def test_mismatches_that_only_the_data_show_are_named(changes, message):
    with pytest.raises(bbn.ModelError, match=message):
        bbn.prior(bbn.Network("[a1][a2][y1|a1][y2|a2]", nodes=TIED), waves().assign(**changes))


def test_a_chain_written_wide_has_one_labelling():
    rng, stay, n = np.random.default_rng(0), np.array([0.9, 0.7]), 400
    state, columns = (rng.random(n) < 0.25).astype(int), {}
    for t in range(4):
        columns[f"y{t}"] = rng.normal(3.0 * state)
        state = np.where(rng.random(n) < stay[state], state, 1 - state)
    network = bbn.Network(
        "[s0][y0|s0]" + "".join(f"[s{t}|s{t - 1}][y{t}|s{t}]" for t in (1, 2, 3)),
        latent={f"s{t}": 2 for t in range(4)},
        nodes={f"y{t}": {"same_as": "y0"} for t in (1, 2, 3)}
        | {f"s{t}": {"same_as": "s1"} for t in (2, 3)},
    )
    fit = sound_fit(network, pd.DataFrame(columns))
    states = fit.schema.variables[0].states
    for code, label in enumerate(states):
        chance = fit.query("s3", {"s2": label}).draws.to_numpy()[..., code]
        mean = fit.query("y2", {"s2": label}).draws.to_numpy()
        assert chance.mean() == pytest.approx(stay[code], abs=4 * chance.std())
        assert mean.mean() == pytest.approx(3 * code, abs=4 * mean.std())
        assert mean.std() < 0.1
