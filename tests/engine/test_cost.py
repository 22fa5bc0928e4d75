"""One estimate of a fit's cost serves `check`, `fit` and the comparison, and is near the truth."""

import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.comparison.preflight import check_comparison
from bayesbn.engine import warmup
from bayesbn.engine.nuts import run_nuts
from bayesbn.fitting import sampling as fitting

pytestmark = pytest.mark.filterwarnings("ignore::bayesbn.ConvergenceWarning")


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    """Give the machine plenty of memory, and a way to change that."""
    memory = SimpleNamespace(total=10**12)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    return memory


def covariates(n_groups, n_covariates, pooled=True, **settings):
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(n_covariates)]
    data = pd.DataFrame(rng.normal(size=(3 * n_groups, n_covariates + 1)), columns=[*names, "y"])
    nodes = dict.fromkeys(names if pooled else (), bbn.Node(pooling="complete"))
    network = bbn.Network([(name, "y") for name in names], group="g", nodes=nodes, **settings)
    return network, data.assign(g=np.arange(len(data)) // 3)


def coins(n_parents, **settings):
    names = [f"x{i}" for i in range(n_parents)]
    cells = np.random.default_rng(0).choice(["no", "yes"], (300, n_parents + 1))
    network = bbn.Network([(name, "y") for name in names], **settings)
    return network, pd.DataFrame(cells, columns=[*names, "y"])


class Started(Exception):
    pass


def verdicts(network, data, monkeypatch):
    """Give the refusal, or None, of each of the three, with `fit` stopped once it sets to work."""

    def start(*_, **__):
        raise Started

    monkeypatch.setattr(fitting, "warm_up", start)
    found = []
    for call in (
        partial(bbn.check, network, data),
        partial(bbn.fit, network, data, progressbar=False),
        partial(check_comparison, {"m": network}, data, "loo"),
    ):
        try:
            call()
            found.append(None)
        except Started:
            found.append(None)
        except bbn.LimitError as error:
            found.append(str(error).removeprefix("Model 'm': "))
    return found


@pytest.mark.parametrize(
    ("make", "refusal"),
    [
        (partial(covariates, 2000, 25, random="intercept"), None),
        (partial(covariates, 2000, 25, pooled=False, random="intercept"), None),
        (partial(covariates, 2000, 25), None),
        (partial(covariates, 2000, 25, pooled=False, random="slopes"), None),
        (partial(covariates, 4000, 40), "random='intercept'"),
        (partial(coins, 10, interactions="auto"), None),
        (partial(coins, 10, interactions="saturated"), None),
    ],
)
def test_check_fit_and_comparison_agree(make, refusal, monkeypatch):
    (found,) = set(verdicts(*make(), monkeypatch))
    assert found is None if refusal is None else refusal in found


def test_a_refusal_of_auto_advises_a_fixed_order(machine):
    machine.total = 10**8
    with pytest.raises(bbn.LimitError, match="fixed order"):
        bbn.check(*coins(10, interactions="auto"))


def test_a_shorter_run_or_a_larger_machine_lifts_a_refusal(machine):
    network, data = covariates(500, 10)
    machine.total = 10**9
    with pytest.raises(bbn.LimitError, match=r"800 MB \(80% of what this machine has\)"):
        bbn.check(network, data)
    assert bbn.check(network, data, draws=200).cost.memory < 8e8


@pytest.mark.parametrize("random", ["intercept", "slopes"])
def test_the_estimate_of_memory_is_near_what_a_fit_allocates(random, monkeypatch):
    # Memory does not depend on the length of a trajectory, and time does.
    monkeypatch.setattr(fitting, "run_nuts", partial(run_nuts, maxdepth=1))
    monkeypatch.setitem(warmup._PILOT, "maxdepth", 1)
    run = partial(bbn.fit, cores=1, retry=False, random_seed=1, progressbar=False)
    run(*covariates(5, 2, random=random), draws=20, tune=20)
    network, data = covariates(300, 8, random=random)
    tracemalloc.start()
    run(network, data, draws=300, tune=90)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.9 < bbn.check(network, data, draws=300, tune=90).cost.memory / peak < 1.6
