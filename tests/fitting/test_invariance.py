"""Order, names and units change no answer.

Each variant is fitted afresh, so the comparison is to within Monte Carlo error. The data are few
and the priors tight, so that a prior which favoured one state or unit would show.
"""

import arviz as az
import numpy as np
import pytest
from examples import PAIN, clinic_data, sound_fit
from scipy.special import softmax

import bayesbn as bbn

ARCS = [("age", "pain"), ("ward", "pain"), ("ward", "smoker"), ("age", "stay"), ("ward", "stay")]
SETTINGS = {
    "interactions": 2,
    "random": "correlated",
    "priors": dict.fromkeys(["intercept", "effects", "interactions", "slopes"], "Normal(0, 0.7)"),
}


def results(data, arcs=ARCS, wards=None, levels=PAIN, name=str, unit=1.0, zero=0.0):
    data = data.assign(age=data.age * unit + zero, stay=data.stay * unit + zero)
    network = bbn.Network(
        [tuple(map(name, arc)) for arc in arcs],
        ordinal={name("pain"): levels},
        nominal={name("ward"): wards},
        group=name("site"),
        **SETTINGS,
    )
    fit = sound_fit(network, data.rename(columns=name), draws=6000)
    answers = [
        fit.query(name("ward"), {name("pain"): "severe"}, group="a")["west"],
        fit.query(name("pain"), {name("age"): 70 * unit + zero}, {name("ward"): "east"})["none"],
        (fit.query(name("stay"), {name("smoker"): "yes"}, group=bbn.NEW_GROUP) - zero) / unit,
    ]
    jacobian = data[["age", "stay"]].notna().sum(axis=None) * np.log(unit)
    draws = [answer.draws.to_numpy() for answer in answers]
    # A new group's squares have tails too heavy for their Monte Carlo error to be estimated.
    draws += [abs(d - d.mean()) for d in draws]
    log_likelihood = fit.log_likelihood().transpose("chain", "draw", "row").to_numpy()
    draws.append(log_likelihood.sum(axis=-1) + jacobian)
    values = [*map(np.mean, draws), fit.loo().elpd + jacobian]
    # A row's LOO is -log mean(1 / p). By the delta method, the total has the error of the mean
    # of the rows' summed weights, each row's scaled to average one.
    weights = softmax(-log_likelihood, axis=(0, 1)) * draws[0].size
    return np.array([values, [float(az.mcse(d)) for d in [*draws, weights.sum(axis=-1)]]])


@pytest.fixture(scope="module")
def data():
    return clinic_data(60, missing=0.1, seed=2)


@pytest.fixture(scope="module")
def reference(data):
    return results(data)


@pytest.mark.parametrize(
    "variant",
    [
        lambda d: results(d.sample(frac=1, random_state=0).iloc[:, ::-1], arcs=ARCS[::-1]),
        lambda d: results(d, wards=["west", "east", "north"], levels=PAIN[::-1]),
        lambda d: results(d, name=lambda name: f"{name[::-1]} / ?", unit=1e-9),
        lambda d: results(d, unit=1.8, zero=1e9),
    ],
    ids=["rows, columns and parents", "states", "names and a tiny unit", "a far origin"],
)
def test_answers_and_loo_are_unchanged(data, reference, variant):
    found = variant(data)
    np.testing.assert_array_less(abs(found[0] - reference[0]), 4 * np.hypot(found[1], reference[1]))
