"""What both PyMC forms must do. `test_densities` holds their densities to brute force."""

import os
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from examples import clinic_data, clinic_network, sound_fit
from named_programs import NAMED
from pytensor.graph.traversal import ancestors

import bayesbn as bbn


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
    # The packed form is on the standardised scale.
    unit = 1 if by_node else data["mg/dl"].std()
    theirs = trace.posterior["mg%2Fdl.sigma" if by_node else "sigma"] * unit
    ours = fit.summary().loc["mg/dl", "sigma"]
    # Each mean has a Monte Carlo error under sd / sqrt(800).
    assert theirs.mean() == pytest.approx(ours["mean"], abs=4 * ours["sd"] * (2 / 800) ** 0.5)
    if by_node:
        pm.compute_log_likelihood(trace, model=model, progressbar=False)
        assert set(trace.log_likelihood.data_vars) == {
            "draw.observed",
            "a",
            "mg%2Fdl.observed",
            "incomplete",
        }
        total = sum(trace.log_likelihood.data_vars.values()).mean(["chain", "draw"])
        expected = fit.log_likelihood()
        error = expected.std(["chain", "draw"]) * (2 / 800) ** 0.5
        assert (abs(total - expected.mean(["chain", "draw"])) < 4.5 * error).all()


@pytest.mark.parametrize("by_node", [False, True])
def test_data_with_no_sound_posterior_are_refused(by_node):
    x = np.random.default_rng(0).normal(size=40)
    with pytest.raises(bbn.DataError, match="'y' is an exact function of its parents"):
        bbn.to_pymc(bbn.Network("[x][y|x]"), pd.DataFrame({"x": x, "y": 2 * x}), by_node=by_node)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("by_node", [False, True])
def test_a_hessian_that_would_omit_the_likelihood_is_refused(by_node):
    data = pd.DataFrame({"a": ["u", "v", None, "u"], "b": ["u", "v", "v", "v"]})
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        bbn.to_pymc(bbn.Network("[a][b|a]"), data, by_node=by_node).d2logp()


@pytest.mark.parametrize("by_node", [False, True])
def test_a_model_has_the_same_density_in_another_process(by_node):
    data = pd.DataFrame({"a": ["u", "v", None, "u"], "n": [3, 0, 5, 1]})
    model = bbn.to_pymc(bbn.Network("[a][n|a]", count=["n"]), data, by_node=by_node)
    code = """
import cloudpickle, sys, pytensor
model = cloudpickle.load(sys.stdin.buffer)
with pytensor.config.change_flags(mode="FAST_COMPILE"):
    print(model.compile_logp()(model.initial_point()))
"""
    there = subprocess.run(
        [sys.executable, "-c", code],
        input=cloudpickle.dumps(model),
        capture_output=True,
        check=True,
    )
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        assert float(there.stdout) == pytest.approx(model.compile_logp()(model.initial_point()))


def test_a_graph_runs_from_a_cache_that_earlier_processes_filled(tmp_path):
    code = """
import sys, numpy as np, pytensor, pytensor.tensor as pt
from bayesbn.pymc.ops import SumOut
leaves = pt.vector()
# The two leaves, the constant one, and then their product.
logs = SumOut()(leaves, np.array([[0], [1], [3]]), np.array([3]))
print(pytensor.function([leaves], logs * float(sys.argv[1]))([-1.0, -2.0])[0])
"""
    env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={tmp_path}"}
    # The first caches the operation, the second a graph around it, and the third loads that.
    for factor in (2, 3, 3):
        command = [sys.executable, "-c", code, str(factor)]
        done = subprocess.run(command, env=env, capture_output=True, check=True)
        assert float(done.stdout) == pytest.approx(-3 * factor)


@pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")
def test_a_model_with_lags_is_not_drawn_and_knows_its_sequences():
    network, data = NAMED["sequences"]()
    model = bbn.to_pymc(network, data, by_node=True)
    with pytest.raises(bbn.ModelError, match="PyMC cannot draw 'sequences'"):
        pm.draw(model["sequences"], mode=pytensor.compile.Mode(linker="py", optimizer=None))
    seen = xr.Dataset({"sequences": ("sequence", model.rvs_to_values[model["sequences"]].data)})
    drawn = bbn.prior(network, data, draws=20, random_seed=0).idata["prior"].to_dataset()
    idata = xr.DataTree.from_dict({"posterior": drawn, "observed_data": seen})
    assert bbn.from_pymc(network, data[::-1], idata).joint.n_draws == 20
    with pytest.raises(bbn.DataError, match="not fitted to the sequences"):
        bbn.from_pymc(network, data.assign(y=data.y.shift()), idata)
