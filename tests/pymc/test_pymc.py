"""Both PyMC forms have the density that `fit` samples."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from examples import clinic_data, clinic_network, random_problem, sound_fit
from pymc.pytensorf import constant_fold
from pytensor.graph.traversal import ancestors
from scipy import stats

import bayesbn as bbn

# Evaluated without compiling, which for this many graphs would take minutes.
PLAIN = pytensor.compile.Mode(linker="py", optimizer=None)


def random_points(packed, by_node, network, rng):
    """Draw a point of the readable model, and gather the same values for the packed one."""
    readable, gathered = {}, {}
    shapes = {
        by_node.rvs_to_values[rv].name: constant_fold(tuple(rv.shape))
        if rv.name == "missing"
        else rv.shape.eval(mode=PLAIN)
        for rv in by_node.free_RVs
    }
    for variable in by_node.value_vars:
        readable[variable.name] = rng.normal(0, 0.4, shapes[variable.name])
    for name in [*network.names, None]:
        for key, value in readable.items():
            owner, _, kind = key.rpartition(".")
            if (owner or None) == name:
                gathered.setdefault(kind, []).append(value.ravel())
    assert set(gathered) == {variable.name for variable in packed.value_vars}
    return {key: np.concatenate(parts) for key, parts in gathered.items()}, readable


def value_and_gradient(model, point):
    logp = pm.pytensorf.rewrite_pregrad(model.logp())
    outputs = [logp, *pytensor.grad(logp, model.value_vars)]
    function = pytensor.function(model.value_vars, outputs, mode=PLAIN)
    value, *gradient = function(*(point[variable.name] for variable in model.value_vars))
    return value, np.sort(np.concatenate([np.ravel(part) for part in gradient]))


@pytest.mark.parametrize("seed", range(14))
def test_both_forms_have_the_same_density(seed):
    model, data = random_problem(seed, n_rows=9)
    if seed % 4 == 0:
        data = data.ffill()
    packed, by_node = (bbn.to_pymc(model.network, data, by_node=flag) for flag in (False, True))
    points = random_points(packed, by_node, model.network, np.random.default_rng(seed))
    first, second = map(value_and_gradient, (packed, by_node), points)
    assert first[0] == pytest.approx(second[0], abs=1e-9)
    np.testing.assert_allclose(first[1], second[1], atol=1e-8)


def test_readable_form_is_the_textbook_model():
    data = pd.DataFrame({"y": [3.0, 5.5, 4.2]})
    model = bbn.to_pymc(bbn.Network("[y]", continuous={"y": (4, 2)}), data, by_node=True)
    found = value_and_gradient(model, {"y.coefficient": [0.3], "y.sigma_log__": np.array(0.1)})[0]
    expected = stats.norm.logpdf(data.y, 4 + 2 * 0.3, 2 * np.exp(0.1)).sum()
    expected += stats.norm.logpdf(0.3, 0, 2.5) + stats.norm.logpdf(0.1, -0.5, 1)
    assert found == pytest.approx(expected, abs=1e-12)


def test_packed_graph_does_not_grow_with_the_network():
    def graph_size(n_copies):
        data, arcs = clinic_data(30, missing=0.2), clinic_network().arcs
        copies = [data.drop(columns="site").add_suffix(str(i)) for i in range(n_copies)]
        network = bbn.Network(
            [(a + str(i), b + str(i)) for i in range(n_copies) for a, b in arcs],
            ordinal={f"pain{i}": clinic_network().ordinal["pain"] for i in range(n_copies)},
            group="site",
            random="correlated",
        )
        model = bbn.to_pymc(network, pd.concat([*copies, data.site], axis=1))
        return len(list(ancestors([model.logp()])))

    assert graph_size(1) == graph_size(20)


@pytest.mark.parametrize("by_node", [False, True])
def test_pymc_samples_the_posterior_that_fit_does(by_node):
    rng = np.random.default_rng(0)
    a = rng.random(80) < 0.4
    data = pd.DataFrame({"draw": rng.random(80) < 0.5, "a": a, "mg/dl": rng.normal(2.0 * a)})
    data = data.assign(a=data.a.astype("boolean").mask(rng.random(80) < 0.4))
    network = bbn.Network("[draw][a][mg/dl|a]")
    model, fit = bbn.to_pymc(network, data, by_node=by_node), sound_fit(network, data)
    trace = pm.sample(model=model, chains=2, random_seed=1, nuts_sampler="nutpie", quiet=True)
    theirs = trace.posterior["mg%2Fdl.sigma" if by_node else "sigma"] * data["mg/dl"].std()
    ours = fit.summary().loc["mg/dl", "sigma"]
    # Each mean has a Monte Carlo error under sd / sqrt(800).
    assert theirs.mean() == pytest.approx(ours["mean"], abs=4 * ours["sd"] * (2 / 800) ** 0.5)
    if by_node:
        pm.compute_log_likelihood(trace, model=model, progressbar=False)
        assert set(trace.log_likelihood.data_vars) == {"draw.observed", "incomplete"}
        total = sum(trace.log_likelihood.data_vars.values()).mean(["chain", "draw"])
        expected = fit.log_likelihood()
        error = expected.std(["chain", "draw"]) * (2 / 800) ** 0.5
        assert (abs(total - expected.mean(["chain", "draw"])) < 4.5 * error).all()


@pytest.mark.parametrize("by_node", [False, True])
def test_data_with_no_sound_posterior_are_refused(by_node):
    x = np.random.default_rng(0).normal(size=40)
    with pytest.raises(bbn.DataError, match="'y' is an exact function of its parents"):
        bbn.to_pymc(bbn.Network("[x][y|x]"), pd.DataFrame({"x": x, "y": 2 * x}), by_node=by_node)
