"""The sampler's likelihood, with nodes that describe levels."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from level_examples import EXAMPLES, example, network_of
from oracle import finite_differences
from whole_table import WholeTable

import bayesbn as bbn
from bayesbn.engine.likelihood import Likelihood
from bayesbn.inference.levels.scores import longer_cuts
from bayesbn.inference.levels.units import log_units
from bayesbn.model.program import Program


def packed(likelihood, model, draw=0):
    theta = np.random.default_rng(0).uniform(0.1, 0.9, likelihood.layout.size)
    for at, own in zip(likelihood.layout.positions, model.parameters, strict=True):
        at.put(own.draws(draw), theta)
    return theta


def sampled_values(likelihood, theta, whole, frame):
    """Give the oracle each sampled value as its one point, with its Jacobian as the weight."""
    fixed, schema = {}, likelihood.program.schema
    for score, case, node in zip(
        theta[likelihood.layout.first_unknown :], *likelihood.unknown.nonzero(), strict=True
    ):
        variable, row = schema.variables[node], frame.iloc[likelihood.cases.origin[case]]
        key, value = whole.key(variable.name, row), variable.centre + variable.scale * score
        assert key not in fixed
        fixed[key] = np.array([value]), np.array([variable.scale])
        if variable.family.hurdle:
            # The sampler keeps the positive value when the node is zero, with its own density.
            points = np.array([0, value])
            zero, density = whole.oracle.factor(variable.name, {variable.name: points}, None)
            fixed[key] = points, variable.scale * np.array([density / (1 - zero), 1])
    return fixed


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_likelihood_and_its_gradient_follow_the_definition(name):
    model, frame = example(name)
    program = Program.read(model.network, frame)
    likelihood = Likelihood(replace(program, cuts={0: 120} if name == "count" else {}))
    theta, whole = packed(likelihood, model), WholeTable(model, 0)
    value, gradient = likelihood(theta)
    expected = whole.log_prob(frame, sampled_values(likelihood, theta, whole, frame))
    assert value - log_units(program.schema, program.table) == pytest.approx(expected, abs=1e-8)
    numeric = finite_differences(lambda point: likelihood(point)[0], theta)
    assert gradient == pytest.approx(numeric, abs=1e-5, rel=1e-5)


@pytest.mark.parametrize("name", ["complete", "state", "nested"])
def test_weights_repeat_rows_but_not_their_levels(name):
    model, frame = example(name)
    program, repeats = Program.read(model.network, frame), np.arange(len(frame)) % 3
    repeats[3] = 0 if name == "complete" else 1
    weighted = Likelihood(program.on(replace(program.table, weights=1.0 * repeats)))
    repeated, whole = frame.loc[frame.index.repeat(repeats)], WholeTable(model, 0)
    theta = packed(weighted, model)
    fixed = sampled_values(weighted, theta, whole, frame)
    table = program.table.take(repeated.index.to_numpy())
    assert weighted(theta)[0] - log_units(program.schema, table) == pytest.approx(
        whole.log_prob(repeated.reset_index(drop=True), fixed)
    )


def test_blanked_rows_leave_their_level_its_value_until_none_is_left():
    model, frame = example("complete")
    program = Program.read(model.network, frame)
    values, blanked = program.table.values.copy(), [0, 1, 3]
    values[blanked] = np.nan
    likelihood = Likelihood(program.on(table := replace(program.table, values=values)))
    found = likelihood(packed(likelihood, model))[0] - log_units(program.schema, table)
    assert found == pytest.approx(WholeTable(model, 0).log_prob(frame.drop(blanked)))


def test_a_level_of_many_rows_does_not_underflow():
    model, frame = example("effects")
    program = Program.read(model.network, frame)
    weights = np.where(frame["site"] == 0, 5000.0, 0.0)
    likelihood = Likelihood(program.on(replace(program.table, weights=weights)))
    oracle, own = WholeTable(model, 0).oracle, frame["y"][frame["site"] == 0].to_numpy()
    terms = [
        np.log(oracle.factor("kind", {"kind": kind}, 0))
        + 5000 * np.log(2 * oracle.factor("y", {"kind": kind, "y": own}, 0)).sum()
        for kind in "abc"
    ]
    assert likelihood(packed(likelihood, model))[0] == pytest.approx(np.logaddexp.reduce(terms))


def test_a_thousand_sites_under_one_missing_region_are_affordable():
    site = np.arange(1002)
    frame = pd.DataFrame({"site": site, "region": np.maximum(site - 999, 0), "y": np.sin(site)})
    frame = frame.assign(climate=[None] * 1000 + ["c", "d"], kind=[None] * 1000 + ["a", "b"])
    network = network_of("[climate][kind|climate][y|kind]", group=["region", "site"])
    model, likelihood = bbn.prior(network, frame, draws=1), Likelihood(Program.read(network, frame))
    whole, y = WholeTable(model, 0), frame["y"].to_numpy()[:1000]

    def factor(name, **values):
        return whole.oracle.factor(name, values, None)

    def sites(c):
        return sum(factor("kind", climate=c, kind=k) * factor("y", kind=k, y=y) for k in "abc")

    terms = [np.log(factor("climate", climate=c)) + np.log(sites(c)).sum() for c in "cd"]
    expected = np.logaddexp(*terms) + whole.log_prob(frame[1000:]) + 1002 * np.log(2)
    assert likelihood(packed(likelihood, model))[0] == pytest.approx(expected)


def test_gaps_in_two_crossed_columns_that_tie_all_rows_are_refused_at_once():
    site, item = np.divmod(np.arange(200 * 200), 200)
    frame = pd.DataFrame({"site": site, "item": item, "y": np.sin(site + 0.1 * item)}).assign(
        kind=pd.Series(np.array(list("abc"))[site % 3]).where(site < 100),
        form=pd.Series(np.array(list("uv"))[item % 2]).where(item < 100),
    )
    network = network_of("[kind][form][y|kind:form]", group=["site", "item"])
    program, start = Program.read(network, frame), time.process_time()
    with pytest.raises(bbn.LimitError, match=r"'form'.*'kind' are missing in 200 whole levels"):
        Likelihood(program)
    assert time.process_time() - start < 20


def test_a_sum_over_a_count_is_lengthened_where_a_levels_rows_together_reach_past_it():
    model, frame = example("count")
    joint, whole = model.joint.take(slice(1)), WholeTable(model, 0)
    # These rows all say that the site has 30 staff, which no one of them could make likely.
    y = np.linspace(-100, 100, 2001)
    usual = y[whole.oracle.factor("y", {"staff": 30, "y": y}, None).argmax()]
    program = Program.read(
        model.network, frame.assign(y=frame["y"].where(frame["site"] > 0, usual))
    )
    weights = np.where(frame["site"] == 0, 1000.0, 1.0)
    program = program.on(replace(program.table, weights=weights))

    def longer(cuts):
        own = Likelihood(replace(program, cuts=cuts))
        return longer_cuts(program.schema, joint, own.cases, own.repeats)

    assert longer({0: 25})[0] > 30
    assert not longer({0: 60})
