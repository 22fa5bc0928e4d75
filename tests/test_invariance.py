"""Order, names and units change no answer.

Each variant is fitted afresh, so the comparison is to within Monte Carlo error. The data are few
and the priors tight, so that a prior which favoured one state or unit would show.
"""

import arviz as az
import numpy as np
import pytest
from examples import PAIN, clinic_data, sound_fit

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
    fit = sound_fit(network, data.rename(columns=name))
    answers = [
        fit.query(name("ward"), {name("pain"): "severe"}, group="a")["west"],
        fit.query(name("pain"), {name("age"): 70 * unit + zero}, {name("ward"): "east"})["none"],
        (fit.query(name("stay"), {name("smoker"): "yes"}, group=bbn.NEW_GROUP) - zero) / unit,
    ]
    jacobian = data[["age", "stay"]].notna().sum(axis=None) * np.log(unit)
    draws = [answer.draws.to_numpy() for answer in answers]
    draws += [(d - d.mean()) ** 2 for d in draws]
    draws.append(fit.log_likelihood().sum("row").to_numpy() + jacobian)
    errors = [float(az.mcse(d)) for d in draws]
    # LOO's weights make its error up to twice that of the mean log-likelihood.
    return np.array([[*map(np.mean, draws), fit.loo().elpd + jacobian], [*errors, 2 * errors[-1]]])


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
