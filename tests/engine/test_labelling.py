"""Nodes that are observed in a few rows, and have a mode for each order of their states."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from examples import quick_fit, sound_fit

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.fitting import sampling as fitting

STATES = list("abcde")
NETWORKS = {
    "nominal": bbn.Network("[z][u|z][v|z]"),
    "ordinal": bbn.Network("[age][z|age][u|z][v|z]", ordinal={"z": STATES}),
    "unpooled": bbn.Network("[z][u|z][v|z]", group="site", pooling="none"),
}


def screened(labelled, sites=1, n=400):
    """Give rows whose tests show the state plainly, with and without the state blanked.

    At each site, the first two rows of each ``labelled`` state keep it.
    """
    rng, n = np.random.default_rng(0), n * sites
    age = rng.normal(size=n)
    code = np.digitize(age + rng.logistic(size=n), [-1.8, -0.5, 0.5, 1.8])
    whole = pd.DataFrame(
        {
            "z": pd.Categorical.from_codes(code, STATES),
            "u": rng.normal(np.array([0, 30, 10, 40, 20])[code]),
            "v": rng.normal(np.array([10, 30, 0, 20, 20])[code]),
            "age": age,
            "site": np.arange(n) % sites,
        }
    )
    kept = (whole.groupby(["site", "z"]).cumcount() < 2) & whole.z.isin(list(labelled))
    return whole, whole.assign(z=whole.z.where(kept))


def assert_states_are_right(fit, whole):
    for (site, state), rows in whole.groupby(["site", "z"]):
        for test in "uv":
            answer = fit.query(test, {"z": state}, group=site if fit.groups else None).draws
            # The clusters do not overlap, so the posterior is that of the complete rows.
            assert abs(answer.mean() - rows[test].mean()) < answer.std()


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_few_observed_rows_name_the_states(network):
    whole, data = screened("abde", sites=2 if network.group else 1)
    assert_states_are_right(sound_fit(network, data), whole)


def test_observed_rows_that_point_the_wrong_way_at_first():
    """The confirmed cases are plainly common by u, but lean the rare way on four weak tests."""
    rng, rare = np.random.default_rng(0), np.arange(1000) >= 800
    weak = pd.DataFrame(rng.normal(0.8 * rare[:, None], size=(1000, 4)), columns=list("abcd"))
    weak.loc[:2] = 1.0
    u = np.append(np.zeros(3), rng.normal(10 * rare[3:]))
    z = pd.Categorical(["common"] * 3 + [None] * 997, ["common", "rare"])
    fit = sound_fit(bbn.Network("[z][u|z][a|z][b|z][c|z][d|z]"), weak.assign(z=z, u=u))
    answer = fit.query("u", {"z": "rare"}).draws
    assert abs(answer.mean() - u[rare].mean()) < answer.std()


@pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)
def test_a_run_under_the_wrong_names_is_caught_and_run_again(network, monkeypatch):
    whole, data = screened(STATES, sites=2 if network.group else 1)
    misnamed = whole.assign(z=whole.z.astype(str).replace({"b": "c", "c": "b"}))
    misleading, warm_up = Likelihood(fitting.prepare(network, misnamed)), fitting.warm_up

    def misled_at_first(likelihood, rng, cores, guides, advance):
        return warm_up(likelihood, rng, cores, [misleading] if None in guides else guides)

    monkeypatch.setattr(fitting, "warm_up", misled_at_first)
    assert quick_fit(network, data, retry=False).verdict.ambiguous
    assert_states_are_right(sound_fit(network, data), whole)


def test_states_that_no_row_tells_apart_fail_the_verdict(tmp_path):
    network, data = NETWORKS["nominal"], screened("abd")[1]
    message = "'z' is observed in only 6 of the rows.*'c', 'e' exchanged"
    with pytest.warns(bbn.ConvergenceWarning, match=message):
        fit = bbn.fit(network, data, random_seed=0, progressbar=False)
    fit.save(tmp_path / "fit.nc", data=False)
    with pytest.warns(bbn.ConvergenceWarning, match=message):
        assert bbn.load(tmp_path / "fit.nc").verdict.ambiguous


def test_chains_that_cross_between_labellings_pass():
    z = pd.Categorical(["a"] * 3 + [None] * 12, list("abc"))
    fit = sound_fit(bbn.Network("[z][t|z]"), pd.DataFrame({"z": z, "t": list("xyx") * 5}))
    chances = fit.query("z", {"t": "y"}).draws.to_numpy()
    # Neither b nor c is ever seen, so their posteriors are the same.
    gap = chances[..., 1] - chances[..., 2]
    assert abs(gap.mean()) < 4 * az.mcse(gap)
