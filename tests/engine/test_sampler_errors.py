"""When the sampler stops, the error says why."""

import numpy as np
import pandas as pd
import pytest

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.engine.modes import plain_density
from bayesbn.engine.nuts import run_nuts
from bayesbn.engine.preparation import prepare

DATA = pd.DataFrame({"y": np.random.default_rng(0).normal(size=30)})


def failure(start, centre=0.0):
    density = plain_density(Likelihood(prepare(bbn.Network("[y]"), DATA)))
    density.start[:] = centre
    with pytest.raises(bbn.BayesBNError) as caught:
        run_nuts(density, start, draws=5, tune=5, chains=1, cores=1)
    return str(caught.value)


def test_a_fault_of_the_machine_is_reported_in_its_own_words(monkeypatch):
    def start(seed):
        raise OSError("Too many open files")

    message = failure(start)
    assert "Too many open files" in message
    assert not {"degenerate", "backtrace:"} & set(message.split())

    def sample(*_, **__):
        raise RuntimeError("Could not start thread pool")

    monkeypatch.setattr("nutpie.sample", sample)
    with pytest.raises(bbn.BayesBNError, match=r"reports: Could not start thread pool$"):
        bbn.fit(bbn.Network("[y]"), DATA, progressbar=False)


def test_only_a_collapsed_sd_is_called_degenerate():
    def nowhere(seed):
        return np.full(2, np.nan)

    assert "not finite at any point" in failure(nowhere)
    assert "degenerate: the residual sd of 'y'" in failure(nowhere, centre=-40)
